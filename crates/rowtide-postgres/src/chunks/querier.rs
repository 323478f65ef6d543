//! The queries of filters and documents, in PostgreSQL's dialect and on a reader's connection.

use super::{ChunkReader, NO_SEARCH_PATH, find_operators, push_row};
use crate::cursor::Malformed;
use crate::{Connection, sql};
use rowtide_core::capture::Rows;
use rowtide_core::view::{Dialect, Querier, Reference};
use rowtide_core::{Cell, Column, Result, Schema, Span, TableName};

struct Postgres;

impl Dialect for Postgres {
    fn name(&self, name: &str) -> String {
        sql::name(name)
    }

    fn table(&self, schema: &Schema) -> String {
        sql::rows_of(schema)
    }

    fn text(&self, text: &str) -> String {
        sql::text(text)
    }

    fn selected(&self, column: &Column) -> String {
        sql::name(&column.name)
    }

    fn value(&self, cell: Cell<'_>, column: &Column) -> String {
        let mut value = Vec::new();
        sql::write_value(&mut value, cell, column);
        let value = String::from_utf8_lossy(&value);
        column.traits.collation.as_ref().map_or(value.to_string(), |collation| format!("({value} COLLATE {collation})"))
    }

    fn derived_table(&self, columns: &[String], rows: &[Vec<String>]) -> String {
        let rows = sql::list(rows.iter().map(|row| format!("({})", row.join(","))));
        format!("(VALUES {rows}) AS _rowtide({})", sql::list(columns))
    }
}

/// The SQL for the table's id, which is NULL if there is no such table.
fn table_id(table: &TableName) -> String {
    format!("to_regclass({})", sql::text(&sql::table(table)))
}

impl ChunkReader {
    /// After an error, the connection is dropped.
    fn with_connection<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let outcome = work(&mut self.server()?.connection);
        self.server.take_if(|_| outcome.is_err());
        outcome
    }
}

impl Querier for ChunkReader {
    fn dialect(&self) -> &'static dyn Dialect {
        &Postgres
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        self.with_connection(|connection| connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"))
    }

    fn end_snapshot(&mut self) -> Result<()> {
        self.with_connection(|connection| connection.execute("COMMIT"))
    }

    fn select(&mut self, query: &[u8], schema: &Schema, max_bytes: usize) -> Result<Rows> {
        let kinds = schema.columns.iter().map(|column| column.kind.as_postgres().cloned().ok_or(Malformed));
        let kinds = kinds.collect::<Result<Vec<_>, _>>()?;
        self.with_connection(|connection| {
            let has_search_path = find_operators(connection, schema)?;
            connection.select(query)?;
            let mut rows = Rows::default();
            while let Some(row) = connection.row()? {
                rows.cut_short = rows.bytes.len() > max_bytes;
                if !rows.cut_short {
                    rows.spans.push(Span::of(&mut rows.bytes, |out| push_row(out, row, &kinds))?);
                }
            }
            if has_search_path {
                connection.execute(NO_SEARCH_PATH)?;
            }
            Ok(rows)
        })
    }

    fn references(&mut self, table: &TableName) -> Result<Vec<Reference>> {
        let query = format!(
            "SELECT k.oid, nspname, relname, a.attname, b.attname FROM pg_constraint k \
             CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS p(child, parent, place) \
             JOIN pg_attribute a ON (a.attrelid, a.attnum) = (conrelid, child) \
             JOIN pg_attribute b ON (b.attrelid, b.attnum) = (confrelid, parent) \
             JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE contype = 'f' AND conrelid = {} ORDER BY k.oid, place",
            table_id(table)
        );
        let records = self.with_connection(|connection| connection.query(query))?;
        let keys = records.chunk_by(|a, b| a.text(0) == b.text(0)).map(|parts| Reference {
            parent: TableName::new(parts[0].text(1), parts[0].text(2)),
            columns: parts.iter().map(|part| (part.text(3), part.text(4))).collect(),
        });
        Ok(keys.collect())
    }

    /// A partition may have another replica identity than its table.
    fn logs_old_rows(&mut self, table: &TableName) -> Result<bool> {
        let query =
            format!("SELECT relreplident = 'f' AND relkind = 'r' FROM pg_class WHERE oid = {}", table_id(table));
        Ok(self.with_connection(|connection| connection.first(query))?.text(0) == "t")
    }
}
