//! What the shared publisher and consumer ask of a broker's client.

use super::{HeartbeatReader, HeartbeatWriter, QueueUrl};
use crate::api::{Filter, Gathering, MessageFormat, TargetCheckpoint, TargetMark, TargetOptions};
use rowtide_core::formats::Record;
use rowtide_core::{Error, Op, Result, TableName};
use std::time::{Duration, Instant};

/// The `code` of an error about a message that is larger than the broker allows.
pub(super) const TOO_LARGE: u32 = 413;
/// Where a broker cannot tell what other consumers still hold, a sweep waits this long for them.
pub const SWEEP_GRACE: Duration = Duration::from_secs(10);

/// A kind of broker. The type itself holds the options that only its URLs have.
pub trait Broker: Clone + Send + Sync + 'static {
    /// The scheme with which its URLs are shown.
    const SCHEME: &'static str;
    /// Whether `--partition-by` means anything.
    const HAS_PARTITIONS: bool = false;

    /// Whether messages get numbers, by which consumers notice a loss. A broker with offsets shows that by itself.
    ///
    /// Its producer must then confirm all in [`Producer::confirm_earlier`], and its consumer must say what is
    /// [`Consumer::outstanding`].
    const IS_NUMBERED: bool;

    /// As in [`TargetCapabilities`](crate::api::TargetCapabilities).
    const GATHERING: Gathering = Gathering::PROMPT;

    /// As [`TargetCapabilities::mixes_keys`](crate::api::TargetCapabilities::mixes_keys).
    fn mixes_keys(_url: &QueueUrl<Self>) -> bool {
        false
    }

    /// The options that are part of the URL's identity, from the `?` on.
    fn identifying_options(_url: &QueueUrl<Self>) -> String {
        String::new()
    }

    /// Whether `source` is a pattern that would also match what is published to `output`, on the same servers.
    fn matches_by_pattern(_source: &QueueUrl<Self>, _output: &QueueUrl<Self>) -> bool {
        false
    }

    /// The topic to which a message about this table goes.
    fn topic(url: &QueueUrl<Self>, _format: &MessageFormat, _table: &TableName, _op: Op) -> String {
        url.name.clone()
    }

    /// Connects and logs in, fails if the queue is set up to lose messages, and creates nothing.
    fn probe(url: &QueueUrl<Self>) -> Result<()>;

    /// Connects to publish, and creates the topic or queue if it is missing.
    fn producer(url: &QueueUrl<Self>, options: &TargetOptions) -> Result<Box<dyn Producer>>;

    /// Joins a group. `None` if the topic, queue or channel is missing, and it may not create that.
    fn consumer(url: &QueueUrl<Self>, options: ConsumerOptions<'_>) -> Result<Option<Box<dyn Consumer>>>;

    /// `None` if the broker shows a client nothing by which to know a topic again.
    fn loss_detector(url: &QueueUrl<Self>) -> Result<Option<Box<dyn LossDetector>>>;

    /// Connects to send heartbeats, and creates what they need.
    fn heartbeat_writer(url: &QueueUrl<Self>) -> Result<Box<dyn HeartbeatWriter>>;

    /// Connects to get the heartbeats, for a consumer of this group.
    fn heartbeat_reader(url: &QueueUrl<Self>, group: &str) -> Result<Box<dyn HeartbeatReader>>;
}

/// How a consumer joins.
#[derive(Clone, Copy)]
pub struct ConsumerOptions<'a> {
    /// What consumers share: a group, a queue or a channel.
    pub group: &'a str,
    /// Whether to create what is missing.
    pub creates: bool,
    /// Whether to pass over messages that have expired, in place of failing.
    pub accepts_gaps: bool,
    /// The tables that it wants.
    pub filter: &'a Filter,
}

