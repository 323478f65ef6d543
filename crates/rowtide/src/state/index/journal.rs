//! The latest entries, in the order in which they were put: in memory, and in a file.

use super::entry::Entry;
use foldhash::HashMap;
use rowtide_core::capture::Slot;
use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const NONE: u32 = u32::MAX;

pub(super) fn path_of(folder: &Path, start: u64) -> PathBuf {
    folder.join(format!("{start:016x}.log"))
}

/// The last part of the journal.
pub(super) struct Journal {
    /// Its offset in the whole.
    pub start: u64,
    pub path: PathBuf,
    bytes: Vec<u8>,
    written: usize,
    /// Where each entry begins, and the number of the one before it in its slot.
    entries: Vec<(u32, u32)>,
    /// The number of each slot's last entry.
    last: HashMap<Slot, u32>,
}

impl Journal {
    pub fn new(folder: &Path, start: u64) -> Self {
        Self {
            start,
            path: path_of(folder, start),
            bytes: Vec::new(),
            written: 0,
            entries: Vec::new(),
            last: HashMap::default(),
        }
    }

    /// Reads the part that begins at `start`, up to the offset `end`.
    pub fn resume(folder: &Path, start: u64, end: u64) -> io::Result<Self> {
        let mut journal = Self::new(folder, start);
        let mut bytes = Vec::new();
        if end > start {
            File::open(&journal.path)?.take(end - start).read_to_end(&mut bytes)?;
        }
        let mut rest = &bytes[..];
        while let Some((sum, framed)) = rest.split_first_chunk()
            && let Some((entry, after)) = Entry::read(framed)
            && *sum == checksum(&framed[..framed.len() - after.len()])
        {
            journal.push(entry);
            rest = after;
        }
        journal.written = journal.bytes.len();
        if start + journal.written as u64 == end {
            Ok(journal)
        } else {
            Err(io::Error::other("its journal is short or damaged"))
        }
    }

    /// Keeps its memory.
    pub fn begin_at(&mut self, folder: &Path, start: u64) {
        self.start = start;
        self.path = path_of(folder, self.start);
        self.bytes.clear();
        self.written = 0;
        self.entries.clear();
        self.last.clear();
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn slots(&self) -> usize {
        self.last.len()
    }

    /// Each entry follows its checksum.
    #[inline]
    pub fn push(&mut self, entry: Entry<'_>) {
        self.bytes.extend_from_slice(&[0; 4]);
        let start = self.bytes.len();
        entry.write(&mut self.bytes);
        let sum = checksum(&self.bytes[start..]);
        self.bytes[start - 4..start].copy_from_slice(&sum);
        let before = self.last.insert(entry.slot, self.entries.len() as u32);
        self.entries.push((start as u32, before.unwrap_or(NONE)));
    }

    pub fn has_unwritten(&self) -> bool {
        self.written < self.bytes.len()
    }

    pub fn write(&self) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
        file.write_all_at(&self.bytes[self.written..], self.written as u64)?;
        file.sync_data()
    }

    pub fn note_written(&mut self) {
        self.written = self.bytes.len();
    }

    /// The newest comes first.
    pub fn of_slot(&self, slot: Slot) -> impl Iterator<Item = Entry<'_>> {
        let before = |number: &u32| Some(self.entries[*number as usize].1).filter(|before| *before != NONE);
        let numbers = std::iter::successors(self.last.get(&slot).copied(), before);
        numbers.filter_map(|number| Some(Entry::read(&self.bytes[self.entries[number as usize].0 as usize..])?.0))
    }

    /// The newest entry of each place, sorted.
    pub fn sorted(&self) -> impl Iterator<Item = Entry<'_>> {
        let entry = |start: u32| Entry::read(&self.bytes[start as usize..]).map_or(Entry::FIRST, |(entry, _)| entry);
        let mut order: Vec<_> = self.entries.iter().map(|(start, _)| (entry(*start).slot, *start)).collect();
        order.sort_unstable_by_key(|(slot, _)| *slot);
        for slot in order.chunk_by_mut(|a, b| a.0 == b.0) {
            slot.sort_unstable_by_key(|(_, start)| (entry(*start).key, Reverse(*start)));
        }
        order.dedup_by(|a, b| a.0 == b.0 && entry(a.1).key == entry(b.1).key);
        order.into_iter().map(move |(_, start)| entry(start))
    }
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_le_bytes()
}
