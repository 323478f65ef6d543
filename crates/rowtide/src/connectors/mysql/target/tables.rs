//! Creates and alters the synced tables in MySQL.
//!
//! Each statement leaves its schema's age in the comment of the version column, which tells whoever comes after
//! a crash whether it ran.

use super::fit::{self, Fit};
use super::{LOCK_TIMEOUT, LOCK_WAIT_SECONDS, Place, from_postgres, types};
use crate::store::metadata::{TableRecord, age_comment};
use crate::store::names::index_name;
use crate::store::sql::HeldIndex;
use crate::util::text::join;
use rowtide_core::guard::{ColumnSource, Migration};
use rowtide_core::{Cell, Column, ColumnType, Error, Fault, Index, KeyPart, Result, Schema};
use rowtide_mysql::{Connection, Dialect, code, sql};
use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

/// An index does not fit the new type of one of its columns.
const INDEX_MISFITS: [u32; 9] = [1071, 1089, 1170, 1221, 1252, 1283, 1687, 3152, 3729];
const DUPLICATE_INDEX_NAME: u32 = 1061;
/// The files in which an index is sorted could not be written or read.
const SORT_FAILED: u32 = 1034;
const LONG_PREFIX: u32 = 191;

/// Creates the table, or alters it from the schema `old`.
pub(super) fn migrate(
    connection: &mut Connection,
    dialect: &Dialect,
    record: &TableRecord,
    old: Option<&Schema>,
    new: &Schema,
) -> Result<()> {
    fit::obstacle(new).map_or(Ok(()), Err)?;
    let mut change = Change { connection, dialect, record, new, fit: Fit::default(), texts: HashSet::new() };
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
    fit: Fit,
    /// For a table of PostgreSQL: its columns that are text now, in lower case.
    texts: HashSet<String>,
}

