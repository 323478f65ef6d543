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

mod chunk;
mod copy;
mod fills;
mod outbox;
mod pending;
mod range;
mod schemas;
mod set_aside;
mod table;

pub use chunk::{Answer, Found, Job, JobId, Rows, Task};
pub use range::KeyRange;
pub use schemas::{Contents, TargetStatus};
pub use table::{Described, Progress, SavedTable};

use crate::{Cell, Clock, Error, Key, Op, Origin, Result, Schema, Span, Step, TableName};
use chunk::Chunk;
use fills::FillCheck;
use outbox::Outbox;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use table::{Check, SnapshotRequest, Table};

/// With more keys than this waiting to be read, a snapshot of the whole table is cheaper.
const MAX_PENDING_KEYS: usize = 50_000;
/// A table is copied again, to sweep its tombstones, when they outnumber both this and its rows.
const MAX_TOMBSTONES: u64 = 10_000_000;
/// The least time between two warnings that one table may differ from its target.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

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
    /// Whether the run ends once it has caught up. Paced snapshots then wait for [`Capture::close`].
    pub once: bool,
}

/// The progress of one snapshot, for display.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyStatus {
    /// The table's name in the source.
    pub name: TableName,
    /// How many rows the snapshot has emitted, including those before a restart.
    pub rows: u64,
    /// The catalog's estimate of the table's rows, which `rows` may exceed. It is 0 until the catalog has been read.
    pub estimated_rows: u64,
}

/// The state of every followed table, and the stream of steps that results. The [module](self) says how to drive it.
pub struct Capture {
    options: Options,
    out: Outbox,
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
}

