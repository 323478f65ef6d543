//! A connection to RabbitMQ with its one channel, and the queue and the exchange behind it.

use super::RabbitUrl;
use crate::queue::too_large;
use futures_core::Stream;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::types::FieldTable;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ErrorKind, Event, ExchangeKind, Queue};
use rowtide_core::{Error, Result};
use rowtide_net::{CONNECT_TIMEOUT, Host, SslMode};
use std::pin::Pin;
use std::sync::LazyLock;
use std::time::Duration;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

const HEARTBEAT_SECONDS: u16 = 10;
pub(super) const NOT_FOUND: u32 = 404;
/// The delivery mode of a message that outlasts the broker's restart.
pub(super) const PERSISTENT: u8 = 2;

/// lapin is asynchronous and rowtide is not, so all connections share this one thread.
pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can be started")
});

pub(super) fn explain(error: lapin::Error) -> Error {
    let cause = format!("RabbitMQ: {error}");
    let code = if let ErrorKind::ProtocolError(refusal) = error.kind() { Some(refusal.get_id()) } else { None };
    match code {
        Some(406) if cause.contains("max size") => too_large(cause, "raise max_message_size in rabbitmq.conf"),
        Some(530) if cause.contains("limit") => Error::retry(cause).fix("raise that limit, or close other connections"),
        Some(403 | 530) => Error::setup(cause)
            .fix("check the user, the password and the virtual host in the URL, and the user's rights"),
        _ if cause.contains("certificate") => {
            Error::setup(cause).fix("name the authority that signed the broker's certificate, with ?ssl-ca=FILE")
        }
        _ => Error {
            code: code.map(u32::from),
            ..Error::retry(cause).fix("check that the broker runs, and its host and port")
        },
    }
}

/// Blocks until a call of lapin's is done.
pub(super) fn wait<T>(work: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    RUNTIME.block_on(work).map_err(explain)
}

/// A connection, closed when dropped.
pub(super) struct Link {
    connection: Connection,
    pub channel: Channel,
    alarms: JoinHandle<()>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.alarms.abort();
        let _ = RUNTIME.block_on(async {
            tokio::time::timeout(Duration::from_secs(1), self.connection.close(200, "done".into())).await
        });
    }
}

fn connect(url: &RabbitUrl, host: &Host) -> Result<Connection> {
    if url.tls.mode == SslMode::Required {
        return Err(
            Error::setup("RabbitMQ's certificate is always checked").fix("use amqps://, with ?ssl-ca=FILE if need be")
        );
    }
    let mut uri =
        AMQPUri { vhost: if url.name.is_empty() { "/".into() } else { url.name.clone() }, ..AMQPUri::default() };
    uri.scheme = if url.tls.mode == SslMode::Disabled { AMQPScheme::AMQP } else { AMQPScheme::AMQPS };
    uri.authority.host = host.name.clone();
    uri.authority.port = host.port;
    uri.query.heartbeat = Some(HEARTBEAT_SECONDS);
    if let Some(user) = &url.user {
        uri.authority.userinfo.username = user.clone();
        uri.authority.userinfo.password = url.password.clone();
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

/// While the broker is short of disk or memory, it takes no messages, and gives no error.
async fn log_alarms(mut events: Pin<Box<impl Stream<Item = Event>>>) {
    while let Some(event) = std::future::poll_fn(|context| events.as_mut().poll_next(context)).await {
        if let Event::ConnectionBlocked(reason) = event {
            log::warn!("RabbitMQ takes no messages until its alarm is over: {reason}");
        }
    }
}

impl Link {
    pub fn open(url: &RabbitUrl) -> Result<Self> {
        let connection = rowtide_net::first_to_answer(&url.hosts, |host| connect(url, host))?;
        let alarms = RUNTIME.spawn(log_alarms(Box::pin(connection.events_listener())));
        Ok(Self { channel: wait(connection.create_channel())?, connection, alarms })
    }

    /// A channel for a request that may fail, since that closes it.
    pub fn spare_channel(&self) -> Result<Channel> {
        wait(self.connection.create_channel())
    }

    /// Puts the queue and the exchange in place. True if the queue had to be made.
    pub fn prepare(&mut self, url: &RabbitUrl, queue: Option<&str>) -> Result<bool> {
        let ensure_queue = |queue| self.ensure(|channel, passive| declare_queue(channel, queue, passive).map(drop));
        let created = queue.map_or(Ok(false), ensure_queue)?;
        if let Some(exchange) = &url.broker.exchange {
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
                self.channel = self.spare_channel()?;
                declare(&self.channel, false).map(|()| true)
            }
            outcome => outcome.map(|()| false),
        }
    }
}

/// Declares a queue, or if `passive`, only looks it up. It is a classic one, since a quorum queue drops a message that
/// has been delivered 20 times.
pub(super) fn declare_queue(channel: &Channel, name: &str, passive: bool) -> Result<Queue> {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), lapin::types::AMQPValue::LongString("classic".into()));
    wait(channel.queue_declare(
        name.into(),
        QueueDeclareOptions { passive, ..QueueDeclareOptions::durable() },
        arguments,
    ))
}
