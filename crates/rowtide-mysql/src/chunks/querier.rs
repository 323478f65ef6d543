//! The queries of filters and documents, in MySQL's dialect and on a reader's connection.

use super::{ChunkReader, text_row};
use crate::client::Next;
use crate::sql;
use rowtide_core::capture::Rows;
use rowtide_core::view::{Dialect, Querier, Reference};
use rowtide_core::{Cell, Column, ColumnType, Error, Result, Schema, Span, TableName};

pub(super) struct MySql;

impl Dialect for MySql {
    fn name(&self, name: &str) -> String {
        sql::name(name)
    }

    fn table(&self, schema: &Schema) -> String {
        sql::table(&schema.name)
    }

    fn text(&self, text: &str) -> String {
        sql::string(text)
    }

    fn selected(&self, column: &Column) -> String {
        match column.kind {
            // As text, a FLOAT has only six digits, and a DOUBLE(M,D) only D decimals.
            ColumnType::Float | ColumnType::Double => format!("CAST({} AS DOUBLE)", sql::name(&column.name)),
            _ => sql::name(&column.name),
        }
    }

    fn value(&self, cell: Cell<'_>, column: &Column) -> String {
        if let Cell::Bytes(bytes) = cell {
            return format!("x'{}'", hex::encode(bytes));
        }
        let mut literal = Vec::new();
        sql::write_value(&mut literal, cell, &column.kind);
        let literal = String::from_utf8_lossy(&literal);
        match (&column.kind, column.kind.collation()) {
            (_, Some(collation)) => {
                format!("(CONVERT({literal} USING {}) COLLATE {})", collation.charset(), collation.name())
            }
            (kind @ (ColumnType::Uuid | ColumnType::Inet4 | ColumnType::Inet6), _) => {
                format!("CAST({literal} AS {kind})")
            }
            _ => literal.into_owned(),
        }
    }

    fn derived_table(&self, columns: &[String], rows: &[Vec<String>]) -> String {
        let select = |row: &Vec<String>| {
            format!("SELECT {}", sql::list(row.iter().zip(columns).map(|(value, name)| format!("{value} AS {name}"))))
        };
        format!("({}) AS _rowtide", Vec::from_iter(rows.iter().map(select)).join(" UNION ALL "))
    }
}

impl ChunkReader {
    /// After an error, the connection is dropped.
    pub(super) fn with_server<T>(&mut self, work: impl FnOnce(&mut crate::Server) -> Result<T>) -> Result<T> {
        let mut server = self.server()?;
        let outcome = work(&mut server)?;
        self.server = Some(server);
        Ok(outcome)
    }
}

impl Querier for ChunkReader {
    fn dialect(&self) -> &'static dyn Dialect {
        &MySql
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        let begin = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY";
        self.with_server(|server| server.connection.execute(begin))
    }

    fn end_snapshot(&mut self) -> Result<()> {
        self.with_server(|server| server.connection.execute("COMMIT"))
    }

    fn select(&mut self, query: &[u8], schema: &Schema, max_bytes: usize) -> Result<Rows> {
        self.with_server(|server| {
            let charsets = server.charsets_of(schema)?;
            let columns = || schema.columns.iter().map(|column| &column.kind).zip(&charsets);
            let connection = &mut server.connection;
            let mut rows = Rows::default();
            connection.select(query)?;
            while let Next::Row(row) = connection.row()? {
                rows.cut_short = rows.bytes.len() > max_bytes;
                if !rows.cut_short {
                    rows.spans.push(Span::of(&mut rows.bytes, |out| text_row::push_row(out, row, columns()))?);
                }
                connection.release();
            }
            Ok(rows)
        })
    }

    fn references(&mut self, table: &TableName) -> Result<Vec<Reference>> {
        let query = format!(
            "SELECT CONSTRAINT_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, COLUMN_NAME, REFERENCED_COLUMN_NAME \
             FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} \
             AND REFERENCED_TABLE_NAME IS NOT NULL ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION",
            sql::string(&table.database),
            sql::string(&table.table)
        );
        let records = self.with_server(|server| server.connection.query(query))?;
        let keys = records.chunk_by(|a, b| a.text(0) == b.text(0)).map(|parts| Reference {
            parent: TableName::new(parts[0].text(1), parts[0].text(2)),
            columns: parts.iter().map(|part| (part.text(3), part.text(4))).collect(),
        });
        Ok(keys.collect())
    }

    fn check_comparable(&mut self, table: &TableName, column: &Column) -> Result<()> {
        if !matches!(column.kind, ColumnType::Float | ColumnType::Double) {
            return Ok(());
        }
        let query = format!(
            "SELECT NUMERIC_SCALE FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {} AND COLUMN_NAME = {}",
            sql::string(&table.database),
            sql::string(&table.table),
            sql::string(&column.name)
        );
        match self.with_server(|server| server.connection.first(query))?.bytes(0) {
            None => Ok(()),
            Some(_) => Err(Error::setup(format!(
                "--where on {table}: {} is a float with a fixed number of decimals, which the server compares only roughly",
                column.name
            ))
            .fix("make it a DECIMAL, or filter by a stored generated column that is one")),
        }
    }

    fn logs_old_rows(&mut self, _: &TableName) -> Result<bool> {
        let image = self.with_server(|server| server.variable("binlog_row_image"))?;
        Ok(image.is_none_or(|image| image.starts_with("FULL")))
    }
}
