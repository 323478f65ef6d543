//! Remembers where cascades may have put an embedded row, until it has been read.
//!
//! A document can be read with the row in it, and a later cascade can take the row away before its own read shows it there.
//! A *stopover* is the row's join columns after one cascade. They are kept beside those that it was last seen with.

use super::cascade::Assignment;
use super::sift::slot_of;
use super::{Capture, TableId};
use crate::{Cell, Key, Row, RowWriter};

/// No packed key goes on with this byte alone.
fn entry_of(key: &Key) -> Vec<u8> {
    [&key.0[..], &[u8::MAX]].concat()
}

impl Capture {
    /// Call it for the candidates of a cascade that changes their columns.
    pub(super) fn note_stopovers(&mut self, id: TableId, keys: &[Key], update: &[Assignment]) {
        let saved = &self.tables[id.0].saved;
        let (Some((map, ids)), Some(schema), Some(index)) = (&saved.view.joins, &saved.schema, &mut self.index) else {
            return;
        };
        let assigned = |id: &u32| update.iter().find(|to| schema.columns[to.place].id == *id);
        if !ids.iter().filter_map(assigned).any(|to| to.is_changed) {
            return;
        }
        for key in keys {
            let slot = slot_of(index, *map, key);
            let mut stopovers = index.get(slot, &entry_of(key)).unwrap_or_default();
            let seen = index.get(slot, &key.0).unwrap_or_default();
            let mut last = Row(Row(&stopovers).last().map_or(&seen[..], |last| last.identity()));
            let cell = |id: &u32| {
                let earlier = last.next().unwrap_or(Cell::Absent);
                assigned(id).map_or(earlier, |to| to.cell.cells().cell(0))
            };
            let next = Key::from_iter(ids.iter().map(cell));
            stopovers.push_cell(Cell::Bytes(&next.0));
            index.put(slot, &entry_of(key), Some(&stopovers));
        }
    }

    /// Marks the documents at a candidate's stopovers, as it is settled.
    pub(super) fn mark_stopovers(&mut self, id: TableId, key: &Key) {
        let saved = &self.tables[id.0].saved;
        let (Some((map, ids)), Some(schema), Some(index)) = (&saved.view.joins, &saved.schema, &mut self.index) else {
            return;
        };
        let slot = slot_of(index, *map, key);
        let Some(stopovers) = index.get(slot, &entry_of(key)) else { return };
        index.put(slot, &entry_of(key), None);
        let held = Vec::from_iter(schema.columns.iter().map(|column| ids.iter().position(|id| *id == column.id)));
        let keyed = schema.row_of_key(key);
        self.refresh_views();
        for (root, path, places) in self.tables[id.0].view.uses.clone() {
            for stopover in Row(&stopovers) {
                let cell = |place: &usize| match held[*place] {
                    Some(held) => Row(stopover.identity()).cell(held),
                    None => Row(&keyed).cell(*place),
                };
                let values = Key::from_iter(places.iter().map(cell));
                if values.cells().all(|cell| ![Cell::Null, Cell::Absent].contains(&cell)) {
                    self.mark(root, path, values);
                }
            }
        }
    }
}
