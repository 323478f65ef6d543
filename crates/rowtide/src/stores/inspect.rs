//! Looking at a store without changing it, for `check` and `verify`.

use super::books::{WriterProgress, collision, not_ours};
use crate::settings::Settings;
use rowtide_core::{Cell, ColumnType, Encoding, Error, Fault, Key, Result, Schema, TableName, is_number};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Some of a table's rows, by their keys.
#[derive(Default)]
pub struct KeyPage {
    pub keys: Vec<Key>,
    /// Rows that no key of the source could stand for, as the store names them.
    pub strays: Vec<String>,
}

impl KeyPage {
    pub(super) fn sorted_out(keys: Vec<Key>, is_possible: impl Fn(&Key) -> bool) -> Self {
        let (keys, strays): (_, Vec<_>) = keys.into_iter().partition(is_possible);
        Self { keys, strays: strays.iter().map(|key| format!("{key:?}")).collect() }
    }
}

/// Tables and schemas are given as they are after shaping.
pub trait Inspector: Send {
    /// What keeps this account from writing.
    fn obstacles(&mut self) -> Result<Vec<Error>>;
    /// The name under which the store has the table. Fails if it can have none.
    fn place_of(&self, table: &TableName) -> Result<String>;
    /// Each place that is taken, and if rowtide fills it, from which table.
    fn places(&mut self) -> Result<HashMap<String, Option<TableName>>>;
    /// Why the guard could not hold in the user's own table.
    fn adoption_problems(&mut self, schema: &Schema) -> Result<Vec<Error>>;
    fn writers(&mut self) -> Result<Vec<WriterProgress>>;
    /// The schema that the table has been brought to.
    fn schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>>;
    /// The row of each key, packed as `schema` has its columns.
    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>>;
    fn scan(&mut self, schema: &Schema, each: &mut dyn FnMut(KeyPage) -> Result<()>) -> Result<()>;
}

/// All that would keep these tables out of the store.
pub fn problems(store: &mut dyn Inspector, tables: &[(TableName, Schema)], settings: &Settings) -> Result<Vec<Error>> {
    let mut problems = store.obstacles()?;
    let taken = match store.places() {
        Err(error) if error.fault == Fault::Setup && !problems.is_empty() => return Ok(problems),
        places => places?,
    };
    let (mut wanted, mut collided) = (HashMap::<String, &TableName>::new(), HashSet::new());
    for (source, schema) in tables {
        let place = match store.place_of(&schema.name) {
            Ok(place) => place,
            Err(error) => {
                problems.push(error);
                continue;
            }
        };
        match (wanted.insert(place.clone(), source), taken.get(&place)) {
            (Some(other), _) if collided.insert(place.clone()) => problems.push(collision(source, other, &place)),
            (None, Some(Some(owner))) if *owner != schema.name => problems.push(collision(source, owner, &place)),
            (None, Some(None)) if settings.adopt => problems.extend(store.adoption_problems(schema)?),
            (None, Some(None)) => problems.push(not_ours(source, &place)),
            _ => {}
        }
    }
    Ok(problems)
}

/// The cell that a store means by these bytes. What is no number stays bytes, since numbers go into SQL unquoted.
pub(super) fn cell_of<'a>(bytes: &'a [u8], kind: &ColumnType) -> Cell<'a> {
    match (kind.encoding(), kind) {
        (Encoding::Number, _) | (_, ColumnType::Decimal { .. }) if !is_number(bytes) => Cell::Bytes(bytes),
        (Encoding::Number, _) => Cell::Number(bytes),
        (Encoding::Text, _) if str::from_utf8(bytes).is_ok() => Cell::Text(bytes),
        _ => Cell::Bytes(bytes),
    }
}

/// Whether the source could be asked for this key.
pub(super) fn is_possible(key: &Key, schema: &Schema) -> bool {
    let fits = |(cell, column): (Cell<'_>, &rowtide_core::Column)| match cell {
        Cell::Inexact { .. } => column.kind.collation().is_some(),
        Cell::Bytes(_) => column.kind.encoding() == Encoding::Bytes,
        cell => cell == cell_of(cell.identity(), &column.kind),
    };
    key.cells().count() == schema.key.len() && key.cells().zip(schema.key_columns()).all(fits)
}
