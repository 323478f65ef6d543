//! Creates and alters the synced tables in MySQL.
//!
//! DDL and the registration cannot change in one transaction. So the registration first names the coming
//! schema, which stops all writers, and the DDL leaves its schema's age in the comment of the version
//! column, which tells whoever comes after a crash whether it ran.

use super::books::{self, Entry};
use super::{TargetServer, adoption, types};
use crate::stores::books::{FORMAT, TableRecord, check_version_column, index_name, not_ours};
use rowtide_core::guard::{Heritage, Meta, Migration};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Column, ColumnType, Error, Fault, KeyPart, Result, Schema};
use rowtide_mysql::{Connection, Dialect, sql};
use std::collections::BTreeMap;

const ROW_TOO_LARGE: u16 = 1118;
/// An index does not fit the new type of one of its columns.
const INDEX_MISFITS: [u16; 5] = [1071, 1089, 1170, 1252, 3152];

/// The caller holds the table's lock.
pub(super) fn raise(connection: &mut Connection, target: &TargetServer, to: &Meta) -> Result<(TableRecord, Meta)> {
    let record = settled(connection, target, &to.schema)?;
    let (id, dialect) = (record.id, &target.dialect);
    let held = books::entry(connection, &to.schema.name)?.map_or(Ok(None), |entry| entry.record.meta())?;
    let raised = held.as_ref().map_or(to.clone(), |held| held.raised_to(to));
    if held.as_ref().is_none_or(|held| held.schema.age() < raised.schema.age()) {
        check_version_column(&raised.schema, &record.version_column)?;
        let definition = sql::string(&schema_to_json(&raised.schema, false));
        connection.execute(format!("UPDATE _rowtide_tables SET pending = {definition} WHERE id = {id}"))?;
        let mut change = Change { connection, dialect, record: &record, new: &raised.schema, roomy: false };
        match &held {
            None => change.create(),
            Some(held) => change.alter(&held.schema),
        }
        .map_err(|error| error.context(format!("cannot give {} its schema", raised.schema.name.table)))?;
        commit(connection, id, &raised.schema)?;
    }
    if held.map(|held| held.floor) != Some(raised.floor) {
        connection.execute(format!("UPDATE _rowtide_tables SET floor = {} WHERE id = {id}", raised.floor))?;
    }
    Ok((record, raised))
}

/// Registers the table if it is new, and finishes or takes back what a writer that died has begun.
fn settled(connection: &mut Connection, target: &TargetServer, schema: &Schema) -> Result<TableRecord> {
    let name = &schema.name;
    let filter = format!("TABLE_SCHEMA = DATABASE() AND TABLE_NAME = {}", sql::string(&name.table));
    let found = books::entry(connection, name)?;
    if let Some(Entry { record, pending: Some(pending), .. }) = &found {
        let (pending, id) = (record.schema(pending)?, record.id);
        let comment = format!(
            "SELECT COLUMN_COMMENT FROM information_schema.COLUMNS WHERE {filter} AND COLUMN_NAME = {}",
            sql::string(&record.version_column)
        );
        if connection.first(comment)?.text(0) == books::age_comment(&pending) {
            return commit(connection, id, &pending).map(|()| record.clone());
        }
        connection.execute(format!("UPDATE _rowtide_tables SET pending = NULL WHERE id = {id}"))?;
    }
    let is_created = found.as_ref().is_some_and(|entry| entry.record.definition.is_some());
    if let Some(entry) = found.filter(|_| is_created) {
        return Ok(entry.record);
    }
    let is_theirs = !connection.query(format!("SELECT 1 FROM information_schema.TABLES WHERE {filter}"))?.is_empty();
    if is_theirs && !target.adopts {
        return Err(not_ours(name, &name.table));
    }
    let definition = if is_theirs {
        Error::of_all(adoption::problems(connection, target, schema)?).map_or(Ok(()), Err)?;
        log::info!("adopting the target's table {}; the copy removes the rows that the source lacks", name.table);
        sql::string(&schema_to_json(schema, false))
    } else {
        "NULL".into()
    };
    let [database, table, version_column] =
        [&name.database, &name.table, &target.version_column].map(|text| sql::string(text));
    let (generation, revision) = schema.age();
    connection.execute(format!(
        "REPLACE INTO _rowtide_tables (format, name, source_database, source_table, version_column, adopted, definition, generation, revision) \
         VALUES ({FORMAT}, {table}, {database}, {table}, {version_column}, {is_theirs}, {definition}, {generation}, {revision})"
    ))?;
    let entry = books::entry(connection, name)?;
    entry.map(|entry| entry.record).ok_or_else(|| Error::lost(format!("the target has lost its record of {name}")))
}

