//! The lock-free copy, against writers.

use crate::on_both;
use crate::support::{GTIDS, MYSQL, Scene, churn, mysql_product, numbers};
use serde_json::Value;
use std::collections::BTreeMap;
use testkit::{SqlServer, wait_until};

on_both!(each_row_and_each_change_comes_once);

fn each_row_and_each_change_comes_once(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    numbers(&source, "t", 10_000);
    let load = source.load(4, churn("t", 10_000));
    let sync = scene.capture(&source, "t.jsonl").with(&["--readers", "4", "--chunk-rows", "100", "-v"]).spawn();
    sync.await_log("copied");
    load.wait_for_more(100);
    drop(load);
    sync.stop().expect(0, &["low watermark", "high watermark"]);
    scene.capture(&source, "t.jsonl").once();

    let mut rows = BTreeMap::new();
    let mut changes_during_copy = 0;
    let mut copying = true;
    for message in scene.messages("t.jsonl") {
        copying &= message["op"] != "sweep";
        if let Some(id) = message["key"]["id"].as_u64() {
            assert_eq!(rows.remove(&id).unwrap_or(Value::Null), message["before"], "{message}");
            rows.extend(Some(message["after"].clone()).filter(|after| !after.is_null()).map(|after| (id, after)));
            changes_during_copy += u32::from(copying && message["op"] != "read");
        }
    }
    assert!(changes_during_copy > 0);
    let held: Vec<_> = rows.values().map(|row| format!("{} {}", row["id"], row["v"])).collect();
    let wanted: Vec<_> =
        source.client().rows("SELECT CONCAT(id, ' ', v) FROM t ORDER BY id").iter().map(|row| row.text(0)).collect();
    assert_eq!(held, wanted);
}

#[test]
fn a_copy_finishes_under_32_writers() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 10_000);
    let load = source.load(32, churn("t", 10_000));
    let target = scene.sqlite();
    load.wait_for_more(100);
    let sync = scene.sync(&source, &target).with(&["--chunk-rows", "500"]);
    sync.once().expect(0, &["copied"]);
    drop(load);
    sync.once();
    target.assert_equals(&source);
}

#[test]
fn a_logged_commit_is_waited_for_until_it_is_visible_without_gtids() {
    semi_sync_race(&[]);
}

#[test]
fn a_logged_commit_is_waited_for_until_it_is_visible_with_gtids() {
    semi_sync_race(&GTIDS);
}

/// With semi-sync on and no replica, a commit is in the log but shows to no SELECT until we let it.
fn semi_sync_race(options: &[&str]) {
    let server = SqlServer::start(mysql_product(), options);
    let scene = Scene::new();
    let source = server.database();
    numbers(&source, "t", 10);
    let target = scene.sqlite();
    let mut admin = server.client();
    let sync = scene.sync(&source, &target);
    let running = sync.spawn();
    running.await_log("copied");
    admin.run("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
    admin.run("SET GLOBAL rpl_semi_sync_source_timeout = 600000, GLOBAL rpl_semi_sync_source_enabled = ON");
    let mut writer = source.client();
    let commit = std::thread::spawn(move || writer.run("UPDATE t SET v = 1 WHERE id = 5"));
    wait_until("the stream has sent the commit", || target.number("SELECT v FROM t WHERE id = 5") == Ok(1));
    assert_eq!(source.value("SELECT v FROM t WHERE id = 5"), "0");

    // A chunk that was read now would bring the old value back, under a higher version.
    sync.verb(&["resync", "t"]).run().ok();
    running.await_log("waiting for logged commits to become visible");
    admin.run("SET GLOBAL rpl_semi_sync_source_enabled = OFF");
    commit.join().unwrap();
    running.await_log_times("copied", 2);
    running.stop();
    target.assert_equals(&source);
}

#[test]
fn rows_larger_than_a_packet_or_a_chunk_arrive_whole() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB, s LONGTEXT);
         INSERT INTO t VALUES (1, REPEAT(X'27FF', 8500000), NULL), (2, '', REPEAT('é\"', 1200000)), (3, 'small', '')",
    );
    let capture = scene.capture(&source, "t.jsonl");
    let targets = scene.targets(&MYSQL);
    capture.once();
    source.run("UPDATE t SET id = id + 10, s = CONCAT(s, '!')");
    capture.once();
    for target in targets {
        scene.rowtide.between("t.jsonl", &target.url()).once();
        target.assert_equals(&source);
    }
}

