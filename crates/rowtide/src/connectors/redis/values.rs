//! A row as the JSON object that its key holds.

use rowtide_core::message::{read_cell, write_cell};
use rowtide_core::{Cell, Column, Row, RowWriter, Schema};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use std::collections::HashMap;

/// Writes the rows of one schema.
pub(super) struct Template {
    /// `,"name":` for each column, and whether it holds embedded rows.
    members: Vec<(Vec<u8>, bool)>,
}

impl Template {
    pub fn new(schema: &Schema) -> Self {
        let member =
            |column: &Column| (format!(",{}:", serde_json::json!(column.name)).into_bytes(), column.is_embed());
        Self { members: schema.columns.iter().map(member).collect() }
    }

    /// Values are as in a message, but embedded rows are objects.
    pub fn write(&self, out: &mut Vec<u8>, row: Row<'_>) {
        out.push(b'{');
        for (place, (cell, (name, is_embed))) in row.zip(&self.members).enumerate() {
            out.extend_from_slice(&name[usize::from(place == 0)..]);
            match cell {
                Cell::Text(json) if *is_embed && serde_json::from_slice::<IgnoredAny>(json).is_ok() => {
                    out.extend_from_slice(json)
                }
                cell => write_cell(out, cell),
            }
        }
        out.push(b'}');
    }
}

/// Packs the row. A missing member is NULL, and one that is no value of its column's type reads as absent.
pub(super) fn read_row(json: &[u8], schema: &Schema) -> Vec<u8> {
    let members: HashMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
    let mut row = Vec::with_capacity(json.len());
    for column in &schema.columns {
        let json = members.get(&column.name).map_or("null", |json| json.get());
        let start = row.len();
        if column.is_embed() && json != "null" {
            row.push_cell(Cell::Text(json.as_bytes()));
        } else if read_cell(&mut row, json, &column.kind).is_none() {
            row.truncate(start);
            row.push_cell(Cell::Absent);
        }
    }
    row
}