fn commit(connection: &mut Connection, id: u32, schema: &Schema) -> Result<()> {
    let (generation, revision) = schema.age();
    connection.execute(format!(
        "UPDATE _rowtide_tables SET definition = pending, pending = NULL, generation = {generation}, revision = {revision} WHERE id = {id}"
    ))
}

pub(super) fn parts(schema: &Schema, parts: &[KeyPart]) -> String {
    let prefix = |part: &KeyPart| part.prefix.map_or(String::new(), |length| format!("({length})"));
    sql::list(parts.iter().map(|part| sql::name(&schema.columns[part.column].name) + &prefix(part)))
}

struct Change<'a> {
    connection: &'a mut Connection,
    dialect: &'a Dialect,
    record: &'a TableRecord,
    new: &'a Schema,
    /// The version column has taken a row past the server's limit, so long strings move out of the row.
    roomy: bool,
}

impl Change<'_> {
    fn definition(&self, held: &Column, is_key: bool) -> String {
        let kind = match held.kind.clone() {
            ColumnType::VarChar { length: 64.., collation } if self.roomy && !is_key => {
                ColumnType::Text { size: 2, collation }
            }
            ColumnType::VarBinary(256..) if self.roomy && !is_key => ColumnType::Blob { size: 2 },
            kind => kind,
        };
        // Without a default, an older server would make a TIMESTAMP key follow the clock.
        let still = if is_key && matches!(kind, ColumnType::Timestamp(_)) { " DEFAULT 0" } else { "" };
        format!("{} {kind} {}{still}", sql::name(&held.name), if is_key { "NOT NULL" } else { "NULL" })
    }

    fn version_column(&self) -> String {
        let (name, default) =
            (sql::name(&self.record.version_column), if self.record.is_adopted { " DEFAULT 0" } else { "" });
        format!("{name} BIGINT NOT NULL{default} COMMENT '{}'", books::age_comment(self.new))
    }

    fn execute(&mut self, statement: impl Fn(&Self) -> Vec<u8>) -> Result<()> {
        match self.connection.execute(statement(self)) {
            Err(error) if error.code == Some(ROW_TOO_LARGE) && !std::mem::replace(&mut self.roomy, true) => {
                self.execute(statement)
            }
            outcome => outcome,
        }
    }

    fn create(&mut self) -> Result<()> {
        let (new, columns) = (self.new, types::columns(self.new, self.dialect));
        self.execute(|change| {
            let columns = sql::list(
                columns.iter().enumerate().map(|(place, column)| change.definition(column, new.is_key(place))),
            );
            let (table, version, key) = (sql::name(&new.name.table), change.version_column(), parts(new, &new.key));
            format!(
                "CREATE TABLE {table} ({columns}, {version}, PRIMARY KEY ({key})) ENGINE = InnoDB ROW_FORMAT = DYNAMIC"
            )
            .into_bytes()
        })
    }

    fn alter(&mut self, old: &Schema) -> Result<()> {
        let id = self.record.id;
        let (migration, table) = (Migration::between(old, self.new), sql::name(&self.new.name.table));
        let replaced = migration.columns.iter().filter(|(_, heritage)| matches!(heritage, Heritage::Replaced { .. }));
        let replaced: Vec<_> = replaced.filter_map(|(_, heritage)| old.position(&heritage.earlier()?.name)).collect();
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

    fn alter_statement(&self, old: &Schema, migration: &Migration<'_>) -> Vec<u8> {
        let (new, old_columns, new_columns) =
            (self.new, types::columns(old, self.dialect), types::columns(self.new, self.dialect));
        let mut out =
            format!("ALTER TABLE {} MODIFY {}", sql::name(&new.name.table), self.version_column()).into_bytes();
        for column in &migration.dropped {
            out.extend(format!(", DROP COLUMN {}", sql::name(&column.name)).bytes());
        }
        for (place, ((column, heritage), held)) in migration.columns.iter().zip(&new_columns).enumerate() {
            let definition = self.definition(held, new.is_key(place));
            if let Some(from) = heritage.earlier().and_then(|from| old.position(&from.name)) {
                if definition != self.definition(&old_columns[from], old.is_key(from)) {
                    out.extend(format!(", CHANGE {} {definition}", sql::name(&old.columns[from].name)).bytes());
                }
                continue;
            }
            out.extend(format!(", ADD COLUMN {definition}").bytes());
            if column.fill.is_some() && !migration.empties {
                // The long types take a default only as an expression.
                let is_long = self.roomy
                    || matches!(held.kind, ColumnType::Text { .. } | ColumnType::Blob { .. } | ColumnType::Json);
                out.extend(if is_long { " DEFAULT (" } else { " DEFAULT " }.bytes());
                match column.fill_cell() {
                    // MySQL 8.0 cannot read its own spelling of an empty hexadecimal literal.
                    rowtide_core::Cell::Text([]) | rowtide_core::Cell::Bytes([]) => out.extend(b"''"),
                    rowtide_core::Cell::Text(text) if is_long => {
                        out.extend(format!("CONVERT(x'{}' USING utf8mb4)", hex::encode(text)).bytes())
                    }
                    rowtide_core::Cell::Bytes(bytes) => out.extend(format!("x'{}'", hex::encode(bytes)).bytes()),
                    cell => types::write_cell(&mut out, cell, column, held),
                }
                out.extend(if is_long { ")" } else { "" }.bytes());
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

    fn drop_indexes_on_retyped(&mut self, migration: &Migration<'_>) -> Result<()> {
        let table = &self.new.name.table;
        let retyped = migration
            .columns
            .iter()
            .filter_map(|(to, heritage)| heritage.earlier().filter(|from| from.kind != to.kind));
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
fn indexes(connection: &mut Connection, table: &str) -> Result<BTreeMap<String, Vec<String>>> {
    let mut indexes = BTreeMap::<_, Vec<_>>::new();
    for part in connection.query(format!("SHOW INDEX FROM {}", sql::name(table)))? {
        indexes.entry(part.text(2)).or_default().push(part.text(4));
    }
    Ok(indexes)
}

/// The caller holds the table's lock.
pub(super) fn add_indexes(connection: &mut Connection, schema: &Schema, wanted: &[Vec<KeyPart>]) -> Result<()> {
    let held = books::entry(connection, &schema.name)?.map_or(Ok(None), |entry| entry.record.meta())?;
    // The parts refer to this schema only, and a newer one brings its own indexes.
    if held.is_none_or(|held| held.schema.age() != schema.age()) {
        return Ok(());
    }
    let table = &schema.name.table;
    let mut present: Vec<_> = indexes(connection, table)?.into_values().collect();
    for index in wanted {
        let names: Vec<_> = index.iter().map(|part| schema.columns[part.column].name.clone()).collect();
        if present.contains(&names) {
            continue;
        }
        match connection.execute(format!(
            "ALTER TABLE {} ADD INDEX {} ({})",
            sql::name(table),
            index_name(schema, index),
            parts(schema, index)
        )) {
            // The rows are right without it.
            Err(error) if error.fault == Fault::Stop => {
                log::warn!("the target's {table} gets no index on {}: {error}", names.join(", "))
            }
            outcome => outcome?,
        }
        present.push(names);
    }
    Ok(())
}
