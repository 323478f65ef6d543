//! rowtide beside the real Debezium, and read by Flink's formats.

use crate::queues::new_queue;
use crate::support::{KAFKA, MYSQL, Scene, mysql_product};
use serde_json::Value;
use testkit::java::{LEAN, java, output_of};
use testkit::{Database, SqlServer, Tool};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, tiny TINYINT UNSIGNED, big BIGINT UNSIGNED, d DECIMAL(12, 2) NOT NULL, f FLOAT, dbl DOUBLE,
    flag BIT(1), bits BIT(12), y YEAR, day DATE, span TIME(3), dt DATETIME(3), dt6 DATETIME(6), ts TIMESTAMP(6) NULL, whole TIMESTAMP NULL, code CHAR(4),
    name VARCHAR(20) CHARACTER SET latin1, essay TEXT, raw BINARY(3), bytes BLOB, e ENUM('p', 'q'), s SET('p', 'q'), j JSON, spot POINT, shape GEOMETRY)";
const VALUES: &str = "200, 9007199254740993, -1234.5, 0.1, 1e-7, 1, 2049, 2024, '1969-12-31', '-100:00:01.5', '2020-01-02 03:04:05.6', '1960-01-02 03:04:05.000007',
    '2020-01-02 03:04:05.12', '2020-01-02 03:04:05', 'ab', 'crème', '订单 \"😀\"', X'FF', X'00FE', 'q', 'q,p', '{\"a\": [1, 2.5, \"x y\"]}',
    ST_GeomFromText('POINT(1.5 2)'), ST_GeomFromText('LINESTRING(0 0, 1 1)', 3857)";

/// Each line is a key, a tab and a value. What must differ is taken out.
fn records(text: &str) -> Vec<[Value; 2]> {
    let cleaned = |text: &str| {
        let mut message: Value = serde_json::from_str(text).unwrap();
        if let Some(fields) = message.pointer_mut("/schema/fields").and_then(Value::as_array_mut) {
            fields.retain(|field| field["field"] != "rowtide_version");
        }
        let payload = if message.get("payload").is_some() { "/payload" } else { "" };
        for (object, names) in
            [("", ["ts_ms", "ts_us", "ts_ns", "rowtide_version"]), ("/source", ["ts_ms", "ts_us", "ts_ns", "version"])]
        {
            message
                .pointer_mut(&format!("{payload}{object}"))
                .and_then(Value::as_object_mut)
                .into_iter()
                .for_each(|object| object.retain(|name, _| !names.contains(&name.as_str())));
        }
        message
    };
    text.lines().filter_map(|line| line.split_once('\t')).map(|(key, value)| [key, value].map(cleaned)).collect()
}

fn differences(place: &str, ours: &Value, theirs: &Value) -> Vec<String> {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.iter().flat_map(|(name, value)| differences(&format!("{place}/{name}"), value, &b[name])).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => a
            .iter()
            .zip(b)
            .enumerate()
            .flat_map(|(index, (a, b))| differences(&format!("{place}/{index}"), a, b))
            .collect(),
        _ => (ours != theirs).then(|| format!("{place}: ours {ours}, theirs {theirs}")).into_iter().collect(),
    }
}

