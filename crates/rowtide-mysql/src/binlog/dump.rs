//! The connection over which the server streams its log, as it would to a replica.

use super::event::{self, Event, kind};
use super::{Begin, Listener, Loss, Position, Query, RowsEvent, TableMap, Transactions};
use crate::cursor::Malformed;
use crate::{Connection, Server};
use rowtide_core::{Error, Fault, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};

const COM_BINLOG_DUMP: u8 = 0x12;
const COM_BINLOG_DUMP_GTID: u8 = 0x1e;
const HEARTBEAT: Duration = Duration::from_secs(1);
/// With no heartbeat for this long, the connection is dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);
/// The server's answer when it cannot send what was asked for.
pub(super) const CANNOT_SEND: u32 = 1236;

/// An open stream of the binlog, on a connection of its own. After an error, open another with [`Log::resume`].
pub struct Log {
    connection: Connection,
    pub(super) transactions: Transactions,
    checksummed: bool,
    silent_for: Duration,
}

/// A listener that ignores everything, for skipping events.
pub(super) struct Discard;

impl Listener for Discard {
    fn begin(&mut self, _: Begin<'_>) {}

    fn rows(&mut self, _: &Position, _: &Arc<TableMap>, _: &RowsEvent<'_>, _: bool) -> Result<()> {
        Ok(())
    }

    fn statement(&mut self, _: &Position, _: &Query<'_>) -> Result<()> {
        Ok(())
    }

    fn loss(&mut self, _: Loss<'_>) -> Result<()> {
        Ok(())
    }
}

impl Log {
    /// Starts at the position's offset, or if it `skips_until` somewhere, after its GTIDs.
    pub(super) fn open(server: &Server, position: Position) -> Result<Self> {
        let mut connection = server.connect_again()?;
        connection.set_timeout(SILENCE_TIMEOUT);
        connection.execute(format!(
            "SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32', @mariadb_slave_capability = 4, \
             @master_heartbeat_period = {0}, @source_heartbeat_period = {0}",
            HEARTBEAT.as_nanos()
        ))?;
        request(&mut connection, &position)?;
        let transactions = Transactions::new(position, connection.is_mariadb());
        let mut log = Self { connection, transactions, checksummed: true, silent_for: Duration::ZERO };
        loop {
            match log.feed(&mut Discard) {
                Ok(kind::FORMAT_DESCRIPTION) => return Ok(log),
                Ok(_) => {}
                Err(error) if error.fault == Fault::Setup => return Err(server.lacks_grant(error)),
                Err(error) => return Err(error),
            }
        }
    }

    /// The state of the transaction that is being read.
    pub fn transactions(&self) -> &Transactions {
        &self.transactions
    }

    /// The end of the last whole transaction that was read.
    pub fn position(&self) -> &Position {
        self.transactions.position()
    }

    /// Whether [`Log::next`] can read an event without waiting, other than for the rest of a very large one.
    #[inline]
    pub fn has_event(&self) -> bool {
        self.connection.has_packet()
    }

    /// Buffers what the server has sent, waiting for at most `wait`. Returns false if there is nothing. The server
    /// sends a heartbeat every second, so this fails after 15 s of silence.
    pub fn receive(&mut self, wait: Duration) -> Result<bool> {
        let started = Instant::now();
        let received = self.has_event() || self.connection.receive(wait)?;
        self.silent_for = if received { Duration::ZERO } else { self.silent_for + started.elapsed() };
        if self.silent_for > SILENCE_TIMEOUT {
            Err(Error::retry("the server has stopped answering"))
        } else {
            Ok(received)
        }
    }

    /// Counts time spent elsewhere, with nothing received, towards the server's silence.
    pub fn waited(&mut self, time: Duration) {
        self.silent_for += time;
    }

    /// Reads one event, verifies its checksum, and tells `listener` what follows from it. It blocks until one has come.
    pub fn next(&mut self, listener: &mut impl Listener) -> Result<()> {
        // Whether the position is really gone is settled on connecting.
        self.feed(listener).map(drop).map_err(|error| match error.code {
            Some(CANNOT_SEND) => error.into_fault(Fault::Retry),
            _ => error,
        })
    }

    /// Reads and handles one event, and returns its kind.
    pub(super) fn feed(&mut self, listener: &mut impl Listener) -> Result<u8> {
        let [0x00, bytes @ ..] = self.connection.packet()? else {
            return Err(Error::retry("the server has ended the stream of its log"));
        };
        let header = Event::parse(bytes)?;
        if header.kind == kind::FORMAT_DESCRIPTION {
            self.checksummed = *bytes.iter().nth_back(4).ok_or(Malformed)? == 1;
        }
        let bytes = if self.checksummed { event::verified(bytes)? } else { Some(bytes) };
        let bytes = bytes.ok_or_else(|| {
            let Position { file, offset, .. } = self.transactions.position();
            Error::stop(format!("an event after {file}:{offset} fails its checksum"))
                .fix("run again, in case the network damaged it")
                .fix("if `mysqlbinlog --verify-binlog-checksum` fails too, delete the state to copy again")
        })?;
        self.transactions.feed(&Event::parse(bytes)?, listener)?;
        let kind = header.kind;
        self.connection.release();
        Ok(kind)
    }
}

/// Asks the server to stream its log from `position`. Its answer is left to be read.
pub(crate) fn request(connection: &mut Connection, position: &Position) -> Result<()> {
    // A second stream with the same id would end the first, so ours is random, and far from those people choose.
    let our_id = fastrand::u32(1 << 30..).to_le_bytes();
    let no_flags = [0; 2];
    if position.skips_until.is_none() {
        let offset = (position.offset as u32).to_le_bytes();
        return connection
            .command(COM_BINLOG_DUMP, &[&offset[..], &no_flags, &our_id, position.file.as_bytes()].concat());
    }
    if connection.is_mariadb() {
        connection.execute(format!("SET @slave_connect_state = '{}', @slave_gtid_strict_mode = 1", position.gtids))?;
        return connection.command(COM_BINLOG_DUMP, &[&4_u32.to_le_bytes()[..], &no_flags, &our_id].concat());
    }
    let set = position.gtids.encode();
    let no_file = [0; 4];
    let offset = 4_u64.to_le_bytes();
    let body = [&no_flags[..], &our_id, &no_file, &offset, &(set.len() as u32).to_le_bytes(), &set].concat();
    connection.command(COM_BINLOG_DUMP_GTID, &body)
}
