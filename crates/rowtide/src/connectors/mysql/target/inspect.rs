//! Reads a MySQL target back, for `check` and `verify`.

use super::super::MySqlUrl;
use super::super::access::{connect_to_host, try_writing};
use super::place::{MAX_NAME_LENGTH, Place};
use super::{MySqlStore, PRIVILEGES, TargetServer, fit, from_postgres, refusals};
use crate::api::{Inspector, KeyPage, WriterProgress};
use crate::store::cells::key_page;
use crate::store::metadata::MetadataStore;
use crate::store::names::check_name;
use crate::store::sql::{SqlAdapter, SqlStore, unless_missing};
use rowtide_core::capture::{Found, KeyRange, Rows, Task};
use rowtide_core::{Error, Key, Result, Row, SOURCE_COLUMN, Schema, TableName, Version};
use rowtide_mysql::{ChunkReader, Connection, Server, SharedReading, catalog, sql};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

const PAGE_ROWS: usize = 5000;

/// Reads the target's tables with the chunk reader that snapshots use.
pub(super) struct MySqlInspector {
    adapter: SqlAdapter<MySqlStore>,
    /// Has no database in use, since that may be missing.
    connection: Connection,
    /// The connections for the catalog and for rows, made when first needed.
    reading: Option<(Server, ChunkReader)>,
    /// The last table that was read, as the target has it, with the source's columns.
    table: Option<Arc<Schema>>,
    /// The generation and the revision that it was read for.
    age: (Version, u32),
}

impl MySqlInspector {
    pub fn new(adapter: SqlAdapter<MySqlStore>, connection: Connection) -> Self {
        Self { adapter, connection, reading: None, table: None, age: Default::default() }
    }

    /// Only a table in another database than the URL's is named with that.
    fn shown_name(&self, name: TableName) -> String {
        let home = self.adapter.store.target.stored_name(&Place::at_home("")).database;
        if name.database == home { name.table } else { sql::table(&name) }
    }

    /// The table as the target has it, and a reader for it.
    fn open(&mut self, schema: &Schema) -> Result<(Arc<Schema>, &mut ChunkReader)> {
        let TargetServer { url, .. } = &*self.adapter.store.target;
        let (server, reader) = match &mut self.reading {
            Some(reading) => reading,
            none => {
                let server = Server::connect(&connect_to_host(url)?.0, &url.login)?;
                let reader = ChunkReader::new(&server, SharedReading::default());
                none.insert((server, reader))
            }
        };
        let name = self.adapter.store.target.stored_name(&Place::of(schema));
        if let Some(table) = self.table.clone().filter(|table| table.name == name && self.age == schema.age()) {
            return Ok((table, reader));
        }
        let held = catalog::describe(server, std::slice::from_ref(&name))?
            .remove(&name)
            .map(|table| table.schema)
            .unwrap_or_default();
        let column = |ours: &rowtide_core::Column| {
            held.position(&ours.name).map(|place| held.columns[place].clone()).ok_or_else(|| {
                Error::stop(format!("the target's {} has no column {}", name.table, ours.name))
                    .fix("if its schema has just changed, run again")
                    .fix("drop the table in the target, to have it copied again")
            })
        };
        let columns = schema.columns.iter().map(column).collect::<Result<_>>()?;
        self.age = schema.age();
        Ok((
            self.table.insert(Arc::new(Schema { name, columns, key: schema.key.clone(), ..Schema::default() })).clone(),
            reader,
        ))
    }
}

impl Inspector for MySqlInspector {
    fn obstacles(&mut self) -> Result<Vec<Error>> {
        let tried = try_writing(&mut self.connection, &self.adapter.store.target.url, PRIVILEGES);
        Ok(tried.err().map(|error| error.context("the target")).into_iter().collect())
    }

