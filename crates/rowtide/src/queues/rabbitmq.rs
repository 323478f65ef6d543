//! RabbitMQ, through lapin.

use super::{Consumer, Delivery, HeldSweep, Producer, SWEEP_GRACE, Tag, TopicCount, Verdict, too_large};
use crate::settings::{Broker, QueueUrl};
use futures_core::Stream;
use lapin::options::{BasicAckOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::types::FieldTable;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ErrorKind, ExchangeKind, PublisherConfirm, Queue};
use rowtide_core::formats::Record;
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode};
use std::pin::Pin;
use std::sync::LazyLock;
use std::time::Duration;
use tokio::runtime::Runtime;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT_SECONDS: u16 = 10;
const PERSISTENT: u8 = 2;
const NOT_FOUND: u16 = 404;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can be started")
});

fn explain(error: lapin::Error) -> Error {
    let cause = format!("RabbitMQ: {error}");
    let code = if let ErrorKind::ProtocolError(refusal) = error.kind() { Some(refusal.get_id()) } else { None };
    match code {
        Some(406) if cause.contains("max size") => {
            too_large(cause, "raise max_message_size in rabbitmq.conf, and run again")
        }
        Some(530) if cause.contains("limit") => Error::retry(cause).fix("raise that limit, or close other connections"),
        Some(403 | 530) => Error::setup(cause)
            .fix("check the user, the password and the virtual host in the URL, and the user's rights"),
        _ if cause.contains("certificate") => {
            Error::setup(cause).fix("name the authority that signed the broker's certificate, with ?ssl-ca=FILE")
        }
        _ => Error { code, ..Error::retry(cause).fix("check that the broker runs, and its host and port") },
    }
}

fn wait<T>(work: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    RUNTIME.block_on(work).map_err(explain)
}

/// A connection, closed when dropped.
struct Link {
    connection: Connection,
    channel: Channel,
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = RUNTIME.block_on(async {
            tokio::time::timeout(Duration::from_secs(1), self.connection.close(200, "done".into())).await
        });
    }
}

fn connect(url: &QueueUrl, host: &Host) -> Result<Connection> {
    if url.tls.mode == SslMode::Required {
        return Err(
            Error::setup("RabbitMQ's certificate is always checked").fix("use amqps://, with ?ssl-ca=FILE if need be")
        );
    }
    let mut uri =
        AMQPUri { vhost: if url.name.is_empty() { "/".into() } else { url.name.clone() }, ..AMQPUri::default() };
    uri.scheme = if url.tls.mode == SslMode::Disabled { AMQPScheme::AMQP } else { AMQPScheme::AMQPS };
    (uri.authority.host, uri.authority.port, uri.query.heartbeat) =
        (host.name.clone(), host.port, Some(HEARTBEAT_SECONDS));
    if let Some(user) = &url.user {
        (uri.authority.userinfo.username, uri.authority.userinfo.password) = (user.clone(), url.password.clone());
    }
    let read = |path: &std::path::PathBuf| {
        std::fs::read_to_string(path).map_err(|error| {
            Error::setup(format!("cannot read {}: {error}", path.display())).fix("name a file in PEM format")
        })
    };
    let identity = url
        .tls
        .identity
        .as_ref()
        .map(|(pem, key)| Ok::<_, Error>(OwnedIdentity::PKCS8 { pem: read(pem)?.into(), key: read(key)?.into() }));
    let tls =
        OwnedTLSConfig { identity: identity.transpose()?, cert_chain: url.tls.ca.as_ref().map(read).transpose()? };
    let connecting =
        async { lapin::DefaultConnectionBuilder::new()?.with_uri(uri).with_tls_config(tls).connect().await };
    let outcome = RUNTIME.block_on(async { tokio::time::timeout(CONNECT_TIMEOUT, connecting).await });
    outcome
        .map_or_else(|_| Err(Error::retry("RabbitMQ does not answer")), |outcome| outcome.map_err(explain))
        .map_err(|error| error.context(host))
}

