//! What the capture knows of one table, and the part of that which is saved.

use super::LogOffset;
use super::chunk::JobId;
use super::range::KeyRange;
use crate::{Key, Schema, TableName, Version};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// The capture's part of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The highest version sent.
    pub sent: Version,
    pub tables: Vec<SavedTable>,
    /// Schemas that are kept only so that the next table of that name learns its columns' former names.
    #[serde(rename = "forebears", default, skip_serializing_if = "Vec::is_empty")]
    pub previous_schemas: Vec<(TableName, Arc<Schema>)>,
}

impl Progress {
    /// The highest version that was sent or reserved.
    pub fn highest(&self) -> Version {
        let reserved = self.tables.iter().flat_map(|table| {
            table.schema.iter().map(|schema| schema.generation).chain(table.copy.iter().map(|copy| copy.sweep))
        });
        reserved.fold(self.sent, Version::max)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedTable {
    pub name: TableName,
    /// The last schema that was known to hold.
    pub schema: Option<Arc<Schema>>,
    /// Whether `schema` describes the rows at the stream's position.
    pub readable: bool,
    /// The generation and revision of the last `schema` message.
    pub announced: Option<(Version, u32)>,
    pub mark: Option<SnapshotRequest>,
    pub copy: Option<CopyRun>,
    /// Keys whose rows must be read from the source.
    pub keys: BTreeSet<Key>,
    /// Roughly how many rows it has.
    pub rows: u64,
    /// Deletes since the last sweep, each of which has left a tombstone.
    pub deletes: u64,
}

impl SavedTable {
    pub(super) fn make_request_due(&mut self) {
        if let Some(mark) = &mut self.mark {
            mark.late = false;
        }
    }
}

/// A copy that is owed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotRequest {
    pub reason: String,
    /// The cause may keep coming, so the copy waits its turn.
    pub paced: bool,
    /// Made past the end position of a run with `--once`, and so left to the next run.
    #[serde(skip)]
    pub late: bool,
}

/// A copy in progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CopyRun {
    /// Reserved when the copy began: every row that it sends is above this.
    pub sweep: Version,
    /// The ranges whose rows have not been sent, in key order.
    pub unsent: VecDeque<Unsent>,
    pub rows: u64,
    /// Whether it is certain that nobody has seen a row of the unsent ranges. Never so after a restart.
    #[serde(skip)]
    pub holds_back: bool,
    #[serde(skip)]
    pub paced: bool,
}

impl CopyRun {
    /// Makes a chunk of the keys through `bound` in the unsent range at `place`.
    pub(super) fn cut_front(&mut self, place: usize, bound: Key) {
        let range = self.unsent[place].range.split_front(bound);
        self.unsent.insert(place, Unsent { range, sized: true, job: None });
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unsent {
    pub range: KeyRange,
    /// Whether it is known to be small enough for one chunk.
    #[serde(skip)]
    pub sized: bool,
    #[serde(skip)]
    pub job: Option<JobId>,
}

/// A table as the catalog shows it.
#[derive(Clone, Debug)]
pub struct Described {
    pub schema: Schema,
    pub rows: u64,
    pub row_bytes: u64,
}

/// How far the table's schema has been checked against the catalog.
#[derive(Debug)]
pub(super) enum Check {
    Done,
    Wanted,
    /// The catalog can be ahead of the stream, so what it showed holds only from `at`. `None`: no such table.
    Pending {
        at: LogOffset,
        table: Option<Box<Described>>,
    },
}

#[derive(Debug)]
pub(super) struct Table {
    pub saved: SavedTable,
    pub check: Check,
    /// Keys met past the end position of a run with `--once`.
    pub late_keys: BTreeSet<Key>,
    pub exact_order: bool,
    pub chunk_rows: usize,
    /// How far apart the integer keys of the last chunk lay on average, if that chunk was of a fair size.
    pub key_spacing: Option<f64>,
    pub estimated_rows: u64,
    /// Row events in a row that did not fit the schema.
    pub misfits: u32,
    /// Reads that the source has refused since the last whole copy.
    pub refusals: u32,
    /// Why the table cannot be synced as it is now.
    pub unfit: Option<crate::Error>,
    pub last_report: Option<Duration>,
    /// What is left of the debts that the capture last noted.
    pub noted_copies: u8,
    pub noted_keys: BTreeSet<Key>,
}

impl Table {
    /// What held only for the capture that saved it is forgotten, whether or not it has been on disk since.
    pub fn new(mut saved: SavedTable) -> Self {
        saved.make_request_due();
        if let Some(copy) = &mut saved.copy {
            copy.holds_back = false;
            copy.unsent.iter_mut().for_each(|unsent| unsent.job = None);
        }
        Self {
            exact_order: saved.schema.as_deref().is_some_and(super::range::has_exact_order),
            saved,
            check: Check::Wanted,
            late_keys: BTreeSet::new(),
            chunk_rows: 1,
            key_spacing: None,
            estimated_rows: 0,
            misfits: 0,
            refusals: 0,
            unfit: None,
            last_report: None,
            noted_copies: 0,
            noted_keys: BTreeSet::new(),
        }
    }

    pub fn owed_copies(&self) -> u8 {
        u8::from(self.saved.mark.is_some()) + u8::from(self.saved.copy.is_some())
    }

    pub fn has_rows_to_copy(&self) -> bool {
        self.saved.mark.is_some() || self.saved.copy.as_ref().is_some_and(|copy| !copy.unsent.is_empty())
    }

    pub fn readable_schema(&self) -> Option<&Arc<Schema>> {
        self.saved.schema.as_ref().filter(|_| self.saved.readable)
    }

    pub fn needs_announcing(&self) -> bool {
        self.readable_schema().is_some_and(|schema| Some(schema.age()) != self.saved.announced)
    }

    pub fn is_late(&self) -> bool {
        self.saved.mark.as_ref().is_some_and(|mark| mark.late)
    }

    /// The should-send test: the chunk that is still to come will carry this change's effect.
    pub fn holds_back(&self, key: &Key) -> bool {
        let unsent = |copy: &CopyRun| copy.unsent.iter().any(|unsent| unsent.range.contains(key));
        self.saved.copy.as_ref().is_some_and(|copy| copy.holds_back && self.exact_order && unsent(copy))
    }
}
