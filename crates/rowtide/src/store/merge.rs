//! Lets any store take the shards of merged tables.
//!
//! The store keeps the merged table as it does any other, with no floor. Beside it, each shard has a record with its
//! schema and floor. As in a store without transactions, a sweep raises the shard's floor and then removes, and a writer
//! writes and then reads the floor.

use super::names::collision;
use rowtide_core::guard::{Entry, Folded, Meta, MetaKey, Store, Transactional, Written};
use rowtide_core::{Error, Index, Projection, Result, Row, Schema, Scope, TableName, Version};
use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

/// Their definitions go into one statement.
const SHARDS_AT_ONCE: usize = 100;

/// How far a shard has come in the target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShardMark {
    /// The generation of its schema.
    pub generation: Version,
    /// None of its rows below this version may stay.
    pub floor: Version,
}

/// What a store needs beside [`Store`], whose calls are only ever about whole tables.
pub trait ShardStore: Store {
    /// The shard's record, if it has one. `merged` is its table's schema.
    fn shard(&mut self, merged: &Schema, source: &str) -> Result<Option<Meta>>;

    /// The marks of those of these shards that have a record, by their sources.
    fn shard_marks(&mut self, merged: &Schema, sources: &[&str]) -> Result<HashMap<String, ShardMark>>;

    /// Makes room for some shards in their one merged table, and then raises their records. Gives those, and the table's
    /// metadata.
    fn raise_shards(&mut self, wanted: &[Meta]) -> Result<(Vec<Meta>, Meta)>;

    /// Removes the shard's rows and tombstones below `floor`.
    fn remove_shard_below(&mut self, merged: &Schema, source: &str, floor: Version) -> Result<()>;
}

/// The metadata that the merged table needs for the shard, if `held` has not got it.
pub fn room_for(shard: &Schema, held: Option<&Meta>) -> Result<Option<Meta>> {
    let held = held.map(|held| &*held.schema);
    if let Some(other) = held.filter(|held| !held.is_merged()) {
        return Err(collision(&shard.name, &other.name, &shard.name.table));
    }
    let next = shard.merged_into(held)?;
    let is_new = held.is_none_or(|held| held.age() != next.age());
    Ok(is_new.then(|| Meta { schema: Arc::new(next), floor: Version::ZERO }))
}

/// A [`Store`] for both whole tables and shards.
pub struct Merging<S> {
    store: S,
    /// Each merged table's metadata as last read. It has been read since that of any shard that the guard knows.
    tables: HashMap<TableName, Meta>,
    /// Each shard's metadata as this writer last raised it, until a write has shown that it may have moved.
    raised: HashMap<MetaKey, Meta>,
    /// The indexes that this writer has given each merged table, with the age that it had then.
    indexes: HashMap<TableName, ((Version, u32), Vec<Index>)>,
}

impl<S: ShardStore> Merging<S> {
    /// It touches nothing yet.
    pub fn new(store: S) -> Self {
        Self { store, tables: HashMap::new(), raised: HashMap::new(), indexes: HashMap::new() }
    }

    /// `None` if there is no such table, or it is being altered.
    fn read_table(&mut self, table: &TableName) -> Result<Option<Meta>> {
        let held = self.store.meta(&MetaKey::whole(table))?.filter(|held| held.schema.is_merged());
        match &held {
            Some(held) => self.tables.insert(table.clone(), held.clone()),
            None => self.tables.remove(table),
        };
        Ok(held)
    }

    fn table(&mut self, table: &TableName) -> Result<Meta> {
        let held = self.tables.get(table).cloned().map_or_else(|| self.read_table(table), |held| Ok(Some(held)))?;
        held.ok_or_else(|| Error::retry(format!("the target's {} is being altered", table.table)))
    }

    /// The shards are all of one table.
    fn raise_shards(&mut self, wanted: &[Meta]) -> Result<()> {
        let (shards, merged) = self.store.raise_shards(wanted)?;
        self.raised.extend(shards.into_iter().map(|shard| (shard.key(), shard)));
        self.tables.insert(merged.schema.name.clone(), merged);
        Ok(())
    }

