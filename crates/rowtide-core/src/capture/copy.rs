//! Runs the passes over tables: hands out their chunks as jobs, and emits the corrected rows.

use super::chunk::{Answer, Chunk, Found, Job, JobId, Rows, Task};
use super::rows::check_named_key;
use super::sift::Cause;
use super::table::{Check, CopyRun, Pass, Table};
use super::{Capture, KeyRange, LogOffset, TableId};
use crate::view::Condition;
use crate::{Key, Op, Result, Schema, Span};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// The size at which chunks are aimed.
const CHUNK_BYTES: usize = 3 << 20;
const KEYS_PER_CHUNK: usize = 1000;
/// Paced copies rest this many times as long as they ran, and so take at most a twentieth of the time.
const REST_FACTOR: u32 = 19;
const LEAST_REST: Duration = Duration::from_secs(1);
const MANY_COPIES: usize = 16;
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// How much unused time a copy with a rate may make up for.
const RATE_CREDIT: Duration = Duration::from_millis(250);

/// The catalog's row size is a rough guess, so the first chunks are small.
pub(super) fn first_chunk_rows(row_bytes: u64) -> usize {
    (CHUNK_BYTES / 4 / (row_bytes as usize).max(1)).clamp(1, 4096)
}

impl Capture {
    /// Does what is due, and returns new jobs for readers. Call it only between transactions, after
    /// [`Capture::advance`]. `now` is monotonic time from any fixed start.
    ///
    /// Fails if the catalog has shown a schema that the table cannot go on with under the gap policy.
    pub fn plan(&mut self, now: Duration) -> Result<Vec<Job>> {
        self.now = now;
        if self.repeats_until.is_some_and(|end| end <= self.position) {
            self.sift_all();
        }
        self.refresh_views();
        let mut jobs = Vec::new();
        let ids = Vec::from_iter(self.unsettled.iter().copied());
        let paced_turn = match self.options.once {
            true => self.closed,
            false => self.paced_since.is_none() && now >= self.paced_not_before,
        };
        for &id in &ids {
            self.settle(id)?;
        }
        self.review_views()?;
        for &id in &ids {
            self.begin_pass(id, paced_turn);
        }
        // A pass may have begun a generation.
        self.refresh_views();
        self.announce();
        // A sweep waits for all writes before it, so with many tables to copy, sweeps are sent together.
        let has_rows = |id: &&TableId| self.tables[id.0].has_rows_to_copy();
        let holds_sweeps =
            self.copying.iter().rev().filter(has_rows).nth(MANY_COPIES).is_some() && now < self.sweeps_not_before;
        if !holds_sweeps {
            self.sweeps_not_before = now + SWEEP_INTERVAL;
        }
        for &id in &ids {
            if !holds_sweeps || self.tables[id.0].is_keyless() {
                self.finish_pass(id);
            }
            self.request_marked(id, &mut jobs);
            self.request_keys(id, &mut jobs);
            self.request_candidates(id, &mut jobs);
            self.request_fills(id, &mut jobs);
            self.update_work_sets(id);
        }
        let mut next = self.copying.first().copied();
        while let Some(id) = next.filter(|_| self.has_room_for_job()) {
            match self.tables[id.0].is_keyless() {
                true => self.request_scan(id, &mut jobs),
                false => self.request_ranges(id, &mut jobs),
            }
            next = self.copying.range(TableId(id.0 + 1)..).next().copied();
        }
        self.rest_after_paced_copies();
        let has_reads_to_come = |id: &TableId| {
            let table = &self.tables[id.0];
            table.has_candidates() || (table.saved.view.members.is_some() && !table.saved.keys.is_empty())
        };
        self.repeats_until.take_if(|end| *end <= self.position && !self.unsettled.iter().any(has_reads_to_come));
        self.check().map(|()| jobs)
    }

