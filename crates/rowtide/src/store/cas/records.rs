//! rowtide's own records in a store without transactions, and their stored JSON.

use crate::store::metadata::{FORMAT, TableRecord, check_format, damaged};
use rowtide_core::guard::{Meta, Migration};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Error, Result, Schema, TableName, Version};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// What a record is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A synced table. Its id is the table's name in the store.
    Table,
    /// The progress of a state. Its id is the state's.
    Writer,
    /// The numbered messages that a consumer group has applied. Its id is the group's.
    Receipts,
    /// One shard of a merged table. Its id is the table's, with a hash of its source.
    Shard,
}

impl Kind {
    /// The name under which stores have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Writer => "mark",
            Self::Receipts => "receipts",
            Self::Shard => "shard",
        }
    }
}

/// A record as it was loaded.
pub struct Record {
    /// Its JSON.
    pub text: String,
    /// What tells this saving from others, if the text does not.
    pub stamp: String,
}

/// A schema that rows may have, and how the store keeps them under it.
#[derive(Clone)]
pub struct Layout<P> {
    /// The columns.
    pub schema: Arc<Schema>,
    /// The store's own part, such as the name of an index.
    pub physical: P,
}

/// All that is known of a table. It is one record, and so changes in one step.
#[derive(Clone)]
pub struct TableMetadata<P> {
    /// Nothing below this version may stay in the table.
    pub floor: Version,
    /// The layout in which rows are written now.
    pub current: Layout<P>,
    /// Those that older rows may still have, with the oldest first.
    pub earlier: Vec<Layout<P>>,
}

impl<P> TableMetadata<P> {
    /// The source's database, and the table's name in the target.
    pub fn name(&self) -> &TableName {
        &self.current.schema.name
    }

    /// All layouts, with the oldest first.
    pub fn layouts(&self) -> impl DoubleEndedIterator<Item = &Layout<P>> {
        self.earlier.iter().chain([&self.current])
    }

    /// The layouts whose rows must be written again. Those of an older generation are left to its snapshot.
    pub fn outdated(&self) -> impl Iterator<Item = &Layout<P>> {
        let now = &self.current.schema;
        let is_outdated = move |old: &&Layout<P>| {
            old.schema.generation == now.generation && Migration::between(&old.schema, now).changes_rows()
        };
        self.earlier.iter().filter(is_outdated)
    }

    /// Whether readers must see the rows of an earlier layout until the sweep, since those do not fit the present one.
    pub fn is_being_built(&self) -> bool {
        self.meta().is_being_built()
            && self.earlier.iter().any(|old| Migration::between(&old.schema, &self.current.schema).blanks())
    }

    pub(super) fn meta(&self) -> Meta {
        Meta { schema: self.current.schema.clone(), floor: self.floor }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredMetadata<P> {
    source: TableName,
    floor: Version,
    /// Each schema as in a message. The last is the current one.
    layouts: Vec<(String, P)>,
}

#[derive(Serialize, Deserialize)]
struct Numbered<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

pub(super) fn to_text(content: impl Serialize) -> String {
    serde_json::json!(Numbered { format: FORMAT, content }).to_string()
}

pub(super) fn from_text<T: DeserializeOwned>(text: &str) -> Result<T> {
    let damaged = |error: serde_json::Error| {
        Error::stop(format!("rowtide's own records in the target are damaged: {error}"))
            .fix("delete them with the synced tables, and have those copied again")
    };
    check_format(serde_json::from_str::<Numbered<()>>(text).map_err(damaged)?.format)?;
    serde_json::from_str(text).map_err(damaged)
}

pub(super) fn parse<P: DeserializeOwned>(text: &str) -> Result<TableMetadata<P>> {
    let StoredMetadata { source, floor, layouts } = from_text::<StoredMetadata<P>>(text)?;
    let record = TableRecord::new(source.clone());
    let layout = |(json, physical): (String, P)| Ok(Layout { schema: record.schema(&json)?, physical });
    let mut earlier = layouts.into_iter().map(layout).collect::<Result<Vec<_>>>()?;
    let current = earlier.pop().ok_or_else(|| damaged(&source, Error::stop("it has no schema")))?;
    Ok(TableMetadata { floor, current, earlier })
}

pub(super) fn print<P: Serialize>(metadata: &TableMetadata<P>) -> String {
    let layouts = metadata.layouts().map(|layout| (schema_to_json(&layout.schema, false), &layout.physical)).collect();
    to_text(StoredMetadata { source: metadata.name().clone(), floor: metadata.floor, layouts })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::WriterProgress;
    use rowtide_core::KeyPart;

    #[test]
    fn a_writers_record_keeps_its_stored_text() {
        let stored = r#"{"checkpoint":3,"format":1,"reach":{"noted_ms":9,"source":"s","time_ms":8},"state_id":"1f","version":7}"#;
        assert_eq!(to_text(from_text::<WriterProgress>(stored).unwrap()), stored);
    }

    #[test]
    fn a_tables_record_keeps_its_stored_text() {
        let kind = rowtide_core::ColumnType::parse("int").unwrap();
        let column = rowtide_core::Column { id: 1, name: "id".into(), kind, fill: None, traits: Default::default() };
        let schema = Schema {
            name: TableName::new("shop", "a"),
            generation: Version(5),
            revision: 1,
            columns: vec![column],
            key: vec![KeyPart { column: 0, prefix: None }],
            ..Schema::default()
        };
        let current = Layout { schema: Arc::new(schema), physical: 7 };
        let stored = r#"{"floor":6,"format":1,"layouts":[["{\"generation\":\"5\",\"revision\":1,\"key\":[\"id\"],\"columns\":[[1,\"id\",\"int\"]]}",7]],"source":{"database":"shop","table":"a"}}"#;
        assert_eq!(print(&TableMetadata { floor: Version(6), current, earlier: Vec::new() }), stored);
        assert_eq!(print(&parse::<u8>(stored).unwrap()), stored);
    }
}
