//! Merges the log's changes and the chunks of snapshots into one versioned stream.
//!
//! [`Capture`] is a state machine, and its caller does all I/O. The caller repeats these steps:
//!
//! 1. It reports the log's rows with [`Capture::change`], and each transaction's end with [`Capture::advance`].
//! 2. It looks up the [`Capture::unchecked`] tables in the catalog, and reports with [`Capture::catalog_read`].
//! 3. It gives the jobs of [`Capture::plan`] to readers, and their results to [`Capture::answer`].
//! 4. It passes each [`Capture::next_step`] on to a [`Window`](crate::Window).
//!
//! A *copy* is a snapshot of one table. It is read in *chunks*, each a range of keys. A chunk is corrected with the
//! changes that the log shows while it is read, so no lock is needed.
//!
//! The [`KeyIndex`] holds what the log leaves out: which rows a cascade can reach, and how many equal rows a table
//! without a key has.

mod cascade;
mod chunk;
mod copy;
mod fills;
mod gaps;
mod index;
mod keyless;
mod links;
mod marks;
mod outbox;
mod passes;
mod pending;
mod range;
mod records;
mod rows;
mod schemas;
mod set_aside;
mod settle;
mod sift;
mod stopovers;
mod table;
mod transactions;
mod views;

pub use chunk::{Answer, Found, Job, JobId, Rows, Task};
pub use gaps::TargetStatus;
pub use index::{Collator, IndexEntry, IndexMark, KeyIndex, Slot};
pub use links::{Action, ForeignKey};
pub use pending::CopyStatus;
pub use range::KeyRange;
pub use schemas::Contents;
pub use table::{Described, Progress, SavedTable};
pub use views::Viewing;

use crate::{Clock, Column, Origin, Result, Schema, Step, TableName};
use chunk::Chunk;
use fills::FillCheck;
use index::Indexer;
use links::ForeignKeys;
use outbox::Outbox;
use serde::{Deserialize, Serialize};
use sift::Cause;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use table::{Check, Table};
use views::Views;

/// A place in one server's log. Offsets of different servers cannot be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogOffset {
    /// The number at the end of the log file's name.
    pub file: u64,
    /// The offset in that file.
    pub byte: u64,
}

impl fmt::Display for LogOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06}:{}", self.file, self.byte)
    }
}

/// Names a table within one [`Capture`]. After [`Capture::forget`], the id may be given to another table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableId(usize);

/// What to do when the log cannot say what a table holds, as after a purge or DDL that rewrites rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GapPolicy {
    /// Take a snapshot of the table. This needs a source that has tables, and a format that has sweeps.
    Snapshot,
    /// Warn, and go on without the missing changes.
    Accept,
    /// Fail, unless a snapshot that was asked for will cover the gap.
    Stop,
}

/// The limits and policies of a [`Capture`], which are fixed for its life.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How many jobs may at once be with readers, or be answered and waiting for the log to catch up.
    pub max_jobs: usize,
    /// The most rows that one job may read.
    pub max_chunk_rows: usize,
    /// The most rows that all snapshots together read in a second. `None` sets no limit, and 0 is not allowed.
    pub copy_rate: Option<u32>,
    /// What happens where the log cannot say what a table holds.
    pub gaps: GapPolicy,
    /// Whether messages are in another tool's format, whose consumers take any change of schema as it comes.
    pub foreign_format: bool,
    /// Whether the rows of a table without a key are sent with one that is made up.
    pub row_keys: bool,
    /// Whether the run ends once it has caught up. Paced snapshots then wait for [`Capture::close`].
    pub once: bool,
}

type KeyRule = dyn Fn(&TableName) -> Vec<String>;
type ColumnRule = dyn Fn(&TableName, &Column) -> bool;

/// What the user has said of single tables.
pub struct Rules {
    /// The columns that are named as a table's key. There are none unless it has such a rule.
    pub named_key: Box<KeyRule>,
    /// Whether a column is masked or left out further on, so that the index must not hold its values.
    pub hides: Box<ColumnRule>,
}

impl Default for Rules {
    fn default() -> Self {
        Self { named_key: Box::new(|_| Vec::new()), hides: Box::new(|_, _| false) }
    }
}

/// What a source whose tables can be read brings along.
pub struct Indexing {
    /// Opened at [`Progress::index`].
    pub index: Box<dyn KeyIndex>,
    /// For foreign keys on text.
    pub collator: Box<dyn Collator>,
    /// As for [`Capture::set_foreign_keys`].
    pub foreign_keys: Vec<ForeignKey>,
    /// Where the log ends as the session begins.
    pub log_end: LogOffset,
}

