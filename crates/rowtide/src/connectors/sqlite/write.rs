//! Writes rows and tombstones, each only if its version is the highest.

use super::values::{quoted, value};
use crate::store::metadata::TableRecord;
use rowtide_core::guard::{Entry, Folded, Meta, Written};
use rowtide_core::{Row, Schema, Version};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, Result, params, params_from_iter};

/// What a table's record says within the transaction.
struct Fence {
    id: u32,
    /// A row above this needs no search for a tombstone.
    newest_tombstone: Version,
    version_column: String,
}

/// Writes all tables, or nothing if the schema or floor of any has moved. The caller holds a transaction.
pub(super) fn write(connection: &Connection, records: &[&TableRecord], tables: &[Folded<'_>]) -> Result<Written> {
    let fences: Option<Vec<_>> = tables.iter().map(|table| fence(connection, &table.meta)).collect::<Result<_>>()?;
    let Some(fences) = fences else { return Ok(Written::Outdated) };
    let stale = records
        .iter()
        .zip(tables)
        .zip(fences)
        .map(|((record, table), fence)| write_table(connection, record, table, fence));
    Ok(Written::Done { stale: stale.sum::<Result<_>>()? })
}

/// Reads the table's record. `None` if it no longer has this schema and floor.
fn fence(connection: &Connection, Meta { schema, floor }: &Meta) -> Result<Option<Fence>> {
    let select = "SELECT id, newest_tombstone, version_column FROM _rowtide_tables \
        WHERE name = ? AND generation = ? AND revision = ? AND floor = ?";
    let values = params![schema.name.table, schema.generation.0 as i64, schema.revision, floor.0 as i64];
    let fence = |row: &rusqlite::Row<'_>| {
        let newest_tombstone = Version(row.get::<_, i64>(1)? as u64);
        Ok(Fence { id: row.get(0)?, newest_tombstone, version_column: row.get(2)? })
    };
    connection.prepare_cached(select)?.query_row(values, fence).optional()
}

/// The statements that upsert a row and that delete one. Each takes the version last.
fn row_statements(record: &TableRecord, schema: &Schema, version_column: &str) -> (String, String) {
    let table = quoted(&record.written().table);
    let version = quoted(version_column);
    let names: Vec<_> = schema.columns.iter().map(|column| quoted(&column.name)).chain([version.clone()]).collect();
    let keys: Vec<_> = schema.key_columns().map(|column| quoted(&column.name)).collect();
    let updated = names.iter().filter(|name| !keys.contains(name)).map(|name| format!("{name} = excluded.{name}"));
    let upsert = format!(
        "INSERT INTO {table} AS held ({}) VALUES ({}) ON CONFLICT ({}) DO UPDATE SET {} \
         WHERE excluded.{version} > held.{version}",
        names.join(", "),
        vec!["?"; names.len()].join(", "),
        keys.join(", "),
        updated.collect::<Vec<_>>().join(", "),
    );
    (upsert, format!("DELETE FROM {table} WHERE {} = ? AND {version} < ?", keys.join(" = ? AND ")))
}

/// Returns how many rows lost to a higher version.
fn write_table(connection: &Connection, record: &TableRecord, table: &Folded<'_>, fence: Fence) -> Result<u64> {
    let schema = &table.meta.schema;
    let (upsert, delete) = row_statements(record, schema, &fence.version_column);
    let mut upsert = connection.prepare_cached(&upsert)?;
    let mut delete = connection.prepare_cached(&delete)?;
    let mut find_tombstone = connection
        .prepare_cached("SELECT 1 FROM _rowtide_tombstones WHERE table_id = ? AND row_key = ? AND version >= ?")?;
    let mut add_tombstone = connection.prepare_cached(
        "INSERT INTO _rowtide_tombstones VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET version = max(version, excluded.version)",
    )?;
    let is_key: Vec<_> = (0..schema.columns.len()).map(|column| schema.is_key(column)).collect();
    let mut stale_rows = 0;
    for entry in &table.entries {
        let version = entry.version.0 as i64;
        match &entry.row {
            Some(_)
                if entry.version <= fence.newest_tombstone
                    && find_tombstone.exists(params![fence.id, entry.tombstone_key(), version])? =>
            {
                stale_rows += 1
            }
            Some(row) => {
                let cells = Row(row).zip(&schema.columns).zip(&is_key);
                let values = cells.map(|((cell, column), is_key)| value(cell, column, *is_key));
                let changed = upsert.execute(params_from_iter(values.chain([ValueRef::Integer(version)])))?;
                stale_rows += u64::from(changed == 0);
            }
            None => {
                let values =
                    entry.key.cells().zip(schema.key_columns()).map(|(cell, column)| value(cell, column, true));
                delete.execute(params_from_iter(values.chain([ValueRef::Integer(version)])))?;
                add_tombstone.execute(params![fence.id, entry.tombstone_key(), version])?;
            }
        }
    }
    note_newest_tombstone(connection, &table.entries, &fence).map(|()| stale_rows)
}

fn note_newest_tombstone(connection: &Connection, entries: &[Entry<'_>], fence: &Fence) -> Result<()> {
    let newest = entries.iter().filter(|entry| entry.row.is_none()).map(|entry| entry.version).max();
    let Some(newest) = newest.filter(|newest| *newest > fence.newest_tombstone) else { return Ok(()) };
    let update = "UPDATE _rowtide_tables SET newest_tombstone = ? WHERE id = ?";
    connection.execute(update, params![newest.0 as i64, fence.id]).map(drop)
}
