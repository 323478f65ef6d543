//! Reads a PostgreSQL target back, for `check` and `verify`.

use super::super::access;
use super::layout::{Layout, queue};
use super::{PostgresStore, names, tables, values};
use crate::api::{Inspector, JsonForm, KeyPage, WriterProgress};
use crate::store::cells::key_page;
use crate::store::metadata::{MetadataStore, TableRecord};
use crate::store::names::check_name;
use crate::store::sql::{SqlAdapter, SqlStore, unless_missing};
use rowtide_core::{Cell, Error, Key, Result, Row, SOURCE_COLUMN, Schema, TableName};
use rowtide_net::Record;
use rowtide_postgres::{Connection, sql};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

const PAGE_ROWS: usize = 5000;

pub(super) struct PostgresInspector(pub SqlAdapter<PostgresStore>);

/// The cells of these columns, which are the first fields of the record.
fn packed(record: &Record, schema: &Schema, places: &[usize]) -> Vec<u8> {
    let mut row = Vec::new();
    for (index, place) in places.iter().enumerate() {
        values::push_decoded(&mut row, record.bytes(index), &schema.columns[*place].kind, schema.is_key(*place));
    }
    row
}

impl PostgresInspector {
    fn reading<T>(&mut self, schema: &Schema, read: impl FnOnce(&mut Connection, &Layout) -> Result<T>) -> Result<T> {
        if self.0.record(&schema.name).is_none() {
            self.0.shown_schema(&schema.name)?;
        }
        let lost = || Error::lost(format!("the target has lost {}", schema.name));
        let record = TableRecord { is_draft: false, ..self.0.record(&schema.name).ok_or_else(lost)?.clone() };
        self.0.store.with(|connection, _| {
            let layout = Layout::read(connection, &record, &Arc::new(schema.clone()))?;
            read(connection, &layout)
        })
    }
}

impl Inspector for PostgresInspector {
    fn obstacles(&mut self) -> Result<Vec<Error>> {
        let tried = access::check_writable(&self.0.store.target.url);
        Ok(tried.err().map(|error| error.context("the target")).into_iter().collect())
    }

    fn stored_name(&self, schema: &Schema) -> Result<String> {
        check_name(&schema.name, PostgresStore::RESERVED_PREFIXES).map(|()| names::table(schema))
    }

    fn stored_tables(&mut self) -> Result<HashMap<String, Option<TableName>>> {
        let all = "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname !~ '^pg_'";
        let tables = unless_missing(self.0.store.with(|connection, _| connection.query(all)))?;
        let ours = unless_missing(self.0.own_records())?;
        let mut owners = HashMap::<_, _>::from_iter(ours.into_iter().map(|record| (record.name, record.source)));
        let names = tables.iter().map(|row| sql::table(&TableName::new(row.text(0), row.text(1))));
        Ok(names.map(|name| (name.clone(), owners.remove(&name))).collect())
    }

    fn creation_problems(&mut self, schemas: &[&Schema]) -> Result<Vec<Error>> {
        let wanted = BTreeSet::from_iter(schemas.iter().map(|schema| sql::text(&names::place(schema).database)));
        let query = format!(
            "SELECT wanted, oid IS NULL FROM unnest(ARRAY[{}]::text[]) wanted LEFT JOIN pg_namespace ON nspname = wanted \
             WHERE wanted <> 'public' AND NOT coalesce(has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE'), \
             has_database_privilege(current_database(), 'CREATE'))",
            sql::list(wanted)
        );
        let role = sql::name(&self.0.store.target.url.login.user);
        let problem = |row: &Record| {
            let name = sql::name(&row.text(0));
            Error::setup(format!("the target: {role} may not create tables in the schema {name}")).fix(
                match &*row.text(1) {
                    "t" => format!("CREATE SCHEMA {name} AUTHORIZATION {role};"),
                    _ => format!("GRANT ALL ON SCHEMA {name} TO {role};"),
                },
            )
        };
        Ok(unless_missing(self.0.store.with(|connection, _| connection.query(query)))?.iter().map(problem).collect())
    }

