//! Writes names and values as SQL. It only builds text.
//!
//! The quoting needs `utf8mb4` and backslash escapes, as every [`Connection`](crate::Connection) has them.

use rowtide_core::{Cell, Column, ColumnType, Key, TableName};

/// Quotes the name of a database, table or column with backticks.
pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Quotes a table's name together with its database.
pub fn table(table: &TableName) -> String {
    format!("{}.{}", name(&table.database), name(&table.table))
}

/// Quotes text as a string literal. Single quotes and backslashes are doubled.
pub fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// A column's type, for a definition.
pub fn column_type(kind: &ColumnType) -> String {
    kind.to_string().replace('\\', r"\\")
}

/// Appends bytes as a string literal, quoted as by [`string`]. They need not be UTF-8.
pub fn write_quoted(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'\'');
    let mut start = 0;
    for special in memchr::memchr2_iter(b'\'', b'\\', bytes) {
        out.extend_from_slice(&bytes[start..=special]);
        start = special;
    }
    out.extend_from_slice(&bytes[start..]);
    out.push(b'\'');
}

/// Appends a literal that a column of type `kind` stores as exactly this cell. An absent cell becomes NULL.
///
/// Numbers and decimals go in without quotes, so they must already have been checked to be numbers.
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

/// Appends a condition that holds for these keys, in a form for which the server uses the index.
///
/// `keys` must not be empty. `write_part` appends the literal for a cell, given its index in the key.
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

/// Appends what `write` makes of each item, with commas in between.
pub fn write_list<T>(out: &mut Vec<u8>, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Vec<u8>, T)) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
}

/// Joins pieces of SQL with commas. It does not quote them.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{table as schema_of, written};

    #[test]
    fn quotes_and_backslashes_are_doubled() {
        assert_eq!(table(&TableName::new("a`b", "c.d")), "`a``b`.`c.d`");
        for (text, literal) in [("", "''"), ("''", "''''''"), (r"it's \'", r"'it''s \\'''")] {
            assert_eq!(string(text), literal);
            assert_eq!(written(|out| write_quoted(out, text.as_bytes())), literal);
        }
    }

    #[test]
    fn literals_keep_their_exact_value() {
        for (kind, cell, literal) in [
            ("int", Cell::Absent, "NULL"),
            ("double", Cell::Number(b"-0.0"), "-0.0e0"),
            ("double", Cell::Number(b"1e15"), "1e15"),
            ("decimal(4,2)", Cell::Text(b"1.50"), "1.50"),
            ("date", Cell::Text(b"0000-00-00"), "'0000-00-00'"),
            ("blob", Cell::Bytes(b"a'b"), "_binary'a''b'"),
            ("text collate big5_bin", Cell::Inexact { stored: &[0xa1, 0x5a], text: b"?" }, "_big5 x'a15a'"),
        ] {
            assert_eq!(written(|out| write_value(out, cell, &ColumnType::parse(kind).unwrap())), literal);
        }
    }

    #[test]
    fn keys_are_matched_by_a_list_or_by_alternatives() {
        let schema = schema_of("a INT, b INT, PRIMARY KEY (a, b)");
        let condition = |width: usize| {
            let columns: Vec<_> = schema.key_columns().take(width).collect();
            let keys = [b"12", b"34"].map(|digits| digits.chunks(1).take(width).map(Cell::Number).collect::<Key>());
            written(|out| write_key_match(out, &columns, &keys, |out, _, cell| out.extend(cell.identity())))
        };
        assert_eq!(condition(1), "`a` IN (1,3)");
        assert_eq!(condition(2), "(FALSE OR `a`=1 AND `b`=2 OR `a`=3 AND `b`=4)");
    }
}
