//! Creates and alters the synced tables in PostgreSQL.

use super::layout::{HeldType, find, held_columns};
use super::{names, types, values};
use crate::store::metadata::{TableRecord, age_comment};
use crate::store::sql::HeldIndex;
use crate::util::text::join;
use rowtide_core::guard::{ColumnSource, Migration};
use rowtide_core::{Cell, Column, Error, Fault, Index, KeyPart, Result, Schema, TableName};
use rowtide_postgres::{Connection, code, sql};

/// An entry of a B-tree can have 2,704 bytes.
const MAX_INDEX_BYTES: u32 = 2600;
const MAX_COLUMNS: usize = 1600;

fn quoted(name: &str) -> String {
    sql::name(&names::column(name))
}

/// The columns of a key or an index, as a statement lists them.
pub(super) fn parts(schema: &Schema, parts: &[KeyPart]) -> String {
    sql::list(parts.iter().map(|part| quoted(&schema.columns[part.column].name)))
}

/// Why no table could have this schema.
pub(super) fn obstacle(schema: &Schema) -> Option<Error> {
    let name = &schema.name;
    (schema.columns.len() >= MAX_COLUMNS).then(|| {
        let error =
            Error::stop(format!("{name} has {} columns, and the target has room for 1,599", schema.columns.len()));
        error.fix("leave some out with --exclude-columns").of_one_table().in_table(name)
    })
}

/// Creates the table, or alters it from the schema `old`.
pub(super) fn migrate(
    connection: &mut Connection,
    record: &TableRecord,
    old: Option<&Schema>,
    new: &Schema,
) -> Result<()> {
    obstacle(new).map_or(Ok(()), Err)?;
    match old {
        None => create(connection, record, new)?,
        Some(old) => alter(connection, record, old, new)?,
    }
    let table = record.written_name();
    let held = held_columns(connection, &table)?;
    let version = find(&held, &record.version_column).map_or(quoted(&record.version_column), |held| sql::name(&held.0));
    connection.execute(format!("COMMENT ON COLUMN {table}.{version} IS '{}'", age_comment(new)))
}

/// Only the key is `NOT NULL`.
fn create(connection: &mut Connection, record: &TableRecord, schema: &Schema) -> Result<()> {
    let namespace = names::place(schema).database;
    // The server looks at the right to create a schema even if that is there.
    let is_missing = format!("SELECT WHERE to_regnamespace({}) IS NULL", sql::text(&sql::name(&namespace)));
    if !connection.query(is_missing)?.is_empty() {
        let lock = names::lock(&TableName::new(&namespace, ""));
        // A lock on the catalog's own table has this session take in what others have committed.
        connection.execute(format!(
            "SELECT pg_advisory_xact_lock({lock}); SELECT FROM pg_namespace LIMIT 0; CREATE SCHEMA IF NOT EXISTS {}",
            sql::name(&namespace)
        ))?;
    }
    let definition = |(place, column): (usize, &Column)| {
        Ok(format!("{} {}", quoted(&column.name), types::declared(connection, &column.kind, schema.is_key(place))?))
    };
    let columns = sql::list(schema.columns.iter().enumerate().map(definition).collect::<Result<Vec<_>>>()?);
    let version = quoted(&record.version_column);
    let key = parts(schema, &schema.key);
    connection
        .execute(format!("CREATE TABLE {} ({columns}, {version} bigint NOT NULL, PRIMARY KEY ({key}))", record.name))
}

