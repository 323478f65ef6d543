//! `--where`.

use super::{Db, NewTarget, await_ok, from_each_source, into_each_target, same_rows};
use crate::support::Scene;
use fastrand::Rng;
use serde_json::json;
use testkit::Target;

const TEXTS: [&str; 12] =
    ["'eu'", "'EU'", "'eu '", "'é'", "'E'", "'e'", "'us'", "'ß'", "'ss'", "''", "'a_b'", "'it''s'"];
const DECIMALS: [&str; 7] = ["0", "0.10", "-0.1", "2.5", "2.50", "-99.99", "3"];
const DATES: [&str; 4] = ["'2024-02-29'", "'2024-03-01'", "'1999-12-31'", "'2024-03-02'"];
const MOMENTS: [&str; 4] = ["'2024-03-01'", "'2024-03-01 00:00:00.5'", "'2024-02-29 23:59:59'", "'2024-03-01 10:30'"];
const INTEGERS: [&str; 6] = ["0", "1", "-1", "7", "10", "9007199254740993"];
/// Each column, with the values that it has or is compared with.
const COLUMNS: [(&str, &[&str]); 11] = [
    ("n", &INTEGERS),
    ("d", &DECIMALS),
    ("f", &DECIMALS),
    ("r", &DECIMALS),
    ("born", &DATES),
    ("at", &MOMENTS),
    ("stamp", &MOMENTS),
    ("t", &["'00:00:00'", "'10:30:00'", "'23:59:59'"]),
    ("loose", &TEXTS),
    ("exact", &TEXTS),
    ("kind", &["'small'", "'big'", "'a'"]),
];

fn definition(source: &Db) -> &'static str {
    match source.is_postgres() {
        true => {
            "n bigint, d numeric(6, 2), f float8, r real, born date, at timestamp(3), stamp timestamptz, t time, \
             loose citext, exact char(6) COLLATE \"C\", kind kind"
        }
        false => {
            "n BIGINT, d DECIMAL(6, 2), f DOUBLE, r FLOAT, born DATE, at DATETIME(3), stamp TIMESTAMP(1) NULL, t TIME, \
             loose VARCHAR(6) COLLATE utf8mb4_unicode_ci, exact CHAR(6) COLLATE latin1_bin, kind ENUM('small', 'big', 'a')"
        }
    }
}

fn pick<'a>(random: &mut Rng, values: &[&'a str]) -> &'a str {
    values[random.usize(..values.len())]
}

