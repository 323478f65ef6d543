//! RabbitMQ, through lapin.

mod arguments;
mod consumer;
mod heartbeats;
mod link;
mod producer;

use crate::api::url::Url;
use crate::api::{Address, Connector, Endpoint, Parsed, TargetOptions};
use crate::queue::{
    Broker, Consumer, ConsumerOptions, HeartbeatReader, HeartbeatWriter, LossDetector, Producer, QueueUrl,
};
use rowtide_core::{Error, Result};
use rowtide_net::SslMode;
use std::sync::Arc;

pub(super) const CONNECTOR: Connector = Connector::both("amqp://", parse);

const DEFAULT_PREFETCH: u16 = 2000;

/// An `amqp://` or `amqps://` URL. Its `name` is the virtual host, and its `group` the queue.
type RabbitUrl = QueueUrl<RabbitMq>;

/// The options that only RabbitMQ's URLs have.
#[derive(Clone)]
struct RabbitMq {
    /// Without one, messages go straight to the queue.
    exchange: Option<String>,
    /// The most messages that a consumer holds unacknowledged.
    prefetch: u16,
}

fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    let rest = address.under(&["amqp", "amqps"])?;
    Some(parse_url(rest, address.scheme == "amqps").map(|url| Arc::new(url) as _))
}

fn parse_url(rest: &str, is_secure: bool) -> Result<RabbitUrl> {
    let url = Url::parse(rest, if is_secure { 5671 } else { 5672 })?;
    let usual_tls = if is_secure { SslMode::VerifyIdentity } else { SslMode::Disabled };
    let url = QueueUrl::new(url, usual_tls, "queue", |url| {
        Ok(RabbitMq {
            exchange: url.take("exchange"),
            prefetch: url.take_count("prefetch")?.unwrap_or(DEFAULT_PREFETCH),
        })
    })?;
    match url.group.iter().chain(&url.broker.exchange).map(String::len).max() {
        None => {
            Err(Error::setup("the URL names neither a queue nor an exchange").fix("add ?queue=NAME or ?exchange=NAME"))
        }
        Some(256..) => {
            Err(Error::setup("the name of the queue or the exchange is longer than 255 bytes").fix("shorten it"))
        }
        Some(_) => Ok(url),
    }
}

impl Broker for RabbitMq {
    const SCHEME: &'static str = "amqp";
    const IS_NUMBERED: bool = true;

    fn identifying_options(url: &RabbitUrl) -> String {
        match &url.broker.exchange {
            Some(exchange) => format!("?exchange={exchange}"),
            None => format!("?queue={}", url.group.as_deref().unwrap_or_default()),
        }
    }

    fn probe(url: &RabbitUrl) -> Result<()> {
        let link = link::Link::open(url)?;
        url.group.iter().try_for_each(|queue| arguments::check_queue(&link, queue))
    }

    fn producer(url: &RabbitUrl, _: &TargetOptions) -> Result<Box<dyn Producer>> {
        producer::open(url)
    }

    fn consumer(url: &RabbitUrl, options: ConsumerOptions<'_>) -> Result<Option<Box<dyn Consumer>>> {
        consumer::open(url, options.group, options.creates)
    }

    /// There is none, as RabbitMQ gives a client nothing that tells a queue from a new one of its name.
    fn loss_detector(_: &RabbitUrl) -> Result<Option<Box<dyn LossDetector>>> {
        Ok(None)
    }

    fn heartbeat_writer(url: &RabbitUrl) -> Result<Box<dyn HeartbeatWriter>> {
        Ok(Box::new(heartbeats::Heartbeats::open(url)?))
    }

    fn heartbeat_reader(url: &RabbitUrl, _: &str) -> Result<Box<dyn HeartbeatReader>> {
        Ok(Box::new(heartbeats::Heartbeats::open(url)?))
    }
}
