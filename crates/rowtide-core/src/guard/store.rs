//! The contract between the guard and a store, and the data that passes between them.

use crate::{Index, Key, Result, Schema, TableName, Version};
use sha2::{Digest, Sha256};
use std::borrow::Cow;
use std::sync::Arc;

/// What a target's metadata is kept for: a table, or the part of one that a single source fills.
///
/// Each source has a clock of its own, so its generations, floors and tombstones say nothing of another's rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MetaKey {
    /// The table, as the target knows it.
    pub table: TableName,
    /// As in [`Schema::source`].
    pub source: Option<String>,
}

impl MetaKey {
    /// The key that rows of this schema come under.
    pub fn of(schema: &Schema) -> Self {
        Self { table: schema.name.clone(), source: schema.source.clone() }
    }

    /// The key of a table that one source fills alone.
    pub fn whole(table: &TableName) -> Self {
        Self { table: table.clone(), source: None }
    }
}

/// The metadata that a target keeps under one [`MetaKey`]. It only ever moves forward.
#[derive(Clone, Debug)]
pub struct Meta {
    /// The newest schema that the target has been given.
    pub schema: Arc<Schema>,
    /// Nothing below this version may stay in the table.
    pub floor: Version,
}

impl Meta {
    /// What it is kept under.
    pub fn key(&self) -> MetaKey {
        MetaKey::of(&self.schema)
    }

    /// Whether its generation has had neither a sweep nor a truncate.
    pub fn is_unswept(&self) -> bool {
        self.floor <= self.schema.generation
    }

    /// Whether its generation's snapshot has yet to end, and readers must see the older rows until then.
    pub fn is_being_built(&self) -> bool {
        self.schema.traits.rebuilds && self.is_unswept()
    }

    /// What the target must hold after being asked to raise this to `wanted`: the newer schema and the higher floor. A
    /// request of an older generation changes nothing.
    pub fn raised_to(&self, wanted: &Meta) -> Meta {
        if wanted.schema.generation < self.schema.generation {
            return self.clone();
        }
        let schema = if wanted.schema.age() > self.schema.age() { &wanted.schema } else { &self.schema };
        Meta { schema: schema.clone(), floor: self.floor.max(wanted.floor) }
    }
}

/// The newest change to one key.
#[derive(Debug)]
pub struct Entry<'a> {
    /// The key of the row, with whole values.
    pub key: Key,
    /// The entry applies only if this is above the version of the key's row and of its tombstone.
    pub version: Version,
    /// The whole row, packed. `None` for a delete.
    pub row: Option<Cow<'a, [u8]>>,
    /// Whether an older version of the row may have a value where this has NULL, with no other entry to clear it. It is
    /// always false for a store that is [fenced](Store::IS_FENCED).
    pub clears: bool,
}

impl Entry<'_> {
    /// The most bytes that [`Entry::tombstone_key`] returns.
    pub const MAX_TOMBSTONE_KEY: usize = 200;

    /// The key as stores keep it in a tombstone: its identity, or a hash if that is long.
    ///
    /// Bytes are enough even under a collation that takes `'a'` for `'A'`, since the source sends a delete
    /// for every spelling that a key loses.
    pub fn tombstone_key(&self) -> Vec<u8> {
        let bytes = self.key.identity();
        if bytes.len() > Self::MAX_TOMBSTONE_KEY { [&[0xff], &Sha256::digest(&bytes)[..]].concat() } else { bytes }
    }
}

/// Changes to one table from one source, under `meta`: one for each key, in one fixed order of keys.
#[derive(Debug)]
pub struct Folded<'a> {
    /// The metadata that the guard last saw. Every entry's row is laid out by its schema.
    pub meta: Meta,
    /// The newest change to each key, sorted by the key's packed bytes.
    pub entries: Vec<Entry<'a>>,
    /// How many changes were left out for being below the floor, or of an older generation.
    pub late: u64,
}

/// The outcome of a [`Store::write`] that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// Every entry is durable, or has lost to a higher version.
    Done {
        /// How many entries lost, as far as the store can tell.
        stale: u64,
    },
    /// Some table's metadata is no longer that of its [`Folded`]. The guard reads it again, and repeats the write.
    Outdated,
}

/// A store that can make several calls of `write` and `remove_below` one transaction.
///
/// After an error or [`Written::Outdated`] within it, only `roll_back` may follow. Nor may it hold any other call that writes.
pub trait Transactional: Store {
    /// Readers see nothing of what follows until the commit.
    fn begin(&mut self) -> Result<()>;

    /// Returns when all is durable.
    fn commit(&mut self) -> Result<()>;

    /// Takes all back, if need be by hanging up.
    fn roll_back(&mut self);
}

/// A target that holds rows by key, each with its version.
///
/// Every call must be idempotent, and durable when it returns. It may run at the same time as any other call, from any
/// process. After an error, any part of it may have taken effect.
pub trait Store {
    /// Whether `write` checks, in the same transaction, that every table's metadata is still current. If not, the guard
    /// reads the metadata after each write, and repairs what a sweep or a migration has missed. For a shard, `write`
    /// itself looks afterwards, and the guard removes what was written below its floor.
    const IS_FENCED: bool;

    /// The metadata as it is now. `None` if the target has none under that key. A store that ignores letter case may
    /// give that of a table whose name differs only so.
    fn meta(&mut self, key: &MetaKey) -> Result<Option<Meta>>;

    /// Creates the table, or migrates it to [`Meta::raised_to`]. Returns the metadata that holds then, which another
    /// writer may have raised further.
    fn raise(&mut self, to: &Meta) -> Result<Meta>;

    /// As `raise`, for a table that few rows are about to fill. If it is created, that may be with its indexes.
    fn raise_small(&mut self, to: &Meta) -> Result<Meta> {
        self.raise(to)
    }

    /// Says that `meta` or `raise` is about to be called for each of these shards. A store may raise them all at once.
    fn expect_shards(&mut self, _wanted: &[Meta]) {}

    /// Applies each entry whose version is above that of its key's row and tombstone. A delete leaves a tombstone.
    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written>;

    /// Removes the rows and tombstones below `floor`. Those of the table's other sources stay.
    fn remove_below(&mut self, key: &MetaKey, floor: Version) -> Result<()>;

    /// Does what `raise` may leave for later, once for each schema: bringing older rows up to date.
    fn complete(&mut self, _meta: &Meta) -> Result<()> {
        Ok(())
    }

    /// Adds the indexes that the table lacks. Their parts refer to the columns of `meta`.
    fn add_indexes(&mut self, _meta: &Meta, _indexes: &[Index]) -> Result<()> {
        Ok(())
    }
}
