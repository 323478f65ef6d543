//! Converts a schema to and from the compact JSON of a message's `schema`. SQL targets store the same text.

use super::value::{read_cell, write_cell, write_json_string};
use crate::{
    Column, ColumnTraits, ColumnType, Error, Index, Key, KeyPart, Result, Schema, TableName, TableTraits, Version,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::collections::{BTreeMap, BTreeSet};

/// The most columns that a message may name. MySQL has the same limit for a table.
const MAX_COLUMNS: usize = 4096;

#[derive(Deserialize)]
struct WireSchema<'a> {
    generation: String,
    revision: u32,
    key: Vec<WirePart>,
    #[serde(borrow)]
    columns: Vec<WireColumn<'a>>,
    #[serde(default)]
    indexes: Vec<Vec<WirePart>>,
    #[serde(default)]
    index_names: Vec<String>,
    #[serde(default)]
    fulltext: BTreeMap<String, Vec<WirePart>>,
    #[serde(default)]
    renamed: BTreeMap<String, BTreeSet<String>>,
    #[serde(default)]
    recased: bool,
    #[serde(default)]
    rebuilds: bool,
    #[serde(default)]
    qualified: bool,
    #[serde(default)]
    shard: Option<String>,
    #[serde(default)]
    embeds: BTreeMap<String, Vec<WireField>>,
}

/// A column of embedded rows: its name, its type, and what it embeds in turn.
#[derive(Serialize, Deserialize)]
struct WireField(String, ColumnType, #[serde(default, skip_serializing_if = "Vec::is_empty")] Vec<WireField>);

impl WireField {
    fn all_of(column: &Column) -> Vec<Self> {
        column
            .traits
            .fields
            .iter()
            .map(|field| Self(field.name.clone(), field.kind.clone(), Self::all_of(field)))
            .collect()
    }

    fn column(&self) -> Column {
        let traits = ColumnTraits { fields: self.2.iter().map(Self::column).collect(), ..ColumnTraits::default() };
        Column { id: 0, name: self.0.clone(), kind: self.1.clone(), fill: None, traits }
    }
}

#[derive(Deserialize)]
struct WireColumn<'a>(u32, String, ColumnType, #[serde(default, borrow)] Option<&'a RawValue>);

#[derive(Deserialize)]
#[serde(untagged)]
enum WirePart {
    Whole(String),
    Prefix(String, u32),
}

fn write_list<T>(out: &mut Vec<u8>, items: &[T], mut write: impl FnMut(&mut Vec<u8>, &T)) {
    out.push(b'[');
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}

