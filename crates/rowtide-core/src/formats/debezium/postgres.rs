//! PostgreSQL's types and values as Debezium's connector for it has them.
//!
//! A type that it leaves out, or has no encoding for here, is the server's text.

use super::schemas::{enumeration, logical, plain, point, precise_decimal, with};
use super::values::{write_decimal, write_geometry};
use super::{Decimals, postgres_time as time};
use crate::formats::write_float;
use crate::message::{write_cell, write_json_string};
use crate::{Cell, PgClass, PgType, Row, array_elements};
use num_bigint::BigInt;
use serde_json::{Value, json};
use std::io::Write;

/// An extension's type has its schema in front.
fn bare_name(kind: &PgType) -> &str {
    kind.base().rsplit('.').next().unwrap_or_default()
}

/// Boxes have semicolons between them, and stay text.
fn is_list(kind: &PgType) -> bool {
    kind.class == PgClass::Array && kind.base() != "box"
}

fn has_millis(kind: &PgType) -> bool {
    matches!(kind.sizes(), [Some(..=3), _])
}

/// `None` if each value has its own.
fn scale(kind: &PgType) -> Option<i32> {
    if kind.class == PgClass::Money { Some(2) } else { kind.sizes()[1].map(|scale| scale.max(0)) }
}

/// The type's name in Kafka Connect, and its further members. `labels` are those of an enum.
pub(super) fn describe(kind: &PgType, labels: &[String], decimals: Decimals) -> (&'static str, Value) {
    use PgClass::*;
    let nothing = json!({});
    match (kind.class, kind.sizes()[0]) {
        _ if is_list(kind) => {
            let (name, more) = describe(&kind.element(), labels, decimals);
            ("array", json!({"items": with(with(more, "type", name.into()), "optional", labels.is_empty().into())}))
        }
        (Boolean, _) | (Bit, Some(1)) => ("boolean", nothing),
        (Int(2), _) => ("int16", nothing),
        (Int(4), _) => ("int32", nothing),
        (Int(_), _) => ("int64", nothing),
        (Float(4), _) => ("float", nothing),
        (Float(_), _) => ("double", nothing),
        (Numeric | Money, precision) => match (decimals, scale(kind)) {
            (Decimals::Text, _) => ("string", nothing),
            (Decimals::Double, _) => ("double", nothing),
            (Decimals::Precise, Some(scale)) => ("bytes", precise_decimal(precision, scale)),
            (Decimals::Precise, None) => {
                let described = with(logical("data.VariableScaleDecimal"), "doc", "Variable scaled decimal".into());
                ("struct", with(described, "fields", plain("scale:int32 value:bytes").into()))
            }
        },
        (Bytea, _) => ("bytes", nothing),
        (Date, _) => ("int32", logical("time.Date")),
        (Time, _) if has_millis(kind) => ("int32", logical("time.Time")),
        (Time, _) => ("int64", logical("time.MicroTime")),
        (TimeTz, _) => ("string", logical("time.ZonedTime")),
        (Timestamp, _) if has_millis(kind) => ("int64", logical("time.Timestamp")),
        (Timestamp, _) => ("int64", logical("time.MicroTimestamp")),
        (TimestampTz, _) => ("string", logical("time.ZonedTimestamp")),
        (Interval, _) => ("int64", logical("time.MicroDuration")),
        (Uuid, _) => ("string", logical("data.Uuid")),
        (Json | Jsonb, _) => ("string", logical("data.Json")),
        (Bit | VarBit, bits) => {
            ("bytes", with(logical("data.Bits"), "parameters", json!({"length": bits.unwrap_or(i32::MAX).to_string()})))
        }
        _ if !labels.is_empty() => ("string", enumeration("data.Enum", labels)),
        (Plain | Custom, _) => match bare_name(kind) {
            "oid" => ("int64", nothing),
            "point" => ("struct", point()),
            "xml" => ("string", logical("data.Xml")),
            "tsvector" => ("string", logical("data.Tsvector")),
            "ltree" => ("string", logical("data.Ltree")),
            "hstore" => ("string", logical("data.Json")),
            _ => ("string", nothing),
        },
        _ => ("string", nothing),
    }
}

