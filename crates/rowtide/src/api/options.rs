//! The user's choices, as far as a source or a target needs them.

use super::{DeadLetters, Filter, MessageFormat, NamedKeys, Target, TransformRules};
use clap::ValueEnum;
use rowtide_core::capture::GapPolicy;
use rowtide_core::{Result, VERSION_COLUMN};
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_READERS: usize = 4;
const DEFAULT_WRITERS: usize = 4;

/// The command that a source works for. It decides how strict and how talkative the checks are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A sync, which gets advice only on its first run.
    Sync,
    /// `rowtide check`, which always gets advice.
    Check,
    /// `rowtide tail`, which gets none, and passes over tables that could not be synced.
    Tail,
}

/// What happens when the schema of a selected table changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum OnSchemaChange {
    /// Change the target likewise
    #[default]
    Follow,
    /// Stop just before it
    Stop,
}

/// What decides a message's partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum PartitionBy {
    /// The row's table and key
    #[default]
    Key,
    /// The table alone
    Table,
    /// Nothing: messages have no key
    None,
}

/// What becomes of the bounds of the source's transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transactions {
    /// Nothing: each row goes by itself.
    #[default]
    Ignored,
    /// Messages say where each begins and ends.
    Marked,
    /// The target shows only whole ones.
    Whole,
}

/// What a source is to read, and how.
#[derive(Clone)]
pub struct SourceOptions {
    /// The command that runs.
    pub purpose: Purpose,
    /// Tells this sync from all others that read the source. `None` if it keeps no state.
    pub sync_name: Option<String>,
    /// The tables to read.
    pub filter: Filter,
    /// What happens to tables further on. The mask key is not among it, so no source ever sees that.
    pub rules: TransformRules,
    /// The keys that the user has named.
    pub keys: NamedKeys,
    /// Whether to stop once it has caught up.
    pub once: bool,
    /// Whether a table that is new to the sync begins with a snapshot.
    pub initial_snapshot: bool,
    /// What happens where changes are missing.
    pub gaps: GapPolicy,
    /// `--accept-gap`, which `gaps` does not show where a snapshot covers them.
    pub accept_gap: bool,
    /// Where in the log a first run begins, in the source's own notation.
    pub start_at: Option<String>,
    /// Whether schema changes are followed.
    pub on_schema_change: OnSchemaChange,
    /// Whether foreign keys are taken to change no rows.
    pub ignore_cascades: bool,
    /// The most connections that read snapshots at once.
    pub readers: usize,
    /// The most rows in one chunk of a snapshot.
    pub chunk_rows: usize,
    /// The most rows that snapshots read in a second.
    pub snapshot_rate: Option<u32>,
    /// Whether messages are in another tool's format, which says more of each event and has no sweeps.
    pub foreign_format: bool,
    /// Whether the text of DDL is passed on.
    pub relays_ddl: bool,
    /// What becomes of transactions.
    pub transactions: Transactions,
    /// How often a heartbeat goes out among the messages.
    pub heartbeat: Option<Duration>,
}

impl Default for SourceOptions {
    fn default() -> Self {
        Self {
            purpose: Purpose::Sync,
            sync_name: None,
            filter: Filter::default(),
            rules: TransformRules::default(),
            keys: NamedKeys::default(),
            once: false,
            initial_snapshot: true,
            gaps: GapPolicy::Snapshot,
            accept_gap: false,
            start_at: None,
            on_schema_change: OnSchemaChange::Follow,
            ignore_cascades: false,
            readers: DEFAULT_READERS,
            chunk_rows: u32::MAX as usize,
            snapshot_rate: None,
            foreign_format: false,
            relays_ddl: false,
            transactions: Transactions::Ignored,
            heartbeat: None,
        }
    }
}

impl SourceOptions {
    /// Whether a table without a key is sent with one that is made up. Other tools' formats send it as it is.
    pub fn makes_row_keys(&self) -> bool {
        !self.foreign_format && self.purpose != Purpose::Tail
    }

    /// Whether a row of which the log holds only a part must stop the sync.
    pub fn needs_whole_images(&self) -> bool {
        (self.foreign_format && self.gaps == GapPolicy::Stop)
            || (self.transactions == Transactions::Whole && !self.accept_gap)
    }
}

/// How a target is to be written.
#[derive(Clone)]
pub struct TargetOptions {
    /// The most connections that write at once.
    pub writers: usize,
    /// Whether one writer commits only where the source's transactions end.
    pub whole_transactions: bool,
    /// Whether tables that the user has made may be taken over.
    pub adopt: bool,
    /// The name of the version column, in tables that are new to the target.
    pub version_column: String,
    /// How messages are written.
    pub format: MessageFormat,
    /// How a broker that has partitions spreads them.
    pub partition_by: PartitionBy,
    /// Where messages and rows go that cannot be applied.
    pub dead_letters: Option<Arc<dyn Target>>,
}

impl Default for TargetOptions {
    fn default() -> Self {
        Self {
            writers: DEFAULT_WRITERS,
            whole_transactions: false,
            adopt: false,
            version_column: VERSION_COLUMN.into(),
            format: MessageFormat::default(),
            partition_by: PartitionBy::Key,
            dead_letters: None,
        }
    }
}

impl TargetOptions {
    /// Connects to the dead letters, or creates their file. `None` if the user has named none.
    pub fn open_dead_letters(&self) -> Result<Option<Box<dyn DeadLetters>>> {
        self.dead_letters.as_ref().map_or(Ok(None), |target| target.open_dead_letters(self))
    }
}
