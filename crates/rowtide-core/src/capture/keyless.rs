//! Tables without a key. Each row gets one: a hash of its values, and its number among the rows that are equal.
//!
//! The index counts each hash. An insert takes the next number, and a delete gives up the highest.
//!
//! A snapshot is one query, whose start lies between two watermarks. Changes past the high one are counted on top, so a
//! count may be below zero until the query brings the row. A hash that has changed between the two is in doubt, and is
//! counted by another query.

use super::cascade::{Cascade, MAX_MISSED};
use super::chunk::{Chunk, Rows};
use super::index::Slot;
use super::{Capture, Job, LogOffset, TableId, Task};
use crate::{Cell, Key, Op, Row, RowWriter, Schema, Span};
use foldhash::HashSet;
use std::time::Duration;

/// One map counts each hash. The next has only those that repeat, so that most deletes read nothing from disk.
pub(super) const COUNT_MAPS: u32 = 2;
/// With more changes than this before a query is known to have begun, it is made again.
const MAX_EARLY_BYTES: usize = 4 << 20;
/// After this many queries in vain, the user is told.
const MANY_FAILURES: u32 = 500;
const LEAST_REST: Duration = Duration::from_millis(20);

/// A snapshot of a table without a key.
#[derive(Debug, Default)]
pub(super) struct Scan {
    /// The hashes that are not counted yet. `None` stands for all.
    unknown: Option<HashSet<u128>>,
    query: Option<Query>,
    not_before: Duration,
    /// How many queries in a row could count none of those.
    failures: u32,
}

#[derive(Debug, Default)]
struct Query {
    id: u64,
    /// Until its high watermark is known: each change, with the start of its transaction and whether it adds the row.
    early: Vec<(LogOffset, bool, Vec<u8>)>,
    early_bytes: usize,
    /// From then on: the hashes that it cannot count.
    doubts: Option<HashSet<u128>>,
    /// The cascades that may have reached rows which it has yet to bring.
    missed: Vec<Cascade>,
}

impl Scan {
    /// Whether some rows are left to a query that counts only their hashes. A cascade would give them others.
    pub fn is_recounting(&self) -> bool {
        self.unknown.is_some()
    }

    /// False once its query has met more cascades than it can keep.
    pub fn note_cascade(&mut self, cascade: &Cascade) -> bool {
        let Some(query) = &mut self.query else { return true };
        query.missed.push(cascade.clone());
        query.missed.len() <= MAX_MISSED
    }
}

/// Whether every row has the same hash under both schemas.
pub(super) fn keeps_hashes(old: &Schema, new: &Schema) -> bool {
    let mut kept = new.columns.iter().filter(|column| column.id <= old.traits.last_id);
    old.columns.iter().all(|was| {
        kept.next().is_some_and(|now| {
            (now.id, now.traits.generated) == (was.id, was.traits.generated)
                && was.kind.widening_to(&now.kind).is_some_and(|gain| gain.is_empty())
        })
    })
}

impl Capture {
    /// A column that holds its fill is left out, so that adding one changes no hash. A generated one follows from the others.
    fn hash_of(&self, schema: &Schema, row: Row<'_>) -> u128 {
        // The hash is much faster on one piece than on many.
        let mut bytes = Vec::with_capacity(row.0.len() + 8 * schema.columns.len());
        for (column, cell) in schema.columns.iter().zip(row) {
            if cell != column.fill_cell() && !column.traits.generated {
                bytes.extend_from_slice(&(column.id | u32::from(cell == Cell::Null) << 31).to_le_bytes());
                bytes.extend_from_slice(&(cell.identity().len() as u32).to_le_bytes());
                bytes.extend_from_slice(cell.identity());
            }
        }
        self.index.as_ref().map_or(0, |index| index.hasher().hash(&bytes).as_u128())
    }

    /// Takes a change from the log.
    pub(super) fn change_keyless(&mut self, id: TableId, before: Option<Span>, after: Option<Span>, send: bool) {
        self.index.iter_mut().for_each(|index| index.enter_transaction());
        let table = &mut self.tables[id.0];
        let Some(schema) = table.saved.schema.clone() else { return };
        // A snapshot will bring it.
        if table.saved.counts.is_none() && table.has_rows_to_copy() {
            return;
        }
        if !self.options.row_keys && table.scan.is_none() {
            return self.send_keyless(id, before.map(|span| (span, None)), after.map(|span| (span, None)), send);
        }
        let hashed = |span: Span| (span, self.hash_of(&schema, span.row(&self.out.batch.bytes)));
        let before = before.map(hashed);
        let after = after.map(hashed);
        let mut count = |image: Option<(Span, u128)>, adds: bool| {
            let (span, hash) = image?;
            let number = self.is_counted(id, span, hash, adds).then(|| self.count(id, span, hash, adds))??;
            Some((span, Some((hash, number))))
        };
        let gone = count(before, false);
        let new = count(after, true);
        self.send_keyless(id, gone, new, send);
    }

