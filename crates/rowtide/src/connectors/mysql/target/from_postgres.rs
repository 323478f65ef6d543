//! PostgreSQL's values in MySQL.
//!
//! A column gets the nearest type. Once a value comes that this lacks, such as `NaN` or `infinity`, it becomes text.
//! Values are written the same way before and after, as MySQL itself prints them.

use super::Place;
use super::{json, types};
use crate::store::metadata::TableRecord;
use rowtide_core::guard::{Entry, Folded};
use rowtide_core::{Cell, Collation, ColumnType, Key, PgClass, PgType, Result, Row, RowWriter, Schema};
use rowtide_mysql::{Connection, Dialect, sql};
use std::collections::HashSet;

/// The most bytes in a key of InnoDB, less some for its parts of a fixed size.
const KEY_BYTES: u32 = 3000;
/// Holds any date, time or float as text.
const SHORT_TEXT: u32 = 80;

fn exact() -> Collation {
    Collation::new("utf8mb4_0900_bin").unwrap_or(Collation::binary())
}

/// The type of a column that holds unusual values too.
pub(super) fn text_type(kind: &PgType) -> ColumnType {
    match kind.class {
        PgClass::Jsonb => ColumnType::Text { size: 4, collation: exact() },
        _ => ColumnType::VarChar { length: SHORT_TEXT, collation: exact() },
    }
}

/// The type that the column at `place` begins with.
pub(super) fn column_type(schema: &Schema, place: usize, kind: &PgType) -> ColumnType {
    use ColumnType::*;
    let length = |kind: &ColumnType| match kind.nearest() {
        Text { .. } | Blob { .. } | Json | VarChar { length: 256.., .. } => None,
        VarChar { length, .. } => Some(*length),
        Int { .. } => Some(2),
        _ => Some(SHORT_TEXT),
    };
    let lengths = || schema.key_columns().map(|column| length(&column.kind));
    let share =
        || (KEY_BYTES / 4).saturating_sub(lengths().flatten().sum()) / lengths().filter(Option::is_none).count() as u32;
    match &kind.nearest {
        _ if !is_usual(kind, schema.columns[place].fill_cell()) => text_type(kind),
        nearest if !schema.is_key(place) => nearest.clone(),
        Double => text_type(kind),
        Blob { .. } => VarBinary(share() * 4),
        Text { .. } | Json => VarChar { length: share(), collation: exact() },
        VarChar { length: length @ 256.., .. } => VarChar { length: share().min(*length), collation: exact() },
        nearest => nearest.clone(),
    }
}

fn is_usual(kind: &PgType, cell: Cell<'_>) -> bool {
    match cell.as_plain() {
        Cell::Text(text) if kind.class == PgClass::Jsonb => json::fits(text),
        cell => kind.is_usual(cell),
    }
}

/// A time with all six digits of its fraction, and without its zone, which is UTC.
fn padded(kind: &PgType, cell: Cell<'_>) -> Option<Vec<u8>> {
    let (Cell::Text(text), ColumnType::Time(_) | ColumnType::DateTime(_)) = (cell, &kind.nearest) else { return None };
    let text = str::from_utf8(text).ok().filter(|_| kind.is_usual(cell))?;
    let text = text.strip_suffix("+00").unwrap_or(text);
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(format!("{whole}.{fraction:0<6}").into_bytes())
}

/// Writes a value for a column of the type `held`.
pub(super) fn write_cell(out: &mut Vec<u8>, cell: Cell<'_>, kind: &PgType, held: &ColumnType) {
    match (cell.as_plain(), padded(kind, cell)) {
        (_, Some(time)) => sql::write_quoted(out, &time),
        // Its column may have become text, which the server would compare with a bare number as a number.
        (Cell::Text(text), _) if kind.class == PgClass::Numeric || !is_usual(kind, cell) => {
            sql::write_quoted(out, text)
        }
        (Cell::Text(text), _) if *held == ColumnType::Json => json::write_document(out, text),
        (Cell::Number(digits), _) if held.collation().is_some() => sql::write_quoted(out, digits),
        (cell, _) => sql::write_value(out, cell, held),
    }
}

