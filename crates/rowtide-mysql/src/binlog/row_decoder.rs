//! Turns row images into cells. This is the hottest path, so ordinary values are decoded without an allocation.

use super::compressed;
use super::rows::{Logged, RowsEvent, RowsKind};
use super::storage::Storage;
use super::table_map::{LoggedColumn, TableMap};
use crate::cursor::{Cursor, Malformed, Parsed, big_endian, little_endian};
use crate::values::{self, Temporal, write_integer};
use crate::{Charset, Dialect};
use rowtide_core::{Cell, Column, ColumnType, Encoding, RowWriter, Schema, Span, write_double};

/// What a column's stored bytes mean, where its storage does not say.
#[derive(Debug)]
enum Meaning {
    Plain,
    Signed,
    /// A float whose negative zero the server shows as zero.
    NoNegativeZero,
    Text(Charset),
    /// Binary that the log strips of its trailing zeros.
    Padded(usize),
    Uuid,
    Inet4,
    Inet6,
    /// A label is `None` if the catalog has garbled it.
    Labels {
        labels: Vec<Option<Vec<u8>>>,
        binary: bool,
    },
}

/// One row's change, as spans of the buffer that it was decoded into. At least one image is present.
#[derive(Clone, Copy, Debug)]
pub struct Images {
    /// The row before the change. `None` for an insert.
    pub before: Option<Span>,
    /// The row after the change. `None` for a delete, which a system-versioned table logs as an update.
    pub after: Option<Span>,
    /// Whether any cell is absent, because the log left it out or its value cannot be known from the log.
    pub partial: bool,
}

/// Decodes the rows of one table map under one schema.
#[derive(Debug)]
pub struct RowDecoder {
    storages: Vec<Storage>,
    /// One for each column of the schema. The log may have hidden columns past those.
    meanings: Vec<Meaning>,
    row_end: Option<usize>,
}

impl RowDecoder {
    /// Prepares to decode rows. Fails, with the reason, unless all that the map says agrees with the schema. `charsets`
    /// must have one entry for each of the schema's columns.
    pub fn new(map: &TableMap, schema: &Schema, charsets: &[Charset], dialect: &Dialect) -> Result<Self, String> {
        let logged = map.columns.len();
        let known = schema.columns.len();
        if logged < known || (logged > known && !schema.traits.hidden_columns) {
            return Err(format!("the log has {logged} columns where its schema has {known}"));
        }
        let mut storages: Vec<_> = map.columns.iter().map(|column| column.storage).collect();
        let mut meanings = Vec::new();
        for (((column, logged), storage), charset) in
            schema.columns.iter().zip(&map.columns).zip(&mut storages).zip(charsets)
        {
            let meaning = meaning(column, logged, storage, charset, dialect);
            meanings
                .push(meaning.ok_or_else(|| format!("the log's column does not fit {} {}", column.name, column.kind))?);
        }
        Ok(Self { storages, meanings, row_end: schema.traits.row_end })
    }

    /// Decodes each row into the buffer that `buffer` lends, and passes it to `take`.
    ///
    /// Both get `context`, so that they can share it mutably. The buffer is asked for anew for each row, so `take` may
    /// replace it. The event must [fit](RowsEvent::fits) the decoder's table map.
    #[inline]
    pub fn decode<C, E: From<Malformed>>(
        &self,
        event: &RowsEvent<'_>,
        context: &mut C,
        buffer: impl Fn(&mut C) -> &mut Vec<u8>,
        mut take: impl FnMut(&mut C, Images) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut data = event.images();
        let mut more = !data.is_empty() || event.has_empty_images();
        let mut earlier = Vec::new();
        while more {
            earlier.clear();
            let left = data.0.len();
            let out = buffer(context);
            let mut partial = false;
            let mut image = |after: bool| self.image(event, &mut data, after, out, &mut partial, &mut earlier);
            let before = if event.kind == RowsKind::Insert { None } else { image(false)? };
            let after = if event.kind == RowsKind::Delete { None } else { image(true)? };
            if before.is_some() || after.is_some() {
                take(context, Images { before, after, partial })?;
            }
            more = !data.is_empty() && data.0.len() < left;
        }
        Ok(())
    }

