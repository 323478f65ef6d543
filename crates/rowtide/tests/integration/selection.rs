//! `resync`, and tables that join or leave a sync.

use crate::support::{MYSQL, Scene, numbers};
use testkit::{eventually, wait_until};

#[test]
fn resync_mends_one_table_whether_or_not_a_sync_runs() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "a", 20);
    numbers(&source, "b", 20);
    numbers(&source, "left_out", 1);
    for target in scene.targets(&MYSQL) {
        let bare = scene.sync(&source, &target);
        let spoil = "DELETE FROM a WHERE id = 1; UPDATE a SET v = 9; INSERT INTO a VALUES (77, 7, 1)";
        let sync = bare.with(&["--exclude", "left_out"]);
        bare.verb(&["resync", "a"]).run().expect(2, &["no sync has kept its state"]);
        sync.once();
        let untouched = target.number("SELECT MAX(_version) FROM b");
        target.run(spoil);
        bare.verb(&["resync", "a"]).run().ok();
        assert_eq!(target.compare_table(&source, "a"), Ok(20));
        assert!(target.number("SELECT COUNT(*) FROM left_out").is_err());

        let running = sync.spawn();
        running.await_log("following");
        target.run(spoil);
        sync.verb(&["resync", "aa"]).run().expect(2, &["no table aa", "did you mean a?"]);
        sync.verb(&["resync", "a"]).run().expect(0, &["the running sync will copy"]);
        eventually(|| target.compare_table(&source, "a"));
        running.stop();
        assert_eq!(target.number("SELECT MAX(_version) FROM b"), untouched);
    }
}

#[test]
fn tables_join_and_leave_without_disturbing_the_others() {
    let scene = Scene::new();
    let source = MYSQL.database();
    ["a", "b", "c"].iter().for_each(|table| numbers(&source, table, 20));
    let target = scene.sqlite();
    let select = |tables: &str| {
        std::fs::write(scene.path("draft"), format!("tables = '{tables}'")).unwrap();
        std::fs::rename(scene.path("draft"), scene.path("pipeline.toml")).unwrap();
    };
    let sync = scene.sync(&source, &target).with(&["--config", "pipeline.toml"]);
    select("a,b");
    sync.once();
    let untouched = target.number("SELECT MAX(_version) FROM a");
    select("a,c");
    source.run("DELETE FROM b WHERE id > 10");
    sync.once();
    assert_eq!((target.compare_table(&source, "c"), target.number("SELECT COUNT(*) FROM b")), (Ok(20), Ok(20)));

    let running = sync.spawn();
    running.await_log("following");
    select("*");
    target.await_equal(&source, &running);
    assert_eq!(target.number("SELECT MAX(_version) FROM a"), untouched);
}

#[test]
fn a_table_that_joins_with_new_shaping_waits_for_a_restart() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "a", 3);
    source.run("CREATE TABLE people (id INT PRIMARY KEY, ssn TEXT); INSERT INTO people VALUES (1, 'private')");
    std::fs::write(scene.path("pipeline.toml"), "tables = 'a'").unwrap();
    let sync = scene.capture(&source, "t.jsonl").with(&["--config", "pipeline.toml"]);
    let running = sync.spawn();
    running.await_log("copied");
    std::fs::write(scene.path("draft"), "tables = 'a,people'\nexclude_columns = 'people.ssn'").unwrap();
    std::fs::rename(scene.path("draft"), scene.path("pipeline.toml")).unwrap();
    running.await_log("restart the sync");
    running.stop();
    assert!(!scene.file_has("t.jsonl", "people"));
    sync.once();
    assert!(scene.file_has("t.jsonl", "people") && !scene.file_has("t.jsonl", "private"));
}

