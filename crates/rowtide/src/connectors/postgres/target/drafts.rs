//! Builds a table's next generation beside it, and puts that in its place.

use crate::store::metadata::TableRecord;
use rowtide_core::{Result, Schema};
use rowtide_postgres::{Connection, sql};

/// Makes the draft like the table. False if the user has given that what a draft would lose or bypass.
pub(super) fn create(connection: &mut Connection, record: &TableRecord, old: &Schema) -> Result<bool> {
    let table = format!("{}::regclass", sql::text(&record.name));
    let attached = connection.query(format!(
        "SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = {table} AND (objid IN (SELECT seqrelid FROM pg_sequence) \
         OR classid IN ('pg_rewrite'::regclass, 'pg_trigger'::regclass, 'pg_policy'::regclass, 'pg_proc'::regclass, 'pg_publication_rel'::regclass)) \
         UNION ALL SELECT FROM pg_constraint WHERE contype = 'f' AND {table} IN (conrelid, confrelid) \
         UNION ALL SELECT FROM pg_inherits WHERE {table} IN (inhrelid, inhparent) \
         UNION ALL SELECT FROM pg_class WHERE oid = {table} AND relrowsecurity \
         UNION ALL SELECT FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped AND attgenerated = '' \
         HAVING count(*) > {} OR count(attacl) > 0",
        old.columns.len() + 1
    ))?;
    if !attached.is_empty() {
        return Ok(false);
    }
    let draft = record.draft().table;
    // Default privileges may give readers of the schema a new table, and this one is not theirs to see.
    connection
        .execute(format!("DROP TABLE IF EXISTS {draft}; CREATE TABLE {draft} (LIKE {} INCLUDING ALL)", record.name))?;
    copy_grants(connection, &record.name, &draft).map(|()| true)
}

/// Gives the draft the table's grants, and no others.
fn copy_grants(connection: &mut Connection, table: &str, draft: &str) -> Result<()> {
    let grants = |name: &str| {
        format!(
            "FROM pg_class, aclexplode(relacl), coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS who \
             WHERE oid = to_regclass({}) AND grantee <> relowner",
            sql::text(name)
        )
    };
    let statements = connection.query(format!(
        "SELECT 'REVOKE ALL ON {draft} FROM ' || who {}; \
         SELECT 'GRANT ' || privilege_type || ' ON {draft} TO ' || who || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END {}",
        grants(draft),
        grants(table)
    ))?;
    statements.iter().try_for_each(|statement| connection.execute(statement.text(0)))
}

pub(super) fn publish(connection: &mut Connection, record: &TableRecord) -> Result<()> {
    let table = &record.name;
    let draft = record.draft().table;
    let parts = connection.first(format!("SELECT p[1], p[2] FROM parse_ident({}) AS p", sql::text(table)))?;
    let namespace = sql::name(&parts.text(0));
    let name = parts.text(1);
    copy_grants(connection, table, &draft)?;
    connection.execute(format!(
        "DROP TABLE IF EXISTS {table}; ALTER TABLE {draft} SET SCHEMA {namespace}; ALTER TABLE {namespace}.{draft} RENAME TO {}",
        sql::name(&name)
    ))?;
    // The server has named its indexes after the draft.
    let renames = connection.query(format!(
        "SELECT format('ALTER INDEX %s RENAME TO %I', c.oid::regclass, wanted) FROM pg_index JOIN pg_class c ON c.oid = indexrelid, \
         replace(relname, '{draft}', {}) AS wanted WHERE indrelid = {}::regclass AND octet_length(wanted) <= 63 \
         AND NOT EXISTS (SELECT FROM pg_class WHERE relname = wanted AND relnamespace = c.relnamespace)",
        sql::text(&name),
        sql::text(table)
    ))?;
    renames.iter().try_for_each(|statement| connection.execute(statement.text(0)))
}
