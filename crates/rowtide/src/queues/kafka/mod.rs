//! Kafka, through librdkafka, which reconnects and retries by itself.

mod consumer;
mod group;
mod loss_detector;
mod producer;
mod topic_ids;

pub use consumer::consumer;
pub use loss_detector::loss_detector;
pub use producer::producer;

use crate::lock;
use crate::settings::{Broker, QueueUrl, host_list};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};
use rowtide_core::{Error, Fault, Result};
use rowtide_net::SslMode;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(10);
/// One that still holds has been made again by then.
const COMPLAINT_LIFE: Duration = Duration::from_secs(60);
const LEADER_TIMEOUT: Duration = Duration::from_secs(30);
const LEADER_POLL: Duration = Duration::from_millis(50);
/// New topics are found by this. And until it, questions go on being put to a broker that has died.
const METADATA_REFRESH: (&str, &str) = ("topic.metadata.refresh.interval.ms", "5000");
const TOPIC_MESSAGE_BYTES: &str = "67108864";
/// On a sweep: for each partition, the offset below which its copy's rows lie.
const AFTER_HEADER: &str = "rowtide-after";

/// Keeps the client's last complaint, which says more than the timeout that follows from it.
#[derive(Clone, Default)]
struct ClientErrors(Arc<Mutex<Option<(Instant, Code, String)>>>);

impl ClientContext for ClientErrors {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        log::debug!("Kafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let (code, mut last) = (error.rdkafka_error_code().unwrap_or(Code::Unknown), lock(&self.0));
        if code != Code::AllBrokersDown && last.as_ref().is_none_or(|(when, ..)| when.elapsed() > TIMEOUT) {
            log::warn!("Kafka: {reason}");
            *last = Some((Instant::now(), code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for ClientErrors {}

impl ClientErrors {
    /// For a consumer that has not been polled yet, which is how complaints reach its context.
    fn explain_for<C: ConsumerContext>(&self, consumer: &BaseConsumer<C>, error: KafkaError) -> Error {
        (0..20).for_each(|_| drop(consumer.poll(Duration::ZERO)));
        self.explain(error)
    }

    fn explain(&self, error: KafkaError) -> Error {
        let complaint = lock(&self.0).clone().filter(|(when, ..)| when.elapsed() < COMPLAINT_LIFE);
        let codes = [error.rdkafka_error_code(), complaint.as_ref().map(|(_, code, _)| *code)];
        let is_refusal = |code: &Code| {
            matches!(
                code,
                Code::Authentication
                    | Code::SSL
                    | Code::TopicAuthorizationFailed
                    | Code::GroupAuthorizationFailed
                    | Code::ClusterAuthorizationFailed
            )
        };
        let cause =
            format!("Kafka: {}", complaint.map_or(error.to_string(), |(.., reason)| format!("{error}: {reason}")));
        match codes.iter().flatten().any(is_refusal) {
            true => Error::setup(cause)
                .fix("check the user, the password and the TLS options in the URL, and the user's rights"),
            false => Error::retry(cause)
                .fix("check that the broker runs, its host and port, and whether it needs TLS or a password"),
        }
    }
}

/// The URL's options override `tuning`, but not `safety`.
fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(
    url: &QueueUrl,
    tuning: &[(&str, &str)],
    safety: &[(&str, &str)],
    context: C,
) -> Result<T> {
    let mut config = ClientConfig::new();
    let (tls, path) = (&url.tls, |path: &std::path::Path| path.display().to_string());
    let protocol = format!(
        "{}{}",
        if url.user.is_some() { "sasl_" } else { "" },
        if tls.mode > SslMode::Disabled { "ssl" } else { "plaintext" }
    );
    config
        .set("bootstrap.servers", host_list(&url.hosts))
        .set("security.protocol", protocol)
        .set("client.id", "rowtide");
    config
        .set("reconnect.backoff.max.ms", "1000")
        .set("enable.ssl.certificate.verification", (tls.mode >= SslMode::VerifyCa).to_string());
    config.set(
        "ssl.endpoint.identification.algorithm",
        if tls.mode == SslMode::VerifyIdentity { "https" } else { "none" },
    );
    if let Some(user) = &url.user {
        config.set("sasl.mechanism", "PLAIN").set("sasl.username", user).set("sasl.password", &url.password);
    }
    if let Some(ca) = &tls.ca {
        config.set("ssl.ca.location", path(ca));
    }
    if let Some((certificate, key)) = &tls.identity {
        config.set("ssl.certificate.location", path(certificate)).set("ssl.key.location", path(key));
    }
    let owned = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect::<Vec<_>>()
    };
    config.extend(owned(tuning));
    if let Broker::Kafka { client, .. } = &url.broker {
        config.extend(client.clone());
    }
    config.extend(owned(safety));
    config.create_with_context(context).map_err(|error| {
        // The error's own text would show the value.
        let cause = if let KafkaError::ClientConfig(_, _, name, _) = &error {
            format!("the option {name} is unknown, or its value is not valid")
        } else {
            error.to_string()
        };
        Error::setup(format!("Kafka's client: {cause}")).fix("mend the URL; options with a dot are those of librdkafka")
    })
}

pub fn probe(url: &QueueUrl) -> Result<()> {
    let client_errors = ClientErrors::default();
    let asker: BaseConsumer<ClientErrors> = client(url, &[], &[], client_errors.clone())?;
    asker.fetch_metadata(None, TIMEOUT).map(drop).map_err(|error| client_errors.explain_for(&asker, error))
}

/// A partition's first offset, and the one past its last. It has no leader for a while after it is made or moved.
fn watermarks<C: ClientContext>(client: &Client<C>, topic: &str, partition: i32) -> KafkaResult<(i64, i64)> {
    let started = Instant::now();
    loop {
        match client.fetch_watermarks(topic, partition, TIMEOUT) {
            Err(_) if started.elapsed() < LEADER_TIMEOUT => std::thread::sleep(LEADER_POLL),
            outcome => return outcome,
        }
    }
}

/// What a topic is like, once it exists.
struct Topic {
    partitions: usize,
    /// `None` if we may not ask.
    max_bytes: Option<usize>,
    created: bool,
}

struct Admin {
    client: AdminClient<ClientErrors>,
    client_errors: ClientErrors,
    partitions: u16,
    replicas: Option<u16>,
}

impl Admin {
    /// `client_errors` come from a client that is polled, as this one is not.
    fn new(url: &QueueUrl, client_errors: &ClientErrors) -> Result<Self> {
        let (partitions, replicas) = if let Broker::Kafka { partitions, replicas, .. } = url.broker {
            (partitions, replicas)
        } else {
            (1, None)
        };
        let client = client(url, &[], &[("allow.auto.create.topics", "false")], ClientErrors::default())?;
        Ok(Self { client, client_errors: client_errors.clone(), partitions, replicas })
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
    fn topic(&self, name: &str) -> Result<Topic> {
        let (options, started) = (AdminOptions::new().request_timeout(Some(TIMEOUT)), Instant::now());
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
