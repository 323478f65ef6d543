use crate::{Cell, Column, RowWriter, Schema};

/// What becomes of a target's table when it moves to a newer schema.
#[derive(Debug)]
pub struct Migration<'a> {
    /// The key is another, so the table starts empty.
    pub empties: bool,
    /// Each column of the newer schema, and where its values come from.
    pub columns: Vec<(&'a Column, Heritage<'a>)>,
    pub dropped: Vec<&'a Column>,
}

#[derive(Debug)]
pub enum Heritage<'a> {
    /// A new column. Rows take its fill.
    Added,
    /// Values stay, each with `gain` appended to its text.
    Kept { from: &'a Column, gain: String },
    /// The column stays, but its values do not fit its new type. They are NULL until a copy brings them.
    Replaced { from: &'a Column },
}

impl<'a> Heritage<'a> {
    pub fn earlier(&self) -> Option<&'a Column> {
        match self {
            Heritage::Added => None,
            Heritage::Kept { from, .. } | Heritage::Replaced { from } => Some(from),
        }
    }
}

impl<'a> Migration<'a> {
    /// Whether a store that keeps each row under its columns' names, and takes a missing one for NULL, must
    /// write its rows again.
    pub fn changes_rows(&self) -> bool {
        let changes = |(column, heritage): &(&Column, Heritage<'_>)| match heritage {
            Heritage::Added => column.fill.is_some(),
            Heritage::Kept { from, gain } => from.name != column.name || !gain.is_empty(),
            Heritage::Replaced { .. } => true,
        };
        !self.dropped.is_empty() || self.columns.iter().any(changes)
    }

    /// Appends a row of the newer schema. `old` gives the cell of a column of the older one.
    pub fn carry<'c>(&self, old: impl Fn(&Column) -> Cell<'c>, out: &mut Vec<u8>) {
        for (column, heritage) in &self.columns {
            match heritage.earlier() {
                Some(from) => from.push_widened(old(from), column, out),
                None => out.push_cell(column.fill_cell()),
            }
        }
    }

    pub fn between(old: &'a Schema, new: &'a Schema) -> Self {
        let by_id = old.generation == new.generation;
        let same = |old: &Column, new: &Column| if by_id { old.id == new.id } else { old.is_named(&new.name) };
        let heritage = |column: &Column| match old.columns.iter().find(|from| same(from, column)) {
            None => Heritage::Added,
            Some(from) => from
                .kind
                .widening_to(&column.kind)
                .map_or(Heritage::Replaced { from }, |gain| Heritage::Kept { from, gain }),
        };
        Self {
            empties: !old.key_survives(new, same),
            columns: new.columns.iter().map(|column| (column, heritage(column))).collect(),
            dropped: old.columns.iter().filter(|from| !new.columns.iter().any(|column| same(from, column))).collect(),
        }
    }
}
