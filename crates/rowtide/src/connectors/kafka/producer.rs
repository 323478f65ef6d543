//! Publishes each message to its table's topic, and keeps count of those that Kafka has yet to confirm.

use super::admin::{Admin, Topic};
use super::client::{AFTER_HEADER, ClientErrors, TIMEOUT, client, watermarks};
use super::compaction::DELETE_HEADER;
use super::{Kafka, KafkaUrl};
use crate::api::{MessageFormat, PartitionBy, TargetOptions};
use crate::queue::{Broker, Producer, TopicCount, too_large};
use crate::util::lock;
use foldhash::HashMap;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientContext, Message};
use rowtide_core::formats::Record;
use rowtide_core::{Error, Op, Result, TableName};
use std::collections::HashSet;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

const BATCH_BYTES: usize = 512 << 10;
const TUNING: [(&str, &str); 4] = [
    ("linger.ms", "2"),
    ("compression.type", "lz4"),
    ("partitioner", "murmur2_random"),
    ("message.max.bytes", "1000000000"),
];
/// Every replica confirms, a retry keeps the order, and nothing is ever given up.
const SAFETY: [(&str, &str); 3] =
    [("enable.idempotence", "true"), ("message.timeout.ms", "0"), ("allow.auto.create.topics", "false")];
/// What Kafka adds to a message.
const FRAMING_BYTES: usize = 256;
const RAISE_LIMIT: &str = "raise the topic's max.message.bytes";

/// What the delivery reports have said so far.
#[derive(Default)]
struct Deliveries {
    /// How many messages are unconfirmed in each of two rounds. One round fills while the other is waited for.
    awaited: [usize; 2],
    /// The first failed delivery that nobody has been told of.
    failure: Option<KafkaError>,
    /// For each topic and partition, the offset past all that has been published.
    ends: Vec<Vec<i64>>,
}

/// Receives the delivery reports, on librdkafka's polling thread.
struct Context {
    client_errors: ClientErrors,
    deliveries: Mutex<Deliveries>,
    /// Signalled when a round has no unconfirmed message left.
    all_done: Condvar,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.client_errors.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.client_errors.error(error, reason);
    }
}

impl ProducerContext for Context {
    /// Twice the topic's number, plus the round.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, label: usize) {
        let mut deliveries = lock(&self.deliveries);
        let topic = label / 2;
        let round = label % 2;
        match result {
            Err((error, _)) => deliveries.failure = deliveries.failure.take().or(Some(error.clone())),
            Ok(message) => {
                let ends = &mut deliveries.ends[topic];
                let partition = message.partition().max(0) as usize;
                ends.resize(ends.len().max(partition + 1), 0);
                ends[partition] = ends[partition].max(message.offset() + 1);
            }
        }
        deliveries.awaited[round] -= 1;
        if deliveries.awaited[round] == 0 {
            self.all_done.notify_all();
        }
    }
}

/// Publishes to all topics of one URL, and creates those that are missing.
struct KafkaProducer {
    client: ThreadedProducer<Context>,
    /// The most bytes that the client puts into one batch.
    batch_bytes: usize,
    admin: Admin,
    url: KafkaUrl,
    partition_by: PartitionBy,
    format: MessageFormat,
    /// Whether we add a tombstone to each delete in a compacted topic. Other formats have their own ways.
    adds_tombstones: bool,
    /// The topics in use, with their names. A topic's number is its index here.
    topics: Vec<(String, Topic)>,
    /// The number of each table's topic.
    topic_of: HashMap<TableName, usize>,
    /// How many of the topics that the URL names existed at the start.
    found: u64,
    /// All topics that the URL names and that we know to exist.
    known: HashSet<String>,
    /// Topics that came into use since `take_new_topics`.
    new_topics: Vec<String>,
    /// The round that new messages count in: 0 or 1.
    round: usize,
}

