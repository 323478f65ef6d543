//! Reads the list of tables, and their schemas, from `information_schema`.
//!
//! The catalog shows only what the account may see, and shows it as it is now, which can be ahead of the stream.

use crate::{Record, Server, ddl, sql};
use rowtide_core::capture::Described;
use rowtide_core::{Collation, Column, ColumnTraits, ColumnType, Error, Fault, KeyPart, Result, Schema, TableName};
use std::collections::{BTreeMap, BTreeSet};

/// The server's own databases. Writes to them do not count as changes to the user's data.
pub const SYSTEM_DATABASES: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];
const BASE_TABLES: &str = "TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')";
/// Past this many names, reading a whole database is quicker.
const MAX_NAMES: usize = 100;

/// The base tables that the account can see in the databases that are `wanted`, sorted by name.
pub fn list_tables(server: &mut Server, wanted: impl Fn(&str) -> bool) -> Result<Vec<TableName>> {
    list(server, wanted, BASE_TABLES)
}

/// The views that the account can see in the databases that are `wanted`, sorted by name.
pub fn list_views(server: &mut Server, wanted: impl Fn(&str) -> bool) -> Result<Vec<TableName>> {
    list(server, wanted, "TABLE_TYPE = 'VIEW'")
}

fn list(server: &mut Server, wanted: impl Fn(&str) -> bool, kind: &str) -> Result<Vec<TableName>> {
    let mut tables = Vec::new();
    for database in list_databases(server)?.into_iter().filter(|database| wanted(database)) {
        let query = format!(
            "SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = {} AND {kind}",
            sql::string(&database)
        );
        tables.extend(server.connection.query(query)?.iter().map(|record| TableName::new(&database, record.text(0))));
    }
    tables.sort();
    Ok(tables)
}

/// The databases that the account can see, including the server's own.
pub fn list_databases(server: &mut Server) -> Result<Vec<String>> {
    let records = server.connection.query("SELECT SCHEMA_NAME FROM information_schema.SCHEMATA")?;
    Ok(records.iter().map(|record| record.text(0)).collect())
}

/// The collation that a new table of the database takes by default. `None` if no such database can be seen.
pub fn database_collation(server: &mut Server, database: &str) -> Result<Option<Collation>> {
    let query = "SELECT DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME =";
    Ok(Collation::new(&server.connection.first(format!("{query} {}", sql::string(database)))?.text(0)))
}

/// Describes those of the tables that exist and can be seen.
///
/// It fails for a column of an unknown type, and for a table that is versioned by transaction id. A schema may still be
/// one that [`Schema::validate`] refuses.
pub fn describe(server: &mut Server, names: &[TableName]) -> Result<BTreeMap<TableName, Described>> {
    let mut described = read(server, names)?;
    // The catalog is read in several queries, and DDL between them can make a table seem to have no key.
    described.retain(|_, table| !table.schema.key.is_empty() && table.schema.validate().is_ok());
    let doubtful: Vec<_> = names.iter().filter(|name| !described.contains_key(name)).cloned().collect();
    // MariaDB's catalog misses a table that is being rebuilt. This statement waits for that, or is refused.
    for name in doubtful.iter().filter(|_| server.dialect.mariadb) {
        match server.connection.query(format!("SHOW CREATE TABLE {}", sql::table(name))) {
            Err(error) if error.fault == Fault::Retry => return Err(error),
            _ => {}
        }
    }
    described.extend(read(server, &doubtful)?);
    Ok(described)
}

