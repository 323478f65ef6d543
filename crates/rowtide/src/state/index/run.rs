//! A sorted file of entries, which never changes.
//!
//! It holds blocks of entries, then a Bloom filter of its slots, then the first entry of each block with the block's
//! offset as its value. The footer has where the last two begin, and the count of slots. Each part ends in a CRC-32.

use super::entry::Entry;
use rowtide_core::capture::Slot;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const BLOCK_BYTES: usize = 4 << 10;
const FOOTER_BYTES: u64 = 3 * 8 + 4;
/// That is 16 bits for each, and about one false answer in 200.
const SLOTS_PER_WORD: usize = 4;

fn path_of(folder: &Path, span: &Range<u64>) -> PathBuf {
    folder.join(format!("{:016x}-{:016x}.run", span.start, span.end))
}

/// The part of the journal that the file at this path stands for. `None` if it is no run.
pub(super) fn span_of(path: &Path) -> Option<Range<u64>> {
    let (start, end) = path.file_name()?.to_str()?.strip_suffix(".run")?.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?).filter(|span| !span.is_empty())
}

/// The place of the slot's word in a filter of this length, and its bits there.
#[inline]
fn bits_of(slot: Slot, words: usize) -> (usize, u64) {
    let mix = |number: u64| (number ^ number >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash = mix(mix(slot.bucket.wrapping_add(mix(slot.map.into()))));
    let bits = mix(hash);
    (
        ((u128::from(hash) * words as u128) >> 64) as usize,
        (0..5).fold(0, |word, step| word | 1 << (bits >> (58 - 6 * step) & 63)),
    )
}

/// Stands for the slot's map in a filter. Its word stays in the processor's cache.
fn whole_map(slot: Slot) -> Slot {
    Slot { bucket: u64::MAX, ..slot }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "one of its files is damaged")
}

/// Reads a part into `bytes`, without its checksum.
fn read_part(file: &File, part: Range<u64>, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.resize(part.end.checked_sub(part.start).ok_or_else(damaged)? as usize, 0);
    file.read_exact_at(bytes, part.start)?;
    let (body, sum) = bytes.split_last_chunk().ok_or_else(damaged)?;
    if crc32fast::hash(body).to_le_bytes() != *sum {
        return Err(damaged());
    }
    bytes.truncate(body.len());
    Ok(())
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
}

pub(super) struct Run {
    pub path: PathBuf,
    pub span: Range<u64>,
    /// The size of its blocks.
    pub bytes: u64,
    pub slots: usize,
    file: File,
    filter: Vec<u64>,
    firsts: Vec<u8>,
    /// Where each entry begins in `firsts`.
    blocks: Vec<u32>,
}

impl Run {
    pub fn open(folder: &Path, span: Range<u64>) -> io::Result<Self> {
        let path = path_of(folder, &span);
        let file = File::open(&path)?;
        let end = file.metadata()?.len().checked_sub(FOOTER_BYTES).ok_or_else(damaged)?;
        let mut part = Vec::new();
        read_part(&file, end..end + FOOTER_BYTES, &mut part)?;
        let [bytes, filter_end, slots] = words(&part)[..] else { return Err(damaged()) };
        read_part(&file, bytes..filter_end, &mut part)?;
        let filter = words(&part);
        let mut firsts = Vec::new();
        read_part(&file, filter_end..end, &mut firsts)?;
        let next =
            |start: &u32| Entry::read(&firsts[*start as usize..]).map(|(_, rest)| (firsts.len() - rest.len()) as u32);
        let mut blocks: Vec<_> = std::iter::successors(Some(0), next).collect();
        blocks.pop();
        Ok(Self { path, span, bytes, slots: slots as usize, file, filter, firsts, blocks })
    }

    #[inline]
    pub fn may_have(&self, slot: Slot) -> bool {
        let has = |slot| {
            let (place, bits) = bits_of(slot, self.filter.len());
            self.filter.get(place).is_some_and(|word| word & bits == bits)
        };
        has(whole_map(slot)) && has(slot)
    }