/// A key as the target's table `held` has it.
pub(super) fn held_key(schema: &Schema, held: &Schema, key: &Key) -> Key {
    let mut out = Vec::new();
    for ((cell, column), held) in key.cells().zip(schema.key_columns()).zip(held.key_columns()) {
        let Some(kind) = column.kind.as_postgres() else {
            out.push_cell(cell);
            continue;
        };
        match (cell, padded(kind, cell)) {
            (_, Some(time)) => out.push_cell(Cell::Text(&time)),
            (Cell::Number(word), _) if kind.class == PgClass::Boolean => {
                out.push_cell(Cell::Number(if word == b"true" { b"1" } else { b"0" }))
            }
            (Cell::Number(digits), _) if kind.nearest == ColumnType::Double => out.push_cell(Cell::Text(digits)),
            // The column cannot have it, and a number would go into SQL without quotes.
            _ if held.kind.collation().is_none() && !kind.is_usual(cell) => out.push_cell(Cell::Null),
            _ => out.push_cell(cell.as_plain()),
        }
    }
    Key(out)
}

/// The way back: a row of the target, with the cells that the source has.
pub(super) fn source_row(schema: &Schema, row: Row<'_>) -> Vec<u8> {
    let mut out = Vec::with_capacity(row.0.len());
    for (cell, column) in row.zip(&schema.columns) {
        let pushed = column.kind.as_postgres().and_then(|kind| match (cell, &kind.nearest) {
            (Cell::Text(text), ColumnType::Time(_) | ColumnType::DateTime(_)) if kind.is_usual(cell) => {
                let (whole, fraction) = str::from_utf8(text).ok()?.split_once('.')?;
                let fraction = fraction.trim_end_matches('0');
                let point = if fraction.is_empty() { "" } else { "." };
                let zone = if kind.class == PgClass::TimestampTz { "+00" } else { "" };
                kind.push_value(&mut out, format!("{whole}{point}{fraction}{zone}").as_bytes())
            }
            (Cell::Number(text) | Cell::Text(text), _) if kind.class != PgClass::Bytea => {
                kind.push_value(&mut out, text)
            }
            _ => None,
        });
        pushed.unwrap_or_else(|| out.push_cell(cell));
    }
    out
}

/// The table's columns that are text, in lower case.
pub(super) fn text_columns(connection: &mut Connection, table: &Place) -> Result<HashSet<String>> {
    let columns = connection.query(format!("SHOW COLUMNS FROM {table}"))?;
    let is_text = |kind: String| kind.contains("char") || kind.contains("text");
    Ok(columns.iter().filter(|column| is_text(column.text(1))).map(|column| column.text(0).to_lowercase()).collect())
}

/// Whether the column's type depends on the values that have come.
pub(super) fn may_become_text(kind: &PgType) -> bool {
    use ColumnType::*;
    matches!(kind.nearest, Double | Decimal { .. } | Date | DateTime(_) | Json)
}

/// Turns each column into text that is about to get an unusual value.
///
/// True if it has altered the table, which takes an open transaction back.
pub(super) fn make_room(
    connection: &mut Connection,
    dialect: &Dialect,
    record: &TableRecord,
    Folded { meta, entries, .. }: &Folded<'_>,
) -> Result<bool> {
    let schema = &meta.schema;
    let kinds: Vec<_> =
        schema.columns.iter().map(|column| column.kind.as_postgres().filter(|kind| may_become_text(kind))).collect();
    let mut unusual = std::collections::BTreeMap::new();
    for Entry { key, row, .. } in entries.iter().filter(|_| kinds.iter().any(Option::is_some)) {
        let keyed = row.is_none().then(|| schema.row_of_key(key));
        for (place, (cell, kind)) in
            Row(row.as_deref().or(keyed.as_deref()).unwrap_or_default()).zip(&kinds).enumerate()
        {
            unusual.extend(kind.filter(|kind| !is_usual(kind, cell)).map(|kind| (place, kind)));
        }
    }
    if unusual.is_empty() {
        return Ok(false);
    }
    let table = Place::written(record);
    let texts = text_columns(connection, &table)?;
    unusual.retain(|place, _| !texts.contains(&schema.columns[*place].name.to_lowercase()));
    let alters = !unusual.is_empty();
    for (place, kind) in unusual {
        let name = &schema.columns[place].name;
        let is_key = schema.is_key(place);
        let nearest = &kind.nearest;
        log::warn!("{}.{name} has a value that the target's {nearest} lacks, so it becomes text there", schema.name);
        let held = sql::column_type(&types::held_as(&text_type(kind), is_key, dialect));
        let rule = if is_key { "NOT NULL" } else { "NULL" };
        // DDL would commit a transaction that is open.
        connection.execute(format!("ROLLBACK; ALTER TABLE {table} MODIFY {} {held} {rule}", sql::name(name)))?;
    }
    Ok(alters)
}
