//! rowtide's own tables in SQLite.

use super::{Failure, Sqlite};
use crate::stores::books::{FORMAT, MetadataStore, SourceTime, TableRecord, WriterProgress};
use rowtide_core::guard::Meta;
use rowtide_core::{Result, TableName, Version};
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior, params};

pub(super) const OWN_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS _rowtide_tables (
        id INTEGER PRIMARY KEY, format INTEGER NOT NULL, name TEXT NOT NULL UNIQUE COLLATE NOCASE,
        source_database TEXT NOT NULL, source_table TEXT NOT NULL, definition TEXT NOT NULL,
        generation INTEGER NOT NULL, revision INTEGER NOT NULL, floor INTEGER NOT NULL,
        newest_tombstone INTEGER NOT NULL DEFAULT 0, version_column TEXT NOT NULL, adopted INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS _rowtide_tombstones (
        table_id INTEGER NOT NULL, row_key BLOB NOT NULL, version INTEGER NOT NULL,
        PRIMARY KEY (table_id, row_key)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS _rowtide_progress (
        state_id TEXT PRIMARY KEY, checkpoint INTEGER NOT NULL, version INTEGER NOT NULL,
        source TEXT NOT NULL, reached_ms INTEGER, noted_ms INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS _rowtide_status (
        source TEXT PRIMARY KEY, complete_through TEXT, updated_at TEXT NOT NULL) WITHOUT ROWID;";

const REGISTRATION: &str = "id, format, source_database, source_table, definition, floor, version_column, adopted";

fn version(row: &Row<'_>, index: usize) -> rusqlite::Result<Version> {
    row.get::<_, i64>(index).map(|number| Version(number as u64))
}

fn read_record(row: &Row<'_>) -> rusqlite::Result<TableRecord> {
    let source = TableName { database: row.get(2)?, table: row.get(3)? };
    Ok(TableRecord {
        id: row.get(0)?,
        format: row.get(1)?,
        source,
        definition: row.get(4)?,
        floor: version(row, 5)?,
        version_column: row.get(6)?,
        is_adopted: row.get(7)?,
        is_restored: false,
    })
}

pub(super) fn record(connection: &Connection, table: &TableName) -> Result<Option<TableRecord>, Failure> {
    let mut select =
        connection.prepare_cached(&format!("SELECT {REGISTRATION} FROM _rowtide_tables WHERE name = ?"))?;
    Ok(select.query_row([&table.table], read_record).optional()?.map(|found| found.claim(table)).transpose()?)
}

pub(super) fn register(
    connection: &Connection,
    Meta { schema, floor }: &Meta,
    definition: &str,
    (version_column, is_adopted): (&str, bool),
) -> rusqlite::Result<()> {
    let TableName { database, table } = &schema.name;
    let upsert = "INSERT INTO _rowtide_tables (format, name, source_database, source_table, definition, generation, revision, floor, version_column, adopted)
        VALUES (?1, ?2, ?3, ?2, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO UPDATE SET definition = ?4, generation = ?5, revision = ?6, floor = ?7";
    let values = params![
        FORMAT,
        table,
        database,
        definition,
        schema.generation.0 as i64,
        schema.revision,
        floor.0 as i64,
        version_column,
        is_adopted
    ];
    connection.prepare_cached(upsert)?.execute(values).map(drop)
}

pub(super) struct Fence {
    pub id: u32,
    /// A row above this needs no search for a tombstone.
    pub newest_tombstone: Version,
    pub version_column: String,
}

/// `None` if `meta` no longer holds.
pub(super) fn fence(connection: &Connection, Meta { schema, floor }: &Meta) -> rusqlite::Result<Option<Fence>> {
    let select = "SELECT id, newest_tombstone, version_column FROM _rowtide_tables WHERE name = ? AND generation = ? AND revision = ? AND floor = ?";
    let values = params![schema.name.table, schema.generation.0 as i64, schema.revision, floor.0 as i64];
    connection
        .prepare_cached(select)?
        .query_row(values, |row| {
            Ok(Fence { id: row.get(0)?, newest_tombstone: version(row, 1)?, version_column: row.get(2)? })
        })
        .optional()
}

pub(super) fn remove_tombstones(connection: &Connection, table: &TableName, through: i64) -> rusqlite::Result<()> {
    let delete = "DELETE FROM _rowtide_tombstones WHERE table_id = (SELECT id FROM _rowtide_tables WHERE name = ?) AND version <= ?";
    connection.execute(delete, params![table.table, through]).map(drop)
}

impl MetadataStore for Sqlite {
    fn records(&mut self) -> Result<Vec<(TableRecord, bool)>> {
        let exists =
            "EXISTS (SELECT 1 FROM pragma_table_info(t.name) c WHERE c.name = t.version_column COLLATE NOCASE)";
        self.with_connection(|connection| {
            let mut select = connection.prepare(&format!("SELECT {REGISTRATION}, {exists} FROM _rowtide_tables t"))?;
            Ok(select.query_map([], |row| Ok((read_record(row)?, row.get(8)?)))?.collect::<rusqlite::Result<_>>()?)
        })
    }

    fn forget(&mut self, table: &TableRecord, spared: &str) -> Result<()> {
        self.transaction(|connection| {
            // Another process may have done this, and made the table again, since we looked.
            if !super::tables::has_column(connection, &table.source.table, &table.version_column)? {
                remove_tombstones(connection, &table.source, i64::MAX)?;
                connection.execute("DELETE FROM _rowtide_tables WHERE name = ?", [&table.source.table])?;
                connection.execute("DELETE FROM _rowtide_progress WHERE state_id <> ?", [spared])?;
            }
            Ok(())
        })
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        if self.files.have_moved() {
            return Ok(Vec::new());
        }
        let mark = |row: &Row<'_>| {
            let time_ms = row.get::<_, Option<i64>>(4)?.map(|time| time as u64);
            let reach = SourceTime { source: row.get(3)?, time_ms, noted_ms: version(row, 5)?.0 };
            Ok(WriterProgress {
                state_id: row.get(0)?,
                checkpoint: version(row, 1)?.0,
                version: version(row, 2)?,
                reach,
            })
        };
        self.with_connection(|connection| {
            let mut select = connection
                .prepare("SELECT state_id, checkpoint, version, source, reached_ms, noted_ms FROM _rowtide_progress")?;
            Ok(select.query_map([], mark)?.collect::<rusqlite::Result<_>>()?)
        })
    }

    fn raise_progress(
        &mut self,
        WriterProgress { state_id, checkpoint, version, reach }: &WriterProgress,
        at_least: u64,
    ) -> Result<bool> {
        let upsert = "INSERT INTO _rowtide_progress VALUES (?1, ?2, ?3, ?4, ?5, ?6)
            ON CONFLICT DO UPDATE SET checkpoint = ?2, version = max(version, ?3), source = ?4, reached_ms = ?5, noted_ms = ?6";
        let show = "REPLACE INTO _rowtide_status SELECT source, datetime(reached_ms / 1000.0, 'unixepoch', 'subsec'),
            datetime('now', 'subsec') FROM _rowtide_progress WHERE state_id = ? AND source <> ''";
        let held = "SELECT coalesce((SELECT checkpoint FROM _rowtide_progress WHERE state_id = ?), 0)";
        let (reached, noted) = (reach.time_ms.map(|time| time as i64), reach.noted_ms as i64);
        if self.files.have_moved() {
            return Ok(false);
        }
        self.with_connection(|connection| {
            // This one commit waits for the disk, and takes all earlier ones with it.
            connection.execute_batch("PRAGMA synchronous = FULL")?;
            let stored = connection.transaction_with_behavior(TransactionBehavior::Immediate).and_then(|transaction| {
                let held = transaction.query_row(held, [state_id], |row| row.get::<_, i64>(0))? as u64;
                if (at_least..=*checkpoint).contains(&held) {
                    transaction.execute(
                        upsert,
                        params![state_id, *checkpoint as i64, version.0 as i64, reach.source, reached, noted],
                    )?;
                    transaction.execute(show, [state_id])?;
                }
                transaction.commit().map(|()| held >= at_least)
            });
            connection.execute_batch("PRAGMA synchronous = NORMAL")?;
            Ok(stored?)
        })
    }

    /// A commit is in view at once.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
