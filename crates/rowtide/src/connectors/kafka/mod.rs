//! Kafka, through librdkafka, which reconnects and retries by itself.

mod admin;
mod client;
mod compaction;
mod consumer;
mod damage;
mod grants;
mod group;
mod heartbeats;
mod loss_detector;
mod producer;
mod topic_ids;

use crate::api::url::Url;
use crate::api::{Address, Connector, Endpoint, Gathering, MessageFormat, Parsed, TargetOptions};
use crate::queue::{
    Broker, Consumer, ConsumerOptions, HeartbeatReader, HeartbeatWriter, LossDetector, Producer, QueueUrl,
    check_plain_name,
};
use rowtide_core::{Error, Op, Result, TableName};
use rowtide_net::SslMode;
use std::collections::BTreeMap;
use std::sync::Arc;
use wildmatch::WildMatch;

pub(super) const CONNECTOR: Connector = Connector::both("kafka://", parse);

const DEFAULT_PARTITIONS: u16 = 6;
const MAX_TOPIC_BYTES: usize = 249;

/// A `kafka://` URL. Its name may hold `{database}` and `{table}`, for a topic for each table.
type KafkaUrl = QueueUrl<Kafka>;

/// The options that only Kafka's URLs have.
#[derive(Clone)]
struct Kafka {
    /// For topics that are created.
    partitions: u16,
    replicas: Option<u16>,
    /// Whether a delete in a compacted topic is followed by a tombstone.
    tombstones: bool,
    /// The options with a dot, which go to librdkafka.
    client: BTreeMap<String, String>,
}

fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    let take_own = |url: &mut Url| {
        Ok(Kafka {
            partitions: url.take_count("partitions")?.unwrap_or(DEFAULT_PARTITIONS),
            replicas: url.take_count("replicas")?,
            tombstones: url
                .take("tombstones")
                .map_or(Ok(true), |text| text.to_lowercase().parse())
                .map_err(|_| Error::setup("tombstones must be true or false").fix("write it like ?tombstones=false"))?,
            client: url.options.extract_if(.., |name, _| name.contains('.')).collect(),
        })
    };
    Some(Url::parse(address.under(&["kafka"])?, 9092).and_then(|url| {
        let url = QueueUrl::new(url, SslMode::Disabled, "group", take_own)?;
        check_plain_name(&url.topic_of("a", "a"), MAX_TOPIC_BYTES, "the URL names no valid topic")?;
        Ok(Arc::new(url) as _)
    }))
}

/// A name as it may stand in a topic's.
fn topic_safe(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && !"._-".contains(character), "_")
}

impl KafkaUrl {
    /// The topic with these texts in the places of `{database}` and `{table}`.
    fn topic_of(&self, database: &str, table: &str) -> String {
        self.name.replace("{database}", database).replace("{table}", table)
    }

    /// The topic of this table.
    fn topic_for(&self, database: &str, table: &str) -> String {
        self.topic_of(&topic_safe(database), &topic_safe(table))
    }

    /// Whether it stands for many topics.
    fn is_pattern(&self) -> bool {
        self.name.contains('{')
    }

    /// Whether this is one of the topics that it names. Those with two underscores are Kafka's own.
    fn names_topic(&self, topic: &str) -> bool {
        WildMatch::new(&self.topic_of("*", "*")).matches(topic) && !topic.starts_with("__")
    }
}

impl Broker for Kafka {
    const SCHEME: &'static str = "kafka";
    const HAS_PARTITIONS: bool = true;
    /// Compaction drops messages with every right.
    const IS_NUMBERED: bool = false;
    /// With less in flight, the client and the broker take turns.
    const GATHERING: Gathering = Gathering { bytes: 3 << 20, ..Gathering::PROMPT };

    fn mixes_keys(url: &KafkaUrl) -> bool {
        !url.name.contains("{table}")
    }

    fn matches_by_pattern(source: &KafkaUrl, output: &KafkaUrl) -> bool {
        source.is_pattern() && source.names_topic(&output.topic_of("a", "a"))
    }

    fn topic(url: &KafkaUrl, format: &MessageFormat, table: &TableName, op: Op) -> String {
        format.own_topic(op).map_or_else(|| url.topic_for(&table.database, &table.table), |name| topic_safe(&name))
    }

    fn probe(url: &KafkaUrl) -> Result<()> {
        client::probe(url)
    }

    fn producer(url: &KafkaUrl, options: &TargetOptions) -> Result<Box<dyn Producer>> {
        producer::open(url, options)
    }

    fn consumer(url: &KafkaUrl, options: ConsumerOptions<'_>) -> Result<Option<Box<dyn Consumer>>> {
        consumer::open(url, options)
    }

    fn loss_detector(url: &KafkaUrl) -> Result<Option<Box<dyn LossDetector>>> {
        loss_detector::open(url).map(Some)
    }

    fn heartbeat_writer(url: &KafkaUrl) -> Result<Box<dyn HeartbeatWriter>> {
        Ok(Box::new(heartbeats::Writer::open(url)?))
    }

    fn heartbeat_reader(url: &KafkaUrl, group: &str) -> Result<Box<dyn HeartbeatReader>> {
        Ok(Box::new(heartbeats::Reader::open(url, group)?))
    }
}