fn value(random: &mut Rng, values: &[&'static str]) -> &'static str {
    if random.u8(..6) == 0 { "NULL" } else { pick(random, values) }
}

fn condition(random: &mut Rng, depth: u8) -> String {
    let (column, values) = COLUMNS[random.usize(..COLUMNS.len())];
    let not = pick(random, &["", "", "NOT "]);
    let operator = pick(random, &["=", "<>", "<", "<=", ">", ">="]);
    match random.u8(..if depth == 0 { 8 } else { 16 }) {
        0 | 1 => format!("{column} {operator} {}", pick(random, values)),
        2 => format!("{} {operator} {column}", pick(random, values)),
        3 => format!("{column} {not}IN ({}, {})", pick(random, values), value(random, values)),
        4 => format!("{column} {not}BETWEEN {} AND {}", pick(random, values), pick(random, values)),
        5 => format!("{column} IS {not}NULL"),
        6 => format!(
            "{} {not}LIKE {}",
            pick(random, &["loose", "exact"]),
            pick(random, &["'e%'", "'_'", "'%s'", r"'a\_b'", "'EU'"])
        ),
        7 => pick(random, &["n ? d", "born ? at", "at ? stamp", "d ? f", "n ? 2.5"]).replace('?', operator),
        8 | 9 => format!("NOT ({})", condition(random, depth - 1)),
        _ => format!(
            "({} {} {})",
            condition(random, depth - 1),
            pick(random, &["AND", "OR"]),
            condition(random, depth - 1)
        ),
    }
}

fn write(random: &mut Rng, table: &str) -> String {
    let id = random.u32(..60);
    let (column, values) = COLUMNS[random.usize(..COLUMNS.len())];
    match random.u8(..8) {
        0 => format!("DELETE FROM {table} WHERE id = {id};"),
        1..=3 => {
            let row = COLUMNS.map(|(_, values)| value(random, values)).join(", ");
            format!("DELETE FROM {table} WHERE id = {id}; INSERT INTO {table} VALUES ({id}, {row});")
        }
        _ => format!("UPDATE {table} SET {column} = {} WHERE id BETWEEN {id} AND {id} + 9;", value(random, values)),
    }
}

/// The server's own WHERE is the oracle. `SEEDS` gives more rounds.
fn the_target_equals_the_servers_where(source: Db) {
    if source.is_postgres() {
        source.run("CREATE EXTENSION citext; CREATE TYPE kind AS ENUM ('small', 'big', 'a')");
    }
    for seed in 0..std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        let random = &mut Rng::with_seed(seed);
        let scene = Scene::new();
        let target = scene.sqlite();
        let tables = Vec::from_iter((0..30).map(|number| (format!("t{seed}_{number}"), condition(random, 2))));
        let mut sync = source.sync(&scene, &target.url()).with(&["--tables", &format!("t{seed}_*")]);
        for (table, condition) in &tables {
            source.run(&format!("CREATE TABLE {table} (id INT PRIMARY KEY, {})", definition(&source)));
            sync = sync.with(&["--where", &format!("{table}: {condition}")]);
        }
        for _ in 0..3 {
            let writes = tables.iter().flat_map(|(table, _)| [table; 50]).map(|table| write(random, table));
            source.run(&format!("BEGIN; {} COMMIT", String::from_iter(writes)));
            sync.once();
            for (table, condition) in &tables {
                let wanted = source.rows(&format!("SELECT id, n FROM {table} WHERE {condition}"));
                same_rows(wanted, target.texts(table, &["id", "n"]).unwrap())
                    .unwrap_or_else(|why| panic!("seed {seed}, {table}: {condition}\n{why}"));
            }
        }
        sync.verb(&["verify"]).run().ok();
        sync.verb(&["forget"]).run().ok();
    }
}

/// Neither do the keys that a cascade deletes, or that PostgreSQL logs without their rows.
fn a_row_outside_shows_in_no_message(source: Db) {
    let scene = Scene::new();
    source.run(
        "CREATE TABLE teams (id INT PRIMARY KEY); INSERT INTO teams VALUES (1), (2);
         CREATE TABLE users (name VARCHAR(20) PRIMARY KEY, region VARCHAR(9), note VARCHAR(20), team INT,
             FOREIGN KEY (team) REFERENCES teams (id) ON DELETE CASCADE);
         INSERT INTO users VALUES ('ann', 'eu', 'a', 1), ('bob', 'us', 'secret', 1), ('eve', 'eu', 'e', 2),
             ('secret1', 'us', 'secret', 2), ('secret2', 'us', 'secret', 1), ('secret3', 'us', 'secret', 1)",
    );
    let sync = source.sync(&scene, "out.jsonl").with(&["--tables", "users", "--where", "users: region = 'eu'"]);
    sync.once();
    let copied = scene.lines("out.jsonl").len();
    source.run(
        "UPDATE users SET region = 'eu', note = 'b' WHERE name = 'bob'; UPDATE users SET region = 'us', note = 'secret' WHERE name = 'ann';
         UPDATE users SET note = 'secret too' WHERE name = 'secret2'; DELETE FROM users WHERE name = 'secret3';
         UPDATE users SET name = 'secret4' WHERE name = 'secret2'; INSERT INTO users VALUES ('secret5', NULL, 'secret', 1);
         UPDATE users SET note = 'c' WHERE name = 'bob'; DELETE FROM teams WHERE id = 2",
    );
    sync.once();
    let changes = scene.messages("out.jsonl").into_iter().skip(copied).map(|it| json!([it["op"], it["key"]["name"]]));
    assert_eq!(
        json!(Vec::from_iter(changes)),
        json!([["insert", "bob"], ["delete", "ann"], ["update", "bob"], ["delete", "eve"]])
    );
    assert!(!scene.file_has("out.jsonl", "secret"));
}

/// The log shows only the second change of each row, whose old row is outside already.
fn a_cascade_takes_rows_out_just_before_they_change(source: Db) {
    let scene = Scene::new();
    source.run(
        "CREATE TABLE teams (id INT PRIMARY KEY); INSERT INTO teams VALUES (1), (2);
         CREATE TABLE accounts (id INT PRIMARY KEY, balance INT, team INT, FOREIGN KEY (team) REFERENCES teams (id) ON DELETE SET NULL);
         INSERT INTO accounts VALUES (1, 0, 1), (2, 0, 1), (3, 0, 1), (4, 0, 2)",
    );
    let target = scene.sqlite();
    let sync = source.sync(&scene, &target.url()).with(&["--where", "accounts: team IS NOT NULL"]);
    sync.once();
    source.run("BEGIN; DELETE FROM teams WHERE id = 1; UPDATE accounts SET balance = 1 WHERE id = 1; DELETE FROM accounts WHERE id = 2; COMMIT");
    sync.once();
    compare_accounts(&source, &target, "team IS NOT NULL").unwrap();
}

fn compare_accounts(source: &Db, target: &Target, condition: &str) -> Result<(), String> {
    same_rows(
        source.rows(&format!("SELECT id, balance FROM accounts WHERE {condition}")),
        target.texts("accounts", &["id", "balance"])?,
    )
}

fn accounts(source: &Db, rows: u32) {
    let values = Vec::from_iter((0..rows).map(|id| format!("({id}, {}, 'eu')", id as i32 % 5 - 2)));
    source.run(&format!(
        "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT, region VARCHAR(9)); INSERT INTO accounts VALUES {}",
        values.join(",")
    ));
}

fn rows_enter_and_leave_through_a_kill(source: Db, new_target: NewTarget) {
    const CONDITION: &str = "balance > 0 AND region <> 'us'";
    let scene = Scene::new();
    accounts(&source, 3000);
    let target = new_target(&scene);
    let plain = source.sync(&scene, &target.url()).with(&["--chunk-rows", "40", "--audit-every", "1s"]);
    let sync = plain.with(&["--where", &format!("accounts: {CONDITION}")]);
    let load = source.load(|random| match (random.u8(..6), random.u32(..3100)) {
        (0, id) => format!("DELETE FROM accounts WHERE id = {id}"),
        (1, id) => format!("INSERT INTO accounts VALUES ({id}, 1, 'eu')"),
        (2, id) => format!("UPDATE accounts SET region = 'us' WHERE id = {id}"),
        (_, id) => format!("UPDATE accounts SET balance = 1 - balance WHERE id BETWEEN {id} AND {id} + 2"),
    });
    let running = sync.with(&["--verbose"]).spawn();
    running.await_log_times("chunk ", 10);
    running.kill();
    let running = sync.spawn();
    running.await_log("following");
    load.wait_for_more(300);
    drop(load);
    await_ok(&[&running], || compare_accounts(&source, &target, CONDITION));
    sync.verb(&["verify"]).run().ok();
    running.stop();

    plain.with(&["--where", "accounts: balance < 0"]).once().expect(0, &["its shaping has changed"]);
    await_ok(&[], || compare_accounts(&source, &target, "balance < 0"));
}

fn verify_and_the_audit_know_the_filter(source: Db) {
    let scene = Scene::new();
    accounts(&source, 10);
    let target = scene.sqlite();
    let sync = source.sync(&scene, &target.url()).with(&["--where", "accounts: balance > 0"]);
    sync.once();
    let spoil = "INSERT INTO accounts VALUES (1, -1, 'eu', 1); DELETE FROM accounts WHERE id = 4";
    target.run(spoil);
    let found = sync.verb(&["verify"]).run().expect(1, &["2 differences"]);
    assert!(found.output.contains("extra 1") && found.output.contains("missing 4"), "{}", found.output);
    sync.verb(&["verify", "--repair"]).run().expect(0, &["all are mended"]);
    target.run(&spoil.replace("(1, -1", "(0, -2"));
    let running = sync.with(&["--audit-every", "1s"]).expecting_mends().spawn();
    await_ok(&[&running], || compare_accounts(&source, &target, "balance > 0"));
}

fn a_lost_column_sets_the_table_aside_and_lets_no_row_through(source: Db) {
    let scene = Scene::new();
    accounts(&source, 10);
    let target = scene.sqlite();
    let running = source.sync(&scene, &target.url()).with(&["--where", "accounts: balance > 0"]).spawn();
    await_ok(&[&running], || compare_accounts(&source, &target, "balance > 0"));
    source.run("ALTER TABLE accounts RENAME COLUMN balance TO b; UPDATE accounts SET b = -b");
    running.await_log("there is no column balance");
    assert_eq!(target.number("SELECT COUNT(*) FROM accounts WHERE id IN (0, 1, 2)"), Ok(0));
    source.run("ALTER TABLE accounts RENAME COLUMN b TO balance");
    await_ok(&[&running], || compare_accounts(&source, &target, "balance > 0"));
}

mod postgres {
    use super::*;

    #[test]
    fn a_lost_label_sets_only_its_table_aside() {
        let scene = Scene::new();
        let source = Db::postgres();
        source.run(
            "CREATE TYPE state AS ENUM ('new', 'paid'); CREATE TABLE orders (id INT PRIMARY KEY, state state);
         INSERT INTO orders VALUES (1, 'paid'), (2, 'new'); CREATE TABLE other (id INT PRIMARY KEY)",
        );
        let target = scene.sqlite();
        let running = source.sync(&scene, &target.url()).with(&["--where", "orders: state = 'paid'"]).spawn();
        let await_sum = |table: &str, sum| {
            await_ok(&[&running], || match target.number(&format!("SELECT SUM(id) FROM {table}")) {
                Ok(found) if found == sum => Ok(()),
                found => Err(format!("{table} has {found:?}")),
            });
        };
        await_sum("orders", 1);
        source.run("ALTER TYPE state RENAME VALUE 'paid' TO 'settled'");
        source.run("UPDATE orders SET state = 'settled'");
        running.await_log("the source refuses the --where");
        source.run("INSERT INTO other VALUES (7)");
        await_sum("other", 7);
        source.run("ALTER TYPE state RENAME VALUE 'settled' TO 'paid'");
        await_sum("orders", 3);
    }
}

#[test]
fn a_filtered_table_cannot_come_back_under_another_name() {
    let scene = Scene::new();
    let source = Db::mysql();
    accounts(&source, 10);
    let sync = source.sync(&scene, "out.jsonl").with(&["--exclude", "aside", "--where", "accounts: balance > 0"]);
    sync.once();
    source.run("RENAME TABLE accounts TO aside; RENAME TABLE aside TO other");
    sync.spawn_once().wait().expect(1, &["its --where does not hold there"]);
    assert!(!scene.file_has("out.jsonl", "other"));
}

#[test]
fn what_mysql_compares_in_its_own_way_is_refused() {
    let scene = Scene::new();
    let source = Db::mysql();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, f FLOAT(5, 2), y YEAR, s SET('a', 'b'))");
    for (rule, cause) in [
        ("t: f = 0.1", "fixed number of decimals"),
        ("t: y = '0'", "four digits"),
        ("t: s = 'b,a'", "their declared order"),
    ] {
        source.sync(&scene, "out.jsonl").with(&["--where", rule]).verb(&["check"]).run().expect(2, &[cause]);
    }
}

