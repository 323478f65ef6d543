//! rowtide beside the real Debezium, and read by Flink's formats.

use crate::queues::new_queue;
use crate::support::{KAFKA, MYSQL, POSTGRES, Scene, mysql_product};
use serde_json::Value;
use testkit::java::{LEAN, java, output_of};
use testkit::{Rowtide, SqlServer, Tool};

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

/// `database` is the setting that names it.
fn debezium(scene: &Scene, port: u16, database: &str, count: usize, settings: &[&str]) -> String {
    let mut peer =
        java(Tool::Debezium, &[&LEAN[..], &["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]].concat(), "Debezium");
    peer.args(["records".into(), count.to_string(), format!("database.port={port}"), database.into()]);
    output_of(peer.args(settings).current_dir(scene.path("")));
    std::fs::read_to_string(scene.path("records")).unwrap()
}

/// Runs the capture in Debezium's format, and compares what it has put in the topic.
fn assert_same(theirs: &[[Value; 2]], capture: Rowtide, topic: &str, options: &[&str]) {
    let options = Vec::from_iter(
        options.iter().chain(&["name=peer", "table-in-key=false"]).flat_map(|option| ["--format-option", option]),
    );
    capture.with(&["--format", "debezium"]).with(&options).once();
    let count = theirs.len().to_string();
    let reading = [
        "--topic",
        topic,
        "--from-beginning",
        "--max-messages",
        &count,
        "--timeout-ms",
        "20000",
        "--formatter-property",
        "print.key=true",
    ];
    let ours = records(&KAFKA.kafka_tool("consumer.ConsoleConsumer", &reading));
    assert_eq!(ours.len(), theirs.len());
    let pairs = ours.as_flattened().iter().zip(theirs.as_flattened());
    let found = std::collections::BTreeSet::from_iter(pairs.flat_map(|(ours, theirs)| differences("", ours, theirs)));
    assert!(found.is_empty(), "{found:#?}");
}

const POSTGRES_TABLES: &str = "CREATE TYPE mood AS ENUM ('sad', 'fine'); CREATE DOMAIN percent AS numeric(5, 2); CREATE EXTENSION hstore;
    CREATE EXTENSION citext; CREATE EXTENSION ltree;
    CREATE TABLE t (id int PRIMARY KEY, yes bool, s smallint, l bigint, r real, d float8, n numeric(12, 2) NOT NULL, free numeric, p percent, m money,
    c char(4), v varchar(20), x text, y bytea, u uuid, j json, k jsonb, doc xml, day date, t3 time(3), t6 time, z timetz, ts3 timestamp(3), ts timestamp,
    tz timestamptz, i interval, flag bit(1), bits bit(12), vb varbit(9), e mood, ip inet, mac macaddr, span int4range, during tstzrange, spot point,
    o oid, h hstore, ci citext, lt ltree, ints int[], texts text[], moods mood[], sums numeric(5, 1)[], days date[], times timestamptz[], ids uuid[]);
    CREATE TABLE whole (id int PRIMARY KEY, a text NOT NULL, b int); CREATE TABLE keyless (a text, b int);
    CREATE TABLE strict (id int PRIMARY KEY, a text NOT NULL, b bool NOT NULL, f float8 NOT NULL, y bytea NOT NULL, day date NOT NULL, ts timestamp NOT NULL,
    tz timestamptz NOT NULL, u uuid NOT NULL, k jsonb NOT NULL, e mood NOT NULL, ints int[] NOT NULL, t6 time NOT NULL, i interval NOT NULL, free numeric NOT NULL);
    ALTER TABLE whole REPLICA IDENTITY FULL; ALTER TABLE keyless REPLICA IDENTITY FULL;
    CREATE PUBLICATION peer FOR TABLE t, whole, keyless, strict;";
const POSTGRES_VALUES: &str = r#"true, -3, 9007199254740993, 0.1, 1e-7, -1234.5, 1.2300, 99.5, 12.34, 'ab', 'crème', '订单 "😀"', '\x00fe',
    '00000000-0000-0000-0000-00000000000a', '{"a":  1}', '{"a": [1, 2.5, "x y"]}', '<a>1</a>', '1969-12-31', '01:02:03.4', '23:59:59.000007', '01:02:03.5+05:45',
    '2020-01-02 03:04:05.6', '1960-01-02 03:04:05.000007', '2020-01-02 03:04:05.12+01', '1 year 2 mons -3 days 04:05:06.7', '1', '100000000011', '00101',
    'fine', '10.0.0.1/8', '08:00:2b:01:02:03', '[1,5)', '[2020-01-01,2020-02-01)', '(1.5,2)', 7, 'a=>1, "b c"=>NULL', 'Mixed', 'a.b', '{1,NULL}', '{"a,b",NULL,""}',
    '{sad,fine}', '{1.5}', '{2020-01-02}', '{"2020-01-02 03:04:05+00"}', '{00000000-0000-0000-0000-00000000000a}'"#;

#[test]
fn debezium_and_rowtide_agree_on_the_changes_of_a_postgres_database() {
    let source = POSTGRES.database_with("");
    source.run(POSTGRES_TABLES);
    for slot in ["theirs_0", "ours_0", "theirs_1", "ours_1"] {
        source.run(format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    }
    source.run(format!(
        "INSERT INTO t VALUES (1, {POSTGRES_VALUES}), (2, {POSTGRES_VALUES}); INSERT INTO t (id, n) VALUES (3, 0);
         INSERT INTO t (id, n, r, d, day, ts3, ts, tz, t6, i, z) VALUES (5, 0, 'NaN', '-Infinity', '0044-03-15 BC', 'infinity', '-infinity', 'infinity', '24:00', '-00:00:01', '23:00-02');
         INSERT INTO t (id, n, day, ts, tz) VALUES (6, 0, 'infinity', '12000-01-01', '2020-01-02 03:04:05');
         UPDATE t SET n = n + 1 WHERE id < 3; UPDATE t SET id = 4 WHERE id = 3; DELETE FROM t WHERE id = 1;
         INSERT INTO whole VALUES (1, 'a', 1); UPDATE whole SET b = 2; DELETE FROM whole; INSERT INTO keyless VALUES ('a', 1); UPDATE keyless SET b = 2;
         INSERT INTO strict VALUES (1, 'a', true, 1, 'a', '2020-01-01', '2020-01-01', '2020-01-01', gen_random_uuid(), '1', 'sad', '{{}}', '1:00', '1', 1); DELETE FROM strict"
    ));
    let variants: [(&[&str], &[&str]); 2] = [
        (&[], &[]),
        (&["converter.schemas.enable=true", "decimal.handling.mode=precise"], &["schemas=true", "decimals=precise"]),
    ];
    for (number, (settings, options)) in variants.into_iter().enumerate() {
        let (topic, _calm) = new_queue(&KAFKA);
        let scene = Scene::new();
        let slot = format!("slot.name=theirs_{number}");
        let text = debezium(
            &scene,
            POSTGRES.port,
            &format!("database.dbname={}", source.name),
            21,
            &[settings, &[&slot]].concat(),
        );
        let theirs = records(&text);
        assert_eq!(theirs.len(), 21);
        // This is how a sync takes over from Debezium.
        let from = format!("{}?publication=peer&slot=ours_{number}", source.url());
        assert_same(
            &theirs,
            scene.rowtide.between(&from, &(KAFKA.url(&topic) + "partitions=1")).with(&["--no-snapshot"]),
            &topic,
            options,
        );
    }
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
        let theirs = records(&debezium(
            &scene,
            server.port,
            &format!("database.include.list={}", source.name),
            11,
            &[settings, &[&format!("start={start}")]].concat(),
        ));
        assert_same(
            &theirs,
            scene.capture(&source, &(KAFKA.url(&topic) + "partitions=1")).with(&["--start-at", &start]),
            &topic,
            options,
        );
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
