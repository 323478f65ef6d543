//! rowtide's own tables in MySQL.

use super::MySqlStore;
use crate::stores::books::{MetadataStore, SourceTime, TableRecord, WriterProgress};
use rowtide_core::guard::Entry as Change;
use rowtide_core::{Result, Schema, TableName, Version};
use rowtide_mysql::{Connection, Record, sql};
use std::collections::{HashMap, HashSet};

const ENTRY: &str = "SELECT id, format, source_database, source_table, definition, floor, pending, \
    version_column, adopted, generation FROM _rowtide_tables";

pub(super) struct Entry {
    pub record: TableRecord,
    /// The schema that the table is being altered to. No write passes meanwhile.
    pub pending: Option<String>,
    generation: Version,
}

pub(super) fn create(connection: &mut Connection) -> Result<()> {
    if connection
        .query("SHOW TABLES LIKE '_rowtide_%'")?
        .iter()
        .filter(|table| OWN_TABLES.contains(&table.text(0).as_str()))
        .count()
        == OWN_TABLES.len()
    {
        return Ok(());
    }
    connection.execute(format!(
        "CREATE TABLE IF NOT EXISTS _rowtide_tables (
            id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY, format INT NOT NULL, name VARCHAR(64) NOT NULL UNIQUE,
            source_database VARCHAR(255) NOT NULL, source_table VARCHAR(255) NOT NULL, definition LONGTEXT, pending LONGTEXT,
            generation BIGINT NOT NULL DEFAULT 0, revision INT UNSIGNED NOT NULL DEFAULT 0, floor BIGINT NOT NULL DEFAULT 0,
            version_column VARCHAR(64) NOT NULL, adopted BOOLEAN NOT NULL
        ) ENGINE = InnoDB COLLATE = utf8mb4_bin;
        CREATE TABLE IF NOT EXISTS _rowtide_tombstones (
            table_id INT UNSIGNED NOT NULL, row_key VARBINARY({}) NOT NULL, version BIGINT NOT NULL, PRIMARY KEY (table_id, row_key)
        ) ENGINE = InnoDB;
        CREATE TABLE IF NOT EXISTS _rowtide_progress (
            state_id VARCHAR(64) PRIMARY KEY, checkpoint BIGINT NOT NULL, version BIGINT NOT NULL,
            source TEXT NOT NULL, reached_ms BIGINT, noted_ms BIGINT NOT NULL
        ) ENGINE = InnoDB COLLATE = utf8mb4_bin;
        CREATE TABLE IF NOT EXISTS _rowtide_status (
            source VARCHAR(700) PRIMARY KEY, complete_through DATETIME(3), updated_at DATETIME(3) NOT NULL
        ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COLLATE = utf8mb4_bin",
        Change::MAX_TOMBSTONE_KEY
    ))
}

const OWN_TABLES: [&str; 4] = ["_rowtide_status", "_rowtide_tables", "_rowtide_tombstones", "_rowtide_progress"];

fn read_entry(row: &Record) -> Entry {
    let optional = |index: usize| row.bytes(index).map(|_| row.text(index));
    let record = TableRecord {
        id: row.number(0).unwrap_or(0),
        format: row.number(1).unwrap_or(0),
        source: TableName::new(row.text(2), row.text(3)),
        definition: optional(4),
        floor: Version(row.number(5).unwrap_or(0)),
        version_column: row.text(7),
        is_adopted: row.text(8) == "1",
        is_restored: false,
    };
    Entry { record, pending: optional(6), generation: Version(row.number(9).unwrap_or(0)) }
}

pub(super) fn all(connection: &mut Connection) -> Result<Vec<Entry>> {
    Ok(connection.query(ENTRY)?.iter().map(read_entry).collect())
}

pub(super) fn entry(connection: &mut Connection, table: &TableName) -> Result<Option<Entry>> {
    let records = connection.query(format!("{ENTRY} WHERE name = {}", sql::string(&table.table)))?;
    let Some(entry) = records.first().map(read_entry) else { return Ok(None) };
    Ok(Some(Entry { record: entry.record.claim(table)?, ..entry }))
}

