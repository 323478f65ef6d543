//! Reads the same rows from source and target.

use super::json;
use crate::api::KeyPage;
use crate::api::{Inspector, JsonForm, TableReader};
use crate::pipeline::views;
use crate::transform::{TableTransform, Transforms};
use rowtide_core::capture::{Found, KeyRange, Task};
use rowtide_core::view::Querier;
use rowtide_core::{Cell, ColumnType, Error, Fault, Key, PgClass, Result, Row, Schema};
use rowtide_core::{Column, Projection, TableName};
use std::borrow::Cow;
use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub const KEYS_PER_READ: usize = 1000;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// After a longer outage, the target's writers would seem to have stopped, and their lag to be a difference.
const PATIENCE: Duration = Duration::from_secs(5);

type Reconnect = Box<dyn Fn() -> Result<Box<dyn Inspector>> + Send>;

/// A table of the source, with the transform that gives what the target should have.
pub struct Table {
    pub source: Schema,
    pub transform: TableTransform,
    /// The table as the target has it, if that may be otherwise: merged, or under an earlier name's rules.
    stored: OnceLock<(Schema, Projection)>,
}

impl Table {
    /// `tables` are all that it may embed.
    pub fn new(
        transforms: &Transforms,
        source: &Schema,
        tables: &HashMap<&TableName, &Schema>,
        querier: &mut dyn Querier,
    ) -> Result<Self> {
        let source = views::bind(source, transforms, tables, querier)?;
        Ok(Self {
            transform: TableTransform::new(transforms, &source.with_row_key())?,
            source,
            stored: OnceLock::new(),
        })
    }

    /// The schema under which rows are compared.
    pub fn stored(&self) -> &Schema {
        self.stored.get().map_or(&self.transform.schema, |(schema, _)| schema)
    }

    /// Takes the schema that the target holds under the table's name. It must be called before rows are compared.
    pub fn set_stored(&self, held: &Schema) {
        let ours = &*self.transform.schema;
        let mut stored =
            if ours.source.is_some() { Schema { source: ours.source.clone(), ..held.clone() } } else { ours.clone() };
        stored.traits.qualified = held.traits.qualified;
        let projection = Projection::new(ours, &stored);
        self.stored.get_or_init(|| (stored, projection));
    }

    pub(super) fn transformed(&self, row: Row<'_>) -> Vec<u8> {
        let mut out = Vec::with_capacity(row.0.len());
        self.transform.write_row(row, &mut out);
        let is_shard = self.transform.schema.source.is_some();
        match self.stored.get().filter(|(_, projection)| is_shard && !projection.keeps_rows()) {
            Some((_, projection)) => projection.apply(Row(&out)),
            None => out,
        }
    }
}

/// What one read of the source has shown.
#[derive(Default)]
pub struct Compared {
    pub rows: usize,
    /// The keys of those that the target lacks, or has otherwise.
    pub suspects: Vec<Key>,
    /// The last key that was read, if the range may have more.
    pub last: Option<Key>,
}

/// One thread's readers of the source and the target.
pub struct Sides {
    source: Box<dyn TableReader>,
    pub target: Box<dyn Inspector>,
    pub(super) json_form: JsonForm,
    /// Without it, a read of the target that fails is not tried again.
    pub reconnect: Option<Reconnect>,
}

impl Sides {
    pub fn new(source: Box<dyn TableReader>, target: Box<dyn Inspector>) -> Self {
        Self { source, json_form: target.json_form(), target, reconnect: None }
    }

    /// Reads from the target, and tries again after a fault that may pass.
    pub fn ask<T>(&mut self, read: impl Fn(&mut dyn Inspector) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        let mut outcome = read(&mut *self.target);
        while let (Err(error), Some(reconnect)) = (&outcome, &self.reconnect)
            && error.fault == Fault::Retry
            && started.elapsed() < PATIENCE
        {
            log::warn!("{}; trying again", error.cause);
            std::thread::sleep(RETRY_INTERVAL);
            outcome = reconnect().and_then(|target| {
                self.target = target;
                read(&mut *self.target)
            });
        }
        outcome
    }

