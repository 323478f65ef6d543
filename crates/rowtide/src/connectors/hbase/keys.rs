//! Row keys. `docs/hbase.md` describes them.

use rowtide_core::{Cell, Key};
use sha2::{Digest, Sha256};

const MAX_PLAIN_BYTES: usize = 4096;
/// Begins a row key that holds the packed key, because the plain form would be ambiguous. No UTF-8 begins so.
const SPELT_OUT: &[u8] = b"\xff\x00";
/// Begins a row key that holds only a hash, because the key is too long.
const HASHED: &[u8] = b"\xff\x01";

/// The prefix of the row keys in one salt bucket.
pub(super) fn bucket(number: u32) -> String {
    format!("{number:02x}:")
}

/// The HBase row key for a primary key. `salt` is the number of buckets, or zero.
pub(super) fn row_key(key: &Key, salt: u16) -> Vec<u8> {
    let mut plain = Vec::with_capacity(key.0.len());
    let is_single = key.cells().count() == 1;
    for (place, cell) in key.cells().enumerate() {
        plain.extend(&b"|"[..place.min(1)]);
        for byte in cell.identity() {
            plain.extend((!is_single && matches!(byte, b'|' | b'\\')).then_some(b'\\'));
            plain.push(*byte);
        }
    }
    let is_inexact = key.cells().any(|cell| matches!(cell, Cell::Inexact { .. }));
    let unsalted = match &plain[..] {
        _ if plain.len() > MAX_PLAIN_BYTES => [HASHED, &Sha256::digest(&key.0)].concat(),
        [] | [0xff, 0 | 1, ..] => [SPELT_OUT, &key.0].concat(),
        _ if is_inexact => [SPELT_OUT, &key.0].concat(),
        _ => plain,
    };
    match salt {
        0 => unsalted,
        _ => [bucket(crc32fast::hash(&unsalted) % u32::from(salt)).into_bytes(), unsalted].concat(),
    }
}

/// What the row keys of one shard begin with, in their order. Under the last of each bucket lie other shards' rows too.
pub(super) fn shard_prefixes(source: &str, salt: u16) -> Vec<Vec<u8>> {
    let cell = Cell::Text(source.as_bytes());
    let unsalted = [
        row_key(&Key::from_iter([cell, Cell::Text(b"")]), 0),
        [SPELT_OUT, &Key::from_iter([cell]).0].concat(),
        HASHED.into(),
    ];
    let buckets = (0..salt.max(1)).map(|number| if salt == 0 { String::new() } else { bucket(number.into()) });
    buckets.flat_map(|bucket| unsalted.clone().map(|prefix| [bucket.as_bytes(), &prefix].concat())).collect()
}

fn unsalted(row: &[u8], salt: u16) -> &[u8] {
    row.get(if salt == 0 { 0 } else { bucket(0).len() }..).unwrap_or_default()
}

/// The primary key, if the row key holds it in packed form.
pub(super) fn spelt_out_key(row: &[u8], salt: u16) -> Option<Key> {
    unsalted(row, salt).strip_prefix(SPELT_OUT).map(|packed| Key(packed.to_vec()))
}

pub(super) fn is_hashed(row: &[u8], salt: u16) -> bool {
    unsalted(row, salt).starts_with(HASHED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_as_documented() {
        let key = |cells: &[Cell<'_>], salt: u16| row_key(&cells.iter().copied().collect(), salt);
        assert_eq!(key(&[Cell::Text(b"a|b")], 0), b"a|b");
        assert_eq!(key(&[Cell::Number(b"7"), Cell::Text(b"a|\\")], 0), b"7|a\\|\\\\");
        assert_eq!(key(&[Cell::Number(b"7")], 16), b"02:7");
        assert_eq!(spelt_out_key(&key(&[Cell::Text(b"")], 4), 4), Some(Key::from_iter([Cell::Text(b"")])));
        assert!(is_hashed(&key(&[Cell::Text(&[b'x'; 5000])], 0), 0));
    }
}
