//! The URLs of Kafka, RabbitMQ, NSQ and Canal.

use super::format::time_zone;
use super::url::{Url, host_list};
use jiff::tz::TimeZone;
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode, TlsOptions};
use std::collections::BTreeMap;
use std::fmt;

const DEFAULT_PARTITIONS: u16 = 6;
const DEFAULT_PREFETCH: u16 = 2000;

#[derive(Clone, PartialEq)]
pub struct QueueUrl {
    pub hosts: Vec<Host>,
    pub user: Option<String>,
    pub password: String,
    pub tls: TlsOptions,
    /// The topic, or RabbitMQ's virtual host.
    pub name: String,
    /// What consumers share: Kafka's group, RabbitMQ's queue or NSQ's channel.
    pub group: Option<String>,
    pub broker: Broker,
}

#[derive(Clone, PartialEq)]
pub enum Broker {
    Kafka { partitions: u16, replicas: Option<u16>, client: BTreeMap<String, String> },
    RabbitMq { exchange: Option<String>, prefetch: u16 },
    Nsq { http_port: Option<u16> },
}

impl QueueUrl {
    /// `None` if the scheme is no queue's.
    pub(super) fn parse(scheme: &str, rest: &str) -> Option<Result<Self>> {
        let (port, group_option) = match scheme {
            "kafka" => (9092, "group"),
            "amqp" => (5672, "queue"),
            "amqps" => (5671, "queue"),
            "nsq" => (4150, "channel"),
            _ => return None,
        };
        Some(Url::parse(rest, port).and_then(|url| Self::new(scheme, url, group_option)))
    }

    fn new(scheme: &str, mut url: Url, group_option: &'static str) -> Result<Self> {
        let tls = url.take_tls(if scheme == "amqps" { SslMode::VerifyIdentity } else { SslMode::Disabled })?;
        let broker = match scheme {
            "kafka" => Broker::Kafka {
                partitions: url.take_count("partitions")?.unwrap_or(DEFAULT_PARTITIONS),
                replicas: url.take_count("replicas")?,
                client: url.options.extract_if(.., |name, _| name.contains('.')).collect(),
            },
            "nsq" => Broker::Nsq { http_port: url.take_count("http-port")? },
            _ => Broker::RabbitMq {
                exchange: url.take("exchange"),
                prefetch: url.take_count("prefetch")?.unwrap_or(DEFAULT_PREFETCH),
            },
        };
        let group = url.take(group_option);
        url.finish()?;
        let queue =
            Self { hosts: url.hosts, user: url.user, password: url.password, tls, name: url.path, group, broker };
        queue.check().map(|()| queue)
    }

    fn check(&self) -> Result<()> {
        let is_name = |name: &str, most: usize| {
            (1..=most).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let refuse = |cause: &str, fix: &str| Err(Error::setup(cause).fix(fix));
        let plain = "use letters, digits, dots, _ and -, and write it after the host, like /shop";
        match &self.broker {
            _ if self.tls.mode == SslMode::Preferred => {
                refuse("a broker cannot offer TLS as a choice", "use another ssl-mode")
            }
            Broker::Kafka { .. } if !is_name(&self.topic_of("a", "a"), 249) => {
                refuse("the URL names no valid topic", plain)
            }
            Broker::Nsq { .. } if !self.group.iter().chain([&self.name]).all(|name| is_name(name, 64)) => {
                refuse("the URL's topic or channel is missing or not valid", plain)
            }
            Broker::RabbitMq { exchange: None, .. } if self.group.is_none() => {
                refuse("the URL names neither a queue nor an exchange", "add ?queue=NAME or ?exchange=NAME")
            }
            Broker::RabbitMq { exchange, .. } if self.group.iter().chain(exchange).any(|name| name.len() > 255) => {
                refuse("the name of the queue or the exchange is longer than 255 bytes", "shorten it")
            }
            _ => Ok(()),
        }
    }

    /// Kafka's topic with these texts in the places of `{database}` and `{table}`.
    pub fn topic_of(&self, database: &str, table: &str) -> String {
        self.name.replace("{database}", database).replace("{table}", table)
    }

    /// Whether this is one of the topics that it names. Those with two underscores are Kafka's own.
    pub fn names_topic(&self, topic: &str) -> bool {
        wildmatch::WildMatch::new(&self.topic_of("*", "*")).matches(topic) && !topic.starts_with("__")
    }
}

/// Never shows a user or a password.
impl fmt::Display for QueueUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hosts, name) = (host_list(&self.hosts), &self.name);
        match &self.broker {
            Broker::Kafka { .. } => write!(f, "kafka://{hosts}/{name}"),
            Broker::Nsq { .. } => write!(f, "nsq://{hosts}/{name}"),
            Broker::RabbitMq { exchange: Some(exchange), .. } => write!(f, "amqp://{hosts}/{name}?exchange={exchange}"),
            Broker::RabbitMq { .. } => {
                write!(f, "amqp://{hosts}/{name}?queue={}", self.group.as_deref().unwrap_or_default())
            }
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct CanalUrl {
    pub hosts: Vec<Host>,
    pub user: String,
    pub password: String,
    pub destination: String,
    pub client_id: u16,
    /// The zone in which the Canal server prints a TIMESTAMP. It does not say.
    pub zone: Option<TimeZone>,
}

impl CanalUrl {
    pub(super) fn parse(rest: &str) -> Result<Self> {
        const USUAL_CLIENT_ID: u16 = 1001;
        let mut url = Url::parse(rest, 11111)?;
        let (zone, client_id) =
            (url.take("timezone").as_deref().map(time_zone).transpose()?, url.take_count("client-id")?);
        url.finish()?;
        if url.path.is_empty() {
            return Err(Error::setup("the URL names no destination").fix("add it after the host, like /example"));
        }
        let (user, client_id) = (url.user.unwrap_or_default(), client_id.unwrap_or(USUAL_CLIENT_ID));
        Ok(Self { hosts: url.hosts, user, password: url.password, destination: url.path, client_id, zone })
    }
}
