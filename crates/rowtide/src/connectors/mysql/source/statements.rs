//! What each statement in the log means for the selected tables.

use super::handler::{BinlogHandler, CascadeCheck};
use crate::api::OnSchemaChange;
use crate::util::text::join;
use rowtide_core::capture::{Contents, GapPolicy};
use rowtide_core::{Ddl, Error, Result, Schema, TableName};
use rowtide_mysql::binlog::{Listener, Loss, Position, Query};
use rowtide_mysql::catalog;
use rowtide_mysql::ddl::{self, Alteration, Creation, Followed, Session, Statement};
use std::collections::BTreeMap;

/// How much of a statement the log shows.
const SHOWN_CHARACTERS: usize = 500;

impl BinlogHandler<'_, '_> {
    /// Applies a statement of the log to the tracked tables, and relays its text if that is wanted.
    pub(super) fn follow_statement(&mut self, at: &Position, query: &Query<'_>) -> Result<()> {
        let dialect = self.state.server.dialect.clone();
        let (text, exact) = query.decoded(&mut self.state.server)?;
        let session = query.session(&dialect);
        let statement = Statement::parse(&text, &session);
        match statement {
            Statement::Harmless => return Ok(()),
            Statement::Grant => {
                self.state.looked_up.clear();
                self.state.lists_tables = true;
                self.state.may_have_new_rights = true;
                self.state.cascade_check = match self.state.cascade_check {
                    CascadeCheck::Done | CascadeCheck::Partial => CascadeCheck::Partial,
                    CascadeCheck::Wanted | CascadeCheck::Pending(..) => CascadeCheck::Wanted,
                };
                return Ok(());
            }
            Statement::Write => {
                return self.loss(Loss { tables: None, reason: "a write was logged as a statement, without its rows" });
            }
            _ => {}
        }
        let is_selected = |table: &TableName| self.events.options.filter.selects(table);
        let reshaped: Vec<_> = self.reshaped_by(&statement).into_iter().filter(is_selected).collect();
        let text = ddl::without_secrets(&text, &session);
        let options = self.events.options;
        let shown = if options.rules.is_empty() { text.clone() } else { ddl::without_values(&text, &session) };
        self.state.statement = join(shown.split_whitespace(), " ").chars().take(SHOWN_CHARACTERS).collect();
        if !reshaped.is_empty() {
            // Should this one stop, the next run begins right here.
            if options.on_schema_change == OnSchemaChange::Stop {
                self.events.capture.gate();
            } else if options.gaps != GapPolicy::Snapshot || !options.rules.is_empty() {
                self.events.capture.checkpoint();
            }
            self.emit(at)?;
            self.check_permitted(&reshaped)?;
        }
        self.events.note_ddl(|table| statement.drops(table), &statement.moves())?;
        self.follow_keys(&statement, exact && !query.incomplete && !query.session_bound);
        self.state.looked_up.clear();
        self.state.skipped.clear();
        let relayed = statement.subject().filter(|(table, _)| self.events.options.filter.selects(table));
        self.note_event(query.start, Some(query.thread));
        self.apply(at, statement, exact && !query.incomplete, query.session_bound, &session)?;
        if let Some((table, kind)) = relayed.filter(|_| options.relays_ddl) {
            self.events.capture.relay(&table, Ddl { kind, text });
        }
        Ok(())
    }

