//! Cells as the text that the target reads, and back.
//!
//! PostgreSQL's text cannot hold a zero byte. So in text of MySQL, U+FDD0, which is no character, begins an escape:
//! `0` follows it for a zero byte, and it is doubled for itself. A key whose bytes have no exact text ends in that
//! mark, an `x`, and those bytes in hexadecimal. Targets hold these forms, so they must not change.

use super::dates;
use rowtide_core::{Cell, ColumnType, Encoding, RowWriter, write_double};
use std::borrow::Cow;

const MARK: &str = "\u{FDD0}";

fn escaped(text: &[u8]) -> Cow<'_, [u8]> {
    match memchr::memchr2(0, MARK.as_bytes()[0], text) {
        None => text.into(),
        Some(_) => String::from_utf8_lossy(text)
            .replace(MARK, &MARK.repeat(2))
            .replace('\0', &format!("{MARK}0"))
            .into_bytes()
            .into(),
    }
}

fn unescaped(text: &str, zero: &str) -> String {
    Vec::from_iter(text.split(&MARK.repeat(2)).map(|piece| piece.replace(&format!("{MARK}0"), zero))).join(MARK)
}

/// In JSON, a zero byte is written as an escape, which jsonb refuses too.
fn escaped_json(text: &[u8]) -> Cow<'_, [u8]> {
    let text = escaped(text);
    if memchr::memmem::find(&text, br"\u0000").is_none() {
        return text;
    }
    let text = String::from_utf8_lossy(&text);
    Vec::from_iter(text.split(r"\\").map(|piece| piece.replace(r"\u0000", &format!("{MARK}0"))))
        .join(r"\\")
        .into_bytes()
        .into()
}

/// What the target reads as the cell's value, or for a `bytea`, its bytes. `None` is NULL.
#[inline]
pub(super) fn encode<'a>(cell: Cell<'a>, kind: &ColumnType, is_key: bool) -> Option<Cow<'a, [u8]>> {
    use ColumnType::*;
    Some(match (cell, kind) {
        (Cell::Null | Cell::Absent, _) => return None,
        (Cell::Inexact { stored, text }, _) if is_key => {
            [&escaped(text), MARK.as_bytes(), b"x", hex::encode(stored).as_bytes()].concat().into()
        }
        (Cell::Text(text) | Cell::Inexact { text, .. }, Postgres(_)) => text.into(),
        (Cell::Number(digits), Bit(width))
            if let Some(bits) = str::from_utf8(digits).ok().and_then(|it| it.parse::<u64>().ok()) =>
        {
            format!("{bits:0width$b}", width = usize::from(*width)).into_bytes().into()
        }
        (Cell::Number(bytes) | Cell::Bytes(bytes), _) => bytes.into(),
        (Cell::Text(text), Date | DateTime(_) | Timestamp(_)) => {
            str::from_utf8(text).ok().and_then(dates::encode).map_or(text.into(), |held| held.into_bytes().into())
        }
        (Cell::Text(text), Json) => escaped_json(text),
        (Cell::Text(text) | Cell::Inexact { text, .. }, _) => escaped(text),
    })
}

/// The server leaves out the zeros at the end of a fraction.
fn padded(mut text: String, digits: u8) -> String {
    let present = text.split_once('.').map(|(_, fraction)| fraction.len());
    text.extend(present.is_none().then_some('.').filter(|_| digits > 0));
    text + &"0".repeat(usize::from(digits).saturating_sub(present.unwrap_or(0)))
}

/// Appends the cell that the target means by this text. What can be no value of that type becomes bytes.
pub(super) fn push_decoded(out: &mut Vec<u8>, text: Option<&[u8]>, kind: &ColumnType, is_key: bool) {
    let Some(text) = text else { return out.push_cell(Cell::Null) };
    let start = out.len();
    if str::from_utf8(text).ok().and_then(|text| push_value(out, text, kind, is_key)).is_none() {
        out.truncate(start);
        out.push_cell(Cell::Bytes(text));
    }
}

fn push_value(out: &mut Vec<u8>, text: &str, kind: &ColumnType, is_key: bool) -> Option<()> {
    use ColumnType::*;
    let ends_unescaped = |text: &str| ((text.len() - text.trim_end_matches(MARK).len()) / MARK.len()).is_multiple_of(2);
    let inexact = text.rsplit_once(&format!("{MARK}x")).filter(|(front, _)| is_key && ends_unescaped(front));
    let text = match (kind, inexact) {
        (_, Some((front, stored))) => {
            out.push_cell(Cell::Inexact {
                stored: &hex::decode(stored).ok()?,
                text: unescaped(front, "\0").as_bytes(),
            });
            return Some(());
        }
        (Postgres(kind), _) => return kind.push_value(out, text.as_bytes()),
        (Float | Double, _) => {
            let value = if *kind == Float { text.parse::<f32>().ok()?.into() } else { text.parse::<f64>().ok()? };
            return value.is_finite().then(|| out.push_number(|out| write_double(out, value)));
        }
        _ if kind.encoding() == Encoding::Bytes => {
            out.push_cell(Cell::Bytes(&hex::decode(text.strip_prefix("\\x")?).ok()?));
            return Some(());
        }
        (Bit(_), _) => u64::from_str_radix(&text.replace('t', "1").replace('f', "0"), 2).ok()?.to_string(),
        (Date, _) => dates::decode(text, false)?,
        (DateTime(digits) | Timestamp(digits), _) => padded(dates::decode(text, true)?, *digits),
        (Time(digits), _) => padded(text.into(), *digits),
        (Json, _) => unescaped(text, r"\u0000"),
        _ => unescaped(text, "\0"),
    };
    out.push_cell(crate::store::cells::cell_of(text.as_bytes(), kind));
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rowtide_core::Row;

    #[test]
    fn what_the_server_would_refuse_is_escaped_and_comes_back() {
        let text = |text: &'static str| Cell::Text(text.as_bytes());
        for (kind, cell, held) in [
            (
                "text collate utf8mb4_bin",
                text("a\0\u{FDD0}0\u{FDD0}x41"),
                "a\u{FDD0}0\u{FDD0}\u{FDD0}0\u{FDD0}\u{FDD0}x41",
            ),
            ("text collate gbk_bin", Cell::Inexact { stored: b"\xff", text: b"?" }, "?\u{FDD0}xff"),
            ("json", text(r#"["\u0000", "\\u0000"]"#), "[\"\u{FDD0}0\", \"\\\\u0000\"]"),
            ("bit(4)", Cell::Number(b"5"), "0101"),
        ] {
            let kind = ColumnType::parse(kind).unwrap();
            assert_eq!(str::from_utf8(&encode(cell, &kind, true).unwrap()), Ok(held));
            let mut out = Vec::new();
            push_decoded(&mut out, Some(held.as_bytes()), &kind, true);
            assert_eq!(Row(&out).cell(0), cell);
        }
    }
}
