//! Creates and alters the synced tables in MySQL.
//!
//! Each statement leaves its schema's age in the comment of the version column, which tells whoever comes after
//! a crash whether it ran.

use super::{metadata, types};
use crate::store::metadata::TableRecord;
use crate::store::names::index_name;
use crate::util::text::join;
use rowtide_core::guard::{ColumnSource, Migration};
use rowtide_core::{Cell, Column, ColumnType, Fault, KeyPart, Result, Schema};
use rowtide_mysql::{Connection, Dialect, sql};
use std::collections::BTreeMap;

const ROW_TOO_LARGE: u16 = 1118;
/// An index does not fit the new type of one of its columns.
const INDEX_MISFITS: [u16; 5] = [1071, 1089, 1170, 1252, 3152];

/// Creates the table, or alters it from the schema `old`.
pub(super) fn migrate(
    connection: &mut Connection,
    dialect: &Dialect,
    record: &TableRecord,
    old: Option<&Schema>,
    new: &Schema,
) -> Result<()> {
    let mut change = Change { connection, dialect, record, new, moves_strings_out: false };
    match old {
        None => change.create(),
        Some(old) => change.alter(old),
    }
}

/// The columns of a key or an index, as a statement lists them.
pub(super) fn parts(schema: &Schema, parts: &[KeyPart]) -> String {
    let prefix = |part: &KeyPart| part.prefix.map_or(String::new(), |length| format!("({length})"));
    sql::list(parts.iter().map(|part| sql::name(&schema.columns[part.column].name) + &prefix(part)))
}

/// The DDL that gives one table the schema `new`.
struct Change<'a> {
    connection: &'a mut Connection,
    dialect: &'a Dialect,
    record: &'a TableRecord,
    new: &'a Schema,
    /// The version column has taken a row past the server's limit, so long strings move out of the row.
    moves_strings_out: bool,
}

