//! SQLite as a target. It has one writer at a time, so every step is simply a transaction.

mod books;
mod tables;
mod values;

use super::books::{OWN_PREFIX, StoreLedger, check_name, not_ours};
use crate::lock;
use crate::settings::Settings;
use crate::sink::Sink;
use rowtide_core::guard::{Folded, Guard, Meta, Store, Written};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Error, Fault, KeyPart, Result, Row, TableName, VERSION_COLUMN, Version};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, params};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use values::{quoted, value};

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

/// The writer and the ledger share one connection, so that neither starves on the file's lock.
#[derive(Clone)]
struct Sqlite {
    connection: Arc<Mutex<Connection>>,
    path: PathBuf,
    opened: Metadata,
}

/// Lets `?` mix SQLite's errors with ours inside a transaction.
enum Failure {
    Sqlite(rusqlite::Error),
    Ours(Error),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

fn explain(path: &Path, failure: Failure) -> Error {
    let error = match failure {
        Failure::Ours(error) => return error,
        Failure::Sqlite(error) => error,
    };
    let cause = format!("{}: {error}", path.display());
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed) => {
            Error::retry(cause)
        }
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            Error::stop(cause).fix("name another file, or delete this one, and rowtide copies the tables again")
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            Error::stop(cause).fix("check that its folder exists, is writable and has room")
        }
        _ if cause.contains("no such table") => Error::lost(cause),
        _ => Error::stop(cause)
            .fix("if you have changed that table in the target, undo that, or drop it to have it copied again"),
    }
}

pub fn open(path: &Path, settings: &Settings) -> Result<Sink> {
    let started = Instant::now();
    let connection = loop {
        match connect(path).map_err(|error| explain(path, error.into())) {
            // SQLite does not wait for another process that is switching the same file to WAL.
            Err(error) if error.fault == Fault::Retry && started.elapsed() < BUSY_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
            }
            outcome => {
                break outcome.map_err(|error| {
                    if error.fault == Fault::Stop { error.into_fault(Fault::Setup) } else { error }
                })?;
            }
        }
    };
    let opened = path.metadata().map_err(|error| Error::retry(format!("{}: {error}", path.display())))?;
    let store = Sqlite { connection: Arc::new(Mutex::new(connection)), path: path.to_owned(), opened };
    Ok(Sink {
        ledger: StoreLedger::boxed(store.clone(), settings),
        writers: vec![Box::new(Guard::new(store, settings.skips_overtaken()))],
    })
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(256);
    // Otherwise a quoted name that no column has would pass for a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16384; PRAGMA foreign_keys = OFF; PRAGMA journal_size_limit = 67108864;")?;
    connection.execute_batch(books::OWN_TABLES)?;
    Ok(connection)
}

impl Sqlite {
    fn transaction<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Failure>) -> Result<T> {
        self.with_connection(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = work(&transaction)?;
            transaction.commit()?;
            Ok(value)
        })
    }

    fn with_connection<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T, Failure>) -> Result<T> {
        work(&mut lock(&self.connection)).map_err(|failure| explain(&self.path, failure))
    }
}

impl Store for Sqlite {
    const IS_FENCED: bool = true;

    fn meta(&mut self, table: &TableName) -> Result<Option<Meta>> {
        self.with_connection(|connection| {
            Ok(books::registration(connection, table)?.map_or(Ok(None), |found| found.meta())?)
        })
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        let name = &to.schema.name;
        check_name(name, &[OWN_PREFIX, "sqlite_"])?;
        self.transaction(|connection| {
            let held = books::registration(connection, name)?.map_or(Ok(None), |found| found.meta())?;
            let raised = held.as_ref().map_or(to.clone(), |held| held.raised_to(to));
            match held {
                None if tables::exists(connection, &name.table)? => return Err(not_ours(name).into()),
                None => tables::create(connection, &name.table, &raised.schema)?,
                Some(held) if held.schema.age() < raised.schema.age() => {
                    tables::migrate(connection, &held.schema, &raised.schema)?
                }
                Some(_) => {}
            }
            books::register(connection, &raised, &schema_to_json(&raised.schema, false))?;
            Ok(raised)
        })
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        self.transaction(|connection| {
            let fences: Option<Vec<_>> =
                tables.iter().map(|table| books::fence(connection, &table.meta)).collect::<Result<_, _>>()?;
            let Some(fences) = fences else { return Ok(Written::Outdated) };
            tables.iter().zip(fences).try_for_each(|(table, fence)| write_table(connection, table, fence))?;
            Ok(Written::Done)
        })
    }

