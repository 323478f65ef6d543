//! Reads a SQLite target back, for `check` and `verify`.

use super::connection::Sqlite;
use super::values::{from_cursor, push_cell, quoted, to_cursor, value};
use crate::api::{Inspector, KeyPage, TargetOptions, WriterProgress};
use crate::store::cells::key_page;
use crate::store::metadata::{MetadataStore, Presence};
use crate::store::names::check_name;
use crate::store::sql::{SqlAdapter, SqlStore};
use crate::util::files::check_writable;
use crate::util::text::join;
use rowtide_core::{Error, Fault, Key, Result, SOURCE_COLUMN, Schema, TableName};
use rusqlite::{Connection, OptionalExtension};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const PAGE_ROWS: usize = 5000;

/// Reads the file, and never creates it.
pub(super) struct SqliteInspector {
    path: PathBuf,
    options: TargetOptions,
    /// `None` until the file exists.
    adapter: Option<SqlAdapter<Sqlite>>,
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
    pub fn new(path: &Path, options: &TargetOptions) -> Self {
        Self { path: path.to_owned(), options: options.clone(), adapter: None }
    }

    /// Puts a question to the file. If that or our tables are missing, the answer is the empty default.
    fn ask<T: Default>(&mut self, question: impl FnOnce(&mut SqlAdapter<Sqlite>) -> Result<T>) -> Result<T> {
        if self.adapter.is_none() && self.path.exists() {
            self.adapter = Some(SqlAdapter::new(Sqlite::open(&self.path)?, &self.options));
        }
        let answer = self.adapter.as_mut().map_or(Ok(T::default()), question);
        answer.or_else(|error| if error.fault == Fault::Lost { Ok(T::default()) } else { Err(error) })
    }

    fn read<T: Default>(&mut self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.ask(|adapter| adapter.store.with_connection(work))
    }
}

impl Inspector for SqliteInspector {
    fn obstacles(&mut self) -> Result<Vec<Error>> {
        // Closing another handle to the file would drop the locks of this process's connections.
        let trial = if self.path.is_file() { self.path.with_added_extension("trial") } else { self.path.clone() };
        let is_read_only = self.read(|connection| connection.is_readonly("main"))?;
        let read_only =
            is_read_only.then(|| Error::setup(format!("cannot write {}", self.path.display())).fix("make it writable"));
        Ok(check_writable(&trial).err().into_iter().chain(read_only).collect())
    }

    fn stored_name(&self, Schema { name: table, .. }: &Schema) -> Result<String> {
        check_name(table, Sqlite::RESERVED_PREFIXES).map(|()| table.table.to_ascii_lowercase())
    }

    fn stored_tables(&mut self) -> Result<HashMap<String, Option<TableName>>> {
        let select = "SELECT lower(name) FROM sqlite_schema WHERE type IN ('table', 'view')";
        let names: Vec<String> =
            self.read(|connection| connection.prepare(select)?.query_map([], |row| row.get(0))?.collect())?;
        let present =
            self.ask(MetadataStore::records)?.into_iter().filter(|(_, presence)| *presence == Presence::Present);
        let ours = present.map(|(table, _)| (table.source.table.to_ascii_lowercase(), Some(table.source)));
        Ok(names.into_iter().map(|name| (name, None)).chain(ours).collect())
    }

    fn adoption_problems(&mut self, schema: &Schema) -> Result<Vec<Error>> {
        self.ask(|adapter| adapter.adoption_problems(schema))
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        self.ask(MetadataStore::writers)
    }

    fn schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>> {
        self.ask(|adapter| adapter.shown_schema(table))
    }

    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let names: Vec<_> = schema.key_columns().map(|column| format!("t.{} = ?", quoted(&column.name))).collect();
        let query = format!("{} WHERE {}", select(schema), names.join(" AND "));
        let rows = self.read(|connection| {
            let snapshot = connection.transaction()?;
            let mut select = snapshot.prepare_cached(&query)?;
            let row = |key: &Key| {
                let cells = key.cells().zip(schema.key_columns()).map(|(cell, column)| value(cell, column, true));
                select.query_row(rusqlite::params_from_iter(cells), |row| pack(row, schema)).optional()
            };
            keys.iter().map(row).collect::<rusqlite::Result<_>>().map(Some)
        })?;
        Ok(rows.unwrap_or_else(|| vec![None; keys.len()]))
    }

    fn keys(&mut self, schema: &Schema, after: Option<&Key>) -> Result<KeyPage> {
        let table = schema.of_key_alone();
        let names = join(table.columns.iter().map(|column| format!("t.{}", quoted(&column.name))), ", ");
        let bound =
            after.map_or("1".into(), |_| format!("({names}) > ({})", vec!["?"; table.columns.len()].join(", ")));
        let shard =
            schema.source.as_ref().map(|source| format!("AND t.{SOURCE_COLUMN} = '{}'", source.replace('\'', "''")));
        let query = format!(
            "{} WHERE {bound} {} ORDER BY {names} LIMIT {PAGE_ROWS}",
            select(&table),
            shard.unwrap_or_default()
        );
        self.read(|connection| {
            let mut select = connection.prepare_cached(&query)?;
            let mut rows = select.query(rusqlite::params_from_iter(after.into_iter().flat_map(from_cursor)))?;
            let mut keys = Vec::new();
            let mut next = None;
            while let Some(row) = rows.next()? {
                keys.push(Key(pack(row, &table)?));
                next = (keys.len() == PAGE_ROWS).then(|| to_cursor(row, table.columns.len()));
            }
            Ok(key_page(keys, schema, next))
        })
    }
}