fn bad_conditions_are_refused_by_check_and_at_the_start(source: Db) {
    let scene = Scene::new();
    accounts(&source, 1);
    let sync = source.sync(&scene, "sqlite:a.db");
    for (rule, cause) in [
        ("accounts: balanse > 0", "there is no column balanse"),
        ("acounts: balance > 0", "matches nothing"),
        ("accounts: balance > random()", "random is a function"),
        ("accounts: id IN (SELECT 1)", "not a pure function"),
        ("accounts: region LIKE 'a' ESCAPE 'ab'", "the source refuses"),
        ("balance > 0", "does not name a table"),
        ("accounts:", "does not name a table and a condition"),
    ] {
        for verb in ["check", "sync"] {
            sync.verb(&[verb]).with(&["--where", rule]).run().expect(2, &[cause]);
        }
    }
    assert!(!scene.path("a.db").exists());
}

from_each_source!(
    the_target_equals_the_servers_where,
    a_row_outside_shows_in_no_message,
    a_cascade_takes_rows_out_just_before_they_change,
    verify_and_the_audit_know_the_filter,
    a_lost_column_sets_the_table_aside_and_lets_no_row_through,
    bad_conditions_are_refused_by_check_and_at_the_start,
);
into_each_target!(rows_enter_and_leave_through_a_kill);
