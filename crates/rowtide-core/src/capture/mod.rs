//! Joins the log's changes and the copy's chunks into one versioned stream.
//!
//! The caller reads the log, runs the jobs and reads the catalog. It tells the capture what it found, and
//! hands the capture's steps on.

mod chunk;
mod copy;
mod outbox;
mod pending;
mod range;
mod schemas;
mod table;

pub use chunk::{Answer, Found, Job, JobId, Rows, Task};
pub use range::KeyRange;
pub use schemas::{Contents, TargetStatus};
pub use table::{Described, Progress, SavedTable};

use crate::{Cell, Clock, Error, Key, Op, Origin, Result, Schema, Span, Step, TableName};
use chunk::Chunk;
use outbox::Outbox;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use table::{Check, SnapshotRequest, Table};

/// More keys than this are cheaper to forget, and to cover with a copy of the table.
const MAX_OWED_KEYS: usize = 50_000;
/// A table is copied again, to sweep its tombstones, when they outnumber both this and its rows.
const MAX_TOMBSTONES: u64 = 10_000_000;
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// A place in one server's log: the file's number and a byte offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogOffset {
    pub file: u64,
    pub byte: u64,
}

impl fmt::Display for LogOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:06}:{}", self.file, self.byte)
    }
}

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

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How many jobs may be out, or wait for the stream, at once.
    pub max_jobs: usize,
    pub max_chunk_rows: usize,
    /// The most rows that copies read in a second.
    pub copy_rate: Option<u32>,
    /// What happens where the log cannot say what a table holds.
    pub gaps: GapPolicy,
    /// Messages are in another tool's format, whose consumers take any change of schema as it comes.
    pub foreign_format: bool,
    /// The run ends once it has caught up.
    pub once: bool,
}

/// One copy in progress, for people to look at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyStatus {
    pub name: TableName,
    pub rows: u64,
    pub estimated_rows: u64,
}

pub struct Capture {
    options: Options,
    out: Outbox,
    tables: Vec<Table>,
    /// The tables that exist, as far as the stream knows.
    ids: BTreeMap<TableName, TableId>,
    previous_schemas: BTreeMap<TableName, Arc<Schema>>,
    /// In the order of their registration.
    chunks: Vec<Chunk>,
    next_job: u64,
    /// The last job before the debts were noted.
    noted_job: JobId,
    position: LogOffset,
    now: Duration,
    /// The tables that `plan` must look at. With thousands, it cannot look at all on every turn.
    unsettled: BTreeSet<TableId>,
    /// Those with a copy under way, as `plan` last saw them.
    copying: BTreeSet<TableId>,
    /// Whether a schema has been replaced or forgotten since the last gate.
    has_superseded: bool,
    /// Set once a run with `--once` has passed its end position.
    closed: bool,
    paced_since: Option<Duration>,
    paced_not_before: Duration,
    /// Until then, the rows that were read have used up the copy rate.
    reads_not_before: Duration,
}

impl Capture {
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

    pub fn find(&self, name: &TableName) -> Option<TableId> {
        self.ids.get(name).copied()
    }

    pub fn ids(&self) -> Vec<TableId> {
        self.ids.values().copied().collect()
    }

    pub fn names(&self) -> Vec<TableName> {
        self.ids.keys().cloned().collect()
    }

    pub fn name(&self, id: TableId) -> &TableName {
        &self.tables[id.0].saved.name
    }

    /// The schema of the table's rows at the stream's position, if that is known.
    pub fn schema(&self, id: TableId) -> Option<&Arc<Schema>> {
        self.tables[id.0].readable_schema()
    }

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

    /// Has the next message begin a tick at the source's time `now`.
    pub fn offer_tick(&mut self, now: u32) {
        self.out.clock.offer(now);
    }

    /// Where the next messages come from.
    pub fn origin_mut(&mut self) -> &mut Origin {
        self.out.origin_mut()
    }

    /// The buffer into which the images of the next `change` are decoded.
    pub fn images(&mut self) -> &mut Vec<u8> {
        &mut self.out.batch.bytes
    }

    /// Call before decoding an event's rows.
    pub fn expect_rows(&mut self, id: TableId) {
        self.tables[id.0].misfits = 0;
        self.announce_if_new(id);
    }

    fn announce_if_new(&mut self, id: TableId) {
        if self.tables[id.0].needs_announcing() {
            self.announce();
        }
    }

    /// Takes one row's change from the log. With `send` off, it only corrects chunks: it was sent before a reconnect.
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

    /// Takes a change whose images lack some columns. An image's absent cells are unchanged, or defaults.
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

