//! Follows a parent's change through the index to the rows that it may have changed: the *candidates*.
//!
//! By the time that we read a parent's delete, the source no longer knows its children. So all levels are worked out at
//! once, from the index alone. That may name too many rows, and only a read of each [settles](super::settle) it.

use super::index::NULL_VALUE;
use super::keyless::Scan;
use super::links::{Action, ForeignKey, Link};
use super::records::{Candidate, Record, TableIndex, key_in, record_in};
use super::{Capture, TableId, Task};
use crate::{Cell, Key, Row, TableName};
use std::collections::BTreeSet;

/// InnoDB refuses a statement whose cascade would go deeper.
const MAX_DEPTH: u8 = 15;
pub(super) const PAGE_KEYS: usize = 1000;
/// A chunk that has met more cascades than this is read again.
pub(super) const MAX_MISSED: usize = 10_000;
/// A row that may have become more things than this is left to a rescan.
const MAX_RECORDS: usize = 64;

/// What one column holds after a change.
#[derive(Clone, Debug)]
pub(super) struct Assignment {
    pub place: usize,
    pub cell: Key,
    pub is_changed: bool,
}

/// What a foreign key does to the rows of its child that have one value.
#[derive(Clone, Debug)]
pub(super) struct Cascade {
    child: TableId,
    set: usize,
    value: u64,
    /// `None` if they are deleted.
    update: Option<Vec<Assignment>>,
    /// Whether it began with an update, and so may give rows other keys.
    may_move: bool,
    depth: u8,
}

/// A row that is deleted, or whose columns change.
pub(super) struct Parent<'a> {
    pub table: TableId,
    /// What it was, as far as that is known.
    pub old: Row<'a>,
    /// The hashes for columns that `old` lacks.
    pub records: &'a [Record],
    /// `None` if it is deleted.
    pub update: Option<&'a [Assignment]>,
    pub may_move: bool,
    pub depth: u8,
}

