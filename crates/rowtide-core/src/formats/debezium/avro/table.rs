//! Writes the keys and the envelopes of one table.

use super::Registered;
use super::datum::{write_bytes, write_long, write_optional};
use super::types::{Field, Kind, Primitive, Type};
use crate::formats::Fields;
use crate::formats::debezium::{DebeziumOptions, Envelope, Source, values};
use crate::{Cell, Column, ColumnType, Error, Op, PgClass, Result, Row, Schema};
use std::sync::Arc;

/// Writes the messages of one schema.
pub(in crate::formats) struct Codec {
    pub(super) schema: Arc<Schema>,
    key: Option<Arc<Registered>>,
    value: Arc<Registered>,
    /// What follows a key's columns.
    key_end: Vec<u8>,
    /// The fields of `source` that come before its time.
    source_start: Vec<u8>,
    is_postgres: bool,
}

/// `None` if the type has no place for the cell.
#[inline]
fn write_cell(
    out: &mut Vec<u8>,
    (cell, column, of): (Cell<'_>, &Column, &Type),
    options: &DebeziumOptions,
    op: Op,
    json: &mut Vec<u8>,
) -> Option<()> {
    use ColumnType::*;
    let is_text = match &column.kind {
        Postgres(kind) => matches!(kind.class, PgClass::Text | PgClass::Char),
        kind => kind.collation().is_some(),
    };
    // The commonest values go into the JSON as they are, and so need not pass through it.
    let bytes = match (cell, &column.kind, &of.kind) {
        // PostgreSQL's required columns have fillers of their own in the JSON.
        (Cell::Absent, kind, _) if kind.as_postgres().is_none() || !column.traits.required => {
            of.write_filler(out);
            return Some(());
        }
        (Cell::Text(text), ..) if is_text => text,
        (Cell::Text(text), Json, _) if op == Op::Read => text,
        (Cell::Text(text), Json, _) => &values::compact(text),
        (Cell::Bytes(bytes), _, Kind::Primitive(Primitive::Bytes)) => bytes,
        (Cell::Number(digits), Int { .. }, Kind::Primitive(Primitive::Int | Primitive::Long)) => {
            return of.write_json(out, digits);
        }
        _ => {
            json.clear();
            values::write(json, cell, column, options, op);
            return of.write_json(out, json);
        }
    };
    of.write_branch(out, false);
    write_bytes(out, bytes);
    Some(())
}

fn write_text(out: &mut Vec<u8>, text: impl AsRef<str>) {
    write_bytes(out, text.as_ref().as_bytes());
}

impl Codec {
    pub(super) fn new(
        schema: &Arc<Schema>,
        key: Option<Arc<Registered>>,
        value: Arc<Registered>,
        options: &DebeziumOptions,
    ) -> Self {
        let is_postgres = schema.is_postgres();
        let mut key_end = Vec::new();
        if let Some(table) = key.as_ref().and_then(|key| key.of.fields().get(schema.key.len())) {
            table.of.write_branch(&mut key_end, false);
            write_text(&mut key_end, format!("{}.{}", options.name, schema.name));
        }
        let mut source_start = Vec::new();
        for text in [Source::VERSION, if is_postgres { "postgresql" } else { "mysql" }, &options.name] {
            write_text(&mut source_start, text);
        }
        Self { schema: schema.clone(), key, value, key_end, source_start, is_postgres }
    }

    fn write_cells<'a>(
        &self,
        out: &mut Vec<u8>,
        cells: impl Iterator<Item = ((Cell<'a>, &'a Column), &'a Field)>,
        envelope: &Envelope<'_>,
        options: &DebeziumOptions,
        json: &mut Vec<u8>,
    ) -> Result<()> {
        for ((cell, column), Field { of, .. }) in cells {
            if write_cell(out, (cell, column, of), options, envelope.change.op, json).is_none() {
                return Err(self.misfit(column, envelope));
            }
        }
        Ok(())
    }

    #[cold]
    fn misfit(&self, column: &Column, Envelope { batch, change, .. }: &Envelope<'_>) -> Error {
        let key = batch.keyed_row(change).map(|row| self.schema.key_of(row)).unwrap_or_default();
        let Column { name, kind, .. } = column;
        let error = Error::stop(format!(
            "Debezium's Avro has no place for the {name} of the row {key:?} of {}",
            self.schema.name
        ));
        let error = match (kind, kind.as_postgres().map(|kind| kind.class)) {
            (ColumnType::Int { .. }, _) => {
                error.fix("add --format-option bigint-unsigned=precise, for numbers from 2^63 on")
            }
            (_, Some(PgClass::Numeric)) => error.fix("add --format-option decimals=string, for NaN and the infinities"),
            _ => error,
        };
        error.fix(format!("leave it out with --exclude-columns {}.{name}", self.schema.name.table)).of_one_table()
    }

    pub(super) fn write_key(
        &self,
        out: &mut Vec<u8>,
        envelope: &Envelope<'_>,
        options: &DebeziumOptions,
        json: &mut Vec<u8>,
    ) -> Result<()> {
        out.clear();
        let Some((key, row)) = self.key.as_ref().zip(envelope.batch.keyed_row(envelope.change)) else { return Ok(()) };
        key.begin(out);
        let cells = self.schema.key_cells(row).zip(self.schema.key_columns()).zip(key.of.fields());
        self.write_cells(out, cells, envelope, options, json)?;
        out.extend(&self.key_end);
        Ok(())
    }

    /// The fields come in the order of [`envelope`](crate::formats::debezium::schemas::envelope).
    pub(super) fn write_value(
        &self,
        out: &mut Vec<u8>,
        envelope: &Envelope<'_>,
        options: &DebeziumOptions,
        fields: &Fields,
        json: &mut Vec<u8>,
    ) -> Result<()> {
        let Envelope { batch, change, op, before, now } = *envelope;
        self.value.begin(out);
        for (span, image) in [before, change.after].into_iter().zip(self.value.of.fields()) {
            image.of.write_branch(out, span.is_none());
            let row = span.map_or(Row(&[]), |span| span.row(&batch.bytes));
            self.write_cells(out, row.zip(&self.schema.columns).zip(image.of.fields()), envelope, options, json)?;
        }
        self.write_source(out, envelope);
        write_optional(out, envelope.transaction(), |out, (id, places)| {
            write_text(out, id);
            places.into_iter().for_each(|place| write_long(out, place as i64));
        });
        write_text(out, op.encode_utf8(&mut [0; 4]));
        for time in [now / 1000, now, now * 1000] {
            write_optional(out, Some(time as i64), write_long);
        }
        write_optional(out, Some(itoa::Buffer::new().format(change.version.0)), write_text);
        if !fields.0.is_empty() {
            write_long(out, 1);
            fields.0.values().for_each(|value| write_optional(out, value.as_str(), write_text));
        }
        Ok(())
    }

    /// And these in that of [`source`](crate::formats::debezium::schemas::source).
    fn write_source(&self, out: &mut Vec<u8>, envelope: &Envelope<'_>) {
        const NULL: u8 = 0;
        let origin = envelope.origin();
        let source = Source::of(envelope.change, origin);
        let table = &self.schema.name;
        let time = origin.time_ms as i64;
        out.extend(&self.source_start);
        write_long(out, time);
        // It has a default, so its first branch is the string.
        write_long(out, 0);
        write_text(out, if source.is_read { "true" } else { "false" });
        write_text(
            out,
            if self.is_postgres { origin.database.as_deref().unwrap_or_default() } else { &table.database },
        );
        write_optional(out, self.is_postgres.then(|| source.sequence(origin)), write_text);
        for unit in [1000, 1_000_000] {
            write_optional(out, Some(time.saturating_mul(unit)), write_long);
        }
        if self.is_postgres {
            write_text(out, &table.database);
            write_text(out, &table.table);
            write_optional(out, origin.xid.map(i64::from), write_long);
            write_optional(out, Some(source.position as i64), write_long);
            out.extend([NULL; 3]);
        } else {
            write_optional(out, Some(&table.table), write_text);
            write_long(out, source.server.into());
            write_optional(out, origin.gtid.as_ref(), write_text);
            write_text(out, &origin.file);
            write_long(out, source.position as i64);
            write_long(out, source.row.into());
            write_optional(out, origin.thread.map(i64::from), write_long);
            out.push(NULL);
        }
    }
}
