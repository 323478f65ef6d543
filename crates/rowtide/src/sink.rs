//! What the pipeline asks of any target.

use crate::settings::{Endpoint, Settings};
use crate::{stores, transports};
use rowtide_core::capture::TargetStatus;
use rowtide_core::guard::{Guard, Store};
use rowtide_core::{Batch, Result, TableName, Version};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub trait Writer: Send {
    /// Returns when the batches are durable, or will be once `Health::record` has returned. After a
    /// `Fault::Retry` it is called again with the same batches.
    fn write(&mut self, batches: &[Batch]) -> Result<()>;

    /// How many changes have lost to a higher version since the last call.
    fn take_stale(&mut self) -> u64 {
        0
    }

    fn as_overlapping(&mut self) -> Option<&mut dyn Overlapping> {
        None
    }
}

/// A writer that keeps the order, and need not stand idle while it waits for an answer.
pub trait Overlapping: Writer {
    /// Sends the batches, and returns when those of the call before are durable. After a `Fault::Retry`,
    /// both are given to `write`.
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
    /// A checksum of a file's last bytes, or of when nsqd started.
    pub seal: u32,
    /// For each topic that was published to, its id in Kafka, or its count of messages in NSQ.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub topics: BTreeMap<String, u64>,
}

impl TargetCheckpoint {
    /// No target lives up to it.
    pub const LOST: Self = Self { count: u64::MAX, seal: 0, topics: BTreeMap::new() };
}

/// A target's own account of what it has taken.
pub trait Health: Send {
    /// Called once, before anything is written. `receipt` is the last that this state has saved.
    /// Unless the target is intact, the state goes on under a new id.
    fn probe_status(&mut self, state_id: &str, receipt: &TargetCheckpoint) -> Result<TargetStatus>;

    /// Makes all that was written durable, and notes that no version above `highest` will come before the next call.
    /// `source_time_ms` is the commit time that the writing has got to.
    fn record(&mut self, state_id: &str, highest: Version, source_time_ms: Option<u64>) -> Result<TargetCheckpoint>;

    /// Fails with `Fault::Lost` if the target no longer holds what was last recorded.
    fn check(&mut self, source_time_ms: Option<u64>) -> Result<()>;

    /// Now and then: the tables that the target has lost, and a new session would bring back. No write may show that.
    fn lost_tables(&mut self) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// Called last, if all is written.
    fn close(&mut self, source_time_ms: Option<u64>) -> Result<()> {
        self.check(source_time_ms)
    }
}

/// One writer takes batches in their order. Several take them in any.
pub struct Sink {
    pub writers: Vec<Box<dyn Writer>>,
    pub health: Box<dyn Health>,
}

impl Sink {
    pub fn open(settings: &Settings) -> Result<Self> {
        match &settings.to {
            to if let Some(store) = stores::of(to) => store.sink(settings),
            _ if settings.is_tail => Ok(transports::tail::open()),
            Endpoint::Lines(path) => transports::file::open(path, settings),
            Endpoint::Standard => transports::stream::standard_output(settings),
            Endpoint::Queue(url) => transports::queue::open(url, settings),
            to => unreachable!("the settings refuse {to} as a target"),
        }
    }
}
