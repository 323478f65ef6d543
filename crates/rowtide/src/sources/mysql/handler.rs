//! Passes what the log holds to the capture, and the capture's steps to the outlet.

use super::SourceOffset;
use crate::pipeline::Session;
use crate::sources;
use crate::state::{self, StateBackend};
use rowtide_core::capture::{Capture, Contents, LogOffset, Progress, TableId};
use rowtide_core::{Error, Origin, Result, Schema, TableName};
use rowtide_mysql::binlog::{
    Begin, GtidSet, Images, Listener, Loss, Position, Query, RowDecoder, RowsEvent, RowsKind, TableMap,
};
use rowtide_mysql::{Cascades, Server, catalog};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

/// A decoder, with the table map and the schema that it was made for.
pub(super) struct Binding(Arc<TableMap>, Arc<Schema>, RowDecoder);

/// How far the foreign keys have been checked against the catalog.
pub(super) enum CascadeCheck {
    Done,
    Wanted,
    Pending(LogOffset, Cascades),
}

pub(super) struct BinlogHandler<'a> {
    pub session: &'a Session<'a>,
    pub server: Server,
    pub capture: Capture,
    pub cascades: Cascades,
    pub cascade_check: CascadeCheck,
    /// Tables decoded by a catalog that was read when the log ended at this later offset.
    pub guessed: BTreeMap<TableName, LogOffset>,
    /// Tables that have had their one look-up since the last DDL.
    pub looked_up: BTreeSet<TableName>,
    /// Tables whose rows cannot be decoded, and are passed over because the user accepts the gap.
    pub skipped: BTreeSet<TableName>,
    /// Whether there may be tables that no statement has told us of.
    pub lists_tables: bool,
    pub may_have_new_rights: bool,
    pub last_commit: Duration,
    pub has_read: bool,
    pub complete_ms: Option<u64>,
    pub bindings: HashMap<TableName, Binding>,
    home: Option<Box<dyn StateBackend>>,
    start_at: Option<String>,
}

impl<'a> BinlogHandler<'a> {
    pub fn new(session: &'a Session<'a>, server: Server, capture: Capture, saved: SourceOffset) -> Self {
        Self {
            session,
            server,
            capture,
            cascades: saved.cascades,
            cascade_check: CascadeCheck::Wanted,
            guessed: saved.guessed.into_iter().collect(),
            looked_up: BTreeSet::new(),
            skipped: BTreeSet::new(),
            // One may have been created after the tables were listed, but before the log was opened.
            lists_tables: true,
            may_have_new_rights: false,
            last_commit: Duration::ZERO,
            has_read: false,
            complete_ms: None,
            home: session.settings.state.as_ref().map(state::home),
            bindings: HashMap::new(),
            start_at: saved.start_at,
        }
    }

    pub fn bookmark(&self, position: &Position, capture: Progress, sent: Option<GtidSet>) -> sources::SourceOffset {
        let guessed = self.guessed.clone().into_iter().collect();
        let (position, start_at, cascades) = (position.clone(), self.start_at.clone(), self.cascades.clone());
        sources::SourceOffset::MySql(Box::new(SourceOffset {
            position,
            complete_ms: self.complete_ms,
            sent,
            start_at,
            cascades,
            guessed,
            capture,
        }))
    }

    /// Hands the capture's steps on, and waits until the target has room for more.
    #[inline]
    pub fn emit(&mut self, position: &Position) -> Result<()> {
        if !self.capture.has_steps() {
            return Ok(());
        }
        while let Some(step) = self.capture.next_step() {
            self.session.dispatcher.push(step.map(|progress| self.bookmark(position, progress, None)));
        }
        self.session.dispatcher.wait_for_room()
    }

    /// The stream is between transactions, and rows that are sent now come from a copy.
    pub fn advance(&mut self, position: &Position) -> Result<()> {
        let reached = position.log_offset();
        self.guessed.retain(|_, until| *until > reached);
        if let CascadeCheck::Pending(at, cascades) = &mut self.cascade_check
            && *at <= reached
        {
            self.cascades = std::mem::take(cascades);
            self.cascade_check = CascadeCheck::Done;
        }
        let (time_ms, server_id) = (self.session.dispatcher.source_clock().as_millis() as u64, self.server.server_id);
        *self.capture.origin_mut() =
            Origin { time_ms, server_id, file: position.file.clone(), position: position.offset, ..Origin::default() };
        self.capture.advance(reached)
    }

