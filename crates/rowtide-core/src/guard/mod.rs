//! Applies changes to any store so that their order and their repeats do not matter.
//!
//! A write wins only with a higher version, a delete leaves a tombstone, and nothing stays below a table's floor. All
//! I/O goes through the [`Store`] trait.

mod fold;
mod migration;
mod store;
#[cfg(test)]
mod tests;
mod whole;

pub use migration::{ColumnSource, Migration};
pub use store::{Entry, Folded, Meta, MetaKey, Store, Transactional, Written};
pub use whole::Replay;

use crate::{Batch, Change, Column, Error, Op, Result, Schema, Scope, TableName, Version};
use fold::FoldBuilder;
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Where a guard's batches come from, which decides what it makes of a newer generation in the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    /// This process's capture. Its schemas never overtake its rows, so a newer generation is another state's.
    Capture,
    /// Messages from a file or a queue. They may come in any order, so a newer generation is no error in itself.
    Messages,
    /// The same, but changes from a state that another has overtaken are skipped, instead of being an error.
    MessagesWithGaps,
}

/// One writer to a store. Any number of them may work on one target at once.
pub struct Guard<S> {
    store: S,
    /// What the target held when last asked. It may have moved on.
    known: HashMap<MetaKey, Meta>,
    feed: Feed,
    stale: u64,
    /// Set while writes share a transaction. A failed one ends it, so no other may be tried after that.
    is_in_transaction: bool,
}

impl<S: Store> Guard<S> {
    /// Makes a writer without touching the store. Each table's metadata is read when it is first needed.
    pub fn new(store: S, feed: Feed) -> Self {
        Self { store, known: HashMap::default(), feed, stale: 0, is_in_transaction: false }
    }

    /// How many changes were skipped since the last call, because the target held something newer.
    pub fn take_stale(&mut self) -> u64 {
        std::mem::take(&mut self.stale)
    }

    /// Writes the batches' rows, then applies their table-level changes, and returns when all is durable.
    ///
    /// After an error it may be called again with the same batches. Besides the store's own errors, it fails if another
    /// sync has fed one of the tables, or has filled it under other transforms.
    pub fn apply(&mut self, batches: &[Batch]) -> Result<()> {
        while !self.ensure_schemas(batches).and_then(|()| self.write_rows(batches))? {
            self.forget(batches);
        }
        let barriers = batches.iter().filter(|batch| batch.barrier);
        let changes =
            barriers.flat_map(|batch| batch.changes.iter().map(|change| (change, &batch.schemas[change.schema])));
        let changes = changes.filter(|(change, _)| change.op.is_table_level());
        let of_shards = changes.clone().filter(|(change, schema)| change.op != Op::Schema && schema.source.is_some());
        self.store.expect_shards(&Vec::from_iter(
            of_shards.map(|(change, schema)| Meta { schema: schema.clone(), floor: change.version }),
        ));
        for (change, schema) in changes {
            self.apply_to_table(change, schema).map_err(|error| error.in_table(&schema.part_name()))?;
        }
        if self.feed == Feed::Capture { self.check_generations(batches) } else { Ok(()) }
    }

    /// Fails if the target has a newer generation than ours. Our changes may then have been skipped as late, and only a
    /// new snapshot brings them.
    fn check_generations(&self, batches: &[Batch]) -> Result<()> {
        let schemas = batches.iter().flat_map(|batch| &batch.schemas);
        let newest: HashMap<_, _> = schemas.map(|schema| (MetaKey::of(schema), schema.generation)).collect();
        let foreign = newest.into_iter().find(|(key, ours)| self.known[key].schema.generation > *ours);
        foreign.map_or(Ok(()), |(key, _)| Err(overtaken(&self.known[&key].schema.part_name())))
    }

    fn forget(&mut self, batches: &[Batch]) {
        for schema in batches.iter().flat_map(|batch| &batch.schemas) {
            self.known.remove(&MetaKey::of(schema));
        }
    }

