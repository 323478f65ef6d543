//! Transactions' markers, and heartbeats.

use crate::queues::new_queue;
use crate::support::{KAFKA, MYSQL, NSQ, Scene, numbers};
use crate::views::Db;
use crate::whole_transactions::cut_within_a_transaction;
use serde_json::{Value, json};
use testkit::{Broker, wait_until};

const MARKED: [&str; 2] = ["--format-option", "transactions=true"];

/// The second transaction takes several batches, and the third has no row that passes the filter.
fn history(source: &Db, flags: &[&str]) -> Vec<Value> {
    let scene = Scene::new();
    source.run(
        "CREATE TABLE a (id INT PRIMARY KEY, note TEXT); CREATE TABLE b (id INT PRIMARY KEY); INSERT INTO b VALUES (1)",
    );
    let capture = source
        .sync(&scene, "t.jsonl")
        .with(&MARKED)
        .with(&["--where", "b: id < 9", "--rename-table", "b=c"])
        .with(flags);
    capture.once();
    let rows = Vec::from_iter((2..=2001).map(|id| format!("({id}, REPEAT('x', 1500))"))).join(", ");
    source.run("BEGIN; INSERT INTO a VALUES (1, ''); UPDATE b SET id = 2; DELETE FROM a; COMMIT");
    source.run(&format!("BEGIN; INSERT INTO a VALUES {rows}; INSERT INTO b VALUES (10); COMMIT"));
    source.run("INSERT INTO b VALUES (11)");
    capture.once();
    scene.messages("t.jsonl")
}

fn outline(messages: &[Value], name: impl Fn(&Value) -> &Value) -> String {
    let names = Vec::from_iter(messages.iter().map(|message| name(message).as_str().unwrap()));
    Vec::from_iter(names.chunk_by(|a, b| a == b).map(|run| format!("{} {}", run.len(), run[0]))).join(", ")
}

fn in_both_formats(new_source: fn() -> Db<'static>) {
    let mut messages = history(&new_source(), &[]);
    messages.retain(|message| message["op"] != "schema" && message["op"] != "sweep");
    assert_eq!(
        outline(&messages, |message| &message["op"]),
        "1 read, 1 begin, 1 insert, 1 delete, 1 insert, 1 delete, 1 commit, 1 begin, 2000 insert, 1 commit"
    );
    let database = &messages[0]["database"];
    let counts = ["a", "c"].map(|table| json!({"database": database, "table": table, "changes": 2}));
    assert_eq!((&messages[6]["changes"], &messages[6]["tables"]), (&json!(4), &json!(counts)));
    assert!(messages[1..7].iter().all(|message| message["source"] == messages[1]["source"]));
    assert_eq!(messages[1]["transaction"], messages[6]["transaction"]);
    assert_ne!(messages[1]["transaction"], messages[7]["transaction"]);
    assert_eq!(messages.last().unwrap()["changes"], 2000);

    let messages = history(&new_source(), &["--format", "debezium"]);
    assert_eq!(
        outline(&messages, |message| message.get("op").unwrap_or(&message["status"])),
        "1 r, 1 BEGIN, 1 c, 1 d, 1 c, 1 d, 1 END, 1 BEGIN, 2000 c, 1 END"
    );
    let [last, end] = messages.last_chunk().unwrap();
    assert_eq!(messages[0]["transaction"], Value::Null);
    assert_eq!(
        messages[5]["transaction"],
        json!({"id": messages[1]["id"], "total_order": 4, "data_collection_order": 2})
    );
    assert_eq!(last["transaction"], json!({"id": end["id"], "total_order": 2000, "data_collection_order": 2000}));
    assert!(end["data_collections"][0]["data_collection"].as_str().unwrap().ends_with(".a"));
    assert_eq!((&end["event_count"], &messages[7]["event_count"]), (&json!(2000), &Value::Null));
}

#[test]
fn a_transaction_that_is_cut_off_comes_again_whole() {
    let scene = Scene::new();
    let shows = |moves| scene.file_has("t.jsonl", &format!(r#""moves":{moves}"#));
    let (running, _proxy) = cut_within_a_transaction(&scene, &Db::mysql(), "t.jsonl", &MARKED, shows);
    wait_until("it has ended", || scene.lines("t.jsonl").last().is_some_and(|line| line.contains(r#""op":"commit""#)));
    running.stop().ok();
    let messages = scene.messages("t.jsonl");
    assert!(outline(&messages, |message| &message["op"]).ends_with("1 begin, 401 update, 1 commit"));
    assert_eq!(messages.last().unwrap()["changes"], 401);
}

#[test]
fn mysql() {
    in_both_formats(Db::mysql);
}

#[test]
fn postgres() {
    in_both_formats(Db::postgres);
}

#[test]
fn an_idle_source_has_heartbeats() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    let capture = |file: &str| scene.capture(&source, file).with(&["--format-option", "heartbeat=1"]);
    let _running = [capture("own.jsonl").spawn(), capture("theirs.jsonl").with(&["--format", "debezium"]).spawn()];
    for (file, start) in [("own.jsonl", r#"{"v":3,"op":"heartbeat","time_ms":"#), ("theirs.jsonl", r#"{"ts_ms":"#)] {
        let text = || std::fs::read_to_string(scene.path(file)).unwrap_or_default();
        wait_until("there are three", || text().lines().filter(|line| line.starts_with(start)).count() >= 3);
    }
    capture("sqlite:t.db").run().expect(2, &["this target takes rows"]);
    scene.rowtide.between("own.jsonl", "-").with(&MARKED).run().expect(2, &["the sync that reads the database"]);
    scene.capture(&source, "-").with(&["--format-option", "heartbeat=soon"]).run().expect(2, &["a number of seconds"]);
}

fn a_consumer_passes_over_markers(broker: &'static Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 9);
    let target = scene.sqlite();
    let consumer = scene.rowtide.between(&broker.url(&name), &target.url()).spawn();
    consumer.await_log("reading");
    let capture = scene.capture(&source, &broker.url(&name)).with(&MARKED).with(&["--format-option", "heartbeat=1"]);
    for _ in 0..2 {
        source.run("UPDATE t SET v = v + 1");
        capture.once();
        target.await_equal(&source, &consumer);
    }
    let log = consumer.stop().log;
    assert!(!log.contains("lost"), "{log}");
}

#[test]
fn kafka() {
    a_consumer_passes_over_markers(&KAFKA);
}

#[test]
fn nsq() {
    a_consumer_passes_over_markers(&NSQ);
}