/// The schema as one line of JSON. The table's name is left out, and so are most traits.
pub fn schema_to_json(schema: &Schema, with_indexes: bool) -> String {
    let write_parts = |out: &mut Vec<u8>, parts: &Vec<KeyPart>| {
        write_list(out, parts, |out, part| {
            let name = &schema.columns[part.column].name;
            let json = part.prefix.map_or(serde_json::json!(name), |length| serde_json::json!([name, length]));
            out.extend_from_slice(json.to_string().as_bytes());
        });
    };
    let mut out =
        format!(r#"{{"generation":"{}","revision":{},"key":"#, schema.generation, schema.revision).into_bytes();
    write_parts(&mut out, &schema.key);
    out.extend_from_slice(b",\"columns\":");
    write_list(&mut out, &schema.columns, |out, column| {
        out.extend_from_slice(format!("[{},", column.id).as_bytes());
        write_json_string(out, column.name.as_bytes());
        out.push(b',');
        write_json_string(out, column.kind.to_string().as_bytes());
        if column.fill.is_some() {
            out.push(b',');
            write_cell(out, column.fill_cell());
        }
        out.push(b']');
    });
    let renamed = schema.columns.iter().filter(|column| !column.traits.former_names.is_empty());
    let renamed: BTreeMap<_, _> = renamed.map(|column| (&column.name, &column.traits.former_names)).collect();
    if !renamed.is_empty() {
        out.extend_from_slice(format!(",\"renamed\":{}", serde_json::json!(renamed)).as_bytes());
    }
    if schema.traits.recased {
        out.extend_from_slice(b",\"recased\":true");
    }
    if schema.traits.rebuilds {
        out.extend_from_slice(b",\"rebuilds\":true");
    }
    if schema.traits.qualified {
        out.extend_from_slice(b",\"qualified\":true");
    }
    if let Some(source) = &schema.source {
        out.extend_from_slice(b",\"shard\":");
        write_json_string(&mut out, source.as_bytes());
    }
    let embeds = schema.columns.iter().filter(|column| column.is_embed());
    let embeds: BTreeMap<_, _> = embeds.map(|column| (&column.name, WireField::all_of(column))).collect();
    if !embeds.is_empty() {
        out.extend_from_slice(format!(",\"embeds\":{}", serde_json::json!(embeds)).as_bytes());
    }
    if with_indexes {
        out.extend_from_slice(b",\"indexes\":");
        let (fulltext, plain): (Vec<_>, Vec<_>) = schema.indexes.iter().partition(|index| index.is_fulltext);
        write_list(&mut out, &plain, |out, index| write_parts(out, &index.parts));
        if plain.iter().any(|index| !index.name.is_empty()) {
            out.extend_from_slice(b",\"index_names\":");
            write_list(&mut out, &plain, |out, index| write_json_string(out, index.name.as_bytes()));
        }
        let names = |index: &Index| Vec::from_iter(index.parts.iter().map(|part| &schema.columns[part.column].name));
        let fulltext: BTreeMap<_, _> = fulltext.into_iter().map(|index| (&index.name, names(index))).collect();
        if !fulltext.is_empty() {
            out.extend_from_slice(format!(",\"fulltext\":{}", serde_json::json!(fulltext)).as_bytes());
        }
    }
    out.push(b'}');
    String::from_utf8_lossy(&out).into_owned()
}

/// Reads what [`schema_to_json`] writes, as the schema of the table `name`. Fails if the JSON is malformed, or if
/// [`Schema::validate`] refuses the result.
pub fn schema_from_json(name: TableName, json: &str) -> Result<Schema> {
    let invalid = |why: String| Error::stop(format!("its schema is not valid: {why}"));
    let wire: WireSchema<'_> = serde_json::from_str(json).map_err(|error| invalid(error.to_string()))?;
    if wire.columns.len().max(wire.key.len()).max(wire.indexes.iter().chain(wire.fulltext.values()).map(Vec::len).sum())
        > MAX_COLUMNS
    {
        return Err(invalid(format!("it names more than {MAX_COLUMNS} columns")));
    }
    if wire.key.is_empty() {
        return Err(invalid("it has no key".into()));
    }
    let column = |WireColumn(id, name, kind, fill): WireColumn<'_>| {
        let read_fill = |json: &RawValue| {
            let mut cell = Vec::new();
            read_cell(&mut cell, json.get(), &kind).map(|()| Key(cell))
        };
        let fill = fill.map(|json| read_fill(json).ok_or_else(|| invalid(format!("the fill of {name} is no {kind}"))));
        let traits = ColumnTraits {
            former_names: wire.renamed.get(&name).cloned().unwrap_or_default(),
            fields: wire.embeds.get(&name).into_iter().flatten().map(WireField::column).collect(),
            ..ColumnTraits::default()
        };
        Ok(Column { id, fill: fill.transpose()?, name, kind, traits })
    };
    let mut columns = wire.columns.into_iter().map(column).collect::<Result<Vec<_>>>()?;
    // Thousands of schemas may be kept.
    columns.shrink_to_fit();
    let part = |part: WirePart| {
        let (name, prefix) = match part {
            WirePart::Whole(name) => (name, None),
            WirePart::Prefix(name, length) => (name, Some(length)),
        };
        let column = columns.iter().position(|column| column.name == name);
        Ok(KeyPart { column: column.ok_or_else(|| invalid(format!("it has no column {name}")))?, prefix })
    };
    let parts = |parts: Vec<WirePart>| parts.into_iter().map(part).collect::<Result<Vec<_>>>();
    let names = wire.index_names.into_iter().chain(std::iter::repeat_with(String::new));
    let plain = names.zip(wire.indexes).map(|named| (named, false));
    let indexes = plain.chain(wire.fulltext.into_iter().map(|named| (named, true)));
    let indexes = indexes.map(|((name, wire), is_fulltext)| Ok(Index { name, parts: parts(wire)?, is_fulltext }));
    let mut schema = Schema {
        name,
        source: wire.shard,
        generation: Version::parse(&wire.generation).ok_or_else(|| invalid("its generation is no version".into()))?,
        revision: wire.revision,
        key: parts(wire.key)?,
        indexes: indexes.collect::<Result<_>>()?,
        columns,
        traits: TableTraits {
            recased: wire.recased,
            rebuilds: wire.rebuilds,
            qualified: wire.qualified,
            ..TableTraits::default()
        },
    };
    schema.key.iter().for_each(|part| schema.columns[part.column].traits.required = true);
    if schema.source.is_some() && !schema.is_merged() {
        return Err(invalid("it is a shard's, and its key does not begin with _source".into()));
    }
    schema.validate().map_err(|error| invalid(error.cause))?;
    Ok(schema)
}
