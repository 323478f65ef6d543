//! A blocking client for version 3 of PostgreSQL's protocol.

mod handshake;
mod inquiry;
mod wire;

use crate::code;
use crate::cursor::{Cursor, Malformed, Parsed};
use inquiry::Inquiry;
use rowtide_core::{Error, Fault, Result};
use rowtide_net::{CONNECT_TIMEOUT, Host, Record, TlsOptions};
use std::time::{Duration, Instant};
use wire::{Wire, frame};

/// The server is asked about a connection each time that it has been silent for this long.
pub(crate) const SILENCE: Duration = CONNECT_TIMEOUT;
/// The user hears of every so many inquiries.
const INQUIRIES_PER_REPORT: u32 = 6;
/// A large statement leaves no large buffer behind.
const KEPT_BYTES: usize = 4 << 20;

/// The settings that shape a value's text, and those of a role or a database that would get in our way.
const SETTINGS: &str = "SET DateStyle = 'ISO, YMD'; SET TimeZone = 'UTC'; SET IntervalStyle = postgres; \
    SET extra_float_digits = 3; SET bytea_output = hex; SET lc_monetary = 'C'; SET search_path = ''; \
    SET standard_conforming_strings = on; SET quote_all_identifiers = off; SET array_nulls = on; \
    SET xmloption = content; SET row_security = off; SET jit = off; SET client_min_messages = error; \
    SET default_transaction_isolation = 'read committed'; \
    SELECT pg_backend_pid(), count(set_config(name, '0', false)) FROM pg_settings WHERE name IN ('statement_timeout', \
    'lock_timeout', 'idle_session_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout')";

/// Who logs in, and to which database. It has no `Debug`, so that the password cannot reach a log.
#[derive(Clone)]
pub struct Login {
    /// The role.
    pub user: String,
    /// It is empty if the role has none.
    pub password: String,
    /// A session never leaves it.
    pub database: String,
    /// How the connection is encrypted.
    pub tls: TlsOptions,
}

/// What one statement has done.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The rows that it has returned.
    pub rows: Vec<Record>,
    /// How many rows it has written or returned.
    pub affected: u64,
}

/// Where a column of a result comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResultColumn {
    pub table: u32,
    pub number: u16,
}

/// One logged-in session, with an empty search path. It never reconnects: after it has failed, open another.
pub struct Connection {
    wire: Wire,
    /// Messages that have not been sent yet.
    queued: Vec<u8>,
    /// Without one, a silent server fails the read.
    inquiry: Option<Inquiry>,
    silence: Duration,
}

impl Connection {
    /// Connects, logs in and sets up the session. A later read waits for as long as the server is at work on it.
    pub fn open(host: &Host, login: &Login) -> Result<Self> {
        Self::open_as(host, login, false)
    }

    /// A session that `replicates` takes the commands of replication too.
    pub(crate) fn open_as(host: &Host, login: &Login, replicates: bool) -> Result<Self> {
        let mut connection = Self::start(host, login, replicates)?;
        let process = connection.first(SETTINGS)?.number(0).ok_or(Malformed)?;
        connection.inquiry = Some(Inquiry { host: host.clone(), login: login.clone(), process });
        Ok(connection)
    }

    fn start(host: &Host, login: &Login, replicates: bool) -> Result<Self> {
        let (socket, is_encrypted) = handshake::open_socket(host, login)?;
        let mut connection = Self { wire: Wire::new(socket), queued: Vec::new(), inquiry: None, silence: SILENCE };
        let encoding =
            connection.log_in(login, is_encrypted, replicates).map_err(|error| advise(error, host, login))?;
        // Such a database holds any bytes, and one that is no UTF-8 would fail the whole stream.
        let encoding = if encoding == "SQL_ASCII" { "SQL_ASCII" } else { "UTF8" };
        connection.execute(format!("SET client_encoding = {encoding}")).map(|()| connection)
    }

