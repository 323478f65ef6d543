//! Reads binary data from the front of a slice. Every length is checked, so that bad input cannot cause a panic.

use rowtide_core::Error;

/// The server's data ended early, or holds an impossible value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The result of parsing bytes. Its error has no size, which keeps the hot path cheap.
pub type Parsed<T> = Result<T, Malformed>;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Error::stop("the server sent data that rowtide cannot read")
            .fix("check the server's binary log with mysqlbinlog; if it is damaged, delete the state to copy again")
    }
}

/// The bytes that have not been read yet.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        let (front, rest) = self.0.split_at_checked(count).ok_or(Malformed)?;
        self.0 = rest;
        Ok(front)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let (front, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*front)
    }

    #[inline]
    pub fn byte(&mut self) -> Parsed<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// A little-endian number of up to 8 bytes.
    #[inline]
    pub fn le(&mut self, count: usize) -> Parsed<u64> {
        self.take(count).map(little_endian)
    }

    /// A big-endian number of up to 8 bytes.
    #[inline]
    pub fn be(&mut self, count: usize) -> Parsed<u64> {
        self.take(count).map(big_endian)
    }

    /// Takes bytes that follow a little-endian length of `width` bytes.
    #[inline]
    pub fn counted(&mut self, width: usize) -> Parsed<&'a [u8]> {
        let length = self.le(width)?;
        self.take(length as usize)
    }

    /// The protocol's length-encoded integer.
    #[inline]
    pub fn packed(&mut self) -> Parsed<u64> {
        match self.byte()? {
            small @ ..=250 => Ok(small.into()),
            252 => self.le(2),
            253 => self.le(3),
            254 => self.le(8),
            _ => Err(Malformed),
        }
    }

    /// Takes bytes that follow a length-encoded integer.
    #[inline]
    pub fn packed_bytes(&mut self) -> Parsed<&'a [u8]> {
        let length = self.packed()?;
        self.take(length as usize)
    }

    /// Takes one field of a text result's row. `None` is NULL.
    #[inline]
    pub fn field(&mut self) -> Parsed<Option<&'a [u8]>> {
        if let [251, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok(None);
        }
        self.packed_bytes().map(Some)
    }

    /// An integer of MySQL's serialization library: the trailing ones of its first byte count the other bytes.
    pub fn varlen(&mut self) -> Parsed<u64> {
        match self.0.first().ok_or(Malformed)?.trailing_ones() as usize {
            8 => self.take(1).and_then(|_| self.le(8)),
            more => Ok(self.le(more + 1)? >> (more + 1)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[inline]
pub fn little_endian(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)),
    }
}

#[inline]
pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// The bytes as text, with a replacement character for whatever is not UTF-8.
pub fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_encoded_integers_take_one_to_nine_bytes() {
        assert_eq!(Cursor(&[250]).packed(), Ok(250));
        assert_eq!(Cursor(&[252, 251, 0]).packed(), Ok(251));
        assert_eq!(Cursor(&[253, 0, 0, 1]).packed(), Ok(1 << 16));
        assert_eq!(Cursor(&[254, 0, 0, 0, 1, 0, 0, 0, 0]).packed(), Ok(1 << 24));
        assert_eq!(Cursor(&[252, 1]).packed(), Err(Malformed));
    }

    #[test]
    fn a_field_is_null_or_as_long_as_it_says() {
        let mut row = Cursor(&[251, 0, 1, b'a', 2, b'b']);
        assert_eq!(row.field(), Ok(None));
        assert_eq!(row.field(), Ok(Some(&b""[..])));
        assert_eq!(row.field(), Ok(Some(&b"a"[..])));
        assert_eq!(row.field(), Err(Malformed));
    }
}
