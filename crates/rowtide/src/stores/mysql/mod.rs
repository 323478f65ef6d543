//! MySQL and MariaDB as targets.

mod books;
mod json;
mod tables;
mod types;
mod write;

use super::books::{OWN_PREFIX, StoreLedger, check_name};
use crate::settings::{MySqlUrl, Settings};
use crate::sink::{Sink, Writer};
use rowtide_core::guard::{Folded, Guard, Meta, Store, Written};
use rowtide_core::{Error, Fault, KeyPart, Result, TableName, VERSION_COLUMN, Version};
use rowtide_mysql::{Connection, Dialect, sql};
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::sync::Arc;

/// One connection, made when first needed and again after any error.
struct MySqlStore {
    target: Arc<Target>,
    connection: Option<Connection>,
    /// Each table's id in `_rowtide_tables`, as last read.
    ids: HashMap<TableName, u32>,
}

struct Target {
    url: MySqlUrl,
    database: String,
    dialect: Dialect,
    max_packet: usize,
    incarnation: Incarnation,
}

/// Which server it is, and when it started.
struct Incarnation(String, u64);

impl Incarnation {
    fn of(connection: &mut Connection) -> Result<Self> {
        let rows = connection.query("SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port), UNIX_TIMESTAMP(); SHOW GLOBAL STATUS LIKE 'Uptime'")?;
        let number = |row: usize| rows.get(row).and_then(|row| row.number::<u64>(1)).unwrap_or(0);
        Ok(Self(rows.first().map(|row| row.text(0)).unwrap_or_default(), number(0).saturating_sub(number(1))))
    }

    /// The two clocks that give the start may tick between their readings.
    fn is(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.abs_diff(other.1) <= 1
    }
}

/// The first host that answers and can be written to.
pub fn connect(url: &MySqlUrl) -> Result<Connection> {
    let mut outcome = Err(Error::retry("no host of the target can be written to").fix("turn read_only off there"));
    for host in &url.hosts {
        match Connection::open(host, &url.login) {
            Ok(mut connection) => {
                if url.hosts.len() == 1 || connection.first("SELECT @@read_only = 0")?.text(0) == "1" {
                    return Ok(connection);
                }
            }
            Err(error) if error.fault == Fault::Retry => outcome = Err(error),
            Err(error) => return Err(error),
        }
    }
    outcome
}

pub fn open(url: &MySqlUrl, settings: &Settings) -> Result<Sink> {
    let (mut connection, database) = (connect(url)?, url.database.clone().unwrap_or_default());
    let max_packet = connection.first("SELECT @@max_allowed_packet")?.number(0).unwrap_or(usize::MAX);
    let incarnation = Incarnation::of(&mut connection)?;
    let target = Arc::new(Target {
        incarnation,
        url: url.clone(),
        database,
        dialect: Dialect::fetch(&mut connection)?,
        max_packet,
    });
    books::create(&mut connection, &target.database).map_err(|error| target.explain(error))?;
    let store = |connection| MySqlStore { target: target.clone(), connection, ids: HashMap::new() };
    let writers = (0..settings.writers)
        .map(|_| Box::new(Guard::new(store(None), settings.skips_overtaken())) as Box<dyn Writer>)
        .collect();
    Ok(Sink { writers, ledger: StoreLedger::boxed(store(Some(connection)), settings) })
}

impl Target {
    fn explain(&self, error: Error) -> Error {
        let (database, user) = (sql::name(&self.database), sql::string(&self.url.login.user));
        match error.code {
            Some(1049 | 1146) => error.context("the target has lost a table").into_fault(Fault::Lost),
            Some(1044 | 1142 | 1143) => error.context("the target").fix(format!(
                "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX ON {database}.* TO {user};"
            )),
            Some(_) if error.fault == Fault::Stop => error
                .context("the target refuses")
                .fix("if you have changed that table in the target, undo that, or drop it to have it copied again")
                .fix("leave the table out with --exclude"),
            _ => error,
        }
    }
}

impl MySqlStore {
    /// After an error the connection is dropped, which ends its transaction and frees its locks.
    fn with<T>(&mut self, work: impl FnOnce(&mut Connection, &Target) -> Result<T>) -> Result<T> {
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
        work: impl FnOnce(&mut Connection, &Target) -> Result<T>,
    ) -> Result<T> {
        self.with(|connection, target| {
            let name = format!("{}.{}", target.database, table.table).to_lowercase();
            let lock = format!("'rowtide-{}'", hex::encode(&Sha256::digest(name)[..16]));
            while connection.first(format!("SELECT GET_LOCK({lock}, 60)"))?.text(0) != "1" {
                log::info!("waiting for another writer that is altering the target's {}", table.table);
            }
            let value = work(connection, target)?;
            connection.execute(format!("DO RELEASE_LOCK({lock})")).map(|()| value)
        })
    }
}

impl Store for MySqlStore {
    const IS_FENCED: bool = true;

    fn meta(&mut self, table: &TableName) -> Result<Option<Meta>> {
        let found = self.with(|connection, _| books::entry(connection, table))?;
        let Some(books::Entry { registration, pending: None }) = found else { return Ok(None) };
        self.ids.insert(table.clone(), registration.id);
        registration.meta()
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        let name = &to.schema.name;
        check_name(name, &[OWN_PREFIX])?;
        let (id, meta) = self.exclusively(name, |connection, target| tables::raise(connection, &target.dialect, to))?;
        self.ids.insert(name.clone(), id);
        Ok(meta)
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        let ids: Option<Vec<_>> = tables.iter().map(|table| self.ids.get(&table.meta.schema.name).copied()).collect();
        ids.map_or(Ok(Written::Outdated), |ids| {
            self.with(|connection, target| write::write(connection, target, &ids, tables))
        })
    }

    fn remove_below(&mut self, table: &TableName, floor: Version) -> Result<()> {
        let (name, id) = (sql::name(&table.table), self.ids.get(table).copied().unwrap_or(0));
        self.with(|connection, _| {
            connection.execute(format!(
                "DELETE FROM {name} WHERE {VERSION_COLUMN} < {floor}; DELETE FROM _rowtide_tombstones WHERE table_id = {id} AND version < {floor}"
            ))
        })
    }

    fn add_indexes(&mut self, meta: &Meta, indexes: &[Vec<KeyPart>]) -> Result<()> {
        self.exclusively(&meta.schema.name, |connection, _| tables::add_indexes(connection, &meta.schema, indexes))
    }
}
