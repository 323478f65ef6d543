//! MySQL and MariaDB as targets.

mod adoption;
mod drafts;
mod fit;
mod from_postgres;
mod inspect;
mod json;
mod metadata;
mod place;
mod refusals;
mod session;
mod tables;
mod types;
mod write;

use super::MySqlUrl;
use super::access::{self, connect};
use crate::api::{Inspector, Sink, TargetContext, TargetOptions, WriterProgress};
use crate::store::metadata::TableRecord;
use crate::store::names::OWN_PREFIX;
use crate::store::sql::{Access, SqlAdapter, SqlSession, SqlStore};
use crate::store::{self, StoreTarget};
use place::Place;
use rowtide_core::guard::{Folded, Written};
use rowtide_core::{Error, Fault, Result, TableName};
use rowtide_mysql::{Connection, Dialect, code, sql};
use session::Session;
use sha2::{Digest, Sha256};
use std::collections::HashSet;
use std::sync::Arc;

const PRIVILEGES: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX";
/// Goes before statements that take locks. The server hangs up on a writer that is frozen or cut off while it
/// holds them, so that the others can go on.
const BEFORE_LOCKS: &str = "SET wait_timeout = 8, net_read_timeout = 8, net_write_timeout = 8";
/// DDL that waits for a table holds up all who come after it, so it gives way soon, and tries again.
const LOCK_WAIT_SECONDS: u64 = 2;
const LOCK_TIMEOUT: u32 = 1205;
const AFTER_LOCKS: &str = "SET wait_timeout = 2147483";

/// One connection, made when first needed and again after any error.
struct MySqlStore {
    target: Arc<TargetServer>,
    connection: Option<Connection>,
    /// Whether writes are part of a transaction that `begin` has opened.
    is_joined: bool,
    /// The ids of the tables that were seen to have tombstones.
    with_tombstones: HashSet<u32>,
}

/// What was learnt of the server as the session began.
struct TargetServer {
    url: MySqlUrl,
    account: String,
    database: String,
    dialect: Dialect,
    incarnation: Incarnation,
}

/// Tells one run of a server from another.
struct Incarnation {
    server: String,
    /// When it started. Zero if it keeps every commit through a crash, so that a restart does not matter.
    started: u64,
}

impl Incarnation {
    fn of(connection: &mut Connection) -> Result<Self> {
        let rows = connection.query(
            "SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port), UNIX_TIMESTAMP(), @@innodb_flush_log_at_trx_commit; \
             SHOW GLOBAL STATUS LIKE 'Uptime'",
        )?;
        let number = |row: usize, place: usize| rows.get(row).and_then(|row| row.number::<u64>(place)).unwrap_or(0);
        let started = if number(0, 2) == 1 { 0 } else { number(0, 1).saturating_sub(number(1, 1)) };
        Ok(Self { server: rows.first().map(|row| row.text(0)).unwrap_or_default(), started })
    }

    /// Whether both are the same run. The two clocks that give the start may tick between their readings.
    fn is(&self, other: &Self) -> bool {
        self.server == other.server && self.started.abs_diff(other.started) <= 1
    }
}

impl StoreTarget for MySqlUrl {
    const CAN_ADOPT: bool = true;
    const HAS_TRANSACTIONS: bool = true;

    fn connect(&self, context: &TargetContext<'_>) -> Result<Sink> {
        let options = context.options;
        let (target, mut connection) = TargetServer::connect(self)?;
        access::use_or_create(&mut connection, self)
            .and_then(|()| metadata::create(&mut connection))
            .map_err(|error| target.explain(error))?;
        let adapter = |connection| SqlAdapter::new(MySqlStore::new(target.clone(), connection), options);
        Ok(store::sql::sink((0..options.writers).map(|_| adapter(None)), adapter(Some(connection)), context))
    }

    fn inspect(&self, options: &TargetOptions) -> Result<Box<dyn Inspector>> {
        let (target, connection) = TargetServer::connect(self)?;
        let adapter = SqlAdapter::new(MySqlStore::new(target, None), options);
        Ok(Box::new(inspect::MySqlInspector::new(adapter, connection)))
    }
}

impl TargetServer {
    fn connect(url: &MySqlUrl) -> Result<(Arc<Self>, Connection)> {
        let mut connection = connect(url)?;
        let target = Self {
            url: url.clone(),
            account: connection.account().to_owned(),
            database: url.database.clone().unwrap_or_default(),
            dialect: Dialect::fetch(&mut connection)?,
            incarnation: Incarnation::of(&mut connection)?,
        };
        Ok((Arc::new(target), connection))
    }

    /// The table's database and name, as the catalog spells them.
    fn stored_name(&self, place: &Place) -> TableName {
        let stored = |name: &str| if self.dialect.folds_names { name.to_lowercase() } else { name.to_owned() };
        TableName::new(stored(place.database.as_ref().unwrap_or(&self.database)), stored(&place.table))
    }

    fn explain(&self, error: Error) -> Error {
        match error.code {
            Some(code::NO_DATABASE | code::NO_TABLE) => {
                error.context("the target has lost a table").into_fault(Fault::Lost)
            }
            Some(code) if error.fault == Fault::Stop && !code::is_server_wide(code) => error
                .of_one_table()
                .context("the target refuses")
                .fix("if you have changed that table in the target, undo that, or drop it to have it copied again")
                .fix("leave the table out with --exclude"),
            _ => access::advise(error.context("the target"), &self.url, &self.account, PRIVILEGES),
        }
    }
}

