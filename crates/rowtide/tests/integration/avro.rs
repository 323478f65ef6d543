//! Debezium's format in Avro. Confluent's own deserialiser does the reading.

use crate::queues::new_queue;
use crate::support::{KAFKA, MARIADB, MYSQL, Scene, numbers};
use crate::views::Db;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::LazyLock;
use testkit::{Registry, Rowtide};

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::start);

/// Each table goes to the topic `NAME.TABLE`.
fn capture(scene: &Scene, from: &str, name: &str) -> Rowtide {
    let to = KAFKA.url(&format!("{name}.{{table}}")) + "partitions=1";
    scene.rowtide.between(from, &to).with(&["--format", "debezium", "--format-option", &format!("name={name}")])
}

fn avro(scene: &Scene, from: &str, name: &str) -> Rowtide {
    capture(scene, from, name).with(&["--schema-registry", &REGISTRY.url()])
}

#[test]
fn a_table_is_rebuilt_across_everyday_schema_changes() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(6, 2) NOT NULL, small INT, big BIGINT, gone TEXT NOT NULL);
         INSERT INTO t VALUES (1, -1.5, 1, 1, ''), (2, 20, 2, 2, ''), (3, 30, NULL, 3, '')",
    );
    let sync = avro(&scene, &source.url(), &name);
    sync.once();
    source.run(
        "ALTER TABLE t ADD state VARCHAR(9) NOT NULL DEFAULT 'new', ADD fee DECIMAL(4, 1) NOT NULL DEFAULT -2.5, ADD n INT NOT NULL;
         INSERT INTO t VALUES (4, 4, 4, 4, '', 'paid', 4, 4); DELETE FROM t WHERE id = 2;
         ALTER TABLE t MODIFY small BIGINT, DROP gone; UPDATE t SET small = 1 << 40 WHERE id = 4;
         ALTER TABLE t MODIFY big INT NOT NULL; UPDATE t SET id = 5, price = 5 WHERE id = 3",
    );
    sync.once();
    let mut rows = BTreeMap::new();
    let messages = REGISTRY.read(&KAFKA, &format!("{name}.t"), true);
    for message in &messages {
        rows.insert(message["key"]["id"].as_i64(), message["value"]["after"].clone());
    }
    rows.retain(|_, row| !row.is_null());
    let object = "JSON_OBJECT('id', id, 'price', CONCAT(price), 'small', small, 'big', big, 'state', state, 'fee', CONCAT(fee), 'n', n)";
    let wanted = source.client().rows(format!("SELECT {object} FROM t ORDER BY id"));
    let wanted = Vec::from_iter(wanted.iter().map(|row| serde_json::from_str::<Value>(&row.text(0)).unwrap()));
    // Python gives a decimal's default as its bytes, which are -25.
    assert_eq!(std::mem::replace(&mut rows.get_mut(&Some(1)).unwrap()["fee"], json!("-2.5")), "5w==");
    assert_eq!(Vec::from_iter(rows.into_values()), wanted);
    assert_eq!(REGISTRY.ask("GET", &format!("subjects/{name}.t-key/versions"), &Value::Null), json!([1]));
    assert_eq!(messages.iter().filter(|message| message["value"].is_null()).count(), 2, "the tombstones");
    let statements = REGISTRY.read(&KAFKA, &name, false);
    assert_eq!(statements.last().unwrap()["value"]["ddl"], "ALTER TABLE t MODIFY big INT NOT NULL");

    source.run("ALTER TABLE t ADD at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP, RENAME COLUMN n TO m; DELETE FROM t WHERE id = 1");
    sync.once();
    source.run("ALTER TABLE t MODIFY small TEXT; UPDATE t SET small = 'x'");
    sync.spawn_once().wait().expect(
        1,
        &[
            "does not fit the earlier ones",
            "small was long, and is now string",
            "ncompatible",
            &format!("/config/{name}.t-value"),
        ],
    );
    REGISTRY.allow_any(&format!("{name}.t-value"));
    sync.once();
    assert_eq!(REGISTRY.read(&KAFKA, &format!("{name}.t"), false).last().unwrap()["value"]["after"]["small"], "x");
}

/// Python reads a float as the double that equals it.
fn is_same(avro: &Value, json: &Value) -> bool {
    match (avro, json) {
        (Value::Object(ours), Value::Object(theirs)) => {
            ours.len() == theirs.len()
                && ours.iter().all(|(name, value)| theirs.get(name).is_some_and(|it| is_same(value, it)))
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| is_same(a, b))
        }
        (Value::Number(ours), Value::Number(theirs)) if ours.is_f64() => {
            ours.as_f64() == theirs.as_f64() || ours.as_f64().map(|it| it as f32) == theirs.as_f64().map(|it| it as f32)
        }
        (Value::String(ours), Value::Number(theirs)) => {
            let digits = theirs.to_string();
            *ours == digits
        }
        _ => avro == json,
    }
}

