//! Follows each table's schema through DDL, checks it against the catalog, and decides when a snapshot is needed.

use super::keyless::{COUNT_MAPS, keeps_hashes};
use super::table::{Check, CopyRun, Table, keyed};
use super::{Capture, Described, GapPolicy, LogOffset, SavedTable, TableId, range};
use crate::guard::Migration;
use crate::{Column, Ddl, Error, Op, Result, Schema, TableName};
use std::sync::Arc;

/// After this many consecutive events or reads that do not fit the schema, another snapshot is not going to help.
const MAX_MISFITS: u32 = 3;
/// Enough for a migration that renames all tables of an application by way of other names.
const REMEMBERED_DROPS: usize = 1000;

/// What a table holds when a new generation of it begins.
#[derive(Clone, Copy, Debug)]
pub enum Contents<'a> {
    /// It has no rows, as after CREATE TABLE. A sweep empties the target, and nothing is read.
    Empty,
    /// Only a snapshot can tell. The text gives the reason, for the log.
    Unknown(&'a str),
}

impl Capture {
    /// Starts to follow a table, unless it is followed already. Its schema is unknown until the catalog has been read.
    pub fn track(&mut self, name: &TableName) -> TableId {
        self.find(name).unwrap_or_else(|| {
            let forgotten = self.tables.iter().position(|table| table.saved.name.table.is_empty());
            let id = TableId(forgotten.unwrap_or(self.tables.len()));
            let table = Table::new(SavedTable { name: name.clone(), ..SavedTable::default() }, false);
            match forgotten {
                Some(place) => self.tables[place] = table,
                None => self.tables.push(table),
            }
            self.ids.insert(name.clone(), id);
            self.lose_track(id, "it is new to this sync");
            id
        })
    }

    /// The same, with a better reason for its snapshot if it has had no schema yet.
    pub fn track_because(&mut self, name: &TableName, reason: &str) -> TableId {
        let id = self.track(name);
        let saved = &mut self.tables[id.0].saved;
        if let Some(request) = saved.request.as_mut().filter(|_| saved.schema.is_none()) {
            request.reason = reason.into();
        }
        id
    }

    /// Stops following a table that was dropped, or is no longer selected. Its target stays as it is, and a snapshot
    /// under way ends without a sweep.
    pub fn forget(&mut self, id: TableId) {
        self.leave_view(id);
        self.cancel_chunks(id);
        if self.tables[id.0].owes_cascades() {
            log::warn!("{} has left the sync before a cascade was sent, so its target lacks that", self.name(id));
        }
        let table = std::mem::replace(&mut self.tables[id.0], Table::new(SavedTable::default(), false));
        self.foreign_keys.touch();
        self.tables[id.0].check = Check::Done;
        self.ids.remove(&table.saved.name);
        self.unsettled.insert(id);
        self.has_superseded |= table.saved.schema.is_some();
    }

    /// Like [`Capture::forget`], for a table that the source no longer has under its name.
    pub fn drop_table(&mut self, id: TableId) {
        self.dropped.truncate(REMEMBERED_DROPS - 1);
        self.dropped.push_front(self.name(id).clone());
        self.forget(id);
    }

    /// Whether rows may have been sent under this name, as far as this session knows.
    pub fn may_have_sent(&self, name: &TableName) -> bool {
        let announced = self.find(name).filter(|id| self.tables[id.0].saved.announced.is_some());
        announced.map_or(self.dropped.contains(name), |id| !self.is_empty(id))
    }

    /// What is known of the columns under this name, even if it no longer fits the rows.
    pub fn last_schema(&self, name: &TableName) -> Option<Arc<Schema>> {
        let tracked = self.find(name).and_then(|id| self.tables[id.0].saved.schema.as_ref());
        self.previous_schemas.get(name).or(tracked).cloned()
    }

    /// Makes the next schema under this name take its columns' former names from `schema`, so that masks still match
    /// after one table has been renamed over another.
    pub fn set_previous_schema(&mut self, name: &TableName, schema: Arc<Schema>) {
        self.previous_schemas.insert(name.clone(), schema);
    }

    /// Discards what [`Capture::set_previous_schema`] kept for the names that `is_gone` selects.
    pub fn drop_previous_schemas(&mut self, is_gone: impl Fn(&TableName) -> bool) {
        self.previous_schemas.retain(|name, _| !is_gone(name));
    }

