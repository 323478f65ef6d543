//! The guard's store, over one that has no transactions and keeps each row under its columns' names.
//!
//! What is known of a table is one record, its metadata, which moves by compare-and-swap. A new schema goes into the
//! metadata first, and older rows are written again afterwards. Whoever writes rows reads the metadata again when done,
//! and starts over if it has moved. So each row is either seen by the rewriting, or mended by its writer.

mod page;
mod records;
mod shards;

pub use page::PageSize;
pub use records::{Kind, Layout, Record, TableMetadata};
pub use shards::shards_of;

use super::merge::ShardMark;
use super::metadata::{MetadataStore, Presence, TableRecord, check_owner, check_succession};
use crate::api::{GroupReceipts, Sink, TargetContext, WriterProgress};
use records::{from_text, parse, print, to_text};
use rowtide_core::guard::{Entry, Folded, Meta, MetaKey, Migration, Store, Written};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Error, Fault, Receipts, Result, Schema, TableName, Version};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::sync::Arc;

/// The metadata of one of this store's tables.
pub type MetadataOf<S> = TableMetadata<<S as CasStore>::PhysicalLayout>;

/// One writer's way to a store that can compare and swap one record, and write a row only under a higher version.
///
/// Every call is idempotent, and durable when it returns. One that finds its table missing fails with `Fault::Lost`.
pub trait CasStore: Send + 'static {
    /// How the store keeps the rows of one schema. It is stored as JSON, so its field names never change.
    type PhysicalLayout: Clone + Send + Sync + Serialize + DeserializeOwned;

    /// The record as it is now.
    fn load(&mut self, kind: Kind, id: &str) -> Result<Option<Record>>;

    /// The text of those of these records that are there, as they are now.
    fn load_all(&mut self, kind: Kind, ids: &[String]) -> Result<Vec<String>>;

    /// Replaces the record, or with no text, removes it. False if it is no longer `old`.
    fn swap(&mut self, kind: Kind, id: &str, old: Option<&Record>, text: Option<&str>) -> Result<bool>;

    /// The text of each record of this kind.
    fn list(&mut self, kind: Kind) -> Result<Vec<String>>;

    /// The name under which the store has the table.
    fn stored_name(&self, table: &TableName) -> String;

    /// Whether each of the tables is there.
    fn which_exist(&mut self, tables: &[MetadataOf<Self>]) -> Result<Vec<bool>>;

    /// Makes room for rows of this schema. The result may never get into the metadata.
    fn prepare(&mut self, held: Option<&MetadataOf<Self>>, schema: &Schema) -> Result<Self::PhysicalLayout>;

    /// Applies each entry unless its key has a higher version, and counts those that it knows to have lost.
    fn put(&mut self, metadata: &MetadataOf<Self>, entries: &[Entry<'_>]) -> Result<u64>;

    /// Brings the rows above the floor to the current layout, each under its own version.
    fn rewrite(&mut self, metadata: &MetadataOf<Self>) -> Result<()>;

    /// Removes the rows and tombstones below the floor.
    fn remove_below_floor(&mut self, metadata: &MetadataOf<Self>) -> Result<()>;

    /// The same for one shard of a merged table, with its own floor.
    fn remove_shard_below(&mut self, metadata: &MetadataOf<Self>, source: &str, floor: Version) -> Result<()>;

    /// Has readers see all that was written to these tables.
    fn make_visible(&mut self, tables: &[MetadataOf<Self>]) -> Result<()>;
}

/// Gives each writer, and the account of their writes, a store of its own.
pub fn sink<S: CasStore>(new_store: impl Fn() -> S, context: &TargetContext<'_>) -> Sink {
    let adapter = || CasAdapter::new(new_store());
    super::sink((0..context.options.writers).map(|_| adapter()), adapter(), context)
}

type Shared<S> = Arc<MetadataOf<S>>;

/// Makes a [`Store`] and a [`MetadataStore`] of a [`CasStore`].
pub struct CasAdapter<S: CasStore> {
    /// The connector's part.
    pub store: S,
    /// Each table's metadata as last read, with the text that it was read from.
    known: HashMap<TableName, (String, Shared<S>)>,
}

impl<S: CasStore> CasAdapter<S> {
    /// It connects to nothing yet.
    pub fn new(store: S) -> Self {
        Self { store, known: HashMap::new() }
    }

    fn read(&mut self, table: &TableName) -> Result<Option<(Record, Shared<S>)>> {
        let Some(record) = self.store.load(Kind::Table, &self.store.stored_name(table))? else { return Ok(None) };
        if self.known.get(table).is_none_or(|(text, _)| *text != record.text) {
            let metadata: MetadataOf<S> = parse(&record.text)?;
            check_owner(metadata.name(), table)?;
            self.known.insert(table.clone(), (record.text.clone(), Arc::new(metadata)));
        }
        Ok(Some((record, self.known[table].1.clone())))
    }

    /// The table's metadata as it is now. Fails with `Fault::Lost` if it has none.
    pub fn metadata(&mut self, table: &TableName) -> Result<Shared<S>> {
        self.read(table)?
            .map(|(_, metadata)| metadata)
            .ok_or_else(|| Error::lost(format!("the target has lost {table}")))
    }

    /// Each table that is recorded and still there.
    pub fn own_tables(&mut self) -> Result<Vec<TableName>> {
        let present = self.records()?.into_iter().filter(|(_, presence)| *presence == Presence::Present);
        Ok(present.map(|(table, _)| table.source).collect())
    }

    fn all(&mut self) -> Result<Vec<MetadataOf<S>>> {
        self.store.list(Kind::Table)?.iter().map(|text| parse(text)).collect()
    }

    /// Does the work again until the metadata has stood still throughout.
    pub fn settle(&mut self, table: &TableName, work: impl Fn(&mut S, &MetadataOf<S>) -> Result<()>) -> Result<()> {
        let mut metadata = self.metadata(table)?;
        loop {
            let outcome = work(&mut self.store, &metadata);
            let now = self.metadata(table)?;
            if Arc::ptr_eq(&now, &metadata) {
                return outcome;
            }
            metadata = now;
        }
    }

    /// Moves the table from the metadata `from` to `to`, unless another writer has moved it first.
    fn raise_from(&mut self, from: Option<&Meta>, to: &Meta) -> Result<()> {
        let table = &to.schema.name;
        let (record, held) = self.read(table)?.unzip();
        let mark = |meta: &Meta| (meta.schema.age(), meta.floor);
        if held.as_ref().map(|held| mark(&held.meta())) != from.map(mark) {
            return Ok(());
        }
        let text = match self.raised(held.as_deref(), to.clone()) {
            // Another process has got further, and cleared away what was made here.
            Err(error)
                if error.fault == Fault::Lost
                    && self.read(table)?.map(|(now, _)| now.text) != record.as_ref().map(|then| then.text.clone()) =>
            {
                return Ok(());
            }
            raised => print(&raised?),
        };
        if self.store.swap(Kind::Table, &self.store.stored_name(table), record.as_ref(), Some(&text))? && held.is_none()
        {
            self.settle(table, S::rewrite)?;
        }
        Ok(())
    }

    fn raised(&mut self, held: Option<&MetadataOf<S>>, to: Meta) -> Result<MetadataOf<S>> {
        let Meta { schema, mut floor } = to;
        if let Some(held) = held.filter(|held| held.current.schema.age() == schema.age()) {
            return Ok(TableMetadata { floor, ..held.clone() });
        }
        // All rows with the other key are older than the generation that has this one. If it is rebuilt, its sweep takes them.
        if !schema.traits.rebuilds && held.is_some_and(|held| Migration::between(&held.current.schema, &schema).empties)
        {
            floor = floor.max(schema.generation);
        }
        let mut earlier: Vec<_> = held.iter().flat_map(|held| held.layouts()).cloned().collect();
        let swept = earlier.iter().map(|old| old.schema.generation).filter(|generation| *generation <= floor).max();
        earlier.retain(|old| Some(old.schema.generation) >= swept);
        Ok(TableMetadata { floor, current: Layout { physical: self.store.prepare(held, &schema)?, schema }, earlier })
    }
}

impl<S: CasStore> Store for CasAdapter<S> {
    const IS_FENCED: bool = false;

    fn meta(&mut self, key: &MetaKey) -> Result<Option<Meta>> {
        Ok(self.read(&key.table)?.map(|(_, metadata)| metadata.meta()))
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        loop {
            let held = self.meta(&to.key())?;
            held.iter().try_for_each(|held| check_succession(&held.schema, &to.schema))?;
            let raised = held.as_ref().map_or(to.clone(), |held| held.raised_to(to));
            if held.as_ref().is_some_and(|held| (held.schema.age(), held.floor) == (raised.schema.age(), raised.floor))
            {
                return Ok(raised);
            }
            self.raise_from(held.as_ref(), &raised)?;
        }
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        let mut stale = 0;
        for Folded { meta, entries, .. } in tables {
            let table = &meta.schema.name;
            let is_current = |metadata: &Shared<S>| metadata.current.schema.age() == meta.schema.age();
            let Some((_, metadata)) = self.known.get(table).filter(|(_, metadata)| is_current(metadata)) else {
                return Ok(Written::Outdated);
            };
            stale += match self.store.put(metadata, entries) {
                Err(error) if error.fault == Fault::Lost && !is_current(&self.metadata(table)?) => {
                    return Ok(Written::Outdated);
                }
                outcome => outcome?,
            };
        }
        Ok(Written::Done { stale })
    }

    fn remove_below(&mut self, key: &MetaKey, _: Version) -> Result<()> {
        self.settle(&key.table, S::remove_below_floor)
    }

    fn complete(&mut self, meta: &Meta) -> Result<()> {
        self.settle(&meta.schema.name, |store, metadata| {
            store.rewrite(metadata)?;
            if metadata.floor > Version::ZERO { store.remove_below_floor(metadata) } else { Ok(()) }
        })
    }
}

impl<S: CasStore> MetadataStore for CasAdapter<S> {
    fn records(&mut self) -> Result<Vec<(TableRecord, Presence)>> {
        let tables = self.all()?;
        let mut found = Vec::new();
        for (metadata, exists) in tables.iter().zip(self.store.which_exist(&tables)?) {
            // Another process may have moved the rows since the list was made.
            let exists =
                exists || self.metadata(metadata.name())?.current.schema.age() != metadata.current.schema.age();
            let record = TableRecord {
                definition: Some(schema_to_json(&metadata.current.schema, false)),
                generation: metadata.current.schema.generation,
                floor: metadata.floor,
                ..TableRecord::new(metadata.name().clone())
            };
            found.push((record, if exists { Presence::Present } else { Presence::Missing }));
        }
        Ok(found)
    }

    fn shards(&mut self, table: &TableRecord) -> Result<HashMap<String, ShardMark>> {
        shards_of(&mut self.store, &table.source)
    }

    fn forget(&mut self, table: &TableRecord, spared: &str) -> Result<()> {
        let Some((record, metadata)) = self.read(&table.source)? else { return Ok(()) };
        if self.store.which_exist(std::slice::from_ref(&metadata))? == [true] {
            return Ok(());
        }
        for WriterProgress { state_id, .. } in self.writers()?.iter().filter(|writer| writer.state_id != spared) {
            while let Some(writer) = self.store.load(Kind::Writer, state_id)? {
                self.store.swap(Kind::Writer, state_id, Some(&writer), None)?;
            }
        }
        self.forget_shards(&table.source)?;
        self.store.swap(Kind::Table, &self.store.stored_name(&table.source), Some(&record), None).map(drop)
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        self.store.list(Kind::Writer)?.iter().map(|text| from_text(text)).collect()
    }

    fn raise_progress(&mut self, writer: &WriterProgress, at_least: u64) -> Result<bool> {
        loop {
            let record = self.store.load(Kind::Writer, &writer.state_id)?;
            let held: WriterProgress =
                record.as_ref().map_or(Ok(WriterProgress::default()), |record| from_text(&record.text))?;
            if held.checkpoint < at_least || held.checkpoint > writer.checkpoint {
                return Ok(held.checkpoint >= at_least);
            }
            let text = to_text(WriterProgress { version: writer.version.max(held.version), ..writer.clone() });
            if self.store.swap(Kind::Writer, &writer.state_id, record.as_ref(), Some(&text))? {
                return Ok(true);
            }
        }
    }

    fn merge_receipts(&mut self, new: &GroupReceipts) -> Result<Receipts> {
        loop {
            let record = self.store.load(Kind::Receipts, &new.group)?;
            let held: Option<Receipts> = record.as_ref().map(|record| from_text(&record.text)).transpose()?;
            let mut all = held.clone().unwrap_or_default();
            all.merge(&new.receipts);
            if held.as_ref() == Some(&all)
                || self.store.swap(Kind::Receipts, &new.group, record.as_ref(), Some(&to_text(&all)))?
            {
                return Ok(all);
            }
        }
    }

    fn make_visible(&mut self) -> Result<()> {
        let tables = self.all()?;
        self.store.make_visible(&tables)
    }
}