/// The state of every followed table, and the stream of steps that results. The [module](self) says how to drive it.
pub struct Capture {
    options: Options,
    rules: Rules,
    out: Outbox,
    /// `None` if the source has only a log.
    index: Option<Indexer>,
    foreign_keys: ForeignKeys,
    /// `None` unless some table is filtered, embedded or merged.
    views: Option<Views>,
    /// Whether foreign keys were in force for the changes that are being read.
    is_cascading: bool,
    /// Tells the change that is being followed to its children from all earlier ones.
    event: u64,
    /// The arguments of each [`Capture::doubt`] in this transaction.
    doubted: BTreeSet<(TableName, bool, bool)>,
    /// Whether what is being requested follows from a read, and so from a change that may lie far back.
    is_catching_up: bool,
    /// The last table without a key that has begun a query.
    scanning: Option<TableId>,
    /// After a crash: where the log ended. What cascades up to there led to may have been sent.
    repeats_until: Option<LogOffset>,
    /// Room for a change's images.
    images: Vec<u8>,
    tables: Vec<Table>,
    /// The tables that exist, as far as the stream knows.
    ids: BTreeMap<TableName, TableId>,
    previous_schemas: BTreeMap<TableName, Arc<Schema>>,
    /// The last few tables that were dropped or renamed.
    dropped: VecDeque<TableName>,
    /// The reads that are in flight, in the order of their registration.
    chunks: Vec<Chunk>,
    next_job: u64,
    /// The last job that was made before `note_pending` was called.
    noted_job: JobId,
    position: LogOffset,
    now: Duration,
    /// The tables that `plan` must look at. With thousands, it cannot look at all on every turn.
    unsettled: BTreeSet<TableId>,
    /// The tables with a snapshot under way, as `plan` last saw them.
    copying: BTreeSet<TableId>,
    /// Whether a schema has been replaced or forgotten since the last gate.
    has_superseded: bool,
    /// Set once a run with `--once` has passed its end position.
    closed: bool,
    /// When the paced snapshots that are now running began.
    paced_since: Option<Duration>,
    /// No paced snapshot begins before this time.
    paced_not_before: Duration,
    /// Until then, the rows that were read have used up the copy rate.
    reads_not_before: Duration,
    /// Until then, sweeps are held back while many tables are being copied.
    sweeps_not_before: Duration,
}

impl Capture {
    /// Resumes from a checkpoint, or starts afresh from the default `progress`. `clock` must start above
    /// [`Progress::highest`]. Every table will be checked against the catalog again.
    pub fn new(
        progress: Progress,
        clock: Clock,
        mut options: Options,
        rules: Rules,
        indexing: Option<Indexing>,
    ) -> Self {
        // All jobs may be out before the first is counted against the rate.
        let paced_rows = options.copy_rate.map_or(usize::MAX, |rate| (rate as usize).div_ceil(20));
        options.max_chunk_rows = options.max_chunk_rows.min(paced_rows);
        let tables: Vec<_> = progress.tables.into_iter().map(|saved| Table::new(saved, options.row_keys)).collect();
        let indexing_end = indexing.as_ref().map(|indexing| indexing.log_end);
        let split = |Indexing { index, collator, foreign_keys, .. }| {
            (Indexer::new(index, collator, progress.index), foreign_keys)
        };
        let (index, foreign_keys) = indexing.map(split).unzip();
        let is_lost = progress.index.is_some_and(|mark| index.as_ref().is_none_or(|index| !index.has(mark)));
        let mut capture = Self {
            options,
            rules,
            index,
            foreign_keys: ForeignKeys::new(foreign_keys.unwrap_or_default()),
            views: None,
            is_cascading: true,
            event: 0,
            doubted: BTreeSet::new(),
            is_catching_up: false,
            scanning: None,
            repeats_until: indexing_end.filter(|_| progress.index.is_some() && !progress.is_last),
            images: Vec::new(),
            out: Outbox::new(clock, progress.sent),
            ids: tables.iter().enumerate().map(|(index, table)| (table.saved.name.clone(), TableId(index))).collect(),
            unsettled: (0..tables.len()).map(TableId).collect(),
            copying: BTreeSet::new(),
            has_superseded: false,
            previous_schemas: progress.previous_schemas.into_iter().collect(),
            dropped: VecDeque::new(),
            tables,
            chunks: Vec::new(),
            next_job: 0,
            noted_job: JobId(0),
            position: LogOffset::default(),
            now: Duration::ZERO,
            closed: false,
            paced_since: None,
            paced_not_before: Duration::ZERO,
            reads_not_before: Duration::ZERO,
            sweeps_not_before: Duration::ZERO,
        };
        for id in capture.ids() {
            if is_lost {
                capture.tables[id.0].lose_index();
            }
            capture.lay_out(id);
            // Rows that the cascade had made stale may have been sent, and the index has lost them.
            let table = &capture.tables[id.0];
            if table.is_resumed && table.rescan_since_ms().is_some() && !progress.is_last {
                capture.note_lost_cascade(id, "a crash has cut its snapshot just after a cascade");
            }
        }
        capture
    }

