//! Converts stored text to UTF-8.
//!
//! The tables of legacy character sets are fetched from the server, since no library agrees with it on all of them.

use crate::Connection;
use crate::cursor::big_endian;
use foldhash::HashMap;
use rowtide_core::{Cell, Result, RowWriter};
use std::sync::{Arc, Mutex, PoisonError};

/// How to decode one of the server's character sets. Cloning it is cheap.
#[derive(Clone, Debug)]
pub enum Charset {
    /// `utf8mb4` and `utf8mb3`. It also serves for `binary`, and for columns that have no character set.
    Utf8,
    /// Two bytes for each character, or a surrogate pair.
    Utf16 {
        /// True for `utf16le`, and false for `utf16`.
        little_endian: bool,
    },
    /// Two big-endian bytes for each character, with no surrogate pairs.
    Ucs2,
    /// Four big-endian bytes for each character.
    Utf32,
    /// Any other character set, such as `latin1` or `gbk`, with the server's own conversion table.
    Legacy(Arc<CodeTable>),
}

/// How the server converts each code of one legacy character set.
#[derive(Debug, Default)]
pub struct CodeTable {
    /// The codes of one or two bytes, each at its place as a big-endian number.
    short: Vec<Option<Code>>,
    long: HashMap<u32, Code>,
    ascii_is_itself: bool,
    is_gb18030: bool,
}

/// The character that a code stands for.
#[derive(Clone, Copy, Debug)]
struct Code {
    utf8: [u8; 4],
    length: u8,
    /// Whether the character converts back to the code.
    is_reversible: bool,
}

impl Code {
    const INVALID: Self = Self::new(char::REPLACEMENT_CHARACTER, false);

    const fn new(character: char, is_reversible: bool) -> Self {
        let mut utf8 = [0; 4];
        let length = character.encode_utf8(&mut utf8).len() as u8;
        Self { utf8, length, is_reversible }
    }
}

impl Charset {
    /// Appends stored text as a cell. That is [`Cell::Inexact`] if the UTF-8 would not convert back to the same bytes.
    #[inline]
    pub fn push(&self, stored: &[u8], out: &mut Vec<u8>) {
        let already_utf8 = match self {
            Charset::Utf8 => stored.is_ascii() || simdutf8::basic::from_utf8(stored).is_ok(),
            Charset::Legacy(table) => table.ascii_is_itself && stored.is_ascii(),
            _ => false,
        };
        if already_utf8 { out.push_cell(Cell::Text(stored)) } else { self.push_converted(stored, out) }
    }

    fn push_converted(&self, stored: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        if !out.push_text(|out| self.convert(stored, out)) {
            out.truncate(start);
            out.push_inexact(stored, |out| self.convert(stored, out));
        }
    }

    /// The text as UTF-8, and whether that would convert back to the same bytes.
    pub fn decode(&self, stored: &[u8]) -> (String, bool) {
        let mut text = Vec::new();
        let exact = self.convert(stored, &mut text);
        (crate::cursor::lossy(&text), exact)
    }

    /// Appends the text as UTF-8, with a stand-in for each invalid code. Returns false if the result would not convert
    /// back to the same bytes.
    pub fn convert(&self, stored: &[u8], out: &mut Vec<u8>) -> bool {
        let mut exact = true;
        let mut put = |character: Option<char>| {
            exact &= character.is_some();
            out.extend_from_slice(character.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]).as_bytes());
        };
        match self {
            Charset::Utf8 => {
                for piece in stored.utf8_chunks() {
                    piece.valid().chars().map(Some).chain(piece.invalid().first().map(|_| None)).for_each(&mut put);
                }
            }
            Charset::Utf16 { little_endian } => {
                let unit = |pair: &[u8]| match (pair, little_endian) {
                    ([low, high], true) | ([high, low], false) => u16::from_be_bytes([*high, *low]),
                    _ => 0xdc00,
                };
                char::decode_utf16(stored.chunks(2).map(unit)).for_each(|character| put(character.ok()));
            }
            Charset::Ucs2 | Charset::Utf32 => {
                let width = if matches!(self, Charset::Ucs2) { 2 } else { 4 };
                let character = |unit: &[u8]| char::from_u32(big_endian(unit) as u32).filter(|_| unit.len() == width);
                stored.chunks(width).map(character).for_each(put);
            }
            Charset::Legacy(table) => return table.convert(stored, out),
        }
        exact
    }
}

