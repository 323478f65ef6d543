//! The slot: what it holds, how it is lost, and how it is given up.

use super::{database, new_target, numbers, sync};
use crate::support::{Scene, copy_folder, postgres_version, served};
use serde_json::Value;
use std::path::Path;
use std::process::Command;
use testkit::java::output_of;
use testkit::{PgDatabase, PgServer, Target, wait_until};

fn publications(source: &PgDatabase) -> String {
    source.value("SELECT count(*) FROM pg_publication")
}

/// Writes about this much log that no sync is about.
fn fill_log(source: &PgDatabase, megabytes: u32) {
    source.admin().run(format!(
        "SELECT pg_logical_emit_message(true, 'filler', repeat('x', 1 << 20)) FROM generate_series(1, {megabytes})"
    ));
}

#[test]
fn forget_leaves_nothing_behind_and_refuses_while_the_sync_runs() {
    let source = database(&numbers("t", 3));
    let place = super::database("");
    for state in [".rowtide/mine".into(), place.url()] {
        let scene = Scene::new();
        let target = new_target();
        let sync = sync(&scene, &source, &target).with(&["--state", &state]);
        let running = sync.spawn();
        target.await_equal(&source, &running);
        sync.verb(&["forget"]).run().expect(2, &["is running"]);
        running.stop();
        let output = sync.verb(&["forget"]).run().ok().output;
        assert!(["the slot", "the publication", "the state"].iter().all(|what| output.contains(what)), "{output}");
        assert_eq!((source.slots().len(), publications(&source)), (0, "0".into()));
        assert_eq!(std::fs::read_dir(scene.path(".rowtide")).unwrap().count(), 0);
        target.assert_equals(&source);
        sync.verb(&["forget"]).run().expect(2, &["no sync has kept its state"]);
    }
    assert_eq!(place.value("SELECT (SELECT count(*) FROM _rowtide_leases) + count(*) FROM _rowtide_states"), "0");
}

#[test]
fn a_sync_that_has_lost_its_state_finds_its_slot_again() {
    let scene = Scene::new();
    let source = database(&numbers("t", 3));
    let target = scene.sqlite();
    let sync = sync(&scene, &source, &target);
    for _ in 0..2 {
        sync.once();
        assert_eq!(source.slots().len(), 1);
        target.assert_equals(&source);
        std::fs::remove_dir_all(scene.path(".rowtide")).unwrap();
        source.run("DELETE FROM t WHERE id = 1");
    }
    sync.verb(&["forget"]).run().ok();
    assert_eq!((source.slots().len(), publications(&source)), (0, "0".into()));
}

#[test]
fn a_slot_that_is_gone_or_overtaken_costs_a_copy() {
    let scene = Scene::new();
    let source = database(&numbers("t", 10));
    let target = scene.sqlite();
    let sync = sync(&scene, &source, &target).with(&["--state", "state"]);
    sync.once();
    let slot = source.slots().remove(0);
    let advance = format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())");
    let harms = [
        (format!("SELECT pg_drop_replication_slot('{slot}')"), "its slot is gone"),
        (advance, "read past the place in the state"),
        (format!("DROP PUBLICATION {slot}"), "its publication is gone"),
    ];
    for (id, (harm, reason)) in (1..).zip(harms) {
        source.run(format!("DELETE FROM t WHERE id = {id}"));
        testkit::eventually(|| source.client().0.execute(&harm).map_err(|error| error.cause));
        source.run("UPDATE t SET v = v + 1 WHERE id = 10");
        sync.once().expect(0, &[reason]);
        target.assert_equals(&source);
    }

    copy_folder(&scene.path("state"), &scene.path("backup"));
    source.run("DELETE FROM t WHERE id = 5");
    let running = sync.spawn();
    fill_log(&source, 17);
    let end = source.value("SELECT pg_current_wal_lsn()");
    wait_until("the slot moves on", || {
        source.value(&format!(
            "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE slot_name = '{slot}'"
        )) == "t"
    });
    running.stop();
    copy_folder(&scene.path("backup"), &scene.path("state"));
    sync.once().expect(0, &["read past the place in the state"]);
    target.assert_equals(&source);
}