    /// Whether a change to this hash is counted now. If that is not known yet, it is kept.
    fn is_counted(&mut self, id: TableId, span: Span, hash: u128, adds: bool) -> bool {
        let scan = self.tables[id.0].scan.as_mut();
        let Some(scan) = scan.filter(|scan| scan.unknown.as_ref().is_none_or(|unknown| unknown.contains(&hash))) else {
            return true;
        };
        let Some(query) = &mut scan.query else { return false };
        if let Some(doubts) = &query.doubts {
            return !doubts.contains(&hash);
        }
        let row = span.row(&self.out.batch.bytes).0;
        query.early_bytes += row.len() + size_of::<(LogOffset, bool, Vec<u8>)>();
        query.early.push((self.position, adds, row.to_vec()));
        if query.early_bytes > MAX_EARLY_BYTES && query.early.len() > 2 {
            scan.query = None;
        }
        false
    }

    /// Counts a row in or out. Gives its number among its equals, unless the target has not had it.
    fn count(&mut self, id: TableId, span: Span, hash: u128, adds: bool) -> Option<u64> {
        let table = &self.tables[id.0];
        let index = self.index.as_mut()?;
        let slot = Slot { map: table.saved.counts?, bucket: hash as u64 };
        let key = ((hash >> 64) as u64).to_le_bytes();
        let repeated = Slot { map: slot.map + 1, ..slot };
        let mut read = |slot| index.get(slot, &key).and_then(|bytes| str::from_utf8(&bytes).ok()?.parse::<i64>().ok());
        let held = if adds || table.scan.is_some() { read(slot).unwrap_or(0) } else { read(repeated).unwrap_or(1) };
        let count = if adds { held + 1 } else { held - 1 };
        let mut digits = itoa::Buffer::new();
        let value = Some(digits.format(count).as_bytes());
        index.put(slot, &key, value.filter(|_| count != 0));
        if held.max(count) > 1 {
            index.put(repeated, &key, value.filter(|_| count > 1));
        }
        if held.max(count) == 1 && self.tables[id.0].layout.is_some() {
            let row = span.row(&self.out.batch.bytes).0.to_vec();
            let mut table = self.table_index(id)?;
            let record = table.record_of(Row(&row));
            let key = Key(hash.to_le_bytes().to_vec());
            if adds { table.add(key, record) } else { table.remove(key, &record) }
        }
        u64::try_from(held.max(count)).ok().filter(|number| *number > 0)
    }

