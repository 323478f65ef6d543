//! Writes batches as messages. This runs for every row, so the JSON is put together from prepared pieces.

use super::schema::schema_to_json;
use super::value::{write_base64, write_cell, write_escaped, write_json_string};
use crate::formats::{Emit, Fields, Record, Templates};
use crate::{Batch, Cell, Change, Error, Marker, MarkerKind, Op, Origin, Result, Schema, TableName, Version};
use serde_json::{Value, json};
use std::io::{self, Write};

/// How every line that we write begins.
const LINE_START: &[u8] = b"{\"v\":1,\"version\":\"";

/// The same for [`SHARD_FORMAT`](super::SHARD_FORMAT).
const SHARD_LINE_START: &[u8] = b"{\"v\":2,\"version\":\"";

/// Output is flushed once it passes this size, which keeps it in the processor's cache.
const FLUSH_BYTES: usize = 256 << 10;
/// A longer value is encoded piece by piece, so that it is never in memory twice. Base64 needs a multiple of 3.
const PIECE_BYTES: usize = 3 << 20;

/// The version of a line that [`Encoder`] wrote, and whether it is a schema message, without parsing all of it. `None`
/// if the line begins in any other way.
pub fn peek(line: &[u8]) -> Option<(Version, bool)> {
    let rest = line.strip_prefix(LINE_START).or(line.strip_prefix(SHARD_LINE_START))?;
    let (digits, rest) = rest.split_at(rest.iter().position(|byte| *byte == b'"')?);
    Some((Version::parse(str::from_utf8(digits).ok()?)?, rest.starts_with(b"\",\"op\":\"schema\"")))
}

/// The parts of a message that depend only on the schema.
struct Template {
    table: Vec<u8>,
    /// `,"name":` for each column.
    names: Vec<Vec<u8>>,
    ending: Vec<u8>,
}

impl Template {
    fn new(schema: &Schema) -> Self {
        let quoted = |before: &[u8], text: &str, after: &[u8]| {
            let mut out = before.to_vec();
            write_json_string(&mut out, text.as_bytes());
            [&out, after].concat()
        };
        let database = quoted(b"\",\"database\":", &schema.name.database, b",\"table\":");
        Self {
            table: quoted(&database, &schema.name.table, b",\"key\":"),
            names: schema.columns.iter().map(|column| quoted(b",", &column.name, b":")).collect(),
            ending: ending(schema, false),
        }
    }
}

fn ending(schema: &Schema, with_indexes: bool) -> Vec<u8> {
    format!(",\"schema\":{}}}\n", schema_to_json(schema, with_indexes)).into_bytes()
}

/// Writes rowtide's own messages. It caches the text of each schema, so keep it between batches.
#[derive(Default)]
pub struct Encoder {
    templates: Templates<Template>,
    fields: Fields,
    buffer: Vec<u8>,
}

impl Encoder {
    /// Makes an encoder that adds `fields` to every message.
    pub fn new(fields: Fields) -> Self {
        Self { fields, ..Self::default() }
    }

    /// Writes JSON Lines. Each write to `sink` ends with a whole line, unless that holds a value of several megabytes.
    pub fn encode(&mut self, batch: &Batch, sink: &mut dyn Write) -> io::Result<()> {
        let templates = self.templates.of(batch, Template::new);
        let mut source = Source::new(&self.fields);
        self.buffer.clear();
        let mut lines = Lines { out: &mut self.buffer, sink };
        for change in &batch.changes {
            lines.message(change, batch, &templates[change.schema], source.of(change, &batch.origins)?)?;
            if lines.out.len() >= FLUSH_BYTES {
                lines.flush()?;
            }
        }
        lines.flush()
    }

