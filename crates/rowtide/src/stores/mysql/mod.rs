//! MySQL and MariaDB as targets.

pub mod access;
mod adoption;
mod books;
mod inspect;
mod json;
mod tables;
mod types;
mod write;

use super::books::{StoreHealth, TableRecord, check_name};
use super::{Inspector, OWN_PREFIX, StoreTarget};
use crate::settings::{MySqlUrl, Settings};
use crate::sink::{Sink, Writer};
use access::connect;
use rowtide_core::guard::{Folded, Guard, Meta, Store, Written};
use rowtide_core::{Error, Fault, KeyPart, Result, TableName, Version};
use rowtide_mysql::code;
use rowtide_mysql::{Connection, Dialect, sql};
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::sync::Arc;

const PRIVILEGES: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX";
/// Goes before statements that take locks. The server hangs up on a writer that is frozen or cut off while it
/// holds them, so that the others can go on.
const BEFORE_LOCKS: &str = "SET wait_timeout = 8, net_read_timeout = 8, net_write_timeout = 8";
const AFTER_LOCKS: &str = "SET wait_timeout = 2147483";

/// One connection, made when first needed and again after any error.
struct MySqlStore {
    target: Arc<TargetServer>,
    connection: Option<Connection>,
    /// Each table's row of `_rowtide_tables`, as last read.
    records: HashMap<TableName, TableRecord>,
}

struct TargetServer {
    url: MySqlUrl,
    account: String,
    database: String,
    dialect: Dialect,
    max_packet: usize,
    incarnation: Incarnation,
    adopts: bool,
    /// For tables that are new to the target.
    version_column: String,
}

/// Which server it is, and unless it keeps every commit through a crash, when it started.
struct Incarnation(String, u64);

impl Incarnation {
    fn of(connection: &mut Connection) -> Result<Self> {
        let rows = connection.query(
            "SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port), UNIX_TIMESTAMP(), @@innodb_flush_log_at_trx_commit; \
             SHOW GLOBAL STATUS LIKE 'Uptime'",
        )?;
        let number = |row: usize, place: usize| rows.get(row).and_then(|row| row.number::<u64>(place)).unwrap_or(0);
        let started = if number(0, 2) == 1 { 0 } else { number(0, 1).saturating_sub(number(1, 1)) };
        Ok(Self(rows.first().map(|row| row.text(0)).unwrap_or_default(), started))
    }

    /// The two clocks that give the start may tick between their readings.
    fn is(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.abs_diff(other.1) <= 1
    }
}

impl StoreTarget for MySqlUrl {
    fn sink(&self, settings: &Settings) -> Result<Sink> {
        let (target, mut connection) = TargetServer::connect(self, settings)?;
        access::use_or_create(&mut connection, self)
            .and_then(|()| books::create(&mut connection))
            .map_err(|error| target.explain(error))?;
        let writer =
            |_| Box::new(Guard::new(MySqlStore::new(target.clone(), None), settings.feed())) as Box<dyn Writer>;
        let writers = (0..settings.writers).map(writer).collect();
        Ok(Sink { writers, health: StoreHealth::boxed(MySqlStore::new(target, Some(connection)), settings) })
    }

    fn inspector(&self, settings: &Settings) -> Result<Box<dyn Inspector>> {
        let (target, connection) = TargetServer::connect(self, settings)?;
        Ok(Box::new(inspect::MySqlInspector::new(target, connection)))
    }
}

impl TargetServer {
    fn connect(url: &MySqlUrl, settings: &Settings) -> Result<(Arc<Self>, Connection)> {
        let mut connection = connect(url)?;
        let target = Self {
            url: url.clone(),
            account: connection.account().to_owned(),
            database: url.database.clone().unwrap_or_default(),
            dialect: Dialect::fetch(&mut connection)?,
            max_packet: connection.first("SELECT @@max_allowed_packet")?.number(0).unwrap_or(usize::MAX),
            incarnation: Incarnation::of(&mut connection)?,
            adopts: settings.adopt,
            version_column: settings.version_column.clone(),
        };
        Ok((Arc::new(target), connection))
    }

    fn stored_name(&self, table: &str) -> String {
        if self.dialect.folds_names { table.to_lowercase() } else { table.to_owned() }
    }

