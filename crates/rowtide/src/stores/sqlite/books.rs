//! rowtide's own tables in SQLite.

use super::{Failure, Sqlite};
use crate::stores::books::{Books, FORMAT, Mark, Registration};
use crate::transports::file::has_moved;
use rowtide_core::guard::Meta;
use rowtide_core::{Result, TableName, VERSION_COLUMN, Version};
use rusqlite::{Connection, OptionalExtension, Row, params};

pub(super) const OWN_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS _rowtide_tables (
        id INTEGER PRIMARY KEY, format INTEGER NOT NULL, name TEXT NOT NULL UNIQUE COLLATE NOCASE,
        source_database TEXT NOT NULL, source_table TEXT NOT NULL, definition TEXT NOT NULL,
        generation INTEGER NOT NULL, revision INTEGER NOT NULL, floor INTEGER NOT NULL,
        newest_tombstone INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE IF NOT EXISTS _rowtide_tombstones (
        table_id INTEGER NOT NULL, row_key BLOB NOT NULL, version INTEGER NOT NULL,
        PRIMARY KEY (table_id, row_key)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS _rowtide_progress (
        state_id TEXT PRIMARY KEY, checkpoint INTEGER NOT NULL, version INTEGER NOT NULL) WITHOUT ROWID;";

const REGISTRATION: &str = "id, format, source_database, source_table, definition, floor";

fn version(row: &Row<'_>, index: usize) -> rusqlite::Result<Version> {
    row.get::<_, i64>(index).map(|number| Version(number as u64))
}

fn read_registration(row: &Row<'_>) -> rusqlite::Result<Registration> {
    let source = TableName { database: row.get(2)?, table: row.get(3)? };
    Ok(Registration { id: row.get(0)?, format: row.get(1)?, source, definition: row.get(4)?, floor: version(row, 5)? })
}

pub(super) fn registration(connection: &Connection, table: &TableName) -> Result<Option<Registration>, Failure> {
    let mut select =
        connection.prepare_cached(&format!("SELECT {REGISTRATION} FROM _rowtide_tables WHERE name = ?"))?;
    Ok(select.query_row([&table.table], read_registration).optional()?.map(|found| found.claim(table)).transpose()?)
}

pub(super) fn register(
    connection: &Connection,
    Meta { schema, floor }: &Meta,
    definition: &str,
) -> rusqlite::Result<()> {
    let TableName { database, table } = &schema.name;
    let upsert = "INSERT INTO _rowtide_tables (format, name, source_database, source_table, definition, generation, revision, floor)
        VALUES (?1, ?2, ?3, ?2, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET definition = ?4, generation = ?5, revision = ?6, floor = ?7";
    let values =
        params![FORMAT, table, database, definition, schema.generation.0 as i64, schema.revision, floor.0 as i64];
    connection.prepare_cached(upsert)?.execute(values).map(drop)
}

pub(super) struct Fence {
    pub id: u32,
    /// A row above this needs no search for a tombstone.
    pub newest_tombstone: Version,
}

/// `None` if `meta` no longer holds.
pub(super) fn fence(connection: &Connection, Meta { schema, floor }: &Meta) -> rusqlite::Result<Option<Fence>> {
    let select = "SELECT id, newest_tombstone FROM _rowtide_tables WHERE name = ? AND generation = ? AND revision = ? AND floor = ?";
    let values = params![schema.name.table, schema.generation.0 as i64, schema.revision, floor.0 as i64];
    connection
        .prepare_cached(select)?
        .query_row(values, |row| Ok(Fence { id: row.get(0)?, newest_tombstone: version(row, 1)? }))
        .optional()
}

pub(super) fn remove_tombstones(connection: &Connection, table: &TableName, through: i64) -> rusqlite::Result<()> {
    let delete = "DELETE FROM _rowtide_tombstones WHERE table_id = (SELECT id FROM _rowtide_tables WHERE name = ?) AND version <= ?";
    connection.execute(delete, params![table.table, through]).map(drop)
}

impl Books for Sqlite {
    fn registrations(&mut self) -> Result<Vec<(Registration, bool)>> {
        let exists = format!("EXISTS (SELECT 1 FROM pragma_table_info(t.name) c WHERE c.name = '{VERSION_COLUMN}')");
        self.with_connection(|connection| {
            let mut select = connection.prepare(&format!("SELECT {REGISTRATION}, {exists} FROM _rowtide_tables t"))?;
            Ok(select
                .query_map([], |row| Ok((read_registration(row)?, row.get(6)?)))?
                .collect::<rusqlite::Result<_>>()?)
        })
    }

    fn forget(&mut self, table: &Registration, spared: &str) -> Result<()> {
        self.transaction(|connection| {
            // Another process may have done this, and made the table again, since we looked.
            if !super::tables::has_version_column(connection, &table.source.table)? {
                remove_tombstones(connection, &table.source, i64::MAX)?;
                connection.execute("DELETE FROM _rowtide_tables WHERE name = ?", [&table.source.table])?;
                connection.execute("DELETE FROM _rowtide_progress WHERE state_id <> ?", [spared])?;
            }
            Ok(())
        })
    }

    fn marks(&mut self) -> Result<Vec<Mark>> {
        if has_moved(&self.path, &self.opened) {
            return Ok(Vec::new());
        }
        let mark = |row: &Row<'_>| {
            Ok(Mark { state_id: row.get(0)?, checkpoint: version(row, 1)?.0, version: version(row, 2)? })
        };
        self.with_connection(|connection| {
            let mut select = connection.prepare("SELECT state_id, checkpoint, version FROM _rowtide_progress")?;
            Ok(select.query_map([], mark)?.collect::<rusqlite::Result<_>>()?)
        })
    }

    fn raise_mark(&mut self, mark: &Mark, at_least: u64) -> Result<bool> {
        let upsert = "INSERT INTO _rowtide_progress SELECT ?1, ?2, ?3
            WHERE ?4 <= coalesce((SELECT checkpoint FROM _rowtide_progress WHERE state_id = ?1), 0)
            ON CONFLICT DO UPDATE SET checkpoint = ?2, version = max(version, ?3)";
        let values = params![mark.state_id, mark.checkpoint as i64, mark.version.0 as i64, at_least as i64];
        if has_moved(&self.path, &self.opened) {
            return Ok(false);
        }
        self.with_connection(|connection| {
            // This one commit waits for the disk, and takes all earlier ones with it.
            connection.execute_batch("PRAGMA synchronous = FULL")?;
            let changed = connection.execute(upsert, values);
            connection.execute_batch("PRAGMA synchronous = NORMAL")?;
            Ok(changed? == 1)
        })
    }
}
