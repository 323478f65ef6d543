//! Reads the protocol's fields from the front of a slice. Every length is checked.

use rowtide_core::Error;

/// The server's data ended early, or holds an impossible value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

pub type Parsed<T> = Result<T, Malformed>;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Error::stop("the server sent data that rowtide cannot read").fix("check that the URL names a PostgreSQL server")
    }
}

/// The bytes that have not been read yet.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let (front, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*front)
    }

    #[inline]
    pub fn u8(&mut self) -> Parsed<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Parsed<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Parsed<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Parsed<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes behind their length. `None` is NULL.
    #[inline]
    pub fn field(&mut self) -> Parsed<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length => self.take(length as usize).map(Some),
        }
    }

    /// Text that ends in a zero byte.
    pub fn text(&mut self) -> Parsed<String> {
        let text = self.take(memchr::memchr(0, self.0).ok_or(Malformed)?)?;
        self.u8().map(|_| String::from_utf8_lossy(text).into_owned())
    }
}
