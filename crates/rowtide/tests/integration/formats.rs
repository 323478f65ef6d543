//! Other tools' formats, custom fields, and the consumer that the docs show.

use crate::support::{MYSQL, Scene, churn, numbers, shuffled};
use serde_json::{Value, json};
use testkit::java::output_of;

/// The messages of one small history, in this format.
fn history(flags: &[&str]) -> Vec<Value> {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(5, 2), e ENUM('p', 'q'), raw BINARY(2), ts TIMESTAMP(1) NULL, day DATE);
         INSERT INTO t VALUES (1, -1.5, 'q', X'FF', '2020-01-01 00:00:00.5', '1970-01-03')",
    );
    let capture = scene.capture(&source, "t.jsonl").with(flags);
    capture.once();
    source.run("UPDATE t SET id = 2, d = 3; ALTER TABLE t MODIFY day VARCHAR(10); DELETE FROM t; TRUNCATE t");
    capture.once();
    capture.verb(&["resync", "t"]).run().ok();
    scene.messages("t.jsonl")
}

fn each<'a>(messages: &'a [Value], pointer: &str) -> Vec<&'a str> {
    messages.iter().map(|message| message.pointer(pointer).and_then(Value::as_str).unwrap_or("-")).collect()
}

#[test]
fn debezium_has_no_sweeps_and_its_own_encodings() {
    let messages = history(&["--format", "debezium", "--field", "region=eu"]);
    assert_eq!(each(&messages, "/op"), ["r", "d", "c", "-", "d"]);
    assert_eq!(
        messages[0]["after"],
        json!({"id": 1, "d": "-1.50", "e": "q", "raw": "/wA=", "ts": "2020-01-01T00:00:00.5Z", "day": 2})
    );
    assert_eq!(
        (&messages[3]["ddl"], &messages[3]["tableChanges"][0]["type"]),
        (&json!("ALTER TABLE t MODIFY day VARCHAR(10)"), &json!("ALTER"))
    );
    assert_eq!(each(&messages, "/fields/region"), ["eu"; 5]);
    assert!(each(&messages, "/rowtide_version").is_sorted_by(|a, b| a < b));

    let options = ["schemas=true", "decimals=precise", "name=shop1", "ddl=false", "truncates=true"]
        .map(|option| ["--format-option", option]);
    let messages = history(&[&["--format", "Debezium"], options.as_flattened()].concat());
    assert_eq!(each(&messages, "/payload/op"), ["r", "d", "c", "d", "t"]);
    assert_eq!(
        (&messages[0]["payload"]["after"]["d"], &messages[0]["payload"]["source"]["name"]),
        (&json!("/2o="), &json!("shop1"))
    );
    assert_eq!(messages[0]["schema"]["fields"][1]["fields"][1]["parameters"]["scale"], "2");
}

#[test]
fn canal_has_strings_ordinals_and_one_update_for_a_new_key() {
    let messages = history(&["--format", "canal", "--format-option", "timezone=+08:00"]);
    assert_eq!(each(&messages, "/type"), ["INSERT", "UPDATE", "ALTER", "DELETE", "TRUNCATE"]);
    assert_eq!(
        messages[1]["data"],
        json!([{"id": "2", "d": "3.00", "e": "2", "raw": "ÿ\0", "ts": "2020-01-01 08:00:00.5", "day": "1970-01-03"}])
    );
    assert_eq!((&messages[1]["old"], &messages[1]["pkNames"]), (&json!([{"id": "1", "d": "-1.50"}]), &json!(["id"])));
    assert_eq!(
        (&messages[1]["mysqlType"]["e"], &messages[1]["sqlType"]["ts"], &messages[2]["isDdl"]),
        (&json!("enum('p','q')"), &json!(93), &json!(true))
    );
}

#[test]
fn fields_go_into_every_message_and_add_up() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 2);
    scene.capture(&source, "a.jsonl").with(&["--field", "region=e\"u=", "--field", "hop=1"]).once();
    scene.rowtide.between("a.jsonl", "b.jsonl").with(&["--field", "hop=2"]).once();
    crate::messages::assert_valid(&scene.lines("b.jsonl"));
    assert_eq!(
        scene
            .messages("b.jsonl")
            .iter()
            .filter(|message| message["fields"] == json!({"region": "e\"u=", "hop": "2"}))
            .count(),
        4
    );
    scene.capture(&source, "sqlite:t.db").with(&["--format", "canal"]).run().expect(2, &["this target takes rows"]);
    scene
        .capture(&source, "-")
        .with(&["--format", "canal", "--format-option", "timezon=UTC"])
        .run()
        .expect(2, &["did you mean timezone?"]);
}

#[test]
fn the_example_consumer_converges_in_any_order() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 100);
    let capture = scene.capture(&source, "t.jsonl");
    capture.once();
    source.load(1, churn("t", 100)).wait_for_more(200);
    source.run("SET sql_log_bin = 0; DELETE FROM t WHERE id < 20");
    capture.verb(&["resync", "t"]).run().ok();
    source.load(1, churn("t", 100)).wait_for_more(200);
    capture.once();
    let input =
        scene.write_lines("shuffled.jsonl", &shuffled([scene.lines("t.jsonl"), scene.lines("t.jsonl")].concat(), 9));
    let example = std::path::Path::new(env!("CARGO_BIN_EXE_rowtide")).with_file_name("examples/consumer");
    let printed = output_of(std::process::Command::new(example).stdin(std::fs::File::open(input).unwrap()));
    let mut rows: Vec<_> = printed
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .map(|row| format!("{} {}", row["id"], row["v"]))
        .collect();
    let mut wanted: Vec<_> =
        source.client().rows("SELECT CONCAT(id, ' ', v) FROM t").iter().map(|row| row.text(0)).collect();
    rows.sort();
    wanted.sort();
    assert_eq!(rows, wanted);
}

#[test]
fn canal_gets_a_truncate_that_comes_without_its_statement() {
    let scene = Scene::new();
    scene.write_lines("own.jsonl", &history(&[]).iter().map(Value::to_string).collect::<Vec<_>>());
    scene.rowtide.between("own.jsonl", "canal.jsonl").with(&["--format", "canal"]).once();
    assert_eq!(scene.messages("canal.jsonl").last().unwrap()["sql"], "TRUNCATE TABLE `t`");
}
