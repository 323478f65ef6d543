//! Groups events into transactions, keeps the position, and passes on what was committed.
//!
//! It needs no connection. Events that may still be rolled back are held in a spool, which may use a temporary file.

use super::event::{Event, kind};
use super::gtid::{Gtid, GtidSet};
use super::position::{Position, Prepared};
use super::spool::Spool;
use super::{Query, RowsEvent, TableMap, compressed};
use crate::cursor::{Cursor, Malformed, lossy};
use foldhash::HashMap;
use rowtide_core::{Error, Result, TableName};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Table ids are never reused soon, so the maps of a long run would pile up.
const MAX_TABLE_MAPS: usize = 20_000;

/// The start of a transaction.
#[derive(Debug)]
pub struct Begin<'a> {
    /// Where the transaction begins, which is the end of the one before.
    pub position: &'a Position,
    /// Its commit time in Unix milliseconds. Where the log gives none, it is the first event's time, in whole seconds.
    pub time_ms: u64,
    /// The id of the server on which it first ran.
    pub server_id: u32,
    /// Its GTID as text. `None` for an anonymous transaction.
    pub gtid: Option<String>,
}

/// A sign that tables may have changed in a way that the log's rows do not show.
#[derive(Debug)]
pub struct Loss<'a> {
    /// The tables in doubt. `None` if any table may have changed.
    pub tables: Option<&'a BTreeSet<TableName>>,
    /// What happened, worded for the user.
    pub reason: &'a str,
}

