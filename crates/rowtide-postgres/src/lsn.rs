//! A place in the write-ahead log.

use crate::Malformed;
use rowtide_core::capture::LogOffset;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A log sequence number: a count of bytes, written as `16/B374D848`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lsn(pub u64);

impl FromStr for Lsn {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let half = |digits: &str| u32::from_str_radix(digits, 16).map(u64::from).map_err(|_| Malformed);
        let (high, low) = text.split_once('/').ok_or(Malformed)?;
        Ok(Self(half(high)? << 32 | half(low)?))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl From<Lsn> for LogOffset {
    fn from(lsn: Lsn) -> Self {
        Self { file: 0, byte: lsn.0 }
    }
}

impl Lsn {
    /// Where the last record ends, if the next one would begin here. That is before a page's header, and an idle
    /// stream gets no further.
    pub(crate) fn before_header(self, page_bytes: u64, segment_bytes: u64) -> Self {
        let header = [(segment_bytes, 40), (page_bytes, 24)].into_iter().find(|(unit, size)| self.0 % unit == *size);
        Self(self.0 - header.map_or(0, |(_, size)| size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_place_just_behind_a_header_is_rounded() {
        let rounded = |text: &str| text.parse::<Lsn>().unwrap().before_header(8192, 16 << 20).to_string();
        assert_eq!(["1/1000028", "1/1002018", "1/1002028"].map(rounded), ["1/1000000", "1/1002000", "1/1002028"]);
    }
}
