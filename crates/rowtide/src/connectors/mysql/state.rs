//! Keeps the state in MySQL, where a standby on another host can take it over.
//!
//! A lease says who should hold it. That rests on timing, so it is not trusted with the document: each new
//! holder puts its name there under a higher term, and no other can save from then on. Every statement commits by
//! itself, so a frozen process holds no lock.

use super::{MySqlUrl, access};
use crate::api::status::Report;
use crate::api::{Address, Control, Inbox, Parsed, Request, SavedState, StateBackend, StateLease, StateLocation};
use crate::state::{envelope, new_id};
use crate::util::Periodic;
use rowtide_core::{Error, Fault, Result};
use rowtide_mysql::code::{NO_DATABASE, NO_TABLE};
use rowtide_mysql::{Connection, Record, sql};
use serde::de::DeserializeOwned;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a lease lasts unless it is renewed.
const LEASE: Duration = Duration::from_secs(8);
/// How often the holder renews it.
const RENEWAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(20);
const PRIVILEGES: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE";

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS _rowtide_leases (name VARBINARY(255) PRIMARY KEY, term BIGINT NOT NULL DEFAULT 0,
        holder VARBINARY(32), expires DATETIME(6)) ENGINE = InnoDB;
    CREATE TABLE IF NOT EXISTS _rowtide_reports (name VARBINARY(255) PRIMARY KEY, report LONGBLOB) ENGINE = InnoDB;
    CREATE TABLE IF NOT EXISTS _rowtide_states (name VARBINARY(255) PRIMARY KEY, term BIGINT NOT NULL DEFAULT 0,
        holder VARBINARY(32), document LONGBLOB) ENGINE = InnoDB;
    CREATE TABLE IF NOT EXISTS _rowtide_requests (id BIGINT AUTO_INCREMENT PRIMARY KEY, name VARBINARY(255) NOT NULL,
        request LONGBLOB NOT NULL) ENGINE = InnoDB";

/// One state in a database, or with an empty name, all of them.
struct MySqlState {
    url: MySqlUrl,
    name: String,
}

pub(super) fn parse(address: &Address<'_>, default_name: Option<&str>) -> Parsed<dyn StateLocation> {
    Some(super::split(address)?.and_then(|mut url| {
        let name = url.take("name").or(default_name.map(str::to_owned)).unwrap_or_default();
        if name.len() > 255 {
            return Err(Error::setup("its name is longer than 255 bytes").fix("shorten it"));
        }
        match MySqlUrl::new(url)? {
            MySqlUrl { database: None, .. } => {
                Err(Error::setup("it names no database").fix("add it after the host, like /rowtide"))
            }
            url => Ok(Arc::new(MySqlState { url, name }) as _),
        }
    }))
}

impl fmt::Display for MySqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}?name={}", self.url, self.name)
    }
}

impl StateLocation for MySqlState {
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
struct Database {
    url: MySqlUrl,
    /// The state's name, as a literal.
    name: String,
    connection: Option<Connection>,
    /// The account as a GRANT names it, once it has connected.
    account: String,
    /// Our name as a literal, once this has taken the state.
    holder: String,
    timeout: Duration,
}

/// A state that this process holds. Dropping it gives the lease up.
struct Held {
    database: Database,
    _renewer: Periodic,
}

/// There is nothing where no sync has made the tables yet.
fn unless_missing(records: Result<Vec<Record>>) -> Result<Vec<Record>> {
    records
        .or_else(|error| if matches!(error.code, Some(NO_DATABASE | NO_TABLE)) { Ok(Vec::new()) } else { Err(error) })
}

/// SQL for the end of a lease that begins now, by the server's clock.
fn expiry() -> String {
    format!("UTC_TIMESTAMP(6) + INTERVAL {} SECOND", LEASE.as_secs())
}

impl Database {
    fn new(url: &MySqlUrl, name: &str) -> Self {
        Self {
            url: url.clone(),
            name: sql::string(name),
            connection: None,
            account: String::new(),
            holder: "NULL".into(),
            timeout: TIMEOUT,
        }
    }

    /// The same state and holder, with a connection of its own.
    fn twin(&self, timeout: Duration) -> Self {
        Self { name: self.name.clone(), holder: self.holder.clone(), timeout, ..Self::new(&self.url, "") }
    }

    fn open(&mut self, creates: bool) -> Result<Connection> {
        let mut connection = access::connect(&self.url).map_err(|error| self.explain(error))?;
        connection.set_timeout(self.timeout);
        self.account = connection.account().to_owned();
        let used = match creates {
            true => access::use_or_create(&mut connection, &self.url),
            false => connection.execute(format!("USE {}", access::database_of(&self.url))),
        };
        used.map(|()| connection).map_err(|error| self.explain(error))
    }

    /// The names of all states in the database.
    fn names(&mut self) -> Result<Vec<String>> {
        Ok(unless_missing(self.query("SELECT name FROM _rowtide_states"))?
            .iter()
            .map(|record| record.text(0))
            .collect())
    }

