//! A small blocking client for MySQL's text protocol. Rows and events are lent out as raw bytes, without a copy.

mod handshake;
mod inquiry;
mod wire;

use crate::code;
use crate::cursor::{Cursor, Parsed, lossy};
use inquiry::Inquiry;
use rowtide_core::{Error, Result};
pub use rowtide_net::Record;
use rowtide_net::{CONNECT_TIMEOUT, Host, SslMode, TlsOptions, connect};
use std::time::Duration;
use wire::Wire;

const COM_QUERY: u8 = 3;
const MORE_RESULTS: u64 = 8;

/// Makes a session the same whatever the server's defaults are. All SQL that we write assumes it.
///
/// It must not have NO_BACKSLASH_ESCAPES. MySQL parses a table's checks, defaults and generated columns under the mode of
/// the session that opens it, and then lends the result to the application's sessions.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, \
    sql_mode = 'ALLOW_INVALID_DATES,STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO', \
    sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_safe_updates = 0, sql_auto_is_null = 0, \
    sql_quote_show_create = 1, wait_timeout = 2147483, net_write_timeout = 2147483";

/// How to log in to a server. It has no `Debug`, so that the password cannot reach a log.
#[derive(Clone, Default, PartialEq)]
pub struct Login {
    /// The account's user name, without a host part.
    pub user: String,
    /// The password in plain text. It is empty for an account that has none.
    pub password: String,
    /// Whether to use TLS, and how far to check the server's certificate.
    pub tls: TlsOptions,
}

/// One logged-in session.
///
/// Whatever the server's defaults are, it uses `utf8mb4`, UTC, autocommit, READ COMMITTED and backslash escapes.
/// It never reconnects: after the connection has failed, open another.
pub struct Connection {
    wire: Wire,
    version: String,
    account: String,
    outcomes: Vec<Outcome>,
}

/// What a statement without a result has done.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The number of affected rows. ON DUPLICATE KEY UPDATE counts a changed row twice, and an unchanged one not at
    /// all.
    pub affected: u64,
    /// The server's own summary, such as `Records: 3  Duplicates: 1  Warnings: 0`. Many statements have none.
    pub summary: String,
}

impl Connection {
    /// Connects, logs in and sets up the session. A later read waits for as long as the server is at work on it, unless
    /// [`Connection::set_timeout`] is called.
    pub fn open(host: &Host, login: &Login) -> Result<Self> {
        let mut wire = Wire::new(connect(host)?);
        wire.set_timeout(CONNECT_TIMEOUT);
        let version = handshake::log_in(&mut wire, login, &host.name).map_err(|error| match error.code {
            Some(1045) if login.password.starts_with('$') => {
                error.context(host).fix("if the password is a variable, write it in braces: ${NAME}")
            }
            Some(1045 | 1698) => error.context(host).fix("check the user and the password in the URL"),
            _ => error.context(host),
        })?;
        let mut connection = Self { wire, version, account: String::new(), outcomes: Vec::new() };
        let no_time_limit = if connection.is_mariadb() { "max_statement_time" } else { "max_execution_time" };
        let session = connection.first(format!(
            "{SESSION}, {no_time_limit} = 0; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
             SELECT CURRENT_USER(), {}, CONNECTION_ID()",
            inquiry::IDENTITY
        ))?;
        let account = session.text(0);
        let (user, from) = account.rsplit_once('@').unwrap_or((&account, "%"));
        connection.account = format!("{}@{}", crate::sql::string(user), crate::sql::string(from));
        let inquiry = Inquiry {
            host: host.clone(),
            login: login.clone(),
            identity: session.text(1),
            connection_id: session.text(2),
        };
        connection.wire.inquire_when_silent(inquiry);
        Ok(connection)
    }

    /// The account that the server matched, quoted for a GRANT statement: `'user'@'host'`.
    pub fn account(&self) -> &str {
        &self.account
    }