    #[inline]
    fn route(&mut self, id: TableId, before: Option<Span>, after: Option<Span>, mut send: bool) {
        let table = &mut self.tables[id.0];
        let (Some(schema), Some(keyed)) = (&table.saved.schema, after.or(before)) else { return };
        if table.saved.copy.is_some() || !self.chunks.is_empty() {
            let bytes = &self.out.batch.bytes;
            let key = schema.key_of(keyed.row(bytes));
            for chunk in self.chunks.iter_mut().filter(|chunk| chunk.table == id) {
                chunk.keep(&key, after.map(|span| span.row(bytes)), table.exact_order);
            }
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
        let sweep_owed = saved.copy.is_some() || saved.mark.is_some();
        if saved.deletes > MAX_TOMBSTONES.max(saved.rows) && !sweep_owed && self.options.gaps == GapPolicy::Snapshot {
            self.request_snapshot(id, "its tombstones outnumber its rows");
        }
    }

    /// Has the row with this key read from the source and sent, or else deleted.
    pub fn request_row(&mut self, id: TableId, key: Key) {
        let table = &mut self.tables[id.0];
        // Its row is sent ahead of its chunk, which would not take it back after a delete.
        if table.holds_back(&key) {
            table.saved.copy.iter_mut().for_each(|copy| copy.holds_back = false);
        }
        let keys = if self.closed { &mut table.late_keys } else { &mut table.saved.keys };
        keys.insert(key);
        self.unsettled.insert(id);
        if keys.len() > MAX_OWED_KEYS {
            keys.clear();
            self.owe_copy(id, "very many of its rows must be read again", true);
        }
    }

    /// The table has changed in a way that the log does not show, by a cause that may keep coming.
    pub fn request_snapshot(&mut self, id: TableId, reason: &str) {
        if self.will_copy(id) {
            return self.owe_copy(id, reason, true);
        }
        let table = &mut self.tables[id.0];
        if table.last_report.is_none_or(|last| self.now >= last + REPORT_INTERVAL) {
            table.last_report = Some(self.now);
            let name = &table.saved.name;
            log::warn!("{name} may differ from its target: {reason}. `rowtide resync {}` mends that", name.table);
        }
    }

    /// Whether a copy will follow if the log cannot say what the table holds.
    pub fn will_copy(&self, id: TableId) -> bool {
        self.options.gaps == GapPolicy::Snapshot || self.tables[id.0].has_rows_to_copy()
    }

    fn owe_copy(&mut self, id: TableId, reason: &str, paced: bool) {
        let late = self.closed;
        let mark =
            self.tables[id.0].saved.mark.get_or_insert_with(|| SnapshotRequest { reason: reason.into(), paced, late });
        mark.paced &= paced;
        self.unsettled.insert(id);
    }

    /// Fails unless a copy will cover the gap, or the user has accepted it.
    pub fn allow_gap(&self, id: TableId, reason: &str) -> Result<()> {
        let name = &self.tables[id.0].saved.name;
        match (self.will_copy(id), self.options.gaps == GapPolicy::Accept) {
            (true, _) => {}
            (false, true) => log::warn!("{name} goes on with a gap: {reason}"),
            (false, false) => {
                return Err(Error::stop(format!("{name} cannot go on without a copy: {reason}"))
                    .fix(format!("copy it: rowtide resync {} (or '*' for all), with the same flags", name.table))
                    .fix("go on without the missing changes: run once with --accept-gap"));
            }
        }
        Ok(())
    }

    /// The stream is between two transactions, and has read all up to `position`.
    pub fn advance(&mut self, position: LogOffset) -> Result<()> {
        self.position = position;
        if self.chunks.is_empty() { Ok(()) } else { self.release_chunks() }
    }

    /// A run with `--once` has passed its end position. Copies that are owed from now on are left to the next run.
    pub fn close(&mut self) {
        self.closed = true;
    }

    /// Whether all that was owed when the run closed has been sent.
    pub fn is_finished(&self) -> Result<bool> {
        if !self.closed || !self.chunks.is_empty() {
            return Ok(false);
        }
        let (mut finished, mut unfit) = (true, None);
        for table in self.ids.values().map(|id| &self.tables[id.0]) {
            let saved = &table.saved;
            let checked = matches!(table.check, Check::Done);
            if checked && table.unfit.is_some() && !table.is_late() {
                unfit = table.unfit.clone();
                continue;
            }
            let settled = match table.is_late() {
                true => checked || !saved.readable,
                false => checked && saved.mark.is_none(),
            };
            finished &= !table.needs_announcing();
            finished &= settled && saved.copy.is_none() && saved.keys.is_empty();
        }
        unfit.filter(|_| finished).map_or(Ok(finished), Err)
    }

    /// Whether it has nothing to do until the log brings more.
    pub fn is_idle(&self) -> bool {
        self.unsettled.is_empty() && self.copying.is_empty() && self.chunks.is_empty()
    }

    /// Sends the open batch, however small.
    pub fn flush(&mut self) {
        self.out.flush();
    }

    /// Adds a checkpoint. It belongs with the position of the last `advance`.
    pub fn checkpoint(&mut self) {
        self.out.flush();
        self.out.steps.push_back(Step::Checkpoint(self.progress()));
    }

    /// Adds a checkpoint that is saved before anything more is written.
    pub fn gate(&mut self) {
        self.has_superseded = false;
        self.out.flush();
        self.out.steps.push_back(Step::Gate(self.progress()));
    }

    pub fn has_steps(&self) -> bool {
        !self.out.steps.is_empty()
    }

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