/// Writers of different releases must exclude each other, so this name never changes.
fn lock_name(database: &str, table: &TableName) -> String {
    let name = format!("{database}.{}", table.table).to_lowercase();
    format!("'rowtide-{}'", hex::encode(&Sha256::digest(name)[..16]))
}

impl MySqlStore {
    fn new(target: Arc<TargetServer>, connection: Option<Connection>) -> Self {
        Self { target, connection, is_joined: false, with_tombstones: HashSet::new() }
    }

    /// Runs `work` on the connection. After an error that is dropped, which ends its transaction and frees its locks.
    fn with<T>(&mut self, work: impl FnOnce(&mut Connection, &TargetServer) -> Result<T>) -> Result<T> {
        let target = &self.target;
        let fresh = || {
            let mut connection = connect(&target.url)?;
            // A crash or a failover may have taken commits that were confirmed after the last checkpoint.
            if !Incarnation::of(&mut connection)?.is(&target.incarnation) {
                return Err(Error::new(Fault::StartOver, "the target has restarted, or is another server now")
                    .fix("send the messages again"));
            }
            connection
                .execute(format!("USE {}; SET lock_wait_timeout = {LOCK_WAIT_SECONDS}", sql::name(&target.database)))
                .map(|()| connection)
        };
        let mut connection = self.connection.take().map_or_else(fresh, Ok).map_err(|error| target.explain(error))?;
        let value = work(&mut connection, target).map_err(|error| target.explain(error))?;
        self.connection = Some(connection);
        Ok(value)
    }
}

impl SqlStore for MySqlStore {
    const RESERVED_PREFIXES: &'static [&'static str] = &[OWN_PREFIX];

    /// DDL cannot be part of a transaction, so whoever alters a table holds a lock with its name.
    fn session<T>(&mut self, access: Access<'_>, work: impl FnOnce(&mut dyn SqlSession) -> Result<T>) -> Result<T> {
        self.with(|connection, target| {
            let Access::Alter(table) = access else { return work(&mut Session { connection, target }) };
            let lock = lock_name(&target.database, table);
            while connection.first(format!("{BEFORE_LOCKS}; SELECT GET_LOCK({lock}, 60)"))?.text(0) != "1" {
                log::info!("waiting for another writer that is altering the target's {}", table.table);
            }
            let value = work(&mut Session { connection, target }).map_err(|error| match error.code {
                Some(LOCK_TIMEOUT) => {
                    error.context(format!("another session keeps the target's {} in use", table.table))
                }
                _ => error,
            })?;
            connection.execute(format!("DO RELEASE_LOCK({lock}); {AFTER_LOCKS}")).map(|()| value)
        })
    }

    fn write(&mut self, records: &[&TableRecord], tables: &[Folded<'_>]) -> Result<Written> {
        let is_joined = self.is_joined;
        let write = |store: &mut Self| {
            let mut with_tombstones = std::mem::take(&mut store.with_tombstones);
            let written = store.with(|connection, target| {
                for (record, table) in records.iter().zip(tables) {
                    if from_postgres::make_room(connection, &target.dialect, record, table)? && is_joined {
                        return Ok(Written::Outdated);
                    }
                }
                write::write(connection, target, records, tables, is_joined, &mut with_tombstones)
            });
            store.with_tombstones = with_tombstones;
            written
        };
        let error = match write(self) {
            Err(error) => error,
            written => return written,
        };
        // The guard goes on to write several tables one by one.
        let ([record], [table]) = (records, tables) else { return Err(error) };
        match error.code {
            Some(code) if refusals::CLASHES.contains(&code) => {
                let found = self
                    .with(|connection, target| refusals::unique_indexes(connection, target, &[&table.meta.schema]))?;
                Err(Error::of_all(found).unwrap_or(error))
            }
            Some(fit::NO_GEOMETRY) if !record.is_adopted => {
                self.with(|connection, _| refusals::hold_empty_geometry(connection, record, table))?;
                if is_joined { Ok(Written::Outdated) } else { write(self) }
            }
            _ => Err(error),
        }
    }

    fn begin(&mut self) -> Result<()> {
        self.with(|connection, _| connection.execute(format!("{BEFORE_LOCKS}; START TRANSACTION")))?;
        self.is_joined = true;
        Ok(())
    }

    fn end(&mut self, commits: bool) -> Result<()> {
        self.is_joined = false;
        if !commits {
            self.connection = None;
            return Ok(());
        }
        self.with(|connection, _| connection.execute(format!("COMMIT; {AFTER_LOCKS}")))
    }

    fn raise_progress(&mut self, progress: &WriterProgress, at_least: u64) -> Result<bool> {
        self.with(|connection, _| metadata::raise_progress(connection, progress, at_least))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_on_a_table_keeps_its_name() {
        assert_eq!(lock_name("Copy", &TableName::new("shop", "Orders")), "'rowtide-42f22571fe18ba8aaa4e9c5a0bc9e6d4'");
    }
}