    /// Updates the sets of tables that `plan` visits. A running snapshot needs another look only when a chunk is back.
    fn update_work_sets(&mut self, id: TableId) {
        let table @ Table { saved, check, fill_check, .. } = &self.tables[id.0];
        let awaits_pass = saved.readable && (table.rescan_since_ms().is_some() || table.needs_filling());
        let awaits_copy = ((saved.request.is_some() || awaits_pass) && saved.copy.is_none()) || table.has_candidates();
        let awaits_reads = (saved.readable && !table.view.is_usable())
            || !saved.keys.is_empty()
            || !saved.view.marks.is_empty()
            || fill_check.is_some();
        let awaits_sweep = saved.copy.as_ref().is_some_and(|copy| copy.unsent.is_empty());
        if matches!(check, Check::Done) && !awaits_copy && !awaits_reads && !awaits_sweep {
            self.unsettled.remove(&id);
        }
        match saved.copy {
            Some(_) => self.copying.insert(id),
            None => self.copying.remove(&id),
        };
    }

    /// Whether some job that is still wanted has not been answered.
    pub fn awaits_answers(&self) -> bool {
        self.chunks.iter().any(|chunk| chunk.answer.is_none())
    }

    /// Whether the job is still in flight: its rows have been neither emitted nor discarded.
    pub fn holds(&self, job: JobId) -> bool {
        self.chunks.iter().any(|chunk| chunk.job.id == job)
    }

    /// Takes a reader's answer, which [`Capture::advance`] acts on once the stream has reached its high watermark. The
    /// answer to a cancelled job is dropped.
    pub fn answer(&mut self, answer: Answer) {
        if let Some(chunk) = self.chunks.iter_mut().find(|chunk| chunk.job.id == answer.id) {
            chunk.answer = Some(answer);
        }
    }

    pub(super) fn cancel_chunks(&mut self, id: TableId) {
        self.drop_silent_pass(id);
        let marks = self.chunks.extract_if(.., |chunk| chunk.table == id).flat_map(|chunk| chunk.marks);
        self.tables[id.0].saved.view.marks.waiting.extend(marks);
        self.tables[id.0].scan = None;
        self.tables[id.0].queue.rewind();
    }

    pub(super) fn invalidate_chunks(&mut self, id: TableId) {
        self.chunks.iter_mut().filter(|chunk| chunk.table == id).for_each(Chunk::invalidate);
        self.tables[id.0].scan = None;
    }

    fn rest_after_paced_copies(&mut self) {
        let is_paced = |id: &TableId| self.tables[id.0].saved.copy.as_ref().is_some_and(|copy| copy.paced);
        if let Some(since) = self.paced_since.take_if(|_| !self.copying.iter().any(is_paced)) {
            self.paced_not_before = self.now + ((self.now - since) * REST_FACTOR).max(LEAST_REST);
        }
    }

    /// Registers a chunk: from now on, changes that may belong to it are kept.
    pub(super) fn register(&mut self, id: TableId, task: Task, jobs: &mut Vec<Job>) -> Option<JobId> {
        let schema = self.job_schema(id, &task)?;
        Some(self.register_with(id, schema, task, jobs))
    }

    /// The same, for a read by another schema than that of the table's view.
    pub(super) fn register_with(&mut self, id: TableId, schema: Arc<Schema>, task: Task, jobs: &mut Vec<Job>) -> JobId {
        if let Task::Keys(keys) = &task {
            self.doubt_members(id, keys);
        }
        self.next_job += 1;
        let job = Job { id: JobId(self.next_job), schema, task };
        self.chunks.push(Chunk::new(id, job.clone()));
        jobs.push(job);
        JobId(self.next_job)
    }

    fn has_room_for_job(&self) -> bool {
        self.chunks.len() < self.options.max_jobs && self.now >= self.reads_not_before
    }

    pub(super) fn may_read(&self, id: TableId) -> bool {
        self.has_room_for_job() && self.schema(id).is_some() && self.has_view(id)
    }

    pub(super) fn keys_per_chunk(&self, id: TableId) -> usize {
        KEYS_PER_CHUNK.min(self.tables[id.0].chunk_rows).min(self.options.max_chunk_rows)
    }

    fn request_keys(&mut self, id: TableId, jobs: &mut Vec<Job>) {
        while !self.tables[id.0].saved.keys.is_empty() && self.may_read(id) {
            let count = self.keys_per_chunk(id);
            let saved = &mut self.tables[id.0].saved;
            let keys = std::iter::from_fn(|| saved.keys.pop_first()).take(count).collect();
            self.register(id, Task::Keys(keys), jobs);
        }
    }

