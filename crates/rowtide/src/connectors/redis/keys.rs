//! The names of the keys: those of rows, and rowtide's own. Servers hold these, so they must not change.

use super::slots::{SLOTS, slot_of, tag_of};
use crate::store::cells::cell_of;
use crate::store::names::OWN_PREFIX;
use percent_encoding::percent_decode;
use rowtide_core::{Cell, Column, Encoding, Key, RowWriter, Schema, TableName};

/// No UTF-8 has this byte. In a key, it parts a text from the bytes that it only comes near to.
const INEXACT: u8 = 0xff;

/// A colon ends it in a key, so it has none.
pub(super) fn table_of(table: &TableName) -> String {
    table.table.replace('%', "%25").replace(':', "%3A")
}

/// Names the keys of one table, or of one shard of it.
pub(super) struct Names {
    prefix: String,
    /// `PREFIX` and `TABLE:`
    start: String,
    /// The table, and the shard if it has any.
    part: String,
    is_cluster: bool,
}

impl Names {
    pub fn new(prefix: &str, table: &TableName, source: Option<&str>, is_cluster: bool) -> Self {
        let table = table_of(table);
        let part = source.map_or(table.clone(), |source| format!("{table}:{source}"));
        Self { prefix: prefix.into(), start: format!("{prefix}{table}:"), part, is_cluster }
    }

    /// `TABLE:KEY`. Several parts have colons between them, and then none within.
    pub fn row(&self, key: &Key) -> Vec<u8> {
        let is_composite = key.cells().nth(1).is_some();
        let mut name = Vec::with_capacity(self.start.len() + key.0.len());
        name.extend_from_slice(self.start.as_bytes());
        for cell in key.cells() {
            let (text, stored) = match cell {
                Cell::Bytes(bytes) => (&[][..], bytes),
                Cell::Inexact { stored, text } => (text, stored),
                _ => (cell.identity(), &[][..]),
            };
            for byte in text {
                match byte {
                    b':' if is_composite => name.extend_from_slice(b"%3A"),
                    b'%' if is_composite => name.extend_from_slice(b"%25"),
                    _ => name.push(*byte),
                }
            }
            name.extend(matches!(cell, Cell::Inexact { .. }).then_some(INEXACT));
            name.extend(hex::encode(stored).bytes());
            name.push(b':');
        }
        name.pop();
        name
    }

    /// The key that has this name, if any has.
    pub fn key(&self, name: &[u8], schema: &Schema) -> Option<Key> {
        let rest = name.strip_prefix(self.start.as_bytes())?;
        let parts = match schema.key.len() {
            1 => vec![rest.to_vec()],
            _ => rest.split(|byte| *byte == b':').map(|part| percent_decode(part).collect()).collect(),
        };
        let mut key = Key::default();
        for (part, Column { kind, .. }) in parts.iter().zip(schema.key_columns()) {
            match memchr::memchr(INEXACT, part) {
                _ if kind.encoding() == Encoding::Bytes => key.0.push_cell(Cell::Bytes(&hex::decode(part).ok()?)),
                Some(end) => {
                    key.0.push_cell(Cell::Inexact { stored: &hex::decode(&part[end + 1..]).ok()?, text: &part[..end] })
                }
                None => key.0.push_cell(cell_of(part, kind)),
            }
        }
        (self.row(&key) == name).then_some(key)
    }

    /// How many hashes hold the stamps. A script's keys must share a slot, so a cluster has one for each.
    pub fn hashes(&self) -> u16 {
        if self.is_cluster { SLOTS } else { 1 }
    }

    /// The number of the hash that holds this row's stamp.
    pub fn hash_of(&self, row: &[u8]) -> u16 {
        if self.is_cluster { slot_of(row) } else { 0 }
    }

    pub fn hash(&self, number: u16) -> String {
        own_key(&self.prefix, Some(number).filter(|_| self.is_cluster), &format!("versions:{}", self.part))
    }
}

/// One of rowtide's own keys, which lies in that slot if one is given.
pub(super) fn own_key(prefix: &str, slot: Option<u16>, name: &str) -> String {
    match slot {
        Some(slot) => format!("{prefix}{OWN_PREFIX}:{{{}}}:{name}", tag_of(slot)),
        None => format!("{prefix}{OWN_PREFIX}:{name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_stored_names() {
        let names = Names::new("p:", &TableName::new("shop", "a:b"), None, false);
        let name = |cells: &[Cell<'_>]| names.row(&cells.iter().copied().collect()).escape_ascii().to_string();
        assert_eq!(name(&[Cell::Number(b"7")]), "p:a%3Ab:7");
        assert_eq!(name(&[Cell::Text(b"1:2%")]), "p:a%3Ab:1:2%");
        assert_eq!(name(&[Cell::Text(b"1:2%"), Cell::Bytes(b"\x01\xfe"), Cell::Text(b"")]), "p:a%3Ab:1%3A2%25:01fe:");
        assert_eq!(name(&[Cell::Inexact { stored: b"\x81", text: b"?" }]), r"p:a%3Ab:?\xff81");
        assert_eq!(names.hash(0), "p:_rowtide:versions:a%3Ab");
        let shard = Names::new("", &TableName::new("shop", "{t}"), Some("a/b.c"), true);
        assert_eq!(shard.hash(slot_of(b"0")), "_rowtide:{0}:versions:{t}:a/b.c");
    }
}
