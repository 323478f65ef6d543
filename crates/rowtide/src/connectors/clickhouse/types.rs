//! ClickHouse's type for each column, and which values that holds.
//!
//! The server clamps dates and wraps numbers in silence, so each value is looked at here first.

use super::text::{string, write_escaped};
use crate::store::cells::cell_of;
use rowtide_core::{Cell, ColumnType, PgClass, RowWriter, write_double};
use serde::{Deserialize, Serialize};
use std::fmt;

/// What a server's types hold. It is stored in a table's metadata, so its fields keep their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Abilities {
    /// Whether dates reach from the year 1 to 9999, and not just from 1900 to 2299.
    pub all_years: bool,
    /// Whether it has `Time64`.
    pub times: bool,
}

/// A type of ClickHouse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Int {
        bits: u8,
        unsigned: bool,
    },
    Bool,
    Float(u8),
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date {
        all_years: bool,
    },
    DateTime {
        digits: u8,
        all_years: bool,
    },
    Time(u8),
    Uuid,
    /// A string that has few values.
    Label,
    String,
}

impl Type {
    pub fn of(kind: &ColumnType, Abilities { all_years, times }: Abilities) -> Self {
        match (kind.as_postgres().map(|kind| kind.class), kind.nearest()) {
            (Some(PgClass::Boolean), _) => Self::Bool,
            (Some(PgClass::Float(4)), _) | (_, ColumnType::Float) => Self::Float(32),
            (Some(PgClass::Uuid), _) | (_, ColumnType::Uuid) => Self::Uuid,
            (_, &ColumnType::Int { bytes, unsigned, .. }) => {
                Self::Int { bits: bytes.next_power_of_two() * 8, unsigned }
            }
            (_, ColumnType::Bit(_)) => Self::Int { bits: 64, unsigned: true },
            (_, ColumnType::Year) => Self::Int { bits: 16, unsigned: true },
            (_, ColumnType::Double) => Self::Float(64),
            (_, &ColumnType::Decimal { precision, scale }) => Self::Decimal { precision, scale },
            (_, ColumnType::Date) => Self::Date { all_years },
            (_, &(ColumnType::DateTime(digits) | ColumnType::Timestamp(digits))) => {
                Self::DateTime { digits, all_years }
            }
            (_, &ColumnType::Time(digits)) if times => Self::Time(digits),
            (_, ColumnType::Enum { .. }) => Self::Label,
            _ => Self::String,
        }
    }

    /// As a column has it. One of the key cannot be NULL.
    pub fn declared(self, is_key: bool) -> String {
        let plain = if is_key { self.to_string() } else { format!("Nullable({self})") };
        if self == Self::Label { format!("LowCardinality({plain})") } else { plain }
    }

    /// What stands in a key for a value that this type lacks.
    pub fn stand_in(self) -> &'static [u8] {
        match self {
            Self::Date { .. } => b"1970-01-01",
            Self::DateTime { .. } => b"1970-01-01 00:00:00",
            Self::Time(_) => b"00:00:00",
            Self::Uuid => b"00000000-0000-0000-0000-000000000000",
            _ => b"0",
        }
    }

    /// Appends the value for a line. False, with nothing appended, if this type lacks it.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>, cell: Cell<'_>) -> bool {
        let text = cell.as_plain().identity();
        if matches!(self, Self::String | Self::Label) {
            write_escaped(out, text);
            return true;
        }
        self.spelling(text).inspect(|text| out.extend_from_slice(text)).is_some()
    }

    #[inline]
    fn spelling(self, text: &[u8]) -> Option<&[u8]> {
        let holds = match self {
            Self::Int { bits, unsigned } => {
                let range = if unsigned { 0..1 << bits } else { -(1 << (bits - 1))..1 << (bits - 1) };
                str::from_utf8(text).is_ok_and(|text| text.parse::<i128>().is_ok_and(|number| range.contains(&number)))
            }
            Self::Decimal { precision, scale } => {
                let mut parts = text.strip_prefix(b"-").unwrap_or(text).splitn(2, |byte| *byte == b'.');
                let [whole, fraction] = [parts.next(), parts.next()].map(Option::unwrap_or_default);
                (whole.len() <= (precision - scale).into() || whole == b"0")
                    && fraction.len() <= scale.into()
                    && whole.iter().chain(fraction).all(u8::is_ascii_digit)
            }
            Self::Date { all_years } => text.len() == 10 && is_date(text, all_years),
            Self::DateTime { all_years, .. } => {
                let text = text.strip_suffix(b"+00").unwrap_or(text);
                let is_usual = is_date(text, all_years) && is_time(text.get(11..)?) && text[11..13] < b"24"[..];
                return is_usual.then_some(text);
            }
            Self::Time(_) => is_time(text.strip_prefix(b"-").unwrap_or(text)),
            Self::Uuid => text.len() == 36 && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-')),
            Self::Bool | Self::Float(_) | Self::Label | Self::String => true,
        };
        holds.then_some(text)
    }

    /// Appends the cell of the source's type `kind` that the server's text stands for.
    pub fn read(self, out: &mut Vec<u8>, text: &[u8], kind: &ColumnType) {
        let class = kind.as_postgres().map(|kind| kind.class);
        let number = || str::from_utf8(text).ok();
        match (self, text) {
            (Self::Float(_), b"nan") => out.push_cell(Cell::Text(b"NaN")),
            (Self::Float(_), b"inf") => out.push_cell(Cell::Text(b"Infinity")),
            (Self::Float(_), b"-inf") => out.push_cell(Cell::Text(b"-Infinity")),
            (Self::Float(32), _) if let Some(value) = number().and_then(|text| text.parse::<f32>().ok()) => {
                // MySQL's cell is the equal double, and PostgreSQL's the one with the same digits.
                let same_digits = number().and_then(|text| text.parse().ok()).filter(|_| class.is_some());
                out.push_number(|out| write_double(out, same_digits.unwrap_or(value.into())))
            }
            (Self::Float(_), _) if let Some(value) = number().and_then(|text| text.parse().ok()) => {
                out.push_number(|out| write_double(out, value))
            }
            (Self::DateTime { .. } | Self::Time(_), _) if class.is_some() => out.push_text(|out| {
                let text = number().unwrap_or_default().trim_end_matches('0').trim_end_matches('.');
                out.extend(text.bytes());
                out.extend(if class == Some(PgClass::TimestampTz) { "+00" } else { "" }.bytes());
            }),
            _ => out.push_cell(cell_of(text, kind)),
        }
    }

    /// An expression for the value that has this text.
    pub fn literal(self, text: &[u8]) -> String {
        match (self, str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok())) {
            // A default is worked out without our settings, and so might be parsed roughly.
            (Self::Float(bits), Some(value)) => {
                format!("toFloat{bits}(reinterpretAsFloat64(toUInt64({})))", value.to_bits())
            }
            _ => format!("CAST({} AS {self})", string(text)),
        }
    }

    /// An expression that spells the column's values nearly as the source does.
    pub fn as_text(self, column: &str) -> String {
        match self {
            Self::Decimal { scale, .. } => format!("toDecimalString({column}, {scale})"),
            _ => format!("toString({column})"),
        }
    }
}

