//! What Canal's rows and statements mean for the selected tables.

use super::log::CanalLog;
use super::protocol::{Column, Header, RowChange};
use super::values;
use crate::capture::{ChangeLog, Events};
use jiff::tz::TimeZone;
use rowtide_core::capture::GapPolicy;
use rowtide_core::capture::{Contents, TableId};
use rowtide_core::{ColumnType, Ddl, Error, Result, Schema, Span, TableName};
use rowtide_mysql::Dialect;
use rowtide_mysql::ddl::{self, Creation, Followed, Session, Statement};

/// MySQL's `STRICT_ALL_TABLES`. Canal does not pass on a statement's `sql_mode`, so this is assumed.
const STRICT_SQL_MODE: u64 = 1 << 22;

fn partial_rows(name: &TableName) -> Error {
    Error::stop(format!("Canal gives only part of a row of {name}, and cannot read the rest"))
        .fix("set binlog_row_image=FULL on its source")
}

/// Passes what one of Canal's entries holds to the capture.
pub(super) struct Changes<'a, 'session> {
    pub log: &'a mut CanalLog,
    pub events: &'a mut Events<'session>,
}

impl Changes<'_, '_> {
    fn emit(&mut self) -> Result<()> {
        self.events.emit(|progress| self.log.checkpoint(progress))
    }

    /// Passes on the entry's rows, if their table is selected. Fails if any of them lacks columns.
    pub(super) fn take_rows(&mut self, header: &Header, change: &RowChange) -> Result<()> {
        let name = TableName::new(&header.database, &header.table);
        let images = || change.rows.iter().flat_map(|row| [&row.before, &row.after]).filter(|image| !image.is_empty());
        let Some(first) = images().next().filter(|_| self.events.options.filter.selects(&name)) else {
            return Ok(());
        };
        if !images().all(|image| image.iter().map(|column| column.index).eq(0..first.len() as u32)) {
            return Err(partial_rows(&name));
        }
        self.log.position.gone.remove(&name);
        let id = self.bind(&name, first)?;
        let Some(schema) = self.events.capture.schema(id).cloned() else { return Ok(()) };
        let zone = self.zone_for(&schema)?;
        self.events.capture.expect_rows(id);
        self.emit()?;
        for row in &change.rows {
            let mut image = |columns: &[Column]| {
                (!columns.is_empty())
                    .then(|| {
                        Span::of(self.events.capture.images(), |out| values::push_row(out, columns, &schema, &zone))
                    })
                    .transpose()
            };
            let before = image(&row.before)?;
            let after = image(&row.after)?;
            self.events.capture.change(id, before, after, true);
        }
        Ok(())
    }

    /// Each row names its columns and their types, and that has the last word on the table's schema.
    fn bind(&mut self, name: &TableName, columns: &[Column]) -> Result<TableId> {
        let id = self.events.capture.track(name);
        let given = values::schema_of(name, columns)?;
        match self.events.capture.schema(id) {
            Some(known) if known.same_shape(&given) => {}
            // Taking that for a dropped column would drop it in the target.
            Some(known)
                if given.columns.len() < known.columns.len() && self.events.options.gaps != GapPolicy::Accept =>
            {
                return Err(partial_rows(name)
                    .fix("if columns were dropped and Canal filters DDL out, run once with --accept-gap"));
            }
            _ => self.events.capture.regenerate(
                id,
                given,
                Contents::Unknown("its schema has changed in a way that Canal does not spell out"),
            )?,
        }
        Ok(id)
    }

    /// The zone in which to read the table's TIMESTAMPs. Fails if it has one and the URL names no zone.
    fn zone_for(&self, schema: &Schema) -> Result<TimeZone> {
        match (&self.log.url.zone, schema.columns.iter().find(|column| matches!(column.kind, ColumnType::Timestamp(_))))
        {
            (Some(zone), _) => Ok(zone.clone()),
            (None, None) => Ok(TimeZone::UTC),
            (None, Some(column)) => Err(Error::setup(format!(
                "{}.{} is a TIMESTAMP, which Canal prints in a zone that it does not name",
                schema.name, column.name
            ))
            .fix("add the zone of Canal's process to the URL, like ?timezone=UTC or ?timezone=Asia/Shanghai")),
        }
    }