    /// The row with its key behind it, unless the format has no use for that.
    fn keyed(&mut self, (span, key): (Span, Option<(u128, u64)>)) -> Span {
        let Some((hash, number)) = key.filter(|_| self.options.row_keys) else { return span };
        let bytes = &mut self.out.batch.bytes;
        let start = if span.end == bytes.len() { span.start } else { bytes.len() };
        if start != span.start {
            bytes.extend_from_within(span.start..span.end);
        }
        let digits =
            hash.to_be_bytes().map(|byte| [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
        bytes.push_text(|out| {
            out.extend_from_slice(digits.as_flattened());
            out.push(b'-');
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        });
        Span { start, end: bytes.len() }
    }

    fn send_keyless(
        &mut self,
        id: TableId,
        gone: Option<(Span, Option<(u128, u64)>)>,
        new: Option<(Span, Option<(u128, u64)>)>,
        send: bool,
    ) {
        let is_update = !self.options.row_keys || gone.map(|(_, key)| key) == new.map(|(_, key)| key);
        let before = gone.map(|gone| self.keyed(gone));
        let after = new.map(|new| self.keyed(new));
        let table = &mut self.tables[id.0];
        let Some(schema) = table.sent_schema().cloned().filter(|_| send) else { return };
        let mut emit = |op: Op, before: Option<Span>, after: Option<Span>| {
            self.out.send(&schema, op, before, after);
            table.saved.count_change(op);
        };
        if is_update && before.is_some() && after.is_some() {
            return emit(Op::Update, before, after);
        }
        before.into_iter().for_each(|span| emit(Op::Delete, Some(span), None));
        after.into_iter().for_each(|span| emit(Op::Insert, None, Some(span)));
        self.clear_tombstones_if_due(id);
    }

    /// Asks for the next piece of the table's query, or begins a query. There is one at a time, among all tables.
    pub(super) fn request_scan(&mut self, id: TableId, jobs: &mut Vec<Job>) {
        let has_query = |other: &TableId| self.tables[other.0].scan.as_ref().is_some_and(|scan| scan.query.is_some());
        let is_waiting = self.chunks.iter().any(|chunk| chunk.table == id)
            || self.scanning.is_some_and(|other| other != id && has_query(&other));
        if is_waiting || !self.may_read(id) {
            return;
        }
        let Some(scan) = self.tables[id.0].scan.as_mut().filter(|scan| scan.not_before <= self.now) else { return };
        let is_first = scan.query.is_none();
        let query = scan.query.get_or_insert(Query { id: self.next_job, ..Query::default() }).id;
        self.scanning = Some(id);
        self.register(id, Task::Scan { query, is_first, rows: self.options.max_chunk_rows }, jobs);
    }

    /// Counts and sends one piece of a query. `high` is its high watermark.
    pub(super) fn send_scanned(&mut self, chunk: &Chunk, query_id: u64, high: LogOffset, rows: Rows) {
        let id = chunk.table;
        let schema = &chunk.job.schema;
        let Some(mut scan) = self.tables[id.0].scan.take() else { return };
        let Some(mut query) = scan.query.take_if(|query| query.id == query_id) else {
            self.tables[id.0].scan = Some(scan);
            return;
        };
        // `count` must know that a snapshot is under way.
        self.tables[id.0].scan = Some(Scan::default());
        let early = std::mem::take(&mut query.early);
        let doubtful = early.iter().filter(|(start, ..)| *start < high).map(|(.., row)| self.hash_of(schema, Row(row)));
        let doubts = query.doubts.take().unwrap_or_else(|| doubtful.collect());
        if scan.unknown.as_ref().is_some_and(|unknown| unknown.is_subset(&doubts)) {
            scan.failures += 1;
            if scan.failures % MANY_FAILURES == 0 {
                log::warn!(
                    "the copy of {} cannot end while equal rows come and go this fast. Give it a key, or name one with --key",
                    schema.name
                );
            }
            self.tables[id.0].scan = Some(Scan { not_before: self.now + LEAST_REST, ..scan });
            return;
        }
        let Some(sent_schema) = self.tables[id.0].sent_schema().cloned() else { return };
        let read = rows.spans.iter().map(|span| (Op::Read, span.row(&rows.bytes)));
        let logged = early.iter().map(|(_, adds, row)| (if *adds { Op::Insert } else { Op::Delete }, Row(row)));
        let mut values = std::collections::BTreeSet::new();
        for (op, row) in read.chain(logged) {
            let hash = self.hash_of(schema, row);
            if doubts.contains(&hash) || scan.unknown.as_ref().is_some_and(|unknown| !unknown.contains(&hash)) {
                continue;
            }
            self.note_values(id, row, &query.missed, &mut values);
            let span = Span::append(&mut self.out.batch.bytes, row.0);
            let Some(number) = self.count(id, span, hash, op != Op::Delete) else { continue };
            let image = Some(self.keyed((span, Some((hash, number)))));
            self.out.send(&sent_schema, op, image.filter(|_| op == Op::Delete), image.filter(|_| op != Op::Delete));
            self.tables[id.0].saved.copy.iter_mut().for_each(|copy| copy.rows += u64::from(op == Op::Read));
            self.out.flush_if_full();
        }
        self.out.flush();
        self.replay(&query.missed, &values);
        if !doubts.is_empty() && !query.missed.is_empty() {
            self.note_lost_cascade(id, "a cascade has come while some of its rows could not be counted");
        }
        let table = &mut self.tables[id.0];
        table.saved.is_empty &= rows.spans.is_empty();
        table.scan = match (rows.cut_short, doubts.is_empty()) {
            (true, _) => Some(Scan { query: Some(Query { doubts: Some(doubts), ..query }), ..scan }),
            (false, false) => {
                log::debug!(
                    "{}: {} kinds of row changed as its query began, and are counted again",
                    schema.name,
                    doubts.len()
                );
                Some(Scan { unknown: Some(doubts), ..Scan::default() })
            }
            (false, true) => {
                table.saved.copy.iter_mut().for_each(|copy| copy.unsent.clear());
                None
            }
        };
    }
}
