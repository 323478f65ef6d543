//! Makes cells and keys of what is read back from a store, where anyone may have written anything.

use crate::api::KeyPage;
use rowtide_core::{Cell, Column, ColumnType, Encoding, Key, Schema, is_number};

/// The cell that a store means by these bytes. What is no number stays bytes, since numbers go into SQL unquoted.
pub fn cell_of<'a>(bytes: &'a [u8], kind: &ColumnType) -> Cell<'a> {
    match (kind.encoding(), kind) {
        (Encoding::Number, ColumnType::Postgres(_)) if matches!(bytes, b"true" | b"false") => Cell::Number(bytes),
        (_, ColumnType::Postgres(_))
            if matches!(bytes, b"NaN" | b"Infinity" | b"-Infinity") && kind.encoding() != Encoding::Bytes =>
        {
            Cell::Text(bytes)
        }
        (Encoding::Number, _) | (_, ColumnType::Decimal { .. }) if !is_number(bytes) => Cell::Bytes(bytes),
        (Encoding::Number, _) => Cell::Number(bytes),
        (Encoding::Text, _) if str::from_utf8(bytes).is_ok() => Cell::Text(bytes),
        _ => Cell::Bytes(bytes),
    }
}

/// Whether the source could be asked for this key.
pub fn is_possible(key: &Key, schema: &Schema) -> bool {
    let fits = |(cell, column): (Cell<'_>, &Column)| match cell {
        Cell::Inexact { .. } => column.kind.nearest().collation().is_some(),
        Cell::Bytes(_) => column.kind.encoding() == Encoding::Bytes,
        cell => cell == cell_of(cell.identity(), &column.kind),
    };
    key.cells().count() == schema.key.len() && key.cells().zip(schema.key_columns()).all(fits)
}

/// Parts the keys that the source could be asked for from the others.
pub fn key_page(keys: Vec<Key>, schema: &Schema, next: Option<Key>) -> KeyPage {
    let (keys, strays): (_, Vec<_>) = keys.into_iter().partition(|key| is_possible(key, schema));
    KeyPage { keys, next, strays: strays.iter().map(|key| format!("{key:?}")).collect() }
}
