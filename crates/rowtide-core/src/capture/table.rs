//! What the capture knows of one table, and the part of that which is saved.
//!
//! The state stores the serde names of these types, so they must not change.

use super::chunk::JobId;
use super::fills::FillCheck;
use super::keyless::{COUNT_MAPS, Scan};
use super::links::{Layout, Link, SavedLinks};
use super::marks::Marking;
use super::range::KeyRange;
use super::settle::Queue;
use super::views::{SavedView, TableView};
use super::{ForeignKey, IndexMark, LogOffset};
use crate::schema::is_default;
use crate::{Key, Op, Schema, TableName, Version};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// From this size on, a target is faster if it builds a table's indexes after its rows.
const MANY_ROWS: u64 = 10_000;

/// As a count of noted snapshots, this stands for however many are pending.
pub(super) const ALL_PENDING: u8 = u8::MAX;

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
    /// How far the key index had come. `None` if no table has needed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub index: Option<IndexMark>,
    /// Whether it is certain that nothing was sent past this checkpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_last: bool,
}

impl Progress {
    /// The maps of the key index that are in use.
    pub fn maps(&self) -> Vec<u32> {
        let links =
            self.tables.iter().flat_map(|table| &table.links).flat_map(|links| links.map..links.map + SavedLinks::MAPS);
        let counts = self.tables.iter().flat_map(|table| table.counts).flat_map(|map| map..map + COUNT_MAPS);
        let views = self.tables.iter().flat_map(|table| [table.view.members, table.view.joins.as_ref().map(|it| it.0)]);
        links.chain(counts).chain(views.flatten()).collect()
    }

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
    /// Whether no row has been seen since it was created or emptied, or since its snapshot began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_empty: bool,
    /// Its part of the key index, if cascades can reach it or the user has named its key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub links: Option<SavedLinks>,
    /// If it has no key: the first of the key index's maps that count its equal rows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts: Option<u32>,
    /// What its filter and its embeds need.
    #[serde(default, skip_serializing_if = "is_default")]
    pub view: SavedView,
}

impl SavedTable {
    /// Notes a change that was sent.
    #[inline]
    pub(super) fn count_change(&mut self, op: Op) {
        self.rows = (self.rows + u64::from(op == Op::Insert)).saturating_sub(u64::from(op == Op::Delete));
        self.deletes += u64::from(op == Op::Delete);
    }

    /// The snapshot that is under way, unless it only serves the index.
    pub fn sending_copy(&self) -> Option<&CopyRun> {
        self.copy.as_ref().filter(|copy| copy.pass == Pass::Copy)
    }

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
    /// When the source committed its cause. Zero if that is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since_ms: u64,
}

/// What all of a table's rows are read for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pass {
    /// They are sent, and a sweep follows.
    #[default]
    Copy,
    /// They are only indexed.
    Fill,
    /// They are held against the index, and those that have changed are sent.
    Rescan,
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
    /// What it is for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pass: Pass,
    /// As in its [`SnapshotRequest`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub since_ms: u64,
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
    /// Its schema with the key that is made up, if it is sent with one.
    pub keyed_schema: Option<Arc<Schema>>,
    pub scan: Option<Scan>,
    /// Whether the index has lost the counts of its equal rows.
    pub has_lost_counts: bool,
    pub layout: Option<Arc<Layout>>,
    /// The foreign keys that refer to it, as of `links_epoch`.
    pub links: Arc<[Link]>,
    pub links_epoch: Option<u64>,
    pub queue: Queue,
    /// Whether the rescan that it is owed was requested past the end position of a run with `--once`.
    pub rescan_is_late: bool,
    /// Whether its snapshot was cut by a crash, and so may have sent rows that the index has lost.
    pub is_resumed: bool,
    /// Whether the target had it before this state did.
    pub is_in_target: bool,
    pub last_report: Option<Duration>,
    /// How many of the snapshots that `note_pending` saw are not done yet.
    pub noted_snapshots: u8,
    /// The keys that `note_pending` saw, and whose rows have not been emitted yet.
    pub noted_keys: BTreeSet<Key>,
    pub view: TableView,
    pub marking: Marking,
}

pub(super) fn keyed(schema: Option<&Schema>, row_keys: bool) -> Option<Arc<Schema>> {
    schema.filter(|schema| row_keys && schema.key.is_empty()).map(|schema| Arc::new(schema.with_row_key()))
}

