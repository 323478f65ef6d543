//! Takes the log's rows: sends each, and shows it to the chunks in flight and to the index.

use super::cascade::Cascade;
use super::chunk::{Chunk, Rows};
use super::index::SPELLING_BITS;
use super::{Capture, FillCheck, GapPolicy, TableId, Task};
use crate::{Cell, Error, Key, Op, Result, Row, Schema, Span};
use std::collections::BTreeSet;

/// With more keys than this waiting to be read, a snapshot of the whole table is cheaper.
const MAX_PENDING_KEYS: usize = 50_000;
/// A table is copied again, to sweep its tombstones, when they outnumber both this and its rows.
const MAX_TOMBSTONES: u64 = 10_000_000;

fn is_whole(mut row: Row<'_>) -> bool {
    row.all(|cell| cell != Cell::Absent)
}

impl Capture {
    /// Says whether the changes that follow were made with foreign keys in force.
    pub fn set_cascading(&mut self, is_cascading: bool) {
        self.is_cascading = is_cascading;
    }

    /// Reports that the table may have rows. Call it for those that are not decoded.
    #[inline]
    pub fn note_rows(&mut self, id: TableId) {
        // A doubt has cost it nothing while it was empty.
        if std::mem::take(&mut self.tables[id.0].saved.is_empty) {
            self.doubted.clear();
        }
    }

    /// Takes one row's change from the log. It is ignored while the table's schema is unknown.
    ///
    /// Turn `send` off for a change that was already emitted before a reconnect. It then only corrects chunks.
    pub fn change(&mut self, id: TableId, before: Option<Span>, after: Option<Span>, send: bool) {
        self.note_rows(id);
        self.out.transactions.iter_mut().for_each(|transactions| transactions.changes += u64::from(send));
        let Some(is_keyless) = self.schema(id).map(|schema| schema.key.is_empty()) else { return };
        let [before, after] = self.without_null_keys(id, [before, after]);
        let route = |capture: &mut Self| match is_keyless {
            true => capture.change_keyless(id, before, after, send),
            false => capture.route_halves(id, before, after, send),
        };
        if self.tables[id.0].layout.is_some() || !self.links_of(id).is_empty() {
            self.with_index(id, before, after, send, route);
        } else {
            route(self);
        }
        self.out.row += 1;
        self.out.flush_if_full();
    }

    /// No target can hold a row that has NULL in its named key. A snapshot fails on it, unless it is gone by then.
    #[inline]
    fn without_null_keys(&mut self, id: TableId, images: [Option<Span>; 2]) -> [Option<Span>; 2] {
        let Some(schema) = self.schema(id).filter(|schema| !schema.traits.named_key.is_empty()) else { return images };
        let has_key = |span: &Span| schema.key_cells(span.row(&self.out.batch.bytes)).all(|cell| cell != Cell::Null);
        let kept = images.map(|image| image.filter(has_key));
        if images[1].is_some() && kept[1].is_none() {
            self.note_unlogged(id, "a row has had NULL in its --key");
        }
        kept
    }

    /// A change of the key is a delete and an insert.
    #[inline]
    fn route_halves(&mut self, id: TableId, before: Option<Span>, after: Option<Span>, send: bool) {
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
        if schema.key.is_empty() || old.iter().chain(&new).flat_map(Key::cells).any(|cell| cell == Cell::Absent) {
            let what = if schema.key.is_empty() { "columns of a row that has no key" } else { "a changed row's key" };
            self.request_snapshot(id, &format!("the log left out {what}"));
            return self.doubt_children(&schema.name, after.is_none(), true);
        }
        match new.filter(|_| after.is_some_and(|span| !is_whole(span.row(bytes)))) {
            None => self.change(id, before, after, send),
            Some(new) => {
                // The read may come too late to show which documents the row has been in. This goes no further than the sift.
                if let Some(after) = after.filter(|_| send && self.tables[id.0].is_embedded()) {
                    let keyed = schema.row_of_key(&new);
                    let cells = after.row(&self.out.batch.bytes).zip(Row(&keyed));
                    let row = Key::from_iter(cells.map(|(cell, key)| if cell == Cell::Absent { key } else { cell }));
                    let after = Span::append(&mut self.out.batch.bytes, &row.0);
                    let op = if before.is_some() { Op::Update } else { Op::Insert };
                    self.out.send(&schema, op, before.filter(|_| old.as_ref() == Some(&new)), Some(after));
                }
                self.with_index(id, before, after, send, |capture| {
                    if old.is_some_and(|old| old != new) {
                        capture.route(id, before, None, send);
                    }
                    capture.request_row(id, new);
                });
                self.out.flush_if_full();
            }
        }
    }