    /// The id of a followed table. `None` if it was never tracked, or has been forgotten.
    pub fn find(&self, name: &TableName) -> Option<TableId> {
        self.ids.get(name).copied()
    }

    /// The ids of all followed tables, in the order of their names.
    pub fn ids(&self) -> Vec<TableId> {
        self.ids.values().copied().collect()
    }

    /// The names of all followed tables, sorted.
    pub fn names(&self) -> Vec<TableName> {
        self.ids.keys().cloned().collect()
    }

    /// The table's name in the source. It is empty once the table has been forgotten.
    pub fn name(&self, id: TableId) -> &TableName {
        &self.tables[id.0].saved.name
    }

    /// The schema of the table's rows at the stream's position, if that is known.
    pub fn schema(&self, id: TableId) -> Option<&Arc<Schema>> {
        self.tables[id.0].readable_schema()
    }

    /// Makes the next change begin a new tick of the clock. `now` is the source's time in Unix seconds.
    pub fn offer_tick(&mut self, now: u32) {
        self.out.clock.offer(now);
    }

    /// The origin of the changes that follow, for the caller to fill in. Each call restarts the count of an event's
    /// rows.
    pub fn origin_mut(&mut self) -> &mut Origin {
        self.out.origin_mut()
    }

    /// The buffer into which the caller decodes the images of the next [`Capture::change`]. Spans into it hold only
    /// until that call, since it may emit the batch.
    pub fn images(&mut self) -> &mut Vec<u8> {
        &mut self.out.batch.bytes
    }

    /// Emits the table's schema if it is new. Call it before decoding an event's rows, since it may replace the buffer
    /// of [`Capture::images`].
    pub fn expect_rows(&mut self, id: TableId) {
        self.tables[id.0].misfits = 0;
        self.announce_if_new(id);
    }

    fn announce_if_new(&mut self, id: TableId) {
        if self.tables[id.0].needs_announcing() {
            self.announce();
        }
    }

    /// Reports that the stream is between two transactions, and has read all up to `position`. This emits the chunks
    /// that were waiting for it. Fails if the source keeps refusing to read a table.
    pub fn advance(&mut self, position: LogOffset) -> Result<()> {
        self.position = position;
        self.end_transaction();
        self.index.iter_mut().for_each(Indexer::leave_transaction);
        self.doubted.clear();
        if !self.chunks.is_empty() {
            self.is_catching_up = true;
            let released = self.release_chunks();
            self.is_catching_up = false;
            released?;
        }
        self.bound_repeats();
        self.check()
    }

    /// Fails if the index has, or a filter. No step comes after that, and the session must end.
    #[inline]
    pub fn check(&self) -> Result<()> {
        let of_views = || self.views.as_ref()?.failure.clone();
        self.index.as_ref().and_then(|index| index.failure.clone()).or_else(of_views).map_or(Ok(()), Err)
    }

    /// Reports that a checkpoint is saved, which has this mark and these [`Progress::maps`].
    pub fn release_index(&mut self, mark: IndexMark, maps: Vec<u32>) {
        if let Some(index) = &mut self.index {
            index.release(mark, maps);
        }
    }

    /// Whether it is certain that the table has no rows at the stream's position.
    pub fn is_empty(&self, id: TableId) -> bool {
        self.tables[id.0].saved.is_empty && !self.tables[id.0].has_rows_to_copy()
    }

    /// Reports that a run with `--once` has passed its end position. Snapshots and rows that are requested from now on
    /// are left to the next run.
    pub fn close(&mut self) {
        if !self.closed {
            self.sift_all();
        }
        self.closed = true;
    }