    /// Reports that DDL has named the table. Its chunks in flight are read again, and so is the catalog.
    pub fn touch(&mut self, id: TableId) {
        self.invalidate_chunks(id);
        self.tables[id.0].misfits = 0;
        self.tables[id.0].refusals = 0;
        self.recheck(id);
    }

    /// Has the catalog read again, for a change that leaves the rows as they are, such as a new index.
    pub fn recheck(&mut self, id: TableId) {
        self.tables[id.0].check = Check::Wanted;
        self.unsettled.insert(id);
    }

    /// Reports that the source has emptied the table, and emits a truncate. None is needed while the schema is unknown,
    /// if a snapshot will sweep the rows away or the target has never heard of the table.
    pub fn truncate(&mut self, id: TableId) {
        self.leave_view(id);
        self.doubt_documents(id, false);
        self.touch(id);
        self.expect_rows(id);
        let saved = &mut self.tables[id.0].saved;
        saved.rows = 0;
        saved.deletes = 0;
        saved.is_empty = saved.readable;
        saved.view.members = None;
        saved.view.joins = None;
        saved.counts = saved.counts.and(self.index.as_mut().map(|index| index.new_maps(COUNT_MAPS)));
        self.clear_links(id);
        let saved = &mut self.tables[id.0].saved;
        saved.links.iter_mut().for_each(|links| links.is_complete = saved.readable);
        let will_copy = self.will_copy(id);
        let table = &self.tables[id.0];
        // With no copy to sweep the rows away, the schema that the target has will do.
        let has_schema = table.saved.readable || (!will_copy && table.saved.announced.is_some());
        if let Some(schema) = table.sent_schema().filter(|_| has_schema) {
            self.out.send(schema, Op::Truncate, None, None);
        }
    }

    /// Emits a statement about this table for consumers, with the schema that the table has after it.
    pub fn relay(&mut self, table: &TableName, ddl: Ddl) {
        let schema = self.find(table).and_then(|id| self.schema(id)).cloned();
        let schema = schema.unwrap_or_else(|| Arc::new(Schema { name: table.clone(), ..Schema::default() }));
        self.out.origin_mut().ddl = Some(Arc::new(ddl));
        self.out.send(&schema, Op::Ddl, None, None);
    }

    /// Whether the table's rows keep their keys under this next revision. Those that are made up hash every column.
    pub fn keeps_row_keys(&self, id: TableId, next: &Schema) -> bool {
        let table = &self.tables[id.0];
        table.keyed_schema.is_none() || table.saved.schema.as_ref().is_some_and(|known| keeps_hashes(known, next))
    }

    /// Reports DDL that rows can be carried across, so that no snapshot is needed. `schema` must keep the column ids of
    /// the table's present one.
    pub fn revise(&mut self, id: TableId, schema: Schema) {
        self.touch(id);
        self.doubt_fills(id, &schema);
        self.set_revision(id, schema);
    }

    /// Reports DDL after which the table begins anew with a known schema. It fails as [`Capture::adopt`] does.
    pub fn regenerate(&mut self, id: TableId, schema: Schema, contents: Contents<'_>) -> Result<()> {
        self.touch(id);
        self.adopt(id, schema, contents)
    }

    /// Reports that the table's schema is unknown from here on. Its row events are ignored until the catalog has been
    /// read. A snapshot then covers them, if the gap policy allows one.
    pub fn lose_track(&mut self, id: TableId, reason: &str) {
        self.outdate_view(id);
        self.spoil_links(id);
        self.abandon_copy(id, reason);
        self.tables[id.0].saved.is_empty = false;
        self.tables[id.0].saved.readable = false;
        self.tables[id.0].fill_check = None;
        self.tables[id.0].check = Check::Wanted;
        self.unsettled.insert(id);
    }

    /// Like [`Capture::lose_track`], for a table that has no rows. It needs no snapshot unless some come meanwhile.
    pub fn lose_track_of_empty(&mut self, id: TableId, reason: &str) {
        self.lose_track(id, reason);
        self.tables[id.0].saved.is_empty = true;
    }

    /// Like [`Capture::is_empty`], but also true of an empty table whose schema is unknown.
    pub fn has_no_rows(&self, id: TableId) -> bool {
        let saved = &self.tables[id.0].saved;
        self.is_empty(id) || (saved.is_empty && !saved.readable)
    }

