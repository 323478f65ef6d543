//! Rows as documents, and keys as their ids.

use super::PhysicalLayout;
use super::client::Hit;
use super::forms::Form;
use crate::store::cas::Layout;
use crate::store::names::OWN_PREFIX;
use rowtide_core::message::{read_cell, write_cell, write_json_string};
use rowtide_core::{Cell, Column, Key, Row, RowWriter, Schema, Version};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use std::collections::HashMap;

const MAX_ID_BYTES: usize = 512;
/// Begins the id of a key that cannot be its own id.
const SPELT_OUT: &str = "rowtide:hex:";
/// Begins the id of a key that is too long to be spelt out.
pub(super) const HASHED: &str = "rowtide:sha256:";
/// The servers keep these for themselves.
const METADATA: [&str; 22] = [
    "_id",
    "_index",
    "_type",
    "_source",
    "_version",
    "_routing",
    "_seq_no",
    "_primary_term",
    "_ignored",
    "_field_names",
    "_nested_path",
    "_doc_count",
    "_tier",
    "_size",
    "_feature",
    "_data_stream_timestamp",
    "_tsid",
    "_ts_routing_hash",
    "_ignored_source",
    "_index_mode",
    "_inference_fields",
    OWN_PREFIX,
];

/// A column's field. Dots are escaped, as they would make an object, and so are the servers' own names.
pub(super) fn field_name(column: &str) -> String {
    let name = column.replace('%', "%25").replace('.', "%2E");
    if METADATA.contains(&name.as_str()) { name.replacen('_', "%5F", 1) } else { name }
}

/// A document's id: the key's text, or a JSON array for several columns. No two keys share one.
pub(super) fn id_of(key: &Key) -> String {
    let mut json = Vec::new();
    let plain = match (key.cells().cell(0), key.cells().count()) {
        _ if key.cells().any(|cell| matches!(cell, Cell::Inexact { .. })) => &[],
        (Cell::Number(text) | Cell::Text(text), 1) => text,
        (cell, 1) => {
            write_cell(&mut json, cell);
            &json[1..json.len() - 1]
        }
        _ => {
            for (place, cell) in key.cells().enumerate() {
                json.push(if place == 0 { b'[' } else { b',' });
                write_cell(&mut json, cell);
            }
            json.push(b']');
            &json
        }
    };
    if (1..=MAX_ID_BYTES).contains(&plain.len()) && !plain.starts_with(b"rowtide:") {
        return String::from_utf8_lossy(plain).into_owned();
    }
    Some(format!("{SPELT_OUT}{}", hex::encode(&key.0)))
        .filter(|id| id.len() <= MAX_ID_BYTES)
        .unwrap_or_else(|| format!("{HASHED}{}", hex::encode(Sha256::digest(&key.0))))
}

/// The key, if the id holds it in packed form.
pub(super) fn spelt_out_key(id: &str) -> Option<Key> {
    hex::decode(id.strip_prefix(SPELT_OUT)?).ok().map(Key)
}

/// The generation and revision, as each document names the schema that it was written under.
pub(super) fn age_label(schema: &Schema) -> String {
    format!("{}.{}", schema.generation, schema.revision)
}

/// The field `_rowtide`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Label {
    pub schema: String,
    pub deleted: bool,
    pub source: Option<String>,
    /// The values of the fields that have a [`Form`], as in a message.
    exact: HashMap<String, Box<RawValue>>,
}

impl Hit {
    pub fn label(&self) -> Label {
        self.fields.get(OWN_PREFIX).and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
    }

    /// Packs the fields of these columns. One that is no value of its column's type reads as absent.
    pub fn row<'a>(&self, columns: impl Iterator<Item = &'a Column>, physical: &PhysicalLayout) -> Vec<u8> {
        let mut row = Vec::new();
        let exact = if physical.forms.is_empty() { HashMap::new() } else { self.label().exact };
        for column in columns {
            let field = field_name(&column.name);
            let json = self.fields.get(&field).map_or("null", |json| json.get());
            let start = row.len();
            if json != "null" && physical.embedded.contains(&column.name) {
                row.push_cell(Cell::Text(json.as_bytes()));
                continue;
            }
            let is_read = match (physical.forms.get(&column.name), exact.get(&field)) {
                (Some(form), Some(exact)) => {
                    read_cell(&mut row, exact.get(), &column.kind).is_some()
                        && shows(json, *form, Row(&row[start..]).cell(0))
                }
                _ => read_cell(&mut row, json, &column.kind).is_some(),
            };
            if !is_read {
                row.truncate(start);
                row.push_cell(Cell::Absent);
            }
        }
        row
    }
}

