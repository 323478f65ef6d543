//! What foreign keys do to child rows is sent row by row. The cases `fk_*` have more shapes.

use crate::on_both;
use crate::support::{MYSQL, Scene, counts, numbers};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use testkit::{Database, Rowtide, SqlServer, wait_until};

const DEBEZIUM: [&str; 2] = ["--format", "debezium"];
/// Each table, its parent, and how many rows refer to one of those. That is 150 for each region.
const LEVELS: [(&str, &str, u32); 3] = [("site", "region", 6), ("rack", "site", 4), ("unit", "rack", 5)];

pub fn regions(source: &Database, count: u32) {
    numbers(source, "region", count);
    let mut rows = count;
    for (table, parent, each) in LEVELS {
        rows *= each;
        numbers(source, table, rows);
        source.run(format!(
            "UPDATE {table} SET v = (id - 1) DIV {each} + 1;
             ALTER TABLE {table} ADD FOREIGN KEY (v) REFERENCES {parent} (id) ON DELETE CASCADE ON UPDATE CASCADE"
        ));
    }
}

/// MySQL 9.6 logs them itself, and so needs neither the index nor a scan.
fn logs_cascades(source: &Database) -> bool {
    source.value("SELECT VERSION()").starts_with("9.6")
}

fn once(syncs: &[Rowtide]) -> String {
    let runs: Vec<_> = syncs.iter().map(Rowtide::spawn_once).collect();
    runs.into_iter().map(|run| run.wait().ok().log).collect()
}

/// Each row's `id` and `v` in one table, as a consumer of Debezium's format holds them.
fn consumed(scene: &Scene, file: &str, table: &str) -> Vec<String> {
    let mut rows = BTreeMap::new();
    for message in scene.messages(file).into_iter().filter(|message| message["source"]["table"] == table) {
        message["before"]["id"].as_u64().into_iter().for_each(|id| drop(rows.remove(&id)));
        rows.extend(message["after"]["id"].as_u64().map(|id| (id, message["after"]["v"].clone())));
    }
    rows.iter().map(|(id, value)| format!("{id} {value}")).collect()
}

fn assert_consumed(scene: &Scene, source: &Database, table: &str) {
    let rows = source.client().rows(format!("SELECT CONCAT(id, ' ', IFNULL(v, 'null')) FROM {table} ORDER BY id"));
    assert!(consumed(scene, "debezium.jsonl", table) == Vec::from_iter(rows.iter().map(|row| row.text(0))), "{table}");
}

