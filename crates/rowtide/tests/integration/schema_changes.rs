//! What the cases cannot show about DDL, cascades and statements: their cost, and what stays in the target.

use crate::on_both;
use crate::support::{MYSQL, Scene, gentle_churn, numbers};
use testkit::{SqlServer, Target, eventually};

fn index_count(target: &Target, name: &str) -> Result<i64, String> {
    target.number(&match target {
        Target::Sqlite(_) => format!("SELECT COUNT(*) FROM sqlite_schema WHERE type = 'index' AND tbl_name = 't' AND name LIKE '{name}'"),
        Target::MySql(_) => format!(
            "SELECT COUNT(DISTINCT INDEX_NAME) FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 't' AND INDEX_NAME LIKE '{name}'"
        ),
        _ => unreachable!("only SQL targets are used here"),
    })
}

#[test]
fn the_users_indexes_and_dropped_tables_stay_in_the_target() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT NOT NULL UNIQUE, c INT); INSERT INTO t VALUES (1, 2, 3, 4)",
    );
    numbers(&source, "gone", 5);
    let targets = scene.targets(&MYSQL);
    let catch_up = || targets.iter().for_each(|target| drop(scene.sync(&source, target).once()));
    catch_up();
    targets.iter().for_each(|target| target.run("CREATE INDEX mine ON t (a)"));
    source.run("CREATE INDEX theirs ON t (c); DROP TABLE gone");
    catch_up();
    let [sqlite, mysql] = &targets;
    assert_eq!((index_count(sqlite, "_rowtide%"), index_count(mysql, "theirs")), (Ok(2), Ok(1)));
    for ddl in ["CHANGE a renamed INT", "MODIFY renamed VARCHAR(9)", "DROP PRIMARY KEY, ADD PRIMARY KEY (b)"] {
        source.run(format!("ALTER TABLE t {ddl}"));
        catch_up();
        for target in &targets {
            target.assert_equals(&source);
            assert_eq!(
                (index_count(target, "mine"), target.number("SELECT COUNT(*) FROM gone")),
                (Ok(1), Ok(5)),
                "{ddl}"
            );
        }
    }
}

#[test]
fn rows_stay_in_view_through_an_online_migrations_swap() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3000);
    for (target, (shadow, old)) in scene.targets(&MYSQL).iter().zip([("_t_gho", "_t_del"), ("_t_new", "_t_old")]) {
        let running = scene.sync(&source, target).with(&["--chunk-rows", "50"]).spawn();
        target.await_equal(&source, &running);
        source.run(format!(
            "CREATE TABLE {shadow} LIKE t; ALTER TABLE {shadow} MODIFY id BIGINT, ADD c{shadow} INT; INSERT INTO {shadow} (id, v) SELECT id, v + 1 FROM t;
             RENAME TABLE t TO {old}, {shadow} TO t"
        ));
        eventually(|| {
            assert_eq!(target.number("SELECT COUNT(*) FROM t"), Ok(3000));
            target.compare(&source)
        });
        running.stop();
        assert_eq!(
            (target.number("SELECT COUNT(*) FROM t"), target.number("SELECT COUNT(*) FROM _rowtide_tables")),
            (Ok(3000), Ok(1))
        );
    }
}

#[test]
fn on_schema_change_stop_stops_right_before_it() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = scene.sqlite();
    let stopping = scene.sync(&source, &target).with(&["--on-schema-change", "stop"]);
    stopping.once();
    source.run("CREATE INDEX harmless ON t (v); UPDATE t SET v = 1; ALTER TABLE t DROP v; DELETE FROM t WHERE id = 1");
    for _ in 0..2 {
        stopping.run().expect(1, &["ALTER TABLE t DROP v", "--on-schema-change follow"]);
        assert_eq!(target.number("SELECT SUM(v) FROM t"), Ok(3));
    }
    scene.sync(&source, &target).once();
    target.assert_equals(&source);
}

on_both!(ddl_during_a_copy, ddl_that_the_log_does_not_show, cascades_cost_a_copy_only_when_they_can_act);

fn ddl_during_a_copy(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    numbers(&source, "t", 6000);
    source.run("ALTER TABLE t ADD a INT DEFAULT 1, ADD b INT DEFAULT 2");
    let target = scene.sqlite();
    let load = source.load(1, gentle_churn("t", 6000));
    let running = scene.sync(&source, &target).with(&["--chunk-rows", "10", "-v"]).spawn();
    for (step, ddl) in ["CHANGE a b INT, CHANGE b a INT", "ADD c INT DEFAULT 3 FIRST", "DROP a", "MODIFY b VARCHAR(5)"]
        .iter()
        .enumerate()
    {
        running.await_log_times("low watermark", 100 * (step + 1));
        source.run(format!("ALTER TABLE t {ddl}"));
    }
    drop(load);
    target.await_equal(&source, &running);
}

