//! Names, strings and tab-separated values, as ClickHouse writes and reads them.

/// A row of an answer. `None` is NULL.
pub(super) type Fields = Vec<Option<Vec<u8>>>;

pub(super) const NULL: &[u8] = b"\\N";

fn quoted(quote: char, bytes: &[u8]) -> String {
    let mut out = String::from(quote);
    for byte in bytes {
        match byte {
            b'\\' | b'\'' | b'`' | ..b' ' | 0x7f.. => out += &format!("\\x{byte:02x}"),
            _ => out.push(char::from(*byte)),
        }
    }
    out.push(quote);
    out
}

pub(super) fn name(name: &str) -> String {
    quoted('`', name.as_bytes())
}

pub(super) fn string(bytes: impl AsRef<[u8]>) -> String {
    quoted('\'', bytes.as_ref())
}

/// Appends one value of a line.
#[inline]
pub(super) fn write_escaped(out: &mut Vec<u8>, mut bytes: &[u8]) {
    while let Some(place) = memchr::memchr3(b'\t', b'\n', b'\\', bytes) {
        out.extend_from_slice(&bytes[..place]);
        out.extend_from_slice(match bytes[place] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            _ => b"\\\\",
        });
        bytes = &bytes[place + 1..];
    }
    out.extend_from_slice(bytes);
}

pub(super) fn read_lines(text: &[u8]) -> Vec<Fields> {
    let Some(text) = text.strip_suffix(b"\n") else { return Vec::new() };
    let fields = |line: &[u8]| line.split(|byte| *byte == b'\t').map(unescaped).collect();
    text.split(|byte| *byte == b'\n').map(fields).collect()
}

fn unescaped(mut field: &[u8]) -> Option<Vec<u8>> {
    if field == NULL {
        return None;
    }
    let mut out = Vec::with_capacity(field.len());
    while let Some(place) = memchr::memchr(b'\\', field).filter(|place| place + 1 < field.len()) {
        out.extend_from_slice(&field[..place]);
        out.push(match field[place + 1] {
            b'b' => 0x08,
            b'f' => 0x0c,
            b'r' => b'\r',
            b'n' => b'\n',
            b't' => b'\t',
            b'0' => 0,
            other => other,
        });
        field = &field[place + 2..];
    }
    out.extend_from_slice(field);
    Some(out)
}

/// The field as text, which is empty for NULL and past the end.
pub(super) fn text_of(fields: &Fields, place: usize) -> String {
    String::from_utf8_lossy(fields.get(place).and_then(Option::as_deref).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_text() {
        assert_eq!(name("a`b\\é"), r"`a\x60b\x5c\xc3\xa9`");
        assert_eq!(string("it's\n"), r"'it\x27s\x0a'");
    }

    #[test]
    fn every_byte_reads_back() {
        let bytes = Vec::from_iter(0..=255);
        let mut line = Vec::new();
        write_escaped(&mut line, &bytes);
        line.extend(b"\t\\N\t\\\\N\t\n");
        assert_eq!(read_lines(&line), [[Some(bytes), None, Some(NULL.into()), Some(Vec::new())]]);
    }
}
