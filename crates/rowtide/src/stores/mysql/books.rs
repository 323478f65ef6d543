//! rowtide's own tables in MySQL.

use super::MySqlStore;
use crate::stores::books::{Books, Mark, Registration};
use rowtide_core::guard::Entry as Change;
use rowtide_core::{Result, TableName, VERSION_COLUMN, Version};
use rowtide_mysql::{Connection, Record, sql};
use std::collections::HashSet;

const ENTRY: &str = "SELECT id, format, source_database, source_table, definition, floor, pending FROM _rowtide_tables";

pub(super) struct Entry {
    pub registration: Registration,
    /// The schema that the table is being altered to. No write passes meanwhile.
    pub pending: Option<String>,
}

pub(super) fn create(connection: &mut Connection, database: &str) -> Result<()> {
    let database = sql::name(database);
    // An account may have every right inside the database, and none to create it.
    match connection.execute(format!("USE {database}")) {
        Err(error) if error.code == Some(1049) => {
            connection.execute(format!("CREATE DATABASE IF NOT EXISTS {database}; USE {database}"))?
        }
        outcome => outcome?,
    }
    if connection
        .query("SHOW TABLES LIKE '_rowtide_%'")?
        .iter()
        .filter(|table| OWN_TABLES.contains(&table.text(0).as_str()))
        .count()
        == 3
    {
        return Ok(());
    }
    connection.execute(format!(
        "CREATE TABLE IF NOT EXISTS _rowtide_tables (
            id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY, format INT NOT NULL, name VARCHAR(64) NOT NULL UNIQUE,
            source_database VARCHAR(255) NOT NULL, source_table VARCHAR(255) NOT NULL, definition LONGTEXT, pending LONGTEXT,
            generation BIGINT NOT NULL DEFAULT 0, revision INT UNSIGNED NOT NULL DEFAULT 0, floor BIGINT NOT NULL DEFAULT 0
        ) ENGINE = InnoDB COLLATE = utf8mb4_bin;
        CREATE TABLE IF NOT EXISTS _rowtide_tombstones (
            table_id INT UNSIGNED NOT NULL, row_key VARBINARY({}) NOT NULL, version BIGINT NOT NULL, PRIMARY KEY (table_id, row_key)
        ) ENGINE = InnoDB;
        CREATE TABLE IF NOT EXISTS _rowtide_progress (
            state_id VARCHAR(64) PRIMARY KEY, checkpoint BIGINT NOT NULL, version BIGINT NOT NULL
        ) ENGINE = InnoDB COLLATE = ascii_bin",
        Change::MAX_TOMBSTONE_KEY
    ))
}

const OWN_TABLES: [&str; 3] = ["_rowtide_tables", "_rowtide_tombstones", "_rowtide_progress"];

fn read_entry(record: &Record) -> Entry {
    let optional = |index: usize| record.bytes(index).map(|_| record.text(index));
    let registration = Registration {
        id: record.number(0).unwrap_or(0),
        format: record.number(1).unwrap_or(0),
        source: TableName::new(record.text(2), record.text(3)),
        definition: optional(4),
        floor: Version(record.number(5).unwrap_or(0)),
    };
    Entry { registration, pending: optional(6) }
}

pub(super) fn entry(connection: &mut Connection, table: &TableName) -> Result<Option<Entry>> {
    let records = connection.query(format!("{ENTRY} WHERE name = {}", sql::string(&table.table)))?;
    let Some(Entry { registration, pending }) = records.first().map(read_entry) else { return Ok(None) };
    Ok(Some(Entry { registration: registration.claim(table)?, pending }))
}

impl Books for MySqlStore {
    fn registrations(&mut self) -> Result<Vec<(Registration, bool)>> {
        self.with(|connection, target| {
            let entries = connection.query(ENTRY)?;
            let ours = connection.query(format!(
                "SELECT TABLE_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND COLUMN_NAME = '{VERSION_COLUMN}'"
            ))?;
            let stored = |name: &str| if target.dialect.folds_names { name.to_lowercase() } else { name.to_owned() };
            let ours: HashSet<_> = ours.iter().map(|record| record.text(0)).collect();
            let tables = entries.iter().map(|record| read_entry(record).registration);
            Ok(tables.map(|table| (ours.contains(&stored(&table.source.table)), table)).map(|(exists, table)| (table, exists)).collect())
        })
    }

    fn forget(&mut self, Registration { id, .. }: &Registration, spared: &str) -> Result<()> {
        self.with(|connection, _| {
            connection.execute(format!(
                "START TRANSACTION; DELETE FROM _rowtide_tables WHERE id = {id}; DELETE FROM _rowtide_tombstones WHERE table_id = {id}; \
                 DELETE FROM _rowtide_progress WHERE state_id <> {}; COMMIT",
                sql::string(spared)
            ))
        })
    }

    fn marks(&mut self) -> Result<Vec<Mark>> {
        let records =
            self.with(|connection, _| connection.query("SELECT state_id, checkpoint, version FROM _rowtide_progress"))?;
        let number = |record: &Record, index: usize| record.number(index).unwrap_or(0);
        Ok(records
            .iter()
            .map(|record| Mark {
                state_id: record.text(0),
                checkpoint: number(record, 1),
                version: Version(number(record, 2)),
            })
            .collect())
    }

    fn raise_mark(&mut self, Mark { state_id, checkpoint, version }: &Mark, at_least: u64) -> Result<bool> {
        let id = sql::string(state_id);
        let stored = self.with(|connection, _| {
            connection.first(format!(
                "INSERT IGNORE INTO _rowtide_progress VALUES ({id}, 0, 0); \
                 UPDATE _rowtide_progress SET checkpoint = {checkpoint}, version = GREATEST(version, {version}) \
                 WHERE state_id = {id} AND checkpoint >= {at_least}; SELECT checkpoint FROM _rowtide_progress WHERE state_id = {id}"
            ))
        })?;
        Ok(stored.number(0) == Some(*checkpoint))
    }
}