#[test]
fn a_row_that_fills_the_servers_limit_still_fits_its_target() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(16382) NOT NULL); INSERT INTO t VALUES (1, REPEAT('😀', 16382))",
    );
    let [_, target] = scene.targets(&MYSQL);
    scene.sync(&source, &target).once();
    target.assert_equals(&source);
}

#[test]
fn keys_that_share_their_nearest_text_stay_apart() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (k VARCHAR(3) CHARACTER SET gbk COLLATE gbk_bin PRIMARY KEY); INSERT INTO t VALUES (_gbk X'A140'), (_gbk X'A141'), ('?')");
    for target in scene.targets(&MYSQL) {
        scene.sync(&source, &target).with(&["--chunk-rows", "1"]).once();
        assert_eq!(target.number("SELECT COUNT(*) FROM t"), Ok(3));
    }
}

#[test]
fn an_account_with_few_connections_copies_with_fewer_readers() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3000);
    let user = format!("u{}", source.name);
    let target = scene.sqlite();
    source.run(format!(
        "CREATE USER {user} IDENTIFIED BY 'hunter2-secret' WITH MAX_USER_CONNECTIONS 6; \
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ));
    let sync = scene.rowtide.between(&source.url().replace("reader", &user), &target.url());
    let log = sync.with(&["--readers", "12", "--chunk-rows", "20"]).once().expect(0, &["one reader fewer"]).log;
    assert!(!log.contains("trying again"), "{log}");
    target.assert_equals(&source);
}

#[test]
fn keys_that_lie_evenly_only_in_stretches_come_once_each_in_few_chunks() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "n", 1000);
    source.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY); INSERT INTO t SELECT -9223372036854775807 + id * 1000 FROM n;
         INSERT INTO t SELECT id - 500 FROM n; INSERT INTO t SELECT 1000 + id * id FROM n;
         INSERT INTO t SELECT 9223372036854775807 - (id - 1) * 3 FROM n; ANALYZE TABLE t; DROP TABLE n",
    );
    let log = scene.capture(&source, "t.jsonl").with(&["--chunk-rows", "100", "-v"]).once().log;
    let mut keys: Vec<_> =
        scene.messages("t.jsonl").iter().filter_map(|message| message["key"]["id"].as_i64()).collect();
    keys.sort();
    let held = source.client().rows("SELECT id FROM t ORDER BY id");
    assert_eq!(keys, held.iter().filter_map(|row| row.number(0)).collect::<Vec<i64>>());
    assert!(log.matches("watermark").count() < 2 * 200, "{log}");
}

#[test]
fn a_copy_leaves_generated_columns_as_the_application_has_defined_them() {
    let scene = Scene::new();
    let source = MYSQL.database();
    // The next session that opens the table parses the expression, for every session.
    source.run(
        r"CREATE TABLE t (id INT PRIMARY KEY, path VARCHAR(9) AS (CONCAT('a\\', id)) STORED);
          INSERT INTO t (id) VALUES (1); FLUSH TABLES t",
    );
    scene.sync(&source, &scene.sqlite()).once();
    // The server keeps its open tables in 16 caches, and picks one by the connection's id.
    (2..40).for_each(|id| source.run(format!("INSERT INTO t (id) VALUES ({id})")));
    assert_eq!(source.value(r"SELECT COUNT(*) FROM t WHERE path <> CONCAT('a\\', id)"), "0");
}
