//! What the capture loop asks of a connector.

use super::Events;
use crate::api::Checkpoint;
use rowtide_core::capture::{Capture, Collator, ForeignKey, Job, LogOffset, Progress};
use rowtide_core::view::Querier;
use rowtide_core::{Result, TableName};
use std::time::Duration;

/// A database's log, opened at the saved offset. All calls come from one thread.
///
/// A dropped connection is `Fault::Retry`, and must come only between two events.
pub trait ChangeLog {
    /// Takes in what the server has sent, waiting for about `timeout` at most. False if it has sent nothing.
    fn receive(&mut self, timeout: Duration) -> Result<bool>;

    /// Whether `read` has an event, and need not wait for the server.
    fn has_event(&self) -> bool;

    /// Reads one event, and tells `events` what it means for the selected tables.
    ///
    /// If an event may hold very many rows, it calls [`Events::emit`] as it goes.
    fn read(&mut self, events: &mut Events<'_>) -> Result<()>;

    /// How far it has been read. `None` within a transaction, where no chunk is sent and no checkpoint is planned.
    fn offset(&self) -> Option<LogOffset>;

    /// For `--once`: whether all has been read that the log held when it was opened.
    fn has_reached_end(&self) -> bool;

    /// The clock that versions are taken from, as the time since 1970.
    fn source_time(&mut self) -> Result<Duration>;

    /// Whether to take a checkpoint now, between transactions. `is_due` says that the usual interval has passed.
    fn wants_checkpoint(&mut self, is_due: bool) -> bool {
        is_due
    }

    /// The place from which a new session would go on, with the capture's progress at that place.
    fn checkpoint(&self, progress: Progress) -> Checkpoint;

    /// The same, once it is certain that this session sends nothing more.
    fn last_checkpoint(&self, progress: Progress) -> Checkpoint {
        self.checkpoint(progress)
    }

    /// Lets the server drop what lies before the checkpoint with this number, which is now saved.
    fn confirm(&mut self, saved_number: u64) -> Result<()>;

    /// The tables behind the log. `None` if there is only the log, and then always.
    fn snapshots(&mut self) -> Option<&mut dyn SnapshotSource>;
}

/// What was found in a database as its log was opened.
pub struct Opening {
    /// The selected tables that existed.
    pub tables: Vec<TableName>,
    /// Where the log ended, no earlier than [`Start::source_time`](super::Start::source_time).
    pub log_end: LogOffset,
    /// Why the log does not go on from the saved offset, if it does not.
    pub gap: Option<String>,
}

/// The catalog and the tables of a database whose log is being read.
///
/// Apart from `collect`, it is called only between transactions.
pub trait SnapshotSource {
    /// What was found as the log was opened.
    fn opening(&self) -> &Opening;

    /// The foreign keys that the saved offset has. Later ones go to [`Capture::set_foreign_keys`].
    fn foreign_keys(&self) -> Vec<ForeignKey>;

    /// Tells which texts this source takes as equal.
    fn collator(&self) -> Box<dyn Collator>;

    /// For filters and embeds, with a connection of its own. `None` if the source has no SQL.
    fn querier(&self) -> Option<Box<dyn Querier>>;

    /// Where the log ends now.
    fn log_end(&mut self) -> Result<LogOffset>;

    /// Describes the tables that are [`Capture::unchecked`], once all that has been read is visible.
    fn check_catalog(&mut self, events: &mut Events<'_>) -> Result<()>;

    /// Acts on what the catalog has shown of the place that the log has now reached, and sets the origin for rows that
    /// are sent now, which come from snapshots.
    fn prepare_chunks(&mut self, events: &mut Events<'_>) -> Result<()>;

    /// Starts the jobs. Each must wait until all that has been read by now is visible.
    fn assign(&mut self, jobs: Vec<Job>, capture: &Capture);

    /// Gives the capture the answers that have come, waiting at most `timeout` for the first.
    fn collect(&mut self, capture: &mut Capture, timeout: Duration) -> Result<()>;
}
