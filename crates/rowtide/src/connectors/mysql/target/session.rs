//! MySQL's own SQL for what the shared layer does to tables.

use super::place::{Place, record_name};
use super::{TargetServer, adoption, drafts, metadata, tables};
use crate::store::metadata::{Presence, TableRecord, age_comment};
use crate::store::sql::{HeldIndex, Remedy, SqlRow, SqlSession, TargetTable};
use rowtide_core::{Index, Result, Schema, TableName};
use rowtide_mysql::{Connection, Record, sql};

/// A connection, as the shared SQL layer uses it.
pub(super) struct Session<'a> {
    pub connection: &'a mut Connection,
    pub target: &'a TargetServer,
}

impl Session<'_> {
    fn exists(&mut self, place: &Place) -> Result<bool> {
        Ok(!self.query(&format!("SELECT 1 FROM information_schema.TABLES WHERE {}", place.condition()))?.is_empty())
    }
}

impl SqlSession for Session<'_> {
    fn query(&mut self, statement: &str) -> Result<Vec<SqlRow>> {
        Ok(self.connection.query(statement)?.iter().map(Record::texts).collect())
    }

    fn quoted(&self, name: &str) -> String {
        sql::name(name)
    }

    fn literal(&self, text: &str) -> String {
        sql::string(text)
    }

    fn has_transactional_ddl(&self) -> bool {
        false
    }

    fn table_options(&self) -> &'static str {
        " ENGINE = InnoDB ROW_FORMAT = DYNAMIC COLLATE = utf8mb4_bin"
    }

    fn on_conflict(&self, _: &str, columns: &[&str]) -> String {
        format!("ON DUPLICATE KEY UPDATE {}", sql::list(columns.iter().map(|name| format!("{name} = VALUES({name})"))))
    }

    fn stored_name(&self, schema: &Schema) -> String {
        record_name(&schema.name.table)
    }

    fn written_table(&self, record: &TableRecord) -> String {
        Place::written(record).to_string()
    }

    fn record_condition(&self, table: &TableName) -> String {
        format!("name = {}", sql::string(&record_name(&table.table)))
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        self.exists(&Place::at_home(name))
    }

    fn is_taken(&mut self, schema: &Schema) -> Result<bool> {
        self.exists(&Place::of(schema))
    }

    fn presence(&mut self, records: &[TableRecord]) -> Result<Vec<Presence>> {
        metadata::presence(self.connection, self.target, records)
    }

    fn migrate(&mut self, record: &TableRecord, old: Option<&Schema>, new: &Schema) -> Result<()> {
        tables::migrate(self.connection, &self.target.dialect, record, old, new)
            .map_err(|error| error.context(format!("cannot give {} its schema", new.name.table)))
    }

    fn create_draft(&mut self, record: &TableRecord, old: &Schema, new: &Schema) -> Result<bool> {
        drafts::create(self.connection, &self.target.dialect, record, old, new)
            .map_err(|error| error.context(format!("cannot give {} its schema", new.name.table)))
    }

    fn publish_draft(&mut self, record: &TableRecord, table: &TableName) -> Result<()> {
        let place = Place::shown(&TableRecord { source: table.clone(), ..record.clone() });
        let is_taken = self.exists(&place)?;
        drafts::publish(self.connection, record, &place, is_taken)
    }

    fn has_migrated(&mut self, record: &TableRecord, schema: &Schema) -> Result<bool> {
        let comment = self.connection.first(format!(
            "SELECT COLUMN_COMMENT FROM information_schema.COLUMNS WHERE {} AND COLUMN_NAME = {}",
            Place::of(schema).condition(),
            sql::string(&record.version_column)
        ))?;
        Ok(comment.text(0) == age_comment(schema))
    }

    fn indexes(&mut self, schema: &Schema) -> Result<Vec<HeldIndex>> {
        Ok(tables::indexes(self.connection, &Place::of(schema))?.into_values().collect())
    }

    fn add_indexes(&mut self, schema: &Schema, indexes: &[&Index]) -> Result<()> {
        tables::add_indexes(self.connection, schema, indexes)
    }

    fn describe(&mut self, schema: &Schema) -> Result<TargetTable> {
        adoption::describe(self.connection, self.target, schema)
    }

    fn advise(&self, schema: &Schema, remedy: Remedy<'_>) -> String {
        adoption::advise(self.target, schema, remedy)
    }
}