    /// Has `route` send the change, and does all that it means for the index and for the row's children.
    fn with_index(
        &mut self,
        id: TableId,
        before: Option<Span>,
        after: Option<Span>,
        send: bool,
        route: impl FnOnce(&mut Self),
    ) {
        self.index.iter_mut().for_each(|index| index.enter_transaction());
        // Sending may move the batch's bytes.
        let mut images = std::mem::take(&mut self.images);
        images.clear();
        let mut copy = |span: Span| Span::append(&mut images, span.row(&self.out.batch.bytes).0);
        let before = before.map(&mut copy);
        let after = after.map(&mut copy);
        let old = before.map(|span| span.row(&images));
        let new = after.map(|span| span.row(&images));
        let schema =
            self.schema(id).filter(|schema| !schema.key.is_empty() && self.tables[id.0].layout.is_some()).cloned();
        let was_candidate = schema.as_ref().is_some_and(|schema| self.settle_before(id, schema, old, new, send));
        route(self);
        schema.iter().for_each(|schema| self.index_change(id, schema, old, new, was_candidate));
        if let Some(old) = old.filter(|old| self.is_cascading && Self::may_cascade(self.links_of(id), *old, new)) {
            self.follow_logged(id, old, new);
        }
        self.images = images;
    }

    /// The change shows what its row was just before. True if that has taken the row out of the index.
    fn settle_before(
        &mut self,
        id: TableId,
        schema: &Schema,
        old: Option<Row<'_>>,
        new: Option<Row<'_>>,
        send: bool,
    ) -> bool {
        if !self.tables[id.0].has_candidates() {
            return false;
        }
        let old_key = old.map(|row| schema.key_of(row));
        let new_key = new.filter(|row| is_whole(*row)).map(|row| schema.key_of(row));
        if let Some(key) = new_key.filter(|key| Some(key) != old_key.as_ref()) {
            self.settle_logged(id, &key, None, send);
        }
        old_key.is_some_and(|key| self.settle_logged(id, &key, old, send))
    }

    fn index_change(
        &mut self,
        id: TableId,
        schema: &Schema,
        old: Option<Row<'_>>,
        new: Option<Row<'_>>,
        is_missing: bool,
    ) {
        // The read would take this row for the one that has shared its key, and may be there still.
        if let Some(key) = old.filter(|_| !schema.traits.named_key.is_empty()).map(|row| schema.key_of(row)) {
            let reads_it =
                |chunk: &Chunk| chunk.table == id && matches!(&chunk.job.task, Task::Keys(keys) if keys.contains(&key));
            if self.chunks.iter().any(reads_it) {
                self.request_row(id, key);
            }
        }
        let Some(mut table) = self.table_index(id) else { return };
        let stays = |place: usize| {
            old.zip(new).is_some_and(|(old, new)| [Cell::Absent, old.cell(place)].contains(&new.cell(place)))
        };
        let keeps_key = schema.key.iter().all(|part| stays(part.column));
        if keeps_key
            && !is_missing
            && table.links.is_complete
            && table.layout.held_columns.is_empty()
            && table.layout.sets.iter().flatten().all(|place| stays(*place))
        {
            return;
        }
        if let Some(old) = old {
            let record = table.record_of(old);
            table.remove(schema.key_of(old), &record);
        }
        let Some(new) = new.filter(|row| is_whole(*row)) else { return };
        let record = table.record_of(new);
        let key = schema.key_of(new);
        let named_key = table.layout.named_key.filter(|_| !keeps_key);
        let is_taken = |set| !table.index.list(table.slot(set, record.value(set)), &[], 1).is_empty();
        let is_doubtful = named_key.is_some_and(is_taken);
        table.add(key.clone(), record);
        if is_doubtful {
            self.request_row(id, key);
        }
    }

    /// A key that the user has taken back stays in the schema until the catalog has been read.
    pub(super) fn has_named_key(&self, schema: &Schema) -> bool {
        !schema.traits.named_key.is_empty() && schema.traits.named_key == (self.rules.named_key)(&schema.name)
    }