    /// Decodes one image. `None` for a history row of a system-versioned table, which no ordinary query sees.
    ///
    /// An update leaves most values as they were. So `earlier` notes those of the before image, each with its cell, and
    /// the after image copies the cells.
    #[inline]
    fn image<'a>(
        &self,
        event: &RowsEvent<'_>,
        data: &mut Cursor<'a>,
        after: bool,
        out: &mut Vec<u8>,
        partial: &mut bool,
        earlier: &mut Vec<(Logged<'a>, Span)>,
    ) -> Parsed<Option<Span>> {
        let is_noted = !after && event.kind == RowsKind::Update;
        let start = out.len();
        let mut current = true;
        event.walk(data, after, &self.storages, |column, logged| {
            if let Logged::Value(time) = logged
                && self.row_end == Some(column)
            {
                current = matches!(time, [0x7f | 0xff, 0xff, 0xff, 0xff, ..]);
            }
            let Some(meaning) = self.meanings.get(column) else { return Ok(()) };
            let start = out.len();
            match logged {
                _ if after && let Some((_, cell)) = earlier.get(column).filter(|(was, _)| *was == logged) => {
                    out.extend_from_within(cell.start..cell.end);
                }
                Logged::Value(bytes) if push_value(out, bytes, self.storages[column], meaning)? => {}
                Logged::Null => out.push_cell(Cell::Null),
                _ => {
                    *partial = true;
                    out.push_cell(Cell::Absent);
                }
            }
            if is_noted {
                earlier.push((logged, Span { start, end: out.len() }));
            }
            Ok(())
        })?;
        if !current {
            earlier.clear();
            out.truncate(start);
        }
        Ok(current.then_some(Span { start, end: out.len() }))
    }
}

/// How to read a column's bytes. `None` unless all that the log says of the column agrees with the schema.
fn meaning(
    column: &Column,
    logged: &LoggedColumn,
    storage: &mut Storage,
    charset: &Charset,
    dialect: &Dialect,
) -> Option<Meaning> {
    use {ColumnType as Is, Storage as As};
    let kind = column.traits.logged_as.as_deref().unwrap_or(&column.kind);
    let logged_charset = logged.collation.and_then(|id| dialect.collation(id)).map(|collation| collation.charset());
    let known_charset = kind.collation().map(|collation| collation.charset());
    let known_charset = known_charset.or((kind.encoding() == Encoding::Bytes).then_some("binary"));
    if logged.name.as_ref().is_some_and(|name| !column.is_named(name))
        || logged_charset.zip(known_charset).is_some_and(|(logged, known)| logged != known)
    {
        return None;
    }
    let bytes = |length: &u32| length * kind.collation().map_or(1, |collation| dialect.bytes_per_character(collation));
    let text = || if kind.collation().is_some() { Meaning::Text(charset.clone()) } else { Meaning::Plain };
    let (fits, meaning) = match (kind, storage) {
        (Is::Int { bytes, unsigned, .. }, As::Int(size)) => (
            bytes == size && logged.unsigned.is_none_or(|logged| logged == *unsigned),
            if *unsigned { Meaning::Plain } else { Meaning::Signed },
        ),
        (Is::Decimal { precision: p, scale: s }, As::Decimal { precision, scale }) => {
            (p == precision && s == scale, Meaning::Plain)
        }
        (Is::Bit(known), As::Bit { bits: logged })
        | (Is::Time(known), As::Time { digits: logged })
        | (Is::DateTime(known), As::DateTime { digits: logged })
        | (Is::Timestamp(known), As::Timestamp { digits: logged }) => (known == logged, Meaning::Plain),
        (Is::Time(known), As::OldTime { digits })
        | (Is::DateTime(known), As::OldDateTime { digits })
        | (Is::Timestamp(known), As::OldTimestamp { digits }) => {
            *digits = *known;
            (true, Meaning::Plain)
        }
        (Is::Char { length, .. }, As::Char { max_bytes }) => (bytes(length) == *max_bytes, text()),
        (Is::Binary(length), As::Char { max_bytes }) => (length == max_bytes, Meaning::Padded(*length as usize)),
        (Is::VarChar { length, .. } | Is::VarBinary(length), As::VarChar { max_bytes, compressed }) => {
            (bytes(length) + u32::from(*compressed) == *max_bytes, text())
        }
        (Is::Text { size, .. } | Is::Blob { size }, As::Blob { width, .. }) => (size == width, text()),
        (Is::Enum { labels, .. }, As::Enum(_)) | (Is::Set { labels, .. }, As::Set(_)) => {
            (true, labelled(column, labels, logged, charset)?)
        }
        (Is::Uuid, As::Char { max_bytes: 16 }) => (true, Meaning::Uuid),
        (Is::Inet6, As::Char { max_bytes: 16 }) => (true, Meaning::Inet6),
        (Is::Inet4, As::Char { max_bytes: 4 }) => (true, Meaning::Inet4),
        (Is::Float, As::Float) | (Is::Double, As::Double) => {
            (true, if dialect.mariadb { Meaning::NoNegativeZero } else { Meaning::Plain })
        }
        (Is::Year, As::Year)
        | (Is::Date, As::Date)
        | (Is::Json, As::Json(_))
        | (Is::Geometry(_), As::Geometry(_))
        | (Is::Vector(_) | Is::Blob { size: 4 }, As::Vector(_))
        | (Is::Vector(_), As::VarChar { .. }) => (true, Meaning::Plain),
        _ => return None,
    };
    fits.then_some(meaning)
}

