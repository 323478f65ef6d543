//! What the sync is doing, for whoever shows it.

use crate::lock;
use rowtide_core::Batch;
use rowtide_core::capture::CopyStatus;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct SourceStatus {
    pub copies: Vec<CopyStatus>,
    /// How old the last change that was read is. Zero when there is nothing more to read.
    pub lag: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Status {
    written: AtomicU64,
    batches: AtomicU64,
    source: Mutex<SourceStatus>,
}

impl Status {
    /// How many changes the target has taken in this run.
    pub fn written(&self) -> u64 {
        self.written.load(Relaxed)
    }

    /// Also counts batches that hold no rows.
    pub fn batches(&self) -> u64 {
        self.batches.load(Relaxed)
    }

    pub fn add_written(&self, batches: &[Batch]) {
        let rows = batches.iter().flat_map(|batch| &batch.changes).filter(|change| !change.op.is_table_level());
        self.written.fetch_add(rows.count() as u64, Relaxed);
        self.batches.fetch_add(batches.len() as u64, Relaxed);
    }

    pub fn source(&self) -> SourceStatus {
        lock(&self.source).clone()
    }

    pub fn set_source(&self, source: SourceStatus) {
        *lock(&self.source) = source;
    }
}