    /// From now on a read fails once the server has been silent for this long, even if it is at work.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.inquiry = None;
        self.silence = timeout;
    }

    /// Runs statements. Unless they say otherwise, they are one transaction.
    pub fn execute(&mut self, sql: impl AsRef<[u8]>) -> Result<()> {
        self.run(sql).map(drop)
    }

    /// Runs statements, and gives the rows of all of them.
    pub fn query(&mut self, sql: impl AsRef<[u8]>) -> Result<Vec<Record>> {
        Ok(self.run(sql)?.into_iter().flat_map(|outcome| outcome.rows).collect())
    }

    /// The first row that the statements return. It has no fields if there is none.
    pub fn first(&mut self, sql: impl AsRef<[u8]>) -> Result<Record> {
        Ok(self.query(sql)?.into_iter().next().unwrap_or_default())
    }

    /// Runs statements, and tells what each has done.
    pub fn run(&mut self, sql: impl AsRef<[u8]>) -> Result<Vec<Outcome>> {
        self.send_query(sql.as_ref())?;
        self.outcomes()
    }

    /// Adds one statement to those that [`Connection::run_queued`] sends. Its parameters are in binary form.
    ///
    /// Nothing is read while they are sent, so only the last may return many rows.
    pub fn queue(&mut self, sql: &str, parameters: &[&[u8]]) {
        frame(&mut self.queued, Some(b'P'), |out| out.extend([b"\0", sql.as_bytes(), b"\0\0\0"].concat()));
        frame(&mut self.queued, Some(b'B'), |out| {
            out.extend([0, 0, 0, 1, 0, 1].into_iter().chain((parameters.len() as u16).to_be_bytes()));
            for parameter in parameters {
                out.extend((parameter.len() as u32).to_be_bytes());
                out.extend_from_slice(parameter);
            }
            out.extend([0, 0]);
        });
        frame(&mut self.queued, Some(b'E'), |out| out.extend([0; 5]));
    }

    /// Sends the queued statements at once. Those behind one that fails are not run.
    pub fn run_queued(&mut self) -> Result<Vec<Outcome>> {
        self.send_message(Some(b'S'), |_| {})?;
        self.outcomes()
    }

    /// Runs statements of which one is a `COPY … FROM STDIN`, with this input.
    pub fn copy_in(&mut self, sql: &str, input: &[u8]) -> Result<Vec<Outcome>> {
        frame(&mut self.queued, Some(b'Q'), |out| out.extend(sql.bytes().chain([0])));
        for piece in input.chunks(64 << 10) {
            frame(&mut self.queued, Some(b'd'), |out| out.extend_from_slice(piece));
        }
        self.send_message(Some(b'c'), |_| {})?;
        self.outcomes()
    }

    fn outcomes(&mut self) -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        let mut rows = Vec::new();
        loop {
            match self.next_tag()? {
                b'D' => rows.push(record(self.wire.body())?),
                b'C' => {
                    let tag = self.wire.body().text()?;
                    let affected = tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0);
                    outcomes.push(Outcome { rows: std::mem::take(&mut rows), affected });
                }
                b'E' => return Err(self.finish_refusal()),
                b'Z' => return Ok(outcomes),
                _ => {}
            }
        }
    }

    /// Begins a query whose rows are then taken with `row`.
    pub(crate) fn select(&mut self, sql: &[u8]) -> Result<Vec<ResultColumn>> {
        self.send_query(sql)?;
        self.skip_to(b'T')?;
        Ok(result_columns(self.wire.body())?)
    }

    /// The size of the next message. It waits for no more than its header.
    pub(crate) fn next_length(&mut self) -> Result<usize> {
        loop {
            match self.wire.next_length() {
                Some(length) => return Ok(length),
                None => self.await_bytes()?,
            }
        }
    }

    /// The fields of the next row, or `None` after the last.
    #[inline]
    pub(crate) fn row(&mut self) -> Result<Option<Cursor<'_>>> {
        loop {
            match self.next_tag()? {
                b'D' => break,
                b'E' => return Err(self.finish_refusal()),
                b'Z' => return Ok(None),
                _ => {}
            }
        }
        let mut body = self.wire.body();
        body.u16()?;
        Ok(Some(body))
    }

    /// Sends a command of replication, and waits until data flows both ways.
    pub(crate) fn start_stream(&mut self, command: &str) -> Result<()> {
        self.send_query(command.as_bytes())?;
        self.skip_to(b'W')
    }

    #[inline]
    pub(crate) fn has_message(&self) -> bool {
        self.wire.has_message()
    }

    /// Reads once, and gives the number of bytes that have come.
    pub(crate) fn receive(&mut self, timeout: Duration) -> Result<usize> {
        self.wire.fill(timeout)
    }

    /// The next message of a stream. `None` if it holds no data.
    #[inline]
    pub(crate) fn stream_data(&mut self) -> Result<Option<&[u8]>> {
        match self.next_tag()? {
            b'd' => Ok(Some(self.wire.body().0)),
            b'E' => Err(self.refusal()),
            b'c' | b'C' => Err(Error::retry("the server is shutting down")),
            _ => Ok(None),
        }
    }

    fn skip_to(&mut self, wanted: u8) -> Result<()> {
        loop {
            match self.next_tag()? {
                tag if tag == wanted => return Ok(()),
                b'E' => return Err(self.finish_refusal()),
                b'Z' => return Err(Malformed.into()),
                _ => {}
            }
        }
    }

    fn send_query(&mut self, sql: &[u8]) -> Result<()> {
        self.send_message(Some(b'Q'), |out| out.extend(sql.iter().chain(&[0])))
    }

    pub(crate) fn send_message(&mut self, tag: Option<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        frame(&mut self.queued, tag, write);
        let sent = self.wire.send(&self.queued);
        self.queued.clear();
        self.queued.shrink_to(KEPT_BYTES);
        sent
    }

    #[inline]
    fn next_tag(&mut self) -> Result<u8> {
        while !self.wire.has_message() {
            self.await_bytes()?;
        }
        self.wire.take()
    }

    fn await_bytes(&mut self) -> Result<()> {
        let started = Instant::now();
        let mut inquiries = 0;
        while self.wire.fill(self.silence)? == 0 {
            if started.elapsed() >= self.silence * (inquiries + 1) {
                inquiries += 1;
                if self.inquire(inquiries)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Fails unless the server is at work for us. `count` numbers the inquiries, from 1. True if bytes have come.
    pub(crate) fn inquire(&mut self, count: u32) -> Result<bool> {
        let Some(inquiry) = &self.inquiry else { return Err(Error::retry("the server has stopped answering")) };
        let host = &inquiry.host;
        match inquiry.state()? {
            // It may have finished just now.
            None if self.wire.fill(Duration::from_secs(1))? > 0 => return Ok(true),
            None => return Err(Error::retry(format!("the connection to {host} has gone silent"))),
            Some(state) if count % INQUIRIES_PER_REPORT == 1 => {
                log::warn!("{host} is still at work for us, after {} s: {state}", (SILENCE * count).as_secs());
            }
            Some(_) => {}
        }
        Ok(false)
    }

    /// The error that was just read, once the session is ready for more. After a fatal one it never is.
    fn finish_refusal(&mut self) -> Error {
        let error = self.refusal();
        while self.next_tag().is_ok_and(|tag| tag != b'Z') {}
        error
    }

    fn refusal(&self) -> Error {
        server_error(self.wire.body()).unwrap_or_else(Error::from)
    }
}

impl Drop for Connection {
    /// Without a goodbye, the server logs an error.
    fn drop(&mut self) {
        let socket = &mut self.wire.socket;
        let _ = socket.wait_at_most(Duration::ZERO).and_then(|()| socket.send(b"X\0\0\0\x04"));
    }
}

fn record(mut body: Cursor<'_>) -> Parsed<Record> {
    let count = body.u16()?;
    (0..count).map(|_| Ok(body.field()?.map(<[u8]>::to_vec))).collect::<Parsed<_>>().map(Record)
}

fn result_columns(mut body: Cursor<'_>) -> Parsed<Vec<ResultColumn>> {
    let count = body.u16()?;
    let column = |_| {
        body.text()?;
        let column = ResultColumn { table: body.u32()?, number: body.u16()? };
        body.take(12).map(|_| column)
    };
    (0..count).map(column).collect()
}

fn server_error(mut body: Cursor<'_>) -> Parsed<Error> {
    let mut state = 0;
    let mut message = String::new();
    let mut is_fatal = false;
    while let field @ 1.. = body.u8()? {
        match (field, body.text()?) {
            (b'C', text) => state = code::of(&text),
            (b'M', text) => message = text,
            (b'V', text) => is_fatal = text != "ERROR",
            _ => {}
        }
    }
    let fault = match code::fault_of(state) {
        Fault::Stop if is_fatal => Fault::Retry,
        fault => fault,
    };
    Ok(Error { code: Some(state), ..Error::new(fault, message) })
}

fn advise(error: Error, host: &Host, login: &Login) -> Error {
    let Some(state) = error.code else { return error };
    let error = error.context(host);
    match state {
        code::NO_DATABASE => error.fix("check the name behind the URL's host"),
        _ if error.cause.contains("pg_hba.conf") => error.fix(format!(
            "add a line such as `host {} {} ADDRESS scram-sha-256` to pg_hba.conf, and SELECT pg_reload_conf();",
            login.database, login.user
        )),
        _ if code::class(state) == code::of("28") => error.fix("check the URL's user and password"),
        _ => error,
    }
}
