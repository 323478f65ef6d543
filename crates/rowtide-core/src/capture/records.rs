//! What the index holds of a row, and the entries by which that is found. These bytes are stored.

use super::index::{Indexer, NULL_VALUE, SPELLING_BITS, Slot};
use super::links::{Layout, SavedLinks};
use crate::{Cell, Key, Row, RowWriter, Schema};
use std::hash::Hasher;

const SPELLING_BYTES: usize = SPELLING_BITS as usize / 8;

/// A hash of each of the layout's sets, little-endian. Then the cells that are held, each behind one with its column's id.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Record(pub Vec<u8>);

impl Record {
    pub fn value(&self, set: usize) -> u64 {
        self.0.get(set * 8..).and_then(<[u8]>::first_chunk).map_or(NULL_VALUE, |bytes| u64::from_le_bytes(*bytes))
    }

    pub fn set_value(&mut self, set: usize, value: u64) {
        self.0.iter_mut().skip(set * 8).zip(value.to_le_bytes()).for_each(|(held, byte)| *held = byte);
    }

    /// The row as far as it is held, under the schema of today.
    pub fn row(&self, layout: &Layout, schema: &Schema, key: &Key) -> Vec<u8> {
        if layout.held_columns.is_empty() {
            return schema.row_of_key(key);
        }
        let cells: Vec<_> = Row(self.0.get(layout.sets.len() * 8..).unwrap_or_default()).collect();
        let mut row = Vec::new();
        // A cascade may have given it another key.
        let keyed = schema.row_of_key(key);
        for (column, own) in schema.columns.iter().zip(Row(&keyed)) {
            let held = cells.chunks_exact(2).find(|pair| pair[0] == Cell::Bytes(&column.id.to_le_bytes()));
            row.push_cell(if own == Cell::Absent { held.map_or(column.fill_cell(), |pair| pair[1]) } else { own });
        }
        row
    }
}

/// A row that a cascade may have changed, and that waits to be read.
#[derive(Debug, Default)]
pub(super) struct Candidate {
    /// The last page of the queue that has its key.
    pub page: u64,
    /// The last change in the log that has reached it, numbered by the index's offset.
    pub event: u64,
    /// Whether the cascade has been followed on to its children.
    pub is_followed: bool,
    /// Whether it may have come to this key by the cascade, and so has not been sent under it.
    pub is_new: bool,
    /// First what it was, and then each that it may have become.
    pub records: Vec<Record>,
}

/// One table's part of the index.
pub(super) struct TableIndex<'a> {
    pub index: &'a mut Indexer,
    pub layout: &'a Layout,
    pub links: &'a mut SavedLinks,
    pub schema: &'a Schema,
}

/// The key of the row that an entry is about.
pub(super) fn key_in(entry_key: &[u8]) -> Key {
    Key(entry_key[..entry_key.len().saturating_sub(SPELLING_BYTES)].to_vec())
}

/// The record in an entry's value. The last byte is the pass that has put it there.
pub(super) fn record_in(value: &[u8]) -> Record {
    value.split_last().map(|(_, record)| Record(record.to_vec())).unwrap_or_default()
}

