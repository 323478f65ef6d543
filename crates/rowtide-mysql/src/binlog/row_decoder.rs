//! Turns row images into cells, with no allocation for any value.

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
    OneZero,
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

/// One row's change.
#[derive(Clone, Copy, Debug)]
pub struct Images {
    pub before: Option<Span>,
    pub after: Option<Span>,
    /// Whether any cell is absent.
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
    /// Fails, with the reason, unless the map fits the schema. `charsets` has one for each column.
    pub fn new(map: &TableMap, schema: &Schema, charsets: &[Charset], dialect: &Dialect) -> Result<Self, String> {
        let (logged, known) = (map.columns.len(), schema.columns.len());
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

    /// Decodes each row into the buffer that `buffer` lends, and hands it to `take`.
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
            let (left, out, mut partial) = (data.0.len(), buffer(context), false);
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

    /// `None` for a history row of a system-versioned table, which no ordinary query sees.
    ///
    /// An update leaves most values as they were. So `earlier` notes those of the before image, each with its cell,
    /// and the after image copies the cells.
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
        let (start, mut current) = (out.len(), true);
        event.walk(data, after, &self.storages, |column, logged| {
            if let (Logged::Value(time), true) = (logged, self.row_end == Some(column)) {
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

/// `None` unless all that the log says of the column agrees with the schema.
fn meaning(
    column: &Column,
    logged: &LoggedColumn,
    storage: &mut Storage,
    charset: &Charset,
    dialect: &Dialect,
) -> Option<Meaning> {
    use {ColumnType as Is, Storage as As};
    let kind = column.traits.logged_as.as_ref().unwrap_or(&column.kind);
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
        (Is::Char { length, .. }, As::Char { most }) => (bytes(length) == *most, text()),
        (Is::Binary(length), As::Char { most }) => (length == most, Meaning::Padded(*length as usize)),
        (Is::VarChar { length, .. } | Is::VarBinary(length), As::VarChar { most, compressed }) => {
            (bytes(length) + u32::from(*compressed) == *most, text())
        }
        (Is::Text { size, .. } | Is::Blob { size }, As::Blob { width, .. }) => (size == width, text()),
        (Is::Enum { labels, .. }, As::Enum(_)) | (Is::Set { labels, .. }, As::Set(_)) => {
            (true, labelled(column, labels, logged, charset)?)
        }
        (Is::Uuid, As::Char { most: 16 }) => (true, Meaning::Uuid),
        (Is::Inet6, As::Char { most: 16 }) => (true, Meaning::Inet6),
        (Is::Inet4, As::Char { most: 4 }) => (true, Meaning::Inet4),
        (Is::Float, As::Float) | (Is::Double, As::Double) => {
            (true, if dialect.mariadb { Meaning::OneZero } else { Meaning::Plain })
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
    let (garbled, binary) = (column.traits.logged_as.is_some(), column.kind.encoding() == Encoding::Bytes);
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

/// False, with nothing written, if the value cannot be known from the log.
#[inline(always)]
fn push_value(out: &mut Vec<u8>, bytes: &[u8], storage: Storage, meaning: &Meaning) -> Parsed<bool> {
    let push_float = |out: &mut Vec<u8>, value: f64| {
        let value = if matches!(meaning, Meaning::OneZero) { value + 0.0 } else { value };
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

/// False for a label that we do not know: the schema is out of date, or the catalog has garbled it.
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