pub fn three_levels(server: &SqlServer, count: u32) {
    let scene = Scene::new();
    let source = server.database();
    regions(&source, count);
    let target = scene.sqlite();
    let syncs = [
        scene.sync(&source, &target),
        scene.capture(&source, "own.jsonl"),
        scene.capture(&source, "debezium.jsonl").with(&DEBEZIUM),
    ];
    let mut logs = once(&syncs);
    let [own, debezium] = ["own.jsonl", "debezium.jsonl"].map(|file| scene.lines(file).len());
    source.run("DELETE FROM region WHERE id = 7");
    logs += &once(&syncs);
    let deletes = counts([("region delete", 1), ("site delete", 6), ("rack delete", 24), ("unit delete", 120)]);
    assert_eq!(scene.changes_past("own.jsonl", own), deletes);
    let deletes = counts([("region d", 1), ("site d", 6), ("rack d", 24), ("unit d", 120)]);
    assert_eq!(scene.changes_past("debezium.jsonl", debezium), deletes);
    assert!(scene.file_has("debezium.jsonl", r#""before":{"id":721,"v":145},"after":null"#));

    // Each kill comes as the first cascades are sent, and takes back what the index has learnt since its checkpoint.
    for round in 1..4 {
        let lines = scene.lines("own.jsonl").len();
        let running = syncs.each_ref().map(Rowtide::spawn);
        running.iter().for_each(|sync| sync.await_log("following"));
        source.run(format!(
            "UPDATE rack SET v = {round} * 6 WHERE id % 50 = {round}; INSERT INTO unit SELECT 900000 * {round} + id, id FROM rack WHERE id < 400;
             UPDATE site SET id = id + 100000 WHERE id % 7 = {round} AND id < 100; DELETE FROM region WHERE id % 10 = {round}"
        ));
        wait_until("some are sent", || scene.lines("own.jsonl").len() > lines + 100);
        logs.extend(running.map(|sync| sync.kill()));
    }
    logs += &once(&syncs);
    assert!(!logs.contains(" again: ") && !logs.contains("scanning") && !logs.contains("may differ"), "{logs}");
    target.assert_equals(&source);
    LEVELS.iter().for_each(|(table, ..)| assert_consumed(&scene, &source, table));
}

fn three_levels_are_followed_across_kills(server: &SqlServer) {
    three_levels(server, 40);
}

on_both!(three_levels_are_followed_across_kills, a_changed_child_is_an_update_with_its_old_row);

fn a_changed_child_is_an_update_with_its_old_row(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    source.run(
        "CREATE TABLE team (name VARCHAR(9) PRIMARY KEY);
         CREATE TABLE member (id INT PRIMARY KEY, team VARCHAR(9), note TEXT, FOREIGN KEY (team) REFERENCES team (name) ON DELETE SET NULL ON UPDATE CASCADE);
         INSERT INTO team VALUES ('team5'), ('team6'), ('team7');
         INSERT INTO member VALUES (1, 'TEAM5', 'one'), (2, 'Team6', 'two'), (3, 'team7', 'three')",
    );
    let syncs = [
        scene.capture(&source, "debezium.jsonl").with(&DEBEZIUM),
        scene.capture(&source, "canal.jsonl").with(&["--format", "canal"]),
    ];
    once(&syncs);
    source.run("DELETE FROM team WHERE name = 'team5'; UPDATE team SET name = 'six' WHERE name = 'team6'");
    once(&syncs);
    let updates = scene.messages("debezium.jsonl").into_iter().filter(|message| message["op"] == "u");
    let member = |id: u8, team: Value, note: &str| json!({"id": id, "team": team, "note": note});
    assert_eq!(
        Vec::from_iter(updates.map(|message| [message["before"].clone(), message["after"].clone()])),
        [
            [member(1, json!("TEAM5"), "one"), member(1, Value::Null, "one")],
            [member(2, json!("Team6"), "two"), member(2, json!("six"), "two")]
        ]
    );
    let updates = scene
        .messages("canal.jsonl")
        .into_iter()
        .filter(|message| message["table"] == "member" && message["type"] == "UPDATE");
    let old = updates.flat_map(|message| message["old"].as_array().unwrap().clone());
    assert_eq!(Vec::from_iter(old), [json!({"team": "TEAM5"}), json!({"team": "Team6"})]);
}

#[test]
fn without_snapshots_the_index_is_filled_in_silence() {
    let scene = Scene::new();
    let source = MYSQL.database();
    regions(&source, 3);
    let capture = scene.capture(&source, "own.jsonl").with(&["--no-snapshot"]);
    capture.once();
    source.run("DELETE FROM site WHERE id = 2");
    capture.once();
    assert_eq!(
        scene.changes_past("own.jsonl", 0),
        counts([("site delete", 1), ("rack delete", 4), ("unit delete", 20)])
    );
}

#[test]
fn below_a_table_that_is_left_out_only_the_changed_rows_are_sent() {
    let scene = Scene::new();
    let source = MYSQL.database();
    regions(&source, 3);
    let capture = scene.capture(&source, "debezium.jsonl").with(&["--exclude", "site"]).with(&DEBEZIUM);
    capture.once();
    let lines = scene.lines("debezium.jsonl").len();
    source.run("DELETE FROM region WHERE id = 2");
    let log = capture.once().log;
    assert_eq!(log.contains(".rack for the rows that a cascade has changed"), !logs_cascades(&source), "{log}");
    assert_eq!(scene.changes_past("debezium.jsonl", lines), counts([("region d", 1), ("rack d", 24), ("unit d", 120)]));
}

#[test]
fn a_lost_or_damaged_index_is_built_anew() {
    let scene = Scene::new();
    let source = MYSQL.database();
    regions(&source, 5);
    source.run("CREATE TABLE bag (v INT); INSERT INTO bag VALUES (1), (1)");
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target).with(&["--state", "state"]);
    sync.once();
    std::fs::remove_dir_all(scene.path("state/index")).unwrap();
    source.run("DELETE FROM region WHERE id = 1; DELETE FROM bag LIMIT 1");
    sync.once().expect(0, &["is built anew", ".bag again: it has no key"]);
    target.assert_equals(&source);
    for file in std::fs::read_dir(scene.path("state/index")).unwrap().map(|file| file.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "log") {
            std::fs::write(&file, Vec::from_iter(std::fs::read(&file).unwrap().iter().map(|byte| byte ^ 1))).unwrap();
        }
    }
    sync.once().expect(0, &["is built anew"]);
    source.run("DELETE FROM region WHERE id = 2; DELETE FROM bag");
    sync.once().expect(0, &["done: 152 changes"]);
    target.assert_equals(&source);
}

#[test]
fn with_a_state_in_a_database_a_restart_keeps_the_index_and_another_host_builds_its_own() {
    let scene = Scene::new();
    let other_host = Scene::new();
    let source = MYSQL.database();
    let states = MYSQL.extra_database();
    regions(&source, 3);
    let target = scene.sqlite();
    let [here, there] = [&scene, &other_host]
        .map(|scene| scene.sync(&source, &target).with(&["--state", &(states.root_url() + "?name=shop")]));
    here.once();
    source.run("DELETE FROM region WHERE id = 1");
    here.once().expect(0, &["done: 151 changes"]);
    there.once().expect(0, &["done: 0 changes"]);
    source.run("DELETE FROM region WHERE id = 2");
    there.once().expect(0, &["done: 151 changes"]);
    source.run("DELETE FROM site WHERE id = 18");
    here.once();
    target.assert_equals(&source);
}