fn alter(connection: &mut Connection, record: &TableRecord, old: &Schema, new: &Schema) -> Result<()> {
    let table = record.written_name();
    let migration = Migration::between(old, new);
    let held = held_columns(connection, &table)?;
    let present = |column: &Column| find(&held, &column.name).map_or(quoted(&column.name), |held| sql::name(&held.0));
    // Each list is one statement, or for renames one each, in this order.
    let mut removals = Vec::new();
    let mut set_aside = Vec::new();
    let mut renames = Vec::new();
    let mut changes = Vec::new();
    let mut endings = Vec::new();
    if migration.empties {
        connection.execute(format!(
            "TRUNCATE ONLY {table}; DELETE FROM _rowtide_tombstones WHERE table_id = {}",
            record.id
        ))?;
        let key = format!(
            "SELECT conname FROM pg_constraint WHERE conrelid = {}::regclass AND contype = 'p'",
            sql::text(&table)
        );
        removals
            .extend(connection.query(key)?.iter().map(|key| format!("DROP CONSTRAINT {}", sql::name(&key.text(0)))));
    }
    removals.extend(migration.dropped.iter().map(|column| format!("DROP COLUMN {}", present(column))));
    for (place, (column, source)) in migration.columns.iter().enumerate() {
        let mut name = quoted(&column.name);
        let is_key = new.is_key(place);
        let Some(from) = source.earlier() else {
            let fill = literal(column.fill_cell(), column).filter(|_| !migration.empties);
            let default = fill.iter().map(|fill| format!(" DEFAULT {fill}")).collect::<String>();
            changes.push(format!("ADD COLUMN {name} {}{default}", types::declared(connection, &column.kind, is_key)?));
            endings.extend(fill.map(|_| format!("ALTER COLUMN {name} DROP DEFAULT")));
            continue;
        };
        if from.name == column.name {
            name = present(from);
        } else {
            // Two columns may swap their names.
            set_aside.push(format!("RENAME COLUMN {} TO _rowtide_{place}", present(from)));
            renames.push(format!("RENAME COLUMN _rowtide_{place} TO {name}"));
        }
        let is_replaced = matches!(source, ColumnSource::Replaced { .. });
        if is_replaced {
            changes.push(format!("ALTER COLUMN {name} DROP IDENTITY IF EXISTS"));
        }
        if !is_key && (is_replaced || old.key_columns().any(|key| key.id == from.id)) {
            changes.push(format!("ALTER COLUMN {name} DROP NOT NULL"));
        }
        if is_replaced {
            let kind = types::declared(connection, &column.kind, is_key)?;
            changes.push(format!("ALTER COLUMN {name} DROP DEFAULT, ALTER COLUMN {name} TYPE {kind} USING NULL"));
        } else if from.kind != column.kind && is_outgrown(connection, &held, from, column)? {
            let values = types::widened(&name, &from.kind, &types::held(connection, &column.kind)?);
            changes.push(format!(
                "ALTER COLUMN {name} TYPE {} USING {values}",
                types::declared(connection, &column.kind, is_key)?
            ));
        }
    }
    if migration.empties {
        let named = |column: &Column| {
            if find(&held, &column.name).is_some() && old.columns.iter().any(|it| it.name == column.name) {
                present(column)
            } else {
                quoted(&column.name)
            }
        };
        endings.push(format!("ADD PRIMARY KEY ({})", sql::list(new.key_columns().map(named))));
    }
    let statements = [sql::list(removals)]
        .into_iter()
        .chain(set_aside)
        .chain(renames)
        .chain([sql::list(changes), sql::list(endings)]);
    connection.execute(join(statements.filter(|it| !it.is_empty()).map(|it| format!("ALTER TABLE {table} {it}")), "; "))
}

/// Whether a column that the source has widened needs another type. One that the user has made may have a length.
fn is_outgrown(connection: &mut Connection, held: &[(String, HeldType)], from: &Column, to: &Column) -> Result<bool> {
    let chosen = types::held(connection, &to.kind)?;
    Ok(types::native(&from.kind) != types::native(&to.kind)
        || find(held, &from.name).is_some_and(|(_, kind)| !types::holds(&kind.whole, &to.kind, &chosen)))
}

/// `None` for NULL.
fn literal(cell: Cell<'_>, column: &Column) -> Option<String> {
    let value = values::encode(cell, &column.kind, false)?;
    Some(sql::text(&if matches!(cell, Cell::Bytes(_)) {
        format!("\\x{}", hex::encode(value))
    } else {
        String::from_utf8_lossy(&value).into()
    }))
}

/// The table's indexes, each with the source's names for its columns.
pub(super) fn indexes(connection: &mut Connection, schema: &Schema) -> Result<Vec<HeldIndex>> {
    let rows = connection.query(format!(
        "SELECT indexrelid, attname FROM pg_index, unnest(indkey) WITH ORDINALITY AS k(number, place), pg_attribute \
         WHERE indrelid = {}::regclass AND attrelid = indrelid AND attnum = number AND indpred IS NULL ORDER BY 1, place",
        sql::text(&names::table(schema))
    ))?;
    let ours = |held: String| {
        schema.columns.iter().find(|column| names::column(&column.name) == held).map_or(held, |it| it.name.clone())
    };
    let index = |parts: &[rowtide_net::Record]| HeldIndex {
        columns: parts.iter().map(|part| ours(part.text(1))).collect(),
        is_fulltext: false,
    };
    Ok(rows.chunk_by(|a, b| a.bytes(0) == b.bytes(0)).map(index).collect())
}

/// Runs a statement about an index. If the server refuses it, this gives the cause, and the transaction goes on.
pub(super) fn try_indexing(connection: &mut Connection, statement: &str) -> Result<Option<String>> {
    match connection.execute(format!("SAVEPOINT indexing; {statement}; RELEASE indexing")) {
        Err(error) if error.fault == Fault::Stop && !error.code.is_some_and(code::is_a_breakdown) => {
            connection.execute("ROLLBACK TO indexing").map(|()| Some(error.cause))
        }
        outcome => outcome.map(|()| None),
    }
}

/// Adds an index, unless the server refuses it, or might later refuse a row for its sake. The rows are right without.
pub(super) fn add_index(connection: &mut Connection, schema: &Schema, index: &Index) -> Result<()> {
    let columns = || index.parts.iter().map(|part| &schema.columns[part.column]);
    let bytes = columns().map(|column| types::index_bytes(&column.kind)).sum::<Option<u32>>();
    let why = if index.is_fulltext {
        "it has no such full-text index".into()
    } else if bytes.is_none_or(|bytes| bytes > MAX_INDEX_BYTES) {
        "its values may be too long for one".into()
    } else {
        let create = format!("CREATE INDEX ON {} ({})", names::table(schema), parts(schema, &index.parts));
        let Some(refusal) = try_indexing(connection, &create)? else { return Ok(()) };
        refusal
    };
    log::info!(
        "the target's {} gets no index on {}: {why}",
        schema.name.table,
        join(columns().map(|column| &column.name), ", ")
    );
    Ok(())
}