    fn request_ranges(&mut self, id: TableId, jobs: &mut Vec<Job>) {
        while self.may_read(id) {
            let table = &mut self.tables[id.0];
            let Some(copy) = &mut table.saved.copy else { return };
            let Some(place) = copy.unsent.iter().position(|unsent| unsent.job.is_none()) else { return };
            let rows = table.chunk_rows.min(self.options.max_chunk_rows);
            // A guess must leave room for a few rows too many.
            let guessed_rows = rows.min(self.options.max_chunk_rows - self.options.max_chunk_rows / 4);
            // Counting rows on the server costs a quarter as much as reading them, so even keys are spared that.
            if let Some(spacing) = table.key_spacing.filter(|_| !copy.unsent[place].sized)
                && let Some(bound) = copy.unsent[place].range.key_at((spacing * guessed_rows as f64) as i128)
            {
                copy.cut_front(place, bound);
            }
            let range = copy.unsent[place].range.clone();
            // The size may have moved since the split, and a few rows too many are no reason for another chunk.
            let most = (rows * 2).min(self.options.max_chunk_rows);
            let task =
                if copy.unsent[place].sized { Task::Range { range, rows: most } } else { Task::Split { range, rows } };
            let job = self.register(id, task, jobs);
            if let Some(copy) = &mut self.tables[id.0].saved.copy {
                copy.unsent[place].job = job;
            }
        }
    }

    /// Acts on each answer whose high watermark the stream has reached.
    pub(super) fn release_chunks(&mut self) -> Result<()> {
        while let Some(place) = (0..self.chunks.len()).find(|place| self.is_ready_to_emit(*place)) {
            // What the log has brought does not follow from a read.
            self.is_catching_up = false;
            self.sift_all();
            self.refresh_views();
            self.is_catching_up = true;
            if !self.chunks.get(place).is_some_and(|_| self.is_ready_to_emit(place)) {
                continue;
            }
            let mut chunk = self.chunks.remove(place);
            let Some(Answer { low, high, found, .. }) = chunk.answer.take() else { continue };
            self.unsettled.insert(chunk.table);
            self.doubted.clear();
            let name = &chunk.job.schema.name;
            match found {
                _ if chunk.invalidated => self.read_again(chunk),
                Found::Refusal(error) => {
                    let id = chunk.table;
                    self.read_again(chunk);
                    self.tables[id.0].refusals += 1;
                    self.start_over(id, error)?;
                }
                Found::Bound(bound) => self.split(&chunk, bound),
                Found::Rows(rows) if matches!(chunk.job.task, Task::Reach { .. }) => self.take_reached(chunk, &rows),
                Found::Rows(rows) => {
                    let what = match &chunk.job.task {
                        Task::Keys(keys) => format!("of {} keys", keys.len()),
                        Task::Range { range, .. } | Task::Split { range, .. } | Task::Reach { range, .. } => {
                            range.to_string()
                        }
                        Task::Scan { query, .. } => format!("of query {query}"),
                    };
                    let count = rows.spans.len();
                    let kept = chunk.kept.len();
                    log::debug!(
                        "{name}: chunk {what}: {count} rows, low watermark {low}, high watermark {high}, {kept} changes kept"
                    );
                    self.confirm_fills(&chunk, &rows);
                    self.send_chunk(chunk, high, rows)?;
                    self.sift_all();
                }
            }
        }
        Ok(())
    }

    /// Whether the chunk at `place` is answered, and may be emitted at the stream's position.
    fn is_ready_to_emit(&self, place: usize) -> bool {
        let chunk = &self.chunks[place];
        // A partial change cannot correct a chunk, so an earlier one may hold a stale row. The read of that
        // key must be sent after it.
        let brings_rows =
            |earlier: &Chunk| earlier.table == chunk.table && !matches!(earlier.job.task, Task::Reach { .. });
        let overtakes = matches!(chunk.job.task, Task::Keys(_)) && self.chunks[..place].iter().any(brings_rows);
        !overtakes && chunk.answer.as_ref().is_some_and(|answer| answer.high <= self.position)
    }

