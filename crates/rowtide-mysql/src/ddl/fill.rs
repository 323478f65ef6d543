//! Works out a new column's fill: the value that the existing rows take when it is added.
//!
//! A wrong fill would corrupt a target unnoticed, so anything in doubt is left to a snapshot.

use super::column::Definition;
use super::parser::Parser;
use super::token::Token;
use super::{Session, mode};
use crate::values::Temporal;
use rowtide_core::{Cell, Column, ColumnType, Encoding, Key, is_number, write_double};

/// The value of a DEFAULT clause.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Literal {
    Null,
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
    /// ASCII text in brackets, which is the only form of default that MySQL allows a TEXT or a BLOB.
    Bracketed(String),
    /// Anything that only the server can evaluate, such as `NOW()`.
    Expression,
}

impl Literal {
    pub(super) fn parse(parser: &mut Parser<'_>) -> Option<Self> {
        let Some(mut inside) = parser.group() else { return Self::parse_plain(parser) };
        // The server checks a plain default against its column. One in brackets it only converts, as the session sees fit.
        Some(match Self::parse_plain(&mut inside).filter(|_| inside.is_done()) {
            Some(Self::Null) => Self::Null,
            Some(Self::Text(text)) if text.is_ascii() => Self::Bracketed(text),
            _ => Self::Expression,
        })
    }

    fn parse_plain(parser: &mut Parser<'_>) -> Option<Self> {
        let sign = if !parser.eat_symbol('+') && parser.eat_symbol('-') { "-" } else { "" };
        let has_introducer = parser.eat_any(&["_utf8mb4", "_utf8mb3", "_utf8", "N"]);
        Some(match parser.take()? {
            Token::Number(digits) => Self::Number(format!("{sign}{digits}")),
            _ if !sign.is_empty() => return None,
            Token::Text(text) => {
                let mut text = text.clone();
                while let Some(Token::Text(more)) = parser.rest.first() {
                    text += more;
                    parser.take();
                }
                // The bytes are then read in another character set than the rest of the statement.
                if has_introducer && !text.is_ascii() { Self::Expression } else { Self::Text(text) }
            }
            Token::Hex(digits) => Self::Bytes(hex::decode(format!("{}{digits}", "0".repeat(digits.len() % 2))).ok()?),
            Token::Bits(digits) => {
                let bytes = u64::from_str_radix(digits, 2).ok()?.to_be_bytes();
                Self::Bytes(bytes[8_usize.saturating_sub(digits.len().div_ceil(8))..].to_vec())
            }
            token if token.is("NULL") => Self::Null,
            token if token.is("TRUE") || token.is("FALSE") => Self::Number(u8::from(token.is("TRUE")).to_string()),
            _ => {
                // A function's arguments, or the string behind another introducer.
                if parser.group().is_none() && matches!(parser.rest.first(), Some(Token::Text(_) | Token::Hex(_))) {
                    parser.take();
                }
                Self::Expression
            }
        })
    }
}

/// The cell that existing rows take. `Some(None)` is NULL, and `None` means that it is not certain.
pub(super) fn fill(definition: &Definition, column: &Column, session: &Session<'_>) -> Option<Option<Key>> {
    let kind = &column.kind;
    let traits = &column.traits;
    let server_decides =
        matches!(kind, ColumnType::Timestamp(_)) && !session.explicit_timestamp_defaults && !definition.explicit_null;
    if traits.generated || traits.auto_increment || session.has_mode(mode::EMPTY_IS_NULL) {
        return None;
    }
    let value = match &definition.default {
        None | Some(Literal::Null) if server_decides => return None,
        None | Some(Literal::Null) if !traits.required => return Some(None),
        _ if traits.logged_as.is_some() => return None,
        // MySQL allows these no plain default, and a lax session drops it.
        Some(_)
            if matches!(kind, ColumnType::Text { .. } | ColumnType::Blob { .. })
                && !session.dialect.mariadb
                && !session.has_mode(mode::STRICT) =>
        {
            return None;
        }
        None => converted(&implicit(kind)?, kind, session)?,
        Some(literal) if !definition.rounds() || *literal == Literal::Number("0".into()) => {
            converted(literal, kind, session)?
        }
        Some(_) => return None,
    };
    let cell = match kind.encoding() {
        Encoding::Number => Cell::Number(&value),
        Encoding::Text => Cell::Text(&value),
        Encoding::Bytes => Cell::Bytes(&value),
    };
    Some(Some(Key::from_iter([cell])))
}