    /// Applies an entry that has no rows: DDL, or a write that was logged as a statement.
    pub(super) fn follow_statement(&mut self, header: &Header, change: &RowChange) -> Result<()> {
        let is_selected = self.events.options.filter.selects(&TableName::new(&header.database, &header.table));
        if change.is_write() && is_selected && !change.sql.is_empty() && self.events.options.gaps != GapPolicy::Accept {
            let place = format!("{}:{}", header.file, header.offset);
            return Err(Error::stop(format!(
                "the write at {place} was logged as a statement, and Canal cannot give its rows"
            ))
            .fix("set binlog_format=ROW on its source, and go on without those rows by running once with --accept-gap")
            .fix("sync from MySQL itself, which can copy the table"));
        }
        let dialect = Dialect::default();
        let session = Session { sql_mode: STRICT_SQL_MODE, ..Session::plain(&dialect, &change.ddl_database) };
        let statement = Statement::parse(&change.sql, &session);
        if change.is_ddl {
            self.events.note_ddl(|table| statement.drops(table), &statement.moves())?;
            self.note_gone(&statement);
        }
        let Some((table, kind)) =
            statement.subject().filter(|(table, _)| change.is_ddl && self.events.options.filter.selects(table))
        else {
            return Ok(());
        };
        self.apply_ddl(&table, statement, &session)?;
        if self.events.options.relays_ddl {
            self.events.capture.relay(&table, Ddl { kind, text: ddl::without_secrets(&change.sql, &session) });
        }
        Ok(())
    }

    /// Updates the schema of the selected table that the statement is about.
    fn apply_ddl(&mut self, table: &TableName, statement: Statement, session: &Session<'_>) -> Result<()> {
        let id = self.events.capture.track(table);
        let known = self.events.capture.schema(id).map(|schema| Schema::clone(schema));
        let was_gone = matches!(statement, Statement::Create { .. }) && self.log.position.gone.remove(table);
        match statement {
            Statement::Truncate(_) => {
                if self.events.capture.last_schema(table).is_none() && self.events.is_in_target(table) {
                    self.events.capture.allow_gap(id, "it was truncated before Canal has shown its columns")?;
                }
                self.events.capture.truncate(id);
                self.emit()?;
            }
            Statement::Create { if_missing: true, .. } if !was_gone => {}
            Statement::Create { creation: Creation::Columns(elements), .. }
                if let Some(schema) = created(table, &elements, session) =>
            {
                self.events.capture.regenerate(id, schema, Contents::Empty)?;
            }
            Statement::Alter { alterations: Some(alterations), renamed: None, .. }
                if let Some(Followed { schema, rewritten, .. }) =
                    known.and_then(|known| ddl::follow(&known, &alterations, session)) =>
            {
                let is_masked = self.events.masks_anew(id, &schema);
                match rewritten.as_deref().or(is_masked.then_some("a column has been given a name that is masked")) {
                    Some(cause) => self.events.capture.regenerate(id, schema, Contents::Unknown(cause))?,
                    None => self.events.capture.revise(id, schema),
                }
            }
            _ => self.events.capture.lose_track(id, "DDL has changed it"),
        }
        Ok(())
    }

    /// Remembers the tables that the statement drops or renames, if the target may still have their rows.
    fn note_gone(&mut self, statement: &Statement) {
        let mut gone = match statement {
            Statement::Drop(tables) => tables.clone(),
            Statement::DropDatabase(database) => {
                let all = self.events.capture.names().into_iter().chain(self.events.tables_in_target().cloned());
                all.filter(|table| table.database == *database).collect()
            }
            _ => Vec::new(),
        };
        for (from, to) in statement.moves() {
            gone.push(from.clone());
            gone.retain(|table| table != to);
            self.log.position.gone.remove(to);
        }
        gone.retain(|table| self.events.capture.find(table).is_some() || self.events.is_in_target(table));
        self.log.position.gone.extend(gone);
    }
}

/// The schema that a `CREATE TABLE` makes. Its key has the columns in the table's order, as Canal's rows will.
fn created(table: &TableName, elements: &[ddl::Alteration], session: &Session<'_>) -> Option<Schema> {
    let mut empty = Schema { name: table.clone(), ..Schema::default() };
    empty.traits.collation = values::collation();
    let mut schema = ddl::follow(&empty, elements, session)?.schema;
    schema.key.sort_by_key(|part| part.column);
    Some(schema)
}
