//! Turns a table's changes into one entry a key, under the schema that the target has now.

use super::{Entry, Folded, Meta};
use crate::{Cell, Change, Column, KeyPart, Op, Row, RowWriter, Schema, Version};
use std::borrow::Cow;
use std::cmp::Reverse;

pub(super) struct Folder<'a> {
    meta: Meta,
    entries: Vec<Entry<'a>>,
    late: u64,
}

impl<'a> Folder<'a> {
    pub fn new(meta: Meta) -> Self {
        Self { meta, entries: Vec::new(), late: 0 }
    }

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

    /// Writers that lock keys in the same order do not deadlock.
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
pub(super) fn upgrade_indexes(old: &Schema, new: &Schema) -> Vec<Vec<KeyPart>> {
    let part = |part: &KeyPart| Some(KeyPart { column: place_of(new, &old.columns[part.column])?, ..*part });
    old.indexes.iter().filter_map(|index| index.iter().map(part).collect()).collect()
}
