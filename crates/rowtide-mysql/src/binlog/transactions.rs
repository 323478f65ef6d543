//! Groups events into transactions, keeps the position, and passes on only what was committed.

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
    pub position: &'a Position,
    pub time_ms: u64,
    pub server_id: u32,
    pub gtid: Option<String>,
}

/// Changes happened that the log does not give us.
#[derive(Debug)]
pub struct Loss<'a> {
    /// `None` if any table may have changed.
    pub tables: Option<&'a BTreeSet<TableName>>,
    pub reason: &'a str,
}

pub trait Listener {
    fn begin(&mut self, begin: Begin<'_>);
    /// `at` is where the transaction begins. `sent` says that the rows were passed on before a reconnect.
    fn rows(&mut self, at: &Position, map: &Arc<TableMap>, rows: &RowsEvent<'_>, sent: bool) -> Result<()>;
    /// Any statement that does not just steer the transaction.
    fn statement(&mut self, at: &Position, query: &Query<'_>) -> Result<()>;
    fn loss(&mut self, loss: Loss<'_>) -> Result<()>;
}

#[derive(Debug, Default)]
struct Open {
    gtid: Option<Gtid>,
    /// Past a BEGIN, a statement no longer ends the transaction.
    begun: bool,
    thread: Option<u32>,
    /// Set from the point on where changes can still be undone.
    spool: Option<Spool>,
    savepoints: Vec<(String, u64)>,
    tables: Vec<Arc<TableMap>>,
    has_statement: bool,
    row_events: u64,
}

impl Open {
    fn table_names(&self) -> Option<BTreeSet<TableName>> {
        (!self.has_statement).then(|| self.tables.iter().map(|map| map.name.clone()).collect())
    }
}

#[derive(Debug)]
pub struct Transactions {
    pub(super) position: Position,
    mariadb: bool,
    /// Where the last event ended.
    read_to: u64,
    open: Option<Open>,
    maps: HashMap<u64, (Vec<u8>, Arc<TableMap>)>,
    /// The events of prepared XA transactions, by their id.
    pub(super) spools: HashMap<String, Spool>,
}

impl Transactions {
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

    pub fn is_between(&self) -> bool {
        self.open.is_none()
    }

    /// Every transaction that we have read any part of.
    pub fn begun_gtids(&self) -> GtidSet {
        let mut gtids = self.position.gtids.clone();
        self.open.iter().flat_map(|open| &open.gtid).for_each(|gtid| gtids.insert(gtid));
        gtids
    }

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
                let (sequence, domain, flags) = (body.le(8)?, body.le(4)? as u32, body.byte()?);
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
                let (one_phase, format) = (body.byte()? != 0, body.le(4)? as i32);
                let (global, branch) = (body.le(4)? as usize, body.le(4)? as usize);
                let id =
                    format!("x'{}',x'{}',{format}", hex::encode(body.take(global)?), hex::encode(body.take(branch)?));
                if one_phase { self.commit(listener) } else { self.prepare(id) }
            }
            kind::ROTATE => {
                self.abandon(listener)?;
                let (offset, file) = (body.le(8)?, lossy(body.0));
                if file != *self.position.file {
                    (self.position.file, self.position.file_created) = (file.into(), 0);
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
    ) -> Result<&mut Open> {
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
        Ok(self.open.insert(Open { gtid, ..Open::default() }))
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
            b"BEGIN" => (open.begun, open.thread) = (true, Some(query.thread)),
            b"COMMIT" => return self.commit(listener),
            b"ROLLBACK" => return self.abandon(listener),
            _ if after("XA START ").is_some() => (open.begun, open.spool) = (true, Some(Spool::new())),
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

    /// A table map, rows or a statement inside a transaction.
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

    /// Each transaction repeats its table maps, so one that has not changed is not parsed again.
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

    /// The open transaction did not commit. Tables without transactions keep its changes all the same.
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
