//! Reads a cascade's candidates from the source, and sends what has become of each.
//!
//! Their keys wait in pages of the index, so a cascade of any size takes little memory, and outlasts a crash.

use super::cascade::{PAGE_KEYS, Parent};
use super::chunk::{Chunk, Rows};
use super::records::Candidate;
use super::{Capture, Job, TableId, Task};
use crate::{Key, Op, Row, Span};
use std::collections::{BTreeMap, BTreeSet};

/// How far a table's queue of candidates has come in this session.
#[derive(Debug, Default)]
pub(super) struct Queue {
    /// The pages below this number are being read.
    end: u64,
    /// Those of their keys that no job has.
    pub keys: BTreeSet<Key>,
    /// The pages below this number must be read before a run with `--once` ends.
    pub due: u64,
    /// Those below this one were there for [`Capture::note_pending`].
    pub noted: u64,
    /// When the change was committed that the oldest page is about.
    pub since_ms: u64,
}

impl Queue {
    /// All pages that an earlier session has left are due.
    pub fn resume(tail: u64) -> Self {
        Self { due: tail, ..Self::default() }
    }

    /// Has the pages that are being read taken up again.
    pub fn rewind(&mut self) {
        self.end = 0;
        self.keys.clear();
    }
}

impl Capture {
    pub(super) fn enqueue(&mut self, id: TableId, keys: &[Key]) {
        let time_ms = self.out.time_ms();
        let Some(mut table) = self.table_index(id).filter(|_| !keys.is_empty()) else { return };
        let is_first = table.links.head == table.links.tail;
        table.push_page(time_ms, keys);
        let tail = table.links.tail;
        let table = &mut self.tables[id.0];
        keys.iter().for_each(|key| super::FillCheck::note_change(&mut table.fill_check, key));
        if is_first {
            table.queue.since_ms = time_ms;
        }
        if self.is_catching_up {
            table.queue.noted = tail;
        }
        if self.is_catching_up || !self.closed {
            table.queue.due = tail;
        }
        self.unsettled.insert(id);
    }

    /// Asks for the next candidates. A table has one such read at a time.
    pub(super) fn request_candidates(&mut self, id: TableId, jobs: &mut Vec<Job>) {
        if !self.tables[id.0].has_candidates() || self.chunks.iter().any(|chunk| chunk.table == id && chunk.is_cascade)
        {
            return;
        }
        let mut queue = std::mem::take(&mut self.tables[id.0].queue);
        let closed = self.closed;
        while let Some(mut table) = self.table_index(id).filter(|_| queue.keys.is_empty()) {
            table.pop_pages(queue.end.max(table.links.head));
            queue.end = table.links.head;
            let limit = if closed { queue.due } else { table.links.tail };
            if queue.end >= limit {
                break;
            }
            while queue.end < limit && queue.keys.len() < PAGE_KEYS {
                let (time_ms, keys) = table.page(queue.end).unwrap_or((queue.since_ms, Vec::new()));
                queue.since_ms = if queue.end == table.links.head { time_ms } else { queue.since_ms };
                queue.keys.extend(keys.into_iter().filter(|key| table.candidate(key).is_some()));
                queue.end += 1;
            }
        }
        let count = self.keys_per_chunk(id);
        if let Some(schema) = self.schema(id).filter(|_| !queue.keys.is_empty() && self.may_read(id)).cloned() {
            let keys = std::iter::from_fn(|| queue.keys.pop_first()).take(count).collect();
            self.register_with(id, schema, Task::Keys(keys), jobs);
            self.chunks.last_mut().into_iter().for_each(|chunk| chunk.is_cascade = true);
        }
        self.tables[id.0].queue = queue;
    }