/// Receives the contents of the log, in the log's order.
///
/// Each transaction gives one `begin`, and then its rows and statements. No call marks the end: see
/// [`Transactions::is_between`]. Rows are passed on as they arrive, unless the log may yet undo them, as after a
/// savepoint or in an XA transaction. Those come at the commit. If the log shows that a transaction did not commit,
/// `loss` follows.
///
/// An error is returned to whoever fed the event. The stream must then be opened again from its position.
pub trait Listener {
    /// A transaction starts. Nothing more may come of it, if it is empty or is only prepared.
    fn begin(&mut self, begin: Begin<'_>);
    /// One event's rows, of the table that `map` describes. `at` is where their transaction begins. `sent` says that
    /// they were already passed on before a reconnect.
    fn rows(&mut self, at: &Position, map: &Arc<TableMap>, rows: &RowsEvent<'_>, sent: bool) -> Result<()>;
    /// A statement that does more than steer the transaction, such as DDL. `at` is where its transaction begins.
    fn statement(&mut self, at: &Position, query: &Query<'_>) -> Result<()>;
    /// Tables may have changed without rows in the log, so that only a snapshot can tell what they hold.
    fn loss(&mut self, loss: Loss<'_>) -> Result<()>;
}

/// The transaction that is being read.
#[derive(Debug, Default)]
struct OpenTransaction {
    gtid: Option<Gtid>,
    /// Whether a BEGIN was seen. After that, a statement no longer ends the transaction.
    begun: bool,
    thread: Option<u32>,
    /// Set from the point on where changes can still be undone.
    spool: Option<Spool>,
    /// The name of each savepoint, with the spool's length at that point.
    savepoints: Vec<(String, u64)>,
    tables: Vec<Arc<TableMap>>,
    has_statement: bool,
    row_events: u64,
}

impl OpenTransaction {
    /// The tables that it has written. `None` if it holds a statement, which may write anywhere.
    fn table_names(&self) -> Option<BTreeSet<TableName>> {
        (!self.has_statement).then(|| self.tables.iter().map(|map| map.name.clone()).collect())
    }
}

/// A state machine that takes the log's events in order, and reports their transactions to a [`Listener`].
#[derive(Debug)]
pub struct Transactions {
    pub(super) position: Position,
    mariadb: bool,
    /// Where the last event ended.
    read_to: u64,
    open: Option<OpenTransaction>,
    /// Each table map by its table id, with the bytes that it was parsed from.
    maps: HashMap<u64, (Vec<u8>, Arc<TableMap>)>,
    /// The events of prepared XA transactions, by their id.
    pub(super) spools: HashMap<String, Spool>,
}

impl Transactions {
    /// Starts between two transactions. The first event that is fed must be the one at `position`.
    pub fn new(position: Position, mariadb: bool) -> Self {
        Self {
            read_to: position.offset,
            position,
            mariadb,
            open: None,
            maps: HashMap::default(),
            spools: HashMap::default(),
        }
    }

    /// The end of the last whole transaction.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// Whether no transaction is partly read, so that the position covers all that the listener was given.
    pub fn is_between(&self) -> bool {
        self.open.is_none()
    }

    /// The GTIDs of all transactions that have been read, including one that is only partly read.
    pub fn begun_gtids(&self) -> GtidSet {
        let mut gtids = self.position.gtids.clone();
        self.open.iter().flat_map(|open| &open.gtid).for_each(|gtid| gtids.insert(gtid));
        gtids
    }

    /// Takes the next event. Fails if it is malformed, of an unknown kind or out of place, or if the listener fails.
    pub fn feed(&mut self, event: &Event<'_>, listener: &mut impl Listener) -> Result<()> {
        // Offsets in headers wrap at 4 GiB, and MariaDB leaves them out inside transactions.
        self.read_to += match event.end {
            0 if self.open.is_some() && !event.is_artificial() && event.kind != kind::HEARTBEAT => event.size.into(),
            0 => 0,
            end => u64::try_from(end.wrapping_sub(self.read_to as u32) as i32).unwrap_or(0),
        };
        match event.kind {
            kind::TRANSACTION_PAYLOAD => compressed::unpack(event.body, |inner| self.handle(&inner, listener))?,
            _ => self.handle(event, listener)?,
        }
        if self.open.is_none() {
            self.position.offset = self.read_to;
            if self.position.skips_until.is_some_and(|until| self.position.log_offset() >= until) {
                self.position.skips_until = None;
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: &Event<'_>, listener: &mut impl Listener) -> Result<()> {
        let mut body = Cursor(event.body);
        match event.kind {
            kind::GTID | kind::ANONYMOUS_GTID | kind::TAGGED_GTID => {
                let (gtid, micros) = Gtid::of_event(event)?;
                self.begin(event, gtid, micros, listener).map(drop)
            }
            kind::MARIADB_GTID => {
                const STANDALONE: u8 = 1;
                const TRANSACTIONAL: u8 = 4;
                const PREPARES_XA: u8 = 64;
                let sequence = body.le(8)?;
                let domain = body.le(4)? as u32;
                let flags = body.byte()?;
                let gtid = Gtid::MariaDb { domain, server: event.server_id, sequence };
                let open = self.begin(event, Some(gtid), None, listener)?;
                open.begun = flags & STANDALONE == 0;
                // One that is not transactional may end in ROLLBACK.
                open.spool = (open.begun && (flags & PREPARES_XA != 0 || flags & TRANSACTIONAL == 0)).then(Spool::new);
                Ok(())
            }
            kind::QUERY | kind::QUERY_COMPRESSED | kind::EXECUTE_LOAD_QUERY => self.query(event, listener),
            kind::XID => self.commit(listener),
            kind::XA_PREPARE => {
                let one_phase = body.byte()? != 0;
                let format = body.le(4)? as i32;
                let global = body.le(4)? as usize;
                let branch = body.le(4)? as usize;
                let id =
                    format!("x'{}',x'{}',{format}", hex::encode(body.take(global)?), hex::encode(body.take(branch)?));
                if one_phase { self.commit(listener) } else { self.prepare(id) }
            }
            kind::ROTATE => {
                self.abandon(listener)?;
                let offset = body.le(8)?;
                let file = lossy(body.0);
                if file != *self.position.file {
                    self.position.file = file.into();
                    self.position.file_created = 0;
                }
                self.read_to = offset.min(u32::MAX.into());
                Ok(())
            }
            kind::FORMAT_DESCRIPTION => {
                self.position.file_created = event.time;
                Ok(())
            }
            kind::PREVIOUS_GTIDS => {
                self.position.gtids.extend(&GtidSet::decode(event.body)?);
                Ok(())
            }
            kind::INCIDENT => {
                listener.loss(Loss { tables: None, reason: "the server has logged that its log lacks changes" })?;
                self.end();
                Ok(())
            }
            kind::HEARTBEAT | kind::HEARTBEAT_V2 => Ok(()),
            _ if event.is_ignorable() => Ok(()),
            _ => self.change(event, listener),
        }
    }

    fn begin(
        &mut self,
        event: &Event<'_>,
        gtid: Option<Gtid>,
        micros: Option<u64>,
        listener: &mut impl Listener,
    ) -> Result<&mut OpenTransaction> {
        self.abandon(listener)?;
        if self.maps.len() > MAX_TABLE_MAPS {
            self.maps.clear();
        }
        listener.begin(Begin {
            position: &self.position,
            time_ms: micros.map_or(u64::from(event.time) * 1000, |micros| micros / 1000),
            server_id: event.server_id,
            gtid: gtid.as_ref().map(Gtid::to_string),
        });
        Ok(self.open.insert(OpenTransaction { gtid, ..OpenTransaction::default() }))
    }

    fn query(&mut self, event: &Event<'_>, listener: &mut impl Listener) -> Result<()> {
        let query = Query::parse(event)?;
        let open = match &mut self.open {
            Some(open) => open,
            None => self.begin(event, None, None, listener)?,
        };
        // The server writes these statements itself, always in this spelling.
        let after = |start: &str| {
            let rest = query.text.strip_prefix(start.as_bytes())?;
            Some(lossy(rest).trim().trim_matches(['`', '"']).to_lowercase())
        };
        match &*query.text {
            b"BEGIN" => {
                open.begun = true;
                open.thread = Some(query.thread);
            }
            b"COMMIT" => return self.commit(listener),
            b"ROLLBACK" => return self.abandon(listener),
            _ if after("XA START ").is_some() => {
                open.begun = true;
                open.spool = Some(Spool::new());
            }
            _ if after("XA END ").is_some() => {}
            _ if let Some(id) = after("XA COMMIT ") => return self.commit_prepared(&id, listener),
            _ if let Some(id) = after("XA ROLLBACK ") => {
                self.position.prepared.remove(&id);
                self.spools.remove(&id);
                self.end();
            }
            _ if let Some(name) = after("SAVEPOINT ") => {
                let length = open.spool.get_or_insert_with(Spool::new).length();
                open.savepoints.push((name, length));
            }
            _ if let Some(name) = after("ROLLBACK TO ") => {
                let Some(place) = open.savepoints.iter().rposition(|(known, _)| *known == name) else {
                    let reason = "a transaction went back to a savepoint that the log does not show";
                    return listener.loss(Loss { tables: open.table_names().as_ref(), reason });
                };
                open.savepoints.truncate(place + 1);
                if let Some(spool) = &mut open.spool {
                    spool.truncate(open.savepoints[place].1)?;
                }
            }
            _ if open.begun => return self.change(event, listener),
            _ => {
                self.deliver(event, listener)?;
                self.end();
            }
        }
        Ok(())
    }

    /// Takes a table map, rows or a statement inside a transaction, and delivers or spools it.
    fn change(&mut self, event: &Event<'_>, listener: &mut impl Listener) -> Result<()> {
        let map = if event.kind == kind::TABLE_MAP { Some(self.table_map(event)?) } else { None };
        let Some(open) = &mut self.open else {
            return Err(Error::stop(format!("the log has an event of type {} outside any transaction", event.kind))
                .fix("if you gave --start-at, give the position at which a transaction begins"));
        };
        open.has_statement |= matches!(event.kind, kind::QUERY | kind::QUERY_COMPRESSED | kind::EXECUTE_LOAD_QUERY);
        open.tables.extend(map.filter(|map| !open.tables.iter().any(|known| Arc::ptr_eq(known, map))));
        match &mut open.spool {
            Some(spool) => spool.push(event),
            None if event.kind == kind::TABLE_MAP => Ok(()),
            None => self.deliver(event, listener),
        }
    }

    /// Parses and remembers a table map. Each transaction repeats its maps, so an unchanged one is not parsed again.
    fn table_map(&mut self, event: &Event<'_>) -> Result<Arc<TableMap>> {
        let mut body = Cursor(event.body);
        let id = body.le(6)?;
        if let Some((_, map)) = self.maps.get(&id).filter(|(bytes, _)| bytes == body.0) {
            return Ok(map.clone());
        }
        let map = Arc::new(TableMap::parse(body.0, self.mariadb)?);
        self.maps.insert(id, (body.0.to_vec(), map.clone()));
        Ok(map)
    }

    fn deliver(&mut self, event: &Event<'_>, listener: &mut impl Listener) -> Result<()> {
        match (event.kind, RowsEvent::parse(event).transpose()?) {
            (_, Some(mut rows)) => {
                let known = self.maps.get(&rows.table_id).filter(|(_, map)| rows.fits(map));
                let ((_, map), open) = known.zip(self.open.as_mut()).ok_or(Malformed)?;
                open.row_events += 1;
                rows.thread = open.thread;
                listener.rows(&self.position, map, &rows, open.row_events <= self.position.sent_events)?;
                // CREATE TABLE … SELECT empties the table when it is read again, so then all its rows must follow.
                if !open.has_statement {
                    self.position.sent_events = self.position.sent_events.max(open.row_events);
                }
                Ok(())
            }
            (kind::TABLE_MAP, _) => self.table_map(event).map(drop),
            (kind::QUERY | kind::QUERY_COMPRESSED | kind::EXECUTE_LOAD_QUERY, _) => {
                let mut query = Query::parse(event)?;
                query.read_session();
                listener.statement(&self.position, &query)
            }
            (unknown, _) => {
                Err(Error::stop(format!("the log has an event of type {unknown}, which rowtide does not know"))
                    .fix("upgrade rowtide, or turn off the server feature that writes it"))
            }
        }
    }

    fn commit(&mut self, listener: &mut impl Listener) -> Result<()> {
        if let Some(spool) = self.open.as_mut().and_then(|open| open.spool.take()) {
            spool.replay(|event| self.deliver(&event, listener))?;
        }
        self.end();
        Ok(())
    }

    fn prepare(&mut self, id: String) -> Result<()> {
        let open = self.open.as_mut().ok_or(Malformed)?;
        let Position { server, file, offset, .. } = &self.position;
        let prepared =
            Prepared { server: server.clone(), file: file.clone(), offset: *offset, tables: open.table_names() };
        self.spools.extend(open.spool.take().map(|spool| (id.clone(), spool)));
        self.position.prepared.insert(id, prepared);
        self.end();
        Ok(())
    }

    fn commit_prepared(&mut self, id: &str, listener: &mut impl Listener) -> Result<()> {
        match self.spools.remove(id) {
            Some(spool) => spool.replay(|event| self.deliver(&event, listener))?,
            None => listener.loss(Loss {
                tables: self.position.prepared.get(id).and_then(|prepared| prepared.tables.as_ref()),
                reason: "an XA transaction committed whose rows are not in the log that we read",
            })?,
        }
        self.position.prepared.remove(id);
        self.end();
        Ok(())
    }

    /// Ends a transaction that did not commit. That is a loss, since tables without transactions keep its changes.
    fn abandon(&mut self, listener: &mut impl Listener) -> Result<()> {
        if let Some(open) = &self.open {
            let reason = "the log holds a transaction that was rolled back";
            listener.loss(Loss { tables: open.table_names().as_ref(), reason })?;
            self.end();
        }
        Ok(())
    }

    fn end(&mut self) {
        let Some(open) = self.open.take() else { return };
        self.position.sent_events = 0;
        self.position.has_gtids = open.gtid.is_some();
        if let Some(gtid) = &open.gtid {
            self.position.gtids.insert(gtid);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binlog::RowsKind::{self, Delete, Insert, Update};
    use crate::fixtures::{events, seed};

    #[derive(Default)]
    struct Recorder {
        rows: Vec<RowsKind>,
        sent: Vec<bool>,
        statements: Vec<String>,
        losses: Vec<Option<BTreeSet<TableName>>>,
    }

    impl Listener for Recorder {
        fn begin(&mut self, _: Begin<'_>) {}

        fn rows(&mut self, _: &Position, _: &Arc<TableMap>, rows: &RowsEvent<'_>, sent: bool) -> Result<()> {
            self.rows.push(rows.kind);
            self.sent.push(sent);
            Ok(())
        }

        fn statement(&mut self, _: &Position, query: &Query<'_>) -> Result<()> {
            self.statements.push(lossy(&query.text));
            Ok(())
        }

        fn loss(&mut self, loss: Loss<'_>) -> Result<()> {
            self.losses.push(loss.tables.cloned());
            Ok(())
        }
    }

    /// Feeds the seeds' events, but for the last `left_out`, to a stream that starts at `position`.
    fn read(position: Position, names: &[&str], left_out: usize) -> (Recorder, Position) {
        let seeds: Vec<_> = names.iter().map(|name| seed(&format!("events/{name}"))).collect();
        let log: Vec<_> = seeds.iter().flat_map(|seed| events(seed).1).collect();
        let mut transactions = Transactions::new(position, events(&seeds[0]).0);
        let mut recorder = Recorder::default();
        for event in &log[..log.len() - left_out] {
            transactions.feed(event, &mut recorder).unwrap();
        }
        (recorder, transactions.position)
    }

    fn read_all(names: &[&str]) -> (Recorder, Position) {
        read(Position::default(), names, 0)
    }

    #[test]
    fn rows_that_a_savepoint_undid_are_not_passed_on() {
        let (seen, position) = read_all(&["mariadb-05"]);
        assert_eq!(seen.rows, [Insert, Insert]);
        assert!(seen.losses.is_empty());
        assert_eq!(position.gtids.to_string(), "0-3311-12");
    }

    #[test]
    fn the_rows_of_an_xa_transaction_wait_for_its_commit() {
        for [prepare, commit] in [["mysql-08", "mysql-09"], ["mariadb-06", "mariadb-07"]] {
            let (seen, position) = read_all(&[prepare]);
            assert!(seen.rows.is_empty());
            assert_eq!(position.prepared.len(), 1);

            let (seen, position) = read_all(&[prepare, commit]);
            assert_eq!(seen.rows, [Insert, Update]);
            assert!(position.prepared.is_empty());
        }
    }

    #[test]
    fn an_xa_commit_without_its_rows_is_a_loss_of_the_tables_that_it_may_have_written() {
        assert_eq!(read_all(&["mysql-09"]).0.losses, [None]);
        let (_, prepared) = read_all(&["mysql-08"]);
        let (seen, _) = read(prepared, &["mysql-09"], 0);
        assert_eq!(seen.losses, [Some([TableName::new("f", "ledger")].into())]);
    }

    #[test]
    fn after_a_dropped_connection_rows_are_marked_as_sent() {
        let (seen, cut) = read(Position::default(), &["mysql-03"], 1);
        assert_eq!(seen.sent, [false]);
        assert_eq!(cut.offset, 0);
        let (seen, position) = read(cut, &["mysql-03", "mysql-04"], 0);
        assert_eq!(seen.sent, [true, false]);
        assert_eq!(position.sent_events, 0);
    }

    #[test]
    fn compressed_transactions_and_statements_are_inflated() {
        assert_eq!(read_all(&["mysql-05"]).0.rows.last(), Some(&Delete));
        assert!(read_all(&["mariadb-12"]).0.statements[0].starts_with("ALTER TABLE notes ADD COLUMN tag"));
    }
}