    pub fn read(&mut self, schema: &Schema, task: &Task) -> Result<Found> {
        self.source.read(schema, task).map_err(|error| explain(error, schema))
    }

    pub fn source_rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        self.source.rows(schema, keys).map_err(|error| explain(error, schema))
    }

    /// For binding a table's view.
    pub fn querier(&mut self) -> &mut dyn Querier {
        &mut *self.source
    }

    /// The target's row for each of the source's keys.
    pub fn target_rows(&mut self, table: &Table, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let keys = Vec::from_iter(keys.iter().map(|key| table.transform.key(key)));
        self.ask(|target| target.rows(table.stored(), &keys))
    }

    /// As [`Inspector::keys`], with the keys as the source has them.
    pub fn target_keys(&mut self, table: &Table, after: Option<&Key>) -> Result<KeyPage> {
        let page = self.ask(|target| target.keys(table.stored(), after))?;
        Ok(KeyPage { keys: page.keys.iter().filter_map(|key| table.transform.source_key(key)).collect(), ..page })
    }

    /// The names of the columns in which the target's row differs from what the transforms make of the source's.
    pub fn differing(&self, table: &Table, source: Row<'_>, target: &[u8]) -> Vec<String> {
        differing(table.stored(), &table.transformed(source), target, self.json_form)
    }

    /// Reads the first rows of the range, at most `limit`, and looks them up in the target.
    pub fn compare_first(&mut self, table: &Table, range: KeyRange, limit: usize) -> Result<Compared> {
        let Found::Rows(rows) = self.read(&table.source, &Task::Range { range, rows: limit })? else {
            return Ok(Compared::default());
        };
        let mut compared = Compared { rows: rows.spans.len(), ..Compared::default() };
        for spans in rows.spans.chunks(KEYS_PER_READ) {
            let keys: Vec<_> = spans.iter().map(|span| table.source.key_of(span.row(&rows.bytes))).collect();
            compared.last = keys.last().filter(|_| rows.cut_short).cloned();
            for ((held, key), span) in self.target_rows(table, &keys)?.into_iter().zip(keys).zip(spans) {
                let differs = |held: Vec<u8>| !self.differing(table, span.row(&rows.bytes), &held).is_empty();
                compared.suspects.extend(held.is_none_or(differs).then_some(key));
            }
        }
        Ok(compared)
    }

    /// Those of the keys that the source lacks.
    pub fn unknown(&mut self, table: &Table, keys: &[Key]) -> Result<Vec<Key>> {
        let schema = table.source.of_key_alone();
        let mut unknown = Vec::new();
        for some in keys.chunks(KEYS_PER_READ) {
            let rows = self.source_rows(&schema, some)?;
            unknown.extend(some.iter().zip(rows).filter(|(_, row)| row.is_none()).map(|(key, _)| key.clone()));
        }
        Ok(unknown)
    }
}

fn is_json(kind: &ColumnType) -> bool {
    *kind.nearest() == ColumnType::Json || kind.as_postgres().is_some_and(|kind| kind.class == PgClass::Json)
}

/// The value in a form that is the same in the source and in any target. `None` is NULL.
pub(super) fn canonical<'a>(kind: &ColumnType, cell: Cell<'a>, json_form: JsonForm) -> Option<Cow<'a, [u8]>> {
    let float = |digits: &[u8]| str::from_utf8(digits).ok().and_then(|text| text.parse::<f64>().ok());
    Some(match (kind.nearest(), cell.as_plain()) {
        (_, Cell::Null) => return None,
        (_, Cell::Text(b"null")) if json_form == JsonForm::Embedded && is_json(kind) => return None,
        // Few targets have a negative zero.
        (ColumnType::Float | ColumnType::Double, Cell::Number(digits)) if let Some(number) = float(digits) => {
            (number + 0.0).to_le_bytes().to_vec().into()
        }
        (_, Cell::Text(text))
            if json_form == JsonForm::Embedded
                && let json @ [b'{' | b'[', ..] = text.trim_ascii() =>
        {
            json.iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }).collect()
        }
        (_, Cell::Text(text)) if json_form == JsonForm::Parsed && *kind == ColumnType::Json => {
            json::by_value(text).into()
        }
        (_, other) => other.identity().into(),
    })
}