fn producer_client(
    url: &KafkaUrl,
    batch_bytes: usize,
    client_errors: &ClientErrors,
    deliveries: Deliveries,
) -> Result<ThreadedProducer<Context>> {
    let context =
        Context { client_errors: client_errors.clone(), deliveries: deliveries.into(), all_done: Condvar::new() };
    let batch_bytes = batch_bytes.to_string();
    client(url, &[&TUNING[..], &[("batch.size", &batch_bytes)]].concat(), &SAFETY, context)
}

pub(super) fn open(url: &KafkaUrl, options: &TargetOptions) -> Result<Box<dyn Producer>> {
    let client_errors = ClientErrors::default();
    let client = producer_client(url, BATCH_BYTES, &client_errors, Deliveries::default())?;
    let admin = Admin::new(url, &client_errors)?;
    let all = admin.client.inner().fetch_metadata(None, TIMEOUT).map_err(|error| client_errors.explain(error))?;
    let known: HashSet<_> =
        all.topics().iter().map(|topic| topic.name().to_owned()).filter(|name| url.names_topic(name)).collect();
    let mut producer = KafkaProducer {
        client,
        batch_bytes: BATCH_BYTES,
        admin,
        found: known.len() as u64,
        known,
        url: url.clone(),
        partition_by: options.partition_by,
        format: options.format.clone(),
        adds_tombstones: url.broker.tombstones && !options.format.is_foreign(),
        round: 0,
        new_topics: Vec::new(),
        topics: Vec::new(),
        topic_of: HashMap::default(),
    };
    if !url.is_pattern() {
        producer.topic(url.name.clone())?;
    }
    Ok(Box::new(producer))
}

fn partition_of(table: &TableName, partitions: usize) -> i32 {
    (crc32fast::hash(table.to_string().as_bytes()) as usize % partitions) as i32
}

