//! What tables and columns are called in the target. Users have these names, so they must not change.

use crate::store::names::OWN_PREFIX;
use crate::util::text::short_hash;
use rowtide_core::{Schema, TableName};
use rowtide_postgres::sql::{self, MAX_NAME_BYTES};
use sha2::{Digest, Sha256};

/// Every table has these.
const SYSTEM_COLUMNS: [&str; 6] = ["xmin", "xmax", "cmin", "cmax", "ctid", "tableoid"];

fn with_hash(name: &str) -> String {
    let hash = short_hash(name);
    format!("{}_{hash}", &name[..name.floor_char_boundary(MAX_NAME_BYTES - hash.len() - 1)])
}

/// The server would cut a long name short, and so take two for one.
fn fitted(name: &str) -> String {
    if name.len() > MAX_NAME_BYTES { with_hash(name) } else { name.into() }
}

/// A column's name, unquoted.
pub(super) fn column(name: &str) -> String {
    if SYSTEM_COLUMNS.contains(&name) { with_hash(name) } else { fitted(name) }
}

/// A table of PostgreSQL keeps its schema. Unless the user has named one, any other is in `public`, as are merged ones and our own.
pub(super) fn place(schema: &Schema) -> TableName {
    if let Some(TableName { database, table }) = schema.qualified_name() {
        return TableName::new(fitted(&database), fitted(&table));
    }
    let keeps_schema = schema.is_postgres() && !schema.is_merged() && !schema.name.table.starts_with(OWN_PREFIX);
    TableName::new(
        if keeps_schema { fitted(&schema.name.database) } else { "public".into() },
        fitted(&schema.name.table),
    )
}

/// The table as a statement names it, and as its record does.
pub(super) fn table(schema: &Schema) -> String {
    sql::table(&place(schema))
}

/// The key of the table's advisory lock. Writers of different releases must exclude each other.
pub(super) fn lock(table: &TableName) -> u64 {
    let hash = Sha256::digest(format!("rowtide\n{}\n{}", table.database, table.table));
    hash[..7].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_the_server_cannot_have_end_in_a_hash() {
        assert_eq!(column("xmin"), "xmin_eafb2f50be97");
        assert_eq!(column("XMIN"), "XMIN");
        let long = column(&"é".repeat(40));
        assert!(long.len() == 63 && long.starts_with("éé") && long != column(&"é".repeat(41)), "{long}");
        assert_eq!(lock(&TableName::new("shop", "orders")), 26_102_266_544_661_772);
    }
}