fn ddl_that_the_log_does_not_show(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    numbers(&source, "t", 3);
    let target = scene.sqlite();
    let running = scene.sync(&source, &target).spawn();
    running.await_log("copied");
    source.run("SET sql_log_bin = 0; ALTER TABLE t ADD w INT DEFAULT 4 AFTER id; CREATE TABLE u (id INT PRIMARY KEY)");
    source.run("UPDATE t SET v = 1 WHERE id = 1; INSERT INTO u VALUES (1)");
    target.await_equal(&source, &running);
    running.stop().expect(0, &["again: the log has 3 columns"]);
    source.run("SET sql_log_bin = 0; ALTER TABLE t RENAME COLUMN w TO x");
    scene.sync(&source, &target).once();
    target.assert_equals(&source);
}

fn cascades_cost_a_copy_only_when_they_can_act(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    let elsewhere = server.extra_database();
    numbers(&elsewhere, "parent", 1000);
    source.run(format!(
        "CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES {0}.parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO child SELECT id FROM {0}.parent",
        elsewhere.name
    ));
    let target = scene.sqlite();
    let careless = scene.sqlite();
    let sync = scene.sync(&source, &target);
    let ignoring = scene.sync(&source, &careless).with(&["--ignore-cascades"]);
    sync.once();
    ignoring.once();
    elsewhere.run("UPDATE parent SET v = 1; INSERT INTO parent VALUES (5000, 0); SET foreign_key_checks = 0; DELETE FROM parent WHERE id = 5000");
    let log = sync.once().log;
    assert!(!log.contains(" again: "), "{log}");
    elsewhere.run("UPDATE parent SET id = 4000 WHERE id = 1");
    sync.once();
    target.assert_equals(&source);
    assert!(!ignoring.once().log.contains("again"));

    let refill = format!("INSERT INTO {}.child VALUES (0)", source.name);
    let load = elsewhere.load(1, move |_| {
        format!("INSERT INTO parent VALUES (0, 0); {refill}; DELETE FROM parent WHERE id = 0; DO SLEEP(0.002)")
    });
    load.wait_for_more(5);
    assert!(sync.once().log.matches("again").count() <= 1);
    let running = sync.spawn();
    load.wait_for_more(300);
    drop(load);
    target.await_equal(&source, &running);
    let copies = running.stop().log.matches("again").count();
    assert!(copies < 100, "300 deletes have caused {copies} copies");
}

#[test]
fn statements_on_system_tables_are_harmless() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let capture = scene.capture(&source, "t.jsonl");
    capture.once();
    source.run(
        "CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT);
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET SESSION binlog_format = 'STATEMENT';
         INSERT INTO mysql.rds_heartbeat2(id, value) values (1, 1) ON DUPLICATE KEY UPDATE value = 1;
         USE mysql; DELETE FROM rds_heartbeat2 WHERE id = 1; DROP TABLE rds_heartbeat2",
    );
    capture.once().expect(0, &["done: 0 changes"]);
}

#[test]
fn rows_keep_the_schema_that_they_were_written_under() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let capture = scene.capture(&source, "t.jsonl");
    capture.once();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b ENUM('x', 'y')); INSERT INTO t VALUES (1, -1, 'y');
         ALTER TABLE t CHANGE a c VARCHAR(5), MODIFY b ENUM('y', 'x'); INSERT INTO t VALUES (2, 'two', 'y'); DROP TABLE t",
    );
    capture.once();
    let rows: Vec<_> = scene
        .messages("t.jsonl")
        .into_iter()
        .filter(|message| message["op"] == "insert")
        .map(|message| message["after"].clone())
        .collect();
    assert_eq!(
        rows,
        [serde_json::json!({"id": 1, "a": -1, "b": "y"}), serde_json::json!({"id": 2, "c": "two", "b": "y"})]
    );
}

