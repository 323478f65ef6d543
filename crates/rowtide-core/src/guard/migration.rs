//! Works out what a change of schema means for the rows that a target holds. Each store carries it out in its own way.

use crate::{Cell, Column, RowWriter, Schema};

/// What becomes of a target's table when it moves to a newer schema.
#[derive(Debug)]
pub struct Migration<'a> {
    /// Whether the key has changed, so that the existing rows cannot be kept and the table starts empty.
    pub empties: bool,
    /// Whether rows with no key of their own may get other ones, and so stand there twice until the sweep.
    may_rehash: bool,
    /// Each column of the newer schema, and where its values come from.
    pub columns: Vec<(&'a Column, ColumnSource<'a>)>,
    /// The columns of the older schema that the newer one lacks.
    pub dropped: Vec<&'a Column>,
}

/// Where a column's values come from, in the rows that existed before a migration.
#[derive(Debug)]
pub enum ColumnSource<'a> {
    /// The column is new. Existing rows take its fill.
    Added,
    /// The values stay. The column may have been renamed or widened.
    Kept {
        /// The column as the older schema has it.
        from: &'a Column,
        /// The text to append to each value, such as `.00` for a larger scale. It is mostly empty.
        gain: String,
    },
    /// The column stays, but its values may not fit its new type. They are NULL until a snapshot brings them.
    Replaced {
        /// The column as the older schema has it.
        from: &'a Column,
    },
}

impl<'a> ColumnSource<'a> {
    /// The column of the older schema that this one continues. `None` for an added column.
    pub fn earlier(&self) -> Option<&'a Column> {
        match self {
            ColumnSource::Added => None,
            ColumnSource::Kept { from, .. } | ColumnSource::Replaced { from } => Some(from),
        }
    }
}

impl<'a> Migration<'a> {
    /// Whether a store that keeps each row under its columns' names, and takes a missing one for NULL, must
    /// write its rows again.
    pub fn changes_rows(&self) -> bool {
        let changes = |(column, column_source): &(&Column, ColumnSource<'_>)| match column_source {
            ColumnSource::Added => column.fill.is_some(),
            ColumnSource::Kept { from, gain } => from.name != column.name || !gain.is_empty(),
            ColumnSource::Replaced { .. } => true,
        };
        !self.dropped.is_empty() || self.columns.iter().any(changes)
    }

    /// Whether carrying it out in place would show readers an empty table, a column of NULLs, or rows twice.
    pub fn blanks(&self) -> bool {
        self.empties
            || self.may_rehash
            || self.columns.iter().any(|(_, source)| matches!(source, ColumnSource::Replaced { .. }))
    }

    /// Appends a row of the newer schema. `old` gives the cell of a column of the older one.
    pub fn carry<'c>(&self, old: impl Fn(&Column) -> Cell<'c>, out: &mut Vec<u8>) {
        for (column, column_source) in &self.columns {
            match column_source.earlier() {
                Some(from) => from.push_widened(old(from), column, out),
                None => out.push_cell(column.fill_cell()),
            }
        }
    }

    /// Compares two schemas of a table. Columns are matched by id within a generation, and by name across generations.
    pub fn between(old: &'a Schema, new: &'a Schema) -> Self {
        let by_id = old.generation == new.generation;
        let same = |old: &Column, new: &Column| if by_id { old.id == new.id } else { old.is_named(&new.name) };
        let column_source = |column: &Column| match old.columns.iter().find(|from| same(from, column)) {
            None => ColumnSource::Added,
            Some(from) => from
                .kind
                .widening_to(&column.kind)
                .map_or(ColumnSource::Replaced { from }, |gain| ColumnSource::Kept { from, gain }),
        };
        Self {
            empties: !old.key_survives(new, same),
            may_rehash: !by_id && new.has_row_key() && new.traits.rebuilds,
            columns: new.columns.iter().map(|column| (column, column_source(column))).collect(),
            dropped: old.columns.iter().filter(|from| !new.columns.iter().any(|column| same(from, column))).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{key, row, schema};
    use crate::{Row, Version};

    fn carried(old: &Schema, new: &Schema, words: &str) -> Vec<u8> {
        let cells = row(words);
        let mut out = Vec::new();
        Migration::between(old, new).carry(|column| Row(&cells).cell(old.position(&column.name).unwrap()), &mut out);
        out
    }

    #[test]
    fn within_a_generation_values_follow_their_ids() {
        let old = schema(&["1 id int", "2 price decimal(5,0)", "3 note int"]);
        let mut new = schema(&["1 id bigint", "4 note int", "2 cost decimal(8,2)"]);
        new.columns[1].fill = Some(key("42"));
        let migration = Migration::between(&old, &new);
        assert!(!migration.empties);
        assert_eq!(migration.dropped, [&old.columns[2]]);
        assert_eq!(carried(&old, &new, "7 '19 5"), row("7 42 '19.00"));
    }

    #[test]
    fn across_generations_values_follow_their_names_unless_the_type_narrows() {
        let old = schema(&["1 id int", "2 a int", "3 b bigint"]);
        let new = Schema { generation: Version(2), ..schema(&["1 id int", "2 b int", "3 A int"]) };
        assert!(matches!(Migration::between(&old, &new).columns[1].1, ColumnSource::Replaced { .. }));
        assert_eq!(carried(&old, &new, "7 1 2"), row("7 NULL 1"));
    }

    #[test]
    fn a_key_that_reads_or_compares_differently_empties_the_table() {
        for (old, new) in [
            ("1 id int", "2 other int"),
            ("1 id bigint", "1 id int"),
            ("1 id datetime", "1 id datetime(3)"),
            ("1 id char(5) collate utf8mb4_bin", "1 id char(5) collate utf8mb4_general_ci"),
        ] {
            assert!(Migration::between(&schema(&[old]), &schema(&[new])).empties, "{old} to {new}");
        }
    }

    #[test]
    fn rows_are_rewritten_only_if_a_name_or_a_value_changes() {
        let old = schema(&["1 id int", "2 at time"]);
        let changes_rows = |new: &[&str]| Migration::between(&old, &schema(new)).changes_rows();
        assert!(!changes_rows(&["1 id bigint", "3 added int", "2 at time"]));
        assert!(changes_rows(&["1 id int", "2 renamed time"]));
        assert!(changes_rows(&["1 id int", "2 at time(3)"]));
        assert!(changes_rows(&["1 id int"]));
    }
}
