//! Debezium's messages in Avro, each behind a zero byte and the id that a schema registry has given its schema.
//!
//! Schemas and values come from those of the JSON, so that each type's encoding is decided in one place.

mod datum;
mod evolution;
mod table;
mod types;

pub use types::AvroNames;

use super::{DebeziumOptions, Envelope, Part, schemas, values};
use crate::formats::Fields;
use crate::{Cell, Column, Error, Fault, Op, Result, Schema, TableName};
use foldhash::HashMap;
use serde_json::Value;
use std::sync::Arc;
use table::Codec;
use types::{Field, Kind, Type};

/// Keeps schemas under subjects, and gives each an id.
pub trait Registry: Send {
    /// The subject's last schema, with its id.
    fn latest(&mut self, subject: &str) -> Result<Option<(u32, Value)>>;

    /// The id of the schema, which it adds to the subject unless that has it.
    fn register(&mut self, subject: &str, schema: &Value) -> Result<u32>;
}

/// Names the topic of a message about a table.
pub type TopicOf = dyn Fn(&TableName, Op) -> String + Send;

/// A type that the registry knows.
struct Registered {
    id: u32,
    of: Type,
}

impl Registered {
    /// Replaces `out` with the start of a message.
    fn begin(&self, out: &mut Vec<u8>) {
        out.clear();
        out.push(0);
        out.extend(self.id.to_be_bytes());
    }
}

pub(super) struct Avro {
    registry: Box<dyn Registry>,
    topic_of: Box<TopicOf>,
    shares_topic: bool,
    names: AvroNames,
    options: DebeziumOptions,
    fields: Fields,
    /// The last of each table or shard.
    codecs: HashMap<TableName, Arc<Codec>>,
    /// By their subjects and what was asked for, so that shards of one shape ask once.
    registered: HashMap<(String, String), Arc<Registered>>,
    /// The first table that has used each topic.
    tables: HashMap<String, TableName>,
    /// Room for a value's JSON.
    json: Vec<u8>,
}

impl Avro {
    pub fn new(
        registry: Box<dyn Registry>,
        topic_of: Box<TopicOf>,
        shares_topic: bool,
        names: AvroNames,
        options: DebeziumOptions,
        fields: Fields,
    ) -> Self {
        let codecs = HashMap::default();
        Self {
            registry,
            topic_of,
            shares_topic,
            names,
            options,
            fields,
            codecs,
            registered: HashMap::default(),
            tables: HashMap::default(),
            json: Vec::new(),
        }
    }

    /// Registers the table's schemas, unless it has done so.
    pub fn codec(&mut self, schema: &Arc<Schema>) -> Result<Arc<Codec>> {
        let name = schema.part_name();
        if let Some(known) = self.codecs.get(&name).filter(|known| Arc::ptr_eq(&known.schema, schema)) {
            return Ok(known.clone());
        }
        let codec = Arc::new(self.new_codec(schema).map_err(|error| error.context(&schema.name))?);
        self.codecs.insert(name, codec.clone());
        Ok(codec)
    }

    fn new_codec(&mut self, schema: &Arc<Schema>) -> Result<Codec> {
        let mut key = Type::of(&schemas::key(schema, &self.options), "");
        let mut envelope = Type::of(&schemas::envelope(schema, &self.options, &self.fields), "");
        envelope.adjust_names(self.names);
        self.adjust(&mut key, std::iter::empty())?;
        for Field { member, of, .. } in envelope.fields_mut() {
            match member.as_str() {
                "before" | "after" => self.adjust(of, schema.columns.iter())?,
                "fields" => self.adjust(of, std::iter::empty())?,
                _ => {}
            }
        }
        let topic = (self.topic_of)(&schema.name, Op::Insert);
        let first = self.tables.entry(topic.clone()).or_insert(schema.name.clone()).clone();
        let is_shared = first != schema.name && !self.shares_topic;
        let mut register = |is_key: bool, of: Type| {
            self.register(&topic, is_key, of).map_err(|error| match error.fault {
                Fault::Stop if is_shared => {
                    Error::stop(format!("{first} has the same topic, {topic}: {}", error.cause))
                        .fix("give one of them another name with --rename-table")
                }
                _ => error,
            })
        };
        let key = (!schema.key.is_empty()).then(|| register(true, key)).transpose()?;
        let value = register(false, envelope)?;
        Ok(Codec::new(schema, key, value, &self.options))
    }