#[test]
fn the_index_holds_no_hidden_value() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE person (id INT PRIMARY KEY, email VARCHAR(40) UNIQUE);
         CREATE TABLE login (id INT PRIMARY KEY, email VARCHAR(40), pin INT, place TEXT, FOREIGN KEY (email) REFERENCES person (email) ON DELETE CASCADE);
         INSERT INTO person VALUES (1, 'anna@example.com'); INSERT INTO login VALUES (1, 'anna@example.com', 4242424, 'harbour')",
    );
    let hiding =
        ["--mask-columns", "*.email", "--exclude-columns", "login.pin", "--mask-key", "a key of sixteen bytes or more"];
    let capture = scene.capture(&source, "debezium.jsonl").with(&DEBEZIUM).with(&hiding).with(&["--state", "state"]);
    capture.once();
    source.run("DELETE FROM person");
    capture.once();
    assert_eq!(scene.changes_past("debezium.jsonl", 2), counts([("person d", 1), ("login d", 1)]));
    let files = std::fs::read_dir(scene.path("state/index")).into_iter().flatten();
    let held: String =
        files.map(|file| String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned()).collect();
    assert!(held.contains("harbour") || logs_cascades(&source));
    assert!(!held.contains("anna") && !held.contains("4242424"));
}

#[test]
fn cascades_during_the_first_copy() {
    let scene = Scene::new();
    let source = MYSQL.database();
    regions(&source, 100);
    let target = scene.sqlite();
    let load = source.load(1, |random| {
        let (table, _, each) = LEVELS[random.usize(..2)];
        let id = random.u32(1..600 * each.min(4));
        match random.u8(..3) {
            0 => format!("UPDATE {table} SET id = id + 100000 WHERE id = {id}; DO SLEEP(0.005)"),
            _ => format!("DELETE FROM {table} WHERE id = {id}; DO SLEEP(0.005)"),
        }
    });
    let running = scene.sync(&source, &target).with(&["--chunk-rows", "50"]).spawn();
    running.await_log_times("copied", 4);
    drop(load);
    target.await_equal(&source, &running);
    let log = running.stop().log;
    assert!(!log.contains(" again: "), "{log}");
}

#[test]
fn a_cascade_is_not_lost_with_its_column_or_in_silence_with_its_table() {
    let scene = Scene::new();
    let source = MYSQL.database();
    regions(&source, 3);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target);
    sync.once();
    source.run("DELETE FROM rack WHERE id = 1; ALTER TABLE unit DROP FOREIGN KEY unit_ibfk_1, DROP v");
    sync.once();
    target.assert_equals(&source);
    source.run("DELETE FROM site WHERE id = 2; DROP TABLE rack");
    let log = sync.once().log;
    let is_stale = target.number("SELECT COUNT(*) FROM rack WHERE v = 2") != Ok(0);
    assert_eq!(log.contains(".rack has left the sync before a cascade"), is_stale, "{log}");
}

#[test]
fn what_was_sent_before_a_kill_is_taken_back() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2);
         CREATE TABLE moved (id INT PRIMARY KEY, v INT, FOREIGN KEY (id) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE changed (id INT PRIMARY KEY, v INT, FOREIGN KEY (v) REFERENCES p (id) ON UPDATE CASCADE);
         INSERT INTO moved VALUES (1, 0); INSERT INTO changed VALUES (1, 2)",
    );
    let capture = scene.capture(&source, "debezium.jsonl").with(&DEBEZIUM).with(&["--state", "state"]);
    capture.once();
    let running = capture.spawn();
    running.await_log("following");
    // With this, the kill is sure to come before the next checkpoint.
    let saved = std::fs::read(scene.path("state/state.json")).unwrap();
    source.run("UPDATE p SET id = id + 10");
    wait_until("both are sent", || {
        consumed(&scene, "debezium.jsonl", "moved") == ["11 0"]
            && consumed(&scene, "debezium.jsonl", "changed") == ["1 12"]
    });
    running.kill();
    std::fs::write(scene.path("state/state.json"), saved).unwrap();
    source.run("DELETE FROM p WHERE id = 11; UPDATE p SET id = 2");
    capture.once();
    ["moved", "changed"].iter().for_each(|table| assert_consumed(&scene, &source, table));
}

#[test]
fn renamed_columns_and_dropped_foreign_keys_cost_no_copy() {
    let scene = Scene::new();
    let source = MYSQL.database();
    regions(&source, 5);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target);
    sync.once();
    for changes in [
        "DELETE FROM region WHERE id = 1; ALTER TABLE site RENAME COLUMN v TO region; DELETE FROM region WHERE id = 2",
        "ALTER TABLE region RENAME COLUMN id TO number; ALTER TABLE rack ADD w INT FIRST; DELETE FROM region WHERE number = 3",
        "DELETE FROM region WHERE number = 4; ALTER TABLE unit DROP FOREIGN KEY unit_ibfk_1; DELETE FROM region WHERE number = 5",
    ] {
        source.run(changes);
        let log = sync.once().log;
        assert!(!log.contains("copying"), "{changes}: {log}");
        target.assert_equals(&source);
    }
}
