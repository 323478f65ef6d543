//! Creates topics, and finds out what they are like.

use super::KafkaUrl;
use super::client::{ClientErrors, LEADER_POLL, LEADER_TIMEOUT, TIMEOUT, client, partition_count};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use rowtide_core::{Error, Fault, Result};
use std::time::Instant;

type TopicSettings = [(&'static str, &'static str)];

const NO_SETTINGS: &TopicSettings = &[];
/// Hosted brokers allow 8 MB or so.
const MESSAGE_SIZES: [&TopicSettings; 2] = [&[("max.message.bytes", "67108864")], &[("max.message.bytes", "8388608")]];

/// What a topic is like, once it exists.
pub(super) struct Topic {
    pub partitions: usize,
    pub config: TopicConfig,
    /// Whether this very call has created it.
    pub created: bool,
}

/// A topic's settings. All are `None` if we may not ask.
pub(super) struct TopicConfig {
    /// Its `max.message.bytes`.
    pub max_bytes: Option<usize>,
    /// For how long it keeps a tombstone. `None` unless it is compacted.
    pub delete_retention_ms: Option<u64>,
}

/// An admin client, with the settings for the topics that it creates.
pub(super) struct Admin {
    pub client: AdminClient<ClientErrors>,
    client_errors: ClientErrors,
    partitions: u16,
    replicas: Option<u16>,
}

impl Admin {
    /// `client_errors` come from a client that is polled, as this one is not.
    pub fn new(url: &KafkaUrl, client_errors: &ClientErrors) -> Result<Self> {
        let client = client(url, &[], &[("allow.auto.create.topics", "false")], ClientErrors::default())?;
        Ok(Self {
            client,
            client_errors: client_errors.clone(),
            partitions: url.broker.partitions,
            replicas: url.broker.replicas,
        })
    }

    /// False if another process has got there first. A broker's policy may refuse settings, so each is tried in turn.
    fn create(&self, name: &str, partitions: u16, choices: &[&TopicSettings]) -> Result<bool> {
        let replicas = TopicReplication::Fixed(self.replicas.map_or(-1, i32::from));
        let (settings, others) = choices.split_first().unwrap_or((&NO_SETTINGS, &[]));
        let topic = NewTopic { config: settings.to_vec(), ..NewTopic::new(name, partitions.into(), replicas) };
        let outcomes = pollster::block_on(self.client.create_topics([&topic], &options()));
        match outcomes.map_err(|error| self.client_errors.explain(error))?.pop() {
            Some(Err((_, Code::TopicAlreadyExists))) => Ok(false),
            Some(Err((_, Code::PolicyViolation | Code::InvalidConfig))) if !choices.is_empty() => {
                self.create(name, partitions, others)
            }
            Some(Err((_, code))) => {
                let passing = [
                    Code::RequestTimedOut,
                    Code::NotController,
                    Code::BrokerNotAvailable,
                    Code::ThrottlingQuotaExceeded,
                ];
                let fault = if passing.contains(&code) { Fault::Retry } else { Fault::Setup };
                Err(Error::new(fault, format!("cannot create the topic {name}: {code}"))
                    .fix("create it, or let this user do so"))
            }
            _ => Ok(true),
        }
    }

    /// Creates the topic if it is missing. Gives the count of its partitions, and whether this call has created it.
    pub fn ensure(&self, name: &str, partitions: u16, choices: &[&TopicSettings]) -> Result<(usize, bool)> {
        let count = || partition_count(self.client.inner(), name, &self.client_errors);
        let started = Instant::now();
        let created = count()? == 0 && self.create(name, partitions, choices)?;
        loop {
            match count()? {
                0 if started.elapsed() > LEADER_TIMEOUT => {
                    return Err(Error::retry(format!("the topic {name} has no partitions yet")));
                }
                0 => std::thread::sleep(LEADER_POLL),
                count => return Ok((count, created)),
            }
        }
    }

    /// The same for a topic of messages.
    pub fn topic(&self, name: &str) -> Result<Topic> {
        let (partitions, created) = self.ensure(name, self.partitions, &MESSAGE_SIZES)?;
        if created {
            log::info!("created the topic {name}");
        }
        Ok(Topic { partitions, created, config: self.config(name) })
    }

    pub fn config(&self, name: &str) -> TopicConfig {
        let described = pollster::block_on(self.client.describe_configs([&ResourceSpecifier::Topic(name)], &options()));
        let described = described.ok().and_then(|mut all| all.pop()?.ok());
        let value = |name: &str| described.as_ref()?.get(name)?.value.as_deref();
        let is_compacted = value("cleanup.policy").is_some_and(|policy| policy.contains("compact"));
        TopicConfig {
            max_bytes: value("max.message.bytes").and_then(|text| text.parse().ok()),
            delete_retention_ms: value("delete.retention.ms")
                .and_then(|text| text.parse().ok())
                .filter(|_| is_compacted),
        }
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT))
}
