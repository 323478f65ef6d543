//! Applies filters and embeds to each batch as it leaves, so that the rest of the capture sees all rows as they are.
//!
//! A change to an embedded table marks documents. A change to a root has its document read. A row that enters a filter
//! becomes an insert, and one that leaves a delete.

use super::index::Indexer;
use super::{Capture, Slot, TableId};
use crate::{Batch, Cell, Change, Fault, Key, Op, Result, Row, RowWriter, Schema, Span, Step};
use std::hash::Hasher;
use std::sync::Arc;

/// Why rows are sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    /// They have changed, or were asked for by key.
    Change,
    /// They are in a snapshot's range. The sweep takes care of those that are no longer wanted.
    Range,
    /// The same, and the server has found each within the filter.
    FilteredRange,
}

/// The rows of one change, and what is known of the table.
struct Sifted<'a> {
    id: TableId,
    schema: &'a Schema,
    before: Option<Row<'a>>,
    after: Option<Row<'a>>,
    cause: Cause,
}

impl Sifted<'_> {
    fn key(&self) -> Key {
        self.after.or(self.before).map(|row| self.schema.key_of(row)).unwrap_or_default()
    }
}

/// What becomes of a change.
enum Verdict {
    Drop,
    Keep,
    /// It is sent without its old row, which lies outside the filter.
    Enter,
    /// It is sent as a delete with its old row.
    Leave,
    /// It is sent as a delete with only its key.
    LeaveByKey,
}

pub(super) fn slot_of(index: &Indexer, map: u32, key: &Key) -> Slot {
    let mut hasher = index.hasher();
    hasher.write(&key.0);
    Slot { map, bucket: hasher.finish() }
}

impl Capture {
    /// Sifts the batches that have been emitted since the last call.
    #[inline]
    pub(super) fn sift(&mut self, cause: Cause) {
        while let Some(place) =
            self.views.as_ref().map(|views| views.sifted).filter(|place| *place < self.out.steps.len())
        {
            self.views.iter_mut().for_each(|views| views.sifted += 1);
            let Step::Batch(batch) = &mut self.out.steps[place] else { continue };
            let mut batch = std::mem::take(batch);
            self.refresh_views();
            let outcome = self.sift_batch(&mut batch, cause);
            self.keep_failure(outcome);
            if batch.changes.is_empty() && batch.markers.list.is_empty() && self.out.transactions.is_none() {
                self.out.steps.remove(place);
                self.views.iter_mut().for_each(|views| views.sifted -= 1);
            } else {
                self.out.steps[place] = Step::Batch(batch);
            }
        }
    }

    /// The same for the open batch too, which is emitted.
    pub(super) fn sift_all(&mut self) {
        if self.views.is_some() {
            self.out.flush();
            self.sift(Cause::Change);
        }
    }

