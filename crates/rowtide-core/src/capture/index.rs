//! What the capture asks of the key index: a sorted store on disk, which goes back to a checkpoint after a crash.
//!
//! It holds what the log does not say. That is which rows refer to a parent, and how many equal rows a table has.

use crate::{Cell, Collation, ColumnType, Error, Fault, Result};
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher13};
use std::hash::Hasher;

/// How many low bits of a [`Indexer::value_of`] tell spellings apart that a collation takes as equal.
pub(super) const SPELLING_BITS: u32 = 24;
/// The value of columns of which one is NULL. It refers to nothing.
pub(super) const NULL_VALUE: u64 = 0;

/// A group of entries that are looked up together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot {
    /// A number that is never used for anything else, even once its entries are no longer needed.
    pub map: u32,
    /// Tells the map's groups apart.
    pub bucket: u64,
}

/// One entry of a map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    /// As in its [`Slot`].
    pub bucket: u64,
    /// Tells it from the others of its slot. It is never empty.
    pub key: Vec<u8>,
    /// What was last put under that key.
    pub value: Vec<u8>,
}

/// The index as it was at a checkpoint. The state holds this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexMark {
    /// Tells one index from another.
    pub id: u64,
    /// As in [`KeyIndex::offset`].
    pub offset: u64,
    /// The lowest number that no map has had.
    pub next_map: u32,
}

/// A store that was opened at an [`IndexMark`], and has dropped all that was put after it.
pub trait KeyIndex {
    /// Its random name. If that is not the mark's, it has begun empty.
    fn id(&self) -> u64;

    /// A random key for hashes, which lasts as long as the name.
    fn secret(&self) -> [u8; 16];

    /// Replaces an entry, or with no value, removes it.
    fn put(&mut self, slot: Slot, key: &[u8], value: Option<&[u8]>) -> Result<()>;

    /// The first entries of the slot whose keys are above `after`, in the order of their keys.
    fn list(&mut self, slot: Slot, after: &[u8], limit: usize) -> Result<Vec<IndexEntry>>;

    /// The same for a whole map, in the order of its buckets. Nothing may be put into it between two calls.
    fn list_map(&mut self, map: u32, after: Option<&IndexEntry>, limit: usize) -> Result<Vec<IndexEntry>>;

    /// A number that rises with each `put`.
    fn offset(&self) -> u64;

    /// Makes all that was put durable, so that it can be opened at any offset since the last `release`.
    fn commit(&mut self) -> Result<()>;

    /// Says that it will not be opened below this offset, and that only these maps were in use there.
    fn release(&mut self, offset: u64, maps: Vec<u32>) -> Result<()>;
}

/// Knows which texts the source takes as equal.
pub trait Collator {
    /// Appends bytes that are the same for all values that are equal under the collation. Others may share them too.
    fn fold(&mut self, text: Cell<'_>, collation: &Collation, out: &mut Vec<u8>) -> Result<()>;
}

/// The index and the collator, for code that cannot fail. The first error is kept, and ends the session.
pub(super) struct Indexer {
    index: Box<dyn KeyIndex>,
    collator: Box<dyn Collator>,
    hasher: SipHasher13,
    next_map: u32,
    /// The offset at the last transaction's end, if the next one has begun.
    transaction_start: Option<u64>,
    folded: Vec<u8>,
    pub failure: Option<Error>,
}

impl Indexer {
    pub fn new(index: Box<dyn KeyIndex>, collator: Box<dyn Collator>, mark: Option<IndexMark>) -> Self {
        Self {
            hasher: SipHasher13::new_with_key(&index.secret()),
            index,
            collator,
            next_map: mark.map_or(0, |mark| mark.next_map),
            transaction_start: None,
            folded: Vec::new(),
            failure: None,
        }
    }

    fn keep<T: Default>(&mut self, outcome: Result<T>) -> T {
        outcome.unwrap_or_else(|error| {
            // A session that is only retried would save a checkpoint first.
            let fault = if error.fault == Fault::Retry { Fault::StartOver } else { error.fault };
            self.failure.get_or_insert(error.into_fault(fault));
            T::default()
        })
    }

