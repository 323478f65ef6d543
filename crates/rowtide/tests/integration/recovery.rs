//! Targets and states that are deleted, restored, or fed from elsewhere.

use crate::support::{MYSQL, Scene, copy_folder, gentle_churn, numbers};
use std::fs;
use testkit::{Product, SqlServer, Target, wait_until};

fn delete(target: &Target) {
    match target {
        Target::Sqlite(path) => fs::remove_file(path).unwrap(),
        Target::MySql(database) => database.run(format!("DROP DATABASE {0}; CREATE DATABASE {0}", database.name)),
        _ => unreachable!("only SQL targets are used here"),
    }
}

/// Makes `to` hold all that `from` holds, as a backup tool would.
fn clone(from: &Target, to: &Target) {
    match (from, to) {
        (Target::Sqlite(from), Target::Sqlite(to)) => drop(fs::copy(from, to).unwrap()),
        (Target::MySql(source), Target::MySql(_)) => {
            delete(to);
            for table in source.client().rows("SHOW TABLES").iter().map(|row| row.text(0)) {
                to.run(&format!(
                    "CREATE TABLE {table} LIKE {0}.{table}; INSERT INTO {table} SELECT * FROM {0}.{table}",
                    source.name
                ));
            }
        }
        _ => unreachable!(),
    }
}

#[test]
fn a_deleted_or_restored_target_is_copied_again() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    numbers(&source, "other", 5);
    for (target, backup) in scene.targets(&MYSQL).iter().zip(scene.targets(&MYSQL)) {
        let sync = scene.sync(&source, target);
        sync.once();
        clone(target, &backup);
        source.run("DELETE FROM t LIMIT 1; UPDATE t SET v = v + 1");
        sync.once();
        clone(&backup, target);
        sync.once().expect(0, &["again: the target was deleted or restored"]);
        target.assert_equals(&source);
        delete(target);
        sync.once();
        target.assert_equals(&source);
        target.run("DROP TABLE t");
        assert_eq!(sync.once().log.matches(" again: ").count(), 1);
        target.assert_equals(&source);
    }
}

#[test]
fn a_target_lost_under_a_running_sync_is_copied_again() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    for target in scene.targets(&MYSQL) {
        let running = scene.sync(&source, &target).spawn();
        for lose in [delete, |target: &Target| target.run("DROP TABLE t")] {
            target.await_equal(&source, &running);
            lose(&target);
            source.run("UPDATE t SET v = v + 1 WHERE id = 1");
        }
        target.await_equal(&source, &running);
        // No write shows this.
        target.run("DROP TABLE t");
        target.await_equal(&source, &running);
    }
}

#[test]
fn a_backup_takes_the_name_of_a_sqlite_file_under_a_running_sync() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    numbers(&source, "busy", 1);
    let target = scene.sqlite();
    let backup = scene.path("backup.db");
    let Target::Sqlite(path) = &target else { unreachable!() };
    let sync = scene.sync(&source, &target);
    sync.once();
    fs::copy(path, &backup).unwrap();
    source.run("UPDATE t SET v = 1");
    sync.once();
    // SQLite's log now has the latest checkpoint, and none of t's pages.
    source.run("UPDATE busy SET v = 1");
    let running = sync.spawn();
    target.await_equal(&source, &running);
    fs::rename(&backup, path).unwrap();
    running.await_log("again: the target was deleted or restored");
    target.await_equal(&source, &running);
}

#[test]
fn a_table_that_is_restored_from_before_its_last_copy_stops_the_sync() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let backup = MYSQL.extra_database();
    numbers(&source, "t", 20);
    let target = Target::MySql(MYSQL.extra_database());
    let sync = scene.sync(&source, &target);
    let kept = format!("{}.t", backup.name);
    sync.once();
    target.run(&format!("RENAME TABLE t TO {kept}"));
    source.run("UPDATE t SET v = 1");
    sync.once();
    target.run(&format!("DROP TABLE t; RENAME TABLE {kept} TO t"));
    sync.spawn_once().wait().expect(1, &["table t was restored", "drop that table"]);
    target.run("DROP TABLE t");
    sync.once();
    target.assert_equals(&source);
}

#[test]
fn a_file_is_truncated_and_grows_past_a_running_reader_or_writer() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let capture = scene.capture(&source, "t.jsonl");
    let target = scene.sqlite();
    capture.once();
    let reader = scene.rowtide.between("t.jsonl", &target.url()).spawn();
    target.await_equal(&source, &reader);
    reader.signal("STOP");
    fs::write(scene.path("t.jsonl"), "").unwrap();
    source.run("UPDATE t SET v = 1; INSERT INTO t SELECT id + 100, v FROM t");
    // The frozen reader may hold the file's lock.
    scene.capture(&source, "new.jsonl").once();
    fs::write(scene.path("t.jsonl"), fs::read(scene.path("new.jsonl")).unwrap()).unwrap();
    reader.signal("CONT");
    target.await_equal(&source, &reader);

    let writer = scene.capture(&source, "new.jsonl").spawn();
    writer.await_log("following");
    let length = fs::metadata(scene.path("new.jsonl")).unwrap().len() as usize;
    writer.signal("STOP");
    fs::write(scene.path("new.jsonl"), "\n".repeat(length + 1)).unwrap();
    writer.signal("CONT");
    wait_until("the file has a whole copy again", || scene.file_has("new.jsonl", "\"sweep\""));
}

