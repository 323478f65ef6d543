//! A table that must be copied again is built beside the one that readers see, and is behind until then.

use crate::support::{MYSQL, Scene, gentle_churn, numbers, served};
use serde_json::Value;
use std::time::{SystemTime, UNIX_EPOCH};
use testkit::{Target, eventually, wait_until};

#[test]
fn a_reader_sees_every_value_while_a_column_changes_its_type() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 2000);
    for (target, kind) in scene.targets(&MYSQL).into_iter().zip(["VARCHAR(9)", "INT"]) {
        let sync = scene.sync(&source, &target).with(&["--chunk-rows", "50"]);
        sync.once();
        target.run("CREATE INDEX theirs ON t (v); CREATE VIEW seen AS SELECT id, v FROM t");
        let load = source.load(1, gentle_churn("t", 900));
        source.run(format!("ALTER TABLE t MODIFY v {kind} NOT NULL DEFAULT 0"));
        let assert_whole = || assert_eq!(target.number("SELECT COUNT(v) FROM seen WHERE id > 1000"), Ok(1000));
        // The first run is killed halfway.
        for (awaited, times) in [("low watermark", 15), ("copied", 1)] {
            let running = sync.with(&["-v", "--copy-rate", "2000"]).spawn();
            wait_until("it has got there", || {
                assert_whole();
                running.log_while_alive().matches(awaited).count() >= times
            });
            let log = running.kill();
            assert!(
                times == 1 || log.contains(&format!("its column v may have changed (ALTER TABLE t MODIFY v {kind}")),
                "{log}"
            );
        }
        drop(load);
        sync.once();
        assert_whole();
        let (tables, drop_index) = match target {
            Target::Sqlite(_) => ("sqlite_schema WHERE type = 'table' AND name", "DROP INDEX theirs"),
            _ => ("information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME", "DROP INDEX theirs ON t"),
        };
        assert_eq!(target.number(&format!("SELECT COUNT(*) FROM {tables} LIKE '_rowtide_next%'")), Ok(0));
        target.run(drop_index);
        target.assert_equals(&source);
    }
}

#[test]
fn a_table_that_waits_for_its_copy_is_behind() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 2000);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target).with(&["--listen", "0"]);
    sync.once();
    let running = sync.with(&["--copy-rate", "20"]).spawn();
    running.await_log("following");
    source.run("ALTER TABLE t MODIFY v VARCHAR(9)");
    let altered_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let figure = |metrics: &str, name: &str| {
        let line = metrics.lines().find(|line| line.starts_with(name));
        line.and_then(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).unwrap_or_default()
    };
    eventually(|| {
        let metrics = served(&running, "metrics").1;
        let lags = ["rowtide_copy_lag_seconds{", "rowtide_lag_seconds"].map(|name| figure(&metrics, name));
        if lags.iter().all(|lag| *lag >= 3.0) { Ok(()) } else { Err(metrics) }
    });
    let status: Value = serde_json::from_str(&sync.verb(&["status", "--json"]).run().output).unwrap();
    assert!(status["lag_seconds"].as_f64() >= Some(1.0), "{status}");
    assert!(status["complete_through_ms"].as_u64() <= Some(altered_ms), "{status}");
    assert!(sync.verb(&["status"]).run().output.contains(" s behind"));
}

#[test]
fn a_table_with_the_users_columns_triggers_or_children_is_altered_in_place() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let elsewhere = MYSQL.extra_database();
    ["noted", "watched", "parent"].iter().for_each(|table| numbers(&source, table, 200));
    source.run("CREATE TABLE bag AS SELECT v FROM noted");
    for (target, kind) in scene.targets(&MYSQL).into_iter().zip(["VARCHAR(9)", "INT"]) {
        let sync = scene.sync(&source, &target);
        sync.once();
        target.run("ALTER TABLE noted ADD mine INT; ALTER TABLE bag ADD mine INT DEFAULT 0; UPDATE bag SET mine = 1; CREATE TABLE gone (id INT)");
        match &target {
            Target::MySql(database) => {
                database
                    .run("CREATE TRIGGER theirs AFTER DELETE ON watched FOR EACH ROW INSERT INTO gone VALUES (OLD.id)");
                elsewhere.run(format!(
                    "CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES {}.parent (id))",
                    database.name
                ));
            }
            _ => {
                target.run("CREATE TRIGGER theirs AFTER DELETE ON watched BEGIN INSERT INTO gone VALUES (OLD.id); END")
            }
        }
        ["noted", "watched", "parent"]
            .iter()
            .for_each(|table| source.run(format!("ALTER TABLE {table} MODIFY v {kind}")));
        source.run("DELETE FROM watched LIMIT 1");
        let running = sync.with(&["--copy-rate", "400"]).spawn();
        running.await_log("noted has columns, triggers or foreign keys of yours");
        target.run("UPDATE noted SET mine = 1");
        running.stop();
        sync.verb(&["resync", "bag"]).run().ok();
        sync.once();
        let sums = ["SUM(mine) FROM noted", "SUM(mine) FROM bag", "COUNT(*) FROM gone"]
            .map(|sum| target.number(&format!("SELECT {sum}")));
        assert_eq!(sums, [Ok(200), Ok(200), Ok(1)]);
        target.compare_table(&source, "parent").unwrap();
    }
}

#[test]
fn a_table_is_not_taken_for_empty_while_it_may_have_rows() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "a", 60);
    source.run("CREATE TABLE z (k INT); INSERT INTO z VALUES (1), (2)");
    let target = scene.sqlite();
    let running = scene.sync(&source, &target).with(&["--key", "z=k", "--copy-rate", "20", "--readers", "1"]).spawn();
    running.await_log(&format!("copying {}.z", source.name));
    source.run("ALTER TABLE z RENAME COLUMN k TO j");
    running.await_log("there is no column k");
    source.run("ALTER TABLE z RENAME COLUMN j TO k");
    target.await_equal(&source, &running);
    source.run(
        "CREATE TABLE n LIKE z; SET sql_log_bin = 0; INSERT INTO n VALUES (3); SET sql_log_bin = 1;
         RENAME TABLE z TO o, n TO z; DROP TABLE o",
    );
    target.await_equal(&source, &running);
}