impl Change<'_> {
    /// A column's definition. Only the key is `NOT NULL`.
    fn definition(&self, held: &Column, is_key: bool) -> String {
        self.definition_with(self.fit, held, is_key)
    }

    fn definition_with(&self, fit: Fit, held: &Column, is_key: bool) -> String {
        let kind = fit.kind(&held.kind, is_key, self.dialect);
        let rules = match () {
            // Without a default, an older server would make a TIMESTAMP key follow the clock.
            () if is_key && matches!(kind, ColumnType::Timestamp(_)) => "NOT NULL DEFAULT 0",
            () if is_key || fit::is_document_id(held) => "NOT NULL",
            () => "NULL",
        };
        format!("{} {} {rules}", sql::name(&held.name), sql::column_type(&kind))
    }

    fn version_column(&self) -> String {
        let name = sql::name(&self.record.version_column);
        let default = if self.record.is_adopted { " DEFAULT 0" } else { "" };
        format!("{name} BIGINT NOT NULL{default} COMMENT '{}'", age_comment(self.new))
    }

    /// Runs the statement, and writes it anew for as long as another fit may help.
    fn execute(&mut self, statement: impl Fn(&Self) -> Vec<u8>) -> Result<()> {
        loop {
            let Err(error) = self.connection.execute(statement(self)) else { return Ok(()) };
            let Some(fit) = self.fit.after(&error) else { return Err(error) };
            if fit.needs_lax_innodb() && self.connection.execute("SET innodb_strict_mode = OFF").is_err() {
                return Err(error.fix("SET GLOBAL innodb_strict_mode = OFF; on the target"));
            }
            self.fit = fit;
        }
    }

    fn create(&mut self) -> Result<()> {
        let new = self.new;
        let columns = types::columns(new, self.dialect);
        let table = Place::of(new);
        // An account may have every right inside a database, and none to create it.
        if let Some(database) = &table.database {
            table.check(&new.name)?;
            let find =
                format!("SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {}", sql::string(database));
            if self.connection.query(find)?.is_empty() {
                self.connection.execute(format!("CREATE DATABASE IF NOT EXISTS {}", sql::name(database)))?;
            }
        }
        let statement = |change: &Self, indexes: &str| {
            let columns = sql::list(
                columns.iter().enumerate().map(|(place, column)| change.definition(column, new.is_key(place))),
            );
            let version = change.version_column();
            let key = parts(new, &new.key);
            format!(
                "CREATE TABLE {table} ({columns}, {version}, PRIMARY KEY ({key}){indexes}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC"
            )
            .into_bytes()
        };
        // An ALTER takes longer than the CREATE. If the server refuses an index, each is tried by itself later.
        let indexes = new
            .indexes
            .iter()
            .filter(|index| self.record.creates_with_indexes && !self.record.is_draft && is_plain(index));
        let indexes = String::from_iter(indexes.map(|index| format!(", {}", index_clause(new, index, &index.name))));
        match (!indexes.is_empty()).then(|| self.connection.execute(statement(self, &indexes))) {
            Some(outcome) if !outcome.as_ref().is_err_and(|error| error.fault == Fault::Stop) => outcome,
            _ => self.execute(|change| statement(change, "")),
        }
    }

    fn alter(&mut self, old: &Schema) -> Result<()> {
        let id = self.record.id;
        let migration = Migration::between(old, self.new);
        if old.is_postgres() {
            self.texts = from_postgres::text_columns(self.connection, &Place::of(self.new))?;
        }
        let table = Place::of(self.new);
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
            Err(error)
                if error.code.is_some_and(|code| INDEX_MISFITS.contains(&code))
                    && self.drop_indexes_on_retyped(old, &migration)? =>
            {
                self.execute(|change| change.alter_statement(old, &migration))
            }
            outcome => outcome,
        }
    }

    /// The one `ALTER TABLE` that takes the table from `old` to the new schema.
    fn alter_statement(&self, old: &Schema, migration: &Migration<'_>) -> Vec<u8> {
        let new = self.new;
        let old_columns = types::columns(old, self.dialect);
        let mut new_columns = types::columns(new, self.dialect);
        // A column that has become text for its unusual values stays so.
        for (place, (column, source)) in migration.columns.iter().enumerate() {
            if let (ColumnSource::Kept { from, .. }, Some(kind)) = (source, column.kind.as_postgres())
                && from_postgres::may_become_text(kind)
                && new_columns[place].kind.collation().is_none()
                && self.texts.contains(&from.name.to_lowercase())
            {
                new_columns[place].kind =
                    types::held_as(&from_postgres::text_type(kind), new.is_key(place), self.dialect);
            }
        }
        let mut out = format!("ALTER TABLE {} MODIFY {}", Place::of(new), self.version_column()).into_bytes();
        for column in &migration.dropped {
            out.extend(format!(", DROP COLUMN {}", sql::name(&column.name)).bytes());
        }
        // The user's own columns are not made to fit: that would cost their defaults and indexes.
        let earlier_fit = if self.record.is_adopted { self.fit } else { Fit::default() };
        for (place, ((column, source), held)) in migration.columns.iter().zip(&new_columns).enumerate() {
            let definition = self.definition(held, new.is_key(place));
            if let Some(from) = source.earlier().and_then(|from| old.position(&from.name)) {
                if definition != self.definition_with(earlier_fit, &old_columns[from], old.is_key(from)) {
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
        let kind = self.fit.kind(&held.kind, false, self.dialect);
        let is_long = matches!(kind, ColumnType::Text { .. } | ColumnType::Blob { .. } | ColumnType::Json);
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

    /// False if there were none.
    fn drop_indexes_on_retyped(&mut self, old: &Schema, migration: &Migration<'_>) -> Result<bool> {
        let table = &Place::of(self.new);
        let is_retyped = |to: &Column, from: &&Column| {
            let is_key = old.position(&from.name).is_some_and(|place| old.is_key(place));
            from.kind != self.fit.kind(&to.kind, is_key, self.dialect)
        };
        let retyped =
            migration.columns.iter().filter_map(|(to, source)| source.earlier().filter(|from| is_retyped(to, from)));
        let retyped: Vec<_> = retyped.collect();
        let mut misfits = indexes(self.connection, table)?;
        misfits.retain(|index, HeldIndex { columns, .. }| {
            index != "PRIMARY" && columns.iter().any(|name| retyped.iter().any(|column| column.is_named(name)))
        });
        for index in misfits.keys() {
            log::warn!("the index {index} on the target's {table} does not fit its column's new type, and is dropped");
            self.connection.execute(format!("ALTER TABLE {table} DROP INDEX {}", sql::name(index)))?;
        }
        Ok(!misfits.is_empty())
    }
}

/// Each index of the table, by its name.
pub(super) fn indexes(connection: &mut Connection, table: &Place) -> Result<BTreeMap<String, HeldIndex>> {
    let mut indexes = BTreeMap::<_, HeldIndex>::new();
    for part in connection.query(format!("SHOW INDEX FROM {table}"))? {
        let index = indexes.entry(part.text(2)).or_default();
        index.columns.push(part.text(4));
        index.is_fulltext = part.text(10) == "FULLTEXT";
    }
    Ok(indexes)
}

/// One statement reads the table only once. If the server refuses that, each index is tried by itself.
pub(super) fn add_indexes(connection: &mut Connection, schema: &Schema, indexes: &[&Index]) -> Result<()> {
    let (plain, mut alone): (Vec<&Index>, Vec<_>) =
        indexes.iter().partition(|index| indexes.len() > 1 && is_plain(index));
    if !plain.is_empty() {
        let clauses = sql::list(plain.iter().map(|index| format!("ADD {}", index_clause(schema, index, &index.name))));
        match build_indexes(connection, schema, &clauses) {
            Err(error) if is_refusal(&error) => alone = indexes.to_vec(),
            outcome => outcome?,
        }
    }
    alone.iter().try_for_each(|index| add_index(connection, schema, index))
}

/// A build is thrown away if a reader keeps the table in use at its end. So the next waits as long as that one took.
fn build_indexes(connection: &mut Connection, schema: &Schema, clauses: &str) -> Result<()> {
    let mut wait = LOCK_WAIT_SECONDS;
    loop {
        let started = Instant::now();
        let outcome =
            connection.execute(format!("SET lock_wait_timeout = {wait}; ALTER TABLE {} {clauses}", Place::of(schema)));
        let seconds = started.elapsed().as_secs();
        match outcome {
            Err(error) if error.code == Some(LOCK_TIMEOUT) && seconds > 2 * wait => wait = seconds,
            outcome => return outcome.and(connection.execute(format!("SET lock_wait_timeout = {LOCK_WAIT_SECONDS}"))),
        }
    }
}

/// Whether the server will never make this index, as opposed to having failed at it.
fn is_refusal(error: &Error) -> bool {
    error.fault == Fault::Stop && !error.code.is_some_and(|code| code == SORT_FAILED || code::is_server_wide(code))
}

/// Whether it can be made together with others.
fn is_plain(index: &Index) -> bool {
    !index.is_fulltext && !index.name.is_empty()
}

fn index_clause(schema: &Schema, index: &Index, name: &str) -> String {
    let kind = if index.is_fulltext { "FULLTEXT" } else { "INDEX" };
    // PostgreSQL indexes long text as it is, and MySQL only its start.
    let shortened = |part: &KeyPart| match schema.columns[part.column].kind.as_postgres().map(|kind| &kind.nearest) {
        Some(ColumnType::Text { .. } | ColumnType::Blob { .. } | ColumnType::VarChar { length: 256.., .. }) => {
            KeyPart { prefix: Some(LONG_PREFIX), ..*part }
        }
        _ => *part,
    };
    let columns = parts(schema, &Vec::from_iter(index.parts.iter().map(shortened)));
    format!("{kind} {} ({columns})", sql::name(name))
}

/// Adds an index, or warns if the server refuses it.
fn add_index(connection: &mut Connection, schema: &Schema, index: &Index) -> Result<()> {
    let table = &schema.name.table;
    let mut add = |name: &str| build_indexes(connection, schema, &format!("ADD {}", index_clause(schema, index, name)));
    let added = match Some(&index.name).filter(|name| !name.is_empty()).map(|name| add(name)) {
        Some(outcome) if outcome.as_ref().err().is_none_or(|error| error.code != Some(DUPLICATE_INDEX_NAME)) => outcome,
        _ => add(&index_name(schema, &index.parts)),
    };
    match added {
        // The rows are right without it.
        Err(error) if is_refusal(&error) => {
            let columns = join(index.parts.iter().map(|part| &schema.columns[part.column].name), ", ");
            log::warn!("the target's {table} gets no index on {columns}: {error}");
            Ok(())
        }
        outcome => outcome,
    }
}
