//! Tells a statement that takes long from a connection that has died, by asking the server over another.
//!
//! No fixed timeout would do: an ALTER TABLE may take hours, and TCP's keepalive misses a frozen server or proxy.

use super::{Connection, Login, Record};
use rowtide_core::{Error, Result};
use rowtide_net::{CONNECT_TIMEOUT, Host};
use std::time::Duration;

/// The server is asked each time that a connection has been silent for this long.
pub(super) const SILENCE: Duration = Duration::from_secs(10);
/// The user hears of every so many inquiries.
const INQUIRIES_PER_REPORT: u32 = 6;
/// Tells one server from another at the same address.
pub(super) const IDENTITY: &str = "CONCAT_WS(' ', @@server_id, @@hostname, @@port)";
/// In these states the server has an answer, which does not reach us.
const SENDING: [&str; 2] = ["Sending to client", "Writing to net"];

/// What it takes to ask about one connection.
pub(super) struct Inquiry {
    pub host: Host,
    pub login: Login,
    pub identity: String,
    pub connection_id: String,
}

impl Inquiry {
    /// Fails unless the server may still be working on our statement. `count` numbers the inquiries about it, from 1.
    pub fn ask(&self, count: u32) -> Result<()> {
        let waited = (SILENCE * count).as_secs();
        let state = match self.state(waited) {
            Ok(Some(state)) => state,
            Ok(None) => return Err(Error::retry(format!("the connection to {} has gone silent", self.host))),
            // A server that refuses is alive.
            Err(error) if error.code.is_some() => error.cause,
            Err(error) => return Err(error),
        };
        if count % INQUIRIES_PER_REPORT == 1 {
            log::warn!("{} is still at work on a statement, after {waited} s: {state}", self.host);
        }
        Ok(())
    }

    /// What the server is doing for us. `None` if nothing.
    fn state(&self, waited: u64) -> Result<Option<String>> {
        let mut connection = Connection::open(&self.host, &self.login)?;
        connection.set_timeout(CONNECT_TIMEOUT);
        if connection.first(format!("SELECT {IDENTITY}"))?.text(0) != self.identity {
            return Ok(Some("unknown, since another server answers there too".into()));
        }
        let threads = connection.query("SHOW PROCESSLIST")?;
        // A proxy that shares connections hides our id. Any statement of ours that is old enough may then be the one.
        let may_be_ours = |thread: &&Record| thread.text(1) == self.login.user && thread.number(5) >= Some(waited / 2);
        let is_at_work = |thread: &&Record| thread.text(4) == "Query" && !SENDING.contains(&thread.text(6).as_str());
        let ours = threads.iter().find(|thread| thread.text(0) == self.connection_id);
        let working = ours.or_else(|| threads.iter().filter(is_at_work).find(may_be_ours)).filter(is_at_work);
        Ok(working.map(|thread| thread.text(6)))
    }
}
