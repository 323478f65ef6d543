//! Opens the log at the right place, and checks whether a saved position still means anything on this server.
//!
//! It queries the server, and may open further streams to read through parts of the log.

use super::dump::{CANNOT_SEND, Discard};
use super::order::OrderCheck;
use super::{GtidSet, Log, Position, StartAt, log_offset};
use crate::Server;
use rowtide_core::{Error, Fault, Result};
use std::time::{Duration, Instant};

/// The offset of a file's first event.
const FILE_START: u64 = 4;
/// How long a promoted replica gets to apply what it has received.
const PROMOTION_GRACE: Duration = Duration::from_secs(3);

/// The outcome of [`Log::resume`].
pub enum Resumed {
    /// The stream goes on from the saved position, with nothing missed.
    At(Box<Log>),
    /// The log cannot say what happened since the position, for this reason.
    Gap(String),
}

impl Log {
    /// Follows the log from the transactions that commit next.
    pub fn from_end(server: &mut Server) -> Result<Self> {
        if server.has_gtids && !server.dialect.mariadb {
            // The executed set lags the log's end, and only the server knows which transactions lie between.
            let gtids = server.executed_gtids()?;
            return Self::after_gtids(server, Position { gtids, ..Position::default() });
        }
        let (file, offset) = server.log_end_by_name()?;
        Self::at_file(server, &file, offset)
    }

    /// Follows the log from as early after a gap as is safe: from its oldest file if this is the same server and the
    /// saved position was purged, and otherwise from its end.
    pub fn after_gap(server: &mut Server, saved: &Position) -> Result<Self> {
        let oldest = server.oldest_file()?;
        match saved.server == server.identity && log_offset(&oldest, 0) > saved.log_offset() {
            true => Self::at_file(server, &oldest, FILE_START),
            false => Self::from_end(server),
        }
    }

    /// Follows the log from where the user asked. Fails with a setup error if the log does not cover that.
    pub fn from_start(server: &mut Server, start: &StartAt) -> Result<Self> {
        let opened = match start {
            StartAt::Gtids(gtids) => {
                Self::after_gtids(server, Position { gtids: gtids.clone(), ..Position::default() })
            }
            StartAt::File(file, offset) if server.has_gtids && !server.dialect.mariadb => {
                Self::scan_for_gtids(server, file, *offset)
            }
            StartAt::File(file, offset) => Self::at_file(server, file, *offset),
        };
        opened.map_err(|error| match error.code {
            Some(CANNOT_SEND) => error
                .context("cannot begin at --start-at")
                .into_fault(Fault::Setup)
                .fix("choose a position that SHOW BINARY LOGS still covers, or leave the flag out to copy the tables"),
            _ => error,
        })
    }

