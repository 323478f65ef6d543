//! Creates topics, and finds out what they are like.

use super::KafkaUrl;
use super::client::{ClientErrors, LEADER_POLL, LEADER_TIMEOUT, TIMEOUT, client};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use rowtide_core::{Error, Fault, Result};
use std::time::Instant;

const TOPIC_MESSAGE_BYTES: &str = "67108864";

/// What a topic is like, once it exists.
pub(super) struct Topic {
    pub partitions: usize,
    /// The topic's `max.message.bytes`. `None` if we may not ask.
    pub max_bytes: Option<usize>,
    /// Whether this very call has created it.
    pub created: bool,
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

    fn partitions_of(&self, topic: &str) -> Result<usize> {
        let metadata = self
            .client
            .inner()
            .fetch_metadata(Some(topic), TIMEOUT)
            .map_err(|error| self.client_errors.explain(error))?;
        Ok(metadata.topics().first().map_or(0, |topic| topic.partitions().len()))
    }

    /// False if another process has got there first.
    fn create(&self, name: &str, options: &AdminOptions) -> Result<bool> {
        let replicas = TopicReplication::Fixed(self.replicas.map_or(-1, i32::from));
        let topic = NewTopic::new(name, self.partitions.into(), replicas).set("max.message.bytes", TOPIC_MESSAGE_BYTES);
        let outcomes = pollster::block_on(self.client.create_topics([&topic], options));
        match outcomes.map_err(|error| self.client_errors.explain(error))?.pop() {
            Some(Err((_, Code::TopicAlreadyExists))) => Ok(false),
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
            _ => {
                log::info!("created the topic {name}");
                Ok(true)
            }
        }
    }

    /// Creates the topic if it is missing.
    pub fn topic(&self, name: &str) -> Result<Topic> {
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let started = Instant::now();
        let created = self.partitions_of(name)? == 0 && self.create(name, &options)?;
        let partitions = loop {
            match self.partitions_of(name)? {
                0 if started.elapsed() > LEADER_TIMEOUT => {
                    return Err(Error::retry(format!("the topic {name} has no partitions yet")));
                }
                0 => std::thread::sleep(LEADER_POLL),
                count => break count,
            }
        };
        let described = pollster::block_on(self.client.describe_configs([&ResourceSpecifier::Topic(name)], &options));
        let max_bytes =
            described.ok().and_then(|mut all| all.pop()?.ok()?.get("max.message.bytes")?.value.as_ref()?.parse().ok());
        Ok(Topic { partitions, max_bytes, created })
    }
}
