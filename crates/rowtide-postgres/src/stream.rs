//! The connection over which a slot's messages come, and over which we confirm them.

use crate::client::SILENCE;
use crate::gathering::Gathering;
use crate::pgoutput::{self, Message};
use crate::server::parsed;
use crate::{Connection, Lsn, Server, code, sql};
use rowtide_core::{Error, Result};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// The server drops a reader that has said nothing for a minute.
const STATUS_INTERVAL: Duration = Duration::from_secs(3);

/// Which log a server has. A place in one means nothing in another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// The id that the cluster got when it was made. Its standbys share it.
    pub system: String,
    /// It rises with each promotion, and each recovery to an earlier time.
    pub timeline: u32,
}

/// A session that may replicate.
pub struct Stream {
    connection: Connection,
    last_status: Instant,
    /// What the last status has said is saved.
    confirmed: Lsn,
    /// Since when the server has owed us an answer.
    asked: Option<Instant>,
    inquiries: u32,
    gathering: Gathering,
}

impl Stream {
    /// Connects, and reads nothing yet.
    pub fn connect(server: &Server) -> Result<Self> {
        let connection = Connection::open_as(&server.host, &server.login, true).map_err(|error| match error.code {
            Some(code::DENIED) => error.fix(format!("ALTER ROLE {} REPLICATION;", server.role())),
            Some(code::TOO_MANY_CONNECTIONS) => error.fix("raise max_wal_senders, and restart the server"),
            _ => error,
        })?;
        let last_status = Instant::now();
        Ok(Self {
            connection,
            last_status,
            confirmed: Lsn(0),
            asked: None,
            inquiries: 0,
            gathering: Gathering::new(last_status),
        })
    }

    /// Which log the server has.
    pub fn history(&mut self) -> Result<History> {
        let found = self.connection.first("IDENTIFY_SYSTEM")?;
        Ok(History { system: found.text(0), timeline: parsed(&found, 1)? })
    }

    /// Makes a slot, once the transactions that are writing now have ended. Gives the place at which it begins. A
    /// temporary one goes with this connection.
    pub fn create_slot(&mut self, name: &str, is_temporary: bool) -> Result<Lsn> {
        let kind = if is_temporary { "TEMPORARY LOGICAL" } else { "LOGICAL" };
        let command = format!("CREATE_REPLICATION_SLOT {} {kind} pgoutput NOEXPORT_SNAPSHOT", sql::name(name));
        let created = self.connection.first(command).map_err(|error| match error.code {
            Some(code::LIMIT_REACHED) => crate::slot::none_free(),
            _ => error,
        });
        parsed(&created?, 1)
    }

    /// Has the server send the transactions that commit from this place on.
    ///
    /// While the target makes us wait we say nothing, and the server hangs up: it could not shut down otherwise. A
    /// temporary slot would be lost by that.
    pub fn start(&mut self, slot: &str, publication: &str, from: Lsn, is_temporary: bool) -> Result<()> {
        self.connection.execute(format!("SET wal_sender_timeout = {}", if is_temporary { 0 } else { 60_000 }))?;
        self.connection.start_stream(&format!(
            "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names {})",
            sql::name(slot),
            sql::text(&sql::name(publication))
        ))
    }

    /// Whether [`Stream::message`] need not wait.
    #[inline]
    pub fn has_message(&self) -> bool {
        self.connection.has_message()
    }

    /// Takes in what the server has sent, waiting for about `timeout` at most. False if it has sent nothing.
    pub fn receive(&mut self, timeout: Duration) -> Result<bool> {
        if self.has_message() {
            return Ok(true);
        }
        if !timeout.is_zero() {
            std::thread::sleep(self.gathering.delay(Instant::now()));
        }
        let count = self.connection.receive(timeout)?;
        let mut has_answered = count > 0;
        self.gathering.note_read(count, Instant::now());
        if !has_answered && self.asked.is_some_and(|asked| asked.elapsed() > SILENCE * (self.inquiries + 1)) {
            self.inquiries += 1;
            has_answered = self.connection.inquire(self.inquiries)?;
        }
        if has_answered {
            self.asked = None;
            self.inquiries = 0;
        }
        Ok(has_answered)
    }

    /// The next message. It blocks until one has come.
    #[inline]
    pub fn message(&mut self) -> Result<Message<'_>> {
        let data = self.connection.stream_data().map_err(explain)?;
        Ok(data.map_or(Ok(Message::Other), pgoutput::parse)?)
    }

    /// Tells the server how far we have `read`, and up to where it may remove the log. It does so if that has moved, if
    /// it is time, or if this `is_urgent`. The server answers with how far it has read itself.
    pub fn report(&mut self, read: Lsn, saved: Lsn, is_urgent: bool) -> Result<()> {
        if !is_urgent && saved == self.confirmed && self.last_status.elapsed() < STATUS_INTERVAL {
            return Ok(());
        }
        self.confirmed = saved;
        self.last_status = Instant::now();
        self.asked.get_or_insert(self.last_status);
        self.connection.send_message(Some(b'd'), |out| {
            out.push(b'r');
            [read.0, saved.0, saved.0, 0].iter().for_each(|number| out.extend(number.to_be_bytes()));
            out.push(1);
        })
    }
}

/// The next session finds out what has become of the slot or the publication.
fn explain(error: Error) -> Error {
    match error.code {
        Some(code::NO_OBJECT | code::WRONG_STATE) => error.into_fault(rowtide_core::Fault::Retry),
        Some(_) => error.context("the server cannot send its log"),
        None => error,
    }
}
