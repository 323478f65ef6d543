//! Rows as cells, with their version as the timestamp.
//!
//! A delete marker hides its timestamp for good. So when a schema change takes a name from a column, or changes
//! its text, cells under that name are *lifted* by one from then on, and a marker just below hides the old ones.

use super::keys::row_key;
use super::tables::{Found, Mutations, Wanted};
use super::{HBase, PhysicalLayout};
use crate::store::cas::{Layout, TableMetadata};
use crate::store::cells::cell_of;
use crate::store::names::OWN_PREFIX;
use rowtide_core::guard::{ColumnSource, Entry, Migration};
use rowtide_core::{Cell, Column, Error, Fault, Result, Row, RowWriter, SOURCE_COLUMN, Schema, Version};
use std::borrow::Cow;

/// The gateway's default limit, less what a cell needs beside its value.
const LARGE_CELL: usize = (10 << 20) - (8 << 10);
const ROWS_PER_CALL: usize = 1000;

impl PhysicalLayout {
    fn lift(&self, qualifier: &[u8]) -> u64 {
        str::from_utf8(qualifier).ok().and_then(|name| self.lifts.get(name)).copied().unwrap_or(0)
    }

    /// Lifts each name whose old cells the change of schema makes wrong.
    pub(super) fn lift_for(&mut self, old: &Schema, new: &Schema) {
        let migration = Migration::between(old, new);
        let changed = migration.columns.iter().filter_map(|(column, source)| match source {
            ColumnSource::Kept { from, gain } if from.name == column.name && gain.is_empty() => None,
            source => source.earlier(),
        });
        for column in changed.chain(migration.dropped.iter().copied()).filter(|_| old.generation == new.generation) {
            *self.lifts.entry(column.name.clone()).or_default() += 1;
        }
    }

    /// Hides all of the row that has this version or a lower one.
    fn write_tombstone<'a>(&'a self, row: &'a [u8], version: Version, mutations: &mut Mutations<'a>) {
        mutations.hide_all(row, version.0);
        let lifted_past = self.lifts.iter().filter(|(_, lift)| **lift > 1);
        mutations.hide(row, lifted_past.map(|(name, lift)| (name.as_bytes(), version.0 + lift - 1)));
    }
}

impl Layout<PhysicalLayout> {
    /// rowtide's own cells in a row: its version, and unless that is the first, its schema's revision.
    fn own_cells(&self, version: Version) -> impl Iterator<Item = (&str, u64, Cow<'_, [u8]>)> {
        let revision = (self.schema.revision > 1).then_some((OWN_PREFIX, u64::from(self.schema.revision)));
        let numbers = [(self.physical.version_cell.as_str(), version.0)].into_iter().chain(revision);
        numbers.map(move |(name, number)| (name, version.0, number.to_string().into_bytes().into()))
    }

    /// Each column with its timestamp, and its value unless that is NULL.
    fn columns<'a>(
        &'a self,
        version: Version,
        row: &'a [u8],
    ) -> impl Iterator<Item = (&'a str, u64, Option<&'a [u8]>)> {
        self.schema.columns.iter().zip(Row(row)).map(move |(Column { name, .. }, cell)| {
            let value = (!matches!(cell, Cell::Null | Cell::Absent)).then(|| cell.as_plain().identity());
            (name.as_str(), version.0 + self.physical.lift(name.as_bytes()), value)
        })
    }

    fn put<'a>(&'a self, key: &'a [u8], version: Version, row: &'a [u8], mutations: &mut Mutations<'a>) {
        let values =
            self.columns(version, row).filter_map(|(name, timestamp, value)| Some((name, timestamp, value?.into())));
        mutations.put(key, values.chain(self.own_cells(version)));
    }

    /// A NULL has no cell to cover the older value with, so that value gets a delete marker.
    fn hide_nulls<'a>(&'a self, key: &'a [u8], version: Version, row: &'a [u8], mutations: &mut Mutations<'a>) {
        let nulls = self.columns(version, row).filter(|(.., value)| value.is_none());
        mutations.hide(key, nulls.map(|(name, timestamp, _)| (name.as_bytes(), timestamp - 1)));
    }
}