/// The JSON is itself compared with the real Debezium's.
fn has_the_values_of_the_json(source: Db, case: &str) {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let options = ["decimals=string", "ddl=false", "transactions=true"].map(|option| ["--format-option", option]);
    let to_file =
        source.sync(&scene, "all.jsonl").with(&["--format", "debezium", "--format-option", &format!("name={name}")]);
    let to_kafka = avro(&scene, &source.url(), &name).with(&["--format-option", "bigint-unsigned=precise"]);
    let mut logs = String::new();
    for part in crate::cases::read(case).split("\n-- stream\n") {
        source.run_script(part);
        for sync in [&to_file, &to_kafka] {
            logs += &sync.with(options.as_flattened()).with(&["--readers", "1", "--field", "a=b"]).once().log;
        }
    }
    let mut wanted = BTreeMap::<_, Vec<_>>::new();
    for message in scene.messages("all.jsonl") {
        wanted
            .entry(message["source"]["table"].as_str().unwrap_or("transaction").to_owned())
            .or_default()
            .push(message);
    }
    assert!(wanted.len() > 1);
    for (table, wanted) in wanted {
        let mut found = REGISTRY.read(&KAFKA, &format!("{name}.{table}"), false);
        found.retain(|message| !message["value"].is_null());
        assert_eq!(found.len(), wanted.len(), "{table}\n{logs}");
        for (found, mut wanted) in found.iter().map(|message| &message["value"]).zip(wanted) {
            let of_a_snapshot = ["source"].into_iter().filter(|_| found["op"] == "r");
            for varying in ["ts_ms", "ts_us", "ts_ns", "rowtide_version"].into_iter().chain(of_a_snapshot) {
                wanted.get_mut(varying).into_iter().for_each(|value| *value = found[varying].clone());
            }
            // Each sync has seen its own commit before the first.
            wanted
                .pointer_mut("/source/sequence")
                .into_iter()
                .for_each(|value| *value = found["source"]["sequence"].clone());
            assert!(is_same(found, &wanted), "in {table}:\n{:.3000}\n{:.3000}", found.to_string(), wanted.to_string());
        }
    }
}

#[test]
fn mysqls_types_have_the_values_of_the_json() {
    let cases = "integers decimal_float bit_binary_blob dates times enum_set geometry json charsets";
    cases.split(' ').for_each(|case| has_the_values_of_the_json(Db::mysql(), &format!("type_{case}")));
    has_the_values_of_the_json(Db::MySql(MARIADB.database()), "type_mariadb_addresses");
}

#[test]
fn postgresqls_types_have_the_values_of_the_json() {
    has_the_values_of_the_json(Db::postgres(), "postgres/types");
}

#[test]
fn debeziums_own_subjects_are_taken_over_and_keys_keep_their_bytes() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    let namespace = format!("{name}.{}.t", source.name);
    let id = json!({"name": "id", "type": {"type": "int", "connect.default": 0}, "default": 0});
    let key = json!({"type": "record", "name": "Key", "namespace": namespace, "fields": [id], "connect.name": format!("{namespace}.Key")});
    let key_id = REGISTRY.register(&format!("{name}.t-key"), &key);
    let row = json!({"type": "record", "name": "Value", "fields": [id, {"name": "v", "type": ["int", "null"], "default": 0}]});
    let source_block = |fields: Value| json!({"type": "record", "name": "Source", "namespace": "io.debezium.connector.mysql", "fields": fields});
    let required =
        "version:string connector:string name:string ts_ms:long db:string server_id:long file:string pos:long row:int";
    let required =
        required.split(' ').filter_map(|it| it.split_once(':')).map(|(name, kind)| json!({"name": name, "type": kind}));
    let envelope = json!({"type": "record", "name": "Envelope", "namespace": namespace, "fields": [
        {"name": "before", "type": ["null", row], "default": null}, {"name": "after", "type": ["null", "Value"], "default": null},
        {"name": "source", "type": source_block(required.collect())}, {"name": "op", "type": "string"},
    ]});
    REGISTRY.register(&format!("{name}.t-value"), &envelope);
    avro(&scene, &source.url(), &name).with(&["--format-option", "heartbeat=1"]).once();
    let [message] = &REGISTRY.read(&KAFKA, &format!("{name}.t"), false)[..] else { panic!("not one message") };
    assert_eq!(message["value"]["after"], json!({"id": 1, "v": 0}));
    assert_eq!(message["key_bytes"], BASE64.encode([&[0][..], &(key_id as u32).to_be_bytes(), &[2]].concat()));
    assert_eq!(
        REGISTRY.read(&KAFKA, &format!("__debezium-heartbeat.{name}"), false)[0]["key"],
        json!({"serverName": name})
    );
}

