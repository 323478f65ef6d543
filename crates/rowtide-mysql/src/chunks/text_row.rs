//! Turns the rows of a text result into the same cells that the log gives.

use crate::Charset;
use crate::cursor::{Cursor, Malformed, Parsed, big_endian};
use crate::values::write_integer;
use rowtide_core::{Cell, ColumnType, Encoding, RowWriter, is_number, write_double};

/// The session must have `character_set_results=binary`.
#[inline]
pub(super) fn push_row(out: &mut Vec<u8>, mut row: Cursor<'_>, columns: &[(&ColumnType, &Charset)]) -> Parsed<()> {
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
