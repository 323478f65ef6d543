//! A key index in memory, which loses what was not committed.

use rowtide_core::capture::{Collator, IndexEntry, IndexMark, KeyIndex, Slot};
use rowtide_core::{Cell, Collation, Result};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::rc::Rc;

type Place = (Slot, Vec<u8>);

#[derive(Default)]
pub struct Journal {
    /// Raise it to lose the index.
    pub id: u64,
    puts: Vec<(Place, Option<Vec<u8>>)>,
    committed: usize,
}

pub type Disk = Rc<RefCell<Journal>>;

pub struct MemoryIndex {
    disk: Disk,
    entries: BTreeMap<Place, Vec<u8>>,
}

impl MemoryIndex {
    pub fn open(disk: &Disk, mark: Option<IndexMark>) -> Self {
        let mut journal = disk.borrow_mut();
        let kept = mark.filter(|mark| mark.id == journal.id).map_or(0, |mark| mark.offset as usize);
        assert!(kept <= journal.committed, "a checkpoint lies past what was committed");
        journal.id += u64::from(kept == 0);
        journal.puts.truncate(kept);
        journal.committed = kept;
        let latest: BTreeMap<_, _> = journal.puts.iter().cloned().collect();
        let entries = latest.into_iter().filter_map(|(place, value)| Some((place, value?))).collect();
        Self { disk: disk.clone(), entries }
    }

    fn after(&self, place: Place, limit: usize, is_wanted: impl Fn(Slot) -> bool) -> Vec<IndexEntry> {
        let entries = self.entries.range((Excluded(place), Unbounded)).take_while(|((slot, _), _)| is_wanted(*slot));
        let entry = |((slot, key), value): (&Place, &Vec<u8>)| IndexEntry {
            bucket: slot.bucket,
            key: key.clone(),
            value: value.clone(),
        };
        entries.take(limit).map(entry).collect()
    }
}

impl KeyIndex for MemoryIndex {
    fn id(&self) -> u64 {
        self.disk.borrow().id
    }

    fn secret(&self) -> [u8; 16] {
        u128::from(self.id()).to_le_bytes()
    }

    fn put(&mut self, slot: Slot, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let place = (slot, key.to_vec());
        self.disk.borrow_mut().puts.push((place.clone(), value.map(<[u8]>::to_vec)));
        match value {
            Some(value) => self.entries.insert(place, value.to_vec()),
            None => self.entries.remove(&place),
        };
        Ok(())
    }

    fn list(&mut self, slot: Slot, after: &[u8], limit: usize) -> Result<Vec<IndexEntry>> {
        Ok(self.after((slot, after.to_vec()), limit, |found| found == slot))
    }

    fn list_map(&mut self, map: u32, after: Option<&IndexEntry>, limit: usize) -> Result<Vec<IndexEntry>> {
        let (bucket, key) = after.map(|entry| (entry.bucket, entry.key.clone())).unwrap_or_default();
        Ok(self.after((Slot { map, bucket }, key), limit, |found| found.map == map))
    }

    fn offset(&self) -> u64 {
        self.disk.borrow().puts.len() as u64
    }

    fn commit(&mut self) -> Result<()> {
        let mut journal = self.disk.borrow_mut();
        journal.committed = journal.puts.len();
        Ok(())
    }

    fn release(&mut self, _: u64, _: Vec<u32>) -> Result<()> {
        Ok(())
    }
}

pub struct IgnoreCase;

impl Collator for IgnoreCase {
    fn fold(&mut self, text: Cell<'_>, _: &Collation, out: &mut Vec<u8>) -> Result<()> {
        out.extend(text.identity().to_ascii_lowercase());
        Ok(())
    }
}
