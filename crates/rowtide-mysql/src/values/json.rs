//! Prints MySQL's binary JSON as the server prints it. MariaDB stores JSON as text, and does not need this.

use super::{Temporal, write_decimal, write_integer};
use crate::cursor::{Cursor, Malformed, Parsed};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use rowtide_core::message::write_json_string;
use rowtide_core::write_double;

/// The server nests documents no deeper than this.
const MAX_DEPTH: usize = 100;
/// The server breaks its base64 into lines of this many source bytes.
const BASE64_LINE: usize = 57;

const SMALL_OBJECT: u8 = 0;
const LARGE_OBJECT: u8 = 1;
const LARGE_ARRAY: u8 = 3;
const LITERAL: u8 = 4;
const INT16: u8 = 5;
const UINT16: u8 = 6;
const INT32: u8 = 7;
const UINT32: u8 = 8;
const INT64: u8 = 9;
const UINT64: u8 = 10;
const DOUBLE: u8 = 11;
const STRING: u8 = 12;
const OPAQUE: u8 = 15;

/// Appends the document as text, with the server's spacing and its order of keys. An empty document is `null`. If the
/// document is damaged this fails, and may leave part of it in `out`.
pub fn write_json(out: &mut Vec<u8>, document: &[u8]) -> Parsed<()> {
    let Some((kind, data)) = document.split_first() else {
        // A NOT NULL column that was given no value.
        out.extend_from_slice(b"null");
        return Ok(());
    };
    // No true document grows more. In a damaged one, offsets could share values and make it grow without end.
    let limit = out.len() + 8 * document.len() + 128;
    Printer { out, limit }.value(*kind, Cursor(data), 0)
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    limit: usize,
}

impl Printer<'_> {
    fn value(&mut self, kind: u8, mut data: Cursor<'_>, depth: usize) -> Parsed<()> {
        if self.out.len() > self.limit || depth > MAX_DEPTH {
            return Err(Malformed);
        }
        match kind {
            SMALL_OBJECT..=LARGE_ARRAY => self.container(kind, data.0, depth)?,
            LITERAL => self
                .out
                .extend_from_slice([&b"null"[..], b"true", b"false"].get(usize::from(data.byte()?)).ok_or(Malformed)?),
            INT16 => write_integer(self.out, i16::from_le_bytes(data.array()?)),
            UINT16 => write_integer(self.out, data.le(2)?),
            INT32 => write_integer(self.out, i32::from_le_bytes(data.array()?)),
            UINT32 => write_integer(self.out, data.le(4)?),
            INT64 => write_integer(self.out, i64::from_le_bytes(data.array()?)),
            UINT64 => write_integer(self.out, data.le(8)?),
            DOUBLE => write_double(
                self.out,
                Some(f64::from_le_bytes(data.array()?)).filter(|value| value.is_finite()).ok_or(Malformed)?,
            ),
            STRING => write_json_string(self.out, sized(&mut data)?),
            OPAQUE => self.opaque(data.byte()?, Cursor(sized(&mut data)?))?,
            _ => return Err(Malformed),
        }
        Ok(())
    }

    /// Prints an object or an array. It holds a count and a size, then a table of keys, then a table of values. Small
    /// values are stored in their entry, and the others at an offset.
    fn container(&mut self, kind: u8, data: &[u8], depth: usize) -> Parsed<()> {
        let is_object = kind <= LARGE_OBJECT;
        let width = if kind & 1 == 1 { 4 } else { 2 };
        let from = |offset: u64| data.get(offset as usize..).map(Cursor).ok_or(Malformed);
        let mut values = Cursor(data);
        let count = values.le(width)? as usize;
        let _size = values.le(width)?;
        let mut keys = Cursor(values.take(if is_object { count * (width + 2) } else { 0 })?);
        self.out.push(if is_object { b'{' } else { b'[' });
        for index in 0..count {
            if index > 0 {
                self.out.extend_from_slice(b", ");
            }
            if is_object {
                write_json_string(self.out, from(keys.le(width)?)?.take(keys.le(2)? as usize)?);
                self.out.extend_from_slice(b": ");
            }
            let kind = values.byte()?;
            let mut entry = Cursor(values.take(width)?);
            let inline = matches!((kind, width), (LITERAL | INT16 | UINT16, _) | (INT32 | UINT32, 4));
            self.value(kind, if inline { entry } else { from(entry.le(width)?)? }, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }

    /// Prints a value of one of MySQL's own column types.
    fn opaque(&mut self, column_type: u8, mut data: Cursor<'_>) -> Parsed<()> {
        use crate::binlog::type_code::{DATE, DATETIME, DECIMAL, TIME, TIMESTAMP};
        if column_type == DECIMAL {
            let [precision, scale] = data.array()?;
            return write_decimal(self.out, data.0, precision, scale);
        }
        self.out.push(b'"');
        match column_type {
            DATE => Temporal::packed_datetime(data.le(8)?).write_date(self.out),
            TIME => Temporal::packed_time(data.le(8)? as i64).write_time(self.out, 6),
            DATETIME | TIMESTAMP => Temporal::packed_datetime(data.le(8)?).write_datetime(self.out, 6),
            _ => {
                self.out.extend_from_slice(b"base64:type");
                write_integer(self.out, column_type);
                self.out.push(b':');
                for (index, bytes) in data.0.chunks(BASE64_LINE).enumerate() {
                    let mut line = [0; BASE64_LINE / 3 * 4];
                    let length = BASE64.encode_slice(bytes, &mut line).map_err(|_| Malformed)?;
                    self.out.extend_from_slice(if index > 0 { b"\\n" } else { b"" });
                    self.out.extend_from_slice(&line[..length]);
                }
            }
        }
        self.out.push(b'"');
        Ok(())
    }
}

/// Takes bytes that follow a length, which is stored seven bits to the byte.
fn sized<'a>(data: &mut Cursor<'a>) -> Parsed<&'a [u8]> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = data.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return data.take(length);
        }
    }
    Err(Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{seed, written};

    fn printed(document: &[u8]) -> String {
        written(|out| write_json(out, document).unwrap())
    }

    #[test]
    fn documents_have_the_servers_spacing() {
        assert_eq!(printed(&seed("json/object")), r#"{"a": 1, "b": [true, "hello"]}"#);
        assert_eq!(printed(&[]), "null");
        assert_eq!(printed(&[INT16, 0xff, 0xff]), "-1");
        assert_eq!(printed(&[UINT16, 0xff, 0xff]), "65535");
    }

    #[test]
    fn opaque_values_print_by_their_type() {
        assert_eq!(printed(&seed("json/decimal")), "19.90");
        assert_eq!(printed(&[OPAQUE, 15, 2, 0xca, 0xfe]), r#""base64:type15:yv4=""#);
    }

    #[test]
    fn a_document_that_is_cut_short_or_holds_itself_is_refused() {
        let object = seed("json/object");
        for length in 1..object.len() {
            assert_eq!(write_json(&mut Vec::new(), &object[..length]), Err(Malformed), "{length}");
        }
        // A small array, whose one element is the array at offset 0.
        assert_eq!(write_json(&mut Vec::new(), &[2, 1, 0, 7, 0, 2, 0, 0]), Err(Malformed));
    }
}