    /// Reads the catalog for the tables whose schema is in doubt.
    pub fn check_catalog(&mut self, position: &Position) -> Result<()> {
        if !self.lists_tables && self.capture.unchecked().is_empty() {
            return self.check_cascades(position);
        }
        // DDL, too, is logged before it can be seen.
        self.server.await_visible(&position.into())?;
        if std::mem::take(&mut self.may_have_new_rights) {
            self.server.renew_rights()?;
        }
        if self.lists_tables {
            let filter = &self.session.settings.filter;
            for table in super::tables::list(&mut self.server, filter)?.iter().filter(|table| filter.selects(table)) {
                // An earlier look that did not see it may have yet to take effect.
                if self.capture.find(table).is_none_or(|id| self.capture.schema(id).is_none()) {
                    let id = self.discover(table);
                    self.capture.touch(id);
                }
            }
            self.lists_tables = false;
        }
        let names = self.capture.unchecked();
        let mut described = catalog::describe(&mut self.server, &names)?;
        let at = self.server.log_end()?;
        for name in names {
            let id = self.capture.track(&name);
            self.capture.catalog_read(id, described.remove(&name), at);
        }
        self.check_cascades(position)
    }

    /// No statement has told us of this table, nor of its foreign keys.
    fn discover(&mut self, table: &TableName) -> TableId {
        self.cascade_check = CascadeCheck::Wanted;
        self.capture.track(table)
    }

    fn check_cascades(&mut self, position: &Position) -> Result<()> {
        if matches!(self.cascade_check, CascadeCheck::Wanted) && !self.session.settings.ignore_cascades {
            self.server.await_visible(&position.into())?;
            let tables = self.capture.ids().into_iter().map(|id| self.capture.name(id).clone());
            let read = Cascades::read(&mut self.server, tables)?;
            self.cascades.anticipate(&read);
            self.cascade_check = CascadeCheck::Pending(self.server.log_end()?, read);
        }
        Ok(())
    }

    pub fn take_requests(&mut self, position: &Position) -> Result<()> {
        let requests = self.read_requests()?;
        if !requests.is_empty() {
            self.capture.checkpoint();
            self.emit(position)?;
        }
        self.clear_requests(&requests)
    }

    pub fn read_requests(&mut self) -> Result<Vec<String>> {
        let (names, requests): (_, Vec<_>) =
            self.home.as_mut().map_or(Ok(Vec::new()), |home| home.requests())?.into_iter().unzip();
        for request in requests {
            let whole = request.resync.into_iter().map(|table| (table, None));
            for (table, keys) in whole.chain(request.keys.into_iter().map(|(table, keys)| (table, Some(keys)))) {
                match (self.capture.find(&table), keys) {
                    (Some(id), None) => self.capture.resync(id, "a resync was asked for")?,
                    (Some(id), Some(keys)) => {
                        log::info!("a repair was asked for; rows of {table} to copy again: {}", keys.len());
                        keys.into_iter().for_each(|key| self.capture.request_row(id, key));
                    }
                    (None, _) => log::warn!("a copy of {table} was asked for, but this sync does not have it"),
                }
            }
        }
        Ok(names)
    }

    /// Call it behind a checkpoint.
    pub fn clear_requests(&mut self, requests: &[String]) -> Result<()> {
        let Some(home) = self.home.as_mut().filter(|_| !requests.is_empty()) else { return Ok(()) };
        self.session.dispatcher.drain()?;
        requests.iter().try_for_each(|request| home.remove(request))
    }

    /// Only other tools' formats say more of a change than its transaction.
    pub fn note_event(&mut self, start: Option<u64>, thread: Option<u32>) {
        if self.session.settings.format.is_foreign() {
            let origin = self.capture.origin_mut();
            (origin.event_position, origin.thread) = (start, thread);
        }
    }

    fn follow_cascades(&mut self, at: &Position, map: &TableMap, rows: &RowsEvent<'_>) -> Result<()> {
        if rows.kind == RowsKind::Insert || self.session.settings.ignore_cascades {
            return Ok(());
        }
        self.check_cascades(at)?;
        for child in self.cascades.affected(map, rows) {
            if let Some(id) = self.capture.find(child) {
                self.capture
                    .request_snapshot(id, &format!("a change to {} may have cascaded through a foreign key", map.name));
            }
        }
        Ok(())
    }

    /// Makes sure of a decoder for the map. `None` if its rows are not ours, or are left to a copy.
    #[inline]
    fn bind(&mut self, at: &Position, map: &Arc<TableMap>) -> Result<Option<TableId>> {
        let id = match self.capture.find(&map.name) {
            Some(id) => id,
            None if !self.session.settings.filter.selects(&map.name) => return Ok(None),
            // It was made with the log off, or the account cannot see it.
            None if self.looked_up.insert(map.name.clone()) => self.discover(&map.name),
            None => return Ok(None),
        };
        let is_bound = |(Binding(bound, known, _), schema): (&Binding, &Arc<Schema>)| {
            Arc::ptr_eq(bound, map) && Arc::ptr_eq(known, schema)
        };
        if self.bindings.get(&map.name).zip(self.capture.schema(id)).is_some_and(is_bound) {
            return Ok(Some(id));
        }
        loop {
            if self.capture.schema(id).is_none() && !self.capture.will_copy(id) {
                self.guess_schema(at, id, Some(map))?;
            }
            let Some(schema) = self.capture.schema(id).cloned() else { return Ok(None) };
            match self.decoder(map, &schema)? {
                Ok(decoder) => {
                    self.bindings.insert(map.name.clone(), Binding(map.clone(), schema, decoder));
                    return Ok(Some(id));
                }
                Err(reason) => self.capture.misfit(id, Error::stop(reason))?,
            }
        }
    }

