//! rowtide's own tables in MySQL, and the comment by which a synced table shows its schema's age.

use super::TargetServer;
use super::place::{Place, any_of};
use crate::api::WriterProgress;
use crate::store::metadata::{Presence, TableRecord};
use rowtide_core::guard::Entry;
use rowtide_core::{Result, TableName};
use rowtide_mysql::{Connection, sql};
use std::collections::{HashMap, HashSet};

/// Creates rowtide's own tables, unless all are there.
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
        Entry::MAX_TOMBSTONE_KEY
    ))
}

const OWN_TABLES: [&str; 4] = ["_rowtide_status", "_rowtide_tables", "_rowtide_tombstones", "_rowtide_progress"];

/// Whether each record's table is there, is missing, or was restored from before its generation.
pub(super) fn presence(
    connection: &mut Connection,
    target: &TargetServer,
    records: &[TableRecord],
) -> Result<Vec<Presence>> {
    if records.is_empty() {
        return Ok(Vec::new());
    }
    let tables = any_of(&Vec::from_iter(records.iter().map(Place::written)));
    let names: HashSet<_> = records.iter().map(|record| sql::string(&record.version_column)).collect();
    let found = connection.query(format!(
        "SELECT TABLE_NAME, COLUMN_NAME, COLUMN_COMMENT, TABLE_SCHEMA FROM information_schema.COLUMNS \
         WHERE {tables} AND COLUMN_NAME IN ({})",
        sql::list(names)
    ))?;
    let comments: HashMap<_, _> = found
        .iter()
        .map(|row| ((TableName::new(row.text(3), row.text(0)), row.text(1).to_lowercase()), row.text(2)))
        .collect();
    let presence = |record: &TableRecord| {
        let column = (target.stored_name(&Place::written(record)), record.version_column.to_lowercase());
        record.presence(comments.get(&column))
    };
    Ok(records.iter().map(presence).collect())
}

/// Records a writer's progress. False if the target has lost the state's last checkpoint, `at_least`.
pub(super) fn raise_progress(connection: &mut Connection, progress: &WriterProgress, at_least: u64) -> Result<bool> {
    let WriterProgress { state_id, checkpoint, version, source_time } = progress;
    let id = sql::string(state_id);
    let source = sql::string(&source_time.source);
    let noted = source_time.noted_ms;
    let reached = source_time.time_ms.map_or("NULL".into(), |time| time.to_string());
    let script = format!(
        "INSERT IGNORE INTO _rowtide_progress VALUES ({id}, 0, 0, '', NULL, 0); \
         UPDATE _rowtide_progress SET checkpoint = {checkpoint}, version = GREATEST(version, {version}), source = {source}, \
         reached_ms = {reached}, noted_ms = {noted} WHERE state_id = {id} AND checkpoint BETWEEN {at_least} AND {checkpoint}; \
         INSERT INTO _rowtide_status SELECT LEFT(source, 700), FROM_UNIXTIME(0) + INTERVAL reached_ms * 1000 MICROSECOND, UTC_TIMESTAMP(3) \
         FROM _rowtide_progress WHERE state_id = {id} AND source <> '' \
         ON DUPLICATE KEY UPDATE complete_through = VALUES(complete_through), updated_at = VALUES(updated_at); \
         SELECT checkpoint FROM _rowtide_progress WHERE state_id = {id}"
    );
    Ok(connection.first(script)?.number(0) >= Some(*checkpoint))
}
