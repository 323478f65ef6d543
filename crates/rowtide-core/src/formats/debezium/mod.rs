//! Encodes changes as Debezium does: in JSON, the way Kafka Connect's converter writes it, or in Avro.

mod avro;
mod ddl;
mod markers;
mod postgres;
mod postgres_time;
mod schemas;
mod values;

pub use avro::{AvroNames, Registry, TopicOf};

use super::{Emit, Fields, Record, Templates, VERSION_FIELD, member_names, now_micros, write_object};
use crate::{Batch, Cell, Change, Op, Origin, Result, Schema, Span, TableName};
use avro::Avro;
use serde_json::{Value, json};
use std::io::Write;

/// How DECIMAL values are written. This is Debezium's `decimal.handling.mode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Decimals {
    /// A string with all of the digits.
    #[default]
    Text,
    /// The unscaled number in big-endian two's complement, as Base64. Only the schema has the scale.
    Precise,
    /// A JSON number, which may lose digits.
    Double,
}

/// The settings of Debezium that change what its consumers see.
#[derive(Clone, Debug, PartialEq)]
pub struct DebeziumOptions {
    /// Debezium's `topic.prefix`. It appears as `source.name`, and in the names of schemas.
    pub name: String,
    /// Whether keys and values are wrapped as `schema` and `payload`.
    pub schemas: bool,
    /// How DECIMAL values are written.
    pub decimals: Decimals,
    /// Whether each delete is followed by a message with the same key and no value.
    pub tombstones: bool,
    /// Whether a truncate gives a message, with the op `t`.
    pub truncates: bool,
    /// Whether keys also name their table, as they do behind Debezium's `ByLogicalTableRouter`.
    pub table_in_key: bool,
    /// Whether a BIGINT UNSIGNED is a precise decimal, and not a long. This is `bigint.unsigned.handling.mode`.
    pub unsigned_as_decimal: bool,
}

/// The key's field that keeps the rows of tables apart that share a topic.
const TABLE_FIELD: &str = "__dbz__physicalTableIdentifier";

/// The encoder of Debezium's format. It leaves out sweeps and schema messages, which Debezium does not have.
pub struct Debezium {
    options: DebeziumOptions,
    fields: Fields,
    templates: Templates<Template>,
    /// `None` for JSON.
    avro: Option<Box<Avro>>,
}

/// The key or the value of a message that is no row.
struct Part<'a> {
    /// The name of its schema.
    name: &'a str,
    /// Gives that schema's fields.
    fields: &'a dyn Fn() -> Vec<Value>,
    json: Vec<u8>,
}

impl Part<'_> {
    fn described(&self) -> Value {
        json!({"type": "struct", "fields": (self.fields)(), "optional": false, "name": self.name, "version": 1})
    }
}

/// What both encodings have of one change, beside its rows and its origin.
struct Envelope<'a> {
    batch: &'a Batch,
    change: &'a Change,
    op: char,
    before: Option<Span>,
    /// Microseconds since 1970.
    now: u64,
}

impl Envelope<'_> {
    fn origin(&self) -> &Origin {
        &self.batch.origins[self.change.origin]
    }

    /// The transaction's id, and the change's places in it.
    fn transaction(&self) -> Option<(String, [u64; 2])> {
        self.batch.markers.place_of(self.change.version).map(|places| (self.origin().transaction_id(), places))
    }
}

/// What the block `source` has of a change.
struct Source {
    is_read: bool,
    server: u32,
    row: u32,
    position: u64,
}

impl Source {
    const VERSION: &str = concat!("rowtide-", env!("CARGO_PKG_VERSION"));

    fn of(change: &Change, origin: &Origin) -> Self {
        let is_read = change.op == Op::Read;
        let [server, row] = if is_read { [0; 2] } else { [origin.server_id, change.row] };
        Self { is_read, server, row, position: origin.event_position.unwrap_or(origin.position) }
    }

