//! Parses messages into batches. A message may come from anywhere, so each value is checked against its schema.

use super::schema::schema_from_json;
use super::value::{Str, read_cell};
use super::{FORMAT, MARKER_FORMAT, SHARD_FORMAT};
use crate::{Batch, Cell, Error, Op, Origin, Result, RowWriter, Schema, Span, TableName, Version};
use foldhash::HashMap;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// The cache of parsed schemas is emptied when their text passes this size.
const SCHEMA_CACHE_BYTES: usize = 8 << 20;

/// The one field that every format has, for telling a newer format from a damaged message.
#[derive(serde::Deserialize)]
struct Numbered {
    v: u32,
}

#[derive(serde::Deserialize)]
struct MarkerOp {
    op: String,
}

#[derive(serde::Deserialize)]
struct Message<'a> {
    v: u32,
    #[serde(borrow)]
    version: Cow<'a, str>,
    op: Op,
    #[serde(borrow)]
    database: Cow<'a, str>,
    #[serde(borrow)]
    table: Cow<'a, str>,
    key: Option<Members<'a>>,
    before: Option<Members<'a>>,
    after: Option<Members<'a>>,
    source: Option<&'a RawValue>,
    fields: Option<&'a RawValue>,
    schema: &'a RawValue,
}

/// An object's members in their order, with their values still as text, so that no number is rounded.
#[derive(Default)]
struct Members<'a>(Vec<(Str<'a>, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect;
        impl<'de> Visitor<'de> for Collect {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object of columns")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Members<'de>, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some(member) = map.next_entry()? {
                    members.push(member);
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(Collect)
    }
}

impl Members<'_> {
    /// The JSON text of a member. `likely` is its index, unless another tool has reordered the members.
    fn get(&self, name: &str, likely: usize) -> Option<&str> {
        let named = |member: &&(Str<'_>, &RawValue)| member.0.0 == name;
        self.0.get(likely).filter(named).or_else(|| self.0.iter().find(named)).map(|member| member.1.get())
    }
}

/// Reads messages into batches. It caches the schemas that it has parsed, so keep it between messages.
#[derive(Default)]
pub struct Decoder {
    schemas: HashMap<String, Arc<Schema>>,
    cached_bytes: usize,
    /// The text of the last origin, which the next message most likely shares.
    last_origin: String,
}

impl Decoder {
    /// Adds the message in `line` to `batch`, if its table is `wanted`.
    ///
    /// An invalid message adds no change. The error's cause calls the message "it", so the caller should say which.
    pub fn decode(&mut self, line: &[u8], batch: &mut Batch, wanted: impl FnOnce(&TableName) -> bool) -> Result<()> {
        let Some(message) = parse(line)? else { return Ok(()) };
        let version =
            Version::parse(&message.version).ok_or_else(|| Error::stop("its version is not a 63-bit number"))?;
        let schema = self.schema(&message)?;
        if !wanted(&schema.name) {
            return Ok(());
        }
        let key = message.key.as_ref();
        let mut image = |members: &Members<'_>, whole: bool| {
            Span::of(&mut batch.bytes, |out| read_row(out, &schema, members, key, whole)).map(Some)
        };
        let (before, after) = match (message.op, &message.before, &message.after) {
            (Op::Schema | Op::Truncate | Op::Sweep | Op::Ddl | Op::Transaction | Op::Heartbeat, ..) => (None, None),
            (Op::Delete, before, _) => (image(before.as_ref().unwrap_or(&Members::default()), false)?, None),
            (_, Some(before), Some(after)) => (image(before, false)?, image(after, true)?),
            (_, None, Some(after)) => (None, image(after, true)?),
            (op, _, None) => return Err(Error::stop(format!("its op is {}, but it has no `after`", op.name()))),
        };
        let is_other_shard = |span: &Span| {
            let named = schema.source.as_ref().map(|source| Cell::Text(source.as_bytes()));
            named.is_some() && schema.key_cells(span.row(&batch.bytes)).next() != named
        };
        if after.or(before).iter().any(is_other_shard) {
            return Err(Error::stop("its _source is not its schema's shard"));
        }
        self.note_origin(&message, batch)?;
        batch.push(&schema, version, message.op, before, after);
        Ok(())
    }

    fn schema(&mut self, message: &Message<'_>) -> Result<Arc<Schema>> {
        let json = message.schema.get();
        let same_table =
            |schema: &&Arc<Schema>| schema.name.database == message.database && schema.name.table == message.table;
        if let Some(schema) = self.schemas.get(json).filter(same_table) {
            return Ok(schema.clone());
        }
        let schema = Arc::new(schema_from_json(TableName::new(&*message.database, &*message.table), json)?);
        self.cached_bytes += json.len();
        if self.cached_bytes > SCHEMA_CACHE_BYTES {
            self.cached_bytes = 0;
            self.schemas.clear();
        }
        self.schemas.insert(json.to_owned(), schema.clone());
        Ok(schema)
    }

    fn note_origin(&mut self, message: &Message<'_>, batch: &mut Batch) -> Result<()> {
        let json = message.source.map_or("{}", RawValue::get);
        let fields = message.fields.map(RawValue::get);
        let same_fields = |last: &Origin| last.fields.as_deref().map(RawValue::get) == fields;
        if json != self.last_origin || !batch.origins.last().is_some_and(same_fields) {
            let origin: Origin =
                serde_json::from_str(json).map_err(|error| Error::stop(format!("its source is not valid: {error}")))?;
            batch.origins.push(Origin { fields: message.fields.map(ToOwned::to_owned), ..origin });
            json.clone_into(&mut self.last_origin);
        }
        Ok(())
    }
}

