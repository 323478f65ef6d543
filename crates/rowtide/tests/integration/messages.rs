//! The message format, as `docs/messages.md` promises it.

use crate::support::{MYSQL, Scene, numbers};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::LazyLock;
use testkit::wait_until;

static JSON_SCHEMA: LazyLock<(boon::Schemas, boon::SchemaIndex)> = LazyLock::new(|| {
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler
        .add_resource(
            "urn:message",
            serde_json::from_str(include_str!("../../../../docs/message.schema.json")).unwrap(),
        )
        .unwrap();
    let index = compiler.compile("urn:message", &mut schemas).unwrap();
    (schemas, index)
});

pub fn assert_valid(lines: &[String]) {
    let (schemas, index) = &*JSON_SCHEMA;
    for line in lines {
        schemas
            .validate(&serde_json::from_str(line).unwrap(), *index)
            .unwrap_or_else(|error| panic!("{error:#}\nin {line:.500}"));
    }
}

pub fn version(message: &Value) -> u64 {
    message["version"].as_str().unwrap().parse().unwrap()
}

#[test]
fn each_type_has_its_encoding() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, d DECIMAL(5, 2), f FLOAT, b BIT(9), y YEAR, ts TIMESTAMP(2), raw BINARY(3),
            e ENUM('p', 'q'), s SET('p', 'q'), j JSON, lossy VARCHAR(3) CHARACTER SET gbk, nothing INT)",
    );
    let capture = scene.capture(&source, "t.jsonl");
    capture.once();
    source.run(
        "INSERT INTO t VALUES (18446744073709551615, 9.5, 0.1, 257, 2024, '2020-01-02 03:04:05.6', X'FF', 'q', 'q,p', '{\"a\":[1,2.0]}', _gbk X'A140', NULL);
         UPDATE t SET d = 12; UPDATE t SET id = 1; TRUNCATE t",
    );
    capture.once();
    let messages = scene.messages("t.jsonl");
    let ops: Vec<_> = messages.iter().map(|message| message["op"].as_str().unwrap()).collect();
    assert_eq!(ops, ["schema", "sweep", "insert", "update", "delete", "insert", "truncate"]);
    let row = json!({
        "id": u64::MAX, "d": "9.50", "f": 0.10000000149011612, "b": 257, "y": 2024, "ts": "2020-01-02 03:04:05.60", "raw": "/wAA",
        "e": "q", "s": "p,q", "j": "{\"a\": [1, 2.0]}", "lossy": {"base64": "oUA=", "text": "?"}, "nothing": null
    });
    assert_eq!((&messages[2]["after"], &messages[3]["before"]), (&row, &row));
    assert_eq!((&messages[4]["key"], &messages[5]["key"]), (&json!({"id": u64::MAX}), &json!({"id": 1})));
    let versions: Vec<_> = messages[2..].iter().map(version).collect();
    assert!(versions.windows(2).all(|pair| pair[1] == pair[0] + 1), "{versions:?}");
    let now: u64 = source.value("SELECT UNIX_TIMESTAMP()").parse().unwrap();
    assert!((now - 120..=now).contains(&(versions[0] >> 31)));
    assert!((now - 120..=now).contains(&(messages[2]["source"]["time_ms"].as_u64().unwrap() / 1000)));
}

#[test]
fn the_clock_ticks_while_messages_flow() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    let sync = scene.capture(&source, "t.jsonl").spawn();
    let _load = source.load(1, |_| "UPDATE t SET v = v + 1; DO SLEEP(0.05)".into());
    let versions = || {
        std::fs::read_to_string(scene.path("t.jsonl"))
            .unwrap_or_default()
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .map(|message| version(&message))
            .collect::<Vec<_>>()
    };
    wait_until("a second tick", || {
        versions().windows(2).any(|pair| pair[1] >> 31 > pair[0] >> 31 && pair[1] & 0x7fff_ffff == 1)
    });
    sync.stop();
}

#[test]
fn messages_pass_through_unchanged_however_the_file_was_saved() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(crate::cases::read("type_charsets").split_once("-- stream").unwrap().0);
    scene.capture(&source, "a.jsonl").once();
    let lines: Vec<_> = scene
        .lines("a.jsonl")
        .iter()
        .map(|line| line.replacen(r#","schema":{"#, r#","fields":{"region":"eu"},"schema":{"#, 1))
        .collect();
    std::fs::write(scene.path("Saved.JSONL"), format!("\u{feff}{}", lines.join("\r\n\r\n"))).unwrap();
    assert_eq!(scene.rowtide.between("Saved.JSONL", "-").once().output, lines.join("\n") + "\n");
}

#[test]
fn a_file_is_followed_as_it_grows() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 50);
    let capture = scene.capture(&source, "t.jsonl").spawn();
    let target = scene.sqlite();
    capture.await_log("copied");
    let apply = scene.rowtide.between("t.jsonl", &target.url());
    let running = apply.spawn();
    source.run("UPDATE t SET v = 1");
    target.await_equal(&source, &running);
    running.stop();
    source.run("DELETE FROM t WHERE id = 7");
    wait_until("the delete is captured", || scene.file_has("t.jsonl", "\"delete\""));
    apply.once().expect(0, &["done: 1 changes"]);
    target.assert_equals(&source);
}

#[test]
fn a_closed_pipe_ends_the_sync_quietly() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 10_000);
    let sync = scene.capture(&source, "-").spawn_into(Stdio::piped());
    assert!(BufReader::new(sync.take_output()).lines().next().unwrap().unwrap().starts_with("{\"v\":1,"));
    let log = sync.wait().ok().log;
    assert!(!log.contains("error") && !log.contains("pipe"), "{log}");
    assert!(!scene.path(".rowtide").exists());
}