    /// The version from the server's greeting, such as `8.4.2` or `11.4.3-MariaDB`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The major and minor version, such as `[8, 4]`. MySQL's and MariaDB's cannot be compared.
    pub fn series(&self) -> [u32; 2] {
        let mut numbers = self.version.split('.').map(|number| number.parse().unwrap_or(0));
        [numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)]
    }

    /// Whether the server calls itself MariaDB in its version.
    pub fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }

    /// Sets how long a read may wait before the connection counts as dropped, whatever the server is doing.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.wire.set_timeout(timeout);
    }

    /// Runs one or more statements as [`Connection::query`] does, and discards their rows.
    pub fn execute(&mut self, sql: impl AsRef<[u8]>) -> Result<()> {
        self.query(sql).map(drop)
    }

    /// Runs one or more statements, and returns the rows of all their results, which must fit in memory. The first
    /// statement that fails ends the run, and its error has the server's code.
    pub fn query(&mut self, sql: impl AsRef<[u8]>) -> Result<Vec<Record>> {
        self.send_query(sql.as_ref())?;
        let mut records = Vec::new();
        let mut more = true;
        while more {
            if let Some(status) = self.result_header()? {
                more = status & MORE_RESULTS != 0;
                continue;
            }
            more = loop {
                match self.row()? {
                    Next::Row(row) => records.push(record(row)?),
                    Next::End { status } => break status & MORE_RESULTS != 0,
                }
            };
        }
        self.wire.release();
        Ok(records)
    }

    /// What each statement of the last query did, leaving out those that had a result.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    /// Runs a query, and returns its first row. If it has none, the record is empty, and all its fields read as NULL.
    pub fn first(&mut self, sql: impl AsRef<[u8]>) -> Result<Record> {
        Ok(self.query(sql)?.into_iter().next().unwrap_or_default())
    }

    /// Starts one SELECT. Its rows must be read to the end with `row`, or the connection dropped.
    pub(crate) fn select(&mut self, sql: &[u8]) -> Result<()> {
        self.send_query(sql)?;
        self.result_header().map(drop)
    }

    fn send_query(&mut self, sql: &[u8]) -> Result<()> {
        self.outcomes.clear();
        self.wire.command(COM_QUERY, sql)
    }

    /// Reads up to a result's first row. Gives the status instead if the statement has no rows.
    fn result_header(&mut self) -> Result<Option<u64>> {
        let columns = match self.packet()? {
            [0x00, fields @ ..] => {
                let mut fields = Cursor(fields);
                let affected = fields.packed()?;
                let _insert_id = fields.packed()?;
                let status = fields.le(2)?;
                let summary = lossy(fields.0.get(2..).unwrap_or_default());
                self.outcomes.push(Outcome { affected, summary });
                return Ok(Some(status));
            }
            packet => Cursor(packet).packed()?,
        };
        (0..=columns).try_for_each(|_| self.packet().map(drop))?;
        Ok(None)
    }

    /// Reads the next row of the current result, or its end.
    #[inline]
    pub(crate) fn row(&mut self) -> Result<Next<'_>> {
        Ok(match self.packet()? {
            [0xfe, _, _, status @ ..] if status.len() == 2 => Next::End { status: Cursor(status).le(2)? },
            row => Next::Row(Cursor(row)),
        })
    }

    /// Reads the next packet. An error packet becomes an error.
    #[inline]
    pub(crate) fn packet(&mut self) -> Result<&[u8]> {
        match self.wire.packet()? {
            packet @ [0xff, ..] => Err(server_error(packet)),
            packet => Ok(packet),
        }
    }

    pub(crate) fn command(&mut self, code: u8, body: &[u8]) -> Result<()> {
        self.wire.command(code, body)
    }

    pub(crate) fn has_packet(&self) -> bool {
        self.wire.has_packet()
    }

    pub(crate) fn receive(&mut self, wait: Duration) -> Result<bool> {
        self.wire.receive(wait)
    }

    pub(crate) fn next_length(&mut self) -> Result<usize> {
        self.wire.next_length()
    }

    pub(crate) fn release(&mut self) {
        self.wire.release();
    }
}

/// What follows in a result.
pub(crate) enum Next<'a> {
    Row(Cursor<'a>),
    End { status: u64 },
}

fn record(mut row: Cursor<'_>) -> Parsed<Record> {
    let fields = std::iter::from_fn(|| (!row.is_empty()).then(|| Ok(row.field()?.map(<[u8]>::to_vec))));
    fields.collect::<Parsed<_>>().map(Record)
}

fn server_error(packet: &[u8]) -> Error {
    let code = Cursor(&packet[1..]).le(2).unwrap_or(0) as u32;
    let message = match packet.get(3..).unwrap_or_default() {
        [b'#', _, _, _, _, _, message @ ..] | message => lossy(message),
    };
    Error { code: Some(code), ..Error::new(code::fault_of(code), format!("{message} (error {code})")) }
}
