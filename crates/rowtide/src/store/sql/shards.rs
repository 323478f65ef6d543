//! Keeps each shard's schema and floor in `_rowtide_shards`. That table is made when the first one comes.

use super::{Access, SqlAdapter, SqlRow, SqlSession, SqlStore, records, schemas};
use crate::store::merge::{ShardMark, ShardStore, room_for};
use crate::store::metadata::{FORMAT, TableRecord, check_format};
use crate::store::names::check_name;
use crate::util::text::join;
use rowtide_core::guard::{Meta, MetaKey};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Cell, Error, Key, MAX_SOURCE_LENGTH, Result, SOURCE_COLUMN, Schema, TableName, Version};
use std::collections::HashMap;

const TABLE: &str = "_rowtide_shards";

fn create(session: &mut dyn SqlSession) -> Result<()> {
    if session.has_table(TABLE)? {
        return Ok(());
    }
    let create = format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (table_id INT NOT NULL, source VARCHAR({MAX_SOURCE_LENGTH}) NOT NULL, \
         format INT NOT NULL, definition {} NOT NULL, generation BIGINT NOT NULL, floor BIGINT NOT NULL, \
         PRIMARY KEY (table_id, source)){}",
        session.long_text(),
        session.table_options()
    );
    session.query(&create).map(drop)
}

fn version(row: &SqlRow, column: usize) -> Version {
    row[column].as_deref().and_then(Version::parse).unwrap_or_default()
}

fn select(session: &mut dyn SqlSession, table: &TableRecord, source: Option<&str>) -> Result<Vec<Meta>> {
    let condition = source.map(|source| format!("AND source = {}", session.literal(source))).unwrap_or_default();
    let rows = session
        .query(&format!("SELECT format, definition, floor FROM {TABLE} WHERE table_id = {} {condition}", table.id))?;
    let meta = |row: &SqlRow| {
        check_format(version(row, 0).0 as u32)?;
        Ok(Meta { schema: table.schema(row[1].as_deref().unwrap_or_default())?, floor: version(row, 2) })
    };
    rows.iter().map(meta).collect()
}

/// `condition` follows that on the table.
pub(super) fn marks(
    session: &mut dyn SqlSession,
    table_id: u32,
    condition: &str,
) -> Result<HashMap<String, ShardMark>> {
    let rows = session
        .query(&format!("SELECT source, generation, floor FROM {TABLE} WHERE table_id = {table_id} {condition}"))?;
    let mark = |row: &SqlRow| {
        (row[0].clone().unwrap_or_default(), ShardMark { generation: version(row, 1), floor: version(row, 2) })
    };
    Ok(rows.iter().map(mark).collect())
}

/// Removes the records of all the table's shards, if it has any.
pub(super) fn forget(session: &mut dyn SqlSession, table: &TableRecord) -> Result<()> {
    if session.has_table(TABLE)? {
        session.query(&format!("DELETE FROM {TABLE} WHERE table_id = {}", table.id))?;
    }
    Ok(())
}

fn store(session: &mut dyn SqlSession, table: &TableRecord, shard: &Meta, is_new: bool) -> Result<()> {
    let id = table.id;
    let source = session.literal(shard.schema.source.as_deref().unwrap_or_default());
    let definition = session.literal(&schema_to_json(&shard.schema, false));
    let generation = shard.schema.generation;
    let floor = shard.floor;
    let statement = match is_new {
        true => format!("INSERT INTO {TABLE} VALUES ({id}, {source}, {FORMAT}, {definition}, {generation}, {floor})"),
        false => format!(
            "UPDATE {TABLE} SET definition = {definition}, generation = {generation}, floor = {floor} \
             WHERE table_id = {id} AND source = {source}"
        ),
    };
    session.query(&statement).map(drop)
}