fn read(server: &mut Server, names: &[TableName]) -> Result<BTreeMap<TableName, Described>> {
    let mut by_database = BTreeMap::<&str, Vec<&str>>::new();
    names.iter().for_each(|name| by_database.entry(&name.database).or_default().push(&name.table));
    let mut described = BTreeMap::new();
    for (database, tables) in by_database {
        let mut filter = format!("TABLE_SCHEMA = {}", sql::string(database));
        if tables.len() <= MAX_NAMES {
            filter += &format!(" AND TABLE_NAME IN ({})", sql::list(tables.iter().map(|table| sql::string(table))));
        }
        let mut rows_of = |fields: &str, view: &str, rest: &str| -> Result<BTreeMap<String, Vec<Record>>> {
            let mut grouped = BTreeMap::<String, Vec<Record>>::new();
            let query = format!("SELECT {fields}, TABLE_NAME FROM information_schema.{view} WHERE {filter} {rest}");
            for record in server.connection.query(query)? {
                grouped.entry(record.text(record.0.len() - 1)).or_default().push(record);
            }
            Ok(grouped)
        };
        let heads = rows_of(
            "TABLE_TYPE, TABLE_COLLATION, TABLE_ROWS, AVG_ROW_LENGTH, ENGINE",
            "TABLES",
            &format!("AND {BASE_TABLES}"),
        )?;
        let columns = rows_of(
            "COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE, EXTRA, GENERATION_EXPRESSION, COLUMN_KEY",
            "COLUMNS",
            "ORDER BY ORDINAL_POSITION",
        )?;
        let indexes = rows_of(
            "INDEX_NAME, NON_UNIQUE, COLUMN_NAME, SUB_PART, COLLATION, INDEX_TYPE",
            "STATISTICS",
            "ORDER BY SEQ_IN_INDEX",
        )?;
        for table in tables {
            if let Some(head) = heads.get(table).and_then(|rows| rows.first())
                && let Some(columns) = columns.get(table)
            {
                let name = TableName::new(database, table);
                let parts = indexes.get(table).map_or(&[][..], Vec::as_slice);
                let mut schema = build(server, &name, head, columns, parts)?;
                drop_indexes_with_parsers(server, &mut schema);
                let is_kept = |name: &String| {
                    name == "PRIMARY"
                        || schema.traits.key_index.as_ref() == Some(name)
                        || schema.indexes.iter().any(|index| index.name == *name)
                };
                let left_out: BTreeSet<_> =
                    parts.iter().map(|part| part.text(0)).filter(|name| !is_kept(name)).collect();
                let rows = head.number(2).unwrap_or(0);
                let row_bytes = head.number(3).unwrap_or(0);
                described
                    .insert(name, Described { schema, rows, row_bytes, left_out_indexes: Vec::from_iter(left_out) });
            }
        }
    }
    Ok(described)
}

/// Under the default parser, such a full-text index would find other rows. Only this statement shows the parser.
fn drop_indexes_with_parsers(server: &mut Server, schema: &mut Schema) {
    if schema.indexes.iter().any(|index| index.is_fulltext) {
        let shown = server.connection.first(format!("SHOW CREATE TABLE {}", sql::table(&schema.name)));
        let is_plain = shown.is_ok_and(|record| !record.text(1).contains("WITH PARSER"));
        schema.indexes.retain(|index| is_plain || !index.is_fulltext);
    }
}

/// Makes a schema from a table's rows in TABLES (`head`), COLUMNS and STATISTICS (`parts`).
fn build(server: &Server, name: &TableName, head: &Record, columns: &[Record], parts: &[Record]) -> Result<Schema> {
    let mut schema = Schema { name: name.clone(), ..Schema::default() };
    schema.traits.collation = Collation::new(&head.text(1));
    schema.traits.engine = Some(head.text(4).to_lowercase()).filter(|engine| engine != "innodb");
    schema.columns.reserve_exact(columns.len());
    for (id, record) in (1..).zip(columns) {
        let kind = ddl::parse_catalog_type(&record.text(1), Collation::new(&record.text(2)), &server.dialect)
            .ok_or_else(|| {
                Error::setup(format!(
                    "{name}.{} has the type {}, which rowtide does not know",
                    record.text(0),
                    record.text(1)
                ))
                .fix(format!("leave the table out with --exclude {}", name.table))
            })?;
        let traits = ColumnTraits {
            required: record.text(3) == "NO",
            generated: !record.text(5).is_empty(),
            auto_increment: record.text(4).contains("auto_increment"),
            ..ColumnTraits::default()
        };
        schema.columns.push(with_plain_labels(Column { id, name: record.text(0), kind, fill: None, traits }));
    }
    if head.text(0) == "SYSTEM VERSIONED" {
        // Unless the user has declared them, the start and the end follow the last column.
        let place = columns.iter().position(|record| record.text(5) == "ROW END").unwrap_or(columns.len() + 1);
        if schema.columns.get(place).is_some_and(|column| !matches!(column.kind, ColumnType::Timestamp(_))) {
            return Err(Error::setup(format!(
                "{name} is versioned by transaction id, and the log does not hold its rows"
            ))
            .fix(format!("leave it out with --exclude {}", name.table)));
        }
        schema.traits.row_end = Some(place);
        schema.traits.hidden_columns = true;
    }
    let mut indexes = read_indexes(&schema, parts);
    schema.traits.hidden_columns |= server.dialect.mariadb && indexes.iter().any(|index| index.hashed);
    // The server marks as PRI the unique key that stands in for a missing primary key, also in partial row images.
    let marked = |index: &Index| index.parts.iter().all(|part| columns[part.column].text(6) == "PRI");
    indexes.sort_by_key(|index| (index.name != "PRIMARY", !marked(index)));
    indexes.retain(|index| index.is_fulltext || index.is_plain(&schema));
    let identifies =
        |index: &Index| index.unique && index.parts.iter().all(|part| schema.columns[part.column].traits.required);
    if let Some(key) = indexes.iter().position(identifies).map(|place| indexes.remove(place)) {
        schema.traits.key_index = Some(key.name).filter(|name| name != "PRIMARY");
        schema.key = key.parts;
        schema.traits.descending = key.descending;
    }
    schema.indexes = indexes
        .into_iter()
        .map(|Index { name, parts, is_fulltext, .. }| rowtide_core::Index { name, parts, is_fulltext })
        .collect();
    Ok(schema)
}

