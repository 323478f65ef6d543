//! What the pipeline asks of any target.

use super::{Endpoint, Filter, GroupReceipts, Inspector, QUOTES_ROWS, Status, TargetOptions};
use rowtide_core::capture::TargetStatus;
use rowtide_core::guard::{Feed, Guard, Store};
use rowtide_core::{Batch, Error, Receipts, Result, Schema, Sequence, TableName, Version};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// What a target can do. The pipeline asks this, and never which target it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TargetCapabilities {
    /// It keeps one row for each key, and has an [`Inspector`]. Any other target takes messages.
    pub is_store: bool,
    /// It can take over tables that the user has made.
    pub can_adopt: bool,
    /// It can write to several tables in one transaction.
    pub has_transactions: bool,
    /// It is a broker. That may lose messages at any restart, when consumers have had only some of them.
    pub is_queue: bool,
    /// It spreads messages over partitions.
    pub has_partitions: bool,
    /// It may keep only the last message of each key, among those of several tables.
    pub mixes_keys: bool,
    /// Its readers are likely to go by the order of the messages, and not by their versions.
    pub is_read_in_order: bool,
    /// It can keep dead letters.
    pub takes_dead_letters: bool,
    /// How much it likes to be given at once.
    pub gathering: Gathering,
}

/// How batches are joined for a writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gathering {
    /// A writer that finds batches waiting takes them together, up to this size.
    pub bytes: usize,
    /// Writes of less than that are this far apart.
    pub interval: Duration,
}

impl Gathering {
    /// For a target in which a small write costs little.
    pub const PROMPT: Self = Self { bytes: 1 << 20, interval: Duration::ZERO };
}

impl TargetCapabilities {
    /// A target of messages that keeps nothing, such as standard output.
    pub const STREAM: Self = Self {
        is_store: false,
        can_adopt: false,
        has_transactions: false,
        is_queue: false,
        has_partitions: false,
        mixes_keys: false,
        is_read_in_order: false,
        takes_dead_letters: false,
        gathering: Gathering::PROMPT,
    };
}

/// Where changes go.
pub trait Target: Endpoint {
    /// What it can do.
    fn capabilities(&self) -> TargetCapabilities;

    /// Connects, gives all that would keep these tables out, and changes nothing. Fails if it cannot even look.
    ///
    /// Each table comes with its name in the source, and its schema after the transforms. A source of messages
    /// names none.
    fn check(&self, tables: &[(TableName, Schema)], options: &TargetOptions) -> Result<Vec<Error>>;

    /// For `rowtide check`: why single tables would be set aside, as far as that shows beforehand. It changes nothing.
    fn foresee_refusals(&self, _tables: &[Schema], _options: &TargetOptions) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// Connects for one session, and creates whatever rowtide itself needs there.
    fn open(&self, context: &TargetContext<'_>) -> Result<Sink>;

    /// A way to read the target back. `None` unless it is a store.
    fn inspector(&self, _options: &TargetOptions) -> Result<Option<Box<dyn Inspector>>> {
        Ok(None)
    }

    /// Opens it as `--dead-letter`. `None` unless it takes dead letters.
    fn open_dead_letters(&self, _options: &TargetOptions) -> Result<Option<Box<dyn DeadLetters>>> {
        Ok(None)
    }
}

/// What a target is told as a session opens it.
pub struct TargetContext<'a> {
    /// How to write.
    pub options: &'a TargetOptions,
    /// Where the batches come from, for the guard.
    pub feed: Feed,
    /// The source's identity, if it can say up to what time the target is complete.
    pub database: Option<String>,
    /// What may be done about lost tables.
    pub recovery: Recovery,
    /// The source's identity and the run's status, if consumers further on should hear how it is doing.
    pub heartbeats: Option<(String, Arc<Status>)>,
}

/// What the pipeline can do about a table that a store has lost.
#[derive(Clone)]
pub struct Recovery {
    /// The source finds out by itself which table is lost. Otherwise the whole target must count as lost.
    pub finds_lost_tables: bool,
    /// The table's record may be removed. If the source can mend nothing, it must stay until the user has acted.
    pub may_forget: bool,
    /// The sync runs on, and would bring the table back or stop for it. So it looks for lost ones now and then.
    pub watches_tables: bool,
    /// Which of the store's tables are this sync's. `None` if their names there do not tell.
    pub own_tables: Option<Filter>,
}

/// A target that is open.
pub struct Sink {
    /// Each gets a thread. One writer takes batches in their order, and several take them in any.
    pub writers: Vec<Box<dyn Writer>>,
    /// It is used on yet another thread, while the writers work.
    pub health: Box<dyn Health>,
}

impl Sink {
    /// For a target that keeps nothing that could be checked later.
    pub fn unrecorded(writer: Box<dyn Writer>) -> Self {
        Self { writers: vec![writer], health: Box::new(AlwaysIntact) }
    }
}

