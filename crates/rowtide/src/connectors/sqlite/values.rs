//! How the source's types and values are held in SQLite.

use crate::store::cells::cell_of;
use rowtide_core::{Cell, Column, ColumnType, Encoding, Key, PgClass, RowWriter, write_double};
use rusqlite::types::ValueRef;

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The declared type, which decides how SQLite converts what it is given.
pub(super) fn declared_type(kind: &ColumnType) -> &'static str {
    match (kind.nearest(), kind.encoding()) {
        // INTEGER would round the values past 2^63, which are held as text. With no type, nothing is converted.
        (ColumnType::Int { bytes: 8, unsigned: true, .. } | ColumnType::Bit(64), _) => "",
        // Decimals are given as text, which these convert. So many digits always read back the same.
        (ColumnType::Decimal { precision: ..=18, scale: 0, .. }, _) => "INTEGER",
        (ColumnType::Float | ColumnType::Double | ColumnType::Decimal { precision: ..=15, .. }, _) => "REAL",
        (_, Encoding::Number) => "INTEGER",
        (_, Encoding::Text) => "TEXT",
        (_, Encoding::Bytes) => "BLOB",
    }
}

/// A cell as SQLite stores it.
pub(super) fn value<'a>(cell: Cell<'a>, column: &Column, is_key: bool) -> ValueRef<'a> {
    match cell {
        Cell::Null | Cell::Absent => ValueRef::Null,
        Cell::Number(digits) => {
            let text = str::from_utf8(digits).unwrap_or_default();
            let number = match column.kind.nearest() {
                _ if matches!(digits, b"true" | b"false") => Some(ValueRef::Integer((digits == b"true").into())),
                ColumnType::Float | ColumnType::Double => text.parse().ok().map(ValueRef::Real),
                _ => text.parse().ok().map(ValueRef::Integer),
            };
            number.unwrap_or(ValueRef::Text(digits))
        }
        // Two keys may share their nearest text, and must stay two rows.
        Cell::Inexact { stored, .. } if is_key => ValueRef::Blob(stored),
        Cell::Text(text) | Cell::Inexact { text, .. } => ValueRef::Text(text),
        Cell::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}

/// The DECIMAL that a number stands for. `None` if it has digits beyond the column's scale.
fn decimal_text(value: ValueRef<'_>, kind: &ColumnType) -> Option<String> {
    let ColumnType::Decimal { scale, .. } = *kind.nearest() else { return None };
    let number = match value {
        ValueRef::Integer(number) if scale == 0 => return Some(number.to_string()),
        ValueRef::Integer(number) => number as f64,
        ValueRef::Real(number) => number,
        _ => return None,
    };
    let text = format!("{number:.*}", scale.into());
    // SQLite's own reading of the digits may be off by the last bit.
    Some(text).filter(|text| text.parse::<f64>().is_ok_and(|read| read.to_bits().abs_diff(number.to_bits()) <= 1))
}

/// The way back from `value`.
pub(super) fn push_cell(out: &mut Vec<u8>, value: ValueRef<'_>, column: &Column, is_key: bool) {
    if let Some(text) = decimal_text(value, &column.kind) {
        return out.push_cell(Cell::Text(text.as_bytes()));
    }
    match value {
        ValueRef::Null => out.push_cell(Cell::Null),
        ValueRef::Integer(number @ 0..=1)
            if column.kind.as_postgres().is_some_and(|kind| kind.class == PgClass::Boolean) =>
        {
            out.push_cell(Cell::Number(if number == 1 { b"true" } else { b"false" }))
        }
        ValueRef::Integer(number) => out.push_cell(Cell::Number(itoa::Buffer::new().format(number).as_bytes())),
        ValueRef::Real(number) if number.is_finite() => out.push_number(|out| write_double(out, number)),
        ValueRef::Real(_) => out.push_cell(Cell::Absent),
        ValueRef::Text(text) => out.push_cell(cell_of(text, &column.kind)),
        ValueRef::Blob(stored) if is_key && column.kind.nearest().collation().is_some() => {
            out.push_cell(Cell::Inexact { stored, text: stored })
        }
        ValueRef::Blob(bytes) => out.push_cell(Cell::Bytes(bytes)),
    }
}

/// A row's first values, each with its exact kind, which decides its order. A cell would lose that for a stray value.
pub(super) fn to_cursor(row: &rusqlite::Row<'_>, count: usize) -> Key {
    let mut out = Vec::new();
    for place in 0..count {
        match row.get_ref_unwrap(place) {
            ValueRef::Null => out.push_cell(Cell::Null),
            ValueRef::Integer(number) => out.push_cell(Cell::Number(number.to_string().as_bytes())),
            ValueRef::Real(number) => out.push_cell(Cell::Number(format!("{number:e}").as_bytes())),
            ValueRef::Text(text) => out.push_cell(Cell::Text(text)),
            ValueRef::Blob(bytes) => out.push_cell(Cell::Bytes(bytes)),
        }
    }
    Key(out)
}

/// The way back from `to_cursor`.
pub(super) fn from_cursor(cursor: &Key) -> impl Iterator<Item = ValueRef<'_>> {
    cursor.cells().map(|cell| match cell {
        Cell::Number(digits) => {
            let text = str::from_utf8(digits).unwrap_or_default();
            text.parse().map_or_else(|_| ValueRef::Real(text.parse().unwrap_or_default()), ValueRef::Integer)
        }
        Cell::Text(text) => ValueRef::Text(text),
        Cell::Bytes(bytes) => ValueRef::Blob(bytes),
        _ => ValueRef::Null,
    })
}

/// A literal that is sure to give this value.
pub(super) fn literal(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => Some("NULL".into()),
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Blob(bytes) => Some(format!("x'{}'", hex::encode(bytes))),
        ValueRef::Text(text) if !text.contains(&0) => {
            Some(format!("'{}'", String::from_utf8_lossy(text).replace('\'', "''")))
        }
        _ => None,
    }
}
