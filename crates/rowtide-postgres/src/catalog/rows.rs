//! The queries about tables, columns and indexes, and their rows as they come.

use super::types::Types;
use super::{Attribute, Membership, json};
use crate::server::parsed;
use crate::sql;
use rowtide_core::{ColumnType, Key, PgType, Result, TableName};
use rowtide_net::Record;

/// Gives `tree`: each of the tables, and all of their partitions. The server's own function would lock them.
fn with_tree(tables: &[u32]) -> String {
    format!(
        "WITH RECURSIVE tree(root, oid, link) AS (SELECT oid, oid, '0' FROM unnest({}) oid UNION ALL \
         SELECT root, inhrelid, i.xmin::text FROM tree JOIN pg_class c USING (oid) JOIN pg_inherits i ON inhparent = c.oid \
         WHERE relkind = 'p')",
        sql::oids(tables.iter().copied())
    )
}

/// A table, or a partition.
pub(super) struct Class {
    pub root: u32,
    pub oid: u32,
    pub name: TableName,
    /// `r` holds rows, `p` has partitions, and `f` is on another server.
    pub kind: char,
    pub file: u32,
    pub last_number: u16,
    /// `d`efault, `n`othing, `f`ull or `i`ndex.
    pub identity: char,
    pub is_logged: bool,
    pub link: u32,
    /// Whether it was made as a partition. ATTACH changes each column's definition.
    pub is_born_attached: bool,
    pub rows: u64,
    pub bytes: u64,
    pub is_owned: bool,
    pub may_select: bool,
    pub may_use_schema: bool,
    pub has_row_security: bool,
    pub membership: Option<Membership>,
    /// Whether the publication has only some of its rows or columns.
    pub is_filtered: bool,
    pub is_published_by_root: bool,
}

impl Class {
    pub fn query(tables: &[u32], publication: u32, version: u32) -> String {
        let (by_schema, is_filtered) = match version {
            15.. => (
                "(SELECT s.oid FROM pg_publication_namespace s WHERE pnpubid = p.oid AND pnnspid = relnamespace)",
                "prqual IS NOT NULL OR prattrs IS NOT NULL",
            ),
            _ => ("NULL", "false"),
        };
        format!(
            "{} SELECT root, c.oid, nspname, relname, relkind, relfilenode, relnatts, relreplident, relpersistence = 'p', link, \
             relispartition AND EXISTS (SELECT FROM pg_attribute a JOIN pg_attribute s USING (attrelid) \
             WHERE attrelid = c.oid AND a.attnum > 0 AND s.attnum = -1 AND a.xmin = s.xmin AND a.cmin = s.cmin AND a.attinhcount > 0), \
             greatest(reltuples, 0)::bigint, relpages * 8192::bigint, pg_has_role(relowner, 'USAGE'), \
             has_table_privilege(c.oid, 'SELECT'), has_schema_privilege(n.oid, 'USAGE'), row_security_active(c.oid), \
             coalesce(r.oid, {by_schema}, CASE WHEN puballtables THEN p.oid END), p.xmin, r.oid IS NOT NULL, {is_filtered}, pubviaroot, \
             (SELECT d.xmin FROM pg_depend d WHERE r.oid IS NULL AND NOT puballtables AND classid = 'pg_class'::regclass \
             AND objid = c.oid AND objsubid = 0 AND refclassid = 'pg_namespace'::regclass) \
             FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace \
             LEFT JOIN pg_publication p ON p.oid = {publication} LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid \
             ORDER BY c.oid",
            with_tree(tables)
        )
    }

    pub fn new(row: &Record) -> Result<Self> {
        let is = |index| row.bytes(index) == Some(b"t");
        Ok(Self {
            root: parsed(row, 0)?,
            oid: parsed(row, 1)?,
            name: TableName::new(row.text(2), row.text(3)),
            kind: parsed(row, 4)?,
            file: parsed(row, 5)?,
            last_number: parsed(row, 6)?,
            identity: parsed(row, 7)?,
            is_logged: is(8),
            link: parsed(row, 9)?,
            is_born_attached: is(10),
            rows: row.number(11).unwrap_or(0),
            bytes: row.number(12).unwrap_or(0),
            is_owned: is(13),
            // There is no answer for what has been dropped meanwhile.
            may_select: row.bytes(14) != Some(b"f"),
            may_use_schema: row.bytes(15) != Some(b"f"),
            has_row_security: is(16),
            membership: row.number(17).zip(row.number(18)).map(|(oid, xmin)| Membership {
                oid,
                xmin,
                is_named: is(19),
                moved_by: row.number(22).unwrap_or(0),
            }),
            is_filtered: is(20),
            is_published_by_root: is(21),
        })
    }
}