impl CodeTable {
    /// Both ways write whole words into room that is made beforehand, and then step over as much of them as counts.
    fn convert(&self, stored: &[u8], out: &mut Vec<u8>) -> bool {
        match self.short.as_array() {
            Some(codes) => self.convert_single_bytes(codes, stored, out),
            None => self.convert_multibyte(stored, out),
        }
    }

    fn convert_single_bytes(&self, codes: &[Option<Code>; 256], stored: &[u8], out: &mut Vec<u8>) -> bool {
        const PIECE: usize = 64;
        let mut is_reversible = true;
        let mut room = [0; PIECE * 4];
        for piece in stored.chunks(PIECE) {
            let mut filled = 0;
            for word in piece.chunks(8) {
                if let Some(word) = word.as_array::<8>().filter(|word| self.ascii_is_itself && word.is_ascii()) {
                    room[filled..filled + 8].copy_from_slice(word);
                    filled += 8;
                    continue;
                }
                for byte in word {
                    let code = codes[usize::from(*byte)].as_ref().unwrap_or(&Code::INVALID);
                    room[filled..filled + 4].copy_from_slice(&code.utf8);
                    filled += usize::from(code.length);
                    is_reversible &= code.is_reversible;
                }
            }
            out.extend_from_slice(&room[..filled]);
        }
        is_reversible
    }

    fn convert_multibyte(&self, mut rest: &[u8], out: &mut Vec<u8>) -> bool {
        const PIECE: usize = 256;
        let mut is_reversible = true;
        let mut room = [0; PIECE + 8];
        let mut filled = 0;
        while let Some(first) = rest.first() {
            if filled > PIECE {
                out.extend_from_slice(&room[..std::mem::take(&mut filled)]);
            }
            if let Some(word) = rest.first_chunk::<8>().filter(|_| self.ascii_is_itself && first.is_ascii()) {
                let plain = (u64::from_le_bytes(*word) & (u64::MAX / 255 * 0x80)).trailing_zeros() as usize / 8;
                room[filled..filled + 8].copy_from_slice(word);
                filled += plain;
                rest = &rest[plain..];
                continue;
            }
            // Chinese text is mostly pairs of bytes that stand for three, and a run of those needs no other test.
            let pairs = rest.as_chunks().0.iter().take((PIECE - filled) / 3);
            let of_pair =
                |pair: &[u8; 2]| *self.short.get(usize::from(u16::from_be_bytes(*pair))).filter(|_| pair[0] > 0)?;
            let run = pairs.map_while(of_pair).take_while(|code| code.length == 3 && code.is_reversible);
            let places = room[filled..].as_chunks_mut::<3>().0.iter_mut();
            let mut count = 0;
            for (code, place) in run.zip(places) {
                place.copy_from_slice(&code.utf8[..3]);
                count += 1;
            }
            if count > 0 {
                filled += 3 * count;
                rest = &rest[2 * count..];
                continue;
            }
            let (code, length) = self.first_code(rest);
            room[filled..filled + 4].copy_from_slice(&code.utf8);
            filled += usize::from(code.length);
            is_reversible &= code.is_reversible;
            rest = &rest[length..];
        }
        out.extend_from_slice(&room[..filled]);
        is_reversible
    }

    /// The code that the text begins with, and its length.
    #[inline]
    fn first_code(&self, text: &[u8]) -> (Code, usize) {
        let short = |length: usize| Some(((*self.short.get(big_endian(text.get(..length)?) as usize)?)?, length));
        let long = |length: usize| Some((self.look_up_long(text.get(..length)?)?, length));
        let found = short(1).or_else(|| short(2)).or_else(|| long(3)).or_else(|| long(4));
        found.unwrap_or((Code::INVALID, 1))
    }

