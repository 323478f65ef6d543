//! A table that the target refuses is set aside, and the others go on.

use crate::support::{MARIADB, MYSQL, Scene, await_readiness, numbers, served};
use serde_json::Value;
use testkit::{Product, SqlServer, Target, eventually, wait_until};

/// Past MariaDB's default `max_allowed_packet`.
const LARGE: &str = "REPEAT('x', 17000000)";

#[test]
fn a_row_that_is_too_large_holds_up_only_its_table_until_it_is_gone() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MARIADB.extra_database());
    numbers(&source, "other", 3);
    source.run("CREATE TABLE t (id VARCHAR(20) PRIMARY KEY, b LONGBLOB); INSERT INTO t VALUES ('small', 'a')");
    let sync = scene.sync(&source, &target);
    let running = sync.with(&["--listen", "0"]).spawn();
    target.await_equal(&source, &running);
    source.run(format!(
        "INSERT INTO t VALUES ('private', {LARGE}); UPDATE other SET v = 1; UPDATE t SET b = 'b' WHERE id = 'small'"
    ));
    let refused = source.value("SELECT UTC_TIMESTAMP(3)");
    await_readiness(&running, false);
    source.run("UPDATE other SET v = 2");
    eventually(|| target.compare_table(&source, "other"));
    assert_eq!(
        target.number(&format!("SELECT COUNT(*) FROM _rowtide_status WHERE complete_through > '{refused}'")),
        Ok(0)
    );
    assert!(served(&running, "metrics").1.contains("rowtide_tables_set_aside 1.0\n"));
    let page = served(&running, "status.json").1;
    assert!(page.contains(r#""set_aside":[{"#) && !page.contains("private"), "{page}");
    eventually(|| match sync.verb(&["status"]).run().output {
        text if text.contains("set aside") && text.contains("max_allowed_packet") => Ok(()),
        text => Err(text),
    });
    sync.verb(&["verify"]).run().expect(1, &[".t is set aside"]);

    running.kill();
    sync.spawn_once().wait().expect(1, &[".t is set aside", "max_allowed_packet"]);
    let running = sync.with(&["--listen", "0"]).spawn();
    running.await_log("is set aside");
    source.run("DELETE FROM t WHERE id = 'private'");
    target.await_equal(&source, &running);
    await_readiness(&running, true);
    running.stop().expect(0, &[".t is back"]);
    let status: Value = serde_json::from_str(&sync.verb(&["status", "--json"]).run().output).unwrap();
    assert_eq!(status["set_aside"], serde_json::json!([]));
}

#[test]
fn a_row_that_was_too_large_and_is_deleted_is_no_wall() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MARIADB.extra_database());
    source.run("CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB); INSERT INTO t VALUES (1, 'a')");
    let sync = scene.sync(&source, &target);
    sync.once();
    source.run(format!("INSERT INTO t VALUES (7, {LARGE}), (8, 'b'); DELETE FROM t WHERE id IN (1, 7)"));
    sync.with(&["--no-snapshot"]).run().expect(1, &["the row 7 of"]);
    sync.once();
    target.assert_equals(&source);
}

#[test]
fn a_table_with_too_many_columns_is_foreseen_and_the_others_are_copied() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MYSQL.extra_database());
    let columns: String = (1..1017).map(|number| format!(", c{number} TINYINT")).collect();
    source.run(format!("CREATE TABLE broad (id INT PRIMARY KEY{columns}); INSERT INTO broad (id) VALUES (1)"));
    numbers(&source, "other", 3);
    let sync = scene.sync(&source, &target);
    let reason = ["broad", "1017 columns", "--exclude-columns"];
    sync.verb(&["check"]).run().expect(2, &reason);
    sync.spawn_once().wait().expect(1, &reason);
    target.compare_table(&source, "other").unwrap();
    source.run("ALTER TABLE broad DROP c1");
    sync.once();
    target.assert_equals(&source);
}