fn debezium(scene: &Scene, source: &Database, count: usize, settings: &[&str]) -> String {
    let mut peer =
        java(Tool::Debezium, &[&LEAN[..], &["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]].concat(), "Debezium");
    peer.args([
        "records".into(),
        count.to_string(),
        format!("database.port={}", source.server.port),
        format!("database.include.list={}", source.name),
    ]);
    output_of(peer.args(settings).current_dir(scene.path("")));
    std::fs::read_to_string(scene.path("records")).unwrap()
}

#[test]
fn debezium_and_rowtide_agree_field_by_field_and_hand_over_without_a_gap() {
    let server = SqlServer::start(mysql_product(), &crate::support::GTIDS);
    let source = server.database();
    source.run(TABLE);
    let start = server.log_end();
    source.run(format!(
        "INSERT INTO t VALUES (1, {VALUES}), (2, {VALUES}); INSERT INTO t (id, d) VALUES (3, 0); UPDATE t SET d = d + 1 WHERE id < 3;
         UPDATE t SET id = 4 WHERE id = 3; DELETE FROM t WHERE id = 1; INSERT INTO t (id, d) VALUES (5, 0)"
    ));
    let variants: [(&[&str], &[&str]); 2] = [
        (&[], &[]),
        (&["converter.schemas.enable=true", "decimal.handling.mode=precise"], &["schemas=true", "decimals=precise"]),
    ];
    let scenes = variants.map(|(settings, options)| {
        let (topic, _calm) = new_queue(&KAFKA);
        let scene = Scene::new();
        let theirs = records(&debezium(&scene, &source, 11, &[settings, &[&format!("start={start}")]].concat()));
        let options: Vec<_> =
            options.iter().chain(&["name=peer"]).flat_map(|option| ["--format-option", option]).collect();
        scene
            .capture(&source, &(KAFKA.url(&topic) + "partitions=1"))
            .with(&["--format", "debezium", "--format-option", "table-in-key=false", "--start-at", &start])
            .with(&options)
            .once();
        let ours = records(&KAFKA.kafka_tool(
            "consumer.ConsoleConsumer",
            &["--topic", &topic, "--from-beginning", "--max-messages", "11", "--formatter-property", "print.key=true"],
        ));
        assert_eq!((ours.len(), theirs.len()), (11, 11));
        let found: std::collections::BTreeSet<_> = ours
            .as_flattened()
            .iter()
            .zip(theirs.as_flattened())
            .flat_map(|(ours, theirs)| differences("", ours, theirs))
            .collect();
        assert!(found.is_empty(), "{found:#?}");
        scene
    });

    source.run("INSERT INTO t (id, d) VALUES (6, 0); INSERT INTO t (id, d) VALUES (7, 0)");
    let offsets = String::from_utf8_lossy(&std::fs::read(scenes[0].path("offsets")).unwrap()).into_owned();
    let member = |name: &str| {
        offsets
            .split_once(&format!("\"{name}\":"))
            .unwrap()
            .1
            .split([',', '}'])
            .next()
            .unwrap()
            .trim_matches('"')
            .to_owned()
    };
    let output = scenes[0]
        .capture(&source, "-")
        .with(&["--format", "debezium", "--start-at", &format!("{}:{}", member("file"), member("pos"))])
        .once()
        .output;
    let ids: Vec<_> = output
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["after"]["id"].as_u64().unwrap())
        .collect();
    // Debezium's offset is the start of its last transaction, so that one may come again.
    assert!(ids == [5, 6, 7] || ids == [6, 7], "{ids:?}");
}

#[test]
fn flinks_readers_rebuild_the_table() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, total DECIMAL(12, 2), note VARCHAR(20), seen TIMESTAMP(6));
         INSERT INTO t VALUES (1, 1.5, 'é\"', NOW(6)), (2, -2, NULL, NOW(6)), (3, 0, 'x', NOW(6))",
    );
    let captures = ["debezium", "canal"]
        .map(|format| (format, scene.capture(&source, &format!("{format}.jsonl")).with(&["--format", format])));
    captures.iter().for_each(|(_, capture)| drop(capture.once()));
    source.run("INSERT INTO t VALUES (4, 4, 'new', NOW(6)); UPDATE t SET total = total + 1, note = IF(id = 1, NULL, 'set'); UPDATE t SET id = 9 WHERE id = 2; DELETE FROM t WHERE id = 3");
    let wanted = source.client().rows(
        "SELECT CONCAT_WS(' ', id, total, IFNULL(note, '-'), FLOOR(UNIX_TIMESTAMP(seen) * 1000)) FROM t ORDER BY id",
    );
    for (format, capture) in captures {
        capture.once();
        let rebuilt = output_of(
            java(Tool::FlinkFormats, &LEAN, "FlinkReader").arg(format).arg(scene.path(&format!("{format}.jsonl"))),
        );
        assert_eq!(
            rebuilt.lines().collect::<Vec<_>>(),
            wanted.iter().map(|row| row.text(0)).collect::<Vec<_>>(),
            "{format}"
        );
    }
}