    #[cold]
    fn look_up_long(&self, code: &[u8]) -> Option<Code> {
        let listed = self.long.get(&(big_endian(code) as u32)).copied();
        match *code {
            // GB 18030 lays the planes past the first out in order, so they need no table.
            [a @ 0x81..=0xfe, b @ 0x30..=0x39, c @ 0x81..=0xfe, d @ 0x30..=0x39]
                if self.is_gb18030 && listed.is_none() =>
            {
                let b = u32::from(b - 0x30);
                let c = u32::from(c - 0x81);
                let d = u32::from(d - 0x30);
                let character = a
                    .checked_sub(0x90)
                    .and_then(|a| char::from_u32(0x10000 + ((u32::from(a) * 10 + b) * 126 + c) * 10 + d));
                Some(Code::new(character.unwrap_or('?'), character.is_some()))
            }
            _ => listed,
        }
    }

    fn fetch(name: &str, connection: &mut Connection) -> Result<Self> {
        let longest =
            format!("SELECT MAXLEN FROM information_schema.CHARACTER_SETS WHERE CHARACTER_SET_NAME = '{name}'");
        let longest: usize = connection.first(longest)?.number(0).unwrap_or(1);
        let mut shapes = vec![vec![(0x00, 0xff)], vec![(0x81, 0xfe), (0x40, 0xfe)]];
        shapes.truncate(longest);
        match longest {
            3 => shapes.push(vec![(0x8f, 0x8f), (0xa1, 0xfe), (0xa1, 0xfe)]),
            4 => shapes.push(vec![(0x81, 0x84), (0x30, 0x39), (0x81, 0xfe), (0x30, 0x39)]),
            _ => {}
        }
        let short = vec![None; 1 << (8 * longest.min(2))];
        let mut table = Self { short, is_gb18030: name == "gb18030", ..Self::default() };
        for shape in shapes {
            for record in connection.query(conversion_query(name, &shape))? {
                let code = record.bytes(0).unwrap_or_default();
                let mut characters = record.bytes(2).and_then(|text| str::from_utf8(text).ok()).unwrap_or("").chars();
                if record.bytes(1) == Some(code)
                    && let Some(character) = characters.next()
                    && characters.next().is_none()
                {
                    let found = Code::new(character, record.bytes(3) == Some(code));
                    match table.short.get_mut(big_endian(code) as usize) {
                        Some(place) => *place = Some(found),
                        None => drop(table.long.insert(big_endian(code) as u32, found)),
                    }
                }
            }
        }
        let is_itself =
            |byte: u8| table.short[usize::from(byte)].is_some_and(|it| it.utf8[0] == byte && it.is_reversible);
        table.ascii_is_itself = (0..128).all(is_itself);
        Ok(table)
    }
}

/// Selects each code whose bytes lie in these ranges: itself, itself if valid, its UTF-8, and that converted back.
fn conversion_query(charset: &str, ranges: &[(u8, u8)]) -> String {
    let bytes = |(place, (low, high)): (usize, &(u8, u8))| {
        let selects: Vec<_> = (*low..=*high).map(|byte| format!("SELECT x'{byte:02x}' b")).collect();
        format!("({}) t{place}", selects.join(" UNION ALL "))
    };
    let code = format!("CONCAT({})", crate::sql::list((0..ranges.len()).map(|place| format!("t{place}.b"))));
    let stored = format!("CONVERT({code} USING {charset})");
    let text = format!("CONVERT({stored} USING utf8mb4)");
    format!(
        "SELECT {code}, CAST({stored} AS BINARY), CAST({text} AS BINARY), CAST(CONVERT({text} USING {charset}) AS BINARY) FROM {}",
        crate::sql::list(ranges.iter().enumerate().map(bytes))
    )
}

/// A cache of one server's character sets, each fetched when first needed. Clones share it across threads.
#[derive(Clone, Debug, Default)]
pub struct Charsets(Arc<Mutex<HashMap<String, Charset>>>);

