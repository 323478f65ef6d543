//! Reduces a table's changes to the newest one for each key, under the schema that the target has now.

use super::{Entry, Folded, Meta};
use crate::{Cell, Change, Column, Index, KeyPart, Op, Row, RowWriter, Schema, Version};
use std::borrow::Cow;
use std::cmp::Reverse;

/// Collects one table's changes into a [`Folded`].
pub(super) struct FoldBuilder<'a> {
    meta: Meta,
    entries: Vec<Entry<'a>>,
    late: u64,
}

impl<'a> FoldBuilder<'a> {
    pub fn new(meta: Meta) -> Self {
        Self { meta, entries: Vec::new(), late: 0 }
    }

    /// Takes one change. If it is below the floor or of another generation, it is only counted.
    pub fn add(&mut self, schema: &Schema, version: Version, row: Row<'a>, deleted: bool, clears: bool) {
        if version < self.meta.floor || schema.generation != self.meta.schema.generation {
            self.late += 1;
            return;
        }
        let current = &self.meta.schema;
        let whole = || match schema.revision == current.revision {
            true => Cow::Borrowed(row.0),
            false => Cow::Owned(upgrade(row, schema, current)),
        };
        self.entries.push(Entry { key: schema.key_of(row), version, row: (!deleted).then(whole), clears });
    }

    /// Keeps each key's newest entry, sorted by key: writers that lock keys in the same order do not deadlock.
    pub fn finish(mut self) -> Folded<'a> {
        self.entries.sort_by(|a, b| (&a.key, Reverse(a.version)).cmp(&(&b.key, Reverse(b.version))));
        self.entries.dedup_by(|older, newest| {
            let is_same = older.key == newest.key;
            newest.clears |= is_same && older.clears;
            is_same
        });
        Folded { meta: self.meta, entries: self.entries, late: self.late }
    }
}

/// Whether the change may have turned a value into NULL.
pub(super) fn clears(change: &Change, bytes: &[u8]) -> bool {
    match (change.op, change.before, change.after) {
        (Op::Insert, ..) => false,
        (Op::Update, Some(before), Some(after)) => {
            before.row(bytes).zip(after.row(bytes)).any(|(old, new)| new == Cell::Null && old != Cell::Null)
        }
        _ => true,
    }
}

fn place_of(schema: &Schema, column: &Column) -> Option<usize> {
    schema.columns.iter().position(|other| other.id == column.id)
}

/// Maps a row onto a newer revision of its schema, by column id.
fn upgrade(row: Row<'_>, old: &Schema, new: &Schema) -> Vec<u8> {
    let cells: Vec<_> = row.collect();
    let mut out = Vec::with_capacity(row.0.len());
    for column in &new.columns {
        match place_of(old, column) {
            Some(place) => old.columns[place].push_widened(cells[place], column, &mut out),
            None => out.push_cell(column.fill_cell()),
        }
    }
    out
}

/// The indexes of `old` whose columns `new` still has.
pub(super) fn upgrade_indexes(old: &Schema, new: &Schema) -> Vec<Index> {
    let part = |part: &KeyPart| Some(KeyPart { column: place_of(new, &old.columns[part.column])?, ..*part });
    old.indexes.iter().filter_map(|index| index.moved(part)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{key, row, schema};
    use std::sync::Arc;

    fn builder<'a>(schema: &Schema, floor: u64) -> FoldBuilder<'a> {
        FoldBuilder::new(Meta { schema: Arc::new(schema.clone()), floor: Version(floor) })
    }

    #[test]
    fn each_key_keeps_its_highest_version_in_whatever_order_they_come() {
        let table = schema(&["1 id int", "2 n int"]);
        let rows = ["2 20", "1 11", "1 NULL", "2 20"].map(row);
        let mut builder = builder(&table, 0);
        builder.add(&table, Version(5), Row(&rows[0]), false, false);
        builder.add(&table, Version(9), Row(&rows[1]), false, false);
        builder.add(&table, Version(6), Row(&rows[2]), false, true);
        builder.add(&table, Version(7), Row(&rows[3]), true, false);
        let folded = builder.finish();
        let entries = folded.entries.iter().map(|entry| (entry.version.0, entry.row.as_deref(), entry.clears));
        assert_eq!(entries.collect::<Vec<_>>(), [(9, Some(&rows[1][..]), true), (7, None, false)]);
    }

    #[test]
    fn changes_below_the_floor_or_of_an_older_generation_are_only_counted() {
        let older = schema(&["1 id int"]);
        let table = Schema { generation: Version(8), ..older.clone() };
        let cells = row("1");
        let mut builder = builder(&table, 10);
        builder.add(&table, Version(9), Row(&cells), false, false);
        builder.add(&older, Version(11), Row(&cells), false, false);
        let folded = builder.finish();
        assert_eq!(folded.late, 2);
        assert!(folded.entries.is_empty());
    }

    #[test]
    fn a_row_of_an_older_revision_is_mapped_by_column_id() {
        let old = schema(&["1 id int", "2 dropped int", "3 at time"]);
        let mut new = Schema { revision: 2, ..schema(&["1 id int", "3 moved time(2)", "4 filled int", "5 added int"]) };
        new.columns[2].fill = Some(key("0"));
        let cells = row("1 5 '10:00:00");
        let mut builder = builder(&new, 0);
        builder.add(&old, Version(2), Row(&cells), false, false);
        assert_eq!(builder.finish().entries[0].row.as_deref().unwrap(), row("1 '10:00:00.00 0 NULL"));
    }

    #[test]
    fn an_index_follows_its_column_and_goes_with_it() {
        let index = |column| Index { parts: vec![KeyPart { column, prefix: None }], ..Index::default() };
        let old = Schema { indexes: vec![index(1), index(2)], ..schema(&["1 id int", "2 a int", "3 b int"]) };
        assert_eq!(upgrade_indexes(&old, &schema(&["1 id int", "3 b int"])), [index(1)]);
    }
}