    /// The same holds for these.
    fn write_shards(&mut self, shards: &[Folded<'_>]) -> Result<Written> {
        let name = &shards[0].meta.schema.name;
        let Some(merged) = self.tables.get(name).cloned() else { return Ok(Written::Outdated) };
        let mut entries = Vec::with_capacity(shards.iter().map(|shard| shard.entries.len()).sum());
        for shard in shards {
            let projection = Projection::new(&shard.meta.schema, &merged.schema);
            entries.extend(shard.entries.iter().map(|entry| Entry {
                key: entry.key.clone(),
                row: entry.row.as_deref().map(|row| match projection.keeps_rows() {
                    true => Cow::Borrowed(row),
                    false => Cow::Owned(projection.apply(Row(row))),
                }),
                ..*entry
            }));
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        // Only the guard can tell which shard a refusal is about.
        let of_some_shard =
            |error: Error| if error.table().is_some() { Error { scope: Scope::SomeTable, ..error } } else { error };
        let written = self.store.write(&[Folded { meta: merged.clone(), entries, late: 0 }]).map_err(of_some_shard)?;
        if written == Written::Outdated || !S::IS_FENCED {
            let age_now = self.read_table(name)?.map(|now| now.schema.age());
            if written == Written::Outdated || age_now != Some(merged.schema.age()) {
                return Ok(Written::Outdated);
            }
        }
        let sources = Vec::from_iter(shards.iter().filter_map(|shard| shard.meta.schema.source.as_deref()));
        let marks = self.store.shard_marks(&merged.schema, &sources)?;
        let holds = |(shard, source): (&Folded<'_>, &&str)| {
            marks.get(*source).is_some_and(|now| {
                now.generation == shard.meta.schema.generation
                    && shard.entries.iter().all(|entry| entry.version >= now.floor)
            })
        };
        Ok(if shards.iter().zip(&sources).all(holds) { written } else { Written::Outdated })
    }
}

impl<S: ShardStore + Transactional> Transactional for Merging<S> {
    fn begin(&mut self) -> Result<()> {
        self.store.begin()
    }

    fn commit(&mut self) -> Result<()> {
        self.store.commit()
    }

    fn roll_back(&mut self) {
        self.store.roll_back();
    }
}

impl<S: ShardStore> Store for Merging<S> {
    const IS_FENCED: bool = S::IS_FENCED;

    fn meta(&mut self, key: &MetaKey) -> Result<Option<Meta>> {
        let Some(source) = &key.source else { return self.store.meta(key) };
        if let Some(raised) = self.raised.get(key).filter(|_| self.tables.contains_key(&key.table)) {
            return Ok(Some(raised.clone()));
        }
        let known = self
            .tables
            .get(&key.table)
            .cloned()
            .map_or_else(|| self.read_table(&key.table), |known| Ok(Some(known)))?;
        let Some(merged) = known else { return Ok(None) };
        let Some(shard) = self.store.shard(&merged.schema, source)? else { return Ok(None) };
        // The table had its columns before it had its record.
        let has_room = |merged: &Meta| room_for(&shard.schema, Some(merged)).is_ok_and(|wanted| wanted.is_none());
        Ok((has_room(&merged) || self.read_table(&key.table)?.is_some()).then_some(shard))
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        if to.schema.source.is_none() {
            return self.store.raise(to);
        }
        let key = to.key();
        let has_reached = |held: &&Meta| held.schema.age() >= to.schema.age() && held.floor >= to.floor;
        if let Some(held) = self.raised.get(&key).filter(has_reached).filter(|_| self.tables.contains_key(&key.table)) {
            return Ok(held.clone());
        }
        self.raise_shards(std::slice::from_ref(to))?;
        Ok(self.raised[&key].clone())
    }

    fn raise_small(&mut self, to: &Meta) -> Result<Meta> {
        if to.schema.source.is_none() { self.store.raise_small(to) } else { self.raise(to) }
    }

    /// If one is refused, each is tried by itself later, which shows the culprit.
    fn expect_shards(&mut self, wanted: &[Meta]) {
        for some in wanted.chunk_by(|a, b| a.schema.name == b.schema.name).flat_map(|some| some.chunks(SHARDS_AT_ONCE))
        {
            if some.len() > 1 && self.raise_shards(some).is_err() {
                some.iter().for_each(|meta| _ = self.raised.remove(&meta.key()));
            }
        }
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        fn merged_name<'a>(table: &'a Folded<'_>) -> Option<&'a TableName> {
            table.meta.schema.source.as_ref().map(|_| &table.meta.schema.name)
        }
        let mut stale = 0;
        for some in tables.chunk_by(|a, b| merged_name(a) == merged_name(b)) {
            match if merged_name(&some[0]).is_some() { self.write_shards(some) } else { self.store.write(some) }? {
                Written::Done { stale: more } => stale += more,
                Written::Outdated => {
                    self.raised.clear();
                    return Ok(Written::Outdated);
                }
            }
        }
        Ok(Written::Done { stale })
    }

    fn remove_below(&mut self, key: &MetaKey, floor: Version) -> Result<()> {
        let Some(source) = &key.source else { return self.store.remove_below(key, floor) };
        let merged = self.table(&key.table)?;
        self.store.remove_shard_below(&merged.schema, source, floor)
    }

    /// For a shard, `add_indexes` does this too.
    fn complete(&mut self, meta: &Meta) -> Result<()> {
        if meta.schema.source.is_none() { self.store.complete(meta) } else { Ok(()) }
    }

    fn add_indexes(&mut self, meta: &Meta, indexes: &[Index]) -> Result<()> {
        if meta.schema.source.is_none() {
            return self.store.add_indexes(meta, indexes);
        }
        let name = &meta.schema.name;
        let merged = self.table(name)?;
        let wanted = (merged.schema.age(), meta.schema.indexes_in(indexes, &merged.schema));
        if self.indexes.get(name) != Some(&wanted) {
            self.store.complete(&merged)?;
            self.store.add_indexes(&merged, &wanted.1)?;
            self.indexes.insert(name.clone(), wanted);
        }
        Ok(())
    }
}
