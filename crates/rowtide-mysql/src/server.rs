//! Asks a source server what it is, whether it can be followed, and where its log stands. It changes nothing there.

use crate::binlog::{GtidSet, Position, log_offset};
use crate::code;
use crate::{Charset, Charsets, Connection, Dialect, Host, Login, Record, sql};
use rowtide_core::capture::LogOffset;
use rowtide_core::{Collation, Error, Fault, Result, Schema, TableName};
use std::sync::Arc;
use std::time::{Duration, Instant};

const LONG_WAIT: Duration = Duration::from_secs(5);

/// How far the stream had read at some moment. A query sees all of that after [`Server::await_visible`].
#[derive(Clone, Debug)]
pub struct Watermark {
    /// The end of the last transaction that was read. MariaDB is waited for by this.
    pub offset: LogOffset,
    /// The transactions that were read. MySQL is waited for by this, unless it is empty.
    pub gtids: GtidSet,
}

impl From<&Position> for Watermark {
    fn from(position: &Position) -> Self {
        Self { offset: position.log_offset(), gtids: position.gtids.clone() }
    }
}

/// A connection to a source, with the facts about that server that were read on connecting.
pub struct Server {
    /// The connection for ordinary queries. The log is streamed over another.
    pub connection: Connection,
    /// The address that was connected to. After a failover, another server may answer there.
    pub host: Host,
    login: Login,
    /// What tells this server from others: MySQL's `server_uuid`, or MariaDB's `server_id`.
    pub identity: String,
    /// The `server_id`, which the server puts into the events that it writes.
    pub server_id: u32,
    /// Whether every new transaction gets a GTID. That is always so on MariaDB.
    pub has_gtids: bool,
    /// How this server spells names and types. All connections to it share this.
    pub dialect: Arc<Dialect>,
    charsets: Charsets,
}

fn identify(connection: &mut Connection) -> Result<Record> {
    connection.first(match connection.is_mariadb() {
        true => "SELECT @@server_id, @@server_id, 'ON'",
        false => "SELECT @@server_uuid, @@server_id, @@gtid_mode",
    })
}

impl Server {
    /// Connects, and reads the server's identity and dialect.
    pub fn connect(host: &Host, login: &Login) -> Result<Self> {
        let mut connection = Connection::open(host, login)?;
        let known = identify(&mut connection)?;
        Ok(Self {
            dialect: Arc::new(Dialect::fetch(&mut connection)?),
            connection,
            host: host.clone(),
            login: login.clone(),
            identity: known.text(0),
            server_id: known.number(1).unwrap_or(0),
            has_gtids: known.text(2) == "ON",
            charsets: Charsets::default(),
        })
    }

    /// Opens another connection. It fails if a different server now answers at the address.
    pub(crate) fn connect_again(&self) -> Result<Connection> {
        connect_to_same(&self.host, &self.login, &self.identity)
    }

    /// Reconnects, to pick up new grants. A connection keeps the global privileges and the roles that it began with.
    pub fn renew_rights(&mut self) -> Result<()> {
        self.connection = self.connect_again()?;
        Ok(())
    }

    /// Gives a function that connects to this same server again, from any thread.
    pub(crate) fn connector(&self) -> impl Fn() -> Result<Server> + Clone + Send + use<> {
        let host = self.host.clone();
        let login = self.login.clone();
        let identity = self.identity.clone();
        let server_id = self.server_id;
        let has_gtids = self.has_gtids;
        let dialect = self.dialect.clone();
        let charsets = self.charsets.clone();
        move || {
            Ok(Server {
                connection: connect_to_same(&host, &login, &identity)?,
                host: host.clone(),
                login: login.clone(),
                identity: identity.clone(),
                server_id,
                has_gtids,
                dialect: dialect.clone(),
                charsets: charsets.clone(),
            })
        }
    }

    /// The value of a global variable, or `None` if this server has no such variable. `name` goes into SQL unquoted.
    pub fn variable(&mut self, name: &str) -> Result<Option<String>> {
        match self.connection.first(format!("SELECT @@global.{name}")) {
            Err(error) if error.code == Some(code::NO_VARIABLE) => Ok(None),
            answer => answer.map(|record| Some(record.text(0))),
        }
    }

