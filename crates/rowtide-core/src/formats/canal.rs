//! Canal's flat JSON, with one row a message.

use super::{
    Emit, Fields, Record, Templates, VERSION_FIELD, bare_type, jdbc_code, member_names, now_micros, write_float,
    write_object,
};
use crate::message::write_json_string;
use crate::{Batch, Cell, Change, ColumnType, DdlKind, Op, Result, Schema, Span};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::json;
use std::io::Write;

pub struct Canal {
    /// Canal prints a TIMESTAMP in the zone of its own process.
    zone: TimeZone,
    fields: Fields,
    /// Whether a truncate needs a statement of our own making, since the source passes none on.
    spells_truncates: bool,
    templates: Templates<Template>,
    batches: u64,
}

struct Template {
    names: Vec<Vec<u8>>,
    /// The members that depend only on the schema, each behind a comma.
    table: String,
    types: Vec<u8>,
}

impl Template {
    fn new(schema: &Schema) -> Self {
        let (names, all) = (member_names(schema), || 0..schema.columns.len());
        let mut types = b",\"mysqlType\":".to_vec();
        write_object(&mut types, &names, all(), |out, place| {
            write_json_string(out, bare_type(&schema.columns[place].kind).as_bytes())
        });
        types.extend(b",\"sqlType\":");
        write_object(&mut types, &names, all(), |out, place| {
            out.extend(jdbc_code(&schema.columns[place].kind).to_string().bytes())
        });
        let key: Vec<_> =
            all().filter(|place| schema.is_key(*place)).map(|place| &schema.columns[place].name).collect();
        types.extend(format!(",\"pkNames\":{},\"isDdl\":false,\"sql\":\"\"", json!(key)).bytes());
        Self {
            names,
            types,
            table: format!("\"database\":{},\"table\":{}", json!(schema.name.database), json!(schema.name.table)),
        }
    }
}

impl Canal {
    pub fn new(zone: TimeZone, fields: Fields, spells_truncates: bool) -> Self {
        Self { zone, fields, spells_truncates, templates: Templates::default(), batches: 0 }
    }

    pub(super) fn records(&mut self, batch: &Batch, emit: &mut Emit<'_>) -> Result<()> {
        let (templates, now_ms) = (self.templates.of(batch, Template::new), now_micros() / 1000);
        let (mut key, mut value, mut changes) = (Vec::new(), Vec::new(), batch.changes.iter());
        self.batches += 1;
        while let Some(first) = changes.next() {
            // Canal keeps a change of the key as one update.
            let insert = if first.moves_key { changes.next() } else { None };
            let change = &insert.map_or(*first, |insert| Change { op: Op::Update, before: first.before, ..*insert });
            let (schema, template, origin) =
                (&batch.schemas[change.schema], &templates[change.schema], &batch.origins[change.origin]);
            key.clear();
            let _ = write!(key, "{{{}", template.table);
            value.clone_from(&key);
            let kind = match (change.op, &origin.ddl) {
                (Op::Read | Op::Insert, _) => "INSERT",
                (Op::Update, _) => "UPDATE",
                (Op::Delete, _) => "DELETE",
                (Op::Ddl, Some(ddl)) => ddl_type(ddl.kind),
                (Op::Truncate, _) if self.spells_truncates => ddl_type(DdlKind::Truncate),
                _ => continue,
            };
            let statement = match change.op {
                Op::Truncate => Some(format!("TRUNCATE TABLE `{}`", schema.name.table.replace('`', "``"))),
                _ => origin.ddl.as_ref().filter(|_| change.op == Op::Ddl).map(|ddl| ddl.text.clone()),
            };
            match statement {
                Some(statement) => {
                    let none = r#""data":null,"old":null,"mysqlType":null,"sqlType":null,"pkNames":null"#;
                    let _ = write!(value, ",{none},\"isDdl\":true,\"sql\":{}", json!(statement));
                }
                None => self.write_rows(&mut key, &mut value, batch, change, template),
            }
            let (id, time, gtid) = (self.batches, origin.time_ms, json!(origin.gtid.as_deref().unwrap_or_default()));
            let _ = write!(
                value,
                r#","type":"{kind}","id":{id},"es":{time},"ts":{now_ms},"gtid":{gtid},"{VERSION_FIELD}":"{}""#,
                change.version
            );
            self.fields.write(&mut value, origin);
            key.push(b'}');
            value.push(b'}');
            emit(Record { table: &schema.name, change, key: &key, value: Some(&value), header: None })?;
        }
        Ok(())
    }