/// Writes what Debezium puts in a NOT NULL column of an old row that the log has only the key of.
pub(super) fn write_filler(out: &mut Vec<u8>, kind: &PgType, decimals: Decimals) {
    use PgClass::*;
    let zero = match (kind.class, scale(kind)) {
        (Array, _) if is_list(kind) => "{}".into(),
        (Numeric | Money, scale) => format!("{:.*}", scale.unwrap_or(0) as usize, 0.0),
        (TimestampTz, _) => return out.extend(br#""1970-01-01T00:00:00Z""#),
        (Boolean | Int(_) | Float(_) | Bit | VarBit, _) => "0".into(),
        (Date | Timestamp, _) => "1970-01-01".into(),
        (Time | TimeTz | Interval, _) => "00:00:00".into(),
        _ if kind.base() == "oid" => "0".into(),
        _ if kind.base() == "point" => "(0,0)".into(),
        _ => return out.extend(br#""""#),
    };
    write_text(out, zero.as_bytes(), kind, decimals);
}

fn write_text(out: &mut Vec<u8>, text: &[u8], kind: &PgType, decimals: Decimals) {
    let mut cell = Vec::new();
    kind.push_value(&mut cell, text);
    write(out, Row(&cell).cell(0), kind, decimals);
}

pub(super) fn write(out: &mut Vec<u8>, cell: Cell<'_>, kind: &PgType, decimals: Decimals) {
    let start = out.len();
    match cell.as_plain() {
        Cell::Text(text) => {
            if str::from_utf8(text).ok().and_then(|text| convert(out, text, kind, decimals)).is_none() {
                out.truncate(start);
                out.extend(b"null");
            }
        }
        Cell::Number(digits) if kind.class == PgClass::Float(4) => write_float(out, digits),
        Cell::Null | Cell::Absent => out.extend(b"null"),
        cell => write_cell(out, cell),
    }
}

/// `None` if the encoding has no place for the value.
fn convert(out: &mut Vec<u8>, text: &str, kind: &PgType, decimals: Decimals) -> Option<()> {
    use PgClass::*;
    match kind.class {
        _ if is_list(kind) => {
            let element = kind.element();
            out.push(b'[');
            for (place, text) in array_elements(text.as_bytes())?.iter().enumerate() {
                out.extend((place > 0).then_some(b','));
                match text {
                    Some(text) => write_text(out, text, &element, decimals),
                    None => out.extend(b"null"),
                }
            }
            out.push(b']');
        }
        Numeric | Money => write_numeric(out, &text.replace(['$', ','], ""), scale(kind), decimals)?,
        Date | Timestamp | Time | Interval => write!(out, "{}", count(text, kind)?).ok()?,
        TimeTz => write!(out, "\"{}\"", time::zoned_time(text)?).ok()?,
        TimestampTz if !text.ends_with("infinity") => {
            let digits = kind.sizes()[0].unwrap_or(6).clamp(0, 6) as usize;
            write_json_string(out, time::zoned_timestamp(text, digits)?.as_bytes());
        }
        Bit if kind.sizes()[0] == Some(1) => write!(out, "{}", text == "1").ok()?,
        Bit | VarBit => {
            let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | u8::from(*bit == b'1'));
            write_cell(out, Cell::Bytes(&Vec::from_iter(text.trim_start_matches('0').as_bytes().rchunks(8).map(byte))));
        }
        Plain if kind.base() == "oid" => write!(out, "{}", text.parse::<u32>().ok()?).ok()?,
        Plain if kind.base() == "point" => {
            let (x, y) = text.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
            let [x, y] = [x.parse::<f64>().ok()?, y.parse().ok()?].map(f64::to_le_bytes);
            write_geometry(out, &[&[0, 0, 0, 0, 1, 1, 0, 0, 0][..], &x, &y].concat(), true);
        }
        Custom
            if bare_name(kind) == "hstore"
                && let Some(json) = hstore_as_json(text) =>
        {
            write_json_string(out, &json)
        }
        _ => write_json_string(out, text.as_bytes()),
    }
    Some(())
}

/// Days, milliseconds or microseconds.
fn count(text: &str, kind: &PgType) -> Option<i64> {
    use PgClass::*;
    let unit = if has_millis(kind) { 1000 } else { 1 };
    Some(match (kind.class, text, unit) {
        // These are what its arithmetic makes of the last and the first moment.
        (Date, "infinity", _) => 2_146_033_979,
        (Date, "-infinity", _) => -2_147_472_691,
        (Timestamp, "infinity", 1000) => 9_223_372_036_825_200_000,
        (Timestamp, "-infinity", 1000) => -9_223_372_036_832_400_000,
        (_, "infinity", _) => i64::MAX,
        (_, "-infinity", _) => i64::MIN,
        (Date, ..) => (time::since_1970(text)? / time::DAY) as i64,
        (Timestamp, ..) => time::since_1970(text)?.div_euclid(unit).try_into().ok()?,
        (Time, ..) => (time::of_day(text)? / unit) as i64,
        _ => time::of_interval(text)?.try_into().ok()?,
    })
}

fn write_numeric(out: &mut Vec<u8>, text: &str, scale: Option<i32>, decimals: Decimals) -> Option<()> {
    let special = [("NaN", "NAN"), ("Infinity", "POSITIVE_INFINITY"), ("-Infinity", "NEGATIVE_INFINITY")];
    match (special.into_iter().find(|(ours, _)| *ours == text), decimals, scale) {
        (Some((_, name)), Decimals::Text, _) | (Some((name, _)), Decimals::Double, _) => write!(out, "\"{name}\"").ok(),
        (Some(_), Decimals::Precise, _) => None,
        (None, Decimals::Precise, None) => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let fraction = fraction.trim_end_matches('0');
            write!(out, "{{\"scale\":{},\"value\":", fraction.len()).ok()?;
            write_cell(out, Cell::Bytes(&format!("{whole}{fraction}").parse::<BigInt>().ok()?.to_signed_bytes_be()));
            write!(out, "}}").ok()
        }
        (None, ..) => {
            write_decimal(out, text, decimals);
            Some(())
        }
    }
}

