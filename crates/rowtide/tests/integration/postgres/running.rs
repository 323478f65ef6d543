//! A sync under load, with things breaking.

use super::{database, new_target, numbers, sync};
use crate::support::{Scene, counts, postgres_version};
use std::process::Stdio;
use testkit::java::output_of;
use testkit::{PgDatabase, PgServer, Proxy, Target, wait_until};

/// Runs pgbench until the history has grown by so many rows and `meanwhile` has returned. No write may fail.
fn under_pgbench(source: &PgDatabase, meanwhile: impl FnOnce(&dyn Fn())) {
    let history = || source.value("SELECT count(*) FROM pgbench_history").parse::<u64>().unwrap();
    let mut pgbench = source
        .tool("pgbench")
        .args(["-n", "-c", "3", "-R", "300", "-T", "600"])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    meanwhile(&|| {
        let wanted = history() + 200;
        wait_until("pgbench makes progress", || history() >= wanted);
    });
    assert_eq!(pgbench.try_wait().unwrap(), None);
    pgbench.kill().unwrap();
    assert_eq!(String::from_utf8_lossy(&pgbench.wait_with_output().unwrap().stderr), "");
}

#[test]
fn pgbench_with_the_sync_killed_and_both_servers_crashed() {
    let scene = Scene::new();
    let [server, other] = [(); 2].map(|()| PgServer::start(postgres_version(), &[]));
    let source = server.database();
    let target = Target::Postgres(other.database());
    output_of(source.tool("pgbench").args(["-i", "-q", "--foreign-keys"]));
    source.run("ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
    let sync = sync(&scene, &source, &target).with(&["--chunk-rows", "2000", "--copy-rate", "40000"]);
    let mut running = None;
    under_pgbench(&source, |wait| {
        for _ in 0..3 {
            let doomed = sync.spawn();
            doomed.await_log("following");
            wait();
            doomed.kill();
        }
        // A target that is down at the start is an error, and is not waited for.
        running.insert(sync.spawn()).await_log("following");
        wait();
        other.restart();
        wait();
    });
    let running = running.unwrap();
    let mut crashed = source
        .tool("pgbench")
        .args(["-n", "-c", "3", "-T", "600"])
        .stderr(Stdio::null())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let rows = || target.number("SELECT count(*) FROM pgbench_history").unwrap_or(0);
    let wanted = rows() + 200;
    wait_until("changes flow", || rows() > wanted);
    server.restart();
    crashed.wait().unwrap();
    under_pgbench(&source, |wait| wait());
    target.await_equal(&source, &running);
    let log = running.stop().log;
    assert!(!log.contains("pgbench_accounts again"), "{log}");
    sync.verb(&["verify"]).run().ok();
}

/// The stream shows a commit that waits for a standby long before any query does.
#[test]
fn a_read_waits_until_what_the_log_has_shown_is_visible() {
    let scene = Scene::new();
    let server = PgServer::start(postgres_version(), &["synchronous_standby_names=absent", "synchronous_commit=local"]);
    let source = server.database();
    source.run(format!(
        "{} {} ALTER TABLE u ADD body text, ALTER body SET STORAGE EXTERNAL; UPDATE u SET body = repeat('x', 9000)",
        numbers("t", 1),
        numbers("u", 1)
    ));
    let target = scene.sqlite();
    let sync = sync(&scene, &source, &target);
    let running = sync.spawn();
    source.run("UPDATE t SET v = 1; UPDATE u SET v = 1");
    target.await_equal(&source, &running);
    std::thread::scope(|threads| {
        threads.spawn(|| source.client().run("SET synchronous_commit = on; UPDATE u SET v = 2"));
        running.await_log("waiting for transaction");
        running.stop();
        let running = sync.spawn();
        running.await_log("waiting for transaction");
        source.admin().run("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        wait_until("the commit shows", || source.value("SELECT v FROM u") == "2");
        target.await_equal(&source, &running);
    });
}

#[test]
fn a_connection_that_is_cut_within_a_transaction_repeats_no_change() {
    let scene = Scene::new();
    let source = database(&numbers("t", 1));
    let proxy = Proxy::to(source.server.port);
    let running = scene.rowtide.between(&source.url_at(&proxy.address), "all.jsonl").spawn();
    wait_until("the copy ends", || scene.file_has("all.jsonl", "sweep"));
    proxy.cut_after(600_000);
    source.run("BEGIN; TRUNCATE t; INSERT INTO t SELECT generate_series(1, 30000); DELETE FROM t WHERE id = 7; COMMIT");
    wait_until("the transaction arrives", || scene.file_has("all.jsonl", "delete"));
    running.stop().expect(0, &["trying again"]);
    assert_eq!(scene.changes_past("all.jsonl", 3), counts([("t truncate", 1), ("t insert", 30_000), ("t delete", 1)]));
}

#[test]
fn a_source_that_goes_silent_is_noticed() {
    let scene = Scene::new();
    let source = database(&numbers("t", 3));
    let target = scene.sqlite();
    let proxy = Proxy::to(source.server.port);
    let running = scene.rowtide.between(&source.url_at(&proxy.address), &target.url()).spawn();
    target.await_equal(&source, &running);
    proxy.wedge();
    source.run("UPDATE t SET v = 1");
    target.await_equal(&source, &running);
    assert!(!running.stop().expect(0, &["gone silent"]).log.contains(" again: "));
}

#[test]
fn ddl_during_a_copy_costs_no_second_one() {
    let scene = Scene::new();
    let source = database(&format!("{} ALTER TABLE t ADD a int DEFAULT 1, ADD b int DEFAULT 2", numbers("t", 3000)));
    let target = new_target();
    let running = sync(&scene, &source, &target).with(&["--chunk-rows", "20", "--copy-rate", "1000"]).spawn();
    let load = source
        .load(1, |random| format!("UPDATE t SET v = v + 1 WHERE id = {}; SELECT pg_sleep(0.003)", random.u32(1..3000)));
    let changes = [
        "RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b",
        "DROP a, ADD a int DEFAULT 3",
        "DROP b",
    ];
    for (change, rows) in changes.into_iter().zip([100, 700, 1300]) {
        wait_until("the copy gets on", || target.number("SELECT count(*) FROM t").is_ok_and(|count| count > rows));
        source.client().run(format!("ALTER TABLE t {change}"));
    }
    drop(load);
    target.await_equal(&source, &running);
    let log = running.stop().log;
    assert!(!log.contains(" again: "), "{log}");
}

#[test]
fn the_audit_and_verify_mend_what_the_log_lacks() {
    let scene = Scene::new();
    let source = database(&numbers("t", 50));
    let target = new_target();
    let sync = sync(&scene, &source, &target);
    let harm = "UPDATE t SET v = 9 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (99, 0, 1)";
    sync.once();
    target.run(harm);
    let found = sync.verb(&["verify", "--repair"]).run().expect(0, &["all are mended"]).output;
    assert!(["extra 99", "different 1 in v", "missing 2"].iter().all(|line| found.contains(line)), "{found}");
    target.run(harm);
    target.await_equal(&source, &sync.with(&["--audit-every", "1s"]).expecting_mends().spawn());
}

#[test]
fn a_masked_column_stays_hidden_through_renames_and_a_schema_change_can_stop_the_sync() {
    let scene = Scene::new();
    let source = database("CREATE TABLE t (id int PRIMARY KEY, card text); INSERT INTO t VALUES (1, 'secret one')");
    let sync = scene.rowtide.between(&source.url(), "all.jsonl").with(&[
        "--mask-columns",
        "t.card",
        "--mask-key",
        "0123456789abcdef0123456789abcdef",
    ]);
    sync.once();
    source.run("INSERT INTO t VALUES (2, 'secret two'); ALTER TABLE t RENAME card TO pan; INSERT INTO t VALUES (3, 'secret three')");
    sync.with(&["--on-schema-change", "stop"])
        .spawn_once()
        .wait()
        .expect(1, &["stopped before a change to the schema of public.t"]);
    assert_eq!(scene.changes_past("all.jsonl", 3), counts([("t insert", 1)]));
    sync.once();
    source.run("ALTER TABLE t ALTER pan TYPE varchar(20) USING pan || '!'");
    sync.once();
    assert_eq!(scene.changes_past("all.jsonl", 3), counts([("t insert", 2), ("t read", 3)]));
    source.run("ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (4, 'secret four')");
    sync.spawn_once().wait().expect(1, &["was renamed to public.u"]);
    assert!(!scene.file_has("all.jsonl", "secret"));
}

#[test]
fn another_tools_format_gets_whole_rows_across_ddl_and_new_tables() {
    let scene = Scene::new();
    let source = database(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, 0, repeat('x', 9000))",
    );
    let sync = scene.rowtide.between(&source.url(), "all.jsonl").with(&["--format", "debezium"]);
    sync.once();
    source.run(format!("INSERT INTO t VALUES (2, 5, 'a'); ALTER TABLE t ALTER n TYPE bigint, ADD yes bool; INSERT INTO t VALUES (3, 6, 'b', true); UPDATE t SET n = 1 WHERE id = 1; {}", numbers("u", 1)));
    sync.once();
    let mut rows = Vec::from_iter(
        scene.messages("all.jsonl")[1..]
            .iter()
            .map(|message| format!("{} {}", message["op"], message["after"]).replace(&"x".repeat(9000), "X")),
    );
    rows.sort();
    let expected = [
        r#""c" {"body":"a","id":2,"n":5}"#,
        r#""c" {"body":"b","id":3,"n":6,"yes":true}"#,
        r#""r" {"id":1,"v":0}"#,
        r#""u" {"body":"X","id":1,"n":1,"yes":null}"#,
    ];
    assert_eq!(rows, expected);
}
