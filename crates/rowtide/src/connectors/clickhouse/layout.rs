//! How a table's rows lie in a hidden table.
//!
//! The server cannot rename or widen a column of the key, and narrows others in silence. So hidden columns are only
//! ever added and dropped, the view gives them their names, and any other change takes a new hidden table.

use super::text::name;
use super::types::{Abilities, Type};
use crate::store::cas::Layout;
use crate::store::names::OWN_PREFIX;
use crate::util::text::{join, short_hash};
use rowtide_core::{Column, Schema, TableName, Version};
use serde::{Deserialize, Serialize};

pub(super) const VERSION: &str = "_rowtide_version";
pub(super) const DELETED: &str = "_rowtide_deleted";
/// The last part of the sorting key. It is empty, unless the other parts cannot tell the key. Then it has that, packed.
pub(super) const EXACT_KEY: &str = "_rowtide_key";

/// It is stored in the table's metadata, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PhysicalLayout {
    pub table: String,
    /// In the order of the schema's.
    pub columns: Vec<HiddenColumn>,
    pub abilities: Abilities,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HiddenColumn {
    pub name: String,
    /// Whether its companion has a default, so that every insert must name that.
    pub fills_text: bool,
}

impl HiddenColumn {
    /// No two columns of a table that differ get one name.
    pub fn new(column: &Column, schema: &Schema) -> Self {
        let hash = short_hash(&format!("{} {} {:?}", schema.generation, column.kind, column.fill));
        Self { name: format!("{OWN_PREFIX}_{}_{hash}", column.id), fills_text: false }
    }

    /// The column that has the text of each value that its type lacks. It is added for the first such value.
    pub fn companion(&self) -> String {
        format!("{}_text", self.name)
    }
}

/// One column, as the source and the hidden table have it.
pub(super) struct Placed<'a> {
    pub column: &'a Column,
    pub hidden: &'a HiddenColumn,
    pub kind: Type,
    pub is_key: bool,
}

/// In the schema's order.
pub(super) fn placed(Layout { schema, physical }: &Layout<PhysicalLayout>) -> Vec<Placed<'_>> {
    let place = |(place, (column, hidden))| {
        let column: &Column = column;
        Placed { column, hidden, kind: Type::of(&column.kind, physical.abilities), is_key: schema.is_key(place) }
    };
    schema.columns.iter().zip(&physical.columns).enumerate().map(place).collect()
}

pub(super) fn sorting_key(Layout { schema, physical }: &Layout<PhysicalLayout>) -> String {
    join(schema.key.iter().map(|part| name(&physical.columns[part.column].name)).chain([EXACT_KEY.into()]), ", ")
}

/// How the names of all of this table's hidden ones begin.
pub(super) fn hidden_prefix(table: &TableName) -> String {
    let readable = table.table.chars().filter(|character| character.is_ascii_alphanumeric() || *character == '_');
    format!("{OWN_PREFIX}_{}_{}_", String::from_iter(readable.take(40)), short_hash(&table.table))
}

/// Writers that race each make their own, and so none can drop or fill another's.
pub(super) fn new_hidden_name(schema: &Schema) -> String {
    format!("{}{}_{}_{:08x}", hidden_prefix(&schema.name), schema.generation, schema.revision, fastrand::u32(..))
}

/// That of the schema for which the hidden table was made.
pub(super) fn age_of(hidden: &str, table: &TableName) -> Option<(Version, u32)> {
    let mut parts = hidden.strip_prefix(&hidden_prefix(table))?.split('_');
    Some((Version::parse(parts.next()?)?, parts.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_layout_in_a_record_keeps_its_fields() {
        let stored = json!({
            "table": "t", "columns": [{"name": "c", "fills_text": true}],
            "abilities": {"all_years": true, "times": false},
        });
        assert_eq!(json!(serde_json::from_value::<PhysicalLayout>(stored.clone()).unwrap()), stored);
    }

    #[test]
    fn a_hidden_table_keeps_its_stored_name() {
        let table = TableName::new("shop", "my orders");
        assert_eq!(age_of("_rowtide_myorders_8482a26da07b_77_2_00c0ffee", &table), Some((Version(77), 2)));
    }
}
