//! The indices behind a table's alias, and their mappings.
//!
//! A field's type cannot change, so a schema that needs another gets a new index. Once that has the rows, it
//! takes the alias over in one step.

use super::client::unless_missing;
use super::documents::field_name;
use super::forms::Form;
use super::{PhysicalLayout, Search};
use crate::store::cas::Layout;
use crate::store::names::{OWN_PREFIX, not_ours};
use crate::util::http::escaped;
use rowtide_core::guard::Migration;
use rowtide_core::{Column, ColumnType, Encoding, Error, Fault, PgClass, Result, Schema, Version};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use ureq::http::Method;

/// A longer keyword could pass Lucene's limit of 32,766 bytes.
const MAX_KEYWORD: u32 = 8191;
/// Room for MySQL's 4,096 columns, each with its keyword.
const MAX_FIELDS: u32 = 10_000;
/// Marks an index in which lists are arrays. In any other, the documents that are there have them as strings.
const SPLITS: &str = "rowtide_splits_lists";

/// Each index, with its aliases.
pub(super) type Aliases = BTreeMap<String, Map<String, Value>>;

pub(super) fn index_name(alias: &str, schema: &Schema) -> String {
    format!("{alias}-rowtide-{}-{}", schema.generation, schema.revision)
}

/// In place of that, where a template such as Elasticsearch's own `logs-*-*` keeps it for data streams.
fn spare_index_name(alias: &str, schema: &Schema) -> String {
    format!("{alias}-rowtide_{}_{}", schema.generation, schema.revision)
}

/// The alias and the schema's age that one of our indices was made for.
pub(super) fn parse_index_name(index: &str) -> Option<(&str, (Version, u32))> {
    let (alias, age) = index.rsplit_once("-rowtide")?;
    let (generation, revision) = age.strip_prefix(['-', '_'])?.split_once(['-', '_'])?;
    Some((alias, (Version::parse(generation)?, revision.parse().ok()?)))
}

/// Writes name this alias and insist on one, or they would make a deleted index anew.
pub(super) fn write_alias(index: &str) -> String {
    format!("{index}-write")
}

/// The alias's filter, which hides tombstones.
fn live_documents() -> Value {
    json!({"bool": {"must_not": {"term": {"_rowtide.deleted": true}}}})
}

