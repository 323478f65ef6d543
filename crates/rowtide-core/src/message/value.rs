//! Converts single cells to and from JSON values.

use crate::{Cell, ColumnType, Encoding, RowWriter, is_number, write_double};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde::Deserialize;
use std::borrow::Cow;

/// Marks the bytes of `word` that JSON must escape. Only the lowest mark is exact.
#[inline]
fn special_bytes(word: u64) -> u64 {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7);
    below(word, 0x20) | below(word ^ (ONES * u64::from(b'"')), 1) | below(word ^ (ONES * u64::from(b'\\')), 1)
}

/// How many bytes at the start need no escape.
#[inline]
pub(super) fn plain_length(text: &[u8]) -> usize {
    let (words, tail) = text.as_chunks::<8>();
    for (place, word) in words.iter().enumerate() {
        let marks = special_bytes(u64::from_le_bytes(*word));
        if marks != 0 {
            return place * 8 + marks.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|byte| !matches!(byte, ..0x20 | b'"' | b'\\')).count()
}

/// Most values are short, so this copies a word at a time, which needs no call, and takes back what was too much.
#[inline]
pub(super) fn write_escaped(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(word) = text.first_chunk::<8>() {
        out.extend_from_slice(word);
        let marks = special_bytes(u64::from_le_bytes(*word));
        if marks == 0 {
            text = &text[8..];
            continue;
        }
        let plain = marks.trailing_zeros() as usize / 8;
        out.truncate(out.len() - 8 + plain);
        write_byte(out, word[plain % 8]);
        text = &text[plain + 1..];
    }
    text.iter().for_each(|byte| write_byte(out, *byte));
}

#[inline(always)]
fn write_byte(out: &mut Vec<u8>, byte: u8) {
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        0x20.. => out.push(byte),
        _ => write_control(out, byte),
    }
}

#[cold]
fn write_control(out: &mut Vec<u8>, byte: u8) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    match byte {
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        0x08 => out.extend_from_slice(b"\\b"),
        0x0c => out.extend_from_slice(b"\\f"),
        _ => {
            out.extend_from_slice(&[b'\\', b'u', b'0', b'0', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]])
        }
    }
}

/// Quotes UTF-8 text. MySQL escapes the same characters in the same way, so this prints its JSON too.
#[inline]
pub fn write_json_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    write_escaped(out, text);
    out.push(b'"');
}

pub(super) fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    BASE64.encode_slice(bytes, &mut out[start..]).expect("the room was just made");
}

/// Appends a cell as JSON. Bytes become Base64, inexact text an object with both forms, and an absent value `null`.
#[inline(always)]
pub fn write_cell(out: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Cell::Null | Cell::Absent => out.extend_from_slice(b"null"),
        Cell::Number(digits) => out.extend_from_slice(digits),
        Cell::Text(text) => write_json_string(out, text),
        Cell::Bytes(bytes) => {
            out.push(b'"');
            write_base64(out, bytes);
            out.push(b'"');
        }
        Cell::Inexact { stored, text } => {
            out.extend_from_slice(b"{\"base64\":\"");
            write_base64(out, stored);
            out.extend_from_slice(b"\",\"text\":");
            write_json_string(out, text);
            out.push(b'}');
        }
    }
}

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Deserialize)]
struct Inexact {
    base64: String,
    text: String,
}

/// Whether a date or a time is spelt as MySQL prints it. Most targets keep the text, so another spelling would be
/// another value there.
fn is_temporal(text: &[u8], kind: &ColumnType) -> bool {
    const FORM: &[u8] = b"0000-00-00 00:00:00.000000";
    let fraction = |digits: &u8| usize::from(*digits) + usize::from(*digits > 0);
    let (text, form) = match kind {
        ColumnType::DateTime(digits) | ColumnType::Timestamp(digits) => (text, FORM.get(..19 + fraction(digits))),
        ColumnType::Time(digits) => {
            let unsigned = text.strip_prefix(b"-").unwrap_or(text);
            // The hours may have a third digit.
            let is_long = matches!(unsigned, [b'1'..=b'8', _, _, b':', ..]);
            (&unsigned[usize::from(is_long)..], FORM.get(11..19 + fraction(digits)))
        }
        _ => (text, FORM.get(..10)),
    };
    let fits = |(byte, form): (&u8, &u8)| if *form == b'0' { byte.is_ascii_digit() } else { byte == form };
    form.is_some_and(|form| text.len() == form.len() && text.iter().zip(form).all(fits))
}

