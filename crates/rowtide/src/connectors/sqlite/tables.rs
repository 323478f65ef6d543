//! Creates and alters the synced tables in SQLite.

use super::adoption::{self, Held};
use super::values::{declared_type, literal, quoted, value};
use crate::store::metadata::TableRecord;
use crate::store::names::{OWN_PREFIX, index_name};
use crate::store::sql::HeldIndex;
use rowtide_core::guard::{ColumnSource, Migration};
use rowtide_core::{Column, ColumnType, Index, Schema};
use rusqlite::{Connection, Result};
use std::collections::BTreeMap;

/// The name of a table while it is rebuilt, and the prefix of a column's while it is renamed.
const DRAFT: &str = "_rowtide_draft";
/// SQLite adds, drops and renames no column of these names in a table that has a rowid.
const ROWID_NAMES: [&str; 3] = ["rowid", "oid", "_rowid_"];

pub(super) fn exists(connection: &Connection, table: &str) -> Result<bool> {
    // `pragma_table_info` would also find built-in tables such as `dbstat`, which a real one may hide.
    let select = "SELECT 1 FROM sqlite_schema WHERE name = ? COLLATE NOCASE AND type IN ('table', 'view')";
    connection.prepare_cached(select)?.exists([table])
}

pub(super) fn has_column(connection: &Connection, table: &str, column: &str) -> Result<bool> {
    connection
        .prepare_cached("SELECT 1 FROM pragma_table_info(?) WHERE name = ? COLLATE NOCASE")?
        .exists([table, column])
}

fn names<'a>(columns: impl Iterator<Item = &'a Column>) -> String {
    columns.map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ")
}

/// Creates a table with the version column `version`.
pub(super) fn create(connection: &Connection, schema: &Schema, version: &str) -> Result<()> {
    connection.execute_batch(&definition(&schema.name.table, schema, version, "", true))
}

/// `others` defines further columns, each with a comma behind it.
fn definition(table: &str, schema: &Schema, version: &str, others: &str, may_have_rowid: bool) -> String {
    let column = |(place, column): (usize, &Column)| {
        format!(
            "{} {}{}, ",
            quoted(&column.name),
            declared_type(&column.kind),
            if schema.is_key(place) { " NOT NULL" } else { "" }
        )
    };
    // A lone INTEGER key is the rowid. Any other would need an index beside it.
    let is_rowid = schema.key_columns().map(|column| declared_type(&column.kind)).eq(["INTEGER"]);
    format!(
        "CREATE TABLE {} ({}{others}{} INTEGER NOT NULL, PRIMARY KEY ({})){}",
        quoted(table),
        schema.columns.iter().enumerate().map(column).collect::<String>(),
        quoted(version),
        names(schema.key_columns()),
        if is_rowid && may_have_rowid { "" } else { " WITHOUT ROWID" },
    )
}

