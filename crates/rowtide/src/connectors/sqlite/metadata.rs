//! rowtide's own tables in SQLite.

use crate::api::WriterProgress;
use rusqlite::{Connection, Result, TransactionBehavior, params};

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

/// Records a writer's progress. False if the file has lost the state's last checkpoint, `at_least`.
pub(super) fn raise_progress(connection: &mut Connection, progress: &WriterProgress, at_least: u64) -> Result<bool> {
    // This one commit waits for the disk, and takes all earlier ones with it.
    connection.execute_batch("PRAGMA synchronous = FULL")?;
    let stored = connection.transaction_with_behavior(TransactionBehavior::Immediate).and_then(|transaction| {
        let select = "SELECT coalesce((SELECT checkpoint FROM _rowtide_progress WHERE state_id = ?), 0)";
        let held = transaction.query_row(select, [&progress.state_id], |row| row.get::<_, i64>(0))? as u64;
        if (at_least..=progress.checkpoint).contains(&held) {
            store_progress(&transaction, progress)?;
        }
        transaction.commit().map(|()| held >= at_least)
    });
    connection.execute_batch("PRAGMA synchronous = NORMAL")?;
    stored
}

fn store_progress(connection: &Connection, progress: &WriterProgress) -> Result<()> {
    let WriterProgress { state_id, checkpoint, version, source_time } = progress;
    let upsert = "INSERT INTO _rowtide_progress VALUES (?1, ?2, ?3, ?4, ?5, ?6)
        ON CONFLICT DO UPDATE SET checkpoint = ?2, version = max(version, ?3), source = ?4, reached_ms = ?5, noted_ms = ?6";
    let reached = source_time.time_ms.map(|time| time as i64);
    let noted = source_time.noted_ms as i64;
    connection
        .execute(upsert, params![state_id, *checkpoint as i64, version.0 as i64, source_time.source, reached, noted])?;
    let show = "REPLACE INTO _rowtide_status SELECT source, datetime(reached_ms / 1000.0, 'unixepoch', 'subsec'),
        datetime('now', 'subsec') FROM _rowtide_progress WHERE state_id = ? AND source <> ''";
    connection.execute(show, [state_id]).map(drop)
}
