//! Looking at a store without changing it, for `check` and `verify`.

use rowtide_core::{Error, Key, Result, Schema, TableName, Version};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Arc;

/// Reads a store, and creates nothing in it. A store that does not exist yet reads as empty.
///
/// Tables and schemas are given as they are after the transforms.
pub trait Inspector: Send {
    /// What keeps this account from writing.
    fn obstacles(&mut self) -> Result<Vec<Error>>;

    /// The name under which the store has the table. Fails if it can have none.
    fn stored_name(&self, schema: &Schema) -> Result<String>;

    /// Each stored name that is taken, and if rowtide fills it, from which table.
    fn stored_tables(&mut self) -> Result<HashMap<String, Option<TableName>>>;

    /// What keeps this account from creating these tables, beside its [obstacles](Self::obstacles).
    fn creation_problems(&mut self, _: &[&Schema]) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// Why versions could not be enforced in the user's own table of that name.
    fn adoption_problems(&mut self, schema: &Schema) -> Result<Vec<Error>>;

    /// How far each sync that writes to the store has come.
    fn writers(&mut self) -> Result<Vec<WriterProgress>>;

    /// The schema that the table has been brought to.
    fn schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>>;

    /// The row of each key, packed as `schema` has its columns.
    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>>;

    /// The keys of some rows, in an order of the store's own: its first, or those that follow a [`KeyPage::next`].
    ///
    /// If the schema has a [source](Schema::source), only the rows of that shard are listed.
    ///
    /// Nothing is held between two calls. A row that is not written meanwhile is on exactly one page.
    fn keys(&mut self, schema: &Schema, after: Option<&Key>) -> Result<KeyPage>;

    /// Why the store would refuse these tables or their rows, as far as that shows beforehand.
    fn refusals(&mut self, _tables: &[Schema]) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// How it holds JSON.
    fn json_form(&self) -> JsonForm {
        JsonForm::Text
    }
}

/// What a store makes of a JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonForm {
    /// It gives back the same text.
    Text,
    /// It may hold it as part of a document: on one line, and with its null as NULL.
    Embedded,
    /// It holds MySQL's JSON by value, and spells numbers and strings in its own way.
    Parsed,
}

/// Some of a table's rows, by their keys.
#[derive(Default)]
pub struct KeyPage {
    /// Keys that the source could be asked for.
    pub keys: Vec<Key>,
    /// Rows that no key of the source could stand for, as the store names them.
    pub strays: Vec<String>,
    /// Where the next page begins, in bytes that only the store reads. `None` on the last.
    pub next: Option<Key>,
}

/// What a store records of each state that writes to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WriterProgress {
    /// The state's random name.
    pub state_id: String,
    /// Counts the state's checkpoints.
    pub checkpoint: u64,
    /// The state has sent no higher version.
    pub version: Version,
    /// How far it has come in the source's time.
    #[serde(rename = "reach")]
    pub source_time: SourceTime,
}

/// How far a writer has come in the source's time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceTime {
    /// The source's identity. Empty unless the writer reads the database itself, or has a capture's heartbeats.
    pub source: String,
    /// With a source, all that was committed by then is written. Without, it is only the time of the last change.
    pub time_ms: Option<u64>,
    /// When this was noted, by the writer's own clock.
    pub noted_ms: u64,
}
