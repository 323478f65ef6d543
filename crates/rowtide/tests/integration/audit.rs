//! The audit of a running sync. The conformance suite has what it finds in each target.

use crate::support::{MYSQL, Scene, gentle_churn, numbers, served};
use serde_json::Value;
use testkit::{Rowtide, Target, wait_until};

fn audits(sync: &Rowtide) -> Value {
    let status: Value = serde_json::from_str(&sync.verb(&["status", "--json"]).run().output).unwrap_or_default();
    status["audits"].clone()
}

#[test]
fn a_hand_edit_and_a_restored_table_are_mended_under_writes() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "busy", 100);
    numbers(&source, "edited", 20);
    numbers(&source, "restored", 3000);
    for target in scene.targets(&MYSQL) {
        let running = scene.sync(&source, &target).with(&["--audit-every", "5s"]).expecting_mends().spawn();
        target.await_equal(&source, &running);
        target.await_swept("edited");
        target.run("CREATE TABLE _backup AS SELECT * FROM restored");
        source.run("UPDATE restored SET v = v + 1; DELETE FROM restored LIMIT 5; INSERT INTO restored SELECT MAX(id) + 1, 0 FROM restored");
        target.await_equal(&source, &running);
        let load = source.load(1, gentle_churn("busy", 100));
        target.run(
            "UPDATE edited SET v = 7 WHERE id = 1; DELETE FROM edited WHERE id = 2; INSERT INTO edited VALUES (99, 0, 0);
             DELETE FROM restored; INSERT INTO restored SELECT * FROM _backup",
        );
        wait_until("both are mended", || {
            running.log_while_alive();
            ["edited", "restored"].iter().all(|table| target.compare_table(&source, table).is_ok())
        });
        drop(load);
        let log = running
            .stop()
            .expect(0, &[&format!("the audit has found that 3 rows of {}.edited differ", source.name)])
            .log;
        assert!(!log.contains(".busy differ"), "{log}");
    }
}

#[test]
fn a_true_target_is_found_equal_through_lag_schema_changes_and_masks() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MYSQL.extra_database());
    numbers(&source, "t", 300);
    source.run("ALTER TABLE t ADD secret VARCHAR(9) DEFAULT 'a', ADD a INT DEFAULT 1, ADD b INT DEFAULT 2");
    let proxy = testkit::Proxy::delaying(MYSQL.port, std::time::Duration::from_millis(10));
    let far = target.url().replace(&format!("127.0.0.1:{}", MYSQL.port), &proxy.address);
    let flags = ["--audit-every", "1s", "--mask-columns", "t.secret", "--mask-key", "0123456789abcdef0123456789abcdef"];
    let running = scene.rowtide.between(&source.url(), &far).with(&flags).with(&["--listen", "0"]).spawn();
    let _load = source.load(2, gentle_churn("t", 300));
    let found_equal = || {
        let metrics = served(&running, "metrics").1;
        metrics.lines().find(|line| line.starts_with("rowtide_audit_equal_seconds{")).map(str::to_owned)
    };
    for change in ["CHANGE a b INT, CHANGE b a INT", "ADD c INT DEFAULT 3", "MODIFY a VARCHAR(9)", "DROP c"] {
        let before = found_equal();
        source.run(format!("ALTER TABLE t {change}"));
        wait_until("it is found equal again", || found_equal() != before);
    }
    assert!(served(&running, "metrics").1.contains("rowtide_audit_mended_rows_total 0\n"));
}

#[test]
fn a_row_that_cannot_be_mended_keeps_its_table_from_counting_as_equal() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "fine", 3);
    numbers(&source, "wrong", 3);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target).with(&["--audit-every", "5s"]).expecting_mends();
    sync.once();
    target.run("UPDATE wrong SET v = 7, _version = 9000000000000000000 WHERE id = 1");
    let running = sync.spawn();
    running.await_log("the audit cannot mend 1 row of");
    running.stop();
    let audits = audits(&sync);
    assert!(audits[0]["equal_ms"].is_u64() && audits[1]["equal_ms"].is_null(), "{audits}");
    assert!(sync.verb(&["status"]).run().output.contains("1 of 2 tables found equal"));
}

#[test]
fn it_goes_on_where_it_was_after_a_restart() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 30_000);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target).with(&["--state", "state"]).expecting_mends();
    sync.once();
    // With a period this short it does not rest, so the rate alone slows it down.
    let slow = sync.with(&["--audit-every", "1s", "--copy-rate", "1000"]).spawn();
    wait_until("it has saved its place", || scene.file_has("state/state.json", r#""source_rows":"#));
    slow.stop();
    target.run("UPDATE t SET v = 1 WHERE id IN (1, 30000)");
    let running = sync.with(&["--audit-every", "1h"]).spawn();
    wait_until("the last row is mended", || target.number("SELECT v FROM t WHERE id = 30000") == Ok(0));
    running.stop();
    assert_eq!(target.number("SELECT v FROM t WHERE id = 1"), Ok(1));
}

#[test]
fn unasked_it_brings_no_rows_that_an_earlier_run_has_left_out() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target);
    sync.with(&["--no-snapshot"]).once();
    let running = sync.spawn();
    running.await_log("there is no audit");
    running.stop();
    let running = sync.with(&["--audit-every", "1s"]).expecting_mends().spawn();
    target.await_equal(&source, &running);
}

#[test]
fn it_is_refused_where_it_cannot_work() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    let sync = scene.sync(&source, &scene.sqlite());
    sync.with(&["--audit-every", "daily"]).run().expect(2, &["such as 5s, 10m or 24h"]);
    sync.with(&["--audit-every", "1h", "--no-snapshot"]).run().expect(2, &["--audit-every", "leave it out"]);
    let capture = scene.capture(&source, "t.jsonl");
    capture.with(&["--audit-every", "1h"]).run().expect(2, &["verify --repair"]);
    capture.with(&["--audit-every", "OFF"]).once();
}