    fn ensure_schemas(&mut self, batches: &[Batch]) -> Result<()> {
        let shards = batches.iter().flat_map(|batch| &batch.schemas).filter(|schema| schema.source.is_some());
        let unknown = shards.filter(|schema| !self.known.contains_key(&MetaKey::of(schema)));
        self.store.expect_shards(&Vec::from_iter(
            unknown.map(|schema| Meta { schema: schema.clone(), floor: Version::ZERO }),
        ));
        for batch in batches {
            for (place, schema) in batch.schemas.iter().enumerate() {
                let shows_small = |change: &Change| {
                    change.schema == place && matches!(change.op, Op::Schema | Op::Read) && !change.is_of_large_snapshot
                };
                let is_small = || batch.changes.iter().any(shows_small);
                self.ensure_schema(schema, is_small).map_err(|error| error.in_table(&schema.part_name()))?;
            }
        }
        Ok(())
    }

    /// Returns false if the target's metadata has changed since it was read, so that the rows must be written again.
    fn write_rows(&mut self, batches: &[Batch]) -> Result<bool> {
        let mut tables = self.fold(batches)?;
        // An earlier try may have written these, and died before it could remove them.
        let is_shard = |table: &Folded<'_>| table.meta.schema.source.is_some();
        let may_be_written = |table: &&Folded<'_>| table.late > 0 && (!S::IS_FENCED || is_shard(table));
        for table in tables.iter().filter(may_be_written).filter(|table| table.meta.floor > Version::ZERO) {
            self.store.remove_below(&table.meta.key(), table.meta.floor)?;
        }
        self.stale += tables.iter().map(|table| table.late).sum::<u64>();
        tables.retain(|table| !table.entries.is_empty());
        if tables.is_empty() {
            return Ok(true);
        }
        let Written::Done { stale } = self.write(&tables)? else { return Ok(false) };
        self.stale += stale;
        if S::IS_FENCED {
            return Ok(true);
        }
        tables
            .iter()
            .filter(|table| !is_shard(table))
            .try_fold(true, |held, table| Ok(self.repair_after_write(table)? && held))
    }

