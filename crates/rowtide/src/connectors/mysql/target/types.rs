//! The type that each column gets in this target, and its values as SQL.

use super::{from_postgres, json};
use rowtide_core::{Cell, Collation, Column, ColumnType, Schema};
use rowtide_mysql::{Dialect, sql};

fn collation(name: &str) -> Collation {
    Collation::new(name).unwrap_or(Collation::binary())
}

/// The source's type, or where the target lacks that, one that holds all its values.
pub(super) fn held_as(kind: &ColumnType, is_key: bool, dialect: &Dialect) -> ColumnType {
    let ascii = |length| ColumnType::VarChar { length, collation: collation("ascii_bin") };
    match kind {
        // MariaDB's JSON is this type, with a check that refuses documents nested more than 32 deep.
        ColumnType::Json if dialect.mariadb => ColumnType::Text { size: 4, collation: collation("utf8mb4_bin") },
        ColumnType::Vector(_) if !dialect.has_vectors => ColumnType::Blob { size: 3 },
        ColumnType::Uuid if !dialect.has_address_types => ascii(36),
        ColumnType::Inet4 | ColumnType::Inet6 if !dialect.has_address_types => ascii(45),
        _ => match kind.collation().filter(|wanted| !dialect.has_collation(wanted)) {
            None => kind.clone(),
            Some(wanted) => kind.with_collation(stand_in(wanted, kind, is_key, dialect)),
        },
    }
}

/// A collation in place of one that the target lacks. Keys and labels that the source tells apart must stay apart,
/// which only a binary collation that does not pad ensures.
pub(super) fn stand_in(wanted: &Collation, kind: &ColumnType, is_key: bool, dialect: &Dialect) -> Collation {
    let must_tell_apart =
        is_key || matches!(kind, ColumnType::Enum { .. } | ColumnType::Set { .. }) || !wanted.name().ends_with("_ci");
    let usual = dialect.default_collation(wanted.charset()).filter(|_| !must_tell_apart).cloned();
    let exact = [format!("{}_nopad_bin", wanted.charset()), "utf8mb4_0900_bin".into(), "utf8mb4_nopad_bin".into()];
    let exact = exact.iter().map(|name| collation(name)).find(|name| dialect.has_collation(name));
    usual.or(exact).unwrap_or(collation("utf8mb4_bin"))
}

/// A table's columns as this target holds them.
pub(super) fn columns(schema: &Schema, dialect: &Dialect) -> Vec<Column> {
    let held = |(place, column): (usize, &Column)| {
        let nearest = column.kind.as_postgres().map(|kind| from_postgres::column_type(schema, place, kind));
        let kind = match held_as(nearest.as_ref().unwrap_or(&column.kind), schema.is_key(place), dialect) {
            // Text takes more bytes in another character set.
            ColumnType::Text { size, collation }
                if column.kind.collation().is_some_and(|old| old.charset() != collation.charset()) =>
            {
                ColumnType::Text { size: (size + 1).min(4), collation }
            }
            kind => kind,
        };
        Column { kind, ..column.clone() }
    };
    schema.columns.iter().enumerate().map(held).collect()
}

/// Whether the target holds the column in another character set.
pub(super) fn is_converted(source: &Column, held: &Column) -> bool {
    source.kind.collation().map(Collation::charset) != held.kind.collation().map(Collation::charset)
}

/// Writes a cell of the column `source` for the target's column `held`.
#[inline]
pub(super) fn write_cell(out: &mut Vec<u8>, cell: Cell<'_>, source: &Column, held: &Column) {
    match cell {
        _ if let Some(kind) = source.kind.as_postgres() => from_postgres::write_cell(out, cell, kind, &held.kind),
        Cell::Text(text) if held.kind == ColumnType::Json => json::write_document(out, text),
        Cell::Inexact { text, .. } if is_converted(source, held) => sql::write_quoted(out, text),
        _ => sql::write_value(out, cell, &held.kind),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(declared: &str) -> ColumnType {
        ColumnType::parse(declared).unwrap()
    }

    fn varchar(name: &str) -> ColumnType {
        ColumnType::VarChar { length: 10, collation: collation(name) }
    }

    fn mysql() -> Dialect {
        Dialect {
            collations: (1..).zip(["utf8mb4_0900_ai_ci", "utf8mb4_0900_bin"].map(collation)).collect(),
            charsets: [("utf8mb4".to_owned(), (collation("utf8mb4_0900_ai_ci"), 4))].into_iter().collect(),
            ..Dialect::default()
        }
    }

    #[test]
    fn a_type_that_the_target_lacks_gets_one_that_holds_its_values() {
        let mariadb = Dialect { mariadb: true, has_address_types: true, ..Dialect::default() };
        assert_eq!(held_as(&ColumnType::Json, false, &mysql()), ColumnType::Json);
        assert_eq!(
            held_as(&ColumnType::Json, false, &mariadb),
            ColumnType::Text { size: 4, collation: collation("utf8mb4_bin") }
        );
        assert_eq!(held_as(&ColumnType::Uuid, true, &mariadb), ColumnType::Uuid);
        assert_eq!(
            held_as(&ColumnType::Uuid, true, &mysql()),
            ColumnType::VarChar { length: 36, collation: collation("ascii_bin") }
        );
        assert_eq!(held_as(&ColumnType::Vector(3), false, &mysql()), kind("mediumblob"));
    }

    #[test]
    fn a_missing_collation_is_replaced_by_one_that_keeps_keys_apart() {
        let held = |name: &str, is_key: bool| held_as(&varchar(name), is_key, &mysql());
        assert_eq!(held("utf8mb4_0900_ai_ci", true), varchar("utf8mb4_0900_ai_ci"));
        assert_eq!(held("utf8mb4_uca1400_ai_ci", false), varchar("utf8mb4_0900_ai_ci"));
        assert_eq!(held("utf8mb4_uca1400_ai_ci", true), varchar("utf8mb4_0900_bin"));
        assert_eq!(held("utf8mb4_uca1400_as_cs", false), varchar("utf8mb4_0900_bin"));
    }
}