impl Change<'_> {
    /// A column's definition. Only the key is `NOT NULL`.
    fn definition(&self, held: &Column, is_key: bool) -> String {
        let kind = match held.kind.clone() {
            ColumnType::VarChar { length: 64.., collation } if self.moves_strings_out && !is_key => {
                ColumnType::Text { size: 2, collation }
            }
            ColumnType::VarBinary(256..) if self.moves_strings_out && !is_key => ColumnType::Blob { size: 2 },
            kind => kind,
        };
        // Without a default, an older server would make a TIMESTAMP key follow the clock.
        let still = if is_key && matches!(kind, ColumnType::Timestamp(_)) { " DEFAULT 0" } else { "" };
        format!("{} {kind} {}{still}", sql::name(&held.name), if is_key { "NOT NULL" } else { "NULL" })
    }

    fn version_column(&self) -> String {
        let name = sql::name(&self.record.version_column);
        let default = if self.record.is_adopted { " DEFAULT 0" } else { "" };
        format!("{name} BIGINT NOT NULL{default} COMMENT '{}'", metadata::age_comment(self.new))
    }

    /// Runs the statement. If the row would be too large, it is built again with `moves_strings_out` set.
    fn execute(&mut self, statement: impl Fn(&Self) -> Vec<u8>) -> Result<()> {
        match self.connection.execute(statement(self)) {
            Err(error)
                if error.code == Some(ROW_TOO_LARGE) && !std::mem::replace(&mut self.moves_strings_out, true) =>
            {
                self.execute(statement)
            }
            outcome => outcome,
        }
    }

    fn create(&mut self) -> Result<()> {
        let new = self.new;
        let columns = types::columns(new, self.dialect);
        self.execute(|change| {
            let columns = sql::list(
                columns.iter().enumerate().map(|(place, column)| change.definition(column, new.is_key(place))),
            );
            let table = sql::name(&new.name.table);
            let version = change.version_column();
            let key = parts(new, &new.key);
            format!(
                "CREATE TABLE {table} ({columns}, {version}, PRIMARY KEY ({key})) ENGINE = InnoDB ROW_FORMAT = DYNAMIC"
            )
            .into_bytes()
        })
    }

    fn alter(&mut self, old: &Schema) -> Result<()> {
        let id = self.record.id;
        let migration = Migration::between(old, self.new);
        let table = sql::name(&self.new.name.table);
        let replaced = migration.columns.iter().filter(|(_, source)| matches!(source, ColumnSource::Replaced { .. }));
        let replaced: Vec<_> = replaced.filter_map(|(_, source)| old.position(&source.earlier()?.name)).collect();
        let emptied =
            sql::list(replaced.iter().map(|place| format!("{} = NULL", sql::name(&old.columns[*place].name))));
        if migration.empties {
            self.connection
                .execute(format!("TRUNCATE TABLE {table}; DELETE FROM _rowtide_tombstones WHERE table_id = {id}"))?;
        } else if !emptied.is_empty() {
            if self.record.is_adopted {
                let held = types::columns(old, self.dialect);
                let nullable = replaced.iter().map(|place| format!("MODIFY {}", self.definition(&held[*place], false)));
                self.connection.execute(format!("ALTER TABLE {table} {}", sql::list(nullable)))?;
            }
            self.connection.execute(format!("UPDATE {table} SET {emptied}"))?;
        }
        match self.execute(|change| change.alter_statement(old, &migration)) {
            Err(error) if error.code.is_some_and(|code| INDEX_MISFITS.contains(&code)) => {
                self.drop_indexes_on_retyped(&migration)?;
                self.execute(|change| change.alter_statement(old, &migration))
            }
            outcome => outcome,
        }
    }

    /// The one `ALTER TABLE` that takes the table from `old` to the new schema.
    fn alter_statement(&self, old: &Schema, migration: &Migration<'_>) -> Vec<u8> {
        let new = self.new;
        let old_columns = types::columns(old, self.dialect);
        let new_columns = types::columns(new, self.dialect);
        let mut out =
            format!("ALTER TABLE {} MODIFY {}", sql::name(&new.name.table), self.version_column()).into_bytes();
        for column in &migration.dropped {
            out.extend(format!(", DROP COLUMN {}", sql::name(&column.name)).bytes());
        }
        for (place, ((column, source), held)) in migration.columns.iter().zip(&new_columns).enumerate() {
            let definition = self.definition(held, new.is_key(place));
            if let Some(from) = source.earlier().and_then(|from| old.position(&from.name)) {
                if definition != self.definition(&old_columns[from], old.is_key(from)) {
                    out.extend(format!(", CHANGE {} {definition}", sql::name(&old.columns[from].name)).bytes());
                }
                continue;
            }
            out.extend(format!(", ADD COLUMN {definition}").bytes());
            if column.fill.is_some() && !migration.empties {
                self.write_default(&mut out, column, held);
            }
            out.extend(
                place
                    .checked_sub(1)
                    .map_or(" FIRST".into(), |before| format!(" AFTER {}", sql::name(&new.columns[before].name)))
                    .bytes(),
            );
        }
        if migration.empties {
            out.extend(format!(", DROP PRIMARY KEY, ADD PRIMARY KEY ({})", parts(new, &new.key)).bytes());
        }
        out
    }

    /// Appends the `DEFAULT` that fills a new column in the rows that are there. `held` is that column in the target.
    fn write_default(&self, out: &mut Vec<u8>, column: &Column, held: &Column) {
        // The long types take a default only as an expression.
        let is_long = self.moves_strings_out
            || matches!(held.kind, ColumnType::Text { .. } | ColumnType::Blob { .. } | ColumnType::Json);
        out.extend(if is_long { " DEFAULT (" } else { " DEFAULT " }.bytes());
        match column.fill_cell() {
            // MySQL 8.0 cannot read its own spelling of an empty hexadecimal literal.
            Cell::Text([]) | Cell::Bytes([]) => out.extend(b"''"),
            Cell::Text(text) if is_long => {
                out.extend(format!("CONVERT(x'{}' USING utf8mb4)", hex::encode(text)).bytes())
            }
            Cell::Bytes(bytes) => out.extend(format!("x'{}'", hex::encode(bytes)).bytes()),
            cell => types::write_cell(out, cell, column, held),
        }
        out.extend(if is_long { ")" } else { "" }.bytes());
    }

    fn drop_indexes_on_retyped(&mut self, migration: &Migration<'_>) -> Result<()> {
        let table = &self.new.name.table;
        let retyped =
            migration.columns.iter().filter_map(|(to, source)| source.earlier().filter(|from| from.kind != to.kind));
        let retyped: Vec<_> = retyped.collect();
        for (index, columns) in indexes(self.connection, table)? {
            if index != "PRIMARY" && columns.iter().any(|name| retyped.iter().any(|column| column.is_named(name))) {
                log::warn!(
                    "the index {index} on the target's {table} does not fit its column's new type, and is dropped"
                );
                self.connection.execute(format!(
                    "ALTER TABLE {} DROP INDEX {}",
                    sql::name(table),
                    sql::name(&index)
                ))?;
            }
        }
        Ok(())
    }
}

/// Each index of the table, with the names of its columns.
pub(super) fn indexes(connection: &mut Connection, table: &str) -> Result<BTreeMap<String, Vec<String>>> {
    let mut indexes = BTreeMap::<_, Vec<_>>::new();
    for part in connection.query(format!("SHOW INDEX FROM {}", sql::name(table)))? {
        indexes.entry(part.text(2)).or_default().push(part.text(4));
    }
    Ok(indexes)
}

/// Adds an index, or warns if the server refuses it.
pub(super) fn add_index(connection: &mut Connection, schema: &Schema, index: &[KeyPart]) -> Result<()> {
    let table = &schema.name.table;
    let name = index_name(schema, index);
    match connection.execute(format!("ALTER TABLE {} ADD INDEX {name} ({})", sql::name(table), parts(schema, index))) {
        // The rows are right without it.
        Err(error) if error.fault == Fault::Stop => {
            let columns = join(index.iter().map(|part| &schema.columns[part.column].name), ", ");
            log::warn!("the target's {table} gets no index on {columns}: {error}");
            Ok(())
        }
        outcome => outcome,
    }
}
