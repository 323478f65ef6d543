//! Writes Avro's binary encoding, of values as Debezium's JSON has them.

use super::types::{Kind, Primitive, Type};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::Value;

#[inline]
pub(super) fn write_long(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// A string is written so too.
#[inline]
pub(super) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// For a union of null and another type, in that order.
#[inline]
pub(super) fn write_optional<T>(out: &mut Vec<u8>, value: Option<T>, write: impl FnOnce(&mut Vec<u8>, T)) {
    write_long(out, value.is_some().into());
    value.into_iter().zip([write]).for_each(|(value, write)| write(out, value));
}

impl Primitive {
    /// `None` if the JSON is no value of this type.
    #[inline]
    fn write(self, out: &mut Vec<u8>, json: &[u8]) -> Option<()> {
        let bare = json.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(json);
        let text = || str::from_utf8(bare).ok();
        match self {
            Self::Boolean => out.push((bare == b"true").into()),
            Self::Int => write_long(out, text()?.parse::<i32>().ok()?.into()),
            Self::Long => write_long(out, text()?.parse().ok()?),
            Self::Float => out.extend(text()?.parse::<f32>().ok()?.to_le_bytes()),
            Self::Double => out.extend(text()?.parse::<f64>().ok()?.to_le_bytes()),
            Self::Bytes => write_bytes(out, &BASE64.decode(bare).ok()?),
            Self::String if bare.contains(&b'\\') => {
                write_bytes(out, serde_json::from_slice::<String>(json).ok()?.as_bytes())
            }
            Self::String => write_bytes(out, bare),
        }
        Some(())
    }
}

impl Type {
    /// Says which branch follows, if there are two.
    #[inline]
    pub fn write_branch(&self, out: &mut Vec<u8>, is_null: bool) {
        if self.is_optional {
            write_long(out, (is_null == self.default.is_some()).into());
        }
    }

    /// `None` if the JSON is no value of this type.
    #[inline]
    pub fn write_json(&self, out: &mut Vec<u8>, json: &[u8]) -> Option<()> {
        match &self.kind {
            Kind::Primitive(primitive) if json != b"null" => {
                self.write_branch(out, false);
                primitive.write(out, json)
            }
            _ => self.write_value(out, &serde_json::from_slice(json).ok()?),
        }
    }

    fn write_value(&self, out: &mut Vec<u8>, value: &Value) -> Option<()> {
        self.write_branch(out, value.is_null());
        match (&self.kind, value) {
            (_, Value::Null) => return self.is_optional.then_some(()),
            (Kind::Primitive(primitive), _) => return primitive.write(out, value.to_string().as_bytes()),
            (Kind::Record { fields, .. }, _) => {
                return fields.iter().try_for_each(|field| field.of.write_value(out, &value[&field.member]));
            }
            (Kind::Array(items), Value::Array(values)) if !values.is_empty() => {
                write_long(out, values.len() as i64);
                values.iter().try_for_each(|value| items.write_value(out, value))?;
            }
            // No map of Debezium's has entries here.
            (Kind::Array(_) | Kind::Map(_), _) => {}
        }
        out.push(0);
        Some(())
    }

    /// What stands for a value that the log has left out: null, or else zero.
    pub fn write_filler(&self, out: &mut Vec<u8>) {
        match &self.kind {
            _ if self.is_optional => self.write_branch(out, true),
            Kind::Primitive(Primitive::Float) => out.extend([0; 4]),
            Kind::Primitive(Primitive::Double) => out.extend([0; 8]),
            // A decimal has at least one byte.
            Kind::Primitive(Primitive::Bytes) if self.properties.contains_key("scale") => write_bytes(out, &[0]),
            Kind::Record { fields, .. } => fields.iter().for_each(|field| field.of.write_filler(out)),
            _ => out.push(0),
        }
    }

    /// The JSON as the default of a field. Only a primitive gets one.
    pub fn default_of(&self, json: &[u8]) -> Option<Value> {
        match (&self.kind, serde_json::from_slice(json).ok()?) {
            (Kind::Primitive(Primitive::Bytes), Value::String(text)) => {
                Some(String::from_iter(BASE64.decode(text).ok()?.into_iter().map(char::from)).into())
            }
            (Kind::Primitive(Primitive::String), value @ Value::String(_)) => Some(value),
            (Kind::Primitive(primitive), value @ (Value::Number(_) | Value::Bool(_))) => {
                primitive.write(&mut Vec::new(), json).map(|()| value)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longs_are_written_as_in_the_specification() {
        let mut out = Vec::new();
        [0, -1, 1, -64, 64, i64::MIN].into_iter().for_each(|number| write_long(&mut out, number));
        assert_eq!(hex::encode(out), "0001027f8001ffffffffffffffffff01");
    }
}