    /// Updates the schemas. A statement that is not `trusted`, or may be about a temporary table, only says which
    /// tables must be looked at again.
    fn apply(
        &mut self,
        at: &Position,
        statement: Statement,
        trusted: bool,
        may_be_temporary: bool,
        session: &Session<'_>,
    ) -> Result<()> {
        let reshaped = self.reshaped_by(&statement);
        match statement {
            Statement::Truncate(table) if trusted && !may_be_temporary => self.truncate(at, &table),
            Statement::Truncate(table) => self.replace(&table, None, "it may have been truncated"),
            Statement::Drop(tables) if trusted => tables.iter().try_for_each(|table| self.drop_table(table)),
            Statement::Drop(tables) => {
                tables.iter().try_for_each(|table| self.replace(table, None, "it may have been dropped"))
            }
            Statement::DropDatabase(_) => reshaped.iter().try_for_each(|table| self.drop_table(table)),
            Statement::Rename(pairs) => self.rename(&pairs),
            Statement::Create { table, if_missing, creation, .. } => {
                self.create(&table, if_missing, if trusted { &creation } else { &Creation::Unknown }, session)
            }
            Statement::Alter { table, alterations, renamed, partner, .. } => {
                let alterations = alterations.filter(|_| trusted && !may_be_temporary);
                let moves_rows = |all: &Vec<Alteration>| all.iter().any(|one| matches!(one, Alteration::ChangeRows));
                if let Some(id) = self
                    .events
                    .capture
                    .find(&table)
                    .filter(|_| partner.is_some() || alterations.as_ref().is_some_and(moves_rows))
                {
                    self.events.capture.note_rows(id);
                }
                self.alter(&table, alterations.as_deref(), renamed.filter(|name| *name != table), session)?;
                partner.map_or(Ok(()), |partner| {
                    self.replace(&partner, self.schema_of(&partner), "it traded rows with a partition")
                })
            }
            Statement::Repair(tables) => {
                self.loss(Loss { tables: Some(&tables.into_iter().collect()), reason: "it was repaired" })
            }
            Statement::Harmless | Statement::Grant | Statement::Write | Statement::Unknown => {
                self.state.lists_tables = true;
                self.events.capture.ids().into_iter().for_each(|id| self.events.capture.touch(id));
                self.loss(Loss { tables: None, reason: "the log holds a statement that may have changed any table" })
            }
        }
    }

    /// The tables that the statement makes, removes or gives other columns.
    fn reshaped_by(&self, statement: &Statement) -> Vec<TableName> {
        match statement {
            Statement::Drop(tables) => {
                tables.iter().filter(|table| self.events.capture.find(table).is_some()).cloned().collect()
            }
            Statement::DropDatabase(database) => {
                let tables = self.events.capture.ids().into_iter().map(|id| self.events.capture.name(id));
                tables.filter(|table| table.database == *database).cloned().collect()
            }
            Statement::Rename(pairs) => pairs.iter().flat_map(|(from, to)| [from.clone(), to.clone()]).collect(),
            Statement::Create { table, if_missing, .. }
                if !(*if_missing && self.events.capture.find(table).is_some()) =>
            {
                vec![table.clone()]
            }
            Statement::Alter { table, alterations, renamed, .. }
                if renamed.is_some() || alterations.as_ref().is_none_or(|all| all.iter().any(Alteration::reshapes)) =>
            {
                renamed.iter().chain([table]).cloned().collect()
            }
            _ => Vec::new(),
        }
    }

    /// Fails if the options do not let these tables change their schema here.
    fn check_permitted(&mut self, tables: &[TableName]) -> Result<()> {
        if self.events.options.on_schema_change == OnSchemaChange::Stop {
            return Err(Error::stop(format!(
                "stopped before a change to the schema of {}: {}",
                tables[0], self.state.statement
            ))
            .fix("when you have looked at it, run once with --on-schema-change follow"));
        }
        for table in tables {
            if let Some(id) = self.state.guessed.get(table).and(self.events.capture.find(table)) {
                let reason = "its schema changed before rowtide could read it, so its earlier rows may have been decoded with the later one";
                self.events.capture.allow_gap(id, reason)?;
                self.events.capture.lose_track(id, reason);
                self.state.guessed.remove(table);
            }
        }
        Ok(())
    }