/// Raises the shard's record, and has the table gain or lose the columns that this calls for.
fn raise(session: &mut dyn SqlSession, record: &mut TableRecord, to: &Meta) -> Result<(Meta, Meta)> {
    let held = select(session, record, to.schema.source.as_deref())?.pop();
    let shard = held.as_ref().map_or(to.clone(), |held| held.raised_to(to));
    let mut merged = record.meta()?;
    if let Some(wanted) = room_for(&shard.schema, merged.as_ref())? {
        merged = Some(schemas::raise(session, record, &wanted)?);
    }
    let mut merged = merged.ok_or_else(|| lost(&record.source))?;
    store(session, record, &shard, held.is_none())?;
    let columns = held.iter().flat_map(|held| &held.schema.columns).map(|column| column.name.clone());
    let mut unused = Vec::from_iter(columns.filter(|name| shard.schema.position(name).is_none()));
    if !unused.is_empty() {
        let all = select(session, record, None)?;
        unused.retain(|name| all.iter().all(|other| other.schema.position(name).is_none()));
    }
    if !unused.is_empty() {
        let narrower = Meta { schema: merged.schema.without_columns(&unused).into(), floor: Version::ZERO };
        merged = schemas::raise(session, record, &narrower)?;
    }
    Ok((shard, merged))
}

fn lost(table: &TableName) -> Error {
    Error::lost(format!("the target has lost {table}"))
}

impl<S: SqlStore> SqlAdapter<S> {
    fn merged_record(&self, merged: &Schema) -> Result<TableRecord> {
        self.record(&merged.name).cloned().ok_or_else(|| lost(&merged.name))
    }
}

impl<S: SqlStore> ShardStore for SqlAdapter<S> {
    fn shard(&mut self, merged: &Schema, source: &str) -> Result<Option<Meta>> {
        let record = self.merged_record(merged)?;
        Ok(self.store.session(Access::Read, |session| select(session, &record, Some(source)))?.pop())
    }

    fn shard_marks(&mut self, merged: &Schema, sources: &[&str]) -> Result<HashMap<String, ShardMark>> {
        let id = self.merged_record(merged)?.id;
        self.store.session(Access::Read, |session| {
            let sources = join(sources.iter().map(|source| session.literal(source)), ",");
            marks(session, id, &format!("AND source IN ({sources})"))
        })
    }

    fn raise_shard(&mut self, to: &Meta) -> Result<(Meta, Meta)> {
        let table = &to.schema.name;
        check_name(table, S::RESERVED_PREFIXES)?;
        if !self.has_shards_table {
            self.store.session(Access::Alter(&TableName::new("", TABLE)), create)?;
            self.has_shards_table = true;
        }
        let (record, raised) = self.store.session(Access::Alter(table), |session| {
            let mut record = match schemas::recover(session, table)? {
                Some(record) => record,
                None => schemas::register(session, &to.schema.merged_into(None)?, &self.version_column, self.adopts)?,
            };
            raise(session, &mut record, to).map(|raised| (record, raised))
        })?;
        self.remember(MetaKey::whole(table), record);
        Ok(raised)
    }

    fn remove_shard_below(&mut self, merged: &Schema, source: &str, floor: Version) -> Result<()> {
        let record = self.merged_record(merged)?;
        // A tombstone's key begins so, unless it is long enough to be hashed. Those stay, and do no harm.
        let start = Key::from_iter([Cell::Text(source.as_bytes())]).identity();
        self.store.session(Access::Write, |session| {
            let table = session.written_table(&record);
            let version = session.quoted(&record.version_column);
            let is_of_shard = format!("{} = {}", session.quoted(SOURCE_COLUMN), session.literal(source));
            session.query(&format!("DELETE FROM {table} WHERE {is_of_shard} AND {version} < {floor}"))?;
            let [low, high] = [&start, &[&start[..], &[0xff]].concat()].map(|bytes| session.bytes_literal(bytes));
            records::remove_tombstones(
                session,
                &record,
                &format!("AND version < {floor} AND row_key BETWEEN {low} AND {high}"),
            )
        })
    }
}
