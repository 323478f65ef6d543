//! Keeps heartbeats in a small topic of their own, which consumers read without a group.

use super::KafkaUrl;
use super::admin::Admin;
use super::client::{ClientErrors, METADATA_REFRESH, TIMEOUT, client, partition_count};
use super::group::{Member, Partition, progress};
use crate::queue::{HeartbeatReader, HeartbeatWriter, KEPT_HEARTBEATS};
use crate::util::text::short_hash;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{Message, Offset, TopicPartitionList};
use rowtide_core::Result;
use std::collections::BTreeMap;
use std::time::Duration;

/// Compaction keeps the last one, however old it is.
const SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("segment.ms", "14400000")];

/// No URL's pattern stands for a name with two underscores.
fn topic_of(url: &KafkaUrl) -> String {
    format!("__rowtide-heartbeats-{}", short_hash(&url.name))
}

impl ProducerContext for ClientErrors {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            rdkafka::ClientContext::error(self, error.clone(), &format!("a heartbeat is lost: {error}"));
        }
    }
}

pub(super) struct Writer {
    client: BaseProducer<ClientErrors>,
    topic: String,
}

impl Writer {
    pub fn open(url: &KafkaUrl) -> Result<Self> {
        let topic = topic_of(url);
        let client_errors = ClientErrors::default();
        Admin::new(url, &client_errors)?.ensure(&topic, 1, &[&SETTINGS])?;
        let safety = [("message.timeout.ms", "5000"), ("allow.auto.create.topics", "false")];
        Ok(Self { client: client(url, &[("linger.ms", "0")], &safety, client_errors)?, topic })
    }
}

impl HeartbeatWriter for Writer {
    fn write(&mut self, heartbeat: &[u8]) -> Result<()> {
        let record = BaseRecord::to(&self.topic).partition(0).key("heartbeat").payload(heartbeat);
        let sent = self.client.send(record).map_err(|(error, _)| error).and_then(|()| self.client.flush(TIMEOUT));
        sent.map_err(|error| self.client.context().explain(error))
    }
}

pub(super) struct Reader {
    url: KafkaUrl,
    /// It has the group's name, to ask for its commits, and never joins.
    client: BaseConsumer<Member>,
    is_assigned: bool,
    /// Where the partitions ended that the group has yet to apply.
    backlog: Option<BTreeMap<Partition, i64>>,
}

impl Reader {
    pub fn open(url: &KafkaUrl, group: &str) -> Result<Self> {
        let safety = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
            ("enable.partition.eof", "true"),
        ];
        let client = client(url, &[METADATA_REFRESH], &safety, Member::new(ClientErrors::default(), true))?;
        Ok(Self { url: url.clone(), client, is_assigned: false, backlog: None })
    }

    fn explain(&self, error: KafkaError) -> rowtide_core::Error {
        self.client.context().client_errors.explain(error)
    }

    /// Where each partition of the URL's topics ends.
    fn ends(&self) -> Result<BTreeMap<Partition, i64>, KafkaError> {
        let all = self.client.fetch_metadata(None, TIMEOUT)?;
        let topics: Vec<_> = all.topics().iter().filter(|topic| self.url.names_topic(topic.name())).collect();
        self.client.context().learn_ids(&self.client, &topics.iter().map(|topic| topic.name()).collect::<Vec<_>>())?;
        let mut asked = TopicPartitionList::new();
        for topic in topics {
            topic
                .partitions()
                .iter()
                .try_for_each(|partition| asked.add_partition_offset(topic.name(), partition.id(), Offset::End))?;
        }
        let found = if asked.count() == 0 { asked } else { self.client.offsets_for_times(asked, TIMEOUT)? };
        let end = |found: rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            found
                .error()
                .map(|()| ((found.topic().to_owned(), found.partition()), found.offset().to_raw().unwrap_or(0)))
        };
        found.elements().into_iter().map(end).collect()
    }
}

impl HeartbeatReader for Reader {
    fn read(&mut self) -> Result<Vec<Vec<u8>>> {
        // The first read waits for the topic's end, and later ones take what has come.
        let mut wait = Duration::ZERO;
        if !self.is_assigned {
            let topic = topic_of(&self.url);
            if partition_count(self.client.client(), &topic, &self.client.context().client_errors)? == 0 {
                return Ok(Vec::new());
            }
            let mut start = TopicPartitionList::new();
            let added = start.add_partition_offset(&topic, 0, Offset::OffsetTail(KEPT_HEARTBEATS.into()));
            added.and_then(|()| self.client.assign(&start)).map_err(|error| self.explain(error))?;
            self.is_assigned = true;
            wait = TIMEOUT;
        }
        let mut bodies = Vec::new();
        while let Some(polled) = self.client.poll(wait) {
            match polled {
                Ok(message) => bodies.extend(message.payload().map(<[u8]>::to_vec)),
                Err(KafkaError::PartitionEOF(_)) => wait = Duration::ZERO,
                Err(error) => return Err(self.explain(error)),
            }
        }
        Ok(bodies)
    }

    fn has_applied_backlog(&mut self) -> Result<bool> {
        let mut backlog = self.backlog.take().map_or_else(|| self.ends(), Ok).map_err(|error| self.explain(error))?;
        let progress = progress(&self.client, backlog.keys()).map_err(|error| self.explain(error))?;
        backlog.retain(|partition, end| progress.get(partition).map_or(0, |known| known.committed) < *end);
        self.backlog = Some(backlog).filter(|left| !left.is_empty());
        Ok(self.backlog.is_none())
    }
}