    /// Keeps up with the foreign keys that the statement adds, moves or puts in doubt.
    fn follow_keys(&mut self, statement: &Statement, is_trusted: bool) {
        let (moves, references) = match statement {
            Statement::Create { table, references, .. } => (vec![(table, table)], &references[..]),
            Statement::Alter { table, renamed, references, .. } => {
                (vec![(table, renamed.as_ref().unwrap_or(table))], &references[..])
            }
            Statement::Rename(_) => (statement.moves(), &[][..]),
            Statement::Drop(tables) => (tables.iter().map(|table| (table, table)).collect(), &[][..]),
            _ => (Vec::new(), &[][..]),
        };
        // The statement's own foreign keys have the new names already.
        match statement {
            Statement::Alter { table, alterations: Some(all), .. } if is_trusted => {
                self.state.cascades.rename_columns(table, &Vec::from_iter(all.iter().filter_map(Alteration::renaming)));
            }
            Statement::Alter { table, .. } => self.state.cascades.doubt_names(Some(table)),
            Statement::Unknown => self.state.cascades.doubt_names(None),
            _ => {}
        }
        let mut matters = matches!(statement, Statement::Unknown);
        let filter = &self.events.options.filter;
        // A read that was made past this statement may not hold before the next. Its links are among ours by now.
        let is_pending = matches!(self.state.cascade_check, CascadeCheck::Pending(..));
        let may_have_hidden = self.state.server.dialect.mariadb && matches!(statement, Statement::Alter { .. });
        for (from, to) in moves {
            references.iter().for_each(|reference| self.state.cascades.add(to, reference.clone()));
            let is_linked = self.state.cascades.follow(from, to);
            let reached = || self.state.cascades.with_descendants(&[from.clone(), to.clone()].into());
            matters |= (is_linked && reached().iter().any(|table| filter.selects(table)))
                || ((is_pending || may_have_hidden || from != to) && filter.selects(to));
        }
        if matters {
            self.events.capture.set_foreign_keys(self.state.foreign_keys());
            self.state.cascade_check = CascadeCheck::Wanted;
        }
    }

    fn schema_of(&self, table: &TableName) -> Option<Schema> {
        self.events.capture.schema(self.events.capture.find(table)?).map(|schema| Schema::clone(schema))
    }

    fn truncate(&mut self, at: &Position, table: &TableName) -> Result<()> {
        let Some(id) = self.events.capture.find(table) else { return Ok(()) };
        if self.events.capture.schema(id).is_none() && !self.events.capture.will_copy(id) {
            self.guess_schema(at, id, None)?;
        }
        self.events.capture.truncate(id);
        // Its checkpoint, if it needed one, belongs before the statement.
        self.emit(at)
    }

    fn drop_table(&mut self, table: &TableName) -> Result<()> {
        if let Some(id) = self.events.capture.find(table) {
            log::info!("{table} was dropped or renamed; its target stays as it is");
            self.events.capture.drop_table(id);
            self.state.bindings.remove(table);
        }
        Ok(())
    }

    /// Notes that the table now holds rows that the log has not shown. `schema` is its new one, if that is known.
    fn replace(&mut self, table: &TableName, schema: Option<Schema>, reason: &str) -> Result<()> {
        if !self.events.options.filter.selects(table) {
            return Ok(());
        }
        let reason = &self.with_statement(reason);
        let id = self.events.capture.track_because(table, reason);
        if !self.events.capture.will_copy(id) {
            self.events.capture.request_snapshot(id, reason);
        }
        self.events.capture.touch(id);
        match schema {
            Some(schema) => {
                return self.events.capture.regenerate(
                    id,
                    Schema { name: table.clone(), ..schema },
                    Contents::Unknown(reason),
                );
            }
            None => self.events.capture.lose_track(id, reason),
        }
        Ok(())
    }

    /// Like `replace`, for a table that is sure to have no rows.
    fn replace_empty(&mut self, table: &TableName, schema: Option<Schema>) -> Result<()> {
        if !self.events.options.filter.selects(table) {
            return Ok(());
        }
        let reason = self.with_statement("rows came before its schema could be read");
        let id = self.events.capture.track_because(table, &reason);
        let Some(schema) = schema else {
            self.events.capture.touch(id);
            self.events.capture.lose_track_of_empty(id, &reason);
            return Ok(());
        };
        self.events.capture.regenerate(id, Schema { name: table.clone(), ..schema }, Contents::Empty)
    }

    fn is_empty(&self, table: &TableName) -> bool {
        let capture = &self.events.capture;
        capture.find(table).is_some_and(|id| capture.has_no_rows(id))
    }

    /// A table that takes the name of one with rows was meant to have rows, even if the log has shown none.
    fn is_unused(&self, name: &TableName) -> bool {
        !self.events.capture.may_have_sent(name) && !self.events.is_in_target(name)
    }