#[test]
fn lost_stale_and_foreign_states_lead_to_an_equal_target() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    for (index, target) in scene.targets(&MYSQL).iter().enumerate() {
        let state = |name: &str| format!("{name}{index}");
        let sync = |name: &str| scene.sync(&source, target).with(&["--state", &state(name)]);
        let change_and_run = |name: &str| {
            source.run("DELETE FROM t LIMIT 1; UPDATE t SET v = v + 1 LIMIT 3");
            let log = sync(name).once().log;
            target.assert_equals(&source);
            log
        };
        change_and_run("a");
        copy_folder(&scene.path(&state("a")), &scene.path("backup"));
        source.run(format!("ALTER TABLE t ADD c{index} INT DEFAULT 1; ALTER TABLE t MODIFY c{index} BIGINT; UPDATE t SET c{index} = 1 << 40 LIMIT 9"));
        change_and_run("a");
        copy_folder(&scene.path("backup"), &scene.path(&state("a")));
        change_and_run("a");
        change_and_run("b");
        assert!(change_and_run("a").contains("again: another sync has fed the target"));
        fs::remove_dir_all(scene.path(&state("a"))).unwrap();
        change_and_run("a");
    }
}

#[test]
fn the_clock_starts_above_all_that_the_target_records() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = scene.sqlite();
    scene.sync(&source, &target).with(&["--state", "first"]).once();
    // As if the first run's clock had been a day ahead.
    target.run("UPDATE t SET _version = _version + (86400 << 31); UPDATE _rowtide_progress SET version = version + (86400 << 31)");
    source.run("UPDATE t SET v = 1; DELETE FROM t WHERE id = 2");
    scene.sync(&source, &target).with(&["--state", "second"]).once();
    target.assert_equals(&source);
}

#[test]
fn a_deleted_or_shortened_file_gets_a_new_copy() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let capture = scene.capture(&source, "t.jsonl");
    let target = scene.sqlite();
    let apply = scene.rowtide.between("t.jsonl", &target.url());
    capture.once();
    apply.once();
    source.run("DELETE FROM t WHERE id < 5");
    capture.once();
    scene.write_lines("t.jsonl", &scene.lines("t.jsonl")[..10]);
    capture.once().expect(0, &["again"]);
    apply.once();
    target.assert_equals(&source);

    let running = capture.spawn();
    running.await_log("following");
    fs::remove_file(scene.path("t.jsonl")).unwrap();
    source.run("DELETE FROM t WHERE id = 9");
    wait_until("the new file has a whole copy", || scene.file_has("t.jsonl", "\"sweep\""));
    apply.once();
    target.assert_equals(&source);
}

#[test]
fn a_reader_of_a_file_mends_a_lost_target_or_says_what_to_run() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let capture = scene.capture(&source, "t.jsonl");
    let target = scene.sqlite();
    let apply = scene.rowtide.between("t.jsonl", &target.url());
    capture.once();
    apply.once();
    delete(&target);
    apply.once();
    target.assert_equals(&source);

    scene.sync(&source, &target).once();
    source.run("DELETE FROM t WHERE id = 1");
    capture.once();
    apply.spawn_once().wait().expect(1, &["another sync has fed", "rowtide resync"]);
    capture.verb(&["resync", "*"]).run().ok();
    apply.once();
    target.assert_equals(&source);
}

/// It never flushes its log by itself here, so the kill takes the latest commits with it.
#[test]
fn a_target_that_crashes_and_loses_commits_gets_them_again() {
    let server = SqlServer::start(
        Product::MariaDb,
        &["--skip-log-bin", "--innodb-flush-log-at-trx-commit=0", "--innodb-flush-log-at-timeout=2700"],
    );
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(server.extra_database());
    numbers(&source, "t", 1000);
    let running = scene.sync(&source, &target).spawn();
    let load = source.load(2, gentle_churn("t", 1000));
    running.await_log("copied");
    load.wait_for_more(800);
    // A server's start is known only to the second.
    let uptime = || server.client().rows("SHOW GLOBAL STATUS LIKE 'Uptime'")[0].number::<u32>(1);
    testkit::wait_until("its next start can be told from this one", || uptime() > Some(3));
    server.restart();
    drop(load);
    target.await_equal(&source, &running);
    running.stop().expect(0, &["the target has restarted"]);
}

#[test]
fn a_running_sync_notices_another_state_at_its_very_next_change() {
    let scene = Scene::new();
    let elsewhere = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    for target in scene.targets(&MYSQL) {
        let running = scene.sync(&source, &target).spawn();
        target.await_equal(&source, &running);
        elsewhere.sync(&source, &target).once();
        source.run("UPDATE t SET v = v + 1 WHERE id = 1");
        target.await_equal(&source, &running);
    }
}
