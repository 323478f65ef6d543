//! Encodes changes as Canal's flat JSON, with one row in each message.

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

/// The encoder of Canal's format. It leaves out sweeps and schema messages, which Canal does not have.
pub struct Canal {
    /// Canal prints a TIMESTAMP in the zone of its own process.
    zone: TimeZone,
    fields: Fields,
    /// Whether to make up a TRUNCATE statement for a truncate, because the source passes on no DDL.
    synthesizes_truncates: bool,
    templates: Templates<Template>,
    /// How many batches have been encoded. It is the `id` of their messages.
    batches: u64,
}

struct Template {
    names: Vec<Vec<u8>>,
    /// The JSON members `database` and `table`.
    table: String,
    /// The other members that depend only on the schema, each after a comma.
    types: Vec<u8>,
}

impl Template {
    fn new(schema: &Schema) -> Self {
        let names = member_names(schema);
        let all = || 0..schema.columns.len();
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
        types.extend(
            format!(",\"pkNames\":{},\"isDdl\":false,\"sql\":\"\"", json!(Some(key).filter(|key| !key.is_empty())))
                .bytes(),
        );
        Self {
            names,
            types,
            table: format!("\"database\":{},\"table\":{}", json!(schema.name.database), json!(schema.name.table)),
        }
    }
}

impl Canal {
    /// TIMESTAMP values will be printed in `zone`. Set `synthesizes_truncates` if consumers want DDL and the source
    /// passes on none: each truncate then becomes a TRUNCATE statement.
    pub fn new(zone: TimeZone, fields: Fields, synthesizes_truncates: bool) -> Self {
        Self { zone, fields, synthesizes_truncates, templates: Templates::default(), batches: 0 }
    }

    pub(super) fn records(&mut self, batch: &Batch, emit: &mut Emit<'_>) -> Result<()> {
        let templates = self.templates.of(batch, Template::new);
        let now_ms = now_micros() / 1000;
        let mut key = Vec::new();
        let mut value = Vec::new();
        let mut changes = batch.changes.iter();
        self.batches += 1;
        while let Some(first) = changes.next() {
            // Canal keeps a change of the key as one update.
            let insert = if first.moves_key { changes.next() } else { None };
            let change = &insert.map_or(*first, |insert| Change { op: Op::Update, before: first.before, ..*insert });
            let schema = &batch.schemas[change.schema];
            let template = &templates[change.schema];
            let origin = &batch.origins[change.origin];
            key.clear();
            let _ = write!(key, "{{{}", template.table);
            value.clone_from(&key);
            let kind = match (change.op, &origin.ddl) {
                (Op::Read | Op::Insert, _) => "INSERT",
                (Op::Update, _) => "UPDATE",
                (Op::Delete, _) => "DELETE",
                (Op::Ddl, Some(ddl)) => ddl_type(ddl.kind),
                (Op::Truncate, _) if super::is_shard_truncate(schema) => continue,
                (Op::Truncate, _) if self.synthesizes_truncates => ddl_type(DdlKind::Truncate),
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
            let id = self.batches;
            let time = origin.time_ms;
            let gtid = json!(origin.gtid.as_deref().unwrap_or_default());
            let _ = write!(
                value,
                r#","type":"{kind}","id":{id},"es":{time},"ts":{now_ms},"gtid":{gtid},"{VERSION_FIELD}":"{}""#,
                change.version
            );
            self.fields.write(&mut value, origin);
            key.push(b'}');
            // Under one key, compaction would keep only one of the table's rows.
            if schema.key.is_empty() && change.after.or(change.before).is_some() {
                key.clear();
            }
            value.push(b'}');
            emit(Record { table: &schema.name, change, key: &key, value: Some(&value), header: None })?;
        }
        Ok(())
    }

    fn write_rows(&self, key: &mut Vec<u8>, value: &mut Vec<u8>, batch: &Batch, change: &Change, template: &Template) {
        let schema = &batch.schemas[change.schema];
        let cells = |span: Option<Span>| span.into_iter().flat_map(|span| span.row(&batch.bytes)).collect::<Vec<_>>();
        let data = cells(change.after.or(change.before));
        let old = cells(change.before.filter(|_| change.op == Op::Update));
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

    /// Writes a value as Canal does: anything but NULL is a string.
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