/// The server prints `"key"=>"value", "other"=>NULL`, with the escapes of an array.
fn hstore_as_json(mut text: &str) -> Option<Vec<u8>> {
    let mut json = b"{".to_vec();
    let mut separators = [("=>", b':'), (", ", b',')].into_iter().cycle();
    while !text.is_empty() {
        let mut is_escaped = false;
        let ends = |byte: u8| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        };
        let length = if text.starts_with('"') { text.bytes().skip(1).position(ends)? + 2 } else { "NULL".len() };
        let (item, rest) = text.split_at_checked(length)?;
        match array_elements(format!("{{{item}}}").as_bytes())?.pop()? {
            Some(item) => write_json_string(&mut json, &item),
            None => json.extend(b"null"),
        }
        let (theirs, ours) = separators.next()?;
        text = if rest.is_empty() { rest } else { rest.strip_prefix(theirs).inspect(|_| json.push(ours))? };
    }
    json.push(b'}');
    Some(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The real connector has given each of these.
    #[test]
    fn values_take_debeziums_encodings() {
        for (kind, text, json) in [
            ("date", "0044-03-15 BC", "-735160"),
            ("date", "12000-01-01", "3663382"),
            ("timestamp without time zone", "1960-01-02 03:04:05.000007", "-315521754999993"),
            ("timestamp(3) with time zone", "2020-01-02 03:04:05.1+00", r#""2020-01-02T03:04:05.100Z""#),
            ("timestamp with time zone", "0044-03-15 01:02:03.5+00 BC", r#""-0043-03-15T01:02:03.500000Z""#),
            ("time with time zone", "01:02:03.5+05:45", r#""19:17:03.5Z""#),
            ("interval", "-1 years -2 mons +3 days -04:05:06.7", "-36572706700000"),
            ("money", "-$1,234,567.50", r#""+KQzEg==""#),
            ("numeric", "1.2300", r#"{"scale":2,"value":"ew=="}"#),
            ("bit(12)", "100000000011", r#""Awg=""#),
            ("public.hstore", r#""a"=>"1", "b c"=>NULL"#, r#""{\"a\":\"1\",\"b c\":null}""#),
            ("date[]", "{2020-01-02,NULL}", "[18263,null]"),
        ] {
            let mut out = Vec::new();
            write_text(&mut out, text.as_bytes(), &PgType::new(kind), Decimals::Precise);
            assert_eq!(String::from_utf8(out).unwrap(), json, "{kind} {text}");
        }
    }
}
