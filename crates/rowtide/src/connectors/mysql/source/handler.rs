//! Decodes the binlog's rows for the capture, and keeps the schemas and foreign keys that this needs.

use super::{MySqlPosition, selected_tables};
use crate::api::{Checkpoint, SourceOptions, Transactions};
use crate::capture::Events;
use rowtide_core::capture::{Capture, Contents, ForeignKey, LogOffset, Progress, TableId};
use rowtide_core::{Error, Origin, Result, Schema, TableName};
use rowtide_mysql::binlog::{
    Begin, GtidSet, Images, Listener, Loss, Position, Query, RowDecoder, RowsEvent, RowsKind, TableMap,
};
use rowtide_mysql::{Cascades, Server, catalog};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// A decoder, with the table map and the schema that it was made for.
pub(super) struct Binding {
    map: Arc<TableMap>,
    schema: Arc<Schema>,
    decoder: RowDecoder,
}

/// How far the foreign keys have been checked against the catalog.
pub(super) enum CascadeCheck {
    /// The catalog has been read, and the log has reached that point.
    Done,
    /// The same, but rights have changed since, and the catalog may show more.
    Partial,
    /// The catalog must be read.
    Wanted,
    /// The catalog was read when the log ended at this offset. What it showed holds from there on.
    Pending(LogOffset, Cascades),
}

/// What is known of the source's tables at the place that has been read, apart from what the capture knows.
pub(super) struct BinlogState {
    /// The connection for the catalog, beside the one that the log comes over.
    pub server: Server,
    /// The foreign keys that may change rows without the log showing it.
    pub cascades: Cascades,
    pub cascade_check: CascadeCheck,
    ignores_cascades: bool,
    /// Whether a transaction that a session has ended in must be sent again from its start.
    keeps_transactions: bool,
    /// The statement that is being followed, cut short, for the log.
    pub statement: String,
    /// Tables decoded by a catalog that was read when the log ended at this later offset.
    pub guessed: BTreeMap<TableName, LogOffset>,
    /// Tables that have had their one look-up since the last DDL.
    pub looked_up: BTreeSet<TableName>,
    /// Tables whose rows cannot be decoded, and are passed over because the user accepts the gap.
    pub skipped: BTreeSet<TableName>,
    /// Whether there may be tables that no statement has told us of.
    pub lists_tables: bool,
    /// Whether rights were changed since the catalog's connection last took them up.
    pub may_have_new_rights: bool,
    /// The present decoder of each table.
    pub bindings: HashMap<TableName, Binding>,
    /// As in [`MySqlPosition`].
    pub replicated: Option<String>,
    /// The `--start-at` with which this state began.
    start_at: Option<String>,
}

impl BinlogState {
    pub fn new(server: Server, saved: MySqlPosition, options: &SourceOptions) -> Self {
        Self {
            server,
            cascades: saved.cascades,
            cascade_check: CascadeCheck::Wanted,
            ignores_cascades: options.ignore_cascades,
            keeps_transactions: options.transactions != Transactions::Ignored,
            statement: String::new(),
            guessed: saved.guessed.into_iter().collect(),
            looked_up: BTreeSet::new(),
            skipped: BTreeSet::new(),
            // One may have been created after the tables were listed, but before the log was opened.
            lists_tables: true,
            may_have_new_rights: false,
            bindings: HashMap::new(),
            replicated: saved.replicated,
            start_at: saved.start_at,
        }
    }

    /// `sent` is every transaction that may have been sent, if that is known.
    pub fn checkpoint(&self, position: &Position, sent: Option<GtidSet>, progress: Progress) -> Checkpoint {
        let sent_events = if self.keeps_transactions { 0 } else { position.sent_events };
        let position = MySqlPosition {
            position: Position { sent_events, ..position.clone() },
            sent,
            start_at: self.start_at.clone(),
            replicated: self.replicated.clone(),
            cascades: self.cascades.clone(),
            guessed: self.guessed.clone().into_iter().collect(),
        };
        Checkpoint::new(&position, Some(progress))
    }

    pub fn foreign_keys(&self) -> Vec<ForeignKey> {
        if self.ignores_cascades { Vec::new() } else { self.cascades.foreign_keys() }
    }

    /// Notes that the log is read up to `offset`, so that what the catalog showed by then now holds.
    pub fn reach(&mut self, offset: LogOffset, capture: &mut Capture) {
        self.guessed.retain(|_, until| *until > offset);
        if let CascadeCheck::Pending(at, cascades) = &mut self.cascade_check
            && *at <= offset
        {
            self.cascades = std::mem::take(cascades);
            self.cascade_check = CascadeCheck::Done;
            capture.set_foreign_keys(self.foreign_keys());
        }
    }
}

/// Passes what one event of the binlog holds to the capture. `statements.rs` has its handling of DDL.
pub(super) struct BinlogHandler<'a, 'session> {
    pub state: &'a mut BinlogState,
    pub events: &'a mut Events<'session>,
}