    /// Goes on from a saved position, on the same server or on one that has replaced it.
    ///
    /// `sent` holds every transaction that may have been emitted. It is `None` after a crash, and then only the same
    /// server will do.
    pub fn resume(server: &mut Server, saved: &Position, sent: Option<&GtidSet>) -> Result<Resumed> {
        let gap = |reason: &str| Ok(Resumed::Gap(reason.to_owned()));
        let opened = if saved.server != server.identity {
            match sent {
                _ if !saved.has_gtids || !server.has_gtids || saved.gtids.is_empty() => {
                    return gap("the source is another server, and without GTIDs a position means nothing there");
                }
                None => return gap("the source is another server, and a crash has left open what we had sent"),
                // MariaDB checks who wrote a GTID only for the one that a stream starts after.
                Some(sent) if (server.dialect.mariadb && *sent != saved.gtids) || !await_executed(server, sent)? => {
                    return gap("the source is another server, which lacks transactions that we have sent");
                }
                Some(_) => match Self::is_in_order(server, saved) {
                    Ok(false) => {
                        return gap("the source is another server, with writes of its own among those we read");
                    }
                    checked => {
                        checked.and_then(|_| Self::after_gtids(server, Position { sent_events: 0, ..saved.clone() }))
                    }
                },
            }
        } else if saved.skips_until.is_some() || (saved.has_gtids && server.purged_exactly_to(saved)?) {
            if !await_executed(server, &saved.gtids)? {
                return gap("the source's log was reset");
            }
            Self::after_gtids(server, saved.clone())
        } else {
            match Self::at_offset(server, saved.clone()) {
                Ok(log) if ![0, log.position().file_created].contains(&saved.file_created) => {
                    return gap("the source's log was reset");
                }
                opened => opened,
            }
        };
        match opened {
            Ok(mut log) => log.fetch_prepared(server).map(|()| Resumed::At(Box::new(log))),
            Err(error) if error.code == Some(CANNOT_SEND) => {
                log::debug!("the source refuses our position: {error}");
                gap(&format!("the source's log was purged or reset, and no longer has {}:{}", saved.file, saved.offset))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether no write that we lack comes before one that we have. It reads from the file of the first transaction
    /// that we lack, through the last that we have.
    fn is_in_order(server: &mut Server, saved: &Position) -> Result<bool> {
        let end = server.log_end()?;
        let mut check = OrderCheck::new(&saved.gtids, server.dialect.clone());
        if saved.gtids.contains(&server.executed_gtids()?) {
            return Ok(true);
        }
        let file = Self::after_gtids(server, saved.clone())?.position().file.clone();
        let mut log = Self::at_file(server, &file, FILE_START)?;
        let has_passed_ours = |log: &Self| log.transactions.is_between() && log.position().gtids.contains(&saved.gtids);
        while !check.is_violated && log.position().log_offset() < end && !has_passed_ours(&log) {
            log.feed(&mut check)?;
        }
        Ok(!check.is_violated)
    }

    fn after_gtids(server: &mut Server, position: Position) -> Result<Self> {
        let skips_until = Some(server.log_end()?);
        let identity = server.identity.clone();
        Self::open(server, Position { server: identity, skips_until, has_gtids: true, ..position })
    }

    fn at_file(server: &mut Server, file: &str, offset: u64) -> Result<Self> {
        let gtids = server.gtids_at(file, offset)?;
        let identity = server.identity.clone();
        let has_gtids = gtids.is_some();
        let gtids = gtids.unwrap_or_default();
        Self::at_offset(
            server,
            Position { server: identity, file: file.into(), offset, gtids, has_gtids, ..Position::default() },
        )
    }

    fn at_offset(server: &mut Server, position: Position) -> Result<Self> {
        if u32::try_from(position.offset).is_ok() {
            return Self::open(server, position);
        }
        // The request has only 32 bits for the offset.
        let mut log = Self::open(server, Position { offset: FILE_START, ..position.clone() })?;
        while log.position().log_offset() < position.log_offset() {
            log.feed(&mut Discard)?;
        }
        log.transactions.spools.clear();
        log.transactions.position = Position { file_created: log.position().file_created, ..position };
        Ok(log)
    }

    /// Opens the log at an offset by reading its file from the start, since only that tells which GTIDs come before.
    fn scan_for_gtids(server: &mut Server, file: &str, offset: u64) -> Result<Self> {
        let wanted = log_offset(file, offset);
        if wanted > server.log_end()? {
            return Err(Error { code: Some(CANNOT_SEND), ..Error::setup("it lies past the end of the log") });
        }
        let mut log = Self::at_file(server, file, FILE_START)?;
        let mut last_before = log.position().clone();
        while log.position().log_offset() < wanted {
            if log.transactions.is_between() {
                last_before.clone_from(log.position());
            }
            log.feed(&mut Discard)?;
        }
        if log.position().log_offset() == wanted || offset == FILE_START {
            return Ok(log);
        }
        let mut log = Self::at_offset(server, last_before)?;
        log.fetch_prepared(server).map(|()| log)
    }

    /// Reads the rows of prepared XA transactions again. One that the log has lost becomes a loss when it commits.
    fn fetch_prepared(&mut self, server: &mut Server) -> Result<()> {
        for (id, prepared) in self.position().prepared.clone() {
            if prepared.server != server.identity {
                continue;
            }
            let mut log = match Self::at_offset(
                server,
                Position { file: prepared.file, offset: prepared.offset, ..Position::default() },
            ) {
                Err(error) if error.code == Some(CANNOT_SEND) => continue,
                opened => opened?,
            };
            while !log.transactions.spools.contains_key(&id)
                && log.position().log_offset() < self.position().log_offset()
            {
                log.feed(&mut Discard)?;
            }
            self.transactions.spools.extend(log.transactions.spools.remove_entry(&id));
        }
        Ok(())
    }
}

/// Whether the server has executed these transactions, or does so within a short wait.
fn await_executed(server: &mut Server, gtids: &GtidSet) -> Result<bool> {
    let deadline = Instant::now() + PROMOTION_GRACE;
    while !server.executed_gtids()?.contains(gtids) {
        if Instant::now() > deadline {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(true)
}
