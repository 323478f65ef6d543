//! Which values can be compared with which, and the comparisons that come out here as they do on the server.

use super::{Operand, Operator, Test};
use crate::{ColumnType, PgClass, Schema};
use std::cmp::Ordering;

/// A date with its time, as MySQL's are padded for a comparison.
const MIDNIGHT: &[u8; 26] = b"0000-00-00 00:00:00.000000";

/// The kinds of column whose values compare with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::view) enum Family {
    Number,
    /// A date, with or without its time.
    Date,
    Time,
    Text,
    Bytes,
    /// Any other whose values are written as text, such as a UUID.
    Other,
    /// It has no order that we could ask for.
    Opaque,
}

impl Family {
    pub fn of(kind: &ColumnType) -> Self {
        use ColumnType::*;
        match kind {
            Postgres(kind) => match kind.class {
                PgClass::Boolean | PgClass::Int(_) | PgClass::Float(_) | PgClass::Numeric => Self::Number,
                PgClass::Date | PgClass::Timestamp | PgClass::TimestampTz => Self::Date,
                PgClass::Time | PgClass::TimeTz => Self::Time,
                PgClass::Text | PgClass::Char | PgClass::Custom => Self::Text,
                PgClass::Bytea => Self::Bytes,
                PgClass::Json => Self::Opaque,
                _ => Self::Other,
            },
            Int { .. } | Decimal { .. } | Float | Double | Bit(_) | Year => Self::Number,
            Date | DateTime(_) | Timestamp(_) => Self::Date,
            Time(_) => Self::Time,
            Char { .. } | VarChar { .. } | Text { .. } | Enum { .. } | Set { .. } => Self::Text,
            Binary(_) | VarBinary(_) | Blob { .. } => Self::Bytes,
            Uuid | Inet4 | Inet6 => Self::Other,
            Json | Geometry(_) | Vector(_) => Self::Opaque,
        }
    }
}

/// Whether it is digits, with at most a minus in front and a point within.
pub(super) fn is_decimal(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    !(whole.is_empty() && fraction.is_empty())
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
}

/// Whether it is negative, its whole digits without leading zeros, and its fraction without trailing ones.
#[inline]
fn split_decimal(text: &[u8]) -> (bool, &[u8], &[u8]) {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (mut whole, mut fraction) = match unsigned.iter().position(|byte| *byte == b'.') {
        Some(point) => (&unsigned[..point], &unsigned[point + 1..]),
        None => (unsigned, &[][..]),
    };
    while let [b'0', rest @ ..] = whole {
        whole = rest;
    }
    while let [rest @ .., b'0'] = fraction {
        fraction = rest;
    }
    (unsigned.len() < text.len() && !(whole.is_empty() && fraction.is_empty()), whole, fraction)
}

/// Compares numbers of any length by value.
#[inline]
pub(in crate::view) fn compare_decimals(a: &[u8], b: &[u8]) -> Ordering {
    let (is_a_negative, a_whole, a_fraction) = split_decimal(a);
    let (is_b_negative, b_whole, b_fraction) = split_decimal(b);
    let size = (a_whole.len(), a_whole, a_fraction).cmp(&(b_whole.len(), b_whole, b_fraction));
    is_b_negative.cmp(&is_a_negative).then(if is_a_negative { size.reverse() } else { size })
}

/// A date such as `2024-05-01` or `2024-05-01 10:00`, with all digits of its time. `None` if it is no such date.
pub(super) fn padded_date(text: &str) -> Option<String> {
    let mut padded = *MIDNIGHT;
    padded.get_mut(..text.len())?.copy_from_slice(text.replacen('T', " ", 1).as_bytes());
    let has_form = padded.iter().zip(MIDNIGHT).all(|(is, form)| is == form || (is.is_ascii_digit() && *form == b'0'));
    let padded = str::from_utf8(&padded).ok().filter(|_| has_form && matches!(text.len(), 10 | 16 | 19 | 21..))?;
    let exists = padded.parse::<jiff::civil::DateTime>().is_ok() && &padded[17..19] != "60";
    (exists || padded.as_bytes() == MIDNIGHT).then(|| padded.to_owned())
}

/// The microseconds of a time such as `10:30` or `-100:30:00.5`. `None` if it is no such time.
pub(super) fn microseconds(text: &[u8]) -> Option<i64> {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (hours, rest) = str::from_utf8(unsigned).ok()?.split_once(':')?;
    let hours = hours.parse::<u16>().ok().filter(|hours| *hours <= 838)?;
    let rest = padded_date(&format!("2000-01-01 00:{rest}"))?.parse::<jiff::civil::DateTime>().ok()?;
    let seconds = i64::from(hours) * 3600 + i64::from(rest.minute()) * 60 + i64::from(rest.second());
    let size = seconds * 1_000_000 + i64::from(rest.subsec_nanosecond() / 1000);
    Some(if unsigned.len() < text.len() { -size } else { size })
}

