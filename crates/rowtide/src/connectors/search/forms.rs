//! Values in the form that a user's mapping asks for.
//!
//! A form may lose part of a value, as a 2 that is `true` does. So the document also has it in `_rowtide.exact`.

use rowtide_core::message::{write_cell, write_json_string};
use rowtide_core::{Cell, ColumnType, PgClass, array_elements};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

/// A field of one of these types takes each element of an array as a term.
const TERM_TYPES: [&str; 9] = ["keyword", "long", "integer", "short", "byte", "double", "float", "date", "ip"];

/// It is stored in the table's metadata, so its variants keep their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Form {
    /// An array of a SET's labels.
    Labels,
    /// A JSON array of plain values, as an array. Other JSON stays a string.
    JsonElements,
    /// The elements of an array of PostgreSQL.
    Elements,
    /// Whether a number is not zero.
    Boolean,
    /// A point's x as its longitude, and its y as its latitude.
    Point,
}

impl Form {
    /// That of a column of this type in a field of the type `mapped`. `None` if it is written as in a message.
    pub fn of(kind: &ColumnType, mapped: &str) -> Option<Self> {
        let takes_terms = TERM_TYPES.contains(&mapped);
        Some(match kind {
            ColumnType::Set { .. } if takes_terms => Self::Labels,
            ColumnType::Json if takes_terms => Self::JsonElements,
            ColumnType::Int { .. } | ColumnType::Bit(1) if mapped == "boolean" => Self::Boolean,
            ColumnType::Geometry(_) if mapped == "geo_point" => Self::Point,
            ColumnType::Postgres(kind) => match kind.class {
                PgClass::Json | PgClass::Jsonb if takes_terms => Self::JsonElements,
                PgClass::Array if takes_terms => Self::Elements,
                PgClass::Int(_) if mapped == "boolean" => Self::Boolean,
                _ if kind.name() == "point" && mapped == "geo_point" => Self::Point,
                _ => return None,
            },
            _ => return None,
        })
    }

    /// Whether it makes an array of what the field could also hold as one string.
    pub fn splits(self) -> bool {
        matches!(self, Self::Labels | Self::JsonElements | Self::Elements)
    }

    /// A value that has no such form is written as in a message, for the server to take or reject.
    pub fn write(self, out: &mut Vec<u8>, cell: Cell<'_>) {
        match (self, cell.as_plain()) {
            (Self::Labels, Cell::Text(labels)) => {
                let labels = labels.split(|byte| *byte == b',').filter(|_| !labels.is_empty());
                write_array(out, labels, write_json_string);
            }
            (Self::JsonElements, Cell::Text(json)) if let Some(elements) = plain_elements(json) => {
                write_array(out, elements, |out, element| out.extend(element.get().bytes()));
            }
            (Self::Elements, Cell::Text(text)) if let Some(elements) = array_elements(text) => {
                write_array(out, elements, |out, element| {
                    write_cell(out, element.as_deref().map_or(Cell::Null, Cell::Text))
                });
            }
            (Self::Boolean, Cell::Number(digits)) => out.extend(if digits == b"0" { "false" } else { "true" }.bytes()),
            (Self::Point, cell) if let Some([x, y]) = point(cell) => {
                out.extend(json!({"lon": x, "lat": y}).to_string().bytes());
            }
            (_, cell) => write_cell(out, cell),
        }
    }
}

fn write_array<T>(out: &mut Vec<u8>, elements: impl IntoIterator<Item = T>, write: impl Fn(&mut Vec<u8>, T)) {
    out.push(b'[');
    for (place, element) in elements.into_iter().enumerate() {
        out.extend((place > 0).then_some(b','));
        write(out, element);
    }
    out.push(b']');
}

fn plain_elements(json: &[u8]) -> Option<Vec<&RawValue>> {
    let elements: Vec<&RawValue> = serde_json::from_slice(json).ok()?;
    elements.iter().all(|element| !element.get().starts_with(['[', '{'])).then_some(elements)
}

/// MySQL's is an SRID and WKB, in which the longitude is always first. PostgreSQL's is `(x,y)`.
fn point(cell: Cell<'_>) -> Option<[f64; 2]> {
    match cell {
        Cell::Bytes([_, _, _, _, 1, 1, 0, 0, 0, numbers @ ..]) => match numbers.as_chunks() {
            ([x, y], []) => Some([*x, *y].map(f64::from_le_bytes)),
            _ => None,
        },
        Cell::Text(text) => {
            let (x, y) = str::from_utf8(text).ok()?.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
            Some([x.parse().ok()?, y.parse().ok()?])
        }
        _ => None,
    }
}
