//! What the pipeline asks of any source, and what it gives that in return.

use super::{Checkpoint, Control, DeadLetters, Diagnostics, Endpoint, Filter, Inbox, SavedState, SourceOptions};
use super::{SetAside, Status, Target, TargetMark};
use rowtide_core::capture::{Found, IndexMark, KeyIndex, TargetStatus, Task};
use rowtide_core::view::Querier;
use rowtide_core::{Key, Receipts, Result, Schema, Step, TableName};
use std::time::{Duration, Instant};

/// What a source can do. The pipeline asks this, and never which source it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceCapabilities {
    /// It runs the capture loop, so it stamps versions itself and sees DDL. Any other source reads messages.
    pub captures: bool,
    /// It can read whole tables. Such a source is also a [`Database`].
    pub can_snapshot: bool,
    /// Its log has the text of DDL.
    pub logs_ddl: bool,
    /// It can bring back by itself what a target has lost, by a snapshot or by reading from its start.
    pub can_replay: bool,
    /// It can be opened again after a failure, and go on from the last checkpoint.
    pub can_reopen: bool,
    /// A broker keeps its offset, and lets go of the messages that are acknowledged.
    pub is_queue: bool,
}

impl SourceCapabilities {
    /// A source of messages that pass only once, such as standard input.
    pub const STREAM: Self = Self {
        captures: false,
        can_snapshot: false,
        logs_ddl: false,
        can_replay: false,
        can_reopen: false,
        is_queue: false,
    };
    /// A database, with its tables and its log.
    pub const DATABASE: Self = Self {
        captures: true,
        can_snapshot: true,
        logs_ddl: true,
        can_replay: true,
        can_reopen: true,
        is_queue: false,
    };

    /// Whether it needs a state to go on from where it was.
    pub fn needs_state(self) -> bool {
        self.can_reopen && !self.is_queue
    }
}

/// What a source is told before it is checked or opened.
#[derive(Clone, Copy)]
pub struct SourceSetup<'a> {
    /// What to read, and how.
    pub options: &'a SourceOptions,
    /// The state as it is now. It is empty on a first run.
    pub saved: &'a SavedState,
    /// Where the changes go.
    pub target: &'a dyn Target,
}

/// Tells how many bytes of its log a source keeps for one sync. `None` if that cannot be told now.
pub type LogMeter = Box<dyn FnMut() -> Option<u64> + Send>;

/// Where changes come from.
pub trait Source: Endpoint {
    /// What it can do.
    fn capabilities(&self) -> SourceCapabilities;

    /// The database that a table pattern without a dot is about. With `None`, such a pattern is about any.
    fn default_database(&self) -> Option<&str> {
        None
    }

    /// Refuses options that make no sense for this source, without connecting. `outputs` are all that is written to.
    fn validate(&self, _options: &SourceOptions, _outputs: &[&dyn Target]) -> Result<()> {
        Ok(())
    }