fn labelled(column: &Column, known: &[String], logged: &LoggedColumn, charset: &Charset) -> Option<Meaning> {
    let garbled = column.traits.logged_as.is_some();
    let binary = column.kind.encoding() == Encoding::Bytes;
    let known = known.iter().map(|label| (!(garbled && label.contains('?'))).then(|| label.as_bytes().to_vec()));
    let Some(logged) = &logged.labels else { return Some(Meaning::Labels { labels: known.collect(), binary }) };
    let agreed = |(known, stored): (Option<Vec<u8>>, &Vec<u8>)| {
        let mut label = Vec::new();
        match binary {
            true => label.clone_from(stored),
            false => drop(charset.convert(stored, &mut label)),
        }
        known.is_none_or(|known| known == label).then_some(Some(label))
    };
    let labels =
        Some(known).filter(|known| known.len() == logged.len())?.zip(logged).map(agreed).collect::<Option<_>>()?;
    Some(Meaning::Labels { labels, binary })
}

/// Appends one value as a cell. Returns false, with nothing written, if it cannot be known from the log.
#[inline(always)]
fn push_value(out: &mut Vec<u8>, bytes: &[u8], storage: Storage, meaning: &Meaning) -> Parsed<bool> {
    let push_float = |out: &mut Vec<u8>, value: f64| {
        let value = if matches!(meaning, Meaning::NoNegativeZero) { value + 0.0 } else { value };
        value.is_finite().then(|| out.push_number(|out| write_double(out, value))).ok_or(Malformed)
    };
    let push_datetime =
        |out: &mut Vec<u8>, value: Temporal, digits| out.push_text(|out| value.write_datetime(out, digits));
    match (storage, meaning) {
        (Storage::Int(size), Meaning::Signed) => {
            let unused_bits = 64 - 8 * u32::from(size);
            out.push_number(|out| write_integer(out, ((little_endian(bytes) << unused_bits) as i64) >> unused_bits));
        }
        (Storage::Int(_), _) => out.push_number(|out| write_integer(out, little_endian(bytes))),
        (Storage::Bit { .. }, _) => out.push_number(|out| write_integer(out, big_endian(bytes))),
        (Storage::Year, _) => {
            let years = little_endian(bytes);
            out.push_number(|out| write_integer(out, if years == 0 { 0 } else { 1900 + years }));
        }
        (Storage::Float, _) => push_float(out, f32::from_bits(little_endian(bytes) as u32).into())?,
        (Storage::Double, _) => push_float(out, f64::from_bits(little_endian(bytes)))?,
        (Storage::Decimal { precision, scale }, _) => {
            out.push_text(|out| values::write_decimal(out, bytes, precision, scale))?
        }
        (Storage::Date, _) => out.push_text(|out| Temporal::date(bytes).write_date(out)),
        (Storage::Time { digits }, _) => out.push_text(|out| Temporal::time(bytes).write_time(out, digits)),
        (Storage::OldTime { digits }, _) => {
            out.push_text(|out| Temporal::old_time(bytes, digits).write_time(out, digits))
        }
        (Storage::DateTime { digits }, _) => push_datetime(out, Temporal::datetime(bytes)?, digits),
        (Storage::OldDateTime { digits }, _) => push_datetime(out, Temporal::old_datetime(bytes, digits), digits),
        (Storage::Timestamp { digits }, _) => push_datetime(out, Temporal::timestamp(bytes)?, digits),
        (Storage::OldTimestamp { digits }, _) => push_datetime(out, Temporal::old_timestamp(bytes, digits)?, digits),
        (Storage::Json(_), _) => out.push_text(|out| values::write_json(out, bytes))?,
        (_, Meaning::Labels { labels, binary }) => {
            return Ok(push_labels(out, little_endian(bytes), storage, labels, *binary));
        }
        (Storage::VarChar { compressed: true, .. } | Storage::Blob { compressed: true, .. }, _)
            if !bytes.is_empty() =>
        {
            let mut inflated = Vec::new();
            compressed::inflate(bytes, &mut inflated)?;
            push_string(out, &inflated, meaning);
        }
        _ => push_string(out, bytes, meaning),
    }
    Ok(true)
}