/// MySQL makes the two halves of a repeated hour one when it copies a table.
#[test]
fn timestamps_that_an_alter_shifts_are_copied_again() {
    let scene = Scene::new();
    let server = testkit::SqlServer::start(crate::support::mysql_product(), &[]);
    let source = server.database();
    let target = scene.sqlite();
    source.run(
        "SET sql_log_bin = 0; INSERT INTO mysql.time_zone VALUES (9999, 'N'); INSERT INTO mysql.time_zone_name VALUES ('Autumn', 9999);
         INSERT INTO mysql.time_zone_transition_type VALUES (9999, 0, 3600, 0, 'W'), (9999, 1, 7200, 1, 'S');
         INSERT INTO mysql.time_zone_transition VALUES (9999, 1679792400, 1), (9999, 1698541200, 0)",
    );
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, s VARCHAR(9), e ENUM('a'), ts TIMESTAMP NULL DEFAULT '2020-01-01')",
    );
    let sync = scene.sync(&source, &target);
    let in_place = [
        "ADD a INT",
        "ADD INDEX (n)",
        "FORCE",
        "ENGINE = InnoDB",
        "ADD copy INT",
        "MODIFY s VARCHAR(20), MODIFY e ENUM('a', 'b')",
    ];
    let copying =
        ["MODIFY n BIGINT", "MODIFY s VARCHAR(99)", "ADD CHECK (n > 0)", "ADD b INT, ALGORITHM = COPY", "ORDER BY n"];
    let changes =
        [(in_place.join("; ALTER TABLE t "), false)].into_iter().chain(copying.map(|change| (change.to_owned(), true)));
    for (change, shifts) in changes {
        source.run("REPLACE INTO t (id, ts) VALUES (1, '2023-10-29 00:30'), (2, '2023-10-29 01:30')");
        sync.once();
        source.run(format!("SET time_zone = 'Autumn'; ALTER TABLE t {change}"));
        assert_eq!(sync.once().log.contains(" again: "), shifts, "{change}");
        target.assert_equals(&source);
    }
    source.run("UPDATE t SET a = 7; SET time_zone = 'Autumn'; ALTER TABLE t CHANGE a wider BIGINT");
    sync.with(&["--no-snapshot"]).once().expect(0, &["repeated hour"]);
    assert_eq!(target.number("SELECT SUM(wider) FROM t"), Ok(14));
}

#[test]
fn a_fill_that_the_source_does_not_confirm_leads_to_a_snapshot() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 50);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target);
    sync.once();
    source.run("ALTER TABLE t ADD a INT DEFAULT 7; UPDATE t SET a = 1 WHERE id < 9");
    assert!(!sync.once().log.contains("copying"));
    // It is as if the server had read the default otherwise.
    source.run("ALTER TABLE t ADD b INT DEFAULT 7; SET sql_log_bin = 0; UPDATE t SET b = 8");
    sync.once().expect(0, &["another value in b"]);
    target.assert_equals(&source);
}

#[test]
fn a_mysql_target_gets_indexes_under_their_names_and_the_others_are_named() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, title VARCHAR(50), body TEXT, UNIQUE by_title (title),
            FULLTEXT words (title, body), INDEX computed ((id + 1)));
         INSERT INTO t VALUES (1, 'tides', 'of rows')",
    );
    let direct = Target::MySql(MYSQL.extra_database());
    scene.sync(&source, &direct).once().expect(0, &["not made in the target: computed of"]);
    let relayed = Target::MySql(MYSQL.extra_database());
    scene.capture(&source, "all.jsonl").once();
    scene.apply(&scene.lines("all.jsonl"), &relayed);
    for target in [direct, relayed] {
        assert_eq!(target.number("SELECT id FROM t FORCE INDEX (by_title) WHERE title = 'tides'"), Ok(1));
        assert_eq!(target.number("SELECT id FROM t WHERE MATCH (title, body) AGAINST ('rows')"), Ok(1));
    }
}

#[test]
fn decimals_are_numbers_in_sqlite_for_as_long_as_that_is_exact() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id DECIMAL(18) PRIMARY KEY, price DECIMAL(15,2));
         INSERT INTO t VALUES (9, 9.5), (10, 19.90), (11, NULL), (999999999999999999, -9999999999999.99)",
    );
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target);
    sync.once();
    assert_eq!(target.number("SELECT id FROM t WHERE price = (SELECT max(price) FROM t)"), Ok(10));
    assert_eq!(target.number("SELECT COUNT(*) FROM t WHERE price > 9 AND id > 9"), Ok(1));
    sync.verb(&["verify"]).run().ok();
    source.run("ALTER TABLE t MODIFY id DECIMAL(30), MODIFY price DECIMAL(30,10)");
    assert!(!sync.once().log.contains("copying"));
    target.assert_equals(&source);
}