/// On the version column. It changes in the same statement as the table, and before the entry does.
pub(super) fn age_comment(schema: &Schema) -> String {
    format!("rowtide {}.{}", schema.generation, schema.revision)
}

fn generation_in(comment: &str) -> Option<Version> {
    comment.strip_prefix("rowtide ")?.split('.').next()?.parse().ok().map(Version)
}

impl MetadataStore for MySqlStore {
    fn records(&mut self) -> Result<Vec<(TableRecord, bool)>> {
        self.with(|connection, target| {
            let entries = all(connection)?;
            let names: HashSet<_> =
                entries.iter().map(|entry| sql::string(&entry.record.version_column)).chain(["''".into()]).collect();
            let found = connection.query(format!(
                "SELECT TABLE_NAME, COLUMN_NAME, COLUMN_COMMENT FROM information_schema.COLUMNS \
                 WHERE TABLE_SCHEMA = DATABASE() AND COLUMN_NAME IN ({})",
                sql::list(names)
            ))?;
            let comments: HashMap<_, _> =
                found.iter().map(|record| ((record.text(0), record.text(1).to_lowercase()), record.text(2))).collect();
            let look_up = |entry: Entry| {
                let table = &entry.record;
                let comment =
                    comments.get(&(target.stored_name(&table.source.table), table.version_column.to_lowercase()));
                let is_older =
                    comment.and_then(|comment| generation_in(comment)).is_some_and(|held| held < entry.generation);
                (TableRecord { is_restored: is_older && !table.is_adopted, ..entry.record }, comment.is_some())
            };
            Ok(entries.into_iter().map(look_up).collect())
        })
    }

    fn forget(&mut self, TableRecord { id, .. }: &TableRecord, spared: &str) -> Result<()> {
        self.with(|connection, _| {
            connection.execute(format!(
                "START TRANSACTION; DELETE FROM _rowtide_tables WHERE id = {id}; DELETE FROM _rowtide_tombstones WHERE table_id = {id}; \
                 DELETE FROM _rowtide_progress WHERE state_id <> {}; COMMIT",
                sql::string(spared)
            ))
        })
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        let records = self.with(|connection, _| {
            connection
                .query("SELECT state_id, checkpoint, version, source, reached_ms, noted_ms FROM _rowtide_progress")
        })?;
        let number = |record: &Record, index: usize| record.number(index).unwrap_or(0);
        Ok(records
            .iter()
            .map(|record| WriterProgress {
                state_id: record.text(0),
                checkpoint: number(record, 1),
                version: Version(number(record, 2)),
                reach: SourceTime { source: record.text(3), time_ms: record.number(4), noted_ms: number(record, 5) },
            })
            .collect())
    }

    fn raise_progress(
        &mut self,
        WriterProgress { state_id, checkpoint, version, reach }: &WriterProgress,
        at_least: u64,
    ) -> Result<bool> {
        let (id, source, noted) = (sql::string(state_id), sql::string(&reach.source), reach.noted_ms);
        let reached = reach.time_ms.map_or("NULL".into(), |time| time.to_string());
        let script = format!(
            "INSERT IGNORE INTO _rowtide_progress VALUES ({id}, 0, 0, '', NULL, 0); \
             UPDATE _rowtide_progress SET checkpoint = {checkpoint}, version = GREATEST(version, {version}), source = {source}, \
             reached_ms = {reached}, noted_ms = {noted} WHERE state_id = {id} AND checkpoint BETWEEN {at_least} AND {checkpoint}; \
             INSERT INTO _rowtide_status SELECT LEFT(source, 700), FROM_UNIXTIME(0) + INTERVAL reached_ms * 1000 MICROSECOND, UTC_TIMESTAMP(3) \
             FROM _rowtide_progress WHERE state_id = {id} AND source <> '' \
             ON DUPLICATE KEY UPDATE complete_through = VALUES(complete_through), updated_at = VALUES(updated_at); \
             SELECT checkpoint FROM _rowtide_progress WHERE state_id = {id}"
        );
        Ok(self.with(|connection, _| connection.first(script))?.number(0) >= Some(*checkpoint))
    }

    /// A commit is in view at once.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