impl Charsets {
    /// The character set of this name. Only the first use of a legacy one queries the server. `name` goes into SQL
    /// unquoted, so it must come from a [`Collation`](rowtide_core::Collation).
    pub fn get(&self, name: &str, connection: &mut Connection) -> Result<Charset> {
        Ok(match name {
            "utf8mb4" | "utf8mb3" | "binary" => Charset::Utf8,
            "utf16" | "utf16le" => Charset::Utf16 { little_endian: name == "utf16le" },
            "ucs2" => Charset::Ucs2,
            "utf32" => Charset::Utf32,
            _ => {
                let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                if !known.contains_key(name) {
                    known.insert(name.to_owned(), Charset::Legacy(Arc::new(CodeTable::fetch(name, connection)?)));
                }
                known[name].clone()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rowtide_core::Row;

    #[test]
    fn unicode_forms_become_utf8() {
        for (charset, stored, text) in [
            (Charset::Utf16 { little_endian: false }, &[0xd8, 0x3d, 0xde, 0x00][..], "😀"),
            (Charset::Utf16 { little_endian: true }, &[0x3d, 0xd8, 0x00, 0xde], "😀"),
            (Charset::Utf32, &[0, 1, 0xf6, 0], "😀"),
            (Charset::Ucs2, &[0x20, 0xac, 0, b'1'], "€1"),
        ] {
            assert_eq!(charset.decode(stored), (text.to_owned(), true));
        }
    }

    #[test]
    fn text_that_would_not_convert_back_keeps_its_bytes() {
        // The server accepts a lone surrogate in both of these.
        for (charset, stored) in [(Charset::Ucs2, &[0xd8, 0x00][..]), (Charset::Utf8, &[0xed, 0xa0, 0x80])] {
            let mut out = Vec::new();
            charset.push(stored, &mut out);
            assert!(matches!(Row(&out).cell(0), Cell::Inexact { stored: kept, .. } if kept == stored));
        }
    }

    #[test]
    fn runs_of_ascii_end_where_a_code_begins() {
        let mut short = vec![None; 1 << 16];
        (0..128_u8).for_each(|byte| short[usize::from(byte)] = Some(Code::new(byte.into(), true)));
        // Its second byte is that of a backslash.
        short[0x955c] = Some(Code::new('表', true));
        let charset = Charset::Legacy(Arc::new(CodeTable { short, ascii_is_itself: true, ..CodeTable::default() }));
        for run in 0..20 {
            let plain = "x".repeat(run);
            let stored = [plain.as_bytes(), b"\x95\x5c"].concat().repeat(200);
            assert_eq!(charset.decode(&stored), (format!("{plain}表").repeat(200), true));
        }
        assert_eq!(charset.decode(b"12345678\x95"), ("12345678\u{fffd}".to_owned(), false));
    }

    #[test]
    fn single_bytes_are_converted_wherever_they_lie() {
        let mut short = Vec::from_iter((0..=255_u8).map(|byte| Some(Code::new(byte.into(), true))));
        short[0x80] = Some(Code::new('€', true));
        short[0x81] = None;
        let charset = Charset::Legacy(Arc::new(CodeTable { short, ascii_is_itself: true, ..CodeTable::default() }));
        for run in 0..20 {
            let plain = "x".repeat(run);
            let stored = [plain.as_bytes(), b"\x80\xe9"].concat().repeat(200);
            assert_eq!(charset.decode(&stored), (format!("{plain}€é").repeat(200), true));
        }
        assert_eq!(charset.decode(b"12345678\x81"), ("12345678\u{fffd}".to_owned(), false));
    }

    #[test]
    fn the_upper_planes_of_gb18030_need_no_table() {
        let charset = Charset::Legacy(Arc::new(CodeTable { is_gb18030: true, ..CodeTable::default() }));
        assert_eq!(charset.decode(&[0x90, 0x30, 0x81, 0x30]), ("\u{10000}".to_owned(), true));
        assert_eq!(charset.decode(&[0xe3, 0x32, 0x9a, 0x35]), ("\u{10ffff}".to_owned(), true));
    }
}