/// How the values of a column are ordered.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    Decimal,
    Double,
    Date,
    /// MySQL could not be asked: its `CAST(… AS TIME) IN (…)` finds no match.
    Time,
}

impl Order {
    fn of(kind: &ColumnType) -> Option<Self> {
        match kind {
            ColumnType::Postgres(kind) => match kind.class {
                PgClass::Boolean | PgClass::Int(_) | PgClass::Numeric => Some(Self::Decimal),
                // What a literal means for a `real` depends on where it stands.
                PgClass::Float(8) => Some(Self::Double),
                _ => None,
            },
            ColumnType::Float | ColumnType::Double => Some(Self::Double),
            _ => match Family::of(kind) {
                Family::Number => Some(Self::Decimal),
                Family::Date => Some(Self::Date),
                Family::Time => Some(Self::Time),
                _ => None,
            },
        }
    }

    /// The operand as `compare` takes it. `None` if the server would compare it in another way.
    fn value_of(self, operand: &Operand) -> Option<Vec<u8>> {
        match (self, operand) {
            (Self::Decimal | Self::Double, Operand::Boolean(truth)) => Some(vec![b'0' + u8::from(*truth)]),
            (Self::Decimal, Operand::Number(digits)) if is_decimal(digits) => Some(digits.clone().into()),
            (Self::Double, Operand::Number(digits)) => Some(digits.clone().into()),
            (Self::Date, Operand::Text(_, text)) => padded_date(text).map(String::into_bytes),
            (Self::Time, Operand::Text(_, text)) => Some(text.clone().into()),
            _ => None,
        }
    }

    #[inline]
    fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        // PostgreSQL's values that are no digits. Those of them that are numbers lie beyond all others.
        fn ranked(value: &[u8]) -> (i8, &[u8]) {
            match value {
                [.., b'0'..=b'9'] => (0, value),
                b"true" => (0, b"1"),
                b"false" => (0, b"0"),
                b"-Infinity" => (-1, b"0"),
                b"Infinity" => (1, b"0"),
                b"NaN" => (2, b"0"),
                _ => (0, value),
            }
        }
        let double = |digits: &[u8]| str::from_utf8(digits).ok().and_then(|text| text.parse::<f64>().ok());
        let (a_rank, a) = ranked(a);
        let (b_rank, b) = ranked(b);
        a_rank.cmp(&b_rank).then_with(|| match self {
            Self::Decimal => compare_decimals(a, b),
            Self::Double => double(a).partial_cmp(&double(b)).unwrap_or(Ordering::Equal),
            Self::Time => microseconds(a).cmp(&microseconds(b)),
            Self::Date => {
                let rest = |date: &[u8]| MIDNIGHT.get(date.len()..).unwrap_or_default();
                a.iter().chain(rest(a)).cmp(b.iter().chain(rest(b)))
            }
        })
    }
}

/// A test that needs no server.
#[derive(Debug)]
pub(super) struct Exact {
    order: Order,
    operator: Operator,
    /// Sorted. The test holds if it does for any. `None` if the value is that of another column.
    values: Option<Vec<Vec<u8>>>,
    has_null: bool,
}

impl Exact {
    /// `None` if only the server can tell.
    pub fn new(schema: &Schema, column: usize, test: &Test) -> Option<Self> {
        let order = Order::of(&schema.columns[column].kind)?;
        let (operator, operands) = match test {
            Test::Compare(operator, Operand::Column(other)) => {
                let is_alike = Order::of(&schema.columns[*other].kind) == Some(order);
                return is_alike.then_some(Self { order, operator: *operator, values: None, has_null: false });
            }
            Test::Compare(operator, operand) => (*operator, std::slice::from_ref(operand)),
            Test::In(list) => (Operator::Is(Ordering::Equal), &list[..]),
            Test::Like { .. } => return None,
        };
        let known = operands.iter().filter(|operand| !matches!(operand, Operand::Null));
        let mut values = known.map(|operand| order.value_of(operand)).collect::<Option<Vec<_>>>()?;
        values.sort_by(|a, b| order.compare(a, b));
        Some(Self { order, operator, has_null: values.len() < operands.len(), values: Some(values) })
    }

    /// `other` is the value of the second column, if there is one. `None` is SQL's NULL.
    #[inline]
    pub fn test(&self, value: &[u8], other: &[u8]) -> Option<bool> {
        let holds_for = |other: &[u8]| match self.operator {
            Operator::Is(order) => self.order.compare(value, other) == order,
            Operator::IsNot(order) => self.order.compare(value, other) != order,
        };
        let holds = match self.values.as_deref() {
            None => holds_for(other),
            Some([only]) => holds_for(only),
            Some(values) => values.binary_search_by(|listed| self.order.compare(listed, value)).is_ok(),
        };
        (holds || !self.has_null).then_some(holds)
    }
}
