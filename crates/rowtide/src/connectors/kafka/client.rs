//! Sets up librdkafka's clients, and explains their errors.

use super::KafkaUrl;
use crate::api::url::host_list;
use crate::util::{Worker, lock};
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};
use rowtide_core::{Error, Result};
use rowtide_net::SslMode;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client's error is taken to explain failures. One that still holds is reported again within this.
const ERROR_LIFETIME: Duration = Duration::from_secs(60);
/// How long a new or moved partition may take to get a leader.
pub(super) const LEADER_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const LEADER_POLL: Duration = Duration::from_millis(50);
/// Only a refresh finds new topics, and stops requests from going to a broker that has died.
pub(super) const METADATA_REFRESH: (&str, &str) = ("topic.metadata.refresh.interval.ms", "5000");
/// A sweep's header. It lists, for each partition, the offset below which the snapshot's rows lie.
pub(super) const AFTER_HEADER: &str = "rowtide-after";

/// Keeps the last error that librdkafka has reported, which says more than the timeout that follows from it.
#[derive(Clone, Default)]
pub(super) struct ClientErrors(Arc<Mutex<Option<Reported>>>);

/// An error that librdkafka has reported outside any call.
#[derive(Clone)]
struct Reported {
    when: Instant,
    code: Code,
    reason: String,
}

impl ClientContext for ClientErrors {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        log::debug!("Kafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // A connection that is cut during the login is reported as a failed login too.
        let is_cut = ["transport failure", "Disconnected", "Timed out"].iter().any(|words| reason.contains(words));
        let code = match error.rdkafka_error_code() {
            Some(Code::Authentication | Code::SSL) if is_cut => Code::BrokerTransportFailure,
            code => code.unwrap_or(Code::Unknown),
        };
        // The first says less than the error before it. The others are answers, which the calls get too.
        let is_noise = [Code::AllBrokersDown, Code::PartitionEOF, Code::UnknownTopicOrPartition].contains(&code);
        let mut last = lock(&self.0);
        if !is_noise && last.as_ref().is_none_or(|last| last.when.elapsed() > TIMEOUT) {
            log::warn!("Kafka: {reason}");
            *last = Some(Reported { when: Instant::now(), code, reason: reason.to_owned() });
        }
    }
}

impl ConsumerContext for ClientErrors {}

impl ClientErrors {
    /// Like `explain`, but first polls the consumer, as only that brings its errors here.
    pub fn explain_for<C: ConsumerContext>(&self, consumer: &BaseConsumer<C>, error: KafkaError) -> Error {
        (0..20).for_each(|_| drop(consumer.poll(Duration::ZERO)));
        self.explain(error)
    }

    /// Adds the last reported error, and decides whether to try again.
    pub fn explain(&self, error: KafkaError) -> Error {
        let reported = lock(&self.0).clone().filter(|last| last.when.elapsed() < ERROR_LIFETIME);
        let last_code = reported.as_ref().map(|last| last.code);
        // A consumer gets the same error once more, without the reason that shows it to be a cut.
        let is_cut = |code: &Code| {
            matches!(code, Code::Authentication | Code::SSL) && last_code == Some(Code::BrokerTransportFailure)
        };
        let codes = [error.rdkafka_error_code().filter(|code| !is_cut(code)), last_code];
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
        let cause = format!(
            "Kafka: {}",
            reported.map_or(error.to_string(), |Reported { reason, .. }| format!("{error}: {reason}"))
        );
        match codes.iter().flatten().any(is_refusal) {
            true => Error::setup(cause)
                .fix("check the user, the password and the TLS options in the URL, and the user's rights"),
            false => Error::retry(cause)
                .fix("check that the broker runs, its host and port, and whether it needs TLS or a password"),
        }
    }
}

/// Holds a client, and waits only so long for it to close. Its own wait has no limit.
pub(super) struct Closing<T: Send + 'static>(Option<T>);

impl<T: Send> Closing<T> {
    pub fn new(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send> std::ops::Deref for Closing<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl<T: Send> Drop for Closing<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        drop(Worker::start(TIMEOUT, move || drop(client)));
    }
}

/// The settings that follow from the URL's hosts, login and TLS options.
fn connection_config(url: &KafkaUrl) -> ClientConfig {
    let mut config = ClientConfig::new();
    let tls = &url.tls;
    let path = |path: &std::path::Path| path.display().to_string();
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
    config
}

/// Builds any kind of client. The URL's options override `tuning`, but not `safety`.
pub(super) fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(
    url: &KafkaUrl,
    tuning: &[(&str, &str)],
    safety: &[(&str, &str)],
    context: C,
) -> Result<T> {
    let mut config = connection_config(url);
    let owned = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect::<Vec<_>>()
    };
    config.extend(owned(tuning));
    config.extend(url.broker.client.clone());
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

/// Checks that the brokers answer, and accept the login.
pub(super) fn probe(url: &KafkaUrl) -> Result<()> {
    let client_errors = ClientErrors::default();
    let consumer: BaseConsumer<ClientErrors> = client(url, &[], &[], client_errors.clone())?;
    consumer.fetch_metadata(None, TIMEOUT).map(drop).map_err(|error| client_errors.explain_for(&consumer, error))
}

/// Zero if there is no such topic. Fails if this user may not see it.
pub(super) fn partition_count<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    client_errors: &ClientErrors,
) -> Result<usize> {
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT).map_err(|error| client_errors.explain(error))?;
    match metadata.topics().first() {
        Some(found) if found.error().map(Code::from) == Some(Code::TopicAuthorizationFailed) => {
            Err(Error::setup(format!("this user has no grant on the topic {topic}"))
                .fix("grant it READ there for a consumer, and WRITE and CREATE for a capture"))
        }
        found => Ok(found.map_or(0, |topic| topic.partitions().len())),
    }
}

/// A partition's first offset, and the one past its last. It has no leader for a while after it is made or moved.
pub(super) fn watermarks<C: ClientContext>(client: &Client<C>, topic: &str, partition: i32) -> KafkaResult<(i64, i64)> {
    let started = Instant::now();
    loop {
        match client.fetch_watermarks(topic, partition, TIMEOUT) {
            Err(_) if started.elapsed() < LEADER_TIMEOUT => std::thread::sleep(LEADER_POLL),
            outcome => return outcome,
        }
    }
}