#[test]
fn a_format_that_cannot_copy_again_stops_at_a_gap() {
    let scene = Scene::new();
    let source = database(&numbers("t", 3));
    let sync = scene.rowtide.between(&source.url(), "all.jsonl").with(&["--format", "debezium"]);
    sync.once();
    source.run("DELETE FROM t WHERE id = 1");
    let drop = format!("SELECT pg_drop_replication_slot('{}')", source.slots()[0]);
    testkit::eventually(|| source.client().0.execute(&drop).map_err(|error| error.cause));
    (0..2).for_each(|_| _ = sync.spawn_once().wait().expect(1, &["cannot go on without a copy"]));
    source.run("UPDATE t SET v = 1 WHERE id = 2");
    sync.with(&["--accept-gap"]).once();
    assert_eq!(scene.changes_past("all.jsonl", 3), crate::support::counts([("t u", 1)]));
}

#[test]
fn the_wal_that_is_held_shows_and_a_slot_past_its_limit_costs_a_copy() {
    let scene = Scene::new();
    let server = PgServer::start(postgres_version(), &["fsync=off", "max_slot_wal_keep_size=64MB"]);
    let source = server.database();
    source.run(numbers("t", 3));
    let target = scene.sqlite();
    let sync = sync(&scene, &source, &target);
    let held = || {
        serde_json::from_str::<Value>(&sync.verb(&["status", "--json"]).run().ok().output).unwrap()["held_log_bytes"]
            .as_u64()
    };
    sync.once();
    fill_log(&source, 40);
    assert!(held() > Some(40 << 20));
    assert!(sync.verb(&["status"]).run().ok().output.contains("WAL held    40."));

    // Its own tables are idle, and the slot must move on all the same.
    let running = sync.with(&["--listen", "0"]).spawn();
    wait_until("the server may remove that log", || {
        source.admin().run("SELECT pg_current_xact_id(); CHECKPOINT");
        let metrics = served(&running, "metrics").1;
        metrics
            .lines()
            .filter_map(|line| line.strip_prefix("rowtide_held_log_bytes "))
            .any(|bytes| bytes.parse::<f64>().unwrap() < 1e6)
    });
    running.stop();

    source.run("DELETE FROM t WHERE id = 1");
    fill_log(&source, 120);
    source.admin().run("CHECKPOINT");
    sync.once().expect(0, &["max_slot_wal_keep_size behind"]);
    target.assert_equals(&source);
}

#[test]
fn a_promotion_takes_back_what_the_new_primary_lacks() {
    let scene = Scene::new();
    let primary = PgServer::start(postgres_version(), &["fsync=off"]);
    let source = primary.database();
    source.run(numbers("t", 3));
    let standby = primary.standby();
    standby.kill();
    let target = scene.sqlite();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", standby.port, primary.port);
    let running = scene.rowtide.between(&source.url_at(&hosts), &target.url()).spawn();
    source.run("INSERT INTO t VALUES (4, 4); DELETE FROM t WHERE id = 1");
    target.await_equal(&source, &running);
    // It neither waits for the sync, nor is held up by it.
    primary.shut_down();
    standby.restart();
    running.await_log("is a standby");
    standby.admin("postgres").run("SELECT pg_promote()");
    let promoted = PgDatabase { server: &standby, name: source.name.clone() };
    promoted.run("UPDATE t SET v = 9");
    target.await_equal(&promoted, &running);
    running.stop().expect(0, &["a standby has been promoted"]);
}

#[test]
fn tail_shows_what_changes_and_leaves_nothing_behind() {
    let scene = Scene::new();
    let source = database(&numbers("t", 1));
    let tail = scene.rowtide.verb(&["tail", &source.url()]);
    let killed = tail.spawn();
    killed.await_log("following");
    killed.kill();
    wait_until("its sessions end", || {
        source.admin().value("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()") == "1"
    });
    let running = tail.spawn();
    running.await_log("following");
    source.run("INSERT INTO t VALUES (2, 5); UPDATE t SET v = 1 WHERE id = 1; ALTER TABLE t ADD yes bool; DELETE FROM t WHERE id = 2; TRUNCATE t");
    wait_until("the truncate shows", || running.output().contains("truncate"));
    let lines = Vec::from_iter(running.stop().output.lines().map(|line| line[13..].to_owned()));
    assert_eq!(
        lines,
        ["insert public.t  id=2  v=5", "update public.t  id=1  v=1", "delete public.t  id=2", "truncate public.t"]
    );
    wait_until("its slot goes", || source.slots().is_empty());
    assert_eq!(publications(&source), "0");
}