/// One connection. After any error it is dropped, and all since the last `confirm` is sent again on another.
pub trait Producer: Send {
    /// Sends one message, in order. It need not wait for the broker.
    fn send(&mut self, record: &Record<'_>) -> Result<()>;

    /// Returns once the broker has answered for everything that was sent.
    fn confirm(&mut self) -> Result<()>;

    /// Returns once it has answered for all that was sent before the last call of this.
    fn confirm_earlier(&mut self) -> Result<()> {
        self.confirm()
    }

    /// How many topics or queues the URL names.
    fn topic_count(&self) -> TopicCount;

    /// The topics that it has begun to publish to since the last call, if the URL alone does not tell.
    fn take_new_topics(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// Counts the topics or queues that a URL names. If fewer are found than were known, messages went with them.
#[derive(Clone, Copy, Debug, Default)]
pub struct TopicCount {
    /// How many there were when the producer connected.
    pub found: u64,
    /// Those, and the ones that it has created or published to since.
    pub known: u64,
}

/// Watches a broker for losses that neither publishing nor a count of its topics shows.
pub trait LossDetector: Send {
    /// Brings the checkpoint's checksum and topics up to date, and adds the `new` topics to those.
    ///
    /// Fails with `Fault::Lost` if the broker may no longer have what the checkpoint stands for.
    fn renew(&mut self, checkpoint: &mut TargetCheckpoint, new: &[String]) -> Result<()>;
}

/// Names a delivery to the consumer that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag {
    /// A partition or a connection, by the consumer's own numbering.
    pub lane: usize,
    /// The offset or the id within that.
    pub id: u128,
}

/// A message as it was received.
pub struct Delivery {
    /// What it is acknowledged by.
    pub tag: Tag,
    /// Its bytes. `None` if it only repeats the message before.
    pub body: Option<Vec<u8>>,
    /// For a sweep: what must be applied before it, in the broker's own terms.
    pub after: Option<String>,
}

/// A sweep that waits for the rows of its snapshot, which other consumers may still be writing.
pub struct HeldSweep {
    /// Its delivery.
    pub tag: Tag,
    /// As in its [`Delivery`].
    pub after: Option<String>,
    /// When it was received.
    pub since: Instant,
}

/// What is to become of a held sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// All consumers have applied what was published before it.
    Apply,
    /// It must wait.
    Hold,
    /// It was handed back to make room, and will be delivered again.
    Returned,
}

impl Verdict {
    /// `Apply`, or else `Hold`.
    pub fn apply_if(is_safe: bool) -> Self {
        if is_safe { Self::Apply } else { Self::Hold }
    }
}

/// Where a message may be that has not come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outstanding {
    /// It may be waiting for its turn.
    InQueue,
    /// Only another consumer can have it.
    WithOthers,
    /// It is lost.
    Nowhere,
}

/// One member of a group. What is not acknowledged is delivered again, to this consumer or to another.
pub trait Consumer {
    /// The next message, if one comes within `timeout`.
    fn receive(&mut self, timeout: Duration) -> Result<Option<Delivery>>;

    /// How many messages the broker hands out before it waits for an acknowledgement.
    fn max_in_flight(&self) -> usize {
        usize::MAX
    }

    /// Stays a member, and keeps what it holds, but takes no more. `receive` may still give what was on its way.
    fn set_paused(&mut self, paused: bool) -> Result<()>;

    /// `done` is in the order of delivery. Of all earlier deliveries, only `held` are not done.
    fn acknowledge(&mut self, done: &[Tag], held: &[Tag]) -> Result<()>;

    /// Gives one verdict for each sweep.
    fn review(&mut self, sweeps: &[&HeldSweep]) -> Result<Vec<Verdict>>;

    /// For `--once`: whether the group has applied all that there was.
    ///
    /// `is_idle` says that this consumer holds nothing, and has had nothing for a while.
    fn is_drained(&mut self, is_idle: bool) -> Result<bool>;

    /// Where a message could be that was published before the last one that this consumer got, and has not come.
    fn outstanding(&mut self) -> Result<Outstanding> {
        Ok(Outstanding::InQueue)
    }

    /// When the broker last showed that it is there. An idle consumer must make sure of that every few seconds.
    fn last_heard(&mut self) -> Result<Instant>;

    /// Where a person would find the message.
    fn place_of(&self, tag: Tag) -> String;

    /// What the group remembers of its target, if the broker can keep that with the acknowledgements.
    fn memory(&mut self) -> Option<&mut TargetMemory> {
        None
    }
}

/// What lets a consumer without a state notice that its target was deleted or restored.
#[derive(Clone, Debug, Default)]
pub struct TargetMemory {
    /// Whether the group has ever written to its target.
    pub has_written: bool,
    /// The target's record of the group's last acknowledgement, with the time of that.
    pub mark: Option<(u64, TargetMark)>,
}

/// The error for a message that the broker refuses for its size. The publisher adds which row that was.
pub fn too_large(broker_says: impl Into<String>, fix: &str) -> Error {
    Error { code: Some(TOO_LARGE), ..Error::stop(broker_says).fix(fix) }
}