#[inline]
fn push_string(out: &mut Vec<u8>, bytes: &[u8], meaning: &Meaning) {
    fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
        std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
    }
    match meaning {
        Meaning::Text(charset) => charset.push(bytes, out),
        Meaning::Padded(length) => out.push_bytes(|out| {
            out.extend(bytes.iter().copied().chain(std::iter::repeat(0)).take(*length));
        }),
        Meaning::Uuid => out.push_text(|out| values::write_uuid(out, padded(bytes))),
        Meaning::Inet4 => out.push_text(|out| values::write_inet4(out, padded(bytes))),
        Meaning::Inet6 => out.push_text(|out| values::write_inet6(out, padded(bytes))),
        _ => out.push_cell(Cell::Bytes(bytes)),
    }
}

/// Appends an ENUM or SET. Returns false for an unknown label: the schema is out of date, or the catalog has garbled
/// it.
fn push_labels(out: &mut Vec<u8>, number: u64, storage: Storage, labels: &[Option<Vec<u8>>], binary: bool) -> bool {
    let label = |index: usize| labels.get(index)?.as_deref();
    let write = |out: &mut Vec<u8>| {
        if let Storage::Enum(_) = storage {
            // Zero is the empty value that a lax session stores in place of an invalid one.
            out.extend_from_slice(if number == 0 { b"" } else { label(number as usize - 1)? });
            return Some(());
        }
        let start = out.len();
        for index in (0..64 - number.leading_zeros() as usize).filter(|index| number >> index & 1 == 1) {
            if out.len() > start {
                out.push(b',');
            }
            out.extend_from_slice(label(index)?);
        }
        Some(())
    };
    let start = out.len();
    let known = if binary { out.push_bytes(write) } else { out.push_text(write) }.is_some();
    if !known {
        out.truncate(start);
    }
    known
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{dialect, events, seed, shown, table};

    /// Each image in a seed, decoded by the table's `definition`, or else by the schema that its table map gives.
    fn images(name: &str, definition: Option<&str>) -> Result<Vec<String>, String> {
        let seed = seed(&format!("rows/{name}"));
        let (mariadb, events) = events(&seed);
        let dialect = dialect(mariadb);
        let map = TableMap::parse(&events[0].body[6..], mariadb).unwrap();
        let rows = RowsEvent::parse(&events[1]).unwrap().unwrap();
        let schema = definition.map_or_else(|| map.schema_with(&dialect, &[]).unwrap(), table);
        let decoder = RowDecoder::new(&map, &schema, &vec![Charset::Utf8; schema.columns.len()], &dialect)?;
        let mut found = Vec::new();
        let take = |bytes: &mut Vec<u8>, images: Images| {
            found.extend(images.before.iter().chain(&images.after).map(|span| shown(span.row(bytes))));
            Parsed::Ok(())
        };
        decoder.decode(&rows, &mut Vec::new(), |bytes| bytes, take).unwrap();
        Ok(found)
    }

    #[test]
    fn integers_keep_their_sign_and_range() {
        let signed = images("mysql-01", None).unwrap();
        assert_eq!(signed[0], "1|0|-128|-32768|-8388608|-2147483648|-9223372036854775808");
        assert_eq!(signed[4], "5|0|NULL|NULL|NULL|NULL|NULL");
        assert_eq!(images("mysql-02", None).unwrap()[0], "1|0|255|65535|16777215|4294967295|18446744073709551615");
        assert_eq!(images("mysql-03", None).unwrap()[0], "1|0|2001|-7|5|4000000000|-1.5|-2|42|2|-1");
    }

    #[test]
    fn impossible_dates_and_negative_times_stay_as_they_were_inserted() {
        assert_eq!(
            images("mysql-04", None).unwrap()[2],
            "3|0|2021-02-31|2021-04-31 23:59:59|1900-02-29 00:00:00.500|2021-02-30 12:00:00.123456|NULL|2155|\
         1970-01-01 00:00:00"
        );
        assert_eq!(
            images("mysql-05", None).unwrap()[0],
            "1|0|-838:59:59|-00:00:00.1|-00:00:01.01|-12:34:56.789|-00:00:00.0001|-838:59:58.999999"
        );
    }

    #[test]
    fn decimals_keep_the_zeros_inside_their_groups() {
        assert_eq!(
            images("mysql-06", None).unwrap()[2],
            "3|0|-0.000000000000000000000000000001|1000000000000000001|-0.000000001|1.000000001|-0.0000000001|-1|0.05"
        );
    }

    #[test]
    fn old_temporal_types_take_their_digits_from_the_schema() {
        let old = "id INT PRIMARY KEY, t TIME, dt DATETIME, ts TIMESTAMP NULL, t2 TIME(2), t6 TIME(6), \
               dt1 DATETIME(1), dt6 DATETIME(6), ts3 TIMESTAMP(3) NULL";
        assert_eq!(
            images("mariadb-02", Some(old)).unwrap()[0],
            "1|-838:59:59|9999-12-31 23:59:59|2038-01-19 03:14:07|-00:00:00.01|838:59:58.999999|\
         1000-01-01 00:00:00.9|9999-12-31 23:59:59.999999|2001-02-03 04:05:06.007"
        );
    }

    #[test]
    fn stripped_addresses_are_padded_and_compressed_columns_inflated() {
        let hosts = "id UUID PRIMARY KEY, six INET6, four INET4, note VARCHAR(300) COMPRESSED";
        // This is row 42 of the case, whose key is made from the MD5 of "42".
        let row = format!("a1d0c6e8-3f02-1000-8846-1063f4ac58a6|::2|10.0.0.0|{}!", "ab".repeat(42));
        let found = images("mariadb-07", Some(hosts)).unwrap();
        assert_eq!(found[0], row);
        assert!(found.iter().any(|row| row.ends_with(&format!("|{}!", "ab".repeat(98)))));
    }

    #[test]
    fn a_json_difference_is_absent_from_the_new_row() {
        assert_eq!(images("mysql-14", None).unwrap()[1], "1|?|1|?");
    }

    #[test]
    fn a_schema_that_disagrees_with_the_log_is_refused() {
        assert_eq!(images("mysql-16", Some("id INT PRIMARY KEY, v INT")).unwrap()[0], "1|1");
        for rest in ["", ", v BIGINT", ", v INT UNSIGNED", ", w INT", ", v INT, w INT"] {
            assert!(images("mysql-16", Some(&format!("id INT PRIMARY KEY{rest}"))).is_err(), "{rest}");
        }
    }
}