    fn with_statement(&self, reason: &str) -> String {
        format!("{reason} ({})", self.state.statement)
    }

    /// One statement may move a table several times, and only the outcome counts.
    fn rename(&mut self, pairs: &[(TableName, TableName)]) -> Result<()> {
        let mut outcome = BTreeMap::<&TableName, Option<(Option<Schema>, bool)>>::new();
        for (from, to) in pairs {
            let held = || (self.schema_of(from), self.is_empty(from));
            let (schema, is_empty) = outcome.insert(from, None).map_or_else(held, Option::unwrap_or_default);
            outcome.insert(to, Some((schema, is_empty && self.is_unused(to))));
        }
        // A table that takes a name in other letter case must find the old one gone.
        let mut outcome = Vec::from_iter(outcome);
        outcome.sort_by_key(|(_, now)| now.is_some());
        outcome.into_iter().try_for_each(|(table, now)| match now {
            Some((schema, true)) => self.replace_empty(table, schema),
            Some((schema, false)) => self.replace(table, schema, "another table was renamed to it"),
            None => self.drop_table(table),
        })
    }

    fn create(
        &mut self,
        table: &TableName,
        if_missing: bool,
        creation: &Creation,
        session: &Session<'_>,
    ) -> Result<()> {
        if !self.events.options.filter.selects(table) {
            return Ok(());
        }
        if let Some(id) = self.events.capture.find(table).filter(|_| if_missing) {
            self.events.capture.touch(id);
            return Ok(());
        }
        let schema = match creation {
            Creation::Like(model) => self.schema_of(model),
            Creation::Unknown => None,
            Creation::Columns(elements) => {
                let mut empty = Schema::default();
                empty.traits.collation = catalog::database_collation(&mut self.state.server, &table.database)?;
                ddl::follow(&empty, elements, session).map(|followed| followed.schema)
            }
        };
        // A statement that is not understood may be a CREATE TABLE ... SELECT, with no rows in the log.
        match creation {
            Creation::Unknown => self.replace(table, None, "it was created anew"),
            _ => self.replace_empty(table, schema),
        }
    }

    fn alter(
        &mut self,
        table: &TableName,
        alterations: Option<&[Alteration]>,
        renamed: Option<TableName>,
        session: &Session<'_>,
    ) -> Result<()> {
        let followed = self
            .schema_of(table)
            .zip(alterations)
            .and_then(|(old, alterations)| ddl::follow(&old, alterations, session));
        let is_empty = self.is_empty(table) && renamed.as_ref().is_none_or(|name| self.is_unused(name));
        let next = renamed.as_ref().unwrap_or(table);
        if renamed.is_some() {
            self.drop_table(table)?;
        }
        let id = self.events.capture.find(table);
        let cause = match (&followed, id) {
            _ if renamed.is_some() => "another table was renamed to it".into(),
            (_, None) => {
                // The catalog may have missed it while this statement ran.
                self.state.lists_tables |= self.events.options.filter.selects(table);
                return Ok(());
            }
            (Some(Followed { rewritten: Some(cause), .. }), _) => cause.clone(),
            (Some(Followed { schema, .. }), Some(id)) if self.events.masks_anew(id, schema) => {
                "a column has been given a name that is masked".into()
            }
            (Some(Followed { schema, .. }), Some(id)) if !self.events.capture.keeps_row_keys(id, schema) => {
                "it has no key, and a column has been dropped, moved or given more digits".into()
            }
            (Some(Followed { schema, side_effect, .. }), Some(id)) => {
                self.events.capture.revise(id, schema.clone());
                if let Some(reason) = side_effect.filter(|_| !is_empty).map(|reason| self.with_statement(reason)) {
                    self.events.capture.request_snapshot(id, &reason);
                }
                return Ok(());
            }
            (None, Some(id)) if self.events.capture.schema(id).is_none() => {
                self.events.capture.touch(id);
                return Ok(());
            }
            (None, _) => "an ALTER TABLE has changed it in a way that only a copy can tell".into(),
        };
        let schema = followed.map(|followed| followed.schema);
        if is_empty { self.replace_empty(next, schema) } else { self.replace(next, schema, &cause) }
    }
}