/// Whether the field has this value, in its form.
fn shows(field: &str, form: Form, cell: Cell<'_>) -> bool {
    let mut wanted = Vec::new();
    form.write(&mut wanted, cell);
    field.as_bytes() == wanted
        || serde_json::from_str::<Value>(field).is_ok_and(|field| serde_json::from_slice(&wanted).ok() == Some(field))
}

struct Field {
    /// `,"name":`
    name: Vec<u8>,
    /// Whether it holds JSON as it is.
    is_embedded: bool,
    form: Option<Form>,
}

/// Writes the lines of a bulk request for one layout.
pub(super) struct Template {
    fields: Vec<Field>,
    has_forms: bool,
    /// The part of a row's `_rowtide` that names its schema.
    label: String,
}

impl Template {
    pub fn new(Layout { schema, physical }: &Layout<PhysicalLayout>) -> Self {
        let field = |column: &Column| Field {
            name: format!(",{}:", serde_json::json!(field_name(&column.name))).into_bytes(),
            is_embedded: physical.embedded.contains(&column.name),
            form: physical.forms.get(&column.name).copied(),
        };
        Self {
            fields: schema.columns.iter().map(field).collect(),
            has_forms: !physical.forms.is_empty(),
            label: format!(r#","schema":"{}""#, age_label(schema)),
        }
    }

    /// A delete is a document too, since the server forgets the version of one that is gone.
    pub fn write_index(&self, out: &mut Vec<u8>, id: &str, version: Version, source: Option<&str>, row: Option<&[u8]>) {
        write_action(out, "index", id, version);
        out.extend_from_slice(br#"{"_rowtide":{"version":"#);
        out.extend_from_slice(itoa::Buffer::new().format(version.0).as_bytes());
        out.extend_from_slice(if row.is_some() { self.label.as_bytes() } else { br#","deleted":true"# });
        if let Some(source) = source {
            out.extend_from_slice(br#","source":"#);
            write_json_string(out, source.as_bytes());
        }
        let cells = || Row(row.unwrap_or_default()).zip(&self.fields);
        if self.has_forms && row.is_some() {
            out.extend_from_slice(br#","exact":{"#);
            for (place, (cell, field)) in cells().filter(|(_, field)| field.form.is_some()).enumerate() {
                out.extend_from_slice(&field.name[usize::from(place == 0)..]);
                write_cell(out, cell);
            }
            out.push(b'}');
        }
        out.push(b'}');
        for (cell, Field { name, is_embedded, form }) in cells() {
            out.extend_from_slice(name);
            match cell.as_plain() {
                // Any other text would break out of its document, and a line break would end it.
                Cell::Text(json) if *is_embedded && serde_json::from_slice::<IgnoredAny>(json).is_ok() => {
                    out.extend(json.iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }));
                }
                cell if let Some(form) = form => form.write(out, cell),
                cell => write_cell(out, cell),
            }
        }
        out.extend_from_slice(b"}\n");
    }
}

/// An equal version must win, so that a row can be written again under a newer schema.
pub(super) fn write_action(out: &mut Vec<u8>, action: &str, id: &str, version: Version) {
    out.extend(["{\"", action, "\":{\"_id\":"].iter().flat_map(|text| text.bytes()));
    write_json_string(out, id.as_bytes());
    out.extend_from_slice(br#","version_type":"external_gte","version":"#);
    out.extend_from_slice(itoa::Buffer::new().format(version.0).as_bytes());
    out.extend_from_slice(b"}}\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_plain_where_they_can_be_and_never_shared() {
        let id = |cells: &[Cell<'_>]| id_of(&cells.iter().copied().collect());
        assert_eq!(id(&[Cell::Number(b"-7")]), "-7");
        assert_eq!(id(&[Cell::Text("é \"".as_bytes())]), "é \"");
        assert_eq!(id(&[Cell::Bytes(b"\0\x01")]), "AAE=");
        assert_eq!(id(&[Cell::Number(b"1"), Cell::Text(b"a,b")]), r#"[1,"a,b"]"#);
        let empty = id(&[Cell::Text(b"")]);
        assert_eq!(spelt_out_key(&empty), Some(Key::from_iter([Cell::Text(b"")])));
        assert_ne!(id(&[Cell::Text(empty.as_bytes())]), empty);
        assert!(id(&[Cell::Text(&[b'x'; 513])]).starts_with(HASHED));
    }
}