impl BinlogHandler<'_, '_> {
    /// Passes on what the capture has ready. `position` is where the present transaction began.
    #[inline]
    pub fn emit(&mut self, position: &Position) -> Result<()> {
        self.events.emit(|progress| self.state.checkpoint(position, None, progress))
    }

    /// Reads the catalog for the tables whose schema is in doubt.
    pub fn check_catalog(&mut self, position: &Position) -> Result<()> {
        if !self.state.lists_tables && self.events.capture.unchecked().is_empty() {
            return self.check_cascades(position);
        }
        self.await_catalog(position)?;
        if self.state.lists_tables {
            for table in &selected_tables(&mut self.state.server, &self.events.options.filter)? {
                // An earlier look that did not see it may have yet to take effect.
                if self.events.capture.find(table).is_none_or(|id| self.events.capture.schema(id).is_none()) {
                    let id = self.discover(table);
                    self.events.capture.touch(id);
                }
            }
            self.state.lists_tables = false;
        }
        let names = self.events.capture.unchecked();
        let mut described = catalog::describe(&mut self.state.server, &names)?;
        let at = self.state.server.log_end()?;
        // Such a table may have been hidden when the foreign keys were read.
        if described.keys().any(|name| self.events.capture.last_schema(name).is_none()) {
            self.state.cascade_check = CascadeCheck::Wanted;
        }
        for name in names {
            let id = self.events.capture.track(&name);
            self.events.capture.catalog_read(id, described.remove(&name), at);
        }
        self.check_cascades(position)
    }

    /// Makes sure that the catalog shows all DDL and grants up to here. They, too, are logged before they can be seen.
    fn await_catalog(&mut self, position: &Position) -> Result<()> {
        self.state.server.await_visible(&position.into())?;
        if std::mem::take(&mut self.state.may_have_new_rights) {
            self.state.server.renew_rights()?;
        }
        Ok(())
    }

    /// Begins to track a table that no statement has told us of, so its foreign keys are unknown too.
    fn discover(&mut self, table: &TableName) -> TableId {
        self.state.cascade_check = CascadeCheck::Wanted;
        self.events.capture.track(table)
    }

    /// Reads the foreign keys from the catalog, if they are in doubt.
    fn check_cascades(&mut self, position: &Position) -> Result<()> {
        if matches!(self.state.cascade_check, CascadeCheck::Done | CascadeCheck::Pending(..))
            || self.events.options.ignore_cascades
        {
            return Ok(());
        }
        self.await_catalog(position)?;
        let tables = self.events.capture.ids().into_iter().map(|id| self.events.capture.name(id).clone());
        let read = self.state.cascades.read(&mut self.state.server, tables)?;
        let shows_more = self.state.cascades.anticipate(&read);
        self.events.capture.set_foreign_keys(self.state.foreign_keys());
        self.state.cascade_check = match self.state.cascade_check {
            // A key that is only hidden now still cascades.
            CascadeCheck::Partial if !shows_more => CascadeCheck::Done,
            _ => CascadeCheck::Pending(self.state.server.log_end()?, read),
        };
        Ok(())
    }

    /// Records the event's offset and thread, which only other tools' formats show.
    pub fn note_event(&mut self, start: Option<u64>, thread: Option<u32>) {
        if self.events.options.foreign_format {
            let origin = self.events.capture.origin_mut();
            origin.event_position = start;
            origin.thread = thread;
        }
    }

    /// For rows that are not decoded: only their table tells which children they may have changed.
    fn pass_over(&mut self, map: &TableMap, rows: &RowsEvent<'_>) {
        let capture = &mut self.events.capture;
        capture.find(&map.name).into_iter().for_each(|id| capture.note_rows(id));
        if !self.state.ignores_cascades {
            for (child, deletes) in self.state.cascades.affected(map, rows) {
                capture.doubt(child, deletes, rows.kind == RowsKind::Update, &map.name);
            }
        }
    }

    /// Makes sure of a decoder for the map. `None` if its rows are not selected, or are left to a snapshot.
    #[inline]
    fn bind(&mut self, at: &Position, map: &Arc<TableMap>) -> Result<Option<TableId>> {
        let id = match self.events.capture.find(&map.name) {
            Some(id) => id,
            None if !self.events.options.filter.selects(&map.name) => return Ok(None),
            // It was made with the log off, or the account cannot see it.
            None if self.state.looked_up.insert(map.name.clone()) => self.discover(&map.name),
            None => return Ok(None),
        };
        let is_bound = |(bound, schema): (&Binding, &Arc<Schema>)| {
            Arc::ptr_eq(&bound.map, map) && Arc::ptr_eq(&bound.schema, schema)
        };
        if self.state.bindings.get(&map.name).zip(self.events.capture.schema(id)).is_some_and(is_bound) {
            return Ok(Some(id));
        }
        loop {
            if self.events.capture.schema(id).is_none() && !self.events.capture.will_copy(id) {
                self.guess_schema(at, id, Some(map))?;
            }
            let Some(schema) = self.events.capture.schema(id).cloned() else { return Ok(None) };
            match self.decoder(map, &schema)? {
                Ok(decoder) => {
                    self.state.bindings.insert(map.name.clone(), Binding { map: map.clone(), schema, decoder });
                    return Ok(Some(id));
                }
                Err(reason) => self.events.capture.misfit(id, Error::stop(reason))?,
            }
        }
    }