/// A line without its byte order mark and the blanks around it.
pub fn text_of(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

/// `None` for a marker.
fn parse(line: &[u8]) -> Result<Option<Message<'_>>> {
    let parsed = serde_json::from_slice::<Message<'_>>(line);
    let format = match &parsed {
        Ok(message) => message.v,
        Err(_) => serde_json::from_slice::<Numbered>(line).map_or(FORMAT, |numbered| numbered.v),
    };
    if format == MARKER_FORMAT && parsed.is_err() {
        let has_marker_op = |marker: MarkerOp| ["begin", "commit", "heartbeat"].contains(&marker.op.as_str());
        let marker = serde_json::from_slice(line).is_ok_and(has_marker_op).then_some(None);
        return marker.ok_or_else(|| Error::stop("it has the format of a marker, and is none"));
    }
    if ![FORMAT, SHARD_FORMAT].contains(&format) {
        return Err(Error::stop(format!(
            "it has format {format}, and this rowtide reads formats {FORMAT} to {MARKER_FORMAT}"
        ))
        .fix("upgrade rowtide"));
    }
    parsed.map(Some).map_err(|error| {
        Error::stop(format!("it is not a rowtide message: {}", error.to_string().replace(" line 1 column", " column")))
    })
}

/// Appends the packed row of an image. One that need not be `whole` takes missing key columns from `key`.
fn read_row(
    out: &mut Vec<u8>,
    schema: &Schema,
    members: &Members<'_>,
    key: Option<&Members<'_>>,
    whole: bool,
) -> Result<()> {
    let mut found = 0;
    for (index, column) in schema.columns.iter().enumerate() {
        let name = &column.name;
        let kind = &column.kind;
        let own = members.get(name, index);
        found += usize::from(own.is_some());
        match own.or_else(|| key.filter(|_| !whole)?.get(name, 0)) {
            Some("null") if schema.is_key(index) => return Err(Error::stop(format!("its key column {name} is null"))),
            Some(json) => read_cell(out, json, kind).ok_or_else(|| Error::stop(format!("its {name} is no {kind}")))?,
            None if whole || schema.is_key(index) => return Err(Error::stop(format!("it lacks the column {name}"))),
            None => out.push_cell(Cell::Absent),
        }
    }
    if found < members.0.len() {
        return Err(Error::stop("it has a column that its schema lacks, or has one twice"));
    }
    Ok(())
}
