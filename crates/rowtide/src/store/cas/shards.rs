//! Keeps each shard's schema and floor in a record of its own.

use super::records::{from_text, to_text};
use super::{CasAdapter, CasStore, Kind, Record};
use crate::store::merge::{ShardMark, ShardStore, room_for};
use crate::store::metadata::TableRecord;
use crate::util::text::short_hash;
use rowtide_core::guard::{Meta, MetaKey, Store};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Result, Schema, TableName, Version};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

#[derive(Serialize, Deserialize)]
struct StoredShard {
    table: TableName,
    source: String,
    generation: Version,
    floor: Version,
    /// As in a message.
    schema: String,
}

impl StoredShard {
    fn mark(self) -> (String, ShardMark) {
        (self.source, ShardMark { generation: self.generation, floor: self.floor })
    }
}

/// The marks of all the table's shards, by their sources.
pub fn shards_of(store: &mut impl CasStore, table: &TableName) -> Result<HashMap<String, ShardMark>> {
    let all = store.list(Kind::Shard)?.into_iter().map(|text| from_text::<StoredShard>(&text));
    let all = all.collect::<Result<Vec<_>>>()?;
    Ok(all.into_iter().filter(|shard| shard.table == *table).map(StoredShard::mark).collect())
}

impl<S: CasStore> CasAdapter<S> {
    fn shard_id(&self, table: &TableName, source: &str) -> String {
        // An id's length is limited, and a name may have any characters.
        format!("{}/{}{}", self.store.stored_name(table), short_hash(source), short_hash(&format!("{source}/")))
    }

    fn load_shard(&mut self, table: &TableName, source: &str) -> Result<Option<(Record, Meta)>> {
        let Some(record) = self.store.load(Kind::Shard, &self.shard_id(table, source))? else { return Ok(None) };
        let StoredShard { schema, floor, .. } = from_text(&record.text)?;
        Ok(Some((record, Meta { schema: TableRecord::new(table.clone()).schema(&schema)?, floor })))
    }

    /// Removes the records of all the table's shards.
    pub(super) fn forget_shards(&mut self, table: &TableName) -> Result<()> {
        for source in shards_of(&mut self.store, table)?.into_keys() {
            while let Some((record, _)) = self.load_shard(table, &source)? {
                self.store.swap(Kind::Shard, &self.shard_id(table, &source), Some(&record), None)?;
            }
        }
        Ok(())
    }

    fn raise_shard(&mut self, to: &Meta) -> Result<(Meta, Meta)> {
        let table = &to.schema.name;
        let source = to.schema.source.as_deref().unwrap_or_default();
        loop {
            let (record, held) = self.load_shard(table, source)?.unzip();
            let shard = held.map_or(to.clone(), |held| held.raised_to(to));
            let merged = self.make_room(&shard.schema)?;
            let text = to_text(StoredShard {
                table: table.clone(),
                source: source.into(),
                generation: shard.schema.generation,
                floor: shard.floor,
                schema: schema_to_json(&shard.schema, false),
            });
            if record.as_ref().is_some_and(|record| record.text == text)
                || self.store.swap(Kind::Shard, &self.shard_id(table, source), record.as_ref(), Some(&text))?
            {
                return Ok((shard, merged));
            }
        }
    }

    /// Two writers may each make the next revision. Whoever loses starts from the other's.
    fn make_room(&mut self, shard: &Schema) -> Result<Meta> {
        loop {
            let held = self.meta(&MetaKey::whole(&shard.name))?;
            match (room_for(shard, held.as_ref())?, held) {
                (None, Some(held)) => return Ok(held),
                (wanted, held) => wanted.iter().try_for_each(|wanted| self.raise_from(held.as_ref(), wanted))?,
            }
        }
    }
}

impl<S: CasStore> ShardStore for CasAdapter<S> {
    fn shard(&mut self, merged: &Schema, source: &str) -> Result<Option<Meta>> {
        Ok(self.load_shard(&merged.name, source)?.map(|(_, meta)| meta))
    }

    fn shard_marks(&mut self, merged: &Schema, sources: &[&str]) -> Result<HashMap<String, ShardMark>> {
        let ids = Vec::from_iter(sources.iter().map(|source| self.shard_id(&merged.name, source)));
        self.store.load_all(Kind::Shard, &ids)?.iter().map(|text| from_text(text).map(StoredShard::mark)).collect()
    }

    fn raise_shards(&mut self, wanted: &[Meta]) -> Result<(Vec<Meta>, Meta)> {
        let (shards, mut tables): (Vec<_>, Vec<_>) =
            wanted.iter().map(|to| self.raise_shard(to)).collect::<Result<_>>()?;
        Ok((shards, tables.swap_remove(tables.len() - 1)))
    }

    fn remove_shard_below(&mut self, merged: &Schema, source: &str, floor: Version) -> Result<()> {
        self.settle(&merged.name, |store, metadata| store.remove_shard_below(metadata, source, floor))
    }
}