    /// Connects, adds all that is wrong, and changes nothing. Fails if it cannot even look.
    fn check(&self, setup: SourceSetup<'_>, diagnostics: &mut Diagnostics) -> Result<()>;

    /// Connects for one session. It is called before the target is opened, and again after each failure.
    fn open(&self, setup: SourceSetup<'_>) -> Result<Box<dyn OpenSource>>;

    /// Removes what the sync has made in the source, and names each such thing.
    fn forget(&self, _setup: SourceSetup<'_>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// `None` unless the server keeps its log until this sync has read it. It connects when it is first used.
    fn log_meter(&self, _setup: SourceSetup<'_>) -> Option<LogMeter> {
        None
    }

    /// The source's tables, for `verify` and `resync`. `None` unless it can snapshot.
    fn database(&self) -> Option<&dyn Database> {
        None
    }
}

/// A source that is connected.
pub trait OpenSource {
    /// Pushes steps to the dispatcher until there is no more to do, or the session is interrupted.
    ///
    /// After `Fault::Retry`, the next session goes on from the last checkpoint that was pushed.
    fn run(self: Box<Self>, context: &RunContext<'_>) -> Result<()>;
}

/// All that a source may use during one session, which lasts until source or target must be opened again.
pub struct RunContext<'a> {
    /// The options, the state as the session found it, and the target.
    pub setup: SourceSetup<'a>,
    /// Says when to return.
    pub control: &'a Control,
    /// Takes the source's lag and the progress of its snapshots.
    pub status: &'a Status,
    /// The tables that are not being synced for now.
    pub set_aside: &'a SetAside,
    /// Takes the source's steps.
    pub dispatcher: &'a dyn Dispatcher,
    /// What the target said of itself as the session began. Its tables have their names in the target.
    pub target_status: TargetStatus,
    /// Whether the session before ended because the target was lost.
    pub after_loss: bool,
    /// Since when no other process can have made versions with this state.
    pub held_since: Instant,
    /// The timer of the capture loop. The simulation gives it one of its own.
    pub now: &'a dyn Fn() -> Instant,
    /// Opens the state's requests, if a state is kept.
    pub open_inbox: &'a dyn Fn() -> Option<Box<dyn Inbox>>,
    /// Opens the key index, as it was at the mark.
    pub open_index: &'a dyn Fn(Option<IndexMark>) -> Result<Box<dyn KeyIndex>>,
    /// Opens the dead letters, if the user has named any.
    pub open_dead_letters: &'a dyn Fn() -> Result<Option<Box<dyn DeadLetters>>>,
}

/// Takes a source's steps in order, has the batches written, and saves each checkpoint once all before it is durable.
///
/// Each call that waits fails as soon as the target or the state has failed for good.
pub trait Dispatcher {
    /// Never waits, so call `wait_for_room` before making more.
    fn push(&self, step: Step<Checkpoint>);

    /// Waits while too much is on its way to the target.
    fn wait_for_room(&self) -> Result<()>;

    /// Like `wait_for_room`, but gives `false` after `timeout`.
    fn has_room(&self, timeout: Duration) -> Result<bool>;

    /// Waits until all that was pushed is written and saved.
    fn drain(&self) -> Result<()>;

    /// The number of the last numbered checkpoint that was saved in this session, or zero.
    fn saved_number(&self) -> u64;

    /// What all consumers of the group have applied, if a checkpoint's receipts have been recorded since the last call.
    fn take_receipts(&self) -> Option<Receipts>;

    /// The key index's mark and maps at the last checkpoint that was saved, if one was since the last call.
    fn take_saved_index(&self) -> Option<(IndexMark, Vec<u32>)> {
        None
    }

    /// What the target has recorded of that checkpoint. `None` before the first.
    fn target_mark(&self) -> Option<TargetMark> {
        None
    }

    /// Notes what the source's clock has just shown. A tick is held back until that clock has reached it.
    fn set_source_clock(&self, now: Duration);

    /// The source's time since 1970, counted on from the last reading. It is never ahead of the real one.
    fn source_clock(&self) -> Duration;
}

/// A source whose tables can be read apart from any sync.
pub trait Database {
    /// The selected tables that exist now.
    fn selected_tables(&self, filter: &Filter) -> Result<Vec<TableName>>;

    /// A reader of the server that this state follows.
    fn reader(&self, saved: &SavedState) -> Result<Box<dyn TableReader>>;

    /// Connects, and gives the schemas of the selected tables. Fails if one of them could not be synced.
    fn describe(&self, setup: SourceSetup<'_>) -> Result<(Box<dyn DatabaseConnection>, Vec<Schema>)>;
}

/// A connection to one server of a database.
pub trait DatabaseConnection {
    /// The server's clock, as the time since 1970.
    fn now(&mut self) -> Result<Duration>;

    /// A reader with a connection of its own to the same server.
    fn reader(&self) -> Box<dyn TableReader>;
}

/// Reads what tables hold now, with no regard to the log. `Fault::Stop` says that a table does not fit its schema.
pub trait TableReader: Querier + Send {
    /// Reads a range of rows, or finds the bound of one.
    fn read(&mut self, schema: &Schema, task: &Task) -> Result<Found>;

    /// The packed row of each key, in the order of the keys.
    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>>;
}