/// The mapping for a column type. Its `meta` tells it from one of the user's, and from ours for another type.
/// `has_unsigned` says whether the server knows `unsigned_long`.
pub(super) fn mapping(kind: &ColumnType, has_unsigned: bool) -> Value {
    let (name, mut mapping) = match kind {
        ColumnType::Postgres(kind) => match kind.class {
            PgClass::Boolean => ("boolean".into(), json!({"type": "boolean"})),
            PgClass::Float(_) | PgClass::Numeric => {
                ("number".into(), json!({"type": "double", "ignore_malformed": true}))
            }
            PgClass::Timestamp | PgClass::TimestampTz => {
                let fractions = (1..=6).rev().map(|digits| format!("yyyy-MM-dd HH:mm:ss.{}[X]||", "S".repeat(digits)));
                let format =
                    fractions.collect::<String>() + "yyyy-MM-dd HH:mm:ss[X]||strict_date_optional_time||epoch_millis";
                ("timestamp".into(), json!({"type": "date", "format": format, "ignore_malformed": true}))
            }
            PgClass::Uuid | PgClass::TimeTz | PgClass::Interval => return mapping(&ColumnType::Uuid, has_unsigned),
            _ => return mapping(&kind.nearest, has_unsigned),
        },
        ColumnType::Int { bytes: 8, unsigned: true, .. } | ColumnType::Bit(64) => {
            let holder = if has_unsigned {
                json!({"type": "unsigned_long"})
            } else {
                json!({"type": "long", "ignore_malformed": true})
            };
            ("unsigned".to_owned(), holder)
        }
        ColumnType::Float | ColumnType::Double | ColumnType::Decimal { .. } => {
            ("double".into(), json!({"type": "double"}))
        }
        ColumnType::Date => ("date".into(), json!({"type": "date", "ignore_malformed": true})),
        ColumnType::DateTime(digits) | ColumnType::Timestamp(digits) => {
            let fraction = format!("yyyy-MM-dd HH:mm:ss.{}||", "S".repeat((*digits).into()));
            let format = format!(
                "{}yyyy-MM-dd HH:mm:ss||strict_date_optional_time||epoch_millis",
                if *digits > 0 { &fraction } else { "" }
            );
            (format!("datetime{digits}"), json!({"type": "date", "format": format, "ignore_malformed": true}))
        }
        ColumnType::Time(_) | ColumnType::Enum { .. } | ColumnType::Uuid | ColumnType::Inet4 | ColumnType::Inet6 => {
            ("keyword".into(), json!({"type": "keyword", "ignore_above": MAX_KEYWORD}))
        }
        _ => match kind.encoding() {
            Encoding::Number => ("long".into(), json!({"type": "long"})),
            Encoding::Bytes => ("binary".into(), json!({"type": "binary"})),
            Encoding::Text => (
                "text".into(),
                json!({"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}),
            ),
        },
    };
    mapping["meta"] = json!({"rowtide": name});
    mapping
}

/// The mapping for the fields of embedded rows that the user has not mapped in `held`. `None` if they map it as a whole.
fn embed_mapping(column: &Column, held: &Value, has_unsigned: bool) -> Option<Value> {
    let kind = Some(held["type"].as_str().unwrap_or("object")).filter(|kind| ["object", "nested"].contains(kind))?;
    let field = |field: &Column| {
        let held = &held["properties"][&field.name];
        let class = field.kind.as_postgres().map(|kind| kind.class);
        let mapping = match () {
            () if field.is_embed() => embed_mapping(field, held, has_unsigned)?,
            () if !held.is_null() && held["meta"]["rowtide"].is_null() => return None,
            // Its members may be of any type, and differ from row to row.
            () if field.kind == ColumnType::Json || matches!(class, Some(PgClass::Json | PgClass::Jsonb)) => {
                json!({"type": "object", "enabled": false})
            }
            () => mapping(&field.kind, has_unsigned),
        };
        Some((field.name.clone(), mapping))
    };
    let fields = Map::from_iter(column.traits.fields.iter().filter_map(field));
    (held["enabled"] != false).then(|| json!({"type": kind, "properties": fields}))
}

impl Search {
    /// The indices that match, with their aliases. `pattern` is escaped already.
    pub(super) fn aliases(&mut self, pattern: &str) -> Result<Aliases> {
        let path = format!("{pattern}/_alias?ignore_unavailable=true&expand_wildcards=open,closed");
        let found: BTreeMap<String, Value> = self.client.get(&path)?.unwrap_or_default();
        Ok(found
            .into_iter()
            .map(|(index, known)| (index, known["aliases"].as_object().cloned().unwrap_or_default()))
            .collect())
    }

    pub(super) fn create_index(&mut self, index: &str, body: &Value) -> Result<()> {
        match self.client.ask::<Value>(Method::PUT, &escaped(index), body) {
            Err(error) if error.cause.contains("resource_already_exists_exception") => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Whether the name belongs to an index of the user's, or of a sync that keeps its metadata elsewhere.
    fn is_taken(&mut self, alias: &str) -> Result<bool> {
        let behind: BTreeMap<String, Value> =
            self.client.get(&format!("{}/_mapping", escaped(alias)))?.unwrap_or_default();
        Ok(behind.iter().any(|(index, known)| {
            parse_index_name(index).is_none() || known["mappings"]["_meta"]["rowtide"] != self.records_index()
        }))
    }

    /// Finds the index for a schema: the one in `held` if its mapping can be extended, or else a new one.
    pub(super) fn place_rows(
        &mut self,
        held: Option<&Layout<PhysicalLayout>>,
        schema: &Schema,
    ) -> Result<PhysicalLayout> {
        let alias = self.alias_of(&schema.name);
        match held {
            Some(held) if schema.traits.rebuilds && Migration::between(&held.schema, schema).blanks() => {}
            Some(held) if let Some(physical) = self.extend(&held.physical.index, schema)? => return Ok(physical),
            None if self.is_taken(&alias)? => {
                return Err(not_ours(&schema.name, &alias));
            }
            _ => {}
        }
        let template = self.template_for(&alias)?;
        let mut index = index_name(&alias, schema);
        let mut body = json!({"settings": {}, "mappings": {}});
        for part in ["settings", "mappings"].into_iter().filter(|part| template[part].is_object()) {
            body[part] = template[part].clone();
        }
        body["mappings"]["_meta"]["rowtide"] = json!(self.records_index());
        body["mappings"]["_meta"][SPLITS] = json!(true);
        let limit = &mut body["settings"]["index"]["mapping"]["total_fields"]["limit"];
        *limit = if limit.is_null() { json!(MAX_FIELDS) } else { limit.take() };
        let mut create = |index: &str| {
            body["aliases"] = json!({write_alias(index): {}});
            self.create_index(index, &body)
        };
        let mut created = create(&index);
        if created.as_ref().is_err_and(|error| error.cause.contains("creates data streams only")) {
            index = spare_index_name(&alias, schema);
            created = create(&index);
        }
        created.map_err(|error| error.context(format!("cannot create the index {index}")))?;
        self.extend(&index, schema)?.ok_or_else(|| {
            Error::setup(format!("a template gives {alias} a field that rowtide had mapped for another type"))
                .fix("remove `meta` from the template's fields to make them your own, or remove those fields")
                .of_one_table()
        })
    }

    /// What the user's templates would give an index of this name. They never apply by themselves, as it is an alias.
    fn template_for(&mut self, alias: &str) -> Result<Value> {
        let simulated = self.client.ask::<Value>(
            Method::POST,
            &format!("_index_template/_simulate_index/{}", escaped(alias)),
            &Value::Null,
        );
        Ok(match simulated {
            Err(error) if error.fault == Fault::Retry => return Err(error),
            Err(error) if error.code == Some(403) => {
                log::info!(
                    "without the privilege manage_index_templates, only a template for {alias}-rowtide-* applies to {alias}"
                );
                Value::Null
            }
            simulated => simulated.unwrap_or_default()["template"].take(),
        })
    }

    /// Maps the columns that the index lacks. `None` if we have mapped one of them for another type.
    fn extend(&mut self, index: &str, schema: &Schema) -> Result<Option<PhysicalLayout>> {
        let path = format!("{}/_mapping", escaped(index));
        let lost = || Error::lost(format!("the target has lost its index {index}"));
        let held = self.client.get::<Value>(&path)?.ok_or_else(lost)?[index]["mappings"].take();
        let settings = self.client.get::<Value>(&format!("{}/_settings", escaped(index)))?.ok_or_else(lost)?;
        let settings = &settings[index]["settings"]["index"];
        // The server would make each document up from its indexed values, which are rounded.
        let is_derived = settings["derived_source"]["enabled"] == "true"
            || settings["mapping"]["source"]["mode"].as_str().is_some_and(|mode| !mode.eq_ignore_ascii_case("stored"));
        if held["_source"].is_object() || is_derived {
            return Err(Error::setup(format!("a template keeps {index} from storing whole documents"))
                .fix("remove `_source`, or a derived or synthetic source, from the template, and delete that index")
                .of_one_table());
        }
        let mut physical =
            PhysicalLayout { index: index.to_owned(), embedded: Default::default(), forms: Default::default() };
        let mut missing = Vec::new();
        for column in &schema.columns {
            let field = &held["properties"][field_name(&column.name)];
            let holds_objects =
                matches!(field["type"].as_str(), None | Some("object" | "nested" | "flattened" | "flat_object"));
            match &field["meta"]["rowtide"] {
                _ if column.is_embed() && holds_objects => {
                    physical.embedded.insert(column.name.clone());
                    missing.push(column);
                }
                _ if field.is_null() => missing.push(column),
                Value::Null if holds_objects => physical.embedded.extend([column.name.clone()]),
                Value::Null => {
                    let form = field["type"].as_str().and_then(|mapped| Form::of(&column.kind, mapped));
                    let form = form.filter(|form| !form.splits() || held["_meta"][SPLITS] == true);
                    physical.forms.extend(form.map(|form| (column.name.clone(), form)));
                }
                ours if *ours != mapping(&column.kind, true)["meta"]["rowtide"] => return Ok(None),
                _ => {}
            }
        }
        let mut add = |has_unsigned: bool| {
            let mut label = json!({"properties": {"version": {"type": "long"}, "schema": {"type": "keyword"}, "deleted": {"type": "boolean"},
                "exact": {"type": "object", "enabled": false}}});
            if schema.is_merged() {
                label["properties"]["source"] = json!({"type": "keyword"});
            }
            let fields = missing.iter().filter_map(|column| {
                let name = field_name(&column.name);
                let mapping = match column.is_embed() {
                    true => embed_mapping(column, &held["properties"][&name], has_unsigned)?,
                    false => mapping(&column.kind, has_unsigned),
                };
                Some((name, mapping))
            });
            let fields: Map<_, _> = fields.chain([(OWN_PREFIX.to_owned(), label)]).collect();
            self.client.ask::<Value>(Method::PUT, &path, &json!({"properties": fields}))
        };
        match add(true).or_else(|error| if error.cause.contains("[unsigned_long]") { add(false) } else { Err(error) }) {
            // Another process has mapped the same name meanwhile.
            Err(error) if error.cause.contains("cannot be changed") || error.cause.contains("conflicts with") => {
                Ok(None)
            }
            outcome => {
                outcome.map(|_| Some(physical)).map_err(|error| error.context(format!("cannot map the index {index}")))
            }
        }
    }

    /// Gives the index the table's alias, and those that the user gave the `older` ones, which are deleted.
    pub(super) fn publish(&mut self, alias: &str, index: &str, older: &Aliases) -> Result<()> {
        let add = |name: &str, mut options: Value| {
            options["index"] = json!(index);
            options["alias"] = json!(name);
            json!({"add": options})
        };
        let mut actions = Vec::new();
        for (old, aliases) in older {
            let theirs = aliases.iter().filter(|(name, _)| **name != write_alias(old) && *name != alias);
            actions.extend(theirs.map(|(name, options)| add(name, options.clone())));
            actions.push(json!({"remove_index": {"index": old}}));
        }
        actions.push(add(alias, json!({"filter": live_documents()})));
        let published =
            unless_missing(self.client.ask::<Value>(Method::POST, "_aliases", &json!({"actions": actions})))?;
        published.map(drop).ok_or_else(|| Error::retry(format!("another process has moved the alias {alias}")))
    }
}