    /// Advice on how to make an assignment such as `binlog_format = 'ROW'` outlast a restart. It runs nothing.
    pub fn setting(&self, assignment: &str) -> String {
        match self.dialect.mariadb {
            true => format!("SET GLOBAL {assignment}; and the same in its configuration"),
            false => format!("SET PERSIST {assignment};"),
        }
    }

    /// Fails if the account may not stream the log. It asks for a file that no server has, so nothing is sent, and
    /// looks at why it is refused.
    pub fn check_dump_grant(&mut self) -> Result<()> {
        let mut connection = self.connect_again()?;
        let nowhere = Position { file: "rowtide-check".into(), offset: 4, ..Position::default() };
        match crate::binlog::request(&mut connection, &nowhere).and_then(|()| connection.packet().map(drop)) {
            Err(error) if error.fault == Fault::Setup => Err(self.lacks_grant(error)),
            _ => Ok(()),
        }
    }

    pub(crate) fn lacks_grant(&self, error: Error) -> Error {
        let user = self.connection.account();
        error
            .context("the account may not read the log")
            .fix(format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};"))
    }

    /// The server's clock, as the time since 1970.
    pub fn now(&mut self) -> Result<Duration> {
        let micros =
            self.connection.first("SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))")?.number(0);
        micros.map(Duration::from_micros).ok_or_else(|| Error::stop("the server's clock is before 1970").fix("set it"))
    }

    /// What the server's clock showed at a past moment. It may be ahead by the time that the query takes.
    pub fn now_at(&mut self, moment: Instant) -> Result<Duration> {
        let since = moment.elapsed();
        self.now().map(|now| now.saturating_sub(since))
    }