    fn sift_batch(&mut self, batch: &mut Batch, cause: Cause) -> Result<()> {
        let viewed = |schema: &Arc<Schema>| self.find(&schema.name).filter(|id| !self.tables[id.0].is_plain());
        let ids = Vec::from_iter(batch.schemas.iter().map(viewed));
        let is_withheld = |(schema, id): (&Arc<Schema>, &Option<TableId>)| match id {
            Some(id) => self.tables[id.0].view.is_hidden || !self.has_view(*id),
            // A statement may be about a table that has gone.
            None if schema.columns.is_empty() => {
                self.views.as_ref().is_some_and(|it| !(it.viewing.sends)(&schema.name))
            }
            None => false,
        };
        let hidden = Vec::from_iter(batch.schemas.iter().zip(&ids).map(is_withheld));
        if ids.iter().all(Option::is_none) && !hidden.contains(&true) {
            return Ok(());
        }
        let mut is_undecided = vec![false; ids.len()];
        for (place, id) in ids.iter().enumerate().filter_map(|(place, id)| Some((place, (*id)?))) {
            if !self.has_view(id) && batch.changes.iter().any(|change| change.schema == place) {
                // No view matches this, so it gets a snapshot even if it goes back to what it was.
                self.tables[id.0].saved.view.fingerprint = Some(String::new());
            }
            is_undecided[place] =
                hidden[place] || (cause != Cause::FilteredRange && !self.prepare_condition(id, batch, place)?);
        }
        let mut changes = std::mem::take(&mut batch.changes);
        let mut scratch = Vec::new();
        let mut has_dropped = false;
        for change in &mut changes {
            let Some(id) = ids[change.schema].filter(|_| change.before.or(change.after).is_some()) else { continue };
            let schema = &batch.schemas[change.schema];
            let [before, after] = [change.before, change.after].map(|span| span.map(|span| span.row(&batch.bytes)));
            let sifted = Sifted { id, schema, before, after, cause };
            if self.tables[id.0].is_embedded() {
                self.mark_documents(&sifted, change.op);
            }
            let verdict =
                if is_undecided[change.schema] { Verdict::Drop } else { self.judge(&sifted, change.op, &mut scratch) };
            match verdict {
                Verdict::Keep => {}
                Verdict::Drop => {
                    change.schema = DROPPED;
                    has_dropped = true;
                }
                Verdict::Enter => *change = Change { op: Op::Insert, before: None, ..*change },
                Verdict::Leave => *change = Change { op: Op::Delete, after: None, ..*change },
                Verdict::LeaveByKey => {
                    let row = schema.row_of_key(&sifted.key());
                    let before = Some(Span::append(&mut batch.bytes, &row));
                    *change = Change { op: Op::Delete, before, after: None, ..*change };
                }
            }
        }
        if has_dropped {
            for place in 1..changes.len() {
                changes[place - 1].moves_key &= changes[place].schema != DROPPED;
            }
            changes.retain(|change| change.schema != DROPPED);
        }
        batch.changes = changes;
        self.send_as_viewed(batch, &ids, &hidden);
        Ok(())
    }

    /// Gives roots the schemas of their documents, and takes out the tables that are not to be sent.
    fn send_as_viewed(&self, batch: &mut Batch, ids: &[Option<TableId>], hidden: &[bool]) {
        for (place, id) in ids.iter().enumerate() {
            let document = id.and_then(|id| self.tables[id.0].view.document());
            let Some(document) = document else { continue };
            let has_rows = |change: &Change| change.schema == place && change.after.is_some();
            // Documents keep the schema that they were read by.
            if !batch.changes.iter().any(has_rows) {
                batch.schemas[place] = document.clone();
            }
            for before in
                batch.changes.iter_mut().filter(|change| change.schema == place).flat_map(|change| &mut change.before)
            {
                let start = batch.bytes.len();
                let missing = document.columns.len().saturating_sub(before.row(&batch.bytes).count());
                batch.bytes.extend_from_within(before.start..before.end);
                (0..missing).for_each(|_| batch.bytes.push_cell(Cell::Absent));
                *before = Span { start, end: batch.bytes.len() };
            }
        }
        if hidden.contains(&true) {
            let mut hidden = hidden.iter();
            batch.retain_tables(|_| hidden.next() == Some(&false));
        }
    }