pub fn probe(url: &QueueUrl) -> Result<()> {
    Link::open(url).map(drop)
}

impl Link {
    fn open(url: &QueueUrl) -> Result<Self> {
        let connection = rowtide_net::first_to_answer(&url.hosts, |host| connect(url, host))?;
        Ok(Self { channel: wait(connection.create_channel())?, connection })
    }

    /// Puts the queue and the exchange in place. True if the queue had to be made.
    fn prepare(&mut self, url: &QueueUrl, queue: Option<&str>) -> Result<bool> {
        let ensure_queue = |queue| self.ensure(|channel, passive| declare_queue(channel, queue, passive).map(drop));
        let created = queue.map_or(Ok(false), ensure_queue)?;
        if let Broker::RabbitMq { exchange: Some(exchange), .. } = &url.broker {
            self.ensure(|channel, passive| {
                let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
                wait(channel.exchange_declare(
                    exchange.as_str().into(),
                    ExchangeKind::Topic,
                    options,
                    FieldTable::default(),
                ))
            })?;
            if let Some(queue) = queue {
                wait(self.channel.queue_bind(
                    queue.into(),
                    exchange.as_str().into(),
                    "#".into(),
                    Default::default(),
                    FieldTable::default(),
                ))?;
            }
        }
        Ok(created)
    }

    /// What exists is taken as it is, whatever its kind. True if it had to be made.
    fn ensure(&mut self, declare: impl Fn(&Channel, bool) -> Result<()>) -> Result<bool> {
        match declare(&self.channel, true) {
            Err(error) if error.code == Some(NOT_FOUND) => {
                self.channel = wait(self.connection.create_channel())?;
                declare(&self.channel, false).map(|()| true)
            }
            outcome => outcome.map(|()| false),
        }
    }
}

/// A classic queue, since a quorum queue drops a message that has been delivered 20 times.
fn declare_queue(channel: &Channel, name: &str, passive: bool) -> Result<Queue> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), lapin::types::AMQPValue::LongString("classic".into()));
    wait(channel.queue_declare(
        name.into(),
        QueueDeclareOptions { passive, ..QueueDeclareOptions::durable() },
        arguments,
    ))
}

struct RabbitProducer {
    link: Link,
    exchange: Option<String>,
    queue: String,
    confirms: Vec<PublisherConfirm>,
    topic_count: TopicCount,
}

pub fn producer(url: &QueueUrl) -> Result<Box<dyn Producer>> {
    let (mut link, known) = (Link::open(url)?, u64::from(url.group.is_some()));
    let topic_count = TopicCount { found: known - u64::from(link.prepare(url, url.group.as_deref())?), known };
    wait(link.channel.confirm_select(Default::default()))?;
    let exchange = if let Broker::RabbitMq { exchange, .. } = &url.broker { exchange.clone() } else { None };
    Ok(Box::new(RabbitProducer {
        link,
        exchange,
        queue: url.group.clone().unwrap_or_default(),
        confirms: Vec::new(),
        topic_count,
    }))
}

impl Producer for RabbitProducer {
    fn send(&mut self, record: &Record<'_>) -> Result<()> {
        let Some(body) = record.value else { return Ok(()) };
        let mut key = if self.exchange.is_some() { record.table.to_string() } else { self.queue.clone() };
        key.truncate(key.floor_char_boundary(255));
        let properties =
            BasicProperties::default().with_delivery_mode(PERSISTENT).with_content_type("application/json".into());
        // Otherwise a message that no queue takes is confirmed, and dropped.
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let exchange = self.exchange.as_deref().unwrap_or_default().into();
        match wait(self.link.channel.basic_publish(exchange, key.into(), options, body, properties)) {
            Ok(confirm) => self.confirms.push(confirm),
            // The broker's reason for closing the channel comes with the confirmations.
            Err(error) => return self.confirm().and(Err(error)),
        }
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        self.confirms.drain(..).try_for_each(|confirm| match wait(confirm)? {
            Confirmation::Ack(None) => Ok(()),
            Confirmation::Ack(Some(_)) if !self.queue.is_empty() => {
                Err(Error::lost(format!("the queue {} was deleted", self.queue)))
            }
            Confirmation::Ack(Some(_)) => {
                Err(Error::retry("no queue is bound to the exchange: start a consumer, or add ?queue=NAME"))
            }
            _ => Err(Error::retry("RabbitMQ has refused a message: the queue may be full")),
        })
    }

