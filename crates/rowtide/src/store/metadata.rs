//! What every store records about its tables and its writers.

use super::merge::ShardMark;
use super::names::{OWN_PREFIX, collision};
use crate::api::{GroupReceipts, WriterProgress};
use rowtide_core::guard::Meta;
use rowtide_core::message::schema_from_json;
use rowtide_core::{Error, Receipts, Result, Schema, TableName, VERSION_COLUMN, Version};
use std::collections::HashMap;
use std::sync::Arc;

/// The format number of rowtide's own records.
pub const FORMAT: u32 = 1;

/// What a store records of one synced table. In SQL, it is a row of `_rowtide_tables`.
#[derive(Clone, Debug)]
pub struct TableRecord {
    /// The number by which tombstones refer to it. Zero in a store that has none.
    pub id: u32,
    /// The format in which it was written.
    pub format: u32,
    /// The source's database, and the table's name in the target.
    pub source: TableName,
    /// In SQL: the name under which the store has the table.
    pub name: String,
    /// The schema as in a message. `None` until the table has been created.
    pub definition: Option<String>,
    /// The schema that the table is being altered to, where DDL has no transactions. No write passes meanwhile.
    pub pending: Option<String>,
    /// The generation of its schema.
    pub generation: Version,
    /// Nothing below this version may stay in the table.
    pub floor: Version,
    /// The name of the column that holds each row's version.
    pub version_column: String,
    /// Whether the user has made the table.
    pub is_adopted: bool,
    /// Whether its generation is being built in another table, while readers still see the one before.
    pub is_draft: bool,
    /// As in [`TableTraits`](rowtide_core::TableTraits).
    pub is_qualified: bool,
    /// Whether the table, should it be created now, may get its indexes at once. This is not stored.
    pub creates_with_indexes: bool,
}

impl TableRecord {
    /// A record with the usual values, and no schema yet.
    pub fn new(source: TableName) -> Self {
        Self {
            id: 0,
            format: FORMAT,
            name: source.table.clone(),
            source,
            definition: None,
            pending: None,
            generation: Version::ZERO,
            floor: Version::ZERO,
            version_column: VERSION_COLUMN.into(),
            is_adopted: false,
            is_draft: false,
            is_qualified: false,
            creates_with_indexes: false,
        }
    }

    /// The same for a SQL table that is to have this schema, under this stored name.
    pub fn of(name: String, schema: &Schema) -> Self {
        Self { name, is_qualified: schema.traits.qualified, ..Self::new(schema.name.clone()) }
    }

    /// The table in which a generation is built. Targets hold this name.
    pub fn draft(&self) -> TableName {
        TableName::new(&self.source.database, format!("{OWN_PREFIX}_next_{}", self.id))
    }

    /// The table that rows are written to.
    pub fn written(&self) -> TableName {
        if self.is_draft { self.draft() } else { self.source.clone() }
    }

    /// In SQL: the stored name of that table.
    pub fn written_name(&self) -> String {
        if self.is_draft { self.draft().table } else { self.name.clone() }
    }

