//! Turns the rows of a text result into the same cells that the log gives.

use crate::Charset;
use crate::cursor::{Cursor, Malformed, Parsed, big_endian};
use crate::values::write_integer;
use rowtide_core::{Cell, ColumnType, Encoding, RowWriter, is_number, write_double};

/// Appends the row's cells. The session must have `character_set_results=binary`, so that text comes as stored.
#[inline]
pub(super) fn push_row<'a>(
    out: &mut Vec<u8>,
    mut row: Cursor<'_>,
    columns: impl Iterator<Item = (&'a ColumnType, &'a Charset)>,
) -> Parsed<()> {
    for (kind, charset) in columns {
        let Some(bytes) = row.field()? else {
            out.push_cell(Cell::Null);
            continue;
        };
        match kind {
            ColumnType::Int { .. } | ColumnType::Year => out.push_cell(Cell::Number(without_zerofill(bytes)?)),
            ColumnType::Decimal { .. } => out.push_cell(Cell::Text(without_zerofill(bytes)?)),
            ColumnType::Bit(_) => out.push_number(|out| write_integer(out, big_endian(bytes))),
            ColumnType::Float | ColumnType::Double => {
                let value = str::from_utf8(bytes).ok().and_then(|text| text.parse::<f64>().ok());
                let value = value.filter(|value| value.is_finite()).ok_or(Malformed)?;
                out.push_number(|out| write_double(out, value));
            }
            // Older servers print the line breaks of an opaque value's base64 as they are, which is not JSON.
            ColumnType::Json if bytes.contains(&b'\n') => {
                charset.push(&bytes.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\\n"[..]), out);
            }
            // A label is sent as text even if the target's own bytes for it could differ.
            ColumnType::Enum { .. } | ColumnType::Set { .. } => drop(out.push_text(|out| charset.convert(bytes, out))),
            _ if kind.encoding() == Encoding::Bytes => out.push_cell(Cell::Bytes(bytes)),
            _ => charset.push(bytes, out),
        }
    }
    Ok(())
}

/// Numbers go into SQL and JSON unquoted, so anything else is refused: the column's type has changed.
#[inline]
fn without_zerofill(mut digits: &[u8]) -> Parsed<&[u8]> {
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    if is_number(digits) { Ok(digits) } else { Err(Malformed) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::shown;
    use rowtide_core::Row;

    fn cell(kind: &str, field: &[u8]) -> Parsed<String> {
        let row = [&[field.len() as u8], field].concat();
        let mut out = Vec::new();
        push_row(&mut out, Cursor(&row), [(&ColumnType::parse(kind).unwrap(), &Charset::Utf8)].into_iter())?;
        Ok(shown(Row(&out)))
    }

    #[test]
    fn fields_take_the_form_that_the_log_gives() {
        for (kind, field, text) in [
            ("int unsigned", &b"000042"[..], "42"),
            ("year", b"0000", "0"),
            ("decimal(8,2)", b"000000.05", "0.05"),
            ("bit(10)", &[1, 2], "258"),
            ("double", b"16777216", "16777216.0"),
            ("varbinary(4)", b"42", "0x3432"),
        ] {
            assert_eq!(cell(kind, field).as_deref(), Ok(text));
        }
    }

    #[test]
    fn text_in_a_numeric_column_is_refused() {
        for kind in ["int", "decimal(8,2)", "double"] {
            assert_eq!(cell(kind, b"1 OR 1"), Err(Malformed), "{kind}");
        }
    }
}
