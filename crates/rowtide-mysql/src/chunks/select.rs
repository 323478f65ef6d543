//! Builds the SELECT statements that read a table in key order. It does not run them.

use super::querier::MySql;
use crate::sql;
use rowtide_core::capture::{KeyRange, Task};
use rowtide_core::view::Dialect;
use rowtide_core::{Cell, Column, ColumnType, Key, Schema};

/// One column of the key, as the server sorts it.
struct Part<'a> {
    column: &'a Column,
    prefix: Option<u32>,
    descending: bool,
}

impl Part<'_> {
    /// Wraps a column or a literal in the expression by which this part is sorted.
    fn sorted(&self, value: Vec<u8>) -> Vec<u8> {
        match self.prefix {
            // Only the prefix is unique and short enough for the server to sort by all of it.
            Some(length) => [b"LEFT(", &value[..], format!(", {length})").as_bytes()].concat(),
            None if self.is_sorted_as_text() => [b"CONCAT(", &value[..], b")"].concat(),
            None => value,
        }
    }

    /// Whether the index's order cannot be used. Garbled labels cannot be turned into their numbers, and MariaDB's
    /// index pads a CHAR that its comparisons do not.
    fn is_sorted_as_text(&self) -> bool {
        self.column.traits.logged_as.is_some()
            || matches!(&self.column.kind, ColumnType::Char { collation, .. } if collation.name().contains("nopad"))
    }

    fn expression(&self) -> Vec<u8> {
        self.sorted(sql::name(&self.column.name).into_bytes())
    }

    /// `operator` is one of `=`, `<`, `>` and `<=`, `>=`.
    fn write_comparison(&self, out: &mut Vec<u8>, operator: &str, cell: Cell<'_>) {
        // A SET sorts as an unsigned number, and compares as a signed one.
        match &self.column.kind {
            ColumnType::Set { labels, .. } if labels.len() == 64 => {
                out.extend([b"CAST(", &self.expression()[..], b" AS UNSIGNED)"].concat())
            }
            _ => out.extend(self.expression()),
        }
        let number = self.column.kind.number_of_labels(cell.identity());
        match &self.column.kind {
            // These sort by number but compare with a string as text. Only a list of numbers uses the index.
            ColumnType::Enum { labels, .. } => {
                let number = number as usize;
                let holds =
                    |other: &usize| operator.contains(['<', '=', '>'][(other.cmp(&number) as isize + 1) as usize]);
                let numbers = (0..=labels.len()).filter(holds).map(|number| number.to_string());
                out.extend(format!(" IN ({})", sql::list(numbers.chain([(labels.len() + 1).to_string()]))).bytes());
            }
            ColumnType::Set { .. } => out.extend(format!(" {operator} {number}").bytes()),
            kind => {
                let mut value = Vec::new();
                sql::write_value(&mut value, cell, kind);
                if let Some(collation) = kind.collation() {
                    let using = format!(" USING {}) COLLATE {}", collation.charset(), collation.name());
                    value = [b"CONVERT(", &value[..], using.as_bytes()].concat();
                }
                out.extend(format!(" {operator} ").bytes().chain(self.sorted(value)));
            }
        }
    }
}

/// The statements for one schema.
pub(super) struct Select<'a> {
    schema: &'a Schema,
    parts: Vec<Part<'a>>,
}

