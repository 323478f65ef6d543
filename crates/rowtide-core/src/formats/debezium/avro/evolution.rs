//! Fits a table's fields to those that the registry has, so that the new schema can read what the old one has written.

use super::types::{Field, Kind, Primitive, Type};
use serde_json::Value;

/// The branch of a union that is not null, and whether there is one that is.
fn without_null(of: &Value) -> (&Value, bool) {
    match of.as_array() {
        Some(branches) => (branches.iter().find(|branch| *branch != "null").unwrap_or(&Value::Null), true),
        None => (of, false),
    }
}

fn type_name(of: &Value) -> &str {
    of.as_str().or(of["type"].as_str()).unwrap_or_default()
}

fn field_of<'a>(record: &'a Value, name: &str) -> Option<&'a Value> {
    record["fields"].as_array()?.iter().find(|field| field["name"] == name)
}

/// The record of a row's columns in an envelope.
pub(super) fn row_in(envelope: &Value) -> Option<&Value> {
    Some(without_null(&field_of(envelope, "before")?["type"]).0)
}

/// What a type's values stand for: its logical type with any scale, or else its name.
fn meaning(name: &str, property: impl Fn(&str) -> Option<Value>) -> String {
    let logical = property("connect.name");
    let scale = property("scale").map(|scale| format!(" with the scale {scale}")).unwrap_or_default();
    format!("{}{scale}", logical.as_ref().and_then(Value::as_str).unwrap_or(name))
}

/// Names each field whose values now stand for something else. A registry sees only some of those.
pub(super) fn retyped(fields: &[Field], latest: &Value) -> Vec<String> {
    let change = |Field { name, of, .. }: &Field| {
        let Kind::Primitive(primitive) = of.kind else { return None };
        let earlier = without_null(&field_of(latest, name)?["type"]).0;
        let was = meaning(type_name(earlier), |property| earlier.get(property).cloned());
        let is = meaning(&primitive.name(), |property| of.properties.get(property).cloned());
        let is_wider = matches!((&*was, &*is), ("int", "long") | ("float", "double"));
        (was != is && !is_wider).then(|| format!("{name} was {was}, and is now {is}"))
    };
    fields.iter().filter_map(change).collect()
}

/// A new field needs a default, so one that has none becomes optional. An optional one stays so, a wide one stays wide,
/// and a default stays. Any other change is left for the registry to judge.
pub(super) fn follow(fields: &mut [Field], latest: &Value) {
    for Field { name, of, .. } in fields {
        let earlier = field_of(latest, name);
        let (earlier_type, was_optional) = earlier.map_or((&Value::Null, false), |field| without_null(&field["type"]));
        if let Kind::Primitive(primitive) = &mut of.kind {
            *primitive = match (*primitive, type_name(earlier_type)) {
                (ours, _) if of.properties.get("connect.name") != earlier_type.get("connect.name") => ours,
                (Primitive::Int, "long") => Primitive::Long,
                (Primitive::Float, "double") => Primitive::Double,
                (ours, _) => ours,
            };
            if *primitive == Primitive::Long {
                of.properties.remove("connect.type");
            }
            let kept =
                earlier.filter(|_| type_name(earlier_type) == primitive.name()).and_then(|field| field.get("default"));
            of.default = of.default.take().or(kept.cloned());
        }
        of.is_optional |= was_optional || (earlier.is_none() && of.default.is_none());
        of.default.take_if(|_| of.is_optional);
    }
}

/// Whether a key has the same bytes and the same meaning under `latest`. Its id is part of each key, so a new one would
/// send a row's changes to another partition, and hide its older ones from compaction.
pub(super) fn is_same_key(key: &Type, latest: &Value) -> bool {
    let theirs = latest["fields"].as_array().map_or(&[][..], Vec::as_slice);
    let is_same = |(ours, theirs): (&Field, &Value)| {
        let is_alike = |property: &&str| ours.of.properties.get(*property) == theirs["type"].get(property);
        theirs["name"] == *ours.name
            && !ours.of.is_optional
            && matches!(ours.of.kind, Kind::Primitive(primitive) if primitive.name() == type_name(&theirs["type"]))
            && ["connect.name", "scale"].iter().all(is_alike)
    };
    key.properties.get("connect.name") == latest.get("connect.name")
        && key.fields().len() == theirs.len()
        && key.fields().iter().zip(theirs).all(is_same)
}