impl Capture {
    pub(super) fn table_index(&mut self, id: TableId) -> Option<TableIndex<'_>> {
        let table = &mut self.tables[id.0];
        Some(TableIndex {
            index: self.index.as_mut()?,
            layout: table.layout.as_deref()?,
            links: table.saved.links.as_mut()?,
            schema: table.saved.schema.as_deref()?,
        })
    }

    /// The index's offset has risen since any candidate was stored, whatever has crashed in between.
    pub(super) fn begin_event(&mut self) {
        self.event = self.index.as_ref().map_or(0, |index| index.offset()) + 1;
    }

    /// Follows a row's change in the log to its children.
    #[inline]
    pub(super) fn follow_logged(&mut self, table: TableId, old: Row<'_>, new: Option<Row<'_>>) {
        let assign = |(place, (old, new)): (usize, (Cell<'_>, Cell<'_>))| {
            (new != old && new != Cell::Absent).then(|| Assignment {
                place,
                cell: Key::from_iter([new]),
                is_changed: true,
            })
        };
        let update: Option<Vec<_>> = new.map(|new| old.zip(new).enumerate().filter_map(assign).collect());
        self.begin_event();
        self.follow(&Parent { table, old, records: &[], update: update.as_deref(), may_move: new.is_some(), depth: 0 });
    }

    /// Whether this change in the log can have reached any child.
    #[inline]
    pub(super) fn may_cascade(links: &[Link], old: Row<'_>, new: Option<Row<'_>>) -> bool {
        let changes = |places: &Vec<usize>| {
            new.is_none_or(|new| {
                places.iter().any(|place| ![Cell::Absent, old.cell(*place)].contains(&new.cell(*place)))
            })
        };
        links
            .iter()
            .any(|link| link.key.deletes(new.is_none()).is_some() && link.referenced.as_ref().is_none_or(changes))
    }

    pub(super) fn follow(&mut self, parent: &Parent<'_>) {
        let links = self.links_of(parent.table).clone();
        let assigned = |place: &usize| parent.update?.iter().find(|assignment| assignment.place == *place);
        for link in links.iter().filter(|_| parent.depth <= MAX_DEPTH) {
            let Some(deletes) = link.key.deletes(parent.update.is_none()) else { continue };
            let is_changed = |place| assigned(place).is_some_and(|assignment| assignment.is_changed);
            if parent.update.is_some() && link.referenced.as_ref().is_some_and(|places| !places.iter().any(is_changed))
            {
                continue;
            }
            let found =
                link.child.zip(link.referenced.as_ref()).filter(|((child, _), _)| self.schema(*child).is_some());
            let values = found.and_then(|(_, referenced)| self.referenced_values(parent, referenced));
            let places = found.and_then(|((child, set), _)| Some(self.table_index(child)?.layout.sets[set].clone()));
            let Some(((((child, set), referenced), values), places)) = found.zip(values).zip(places) else {
                self.doubt(&link.key.child, deletes, parent.may_move, &link.key.parent);
                continue;
            };
            let takes_new_key = parent.update.is_some() && link.key.on_update == Action::Cascade;
            let assign = |(place, from): (usize, &usize)| match assigned(from) {
                _ if !takes_new_key => Some(Assignment { place, cell: Key::from_iter([Cell::Null]), is_changed: true }),
                Some(assignment) => Some(Assignment { place, ..assignment.clone() }),
                None => Some(parent.old.cell(*from)).filter(|cell| *cell != Cell::Absent).map(|cell| Assignment {
                    place,
                    cell: Key::from_iter([cell]),
                    is_changed: false,
                }),
            };
            let update: Option<Vec<_>> =
                (!deletes).then(|| places.into_iter().zip(referenced).filter_map(assign).collect());
            for value in values.into_iter().filter(|value| *value != NULL_VALUE) {
                let cascade = Cascade {
                    child,
                    set,
                    value,
                    update: update.clone(),
                    may_move: parent.may_move,
                    depth: parent.depth + 1,
                };
                self.make_up_for_missing_entries(&cascade, &link.key.parent);
                self.cascade(&cascade);
            }
        }
    }

    /// What the parent's referenced columns may have held. `None` if that is not known.
    fn referenced_values(&mut self, parent: &Parent<'_>, referenced: &[usize]) -> Option<BTreeSet<u64>> {
        let table = &self.tables[parent.table.0];
        let schema = table.saved.schema.as_deref()?;
        let cells = referenced.iter().map(|place| (parent.old.cell(*place), &schema.columns[*place].kind));
        if let Some(value) = self.index.as_mut()?.value_of(cells) {
            return Some([value].into());
        }
        let set = table.layout.as_ref()?.sets.iter().position(|set| set == referenced)?;
        Some(parent.records.iter().map(|record| record.value(set)).collect()).filter(|_| !parent.records.is_empty())
    }

    /// Minds the child's rows that the index lacks: those that are being read, and those that have yet to be.
    fn make_up_for_missing_entries(&mut self, cascade: &Cascade, parent: &TableName) {
        let id = cascade.child;
        let table = &self.tables[id.0];
        let mut is_whole =
            table.saved.links.as_ref().is_some_and(|links| links.is_complete) && table.saved.keys.is_empty();
        let moves_key = |update: &Vec<Assignment>| {
            table
                .saved
                .schema
                .as_ref()
                .is_some_and(|schema| update.iter().any(|to| to.is_changed && schema.is_key(to.place)))
        };
        // A row that is not indexed yet may move into the part that has been read.
        let is_lost = !table.is_covered()
            || table.scan.as_ref().is_some_and(Scan::is_recounting)
            || (!is_whole && cascade.update.as_ref().is_some_and(moves_key));
        for chunk in self.chunks.iter_mut().filter(|chunk| chunk.table == id && chunk.brings_new_rows()) {
            is_whole &= !matches!(chunk.job.task, Task::Keys(_));
            chunk.missed.push(cascade.clone());
            if chunk.missed.len() > MAX_MISSED {
                chunk.invalidate();
            }
        }
        let is_kept = self.tables[id.0].scan.as_mut().is_none_or(|scan| scan.note_cascade(cascade));
        if !is_kept {
            self.invalidate_chunks(id);
        }
        if is_lost {
            self.note_cascade(id, parent);
        }
        if !is_whole {
            self.doubt_further(&self.name(id).clone(), cascade.update.is_none(), cascade.may_move);
        }
    }

    /// Follows the cascades again that a chunk has met in flight, now that its rows are indexed. `values` are theirs.
    pub(super) fn replay(&mut self, missed: &[Cascade], values: &BTreeSet<(usize, u64)>) {
        let is_met = |cascade: &&Cascade| values.contains(&(cascade.set, cascade.value >> super::index::SPELLING_BITS));
        for cascade in missed.iter().skip_while(|cascade| !is_met(cascade)) {
            self.begin_event();
            self.cascade(cascade);
        }
    }

    fn cascade(&mut self, cascade: &Cascade) {
        let id = cascade.child;
        let mut after = Vec::new();
        while let Some(table) = self.table_index(id) {
            let entries = table.index.list(table.slot(cascade.set, cascade.value), &after, PAGE_KEYS);
            let Some(last) = entries.last() else { return };
            after.clone_from(&last.key);
            let is_last = entries.len() < PAGE_KEYS;
            // Its rows cannot be read one by one.
            if table.schema.key.is_empty() {
                let name = self.name(id).clone();
                let parent = self.foreign_keys.of_child(&name).next().map_or(name.clone(), |key| key.parent.clone());
                return self.doubt(&name, cascade.update.is_none(), cascade.may_move, &parent);
            }
            self.nominate(cascade, entries.iter().map(|entry| (key_in(&entry.key), record_in(&entry.value))));
            if is_last {
                return;
            }
        }
    }

    /// Makes candidates of these rows, and follows the cascade on to their own children.
    fn nominate(&mut self, cascade: &Cascade, rows: impl Iterator<Item = (Key, Record)>) {
        let id = cascade.child;
        let event = self.event;
        let Some(mut table) = self.table_index(id) else { return };
        let mut keys = Vec::new();
        let mut reached = Vec::new();
        let mut is_predicted = true;
        for (key, record) in rows {
            let mut candidate = table.candidate(&key).unwrap_or_default();
            // Two paths may lead to one row, and a cycle leads back to it.
            if candidate.event == event && cascade.update.is_none() {
                continue;
            }
            if !candidate.records.contains(&record) {
                candidate.records.push(record);
            }
            reached.push((table.schema.row_of_key(&key), candidate.records.clone()));
            candidate.page = table.links.tail;
            candidate.is_followed = true;
            match &cascade.update {
                None => candidate.event = event,
                Some(update) => is_predicted &= predict(&mut table, &key, &mut candidate, update, &mut keys),
            }
            table.set_candidate(&key, Some(&candidate));
            keys.push(key);
        }
        self.enqueue(id, &keys);
        cascade.update.iter().for_each(|update| self.note_stopovers(id, &keys, update));
        if !is_predicted {
            let name = self.name(id).clone();
            self.doubt(&name, false, cascade.may_move, &name);
        }
        let Cascade { update, may_move, depth, .. } = cascade;
        for (old, records) in &reached {
            self.follow(&Parent {
                table: id,
                old: Row(old),
                records,
                update: update.as_deref(),
                may_move: *may_move,
                depth: *depth,
            });
        }
    }

    /// Reports that rows of this table may have been deleted or changed through a foreign key, with no telling which.
    ///
    /// It and its descendants are scanned for the changes, or if their indexes cannot show those, get snapshots.
    /// `may_move` says that the cause was an update of the parent.
    pub fn doubt(&mut self, table: &TableName, deletes: bool, may_move: bool, parent: &TableName) {
        if !self.doubted.insert((table.clone(), deletes, may_move)) {
            return;
        }
        if let Some(id) = self.find(table) {
            let known = &self.tables[id.0];
            let is_in_key = |name: &String| {
                known
                    .saved
                    .schema
                    .as_ref()
                    .is_some_and(|schema| schema.position(name).is_none_or(|place| schema.is_key(place)))
            };
            let moves_key = |key: &ForeignKey| {
                key.on_update == Action::Cascade && key.columns.iter().any(|(name, _)| is_in_key(name))
            };
            let moves = may_move && self.foreign_keys.of_child(table).any(moves_key);
            let can_rescan = known.is_covered()
                && !moves
                && self.schema(id).is_some_and(|schema| {
                    !schema.key.is_empty()
                        && self
                            .foreign_keys
                            .of_child(table)
                            .all(|key| known.indexes_columns_of(key) || self.is_void(key))
                });
            if can_rescan { self.request_rescan(id) } else { self.note_cascade(id, parent) }
        }
        self.doubt_further(table, deletes, may_move);
    }

    /// For rows that a foreign key has changed. Unless they are `deleted`, only columns that refer to a parent are new.
    fn doubt_further(&mut self, table: &TableName, deleted: bool, may_move: bool) {
        let may_be_set = |name: &String| {
            let sets =
                |key: &ForeignKey| !key.is_sure || key.columns.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
            self.foreign_keys.of_child(table).any(sets)
        };
        let is_reached = |key: &ForeignKey| !key.is_sure || key.columns.iter().any(|(_, name)| may_be_set(name));
        if deleted || self.foreign_keys.of_parent(table).any(is_reached) {
            self.doubt_children(table, deleted, may_move);
        }
    }

    pub(super) fn doubt_children(&mut self, table: &TableName, deleted: bool, may_move: bool) {
        let reached = |key: &ForeignKey| Some((key.child.clone(), key.deletes(deleted)?));
        for (child, deletes) in Vec::from_iter(self.foreign_keys.of_parent(table).filter_map(reached)) {
            self.doubt(&child, deletes, may_move, table);
        }
    }

    fn note_cascade(&mut self, id: TableId, parent: &TableName) {
        self.note_lost_cascade(id, &format!("a change to {parent} may have cascaded through a foreign key"));
    }

    pub(super) fn note_lost_cascade(&mut self, id: TableId, reason: &str) {
        let is_covered = self.tables[id.0].saved.request.as_ref().is_some_and(|request| request.late == self.closed);
        // A snapshot in such a format takes no rows away.
        if self.options.foreign_format && self.tables[id.0].saved.announced.is_some() && !self.is_empty(id) {
            self.warn_of_difference(id, reason);
        } else if !self.is_empty(id) && !is_covered {
            self.note_unlogged(id, reason);
            self.count_as_noted(id);
        }
    }

    fn request_rescan(&mut self, id: TableId) {
        let is_empty = self.is_empty(id);
        let is_late = self.closed && !self.is_catching_up;
        let table = &mut self.tables[id.0];
        if let Some(links) = table.saved.links.as_mut().filter(|_| table.saved.request.is_none() && !is_empty) {
            table.rescan_is_late = is_late && (table.rescan_is_late || links.rescan_since_ms.is_none());
            links.rescan_since_ms.get_or_insert(self.out.time_ms());
            self.unsettled.insert(id);
            self.count_as_noted(id);
        }
    }

    /// Ends a pass that was to look for changes: the entries that it has not renewed are those of changed rows.
    pub(super) fn nominate_stale(&mut self, id: TableId) {
        let mut after = None;
        while let Some(mut table) = self.table_index(id) {
            let mut entries = table.index.list_map(table.links.map, after.as_ref(), PAGE_KEYS);
            let mut keys = Vec::new();
            for entry in
                entries.iter().filter(|entry| entry.value.last() != Some(&table.links.pass)).collect::<Vec<_>>()
            {
                let key = key_in(&entry.key);
                let mut candidate = table.candidate(&key).unwrap_or_default();
                candidate.page = table.links.tail;
                candidate.is_followed = false;
                candidate.records.push(record_in(&entry.value));
                table.set_candidate(&key, Some(&candidate));
                keys.push(key);
            }
            self.enqueue(id, &keys);
            after = entries.pop();
            if after.is_none() {
                return;
            }
        }
    }
}

