//! Replication slots. One keeps the log from the place that its reader has confirmed.

use crate::pgoutput::{self, Message};
use crate::{Lsn, Malformed, Server, code, sql};
use rowtide_core::{Error, Result};
use std::time::{Duration, Instant};

/// How long the server may take to notice that a slot's reader has gone.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// A slot as the server lists it.
pub struct Slot {
    /// All before this place has been confirmed. `None` while it is being made.
    pub confirmed: Option<Lsn>,
    /// Whether the server has removed log that it needs.
    pub is_lost: bool,
    /// The process that is reading it.
    pub reader: Option<u32>,
    /// How much log the server keeps for its sake.
    pub held_bytes: u64,
}

/// `None` if there is none of that name. Fails if it is another database's, or has another plugin.
pub fn find(server: &mut Server, name: &str) -> Result<Option<Slot>> {
    let rows = server.connection.query(format!(
        "SELECT confirmed_flush_lsn, active_pid, (pg_current_wal_insert_lsn() - restart_lsn)::bigint, \
         wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, \
         plugin = 'pgoutput' AND database = current_database() FROM pg_replication_slots s WHERE slot_name = {}",
        sql::text(name)
    ))?;
    let Some(found) = rows.first() else { return Ok(None) };
    if found.text(4) != "t" {
        return Err(Error::setup(format!(
            "the slot {name} is no pgoutput slot of the database {}",
            server.login.database
        ))
        .fix("name another with ?slot="));
    }
    Ok(Some(Slot {
        confirmed: found.number(0),
        reader: found.number(1),
        held_bytes: found.number(2).unwrap_or(0),
        is_lost: found.text(3) == "t",
    }))
}

/// Like [`find`], once nobody reads it. If `evicts`, a reader that is rowtide is ended: the server may not have noticed
/// that its machine is gone.
pub fn find_free(server: &mut Server, name: &str, evicts: bool) -> Result<Option<Slot>> {
    let started = Instant::now();
    loop {
        let found = find(server, name)?;
        let Some(process) = found.as_ref().and_then(|slot| slot.reader) else { return Ok(found) };
        if started.elapsed() > RELEASE_TIMEOUT {
            return Err(Error::retry(format!("the slot {name} is being read by process {process}"))
                .fix("stop whatever reads it")
                .fix("name another with ?slot="));
        } else if evicts {
            server.connection.execute(format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                 WHERE pid = {process} AND application_name = 'rowtide' AND usename = session_user"
            ))?;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The error for a server that has all the slots that it may have.
pub fn none_free() -> Error {
    Error::setup("the server has no replication slot to spare")
        .fix("drop one that is no longer read: SELECT pg_drop_replication_slot('NAME');")
        .fix("raise max_replication_slots, and restart the server")
}

/// Lets the server remove the log that it has kept. It need not exist.
pub fn remove(server: &mut Server, name: &str) -> Result<()> {
    match server.connection.execute(format!("SELECT pg_drop_replication_slot({})", sql::text(name))) {
        Err(error) if error.code == Some(code::NO_OBJECT) => Ok(()),
        outcome => outcome,
    }
}

/// Where and when the last transaction commits that the slot would send before `end`. The slot stays where it is.
pub fn last_before(server: &mut Server, name: &str, publication: &str, end: Lsn) -> Result<Option<(Lsn, u64)>> {
    // A message that begins with a B has the place of the commit in its next eight bytes.
    let rows = server.connection.query(format!(
        "SELECT encode(data, 'hex') FROM pg_logical_slot_peek_binary_changes({}, '{end}', NULL, 'proto_version', '1', \
         'publication_names', {}) WHERE get_byte(data, 0) = 66 AND data < decode('42{:016x}', 'hex') ORDER BY data DESC LIMIT 1",
        sql::text(name),
        sql::text(&sql::name(publication)),
        end.0
    ))?;
    let Some(row) = rows.first() else { return Ok(None) };
    match pgoutput::parse_logical(end, &hex::decode(row.text(0)).map_err(|_| Malformed)?)? {
        Message::Begin { commit, time_ms, .. } => Ok(Some((commit, time_ms))),
        _ => Err(Malformed.into()),
    }
}