    fn first_at(&self, start: u32) -> Entry<'_> {
        Entry::read(&self.firsts[start as usize..]).map_or(Entry::FIRST, |(entry, _)| entry)
    }

    fn offset_of(&self, block: usize) -> u64 {
        let offset = self.blocks.get(block).and_then(|start| self.first_at(*start).value?.first_chunk());
        offset.map_or(self.bytes, |bytes| u64::from_le_bytes(*bytes))
    }

    /// A cursor at the first entry past this one's place.
    pub fn after(&self, from: Entry<'_>) -> io::Result<Cursor<'_>> {
        let block = self.blocks.partition_point(|start| self.first_at(*start).place() <= from.place());
        let mut cursor = Cursor { run: self, next_block: block.saturating_sub(1), block: Vec::new(), start: 0 };
        cursor.fill()?;
        while let Some((_, rest)) =
            Entry::read(&cursor.block[cursor.start..]).filter(|(entry, _)| entry.place() <= from.place())
        {
            cursor.start = cursor.block.len() - rest.len();
        }
        cursor.fill().map(|()| cursor)
    }
}

pub(super) struct Cursor<'a> {
    run: &'a Run,
    next_block: usize,
    block: Vec<u8>,
    start: usize,
}

impl Cursor<'_> {
    /// `None` past the last.
    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        Entry::read(&self.block[self.start..]).map(|(entry, _)| entry)
    }

    pub fn advance(&mut self) -> io::Result<()> {
        self.start = self.block.len() - Entry::read(&self.block[self.start..]).map_or(0, |(_, rest)| rest.len());
        self.fill()
    }

    /// Reads the next block, if this one is used up.
    fn fill(&mut self) -> io::Result<()> {
        if self.start == self.block.len() && self.next_block < self.run.blocks.len() {
            self.start = 0;
            self.next_block += 1;
            let part = self.run.offset_of(self.next_block - 1)..self.run.offset_of(self.next_block);
            read_part(&self.run.file, part, &mut self.block)?;
        }
        Ok(())
    }
}

/// Makes a run of entries that come in order. It gets its name only once it is whole.
pub(super) struct Writer<'a> {
    folder: &'a Path,
    span: Range<u64>,
    file: BufWriter<File>,
    offset: u64,
    block: Vec<u8>,
    filter: Vec<u64>,
    firsts: Vec<u8>,
    last_slot: Option<Slot>,
    slots: u64,
}

impl<'a> Writer<'a> {
    /// It will have no more than this many `slots`.
    pub fn create(folder: &'a Path, span: Range<u64>, slots: usize) -> io::Result<Self> {
        let file = BufWriter::with_capacity(256 << 10, File::create(path_of(folder, &span).with_extension("new"))?);
        let filter = vec![0; slots / SLOTS_PER_WORD + 1];
        Ok(Self {
            folder,
            span,
            file,
            offset: 0,
            block: Vec::new(),
            filter,
            firsts: Vec::new(),
            last_slot: None,
            slots: 0,
        })
    }

    #[inline]
    pub fn push(&mut self, entry: Entry<'_>) -> io::Result<()> {
        if self.block.is_empty() {
            Entry { value: Some(&self.offset.to_le_bytes()), ..entry }.write(&mut self.firsts);
        }
        if self.last_slot.replace(entry.slot) != Some(entry.slot) {
            for slot in [entry.slot, whole_map(entry.slot)] {
                let (place, bits) = bits_of(slot, self.filter.len());
                self.filter[place] |= bits;
            }
            self.slots += 1;
        }
        entry.write(&mut self.block);
        if self.block.len() < BLOCK_BYTES { Ok(()) } else { self.end_part().map(drop) }
    }

    /// Writes what `block` holds, and gives the offset past it.
    fn end_part(&mut self) -> io::Result<u64> {
        self.block.extend(crc32fast::hash(&self.block).to_le_bytes());
        self.file.write_all(&self.block)?;
        self.offset += self.block.len() as u64;
        self.block.clear();
        Ok(self.offset)
    }

    pub fn finish(mut self) -> io::Result<Run> {
        let bytes = if self.block.is_empty() { self.offset } else { self.end_part()? };
        self.block.extend(std::mem::take(&mut self.filter).into_iter().flat_map(u64::to_le_bytes));
        let filter_end = self.end_part()?;
        self.block = std::mem::take(&mut self.firsts);
        self.end_part()?;
        self.block = [bytes, filter_end, self.slots].map(u64::to_le_bytes).concat();
        self.end_part()?;
        self.file.into_inner()?.sync_data()?;
        let path = path_of(self.folder, &self.span);
        fs::rename(path.with_extension("new"), path)?;
        Run::open(self.folder, self.span)
    }
}
