//! Quotes names and values. Sessions have `standard_conforming_strings` on, so a backslash means nothing.

use crate::catalog::PARTITIONED;
use rowtide_core::{Cell, Column, Schema, TableName};

/// The server cuts a longer name short, with no error.
pub const MAX_NAME_BYTES: usize = 63;

/// A name in double quotes.
pub fn name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A table's name with its schema.
pub fn table(table: &TableName) -> String {
    format!("{}.{}", name(&table.database), name(&table.table))
}

/// The table as a query names it. One that inherits from it is a table of its own, and a partition is not.
pub fn rows_of(schema: &Schema) -> String {
    let only = if schema.traits.engine.as_deref() == Some(PARTITIONED) { "" } else { "ONLY " };
    format!("{only}{}", table(&schema.name))
}

/// A text in single quotes.
pub fn text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The same for bytes, which need not be UTF-8.
pub fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'\'');
    for byte in text {
        out.extend(std::iter::repeat_n(*byte, if *byte == b'\'' { 2 } else { 1 }));
    }
    out.push(b'\'');
}

/// Appends the cell as a value of the column's type.
pub fn write_value(out: &mut Vec<u8>, cell: Cell<'_>, column: &Column) {
    match cell {
        Cell::Null | Cell::Absent => out.extend(b"NULL"),
        Cell::Bytes(bytes) => out.extend(format!("'\\x{}'", hex::encode(bytes)).bytes()),
        _ => write_text(out, cell.identity()),
    }
    // The name is as this server's catalog has spelt it.
    out.extend(column.kind.as_postgres().iter().flat_map(|kind| format!("::{}", kind.cast()).into_bytes()));
}

/// The items with commas between them.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// An array of object ids.
pub fn oids(oids: impl IntoIterator<Item = u32>) -> String {
    format!("'{{{}}}'::oid[]", list(oids))
}
