//! Builds the SELECT statements that read a table in key order. It does not run them.

use crate::sql;
use rowtide_core::capture::{KeyRange, Task};
use rowtide_core::{Column, Key, Schema};

/// The statements for one schema. They select no expression: a cast to text would change some values.
pub(super) struct Select<'a>(pub &'a Schema);

impl Select<'_> {
    /// Selects the first `limit` rows of the range.
    pub fn rows(&self, range: &KeyRange, limit: usize) -> Vec<u8> {
        self.ordered(self.0.own_columns().iter(), range, &format!("LIMIT {limit}"))
    }

    /// Selects the key of the range's row with this number, counted from 1.
    pub fn key_of_row(&self, range: &KeyRange, number: usize) -> Vec<u8> {
        self.ordered(self.0.key_columns(), range, &format!("OFFSET {} LIMIT 1", number.saturating_sub(1)))
    }

    /// The query for the roots, if the task reads documents.
    pub fn documents(&self, task: &Task) -> Option<Vec<u8>> {
        match task {
            _ if self.0.embeds().is_empty() => None,
            Task::Keys(keys) if !keys.is_empty() => Some(self.rows_with_keys(keys)),
            Task::Range { range, rows } => Some(self.rows(range, *rows)),
            _ => None,
        }
    }

    pub fn all_rows(&self) -> Vec<u8> {
        [self.head(self.0.columns.iter()), b"true".into()].concat()
    }

    pub fn rows_with_keys(&self, keys: &[Key]) -> Vec<u8> {
        let mut out = self.head(self.0.own_columns().iter());
        out.extend(format!("({}) IN (", self.key_names()).bytes());
        // A list of rows becomes nested ORs, which overflow the server's stack.
        out.extend(if self.0.key.len() > 1 { "VALUES " } else { "" }.bytes());
        for (place, key) in keys.iter().enumerate() {
            out.extend((place > 0).then_some(b','));
            self.write_key(&mut out, key);
        }
        out.push(b')');
        out
    }

    fn key_names(&self) -> String {
        sql::list(self.0.key_columns().map(|column| sql::name(&column.name)))
    }

    /// The statement up to the last of its conditions.
    fn head<'a>(&self, columns: impl Iterator<Item = &'a Column>) -> Vec<u8> {
        let names = sql::list(columns.map(|column| sql::name(&column.name)));
        let predicate = self.0.predicate().map(|predicate| format!("{predicate} AND ")).unwrap_or_default();
        format!("SELECT {names} FROM {} WHERE {predicate}", sql::rows_of(self.0)).into_bytes()
    }

    fn ordered<'a>(&self, columns: impl Iterator<Item = &'a Column>, range: &KeyRange, limit: &str) -> Vec<u8> {
        let mut out = self.head(columns);
        out.extend(b"true");
        for (bound, operator) in [(&range.after, ">"), (&range.through, "<=")] {
            if let Some(key) = bound {
                out.extend(format!(" AND ({}) {operator} ", self.key_names()).bytes());
                self.write_key(&mut out, key);
            }
        }
        out.extend(format!(" ORDER BY {} {limit}", self.key_names()).bytes());
        out
    }

    fn write_key(&self, out: &mut Vec<u8>, key: &Key) {
        for (place, (column, cell)) in self.0.key_columns().zip(key.cells()).enumerate() {
            out.push(if place == 0 { b'(' } else { b',' });
            sql::write_value(out, cell, column);
        }
        out.push(b')');
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::table;
    use rowtide_core::Cell;

    #[test]
    fn a_range_compares_whole_keys_and_their_values_stay_text() {
        let mut table = table("1 a integer, 2 b text");
        table.key = vec![2, 1];
        let range = KeyRange { after: Some(Key::from_iter([Cell::Text(b"it's"), Cell::Number(b"7")])), through: None };
        assert_eq!(
            String::from_utf8(Select(&table.schema()).rows(&range, 10)).unwrap(),
            r#"SELECT "a", "b" FROM ONLY "public"."t" WHERE true AND ("b", "a") > ('it''s'::text,'7'::integer) ORDER BY "b", "a" LIMIT 10"#
        );
    }
}
