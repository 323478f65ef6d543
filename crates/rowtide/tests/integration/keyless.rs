//! Tables without a key, and `--key`. The cases and the conformance suite have more.

use crate::on_both;
use crate::queues::new_queue;
use crate::support::{KAFKA, MYSQL, NSQ, RABBITMQ, Scene, counts, numbers, shuffled};
use serde_json::json;
use testkit::{Broker, Database, Rowtide, SqlServer};

/// The table `bag`, in which each row has 19 equals.
pub fn bag(source: &Database, rows: u32) {
    numbers(source, "bag", rows);
    source.run(format!(
        "UPDATE bag SET v = id % {}; ALTER TABLE bag DROP id, ADD note VARCHAR(9), ADD KEY (v)",
        rows / 20
    ));
}

pub fn shake(kinds: u32) -> impl Fn(&mut fastrand::Rng) -> String + Send + Sync {
    move |random| {
        let [kind, other] = [(); 2].map(|()| random.u32(..kinds));
        let write = match random.u8(..4) {
            0 => format!("DELETE FROM bag WHERE v = {kind} LIMIT 2"),
            1 => format!("INSERT INTO bag (v) VALUES ({kind}), ({kind}), ({other})"),
            2 => format!("UPDATE bag SET v = {other} WHERE v = {kind} LIMIT 3"),
            _ => format!("UPDATE bag SET note = IF(note IS NULL, 'a', NULL) WHERE v = {kind} LIMIT 1"),
        };
        write + "; DO SLEEP(0.002)"
    }
}

pub fn killed_twice(server: &SqlServer, rows: u32) {
    let scene = Scene::new();
    let source = server.database();
    bag(&source, rows);
    let target = scene.sqlite();
    let pieces = ["--chunk-rows", &(rows / 100).to_string(), "-v"];
    let syncs = [scene.sync(&source, &target), scene.capture(&source, "all.jsonl")].map(|sync| sync.with(&pieces));
    let load = source.load(2, shake(rows / 20));
    // The first kill comes during the copy, and the second after it.
    for (awaited, times) in [("of query", 20), ("copied", 1)] {
        for running in syncs.each_ref().map(Rowtide::spawn) {
            running.await_log_times(awaited, times);
            load.wait_for_more(if times == 1 { 500 } else { 0 });
            running.kill();
        }
    }
    let running = syncs.each_ref().map(Rowtide::spawn);
    load.wait_for_more(300);
    drop(load);
    target.await_equal(&source, &running[0]);
    running.into_iter().for_each(|sync| drop(sync.stop()));
    syncs[1].once();
    let lines = scene.lines("all.jsonl").len();
    source.run("DELETE FROM bag WHERE v IN (1, 2) LIMIT 3");
    syncs.iter().for_each(|sync| drop(sync.once().expect(0, &["done: 3 changes"])));
    assert_eq!(scene.changes_past("all.jsonl", lines), counts([("bag delete", 3)]));
    let from_file = scene.sqlite();
    scene.apply(&shuffled(scene.lines("all.jsonl"), 3), &from_file);
    [target, from_file].iter().for_each(|target| target.assert_equals(&source));
}

fn equal_rows_are_counted_under_writes_and_kills(server: &SqlServer) {
    killed_twice(server, 10_000);
}

on_both!(equal_rows_are_counted_under_writes_and_kills, a_named_key_must_be_one);

#[test]
fn a_copy_ends_while_equal_rows_keep_coming() {
    let scene = Scene::new();
    let source = MYSQL.database();
    bag(&source, 2000);
    let target = scene.sqlite();
    // A query must begin within one pause, and on a busy machine that takes over 10 ms.
    let insert = |random: &mut fastrand::Rng| {
        format!("INSERT INTO bag (v) VALUES (1); DO SLEEP({})", if random.u8(..10) == 0 { 0.1 } else { 0.01 })
    };
    let load = source.load(1, insert);
    load.wait_for_more(10);
    let running = scene.sync(&source, &target).spawn();
    running.await_log("copied");
    drop(load);
    target.await_equal(&source, &running);
}

fn through(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    bag(&source, 200);
    let target = scene.sqlite();
    let consumer = scene.rowtide.between(&broker.url(&name), &target.url()).spawn();
    consumer.await_log("reading");
    let _capture = scene.capture(&source, &broker.url(&name)).spawn();
    source.load(1, shake(10)).wait_for_more(100);
    target.await_equal(&source, &consumer);
}

macro_rules! through {
    ($($name:ident: $broker:ident),*) => {$(
        mod $name {
            #[test]
            fn equal_rows_reach_a_consumer() {
                super::through(&super::$broker);
            }
        }
    )*};
}

