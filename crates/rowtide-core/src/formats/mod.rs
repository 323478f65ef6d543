//! Encodes batches for files and queues: as rowtide's own messages, or as those that another tool's consumers read.
//!
//! Output goes to a writer or a callback of the caller's. Other tools' formats also read the system's clock.

mod canal;
mod debezium;

pub use canal::{Canal, shift_time};
pub use debezium::{AvroNames, Debezium, DebeziumOptions, Decimals, Registry, TopicOf};

use crate::message::{Encoder, write_json_string};
use crate::{Batch, Change, ColumnType, Error, Marker, MarkerKind, Op, Origin, Result, Schema, TableName, Version};
use foldhash::HashMap;
use serde_json::{Map, Value};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

/// The field of another tool's message that holds our version.
const VERSION_FIELD: &str = "rowtide_version";
const FLUSH_BYTES: usize = 256 << 10;

/// One message for a queue. Its bytes are valid only during the call that receives it.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// The table that changed, by which a topic can be chosen.
    pub table: &'a TableName,
    /// The change that the message stands for.
    pub change: &'a Change,
    /// The message's key, which is the same for all changes to one row. It may be empty for a change without a row.
    pub key: &'a [u8],
    /// The message's body. `None` is Kafka's tombstone, which lets compaction drop the key.
    pub value: Option<&'a [u8]>,
    /// The name and value of a header. Debezium's format links the halves of a change of the key with one.
    pub header: Option<(&'static str, &'a [u8])>,
}

/// Receives each message in order. An error stops the encoding, and is passed back.
pub type Emit<'a> = dyn FnMut(Record<'_>) -> Result<()> + 'a;

/// An encoder for one of the message formats. It caches what it works out for each schema, so keep it between batches.
pub enum Format {
    /// rowtide's own format, which has sweeps and schemas, and so can keep another target exact.
    Rowtide(Encoder),
    /// The JSON or the Avro of Debezium's connectors for MySQL and PostgreSQL.
    Debezium(Debezium),
    /// Canal's flat JSON.
    Canal(Canal),
}

impl Format {
    /// Encodes a batch for a queue. A change that the format cannot express gives no message. Debezium's delete may
    /// give two, and Canal joins a change of the key into one.
    pub fn records(&mut self, batch: &Batch, emit: &mut Emit<'_>) -> Result<()> {
        if batch.markers.list.is_empty() {
            return self.changes(batch, emit);
        }
        let mut markers = VecDeque::new();
        for marker in &batch.markers.list {
            let (op, table) = marker_address(marker);
            let message = match self {
                Format::Rowtide(encoder) => encoder.marker(marker),
                Format::Debezium(debezium) => debezium.marker(marker)?,
                Format::Canal(_) => continue,
            };
            markers.push_back((marker.before, op, table, message));
        }
        let mut emit_markers = |version: Version, emit: &mut Emit<'_>| {
            while let Some((_, op, table, [key, value])) = markers.pop_front_if(|(before, ..)| *before <= version) {
                emit(Record {
                    table: &table,
                    change: &Change::blank(op),
                    key: &key,
                    value: Some(&value),
                    header: None,
                })?;
            }
            Ok(())
        };
        self.changes(batch, &mut |record| emit_markers(record.change.version, emit).and_then(|()| emit(record)))?;
        emit_markers(Version(u64::MAX), emit)
    }

    fn changes(&mut self, batch: &Batch, emit: &mut Emit<'_>) -> Result<()> {
        match self {
            Format::Rowtide(encoder) => encoder.records(batch, emit),
            Format::Debezium(debezium) => debezium.records(batch, emit),
            Format::Canal(canal) => canal.records(batch, emit),
        }
    }

    /// Writes the messages as JSON Lines, without their keys, headers or tombstones.
    pub fn lines(&mut self, batch: &Batch, sink: &mut dyn Write) -> io::Result<()> {
        if let (Format::Rowtide(encoder), []) = (&mut *self, &batch.markers.list[..]) {
            return encoder.encode(batch, sink);
        }
        let mut text = Vec::new();
        let mut outcome = Ok(());
        let _ = self.records(batch, &mut |record| {
            if let Some(value) = record.value {
                text.extend_from_slice(value);
                text.push(b'\n');
            }
            if text.len() >= FLUSH_BYTES {
                outcome = sink.write_all(&std::mem::take(&mut text));
            }
            outcome.as_ref().copied().map_err(|error| Error::stop(error.to_string()))
        });
        outcome.and_then(|()| sink.write_all(&text))
    }
}

