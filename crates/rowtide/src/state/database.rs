//! Keeps the state in a SQL database, where a standby on another host can take it over.
//!
//! A lease says who should hold it. That rests on timing, so it is not trusted with the document: each new
//! holder puts its name there under a higher term, and no other can save from then on. Every statement commits by
//! itself, so a frozen process holds no lock.

use super::{envelope, new_id};
use crate::api::status::Report;
use crate::api::url::Url;
use crate::api::{Control, Inbox, Request, SavedState, StateBackend, StateLease, StateLocation};
use crate::util::Periodic;
use rowtide_core::{Error, Result};
use rowtide_net::Record;
use serde::de::DeserializeOwned;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a lease lasts unless it is renewed.
const LEASE: Duration = Duration::from_secs(8);
/// How often the holder renews it.
const RENEWAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(20);

/// A database's URL, with the SQL that differs between databases.
pub trait StateDatabase: Clone + fmt::Display + Send + Sync + 'static {
    /// A session in that database.
    type Connection: Send;
    /// Creates `_rowtide_leases`, `_rowtide_reports`, `_rowtide_states` and `_rowtide_requests`, where they are missing.
    const TABLES: &'static str;
    /// The server's clock.
    const NOW: &'static str;

    /// Connects. If it `creates`, it makes a missing database. A statement fails after about `timeout`.
    fn connect(&self, creates: bool, timeout: Duration) -> Result<Self::Connection>;

    /// Runs statements, and gives the rows of all.
    fn query(&self, connection: &mut Self::Connection, statements: &str) -> Result<Vec<Record>>;

    /// Fails if a state could not be saved. Changes nothing.
    fn check_writable(&self) -> Result<()>;

    /// Whether the error says that the database or a table does not exist.
    fn is_missing(error: &Error) -> bool;

    /// Text as a literal.
    fn literal(text: &str) -> String;

    /// An `INSERT INTO`, followed by this, that passes over rows which are there.
    fn insert_new(rest: &str) -> String;

    /// Inserts or replaces this row of `_rowtide_reports`.
    fn put_report(values: &str) -> String;
}

/// One state in a database, or with an empty name, all of them.
struct DatabaseState<D> {
    url: D,
    name: String,
}

/// The state that a URL names. `database` reads the rest of that URL.
pub fn in_database<D: StateDatabase>(
    mut url: Url,
    default_name: Option<&str>,
    database: impl FnOnce(Url) -> Result<D>,
) -> Result<Arc<dyn StateLocation>> {
    let name = url.take("name").or(default_name.map(str::to_owned)).unwrap_or_default();
    if name.len() > 255 {
        return Err(Error::setup("its name is longer than 255 bytes").fix("shorten it"));
    }
    Ok(Arc::new(DatabaseState { url: database(url)?, name }))
}

impl<D: StateDatabase> fmt::Display for DatabaseState<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}?name={}", self.url, self.name)
    }
}

impl<D: StateDatabase> StateLocation for DatabaseState<D> {
    fn open(&self) -> Box<dyn StateBackend> {
        Box::new(Database::new(&self.url, &self.name))
    }

    fn allows_standby(&self) -> bool {
        true
    }

    fn states_within(&self) -> Result<Vec<Arc<dyn StateLocation>>> {
        let names = if self.name.is_empty() { Database::new(&self.url, "").names()? } else { Vec::new() };
        Ok(names.into_iter().map(|name| Arc::new(Self { url: self.url.clone(), name }) as _).collect())
    }
}

/// One connection to the state's tables, made when first needed and again after any error.
struct Database<D: StateDatabase> {
    url: D,
    /// The state's name, as a literal.
    name: String,
    connection: Option<D::Connection>,
    /// Our name as a literal, once this has taken the state.
    holder: String,
    timeout: Duration,
}

/// A state that this process holds. Dropping it gives the lease up.
struct Held<D: StateDatabase> {
    database: Database<D>,
    renewer: Periodic,
}