    /// Reports a row event that did not fit the schema, with no DDL to explain it. The schema is read again. If that
    /// has not helped several times running, this fails with `error`.
    pub fn misfit(&mut self, id: TableId, error: Error) -> Result<()> {
        self.tables[id.0].misfits += 1;
        self.start_over(id, error)
    }

    pub(super) fn start_over(&mut self, id: TableId, error: Error) -> Result<()> {
        let table = &self.tables[id.0];
        if table.misfits.max(table.refusals) > MAX_MISFITS {
            let name = &table.saved.name;
            let mut error = error.context(format!("{name} still cannot be read after its schema was read again"));
            if error.fixes.is_empty() {
                error = error
                    .fix(format!("GRANT SELECT ON {name}, the whole table, if the account sees only some columns"));
            }
            return Err(error.fix(format!("leave it out with --exclude {}", name.table)));
        }
        self.lose_track(id, &error.cause);
        Ok(())
    }

    /// The tables to look up in the catalog, once all that the stream has read is visible.
    pub fn unchecked(&self) -> Vec<TableName> {
        let tables = self.unsettled.iter().map(|id| &self.tables[id.0]);
        tables.filter(|table| matches!(table.check, Check::Wanted)).map(|table| table.saved.name.clone()).collect()
    }

    /// Reports what the catalog showed, or `None` if it has no such table. `at` is the log's end just after the read.
    /// The catalog can be ahead of the stream, so this takes effect only once the stream is there.
    pub fn catalog_read(&mut self, id: TableId, table: Option<Described>, at: LogOffset) {
        self.tables[id.0].check = Check::Pending { at, table: table.map(Box::new) };
        self.unsettled.insert(id);
    }

    /// What the catalog has shown of the table since its last DDL, if the stream has yet to get there.
    pub fn schema_ahead(&self, id: TableId) -> Option<(&Schema, LogOffset)> {
        let Check::Pending { at, table: Some(table) } = &self.tables[id.0].check else { return None };
        Some((&table.schema, *at))
    }

    /// Lets a catalog read take effect if the stream has reached it with no DDL on the way.
    pub(super) fn settle(&mut self, id: TableId) -> Result<()> {
        let table = &mut self.tables[id.0];
        // A new generation without its copy would leave the target incomplete when the run ends.
        let left_to_next_run = table.is_late() && !table.saved.readable && !table.saved.is_empty;
        let Check::Pending { at, table: described } = &mut table.check else { return Ok(()) };
        if *at > self.position || left_to_next_run {
            return Ok(());
        }
        let described = described.take();
        table.check = Check::Done;
        table.unfit = None;
        let Some(described) = described else {
            if table.saved.schema.is_some() {
                log::warn!(
                    "{} is gone from the source, or hidden from this account; its target stays",
                    table.saved.name
                );
            }
            self.forget(id);
            return Ok(());
        };
        table.estimated_rows = described.rows;
        table.chunk_rows = super::copy::first_chunk_rows(described.row_bytes);
        let mut schema = described.schema;
        schema.choose_key(&(self.rules.named_key)(&schema.name));
        if table.readable_schema().is_some_and(|known| known.same_shape(&schema)) {
            self.refresh(id, schema);
            return Ok(());
        }
        let known = table.readable_schema().map_or(&[][..], |known| &known.columns);
        let differs =
            |column: &&Column| !known.iter().any(|other| (&other.name, &other.kind) == (&column.name, &column.kind));
        let place = schema
            .columns
            .iter()
            .find(differs)
            .filter(|_| !known.is_empty())
            .map(|column| format!(", at {}", column.name));
        let reason =
            &match table.readable_schema().is_some_and(|known| known.traits.named_key != schema.traits.named_key) {
                true => "its --key has changed".into(),
                false => format!("the catalog shows another schema than the log{}", place.unwrap_or_default()),
            };
        if self.has_no_rows(id) {
            return self.adopt(id, schema, Contents::Empty);
        }
        self.abandon_copy(id, reason);
        // The difference may date from before the run's end.
        self.tables[id.0].saved.make_request_due();
        self.adopt(id, schema, Contents::Unknown(reason))
    }

    /// Takes over the indexes and traits of a schema of the same shape.
    fn refresh(&mut self, id: TableId, mut schema: Schema) {
        let Some(known) = self.schema(id) else { return };
        schema.remember_names(known, false);
        if let Some(revised) = known.revised_by_name(schema) {
            self.set_revision(id, revised);
        }
    }