impl<'a> Select<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        let part = |(place, part): (usize, &rowtide_core::KeyPart)| Part {
            column: &schema.columns[part.column],
            prefix: part.prefix,
            descending: schema.traits.descending.contains(&place),
        };
        Self { schema, parts: schema.key.iter().enumerate().map(part).collect() }
    }

    /// Whether the server must sort the rows itself to give them in key order.
    pub fn needs_sorting(&self) -> bool {
        self.parts.iter().any(|part| part.prefix.is_some() || part.is_sorted_as_text())
    }

    /// Selects the first `limit` rows of the range.
    pub fn rows(&self, range: &KeyRange, limit: usize) -> Vec<u8> {
        self.ordered(self.schema.own_columns().iter(), range, &format!(" LIMIT {limit}"))
    }

    /// Selects the key of the range's row with this number, counted from 1.
    pub fn key_of_row(&self, range: &KeyRange, number: usize) -> Vec<u8> {
        self.ordered(self.schema.key_columns(), range, &format!(" LIMIT {}, 1", number.saturating_sub(1)))
    }

    /// The query for the roots, if the task reads documents.
    pub fn documents(&self, task: &Task) -> Option<Vec<u8>> {
        match task {
            _ if self.schema.embeds().is_empty() => None,
            Task::Keys(keys) if !keys.is_empty() => Some(self.rows_with_keys(keys)),
            Task::Range { range, rows } => Some(self.rows(range, *rows)),
            _ => None,
        }
    }

    pub fn all_rows(&self) -> Vec<u8> {
        [self.head(self.schema.columns.iter()), b"TRUE".to_vec()].concat()
    }

    pub fn rows_with_keys(&self, keys: &[Key]) -> Vec<u8> {
        let mut out = self.head(self.schema.own_columns().iter());
        let columns: Vec<_> = self.schema.key_columns().collect();
        sql::write_key_match(&mut out, &columns, keys, |out, place, cell| {
            sql::write_value(out, cell, &columns[place].kind)
        });
        out
    }

    /// The statement up to the last of its conditions. Columns are named, since `*` hides invisible ones.
    fn head(&self, columns: impl Iterator<Item = &'a Column>) -> Vec<u8> {
        let selected = sql::list(columns.map(|column| MySql.selected(column)));
        let predicate = self.schema.predicate().map(|predicate| format!("{predicate} AND ")).unwrap_or_default();
        format!("SELECT {selected} FROM {} WHERE {predicate}", sql::table(&self.schema.name)).into_bytes()
    }

    fn ordered(&self, columns: impl Iterator<Item = &'a Column>, range: &KeyRange, limit: &str) -> Vec<u8> {
        let mut out = self.head(columns);
        out.extend(b"TRUE");
        for (bound, upper) in [(&range.after, false), (&range.through, true)] {
            if let Some(key) = bound {
                out.extend(b" AND ");
                self.write_bound(&mut out, key, upper);
            }
        }
        out.extend(b" ORDER BY ");
        sql::write_list(&mut out, &self.parts, |out, part| {
            out.extend(part.expression());
            out.extend(if part.descending { " DESC" } else { "" }.bytes());
        });
        out.extend(limit.bytes());
        out
    }

    /// Writes a bound as `(a > 1 OR a = 1 AND (b > 2))`, since the server uses no index for `(a, b) > (1, 2)`.
    fn write_bound(&self, out: &mut Vec<u8>, key: &Key, upper: bool) {
        for (place, (part, cell)) in self.parts.iter().zip(key.cells()).enumerate() {
            let last = place + 1 == self.parts.len();
            let operator =
                if upper != part.descending { "<" } else { ">" }.to_owned() + if upper && last { "=" } else { "" };
            out.push(b'(');
            part.write_comparison(out, &operator, cell);
            if !last {
                out.extend(b" OR ");
                part.write_comparison(out, "=", cell);
                out.extend(b" AND ");
            }
        }
        out.extend(self.parts.iter().map(|_| b')'));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::table;

    fn query(elements: &str, after: &[Cell<'_>], through: &[Cell<'_>]) -> String {
        let bound = |cells: &[Cell<'_>]| (!cells.is_empty()).then(|| cells.iter().copied().collect());
        let range = KeyRange { after: bound(after), through: bound(through) };
        String::from_utf8(Select::new(&table(elements)).rows(&range, 10)).unwrap()
    }

    #[test]
    fn a_descending_part_turns_its_comparisons_around() {
        let numbers = |digits: &'static [u8]| digits.chunks(1).map(Cell::Number).collect::<Vec<_>>();
        assert_eq!(
            query("a INT, b INT, f FLOAT, PRIMARY KEY (a, b DESC)", &numbers(b"12"), &numbers(b"34")),
            "SELECT `a`, `b`, CAST(`f` AS DOUBLE) FROM `shop`.`t` WHERE TRUE \
         AND (`a` > 1 OR `a` = 1 AND (`b` < 2)) AND (`a` < 3 OR `a` = 3 AND (`b` >= 4)) \
         ORDER BY `a`,`b` DESC LIMIT 10"
        );
    }

    #[test]
    fn text_is_compared_under_its_collation_and_prefix() {
        assert_eq!(
            query("a TEXT, PRIMARY KEY (a(4))", &[Cell::Text(b"it's")], &[]),
            "SELECT `a` FROM `shop`.`t` WHERE TRUE \
         AND (LEFT(`a`, 4) > LEFT(CONVERT('it''s' USING utf8mb4) COLLATE utf8mb4_bin, 4)) \
         ORDER BY LEFT(`a`, 4) LIMIT 10"
        );
    }

    #[test]
    fn an_enum_is_bounded_by_the_numbers_of_its_labels() {
        // The number past the last label matches nothing, and keeps the list from being empty.
        let query = query("a ENUM('z', 'm', 'a') PRIMARY KEY", &[Cell::Text(b"z")], &[Cell::Text(b"m")]);
        assert!(query.contains("(`a` IN (2, 3, 4)) AND (`a` IN (0, 1, 2, 4))"), "{query}");
    }

    #[test]
    fn row_numbers_count_from_one() {
        let query = Select::new(&table("a INT PRIMARY KEY, b INT")).key_of_row(&KeyRange::default(), 100);
        assert_eq!(query, b"SELECT `a` FROM `shop`.`t` WHERE TRUE ORDER BY `a` LIMIT 99, 1");
    }
}
