//! What Canal's rows and statements mean for the selected tables.

use super::protocol::{Column, Header, RowChange};
use super::{Stream, values};
use jiff::tz::TimeZone;
use rowtide_core::capture::GapPolicy;
use rowtide_core::capture::{Contents, TableId};
use rowtide_core::{ColumnType, Ddl, Error, Result, Schema, Span, TableName};
use rowtide_mysql::Dialect;
use rowtide_mysql::ddl::{self, Creation, Followed, Session, Statement};

const STRICT_SQL_MODE: u64 = 1 << 22;

fn partial_rows(name: &TableName) -> Error {
    Error::stop(format!("Canal gives only part of a row of {name}, and cannot read the rest"))
        .fix("set binlog_row_image=FULL on its source")
}

impl Stream<'_> {
    pub(super) fn take_rows(&mut self, header: &Header, change: &RowChange) -> Result<()> {
        let name = TableName::new(&header.database, &header.table);
        let images = || change.rows.iter().flat_map(|row| [&row.before, &row.after]).filter(|image| !image.is_empty());
        let Some(first) = images().next().filter(|_| self.session.settings.filter.selects(&name)) else {
            return Ok(());
        };
        if !images().all(|image| image.iter().map(|column| column.index).eq(0..first.len() as u32)) {
            return Err(partial_rows(&name));
        }
        self.gone.remove(&name);
        let id = self.bind(&name, first)?;
        let Some(schema) = self.capture.schema(id).cloned() else { return Ok(()) };
        let zone = self.zone_for(&schema)?;
        self.capture.expect_rows(id);
        self.emit();
        for row in &change.rows {
            let mut image = |columns: &[Column]| {
                (!columns.is_empty())
                    .then(|| Span::of(self.capture.images(), |out| values::push_row(out, columns, &schema, &zone)))
                    .transpose()
            };
            let (before, after) = (image(&row.before)?, image(&row.after)?);
            self.capture.change(id, before, after, true);
        }
        Ok(())
    }

    /// Each row names its columns and their types, and that has the last word on the table's schema.
    fn bind(&mut self, name: &TableName, columns: &[Column]) -> Result<TableId> {
        let (id, given) = (self.capture.track(name), values::schema_of(name, columns)?);
        match self.capture.schema(id) {
            Some(known) if known.same_shape(&given) => {}
            // Taking that for a dropped column would drop it in the target.
            Some(known)
                if given.columns.len() < known.columns.len() && self.session.settings.gaps != GapPolicy::Accept =>
            {
                return Err(partial_rows(name)
                    .fix("if columns were dropped and Canal filters DDL out, run once with --accept-gap"));
            }
            _ => self.capture.regenerate(
                id,
                given,
                Contents::Unknown("its schema has changed in a way that Canal does not spell out"),
            )?,
        }
        Ok(id)
    }

    fn zone_for(&self, schema: &Schema) -> Result<TimeZone> {
        match (&self.url.zone, schema.columns.iter().find(|column| matches!(column.kind, ColumnType::Timestamp(_)))) {
            (Some(zone), _) => Ok(zone.clone()),
            (None, None) => Ok(TimeZone::UTC),
            (None, Some(column)) => Err(Error::setup(format!(
                "{}.{} is a TIMESTAMP, which Canal prints in a zone that it does not name",
                schema.name, column.name
            ))
            .fix("add the zone of Canal's process to the URL, like ?timezone=UTC or ?timezone=Asia/Shanghai")),
        }
    }

    pub(super) fn follow_statement(&mut self, header: &Header, change: &RowChange) -> Result<()> {
        let is_selected = self.session.settings.filter.selects(&TableName::new(&header.database, &header.table));
        if change.is_write() && is_selected && !change.sql.is_empty() && self.session.settings.gaps != GapPolicy::Accept
        {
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
            let settings = self.session.settings;
            settings.shape.note_statement(&mut self.capture, &settings.filter, &statement)?;
            self.note_gone(&statement);
        }
        let Some((table, kind)) =
            statement.subject().filter(|(table, _)| change.is_ddl && self.session.settings.filter.selects(table))
        else {
            return Ok(());
        };
        let id = self.capture.track(&table);
        let known = self.capture.schema(id).map(|schema| Schema::clone(schema));
        let was_gone = matches!(statement, Statement::Create { .. }) && self.gone.remove(&table);
        match statement {
            Statement::Truncate(_) => {
                if self.capture.last_schema(&table).is_none() && self.is_in_target(&table) {
                    self.capture.allow_gap(id, "it was truncated before Canal has shown its columns")?;
                }
                self.capture.truncate(id);
                self.emit();
            }
            Statement::Create { if_missing: true, .. } if !was_gone => {}
            Statement::Create { creation: Creation::Columns(elements), .. }
                if let Some(schema) = created(&table, &elements, &session) =>
            {
                self.capture.regenerate(id, schema, Contents::Empty)?;
            }
            Statement::Alter { alterations: Some(alterations), renamed: None, .. }
                if let Some(Followed { schema, rewritten, .. }) =
                    known.and_then(|known| ddl::follow(&known, &alterations, &session)) =>
            {
                let masks_anew = |old: &std::sync::Arc<Schema>| self.session.settings.shape.masks_anew(old, &schema);
                match rewritten || self.capture.schema(id).is_some_and(masks_anew) {
                    true => {
                        self.capture.regenerate(id, schema, Contents::Unknown("an ALTER TABLE has changed its rows"))?
                    }
                    false => self.capture.revise(id, schema),
                }
            }
            _ => self.capture.lose_track(id, "DDL has changed it"),
        }
        if self.session.settings.format.relays_ddl() {
            self.capture.relay(&table, Ddl { kind, text: ddl::without_secrets(&change.sql, &session) });
        }
        Ok(())
    }

    fn is_in_target(&self, table: &TableName) -> bool {
        self.session.target.generations.contains_key(&self.session.settings.shape.name_of(table))
    }

    /// Only the tables whose rows the target may keep matter.
    fn note_gone(&mut self, statement: &Statement) {
        let mut gone = match statement {
            Statement::Drop(tables) => tables.clone(),
            Statement::DropDatabase(database) => {
                let all = self.capture.names().into_iter().chain(self.session.target.generations.keys().cloned());
                all.filter(|table| table.database == *database).collect()
            }
            _ => Vec::new(),
        };
        for (from, to) in statement.moves() {
            gone.push(from.clone());
            gone.retain(|table| table != to);
            self.gone.remove(to);
        }
        gone.retain(|table| self.capture.find(table).is_some() || self.is_in_target(table));
        self.gone.extend(gone);
    }
}

/// As Canal will describe it: with the key's columns in the table's order.
fn created(table: &TableName, elements: &[ddl::Alteration], session: &Session<'_>) -> Option<Schema> {
    let mut empty = Schema { name: table.clone(), ..Schema::default() };
    empty.traits.collation = values::collation();
    let mut schema = ddl::follow(&empty, elements, session)?.schema;
    schema.key.sort_by_key(|part| part.column);
    Some(schema)
}