impl TableIndex<'_> {
    /// A set with an absent cell counts as NULL, since such a row is read again anyway.
    pub fn record_of(&mut self, row: Row<'_>) -> Record {
        let mut bytes = Vec::with_capacity(self.layout.sets.len() * 8 + 1);
        for set in &self.layout.sets {
            let cells = set.iter().map(|place| (row.cell(*place), &self.schema.columns[*place].kind));
            bytes.extend(self.index.value_of(cells).unwrap_or(NULL_VALUE).to_le_bytes());
        }
        for ((column, cell), is_held) in self.schema.columns.iter().zip(row).zip(&self.layout.held_columns) {
            bytes.push_cell(Cell::Bytes(&column.id.to_le_bytes()));
            bytes.push_cell(if *is_held { cell } else { Cell::Absent });
        }
        Record(bytes)
    }

    /// The same for all keys that the source takes as equal.
    pub fn folded_key(&mut self, key: &Key) -> Option<u64> {
        let cells = key.cells().zip(self.schema.key_columns().map(|column| &column.kind));
        Some(self.index.value_of(cells)? >> SPELLING_BITS)
    }

    /// Where the rows are that have this value, in any spelling.
    pub fn slot(&self, set: usize, value: u64) -> Slot {
        Slot { map: self.links.map, bucket: (set as u64) << (u64::BITS - SPELLING_BITS) | value >> SPELLING_BITS }
    }

    pub fn add(&mut self, key: Key, mut record: Record) {
        record.0.push(self.links.pass);
        self.put(key, &record, Some(&record.0));
    }

    pub fn remove(&mut self, key: Key, record: &Record) {
        self.put(key, record, None);
    }

    fn put(&mut self, Key(mut key): Key, record: &Record, value: Option<&[u8]>) {
        let length = key.len();
        for set in (0..self.layout.searchable).filter(|set| record.value(*set) != NULL_VALUE) {
            key.truncate(length);
            key.extend_from_slice(&record.value(set).to_le_bytes()[..SPELLING_BYTES]);
            self.index.put(self.slot(set, record.value(set)), &key, value);
        }
    }

    fn candidate_slot(&self, key: &Key) -> Slot {
        let mut hasher = self.index.hasher();
        hasher.write(&key.0);
        Slot { map: self.links.map + 1, bucket: hasher.finish() }
    }

    pub fn candidate(&mut self, key: &Key) -> Option<Candidate> {
        let bytes = self.index.get(self.candidate_slot(key), &key.0)?;
        let (page, rest) = bytes.split_first_chunk()?;
        let (event, rest) = rest.split_first_chunk()?;
        let (flags, records) = rest.split_first()?;
        Some(Candidate {
            page: u64::from_le_bytes(*page),
            event: u64::from_le_bytes(*event),
            is_followed: flags & 1 != 0,
            is_new: flags & 2 != 0,
            records: Row(records).map(|record| Record(record.identity().to_vec())).collect(),
        })
    }

    pub fn set_candidate(&mut self, key: &Key, candidate: Option<&Candidate>) {
        let bytes = candidate.map(|Candidate { page, event, is_followed, is_new, records }| {
            let mut bytes = [page.to_le_bytes(), event.to_le_bytes()].concat();
            bytes.push(u8::from(*is_followed) | u8::from(*is_new) << 1);
            records.iter().for_each(|record| bytes.push_cell(Cell::Bytes(&record.0)));
            bytes
        });
        self.index.put(self.candidate_slot(key), &key.0, bytes.as_deref());
    }

    fn page_slot(&self, number: u64) -> Slot {
        Slot { map: self.links.map + 2, bucket: number }
    }

    /// Adds a page to the queue, with the source's time of its cause.
    pub fn push_page(&mut self, time_ms: u64, keys: &[Key]) {
        let mut bytes = time_ms.to_le_bytes().to_vec();
        keys.iter().for_each(|key| bytes.push_cell(Cell::Bytes(&key.0)));
        self.index.put(self.page_slot(self.links.tail), b"page", Some(&bytes));
        self.links.tail += 1;
    }

    /// `None` for one that a crash has taken back. The log brings its keys again.
    pub fn page(&mut self, number: u64) -> Option<(u64, Vec<Key>)> {
        let bytes = self.index.get(self.page_slot(number), b"page")?;
        let (time_ms, keys) = bytes.split_first_chunk()?;
        Some((u64::from_le_bytes(*time_ms), Row(keys).map(|key| Key(key.identity().to_vec())).collect()))
    }

    /// Drops the pages below this number.
    pub fn pop_pages(&mut self, end: u64) {
        (self.links.head..end).for_each(|number| self.index.put(self.page_slot(number), b"page", None));
        self.links.head = end;
    }
}
