//! Avro's types, made from Kafka Connect's schemas the way its converters make them.

use serde_json::{Map, Value, json};
use std::collections::HashSet;

/// How a name becomes one that Avro allows. This is Debezium's `field.name.adjustment.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AvroNames {
    /// Each other character becomes `_`, and a digit at the start gets one before it.
    Underscores,
    /// Each becomes `_uXXXX`, and so does `_`. No two names become one.
    Unicode,
}

impl AvroNames {
    pub(super) fn adjust(self, name: &str) -> String {
        let mut out = String::new();
        for (place, unit) in name.encode_utf16().enumerate() {
            let character = char::from_u32(unit.into()).filter(char::is_ascii_alphanumeric);
            match (character, self) {
                (Some(plain), _) if place > 0 || !plain.is_ascii_digit() => out.push(plain),
                (_, Self::Unicode) => out += &format!("_u{unit:04x}"),
                (digit, Self::Underscores) => out.extend(['_'].into_iter().chain(digit)),
            }
        }
        out
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Primitive(Primitive),
    Array(Box<Type>),
    Map(Box<Type>),
    Record { name: String, fields: Vec<Field> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
}

impl Primitive {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Type {
    pub kind: Kind,
    pub is_optional: bool,
    /// As Avro spells it. One that is optional and has none has null.
    pub default: Option<Value>,
    /// What says more about it, such as `connect.name`.
    pub properties: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Field {
    /// Its name in Debezium's JSON.
    pub member: String,
    pub name: String,
    pub of: Type,
}

impl Type {
    /// `unnamed` names a record that has no name in `described`.
    pub fn of(described: &Value, unnamed: &str) -> Self {
        let mut properties = Map::new();
        for member in ["name", "version", "doc", "parameters", "default"] {
            properties.extend(described.get(member).map(|value| (format!("connect.{member}"), value.clone())));
        }
        let kind = match described["type"].as_str().unwrap_or_default() {
            "struct" => {
                let name = described["name"].as_str().unwrap_or(unnamed);
                let field = |field: &Value| {
                    let member = field["field"].as_str().unwrap_or_default().to_owned();
                    Field { of: Self::of(field, &record_name(&member)), name: member.clone(), member }
                };
                Kind::Record {
                    name: name.into(),
                    fields: described["fields"].as_array().into_iter().flatten().map(field).collect(),
                }
            }
            "array" => Kind::Array(Box::new(Self::of(&described["items"], unnamed))),
            "map" => Kind::Map(Box::new(Self::of(&described["values"], unnamed))),
            "boolean" => Kind::Primitive(Primitive::Boolean),
            "int16" | "int32" => Kind::Primitive(Primitive::Int),
            "int64" => Kind::Primitive(Primitive::Long),
            "float" => Kind::Primitive(Primitive::Float),
            "double" => Kind::Primitive(Primitive::Double),
            "bytes" => Kind::Primitive(Primitive::Bytes),
            _ => Kind::Primitive(Primitive::String),
        };
        properties.extend((described["type"] == "int16").then(|| ("connect.type".into(), "int16".into())));
        if described["name"] == "org.apache.kafka.connect.data.Decimal" {
            let number = |name: &str| described["parameters"][name].as_str().and_then(|text| text.parse::<u32>().ok());
            properties.insert("logicalType".into(), "decimal".into());
            properties.insert("scale".into(), number("scale").into());
            // PostgreSQL allows a scale above the precision, and Avro does not.
            let precision = number("connect.decimal.precision").or(Some(64)).max(number("scale"));
            properties.insert("precision".into(), precision.into());
        }
        Self {
            kind,
            is_optional: described["optional"] == true,
            default: described.get("default").cloned(),
            properties,
        }
    }

    pub fn fields(&self) -> &[Field] {
        if let Kind::Record { fields, .. } = &self.kind { fields } else { &[] }
    }

    pub fn fields_mut(&mut self) -> &mut [Field] {
        if let Kind::Record { fields, .. } = &mut self.kind { fields } else { &mut [] }
    }

    /// Gives a record a name that Avro allows.
    pub fn adjust_names(&mut self, names: AvroNames) {
        if let Kind::Record { name, .. } = &mut self.kind {
            *name = Vec::from_iter(name.split('.').map(|part| names.adjust(part))).join(".");
            self.properties.insert("connect.name".into(), name.as_str().into());
        }
    }

    /// The schema. A record is spelt out once, and then named: `defined` has those that were.
    pub fn to_json(&self, defined: &mut HashSet<String>) -> Value {
        let mut json = match &self.kind {
            Kind::Primitive(primitive) if self.properties.is_empty() => json!(primitive.name()),
            Kind::Primitive(primitive) => json!({"type": primitive.name()}),
            Kind::Array(items) => json!({"type": "array", "items": items.to_json(defined)}),
            Kind::Map(values) => json!({"type": "map", "values": values.to_json(defined)}),
            Kind::Record { name, .. } if !defined.insert(name.clone()) => json!(name),
            Kind::Record { name, fields } => {
                let (namespace, name) = name.rsplit_once('.').unwrap_or(("", name));
                let fields = Value::from_iter(fields.iter().map(|field| field.to_json(defined)));
                json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
            }
        };
        json.as_object_mut().into_iter().for_each(|members| members.extend(self.properties.clone()));
        match (self.is_optional, &self.default) {
            (false, _) => json,
            (true, None) => json!(["null", json]),
            // A default must be of the first branch.
            (true, Some(_)) => json!([json, "null"]),
        }
    }
}

impl Field {
    fn to_json(&self, defined: &mut HashSet<String>) -> Value {
        let mut json = json!({"name": self.name, "type": self.of.to_json(defined)});
        if self.of.is_optional || self.of.default.is_some() {
            json["default"] = self.of.default.clone().unwrap_or_default();
        }
        json
    }
}

/// Debezium's name for the record under this member, where its JSON does without one.
fn record_name(member: &str) -> String {
    match member {
        "tableChanges" => "io.debezium.connector.schema.Change".into(),
        "table" => "io.debezium.connector.schema.Table".into(),
        "columns" => "io.debezium.connector.schema.Column".into(),
        _ => "rowtide.Fields".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_adjusted_as_debezium_does_it() {
        let names = ["1st", "my col", "名", "a_b"];
        assert_eq!(names.map(|name| AvroNames::Underscores.adjust(name)), ["_1st", "my_col", "_", "a_b"]);
        assert_eq!(
            names.map(|name| AvroNames::Unicode.adjust(name)),
            ["_u0031st", "my_u0020col", "_u540d", "a_u005fb"]
        );
    }
}