    /// Whether the run is closed, and all that was pending then has been emitted. At that point it fails instead if
    /// some table could not be synced.
    pub fn is_finished(&self) -> Result<bool> {
        if !self.closed || !self.chunks.is_empty() {
            return Ok(false);
        }
        let mut finished = true;
        let mut unfit = None;
        for table in self.ids.values().map(|id| &self.tables[id.0]) {
            let saved = &table.saved;
            let checked = matches!(table.check, Check::Done);
            if checked && table.unfit.is_some() && !table.is_late() {
                unfit = table.unfit.clone();
                continue;
            }
            let settled = match table.is_late() {
                true => checked || !saved.readable,
                false => checked && saved.request.is_none(),
            };
            finished &= !table.needs_announcing();
            finished &= settled && saved.copy.is_none() && saved.keys.is_empty() && table.fill_check.is_none();
            finished &= table.is_late() || !table.has_cascades_due();
            finished &= saved.view.marks.is_empty();
        }
        unfit.filter(|_| finished).map_or(Ok(finished), Err)
    }

    /// Whether it has nothing to do until the log brings more.
    pub fn is_idle(&self) -> bool {
        let is_sifted = self.views.is_none() || (self.out.batch.changes.is_empty() && self.out.steps.is_empty());
        self.unsettled.is_empty() && self.copying.is_empty() && self.chunks.is_empty() && is_sifted
    }

    /// Emits the open batch, however small, unless it is empty.
    pub fn flush(&mut self) {
        self.out.flush();
    }

    /// Emits the open batch if it is large enough, or drops the images that no change has used.
    pub fn flush_if_full(&mut self) {
        self.out.flush_if_full();
    }

    /// Emits a checkpoint. It must be saved together with the position of the last [`Capture::advance`].
    pub fn checkpoint(&mut self) {
        self.out.flush();
        if self.is_holding() {
            return;
        }
        let progress = self.progress();
        self.out.steps.push_back(Step::Checkpoint(progress));
    }

    /// Emits the checkpoint with which a session ends.
    pub fn last_checkpoint(&mut self) {
        self.out.flush();
        let progress = self.progress();
        let is_last = progress.index.is_some() && self.repeats_until.is_none();
        self.out.steps.push_back(Step::Checkpoint(Progress { is_last, ..progress }));
    }

    /// Emits a checkpoint that is saved before anything more is written.
    pub fn gate(&mut self) {
        self.has_superseded = false;
        self.out.flush();
        self.release();
        let progress = self.progress();
        self.out.steps.push_back(Step::Gate(progress));
    }

    /// Whether [`Capture::next_step`] has something to return. The open batch does not count.
    pub fn has_steps(&self) -> bool {
        !self.out.steps.is_empty()
    }

    /// Takes the oldest step. Their queue has no bound, so the caller should empty it often.
    pub fn next_step(&mut self) -> Option<Step<Progress>> {
        self.sift(Cause::Change);
        self.check().ok()?;
        self.views.iter_mut().for_each(|views| views.sifted = views.sifted.saturating_sub(1));
        self.out.steps.pop_front()
    }

    fn progress(&mut self) -> Progress {
        self.sift(Cause::Change);
        let is_in_transaction = self.index.as_ref().is_some_and(Indexer::is_in_transaction);
        let index = self.index.as_mut().and_then(Indexer::commit);
        let save = |id: &TableId| {
            let table = &self.tables[id.0];
            let mut saved = table.saved.clone();
            saved.keys.extend(table.late_keys.iter().cloned());
            saved.view.marks.waiting.extend(table.marking.late.iter().cloned());
            if is_in_transaction {
                // The index goes back to the transaction's start, and takes along what was sifted since.
                saved.view.members = None;
                saved.view.joins = None;
            }
            for chunk in self.chunks.iter().filter(|chunk| chunk.table == *id && !chunk.is_cascade) {
                saved.view.marks.waiting.extend(chunk.marks.iter().cloned());
                if let Some(links) = saved.links.as_mut().filter(|_| !chunk.missed.is_empty()) {
                    links.rescan_since_ms.get_or_insert(self.out.time_ms());
                }
                if let Task::Keys(keys) = &chunk.job.task {
                    saved.keys.extend(keys.iter().cloned());
                }
            }
            saved
        };
        Progress {
            previous_schemas: self.previous_schemas.clone().into_iter().collect(),
            sent: self.out.sent,
            index,
            is_last: false,
            tables: self.ids.values().map(save).collect(),
        }
    }
}
