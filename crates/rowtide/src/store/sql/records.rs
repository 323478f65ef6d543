//! The statements on rowtide's own tables that are the same in every database.

use super::{SqlRow, SqlSession};
use crate::api::{SourceTime, WriterProgress};
use crate::store::metadata::{FORMAT, TableRecord, check_owner};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Result, Schema, TableName, Version};
use std::str::FromStr;

fn text(row: &SqlRow, column: usize) -> String {
    row[column].clone().unwrap_or_default()
}

fn number<T: FromStr>(row: &SqlRow, column: usize) -> Option<T> {
    row[column].as_ref()?.parse().ok()
}

fn version(row: &SqlRow, column: usize) -> Version {
    Version(number(row, column).unwrap_or(0))
}

fn definition(session: &dyn SqlSession, schema: &Schema) -> String {
    session.literal(&schema_to_json(schema, false))
}

fn select(session: &mut dyn SqlSession, condition: &str) -> Result<Vec<TableRecord>> {
    let pending = if session.has_transactional_ddl() { "NULL" } else { "pending" };
    let rows = session.query(&format!(
        "SELECT id, format, source_database, source_table, definition, {pending}, generation, floor, version_column, \
         adopted, name FROM _rowtide_tables {condition}"
    ))?;
    let record = |mut row: SqlRow| TableRecord {
        id: number(&row, 0).unwrap_or(0),
        format: number(&row, 1).unwrap_or(0),
        source: TableName::new(text(&row, 2), text(&row, 3)),
        definition: row[4].take(),
        pending: row[5].take(),
        generation: version(&row, 6),
        floor: version(&row, 7),
        version_column: text(&row, 8),
        is_adopted: matches!(text(&row, 9).as_str(), "1" | "t"),
        name: text(&row, 10),
        is_draft: false,
        is_qualified: false,
        creates_with_indexes: false,
    };
    let mut records: Vec<_> = rows.into_iter().map(record).collect();
    for record in &mut records {
        let says = |flag: &str| record.definition.iter().chain(&record.pending).any(|json| json.contains(flag));
        // This only spares most tables the look.
        let may_be_draft = says(r#""rebuilds":true"#);
        record.is_qualified = says(r#","qualified":true"#);
        record.is_draft = may_be_draft && session.has_table(&record.draft().table)?;
    }
    Ok(records)
}

/// The record of every table.
pub fn all(session: &mut dyn SqlSession) -> Result<Vec<TableRecord>> {
    select(session, "")
}

/// Fails if another source table has that name in the target.
pub(super) fn find(session: &mut dyn SqlSession, table: &TableName) -> Result<Option<TableRecord>> {
    let condition = format!("WHERE {}", session.record_condition(table));
    let found = select(session, &condition)?.pop();
    found.iter().try_for_each(|record| check_owner(&record.source, table))?;
    Ok(found)
}

/// The record that has this stored name.
pub(super) fn holder(session: &mut dyn SqlSession, name: &str) -> Result<Option<TableRecord>> {
    let condition = format!("WHERE name = {}", session.literal(name));
    Ok(select(session, &condition)?.pop())
}

/// Adds a record, with the schema if the table `has_schema` once this is committed.
pub(super) fn insert(
    session: &mut dyn SqlSession,
    record: &TableRecord,
    schema: &Schema,
    has_schema: bool,
) -> Result<()> {
    let name = session.literal(&record.name);
    let database = session.literal(&record.source.database);
    let table = session.literal(&record.source.table);
    let version_column = session.literal(&record.version_column);
    let definition = if has_schema { definition(session, schema) } else { "NULL".into() };
    let (generation, revision) = schema.age();
    let insert = format!(
        "INSERT INTO _rowtide_tables \
         (format, name, source_database, source_table, version_column, adopted, definition, generation, revision, floor) \
         VALUES ({FORMAT}, {name}, {database}, {table}, {version_column}, {}, {definition}, {generation}, {revision}, 0)",
        record.is_adopted
    );
    session.query(&insert).map(drop)
}

fn update(session: &mut dyn SqlSession, record: &TableRecord, assignments: &str) -> Result<()> {
    session.query(&format!("UPDATE _rowtide_tables SET {assignments} WHERE id = {}", record.id)).map(drop)
}

pub(super) fn set_pending(session: &mut dyn SqlSession, record: &TableRecord, schema: Option<&Schema>) -> Result<()> {
    let pending = schema.map_or("NULL".into(), |schema| definition(session, schema));
    update(session, record, &format!("pending = {pending}"))
}

/// This also lets writers pass again.
pub(super) fn set_schema(session: &mut dyn SqlSession, record: &TableRecord, schema: &Schema) -> Result<()> {
    let (generation, revision) = schema.age();
    let definition =
        if session.has_transactional_ddl() { definition(session, schema) } else { "pending, pending = NULL".into() };
    let table = session.literal(&schema.name.table);
    let age = format!("generation = {generation}, revision = {revision}");
    update(session, record, &format!("{age}, source_table = {table}, definition = {definition}"))
}

pub(super) fn set_floor(session: &mut dyn SqlSession, record: &TableRecord, floor: Version) -> Result<()> {
    update(session, record, &format!("floor = {floor}"))
}

pub(super) fn remove(session: &mut dyn SqlSession, record: &TableRecord) -> Result<()> {
    session.query(&format!("DELETE FROM _rowtide_tables WHERE id = {}", record.id)).map(drop)
}

/// `condition` follows that on the table, and is empty for all.
pub(super) fn remove_tombstones(session: &mut dyn SqlSession, record: &TableRecord, condition: &str) -> Result<()> {
    session.query(&format!("DELETE FROM _rowtide_tombstones WHERE table_id = {} {condition}", record.id)).map(drop)
}

/// The record goes last, so that after a crash on the way all of this is done again.
pub(super) fn forget(session: &mut dyn SqlSession, table: &TableRecord, spared: &str) -> Result<()> {
    session.query(&format!("DELETE FROM _rowtide_progress WHERE state_id <> {}", session.literal(spared)))?;
    // Another process may have been first, and the id may be another table's by now.
    let Some(record) = find(session, &table.source)? else { return Ok(()) };
    remove_tombstones(session, &record, "")?;
    super::shards::forget(session, &record)?;
    remove(session, &record)
}

pub(super) fn writers(session: &mut dyn SqlSession) -> Result<Vec<WriterProgress>> {
    let select = "SELECT state_id, checkpoint, version, source, reached_ms, noted_ms FROM _rowtide_progress";
    let progress = |row: &SqlRow| WriterProgress {
        state_id: text(row, 0),
        checkpoint: number(row, 1).unwrap_or(0),
        version: version(row, 2),
        source_time: SourceTime {
            source: text(row, 3),
            time_ms: number(row, 4),
            noted_ms: number(row, 5).unwrap_or(0),
        },
    };
    Ok(session.query(select)?.iter().map(progress).collect())
}