    fn decoder(&mut self, map: &TableMap, schema: &Schema) -> Result<Result<RowDecoder, String>> {
        let charsets = self.server.charsets_of(schema)?;
        Ok(RowDecoder::new(map, schema, &charsets, &self.server.dialect))
    }

    /// With no copy to lean on, rows cannot wait for the catalog: it is taken early, unless the log knows better.
    pub fn guess_schema(&mut self, at: &Position, id: TableId, map: Option<&TableMap>) -> Result<()> {
        let name = self.capture.name(id).clone();
        if self.skipped.contains(&name) {
            return Ok(());
        }
        let (mut listed, read_at) = match self.capture.schema_ahead(id) {
            Some((schema, read_at)) => (Some(schema.clone()), read_at),
            None => {
                self.server.await_visible(&at.into())?;
                let mut described = catalog::describe(&mut self.server, std::slice::from_ref(&name))?;
                (described.remove(&name).map(|table| table.schema), self.server.log_end()?)
            }
        };
        let mut logged = map.map_or(Ok(None), |map| map.to_schema(&mut self.server))?;
        if let (Some(map), Some(schema)) = (map, &listed) {
            if let Some(logged) = &mut logged {
                logged.traits.collation.clone_from(&schema.traits.collation);
                take_binary_types(logged, schema);
            }
            let same_key = |logged: &Schema| {
                logged.key.iter().map(|part| part.column).eq(schema.key.iter().map(|part| part.column))
            };
            if self.decoder(map, schema)?.is_err() || !logged.as_ref().is_none_or(same_key) {
                listed = None;
            }
        }
        if listed.is_some() && logged.is_none() {
            self.guessed.insert(name.clone(), read_at);
        }
        let Some(schema) = listed.or(logged) else {
            self.skipped.insert(name);
            return self.capture.allow_gap(id, "its schema has changed since these rows were logged, and only binlog_row_metadata=FULL logs the old one");
        };
        self.capture.regenerate(
            id,
            schema,
            Contents::Unknown("its schema changed in a way that the log does not spell out"),
        )?;
        self.skipped.extend(self.capture.schema(id).is_none().then_some(name));
        Ok(())
    }
}

/// The log shows these types as plain bytes.
fn take_binary_types(logged: &mut Schema, listed: &Schema) {
    use rowtide_core::ColumnType::{Binary, Blob, Inet4, Inet6, Uuid, Vector};
    for column in &mut logged.columns {
        let Some(kind) = listed.position(&column.name).map(|place| &listed.columns[place].kind) else { continue };
        if matches!((&column.kind, kind), (Binary(16), Uuid | Inet6) | (Binary(4), Inet4) | (Blob { .. }, Vector(_))) {
            column.kind = kind.clone();
        }
    }
}

impl Listener for BinlogHandler<'_> {
    fn begin(&mut self, Begin { position, time_ms, server_id, gtid }: Begin<'_>) {
        (self.last_commit, self.has_read) = (Duration::from_millis(time_ms), true);
        *self.capture.origin_mut() = Origin {
            time_ms,
            server_id,
            file: position.file.clone(),
            position: position.offset,
            gtid,
            ..Origin::default()
        };
    }

    fn rows(&mut self, at: &Position, map: &Arc<TableMap>, rows: &RowsEvent<'_>, sent: bool) -> Result<()> {
        self.follow_cascades(at, map, rows)?;
        let Some(id) = self.bind(at, map)? else { return Ok(()) };
        self.capture.expect_rows(id);
        self.note_event(rows.start, rows.thread);
        // A compressed or spooled transaction never returns to the loop between its events.
        self.emit(at)?;
        self.bindings[&map.name].2.decode(
            rows,
            &mut self.capture,
            Capture::images,
            |capture, Images { before, after, partial }| {
                if partial {
                    capture.partial_change(id, before, after, !sent)
                } else {
                    capture.change(id, before, after, !sent)
                }
                Ok::<(), Error>(())
            },
        )
    }

    fn statement(&mut self, at: &Position, query: &Query<'_>) -> Result<()> {
        self.follow_statement(at, query)
    }

    fn loss(&mut self, Loss { tables, reason }: Loss<'_>) -> Result<()> {
        let tables = tables.map(|tables| self.cascades.with_descendants(tables));
        for id in self.capture.ids() {
            if tables.as_ref().is_none_or(|tables| tables.contains(self.capture.name(id))) {
                self.capture.request_snapshot(id, reason);
            }
        }
        Ok(())
    }
}