/// What stands for a table, where a marker needs a topic or a routing key.
fn marker_address(marker: &Marker) -> (Op, TableName) {
    let op = if marker.kind == MarkerKind::Heartbeat { Op::Heartbeat } else { Op::Transaction };
    (op, TableName::new("rowtide", op.name()))
}

/// The user's own fields, which every message carries.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub Map<String, Value>);

impl Fields {
    /// Appends the member `fields` to an open JSON object, unless there are none. Ours win over those in `origin`.
    pub(crate) fn write(&self, out: &mut Vec<u8>, origin: &Origin) {
        let _ = match &origin.fields {
            None if self.0.is_empty() => Ok(()),
            Some(theirs) if self.0.is_empty() => write!(out, ",\"fields\":{}", theirs.get()),
            theirs => {
                let mut all: Map<_, _> = theirs
                    .iter()
                    .filter_map(|theirs| serde_json::from_str::<Map<_, _>>(theirs.get()).ok())
                    .flatten()
                    .collect();
                all.extend(self.0.clone());
                write!(out, ",\"fields\":{}", Value::Object(all))
            }
        };
    }
}

/// A cache of what a format works out once for each schema. It holds one entry for each table.
pub(crate) struct Templates<T>(HashMap<TableName, (Arc<Schema>, Arc<T>)>);

impl<T> Default for Templates<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> Templates<T> {
    /// Returns a template for each of the batch's schemas, in their order.
    pub fn of(&mut self, batch: &Batch, make: impl Fn(&Schema) -> T) -> Vec<Arc<T>> {
        let template = |schema: &Arc<Schema>| {
            if !self.0.get(&schema.name).is_some_and(|(known, _)| Arc::ptr_eq(known, schema)) {
                self.0.insert(schema.name.clone(), (schema.clone(), Arc::new(make(schema))));
            }
            self.0[&schema.name].1.clone()
        };
        batch.schemas.iter().map(template).collect()
    }
}

/// The JSON text `"name":` for each column.
fn member_names(schema: &Schema) -> Vec<Vec<u8>> {
    let member = |name: &str| {
        let mut out = Vec::new();
        write_json_string(&mut out, name.as_bytes());
        out.push(b':');
        out
    };
    schema.columns.iter().map(|column| member(&column.name)).collect()
}

/// Writes an object of the columns at `places`.
fn write_object(
    out: &mut Vec<u8>,
    names: &[Vec<u8>],
    places: impl Iterator<Item = usize>,
    mut write: impl FnMut(&mut Vec<u8>, usize),
) {
    out.push(b'{');
    for (index, place) in places.enumerate() {
        out.extend(&b","[..index.min(1)]);
        out.extend(&names[place]);
        write(out, place);
    }
    out.push(b'}');
}

fn now_micros() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// Writes a FLOAT in the fewest digits that read back to the same 32 bits, as Java does.
fn write_float(out: &mut Vec<u8>, digits: &[u8]) {
    let value = str::from_utf8(digits).ok().and_then(|text| text.parse::<f64>().ok()).unwrap_or_default();
    out.extend(zmij::Buffer::new().format(value as f32).bytes());
}

/// The type's code in `java.sql.Types`.
fn jdbc_code(kind: &ColumnType) -> i32 {
    use ColumnType::*;
    match kind {
        Int { bytes: 1, .. } => -6,
        Int { bytes: 2, .. } => 5,
        Int { bytes: 8, .. } => -5,
        Int { .. } | Enum { .. } => 4,
        Decimal { .. } => 3,
        Float => 7,
        Double => 8,
        Bit(_) | Set { .. } => -7,
        Char { .. } => 1,
        Date => 91,
        Time(_) => 92,
        DateTime(_) | Timestamp(_) => 93,
        Text { .. } => 2005,
        Binary(_) | VarBinary(_) | Blob { .. } | Vector(_) => 2004,
        Geometry(_) => -2,
        Postgres(kind) if kind.class == crate::PgClass::Boolean => 16,
        Postgres(kind) => jdbc_code(&kind.nearest),
        VarChar { .. } | Json | Year | Uuid | Inet4 | Inet6 => 12,
    }
}

/// The type as SQL, without its collation.
fn bare_type(kind: &ColumnType) -> String {
    let mut text = kind.as_postgres().map_or_else(|| kind.to_string(), |kind| kind.name().into());
    text.truncate(kind.collation().and_then(|_| text.rfind(" collate ")).unwrap_or(text.len()));
    text
}

/// Other tools' truncates are of the whole table, and would take the other shards' rows too. So it only warns.
fn is_shard_truncate(schema: &Schema) -> bool {
    let warn = |source| log::warn!("{source} was truncated, which this format cannot say: remove its rows downstream");
    schema.source.as_ref().map(warn).is_some()
}
