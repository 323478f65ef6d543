//! What a sync keeps between runs, and the traits of the places that keep it. `docs/formats.md` describes it.
//!
//! All of it is stored as JSON. A field keeps its stored name, and a new one needs `#[serde(default)]`.

use super::status::Report;
use super::{Control, Position, Selection, SourceOffset, TargetCheckpoint};
use rowtide_core::capture::{Progress, SavedTable};
use rowtide_core::{Key, Result, TableName, Version};
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

/// The one document in which a sync keeps its progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedState {
    /// A random name, by which a target knows this state.
    pub id: String,
    /// The seconds of the clock's last tick.
    pub tick: u32,
    /// How far the target had come.
    #[serde(rename = "receipt")]
    pub target_checkpoint: TargetCheckpoint,
    /// The target's identity.
    #[serde(rename = "destination")]
    pub target: String,
    /// A digest of the other settings that decide what is sent.
    #[serde(rename = "manner")]
    pub settings_digest: String,
    /// The tables that were asked for.
    pub selection: Selection,
    /// How they were transformed.
    #[serde(rename = "shaping")]
    pub rules: TransformRules,
    /// How far the source has been read. `None` before the first checkpoint.
    #[serde(rename = "bookmark")]
    pub offset: Option<SourceOffset>,
    /// The tables that are set aside, by their names in the target. Each is owed a new snapshot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<TableName>,
    /// How far the audit has come with each table, in the order of their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub audits: Vec<TableAudit>,
    /// Whether a run has left out its first snapshots, so that the target lacks rows on purpose.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skipped_snapshots: bool,
}

/// What the audit knows of one table. Times are in milliseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableAudit {
    /// Its name in the source.
    pub name: TableName,
    /// Its generation and revision, as the audit last saw them.
    pub age: (Version, u32),
    /// When the last pass ended.
    pub ended_ms: Option<u64>,
    /// When the last pass ended that left no difference.
    pub equal_ms: Option<u64>,
    /// Whether something has happened that makes it go first.
    pub is_urgent: bool,
    /// Where the pass that is under way goes on.
    pub cursor: Option<AuditCursor>,
    /// Whether that pass has left a difference.
    pub differs: bool,
    /// Whether it became urgent during that pass, which then proves nothing of its first rows.
    pub must_repeat: bool,
}

/// A place in a pass of the audit. Each part goes on after the key that it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditCursor {
    /// First, the source's rows are looked up in the target.
    SourceRows(Option<Key>),
    /// Then the target's keys are looked up in the source. This is a [`KeyPage::next`](super::KeyPage::next).
    TargetKeys(Option<Key>),
}

impl SavedState {
    /// The source's own position, if there is one. Fails if another kind of source has saved it.
    pub fn position<P: Position>(&self) -> Result<Option<P>> {
        self.offset.as_ref().map(SourceOffset::position).transpose()
    }

    /// The capture's progress, if the source runs the capture loop.
    pub fn progress(&self) -> Option<&Progress> {
        self.offset.as_ref()?.progress.as_ref()
    }

    /// The tables as they were at the saved offset.
    pub fn tables(&self) -> &[SavedTable] {
        self.progress().map_or(&[], |progress| &progress.tables)
    }
}

/// The values of the flags that transform tables, as the state keeps them to notice a change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TransformRules {
    /// Each `--rename-table`.
    pub rename_table: Vec<String>,
    /// Each `--rename-column`.
    pub rename_column: Vec<String>,
    /// Each of `--exclude-columns`.
    pub exclude_columns: Vec<String>,
    /// Each of `--mask-columns`.
    pub mask_columns: Vec<String>,
    /// Tells one mask key from another, and gives neither away.
    pub key_check: String,
    /// Each `--where`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<String>,
    /// Each `--embed`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub embed: Vec<String>,
    /// Each `--merge`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub merge: Vec<String>,
    /// What each shard's name begins with. It is empty unless something is merged.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source_name: String,
}

impl TransformRules {
    /// Whether every table stays as it is.
    pub fn is_empty(&self) -> bool {
        let lists = [&self.rename_table, &self.rename_column, &self.exclude_columns, &self.mask_columns];
        lists.into_iter().flatten().all(|rule| rule.trim().is_empty()) && !self.needs_database()
    }

    /// Whether it has a rule that only a sync from a database can follow.
    pub fn needs_database(&self) -> bool {
        [&self.conditions, &self.embed, &self.merge].into_iter().flatten().any(|rule| !rule.trim().is_empty())
    }
}

/// What `resync` or `verify --repair` wants of the process that holds the state.
#[derive(Default, Serialize, Deserialize)]
pub struct Request {
    /// Tables to snapshot again.
    pub resync: Vec<TableName>,
    /// Rows to read from the source and send again.
    pub keys: Vec<(TableName, Vec<Key>)>,
}

/// What `--state` names. Its `Display` never shows a user or a password.
pub trait StateLocation: Display + Send + Sync {
    /// A handle of its own. It connects only when it is first used.
    fn open(&self) -> Box<dyn StateBackend>;

    /// Whether a second process waits for the state and takes it over, in place of being refused.
    fn allows_standby(&self) -> bool;

    /// Where files can be kept beside it. `None` if it is on a server.
    fn folder(&self) -> Option<&Path> {
        None
    }

    /// The states inside, if this names a whole database, or a folder such as `.rowtide`.
    fn states_within(&self) -> Result<Vec<Arc<dyn StateLocation>>>;
}

/// The requests that wait beside a state.
pub trait Inbox {
    /// Each request, with the name by which to remove it.
    fn requests(&mut self) -> Result<Vec<(String, Request)>>;

    /// Call it only once a saved checkpoint holds the request's effect.
    fn remove(&mut self, request: &str) -> Result<()>;
}

/// Access to one state. Any process may do all of this, whoever holds the state.
pub trait StateBackend: Inbox + Send {
    /// Fails if the state could not be saved. Changes nothing.
    fn check_writable(&mut self) -> Result<()>;

    /// The state as it is now. `None` if none was ever saved.
    fn peek(&mut self) -> Result<Option<SavedState>>;

    /// Takes the right to save. `None` if another process holds it.
    ///
    /// A lease that runs out unless it is renewed keeps `control` informed of its end.
    fn take(&mut self, control: &Arc<Control>) -> Result<Option<Box<dyn StateLease>>>;

    /// Whether some process holds the state.
    fn is_held(&mut self) -> Result<bool>;

    /// Leaves a request, durably.
    fn post(&mut self, request: &Request) -> Result<()>;

    /// Leaves the status for `rowtide status`. It need not be durable.
    fn put_report(&mut self, report: &Report) -> Result<()>;

    /// The last status that was left.
    fn report(&mut self) -> Result<Option<Report>>;
}

/// The right to save a state. It ends when this is dropped.
pub trait StateLease: Send {
    /// Replaces the state durably and as a whole. Fails if another process has taken it over.
    fn save(&mut self, state: &SavedState) -> Result<()>;

    /// Removes the state, and all that is kept beside it.
    fn remove(self: Box<Self>) -> Result<()>;
}