    /// Gives a record of the user's names that Avro allows, and each column that was added its fill as the default.
    fn adjust<'a>(&self, record: &mut Type, columns: impl Iterator<Item = &'a Column>) -> Result<()> {
        record.adjust_names(self.names);
        let mut members = HashMap::default();
        for Field { member, name, .. } in record.fields_mut() {
            *name = self.names.adjust(member);
            if let Some(other) = members.insert(name.clone(), member.clone()) {
                return Err(Error::setup(format!("in Avro, both {other} and {member} would be named {name}"))
                    .fix("give one another name with --rename-column")
                    .fix("add --format-option names=avro_unicode, which also changes every name that has a `_`"));
            }
        }
        for (Field { of, .. }, column) in record.fields_mut().iter_mut().zip(columns) {
            if !of.is_optional && column.fill_cell() != Cell::Null {
                let mut json = Vec::new();
                values::write(&mut json, column.fill_cell(), column, &self.options, Op::Read);
                of.default = of.default_of(&json);
            }
        }
        Ok(())
    }

    fn register(&mut self, topic: &str, is_key: bool, mut of: Type) -> Result<Arc<Registered>> {
        let subject = match &of.kind {
            Kind::Record { name, .. } if self.shares_topic => format!("{topic}-{name}"),
            _ => subject(topic, is_key),
        };
        let asked = (subject, of.to_json(&mut Default::default()).to_string());
        if let Some(known) = self.registered.get(&asked) {
            return Ok(known.clone());
        }
        let subject = &asked.0;
        let mut known_id = None;
        let mut retyped = String::new();
        let latest = self.registry.latest(subject)?;
        match &latest {
            Some((id, latest)) if is_key => {
                evolution::follow(of.fields_mut(), latest);
                known_id = evolution::is_same_key(&of, latest).then_some(*id);
                retyped = evolution::retyped(of.fields(), latest).join("; ");
            }
            Some((_, latest)) if let Some(row) = evolution::row_in(latest) => {
                of.fields_mut()[..2].iter_mut().for_each(|image| evolution::follow(image.of.fields_mut(), row));
                retyped = evolution::retyped(of.fields()[0].of.fields(), row).join("; ");
            }
            _ => {}
        }
        let id = known_id.map_or_else(|| self.registry.register(subject, &of.to_json(&mut Default::default())), Ok);
        let id = id.map_err(|error| if retyped.is_empty() { error } else { error.context(&retyped) })?;
        if !retyped.is_empty() {
            log::warn!("in {subject}, {retyped}; consumers must read each message with the schema that it names");
        }
        if is_key && latest.is_some_and(|(earlier, _)| earlier != id) {
            log::warn!(
                "{subject} has a new schema, so rows move to other partitions, and compaction keeps their old keys"
            );
        }
        Ok(self.registered.entry(asked).or_insert(Arc::new(Registered { id, of })).clone())
    }

    /// Replaces `key` and `value` with those of a change. The key is left empty if it has none.
    pub fn write(
        &mut self,
        codec: &Codec,
        envelope: &Envelope<'_>,
        key: &mut Vec<u8>,
        value: &mut Vec<u8>,
    ) -> Result<()> {
        codec.write_key(key, envelope, &self.options, &mut self.json)?;
        codec.write_value(value, envelope, &self.options, &self.fields, &mut self.json)
    }

    /// The key and the value of a message that is no row. Each kind has a topic of its own.
    pub fn transcode(&mut self, table: &TableName, op: Op, parts: &[Part<'_>; 2]) -> Result<[Vec<u8>; 2]> {
        let topic = (self.topic_of)(table, op);
        let mut message = [Vec::new(), Vec::new()];
        for ((part, out), is_key) in parts.iter().zip(&mut message).zip([true, false]) {
            let asked = (subject(&topic, is_key), part.name.to_owned());
            if !self.registered.contains_key(&asked) {
                let mut of = Type::of(&part.described(), "");
                let ours = of.fields_mut().iter_mut().filter(|field| field.member == "fields");
                ours.into_iter().try_for_each(|field| self.adjust(&mut field.of, std::iter::empty()))?;
                let id = self.registry.register(&asked.0, &of.to_json(&mut Default::default()))?;
                self.registered.insert(asked.clone(), Arc::new(Registered { id, of }));
            }
            let registered = &self.registered[&asked];
            registered.begin(out);
            registered
                .of
                .write_json(out, &part.json)
                .ok_or_else(|| Error::stop(format!("a {} has no Avro", part.name)))?;
        }
        Ok(message)
    }
}

fn subject(topic: &str, is_key: bool) -> String {
    format!("{topic}-{}", if is_key { "key" } else { "value" })
}
