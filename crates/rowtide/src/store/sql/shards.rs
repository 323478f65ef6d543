//! Keeps each shard's schema and floor in `_rowtide_shards`. That table is made when the first one comes.

use super::{Access, SqlAdapter, SqlRow, SqlSession, SqlStore, records, schemas};
use crate::store::merge::{ShardMark, ShardStore, room_for};
use crate::store::metadata::{FORMAT, TableRecord, check_format};
use crate::store::names::check_name;
use crate::util::text::join;
use rowtide_core::guard::{Meta, MetaKey};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Cell, Error, Key, MAX_SOURCE_LENGTH, Result, SOURCE_COLUMN, Schema, TableName, Version};
use std::collections::{BTreeMap, HashMap};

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

fn source_of(shard: &Schema) -> &str {
    shard.source.as_deref().unwrap_or_default()
}

fn is_among<'a>(session: &dyn SqlSession, sources: impl Iterator<Item = &'a str>) -> String {
    format!("AND source IN ({})", join(sources.map(|source| session.literal(source)), ","))
}

/// `condition` follows that on the table.
fn select(session: &mut dyn SqlSession, table: &TableRecord, condition: &str) -> Result<Vec<Meta>> {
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

fn store(session: &mut dyn SqlSession, table: &TableRecord, shards: &[&Meta]) -> Result<()> {
    let row = |Meta { schema, floor }: &&Meta| {
        let source = session.literal(source_of(schema));
        let definition = session.literal(&schema_to_json(schema, false));
        format!("({}, {source}, {FORMAT}, {definition}, {}, {floor})", table.id, schema.generation)
    };
    let replacing = session.on_conflict("table_id, source", &["definition", "generation", "floor"]);
    session.query(&format!("INSERT INTO {TABLE} VALUES {} {replacing}", join(shards.iter().map(row), ","))).map(drop)
}

/// Raises the shards' records, and has the table gain or lose the columns that this calls for.
fn raise(session: &mut dyn SqlSession, record: &mut TableRecord, wanted: &[Meta]) -> Result<(Vec<Meta>, Meta)> {
    let condition = is_among(session, wanted.iter().map(|meta| source_of(&meta.schema)));
    let held = BTreeMap::from_iter(select(session, record, &condition)?.into_iter().map(|meta| (meta.key(), meta)));
    let mut shards = held.clone();
    for to in wanted {
        shards.entry(to.key()).and_modify(|shard| *shard = shard.raised_to(to)).or_insert_with(|| to.clone());
    }
    let mut merged = record.meta()?;
    let first_age = merged.as_ref().map(|merged| merged.schema.age());
    for shard in shards.values() {
        // A column that is the shard's alone begins anew. The snapshot that follows any such change fills it.
        if let Some(table) = merged.as_ref().filter(|table| shard.schema.check_key_against(&table.schema).is_ok()) {
            merged = Some(drop_unused(session, record, table, shard.schema.misfits_in(&table.schema), Some(shard))?);
        }
        if let Some(wider) = room_for(&shard.schema, merged.as_ref())? {
            merged = Some(schemas::raise(session, record, &wider)?);
        }
    }
    let mut merged = merged.ok_or_else(|| lost(&record.source))?;
    // Only the table's own age can show that it was restored from before a shard's snapshot.
    let begins_anew =
        |shard: &Meta| held.get(&shard.key()).is_none_or(|held| held.schema.generation < shard.schema.generation);
    if first_age == Some(merged.schema.age()) && shards.values().any(begins_anew) {
        merged = revise(session, record, &merged, &[])?;
    }
    let mark = |meta: &Meta| (meta.schema.age(), meta.floor);
    let moved = Vec::from_iter(shards.values().filter(|shard| held.get(&shard.key()).map(mark) != Some(mark(shard))));
    if !moved.is_empty() {
        store(session, record, &moved)?;
    }
    let mut lost_columns = Vec::new();
    for (key, earlier) in held.iter().filter(|(key, earlier)| shards[key].schema.age() != earlier.schema.age()) {
        let names = earlier.schema.columns.iter().map(|column| column.name.clone());
        lost_columns.extend(names.filter(|name| shards[key].schema.position(name).is_none()));
    }
    Ok((shards.into_values().collect(), drop_unused(session, record, &merged, lost_columns, None)?))
}

/// Drops those of the columns that no shard has, unless it is the one that is `ignored`.
fn drop_unused(
    session: &mut dyn SqlSession,
    record: &mut TableRecord,
    merged: &Meta,
    mut names: Vec<String>,
    ignored: Option<&Meta>,
) -> Result<Meta> {
    if !names.is_empty() {
        let mut others = select(session, record, "")?;
        others.retain(|other| ignored.is_none_or(|ignored| ignored.schema.source != other.schema.source));
        names.retain(|name| others.iter().all(|other| other.schema.position(name).is_none()));
    }
    if names.is_empty() { Ok(merged.clone()) } else { revise(session, record, merged, &names) }
}

/// Gives the table its next revision, which lacks the `dropped` columns.
fn revise(session: &mut dyn SqlSession, record: &mut TableRecord, merged: &Meta, dropped: &[String]) -> Result<Meta> {
    schemas::raise(
        session,
        record,
        &Meta { schema: merged.schema.without_columns(dropped).into(), floor: Version::ZERO },
    )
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
        Ok(self
            .store
            .session(Access::Read, |session| {
                let condition = is_among(session, [source].into_iter());
                select(session, &record, &condition)
            })?
            .pop())
    }

    fn shard_marks(&mut self, merged: &Schema, sources: &[&str]) -> Result<HashMap<String, ShardMark>> {
        let id = self.merged_record(merged)?.id;
        self.store.session(Access::Read, |session| {
            let condition = is_among(session, sources.iter().copied());
            marks(session, id, &condition)
        })
    }

    fn raise_shards(&mut self, wanted: &[Meta]) -> Result<(Vec<Meta>, Meta)> {
        let first = &wanted[0].schema;
        let table = &first.name;
        check_name(table, S::RESERVED_PREFIXES)?;
        if !self.has_shards_table {
            self.store.session(Access::Alter(&TableName::new("", TABLE)), create)?;
            self.has_shards_table = true;
        }
        let (record, raised) = self.store.session(Access::Alter(table), |session| {
            let mut record = match schemas::recover(session, table)? {
                Some(record) => record,
                None => schemas::register(session, &first.merged_into(None)?, &self.version_column, self.adopts)?,
            };
            raise(session, &mut record, wanted).map(|raised| (record, raised))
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