impl KafkaProducer {
    fn explain(&self, error: KafkaError) -> Error {
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => too_large(error.to_string(), RAISE_LIMIT),
            Some(Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition) => {
                Error::lost("the topic was deleted")
            }
            Some(Code::InvalidRecord) => Error::stop(format!("Kafka: {error}"))
                .fix("a compacted topic needs keys: leave out --partition-by none"),
            _ => self.client.context().client_errors.explain(error),
        }
    }

    /// Waits until every message of the round is confirmed or has failed.
    fn await_answers(&self, round: usize) -> Result<()> {
        let context = self.client.context();
        let done = context.all_done.wait_while(lock(&context.deliveries), |deliveries| deliveries.awaited[round] > 0);
        let failure = done.unwrap_or_else(PoisonError::into_inner).failure.take();
        failure.map_or(Ok(()), |error| Err(self.explain(error)))
    }

    /// The topic's number. On its first use, this creates it if need be, and reads where its partitions end.
    fn topic(&mut self, name: String) -> Result<usize> {
        if let Some(number) = self.topics.iter().position(|(known, _)| *known == name) {
            return Ok(number);
        }
        let topic = self.admin.topic(&name)?;
        // A topic's limit is on whole batches, and a client's batch size cannot be changed.
        let fitting = topic.config.max_bytes.map(|limit| limit.saturating_sub(FRAMING_BYTES).max(1));
        if let Some(batch_bytes) = fitting.filter(|bytes| *bytes < self.batch_bytes) {
            self.confirm()?;
            let context = self.client.context();
            let deliveries = std::mem::take(&mut *lock(&context.deliveries));
            self.client = producer_client(&self.url, batch_bytes, &context.client_errors.clone(), deliveries)?;
            self.batch_bytes = batch_bytes;
        }
        self.known.extend(self.url.names_topic(&name).then(|| name.clone()));
        // An earlier run may have published part of a snapshot.
        let end = |partition: usize| match topic.created {
            true => Ok(0),
            false => watermarks(self.client.client(), &name, partition as i32).map(|(_, high)| high),
        };
        let ends = (0..topic.partitions).map(end).collect::<Result<_, _>>().map_err(|error| self.explain(error))?;
        lock(&self.client.context().deliveries).ends.push(ends);
        self.new_topics.push(name.clone());
        self.topics.push((name, topic));
        Ok(self.topics.len() - 1)
    }

    fn topic_for(&mut self, record: &Record<'_>) -> Result<usize> {
        let name = |producer: &Self| Kafka::topic(&producer.url, &producer.format, record.table, record.change.op);
        if matches!(record.change.op, Op::Ddl | Op::Transaction | Op::Heartbeat) {
            return self.topic(name(self));
        }
        if let Some(number) = self.topic_of.get(record.table) {
            return Ok(*number);
        }
        let number = self.topic(name(self))?;
        self.topic_of.insert(record.table.clone(), number);
        Ok(number)
    }

    fn publish(&mut self, number: usize, record: &Record<'_>) -> Result<()> {
        let (name, topic) = &self.topics[number];
        let context = self.client.context();
        if let Some(limit) = topic
            .config
            .max_bytes
            .filter(|limit| record.key.len() + record.value.map_or(0, <[u8]>::len) + FRAMING_BYTES > *limit)
        {
            return Err(too_large(format!("the topic {name} takes at most {limit}"), RAISE_LIMIT));
        }
        let mut message = BaseRecord::<[u8], [u8], usize>::with_opaque_to(name, number * 2 + self.round);
        message.key = Some(record.key).filter(|key| !key.is_empty());
        message.payload = record.value;
        match self.partition_by {
            PartitionBy::Table => message.partition = Some(partition_of(record.table, topic.partitions)),
            PartitionBy::None if record.value.is_none() => return Ok(()),
            PartitionBy::None => message.key = None,
            PartitionBy::Key if matches!(record.change.op, Op::Ddl | Op::Transaction) => message.partition = Some(0),
            PartitionBy::Key => {}
        }
        let after = (record.change.op == Op::Sweep)
            .then(|| serde_json::json!(lock(&context.deliveries).ends[number]).to_string());
        let header = after.as_deref().map(|after| (AFTER_HEADER, after.as_bytes())).or(record.header);
        message.headers = header.map(|(key, value)| OwnedHeaders::new().insert(Header { key, value: Some(value) }));
        lock(&context.deliveries).awaited[self.round] += 1;
        loop {
            match self.client.send(message) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), refused)) => message = refused,
                Err((error, _)) => return Err(self.explain(error)),
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Producer for KafkaProducer {
    fn send(&mut self, record: &Record<'_>) -> Result<()> {
        let number = self.topic_for(record)?;
        self.publish(number, record)?;
        let is_compacted = self.topics[number].1.config.delete_retention_ms.is_some();
        match record.value.filter(|_| record.change.op == Op::Delete && is_compacted && self.adds_tombstones) {
            Some(delete) => {
                self.publish(number, &Record { value: None, header: Some((DELETE_HEADER, delete)), ..*record })
            }
            None => Ok(()),
        }
    }

    fn confirm(&mut self) -> Result<()> {
        self.await_answers(0).and_then(|()| self.await_answers(1))
    }

    fn confirm_earlier(&mut self) -> Result<()> {
        self.round = 1 - self.round;
        self.await_answers(self.round)
    }

    fn take_new_topics(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_topics)
    }

    fn topic_count(&self) -> TopicCount {
        TopicCount { found: self.found, known: self.known.len() as u64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_keep_their_topics_partitions_and_headers() {
        assert_eq!(super::super::topic_safe("a b$é.c-d"), "a_b__.c-d");
        assert_eq!(partition_of(&TableName::new("shop", "orders"), 1000), 571);
        assert!(TUNING.contains(&("partitioner", "murmur2_random")));
        assert_eq!(AFTER_HEADER, "rowtide-after");
    }
}