    fn remove_below(&mut self, table: &TableName, floor: Version) -> Result<()> {
        self.transaction(|connection| {
            connection.execute(
                &format!("DELETE FROM {} WHERE {VERSION_COLUMN} < ?", quoted(&table.table)),
                [floor.0 as i64],
            )?;
            Ok(books::remove_tombstones(connection, table, floor.0 as i64 - 1)?)
        })
    }

    fn add_indexes(&mut self, meta: &Meta, indexes: &[Vec<KeyPart>]) -> Result<()> {
        self.transaction(|connection| {
            // The parts refer to this schema only, and a newer one brings its own indexes.
            if books::registration(connection, &meta.schema.name)?
                .map_or(Ok(None), |found| found.meta())?
                .is_some_and(|now| now.schema.age() == meta.schema.age())
            {
                tables::add_indexes(connection, &meta.schema, indexes)?;
            }
            Ok(())
        })
    }
}

fn write_table(connection: &Connection, table: &Folded<'_>, fence: books::Fence) -> rusqlite::Result<()> {
    let schema = &table.meta.schema;
    let (name, names) = (quoted(&schema.name.table), schema.columns.iter().map(|column| quoted(&column.name)));
    let names: Vec<_> = names.chain([VERSION_COLUMN.to_owned()]).collect();
    let keys: Vec<_> = schema.key_columns().map(|column| quoted(&column.name)).collect();
    let updated = names.iter().filter(|name| !keys.contains(name)).map(|name| format!("{name} = excluded.{name}"));
    let mut upsert = connection.prepare_cached(&format!(
        "INSERT INTO {name} AS held ({}) VALUES ({}) ON CONFLICT ({}) DO UPDATE SET {} WHERE excluded.{VERSION_COLUMN} > held.{VERSION_COLUMN}",
        names.join(", "),
        vec!["?"; names.len()].join(", "),
        keys.join(", "),
        updated.collect::<Vec<_>>().join(", "),
    ))?;
    let mut delete = connection
        .prepare_cached(&format!("DELETE FROM {name} WHERE {} = ? AND {VERSION_COLUMN} < ?", keys.join(" = ? AND ")))?;
    let mut is_buried = connection
        .prepare_cached("SELECT 1 FROM _rowtide_tombstones WHERE table_id = ? AND row_key = ? AND version >= ?")?;
    let mut bury = connection.prepare_cached(
        "INSERT INTO _rowtide_tombstones VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET version = max(version, excluded.version)",
    )?;
    let is_key: Vec<_> = (0..schema.columns.len()).map(|column| schema.is_key(column)).collect();
    for entry in &table.entries {
        let version = entry.version.0 as i64;
        match &entry.row {
            Some(_)
                if entry.version <= fence.newest_tombstone
                    && is_buried.exists(params![fence.id, entry.tombstone_key(), version])? => {}
            Some(row) => {
                let cells = Row(row)
                    .zip(&schema.columns)
                    .zip(&is_key)
                    .map(|((cell, column), is_key)| value(cell, column, *is_key));
                upsert.execute(rusqlite::params_from_iter(cells.chain([ValueRef::Integer(version)])))?;
            }
            None => {
                let cells = entry.key.cells().zip(schema.key_columns()).map(|(cell, column)| value(cell, column, true));
                delete.execute(rusqlite::params_from_iter(cells.chain([ValueRef::Integer(version)])))?;
                bury.execute(params![fence.id, entry.tombstone_key(), version])?;
            }
        }
    }
    let newest = table.entries.iter().filter(|entry| entry.row.is_none()).map(|entry| entry.version).max();
    if let Some(newest) = newest.filter(|newest| *newest > fence.newest_tombstone) {
        connection.execute(
            "UPDATE _rowtide_tables SET newest_tombstone = ? WHERE id = ?",
            params![newest.0 as i64, fence.id],
        )?;
    }
    Ok(())
}