    /// Whether it still holds what it had at the mark.
    pub fn has(&self, mark: IndexMark) -> bool {
        mark.id == self.index.id() || mark.offset == 0
    }

    pub fn offset(&self) -> u64 {
        self.index.offset()
    }

    /// The first of `count` numbers for maps.
    pub fn new_maps(&mut self, count: u32) -> u32 {
        // An index with nothing in it would get another secret after a crash.
        if self.offset() == 0 {
            self.put(Slot { map: u32::MAX, bucket: 0 }, b"first", None);
        }
        self.next_map += count;
        self.next_map - count
    }

    /// A keyed hash, so that neither the index nor a row's key gives a value away.
    pub fn hasher(&self) -> SipHasher13 {
        self.hasher
    }

    #[inline]
    pub fn put(&mut self, slot: Slot, key: &[u8], value: Option<&[u8]>) {
        let outcome = self.index.put(slot, key, value);
        self.keep(outcome);
    }

    pub fn list(&mut self, slot: Slot, after: &[u8], limit: usize) -> Vec<IndexEntry> {
        let outcome = self.index.list(slot, after, limit);
        self.keep(outcome)
    }

    pub fn list_map(&mut self, map: u32, after: Option<&IndexEntry>, limit: usize) -> Vec<IndexEntry> {
        let outcome = self.index.list_map(map, after, limit);
        self.keep(outcome)
    }

    /// For slots that have hardly ever more than one entry.
    pub fn get(&mut self, slot: Slot, key: &[u8]) -> Option<Vec<u8>> {
        self.list(slot, &[], usize::MAX).into_iter().find(|entry| entry.key == key).map(|entry| entry.value)
    }

    /// What is put from now on lies past any checkpoint, until the transaction has ended.
    #[inline]
    pub fn enter_transaction(&mut self) {
        if self.transaction_start.is_none() {
            self.transaction_start = Some(self.index.offset());
        }
    }

    #[inline]
    pub fn leave_transaction(&mut self) {
        self.transaction_start = None;
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction_start.is_some()
    }

    /// The mark for a checkpoint. `None` if no table has needed the index.
    pub fn commit(&mut self) -> Option<IndexMark> {
        let outcome = self.index.commit();
        self.keep(outcome);
        let offset = self.transaction_start.unwrap_or(self.index.offset());
        Some(IndexMark { id: self.index.id(), offset, next_map: self.next_map }).filter(|mark| mark.next_map > 0)
    }

    pub fn release(&mut self, mark: IndexMark, maps: Vec<u32>) {
        if mark.id == self.index.id() {
            let outcome = self.index.release(mark.offset, maps);
            self.keep(outcome);
        }
    }

    /// A hash of these cells. Above its [`SPELLING_BITS`], it is the same for all that the source takes as equal.
    /// `None` if a cell is absent.
    pub fn value_of<'a>(&mut self, cells: impl Iterator<Item = (Cell<'a>, &'a ColumnType)>) -> Option<u64> {
        let mut equal = self.hasher;
        let mut spelling = None;
        for (cell, kind) in cells {
            self.folded.clear();
            match (cell, kind.collation()) {
                (Cell::Absent, _) => return None,
                (Cell::Null, _) => return Some(NULL_VALUE),
                (_, Some(collation)) => {
                    write_part(spelling.get_or_insert(self.hasher), cell.identity());
                    let outcome = self.collator.fold(cell, collation, &mut self.folded);
                    self.keep(outcome);
                    write_part(&mut equal, &self.folded);
                }
                (_, None) => write_part(&mut equal, cell.identity()),
            }
        }
        let low = spelling.map_or(0, |hasher| hasher.finish()) >> (u64::BITS - SPELLING_BITS);
        Some(equal.finish128().h1 << SPELLING_BITS | low | 1 << 63)
    }
}

/// The same on every machine, as [`std::hash::Hash`] is not.
fn write_part(hasher: &mut SipHasher13, bytes: &[u8]) {
    hasher.write(&(bytes.len() as u32).to_le_bytes());
    hasher.write(bytes);
}