/// The default of a NOT NULL column that names none.
fn implicit(kind: &ColumnType) -> Option<Literal> {
    use ColumnType::*;
    Some(match kind {
        Int { .. } | Decimal { .. } | Float | Double | Bit(_) | Year => Literal::Number("0".into()),
        Date | DateTime(_) | Timestamp(_) => Literal::Text("0000-00-00".into()),
        Time(_) => Literal::Text("00:00:00".into()),
        Enum { labels, .. } => Literal::Text(labels.first()?.clone()),
        Json | Geometry(_) | Vector(_) | Uuid | Inet4 | Inet6 => return None,
        _ => Literal::Text(String::new()),
    })
}

/// The literal as a column of this type would print it. Anything that the server might round is left to it.
fn converted(literal: &Literal, kind: &ColumnType, session: &Session<'_>) -> Option<Vec<u8>> {
    use {ColumnType as Is, Literal::*};
    let text = match (kind, literal) {
        // These keep their default as an expression, which is printed and read again under other rules for escapes.
        (Is::Text { .. } | Is::Blob { .. }, Text(text) | Bracketed(text)) if !is_plain(text) || text.len() > 255 => {
            return None;
        }
        (Is::Text { .. } | Is::Blob { .. }, Bracketed(text)) => text.clone(),
        (Is::Int { .. }, Number(text) | Text(text)) | (Is::Bit(_), Number(text)) => {
            text.parse::<i128>().ok()?.to_string()
        }
        (Is::Bit(_), Bytes(bytes)) if bytes.len() <= 8 => crate::cursor::big_endian(bytes).to_string(),
        (Is::Year, Number(text)) if text == "0" => text.clone(),
        (Is::Year, Number(text) | Text(text)) => text.parse::<u16>().ok().filter(|year| *year > 1900)?.to_string(),
        (Is::Decimal { scale, .. }, Number(text) | Text(text)) => decimal(text, *scale)?,
        (Is::Float | Is::Double, Number(text) | Text(text)) if is_number(text.as_bytes()) => {
            let value = text.parse::<f64>().ok().filter(|value| *value != 0.0 || value.is_sign_positive())?;
            let value = if *kind == Is::Float { f64::from(value as f32) } else { value };
            let mut out = Vec::new();
            return value.is_finite().then(|| write_double(&mut out, value)).map(|()| out);
        }
        // A lax session takes such a default, and may make zeros of it.
        (Is::Date | Is::DateTime(_) | Is::Timestamp(_), Text(text)) if !is_sure_date(text) => return None,
        (Is::Date, Text(text)) => fitted(text, "0000-00-00", 10, 0)?,
        (Is::Time(digits), Text(text)) => fitted(text, "00:00:00", 8, *digits)?,
        (Is::DateTime(digits), Text(text)) => fitted(text, ZERO_DATETIME, 10, *digits)?,
        (Is::Timestamp(digits), Text(text)) => in_utc(&fitted(text, ZERO_DATETIME, 10, *digits)?, session.time_zone)?,
        (Is::Enum { labels, .. }, Text(text)) => labels.iter().find(|label| *label == text)?.clone(),
        // Whether an empty label gets its comma depends on its place.
        (Is::Set { labels, .. }, Text(text)) if text.is_empty() || !labels.contains(&String::new()) => {
            let chosen: Vec<_> =
                labels.iter().filter(|label| text.split(',').any(|given| given == *label)).cloned().collect();
            (text.is_empty() || chosen.len() == text.split(',').count()).then(|| chosen.join(","))?
        }
        (Is::Char { .. } | Is::VarChar { .. } | Is::Text { .. }, Number(text)) => {
            text.parse::<i64>().ok().map(|number| number.to_string())?
        }
        (Is::Char { collation, .. } | Is::VarChar { collation, .. } | Is::Text { collation, .. }, Text(text)) => {
            let is_unicode =
                collation.charset().starts_with("utf") && text.chars().all(|character| character.len_utf8() < 4);
            let kept = if matches!(kind, Is::Char { .. }) { text.trim_end_matches(' ') } else { text };
            let fits = !matches!(kind, Is::VarChar { length, .. } if kept.chars().count() > *length as usize);
            (fits && (is_unicode || is_plain(&text.replace('\'', "")))).then(|| kept.to_owned())?
        }
        (Is::Binary(_) | Is::VarBinary(_) | Is::Blob { .. }, _) => {
            let mut bytes = match literal {
                Bytes(bytes) => bytes.clone(),
                Text(text) if text.is_ascii() => text.clone().into_bytes(),
                _ => return None,
            };
            if let Is::Binary(length) = kind {
                bytes.resize(*length as usize, 0);
            }
            return Some(bytes);
        }
        _ => return None,
    };
    Some(text.into_bytes())
}