/// The row under the current layout, if it is held under another.
fn carried(metadata: &TableMetadata<PhysicalLayout>, found: Found<'_>, version: Version) -> Option<Vec<u8>> {
    let label = found.cell(OWN_PREFIX).filter(|(timestamp, _)| *timestamp == version.0);
    let revision = label.and_then(|(_, digits)| str::from_utf8(digits).ok()?.parse().ok()).unwrap_or(1);
    let age = (metadata.current.schema.generation, revision);
    // A slow process may have put the label back, after another had moved the cells on.
    let since: Vec<_> = metadata.layouts().rev().filter(|layout| layout.schema.age() >= age).collect();
    let written = since.last().filter(|layout| layout.schema.age() != metadata.current.schema.age())?;
    let mut row = Vec::new();
    for column in &metadata.current.schema.columns {
        let in_layout =
            |layout: &'_ Layout<PhysicalLayout>| layout.schema.columns.iter().position(|old| old.id == column.id);
        let held = since.iter().find_map(|layout| {
            let old = &layout.schema.columns[in_layout(layout)?];
            let timestamp = version.0 + layout.physical.lift(old.name.as_bytes());
            found.cell(&old.name).filter(|cell| cell.0 == timestamp).map(|(_, value)| (old, value))
        });
        match held {
            Some((old, value)) => old.push_widened(cell_of(value, &old.kind), column, &mut row),
            None if in_layout(written).is_none() => row.push_cell(column.fill_cell()),
            None => row.push_cell(Cell::Null),
        }
    }
    Some(row)
}