through!(kafka: KAFKA, rabbitmq: RABBITMQ, nsq: NSQ);

#[test]
fn other_formats_send_the_rows_as_they_are() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE bag (v INT); INSERT INTO bag VALUES (1), (1)");
    let syncs = ["debezium", "canal"]
        .map(|format| scene.capture(&source, &format!("{format}.jsonl")).with(&["--format", format]));
    for change in ["DO 0", "UPDATE bag SET v = 2 LIMIT 1; DELETE FROM bag WHERE v = 1"] {
        source.run(change);
        syncs.iter().for_each(|sync| drop(sync.once()));
    }
    let shown = |file: &str, members: [&str; 3]| {
        json!(Vec::from_iter(scene.messages(file).iter().map(|message| members.map(|name| message[name].clone()))))
    };
    let [one, two] = [1, 2].map(|value| json!({"v": value}));
    assert_eq!(
        shown("debezium.jsonl", ["op", "before", "after"]),
        json!([["r", null, one], ["r", null, one], ["u", one, two], ["d", one, null]])
    );
    let canal = shown("canal.jsonl", ["type", "pkNames", "data"]);
    assert_eq!(canal.as_array().unwrap().last(), Some(&json!(["DELETE", null, [{"v": "1"}]])));
}

#[test]
fn a_new_column_costs_no_copy_and_a_row_key_gives_no_value_away() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE bag (pin INT); INSERT INTO bag VALUES (1234), (1234)");
    let files = ["one.jsonl", "other.jsonl"];
    files.iter().for_each(|file| drop(scene.capture(&source, file).once()));
    let [one, other] = files.map(|file| scene.messages(file)[1]["key"]["_row"].as_str().unwrap().to_owned());
    assert!(one.ends_with("-1") && one != other, "{one} {other}");
    source.run("ALTER TABLE bag ADD w INT DEFAULT 5; DELETE FROM bag");
    scene.capture(&source, files[0]).once().expect(0, &["done: 2 changes"]);
    assert_eq!(scene.messages(files[0]).last().unwrap()["key"]["_row"], one);
}

fn a_named_key_must_be_one(server: &SqlServer) {
    let scene = Scene::new();
    let source = server.database();
    source.run("CREATE TABLE events (day DATE, device VARCHAR(9), n INT); INSERT INTO events VALUES ('2020-01-02', 'a', 1), ('2020-01-02', 'b', NULL)");
    let [sqlite, mysql] = scene.targets(server);
    let keyed = |target, key: &str| scene.sync(&source, target).with(&["--key", key]);
    for (key, cause) in [
        ("events=day", "--key: (day) of"),
        ("events=day", "is not unique"),
        ("events=n", "is NULL in a row"),
        ("events=hour", "there is no column hour"),
        ("event=day", "there is no selected table event"),
        ("events", "write it like"),
    ] {
        keyed(&sqlite, key).verb(&["check"]).run().expect(2, &[cause]);
        keyed(&sqlite, key).spawn_once().wait().expect(2, &[cause]);
    }
    for change in [
        "DO 0",
        "UPDATE events SET n = 5; UPDATE events SET device = 'c' WHERE device = 'a'; INSERT INTO events VALUES ('2020-01-03', 'b', 1)",
    ] {
        source.run(change);
        for target in [&sqlite, &mysql] {
            keyed(target, "events=Day, device").once();
            target.assert_equals(&source);
            assert!(target.number("SELECT COUNT(_row) FROM events").is_err());
        }
    }
    keyed(&sqlite, "events=Day, device").verb(&["verify"]).run().expect(0, &["compared 3 rows", "no difference"]);
    // What the application has mended by the time that we look is no reason to stop.
    source.run("INSERT INTO events VALUES (NULL, 'a', 7); UPDATE events SET day = '2020-01-04' WHERE n = 7");
    keyed(&sqlite, "events=Day, device").once();
    sqlite.assert_equals(&source);
    source.run("INSERT INTO events VALUES (NULL, 'a', 8)");
    keyed(&sqlite, "events=Day, device").spawn_once().wait().expect(1, &["is NULL in a row"]);
    source.run("DELETE FROM events WHERE n = 8");
    keyed(&sqlite, "events=Day, device").once();
    source.run("INSERT INTO events VALUES ('2020-01-03', 'B', 2)");
    keyed(&mysql, "events=Day, device").spawn_once().wait().expect(1, &["is not unique", "leave that --key out"]);
    keyed(&sqlite, "events=Day, device").verb(&["verify"]).run().expect(2, &["is not unique"]);
    for target in [&sqlite, &mysql] {
        scene.sync(&source, target).once();
        target.assert_equals(&source);
    }
}
