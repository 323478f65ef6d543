//! Reads rows together with the rows that are embedded in them, and finds the documents that a change reaches.
//!
//! Each embedded table costs one query for each thousand values of its join columns, and none for a single row.

use super::condition::compare_decimals;
use super::{Dialect, Embed, Querier};
use crate::capture::{Rows, Task};
use crate::{Cell, Column, ColumnTraits, ColumnType, Error, Key, PgClass, Result, Row, RowWriter, Schema, Span};
use foldhash::HashMap;
use std::cmp::Ordering;

/// A read ends with the document that takes it past this size.
const MAX_BYTES: usize = 6 << 20;
/// The most that is held of embedded rows, unless all are of one document.
const MAX_EMBEDDED_BYTES: usize = 8 << 20;
const MAX_DOCUMENT_BYTES: usize = 64 << 20;
const VALUES_PER_QUERY: usize = 1000;
const PLACE_COLUMN: &str = "_rowtide_place";

/// The rows that one [`Embed`] has for some outer rows.
#[derive(Default)]
struct Related {
    bytes: Vec<u8>,
    /// By the values of the outer row's join columns, and in the order of their keys.
    rows: HashMap<Key, Vec<Span>>,
    /// One for each of the embedded table's own embeds.
    nested: Vec<Related>,
}

/// Runs `query`, which selects the schema's own columns for the task, and adds the embedded rows, all as they are at one moment.
pub fn read_documents(querier: &mut dyn Querier, schema: &Schema, task: &Task, query: &[u8]) -> Result<Rows> {
    querier.begin_snapshot()?;
    let mut roots = querier.select(query, &without_embeds(schema), MAX_BYTES)?;
    roots.cut_short |= matches!(task, Task::Range { rows, .. } if *rows == roots.spans.len());
    let related = loop {
        let mut room = if roots.spans.len() > 1 { MAX_EMBEDDED_BYTES } else { MAX_DOCUMENT_BYTES };
        let rows = Vec::from_iter(roots.spans.iter().map(|span| span.row(&roots.bytes)));
        match read_related(querier, schema, &rows, &mut room)? {
            Some(related) => break Ok(related),
            None if rows.len() == 1 => break Err(too_large(schema, rows[0])),
            None => {
                roots.spans.truncate(roots.spans.len().div_ceil(4));
                roots.cut_short = true;
            }
        }
    };
    querier.end_snapshot()?;
    let related = related?;
    let mut documents = Rows { cut_short: roots.cut_short, ..Rows::default() };
    for root in roots.spans.iter().map(|span| span.row(&roots.bytes)) {
        if documents.bytes.len() > MAX_BYTES {
            return Ok(Rows { cut_short: true, ..documents });
        }
        let written = Span::of(&mut documents.bytes, |out| write_row(out, schema, root, &related).ok_or(()));
        documents.spans.push(written.map_err(|()| too_large(schema, root))?);
    }
    Ok(documents)
}

fn too_large(schema: &Schema, root: Row<'_>) -> Error {
    Error::stop(format!("the document {:?} is larger than {} MiB", schema.key_of(root), MAX_DOCUMENT_BYTES >> 20))
        .fix("embed fewer rows with a --where on their table, or embed the parent in its children instead")
}

fn without_embeds(schema: &Schema) -> Schema {
    Schema { columns: schema.own_columns().to_vec(), ..schema.with_view(|view| view.embeds.clear()) }
}

/// `None` once the buffer is past all bounds.
fn write_row(out: &mut Vec<u8>, schema: &Schema, row: Row<'_>, related: &[Related]) -> Option<()> {
    out.extend_from_slice(row.0);
    for (embed, related) in schema.embeds().iter().zip(related) {
        let spans = join_values(row, &embed.outer).and_then(|values| related.rows.get(&values));
        out.push_bytes(|out| {
            spans.into_iter().flatten().try_for_each(|span| {
                out.push_bytes(|out| write_row(out, &embed.schema, span.row(&related.bytes), &related.nested))
            })
        })?;
    }
    (out.len() <= MAX_BYTES + MAX_DOCUMENT_BYTES).then_some(())
}

