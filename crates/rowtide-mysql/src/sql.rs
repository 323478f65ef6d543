//! Names and values as SQL, for sessions under `NO_BACKSLASH_ESCAPES`.

use rowtide_core::{Cell, Column, ColumnType, Key, TableName};

pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn table(table: &TableName) -> String {
    format!("{}.{}", name(&table.database), name(&table.table))
}

pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn write_quoted(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'\'');
    let mut start = 0;
    for quote in memchr::memchr_iter(b'\'', bytes) {
        out.extend_from_slice(&bytes[start..=quote]);
        start = quote;
    }
    out.extend_from_slice(&bytes[start..]);
    out.push(b'\'');
}

/// Writes a literal that a column of type `kind` stores as exactly this cell.
pub fn write_value(out: &mut Vec<u8>, cell: Cell<'_>, kind: &ColumnType) {
    match (cell, kind) {
        (Cell::Null | Cell::Absent, _) => out.extend_from_slice(b"NULL"),
        (Cell::Number(digits), ColumnType::Float | ColumnType::Double) => {
            out.extend_from_slice(digits);
            // Without an exponent it would be read as a decimal, which has no negative zero.
            if !digits.contains(&b'e') {
                out.extend_from_slice(b"e0");
            }
        }
        (Cell::Number(digits), _) | (Cell::Text(digits), ColumnType::Decimal { .. }) => out.extend_from_slice(digits),
        (Cell::Text(text), _) => write_quoted(out, text),
        (Cell::Bytes(bytes), _) => {
            out.extend_from_slice(b"_binary");
            write_quoted(out, bytes);
        }
        (Cell::Inexact { stored, .. }, _) => {
            let charset = kind.collation().map_or("binary", |collation| collation.charset());
            out.extend_from_slice(format!("_{charset} x'{}'", hex::encode(stored)).as_bytes());
        }
    }
}

/// Writes a condition that holds for these keys, in a form for which the server uses the index.
pub fn write_key_match<'a>(
    out: &mut Vec<u8>,
    columns: &[&Column],
    keys: impl IntoIterator<Item = &'a Key>,
    write_part: impl Fn(&mut Vec<u8>, usize, Cell<'_>),
) {
    let names: Vec<_> = columns.iter().map(|column| name(&column.name)).collect();
    if let [name] = &names[..] {
        out.extend(format!("{name} IN (").bytes());
        write_list(out, keys, |out, key| write_part(out, 0, key.cells().cell(0)));
    } else {
        out.extend(b"(FALSE");
        for key in keys {
            for (place, cell) in key.cells().enumerate().take(columns.len()) {
                out.extend(
                    [if place == 0 { " OR " } else { " AND " }, &names[place], "="]
                        .iter()
                        .flat_map(|text| text.bytes()),
                );
                write_part(out, place, cell);
            }
        }
    }
    out.push(b')');
}

/// Writes `items` with commas between them.
pub fn write_list<T>(out: &mut Vec<u8>, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Vec<u8>, T)) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