    /// If the store refuses one of several tables, they are written one by one, which shows the culprit.
    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        match (self.store.write(tables), tables) {
            (Err(error), [table]) => Err(error.in_table(&table.meta.schema.part_name())),
            (Err(error), _) if error.scope == Scope::SomeTable && !self.is_in_transaction => {
                let outcomes = tables.chunks(1).map(|table| self.write(table)).collect::<Result<Vec<_>>>()?;
                Ok(if outcomes.contains(&Written::Outdated) { Written::Outdated } else { Written::Done { stale: 0 } })
            }
            (outcome, _) => outcome,
        }
    }

    /// Makes sure that the target is at `schema` or past it.
    fn ensure_schema(&mut self, schema: &Arc<Schema>, is_small: impl Fn() -> bool) -> Result<()> {
        let reached = |meta: &Meta| meta.schema.age() >= schema.age();
        let key = MetaKey::of(schema);
        if !self.known.get(&key).is_some_and(reached) {
            // Whether a table in other letter case gives way to this one is for `raise` to decide.
            let held = self.store.meta(&key)?.filter(|held| held.schema.name == schema.name);
            if let Some(held) = &held {
                check_same_transforms(schema, &held.schema)?;
            }
            let wanted = Meta { schema: schema.clone(), floor: Version::ZERO };
            let meta = match held.filter(reached) {
                Some(meta) => meta,
                None if is_small() => self.store.raise_small(&wanted)?,
                None => self.store.raise(&wanted)?,
            };
            self.known.insert(key.clone(), meta);
        }
        check_same_transforms(schema, &self.known[&key].schema)
    }

    fn fold<'a>(&self, batches: &'a [Batch]) -> Result<Vec<Folded<'a>>> {
        let mut builders = BTreeMap::new();
        for batch in batches {
            let metas: Vec<_> = batch.schemas.iter().map(|schema| &self.known[&MetaKey::of(schema)]).collect();
            for run in batch.changes.chunk_by(|a, b| a.schema == b.schema) {
                let schema = &batch.schemas[run[0].schema];
                let meta = metas[run[0].schema];
                let builder =
                    builders.entry((&schema.name, &schema.source)).or_insert_with(|| FoldBuilder::new(meta.clone()));
                for change in run {
                    is_current(change, schema, meta, self.feed)?;
                    if let Some(row) = batch.keyed_row(change) {
                        let clears = !S::IS_FENCED && fold::clears(change, &batch.bytes);
                        builder.add(schema, change.version, row, change.op == Op::Delete, clears);
                    }
                }
            }
        }
        Ok(builders.into_values().map(FoldBuilder::finish).collect())
    }

    /// Checks an unfenced write against the metadata as it is now. Returns false if the schema has moved meanwhile.
    ///
    /// A sweep raises the floor and then removes; a writer writes and then reads the floor. So whichever comes second
    /// sees the other's work.
    fn repair_after_write(&mut self, written: &Folded<'_>) -> Result<bool> {
        let key = written.meta.key();
        let now = self.store.meta(&key)?.ok_or_else(|| Error::lost(format!("the target has lost {}", key.table)))?;
        if written.entries.iter().any(|entry| entry.version < now.floor) {
            self.store.remove_below(&key, now.floor)?;
        }
        let same_schema = now.schema.age() == written.meta.schema.age();
        self.known.insert(key, now);
        Ok(same_schema)
    }

    fn apply_to_table(&mut self, change: &Change, schema: &Arc<Schema>) -> Result<()> {
        let floor = if change.op == Op::Schema { Version::ZERO } else { change.version };
        // A generation's indexes may wait for its rows. They come before its first floor, so a crash loses none.
        let may_wait = |meta: &Meta| meta.is_unswept() && schema.source.is_none();
        let known = &self.known[&MetaKey::of(schema)];
        if change.op != Op::Schema && may_wait(known) && known.schema.generation == schema.generation {
            self.store.add_indexes(known, &fold::upgrade_indexes(schema, &known.schema))?;
        }
        let meta = self.store.raise(&Meta { schema: schema.clone(), floor })?;
        self.known.insert(meta.key(), meta.clone());
        match change.op {
            _ if !is_current(change, schema, &meta, self.feed)? => Ok(()),
            Op::Schema if change.is_of_large_snapshot && may_wait(&meta) => self.store.complete(&meta),
            Op::Schema => {
                self.store.complete(&meta)?;
                self.store.add_indexes(&meta, &fold::upgrade_indexes(schema, &meta.schema))
            }
            _ => self.store.remove_below(&meta.key(), meta.floor),
        }
    }
}

/// Fails if the target was filled under other transforms. Rows are written by column position, so one age must stand
/// for one list of columns. And within a generation, a column must be masked by all writers or by none.
fn check_same_transforms(ours: &Schema, held: &Schema) -> Result<()> {
    let named = |column: &Column| (column.id, column.name.clone());
    let is_masked_otherwise =
        |a: &Column| held.columns.iter().any(|b| a.id != b.id && (a.id ^ b.id) & Column::ID_BITS == 0);
    let fits = match ours.revision == held.revision {
        _ if std::ptr::eq(ours, held) || ours.generation != held.generation => true,
        true => ours.columns.iter().map(named).eq(held.columns.iter().map(named)),
        false => !ours.columns.iter().any(is_masked_otherwise),
    };
    if fits {
        return Ok(());
    }
    Err(Error::setup(format!(
        "the target's {} was filled with other columns renamed, left out or masked",
        ours.name.table
    ))
    .fix("give every sync that writes it the same flags for that")
    .fix("to change them, drop the table in the target and have it copied again"))
}

fn overtaken(table: &TableName) -> Error {
    Error::lost(format!("another sync has fed {table} into this target meanwhile"))
}

/// Whether the change is of the generation that the target holds, and not a late one of an older generation.
///
/// A state never returns to a generation once it has sent a newer one. So an older generation under a version above the
/// newer is not late: it comes from another state, which is an error.
fn is_current(change: &Change, schema: &Schema, meta: &Meta, feed: Feed) -> Result<bool> {
    let generation = meta.schema.generation;
    if schema.generation < generation && change.version > generation && feed != Feed::MessagesWithGaps {
        return Err(overtaken(&schema.part_name()));
    }
    Ok(schema.generation == generation)
}