fn explain(error: Error) -> Error {
    error.context("the state's database")
}

impl<D: StateDatabase> Database<D> {
    fn new(url: &D, name: &str) -> Self {
        Self { url: url.clone(), name: D::literal(name), connection: None, holder: "NULL".into(), timeout: TIMEOUT }
    }

    /// The same state and holder, with a connection of its own.
    fn twin(&self, timeout: Duration) -> Self {
        Self { name: self.name.clone(), holder: self.holder.clone(), timeout, ..Self::new(&self.url, "") }
    }

    /// SQL for the end of a lease that begins now, by the server's clock.
    fn expiry() -> String {
        format!("{} + INTERVAL '{}' SECOND", D::NOW, LEASE.as_secs())
    }

    /// The names of all states in the database.
    fn names(&mut self) -> Result<Vec<String>> {
        Ok(self.query_if_there("SELECT name FROM _rowtide_states")?.iter().map(|record| record.text(0)).collect())
    }

    fn query(&mut self, statements: &str) -> Result<Vec<Record>> {
        let mut connection =
            self.connection.take().map_or_else(|| self.url.connect(false, self.timeout), Ok).map_err(explain)?;
        let records = self.url.query(&mut connection, statements).map_err(explain)?;
        self.connection = Some(connection);
        Ok(records)
    }

    /// There is nothing where no sync has made the tables yet.
    fn query_if_there(&mut self, statements: &str) -> Result<Vec<Record>> {
        self.query(statements).or_else(|error| if D::is_missing(&error) { Ok(Vec::new()) } else { Err(error) })
    }

    fn select(&mut self, columns: &str, table: &str) -> Result<Vec<Record>> {
        self.query_if_there(&format!("SELECT {columns} FROM {table} WHERE name = {}", self.name))
    }

    fn delete(&mut self, table: &str) -> Result<()> {
        self.query(&format!("DELETE FROM {table} WHERE name = {}", self.name)).map(drop)
    }

    /// Decodes what this state's row of the table has in that column.
    fn read<T: DeserializeOwned>(&mut self, column: &str, table: &str) -> Result<Option<T>> {
        let records = self.select(column, table)?;
        records
            .first()
            .and_then(|record| record.bytes(0))
            .map(|bytes| envelope::open(bytes, format!("{table}, row {}", self.name)))
            .transpose()
    }

    /// Creates the database, the tables and this state's rows, where they are missing.
    fn create(&mut self) -> Result<()> {
        let name = &self.name;
        let state = D::insert_new(&format!("_rowtide_states (name) VALUES ({name})"));
        let lease = D::insert_new(&format!(
            "_rowtide_leases (name, term) SELECT name, term FROM _rowtide_states WHERE name = {name}"
        ));
        self.connection = Some(self.url.connect(true, self.timeout).map_err(explain)?);
        self.query(&format!("{}; {state}; {lease}", D::TABLES)).map(drop)
    }

    /// Changes this state's row of the table, if we hold it. False if we do not.
    fn update(&mut self, table: &str, assignment: &str) -> Result<bool> {
        let ours = format!("name = {} AND holder = {}", self.name, self.holder);
        let statements = format!("UPDATE {table} SET {assignment} WHERE {ours}; SELECT 1 FROM {table} WHERE {ours}");
        Ok(!self.query_if_there(&statements)?.is_empty())
    }

    /// Extends the lease, and with it the time for which the target may be written. Aborts if another has taken it.
    fn renew(&mut self, control: &Control) {
        let asked = Instant::now();
        match self.update("_rowtide_leases", &format!("expires = {}", Self::expiry())) {
            Ok(true) => control.allow_writes_until(asked + LEASE),
            Ok(false) => control.abort(&overtaken()),
            Err(error) => log::warn!("cannot renew the lease: {}", error.cause),
        }
    }
}

fn overtaken() -> Error {
    Error::stop("another process has taken the state over, or it was removed")
        .fix("start this one again, and it stands by")
}