/// `None` if one is NULL, and so joins nothing.
fn join_values(row: Row<'_>, places: &[usize]) -> Option<Key> {
    places.iter().map(|place| Some(row.cell(*place)).filter(|cell| *cell != Cell::Null)).collect()
}

/// `None` if they take more bytes than there is `room` for.
fn read_related(
    querier: &mut dyn Querier,
    outer: &Schema,
    outer_rows: &[Row<'_>],
    room: &mut usize,
) -> Result<Option<Vec<Related>>> {
    let mut all = Vec::new();
    for embed in outer.embeds() {
        let mut values = Vec::from_iter(outer_rows.iter().filter_map(|row| join_values(*row, &embed.outer)));
        values.sort_unstable();
        values.dedup();
        let mut related = Related::default();
        for some in values.chunks(VALUES_PER_QUERY) {
            if !related.read(querier, outer, embed, some, room)? {
                return Ok(None);
            }
        }
        let Related { bytes, rows, .. } = &mut related;
        rows.values_mut().for_each(|spans| spans.sort_by(|a, b| order(&embed.schema, a.row(bytes), b.row(bytes))));
        let inner_rows = Vec::from_iter(rows.values().flatten().map(|span| span.row(bytes)));
        let Some(nested) = read_related(querier, &embed.schema, &inner_rows, room)? else { return Ok(None) };
        all.push(Related { nested, ..related });
    }
    Ok(Some(all))
}

/// By the key: numbers by value, and all else by its bytes.
fn order(schema: &Schema, a: Row<'_>, b: Row<'_>) -> Ordering {
    let of_part = |(column, (a, b)): (&Column, (Cell<'_>, Cell<'_>))| match column.kind.nearest() {
        ColumnType::Int { .. } | ColumnType::Decimal { .. } => compare_decimals(a.identity(), b.identity()),
        _ => a.identity().cmp(b.identity()),
    };
    let mut parts = schema.key_columns().zip(schema.key_cells(a).zip(schema.key_cells(b))).map(of_part);
    parts.find(|order| order.is_ne()).unwrap_or_else(|| a.0.cmp(b.0))
}

/// Whether two values are equal only if their bytes are.
fn matches_by_bytes(a: &Column, b: &Column) -> bool {
    let is_plain = |column: &Column| match &column.kind {
        ColumnType::Postgres(kind) => {
            matches!(kind.class, PgClass::Int(_) | PgClass::Uuid | PgClass::Bytea | PgClass::Text)
                && column.traits.collation.is_none()
        }
        kind => matches!(kind, ColumnType::Int { .. } | ColumnType::Binary(_) | ColumnType::VarBinary(_)),
    };
    is_plain(a) && is_plain(b)
}

fn columns_at(schema: &Schema, places: &[usize]) -> Vec<Column> {
    places.iter().map(|place| schema.columns[*place].clone()).collect()
}

fn names(dialect: &dyn Dialect, columns: &[Column]) -> String {
    Vec::from_iter(columns.iter().map(|column| dialect.name(&column.name))).join(", ")
}

fn literals(dialect: &dyn Dialect, values: &Key, columns: &[Column]) -> Vec<String> {
    values.cells().zip(columns).map(|(cell, column)| dialect.value(cell, column)).collect()
}

/// The SQL for `columns` having one of the values, which are those of `typed_as`.
fn is_among(dialect: &dyn Dialect, columns: &[Column], values: &[Key], typed_as: &[Column]) -> String {
    let rows =
        Vec::from_iter(values.iter().map(|values| format!("({})", literals(dialect, values, typed_as).join(","))));
    format!("({}) IN ({})", names(dialect, columns), rows.join(","))
}

impl Related {
    /// Adds the rows that have these values. False if there is no `room` for them.
    fn read(
        &mut self,
        querier: &mut dyn Querier,
        outer: &Schema,
        embed: &Embed,
        values: &[Key],
        room: &mut usize,
    ) -> Result<bool> {
        let dialect = querier.dialect();
        let inner_columns = columns_at(&embed.schema, &embed.inner);
        let outer_columns = columns_at(outer, &embed.outer);
        let mut result = without_embeds(&embed.schema).with_view(|view| view.compared.extend(inner_columns.clone()));
        let selected = Vec::from_iter(result.columns.iter().map(|column| dialect.selected(column))).join(", ");
        let table = dialect.table(&result);
        let predicate = embed.schema.predicate().unwrap_or("TRUE");
        let by_bytes = inner_columns.iter().zip(&outer_columns).all(|(a, b)| matches_by_bytes(a, b));
        let query = if by_bytes {
            let is_wanted = is_among(dialect, &inner_columns, values, &outer_columns);
            format!("SELECT {selected} FROM {table} WHERE {is_wanted} AND {predicate}")
        } else {
            // Only the server knows that 'TEAM5' belongs to 'team5', so it says which value each row has matched.
            result.columns.push(integer_column(outer));
            let aliases = Vec::from_iter((0..inner_columns.len()).map(|place| format!("_rowtide_{place}")));
            let row = |(place, values): (usize, _)| {
                [literals(dialect, values, &outer_columns), vec![place.to_string()]].concat()
            };
            let rows = Vec::from_iter(values.iter().enumerate().map(row));
            let wanted = dialect.derived_table(&[&aliases[..], &[PLACE_COLUMN.into()]].concat(), &rows);
            let on = format!("({}) = ({})", names(dialect, &inner_columns), aliases.join(", "));
            format!("SELECT {selected}, {PLACE_COLUMN} FROM {wanted} JOIN {table} ON {on} WHERE {predicate}")
        };
        let found = querier.select(query.as_bytes(), &result, *room)?;
        let Some(left) = room.checked_sub(found.bytes.len()).filter(|_| !found.cut_short) else { return Ok(false) };
        *room = left;
        for mut row in found.spans.iter().map(|span| span.row(&found.bytes)) {
            let matched = if by_bytes {
                join_values(row, &embed.inner)
            } else {
                let mut rest = row;
                rest.nth(result.columns.len() - 2);
                row.0 = &row.0[..row.0.len() - rest.0.len()];
                str::from_utf8(rest.cell(0).identity())
                    .ok()
                    .and_then(|place| values.get(place.parse::<usize>().ok()?))
                    .cloned()
            };
            let span = Span::append(&mut self.bytes, row.0);
            matched.into_iter().for_each(|values| self.rows.entry(values).or_default().push(span));
        }
        Ok(true)
    }
}

/// A column of a result, for a small number from the server that has this table.
pub(super) fn integer_column(schema: &Schema) -> Column {
    let kind = match schema.is_postgres() {
        true => ColumnType::postgres("integer"),
        false => ColumnType::Int { bytes: 4, unsigned: false, boolean: false },
    };
    Column { id: 0, name: PLACE_COLUMN.into(), kind, fill: None, traits: ColumnTraits::default() }
}

impl Schema {
    /// The schema that reads the keys of those of its documents in which the rows at the end of `path` have one of
    /// these values in their join columns.
    pub(crate) fn reached_by(&self, dialect: &dyn Dialect, path: &[&Embed], values: &[Key]) -> Schema {
        let mut compared = Vec::new();
        let mut predicate = None;
        for (depth, embed) in path.iter().enumerate().rev() {
            let outer = depth.checked_sub(1).map_or(self, |above| &path[above].schema);
            let outer_columns = columns_at(outer, &embed.outer);
            let inner_columns = columns_at(&embed.schema, &embed.inner);
            predicate = Some(match predicate {
                None => is_among(dialect, &outer_columns, values, &inner_columns),
                Some(below) => format!(
                    "({}) IN (SELECT {} FROM {} WHERE {below})",
                    names(dialect, &outer_columns),
                    names(dialect, &inner_columns),
                    dialect.table(&embed.schema)
                ),
            });
            compared.extend(outer_columns);
        }
        // A document outside the filter is not in the target, or is on its way out.
        let predicate = predicate.map(|reach| format!("{reach} AND {}", self.predicate().unwrap_or("TRUE")));
        self.of_key_alone().with_view(|view| {
            view.predicate = predicate;
            view.compared.extend(compared);
        })
    }
}