    fn write_rows(&self, key: &mut Vec<u8>, value: &mut Vec<u8>, batch: &Batch, change: &Change, template: &Template) {
        let schema = &batch.schemas[change.schema];
        let cells = |span: Option<Span>| span.into_iter().flat_map(|span| span.row(&batch.bytes)).collect::<Vec<_>>();
        let (data, old) =
            (cells(change.after.or(change.before)), cells(change.before.filter(|_| change.op == Op::Update)));
        let object = |out: &mut Vec<u8>, cells: &[Cell<'_>], wanted: &dyn Fn(usize) -> bool| {
            let places = (0..cells.len()).filter(|place| cells[*place] != Cell::Absent && wanted(*place));
            write_object(out, &template.names, places, |out, place| {
                self.write_value(out, cells[place], &schema.columns[place].kind)
            });
        };
        key.extend(b",\"key\":");
        object(key, &data, &|place| schema.is_key(place));
        value.extend(b",\"data\":[");
        object(value, &data, &|_| true);
        if old.is_empty() {
            value.extend(b"],\"old\":null");
        } else {
            value.extend(b"],\"old\":[");
            object(value, &old, &|place| old[place] != data[place]);
            value.push(b']');
        }
        value.extend(&template.types);
    }

    /// Every value is a string.
    fn write_value(&self, out: &mut Vec<u8>, cell: Cell<'_>, kind: &ColumnType) {
        let mut converted = Vec::new();
        let text = match (cell, kind) {
            (Cell::Null | Cell::Absent, _) => return out.extend(b"null"),
            (Cell::Bytes(bytes), _) => {
                converted = bytes.iter().map(|byte| char::from(*byte)).collect::<String>().into_bytes();
                &converted
            }
            (Cell::Number(digits), ColumnType::Float) => {
                write_float(&mut converted, digits);
                &converted
            }
            (Cell::Number(b"0"), ColumnType::Year) => &b"0000"[..],
            (Cell::Text(text), ColumnType::Enum { .. } | ColumnType::Set { .. }) => {
                converted = kind.number_of_labels(text).to_string().into_bytes();
                &converted
            }
            (Cell::Text(text), ColumnType::Timestamp(_))
                if let Some(local) = shift_time(text, &TimeZone::UTC, &self.zone) =>
            {
                converted = local;
                &converted
            }
            (Cell::Number(text) | Cell::Text(text) | Cell::Inexact { text, .. }, _) => text,
        };
        write_json_string(out, text);
    }
}

/// A date and time as MySQL prints it, moved from one zone to another. `None` for the zero date.
pub fn shift_time(text: &[u8], from: &TimeZone, to: &TimeZone) -> Option<Vec<u8>> {
    let (seconds, fraction) = text.split_at_checked("0000-00-00 00:00:00".len())?;
    let instant = from.to_timestamp(str::from_utf8(seconds).ok()?.parse::<DateTime>().ok()?).ok()?;
    Some([to.to_datetime(instant).strftime("%F %T").to_string().as_bytes(), fraction].concat())
}

fn ddl_type(kind: DdlKind) -> &'static str {
    match kind {
        DdlKind::Create => "CREATE",
        DdlKind::Alter => "ALTER",
        DdlKind::Drop => "ERASE",
        DdlKind::Rename => "RENAME",
        DdlKind::Truncate => "TRUNCATE",
    }
}