    fn query(&mut self, statements: &str) -> Result<Vec<Record>> {
        let mut connection = self.connection.take().map_or_else(|| self.open(false), Ok)?;
        let records = connection.query(statements).map_err(|error| self.explain(error))?;
        self.connection = Some(connection);
        Ok(records)
    }

    fn explain(&self, error: Error) -> Error {
        access::advise(error.context("the state's database"), &self.url, &self.account, PRIVILEGES)
    }

    fn select(&mut self, columns: &str, table: &str) -> Result<Vec<Record>> {
        unless_missing(self.query(&format!("SELECT {columns} FROM {table} WHERE name = {}", self.name)))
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
        let rows = format!(
            "INSERT IGNORE INTO _rowtide_states (name) VALUES ({0}); \
            INSERT IGNORE INTO _rowtide_leases (name, term) SELECT name, term FROM _rowtide_states WHERE name = {0}",
            self.name
        );
        self.connection = Some(self.open(true)?);
        self.query(&format!("{TABLES}; {rows}")).map(drop)
    }

    /// Changes this state's row of the table, if we hold it. False if we do not.
    fn update(&mut self, table: &str, assignment: &str) -> Result<bool> {
        let ours = format!("name = {} AND holder = {}", self.name, self.holder);
        let held =
            self.query(&format!("UPDATE {table} SET {assignment} WHERE {ours}; SELECT 1 FROM {table} WHERE {ours}"));
        Ok(!unless_missing(held)?.is_empty())
    }

    /// Extends the lease, and with it the time for which the target may be written. Aborts if another has taken it.
    fn renew(&mut self, control: &Control) {
        let asked = Instant::now();
        match self.update("_rowtide_leases", &format!("expires = {}", expiry())) {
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

impl Inbox for Database {
    fn requests(&mut self) -> Result<Vec<(String, Request)>> {
        let read = |record: &Record| {
            Ok((record.text(0), envelope::open(record.bytes(1).unwrap_or_default(), "_rowtide_requests")?))
        };
        self.select("id, request", "_rowtide_requests")?.iter().map(read).collect()
    }

    fn remove(&mut self, request: &str) -> Result<()> {
        self.query(&format!("DELETE FROM _rowtide_requests WHERE id = {}", sql::string(request))).map(drop)
    }
}

impl StateBackend for Database {
    fn check_writable(&mut self) -> Result<()> {
        let tried = access::connect(&self.url)
            .and_then(|mut connection| access::try_writing(&mut connection, &self.url, PRIVILEGES));
        tried.map_err(|error| error.context("the state's database"))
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
        self.holder = sql::string(&new_id());
        let name = &self.name;
        let holder = &self.holder;
        let asked = Instant::now();
        let won = self.query(&format!(
            "UPDATE _rowtide_leases SET term = term + 1, holder = {holder}, expires = {} \
             WHERE name = {name} AND (expires IS NULL OR expires < UTC_TIMESTAMP(6)); \
             UPDATE _rowtide_states s JOIN _rowtide_leases l USING (name) SET s.term = l.term, s.holder = l.holder \
             WHERE name = {name} AND l.holder = {holder} AND s.term < l.term; \
             SELECT 1 FROM _rowtide_states WHERE name = {name} AND holder = {holder}",
            expiry()
        ))?;
        if won.is_empty() {
            return Ok(None);
        }
        control.allow_writes_until(asked + LEASE);
        // A connection that has gone silent is replaced while the lease still lasts.
        let mut lease = self.twin(LEASE / 2);
        let control = control.clone();
        let _renewer = Periodic::start(RENEWAL, move |is_last| match is_last {
            false => lease.renew(&control),
            true => drop(lease.update("_rowtide_leases", "expires = NULL")),
        });
        Ok(Some(Box::new(Held { database: self.twin(TIMEOUT), _renewer })))
    }

    fn is_held(&mut self) -> Result<bool> {
        Ok(self.select("expires >= UTC_TIMESTAMP(6)", "_rowtide_leases")?.iter().any(|record| record.text(0) == "1"))
    }

    fn post(&mut self, request: &Request) -> Result<()> {
        let request = sql::string(&envelope::seal(request));
        self.query(&format!("INSERT INTO _rowtide_requests (name, request) VALUES ({}, {request})", self.name))
            .map(drop)
    }

    fn put_report(&mut self, report: &Report) -> Result<()> {
        let report = sql::string(&envelope::seal(report));
        self.query(&format!("REPLACE INTO _rowtide_reports VALUES ({}, {report})", self.name)).map(drop)
    }

    fn report(&mut self) -> Result<Option<Report>> {
        self.read("report", "_rowtide_reports")
    }
}

impl StateLease for Held {
    fn save(&mut self, document: &SavedState) -> Result<()> {
        let saved =
            self.database.update("_rowtide_states", &format!("document = {}", sql::string(&envelope::seal(document))));
        match saved {
            Err(error) if error.fault == Fault::Stop => {
                Err(error.fix("check that the state fits the server's max_allowed_packet"))
            }
            saved => saved?.then_some(()).ok_or_else(overtaken),
        }
    }
}
