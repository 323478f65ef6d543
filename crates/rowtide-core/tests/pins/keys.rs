//! Keys, as a state and a tombstone hold them.

use rowtide_core::guard::Entry;
use rowtide_core::{Cell, Key, Version};

const CELLS: [(Cell<'_>, &str); 6] = [
    (Cell::Null, "0000000000"),
    (Cell::Absent, "0100000000"),
    (Cell::Number(b"-7"), "02020000002d37"),
    (Cell::Text("é".as_bytes()), "0302000000c3a9"),
    (Cell::Bytes(b"\x00\xff"), "040200000000ff"),
    (Cell::Inexact { stored: b"\xa1\x40", text: b"?" }, "050700000002000000a1403f"),
];

fn key_of_every_cell() -> Key {
    CELLS.iter().map(|(cell, _)| *cell).collect()
}

fn tombstone_key(text: &str) -> String {
    let key = Key::from_iter([Cell::Text(text.as_bytes())]);
    hex::encode(Entry { key, version: Version::ZERO, row: None, clears: false }.tombstone_key())
}

#[test]
fn a_cell_is_a_tag_a_length_and_its_bytes() {
    for (cell, packed) in CELLS {
        assert_eq!(hex::encode(Key::from_iter([cell]).0), packed);
        assert_eq!(Vec::from_iter(Key(hex::decode(packed).unwrap()).cells()), [cell]);
    }
}

#[test]
fn a_key_in_json_is_its_cells_in_hexadecimal() {
    let json = format!("\"{}\"", CELLS.map(|(_, packed)| packed).concat());
    assert_eq!(serde_json::to_string(&key_of_every_cell()).unwrap(), json);
    assert_eq!(serde_json::from_str::<Key>(&json).unwrap(), key_of_every_cell());
}

#[test]
fn an_identity_is_each_part_behind_its_length() {
    let parts = ["00000000", "00000000", "000000022d37", "00000002c3a9", "0000000200ff", "00000002a140"];
    assert_eq!(hex::encode(key_of_every_cell().identity()), parts.concat());
}

#[test]
fn a_tombstone_key_is_hashed_above_200_bytes() {
    assert_eq!(tombstone_key(&"a".repeat(196)), format!("000000c4{}", "61".repeat(196)));
    assert_eq!(tombstone_key(&"a".repeat(197)), "ff7161f263990a516e2967b53527324030804f2cca1c21d9b74738ca54442fdb16");
}
