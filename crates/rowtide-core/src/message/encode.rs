use super::schema::schema_to_json;
use super::value::{write_base64, write_cell, write_escaped, write_json_string};
use crate::{Batch, Cell, Change, Op, Origin, Schema, TableName, Version};
use foldhash::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

/// How every line that we write begins.
pub const LINE_START: &[u8] = b"{\"v\":1,\"version\":\"";

/// Output is handed on once it passes this size, which keeps it in the processor's cache.
const FLUSH_BYTES: usize = 256 << 10;
/// A longer value is encoded piece by piece, so that it is never in memory twice. Base64 needs a multiple of 3.
const PIECE_BYTES: usize = 3 << 20;

/// The version of a line that we wrote, and whether it announces a schema, without parsing all of it.
pub fn peek(line: &[u8]) -> Option<(Version, bool)> {
    let rest = line.strip_prefix(LINE_START)?;
    let (digits, rest) = rest.split_at(rest.iter().position(|byte| *byte == b'"')?);
    Some((Version::parse(str::from_utf8(digits).ok()?)?, rest.starts_with(b"\",\"op\":\"schema\"")))
}

/// The parts of a message that depend only on the schema.
struct Template {
    schema: Arc<Schema>,
    table: Vec<u8>,
    /// `,"name":` for each column.
    names: Vec<Vec<u8>>,
    ending: Vec<u8>,
}

impl Template {
    fn new(schema: &Arc<Schema>) -> Self {
        let quoted = |before: &[u8], text: &str, after: &[u8]| {
            let mut out = before.to_vec();
            write_json_string(&mut out, text.as_bytes());
            [&out, after].concat()
        };
        let database = quoted(b"\",\"database\":", &schema.name.database, b",\"table\":");
        Self {
            schema: schema.clone(),
            table: quoted(&database, &schema.name.table, b",\"key\":"),
            names: schema.columns.iter().map(|column| quoted(b",", &column.name, b":")).collect(),
            ending: ending(schema, false),
        }
    }
}

fn ending(schema: &Schema, with_indexes: bool) -> Vec<u8> {
    format!(",\"schema\":{}}}\n", schema_to_json(schema, with_indexes)).into_bytes()
}

/// Writes batches as JSON Lines.
#[derive(Default)]
pub struct Encoder {
    templates: HashMap<TableName, Arc<Template>>,
    buffer: Vec<u8>,
}

impl Encoder {
    /// Each write to `sink` ends with a whole line, unless that line holds a value of several megabytes.
    pub fn encode(&mut self, batch: &Batch, sink: &mut dyn Write) -> io::Result<()> {
        let templates: Vec<_> = batch.schemas.iter().map(|schema| self.template(schema)).collect();
        self.buffer.clear();
        let mut lines = Lines { out: &mut self.buffer, sink };
        let (mut origin, mut source) = (usize::MAX, Vec::new());
        for change in &batch.changes {
            if change.origin != origin {
                origin = change.origin;
                write_origin(&mut source, &batch.origins[origin])?;
            }
            lines.message(change, batch, &templates[change.schema], &source)?;
            if lines.out.len() >= FLUSH_BYTES {
                lines.flush()?;
            }
        }
        lines.flush()
    }

    fn template(&mut self, schema: &Arc<Schema>) -> Arc<Template> {
        if let Some(known) = self.templates.get(&schema.name).filter(|known| Arc::ptr_eq(&known.schema, schema)) {
            return known.clone();
        }
        let template = Arc::new(Template::new(schema));
        self.templates.insert(schema.name.clone(), template.clone());
        template
    }
}

fn write_origin(out: &mut Vec<u8>, origin: &Origin) -> io::Result<()> {
    out.clear();
    out.extend_from_slice(b",\"source\":");
    serde_json::to_writer(&mut *out, origin)?;
    origin.fields.as_ref().map_or(Ok(()), |fields| write!(out, ",\"fields\":{}", fields.get()))
}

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
        self.out.extend_from_slice(LINE_START);
        self.out.extend_from_slice(itoa::Buffer::new().format(change.version.0).as_bytes());
        self.out.extend_from_slice(b"\",\"op\":\"");
        self.out.extend_from_slice(change.op.name().as_bytes());
        self.out.extend_from_slice(&template.table);
        let key = |row| {
            template.schema.key.iter().map(|part| &template.names[part.column]).zip(template.schema.key_cells(row))
        };
        self.object(batch.keyed_row(change).map(key))?;
        self.out.extend_from_slice(b",\"before\":");
        self.object(change.before.map(|span| template.names.iter().zip(span.row(&batch.bytes))))?;
        self.out.extend_from_slice(b",\"after\":");
        self.object(change.after.map(|span| template.names.iter().zip(span.row(&batch.bytes))))?;
        self.out.extend_from_slice(source);
        match change.op {
            Op::Schema => self.out.extend_from_slice(&ending(&template.schema, true)),
            _ => self.out.extend_from_slice(&template.ending),
        }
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