#[test]
fn a_new_table_that_cannot_be_synced_holds_up_no_other() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "a", 3);
    let target = scene.sqlite();
    let running = scene.sync(&source, &target).spawn();
    running.await_log("copied");
    source.run("CREATE TABLE bag (_version INT NOT NULL); INSERT INTO bag VALUES (1)");
    running.await_log("bag has a column named _version");
    source.run("UPDATE a SET v = 1");
    eventually(|| target.compare_table(&source, "a"));
    source.run("ALTER TABLE bag RENAME COLUMN _version TO n");
    target.await_equal(&source, &running);
}

#[test]
fn a_table_is_taken_up_when_it_is_granted_with_its_cascades() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let user = format!("u{}", source.name);
    let target = scene.sqlite();
    source.run(format!(
        "CREATE USER {user} IDENTIFIED BY 'hunter2-secret'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}; GRANT SELECT ON t TO {user};
         CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)"
    ));
    let running = scene.rowtide.between(&source.url().replace("reader", &user), &target.url()).spawn();
    running.await_log("copied");
    source.run("INSERT INTO child SELECT id FROM t; UPDATE t SET v = 1");
    wait_until("the sync is past the insert", || target.number("SELECT MIN(v) FROM t") == Ok(1));
    source.run(format!("GRANT SELECT ON child TO {user}"));
    target.await_equal(&source, &running);
    source.run("DELETE FROM t WHERE id = 1");
    target.await_equal(&source, &running);
    numbers(&source, "third", 3);
    source.run("UPDATE t SET v = 2");
    wait_until("the sync is past the new table", || target.number("SELECT MIN(v) FROM t") == Ok(2));
    source.run(format!("GRANT SELECT ON *.* TO {user}"));
    target.await_equal(&source, &running);
}

#[test]
fn a_cascade_is_followed_once_the_table_in_between_is_granted() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let user = format!("u{}", source.name);
    let target = scene.sqlite();
    source.run(format!(
        "CREATE TABLE middle (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
         CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES middle (id) ON DELETE CASCADE);
         INSERT INTO middle SELECT id FROM t; INSERT INTO child SELECT id FROM t;
         CREATE USER {user} IDENTIFIED BY 'hunter2-secret'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};
         GRANT SELECT ON t TO {user}; GRANT SELECT ON child TO {user}"
    ));
    let sync = scene.rowtide.between(&source.url().replace("reader", &user), &target.url());
    let _running = sync.with(&["--tables", "t,child"]).spawn();
    let await_children =
        |count| wait_until("the children", || target.number("SELECT COUNT(*) FROM child") == Ok(count));
    await_children(3);
    source.run(format!("GRANT SELECT ON * TO {user}; DELETE FROM t WHERE id = 1"));
    await_children(2);
    // The key is still there when it is hidden again.
    source.run(format!("REVOKE SELECT ON * FROM {user}; FLUSH PRIVILEGES; DELETE FROM t WHERE id = 2"));
    await_children(1);
}

/// The catalog can miss a table in the middle of an ALTER. Here it is made with the log off, to the same effect.
#[test]
fn a_table_that_the_catalog_has_not_shown_is_taken_up_at_its_alter() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = scene.sqlite();
    let running = scene.sync(&source, &target).spawn();
    target.await_equal(&source, &running);
    source.run("SET sql_log_bin = 0; CREATE TABLE missed (id INT PRIMARY KEY); INSERT INTO missed VALUES (1)");
    source.run("SET sql_log_bin = 1; ALTER TABLE missed ADD v INT");
    target.await_equal(&source, &running);
}

#[test]
fn a_year_without_its_century_is_refused() {
    let scene = Scene::new();
    let source = crate::support::MARIADB.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, y YEAR(2))");
    scene.capture(&source, "-").run().expect(2, &["has the type year(2)", "--exclude t"]);
}

#[test]
fn a_table_that_shows_the_rows_of_others_is_refused() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE part (id INT PRIMARY KEY) ENGINE = MyISAM; CREATE TABLE whole (id INT PRIMARY KEY) ENGINE = MERGE UNION = (part)");
    scene.capture(&source, "-").run().expect(2, &["whole has the engine mrg_myisam", "--exclude whole"]);
}
