//! Works out what DDL has done to a table, from how the catalog has shown it before and after.

use crate::catalog::{Attribute, Table};
use rowtide_core::Schema;

/// What lies between two descriptions of one table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transition {
    /// At most, columns have been added, dropped, renamed or widened. Rows can be carried across.
    Revision,
    /// Rows may have changed with no sign in the log, for this reason.
    Rewrite(String),
}

impl Transition {
    /// Any number of statements may lie between the two.
    pub fn between(old: &Table, new: &Table) -> Self {
        let partitions = || old.partitions.iter().flatten();
        let has_lost_rows =
            partitions().any(|was| new.partition(was.oid).is_none_or(|is| (is.file, is.xmin) != (was.file, was.xmin)));
        let has_gained_rows = new.partitions.iter().flatten().any(|is| !is.is_fresh && old.partition(is.oid).is_none());
        let is_rewritten = old.file != new.file;
        let reasons = [
            (old.problem.is_some(), "it could not be synced as it was"),
            (old.membership != new.membership, "the publication has changed"),
            (
                (&old.key, old.key_oid, old.is_deferrable) != (&new.key, new.key_oid, new.is_deferrable),
                "its key has changed",
            ),
            (has_lost_rows, "a partition has been detached, dropped, truncated or rewritten"),
            (has_gained_rows, "a partition has been attached"),
            (
                is_rewritten && new.membership.is_some_and(|membership| !membership.is_named),
                "it may have been unlogged",
            ),
        ];
        let of_table = reasons.into_iter().find(|(holds, _)| *holds).map(|(_, reason)| reason.to_owned());
        let of_column = |is: &Attribute| {
            let what = column_change(old.column(is.number), is, is_rewritten)?;
            Some(format!("its column {} {what}", is.name))
        };
        of_table.or_else(|| new.columns.iter().find_map(of_column)).map_or(Self::Revision, Self::Rewrite)
    }
}

/// Why the column's old values cannot be known. A table is also rewritten by TRUNCATE and by VACUUM FULL.
fn column_change(was: Option<&Attribute>, is: &Attribute, is_rewritten: bool) -> Option<&'static str> {
    match was {
        None if is_rewritten || is.expression != 0 => Some("has been added, and may differ from row to row"),
        None => None,
        Some(was) if was.kind.widening_to(&is.kind).is_none() => Some("has another type"),
        Some(was) if is_rewritten && was.xmin != is.xmin => Some("may have been given other values"),
        Some(was) if ![0, was.expression].contains(&is.expression) => Some("is generated in another way"),
        Some(was) if !was.marks.is_subset(&is.marks) => Some("has a type whose labels or fields have changed"),
        Some(_) => None,
    }
}

impl Table {
    /// Whether it differs from `old` in what a consumer sees: its name, its columns or its key.
    pub fn is_reshaped_from(&self, old: &Table) -> bool {
        let shown = |table: &Table| {
            Vec::from_iter(table.columns.iter().map(|it| (it.number, it.name.clone(), it.kind.clone())))
        };
        (&self.name, &self.key) != (&old.name, &old.key) || shown(self) != shown(old)
    }

    /// Its schema as a revision of `known`, which is the one that `old` has: columns keep their ids and fills.
    pub fn revision_of(&self, old: &Table, known: &Schema) -> Schema {
        let mut schema = self.schema();
        schema.traits.last_id = known.traits.last_id;
        for (column, attribute) in schema.columns.iter_mut().zip(&self.columns) {
            match old.place(attribute.number).and_then(|place| known.columns.get(place)) {
                Some(earlier) => column.succeed(earlier),
                None => {
                    schema.traits.last_id += 1;
                    column.id = schema.traits.last_id;
                    column.fill.clone_from(&attribute.fill);
                }
            }
        }
        schema.remember_names(known, true);
        schema
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::table;

    #[test]
    fn a_column_that_is_dropped_and_added_is_another() {
        let old = table("1 id integer, 2 c text");
        let new = table("1 key integer, 3 c text");
        assert_eq!(Transition::between(&old, &new), Transition::Revision);
        let mut known = old.schema();
        known.traits.last_id = 7;
        assert_eq!(Vec::from_iter(new.revision_of(&old, &known).columns.iter().map(|column| column.id)), [1, 8]);
    }

    #[test]
    fn a_new_file_is_a_rewrite_only_with_a_changed_or_new_column() {
        let old = table("1 id integer, 2 c integer");
        let mut new = Table { file: 2, ..old.clone() };
        assert_eq!(Transition::between(&old, &new), Transition::Revision);
        new.columns[1].xmin += 1;
        assert!(matches!(Transition::between(&old, &new), Transition::Rewrite(_)));
        let added = Table { file: 2, ..table("1 id integer, 2 c integer, 3 d uuid") };
        assert!(matches!(Transition::between(&old, &added), Transition::Rewrite(_)));
    }
}
