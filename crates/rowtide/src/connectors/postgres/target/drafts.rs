//! Builds a table's next generation beside it, and puts that in its place.

use super::tables;
use crate::store::metadata::TableRecord;
use rowtide_core::{Error, Result, Schema};
use rowtide_net::Record;
use rowtide_postgres::{Connection, sql};

/// Whether the user has given the table what a draft would lose or bypass. `further` is a query that finds more.
fn has_attachments(connection: &mut Connection, table: &str, further: &str) -> Result<bool> {
    let attached = connection.query(format!(
        "SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = {table} AND (objid IN (SELECT seqrelid FROM pg_sequence) \
         OR classid IN ('pg_rewrite'::regclass, 'pg_trigger'::regclass, 'pg_policy'::regclass, 'pg_proc'::regclass, 'pg_publication_rel'::regclass)) \
         UNION ALL SELECT FROM pg_constraint WHERE contype = 'f' AND {table} IN (conrelid, confrelid) \
         UNION ALL SELECT FROM pg_inherits WHERE {table} IN (inhrelid, inhparent) \
         UNION ALL SELECT FROM pg_class WHERE oid = {table} AND relrowsecurity UNION ALL {further}"
    ))?;
    Ok(!attached.is_empty())
}

/// Makes the draft like the table. False if that has attachments, or settings that a new table would lack.
pub(super) fn create(connection: &mut Connection, record: &TableRecord, old: &Schema) -> Result<bool> {
    let table = format!("{}::regclass", sql::text(&record.name));
    let further = format!(
        "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = {table} AND (relreplident <> 'd' \
         OR reloptions IS NOT NULL OR reltablespace <> 0 OR pg_get_userbyid(relowner) <> current_user OR obj_description(c.oid, 'pg_class') <> '' \
         OR c.oid IN (SELECT stxrelid FROM pg_statistic_ext) OR (nspname, relname) IN (SELECT schemaname, tablename FROM pg_publication_tables)) \
         UNION ALL SELECT FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped AND attgenerated = '' \
         HAVING count(*) > {} OR count(attacl) > 0",
        old.columns.len() + 1
    );
    if has_attachments(connection, &table, &further)? {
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

/// One of a table's indexes.
struct Index {
    name: String,
    /// What follows `USING` in its definition.
    method: String,
    is_later_than_draft: bool,
}

fn indexes(connection: &mut Connection, table: &str, draft: &str) -> Result<Vec<Index>> {
    let rows = connection.query(format!(
        "SELECT relname, substr(whole, strpos(whole, format(' %s USING ', indrelid::regclass::text)) + length(indrelid::regclass::text) + 8), \
         c.oid > to_regclass({})::oid AND NOT indisunique FROM pg_index JOIN pg_class c ON c.oid = indexrelid, pg_get_indexdef(indexrelid, 0, true) AS whole \
         WHERE indrelid = to_regclass({})",
        sql::text(draft),
        sql::text(table)
    ))?;
    let index =
        |row: &Record| Index { name: row.text(0), method: row.text(1), is_later_than_draft: row.text(2) == "t" };
    Ok(rows.iter().map(index).collect())
}

/// Fails if the table has been given, since its draft was made, what would be lost with it.
fn check_unchanged(connection: &mut Connection, record: &TableRecord, draft: &str) -> Result<()> {
    let table = format!("to_regclass({})", sql::text(&record.name));
    let later_columns = format!(
        "SELECT FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped \
         AND age(xmin) BETWEEN 0 AND (SELECT age(xmin) FROM pg_attribute WHERE attrelid = '{draft}'::regclass AND attnum = -1) - 1 \
         AND attname NOT IN (SELECT attname FROM pg_attribute WHERE attrelid = '{draft}'::regclass)"
    );
    match has_attachments(connection, &table, &later_columns)? {
        false => Ok(()),
        true => Err(Error::stop(format!(
            "the target's {} has been given a column, a view, a trigger or the like while it was being built anew",
            record.source.table
        ))
        .fix("remove that, and add it again once the table is complete")
        .of_one_table()),
    }
}

pub(super) fn publish(connection: &mut Connection, record: &TableRecord) -> Result<()> {
    let table = &record.name;
    let draft = record.draft().table;
    let parts = connection.first(format!("SELECT p[1], p[2] FROM parse_ident({}) AS p", sql::text(table)))?;
    let namespace = sql::name(&parts.text(0));
    let name = parts.text(1);
    check_unchanged(connection, record, &draft)?;
    copy_grants(connection, table, &draft)?;
    let mut earlier = indexes(connection, table, &draft)?;
    // The old table's readers do not wait while these are built.
    for Index { method, .. } in earlier.iter().filter(|index| index.is_later_than_draft) {
        tables::try_indexing(connection, &format!("CREATE INDEX ON {draft} USING {method}"))?;
    }
    connection.execute(format!(
        "DROP TABLE IF EXISTS {table}; ALTER TABLE {draft} SET SCHEMA {namespace}; ALTER TABLE {namespace}.{draft} RENAME TO {}",
        sql::name(&name)
    ))?;
    // The server has named its indexes after the draft.
    for index in indexes(connection, table, &draft)? {
        let same = earlier.extract_if(.., |it| it.method == index.method).next();
        let wanted = same.map_or_else(|| index.name.replace(&draft, &name), |same| same.name);
        if wanted.len() <= sql::MAX_NAME_BYTES {
            let rename = format!("ALTER INDEX {namespace}.{} RENAME TO {}", sql::name(&index.name), sql::name(&wanted));
            tables::try_indexing(connection, &rename)?;
        }
    }
    Ok(())
}