    /// What has become of its table, by the [`age_comment`] of the version column. `None` if there is no such column.
    pub fn presence(&self, comment: Option<&String>) -> Presence {
        let age = |comment: &String| {
            let (generation, revision) = comment.strip_prefix("rowtide ")?.split_once('.')?;
            Some((Version(generation.parse().ok()?), revision.parse::<u32>().ok()?))
        };
        // A merged table keeps its generation, and takes a revision for each of a shard's.
        let is_merged = self.definition.as_ref().is_some_and(|json| json.contains(r#""key":["_source""#));
        let merged = is_merged.then(|| self.meta().ok()?.filter(|meta| meta.schema.is_merged())).flatten();
        let least = merged.map_or((self.generation, 0), |meta| meta.schema.age());
        match comment.map(age) {
            None => Presence::Missing,
            Some(Some(held)) if held < least && !self.is_adopted => Presence::Restored,
            Some(_) => Presence::Present,
        }
    }

    /// The schema under the name of that table.
    pub fn placed(&self, schema: &Schema) -> Schema {
        Schema { name: if self.is_draft { self.draft() } else { schema.name.clone() }, ..schema.clone() }
    }

    /// Reads one of this table's stored schemas.
    pub fn schema(&self, json: &str) -> Result<Arc<Schema>> {
        check_format(self.format)?;
        schema_from_json(self.source.clone(), json).map(Arc::new).map_err(|error| damaged(&self.source, error))
    }

    /// Its schema and floor, once the table has been created.
    pub fn meta(&self) -> Result<Option<Meta>> {
        self.definition.as_deref().map(|json| Ok(Meta { schema: self.schema(json)?, floor: self.floor })).transpose()
    }
}

/// The comment on a SQL table's version column. It changes together with the table, so it shows a restored one.
pub fn age_comment(schema: &Schema) -> String {
    format!("rowtide {}.{}", schema.generation, schema.revision)
}

/// Refuses a second source table for the target's table that `owner` fills.
///
/// One in other letter case passes, since it may be the same table renamed. [`check_succession`] decides that.
pub fn check_owner(owner: &TableName, table: &TableName) -> Result<()> {
    if owner == table || owner.is_other_case_of(table) { Ok(()) } else { Err(collision(table, owner, &table.table)) }
}

/// Refuses a schema for the target's table that holds `held`, unless both are of one table, or the later of them has
/// replaced the other under a name in other letter case.
pub fn check_succession(held: &Schema, schema: &Schema) -> Result<()> {
    let later = if schema.generation > held.generation { schema } else { held };
    match (held.name == schema.name || later.traits.recased) && held.is_merged() == schema.is_merged() {
        true => Ok(()),
        false => Err(collision(&schema.name, &held.name, &schema.name.table)),
    }
}

/// Refuses records that a later rowtide has written.
pub fn check_format(format: u32) -> Result<()> {
    let cause = format!("the target has records in format {format}, and this rowtide reads format {FORMAT}");
    if format == FORMAT { Ok(()) } else { Err(Error::setup(cause).fix("upgrade rowtide")) }
}

/// The error for a record that cannot be read.
pub fn damaged(table: &TableName, error: Error) -> Error {
    error
        .context(format!("the target's record of {table} is damaged"))
        .fix("drop that table there, and rowtide copies it again")
}

/// What has become of the table that a record is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It is there.
    Present,
    /// It was dropped, or replaced by one that is not ours.
    Missing,
    /// It shows itself to be older than its record. Not every store can tell.
    Restored,
}

/// rowtide's own records in a store. It only reports and stores: the rules for losses are shared by all stores.
pub trait MetadataStore: Send {
    /// Each table's record, and what has become of the table.
    fn records(&mut self) -> Result<Vec<(TableRecord, Presence)>>;

    /// The shards of a merged table, by their sources.
    fn shards(&mut self, table: &TableRecord) -> Result<HashMap<String, ShardMark>>;

    /// Removes the record and the tombstones of a missing table, and the progress of every state but `spared`.
    ///
    /// It does nothing if the table is back: another process may have done this and created it again.
    fn forget(&mut self, table: &TableRecord, spared: &str) -> Result<()>;

    /// The progress of each state that has written here.
    fn writers(&mut self) -> Result<Vec<WriterProgress>>;

    /// Stores the progress durably, with all that was written before it, unless a successor has stored a later one.
    ///
    /// False if the state's last one, whose checkpoint was `at_least`, is gone.
    fn raise_progress(&mut self, progress: &WriterProgress, at_least: u64) -> Result<bool>;

    /// Adds the receipts to those of their group, in one durable step, and gives them all.
    fn merge_receipts(&mut self, new: &GroupReceipts) -> Result<Receipts>;

    /// Has readers see all that was written.
    fn make_visible(&mut self) -> Result<()>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_comment_on_the_version_column_keeps_its_text() {
        let comment = age_comment(&Schema { generation: Version(77), revision: 2, ..Schema::default() });
        assert_eq!(comment, "rowtide 77.2");
        let record = TableRecord { generation: Version(78), ..TableRecord::new(TableName::default()) };
        assert_eq!(record.presence(Some(&comment)), Presence::Restored);
        assert_eq!(record.presence(Some(&"the user's own".into())), Presence::Present);
    }
}