/// Compares by value, and passes over the key, by which the rows were matched.
fn differing(schema: &Schema, source: &[u8], target: &[u8], json_form: JsonForm) -> Vec<String> {
    if source == target {
        return Vec::new();
    }
    let same = |column: &Column, ours: Cell<'_>, theirs: Cell<'_>| match (ours, theirs) {
        (Cell::Text(ours), Cell::Text(theirs)) if column.is_embed() => json::by_value(ours) == json::by_value(theirs),
        (Cell::Inexact { .. }, Cell::Inexact { .. }) => ours == theirs,
        // A store gives a value of another kind for one that does not fit its column.
        _ if ![Cell::Null, ours.as_plain()].iter().any(|cell| discriminant(cell) == discriminant(&theirs)) => false,
        _ => canonical(&column.kind, ours, json_form) == canonical(&column.kind, theirs, json_form),
    };
    let cells = schema.columns.iter().enumerate().zip(Row(source).zip(Row(target)));
    let differing =
        cells.filter(|((place, column), (ours, theirs))| !schema.is_key(*place) && !same(column, *ours, *theirs));
    differing.map(|((_, column), _)| column.name.clone()).collect()
}

fn explain(error: Error, schema: &Schema) -> Error {
    match error.fault {
        Fault::Stop => {
            error.context(format!("cannot read {}", schema.name)).fix("if its schema has just changed, run again")
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rowtide_core::KeyPart;

    /// Whether two rows differ in their one column beside the key.
    fn differs(kind: ColumnType, ours: Cell<'_>, theirs: Cell<'_>, json_form: JsonForm) -> bool {
        let column = |name: &str| Column {
            id: 0,
            name: name.into(),
            kind: kind.clone(),
            fill: None,
            traits: Default::default(),
        };
        let schema = Schema {
            columns: ["id", "value"].map(column).into(),
            key: vec![KeyPart { column: 0, prefix: None }],
            ..Schema::default()
        };
        // The keys are spelt differently, which must never count.
        let source = Key::from_iter([Cell::Text(b"a"), ours]);
        let target = Key::from_iter([Cell::Text(b"A"), theirs]);
        let names = differing(&schema, &source.0, &target.0, json_form);
        assert!(names.iter().all(|name| name == "value"), "{names:?}");
        !names.is_empty()
    }

    #[test]
    fn floats_are_compared_by_value() {
        assert!(!differs(ColumnType::Double, Cell::Number(b"-0.0"), Cell::Number(b"0"), JsonForm::Text));
        assert!(differs(
            ColumnType::Double,
            Cell::Number(b"0.1"),
            Cell::Number(b"0.10000000000000002"),
            JsonForm::Text
        ));
        assert!(differs(ColumnType::Double, Cell::Number(b"0"), Cell::Null, JsonForm::Text));
    }

    #[test]
    fn json_may_lose_its_line_breaks_and_its_null_only_where_it_is_embedded() {
        for (ours, theirs) in [(Cell::Text(b"null"), Cell::Null), (Cell::Text(b" [1,\n2]\n"), Cell::Text(b"[1, 2]"))] {
            assert!(!differs(ColumnType::Json, ours, theirs, JsonForm::Embedded));
            assert!(differs(ColumnType::Json, ours, theirs, JsonForm::Text));
        }
        assert!(differs(ColumnType::Json, Cell::Text(b"[1, 2]"), Cell::Text(b"[1, 3]"), JsonForm::Embedded));
    }
}
