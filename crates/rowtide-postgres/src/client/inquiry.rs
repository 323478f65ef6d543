//! Tells a statement that takes long from a connection that has died, by asking the server over another.
//!
//! No fixed timeout would do: an ALTER TABLE may take hours, and TCP's keepalive misses a frozen server or proxy.

use super::{Connection, Login};
use rowtide_core::Result;
use rowtide_net::Host;

/// What it takes to ask about one connection.
pub(super) struct Inquiry {
    pub host: Host,
    pub login: Login,
    pub process: u32,
}

impl Inquiry {
    /// What the server is doing for us. `None` if nothing, or if it has an answer that does not reach us.
    pub fn state(&self) -> Result<Option<String>> {
        let query = format!(
            "SELECT coalesce('it waits for process ' || (pg_blocking_pids(pid))[1], wait_event, 'it runs') \
             FROM pg_stat_activity WHERE pid = {} AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')",
            self.process
        );
        let asked = Connection::start(&self.host, &self.login, false).and_then(|mut other| other.query(query));
        match asked {
            Ok(rows) => Ok(rows.first().map(|row| row.text(0))),
            // A server that refuses is alive.
            Err(error) if error.code.is_some() => Ok(Some(error.cause)),
            Err(error) => Err(error),
        }
    }
}
