//! Waits that must end, or show. The conformance suites have those for a target's or a broker's server.

use crate::support::{MYSQL, Scene, await_readiness, numbers, served};
use serde_json::Value;
use testkit::{Database, Proxy, Running, Target};

#[test]
fn a_frozen_source_shows_with_the_lag_since_it_froze() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = scene.sqlite();
    let proxy = Proxy::to(MYSQL.port);
    let running = scene.rowtide.between(&source.url_at(&proxy.address), &target.url()).with(&["--listen", "0"]).spawn();
    target.await_equal(&source, &running);
    proxy.freeze();
    source.run("UPDATE t SET v = 1");
    await_readiness(&running, false);
    running.await_log("trying again");
    let status: Value = serde_json::from_str(&served(&running, "status.json").1).unwrap();
    assert!(status["lag_seconds"].as_f64() > Some(10.0), "{status}");
    proxy.thaw();
    target.await_equal(&source, &running);
}

#[test]
fn a_snapshot_outlasts_wedged_connections_to_the_source() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3000);
    let target = scene.sqlite();
    let proxy = Proxy::to(MYSQL.port);
    let running =
        scene.rowtide.between(&source.url_at(&proxy.address), &target.url()).with(&["--copy-rate", "1000"]).spawn();
    running.await_log("copying");
    proxy.wedge();
    target.await_equal(&source, &running);
}

/// Syncs `change` while a transaction in the target has run `read`, which ends after `meanwhile`. Gives the log.
fn behind_a_transaction(read: &str, change: &str, meanwhile: impl FnOnce(&Running, &Database)) -> String {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = MYSQL.extra_database();
    let sync = scene.rowtide.between(&source.url(), &target.root_url());
    sync.once();
    let mut holder = target.client();
    holder.run(format!("BEGIN; {read}"));
    source.run(change);
    let running = sync.spawn_once();
    meanwhile(&running, &target);
    holder.run("COMMIT");
    let log = running.wait().ok().log;
    Target::MySql(target).assert_equals(&source);
    log
}

#[test]
fn a_long_statement_is_waited_for_and_named() {
    let log = behind_a_transaction("SELECT * FROM t FOR UPDATE", "UPDATE t SET v = 1", |running, _| {
        running.await_log("is still at work on a statement");
    });
    assert!(!log.contains("trying again"), "{log}");
}

#[test]
fn an_open_transaction_in_the_target_delays_an_alter_and_no_reader() {
    behind_a_transaction("SELECT * FROM t", "ALTER TABLE t ADD w INT, ADD INDEX (v)", |running, target| {
        running.await_log("another session keeps the target's t in use");
        assert_eq!(target.value("SET lock_wait_timeout = 60; SELECT COUNT(*) FROM t"), "3");
    });
}

#[test]
fn a_locked_file_is_named_in_sqlite() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = Target::Sqlite(scene.path("t.db"));
    let running = scene.sync(&source, &target).spawn();
    target.await_equal(&source, &running);
    let holder = rusqlite::Connection::open(scene.path("t.db")).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    source.run("UPDATE t SET v = 1");
    running.await_log("waiting for the target");
    running.await_log("database is locked");
    drop(holder);
    target.await_equal(&source, &running);
}
