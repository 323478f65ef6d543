//! Rows, packed so that one slice holds a whole row and no value needs an allocation.
//!
//! Each cell is a tag byte, a little-endian 32-bit length, and that many bytes. The state stores keys in this form, so
//! the tags must not change.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::fmt;

const HEADER: usize = 5;
const NULL: u8 = 0;
const ABSENT: u8 = 1;
const NUMBER: u8 = 2;
const TEXT: u8 = 3;
const BYTES: u8 = 4;
const INEXACT: u8 = 5;

/// One value in its canonical form: a snapshot, the log and a message all give the same bytes for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// SQL's NULL. JSON's `null` in a JSON column is text instead.
    Null,
    /// The value is unknown, because a partial row image left it out.
    Absent,
    /// An integer or a floating-point number as ASCII, in JSON's grammar. PostgreSQL's `true` and `false` too.
    Number(&'a [u8]),
    /// UTF-8 text. Decimals, dates, times, JSON documents and labels take this form too.
    Text(&'a [u8]),
    /// Binary data, as the source stores it.
    Bytes(&'a [u8]),
    /// Text whose UTF-8 form would not convert back to the bytes that the source stores.
    Inexact {
        /// The bytes in the column's own character set.
        stored: &'a [u8],
        /// The nearest UTF-8 text.
        text: &'a [u8],
    },
}

impl<'a> Cell<'a> {
    /// The value as a store that has only UTF-8 holds it: inexact text loses its stored bytes.
    pub fn as_plain(self) -> Self {
        if let Cell::Inexact { text, .. } = self { Cell::Text(text) } else { self }
    }

    /// The bytes that tell this value from others of its column. They are empty for NULL and for an absent value.
    pub fn identity(self) -> &'a [u8] {
        match self {
            Cell::Null | Cell::Absent => &[],
            Cell::Number(bytes) | Cell::Text(bytes) | Cell::Bytes(bytes) | Cell::Inexact { stored: bytes, .. } => bytes,
        }
    }
}

/// A packed row, which iterates over its cells in column order. Bytes that are cut short end the iteration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a>(pub &'a [u8]);

impl<'a> Iterator for Row<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        let ([tag, length @ ..], rest) = self.0.split_first_chunk::<HEADER>()?;
        let (bytes, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.0 = rest;
        Some(match *tag {
            NULL => Cell::Null,
            NUMBER => Cell::Number(bytes),
            TEXT => Cell::Text(bytes),
            BYTES => Cell::Bytes(bytes),
            INEXACT => {
                let (length, both) = bytes.split_first_chunk()?;
                let (stored, text) = both.split_at_checked(u32::from_le_bytes(*length) as usize)?;
                Cell::Inexact { stored, text }
            }
            _ => Cell::Absent,
        })
    }
}

impl<'a> Row<'a> {
    /// The cell of column `index`, or [`Cell::Absent`] past the end. It walks over all cells before that one.
    #[inline]
    pub fn cell(mut self, index: usize) -> Cell<'a> {
        self.nth(index).unwrap_or(Cell::Absent)
    }
}

/// Packs cells into a buffer, for [`Row`] to read.
///
/// Each call appends exactly one cell. A `write` closure gets the whole buffer and must only append to it. Its result
/// is passed back, and the cell is complete even if that is an error. Nothing checks that the bytes fit the kind of
/// cell.
pub trait RowWriter {
    /// Appends a copy of `cell`.
    fn push_cell(&mut self, cell: Cell<'_>);
    /// Appends a number that `write` prints in place.
    fn push_number<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T;
    /// Appends text that `write` prints in place.
    fn push_text<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T;
    /// Appends binary that `write` makes in place.
    fn push_bytes<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T;
    /// Appends `stored`, with the nearest text, which `write` prints in place.
    fn push_inexact<T>(&mut self, stored: &[u8], write: impl FnOnce(&mut Vec<u8>) -> T) -> T;
}

#[inline]
fn push_in_place<T>(out: &mut Vec<u8>, tag: u8, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.extend_from_slice(&[tag, 0, 0, 0, 0]);
    let start = out.len();
    let result = write(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    result
}

impl RowWriter for Vec<u8> {
    #[inline]
    fn push_cell(&mut self, cell: Cell<'_>) {
        let (tag, bytes) = match cell {
            Cell::Null => (NULL, &[][..]),
            Cell::Absent => (ABSENT, &[][..]),
            Cell::Number(bytes) => (NUMBER, bytes),
            Cell::Text(bytes) => (TEXT, bytes),
            Cell::Bytes(bytes) => (BYTES, bytes),
            Cell::Inexact { stored, text } => return self.push_inexact(stored, |out| out.extend_from_slice(text)),
        };
        let [a, b, c, d] = (bytes.len() as u32).to_le_bytes();
        self.extend_from_slice(&[tag, a, b, c, d]);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn push_number<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        push_in_place(self, NUMBER, write)
    }

    #[inline]
    fn push_text<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        push_in_place(self, TEXT, write)
    }

    #[inline]
    fn push_bytes<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        push_in_place(self, BYTES, write)
    }

    fn push_inexact<T>(&mut self, stored: &[u8], write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        push_in_place(self, INEXACT, |out| {
            out.extend_from_slice(&(stored.len() as u32).to_le_bytes());
            out.extend_from_slice(stored);
            write(out)
        })
    }
}

/// A few packed cells that own their bytes: a row's key, or a column's fill.
///
/// Keys are equal when their bytes are. Their `Ord` is only some fixed order, not the server's.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub Vec<u8>);

impl Key {
    /// The key's cells, in the order of [`Schema::key`](crate::Schema::key).
    pub fn cells(&self) -> Row<'_> {
        Row(&self.0)
    }

    /// The bytes that tell it from other keys: each part after its big-endian 32-bit length. Targets store these.
    pub fn identity(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.len());
        for part in self.cells().map(Cell::identity) {
            bytes.extend_from_slice(&(part.len() as u32).to_be_bytes());
            bytes.extend_from_slice(part);
        }
        bytes
    }
}

impl<'a> FromIterator<Cell<'a>> for Key {
    fn from_iter<I: IntoIterator<Item = Cell<'a>>>(cells: I) -> Self {
        let mut bytes = Vec::new();
        cells.into_iter().for_each(|cell| bytes.push_cell(cell));
        Self(bytes)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |cell: Cell<'_>| match cell {
            Cell::Number(digits) => String::from_utf8_lossy(digits).into_owned(),
            Cell::Text(text) | Cell::Inexact { text, .. } => format!("{:?}", String::from_utf8_lossy(text)),
            Cell::Bytes(bytes) => format!("0x{}", hex::encode(bytes)),
            Cell::Null | Cell::Absent => "NULL".to_owned(),
        };
        f.write_str(&self.cells().map(show).collect::<Vec<_>>().join(","))
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        hex::decode(String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}
