//! Parses messages into batches. A message may come from anywhere, so each value is checked against its schema.

use super::scan::Scanner;
use super::schema::schema_from_json;
use super::value::{Str, read_cell};
use super::{FORMAT, MARKER_FORMAT, SHARD_FORMAT};
use crate::{Batch, Cell, Error, Op, Origin, Result, RowWriter, Schema, Span, TableName, Version};
use foldhash::HashMap;
use serde::de::IgnoredAny;
use serde::de::value::{Error as ValueError, StrDeserializer};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::collections::BTreeMap;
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
    source: Option<Raw<'a>>,
    fields: Option<&'a RawValue>,
    schema: Raw<'a>,
}

/// A value that is still JSON.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(from = "&RawValue", bound = "'de: 'a")]
struct Raw<'a>(&'a str);

impl<'a> From<&'a RawValue> for Raw<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}

/// An object's members in their order, with their values still as text, so that no number is rounded.
#[derive(Default)]
struct Members<'a>(Vec<(Str<'a>, Raw<'a>)>);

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

impl<'a> Members<'a> {
    /// The inner `None` stands for `null`.
    #[inline]
    fn scan(text: &mut Scanner<'a>) -> Option<Option<Self>> {
        if text.literal("null").is_some() {
            return Some(None);
        }
        let mut members = Vec::with_capacity(16);
        text.literal("{")?;
        loop {
            members.push((Str(text.plain_string()?.into()), Raw(text.literal(":")?.value()?)));
            if text.literal(",").is_none() {
                return text.literal("}").map(|_| Some(Self(members)));
            }
        }
    }

    /// The JSON text of a member. `likely` is its index, unless another tool has reordered the members.
    fn get(&self, name: &str, likely: usize) -> Option<&str> {
        let named = |member: &&(Str<'_>, Raw<'_>)| member.0.0 == name;
        self.0.get(likely).filter(named).or_else(|| self.0.iter().find(named)).map(|member| member.1.0)
    }
}

/// Reads messages into batches. It caches the schemas that it has parsed, so keep it between messages.
#[derive(Default)]
pub struct Decoder {
    schemas: HashMap<String, Arc<Schema>>,
    cached_bytes: usize,
    /// The text of the last origin, which the next message most likely shares.
    last_origin: String,
    /// The same for the schema.
    last_schema: String,
}

impl Decoder {
    /// Adds the message in `line` to `batch`, if its table is `wanted`.
    ///
    /// An invalid message adds no change. The error's cause calls the message "it", so the caller should say which.
    pub fn decode(&mut self, line: &[u8], batch: &mut Batch, wanted: impl FnOnce(&TableName) -> bool) -> Result<()> {
        let Some(message) = self.scan(line).map_or_else(|| parse(line), |found| Ok(Some(found)))? else {
            return Ok(());
        };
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

    /// What [`parse`] would give, if the message is just as we write it.
    fn scan<'a>(&self, line: &'a [u8]) -> Option<Message<'a>> {
        let text = &mut Scanner(simdutf8::basic::from_utf8(line).ok()?);
        let op = |name| Op::deserialize(StrDeserializer::<ValueError>::new(name)).ok();
        let object = |json: &&str| json.starts_with('{');
        let message = Message {
            v: FORMAT,
            version: text.literal(r#"{"v":1,"version":"#)?.plain_string()?.into(),
            op: op(text.literal(r#","op":"#)?.plain_string()?)?,
            database: text.literal(r#","database":"#)?.plain_string()?.into(),
            table: text.literal(r#","table":"#)?.plain_string()?.into(),
            key: Members::scan(text.literal(r#","key":"#)?)?,
            before: Members::scan(text.literal(r#","before":"#)?)?,
            after: Members::scan(text.literal(r#","after":"#)?)?,
            source: Some(Raw(text.literal(r#","source":"#)?.value_like(&self.last_origin).filter(object)?)),
            fields: match text.literal(r#","fields":"#) {
                Some(text) => Some(text.parsed().filter(|fields| object(&fields.get()))?),
                None => None,
            },
            schema: Raw(text.literal(r#","schema":"#)?.value_like(&self.last_schema).filter(object)?),
        };
        if let Some(text) = text.literal(r#","sequence":"#) {
            text.plain_string()?;
        }
        (text.0 == "}").then_some(message)
    }

    fn schema(&mut self, message: &Message<'_>) -> Result<Arc<Schema>> {
        let json = message.schema.0;
        if json != self.last_schema {
            json.clone_into(&mut self.last_schema);
        }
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
        let json = message.source.map_or("{}", |source| source.0);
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
    parsed.map(Some).map_err(|error| match other_tool(line) {
        Some(tool) => {
            Error::stop(format!("it is not a rowtide message: it has {tool}'s format, which rowtide only writes"))
                .fix("read a file or a queue that a sync has filled without --format")
        }
        None => Error::stop(format!(
            "it is not a rowtide message: {}",
            error.to_string().replace(" line 1 column", " column")
        )),
    })
}

/// The tool whose JSON this looks like.
fn other_tool(line: &[u8]) -> Option<&'static str> {
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_slice(line).ok()?;
    let has = |name: &str| fields.contains_key(name) && !fields.contains_key("v");
    let is_debezium = has("payload") || (has("source") && has("ts_ms"));
    if has("isDdl") { Some("Canal") } else { is_debezium.then_some("Debezium") }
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

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = concat!(
        r#"{"v":1,"version":"9","op":"update","database":"d","table":"t","key":{"id":10},"#,
        r#""before":{"id":10,"a":null,"b":-0.5e3,"c":0},"after":{"id":10,"a":"é\"\\\n\u0001","b":{"text":"}"},"c":true},"#,
        r#""source":{"time_ms":1},"fields":{"a":1},"schema":{"columns":[]},"sequence":"1:2"}"#
    );

    fn parts(message: &Message<'_>) -> String {
        let Message { v, version, op, database, table, key, before, after, source, fields, schema } = message;
        let images = [key, before, after].map(|image| {
            image.as_ref().map(|members| Vec::from_iter(members.0.iter().map(|(name, value)| (&name.0, value.0))))
        });
        format!("{:?}", (v, version, op, database, table, images, source.map(|it| it.0), fields, schema.0))
    }

    #[test]
    fn what_is_scanned_is_what_the_parser_gives() {
        let last_origin = r#"{"time_ms":1}"#.into();
        let decoder = Decoder { last_origin, last_schema: r#"{"columns":[]}"#.into(), ..Decoder::default() };
        assert!(decoder.scan(LINE.as_bytes()).is_some());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let mut line = LINE.as_bytes().to_vec();
            for _ in 0..random.usize(1..3) {
                let place = random.usize(..line.len());
                let byte = random.choice(*b"\"\\{}[],:0-.en \t\xff");
                line.splice(place..place + random.usize(..2), byte.filter(|_| random.bool()));
            }
            if let Some(scanned) = decoder.scan(&line) {
                let parsed = parse(&line).ok().flatten().map(|message| parts(&message));
                assert_eq!(Some(parts(&scanned)), parsed, "{}", line.escape_ascii());
            }
        }
    }
}