    fn adoption_problems(&mut self, schema: &Schema) -> Result<Vec<Error>> {
        self.0.adoption_problems(schema)
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        unless_missing(self.0.writers())
    }

    fn schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>> {
        unless_missing(self.0.shown_schema(table))
    }

    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let all = Vec::from_iter(0..schema.columns.len());
        let outcomes = self.reading(schema, |connection, layout| {
            let key = layout.key();
            let statement = format!(
                "SELECT found.*, u.v FROM {}, LATERAL (SELECT {} FROM ONLY {} AS t WHERE {} LIMIT 1) AS found",
                layout.unnest(&key),
                sql::list(layout.columns.iter().map(|column| format!("t.{}", column.name))),
                layout.table,
                layout.has_key()
            );
            queue(connection, &statement, &layout.arrays(&key, keys.iter().map(Key::cells).zip(0..)));
            connection.run_queued()
        })?;
        let mut rows = vec![None; keys.len()];
        for record in outcomes.iter().flat_map(|outcome| &outcome.rows) {
            let row = packed(record, schema, &all);
            // The server also finds another spelling of a key, such as 1.00 for 1.0.
            let is_meant = |place: &usize| {
                keys.get(*place).is_some_and(|key| key.identity() == schema.key_of(Row(&row)).identity())
            };
            record.number(all.len()).filter(is_meant).into_iter().for_each(|place| rows[place] = Some(row.clone()));
        }
        Ok(rows)
    }

    fn keys(&mut self, schema: &Schema, after: Option<&Key>) -> Result<KeyPage> {
        let places = Vec::from_iter(schema.key.iter().map(|part| part.column));
        let records = self.reading(schema, |connection, layout| {
            let literal = |(cell, place): (Cell<'_>, &usize)| {
                format!("{}::{}", sql::text(&String::from_utf8_lossy(cell.identity())), layout.columns[*place].cast)
            };
            let names = layout.names(&places);
            let rest = after.map_or("true".into(), |key| {
                format!("({names}) > ({})", sql::list(key.cells().zip(&places).map(literal)))
            });
            let shard = schema.source.as_ref().map(|source| format!("AND {SOURCE_COLUMN} = {}", sql::text(source)));
            connection.query(format!(
                "SELECT {names} FROM ONLY {} WHERE {rest} {} ORDER BY {names} LIMIT {PAGE_ROWS}",
                layout.table,
                shard.unwrap_or_default()
            ))
        })?;
        let as_text = |record: &Record| Key::from_iter(record.0.iter().flatten().map(|text| Cell::Text(text)));
        let next = records.get(PAGE_ROWS - 1).map(as_text);
        Ok(key_page(records.iter().map(|record| Key(packed(record, schema, &places))).collect(), schema, next))
    }

    fn refusals(&mut self, tables: &[Schema]) -> Result<Vec<Error>> {
        let query = "SELECT name, indexrelid::regclass FROM _rowtide_tables JOIN pg_index ON indrelid = to_regclass(name) \
            WHERE (indisunique OR indisexclusion) AND NOT indisprimary";
        let indexes = unless_missing(self.0.store.with(|connection, _| connection.query(query)))?;
        let clash = |found: &Record| {
            let table = found.text(0);
            let index = found.text(1);
            let schema = tables.iter().find(|schema| names::table(schema) == table)?;
            let error =
                Error::stop(format!("the target's {table} has the unique index {index}, in which rows can clash"));
            Some(error.fix("drop it there, and make it again without UNIQUE").of_one_table().in_table(&schema.name))
        };
        Ok(tables.iter().filter_map(tables::obstacle).chain(indexes.iter().filter_map(clash)).collect())
    }

    fn json_form(&self) -> JsonForm {
        JsonForm::Parsed
    }
}
