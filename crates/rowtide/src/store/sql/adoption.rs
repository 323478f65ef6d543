//! Whether a table that the user has made can hold the source's rows and their versions.

use super::SqlSession;
use crate::store::metadata::TableRecord;
use crate::store::names::check_version_column;
use crate::util::now_ms;
use rowtide_core::{Column, Error, Result, Schema, Version};

/// A table that the user has made, as its database judges it against a schema.
pub struct TargetTable {
    /// All of its columns.
    pub columns: Vec<TargetColumn>,
    /// Whether it has a primary key.
    pub has_key: bool,
    /// Whether that is the schema's.
    pub has_same_key: bool,
    /// Whatever else would break when rows arrive twice or out of order, such as a unique key or a trigger.
    pub hazards: Vec<Hazard>,
    /// How a column's name is shown in an error.
    pub show: fn(&str) -> String,
}

/// A column of a table that the user has made.
pub struct TargetColumn {
    /// Its name, in which letter case does not count.
    pub name: String,
    /// Its type, as the database spells it.
    pub declared: String,
    /// Whether it takes NULL.
    pub is_nullable: bool,
    /// Whether an insert fails if it gives this no value.
    pub needs_value: bool,
    /// Whether its type holds any 63-bit number as it is.
    pub holds_versions: bool,
    /// Why its type will not do for the schema's column of this name, as the end of "its NAME ...".
    pub misfit: Option<&'static str>,
}

/// A reason not to adopt a table.
pub struct Hazard {
    /// What is wrong, as the end of "the table cannot be adopted: ...".
    pub cause: String,
    /// How to mend it.
    pub fix: String,
}

/// A change that the user must make to their table. A number is a column's place in the schema.
#[derive(Clone, Copy)]
pub enum Remedy<'a> {
    /// Add that column.
    AddColumn(usize),
    /// Let that column take NULL.
    AllowNull(usize),
    /// Give that column the type that rowtide would.
    Retype(usize),
    /// Add the version column, with this name.
    AddVersion(&'a str),
    /// Give the version column the type that rowtide would.
    RetypeVersion(&'a str),
    /// Set all versions to zero.
    ResetVersions(&'a str),
    /// Let inserts leave out this column of the user's own.
    MakeOptional(&'a TargetColumn),
    /// Give the table the schema's primary key.
    SetKey {
        /// Whether it has another now.
        has_another: bool,
    },
}

/// Only a schema from the catalog tells, not one from a message.
fn may_be_null(schema: &Schema, column: &Column) -> bool {
    let is_from_catalog = schema.traits.collation.is_some() || schema.key_columns().any(|key| key.traits.required);
    is_from_catalog && !column.traits.required
}

/// What an adopted table's rows must not exceed, or they would outlast the first snapshot.
fn highest_foreign_version(schema: &Schema) -> Version {
    Some(schema.generation)
        .filter(|first| *first > Version::ZERO)
        .unwrap_or(Version::start_of((now_ms() / 1000) as u32 + 60))
}

fn take(columns: &mut Vec<TargetColumn>, name: &str) -> Option<TargetColumn> {
    let place = columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase())?;
    Some(columns.remove(place))
}

pub(super) fn problems(session: &mut dyn SqlSession, schema: &Schema, version_column: &str) -> Result<Vec<Error>> {
    let TargetTable { mut columns, has_key, has_same_key, hazards, show } = session.describe(schema)?;
    let mut found = Vec::new();
    for (place, ours) in schema.columns.iter().enumerate() {
        let name = show(&ours.name);
        let Some(theirs) = take(&mut columns, &ours.name) else {
            found.push((format!("it lacks the column {name}"), Remedy::AddColumn(place)));
            continue;
        };
        if !theirs.is_nullable && may_be_null(schema, ours) {
            found.push((format!("its {name} would not take the source's NULL"), Remedy::AllowNull(place)));
        }
        found.extend(theirs.misfit.map(|why| (format!("its {name} {why}"), Remedy::Retype(place))));
    }
    let version = show(version_column);
    found.extend(match take(&mut columns, version_column) {
        None => Some((
            format!("it has no version column {version}; name another with --version-column"),
            Remedy::AddVersion(version_column),
        )),
        Some(theirs) if theirs.is_nullable || !theirs.holds_versions => {
            Some((format!("its {version} cannot hold versions"), Remedy::RetypeVersion(version_column)))
        }
        Some(_) => has_higher_versions(session, schema, version_column)?
            .then(|| ("it has versions that ours would lose to".into(), Remedy::ResetVersions(version_column))),
    });
    for theirs in columns.iter().filter(|column| column.needs_value) {
        found.push((format!("the source has no value for its {}", show(&theirs.name)), Remedy::MakeOptional(theirs)));
    }
    if !has_same_key {
        found.push(("its primary key is not the source's".into(), Remedy::SetKey { has_another: has_key }));
    }

    let advised = |(cause, remedy)| Hazard { cause, fix: session.advise(schema, remedy) };
    let mut all: Vec<_> = found.into_iter().map(advised).collect();
    // One statement may mend both the type of a column and its NULLs.
    all.dedup_by(|later, earlier| later.fix == earlier.fix && later.fix.ends_with(';'));
    let refusal = |Hazard { cause, fix }| {
        Error::setup(format!("the target's {} cannot be adopted: {cause}", schema.name.table)).fix(fix)
    };
    let clash = check_version_column(schema, version_column).err();
    Ok(clash.into_iter().chain(all.into_iter().chain(hazards).map(refusal)).collect())
}

fn has_higher_versions(session: &mut dyn SqlSession, schema: &Schema, version_column: &str) -> Result<bool> {
    let table = session.written_table(&TableRecord::of(session.stored_name(schema), schema));
    let version = session.quoted(version_column);
    let highest = highest_foreign_version(schema);
    Ok(!session.query(&format!("SELECT 1 FROM {table} WHERE {version} > {highest} LIMIT 1"))?.is_empty())
}