    fn topic_count(&self) -> TopicCount {
        self.topic_count
    }
}

struct RabbitConsumer {
    link: Link,
    queue: String,
    deliveries: lapin::Consumer,
}

pub fn consumer(url: &QueueUrl, queue: &str, creates: bool) -> Result<Option<Box<dyn Consumer>>> {
    let mut link = Link::open(url)?;
    if !creates {
        match declare_queue(&link.channel, queue, true) {
            Err(error) if error.code == Some(NOT_FOUND) => return Ok(None),
            found => found?,
        };
    }
    link.prepare(url, Some(queue))?;
    if let Broker::RabbitMq { prefetch, .. } = url.broker {
        wait(link.channel.basic_qos(prefetch, Default::default()))?;
    }
    let deliveries =
        wait(link.channel.basic_consume(queue.into(), "".into(), Default::default(), FieldTable::default()))?;
    Ok(Some(Box::new(RabbitConsumer { link, queue: queue.to_owned(), deliveries })))
}

impl Consumer for RabbitConsumer {
    fn receive(&mut self, timeout: Duration) -> Result<Option<Delivery>> {
        let next = std::future::poll_fn(|context| Pin::new(&mut self.deliveries).poll_next(context));
        let Ok(next) = RUNTIME.block_on(async { tokio::time::timeout(timeout, next).await }) else { return Ok(None) };
        let delivery = next.ok_or_else(|| Error::retry("RabbitMQ has ended the subscription"))?.map_err(explain)?;
        Ok(Some(Delivery { tag: Tag { lane: 0, id: delivery.delivery_tag.into() }, body: delivery.data, after: None }))
    }

    /// The prefetch limit stops the broker by itself, and the client's own thread sends the heartbeats.
    fn set_paused(&mut self, _: bool) -> Result<()> {
        Ok(())
    }

    fn acknowledge(&mut self, done: &[Tag], held: &[Tag]) -> Result<()> {
        let acknowledge =
            |id: u128, multiple: bool| wait(self.link.channel.basic_ack(id as u64, BasicAckOptions { multiple }));
        let first_held = held.iter().map(|tag| tag.id).min().unwrap_or(u128::MAX);
        let (before, past): (Vec<_>, Vec<_>) = done.iter().map(|tag| tag.id).partition(|id| *id < first_held);
        before.into_iter().max().map_or(Ok(()), |last| acknowledge(last, true))?;
        past.into_iter().try_for_each(|id| acknowledge(id, false))
    }

    /// A queue delivers in order, so all earlier messages are with some consumer already.
    fn review(&mut self, sweeps: &[&HeldSweep]) -> Result<Vec<Verdict>> {
        let is_alone = declare_queue(&self.link.channel, &self.queue, true)?.consumer_count() <= 1;
        Ok(sweeps.iter().map(|sweep| Verdict::apply_if(is_alone || sweep.since.elapsed() > SWEEP_GRACE)).collect())
    }

    fn is_drained(&mut self, is_idle: bool) -> Result<bool> {
        Ok(is_idle && declare_queue(&self.link.channel, &self.queue, true)?.message_count() == 0)
    }

    fn place_of(&self, _: Tag) -> String {
        format!("the queue {}, where it is now the first message", self.queue)
    }
}