#[test]
fn a_table_that_is_dropped_or_left_out_is_no_longer_set_aside() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = scene.sqlite();
    numbers(&source, "t", 3);
    let sync = scene.sync(&source, &target);
    let running = sync.with(&["--listen", "0"]).spawn();
    target.await_equal(&source, &running);
    source.run("CREATE TABLE bag (_version INT)");
    await_readiness(&running, false);
    source.run("DROP TABLE bag");
    await_readiness(&running, true);
    target.run("CREATE TABLE theirs (mine INT)");
    numbers(&source, "theirs", 3);
    running.await_log("rowtide did not create");
    running.stop();
    source.run("UPDATE t SET v = 1");
    sync.spawn_once().wait().expect(1, &[".theirs is set aside"]);
    target.compare_table(&source, "t").unwrap();
    sync.with(&["--exclude", "theirs"]).once().expect(0, &[".theirs has left the sync while it was set aside"]);
}

#[test]
fn a_unique_index_in_the_target_evicts_no_row() {
    let scene = Scene::new();
    let source = MYSQL.database();
    for target in [MYSQL.extra_database(), MARIADB.extra_database()].map(Target::MySql) {
        source.run("DROP TABLE IF EXISTS t; CREATE TABLE t (id INT PRIMARY KEY, email VARCHAR(9)); INSERT INTO t VALUES (1, 'a')");
        let sync = scene.sync(&source, &target);
        let running = sync.spawn();
        target.await_equal(&source, &running);
        target.run("CREATE UNIQUE INDEX one_each ON t (email)");
        sync.verb(&["check"]).run().expect(2, &["DROP INDEX `one_each`"]);
        source.run("INSERT INTO t VALUES (2, 'a')");
        running.await_log("DROP INDEX `one_each`");
        assert_eq!(target.number("SELECT SUM(id) FROM t"), Ok(1));
        target.run("DROP INDEX one_each ON t");
        target.await_equal(&source, &running);
    }
}

#[test]
fn a_second_table_in_other_letter_case_takes_nothing_from_the_first() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = scene.sqlite();
    numbers(&source, "orders", 3);
    let running = scene.sync(&source, &target).spawn();
    target.await_equal(&source, &running);
    numbers(&source, "Orders", 5);
    running.await_log(".Orders is set aside");
    source.run("UPDATE orders SET v = 1");
    eventually(|| target.compare_table(&source, "orders"));
}

#[test]
fn a_table_comes_back_once_the_targets_limit_is_raised() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let server = SqlServer::start(Product::MariaDb, &["--max-allowed-packet=1M"]);
    let target = Target::MySql(server.extra_database());
    source.run("CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB); INSERT INTO t VALUES (1, REPEAT('x', 2000000))");
    let running = scene.sync(&source, &target).spawn();
    running.await_log("SET GLOBAL max_allowed_packet = 1073741824");
    server.client().run("SET GLOBAL max_allowed_packet = 1073741824");
    running.await_log(".t is back");
    target.assert_equals(&source);
}

#[test]
fn a_table_made_like_a_recased_one_takes_nothing_from_it() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = scene.sqlite();
    numbers(&source, "orders", 3);
    let running = scene.sync(&source, &target).spawn();
    target.await_equal(&source, &running);
    source.run("RENAME TABLE orders TO Orders; UPDATE Orders SET v = 1");
    eventually(|| target.compare_table(&source, "Orders"));
    source.run("CREATE TABLE orders LIKE Orders");
    wait_until("it is refused, or the rows are gone", || {
        running.log().contains(".orders is set aside") || target.number("SELECT COUNT(*) FROM Orders") == Ok(0)
    });
    assert_eq!(target.number("SELECT COUNT(*) FROM Orders"), Ok(3));
}

#[test]
fn a_locked_account_stops_the_sync_and_sets_no_table_aside() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let server = SqlServer::start(Product::MariaDb, &[]);
    let target = server.extra_database();
    numbers(&source, "t", 3);
    target.run("CREATE USER writer IDENTIFIED BY 'pw'; GRANT ALL ON *.* TO writer");
    let url = format!("mysql://writer:pw@127.0.0.1:{}/{}", server.port, target.name);
    let sync = scene.rowtide.between(&source.url(), &url);
    sync.once();
    let running = sync.spawn();
    running.await_log("following");
    // The writers connect at their first change.
    wait_until("it has reported", || target.value("SELECT COUNT(complete_through) FROM _rowtide_status") == "1");
    target.run("ALTER USER writer ACCOUNT LOCK");
    source.run("UPDATE t SET v = 1");
    let log = running.wait().expect(1, &["account is locked"]).log;
    assert!(!log.contains("set aside") && !log.contains("--exclude"), "{log}");
}
