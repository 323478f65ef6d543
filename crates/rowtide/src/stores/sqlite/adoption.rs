//! Whether the guard can hold in a table that the user has made.

use super::values::{declared_type, quoted};
use crate::stores::books::{check_version_column, highest_foreign_version, may_be_null};
use rowtide_core::{Error, Schema};
use rusqlite::{Connection, Result};
use std::collections::BTreeSet;

/// A column as the table has it.
pub(super) struct Held {
    pub name: String,
    pub declared: String,
    pub is_required: bool,
    pub default: Option<String>,
    pub is_key: bool,
}

pub(super) fn columns(connection: &Connection, table: &str) -> Result<Vec<Held>> {
    let mut select =
        connection.prepare(r#"SELECT name, upper(type), "notnull", dflt_value, pk > 0 FROM pragma_table_info(?)"#)?;
    let held = |row: &rusqlite::Row<'_>| {
        Ok(Held {
            name: row.get(0)?,
            declared: row.get(1)?,
            is_required: row.get(2)?,
            default: row.get(3)?,
            is_key: row.get(4)?,
        })
    };
    select.query_map([table], held)?.collect()
}

/// How SQLite converts what a column of this declared type is given. Empty if it does not.
fn affinity(declared: &str) -> &'static str {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if has(&["INT"]) => "INTEGER",
        () if has(&["CHAR", "CLOB", "TEXT"]) => "TEXT",
        () if has(&["BLOB"]) || declared.is_empty() => "",
        () if has(&["REAL", "FLOA", "DOUB"]) => "REAL",
        () => "NUMERIC",
    }
}

pub(super) fn problems(connection: &Connection, schema: &Schema, version: &str) -> Result<Vec<Error>> {
    let (table, mut problems) = (&schema.name.table, Vec::from_iter(check_version_column(schema, version).err()));
    let mut refuse = |cause: String, fix: String| {
        problems.push(Error::setup(format!("the target's {table} cannot be adopted: {cause}")).fix(fix))
    };
    let add = |name: &str, kind: &str| format!("ALTER TABLE {} ADD COLUMN {} {kind};", quoted(table), quoted(name));
    let mut theirs = columns(connection, table)?;
    let key: BTreeSet<_> = theirs.iter().filter(|held| held.is_key).map(|held| held.name.to_lowercase()).collect();
    if key != schema.key_columns().map(|column| column.name.to_lowercase()).collect() {
        let names: Vec<_> = schema.key_columns().map(|column| quoted(&column.name)).collect();
        refuse(
            "its primary key is not the source's".into(),
            format!("make it again with PRIMARY KEY ({})", names.join(", ")),
        );
    }
    let mut take = |name: &str| {
        Some(theirs.remove(theirs.iter().position(|held| held.name.to_lowercase() == name.to_lowercase())?))
    };
    for column in &schema.columns {
        let (name, wanted) = (&column.name, declared_type(&column.kind));
        // No date reads as a number, and no column converts a BLOB.
        let is_dated = matches!(
            column.kind,
            rowtide_core::ColumnType::Date
                | rowtide_core::ColumnType::DateTime(_)
                | rowtide_core::ColumnType::Timestamp(_)
        );
        let held = take(name);
        if held.as_ref().is_some_and(|held| held.is_required) && may_be_null(schema, column) {
            refuse(
                format!("its {name} would not take the source's NULL"),
                format!("make it again without NOT NULL on {name}"),
            );
        }
        match held.map(|held| affinity(&held.declared)) {
            None => refuse(format!("it lacks the column {name}"), add(name, wanted)),
            Some(held)
                if held.is_empty()
                    || held == wanted
                    || wanted == "BLOB"
                    || is_dated
                    || (held, wanted) == ("NUMERIC", "INTEGER") => {}
            Some(_) => refuse(
                format!("its {name} would convert or round some values"),
                format!("make it again with {name} as {}", if wanted.is_empty() { "BLOB" } else { wanted }),
            ),
        }
    }
    match take(version) {
        None => refuse(
            format!("it has no version column {version}; name another with --version-column"),
            add(version, "INTEGER NOT NULL DEFAULT 0"),
        ),
        Some(held) if affinity(&held.declared) != "INTEGER" || !held.is_required => {
            refuse(
                format!("its {version} cannot hold versions"),
                format!("make it again with {version} as INTEGER NOT NULL DEFAULT 0"),
            );
        }
        Some(_) => {
            let too_high = format!(
                "SELECT 1 FROM {} WHERE {} > {}",
                quoted(table),
                quoted(version),
                highest_foreign_version(schema)
            );
            if connection.prepare(&too_high)?.exists([])? {
                refuse(
                    "it has versions that ours would lose to".into(),
                    format!("UPDATE {} SET {} = 0;", quoted(table), quoted(version)),
                );
            }
        }
    }
    for held in theirs.iter().filter(|held| held.is_required && held.default.is_none()) {
        refuse(
            format!("the source has no value for its {}", held.name),
            "make it again with a default for that column".into(),
        );
    }
    let special =
        "SELECT 1 FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND (sql LIKE '%ON CONFLICT%' OR type = 'view')
        UNION SELECT 1 FROM pragma_table_xinfo(?1) WHERE hidden";
    if connection.prepare(special)?.exists([table])? {
        refuse(
            "it is a view, or has a generated column or an ON CONFLICT clause".into(),
            "make it again as a plain table, and put a view on it".into(),
        );
    }
    let clashing = r#"SELECT DISTINCT l.name, l.origin FROM pragma_index_list(?) l, pragma_index_xinfo(l.name) c
        WHERE l."unique" AND c.key AND (l.origin <> 'pk' OR c.coll <> 'BINARY')"#;
    for index in connection
        .prepare(clashing)?
        .query_map([table], |row| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?)))?
    {
        match index? {
            (_, origin) if origin == "pk" => {
                refuse("its key's collation may take two keys for one".into(), "make it again without COLLATE".into())
            }
            (name, origin) => {
                let fix = if origin == "c" {
                    format!("DROP INDEX {};", quoted(&name))
                } else {
                    "make it again without UNIQUE".into()
                };
                refuse(format!("rows that arrive out of order could clash in its unique key {name}"), fix);
            }
        }
    }
    Ok(problems)
}
