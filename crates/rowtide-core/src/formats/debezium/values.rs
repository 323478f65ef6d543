//! Writes single values in Debezium's encodings, which `schemas` describes to consumers.

use super::{DebeziumOptions, Decimals, postgres, postgres_time};
use crate::formats::write_float;
use crate::message::{write_cell, write_json_string};
use crate::{Cell, Column, ColumnType, Op, write_double};
use jiff::civil::{DateTime, date};
use num_bigint::BigInt;
use std::io::Write;

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);

pub(super) fn write(out: &mut Vec<u8>, cell: Cell<'_>, column: &Column, options: &DebeziumOptions, op: Op) {
    let text = || str::from_utf8(cell.identity()).unwrap_or_default();
    match (cell, &column.kind) {
        (Cell::Absent, ColumnType::Postgres(kind)) if column.traits.required => {
            postgres::write_filler(out, kind, options.decimals)
        }
        (_, ColumnType::Postgres(kind)) => postgres::write(out, cell, kind, options.decimals),
        (Cell::Null | Cell::Absent, _) => out.extend(b"null"),
        (Cell::Inexact { text, .. }, _) => write_json_string(out, text),
        (_, ColumnType::Int { bytes: 8, unsigned: true, .. }) if options.unsigned_as_decimal => {
            write_decimal(out, text(), Decimals::Precise)
        }
        (Cell::Number(digits), ColumnType::Float) => write_float(out, digits),
        (_, ColumnType::Bit(1)) => out.extend((text() != "0").to_string().bytes()),
        (_, ColumnType::Bit(bits)) => {
            write_cell(
                out,
                Cell::Bytes(&text().parse::<u64>().unwrap_or(0).to_le_bytes()[..usize::from(*bits).div_ceil(8)]),
            );
        }
        (_, ColumnType::Decimal { .. }) => write_decimal(out, text(), options.decimals),
        (_, ColumnType::Time(_)) => out.extend(postgres_time::of_day(text()).unwrap_or(0).to_string().bytes()),
        (_, ColumnType::Date | ColumnType::DateTime(_) | ColumnType::Timestamp(_)) => write_moment(out, text(), column),
        (Cell::Bytes(bytes), ColumnType::Geometry(shape)) => write_geometry(out, bytes, *shape == "point"),
        (Cell::Bytes(bytes), ColumnType::Vector(_)) => {
            let numbers: Vec<_> = bytes.as_chunks().0.iter().map(|number| f32::from_le_bytes(*number)).collect();
            let _ = serde_json::to_writer(out, &numbers);
        }
        // Debezium passes on the server's text from a copy, and prints the log's documents without spaces.
        (Cell::Text(json), ColumnType::Json) if op != Op::Read => write_json_string(out, &compact(json)),
        _ => write_cell(out, cell),
    }
}

pub(super) fn write_decimal(out: &mut Vec<u8>, text: &str, decimals: Decimals) {
    match decimals {
        Decimals::Text => write_json_string(out, text.as_bytes()),
        Decimals::Double => {
            write_double(out, text.parse().ok().filter(|value: &f64| value.is_finite()).unwrap_or_default())
        }
        Decimals::Precise => write_cell(
            out,
            Cell::Bytes(&text.replace('.', "").parse::<BigInt>().unwrap_or_default().to_signed_bytes_be()),
        ),
    }
}

/// Writes a DATE, DATETIME or TIMESTAMP. An invalid date becomes null, or 1970 in a NOT NULL column.
fn write_moment(out: &mut Vec<u8>, text: &str, column: &Column) {
    let real = text.parse::<DateTime>().ok();
    let Some(moment) = real.or(column.traits.required.then_some(EPOCH)) else { return out.extend(b"null") };
    let micros = moment.duration_since(EPOCH).as_micros();
    let _ = match column.kind {
        ColumnType::Date => write!(out, "{}", micros.div_euclid(86_400_000_000)),
        ColumnType::DateTime(..=3) => write!(out, "{}", micros.div_euclid(1000)),
        ColumnType::DateTime(_) => write!(out, "{micros}"),
        _ if real.is_some() => write!(out, "\"{}Z\"", text.replace(' ', "T")),
        _ => write!(out, "\"1970-01-01T00:00:00Z\""),
    };
}

pub(super) fn write_geometry(out: &mut Vec<u8>, bytes: &[u8], is_point: bool) {
    let (srid, wkb) = bytes.split_first_chunk().map_or((0, bytes), |(srid, wkb)| (u32::from_le_bytes(*srid), wkb));
    out.push(b'{');
    if let (true, [x, y]) = (is_point, wkb.get(5..).unwrap_or_default().as_chunks().0) {
        let x = serde_json::json!(f64::from_le_bytes(*x));
        let y = serde_json::json!(f64::from_le_bytes(*y));
        let _ = write!(out, "\"x\":{x},\"y\":{y},");
    }
    out.extend(if is_point { "\"wkb\":" } else { "\"extensions\":null,\"wkb\":" }.bytes());
    write_cell(out, Cell::Bytes(wkb));
    let _ = write!(out, ",\"srid\":{}}}", serde_json::json!(Some(srid).filter(|srid| *srid != 0)));
}

/// Removes the spaces outside strings.
pub(super) fn compact(json: &[u8]) -> Vec<u8> {
    let mut in_string = false;
    let mut escaped = false;
    let is_kept = |byte: &u8| {
        in_string ^= *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && !escaped;
        in_string || *byte != b' '
    };
    json.iter().copied().filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{key, schema};

    #[test]
    fn values_take_debeziums_encodings() {
        let options = DebeziumOptions {
            name: String::new(),
            schemas: false,
            decimals: Decimals::Precise,
            tombstones: false,
            truncates: false,
            table_in_key: false,
            unsigned_as_decimal: false,
        };
        for (kind, value, json) in [
            ("date", "'1969-12-31", "-1"),
            ("date", "'0000-00-00", "null"),
            ("time(1)", "'-01:00:00.5", "-3600500000"),
            ("datetime(3)", "'1970-01-02T00:00:00.250", "86400250"),
            ("datetime(6)", "'1970-01-01T00:00:01.000002", "1000002"),
            ("decimal(5,2)", "'-1.29", r#""/38=""#),
            ("bit(1)", "1", "true"),
            ("bit(10)", "258", r#""AgE=""#),
            ("float", "0.10000000149011612", "0.1"),
        ] {
            let mut out = Vec::new();
            let table = schema(&[&format!("1 c {kind}")]);
            write(&mut out, key(value).cells().cell(0), &table.columns[0], &options, Op::Insert);
            assert_eq!(String::from_utf8(out).unwrap(), json, "{kind} {value}");
        }
    }

    #[test]
    fn json_loses_only_the_spaces_outside_strings() {
        assert_eq!(compact(br#"{"a \" b": ["\\", " "]}"#), br#"{"a \" b":["\\"," "]}"#);
    }
}
