//! Kafka, RabbitMQ and NSQ, each as a way to publish and a way to consume.

#[cfg(feature = "kafka")]
mod kafka;
mod nsq;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;

use crate::settings::{Broker, QueueUrl, Settings};
use crate::sink::TargetCheckpoint;
use rowtide_core::capture::GapPolicy;
use rowtide_core::formats::Record;
use rowtide_core::{Error, Result};
use std::time::{Duration, Instant};

/// The `code` of an error about a message that is larger than the broker allows.
pub const TOO_LARGE: u16 = 413;
/// Where a broker cannot tell what other consumers still hold, a sweep waits this long for them.
const SWEEP_GRACE: Duration = Duration::from_secs(10);

/// One connection. After any error it is dropped, and all since the last `confirm` is sent again on another.
pub trait Producer: Send {
    /// Need not wait for the broker.
    fn send(&mut self, record: &Record<'_>) -> Result<()>;
    /// Returns once the broker has answered for everything that was sent.
    fn confirm(&mut self) -> Result<()>;
    /// Returns once it has answered for all that was sent before the last call of this.
    fn confirm_earlier(&mut self) -> Result<()> {
        self.confirm()
    }
    fn topic_count(&self) -> TopicCount;
    /// The topics that it has begun to publish to since the last call, if the URL alone does not tell.
    fn take_new_topics(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// Counts the topics or queues that a URL names. If fewer are found than were known, messages went with them.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopicCount {
    /// When the producer connected.
    pub found: u64,
    /// With those that it has published to since.
    pub known: u64,
}

/// Watches a broker for losses that neither publishing nor a census shows.
pub trait LossDetector: Send {
    /// Brings the receipt's seal and topics up to date, and adds the `new` topics to those.
    /// Fails with `Fault::Lost` if the broker may no longer have what the receipt stands for.
    fn renew(&mut self, receipt: &mut TargetCheckpoint, new: &[String]) -> Result<()>;
}

/// Names a delivery to the consumer that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag {
    /// A partition or a connection, by the consumer's own numbering.
    pub lane: usize,
    pub id: u128,
}

pub struct Delivery {
    pub tag: Tag,
    pub body: Vec<u8>,
    /// For a sweep: what must be applied before it, in the broker's own terms.
    pub after: Option<String>,
}

/// A sweep that waits for the rows of its copy, which other consumers may still be writing.
pub struct HeldSweep {
    pub tag: Tag,
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub after: Option<String>,
    pub since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// All consumers have applied what was published before the sweep.
    Apply,
    Hold,
    /// It was handed back to make room, and will be delivered again.
    Returned,
}

impl Verdict {
    #[cfg(any(feature = "kafka", feature = "rabbitmq"))]
    fn apply_if(is_safe: bool) -> Self {
        if is_safe { Self::Apply } else { Self::Hold }
    }
}

/// What is not acknowledged is delivered again, to this consumer or to another.
pub trait Consumer {
    fn receive(&mut self, wait: Duration) -> Result<Option<Delivery>>;
    /// Stays a member, and keeps what it holds, but takes no more. `receive` may still give what was on its way.
    fn set_paused(&mut self, paused: bool) -> Result<()>;
    /// `done` is in the order of delivery. Of all earlier deliveries, only `held` are not done.
    fn acknowledge(&mut self, done: &[Tag], held: &[Tag]) -> Result<()>;
    /// One verdict for each.
    fn review(&mut self, sweeps: &[&HeldSweep]) -> Result<Vec<Verdict>>;
    /// `is_idle` says that this consumer holds nothing, and has had nothing for a while.
    fn is_drained(&mut self, is_idle: bool) -> Result<bool>;
    /// Where a person would find the message.
    fn place_of(&self, tag: Tag) -> String;
    /// Whether the broker remembers that this group has written to its target. Only Kafka has a place for that.
    fn memory_of_feeding(&mut self) -> Option<&mut bool> {
        None
    }
}

/// The call, or an error in a build that lacks the feature.
macro_rules! needing {
    ($feature:literal, $call:expr) => {{
        #[cfg(feature = $feature)]
        let outcome = $call;
        #[cfg(not(feature = $feature))]
        let outcome = Err(Error::setup(concat!("this rowtide was built without its ", $feature, " feature"))
            .fix("install it again, with the default features"));
        outcome
    }};
}

/// Connects and logs in, and makes nothing.
pub fn probe(url: &QueueUrl) -> Result<()> {
    match url.broker {
        Broker::Kafka { .. } => needing!("kafka", kafka::probe(url)),
        Broker::RabbitMq { .. } => needing!("rabbitmq", rabbitmq::probe(url)),
        Broker::Nsq { .. } => nsq::probe(url),
    }
}

#[cfg_attr(not(feature = "kafka"), allow(unused_variables))]
pub fn producer(url: &QueueUrl, settings: &Settings) -> Result<Box<dyn Producer>> {
    match url.broker {
        Broker::Kafka { .. } => needing!("kafka", kafka::producer(url, settings)),
        Broker::RabbitMq { .. } => needing!("rabbitmq", rabbitmq::producer(url)),
        Broker::Nsq { .. } => nsq::producer(url),
    }
}

/// `None` if the topic, queue or channel is missing, unless it `creates` that.
pub fn consumer(url: &QueueUrl, settings: &Settings, creates: bool) -> Result<Option<Box<dyn Consumer>>> {
    let group = url.group.clone().unwrap_or_else(|| settings.default_group());
    let consumer = match url.broker {
        Broker::Kafka { .. } => {
            needing!("kafka", kafka::consumer(url, &group, creates, settings.gaps == GapPolicy::Accept))
        }
        Broker::RabbitMq { .. } => needing!("rabbitmq", rabbitmq::consumer(url, &group, creates)),
        Broker::Nsq { .. } => nsq::consumer(url, &group, creates),
    };
    Ok(consumer?.inspect(|_| log::info!("reading {url} as {group}")))
}

/// `None` for RabbitMQ, which shows a client nothing by which to know a queue again.
pub fn loss_detector(url: &QueueUrl) -> Result<Option<Box<dyn LossDetector>>> {
    match url.broker {
        Broker::Kafka { .. } => needing!("kafka", kafka::loss_detector(url).map(Some)),
        Broker::RabbitMq { .. } => Ok(None),
        Broker::Nsq { .. } => Ok(Some(nsq::loss_detector(url))),
    }
}

fn too_large(broker_says: impl Into<String>, fix: &str) -> Error {
    Error { code: Some(TOO_LARGE), ..Error::stop(broker_says).fix(fix) }
}

/// The ways on for a consumer that has missed messages.
pub fn missed(cause: impl Into<String>) -> Error {
    Error::stop(cause).fix("run `rowtide resync '*'` with the flags of the sync that fills the queue, then run this once with --accept-gap")
}