#[test]
fn a_standby_takes_over_the_slot_from_a_frozen_leader() {
    let scene = Scene::new();
    let source = database(&numbers("t", 100));
    let target = new_target();
    let Target::Postgres(place) = &target else { unreachable!() };
    let sync_in = |scene: &Scene| sync(scene, &source, &target).with(&["--state", &format!("{}_state", place.url())]);
    let leader = sync_in(&scene).spawn();
    wait_until("the copy is saved", || sync_in(&scene).verb(&["status"]).run().output.contains("complete "));
    let elsewhere = Scene::new();
    let standby = sync_in(&elsewhere).spawn();
    standby.await_log("standing by");
    let load = source
        .load(1, |random| format!("UPDATE t SET v = v + 1 WHERE id = {}; SELECT pg_sleep(0.003)", random.u32(1..100)));
    load.wait_for_more(100);
    leader.signal("STOP");
    standby.await_log("following");
    leader.signal("CONT");
    leader.wait().expect(1, &["has taken the state over"]);
    load.wait_for_more(100);
    drop(load);
    target.await_equal(&source, &standby);
    assert!(!standby.stop().log.contains("copying"));
    assert_eq!(source.slots().len(), 1);
}

#[test]
fn a_named_slot_that_cannot_be_read_without_its_publication_is_kept() {
    let scene = Scene::new();
    let source = database(&format!("{} CREATE PUBLICATION theirs FOR TABLE t", numbers("t", 1)));
    let slot = format!("theirs_{}", source.name);
    source.run(format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput'); INSERT INTO t VALUES (2)"));
    let sync = |options: &str| {
        scene.rowtide.between(&format!("{}?slot={slot}{options}", source.url()), "all.jsonl").with(&["--no-snapshot"])
    };
    sync("").spawn_once().wait().expect(2, &["there is no publication", "?publication=theirs"]);
    sync("&publication=theirs").once();
    assert_eq!(scene.changes_past("all.jsonl", 0)["t insert"], 1);
}

#[test]
fn a_server_that_is_restored_from_a_copy_of_its_disk_costs_a_copy_and_a_crash_does_not() {
    let scene = Scene::new();
    let server = PgServer::start(postgres_version(), &["fsync=off"]);
    let source = server.database();
    source.run(numbers("t", 1));
    let target = scene.sqlite();
    let sync = sync(&scene, &source, &target);
    let copy = |from: &Path, to: &Path| {
        server.shut_down();
        let _ = std::fs::remove_dir_all(to);
        output_of(Command::new("cp").arg("-a").args([from, to]));
        server.restart();
    };
    sync.once();
    // The first time, the restored server lacks a change. The second time, it has one where the sync has seen none.
    for (lost, new) in [("INSERT INTO t VALUES (2)", "SELECT"), ("SELECT", "INSERT INTO t VALUES (3)")] {
        copy(&server.data(), &scene.path("backup"));
        source.run(lost);
        fill_log(&source, 17);
        sync.once();
        server.restart();
        assert!(!sync.once().log.contains("copying"));
        copy(&scene.path("backup"), &server.data());
        source.run(new);
        fill_log(&source, 20);
        sync.once().expect(0, &["the source has been restored"]);
        target.assert_equals(&source);
    }
}

#[test]
fn a_table_that_has_left_its_published_schema_for_a_while_costs_a_copy() {
    let scene = Scene::new();
    let source = database(&format!("{} CREATE SCHEMA other", numbers("t", 3)));
    source.admin().run("CREATE PUBLICATION theirs FOR TABLES IN SCHEMA public");
    let target = scene.sqlite();
    let sync = scene.rowtide.between(&format!("{}?publication=theirs", source.url()), &target.url());
    sync.once();
    source.run("ALTER TABLE t SET SCHEMA other; UPDATE other.t SET v = 1; ALTER TABLE other.t SET SCHEMA public");
    sync.once();
    target.assert_equals(&source);
}
