//! How the log stores each column's values: enough to find where a value ends, without knowing the schema.

use crate::cursor::{Cursor, Malformed, Parsed};
use crate::values::{Temporal, decimal_size};

/// The protocol's codes for those column types that are also needed by name.
pub(crate) mod type_code {
    pub const TIMESTAMP: u8 = 7;
    pub const DATE: u8 = 10;
    pub const TIME: u8 = 11;
    pub const DATETIME: u8 = 12;
    pub const DECIMAL: u8 = 246;
    pub const ENUM: u8 = 247;
    pub const SET: u8 = 248;
}

/// A column's type as a table map gives it.
///
/// An unnamed number is a size in bytes: of the value, or of the length ahead of it. `width` is the size of such a
/// length, and `digits` the number of fractional digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    Int(u8),
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: u8,
    },
    Year,
    Date,
    Time {
        digits: u8,
    },
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    /// The log does not give the digits of the old types. Only the schema does.
    OldTime {
        digits: u8,
    },
    OldDateTime {
        digits: u8,
    },
    OldTimestamp {
        digits: u8,
    },
    Char {
        max_bytes: u32,
    },
    VarChar {
        max_bytes: u32,
        compressed: bool,
    },
    Blob {
        width: u8,
        compressed: bool,
    },
    Enum(u8),
    Set(u8),
    Json(u8),
    Geometry(u8),
    Vector(u8),
}

impl Storage {
    /// Reads a column's type from its code, and takes its parameters off the table map's metadata.
    pub fn parse(code: u8, meta: &mut Cursor<'_>) -> Parsed<Self> {
        let mut at_most =
            |most: u8| meta.byte().and_then(|value| if value <= most { Ok(value) } else { Err(Malformed) });
        Ok(match code {
            1 => Self::Int(1),
            2 => Self::Int(2),
            9 => Self::Int(3),
            3 => Self::Int(4),
            8 => Self::Int(8),
            4 => at_most(4).map(|_| Self::Float)?,
            5 => at_most(8).map(|_| Self::Double)?,
            13 => Self::Year,
            type_code::DATE | 14 => Self::Date,
            type_code::TIMESTAMP => Self::OldTimestamp { digits: 0 },
            type_code::TIME => Self::OldTime { digits: 0 },
            type_code::DATETIME => Self::OldDateTime { digits: 0 },
            17 => Self::Timestamp { digits: at_most(6)? },
            18 => Self::DateTime { digits: at_most(6)? },
            19 => Self::Time { digits: at_most(6)? },
            16 => Self::Bit { bits: at_most(7)? + at_most(8)? * 8 },
            type_code::DECIMAL => Self::Decimal { precision: at_most(65)?, scale: at_most(65)? },
            15 | 253 | 141 => Self::VarChar { max_bytes: meta.le(2)? as u32, compressed: code == 141 },
            249..=252 | 140 => Self::Blob { width: at_most(4)?, compressed: code == 140 },
            245 => Self::Json(at_most(4)?),
            255 => Self::Geometry(at_most(4)?),
            242 => Self::Vector(at_most(4)?),
            254 => match meta.array()? {
                [type_code::ENUM, size @ 1..=2] => Self::Enum(size),
                [type_code::SET, size @ 1..=8] => Self::Set(size),
                // The two high bits of a long CHAR's size are stored, inverted, inside its type code.
                [code, low] => Self::Char { max_bytes: u32::from(!code & 0x30) << 4 | u32::from(low) },
            },
            _ => return Err(Malformed),
        })
    }

    /// Takes one value off a row image, without any length ahead of it.
    #[inline(always)]
    pub fn take<'a>(self, row: &mut Cursor<'a>) -> Parsed<&'a [u8]> {
        let size = match self {
            Self::Char { max_bytes } | Self::VarChar { max_bytes, .. } => {
                return row.counted(if max_bytes > 255 { 2 } else { 1 });
            }
            Self::Blob { width, .. } | Self::Json(width) | Self::Geometry(width) | Self::Vector(width) => {
                return row.counted(width.into());
            }
            Self::Int(size) | Self::Enum(size) | Self::Set(size) => size.into(),
            Self::Float => 4,
            Self::Double => 8,
            Self::Decimal { precision, scale } => decimal_size(precision, scale),
            Self::Bit { bits } => usize::from(bits).div_ceil(8),
            Self::Year => 1,
            Self::Date => 3,
            Self::Time { digits } => 3 + Temporal::fraction_size(digits),
            Self::DateTime { digits } => 5 + Temporal::fraction_size(digits),
            Self::Timestamp { digits } | Self::OldTimestamp { digits } => 4 + Temporal::fraction_size(digits),
            Self::OldTime { digits } => [3, 4, 4, 5, 5, 5, 6][usize::from(digits)],
            Self::OldDateTime { digits } => [8, 6, 6, 7, 7, 7, 8][usize::from(digits)],
        };
        row.take(size)
    }

    pub fn is_old_temporal(self) -> bool {
        matches!(self, Self::OldTime { .. } | Self::OldDateTime { .. } | Self::OldTimestamp { .. })
    }
}
