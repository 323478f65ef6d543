//! Builds a table's next generation beside it, and puts that in its place.

use super::place::Place;
use super::tables;
use crate::store::metadata::TableRecord;
use crate::store::names::OWN_PREFIX;
use rowtide_core::{Result, Schema, TableName};
use rowtide_mysql::{Connection, Dialect, sql};

/// The name of a draft until it has its schema, and that of the old table until it is dropped.
fn spare_name(record: &TableRecord) -> TableName {
    TableName::new(&record.source.database, format!("{OWN_PREFIX}_spare_{}", record.id))
}

/// False if the table has triggers, foreign keys or stored columns of the user's.
pub(super) fn create(
    connection: &mut Connection,
    dialect: &Dialect,
    record: &TableRecord,
    old: &Schema,
    new: &Schema,
) -> Result<bool> {
    let shown = Place::shown(record);
    let database = shown.database_value();
    let name = sql::string(&shown.table);
    let attached = connection.query(format!(
        "SELECT 1 FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = {database} AND EVENT_OBJECT_TABLE = {name} \
         UNION SELECT 1 FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE (CONSTRAINT_SCHEMA = {database} AND TABLE_NAME = {name}) \
         OR (UNIQUE_CONSTRAINT_SCHEMA = {database} AND REFERENCED_TABLE_NAME = {name}) \
         UNION SELECT 1 FROM information_schema.COLUMNS WHERE {} AND IFNULL(GENERATION_EXPRESSION, '') = '' HAVING COUNT(*) > {}",
        shown.condition(),
        old.columns.len() + 1
    ))?;
    if !attached.is_empty() {
        return Ok(false);
    }
    let spare = spare_name(record);
    let building = sql::name(&spare.table);
    connection.execute(format!("DROP TABLE IF EXISTS {building}; CREATE TABLE {building} LIKE {shown}"))?;
    let named = |schema: &Schema| Schema { name: spare.clone(), ..schema.clone() };
    tables::migrate(connection, dialect, record, Some(&named(old)), &named(new))?;
    connection.execute(format!("RENAME TABLE {building} TO {}", sql::name(&record.draft().table))).map(|()| true)
}

/// `is_taken` says that a table has that name.
pub(super) fn publish(connection: &mut Connection, record: &TableRecord, shown: &Place, is_taken: bool) -> Result<()> {
    let spare = sql::name(&spare_name(record).table);
    let aside = if is_taken { format!("{shown} TO {spare}, ") } else { String::new() };
    let draft = sql::name(&record.draft().table);
    connection.execute(format!(
        "DROP TABLE IF EXISTS {spare}; RENAME TABLE {aside}{draft} TO {shown}; DROP TABLE IF EXISTS {spare}"
    ))
}