impl HBase {
    /// Writes the entries in calls of a bounded size. A large row goes alone, so that only it can be rejected.
    pub(super) fn put_rows(&mut self, layout: &Layout<PhysicalLayout>, entries: &[Entry<'_>]) -> Result<()> {
        let is_large = |entry: &Entry<'_>| entry.row.as_ref().is_some_and(|row| row.len() > LARGE_CELL);
        for run in entries.chunk_by(|a, b| !is_large(a) && !is_large(b)).flat_map(|run| run.chunks(ROWS_PER_CALL)) {
            match (self.put_some(layout, run), &run[0]) {
                // That is all that the gateway says of a cell that is too large.
                (Err(error), Entry { row: Some(row), version, .. })
                    if is_large(&run[0]) && (error.cause.contains("Internal error") || error.fault == Fault::Stop) =>
                {
                    let why = Error::stop(format!("it has {} bytes", row.len()))
                        .fix("raise hbase.client.keyvalue.maxsize on the gateway, and hbase.server.keyvalue.maxsize");
                    self.rejects.take(&layout.schema, *version, row, why)?;
                }
                (outcome, _) => outcome?,
            }
        }
        Ok(())
    }

    /// Writes one call's worth. A row that is `Cow::Owned` was upgraded from an older revision of the schema.
    fn put_some(&mut self, layout: &Layout<PhysicalLayout>, entries: &[Entry<'_>]) -> Result<()> {
        let table = super::table_of(&layout.schema.name);
        let physical = &layout.physical;
        let keys: Vec<_> = entries.iter().map(|entry| row_key(&entry.key, physical.salt)).collect();
        let mut mutations = Mutations::new(&physical.family);
        let mut upgraded = Vec::new();
        for (key, Entry { version, row, clears, .. }) in keys.iter().zip(entries) {
            match row {
                None => physical.write_tombstone(key, *version, &mut mutations),
                Some(Cow::Borrowed(row)) => layout.put(key, *version, row, &mut mutations),
                Some(Cow::Owned(row)) => {
                    mutations.put(key, layout.own_cells(*version));
                    // We may have written it under an older layout, after the rewriting had passed it.
                    mutations
                        .hide(key, physical.lifts.iter().map(|(name, lift)| (name.as_bytes(), version.0 + lift - 1)));
                    upgraded.push((&key[..], *version, row));
                }
            }
            if *clears && let Some(row) = row {
                layout.hide_nulls(key, *version, row, &mut mutations);
            }
        }
        self.send_markers(&table, &mut mutations)?;
        self.send_puts(&table, &mut mutations)?;
        // Newer changes to a row of an older revision may have left their markers under older names and lifts. So
        // its cells follow only if its version has won.
        let wanted = Wanted { family: &physical.family, qualifiers: &[&physical.version_cell], ..Wanted::default() };
        let held = self.get(&table, upgraded.iter().map(|(key, ..)| *key), wanted)?;
        for ((key, version, row), held) in upgraded.iter().zip(held.items()) {
            if Found(held).cells().any(|(_, timestamp, _)| timestamp == version.0) {
                layout.put(key, *version, row, &mut mutations);
            }
        }
        self.send_puts(&table, &mut mutations)
    }

    /// Brings every row to the current layout, and hides the cells that lifts have left behind.
    pub(super) fn rewrite_rows(&mut self, metadata: &TableMetadata<PhysicalLayout>) -> Result<()> {
        let table = super::table_of(metadata.name());
        let layout = &metadata.current;
        let physical = &layout.physical;
        let oldest = metadata.floor.max(layout.schema.generation);
        self.scan(&table, Wanted { family: &physical.family, ..Wanted::default() }, |hbase, page| {
            let version =
                |found: Found<'_>| found.cell(&physical.version_cell).map(|(timestamp, _)| Version(timestamp));
            let rows =
                page.iter().filter_map(|found| Some((*found, version(*found).filter(|version| *version > oldest)?)));
            let rows: Vec<_> =
                rows.map(|(found, version)| (found, version, carried(metadata, found, version))).collect();
            let mut mutations = Mutations::new(&physical.family);
            for (found, version, row) in &rows {
                if let Some(row) = row {
                    layout.put(found.key(), *version, row, &mut mutations);
                }
                let due = found.cells().map(|(name, timestamp, _)| (name, timestamp, version.0 + physical.lift(name)));
                let left_behind = due.filter(|(name, timestamp, due)| timestamp < due && physical.lift(name) > 0);
                mutations.hide(found.key(), left_behind.map(|(name, _, due)| (name, due - 1)));
            }
            // Until a value has its new place, its old one must stay.
            hbase.send_puts(&table, &mut mutations)?;
            hbase.send_markers(&table, &mut mutations)
        })
    }

    /// Hides the rows whose version is below the table's floor.
    ///
    /// With a `shard`, which is a prefix of row keys and a source, only its rows under that prefix are touched.
    pub(super) fn remove_rows(
        &mut self,
        metadata: &TableMetadata<PhysicalLayout>,
        floor: Version,
        shard: Option<(&[u8], &str)>,
    ) -> Result<()> {
        let table = super::table_of(metadata.name());
        let (prefix, source) = shard.unzip();
        let physical = &metadata.current.physical;
        let wanted = Wanted { family: &physical.family, without_values: true, ..Wanted::default() };
        let is_shared = prefix.is_some_and(|prefix| super::keys::is_hashed(prefix, physical.salt));
        let below = Some(floor.0 + physical.lifts.values().max().unwrap_or(&0));
        self.scan(&table, Wanted { below, prefix: prefix.unwrap_or_default(), ..wanted }, |hbase, page| {
            // A scan by time also finds cells that newer ones cover, and a marker stays for ever.
            let in_view = hbase.get(
                &table,
                page.iter().map(|found| found.key()),
                Wanted { without_values: !is_shared, ..wanted },
            )?;
            let is_meant = |found: &Found<'_>| {
                !is_shared || found.cell(SOURCE_COLUMN).map(|(_, value)| value) == source.map(str::as_bytes)
            };
            let mut mutations = Mutations::new(&physical.family);
            for found in in_view.items().iter().map(Found).filter(is_meant) {
                if found.cells().any(|(name, timestamp, _)| timestamp < floor.0 + physical.lift(name)) {
                    physical.write_tombstone(found.key(), floor, &mut mutations);
                }
            }
            hbase.send_markers(&table, &mut mutations)
        })
    }
}