    /// PostgreSQL's last commit and this position, as a JSON array in a string.
    fn sequence(&self, origin: &Origin) -> String {
        format!(
            r#"[{},"{}"]"#,
            origin.previous_commit.map_or("null".into(), |end| format!(r#""{end}""#)),
            self.position
        )
    }
}

struct Template {
    names: Vec<Vec<u8>>,
    /// The members of `source` that depend only on the table.
    source: String,
    /// The schema that comes ahead of a key's payload. It is empty if schemas are off.
    key_wrapper: String,
    /// The same for a value.
    value_wrapper: String,
    /// What follows a key's last column.
    key_end: String,
    is_postgres: bool,
}

impl Template {
    fn new(schema: &Schema, options: &DebeziumOptions, fields: &Fields) -> Self {
        let wrapper = |described: serde_json::Value| format!("{{\"schema\":{described},\"payload\":");
        let key_wrapper = options.schemas.then(|| wrapper(schemas::key(schema, options)));
        let value_wrapper = options.schemas.then(|| wrapper(schemas::envelope(schema, options, fields)));
        let name = json!(options.name);
        let database = json!(schema.name.database);
        let table = json!(schema.name.table);
        let version = Source::VERSION;
        let source = match schema.is_postgres() {
            true => format!(
                r#""version":"{version}","connector":"postgresql","name":{name},"schema":{database},"table":{table},"xmin":null,"origin":null,"origin_lsn":null"#
            ),
            false => format!(
                r#""version":"{version}","connector":"mysql","name":{name},"db":{database},"sequence":null,"table":{table},"query":null"#
            ),
        };
        let identifier = json!(format!("{}.{}", options.name, schema.name));
        Self {
            key_end: if options.table_in_key { format!(",\"{TABLE_FIELD}\":{identifier}}}") } else { "}".into() },
            is_postgres: schema.is_postgres(),
            names: member_names(schema),
            source,
            key_wrapper: key_wrapper.unwrap_or_default(),
            value_wrapper: value_wrapper.unwrap_or_default(),
        }
    }

    fn write_source(&self, out: &mut Vec<u8>, change: &Change, origin: &Origin) {
        let source @ Source { is_read, server, row, position } = Source::of(change, origin);
        let time = u128::from(origin.time_ms);
        let micros = time * 1000;
        let nanos = time * 1_000_000;
        let _ =
            write!(out, r#"{{{},"ts_ms":{time},"ts_us":{micros},"ts_ns":{nanos},"snapshot":"{is_read}","#, self.source);
        let _ = if self.is_postgres {
            let sequence = json!(source.sequence(origin));
            let database = json!(origin.database.as_deref().unwrap_or_default());
            let xid = json!(origin.xid);
            write!(out, r#""db":{database},"sequence":{sequence},"txId":{xid},"lsn":{position}}}"#)
        } else {
            let gtid = json!(origin.gtid);
            let file = json!(origin.file);
            let thread = json!(origin.thread);
            write!(
                out,
                r#""server_id":{server},"gtid":{gtid},"file":{file},"pos":{position},"row":{row},"thread":{thread}}}"#
            )
        };
    }
}

impl Debezium {
    /// Makes an encoder that adds `fields` to the value of every message.
    pub fn new(options: DebeziumOptions, fields: Fields) -> Self {
        Self { options, fields, templates: Templates::default(), avro: None }
    }

    /// Has it write Avro. If tables share a topic, each has subjects of its own there.
    pub fn with_avro(
        self,
        registry: Box<dyn Registry>,
        topic_of: Box<TopicOf>,
        shares_topic: bool,
        names: AvroNames,
    ) -> Self {
        let avro = Avro::new(registry, topic_of, shares_topic, names, self.options.clone(), self.fields.clone());
        Self { avro: Some(avro.into()), ..self }
    }

    /// The key and the value of a message that is no row, as they are sent.
    fn framed(&mut self, table: &TableName, op: Op, parts: [Part<'_>; 2]) -> Result<[Vec<u8>; 2]> {
        let wrapped = |part: Part<'_>| match self.options.schemas {
            true => [format!("{{\"schema\":{},\"payload\":", part.described()).as_bytes(), &part.json, b"}"].concat(),
            false => part.json,
        };
        match &mut self.avro {
            Some(avro) => avro.transcode(table, op, &parts),
            None => Ok(parts.map(wrapped)),
        }
    }

    pub(super) fn records(&mut self, batch: &Batch, emit: &mut Emit<'_>) -> Result<()> {
        let templates = self.templates.of(batch, |schema| Template::new(schema, &self.options, &self.fields));
        let mut key = Vec::new();
        let mut other_key = Vec::new();
        let mut value = Vec::new();
        let mut codecs = vec![None; templates.len()];
        let now = now_micros();
        for (index, change) in batch.changes.iter().enumerate() {
            let table = &batch.schemas[change.schema].name;
            let template = &templates[change.schema];
            let op = match change.op {
                Op::Read => 'r',
                Op::Insert => 'c',
                Op::Update => 'u',
                Op::Delete => 'd',
                Op::Truncate if super::is_shard_truncate(&batch.schemas[change.schema]) => continue,
                Op::Truncate if self.options.truncates => 't',
                Op::Ddl => {
                    if let Some([key, value]) = ddl::message(self, batch, change, template)? {
                        emit(Record { table, change, key: &key, value: Some(&value), header: None })?;
                    }
                    continue;
                }
                _ => continue,
            };
            // Of an update, PostgreSQL logs the old row whole or not at all.
            let is_key_alone =
                |span: &Span| template.is_postgres && span.row(&batch.bytes).any(|cell| cell == Cell::Absent);
            let before = change.before.filter(|span| change.op == Op::Delete || !is_key_alone(span));
            let envelope = Envelope { batch, change, op, before, now };
            if let Some(avro) = &mut self.avro {
                let codec = match &mut codecs[change.schema] {
                    Some(codec) => codec,
                    unknown => unknown.insert(avro.codec(&batch.schemas[change.schema])?),
                };
                avro.write(codec, &envelope, &mut key, &mut value)?;
            } else {
                self.write_key(&mut key, batch, change, template);
                self.write_value(&mut value, &envelope, template);
            }
            // Each half of a change of the key names the other's key.
            let other_half =
                match index.checked_sub(1).map(|before| &batch.changes[before]).filter(|before| before.moves_key) {
                    Some(delete) => Some(("__debezium.oldkey", delete)),
                    None => batch
                        .changes
                        .get(index + 1)
                        .filter(|_| change.moves_key)
                        .map(|insert| ("__debezium.newkey", insert)),
                };
            if let Some((_, other)) = other_half {
                self.write_key(&mut other_key, batch, other, template);
            }
            let record = Record {
                table,
                change,
                key: &key,
                value: Some(&value),
                header: other_half.map(|(name, _)| (name, &other_key[..])),
            };
            emit(record)?;
            if change.op == Op::Delete && self.options.tombstones && !key.is_empty() {
                emit(Record { value: None, ..record })?;
            }
        }
        Ok(())
    }

    fn write_columns(
        &self,
        out: &mut Vec<u8>,
        batch: &Batch,
        change: &Change,
        template: &Template,
        span: Option<Span>,
        only_key: bool,
    ) {
        let Some(span) = span else { return out.extend(b"null") };
        let schema = &batch.schemas[change.schema];
        let cells = span.row(&batch.bytes).collect::<Vec<Cell<'_>>>();
        let write = |out: &mut Vec<u8>, place: usize| {
            values::write(out, cells[place], &schema.columns[place], &self.options, change.op)
        };
        match only_key {
            true => write_object(out, &template.names, schema.key.iter().map(|part| part.column), write),
            false => write_object(out, &template.names, 0..cells.len(), write),
        }
    }

    /// Replaces `out` with the message's key. It is left empty for a truncate, and for a table without one.
    fn write_key(&self, out: &mut Vec<u8>, batch: &Batch, change: &Change, template: &Template) {
        out.clear();
        if let span @ Some(_) = change.after.or(change.before).filter(|_| !batch.schemas[change.schema].key.is_empty())
        {
            out.extend(template.key_wrapper.bytes());
            self.write_columns(out, batch, change, template, span, true);
            out.pop();
            out.extend(template.key_end.bytes());
            out.extend(self.options.schemas.then_some(b'}'));
        }
    }

    fn write_value(&self, out: &mut Vec<u8>, envelope: &Envelope<'_>, template: &Template) {
        let Envelope { batch, change, op, before, now } = *envelope;
        let origin = envelope.origin();
        out.clear();
        out.extend(template.value_wrapper.bytes());
        for (name, span) in [("{\"before\":", before), (",\"after\":", change.after)] {
            out.extend(name.bytes());
            self.write_columns(out, batch, change, template, span, false);
        }
        out.extend(b",\"source\":");
        template.write_source(out, change, origin);
        let _ = match envelope.transaction() {
            Some((id, [total, of_table])) => write!(
                out,
                r#","transaction":{{"id":{},"total_order":{total},"data_collection_order":{of_table}}}"#,
                json!(id)
            ),
            None => write!(out, r#","transaction":null"#),
        };
        let millis = now / 1000;
        let nanos = u128::from(now) * 1000;
        let version = change.version;
        let _ =
            write!(out, r#","op":"{op}","ts_ms":{millis},"ts_us":{now},"ts_ns":{nanos},"{VERSION_FIELD}":"{version}""#);
        self.fields.write(out, origin);
        out.extend(if self.options.schemas { "}}" } else { "}" }.bytes());
    }
}
