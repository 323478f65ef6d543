//! Applies changes to any store so that their order and their repeats do not matter.

mod fold;
mod migration;
mod store;

pub use migration::{Heritage, Migration};
pub use store::{Entry, Folded, Meta, Store, Written};

use crate::{Batch, Change, Error, Op, Result, Schema, TableName, Version};
use fold::Folder;
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// One writer. Any number may work on one target at once.
pub struct Guard<S> {
    store: S,
    /// What the target held when last asked. It may have moved on.
    known: HashMap<TableName, Meta>,
    /// Whether changes from a state that another has overtaken are passed over, in place of being an error.
    accepts_gaps: bool,
}

impl<S: Store> Guard<S> {
    pub fn new(store: S, accepts_gaps: bool) -> Self {
        Self { store, known: HashMap::default(), accepts_gaps }
    }

    /// Returns when the batches are durable. After an error it may be called again with the same ones.
    pub fn apply(&mut self, batches: &[Batch]) -> Result<()> {
        while !self.write_rows(batches)? {
            for schema in batches.iter().flat_map(|batch| &batch.schemas) {
                self.known.remove(&schema.name);
            }
        }
        for batch in batches.iter().filter(|batch| batch.barrier) {
            for change in batch.changes.iter().filter(|change| change.op.is_table_level()) {
                self.apply_to_table(change, &batch.schemas[change.schema])?;
            }
        }
        Ok(())
    }

    /// False if the target has moved on from what we knew.
    fn write_rows(&mut self, batches: &[Batch]) -> Result<bool> {
        for schema in batches.iter().flat_map(|batch| &batch.schemas) {
            self.reach(schema)?;
        }
        let mut tables = self.fold(batches)?;
        // An earlier try may have written these, and died before it could mend.
        for table in tables.iter().filter(|table| table.had_late && !S::IS_FENCED) {
            self.store.remove_below(&table.meta.schema.name, table.meta.floor)?;
        }
        tables.retain(|table| !table.entries.is_empty());
        if tables.is_empty() {
            return Ok(true);
        }
        match self.store.write(&tables)? {
            Written::Done if S::IS_FENCED => Ok(true),
            Written::Outdated => Ok(false),
            Written::Done => tables.iter().try_fold(true, |held, table| Ok(self.mend(table)? && held)),
        }
    }

    /// Makes sure that the target is at `schema` or past it.
    fn reach(&mut self, schema: &Arc<Schema>) -> Result<()> {
        let reached = |meta: &Meta| meta.schema.age() >= schema.age();
        if !self.known.get(&schema.name).is_some_and(reached) {
            let meta = match self.store.meta(&schema.name)?.filter(reached) {
                Some(meta) => meta,
                None => self.store.raise(&Meta { schema: schema.clone(), floor: Version::ZERO })?,
            };
            self.known.insert(schema.name.clone(), meta);
        }
        Ok(())
    }

    fn fold<'a>(&self, batches: &'a [Batch]) -> Result<Vec<Folded<'a>>> {
        let mut folders = BTreeMap::new();
        for batch in batches {
            for run in batch.changes.chunk_by(|a, b| a.schema == b.schema) {
                let schema = &batch.schemas[run[0].schema];
                let meta = &self.known[&schema.name];
                let folder = folders.entry(&schema.name).or_insert_with(|| Folder::new(meta.clone()));
                for change in run {
                    if let (true, Some(row)) =
                        (is_current(change, schema, meta, self.accepts_gaps)?, batch.keyed_row(change))
                    {
                        folder.add(schema, change.version, row, change.op == Op::Delete);
                    }
                }
            }
        }
        Ok(folders.into_values().map(Folder::finish).collect())
    }

    /// A sweep raises the floor and then removes; a writer writes and then reads the floor. So whichever
    /// comes second sees the other's work. False if the schema has moved too.
    fn mend(&mut self, written: &Folded<'_>) -> Result<bool> {
        let name = &written.meta.schema.name;
        let now = self.store.meta(name)?.ok_or_else(|| Error::lost(format!("the target has lost {name}")))?;
        if written.entries.iter().any(|entry| entry.version < now.floor) {
            self.store.remove_below(name, now.floor)?;
        }
        let same_schema = now.schema.age() == written.meta.schema.age();
        self.known.insert(name.clone(), now);
        Ok(same_schema)
    }

    fn apply_to_table(&mut self, change: &Change, schema: &Arc<Schema>) -> Result<()> {
        let floor = if change.op == Op::Schema { Version::ZERO } else { change.version };
        let meta = self.store.raise(&Meta { schema: schema.clone(), floor })?;
        self.known.insert(schema.name.clone(), meta.clone());
        match change.op {
            _ if !is_current(change, schema, &meta, self.accepts_gaps)? => Ok(()),
            Op::Schema if schema.indexes.is_empty() => Ok(()),
            Op::Schema => self.store.add_indexes(&meta, &fold::upgrade_indexes(schema, &meta.schema)),
            _ => self.store.remove_below(&schema.name, meta.floor),
        }
    }
}

/// False for a late change of an older generation.
///
/// A state never returns to a generation once it has sent a newer one. So an older generation under a
/// version above the newer is not late: it comes from another state.
fn is_current(change: &Change, schema: &Schema, meta: &Meta, accepts_gaps: bool) -> Result<bool> {
    let generation = meta.schema.generation;
    if schema.generation < generation && change.version > generation && !accepts_gaps {
        return Err(Error::lost(format!("another sync has fed {} into this target meanwhile", schema.name)));
    }
    Ok(schema.generation == generation)
}