/// Whether the text is the same in every character set, and needs no escape.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" .,:;-_/+*()\"!?=%".contains(&byte))
}

const ZERO_DATETIME: &str = "0000-00-00 00:00:00";

/// Whether the text is all zeros, or begins with a day that exists.
fn is_sure_date(text: &str) -> bool {
    let exists = |day: &str| day.parse::<jiff::civil::Date>().is_ok_and(|date| date.year() > 0);
    !text.contains(|digit| matches!(digit, '1'..='9')) || text.get(..10).is_some_and(exists)
}

/// Pads a decimal to `scale` digits. `None` if it would have to be rounded.
fn decimal(text: &str, scale: u8) -> Option<String> {
    let (sign, digits) = text.strip_prefix('-').map_or(("", text), |digits| ("-", digits));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let whole = whole.trim_start_matches('0');
    let fraction = fraction.trim_end_matches('0');
    let scale = usize::from(scale);
    let sign = if whole.is_empty() && fraction.is_empty() { "" } else { sign };
    let exact = fraction.len() <= scale && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    exact.then(|| format!("{sign}{whole:0>1}{}{fraction:0<scale$}", if scale > 0 { "." } else { "" }))
}

/// Completes a date or time from `zero`, if it has the same form, and at least `least` characters of it.
fn fitted(text: &str, zero: &str, least: usize, digits: u8) -> Option<String> {
    let form = format!("{zero}{}{}", if digits > 0 { "." } else { "" }, "0".repeat(digits.into()));
    let same_form =
        text.bytes().zip(form.bytes()).all(|(given, form)| given == form || (form == b'0' && given.is_ascii_digit()));
    let whole = text.len() == least || (zero.len()..=form.len()).contains(&text.len());
    (same_form && whole).then(|| format!("{text}{}", &form[text.len()..]))
}

/// Converts a time from a zone that is an offset. `None` for a named zone, whose rules only the server knows.
fn in_utc(local: &str, zone: Option<&str>) -> Option<String> {
    if local.starts_with(ZERO_DATETIME) {
        return Some(local.to_owned());
    }
    let (hours, minutes) = zone.filter(|zone| zone.starts_with(['+', '-']))?.split_once(':')?;
    let size = i64::from(hours.parse::<i8>().ok()?).abs() * 3600 + i64::from(minutes.parse::<u8>().ok()?) * 60;
    let offset = if hours.starts_with('-') { -size } else { size };
    let seconds = Temporal::parse_datetime(local)?.unix_seconds() - offset;
    let seconds = u32::try_from(seconds).ok().filter(|seconds| (1..1 << 31).contains(seconds))?;
    let mut out = Vec::new();
    Temporal::unix(seconds.into(), 0).write_datetime(&mut out, 0);
    Some(crate::cursor::lossy(&out) + &local[ZERO_DATETIME.len()..])
}
