//! SQLite's own SQL for what the shared layer does to tables.

use super::connection::explain;
use super::values::quoted;
use super::{adoption, tables};
use crate::store::metadata::{Presence, TableRecord};
use crate::store::sql::{HeldIndex, Remedy, SqlRow, SqlSession, TargetTable, table_records};
use rowtide_core::{Index, Result, Schema, TableName};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use std::path::Path;

/// The connection, as the shared SQL layer uses it. `path` is for errors.
pub(super) struct Session<'a> {
    pub connection: &'a Connection,
    pub path: &'a Path,
}

fn text(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    }
}

impl Session<'_> {
    /// See [`tables::convert_decimals`]. A record that cannot be read is left to whoever needs it.
    pub fn convert_decimals(&mut self) -> Result<()> {
        for record in table_records(self)? {
            if let Ok(Some(meta)) = record.meta() {
                self.run(|connection| tables::convert_decimals(connection, &record, &record.placed(&meta.schema)))?;
            }
        }
        Ok(())
    }

    fn run<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(self.connection).map_err(|error| explain(self.path, error))
    }
}

impl SqlSession for Session<'_> {
    fn query(&mut self, statement: &str) -> Result<Vec<SqlRow>> {
        self.run(|connection| {
            let mut statement = connection.prepare(statement)?;
            let columns = statement.column_count();
            statement.query_map([], |row| (0..columns).map(|place| row.get_ref(place).map(text)).collect())?.collect()
        })
    }

    fn quoted(&self, name: &str) -> String {
        quoted(name)
    }

    fn has_transactional_ddl(&self) -> bool {
        true
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        self.run(|connection| tables::exists(connection, name))
    }

    fn presence(&mut self, records: &[TableRecord]) -> Result<Vec<Presence>> {
        let presence = |record: &TableRecord| {
            let is_ours = tables::has_column(self.connection, &record.written().table, &record.version_column)?;
            Ok(if is_ours { Presence::Present } else { Presence::Missing })
        };
        self.run(|_| records.iter().map(presence).collect())
    }

    fn migrate(&mut self, record: &TableRecord, old: Option<&Schema>, new: &Schema) -> Result<()> {
        self.run(|connection| match old {
            None => tables::create(connection, new, &record.version_column),
            Some(old) => tables::migrate(connection, record, old, new),
        })
    }

    fn create_draft(&mut self, record: &TableRecord, old: &Schema, new: &Schema) -> Result<bool> {
        self.run(|connection| tables::create_draft(connection, record, old, new))
    }

    fn publish_draft(&mut self, record: &TableRecord, table: &TableName) -> Result<()> {
        // The draft has indexes of ours already.
        self.run(|connection| tables::replace(connection, &table.table, &record.draft().table, false))
    }

    /// A migration is committed with its record, or not at all.
    fn has_migrated(&mut self, _: &TableRecord, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn indexes(&mut self, schema: &Schema) -> Result<Vec<HeldIndex>> {
        self.run(|connection| tables::indexes(connection, &schema.name.table))
    }

    fn add_indexes(&mut self, schema: &Schema, indexes: &[&Index]) -> Result<()> {
        self.run(|connection| indexes.iter().try_for_each(|index| tables::add_index(connection, schema, index)))
    }

    fn describe(&mut self, schema: &Schema) -> Result<TargetTable> {
        self.run(|connection| adoption::describe(connection, schema))
    }

    fn advise(&self, schema: &Schema, remedy: Remedy<'_>) -> String {
        adoption::advise(schema, remedy)
    }
}
