//! PostgreSQL's own SQL for what the shared layer does to tables.

use super::{adoption, drafts, metadata, names, tables};
use crate::store::metadata::{Presence, TableRecord};
use crate::store::sql::{HeldIndex, Remedy, SqlRow, SqlSession, TargetTable};
use rowtide_core::{Index, Result, Schema, TableName};
use rowtide_net::Record;
use rowtide_postgres::{Connection, sql};

/// A connection, as the shared SQL layer uses it.
pub(super) struct Session<'a>(pub &'a mut Connection);

impl SqlSession for Session<'_> {
    fn query(&mut self, statement: &str) -> Result<Vec<SqlRow>> {
        Ok(self.0.query(statement)?.iter().map(Record::texts).collect())
    }

    fn quoted(&self, name: &str) -> String {
        sql::name(&names::column(name))
    }

    fn has_transactional_ddl(&self) -> bool {
        true
    }

    fn long_text(&self) -> &'static str {
        "text"
    }

    fn stored_name(&self, schema: &Schema) -> String {
        names::table(schema)
    }

    /// It is quoted already, unless it is one of our own.
    fn written_table(&self, record: &TableRecord) -> String {
        record.written_name()
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!("'\\x{}'", hex::encode(bytes))
    }

    /// A name alone does not tell whether the table keeps its schema.
    fn record_condition(&self, table: &TableName) -> String {
        format!("source_database = {} AND source_table = {}", sql::text(&table.database), sql::text(&table.table))
    }

    fn has_table(&mut self, stored_name: &str) -> Result<bool> {
        Ok(self.0.first(format!("SELECT to_regclass({})", sql::text(stored_name)))?.bytes(0).is_some())
    }

    fn presence(&mut self, records: &[TableRecord]) -> Result<Vec<Presence>> {
        metadata::presence(self.0, records)
    }

    fn migrate(&mut self, record: &TableRecord, old: Option<&Schema>, new: &Schema) -> Result<()> {
        tables::migrate(self.0, record, old, new)
            .map_err(|error| error.context(format!("cannot give {} its schema", record.source.table)))
    }

    fn create_draft(&mut self, record: &TableRecord, old: &Schema, new: &Schema) -> Result<bool> {
        let draft = TableRecord { is_draft: true, ..record.clone() };
        match drafts::create(self.0, record, old)? {
            true => self.migrate(&draft, Some(old), new).map(|()| true),
            false => Ok(false),
        }
    }

    fn publish_draft(&mut self, record: &TableRecord, _: &TableName) -> Result<()> {
        drafts::publish(self.0, record)
    }

    /// No schema is ever pending here.
    fn has_migrated(&mut self, _: &TableRecord, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn indexes(&mut self, schema: &Schema) -> Result<Vec<HeldIndex>> {
        tables::indexes(self.0, schema)
    }

    fn add_indexes(&mut self, schema: &Schema, indexes: &[&Index]) -> Result<()> {
        indexes.iter().try_for_each(|index| tables::add_index(self.0, schema, index))
    }

    fn describe(&mut self, schema: &Schema) -> Result<TargetTable> {
        adoption::describe(self.0, schema)
    }

    fn advise(&self, schema: &Schema, remedy: Remedy<'_>) -> String {
        adoption::advise(schema, remedy)
    }
}