    fn explain(&self, error: Error) -> Error {
        match error.code {
            Some(code::NO_DATABASE | code::NO_TABLE) => {
                error.context("the target has lost a table").into_fault(Fault::Lost)
            }
            Some(_) if error.fault == Fault::Stop => error
                .context("the target refuses")
                .fix("if you have changed that table in the target, undo that, or drop it to have it copied again")
                .fix("leave the table out with --exclude"),
            _ => access::advise(error.context("the target"), &self.url, &self.account, PRIVILEGES),
        }
    }
}

impl MySqlStore {
    fn new(target: Arc<TargetServer>, connection: Option<Connection>) -> Self {
        Self { target, connection, records: HashMap::new() }
    }

    /// Returns its schema and floor.
    fn remember(&mut self, mut record: TableRecord) -> Result<Option<Meta>> {
        let meta = record.meta();
        record.definition = None;
        self.records.insert(record.source.clone(), record);
        meta
    }

    /// After an error the connection is dropped, which ends its transaction and frees its locks.
    fn with<T>(&mut self, work: impl FnOnce(&mut Connection, &TargetServer) -> Result<T>) -> Result<T> {
        let target = &self.target;
        let fresh = || {
            let mut connection = connect(&target.url)?;
            // A crash or a failover may have taken commits that were confirmed after the last checkpoint.
            if !Incarnation::of(&mut connection)?.is(&target.incarnation) {
                return Err(Error::new(Fault::StartOver, "the target has restarted, or is another server now")
                    .fix("send the messages again"));
            }
            connection.execute(format!("USE {}", sql::name(&target.database))).map(|()| connection)
        };
        let mut connection = self.connection.take().map_or_else(fresh, Ok).map_err(|error| target.explain(error))?;
        let value = work(&mut connection, target).map_err(|error| target.explain(error))?;
        self.connection = Some(connection);
        Ok(value)
    }

    /// DDL cannot be part of a transaction, so whoever alters a table holds a lock with its name.
    fn exclusively<T>(
        &mut self,
        table: &TableName,
        work: impl FnOnce(&mut Connection, &TargetServer) -> Result<T>,
    ) -> Result<T> {
        self.with(|connection, target| {
            let name = format!("{}.{}", target.database, table.table).to_lowercase();
            let lock = format!("'rowtide-{}'", hex::encode(&Sha256::digest(name)[..16]));
            while connection.first(format!("{BEFORE_LOCKS}; SELECT GET_LOCK({lock}, 60)"))?.text(0) != "1" {
                log::info!("waiting for another writer that is altering the target's {}", table.table);
            }
            let value = work(connection, target)?;
            connection.execute(format!("DO RELEASE_LOCK({lock}); {AFTER_LOCKS}")).map(|()| value)
        })
    }
}

impl Store for MySqlStore {
    const IS_FENCED: bool = true;

    fn meta(&mut self, table: &TableName) -> Result<Option<Meta>> {
        let found = self.with(|connection, _| books::entry(connection, table))?;
        let Some(books::Entry { record, pending: None, .. }) = found else { return Ok(None) };
        self.remember(record)
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        let name = &to.schema.name;
        check_name(name, &[OWN_PREFIX])?;
        let (record, meta) = self.exclusively(name, |connection, target| tables::raise(connection, target, to))?;
        self.remember(TableRecord { definition: None, ..record }).map(|_| meta)
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        let known: Option<Vec<_>> =
            tables.iter().map(|table| self.records.get(&table.meta.schema.name).cloned()).collect();
        known.map_or(Ok(Written::Outdated), |known| {
            self.with(|connection, target| write::write(connection, target, &known, tables))
        })
    }

    fn remove_below(&mut self, table: &TableName, floor: Version) -> Result<()> {
        let TableRecord { id, version_column, .. } = &self.records[table];
        let (name, version) = (sql::name(&table.table), sql::name(version_column));
        let script = format!(
            "DELETE FROM {name} WHERE {version} < {floor}; DELETE FROM _rowtide_tombstones WHERE table_id = {id} AND version < {floor}"
        );
        self.with(|connection, _| connection.execute(script))
    }

    fn complete(&mut self, meta: &Meta, indexes: &[Vec<KeyPart>]) -> Result<()> {
        if indexes.is_empty() || self.records[&meta.schema.name].is_adopted {
            return Ok(());
        }
        self.exclusively(&meta.schema.name, |connection, _| tables::add_indexes(connection, &meta.schema, indexes))
    }
}