    /// Has the keys of a range read again that may stand for two rows: by their collation, or past the range's cut.
    pub(super) fn look_for_twins(&mut self, id: TableId, rows: &Rows) {
        let Some(mut table) = self.table_index(id) else { return };
        let schema = table.schema;
        let keys = rows.spans.iter().map(|span| schema.key_of(span.row(&rows.bytes)));
        let keys: Vec<_> = keys.map(|key| (table.folded_key(&key), key)).collect();
        let twins = keys.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| &pair[1]);
        twins.chain(keys.last().filter(|_| rows.cut_short)).for_each(|(_, key)| self.request_row(id, key.clone()));
    }

    /// Adds the values by which a chunk's row is found, if the read has `missed` a cascade.
    pub(super) fn note_values(
        &mut self,
        id: TableId,
        row: Row<'_>,
        missed: &[Cascade],
        values: &mut BTreeSet<(usize, u64)>,
    ) {
        if let Some(mut table) = self.table_index(id).filter(|_| !missed.is_empty()) {
            let record = table.record_of(row);
            values.extend((0..table.layout.searchable).map(|set| (set, record.value(set) >> SPELLING_BITS)));
        }
    }

    /// Indexes the rows of a chunk, and follows the cascades that it has met.
    pub(super) fn index_chunk(&mut self, chunk: &Chunk, rows: &Rows) {
        self.tables[chunk.table.0].saved.is_empty &= rows.spans.is_empty();
        let mut values = BTreeSet::new();
        for row in rows.spans.iter().map(|span| span.row(&rows.bytes)) {
            let Some(mut table) = self.table_index(chunk.table) else { return };
            let record = table.record_of(row);
            table.add(chunk.job.schema.key_of(row), record);
            self.note_values(chunk.table, row, &chunk.missed, &mut values);
        }
        self.replay(&chunk.missed, &values);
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
        table.saved.count_change(op);
        self.clear_tombstones_if_due(id);
    }

    #[inline]
    pub(super) fn clear_tombstones_if_due(&mut self, id: TableId) {
        let saved = &self.tables[id.0].saved;
        let sweep_pending = saved.copy.is_some() || saved.request.is_some();
        if saved.deletes > MAX_TOMBSTONES.max(saved.rows) && !sweep_pending && self.options.gaps == GapPolicy::Snapshot
        {
            self.note_unlogged(id, "its tombstones outnumber its rows");
        }
    }

    /// Has the row with this key read from the source and emitted. If there is no such row, a delete is emitted.
    pub fn request_row(&mut self, id: TableId, key: Key) {
        self.warn_of_late_row(id);
        let table = &mut self.tables[id.0];
        if table.is_embedded() && table.view.document().is_some() {
            table.saved.view.unlogged.insert(key.clone());
        }
        self.read_row(id, key);
    }

    /// The same, where the read can show no change to the table that the log has not.
    pub(super) fn read_row(&mut self, id: TableId, key: Key) {
        self.note_rows(id);
        let table = &mut self.tables[id.0];
        if table.is_keyless() {
            return self.queue_snapshot(id, "some of its rows must be read again", true);
        }
        // Its row is sent ahead of its chunk, which would not take it back after a delete.
        if table.holds_back(&key) {
            table.saved.copy.iter_mut().for_each(|copy| copy.holds_back = false);
        }
        FillCheck::note_change(&mut table.fill_check, &key);
        // Without a sweep, a snapshot would not take away the rows that have left a filter.
        let may_copy = self.options.gaps == GapPolicy::Snapshot || table.is_plain();
        let keys = if self.closed && !self.is_catching_up { &mut table.late_keys } else { &mut table.saved.keys };
        keys.insert(key);
        self.unsettled.insert(id);
        if keys.len() > MAX_PENDING_KEYS && may_copy {
            keys.clear();
            // Every change to a document is a read, so a pause would only add to the lag.
            let is_paced = table.view.document().is_none();
            self.queue_snapshot(id, "very many of its rows must be read again", is_paced);
            self.count_as_noted(id);
        }
    }
}

fn not_a_key(schema: &Schema, what: &str) -> Error {
    schema.named_key_error(what).into_fault(crate::Fault::Stop)
}

/// Fails if rows that were read show that the key which the user has named is none. `asked` are the keys, if they were
/// read by those.
pub(super) fn check_named_key<'a>(
    schema: &Schema,
    rows: impl Iterator<Item = Row<'a>>,
    asked: Option<&[Key]>,
) -> Result<()> {
    let mut keys: Vec<_> = rows.map(|row| schema.key_of(row)).collect();
    keys.sort();
    if keys.iter().flat_map(Key::cells).any(|cell| cell == Cell::Null) {
        return Err(not_a_key(schema, "is NULL in a row"));
    }
    // More rows than keys are keys that the collation takes as one.
    let is_shared =
        keys.windows(2).any(|pair| pair[0] == pair[1]) || asked.is_some_and(|asked| keys.len() > asked.len());
    if is_shared { Err(not_a_key(schema, "is not unique")) } else { Ok(()) }
}