    /// Gives the table a schema that does not follow from the one before.
    ///
    /// Under [`GapPolicy::Stop`] with no snapshot pending, it fails if the schema is invalid or if rows cannot be
    /// carried over. Otherwise an invalid schema only pauses this table.
    pub fn adopt(&mut self, id: TableId, mut schema: Schema, contents: Contents<'_>) -> Result<()> {
        self.tables[id.0].fill_check = None;
        schema.choose_key(&(self.rules.named_key)(&schema.name));
        if let Err(error) = schema.validate().and_then(|()| self.check_has_key(&schema)) {
            self.tables[id.0].saved.is_empty &= matches!(contents, Contents::Empty);
            return self.pause(id, error);
        }
        let earlier = self.tables[id.0].saved.schema.clone();
        let mut previous = self.previous_schemas.get(&schema.name).map(|previous| Schema::clone(previous));
        // A table that was just created holds nothing of a column that it lacks.
        if let (Some(previous), Contents::Empty) = (&mut previous, contents) {
            previous.columns.retain(|column| schema.position(&column.name).is_some());
        }
        previous.iter().chain(earlier.as_deref()).for_each(|earlier| schema.remember_names(earlier, false));
        self.tables[id.0].saved.is_empty = false;
        match (contents, earlier) {
            (Contents::Empty, _) => {
                let saved = &mut self.tables[id.0].saved;
                saved.request = None;
                saved.copy = None;
                saved.is_empty = true;
                self.start_generation(id, schema);
                let sweep = self.out.reserve();
                let saved = &mut self.tables[id.0].saved;
                saved.copy = Some(CopyRun { sweep, ..CopyRun::default() });
            }
            (Contents::Unknown(reason), _) if self.will_copy(id) => {
                self.abandon_copy(id, reason);
                match self.tables[id.0].is_late() {
                    true => self.tables[id.0].saved.readable = false,
                    false => self.start_generation(id, schema),
                }
            }
            (Contents::Unknown(_), None) => self.start_generation(id, schema),
            // Targets ignore late rows of an older generation, which is safe only if a copy follows.
            (Contents::Unknown(reason), Some(earlier)) => {
                match earlier.revised_by_name(schema.clone()).filter(|revised| self.keeps_row_keys(id, revised)) {
                    Some(revised) => {
                        self.request_snapshot(id, reason);
                        self.set_revision(id, revised);
                    }
                    None => {
                        let reason = "its key or a column's type has changed";
                        if self.options.foreign_format {
                            self.request_snapshot(id, reason)
                        } else {
                            self.allow_gap(id, reason)?
                        }
                        self.start_generation(id, schema);
                    }
                }
            }
        }
        Ok(())
    }

    /// Reports why the source cannot give the table's changes, until it is [touched](Capture::touch) again. It fails as
    /// [`Capture::adopt`] does.
    pub fn refuse(&mut self, id: TableId, error: Error) -> Result<()> {
        self.tables[id.0].check = Check::Done;
        self.tables[id.0].fill_check = None;
        self.tables[id.0].saved.is_empty = false;
        self.pause(id, error)
    }

    fn pause(&mut self, id: TableId, error: Error) -> Result<()> {
        if !self.will_copy(id) && self.options.gaps == GapPolicy::Stop {
            return Err(error);
        }
        // It may be between two statements that change its key, so the other tables go on.
        if matches!(self.tables[id.0].check, Check::Done) {
            log::error!("{error}\n  Until then the table is not synced.");
            self.tables[id.0].unfit = Some(error);
        }
        self.spoil_links(id);
        self.abandon_copy(id, "it could not be synced as it was");
        self.tables[id.0].saved.readable = false;
        Ok(())
    }

    /// Without an index, the equal rows of a table cannot be counted.
    fn check_has_key(&self, schema: &Schema) -> Result<()> {
        if !schema.key.is_empty() || !self.options.row_keys || self.index.is_some() {
            return Ok(());
        }
        let name = &schema.name;
        Err(Error::setup(format!(
            "{name} has no primary key, and only a sync that reads the database itself can make one up"
        ))
        .fix(format!("name its key with --key '{}=COLUMN'", name.table))
        .fix(format!("leave it out with --exclude {}", name.table)))
    }

