//! What is particular to ClickHouse.

use crate::hbase::delete_and_truncate;
use crate::support::{CLICKHOUSE, MYSQL, Scene, numbers};
use testkit::{ClickHouse, Target};

fn hidden_table(target: &Target, table: &str) -> String {
    let database = target.name();
    let select =
        format!("SELECT name FROM system.tables WHERE database = '{database}' AND name LIKE '_rowtide_{table}_%'");
    format!("{database}.{}", CLICKHOUSE.query(&select))
}

fn types(target: &Target, table: &str) -> String {
    let of_view = format!("database = '{}' AND table = '{table}'", target.name());
    CLICKHOUSE.query(&format!(
        "SELECT arrayStringConcat(groupArray(type), '; ') FROM system.columns WHERE {of_view} FORMAT Raw"
    ))
}

#[test]
fn old_messages_lose_after_merges_and_a_crash() {
    let server = ClickHouse::start();
    let target = server.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    let mut older = delete_and_truncate(&scene, &source, &target);
    source.run("UPDATE deleted SET v = 5");
    scene.capture(&source, "all.jsonl").once();
    scene.apply(&scene.lines("all.jsonl").split_off(scene.lines("all.jsonl").len() - 1), &target);
    let hidden = format!("SELECT name FROM system.tables WHERE database = '{}' AND engine != 'View'", target.name());
    server
        .query(&hidden)
        .lines()
        .for_each(|table| drop(server.query(&format!("OPTIMIZE TABLE {}.{table} FINAL", target.name()))));
    server.restart();
    older.extend(scene.lines("all.jsonl").into_iter().filter(|line| line.contains(r#""op":"read""#)));
    scene.apply(&older, &target);
    target.assert_equals(&source);
}

#[test]
fn columns_have_native_types_until_a_value_comes_that_those_lack() {
    let target = CLICKHOUSE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, price DECIMAL(65, 30), state ENUM('a', 'b'), day DATE, at DATETIME(3), took TIME);
         INSERT INTO t VALUES (18446744073709551615, -1.5, 'b', '9999-12-31', '1000-01-01 00:00:00.001', '-838:59:59')",
    );
    let sync = scene.sync(&source, &target);
    sync.once();
    let native = "UInt64; Nullable(Decimal(65, 30)); LowCardinality(Nullable(String)); Nullable(Date32); \
        Nullable(DateTime64(3, 'UTC')); Nullable(Time64(0)); UInt64";
    assert_eq!(types(&target, "t"), native);
    target.assert_equals(&source);
    source.run(
        "SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO t (id, day) VALUES (1, '0000-00-00'), (2, '2021-02-31')",
    );
    sync.once().expect(0, &[".t.day has a value that Date32 lacks"]);
    assert_eq!(types(&target, "t"), native.replace("Date32", "String"));
    // The first takes a new hidden table, and the second has a zero date for its fill.
    for change in ["MODIFY at DATETIME(6)", "ADD since DATE NOT NULL", "DROP day"] {
        source.run(format!(
            "SET sql_mode = 'STRICT_ALL_TABLES,ALLOW_INVALID_DATES'; ALTER TABLE t {change}; INSERT IGNORE INTO t (id) SELECT MAX(id) + 1 FROM t WHERE id < 99"
        ));
        source.run("SET sql_mode = ''; UPDATE t SET price = 2 WHERE id = 1");
        let log = sync.once().log;
        assert!(!log.contains("copying"), "{log}");
        target.assert_equals(&source);
    }
    source.run("UPDATE t SET since = '2020-01-01' WHERE id = 2");
    sync.once();
    target.assert_equals(&source);
    sync.verb(&["verify"]).run().expect(0, &["no difference"]);
    let columns = CLICKHOUSE.query(&format!("DESCRIBE {}", hidden_table(&target, "t")));
    assert_eq!(columns.matches("Date32").count(), 1, "the dropped column is still there:\n{columns}");
}

#[test]
fn keys_that_a_type_lacks_stay_apart_and_are_verified_page_by_page() {
    let target = CLICKHOUSE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "n", 9000);
    source.run(
        "SET sql_mode = 'ALLOW_INVALID_DATES'; CREATE TABLE t (day DATE, id INT, PRIMARY KEY (day, id));
         INSERT INTO t SELECT ELT(id % 4 + 1, '0000-00-00', '1970-01-01', '2021-02-31', '2021-03-03'), id DIV 4 FROM n; DROP TABLE n",
    );
    let sync = scene.sync(&source, &target);
    sync.once();
    source.run("SET sql_mode = ''; DELETE FROM t WHERE day = '0000-00-00' AND id = 5");
    sync.once();
    target.assert_equals(&source);
    source.run("SET sql_log_bin = 0; DELETE FROM t WHERE id IN (1, 2249)");
    let found = sync.verb(&["verify", "--repair"]).run().ok().output;
    assert_eq!((found.matches("extra").count(), found.lines().count()), (8, 8), "{found}");
    target.assert_equals(&source);
}