impl Capture {
    /// Resumes from a checkpoint, or starts afresh from the default `progress`. `clock` must start above
    /// [`Progress::highest`]. Every table will be checked against the catalog again.
    pub fn new(progress: Progress, clock: Clock, mut options: Options) -> Self {
        // All jobs may be out before the first is counted against the rate.
        let paced_rows = options.copy_rate.map_or(usize::MAX, |rate| (rate as usize).div_ceil(20));
        options.max_chunk_rows = options.max_chunk_rows.min(paced_rows);
        let tables: Vec<_> = progress.tables.into_iter().map(Table::new).collect();
        Self {
            options,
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
        }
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

    /// The snapshots that are under way. Those that are requested but have not begun are left out.
    pub fn copies(&self) -> Vec<CopyStatus> {
        let status = |Table { saved, estimated_rows, .. }: &Table| {
            Some(CopyStatus {
                name: saved.name.clone(),
                rows: saved.copy.as_ref()?.rows,
                estimated_rows: *estimated_rows,
            })
        };
        self.tables.iter().filter_map(status).collect()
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

    /// Takes one row's change from the log. It is ignored while the table's schema is unknown.
    ///
    /// Turn `send` off for a change that was already emitted before a reconnect. It then only corrects chunks.
    pub fn change(&mut self, id: TableId, before: Option<Span>, after: Option<Span>, send: bool) {
        let Some(schema) = self.schema(id) else { return };
        let key = |span: Span| schema.key_cells(span.row(&self.out.batch.bytes));
        if before.zip(after).is_some_and(|(before, after)| !key(before).eq(key(after))) {
            let first = self.out.batch.changes.len();
            self.route(id, before, None, send);
            self.route(id, None, after, send);
            if let [delete, _] = &mut self.out.batch.changes[first..] {
                delete.moves_key = true;
            }
        } else {
            self.route(id, before, after, send);
        }
        self.out.row += 1;
        self.out.flush_if_full();
    }

    /// Like [`Capture::change`], for images that may lack columns. If the new image is incomplete, the row is read from
    /// the source instead. If even its key is unknown, a snapshot is requested.
    pub fn partial_change(&mut self, id: TableId, before: Option<Span>, after: Option<Span>, send: bool) {
        let Some(schema) = self.schema(id).cloned() else { return };
        let bytes = &self.out.batch.bytes;
        let old = before.map(|span| schema.key_of(span.row(bytes)));
        let new = after.map(|span| {
            let unchanged = old.iter().flat_map(Key::cells).chain(std::iter::repeat(Cell::Absent));
            let cells = schema.key_cells(span.row(bytes)).zip(unchanged);
            cells.map(|(new, old)| if new == Cell::Absent { old } else { new }).collect::<Key>()
        });
        if old.iter().chain(&new).flat_map(Key::cells).any(|cell| cell == Cell::Absent) {
            return self.request_snapshot(id, "the log left out a changed row's key");
        }
        match new.filter(|_| after.is_some_and(|span| span.row(bytes).any(|cell| cell == Cell::Absent))) {
            None => self.change(id, before, after, send),
            Some(new) => {
                if old.is_some_and(|old| old != new) {
                    self.route(id, before, None, send);
                }
                self.request_row(id, new);
                self.out.flush_if_full();
            }
        }
    }

    /// Gives a change to the chunks in flight, and emits it unless a chunk that is still to come will cover it.
    #[inline]
    fn route(&mut self, id: TableId, before: Option<Span>, after: Option<Span>, mut send: bool) {
        let table = &mut self.tables[id.0];
        let Some(schema) = &table.saved.schema else { return };
        let Some(keyed) = after.or(before) else { return };
        if table.saved.copy.is_some() || table.fill_check.is_some() || !self.chunks.is_empty() {
            let bytes = &self.out.batch.bytes;
            let key = schema.key_of(keyed.row(bytes));
            for chunk in self.chunks.iter_mut().filter(|chunk| chunk.table == id) {
                chunk.keep(&key, after.map(|span| span.row(bytes)), table.exact_order);
            }
            FillCheck::note_change(&mut table.fill_check, &key);
            send &= !table.holds_back(&key);
        }
        if !send {
            return;
        }
        let op = match (before, after) {
            (None, _) => Op::Insert,
            (_, None) => Op::Delete,
            _ => Op::Update,
        };
        self.out.send(schema, op, before, after);
        let saved = &mut table.saved;
        saved.rows = (saved.rows + u64::from(op == Op::Insert)).saturating_sub(u64::from(op == Op::Delete));
        saved.deletes += u64::from(op == Op::Delete);
        let sweep_pending = saved.copy.is_some() || saved.request.is_some();
        if saved.deletes > MAX_TOMBSTONES.max(saved.rows) && !sweep_pending && self.options.gaps == GapPolicy::Snapshot
        {
            self.request_snapshot(id, "its tombstones outnumber its rows");
        }
    }

    /// Has the row with this key read from the source and emitted. If there is no such row, a delete is emitted.
    pub fn request_row(&mut self, id: TableId, key: Key) {
        let table = &mut self.tables[id.0];
        // Its row is sent ahead of its chunk, which would not take it back after a delete.
        if table.holds_back(&key) {
            table.saved.copy.iter_mut().for_each(|copy| copy.holds_back = false);
        }
        FillCheck::note_change(&mut table.fill_check, &key);
        let keys = if self.closed { &mut table.late_keys } else { &mut table.saved.keys };
        keys.insert(key);
        self.unsettled.insert(id);
        if keys.len() > MAX_PENDING_KEYS {
            keys.clear();
            self.queue_snapshot(id, "very many of its rows must be read again", true);
        }
    }

    /// Reports that the table has changed in a way that the log does not show. The cause may keep coming, so the
    /// snapshot is paced. If no snapshot may be taken, this only warns, at most once a minute.
    pub fn request_snapshot(&mut self, id: TableId, reason: &str) {
        if self.will_copy(id) {
            return self.queue_snapshot(id, reason, true);
        }
        let table = &mut self.tables[id.0];
        if table.last_report.is_none_or(|last| self.now >= last + REPORT_INTERVAL) {
            table.last_report = Some(self.now);
            let name = &table.saved.name;
            let first = if self.options.foreign_format { "Empty its copies downstream, and then " } else { "" };
            let resync = format!("`rowtide resync {}`", name.table);
            log::warn!("{name} may differ from its target: {reason}. {first}{resync} mends that");
        }
    }

    /// Whether a copy will follow if the log cannot say what the table holds.
    pub fn will_copy(&self, id: TableId) -> bool {
        self.options.gaps == GapPolicy::Snapshot || self.tables[id.0].has_rows_to_copy()
    }

    /// Records a snapshot request. An earlier one keeps its reason, and stays paced only if this one is paced too.
    fn queue_snapshot(&mut self, id: TableId, reason: &str, paced: bool) {
        let late = self.closed;
        let request = self.tables[id.0].saved.request.get_or_insert_with(|| SnapshotRequest {
            reason: reason.into(),
            paced,
            late,
        });
        request.paced &= paced;
        self.unsettled.insert(id);
    }

    /// Fails unless a copy will cover the gap, or the user has accepted it.
    pub fn allow_gap(&self, id: TableId, reason: &str) -> Result<()> {
        let name = &self.tables[id.0].saved.name;
        match (self.will_copy(id), self.options.gaps == GapPolicy::Accept) {
            (true, _) => {}
            (false, true) => log::warn!("{name} goes on with a gap: {reason}"),
            (false, false) => {
                // Those formats cannot say which rows a copy has not brought.
                let first = if self.options.foreign_format { "empty its copies downstream, and " } else { "" };
                return Err(Error::stop(format!("{name} cannot go on without a copy: {reason}"))
                    .fix(format!("{first}copy it: rowtide resync {} (or '*' for all), with the same flags", name.table))
                    .fix("go on without the missing changes: run once with --accept-gap"));
            }
        }
        Ok(())
    }

    /// Reports that the stream is between two transactions, and has read all up to `position`. This emits the chunks
    /// that were waiting for it. Fails if the source keeps refusing to read a table.
    pub fn advance(&mut self, position: LogOffset) -> Result<()> {
        self.position = position;
        if self.chunks.is_empty() { Ok(()) } else { self.release_chunks() }
    }

    /// Reports that a run with `--once` has passed its end position. Snapshots and rows that are requested from now on
    /// are left to the next run.
    pub fn close(&mut self) {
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
        }
        unfit.filter(|_| finished).map_or(Ok(finished), Err)
    }

    /// Whether it has nothing to do until the log brings more.
    pub fn is_idle(&self) -> bool {
        self.unsettled.is_empty() && self.copying.is_empty() && self.chunks.is_empty()
    }

    /// Emits the open batch, however small, unless it is empty.
    pub fn flush(&mut self) {
        self.out.flush();
    }

    /// Emits a checkpoint. It must be saved together with the position of the last [`Capture::advance`].
    pub fn checkpoint(&mut self) {
        self.out.flush();
        self.out.steps.push_back(Step::Checkpoint(self.progress()));
    }

    /// Emits a checkpoint that is saved before anything more is written.
    pub fn gate(&mut self) {
        self.has_superseded = false;
        self.out.flush();
        self.out.steps.push_back(Step::Gate(self.progress()));
    }

    /// Whether [`Capture::next_step`] has something to return. The open batch does not count.
    pub fn has_steps(&self) -> bool {
        !self.out.steps.is_empty()
    }

    /// Takes the oldest step. Their queue has no bound, so the caller should empty it often.
    pub fn next_step(&mut self) -> Option<Step<Progress>> {
        self.out.steps.pop_front()
    }

    fn progress(&self) -> Progress {
        let save = |id: &TableId| {
            let table = &self.tables[id.0];
            let mut saved = table.saved.clone();
            saved.keys.extend(table.late_keys.iter().cloned());
            for chunk in self.chunks.iter().filter(|chunk| chunk.table == *id) {
                if let Task::Keys(keys) = &chunk.job.task {
                    saved.keys.extend(keys.iter().cloned());
                }
            }
            saved
        };
        Progress {
            previous_schemas: self.previous_schemas.clone().into_iter().collect(),
            sent: self.out.sent,
            tables: self.ids.values().map(save).collect(),
        }
    }
}