    /// The inner error says why the map does not fit the schema.
    fn decoder(&mut self, map: &TableMap, schema: &Schema) -> Result<Result<RowDecoder, String>> {
        let charsets = self.state.server.charsets_of(schema)?;
        Ok(RowDecoder::new(map, schema, &charsets, &self.state.server.dialect))
    }

    /// Finds a schema for a table that will get no snapshot, so that its rows cannot wait. The catalog's is taken
    /// though it may be newer than the rows, unless the table map contradicts it.
    pub fn guess_schema(&mut self, at: &Position, id: TableId, map: Option<&TableMap>) -> Result<()> {
        let name = self.events.capture.name(id).clone();
        if self.state.skipped.contains(&name) {
            return Ok(());
        }
        let (mut listed, read_at) = match self.events.capture.schema_ahead(id) {
            Some((schema, read_at)) => (Some(schema.clone()), read_at),
            None => {
                self.state.server.await_visible(&at.into())?;
                let mut described = catalog::describe(&mut self.state.server, std::slice::from_ref(&name))?;
                (described.remove(&name).map(|table| table.schema), self.state.server.log_end()?)
            }
        };
        let mut logged = map.map_or(Ok(None), |map| map.to_schema(&mut self.state.server))?;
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
            self.state.guessed.insert(name.clone(), read_at);
        }
        let Some(schema) = listed.or(logged) else {
            self.state.skipped.insert(name);
            return self.events.capture.allow_gap(id, "its schema has changed since these rows were logged, and only binlog_row_metadata=FULL logs the old one");
        };
        self.events.capture.regenerate(
            id,
            schema,
            Contents::Unknown("its schema changed in a way that the log does not spell out"),
        )?;
        self.state.skipped.extend(self.events.capture.schema(id).is_none().then_some(name));
        Ok(())
    }
}

/// Takes from the catalog those types that the log shows as plain bytes.
fn take_binary_types(logged: &mut Schema, listed: &Schema) {
    use rowtide_core::ColumnType::{Binary, Blob, Inet4, Inet6, Uuid, Vector};
    for column in &mut logged.columns {
        let Some(kind) = listed.position(&column.name).map(|place| &listed.columns[place].kind) else { continue };
        if matches!((&column.kind, kind), (Binary(16), Uuid | Inet6) | (Binary(4), Inet4) | (Blob { .. }, Vector(_))) {
            column.kind = kind.clone();
        }
    }
}

/// Consumers of Debezium's and Canal's formats take back an update's old row, which such an event does not hold.
fn partial_images(table: &TableName) -> Error {
    Error::stop(format!("the log holds only part of a row of {table}, and this sync needs it whole"))
        .fix("have every session use binlog_row_image=FULL and no PARTIAL_JSON, and run once with --accept-gap to pass these rows")
}

impl Listener for BinlogHandler<'_, '_> {
    fn begin(&mut self, Begin { position, time_ms, server_id, gtid }: Begin<'_>) {
        self.events.begin(Origin {
            time_ms,
            server_id,
            file: position.file.clone(),
            position: position.offset,
            gtid,
            ..Origin::default()
        });
    }

    fn rows(&mut self, at: &Position, map: &Arc<TableMap>, rows: &RowsEvent<'_>, sent: bool) -> Result<()> {
        if rows.kind != RowsKind::Insert {
            self.check_cascades(at)?;
        }
        let Some(id) = self.bind(at, map)? else {
            self.pass_over(map, rows);
            return Ok(());
        };
        self.events.capture.set_cascading(rows.checks_foreign_keys());
        self.events.capture.expect_rows(id);
        self.note_event(rows.start, rows.thread);
        // An insert's row is read later, which is too late only for its transaction.
        let may_be_read = rows.kind == RowsKind::Insert && self.events.options.transactions != Transactions::Whole;
        if self.events.options.needs_whole_images() && !may_be_read && !rows.has_whole_images() {
            return Err(partial_images(&map.name));
        }
        // A compressed or spooled transaction never returns to the loop between its events.
        self.emit(at)?;
        self.state.bindings[&map.name].decoder.decode(
            rows,
            &mut self.events.capture,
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
        let tables = tables.map(|tables| self.state.cascades.with_descendants(tables));
        for id in self.events.capture.ids() {
            if tables.as_ref().is_none_or(|tables| tables.contains(self.events.capture.name(id))) {
                self.events.capture.request_snapshot(id, reason);
            }
        }
        Ok(())
    }
}