    fn stored_name(&self, schema: &Schema) -> Result<String> {
        let name = self.adapter.store.target.stored_name(&Place::of(schema));
        if let Some(long) =
            [&name.database, &name.table].into_iter().find(|name| name.chars().count() > MAX_NAME_LENGTH)
        {
            return Err(Error::setup(format!("the name {long} is too long for a table of the target"))
                .fix("shorten it with --rename-table"));
        }
        check_name(&schema.name, MySqlStore::RESERVED_PREFIXES).and(Place::of(schema).check(&schema.name))?;
        Ok(self.shown_name(name))
    }

    fn stored_tables(&mut self) -> Result<HashMap<String, Option<TableName>>> {
        let tables = self.connection.query("SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES")?;
        let ours = unless_missing(self.adapter.own_records())?;
        let target = &self.adapter.store.target;
        let mut owners: HashMap<_, _> =
            ours.into_iter().map(|record| (target.stored_name(&Place::shown(&record)), record.source)).collect();
        let names = tables.iter().map(|table| TableName::new(table.text(0), table.text(1)));
        Ok(names.map(|name| (self.shown_name(name.clone()), owners.remove(&name))).collect())
    }

    fn creation_problems(&mut self, schemas: &[&Schema]) -> Result<Vec<Error>> {
        let url = &self.adapter.store.target.url;
        let databases = BTreeSet::from_iter(schemas.iter().filter_map(|schema| Place::of(schema).database));
        let urls = databases.into_iter().map(|database| MySqlUrl { database: Some(database), ..url.clone() });
        let problems = urls.filter_map(|url| try_writing(&mut self.connection, &url, PRIVILEGES).err());
        Ok(problems.map(|error| error.context("the target")).collect())
    }

    fn adoption_problems(&mut self, schema: &Schema) -> Result<Vec<Error>> {
        self.adapter.adoption_problems(schema)
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        unless_missing(self.adapter.writers())
    }

    fn schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>> {
        unless_missing(self.adapter.shown_schema(table))
    }

    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let (table, reader) = self.open(schema)?;
        if !schema.is_postgres() {
            return reader.rows_of(&table, keys);
        }
        let rows = reader
            .rows_of(&table, &Vec::from_iter(keys.iter().map(|key| from_postgres::held_key(schema, &table, key))))?;
        Ok(rows.into_iter().map(|row| Some(from_postgres::source_row(schema, Row(&row?)))).collect())
    }

    fn keys(&mut self, schema: &Schema, after: Option<&Key>) -> Result<KeyPage> {
        let (table, reader) = self.open(schema)?;
        let task = Task::Range { range: KeyRange { after: after.cloned(), through: None }, rows: PAGE_ROWS };
        let is_of_shard = schema.source.as_ref().map(|source| format!("{SOURCE_COLUMN} = {}", sql::string(source)));
        let listed = table.of_key_alone().with_view(|view| view.predicate = is_of_shard);
        let Found::Rows(Rows { bytes, spans, cut_short }) = reader.read_now(&listed, &task)? else {
            return Ok(KeyPage::default());
        };
        let keys: Vec<_> = spans.iter().map(|span| Key(span.row(&bytes).0.to_vec())).collect();
        let next = keys.last().filter(|_| cut_short).cloned();
        let alone = schema.of_key_alone();
        Ok(key_page(keys.iter().map(|key| Key(from_postgres::source_row(&alone, key.cells()))).collect(), schema, next))
    }

    fn refusals(&mut self, tables: &[Schema]) -> Result<Vec<Error>> {
        let ours: HashSet<_> = unless_missing(self.adapter.own_tables())?.into_iter().collect();
        let filled: Vec<_> = tables.iter().filter(|schema| ours.contains(&schema.name)).collect();
        let clashes = unless_missing(
            self.adapter.store.with(|connection, target| refusals::unique_indexes(connection, target, &filled)),
        )?;
        Ok(tables.iter().filter_map(fit::obstacle).chain(clashes).collect())
    }
}
