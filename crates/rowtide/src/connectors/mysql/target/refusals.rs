//! Finds out why the server has refused rows, where its own error does not tell.

use super::TargetServer;
use super::place::{Place, any_of};
use crate::store::metadata::TableRecord;
use rowtide_core::guard::{Entry, Folded};
use rowtide_core::{Cell, ColumnType, Error, Result, Row, Schema, TableName};
use rowtide_mysql::{Connection, sql};

/// `ER_DUP_ENTRY`, and the `ER_DATA_OUT_OF_RANGE` with which our upsert refuses to overwrite the row of another key.
pub(super) const CLASHES: [u32; 2] = [1062, 1690];

/// An error for each unique index that these tables have beside their key. Each names its table.
pub(super) fn unique_indexes(
    connection: &mut Connection,
    target: &TargetServer,
    tables: &[&Schema],
) -> Result<Vec<Error>> {
    let condition = any_of(&Vec::from_iter(tables.iter().map(|schema| Place::of(schema))));
    let indexes = connection.query(format!(
        "SELECT DISTINCT TABLE_NAME, INDEX_NAME, TABLE_SCHEMA FROM information_schema.STATISTICS \
         WHERE {condition} AND NON_UNIQUE = 0 AND INDEX_NAME <> 'PRIMARY'"
    ))?;
    let refusal = |found: &rowtide_mysql::Record| {
        let name = TableName::new(found.text(2), found.text(0));
        let schema = tables.iter().find(|schema| target.stored_name(&Place::of(schema)) == name)?;
        let table = Place::of(schema);
        let index = sql::name(&found.text(1));
        let error = Error::stop(format!("the target's {table} has the unique index {index}, in which rows can clash"))
            .fix(format!("DROP INDEX {index} ON {table}; on the target, and make it again without UNIQUE"));
        Some(error.of_one_table().in_table(&schema.name))
    };
    Ok(indexes.iter().filter_map(refusal).collect())
}

/// Turns each geometry column that is to get an empty value into a BLOB of the same bytes.
pub(super) fn hold_empty_geometry(
    connection: &mut Connection,
    record: &TableRecord,
    Folded { meta, entries, .. }: &Folded<'_>,
) -> Result<()> {
    let schema = &meta.schema;
    for (place, column) in schema.columns.iter().enumerate() {
        let is_empty =
            |entry: &Entry<'_>| entry.row.as_deref().is_some_and(|row| Row(row).cell(place) == Cell::Bytes(b""));
        if !matches!(column.kind, ColumnType::Geometry(_)) || !entries.iter().any(is_empty) {
            continue;
        }
        let table = Place::written(record);
        let name = &column.name;
        let held = connection.first(format!("SHOW COLUMNS FROM {table} WHERE Field = {}", sql::string(name)))?;
        if held.text(1) != "longblob" {
            log::warn!("the target has no empty geometry, so its {}.{name} becomes a LONGBLOB", schema.name.table);
            connection.execute(format!("ALTER TABLE {table} MODIFY {} LONGBLOB", sql::name(name)))?;
        }
    }
    Ok(())
}