impl<D: StateDatabase> Inbox for Database<D> {
    fn requests(&mut self) -> Result<Vec<(String, Request)>> {
        let read = |record: &Record| {
            Ok((record.text(0), envelope::open(record.bytes(1).unwrap_or_default(), "_rowtide_requests")?))
        };
        self.select("id, request", "_rowtide_requests")?.iter().map(read).collect()
    }

    fn remove(&mut self, request: &str) -> Result<()> {
        self.query(&format!("DELETE FROM _rowtide_requests WHERE id = {}", D::literal(request))).map(drop)
    }
}

impl<D: StateDatabase> StateBackend for Database<D> {
    fn check_writable(&mut self) -> Result<()> {
        self.url.check_writable().map_err(explain)
    }

    fn peek(&mut self) -> Result<Option<SavedState>> {
        self.read("document", "_rowtide_states")
    }

    fn take(&mut self, control: &Arc<Control>) -> Result<Option<Box<dyn StateLease>>> {
        if self.is_held()? {
            return Ok(None);
        }
        if self.select("1", "_rowtide_leases")?.is_empty() || self.select("1", "_rowtide_states")?.is_empty() {
            self.create()?;
        }
        self.holder = D::literal(&new_id());
        let name = &self.name;
        let holder = &self.holder;
        let asked = Instant::now();
        let term = format!("(SELECT term FROM _rowtide_leases WHERE name = {name} AND holder = {holder})");
        let won = self.query(&format!(
            "UPDATE _rowtide_leases SET term = term + 1, holder = {holder}, expires = {} \
             WHERE name = {name} AND (expires IS NULL OR expires < {}); \
             UPDATE _rowtide_states SET term = {term}, holder = {holder} WHERE name = {name} AND term < {term}; \
             SELECT 1 FROM _rowtide_states WHERE name = {name} AND holder = {holder}",
            Self::expiry(),
            D::NOW
        ))?;
        if won.is_empty() {
            return Ok(None);
        }
        control.allow_writes_until(asked + LEASE);
        // A connection that has gone silent is replaced while the lease still lasts.
        let mut lease = self.twin(LEASE / 2);
        let control = control.clone();
        let renewer = Periodic::start(RENEWAL, move |is_last| match is_last {
            false => lease.renew(&control),
            true => drop(lease.update("_rowtide_leases", "expires = NULL")),
        });
        Ok(Some(Box::new(Held { database: self.twin(TIMEOUT), renewer })))
    }

    fn is_held(&mut self) -> Result<bool> {
        let is_running = format!("CASE WHEN expires >= {} THEN 1 END", D::NOW);
        Ok(self.select(&is_running, "_rowtide_leases")?.iter().any(|record| record.text(0) == "1"))
    }

    fn post(&mut self, request: &Request) -> Result<()> {
        let request = D::literal(&envelope::seal(request));
        self.query(&format!("INSERT INTO _rowtide_requests (name, request) VALUES ({}, {request})", self.name))
            .map(drop)
    }

    fn put_report(&mut self, report: &Report) -> Result<()> {
        let report = D::literal(&envelope::seal(report));
        self.query(&D::put_report(&format!("({}, {report})", self.name))).map(drop)
    }

    fn report(&mut self) -> Result<Option<Report>> {
        self.read("report", "_rowtide_reports")
    }
}

impl<D: StateDatabase> StateLease for Held<D> {
    fn save(&mut self, document: &SavedState) -> Result<()> {
        let assignment = format!("document = {}", D::literal(&envelope::seal(document)));
        self.database.update("_rowtide_states", &assignment)?.then_some(()).ok_or_else(overtaken)
    }

    fn remove(self: Box<Self>) -> Result<()> {
        let Self { mut database, renewer } = *self;
        ["_rowtide_requests", "_rowtide_reports", "_rowtide_states"]
            .into_iter()
            .try_for_each(|table| database.delete(table))?;
        drop(renewer);
        database.delete("_rowtide_leases")
    }
}