impl Table {
    /// Resumes a saved table. What held only for the run that saved it is reset, even if it never went through serde.
    pub fn new(mut saved: SavedTable, row_keys: bool) -> Self {
        saved.make_request_due();
        if let Some(copy) = &mut saved.copy {
            copy.holds_back = false;
            copy.unsent.iter_mut().for_each(|unsent| unsent.job = None);
        }
        Self {
            exact_order: saved.schema.as_deref().is_some_and(super::range::has_exact_order),
            keyed_schema: keyed(saved.schema.as_deref(), row_keys),
            scan: None,
            has_lost_counts: false,
            layout: None,
            links: Arc::default(),
            links_epoch: None,
            queue: Queue::resume(saved.links.as_ref().map_or(0, |links| links.tail)),
            rescan_is_late: false,
            is_resumed: saved.sending_copy().is_some(),
            is_in_target: false,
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
            view: TableView::default(),
            marking: Marking::default(),
        }
    }

    pub fn lose_index(&mut self) {
        self.has_lost_counts = self.saved.counts.take().is_some() && self.keyed_schema.is_some();
        self.saved.view.members = None;
        self.saved.view.joins = None;
        // This shape covers none, so it is laid out anew.
        self.saved.links.iter_mut().for_each(|links| links.shape = Default::default());
    }

    /// The schema that its changes are sent under.
    pub fn sent_schema(&self) -> Option<&Arc<Schema>> {
        self.keyed_schema.as_ref().or(self.saved.schema.as_ref())
    }

    pub fn is_keyless(&self) -> bool {
        self.saved.schema.as_ref().is_some_and(|schema| schema.key.is_empty())
    }

    pub fn has_candidates(&self) -> bool {
        self.saved.links.as_ref().is_some_and(|links| links.head < links.tail)
    }

    /// Whether some cascade's changes to it have yet to be sent.
    pub fn owes_cascades(&self) -> bool {
        let is_rescanning = self.saved.copy.as_ref().is_some_and(|copy| copy.pass == Pass::Rescan);
        self.has_candidates() || self.rescan_since_ms().is_some() || is_rescanning
    }

    pub fn rescan_since_ms(&self) -> Option<u64> {
        self.saved.links.as_ref()?.rescan_since_ms
    }

    /// Whether its index has yet to be filled by a pass of its own. Without a key, only a snapshot can do that.
    pub fn needs_filling(&self) -> bool {
        self.saved.links.as_ref().is_some_and(|links| !links.is_complete) && !self.is_keyless()
    }

    /// Whether a run with `--once` still owes it any work on cascades.
    pub fn has_cascades_due(&self) -> bool {
        let has_pages = self.saved.links.as_ref().is_some_and(|links| links.head < self.queue.due);
        self.saved.readable
            && (has_pages || self.needs_filling() || (self.rescan_since_ms().is_some() && !self.rescan_is_late))
    }

    /// Whether each row that the target has is in the index, or will be swept unless it is by then.
    pub fn is_covered(&self) -> bool {
        let is_copying = self.saved.sending_copy().is_some() && !self.is_resumed;
        self.saved.request.is_some()
            || self.saved.links.as_ref().is_some_and(|links| links.is_complete || (links.is_filling && is_copying))
    }

    /// Whether the index shows it when this foreign key changes one of its rows.
    pub fn indexes_columns_of(&self, key: &ForeignKey) -> bool {
        let places = self.saved.schema.as_ref().and_then(|schema| key.places(schema, |pair| &pair.0));
        places
            .zip(self.layout.as_ref())
            .is_some_and(|(places, layout)| layout.sets[..layout.searchable].contains(&places))
    }

    /// How many snapshots and rescans are requested or under way.
    pub fn pending_snapshots(&self) -> u8 {
        let is_running = self.saved.copy.as_ref().is_some_and(|copy| copy.pass != Pass::Fill);
        u8::from(self.saved.request.is_some() || self.rescan_since_ms().is_some()) + u8::from(is_running)
    }

    pub fn has_rows_to_copy(&self) -> bool {
        self.saved.request.is_some() || self.saved.sending_copy().is_some_and(|copy| !copy.unsent.is_empty())
    }

    pub fn has_many_rows_to_copy(&self) -> bool {
        self.has_rows_to_copy() && self.estimated_rows >= MANY_ROWS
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