    /// The key and the value. All of a kind have one key, so that they keep their order and can be compacted.
    pub(crate) fn marker(&self, Marker { kind, origin, .. }: &Marker) -> [Vec<u8>; 2] {
        let id = format!(r#""transaction":{},"source":{}"#, json!(origin.transaction_id()), json!(origin));
        let (key, members) = match kind {
            MarkerKind::Begin => ("transaction", format!(r#""op":"begin",{id}"#)),
            MarkerKind::Commit(counts) => {
                let total = counts.iter().map(|(_, count)| count).sum::<u64>();
                let table = |(name, count): &(TableName, u64)| json!({"database": name.database, "table": name.table, "changes": count});
                let tables = Value::from_iter(counts.iter().map(table));
                ("transaction", format!(r#""op":"commit",{id},"changes":{total},"tables":{tables}"#))
            }
            MarkerKind::Heartbeat => ("heartbeat", format!(r#""op":"heartbeat","time_ms":{}"#, origin.time_ms)),
        };
        let mut value = format!(r#"{{"v":{},{members}"#, super::MARKER_FORMAT).into_bytes();
        self.fields.write(&mut value, origin);
        value.push(b'}');
        [format!(r#"{{"key":"{key}"}}"#).into_bytes(), value]
    }

    pub(crate) fn records(&mut self, batch: &Batch, emit: &mut Emit<'_>) -> Result<()> {
        let templates = self.templates.of(batch, Template::new);
        let mut source = Source::new(&self.fields);
        let mut key = Vec::new();
        // Only a message with a value of several megabytes is flushed to here.
        let mut large = Vec::new();
        for change in &batch.changes {
            let template = &templates[change.schema];
            self.buffer.clear();
            large.clear();
            let mut write = || {
                let mut lines = Lines { out: &mut self.buffer, sink: &mut large };
                lines.message(change, batch, template, source.of(change, &batch.origins)?)?;
                Lines { out: &mut key, sink: &mut io::sink() }.record_key(change, batch, template)
            };
            write().map_err(|error| Error::stop(error.to_string()))?;
            if !large.is_empty() {
                large.append(&mut self.buffer);
            }
            let value = if large.is_empty() { &self.buffer } else { &large };
            emit(Record {
                table: &batch.schemas[change.schema].name,
                change,
                key: &key,
                value: Some(value.trim_ascii_end()),
                header: None,
            })?;
        }
        Ok(())
    }
}

/// The members `source` and `fields`, which most changes share with the one before.
struct Source<'a> {
    fields: &'a Fields,
    origin: Option<usize>,
    text: Vec<u8>,
}

impl<'a> Source<'a> {
    fn new(fields: &'a Fields) -> Self {
        Self { fields, origin: None, text: Vec::new() }
    }

    #[inline]
    fn of(&mut self, change: &Change, origins: &[Origin]) -> io::Result<&[u8]> {
        if self.origin.replace(change.origin) != Some(change.origin) {
            self.text.clear();
            self.text.extend_from_slice(b",\"source\":");
            serde_json::to_writer(&mut self.text, &origins[change.origin])?;
            self.fields.write(&mut self.text, &origins[change.origin]);
        }
        Ok(&self.text)
    }
}

/// Builds messages in `out`, and moves them to `sink` when flushed.
struct Lines<'a> {
    out: &'a mut Vec<u8>,
    sink: &'a mut dyn Write,
}

impl Lines<'_> {
    fn flush(&mut self) -> io::Result<()> {
        self.sink.write_all(self.out)?;
        self.out.clear();
        Ok(())
    }

    fn message(&mut self, change: &Change, batch: &Batch, template: &Template, source: &[u8]) -> io::Result<()> {
        let is_of_shard = change.op.is_table_level() && batch.schemas[change.schema].source.is_some();
        self.out.extend_from_slice(if is_of_shard { SHARD_LINE_START } else { LINE_START });
        self.out.extend_from_slice(itoa::Buffer::new().format(change.version.0).as_bytes());
        self.out.extend_from_slice(b"\",\"op\":\"");
        self.out.extend_from_slice(change.op.name().as_bytes());
        self.out.extend_from_slice(&template.table);
        self.key(change, batch, template)?;
        self.out.extend_from_slice(b",\"before\":");
        self.object(change.before.map(|span| template.names.iter().zip(span.row(&batch.bytes))))?;
        self.out.extend_from_slice(b",\"after\":");
        self.object(change.after.map(|span| template.names.iter().zip(span.row(&batch.bytes))))?;
        self.out.extend_from_slice(source);
        match change.op {
            Op::Schema => self.out.extend_from_slice(&ending(&batch.schemas[change.schema], true)),
            _ => self.out.extend_from_slice(&template.ending),
        }
        Ok(())
    }

    #[inline]
    fn key(&mut self, change: &Change, batch: &Batch, template: &Template) -> io::Result<()> {
        let schema = &batch.schemas[change.schema];
        let names = schema.key.iter().map(|part| &template.names[part.column]);
        self.object(batch.keyed_row(change).map(|row| names.zip(schema.key_cells(row))))
    }

    /// Each table-level op has a key of its own, so that a topic's compaction keeps the last of each.
    fn record_key(&mut self, change: &Change, batch: &Batch, template: &Template) -> io::Result<()> {
        self.out.clear();
        self.out.push(b'{');
        self.out.extend_from_slice(&template.table[b"\",".len()..]);
        match (change.op.is_table_level(), &batch.schemas[change.schema].source) {
            (true, None) => write_json_string(self.out, change.op.name().as_bytes()),
            (true, Some(source)) => write_json_string(self.out, format!("{} {source}", change.op.name()).as_bytes()),
            (false, _) => self.key(change, batch, template)?,
        }
        self.out.push(b'}');
        Ok(())
    }

    #[inline]
    fn object<'a>(&mut self, members: Option<impl Iterator<Item = (&'a Vec<u8>, Cell<'a>)>>) -> io::Result<()> {
        let Some(members) = members else {
            self.out.extend_from_slice(b"null");
            return Ok(());
        };
        self.out.push(b'{');
        let mut skip_comma = 1;
        for (name, cell) in members.filter(|(_, cell)| !matches!(cell, Cell::Absent)) {
            self.out.extend_from_slice(&name[skip_comma..]);
            skip_comma = 0;
            match cell {
                Cell::Text(text) if text.len() > PIECE_BYTES => self.in_pieces(text, write_escaped)?,
                Cell::Bytes(bytes) if bytes.len() > PIECE_BYTES => self.in_pieces(bytes, write_base64)?,
                _ => write_cell(self.out, cell),
            }
        }
        self.out.push(b'}');
        Ok(())
    }

    #[cold]
    fn in_pieces(&mut self, value: &[u8], write: fn(&mut Vec<u8>, &[u8])) -> io::Result<()> {
        self.out.push(b'"');
        for piece in value.chunks(PIECE_BYTES) {
            self.flush()?;
            write(self.out, piece);
        }
        self.out.push(b'"');
        Ok(())
    }
}