    /// The copy that the chunk belongs to, and the place of its range there.
    fn unsent_of(&mut self, chunk: &Chunk) -> Option<(&mut CopyRun, usize)> {
        let copy = self.tables[chunk.table.0].saved.copy.as_mut()?;
        let place = copy.unsent.iter().position(|unsent| unsent.job == Some(chunk.job.id))?;
        Some((copy, place))
    }

    fn read_again(&mut self, chunk: Chunk) {
        if let Some((copy, place)) = self.unsent_of(&chunk) {
            let unsent = &mut copy.unsent[place];
            unsent.job = None;
            unsent.sized &= !chunk.overflowed;
        }
        let table = &mut self.tables[chunk.table.0];
        if chunk.overflowed {
            table.chunk_rows = table.chunk_rows.div_ceil(2);
            table.key_spacing = None;
        }
        match chunk.job.task {
            Task::Keys(keys) if chunk.is_cascade => table.queue.keys.extend(keys),
            Task::Keys(keys) => {
                table.noted_keys.extend(keys.iter().filter(|_| chunk.job.id <= self.noted_job).cloned());
                table.saved.keys.extend(keys);
            }
            Task::Scan { .. } => table.scan = None,
            Task::Reach { .. } => table.saved.view.marks.waiting.extend(chunk.marks),
            _ => {}
        }
    }

    fn split(&mut self, chunk: &Chunk, bound: Option<Key>) {
        let Some((copy, place)) = self.unsent_of(chunk) else { return };
        let rest = &mut copy.unsent[place];
        let bound = bound.filter(|bound| Some(bound) != rest.range.through.as_ref());
        rest.job = None;
        rest.sized = bound.is_none();
        if let Some(bound) = bound {
            copy.cut_front(place, bound);
        }
    }

    fn send_chunk(&mut self, chunk: Chunk, high: LogOffset, rows: Rows) -> Result<()> {
        self.announce_if_new(chunk.table);
        self.adapt(&chunk, &rows);
        if let Some(rate) = self.options.copy_rate {
            let since = self.reads_not_before.max(self.now.saturating_sub(RATE_CREDIT));
            self.reads_not_before = since + Duration::from_secs(rows.spans.len() as u64) / rate;
        }
        let asked = if let Task::Keys(keys) = &chunk.job.task { Some(keys.clone()) } else { None };
        if self.has_named_key(&chunk.job.schema) {
            check_named_key(&chunk.job.schema, rows.spans.iter().map(|span| span.row(&rows.bytes)), asked.as_deref())?;
        }
        match (asked, &chunk.job.task) {
            (Some(_), _) if rows.cut_short => self.read_again(chunk),
            (Some(asked), _) if chunk.is_cascade => self.settle_read(chunk, &asked, rows),
            (Some(asked), _) => self.send_keys(chunk, &asked, rows),
            (_, Task::Scan { query, .. }) => self.send_scanned(&chunk, *query, high, rows),
            _ => self.send_range(chunk, rows),
        }
        Ok(())
    }

    fn send_keys(&mut self, mut chunk: Chunk, asked: &[Key], mut rows: Rows) {
        let schema = chunk.job.schema.clone();
        let noted = &mut self.tables[chunk.table.0].noted_keys;
        if chunk.job.id > self.noted_job {
            asked.iter().for_each(|key| _ = noted.remove(key));
        }
        chunk.correct(&mut rows);
        let found = rows.spans.iter().map(|span| schema.key_of(span.row(&rows.bytes))).collect::<BTreeSet<_>>();
        // A row of the log cannot stand in for a document, and asks for no read if it stays outside the filter.
        let is_kept = |key: &Key| schema.embeds().is_empty() && matches!(chunk.kept.get(key), Some(Some(_)));
        let is_missing = |key: &&Key| !found.contains(*key) && !is_kept(key);
        let missing: Vec<_> =
            asked.iter().filter(is_missing).map(|key| Span::append(&mut rows.bytes, &schema.row_of_key(key))).collect();
        // A collation may take a missing key for one that was inserted since, so those follow the deletes.
        chunk.add_kept(&mut rows, |_| !missing.is_empty());
        self.send_rows(&chunk, missing, rows, Cause::Change);
    }

