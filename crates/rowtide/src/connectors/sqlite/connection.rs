//! The open file, its transactions, and what its errors mean.

use super::files::OpenFiles;
use super::session::Session;
use super::{metadata, write};
use crate::api::WriterProgress;
use crate::store::metadata::TableRecord;
use crate::store::names::OWN_PREFIX;
use crate::store::sql::{Access, SqlSession, SqlStore};
use crate::util::lock;
use rowtide_core::guard::{Folded, Written};
use rowtide_core::{Error, Fault, Result};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

/// Clones share one connection, so that neither the writer nor the checkpoints starve on the file's lock.
#[derive(Clone)]
pub(super) struct Sqlite {
    /// Declared first, so that it is dropped while the files are open and no others can have their inode numbers.
    files: Arc<OpenFiles>,
    connection: Arc<Mutex<Connection>>,
    path: PathBuf,
}

pub(super) fn explain(path: &Path, error: rusqlite::Error) -> Error {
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
        Some(ErrorCode::OutOfMemory | ErrorCode::PermissionDenied) => Error::stop(cause),
        _ if cause.contains("no such table") => Error::lost(cause),
        _ => Error::stop(cause)
            .fix("if you have changed that table in the target, undo that, or drop it to have it copied again")
            .of_one_table(),
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(256);
    // Otherwise a quoted name that no column has would pass for a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16384; \
         PRAGMA foreign_keys = OFF; PRAGMA journal_size_limit = 67108864;",
    )?;
    // A column that is masked later must not live on in free pages.
    connection.execute_batch("PRAGMA secure_delete = ON")?;
    connection.execute_batch(metadata::OWN_TABLES)?;
    Ok(connection)
}

impl Sqlite {
    /// Opens the file for writing, and creates it and rowtide's own tables if they are missing.
    pub fn create(path: &Path) -> Result<Self> {
        let started = Instant::now();
        loop {
            match connect(path).map_err(|error| explain(path, error)) {
                // SQLite does not wait for another process that is switching the same file to WAL.
                Err(error) if error.fault == Fault::Retry && started.elapsed() < BUSY_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
                }
                Err(error) if error.fault == Fault::Stop => return Err(error.into_fault(Fault::Setup)),
                outcome => return Self::new(outcome?, path),
            }
        }
    }

    /// Opens a file that exists, and changes nothing in it.
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
            .and_then(|connection| connection.busy_timeout(BUSY_TIMEOUT).map(|()| connection));
        Self::new(connection.map_err(|error| explain(path, error))?, path)
    }

    fn new(connection: Connection, path: &Path) -> Result<Self> {
        let files = OpenFiles::at(path).map_err(|error| Error::retry(format!("{}: {error}", path.display())))?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), path: path.to_owned(), files: Arc::new(files) })
    }

    pub fn with_connection<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut lock(&self.connection)).map_err(|error| explain(&self.path, error))
    }

    /// Takes the file's write lock at once, and commits only if `work` succeeds. Within `begin` and `end`, it only runs that.
    pub fn transaction<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.with_connection(|connection| {
            if !connection.is_autocommit() {
                return Ok(work(connection));
            }
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = work(&transaction);
            if outcome.is_ok() {
                transaction.commit()?;
            }
            Ok(outcome)
        })?
    }
}

impl SqlStore for Sqlite {
    const RESERVED_PREFIXES: &'static [&'static str] = &[OWN_PREFIX, "sqlite_"];

    fn session<T>(&mut self, access: Access<'_>, work: impl FnOnce(&mut dyn SqlSession) -> Result<T>) -> Result<T> {
        let in_session = |connection: &Connection| work(&mut Session { connection, path: &self.path });
        match access {
            Access::Read => in_session(&lock(&self.connection)),
            Access::Write | Access::Alter(_) => self.transaction(in_session),
        }
    }

    /// The records are read again within the transaction, since they also say which rows may have a tombstone.
    fn write(&mut self, records: &[&TableRecord], tables: &[Folded<'_>]) -> Result<Written> {
        self.transaction(|connection| {
            write::write(connection, records, tables).map_err(|error| explain(&self.path, error))
        })
    }

    fn begin(&mut self) -> Result<()> {
        self.with_connection(|connection| connection.execute_batch("BEGIN IMMEDIATE"))
    }

    fn end(&mut self, commits: bool) -> Result<()> {
        self.with_connection(|connection| connection.execute_batch(if commits { "COMMIT" } else { "ROLLBACK" }))
    }

    fn raise_progress(&mut self, progress: &WriterProgress, at_least: u64) -> Result<bool> {
        self.with_connection(|connection| metadata::raise_progress(connection, progress, at_least))
    }

    fn is_replaced(&self) -> bool {
        self.files.have_moved()
    }
}
