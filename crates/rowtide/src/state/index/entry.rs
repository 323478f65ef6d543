//! An entry as the journal and the runs store it, and the merge of several sorted lists of them.

use super::run::Cursor;
use rowtide_core::capture::Slot;
use std::io;

/// Stored as its map and its bucket, little-endian, the key's length, one more than the value's, and then those two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry<'a> {
    pub slot: Slot,
    pub key: &'a [u8],
    /// `None` hides the older entries of its key.
    pub value: Option<&'a [u8]>,
}

/// A length below this is one byte. Any other is this byte and four more.
const LONG: u8 = u8::MAX;

fn write_length(out: &mut Vec<u8>, length: usize) {
    match u8::try_from(length) {
        Ok(short) if short < LONG => out.push(short),
        _ => out.extend([LONG].into_iter().chain((length as u32).to_le_bytes())),
    }
}

#[inline]
fn read_length(bytes: &[u8]) -> Option<(usize, &[u8])> {
    match bytes.split_first()? {
        (&LONG, rest) => rest.split_first_chunk().map(|(long, rest)| (u32::from_le_bytes(*long) as usize, rest)),
        (short, rest) => Some((usize::from(*short), rest)),
    }
}

impl<'a> Entry<'a> {
    /// It sorts before all that can be put.
    pub const FIRST: Entry<'static> = Entry { slot: Slot { map: 0, bucket: 0 }, key: &[], value: None };

    /// What entries are sorted by.
    #[inline]
    pub fn place(&self) -> (Slot, &'a [u8]) {
        (self.slot, self.key)
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.slot.map.to_le_bytes());
        out.extend_from_slice(&self.slot.bucket.to_le_bytes());
        write_length(out, self.key.len());
        write_length(out, self.value.map_or(0, |value| value.len() + 1));
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.value.unwrap_or_default());
    }

    /// The first entry in these bytes, and the bytes behind it.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (map, rest) = bytes.split_first_chunk()?;
        let (bucket, rest) = rest.split_first_chunk()?;
        let (key_length, rest) = read_length(rest)?;
        let (value_length, rest) = read_length(rest)?;
        let (key, rest) = rest.split_at_checked(key_length)?;
        let (value, rest) = rest.split_at_checked(value_length.saturating_sub(1))?;
        let slot = Slot { map: u32::from_le_bytes(*map), bucket: u64::from_le_bytes(*bucket) };
        Some((Self { slot, key, value: (value_length > 0).then_some(value) }, rest))
    }
}

/// Gives the newest entry of each place, in order.
pub(super) struct Merged<'a> {
    /// The oldest first.
    cursors: Vec<Cursor<'a>>,
    /// Newer than all of those, and sorted.
    newest: std::iter::Peekable<std::vec::IntoIter<Entry<'a>>>,
    /// The cursors that stand at the place that was given last.
    spent: Vec<usize>,
}

impl<'a> Merged<'a> {
    pub fn new(cursors: Vec<Cursor<'a>>, newest: Vec<Entry<'a>>) -> Self {
        Self { cursors, newest: newest.into_iter().peekable(), spent: Vec::new() }
    }

    pub fn next(&mut self) -> io::Result<Option<Entry<'_>>> {
        self.spent.drain(..).try_for_each(|place| self.cursors[place].advance())?;
        let mut least = self.newest.peek().copied();
        let mut is_newest = least.is_some();
        for (place, entry) in
            self.cursors.iter().enumerate().rev().filter_map(|(place, cursor)| Some((place, cursor.entry()?)))
        {
            let order = least.map(|least| entry.place().cmp(&least.place()));
            if order.is_none_or(|order| order.is_lt()) {
                least = Some(entry);
                is_newest = false;
                self.spent.clear();
            }
            if order.is_none_or(|order| order.is_le()) {
                self.spent.push(place);
            }
        }
        self.newest.next_if(|_| is_newest);
        Ok(least)
    }
}