    pub(super) fn start_generation(&mut self, id: TableId, mut schema: Schema) {
        self.leave_view(id);
        for (id, column) in (1..).zip(&mut schema.columns) {
            column.id = id;
            column.fill = None;
            schema.traits.last_id = id;
        }
        let is_twin = |name: &TableName| name.is_other_case_of(&schema.name);
        // It must never take the place of a table that is still there, whatever schema it was made like.
        let follows_twin = schema.traits.recased || self.dropped.iter().any(is_twin);
        schema.traits.recased = follows_twin && !self.ids.keys().any(is_twin);
        schema.generation = self.out.reserve();
        schema.revision = 1;
        let table = &self.tables[id.0];
        // A consumer may skip generations, so the flag stays once it is set.
        let may_blank = match &table.saved.schema {
            Some(earlier) => earlier.traits.rebuilds || Migration::between(earlier, &schema).blanks(),
            None => table.is_in_target || self.dropped.contains(&schema.name),
        };
        schema.traits.rebuilds = table.has_rows_to_copy() && (may_blank || schema.key.is_empty());
        self.cancel_chunks(id);
        self.renew_links(id, None);
        let is_counted = schema.key.is_empty() && !self.tables[id.0].has_rows_to_copy();
        self.tables[id.0].saved.counts =
            self.index.as_mut().filter(|_| is_counted).map(|index| index.new_maps(COUNT_MAPS));
        self.tables[id.0].saved.keys.clear();
        self.tables[id.0].late_keys.clear();
        self.tables[id.0].fill_check = None;
        self.tables[id.0].saved.view.fingerprint = None;
        self.tables[id.0].saved.view.joins = None;
        self.clear_marks(id);
        self.set_schema(id, schema);
    }

    /// Takes a schema of the same generation. The revision rises only if the columns or the key have changed.
    fn set_revision(&mut self, id: TableId, mut schema: Schema) {
        self.leave_view(id);
        let saved = &mut self.tables[id.0].saved;
        let Some(known) = &saved.schema else { return };
        let same_ids = known.columns.iter().zip(&schema.columns).all(|(old, new)| old.id == new.id);
        let changed = !(same_ids && known.same_shape(&schema));
        schema.generation = known.generation;
        schema.traits.rebuilds = known.traits.rebuilds;
        schema.revision = known.revision + u32::from(changed);
        let has_new_index = schema.indexes.iter().any(|index| !known.indexes.iter().any(|other| other.is_like(index)));
        if let Some((_, revision)) = saved.announced.as_mut().filter(|_| has_new_index) {
            *revision = 0;
        }
        if changed {
            self.invalidate_chunks(id);
            self.revise_shard(id, &schema);
        }
        self.set_schema(id, schema);
    }

    fn set_schema(&mut self, id: TableId, schema: Schema) {
        self.previous_schemas.remove(&schema.name);
        let table = &mut self.tables[id.0];
        self.has_superseded |= table.saved.schema.as_ref().is_some_and(|known| known.age() != schema.age());
        table.exact_order = range::has_exact_order(&schema);
        table.key_spacing = None;
        table.keyed_schema = keyed(Some(&schema), self.options.row_keys);
        table.saved.schema = Some(Arc::new(schema));
        table.saved.readable = true;
        table.unfit = None;
        self.unsettled.insert(id);
        self.lay_out(id);
    }

    /// Sends the schemas that are new, behind a checkpoint that holds them: a restart must never go back to an
    /// older generation, or the target would take it for another state's, nor take a copy for the first.
    ///
    /// A table's first schema, with nothing to copy, risks neither. It goes without, as a checkpoint holds all tables.
    pub(super) fn announce(&mut self) {
        self.refresh_views();
        let is_new = |id: &TableId| self.tables[id.0].needs_announcing() && self.has_view(*id);
        let new: Vec<_> = self.unsettled.iter().copied().filter(is_new).collect();
        // The keys that are made up must come out the same after a crash.
        let is_at_risk = |table: &Table| table.has_rows_to_copy() || table.keyed_schema.is_some();
        if new.iter().any(|id| self.has_superseded || is_at_risk(&self.tables[id.0])) {
            self.gate();
        }
        for id in new {
            let table = &mut self.tables[id.0];
            if let Some(schema) = table.sent_schema() {
                self.out.send(schema, Op::Schema, None, None);
                table.saved.announced = Some(schema.age());
                if let Some(change) = self.out.batch.changes.last_mut() {
                    change.is_of_large_snapshot = table.has_many_rows_to_copy();
                }
            }
        }
    }
}
