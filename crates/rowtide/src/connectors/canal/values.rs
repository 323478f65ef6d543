//! Canal's columns, which are all strings, as our schemas and cells.

use super::protocol;
use jiff::tz::TimeZone;
use rowtide_core::formats::shift_time;
use rowtide_core::{
    Cell, Collation, Column, ColumnType, Encoding, Error, KeyPart, Result, RowWriter, Schema, TableName, is_number,
    write_double,
};
use rowtide_mysql::{Dialect, ddl};

/// The collation assumed for all text, as Canal names none. Keys that the source tells apart stay apart under it.
pub(super) fn collation() -> Option<Collation> {
    Collation::new("utf8mb4_0900_bin")
}

/// The schema that the columns of one row describe.
pub(super) fn schema_of(name: &TableName, columns: &[protocol::Column]) -> Result<Schema> {
    let column = |(id, column): (u32, &protocol::Column)| {
        let kind = ddl::parse_catalog_type(&column.mysql_type, collation(), &Dialect::default()).ok_or_else(|| {
            Error::stop(format!(
                "Canal gives {name}.{} the type {:?}, which rowtide does not know",
                column.name, column.mysql_type
            ))
            .fix(format!("leave the table out with --exclude {}", name.table))
        })?;
        Ok(Column { id, name: column.name.clone(), kind, fill: None, traits: Default::default() })
    };
    let mut schema = Schema {
        name: name.clone(),
        columns: (1..).zip(columns).map(column).collect::<Result<_>>()?,
        ..Schema::default()
    };
    // Canal does not give the length of a key's prefix, so the longest that a target allows stands in.
    let prefix = |place: usize| {
        matches!(schema.columns[place].kind, ColumnType::Text { .. } | ColumnType::Blob { .. }).then_some(700)
    };
    schema.key = (0..columns.len())
        .filter(|place| columns[*place].is_key)
        .map(|column| KeyPart { column, prefix: prefix(column) })
        .collect();
    schema.traits.collation = collation();
    Ok(schema)
}

/// Appends the row in packed form. `zone` is the one in which Canal prints TIMESTAMPs.
pub(super) fn push_row(out: &mut Vec<u8>, values: &[protocol::Column], schema: &Schema, zone: &TimeZone) -> Result<()> {
    values.iter().zip(&schema.columns).try_for_each(|(value, column)| {
        if value.is_null {
            out.push_cell(Cell::Null);
            return Ok(());
        }
        push_value(out, &value.value, &column.kind, zone).ok_or_else(|| {
            Error::stop(format!("Canal gives a value for {}.{} that is no {}", schema.name, column.name, column.kind))
                .fix("turn Canal's canal.instance.tsdb.enable on, so that it has the schema that the row was written under")
        })
    })
}

/// Gives the fraction exactly `digits` digits.
fn with_fraction(text: &str, digits: u8) -> String {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = usize::from(digits);
    format!("{whole}{}{fraction:0<digits$.digits$}", if digits > 0 { "." } else { "" })
}

/// Appends one cell, spelt as the MySQL source would spell it. `None` if the text is no value of that type.
fn push_value(out: &mut Vec<u8>, text: &str, kind: &ColumnType, zone: &TimeZone) -> Option<()> {
    let printed = match kind {
        ColumnType::Float | ColumnType::Double => {
            let value =
                if *kind == ColumnType::Float { text.parse::<f32>().ok()?.into() } else { text.parse::<f64>().ok()? };
            return value.is_finite().then(|| out.push_number(|out| write_double(out, value)));
        }
        ColumnType::Bit(_) => (text.parse::<i128>().ok()? as u64).to_string(),
        ColumnType::Int { .. } | ColumnType::Year => text.parse::<i128>().ok()?.to_string(),
        ColumnType::Decimal { scale, .. } => {
            with_fraction(Some(text).filter(|text| is_number(text.as_bytes()) && !text.contains(['e', 'E']))?, *scale)
        }
        ColumnType::Time(digits) | ColumnType::DateTime(digits) => with_fraction(text, *digits),
        ColumnType::Timestamp(digits) => {
            let local = with_fraction(text, *digits);
            shift_time(local.as_bytes(), zone, &TimeZone::UTC).map_or(Some(local), |utc| String::from_utf8(utc).ok())?
        }
        ColumnType::Enum { labels, .. } => text
            .parse::<usize>()
            .ok()?
            .checked_sub(1)
            .map_or(Some(String::new()), |place| labels.get(place).cloned())?,
        ColumnType::Set { labels, .. } => {
            let mask = text.parse::<i128>().ok()?;
            (0..)
                .zip(labels)
                .filter(|(bit, _)| mask >> bit & 1 == 1)
                .map(|(_, label)| label.as_str())
                .collect::<Vec<_>>()
                .join(",")
        }
        _ if kind.encoding() == Encoding::Bytes => {
            // Each character stands for one byte.
            let mut bytes = text.chars().map(|character| u8::try_from(character).ok()).collect::<Option<Vec<_>>>()?;
            if let ColumnType::Binary(length) = kind {
                bytes.resize(*length as usize, 0);
            }
            out.push_cell(Cell::Bytes(&bytes));
            return Some(());
        }
        _ => text.to_owned(),
    };
    out.push_cell(if kind.encoding() == Encoding::Number {
        Cell::Number(printed.as_bytes())
    } else {
        Cell::Text(printed.as_bytes())
    });
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(declared: &str) -> ColumnType {
        ddl::parse_catalog_type(declared, collation(), &Dialect::default()).unwrap()
    }

    /// The cell that Canal's text becomes, if Canal runs at +08:00.
    fn cell(declared: &str, text: &str) -> Option<String> {
        let mut out = Vec::new();
        push_value(&mut out, text, &kind(declared), &TimeZone::fixed(jiff::tz::offset(8)))?;
        Some(format!("{:?}", rowtide_core::Key(out)))
    }

    #[test]
    fn values_are_spelt_as_the_mysql_source_spells_them() {
        for (declared, text, expected) in [
            ("int(5) unsigned zerofill", "00042", "42"),
            ("bit(64)", "-1", "18446744073709551615"),
            ("double", "1.5E3", "1500.0"),
            ("decimal(6,3)", "1.5", r#""1.500""#),
            ("datetime(3)", "2024-05-01 10:00:00.5", r#""2024-05-01 10:00:00.500""#),
            ("timestamp", "2024-05-01 03:00:00", r#""2024-04-30 19:00:00""#),
            ("timestamp", "0000-00-00 00:00:00", r#""0000-00-00 00:00:00""#),
            ("enum('a','b')", "2", r#""b""#),
            ("enum('a','b')", "0", r#""""#),
            ("set('a','b','c')", "5", r#""a,c""#),
            ("binary(3)", "\u{ff}a", "0xff6100"),
        ] {
            assert_eq!(cell(declared, text).as_deref(), Some(expected), "{declared}");
        }
    }

    #[test]
    fn text_that_is_no_value_of_the_type_is_refused() {
        for (declared, text) in
            [("int", "a"), ("double", "NaN"), ("decimal(6,3)", "1e3"), ("enum('a')", "2"), ("blob", "€")]
        {
            assert_eq!(cell(declared, text), None, "{declared}");
        }
    }
}