/// Writes batches. The same change may come again, to this writer or to another.
pub trait Writer: Send {
    /// Returns when the batches are durable, or will be once [`Health::record`] has returned.
    ///
    /// After `Fault::Retry` it is called again with the same batches.
    fn write(&mut self, batches: &[Batch]) -> Result<()>;

    /// How many changes have lost to a higher version since the last call.
    fn take_stale(&mut self) -> u64 {
        0
    }

    /// Itself, if it can send ahead.
    fn as_overlapping(&mut self) -> Option<&mut dyn Overlapping> {
        None
    }
}

/// A writer that keeps the order, and need not stand idle while it waits for an answer.
pub trait Overlapping: Writer {
    /// Sends the batches, and returns when those of the call before are durable.
    ///
    /// After `Fault::Retry`, both are given to [`Writer::write`].
    fn write_ahead(&mut self, batches: &[Batch]) -> Result<()>;
}

impl<S: Store + Send> Writer for Guard<S> {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        self.apply(batches)
    }

    fn take_stale(&mut self) -> u64 {
        Guard::take_stale(self)
    }
}

/// How far a target had come at a checkpoint. A target that is short of it was deleted or restored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetCheckpoint {
    /// Checkpoints recorded in a store, bytes in a file, or one more than the number of a broker's topics.
    pub count: u64,
    /// A checksum of a file's last bytes, or of when a broker started.
    #[serde(rename = "seal")]
    pub checksum: u32,
    /// For each topic that was published to, its id, or its count of messages.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub topics: BTreeMap<String, u64>,
    /// Where messages are numbered: all numbers that the broker has confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirmed: Option<Sequence>,
}

impl TargetCheckpoint {
    /// A checkpoint that no target lives up to, so that the next session knows of a loss.
    pub fn lost(&self) -> Self {
        Self { count: u64::MAX, confirmed: self.confirmed, ..Self::default() }
    }
}

/// A checkpoint as a store has recorded it. A store that is short of it was restored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetMark {
    /// The id of the state, which may live only in memory.
    pub state_id: String,
    /// How many of its checkpoints the store had then.
    pub checkpoints: u64,
}

/// A target's own account of what it has taken, by which a loss is noticed.
///
/// `source_time_ms` is the commit time that the writing has got to, if that is known.
pub trait Health: Send {
    /// Called once, before anything is written. `saved` is the last checkpoint that this state has recorded.
    ///
    /// Unless the target is intact, the state goes on under a new id.
    fn probe(&mut self, state_id: &str, saved: &TargetCheckpoint) -> Result<TargetStatus>;

    /// Makes all that was written durable, and notes that no version above `highest` will come before the next call.
    fn record(&mut self, state_id: &str, highest: Version, source_time_ms: Option<u64>) -> Result<TargetCheckpoint>;

    /// Fails with `Fault::Lost` if the target no longer holds what was last recorded.
    fn check(&mut self, source_time_ms: Option<u64>) -> Result<()>;

    /// The tables that the target has lost, and that a new session would bring back. No write may show that.
    ///
    /// It is called at each checkpoint, and may give none until another look is due.
    fn lost_tables(&mut self) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// Adds the receipts to those of their group, durably, and gives them all. `None` if the target keeps none.
    fn merge_receipts(&mut self, _new: &GroupReceipts) -> Result<Option<Receipts>> {
        Ok(None)
    }

    /// Says that from now on, all that these sources had committed by `source_time_ms` is written.
    fn name_sources(&mut self, _sources: &str) {}

    /// Called last, if all is written.
    fn close(&mut self, source_time_ms: Option<u64>) -> Result<()> {
        self.check(source_time_ms)
    }
}

struct AlwaysIntact;

impl Health for AlwaysIntact {
    fn probe(&mut self, _: &str, _: &TargetCheckpoint) -> Result<TargetStatus> {
        Ok(TargetStatus { intact: true, ..TargetStatus::default() })
    }

    fn record(&mut self, _: &str, _: Version, _: Option<u64>) -> Result<TargetCheckpoint> {
        Ok(TargetCheckpoint::default())
    }

    fn check(&mut self, _: Option<u64>) -> Result<()> {
        Ok(())
    }
}

/// Where messages go that cannot be applied.
pub trait DeadLetters: Send {
    /// Returns once the message, byte for byte, is durable. `why` says where it was, and what is wrong with it.
    fn append(&mut self, message: &[u8], why: &Error) -> Result<()>;

    /// Appends the message, and tells the user.
    fn put(&mut self, message: &[u8], why: &Error) -> Result<()> {
        self.append(message, why)
            .inspect(|()| log::warn!(target: QUOTES_ROWS, "{}; it went to the dead letters", why.cause))
    }
}