    fn send_range(&mut self, mut chunk: Chunk, mut rows: Rows) {
        let schema = chunk.job.schema.clone();
        let last = rows.spans.last().filter(|_| rows.cut_short).map(|span| schema.key_of(span.row(&rows.bytes)));
        if self.has_named_key(&schema) {
            self.look_for_twins(chunk.table, &rows);
        }
        let exact_order = self.tables[chunk.table.0].exact_order;
        // What is decided here must be so for all rows, in case the server's index makes it decide otherwise.
        let is_asked = self.tables[chunk.table.0].view.condition.as_ref().is_some_and(Condition::asks_server);
        let Some((copy, place)) = self.unsent_of(&chunk) else { return };
        let range = take_range(copy, place, last);
        let cause = if is_asked && schema.predicate().is_some() && chunk.kept.is_empty() {
            Cause::FilteredRange
        } else {
            Cause::Range
        };
        chunk.correct(&mut rows);
        chunk.add_kept(&mut rows, |key| exact_order && range.contains(key));
        copy.rows += rows.spans.len() as u64;
        match copy.pass {
            Pass::Copy => self.send_rows(&chunk, Vec::new(), rows, cause),
            _ => self.index_chunk(&chunk, &rows),
        }
    }

    /// `missing` are rows that hold only a key, and are sent as deletes.
    fn send_rows(&mut self, chunk: &Chunk, missing: Vec<Span>, rows: Rows, cause: Cause) {
        let schema = &chunk.job.schema;
        self.index_chunk(chunk, &rows);
        self.out.flush();
        self.sift(Cause::Change);
        self.out.batch.bytes = rows.bytes;
        self.out.batch.changes.reserve(missing.len() + rows.spans.len());
        missing.into_iter().for_each(|key| self.out.send(schema, Op::Delete, Some(key), None));
        // Documents, and PostgreSQL's rows with values left out, are read by key for updates. Other tools send those as such.
        let is_by_key = matches!(chunk.job.task, Task::Keys(_));
        let is_update =
            self.options.foreign_format && is_by_key && (schema.is_postgres() || !schema.embeds().is_empty());
        let op = if is_update { Op::Update } else { Op::Read };
        // Without those that are outdated, a document that keeps changing would never be sent.
        chunk.outdated.iter().copied().chain(rows.spans).for_each(|row| self.out.send(schema, op, None, Some(row)));
        let is_large = self.tables[chunk.table.0].has_many_rows_to_copy();
        self.out.batch.changes.iter_mut().for_each(|change| change.is_of_large_snapshot = is_large);
        self.out.flush();
        self.sift(cause);
    }

    /// Sizes the table's next chunks by the rows of this one.
    fn adapt(&mut self, chunk: &Chunk, rows: &Rows) {
        let table = &mut self.tables[chunk.table.0];
        if let Task::Range { range, rows: most } = &chunk.job.task {
            let is_representative = table.exact_order && !rows.cut_short && rows.spans.len() * 4 >= *most;
            table.key_spacing =
                range.width().filter(|_| is_representative).map(|width| width as f64 / rows.spans.len() as f64);
        }
        if let Some(row_bytes) = rows.bytes.len().checked_div(rows.spans.len()) {
            table.chunk_rows = (CHUNK_BYTES / (row_bytes + size_of::<crate::Change>())).clamp(1, table.chunk_rows * 4);
            if rows.cut_short {
                table.chunk_rows = table.chunk_rows.min(rows.spans.len());
            }
        }
    }
}

/// Takes what a chunk has read off the unsent ranges: all of its range, or the part through `last`.
fn take_range(copy: &mut CopyRun, place: usize, last: Option<Key>) -> KeyRange {
    let unsent = &mut copy.unsent[place];
    match last.filter(|last| Some(last) != unsent.range.through.as_ref()) {
        Some(last) => {
            unsent.job = None;
            unsent.sized = false;
            unsent.range.split_front(last)
        }
        None => copy.unsent.remove(place).unwrap_or_default().range,
    }
}
