//! Reads the same rows from source and target.

use crate::api::{Inspector, TableReader};
use crate::transform::TableTransform;
use rowtide_core::capture::{Found, Task};
use rowtide_core::{Cell, ColumnType, Error, Fault, Key, Result, Row, Schema};

pub(super) const KEYS_PER_READ: usize = 1000;

pub(super) struct Table {
    pub source: Schema,
    pub transform: TableTransform,
}

impl Table {
    pub fn transformed(&self, row: Row<'_>) -> Vec<u8> {
        let mut out = Vec::with_capacity(row.0.len());
        self.transform.write_row(row, &mut out);
        out
    }
}

pub(super) struct Sides {
    source: Box<dyn TableReader>,
    pub target: Box<dyn Inspector>,
    /// Whether the target may hold JSON as part of a document: on one line, and with its null as NULL.
    embeds_json: bool,
}

impl Sides {
    pub fn new(source: Box<dyn TableReader>, target: Box<dyn Inspector>) -> Self {
        Self { source, embeds_json: target.embeds_json(), target }
    }

    pub fn read(&mut self, schema: &Schema, task: &Task) -> Result<Found> {
        self.source.read(schema, task).map_err(|error| explain(error, schema))
    }

    pub fn source_rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        self.source.rows(schema, keys).map_err(|error| explain(error, schema))
    }

    /// The names of the columns in which two transformed rows of one key differ.
    pub fn differing(&self, schema: &Schema, source: &[u8], target: &[u8]) -> Vec<String> {
        if source == target {
            return Vec::new();
        }
        let float = |digits: &[u8]| str::from_utf8(digits).ok().and_then(|text| text.parse::<f64>().ok());
        let same = |kind: &ColumnType, ours: Cell<'_>, theirs: Cell<'_>| match (kind, ours, theirs) {
            // Few targets have a negative zero.
            (ColumnType::Float | ColumnType::Double, Cell::Number(a), Cell::Number(b)) => float(a) == float(b),
            (ColumnType::Json, Cell::Text(b"null"), Cell::Null) => self.embeds_json,
            (_, Cell::Text(json), Cell::Text(held @ [b'{' | b'[', ..])) if self.embeds_json && json != held => {
                json.trim_ascii().iter().map(|byte| if matches!(byte, b'\r' | b'\n') { &b' ' } else { byte }).eq(held)
            }
            _ => ours == theirs || ours.as_plain() == theirs,
        };
        let cells = schema.columns.iter().enumerate().zip(Row(source).zip(Row(target)));
        let differing = cells
            .filter(|((place, column), (ours, theirs))| !schema.is_key(*place) && !same(&column.kind, *ours, *theirs));
        differing.map(|((_, column), _)| column.name.clone()).collect()
    }
}

fn explain(error: Error, schema: &Schema) -> Error {
    match error.fault {
        Fault::Stop => {
            error.context(format!("cannot read {}", schema.name)).fix("if its schema has just changed, run again")
        }
        _ => error,
    }
}
