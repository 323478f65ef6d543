use super::values::{push_cell, quoted, value};
use super::{BUSY_TIMEOUT, RESERVED, Sqlite, adoption, explain};
use crate::preflight::check_writable;
use crate::stores::books::{MetadataStore, WriterProgress, check_name};
use crate::stores::inspect::is_possible;
use crate::stores::{Inspector, KeyPage};
use rowtide_core::guard::Store;
use rowtide_core::{Error, Fault, Key, Result, Schema, TableName};
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

const PAGE_ROWS: usize = 5000;

pub(super) struct SqliteInspector {
    pub path: PathBuf,
    pub version_column: String,
    pub store: Option<Sqlite>,
}

fn pack(row: &rusqlite::Row<'_>, schema: &Schema) -> rusqlite::Result<Vec<u8>> {
    let mut packed = Vec::new();
    for (place, column) in schema.columns.iter().enumerate() {
        push_cell(&mut packed, row.get_ref(place)?, column, schema.is_key(place));
    }
    Ok(packed)
}

fn select(schema: &Schema) -> String {
    let names: Vec<_> = schema.columns.iter().map(|column| format!("t.{}", quoted(&column.name))).collect();
    format!("SELECT {} FROM {} t", names.join(", "), quoted(&schema.name.table))
}

impl SqliteInspector {
    /// Where there is no file, or none of our tables, there is nothing.
    fn ask<T: Default>(&mut self, question: impl FnOnce(&mut Sqlite) -> Result<T>) -> Result<T> {
        if self.store.is_none() && self.path.exists() {
            let connection = Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)
                .and_then(|connection| connection.busy_timeout(BUSY_TIMEOUT).map(|()| connection))
                .map_err(|error| explain(&self.path, error.into()))?;
            self.store = Some(Sqlite::new(connection, &self.path, false, &self.version_column)?);
        }
        let answer = self.store.as_mut().map_or(Ok(T::default()), question);
        answer.or_else(|error| if error.fault == Fault::Lost { Ok(T::default()) } else { Err(error) })
    }
}

impl Inspector for SqliteInspector {
    fn obstacles(&mut self) -> Result<Vec<Error>> {
        // Closing another handle to the file would drop the locks of this process's connections.
        let trial = if self.path.is_file() { self.path.with_added_extension("trial") } else { self.path.clone() };
        let is_read_only = self.ask(|store| store.with_connection(|connection| Ok(connection.is_readonly("main")?)))?;
        let read_only =
            is_read_only.then(|| Error::setup(format!("cannot write {}", self.path.display())).fix("make it writable"));
        Ok(check_writable(&trial).err().into_iter().chain(read_only).collect())
    }

    fn place_of(&self, table: &TableName) -> Result<String> {
        check_name(table, &RESERVED).map(|()| table.table.to_ascii_lowercase())
    }

    fn places(&mut self) -> Result<HashMap<String, Option<TableName>>> {
        let names: Vec<String> = self.ask(|store| {
            store.with_connection(|connection| {
                Ok(connection
                    .prepare("SELECT lower(name) FROM sqlite_schema WHERE type IN ('table', 'view')")?
                    .query_map([], |row| row.get(0))?
                    .collect::<rusqlite::Result<_>>()?)
            })
        })?;
        let ours =
            self.ask(MetadataStore::records)?.into_iter().filter(|(_, exists)| *exists).map(|(table, _)| table.source);
        Ok(names
            .into_iter()
            .map(|name| (name, None))
            .chain(ours.map(|table| (table.table.to_ascii_lowercase(), Some(table))))
            .collect())
    }

    fn adoption_problems(&mut self, schema: &Schema) -> Result<Vec<Error>> {
        self.ask(|store| {
            store.with_connection(|connection| Ok(adoption::problems(connection, schema, &store.version_column)?))
        })
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        self.ask(MetadataStore::writers)
    }

    fn schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>> {
        Ok(self.ask(|store| store.meta(table))?.map(|meta| meta.schema))
    }

    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let names: Vec<_> = schema.key_columns().map(|column| format!("t.{} = ?", quoted(&column.name))).collect();
        let query = format!("{} WHERE {}", select(schema), names.join(" AND "));
        let rows = self.ask(|store| {
            store.with_connection(|connection| {
                let snapshot = connection.transaction()?;
                let mut select = snapshot.prepare_cached(&query)?;
                let row = |key: &Key| {
                    let cells = key.cells().zip(schema.key_columns()).map(|(cell, column)| value(cell, column, true));
                    select.query_row(rusqlite::params_from_iter(cells), |row| pack(row, schema)).optional()
                };
                Ok(Some(keys.iter().map(row).collect::<rusqlite::Result<_>>()?))
            })
        })?;
        Ok(rows.unwrap_or_else(|| vec![None; keys.len()]))
    }

    fn scan(&mut self, schema: &Schema, each: &mut dyn FnMut(KeyPage) -> Result<()>) -> Result<()> {
        let table = schema.of_key_alone();
        self.ask(|store| {
            store.with_connection(|connection| {
                let mut select = connection.prepare(&select(&table))?;
                let mut keys = select.query_map([], |row| pack(row, &table).map(Key))?.peekable();
                while keys.peek().is_some() {
                    let page = keys.by_ref().take(PAGE_ROWS).collect::<rusqlite::Result<_>>()?;
                    each(KeyPage::sorted_out(page, |key| is_possible(key, schema)))?;
                }
                Ok(())
            })
        })
    }
}