/// Indexes the row as the update would leave it, since the next cascade may come before it has been read.
///
/// A new key is a candidate too, and is added to `keys`. False if some value could not be worked out.
fn predict(
    table: &mut TableIndex<'_>,
    key: &Key,
    candidate: &mut Candidate,
    update: &[Assignment],
    keys: &mut Vec<Key>,
) -> bool {
    let old = table.schema.row_of_key(key);
    let assigned = |place: usize| update.iter().find(|assignment| assignment.place == place);
    let cell = |place: usize| assigned(place).map_or(Row(&old).cell(place), |to| to.cell.cells().cell(0));
    let mut records = candidate.records.clone();
    let mut is_known = records.len() < MAX_RECORDS;
    for (set, places) in table.layout.sets.iter().enumerate() {
        if places.iter().any(|place| assigned(*place).is_some_and(|to| to.is_changed)) {
            let value =
                table.index.value_of(places.iter().map(|place| (cell(*place), &table.schema.columns[*place].kind)));
            is_known &= value.is_some();
            records.iter_mut().for_each(|record| record.set_value(set, value.unwrap_or(NULL_VALUE)));
        }
    }
    let new_key: Key = table.schema.key.iter().map(|part| cell(part.column)).collect();
    let mut moved = (new_key != *key)
        .then(|| table.candidate(&new_key).unwrap_or(Candidate { is_new: true, ..Candidate::default() }));
    let holder = moved.as_mut().unwrap_or(candidate);
    for record in records {
        if !holder.records.contains(&record) && holder.records.len() < MAX_RECORDS {
            table.add(new_key.clone(), record.clone());
            holder.records.push(record);
        }
    }
    if let Some(moved) = moved {
        is_known &= moved.records.len() < MAX_RECORDS;
        table.set_candidate(&new_key, Some(&Candidate { page: table.links.tail, is_followed: true, ..moved }));
        keys.push(new_key);
    }
    is_known
}
