//! The names that rowtide keeps for itself in a store, and the errors for names that clash.

use crate::api::errors::same_name;
use crate::util::text::join;
use rowtide_core::{Error, KeyPart, Result, Schema, TableName};
use sha2::{Digest, Sha256};

/// Names that begin with this are rowtide's own, in every store.
pub const OWN_PREFIX: &str = "_rowtide";

/// The target's table `place` is, or would be, filled from `other`.
pub fn collision(table: &TableName, other: &TableName, place: &str) -> Error {
    same_name(table, other, place)
        .fix(format!("leave one out with --exclude, and if {other} is no longer synced, drop its table in the target"))
        .of_one_table()
}

/// The target's table `place` is the user's own.
pub fn not_ours(table: &TableName, place: &str) -> Error {
    Error::setup(format!("the target has a table {place} that rowtide did not create, so it is left alone"))
        .fix("drop or rename it there, or fill another with --rename-table")
        .fix("in MySQL, PostgreSQL, SQLite or HBase, let rowtide take it over with --adopt")
        .fix(format!("leave it out with --exclude {}", table.table))
        .of_one_table()
}

/// The table would get a name that rowtide or the store needs.
pub fn reserved(table: &TableName, name: &str) -> Error {
    Error::setup(format!("{table} cannot be synced: the target keeps the name {name} for itself"))
        .fix(format!("give it another with --rename-table, or leave it out with --exclude {}", table.table))
        .of_one_table()
}

/// Refuses a table whose name begins with one of the prefixes, in any letter case.
pub fn check_name(table: &TableName, prefixes: &[&str]) -> Result<()> {
    let prefix = prefixes.iter().find(|prefix| table.table.to_lowercase().starts_with(**prefix));
    prefix.map_or(Ok(()), |prefix| Err(reserved(table, &format!("{prefix}*"))))
}

/// Refuses a schema that has a column of this name already.
pub fn check_version_column(schema: &Schema, name: &str) -> Result<()> {
    let cause = format!("{} has a column named {name}, which rowtide needs itself in the target", schema.name);
    schema
        .position(name)
        .map_or(Ok(()), |_| Err(Error::setup(cause).fix("give it another name with --rename-column").of_one_table()))
}

/// The same for the same table and columns, so that an index is never made twice.
///
/// Users have these in their targets, so the text that is hashed must never change.
pub fn index_name(schema: &Schema, parts: &[KeyPart]) -> String {
    let part = |part: &KeyPart| {
        let prefix = part.prefix.map_or("None".into(), |length| format!("Some({length})"));
        format!("({}, {prefix})", schema.columns[part.column].id)
    };
    let text = format!("{}{}[{}]", schema.name, schema.generation, join(parts.iter().map(part), ", "));
    format!("{OWN_PREFIX}_{}", hex::encode(&Sha256::digest(text)[..8]))
}
