//! What the capture knows of one table, and the part of that which is saved.
//!
//! The state stores the serde names of these types, so they must not change.

use super::LogOffset;
use super::chunk::JobId;
use super::fills::FillCheck;
use super::range::KeyRange;
use crate::{Key, Schema, TableName, Version};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// The capture's part of a checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The highest version that was emitted.
    pub sent: Version,
    /// Every followed table, in the order of their names.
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

/// What a checkpoint holds of one table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedTable {
    /// The table's name in the source.
    pub name: TableName,
    /// The last schema that was known to hold. `None` if it has had none yet.
    pub schema: Option<Arc<Schema>>,
    /// Whether `schema` describes the rows at the stream's position.
    pub readable: bool,
    /// The generation and revision of the last schema message. `None` before the first. The revision is set to 0 to
    /// have the message sent again.
    pub announced: Option<(Version, u32)>,
    /// A snapshot that is requested, and has not begun.
    #[serde(rename = "mark")]
    pub request: Option<SnapshotRequest>,
    /// The snapshot that is under way.
    pub copy: Option<CopyRun>,
    /// Keys whose rows must be read from the source.
    pub keys: BTreeSet<Key>,
    /// Roughly how many rows it has.
    pub rows: u64,
    /// Deletes since the last sweep, each of which has left a tombstone.
    pub deletes: u64,
}

impl SavedTable {
    /// Makes a snapshot request that was left to the next run count for this one.
    pub(super) fn make_request_due(&mut self) {
        if let Some(request) = &mut self.request {
            request.late = false;
        }
    }
}

/// A snapshot that must be taken, and has not begun.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotRequest {
    /// Why it is needed, for the log.
    pub reason: String,
    /// Whether its cause may keep coming, so that it must wait out the rest between such snapshots.
    pub paced: bool,
    /// Whether it was made past the end position of a run with `--once`, and so is left to the next run.
    #[serde(skip)]
    pub late: bool,
}

/// A snapshot that is under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CopyRun {
    /// The version of its sweep. It was reserved at the start, so every row that the snapshot emits is above it.
    pub sweep: Version,
    /// The ranges whose rows have not been sent, in key order.
    pub unsent: VecDeque<Unsent>,
    /// How many rows it has emitted.
    pub rows: u64,
    /// Whether it is certain that nobody has seen a row of the unsent ranges. Never so after a restart.
    #[serde(skip)]
    pub holds_back: bool,
    /// Whether it began from a paced request, so that a rest follows it.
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

/// A range of keys that a snapshot has yet to emit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unsent {
    pub range: KeyRange,
    /// Whether it is known to be small enough for one chunk.
    #[serde(skip)]
    pub sized: bool,
    /// The job that is reading or splitting it now.
    #[serde(skip)]
    pub job: Option<JobId>,
}

/// A table as the catalog shows it.
#[derive(Clone, Debug)]
pub struct Described {
    /// Its definition. The capture assigns the generation, the revision and the column ids.
    pub schema: Schema,
    /// An estimate of how many rows it has.
    pub rows: u64,
    /// An estimate of a row's average size, by which the first chunks are sized.
    pub row_bytes: u64,
    /// The names of the indexes that no target gets, such as those on expressions.
    pub left_out_indexes: Vec<String>,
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

/// A followed table: its saved part, and what lasts only for this run.
#[derive(Debug)]
pub(super) struct Table {
    pub saved: SavedTable,
    pub check: Check,
    /// Keys met past the end position of a run with `--once`.
    pub late_keys: BTreeSet<Key>,
    /// Whether its keys can be compared here as the server compares them.
    pub exact_order: bool,
    /// How many rows the next chunk should have.
    pub chunk_rows: usize,
    /// How far apart the integer keys of the last chunk lay on average, if that chunk was large enough to go by.
    pub key_spacing: Option<f64>,
    pub estimated_rows: u64,
    /// How many consecutive row events did not fit the schema.
    pub misfits: u32,
    /// Reads that the source has refused since the last whole copy.
    pub refusals: u32,
    /// Why the table cannot be synced as it is now.
    pub unfit: Option<crate::Error>,
    pub fill_check: Option<FillCheck>,
    pub last_report: Option<Duration>,
    /// How many of the snapshots that `note_pending` saw are not done yet.
    pub noted_snapshots: u8,
    /// The keys that `note_pending` saw, and whose rows have not been emitted yet.
    pub noted_keys: BTreeSet<Key>,
}

impl Table {
    /// Resumes a saved table. What held only for the run that saved it is reset, even if it never went through serde.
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
            fill_check: None,
            last_report: None,
            noted_snapshots: 0,
            noted_keys: BTreeSet::new(),
        }
    }

    /// How many snapshots are requested or under way: at most one of each.
    pub fn pending_snapshots(&self) -> u8 {
        u8::from(self.saved.request.is_some()) + u8::from(self.saved.copy.is_some())
    }

    pub fn has_rows_to_copy(&self) -> bool {
        self.saved.request.is_some() || self.saved.copy.as_ref().is_some_and(|copy| !copy.unsent.is_empty())
    }

    pub fn readable_schema(&self) -> Option<&Arc<Schema>> {
        self.saved.schema.as_ref().filter(|_| self.saved.readable)
    }

    pub fn needs_announcing(&self) -> bool {
        self.readable_schema().is_some_and(|schema| Some(schema.age()) != self.saved.announced)
    }

    pub fn is_late(&self) -> bool {
        self.saved.request.as_ref().is_some_and(|request| request.late)
    }

    /// Whether a change to this key can be left out, because a chunk that is still to come will carry its effect.
    pub fn holds_back(&self, key: &Key) -> bool {
        let unsent = |copy: &CopyRun| copy.unsent.iter().any(|unsent| unsent.range.contains(key));
        self.saved.copy.as_ref().is_some_and(|copy| copy.holds_back && self.exact_order && unsent(copy))
    }
}