    pub(crate) fn log_status(&mut self) -> Result<Record> {
        let renamed = !self.dialect.mariadb && self.connection.series() >= [8, 2];
        let status = self.connection.first(if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" });
        status.map_err(|error| if error.fault == Fault::Setup { self.lacks_grant(error) } else { error })
    }

    pub(crate) fn log_end_by_name(&mut self) -> Result<(String, u64)> {
        let status = self.log_status()?;
        Ok((status.text(0), status.number(1).ok_or_else(|| Error::retry("the server has turned its binlog off"))?))
    }

    /// Where the binlog ends now. Transactions just before that may not be visible to queries yet.
    pub fn log_end(&mut self) -> Result<LogOffset> {
        self.log_end_by_name().map(|(file, offset)| log_offset(&file, offset))
    }

    /// The transactions that the server has executed, or on MariaDB the last that it has logged in each domain.
    pub fn executed_gtids(&mut self) -> Result<GtidSet> {
        let name = if self.dialect.mariadb { "gtid_binlog_pos" } else { "gtid_executed" };
        Ok(self.variable(name)?.and_then(|text| GtidSet::parse(&text)).unwrap_or_default())
    }

    /// The GTID position at an offset of the log. `None` on MySQL, which cannot tell, and for an invalid offset.
    pub(crate) fn gtids_at(&mut self, file: &str, offset: u64) -> Result<Option<GtidSet>> {
        if !self.dialect.mariadb {
            return Ok(None);
        }
        let record = self.connection.first(format!("SELECT BINLOG_GTID_POS({}, {offset})", sql::string(file)))?;
        Ok(record.bytes(0).and_then(|_| GtidSet::parse(&record.text(0))))
    }

    pub(crate) fn oldest_file(&mut self) -> Result<String> {
        Ok(self.connection.first("SHOW BINARY LOGS")?.text(0))
    }

    /// Whether the account may SELECT from any table of the database, even a future one. It selects from a table that
    /// does not exist, since the server checks privileges first. A failure of another kind counts as yes.
    pub fn may_read_all_of(&mut self, database: &str) -> bool {
        let trial = self.connection.execute(format!("SELECT 1 FROM {}._rowtide_absent", sql::name(database)));
        !trial.is_err_and(|error| error.fault == Fault::Setup && error.code != Some(code::NO_DATABASE))
    }

    /// Fails, with the GRANT that would help, if the account may not read all columns of the table. A missing table
    /// passes.
    pub fn check_readable(&mut self, table: &TableName) -> Result<()> {
        match self.connection.execute(format!("SELECT * FROM {} LIMIT 0", sql::table(table))) {
            Err(error) if matches!(error.code, Some(code::TABLE_DENIED | code::COLUMN_DENIED)) => {
                Err(self.lacks_select(error, table))
            }
            Err(error) if error.fault == Fault::Retry => Err(error),
            _ => Ok(()),
        }
    }

    pub(crate) fn lacks_select(&self, error: Error, table: &TableName) -> Error {
        error.fix(format!("GRANT SELECT ON {} TO {};", sql::table(table), self.connection.account()))
    }

    /// Whether the position's file was purged, but no transaction past the position with it.
    pub(crate) fn purged_exactly_to(&mut self, position: &Position) -> Result<bool> {
        let oldest = self.oldest_file()?;
        if !self.has_gtids || log_offset(&oldest, 0) <= position.log_offset() {
            return Ok(false);
        }
        let purged = self.variable("gtid_purged")?.and_then(|text| GtidSet::parse(&text));
        Ok(purged.or(self.gtids_at(&oldest, 4)?).as_ref() == Some(&position.gtids))
    }

    /// Waits until a SELECT sees every transaction up to `watermark`, since the server logs a commit before it shows
    /// it. There is no time limit, but a long wait is logged.
    pub fn await_visible(&mut self, watermark: &Watermark) -> Result<()> {
        if self.dialect.mariadb {
            return self.poll("START TRANSACTION WITH CONSISTENT SNAPSHOT; SHOW STATUS LIKE 'Binlog_snapshot_%'; COMMIT", |rows| {
                matches!(rows, [file, offset] if log_offset(&file.text(1), offset.number(1).unwrap_or(0)) >= watermark.offset)
            });
        }
        if !watermark.gtids.is_empty() {
            let holds = format!("SELECT GTID_SUBSET('{}', @@global.gtid_executed)", watermark.gtids);
            self.poll(&holds, |rows| matches!(rows, [row] if row.text(0) == "1"))?;
        }
        // This counts the transactions without a GTID from their logging until their commit.
        self.poll(
            "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'",
            |rows| matches!(rows, [row] if row.text(1) == "0"),
        )
    }

    fn poll(&mut self, sql: &str, is_done: impl Fn(&[Record]) -> bool) -> Result<()> {
        let started = Instant::now();
        let mut next_report = LONG_WAIT;
        while !is_done(&self.connection.query(sql)?) {
            let waited = started.elapsed();
            if waited >= next_report {
                log::warn!(
                    "waiting for logged commits to become visible on the source, for {} s now",
                    waited.as_secs()
                );
                next_report += LONG_WAIT * 6;
            }
            // On a busy server the right moments are short, so look often, and never in step with its commits.
            std::thread::sleep((waited / 50).min(Duration::from_millis(5)).mul_f64(fastrand::f64()));
        }
        Ok(())
    }

    /// The collation's character set. The first use of a legacy one fetches its table from the server.
    pub fn charset(&mut self, collation: &Collation) -> Result<Charset> {
        self.charsets.get(collation.charset(), &mut self.connection)
    }

    /// The character set in which each column is stored, in column order. A column that has none gets UTF-8.
    pub fn charsets_of(&mut self, schema: &Schema) -> Result<Vec<Charset>> {
        let collations =
            schema.columns.iter().map(|column| column.traits.logged_as.as_deref().unwrap_or(&column.kind).collation());
        collations.map(|collation| collation.map_or(Ok(Charset::Utf8), |collation| self.charset(collation))).collect()
    }
}

fn connect_to_same(host: &Host, login: &Login, identity: &str) -> Result<Connection> {
    let mut connection = Connection::open(host, login)?;
    if identify(&mut connection)?.text(0) != identity {
        return Err(Error::retry(format!("another server now answers at {host}")));
    }
    Ok(connection)
}
