//! How a table that the user has made in SQLite measures up, and what would mend it.

use super::values::{declared_type, quoted};
use crate::store::sql::{Hazard, Remedy, TargetColumn, TargetTable};
use crate::util::text::join;
use rowtide_core::{ColumnType, Schema};
use rusqlite::{Connection, Result};
use std::collections::BTreeSet;

const VERSION_TYPE: &str = "INTEGER NOT NULL DEFAULT 0";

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

impl Held {
    /// Whether it makes a number of text that reads as one.
    pub fn is_numeric(&self) -> bool {
        !matches!(affinity(&self.declared), "TEXT" | "")
    }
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

/// Whether a column of this affinity keeps every value of that type as it is given.
fn keeps_values(affinity: &str, kind: &ColumnType) -> bool {
    let wanted = declared_type(kind);
    // No date reads as a number, and no column converts a BLOB.
    let is_dated = matches!(kind.nearest(), ColumnType::Date | ColumnType::DateTime(_) | ColumnType::Timestamp(_));
    affinity.is_empty()
        || affinity == wanted
        || wanted == "BLOB"
        || is_dated
        || (matches!(kind.nearest(), ColumnType::Decimal { .. })
            && (affinity == "TEXT" || (affinity, wanted) == ("NUMERIC", "REAL")))
        || (affinity == "NUMERIC" && wanted == "INTEGER")
}

/// The user's table, as the rules of `--adopt` need it.
pub(super) fn describe(connection: &Connection, schema: &Schema) -> Result<TargetTable> {
    let theirs = columns(connection, &schema.name.table)?;
    let key: BTreeSet<_> = theirs.iter().filter(|held| held.is_key).map(|held| held.name.to_lowercase()).collect();
    let column = |held: Held| {
        let affinity = affinity(&held.declared);
        let ours = schema.columns.iter().find(|column| column.name.to_lowercase() == held.name.to_lowercase());
        TargetColumn {
            is_nullable: !held.is_required,
            needs_value: held.is_required && held.default.is_none(),
            holds_versions: affinity == "INTEGER",
            misfit: ours
                .filter(|ours| !keeps_values(affinity, &ours.kind))
                .map(|_| "would convert or round some values"),
            name: held.name,
            declared: held.declared,
        }
    };
    Ok(TargetTable {
        columns: theirs.into_iter().map(column).collect(),
        has_key: !key.is_empty(),
        has_same_key: key == schema.key_columns().map(|column| column.name.to_lowercase()).collect(),
        hazards: hazards(connection, &schema.name.table)?,
        show: str::to_owned,
    })
}

/// What in the table's definition could make it refuse a write, or take two keys for one.
fn hazards(connection: &Connection, table: &str) -> Result<Vec<Hazard>> {
    let mut hazards = Vec::new();
    let mut refuse = |cause: &str, fix: &str| hazards.push(Hazard { cause: cause.into(), fix: fix.into() });
    let special =
        "SELECT 1 FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND (sql LIKE '%ON CONFLICT%' OR type = 'view')
        UNION SELECT 1 FROM pragma_table_xinfo(?1) WHERE hidden";
    if connection.prepare(special)?.exists([table])? {
        refuse(
            "it is a view, or has a generated column or an ON CONFLICT clause",
            "make it again as a plain table, and put a view on it",
        );
    }
    let clashing = r#"SELECT DISTINCT l.name, l.origin FROM pragma_index_list(?) l, pragma_index_xinfo(l.name) c
        WHERE l."unique" AND c.key AND (l.origin <> 'pk' OR c.coll <> 'BINARY')"#;
    for index in connection.prepare(clashing)?.query_map([table], |row| Ok((row.get(0)?, row.get(1)?)))? {
        let (name, origin): (String, String) = index?;
        let clash = format!("rows that arrive out of order could clash in its unique key {name}");
        match origin.as_str() {
            "pk" => refuse("its key's collation may take two keys for one", "make it again without COLLATE"),
            "c" => refuse(&clash, &format!("DROP INDEX {};", quoted(&name))),
            _ => refuse(&clash, "make it again without UNIQUE"),
        }
    }
    Ok(hazards)
}

/// How to carry a remedy out. SQLite can add a column but change none, so most need the table made again.
pub(super) fn advise(schema: &Schema, remedy: Remedy<'_>) -> String {
    let table = quoted(&schema.name.table);
    let add = |name: &str, kind: &str| format!("ALTER TABLE {table} ADD COLUMN {} {kind};", quoted(name));
    let name = |place: usize| &schema.columns[place].name;
    let kind = |place: usize| declared_type(&schema.columns[place].kind);
    match remedy {
        Remedy::AddColumn(place) => add(name(place), kind(place)),
        Remedy::AllowNull(place) => format!("make it again without NOT NULL on {}", name(place)),
        Remedy::Retype(place) if kind(place).is_empty() => format!("make it again with {} as BLOB", name(place)),
        Remedy::Retype(place) => format!("make it again with {} as {}", name(place), kind(place)),
        Remedy::AddVersion(name) => add(name, VERSION_TYPE),
        Remedy::RetypeVersion(name) => format!("make it again with {name} as {VERSION_TYPE}"),
        Remedy::ResetVersions(name) => format!("UPDATE {table} SET {} = 0;", quoted(name)),
        Remedy::MakeOptional(_) => "make it again with a default for that column".into(),
        Remedy::SetKey { .. } => {
            let key = join(schema.key_columns().map(|column| quoted(&column.name)), ", ");
            format!("make it again with PRIMARY KEY ({key})")
        }
    }
}