/// Whether the text begins with a date of the calendar.
fn is_date(text: &[u8], all_years: bool) -> bool {
    let Some(&[a, b, c, d, b'-', e, f, b'-', g, h]) = text.first_chunk() else { return false };
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + i16::from(digit - b'0')))
    };
    let years = if all_years { 1..=9999 } else { 1900..=2299 };
    let date = || jiff::civil::Date::new(number(&[a, b, c, d])?, number(&[e, f])? as i8, number(&[g, h])? as i8).ok();
    date().is_some_and(|date| years.contains(&date.year()))
}

/// `HH:MM:SS`, perhaps with a third digit in the hours, and a fraction.
fn is_time(text: &[u8]) -> bool {
    let rest = if text.get(3) == Some(&b':') { &text[1..] } else { text };
    matches!(rest, [_, _, b':', b'0'..=b'5', _, b':', b'0'..=b'5', _, ..])
        && text.iter().all(|byte| matches!(byte, b'0'..=b':' | b'.'))
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int { bits, unsigned } => write!(f, "{}Int{bits}", if *unsigned { "U" } else { "" }),
            Self::Bool => write!(f, "Bool"),
            Self::Float(bits) => write!(f, "Float{bits}"),
            Self::Decimal { precision, scale } => write!(f, "Decimal({precision}, {scale})"),
            Self::Date { .. } => write!(f, "Date32"),
            Self::DateTime { digits, .. } => write!(f, "DateTime64({digits}, 'UTC')"),
            Self::Time(digits) => write!(f, "Time64({digits})"),
            Self::Uuid => write!(f, "UUID"),
            Self::Label | Self::String => write!(f, "String"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_is_sent_that_the_server_would_clamp_or_wrap() {
        for (kind, text, on_a_new_server, on_an_old_one) in [
            ("tinyint", "-128", true, true),
            ("tinyint", "128", false, false),
            ("bigint unsigned", "18446744073709551615", true, true),
            ("decimal(3,3)", "-0.123", true, true),
            ("decimal(3,1)", "100.0", false, false),
            ("pg numeric(5,2)", "NaN", false, false),
            ("date", "2024-02-29", true, true),
            ("date", "2021-02-31", false, false),
            ("date", "0000-00-00", false, false),
            ("date", "9999-12-31", true, false),
            ("datetime(6)", "1899-12-31 23:59:59.999999", true, false),
            ("pg date", "0044-03-15 BC", false, false),
            ("pg timestamp with time zone", "2020-01-02 03:04:05.6+00", true, true),
            ("pg timestamp with time zone", "0044-03-15 03:04:05+00 BC", false, false),
            ("pg timestamp without time zone", "infinity", false, false),
            ("time(1)", "-838:59:59.0", true, true),
        ] {
            let holds = |all_years| {
                let kind = Type::of(&ColumnType::parse(kind).unwrap(), Abilities { all_years, times: true });
                kind.write(&mut Vec::new(), Cell::Text(text.as_bytes()))
            };
            assert_eq!([holds(true), holds(false)], [on_a_new_server, on_an_old_one], "{kind} {text}");
        }
    }
}