#[derive(Default)]
struct Index {
    name: String,
    unique: bool,
    hashed: bool,
    is_fulltext: bool,
    /// Whether it is a spatial index, or one on an expression.
    special: bool,
    parts: Vec<KeyPart>,
    descending: Vec<usize>,
}

impl Index {
    /// Whether any target can have the same index.
    fn is_plain(&self, schema: &Schema) -> bool {
        let too_long = |part: &KeyPart| match schema.columns[part.column].kind {
            _ if part.prefix.is_some() => false,
            ColumnType::Text { .. } | ColumnType::Blob { .. } => true,
            ColumnType::VarChar { length, .. } => self.hashed && length > 768,
            ColumnType::VarBinary(length) => self.hashed && length > 3072,
            _ => false,
        };
        !self.special && !self.parts.is_empty() && !self.parts.iter().any(too_long)
    }
}

fn read_indexes(schema: &Schema, parts: &[Record]) -> Vec<Index> {
    let mut indexes = BTreeMap::<String, Index>::new();
    for part in parts {
        let index = indexes.entry(part.text(0)).or_default();
        index.name = part.text(0);
        index.unique = part.text(1) == "0";
        index.hashed = part.text(5) == "HASH";
        match schema.position(&part.text(2)) {
            // Every current row has the same end.
            Some(column) if schema.traits.row_end == Some(column) => {}
            Some(column) if index.hashed || part.text(5) == "BTREE" => {
                index.descending.extend((part.text(4) == "D").then_some(index.parts.len()));
                index.parts.push(KeyPart { column, prefix: part.number(3) });
            }
            Some(column) if part.text(5) == "FULLTEXT" => {
                index.is_fulltext = true;
                index.parts.push(KeyPart { column, prefix: None });
            }
            _ => index.special = true,
        }
    }
    indexes.into_values().collect()
}

/// The catalog prints `?` for whatever is not three-byte UTF-8 in a label, so no target could be given the
/// true ENUM or SET. Such a column becomes plain text, and rows with a label that we lack are read from the source.
pub(crate) fn with_plain_labels(mut column: Column) -> Column {
    let (ColumnType::Enum { labels, collation } | ColumnType::Set { labels, collation }) = &mut column.kind else {
        return column;
    };
    let binary = *collation == Collation::binary();
    let goes_past_three_bytes = ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030"].contains(&collation.charset());
    let is_garbled = |character: char| character == '?' || character > '\u{ffff}';
    if !(binary || goes_past_three_bytes && labels.iter().any(|label| label.contains(is_garbled))) {
        return column;
    }
    labels.iter_mut().for_each(|label| *label = label.replace(is_garbled, "?"));
    let collation = collation.clone();
    let plain = match (&column.kind, binary) {
        (ColumnType::Enum { .. }, true) => ColumnType::VarBinary(1020),
        (ColumnType::Enum { .. }, false) => ColumnType::VarChar { length: 255, collation },
        (_, true) => ColumnType::Blob { size: 2 },
        (_, false) => ColumnType::Text { size: 2, collation },
    };
    column.traits.logged_as = Some(std::mem::replace(&mut column.kind, plain).into());
    column
}