    /// Has the server say what it must for the rows of the schema at `place`. False if they cannot be decided.
    fn prepare_condition(&mut self, id: TableId, batch: &Batch, place: usize) -> Result<bool> {
        let view = &mut self.tables[id.0].view;
        let (Some(condition), Some(views)) = (&mut view.condition, &mut self.views) else { return Ok(true) };
        let changes = batch.changes.iter().filter(|change| change.schema == place);
        let rows =
            changes.flat_map(|change| [change.before, change.after]).flatten().map(|span| span.row(&batch.bytes));
        match condition.prepare(rows, &mut *views.viewing.querier) {
            // DDL further on in the log may have dropped a type.
            Err(error) if matches!(error.fault, Fault::Stop | Fault::Setup) && self.will_copy(id) => {
                self.tables[id.0].refusals += 1;
                self.outdate_view(id);
                self.start_over(id, error.context("its --where cannot be decided")).map(|()| false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Marks the documents that had the row, and those that have it now.
    fn mark_documents(&mut self, sifted: &Sifted<'_>, op: Op) {
        let Sifted { id, schema, before, after, cause } = *sifted;
        // Or else a document that embeds itself would be read for ever.
        let is_document = cause == Cause::Change && !schema.embeds().is_empty();
        if is_document && !self.tables[id.0].saved.view.unlogged.remove(&sifted.key()) {
            return;
        }
        let remembered = self.remember_joins(sifted);
        if cause != Cause::Change || (op == Op::Update && before == after) {
            return;
        }
        let has_memory = self.tables[id.0].saved.view.joins.is_some();
        let remembered = remembered.as_deref().map(Row);
        for (root, path, places) in self.tables[id.0].view.uses.clone() {
            // What an image lacks has not changed.
            let values = |images: [Option<Row<'_>>; 3]| -> Option<Key> {
                let cell = |place: &usize| {
                    images.iter().flatten().map(|row| row.cell(*place)).find(|cell| *cell != Cell::Absent)
                };
                places.iter().map(cell).collect()
            };
            let keyed = after.filter(|_| places.iter().all(|place| schema.is_key(*place)));
            let old = values([before, remembered, keyed]);
            let new = after.and_then(|_| values([after, before, remembered]));
            // A table that embeds itself has documents before all its rows are in the index.
            let is_filling = root == id && !is_document && self.tables[id.0].saved.sending_copy().is_some();
            if old.is_none() && before.is_some() && (!has_memory || is_filling) {
                self.note_unlogged(root, &format!("the log does not say where a row of {} belonged", schema.name));
            }
            let joins = |values: &Key| values.cells().all(|cell| cell != Cell::Null);
            // A cascade may have moved it since its documents were read.
            let moved = remembered.and_then(|_| values([remembered, before, after]));
            [old, moved, new].into_iter().flatten().filter(joins).for_each(|values| self.mark(root, path, values));
        }
    }

    /// Keeps the row's join columns in the index. Gives a row that has those from before, and is absent elsewhere.
    fn remember_joins(&mut self, sifted: &Sifted<'_>) -> Option<Vec<u8>> {
        let (map, ids) = self.tables[sifted.id.0].saved.view.joins.as_ref()?;
        let index = self.index.as_mut()?;
        let key = sifted.key();
        let slot = slot_of(index, *map, &key);
        let places =
            Vec::from_iter(ids.iter().map(|id| sifted.schema.columns.iter().position(|column| column.id == *id)));
        let old = if sifted.cause != Cause::Change { None } else { index.get(slot, &key.0) };
        let old_cell = |held: usize| old.as_ref().map_or(Cell::Absent, |old| Row(old).cell(held));
        let new = sifted.after.map(|row| {
            let cell = |(held, place): (usize, &Option<usize>)| {
                place.map(|place| row.cell(place)).filter(|cell| *cell != Cell::Absent).unwrap_or(old_cell(held))
            };
            Key::from_iter(places.iter().enumerate().map(cell)).0
        });
        if new != old {
            index.put(slot, &key.0, new.as_deref());
        }
        let cell = |place: usize| places.iter().position(|held| *held == Some(place)).map_or(Cell::Absent, old_cell);
        old.is_some().then(|| Key::from_iter((0..sifted.schema.columns.len()).map(cell)).0)
    }

    #[inline]
    fn judge(&mut self, sifted: &Sifted<'_>, op: Op, scratch: &mut Vec<u8>) -> Verdict {
        let Sifted { id, schema, before, after, cause } = *sifted;
        let view = &self.tables[id.0].view;
        // A partial image has only served the documents, and its row is read by key.
        let is_partial =
            self.tables[id.0].is_embedded() && after.is_some_and(|mut row| row.any(|cell| cell == Cell::Absent));
        if is_partial {
            return Verdict::Drop;
        }
        let mut holds = |row: Row<'_>| view.condition.as_ref().map_or(Some(true), |it| it.holds(row, scratch));
        let is_in = after.is_some_and(|row| cause == Cause::FilteredRange || holds(row) == Some(true));
        // `None` if the change does not show it.
        let was_in = match before {
            Some(row) => holds(row),
            None if op == Op::Insert || cause != Cause::Change => Some(false),
            // A key that is outside has never been inside.
            None => after.filter(|_| !is_in).and_then(|row| holds(Row(&schema.row_of_key(&schema.key_of(row))))),
        };
        if let Some(row) = after.filter(|_| view.document().is_some()) {
            let is_read = !schema.embeds().is_empty();
            if !is_read && (is_in || op != Op::Update || was_in != Some(false)) {
                self.read_row(id, sifted.key());
            }
            // A row of the log may have corrected the read. That change has asked for its own.
            if !is_read || row.count() < schema.columns.len() {
                return Verdict::Drop;
            }
        }
        let was_sent = self.set_member(sifted, was_in, is_in);
        let strays = &mut self.tables[id.0].saved.view.strays;
        let is_stray = !strays.is_empty() && strays.remove(&sifted.key());
        match (was_in, is_in) {
            (_, true) if before.is_none() => Verdict::Keep,
            (Some(true), true) => Verdict::Keep,
            (None, true) if was_sent.unwrap_or(before.is_some_and(|row| shows_only_key(schema, row))) => Verdict::Keep,
            (_, true) => Verdict::Enter,
            (Some(true), false) => Verdict::Leave,
            (None, false) if was_sent != Some(false) => Verdict::LeaveByKey,
            (_, false) if is_stray || was_sent == Some(true) => Verdict::LeaveByKey,
            (_, false) => Verdict::Drop,
        }
    }

    /// Notes whether the row is within the filter now. Gives whether it was, if the change does not show that and the
    /// index does.
    #[inline]
    fn set_member(&mut self, sifted: &Sifted<'_>, was_in: Option<bool>, is_in: bool) -> Option<bool> {
        let table = &self.tables[sifted.id.0];
        let map = table.saved.view.members.filter(|_| was_in != Some(is_in) || sifted.after.is_none())?;
        let index = self.index.as_mut()?;
        let key = sifted.key();
        let slot = slot_of(index, map, &key);
        // A cascade may have come between what was sent and a delete's old row.
        let shown = was_in.filter(|was_in| *was_in || sifted.after.is_some());
        let was_member = shown.unwrap_or_else(|| index.get(slot, &key.0).is_some());
        if was_member != is_in {
            index.put(slot, &key.0, is_in.then_some(&[1]));
        }
        // A snapshot that a crash has cut may have sent rows that the index has lost.
        let has_lost_rows = table.is_resumed
            && table.saved.sending_copy().is_some()
            && self.views.as_ref().is_some_and(|views| views.has_crashed);
        Some(was_member).filter(|_| was_member || !has_lost_rows)
    }

    /// Call it for keys that are about to be read. Before a crash, such a read may have found their rows within the filter.
    pub(super) fn doubt_members(&mut self, id: TableId, keys: &[Key]) {
        let map = self.tables[id.0].saved.view.members.filter(|_| self.repeats_until.is_some());
        if let (Some(map), Some(index)) = (map, &mut self.index) {
            keys.iter().for_each(|key| index.put(slot_of(index, map, key), &key.0, Some(&[1])));
        }
    }
}

/// Stands in place of the schema of a change that is not sent.
const DROPPED: usize = usize::MAX;

fn shows_only_key(schema: &Schema, row: Row<'_>) -> bool {
    row.enumerate().all(|(place, cell)| cell == Cell::Absent || schema.is_key(place))
}