#[test]
fn a_sync_waits_out_too_many_parts_and_brings_a_dropped_table_back() {
    let target = CLICKHOUSE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let running = scene.sync(&source, &target).spawn();
    target.await_equal(&source, &running);
    let hidden = hidden_table(&target, "t");
    CLICKHOUSE.query(&format!("ALTER TABLE {hidden} MODIFY SETTING parts_to_throw_insert = 1"));
    source.run("UPDATE t SET v = 1");
    running.await_log("Too many parts");
    CLICKHOUSE.query(&format!("ALTER TABLE {hidden} RESET SETTING parts_to_throw_insert"));
    target.await_equal(&source, &running);
    CLICKHOUSE.query(&format!("DROP TABLE {}.t", target.name()));
    target.await_equal(&source, &running);
    testkit::wait_until("the old rows are dropped", || {
        !hidden_table(&target, "t").contains(hidden.split('.').nth(1).unwrap())
    });
    CLICKHOUSE.query(&format!("DROP DATABASE {} SYNC", target.name()));
    target.await_equal(&source, &running);
}

#[test]
fn check_names_what_is_in_the_way() {
    let target = CLICKHOUSE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    let check = |url: String| scene.rowtide.between(&source.url(), &url).verb(&["check"]).run();
    check(target.url()).ok();
    assert_eq!(CLICKHOUSE.query(&format!("EXISTS DATABASE {}", target.name())), "0");
    check(target.url().replace("secret", "wrong")).expect(2, &["check the user and the password"]);
    check(target.url().replace("rowtide:hunter2-secret", "reader"))
        .expect(2, &["GRANT SELECT, INSERT", "CREATE DATABASE"]);
    CLICKHOUSE.query(&format!("CREATE DATABASE {}", target.name()));
    CLICKHOUSE.query(&format!("CREATE VIEW {}.t AS SELECT 7", target.name()));
    check(target.url()).expect(2, &["rowtide did not create", "--rename-table"]);
    scene.sync(&source, &target).spawn_once().wait().expect(2, &["rowtide did not create"]);
    assert_eq!(CLICKHOUSE.query(&format!("SELECT * FROM {}.t", target.name())), "7");
}

#[test]
fn a_view_is_known_by_what_it_shows_and_not_by_its_comment() {
    let target = CLICKHOUSE.target();
    let database = target.name();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let sync = scene.sync(&source, &target);
    sync.once();
    CLICKHOUSE.query(&format!("CREATE TABLE {database}.mine AS {database}.t ENGINE = MergeTree ORDER BY id"));
    CLICKHOUSE.query(&format!("INSERT INTO {database}.mine (id) VALUES (77)"));
    CLICKHOUSE.query(&format!("ALTER TABLE {database}.t MODIFY COMMENT 'Orders'"));
    source.run("UPDATE t SET v = 9");
    sync.once();
    target.assert_equals(&source);
    numbers(&source, "mine", 3);
    sync.spawn_once().wait().expect(2, &["mine that rowtide did not create"]);
    assert_eq!(CLICKHOUSE.query(&format!("SELECT id FROM {database}.mine")), "77");
}

#[test]
fn views_are_made_anew_in_a_database_that_was_renamed() {
    let [before, after] = [(); 2].map(|()| CLICKHOUSE.extra_target());
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let sync = |target: &Target| scene.rowtide.between(&source.url(), &target.url()).with(&["--state", "state"]).once();
    sync(&before);
    CLICKHOUSE.query(&format!("RENAME DATABASE {} TO {}", before.name(), after.name()));
    sync(&after);
    after.assert_equals(&source);
}

#[test]
fn a_profiles_limit_cuts_no_rows_off() {
    let target = CLICKHOUSE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20_000);
    let sync = |url: &str| scene.rowtide.between(&source.url(), url).with(&["--state", "state"]);
    sync(&target.url()).once();
    source.run("ALTER TABLE t MODIFY v BIGINT");
    let limited = target.url().replace("rowtide:hunter2-secret", "limited");
    sync(&limited).spawn_once().wait().expect(2, &["max_rows_to_read", "lift that limit"]);
    sync(&target.url()).once();
    target.assert_equals(&source);
}

#[test]
fn a_name_that_is_too_long_leaves_nothing_behind() {
    let target = CLICKHOUSE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, &"я".repeat(45), 1);
    scene.sync(&source, &target).spawn_once().wait().expect(1, &["--rename-table"]);
    assert_eq!(CLICKHOUSE.query(&format!("SHOW TABLES FROM {}", target.name())), "_rowtide");
}
