use crate::{Key, KeyPart, Result, Schema, TableName, Version};
use sha2::{Digest, Sha256};
use std::borrow::Cow;
use std::sync::Arc;

/// What a target knows of one table.
#[derive(Clone, Debug)]
pub struct Meta {
    pub schema: Arc<Schema>,
    /// Nothing below this version may stay in the table.
    pub floor: Version,
}

impl Meta {
    /// What the target must hold after being asked to raise this to `wanted`.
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
    pub key: Key,
    pub version: Version,
    /// The whole row, packed. `None` for a delete.
    pub row: Option<Cow<'a, [u8]>>,
    /// Whether an older version of the row may have a value where this has NULL, with no other entry to clear it.
    /// Only worked out for a store that is not fenced.
    pub clears: bool,
}

impl Entry<'_> {
    /// The longest `tombstone_key`.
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

/// Changes to one table under `meta`: one for each key, in one fixed order of keys.
#[derive(Debug)]
pub struct Folded<'a> {
    pub meta: Meta,
    pub entries: Vec<Entry<'a>>,
    /// How many changes were left out for being below the floor, or of an older generation.
    pub late: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// With the number of entries that lost to a higher version, as far as the store can tell.
    Done { stale: u64 },
    /// It must be done again, because some `meta` no longer holds.
    Outdated,
}

/// All that a target implements.
///
/// Every call is idempotent, is durable when it returns, and may run at the same time as any other, from
/// any process.
pub trait Store {
    /// Whether `write` checks, in the same transaction, that every `meta` still holds.
    const IS_FENCED: bool;

    fn meta(&mut self, table: &TableName) -> Result<Option<Meta>>;

    /// Creates the table, or moves it to `Meta::raised_to`. Returns what holds then.
    fn raise(&mut self, to: &Meta) -> Result<Meta>;

    /// Applies each entry whose version is above that of its key's row and tombstone. A delete leaves a tombstone.
    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written>;

    /// Removes the table's rows and tombstones below `floor`.
    fn remove_below(&mut self, table: &TableName, floor: Version) -> Result<()>;

    /// Does what `raise` may leave for later, once for each schema: bringing older rows up to date, and adding
    /// the plain indexes that the table lacks. Their parts refer to the columns of `meta`.
    fn complete(&mut self, meta: &Meta, indexes: &[Vec<KeyPart>]) -> Result<()>;
}