#[test]
fn changes_that_no_registry_sees_are_warned_of() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, day DATE, at DATETIME); INSERT INTO t VALUES (1, NULL, NULL)");
    let sync = avro(&scene, &source.url(), &name).with(&["--accept-gap"]);
    sync.once();
    source.run("ALTER TABLE t MODIFY id BIGINT, MODIFY day DATETIME; INSERT INTO t VALUES (2, NULL, NULL)");
    sync.once()
        .expect(0, &["day was io.debezium.time.Date, and is now io.debezium.time.Timestamp", "other partitions"]);
    source.run("ALTER TABLE t MODIFY at DATE; INSERT INTO t VALUES (3, NULL, NULL)");
    sync.spawn_once().wait().expect(1, &["does not fit", "at was io.debezium.time.Timestamp"]);
}

#[test]
fn two_tables_whose_topics_have_one_name_are_both_named() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE 订单 (id INT PRIMARY KEY) SELECT 1 AS id; CREATE TABLE 用户 (id CHAR(1) PRIMARY KEY) SELECT 'a' AS id");
    avro(&scene, &source.url(), &name).spawn_once().wait().expect(1, &["订单", "用户", "--rename-table"]);
}

#[test]
fn tables_may_share_a_topic() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "a", 1);
    source.run("CREATE TABLE b (k TEXT); INSERT INTO b VALUES ('no key')");
    let flags = ["--format", "debezium", "--schema-registry", &REGISTRY.url()];
    scene.capture(&source, &KAFKA.url(&name)).with(&flags).once();
    let mut messages = REGISTRY.read(&KAFKA, &name, false);
    messages.sort_by_key(|message| message["key"].is_null());
    assert_eq!(
        messages[0]["key"],
        json!({"id": 1, "__dbz__physicalTableIdentifier": format!("rowtide.{}.a", source.name)})
    );
    assert_eq!(messages[1]["value"]["after"], json!({"k": "no key"}));
    assert_eq!(REGISTRY.latest(&format!("{name}-rowtide.{}.b.Envelope", source.name))["name"], "Envelope");
    scene.capture(&source, "t.jsonl").with(&flags).run().expect(2, &["for Debezium's format in Kafka"]);
}

#[test]
fn no_name_and_no_value_is_bent_in_silence() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (`1st` INT PRIMARY KEY, 名 BIGINT UNSIGNED, 姓 INT); INSERT INTO t VALUES (1, ~0, 2)");
    let sync = avro(&scene, &source.url(), &name);
    sync.spawn_once().wait().expect(2, &["both 名 and 姓", "names=avro_unicode"]);
    let sync = sync.with(&["--format-option", "names=avro_unicode"]);
    sync.spawn_once().wait().expect(1, &["no place for the 名 of the row 1", "bigint-unsigned=precise"]);
    REGISTRY.allow_any(&format!("{name}.t-value"));
    sync.with(&["--format-option", "bigint-unsigned=precise"]).once();
    let messages = REGISTRY.read(&KAFKA, &format!("{name}.t"), false);
    assert_eq!(messages[0]["value"]["after"], json!({"_u0031st": 1, "_u540d": "18446744073709551615", "_u59d3": 2}));
}

#[test]
fn the_registry_may_ask_for_tls_or_a_login() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    let with = |url: String| capture(&scene, &source.url(), &name).with(&["--schema-registry", &url]);
    let secure = |authority: &str| {
        let file = REGISTRY.folder.join(authority).with_extension("pem");
        with(format!("https://localhost:{}{}?ssl-ca={}", REGISTRY.secure_port, Registry::PATH, file.display()))
    };
    secure("other").verb(&["check"]).run().expect(2, &["certificate", "ssl-ca"]);
    secure("ca").once();
    with("https://localhost?ssl-mode=PREFERRED".into()).verb(&["check"]).run().expect(2, &["TLS as a choice"]);
    with(format!("http://127.0.0.1:{}", REGISTRY.port))
        .verb(&["check"])
        .run()
        .expect(2, &["does not answer as a schema registry"]);

    // This registry has no logins of its own, so a gate before it refuses, and is overloaded once.
    let gate = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let address = gate.server_addr().to_string();
    std::thread::spawn(move || {
        let mut is_overloaded = true;
        for mut request in gate.incoming_requests() {
            let login = format!("Basic {}", BASE64.encode("app:hunter2-secret"));
            let mut body = Vec::new();
            request.as_reader().read_to_end(&mut body).unwrap();
            let (status, answer) = match request.headers().iter().any(|header| header.value == *login) {
                false => (401, String::new()),
                true if !body.is_empty() && std::mem::take(&mut is_overloaded) => (503, String::new()),
                true => testkit::http(request.method().as_str(), &(REGISTRY.url() + request.url()), &body).unwrap(),
            };
            let _ = request.respond(tiny_http::Response::from_string(answer).with_status_code(status));
        }
    });
    source.run("UPDATE t SET v = 1");
    with(format!("http://app:hunter2-wrong@{address}"))
        .spawn_once()
        .wait()
        .expect(2, &["check the user and the password"]);
    with(format!("http://app:hunter2-secret@{address}")).once();
    assert_eq!(REGISTRY.read(&KAFKA, &format!("{name}.t"), false).last().unwrap()["value"]["after"]["v"], 1);
}