/// Appends the text of a JSON string. `None` if it is none.
#[inline]
fn write_unescaped(out: &mut Vec<u8>, json: &str) -> Option<()> {
    let start = out.len();
    let mut rest = json.as_bytes().strip_prefix(b"\"")?;
    loop {
        let plain;
        (plain, rest) = rest.split_at(plain_length(rest));
        out.extend_from_slice(plain);
        match rest {
            [b'"'] => return Some(()),
            [b'\\', byte @ (b'"' | b'\\'), ..] => out.push(*byte),
            [b'\\', b'n', ..] => out.push(b'\n'),
            _ => break,
        }
        rest = &rest[2..];
    }
    out.truncate(start);
    serde_json::from_str::<Str<'_>>(json).ok().map(|text| out.extend_from_slice(text.0.as_bytes()))
}

/// Appends a string as a cell of text, if it `fits`.
#[inline]
fn read_text(out: &mut Vec<u8>, json: &str, fits: impl FnOnce(&[u8]) -> bool) -> Option<()> {
    let start = out.len();
    let is_read = out.push_text(|out| {
        let start = out.len();
        write_unescaped(out, json).is_some() && fits(&out[start..])
    });
    if !is_read {
        out.truncate(start);
    }
    is_read.then_some(())
}

/// Whether it is an integer that is certain to fit 64 bits, and to be spelt as we would.
#[inline]
fn is_short_integer(json: &str) -> bool {
    matches!(json.as_bytes(), [b'0'] | [b'1'..=b'9', ..])
        && json.len() < 19
        && json.bytes().all(|it| it.is_ascii_digit())
}

/// Appends the cell that `json` stands for. `None` if it is no value of that type.
pub fn read_cell(out: &mut Vec<u8>, json: &str, kind: &ColumnType) -> Option<()> {
    match (kind.encoding(), kind) {
        _ if json == "null" => out.push_cell(Cell::Null),
        (Encoding::Number, ColumnType::Postgres(kind)) => kind.push_value(out, json.trim_matches('"').as_bytes())?,
        (_, ColumnType::Float | ColumnType::Double) => {
            let value = json.parse::<f64>().ok().filter(|value| value.is_finite())?;
            out.push_number(|out| write_double(out, value));
        }
        (Encoding::Number, _) if is_short_integer(json) => out.push_cell(Cell::Number(json.as_bytes())),
        (Encoding::Number, _) => {
            let value =
                json.parse::<i128>().ok().filter(|value| (i64::MIN.into()..=u64::MAX.into()).contains(value))?;
            out.push_cell(Cell::Number(itoa::Buffer::new().format(value).as_bytes()));
        }
        (Encoding::Bytes, _) => {
            let Str(text) = serde_json::from_str(json).ok()?;
            out.push_bytes(|out| BASE64.decode_vec(text.as_bytes(), out)).ok()?;
        }
        (_, ColumnType::Decimal { .. }) => read_text(out, json, is_number)?,
        (_, ColumnType::Date | ColumnType::DateTime(_) | ColumnType::Timestamp(_) | ColumnType::Time(_)) => {
            read_text(out, json, |text| is_temporal(text, kind))?;
        }
        _ if json.starts_with('{') && (kind.collation().is_some() || kind.as_postgres().is_some()) => {
            let Inexact { base64, text } = serde_json::from_str(json).ok()?;
            out.push_cell(Cell::Inexact { stored: &BASE64.decode(base64).ok()?, text: text.as_bytes() });
        }
        _ => read_text(out, json, |_| true)?,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_and_times_are_read_only_as_they_are_written() {
        for (kind, text, is_read) in [
            (ColumnType::Date, "0000-00-00", true),
            (ColumnType::Date, "2020-1-2", false),
            (ColumnType::DateTime(2), "2020-01-02 03:04:05.60", true),
            (ColumnType::DateTime(2), "2020-01-02 03:04:05.6", false),
            (ColumnType::Timestamp(0), "2020-01-02T03:04:05", false),
            (ColumnType::Time(0), "-838:59:59", true),
            (ColumnType::Time(6), "00:00:01.000000", true),
            (ColumnType::Time(0), "1:00:00", false),
        ] {
            assert_eq!(read_cell(&mut Vec::new(), &format!("{text:?}"), &kind).is_some(), is_read, "{text}");
        }
    }

    #[test]
    fn strings_are_quoted_as_serde_json_quotes_them_and_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "\0\u{1}\u{8}\t\n\u{c}\r\u{1f} !\"#[\\]ab\u{7f}é😀".chars().collect();
        for _ in 0..20_000 {
            let plain =
                |random: &mut fastrand::Rng| if random.u8(..4) > 0 { 'x' } else { *random.choice(&alphabet).unwrap() };
            let text: String = (0..random.usize(..30)).map(|_| plain(&mut random)).collect();
            let mut out = Vec::new();
            write_json_string(&mut out, text.as_bytes());
            assert_eq!(out, serde_json::to_vec(&text).unwrap());
            let mut read = Vec::new();
            write_unescaped(&mut read, str::from_utf8(&out).unwrap()).unwrap();
            assert_eq!(read, text.as_bytes());
        }
    }
}