/// The columns of the tables, in order. A partitioned table has its fills in its partitions.
pub(super) fn column_query(tables: &[u32], publication: u32) -> String {
    format!(
        "{}, fills AS (SELECT root, attname, max(array_to_string(attmissingval, '')) AS fill \
         FROM tree JOIN pg_attribute ON attrelid = oid WHERE atthasmissing GROUP BY 1, 2) \
         SELECT attrelid, attnum, a.attname, atttypid, format_type(atttypid, atttypmod), a.xmin, attnotnull, d.oid, \
         attgenerated = 'v' OR attgenerated = 's' AND NOT coalesce((SELECT to_jsonb(p) ->> 'pubgencols' = 's' \
         FROM pg_publication p WHERE oid = {publication}), current_setting('server_version_num')::int >= 180000), fill, atttypmod, \
         nullif(nullif(attcollation, 0), 100)::regcollation \
         FROM tree JOIN pg_attribute a ON attrelid = tree.oid \
         LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum AND attgenerated <> '' \
         LEFT JOIN fills f ON f.root = attrelid AND f.attname = a.attname \
         WHERE tree.oid = tree.root AND attnum > 0 AND NOT attisdropped ORDER BY 1, 2",
        with_tree(tables)
    )
}

pub(super) fn attribute(row: &Record, types: &Types) -> Result<Attribute> {
    let type_oid = parsed(row, 3)?;
    let (name, labels) = types.resolve(type_oid, &row.text(4));
    let mut fill = Vec::new();
    Ok(Attribute {
        number: parsed(row, 1)?,
        name: row.text(2),
        type_oid,
        modifier: parsed(row, 10)?,
        kind: ColumnType::postgres(&name),
        xmin: parsed(row, 5)?,
        is_required: row.text(6) == "t",
        expression: row.number(7).unwrap_or(0),
        is_unlogged: row.text(8) == "t",
        fill: row.bytes(9).and_then(|text| PgType::new(&name).push_value(&mut fill, text)).map(|()| Key(fill)),
        labels,
        collation: row.bytes(11).map(|_| row.text(11)),
        marks: types.marks(type_oid),
    })
}

/// A valid index of a table or a partition.
#[derive(Clone)]
pub(super) struct IndexRow {
    pub table: u32,
    /// That of its constraint, if it has one. REINDEX CONCURRENTLY leaves that as it is.
    pub oid: u32,
    pub name: String,
    pub columns: Vec<String>,
    pub is_primary: bool,
    pub is_identity: bool,
    pub is_deferrable: bool,
    /// Whether it is a B-tree of whole columns and all rows.
    pub is_plain: bool,
    pub is_unique: bool,
}

impl IndexRow {
    pub fn query(tables: &[u32]) -> String {
        format!(
            "{} SELECT indrelid, coalesce((SELECT k.oid FROM pg_constraint k WHERE conrelid = indrelid AND conindid = indexrelid \
             AND contype IN ('p', 'u')), indexrelid), relname, to_json(ARRAY(SELECT attname \
             FROM unnest(indkey) WITH ORDINALITY AS k(number, place) JOIN pg_attribute ON attrelid = indrelid AND attnum = number \
             WHERE place <= indnkeyatts ORDER BY place)), indisprimary, indisreplident, NOT indimmediate, \
             relam = 403 AND indexprs IS NULL AND indpred IS NULL, indisunique \
             FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid IN (SELECT oid FROM tree) AND indisvalid ORDER BY relname",
            with_tree(tables)
        )
    }

    pub fn new(row: &Record) -> Result<Self> {
        let [is_primary, is_identity, is_deferrable, is_plain, is_unique] =
            [4, 5, 6, 7, 8].map(|index| row.text(index) == "t");
        let table = parsed(row, 0)?;
        let oid = parsed(row, 1)?;
        let name = row.text(2);
        let columns = json(row, 3)?;
        Ok(Self { table, oid, name, columns, is_primary, is_identity, is_deferrable, is_plain, is_unique })
    }
}