/// Alters the table from `old` to `new`, and keeps the columns that the user has added.
pub(super) fn migrate(connection: &Connection, record: &TableRecord, old: &Schema, new: &Schema) -> Result<()> {
    let version = &record.version_column;
    let migration = Migration::between(old, new);
    let mut theirs = adoption::columns(connection, &new.name.table)?;
    let is_strict = theirs.iter().any(|held| held.is_required && !held.is_key && old.position(&held.name).is_some());
    theirs.retain(|held| old.position(&held.name).is_none() && !held.name.eq_ignore_ascii_case(version));
    let names_rowid = |schema: &Schema, other: &Schema| {
        let is_reserved = |column: &&Column| ROWID_NAMES.iter().any(|name| column.name.eq_ignore_ascii_case(name));
        let stays = |column: &Column| other.columns.iter().any(|kept| kept.id == column.id && kept.name == column.name);
        !schema.columns.iter().filter(is_reserved).all(stays)
    };
    let meets_rowid = names_rowid(old, new) || names_rowid(new, old);
    let rebuild =
        |schema: &Schema, keeps_rows: bool| rebuild(connection, schema, keeps_rows, version, &theirs, !meets_rowid);
    if migration.empties {
        connection.execute("DELETE FROM _rowtide_tombstones WHERE table_id = ?", [record.id])?;
        return rebuild(new, false);
    }
    // An adopted table may not take the NULLs that stand in until the snapshot comes.
    let is_replaced = |(_, source): &(&Column, ColumnSource<'_>)| matches!(source, ColumnSource::Replaced { .. });
    if meets_rowid || (is_strict && migration.columns.iter().any(is_replaced)) {
        rebuild(old, true)?;
    }
    let held = adoption::columns(connection, &new.name.table)?;
    let is_numeric = |column: &&Column| {
        matches!(column.kind.nearest(), ColumnType::Decimal { .. })
            && held.iter().any(|held| column.is_named(&held.name) && held.is_numeric())
    };
    let numeric: Vec<_> = old.columns.iter().filter(is_numeric).collect();
    alter_columns(connection, &migration, new, &numeric)?;
    let is_retyped = |(to, source): &(&Column, ColumnSource<'_>)| {
        source.earlier().is_some_and(|from| declared_type(&from.kind) != declared_type(&to.kind))
    };
    if migration.columns.iter().any(is_retyped) {
        rebuild(new, true)?;
    }
    // A DECIMAL that has outgrown the numbers is text again, with all of its scale.
    for (to, source) in migration.columns.iter().filter(|(to, _)| declared_type(&to.kind) == "TEXT") {
        if let ColumnSource::Kept { from, gain } = source
            && let ColumnType::Decimal { scale, .. } = from.kind.nearest()
            && numeric.contains(from)
        {
            let name = quoted(&to.name);
            let digits = if *scale == 0 {
                name.clone()
            } else {
                format!("iif({name} = 'NaN', {name}, printf('%.{scale}f', {name}))")
            };
            let table = quoted(&new.name.table);
            connection
                .execute(&format!("UPDATE {table} SET {name} = {digits} || ? WHERE {name} IS NOT NULL"), [gain])?;
        }
    }
    Ok(())
}

/// Makes numbers of the DECIMALs that a table of ours holds as text, where that is exact.
pub(super) fn convert_decimals(connection: &Connection, record: &TableRecord, schema: &Schema) -> Result<()> {
    let is_number =
        |column: &&Column| matches!(column.kind, ColumnType::Decimal { .. }) && declared_type(&column.kind) != "TEXT";
    let numbers: Vec<_> = schema.columns.iter().filter(is_number).collect();
    if numbers.is_empty() || record.is_adopted {
        return Ok(());
    }
    let held = adoption::columns(connection, &schema.name.table)?;
    if !held.iter().any(|held| !held.is_numeric() && numbers.iter().any(|column| column.is_named(&held.name))) {
        return Ok(());
    }
    log::info!("turning the DECIMALs of the target's {} into numbers", schema.name.table);
    let version = &record.version_column;
    rebuild(connection, schema, true, version, &users_columns(connection, schema, version)?, true)
}

/// Drops, renames, updates and adds columns, as far as SQLite can do that in place. `numeric` are the DECIMALs that
/// are held as numbers.
fn alter_columns(connection: &Connection, migration: &Migration<'_>, new: &Schema, numeric: &[&Column]) -> Result<()> {
    let table = quoted(&new.name.table);
    let alter = |clause: String| connection.execute_batch(&format!("ALTER TABLE {table} {clause}"));
    for column in &migration.dropped {
        drop_indexes_on(connection, &new.name.table, &column.name)?;
        alter(format!("DROP COLUMN {}", quoted(&column.name)))?;
    }
    // Two columns may trade names, so each goes by way of a name of its own.
    let renamed = || {
        migration
            .columns
            .iter()
            .filter_map(|(to, source)| Some((source.earlier().filter(|from| from.name != to.name)?, to)))
    };
    renamed().try_for_each(|(from, to)| alter(format!("RENAME COLUMN {} TO {DRAFT}_{}", quoted(&from.name), to.id)))?;
    renamed().try_for_each(|(_, to)| alter(format!("RENAME COLUMN {DRAFT}_{} TO {}", to.id, quoted(&to.name))))?;
    for (column, source) in &migration.columns {
        let name = quoted(&column.name);
        let update = |value: &str| format!("UPDATE {table} SET {name} = {value}");
        match source {
            ColumnSource::Kept { from, gain } if gain.is_empty() || numeric.contains(from) => {}
            ColumnSource::Kept { gain, .. } => drop(connection.execute(&update(&format!("{name} || ?")), [gain])?),
            ColumnSource::Replaced { .. } => connection.execute_batch(&update("NULL"))?,
            ColumnSource::Added => {
                // A default fills old rows without rewriting them.
                let fill = value(column.fill_cell(), column, false);
                let default =
                    literal(fill).filter(|_| column.fill.is_some()).map(|literal| format!(" DEFAULT {literal}"));
                alter(format!("ADD COLUMN {name} {}{}", declared_type(&column.kind), default.unwrap_or_default()))?;
                if literal(fill).is_none() {
                    connection.execute(&update("?"), [fill])?;
                }
            }
        }
    }
    Ok(())
}

/// Makes the table anew, as SQLite cannot change a column's type or a key in place. `theirs` are the columns that the
/// user has added.
fn rebuild(
    connection: &Connection,
    schema: &Schema,
    keeps_rows: bool,
    version: &str,
    theirs: &[Held],
    may_have_rowid: bool,
) -> Result<()> {
    let name = &schema.name.table;
    let other = |held: &Held| {
        format!("{} {} DEFAULT ({}), ", quoted(&held.name), held.declared, held.default.as_deref().unwrap_or("NULL"))
    };
    let others: String = theirs.iter().map(other).collect();
    connection.execute_batch(&definition(DRAFT, schema, version, &others, may_have_rowid))?;
    if keeps_rows {
        let others = theirs.iter().map(|held| held.name.as_str()).chain([version]);
        let columns = others.fold(names(schema.columns.iter()), |list, name| list + ", " + &quoted(name));
        connection.execute_batch(&format!("INSERT INTO {DRAFT} ({columns}) SELECT {columns} FROM {}", quoted(name)))?;
    }
    replace(connection, name, DRAFT, true)
}

/// The columns that the user has added to a table of this schema.
fn users_columns(connection: &Connection, schema: &Schema, version: &str) -> Result<Vec<Held>> {
    let mut held = adoption::columns(connection, &schema.name.table)?;
    held.retain(|held| schema.position(&held.name).is_none() && !held.name.eq_ignore_ascii_case(version));
    Ok(held)
}

/// Creates the table in which the next generation is built. False if the table has the user's columns or triggers.
pub(super) fn create_draft(connection: &Connection, record: &TableRecord, old: &Schema, new: &Schema) -> Result<bool> {
    let attached = "SELECT 1 FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE AND type = 'trigger' \
        UNION SELECT 1 FROM pragma_table_xinfo(?1) WHERE cid > ?2";
    if connection.prepare(attached)?.exists((&old.name.table, old.columns.len() as i64))? {
        return Ok(false);
    }
    connection.execute_batch(&definition(&record.draft().table, new, &record.version_column, "", true))?;
    if Migration::between(old, new).empties {
        connection.execute("DELETE FROM _rowtide_tombstones WHERE table_id = ?", [record.id])?;
    }
    Ok(true)
}

/// Gives the table `other` this name, with the triggers and indexes of the one that has it now.
pub(super) fn replace(connection: &Connection, name: &str, other: &str, keeps_our_indexes: bool) -> Result<()> {
    let attached = "SELECT name, sql FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE AND type IN ('index', 'trigger') AND sql IS NOT NULL";
    let mut attached: Vec<(String, String)> = connection
        .prepare(attached)?
        .query_map([name], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<Result<_>>()?;
    attached.retain(|(attachment, _)| keeps_our_indexes || !attachment.starts_with(OWN_PREFIX));
    let table = quoted(name);
    // The older way of renaming does not mind the user's views of the table, which lack it for this moment.
    connection.execute_batch(&format!(
        "DROP TABLE IF EXISTS {table}; PRAGMA legacy_alter_table = ON; ALTER TABLE {other} RENAME TO {table}; PRAGMA legacy_alter_table = OFF;"
    ))?;
    for (attachment, sql) in attached {
        if let Err(error) = connection.execute_batch(&sql) {
            log::warn!("{attachment} on the target's {name} does not fit its new schema, and is dropped: {error}");
        }
    }
    Ok(())
}

fn drop_indexes_on(connection: &Connection, table: &str, column: &str) -> Result<()> {
    let covering =
        "SELECT l.name FROM pragma_index_list(?) l, pragma_index_info(l.name) c WHERE c.name = ? AND l.origin = 'c'";
    let indexes: Vec<String> =
        connection.prepare(covering)?.query_map([table, column], |row| row.get(0))?.collect::<Result<_>>()?;
    for index in indexes {
        log::info!("the target's index {index} goes with the dropped column {table}.{column}");
        connection.execute_batch(&format!("DROP INDEX IF EXISTS {}", quoted(&index)))?;
    }
    Ok(())
}

/// The names of the columns of each index. An expression has an empty one.
pub(super) fn indexes(connection: &Connection, table: &str) -> Result<Vec<HeldIndex>> {
    let select =
        "SELECT l.name, coalesce(c.name, '') FROM pragma_index_list(?) l, pragma_index_info(l.name) c ORDER BY c.seqno";
    let mut indexes = BTreeMap::<String, HeldIndex>::new();
    for part in connection.prepare_cached(select)?.query_map([table], |row| Ok((row.get(0)?, row.get(1)?)))? {
        let (index, column) = part?;
        indexes.entry(index).or_default().columns.push(column);
    }
    Ok(indexes.into_values().collect())
}

/// It gets a name of ours, since all tables share those in SQLite.
pub(super) fn add_index(connection: &Connection, schema: &Schema, index: &Index) -> Result<()> {
    if index.is_fulltext {
        log::info!("SQLite's {} gets no FULLTEXT index {}", schema.name.table, index.name);
        return Ok(());
    }
    let parts = &index.parts;
    let name = index_name(schema, parts);
    let columns = names(parts.iter().map(|part| &schema.columns[part.column]));
    connection
        .execute_batch(&format!("CREATE INDEX IF NOT EXISTS {name} ON {} ({columns})", quoted(&schema.name.table)))
}
