//! A schema registry on loopback, and Confluent's own reader of the topics that use it.

use crate::java::{LEAN, output_of};
use crate::process::new_folder;
use crate::{Broker, Daemon, eventually, free_port, http, install, make_certificates};
use provision::{Program, Tool};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;

/// Prints each message of a topic as a line of JSON, with bytes in Base64 and decimals as text.
const READ_TOPIC: &str = "
import base64, json, sys
from confluent_kafka import Consumer, KafkaError, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
broker, url, topic, mode = sys.argv[1:]
registry = SchemaRegistryClient({'url': url})
latest = registry.get_latest_version(topic + '-value').schema.schema_str if mode == 'latest' else None
plain = {'subject.name.strategy.type': 'TOPIC'}
keys, values = AvroDeserializer(registry, conf=plain), AvroDeserializer(registry, latest, conf=plain)
consumer = Consumer({'bootstrap.servers': broker, 'group.id': 'reader', 'enable.partition.eof': True, 'enable.auto.commit': False})
left = set(consumer.list_topics(topic, 60).topics[topic].partitions)
consumer.assign([TopicPartition(topic, partition, 0) for partition in left])
text = lambda value: base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
while left:
    message = consumer.poll(60)
    if message.error():
        assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
        left.discard(message.partition())
        continue
    key = keys(message.key(), SerializationContext(topic, MessageField.KEY))
    value = values(message.value(), SerializationContext(topic, MessageField.VALUE))
    line = json.dumps({'key': key, 'value': value, 'key_bytes': message.key()}, default=text)
    print(json.dumps(json.loads(line, parse_constant=str)))
";

/// A running registry that asks for BACKWARD compatibility, as Confluent's does. It is killed when dropped.
pub struct Registry {
    /// Its plain port.
    pub port: u16,
    /// Its port with TLS.
    pub secure_port: u16,
    /// Has `ca.pem`, which has signed its certificate, and `other.pem`.
    pub folder: PathBuf,
    _daemon: Daemon,
}

impl Registry {
    /// Where Confluent's API lies.
    pub const PATH: &str = "/apis/ccompat/v6";

    /// Starts it, and waits until it answers.
    pub fn start() -> Self {
        let folder = new_folder();
        make_certificates(&folder);
        let [port, secure_port] = [(); 2].map(|()| free_port());
        // With more than one worker, registrations lock each other out of its embedded database.
        let settings = format!(
            "quarkus.http.host=127.0.0.1 quarkus.http.port={port} quarkus.http.ssl-port={secure_port}
            quarkus.http.ssl.certificate.file={0}/server.pem quarkus.http.ssl.certificate.key-file={0}/server.key
            registry.enable.sentry=false registry.rules.global.compatibility=BACKWARD java.net.preferIPv4Stack=true
            quarkus.datasource.jdbc.url=jdbc:h2:mem:registry quarkus.thread-pool.max-threads=1 java.io.tmpdir={0}",
            folder.display()
        );
        let mut command = Command::new(install::program(Program::Jdk, "java"));
        command.args(LEAN).args(settings.split_whitespace().map(|setting| format!("-D{setting}")));
        command
            .arg("-jar")
            .arg(install::tool(Tool::SchemaRegistry).join("lib/apicurio-registry-app-2.3.1.Final-runner.jar"));
        let registry = Self { port, secure_port, _daemon: Daemon::spawn(&command, &folder), folder };
        let log = || std::fs::read_to_string(registry.folder.join("log")).unwrap_or_default();
        eventually(|| registry.try_ask("GET", "subjects", &Value::Null).map_err(|error| error + &log()));
        registry
    }

    /// What `--schema-registry` takes.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, Self::PATH)
    }

    fn try_ask(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        match http(method, &format!("{}/{path}", self.url()), body.as_bytes())? {
            (200, answer) => serde_json::from_str(&answer).map_err(|error| error.to_string()),
            (_, refusal) => Err(refusal),
        }
    }

    /// One request, which must succeed.
    pub fn ask(&self, method: &str, path: &str, body: &Value) -> Value {
        self.try_ask(method, path, body).unwrap_or_else(|refusal| panic!("{path}: {refusal}"))
    }

    /// Lifts the subject's need for compatibility. Through Confluent's API, this version can only remove a rule.
    pub fn allow_any(&self, subject: &str) {
        let rules = format!("http://127.0.0.1:{}/apis/registry/v2/groups/default/artifacts/{subject}/rules", self.port);
        assert_eq!(http("POST", &rules, br#"{"type": "COMPATIBILITY", "config": "NONE"}"#), Ok((204, String::new())));
    }

    /// Adds a schema to a subject, and gives its id.
    pub fn register(&self, subject: &str, schema: &Value) -> u64 {
        let answer = self.ask("POST", &format!("subjects/{subject}/versions"), &json!({"schema": schema.to_string()}));
        answer["id"].as_u64().expect("an id")
    }

    /// The subject's last schema.
    pub fn latest(&self, subject: &str) -> Value {
        let answer = self.ask("GET", &format!("subjects/{subject}/versions/latest"), &Value::Null);
        serde_json::from_str(answer["schema"].as_str().expect("a schema")).expect("JSON")
    }

    /// Each message of the topic, as `key`, `value` and `key_bytes`. With `as_latest`, all values are read under the
    /// last schema, as a consumer does that has been upgraded.
    pub fn read(&self, kafka: &Broker, topic: &str, as_latest: bool) -> Vec<Value> {
        let mut python = Command::new(install::tool(Tool::ConfluentClient).join("bin/python"));
        python.args(["-c", READ_TOPIC, &format!("127.0.0.1:{}", kafka.port), &self.url(), topic]);
        let lines = output_of(python.arg(if as_latest { "latest" } else { "own" }).env("no_proxy", "127.0.0.1"));
        lines.lines().map(|line| serde_json::from_str(line).expect("JSON")).collect()
    }
}
