//! `--no-snapshot` and `--start-at`, under which nothing is copied unasked.

use crate::on_both;
use crate::support::{MYSQL, Scene, numbers};
use serde_json::{Value, json};
use testkit::SqlServer;

fn rows(output: &str) -> Vec<Value> {
    let messages = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    messages
        .filter(|message| !message["key"].is_null())
        .map(|message| json!([message["op"], message["after"]]))
        .collect()
}

on_both!(start_at_sends_just_the_changes_from_there, start_at_behind_ddl_needs_the_logs_own_metadata);

fn start_at_sends_just_the_changes_from_there(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    numbers(&source, "t", 3);
    let gtids = source.value(if server.is_mariadb() { "SELECT @@gtid_binlog_pos" } else { "SELECT @@gtid_executed" });
    let position = server.log_end();
    source.run("INSERT INTO t VALUES (4, 4); UPDATE t SET v = 5 WHERE id = 4");
    let wanted = [json!(["insert", {"id": 4, "v": 4}]), json!(["update", {"id": 4, "v": 5}])];
    let from = |start: &str| scene.capture(&source, "-").with(&["--start-at", start]).spawn_once().wait();
    for start in [position, gtids].iter().filter(|start| !start.is_empty()) {
        let output = from(start).ok().output;
        assert_eq!(rows(&output), wanted);
        let last: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
        let again = from(&format!("{}:{}", last["source"]["file"].as_str().unwrap(), last["source"]["position"]));
        assert_eq!(rows(&again.ok().output), wanted[1..]);
    }
    from("binlog.999999:4").expect(2, &["--start-at", "SHOW BINARY LOGS"]);
    from("yesterday").expect(2, &["neither FILE:POS nor a GTID set"]);
}

fn start_at_behind_ddl_needs_the_logs_own_metadata(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database_alone();
    numbers(&source, "t", 0);
    let usual = source.value("SELECT @@binlog_row_metadata");
    let run = |metadata: &str, writes: &str| {
        source.run(format!("SET GLOBAL binlog_row_metadata = {metadata}"));
        let position = server.log_end();
        source.run(format!("{writes}; SET GLOBAL binlog_row_metadata = {usual}"));
        scene.capture(&source, "-").with(&["--start-at", &position]).spawn_once().wait()
    };
    let output = run(
        "FULL",
        "INSERT INTO t VALUES (1, 1); ALTER TABLE t CHANGE v w INT, ADD e ENUM('é'); INSERT INTO t VALUES (2, 2, 1)",
    )
    .ok()
    .output;
    assert_eq!(rows(&output), [json!(["insert", {"id": 1, "v": 1}]), json!(["insert", {"id": 2, "w": 2, "e": "é"}])]);
    run("MINIMAL", "INSERT INTO t VALUES (3, 3, 1); ALTER TABLE t DROP e")
        .expect(1, &["binlog_row_metadata=FULL", "--accept-gap"]);
    run("MINIMAL", "INSERT INTO t VALUES (4, 4); ALTER TABLE t RENAME COLUMN w TO x")
        .expect(1, &["schema changed before", "rowtide resync t"]);
}

#[test]
fn ddl_is_followed_and_a_gap_stops_with_two_ways_on() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let mended = scene.sqlite();
    let gapped = scene.sqlite();
    let syncs = [&mended, &gapped].map(|target| scene.sync(&source, target).with(&["--no-snapshot"]));
    syncs.iter().for_each(|sync| drop(sync.once()));
    source.run(
        "INSERT INTO t VALUES (4, 4); ALTER TABLE t ADD w INT DEFAULT 7; ALTER TABLE t ADD born DATETIME DEFAULT NOW(); INSERT INTO t (id) VALUES (5);
         CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1)",
    );
    syncs.iter().for_each(|sync| drop(sync.once().expect(0, &["may differ from its target"])));
    assert_eq!((mended.number("SELECT SUM(id + w) FROM t"), mended.compare_table(&source, "u")), (Ok(23), Ok(1)));

    source.run("ALTER TABLE t MODIFY v VARCHAR(5); INSERT INTO t (id, v) VALUES (6, 'six')");
    syncs.iter().for_each(|sync| drop(sync.run().expect(1, &["rowtide resync t", "--accept-gap"])));
    syncs[0].verb(&["resync", "t"]).run().ok();
    mended.assert_equals(&source);
    syncs[1].with(&["--accept-gap"]).once();
    assert_eq!(gapped.number("SELECT SUM(id) FROM t"), Ok(15));
}

#[test]
fn addresses_stay_text_under_a_schema_that_only_the_log_has() {
    let server = testkit::SqlServer::start(testkit::Product::MariaDb, &["--binlog-row-metadata=FULL"]);
    let scene = Scene::new();
    let source = server.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, a INET6)");
    let start = server.log_end();
    source.run("INSERT INTO t VALUES (1, '::1'); ALTER TABLE t ADD v INT");
    let output = scene.capture(&source, "-").with(&["--start-at", &start]).once().output;
    assert!(output.contains(r#""a":"::1""#), "{output}");
}