    /// Sends what the source has shown of the candidates that were `asked` for.
    pub(super) fn settle_read(&mut self, mut chunk: Chunk, asked: &[Key], mut rows: Rows) {
        let id = chunk.table;
        let schema = chunk.job.schema.clone();
        chunk.correct(&mut rows);
        chunk.add_kept(&mut rows, |_| true);
        let row = |span: &Span| span.row(&rows.bytes);
        let mut found: BTreeMap<_, _> = rows.spans.iter().map(|span| (schema.key_of(row(span)), row(span))).collect();
        // Deletes go first, since a collation may take a row that has stayed for one that has gone.
        let (staying, gone): (Vec<_>, Vec<_>) = asked.iter().partition(|key| found.contains_key(*key));
        let is_collated =
            !self.options.foreign_format && schema.key_columns().any(|column| column.kind.collation().is_some());
        let deleted = gone.iter().filter(|_| is_collated);
        let deleted: BTreeSet<_> = deleted.filter_map(|key| self.table_index(id)?.folded_key(key)).collect();
        for key in gone.into_iter().chain(staying) {
            let Some(candidate) = self.table_index(id).and_then(|mut table| table.candidate(key)) else { continue };
            // A later cascade has reached it, which this read may not show.
            if candidate.page >= self.tables[id.0].queue.end {
                self.await_page(id, candidate.page);
                continue;
            }
            let now = found.remove(key);
            self.settle_candidate(id, key, &candidate, now, true);
            if let Some((mut table, row)) = self.table_index(id).zip(now) {
                let record = table.record_of(row);
                table.add(key.clone(), record);
            }
            self.out.flush_if_full();
        }
        for (key, row) in found.into_iter().filter(|_| !deleted.is_empty()) {
            let Some(mut table) = self.table_index(id) else { break };
            if !table.folded_key(&key).is_some_and(|folded| deleted.contains(&folded)) {
                continue;
            }
            if !table.links.is_complete {
                self.request_row(id, key);
            }
            let span = Span::append(&mut self.out.batch.bytes, row.0);
            self.out.send(&schema, Op::Read, None, Some(span));
        }
        self.out.flush();
    }

    /// Makes what was due or noted wait for this page too.
    fn await_page(&mut self, id: TableId, page: u64) {
        let head = self.tables[id.0].saved.links.as_ref().map_or(0, |links| links.head);
        let queue = &mut self.tables[id.0].queue;
        for bound in [&mut queue.due, &mut queue.noted].into_iter().filter(|bound| **bound > head) {
            *bound = (page + 1).max(*bound);
        }
    }

    /// Settles the row with this key if it is a candidate, as the log has just shown it to be `now`. The caller must
    /// index it again if this gives true.
    pub(super) fn settle_logged(&mut self, id: TableId, key: &Key, now: Option<Row<'_>>, send: bool) -> bool {
        let Some(candidate) = self.table_index(id).and_then(|mut table| table.candidate(key)) else { return false };
        // In our own format, the change that comes next has the whole row.
        let is_sent = now.is_none() || self.options.foreign_format;
        self.settle_candidate(id, key, &candidate, now, send && is_sent);
        // The cascade may have taken it out of a filter, and then that change is not sent either.
        if !is_sent && self.tables[id.0].view.condition.is_some() {
            self.request_row(id, key.clone());
        }
        true
    }

    /// Takes the candidate out of the index, and sends the change by which it has become what it is `now`.
    fn settle_candidate(&mut self, id: TableId, key: &Key, candidate: &Candidate, now: Option<Row<'_>>, send: bool) {
        self.mark_stopovers(id, key);
        let is_foreign = self.options.foreign_format;
        // Only then is it known what consumers hold of it.
        let is_unsent = is_foreign && self.repeats_until.is_none();
        let Some(mut table) = self.table_index(id) else { return };
        table.set_candidate(key, None);
        candidate.records.iter().for_each(|record| table.remove(key.clone(), record));
        let Some(first) = candidate.records.first() else { return };
        let old = first.row(table.layout, table.schema, key);
        let is_same = is_unsent && now.is_some_and(|now| table.record_of(now) == *first);
        let change = match now {
            None if is_unsent && candidate.is_new => None,
            None => Some((Op::Delete, Some(&old[..]))),
            Some(_) if !is_foreign => Some((Op::Read, None)),
            Some(_) if candidate.is_new => Some((Op::Insert, None)),
            Some(_) => Some((Op::Update, Some(&old[..]))).filter(|_| !is_same),
        };
        let table = &mut self.tables[id.0];
        if let Some(((op, before), schema)) =
            change.filter(|_| send && !table.holds_back(key)).zip(table.saved.schema.as_ref())
        {
            let before = before.map(|row| Span::append(&mut self.out.batch.bytes, row));
            let after = now.map(|row| Span::append(&mut self.out.batch.bytes, row.0));
            self.out.send(schema, op, before, after);
            table.saved.count_change(op);
        }
        if now.is_none() && !candidate.is_followed {
            let Some(known) = table.saved.schema.as_ref().map(|schema| schema.row_of_key(key)) else { return };
            self.begin_event();
            self.follow(&Parent {
                table: id,
                old: Row(&known),
                records: &candidate.records,
                update: None,
                may_move: false,
                depth: 0,
            });
        }
    }
}
