//! SQLite as a target. It has one writer at a time, so every step is simply a transaction.

mod adoption;
mod books;
mod files;
mod inspect;
mod tables;
mod values;

use super::books::{StoreHealth, check_name, check_version_column, not_ours};
use super::{Inspector, OWN_PREFIX, StoreTarget};
use crate::lock;
use crate::settings::Settings;
use crate::sink::Sink;
use files::OpenFiles;
use rowtide_core::guard::{Folded, Guard, Meta, Store, Written};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Error, Fault, KeyPart, Result, Row, TableName, Version};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, params};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use values::{quoted, value};

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);
const RESERVED: [&str; 2] = [OWN_PREFIX, "sqlite_"];

/// The writer and the ledger share one connection, so that neither starves on the file's lock.
#[derive(Clone)]
struct Sqlite {
    /// First, so that it is dropped while the files are open, and no others can have their numbers.
    files: Arc<OpenFiles>,
    connection: Arc<Mutex<Connection>>,
    path: PathBuf,
    adopts: bool,
    /// For tables that are new to the target.
    version_column: String,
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

impl StoreTarget for PathBuf {
    fn sink(&self, settings: &Settings) -> Result<Sink> {
        open(self, settings)
    }

    fn inspector(&self, settings: &Settings) -> Result<Box<dyn Inspector>> {
        Ok(Box::new(inspect::SqliteInspector {
            path: self.clone(),
            version_column: settings.version_column.clone(),
            store: None,
        }))
    }
}

fn open(path: &Path, settings: &Settings) -> Result<Sink> {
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
    let store = Sqlite::new(connection, path, settings.adopt, &settings.version_column)?;
    Ok(Sink {
        health: StoreHealth::boxed(store.clone(), settings),
        writers: vec![Box::new(Guard::new(store, settings.feed()))],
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
    // A column that is masked later must not live on in free pages.
    connection.execute_batch("PRAGMA secure_delete = ON")?;
    connection.execute_batch(books::OWN_TABLES)?;
    Ok(connection)
}

impl Sqlite {
    fn new(connection: Connection, path: &Path, adopts: bool, version_column: &str) -> Result<Self> {
        let files = OpenFiles::at(path).map_err(|error| Error::retry(format!("{}: {error}", path.display())))?;
        Ok(Self {
            connection: Arc::new(Mutex::new(connection)),
            path: path.to_owned(),
            files: Arc::new(files),
            adopts,
            version_column: version_column.to_owned(),
        })
    }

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
        self.with_connection(|connection| Ok(books::record(connection, table)?.map_or(Ok(None), |found| found.meta())?))
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        let name = &to.schema.name;
        check_name(name, &RESERVED)?;
        self.transaction(|connection| {
            let record = books::record(connection, name)?;
            let held = record.as_ref().map_or(Ok(None), |found| found.meta())?;
            let raised = held.as_ref().map_or(to.clone(), |held| held.raised_to(to));
            let (version, is_adopted) = match &record {
                Some(found) => (found.version_column.as_str(), found.is_adopted),
                None => (self.version_column.as_str(), tables::exists(connection, &name.table)?),
            };
            check_version_column(&raised.schema, version)?;
            match held {
                None if is_adopted && !self.adopts => return Err(not_ours(name, &name.table).into()),
                None if is_adopted => {
                    Error::of_all(adoption::problems(connection, &raised.schema, version)?).map_or(Ok(()), Err)?;
                    log::info!(
                        "adopting the target's table {}; the copy removes the rows that the source lacks",
                        name.table
                    );
                }
                None => tables::create(connection, &name.table, &raised.schema, version, "")?,
                Some(held) if held.schema.age() < raised.schema.age() => {
                    tables::migrate(connection, &held.schema, &raised.schema, version)?
                }
                Some(_) => {}
            }
            books::register(connection, &raised, &schema_to_json(&raised.schema, false), (version, is_adopted))?;
            Ok(raised)
        })
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        self.transaction(|connection| {
            let fences: Option<Vec<_>> =
                tables.iter().map(|table| books::fence(connection, &table.meta)).collect::<Result<_, _>>()?;
            let Some(fences) = fences else { return Ok(Written::Outdated) };
            let stale = tables.iter().zip(fences).map(|(table, fence)| write_table(connection, table, fence));
            Ok(Written::Done { stale: stale.sum::<rusqlite::Result<_>>()? })
        })
    }

    fn remove_below(&mut self, table: &TableName, floor: Version) -> Result<()> {
        self.transaction(|connection| {
            let known =
                books::record(connection, table)?.ok_or_else(|| Error::lost(format!("the target has lost {table}")))?;
            connection.execute(
                &format!("DELETE FROM {} WHERE {} < ?", quoted(&table.table), quoted(&known.version_column)),
                [floor.0 as i64],
            )?;
            Ok(books::remove_tombstones(connection, table, floor.0 as i64 - 1)?)
        })
    }

    fn complete(&mut self, meta: &Meta, indexes: &[Vec<KeyPart>]) -> Result<()> {
        self.transaction(|connection| {
            // The parts refer to this schema only, and a newer one brings its own indexes.
            if books::record(connection, &meta.schema.name)?
                .filter(|found| !found.is_adopted)
                .map_or(Ok(None), |found| found.meta())?
                .is_some_and(|now| now.schema.age() == meta.schema.age())
            {
                tables::add_indexes(connection, &meta.schema, indexes)?;
            }
            Ok(())
        })
    }
}

/// Returns how many rows lost to a higher version.
fn write_table(connection: &Connection, table: &Folded<'_>, fence: books::Fence) -> rusqlite::Result<u64> {
    let (schema, version, mut stale) = (&table.meta.schema, quoted(&fence.version_column), 0);
    let (name, names) = (quoted(&schema.name.table), schema.columns.iter().map(|column| quoted(&column.name)));
    let names: Vec<_> = names.chain([version.clone()]).collect();
    let keys: Vec<_> = schema.key_columns().map(|column| quoted(&column.name)).collect();
    let updated = names.iter().filter(|name| !keys.contains(name)).map(|name| format!("{name} = excluded.{name}"));
    let mut upsert = connection.prepare_cached(&format!(
        "INSERT INTO {name} AS held ({}) VALUES ({}) ON CONFLICT ({}) DO UPDATE SET {} WHERE excluded.{version} > held.{version}",
        names.join(", "),
        vec!["?"; names.len()].join(", "),
        keys.join(", "),
        updated.collect::<Vec<_>>().join(", "),
    ))?;
    let mut delete = connection
        .prepare_cached(&format!("DELETE FROM {name} WHERE {} = ? AND {version} < ?", keys.join(" = ? AND ")))?;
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
                    && is_buried.exists(params![fence.id, entry.tombstone_key(), version])? =>
            {
                stale += 1
            }
            Some(row) => {
                let cells = Row(row)
                    .zip(&schema.columns)
                    .zip(&is_key)
                    .map(|((cell, column), is_key)| value(cell, column, *is_key));
                stale += u64::from(
                    upsert.execute(rusqlite::params_from_iter(cells.chain([ValueRef::Integer(version)])))? == 0,
                );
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
    Ok(stale)
}
