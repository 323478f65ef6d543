//! Canal's batches as the capture loop sees them. Each is one event, and is acknowledged once its checkpoint is saved.

use super::CanalUrl;
use super::changes::Changes;
use super::protocol::{self, Client, Entry, Header, Messages, entry_type};
use crate::api::{Checkpoint, OpenSource, Position, RunContext};
use crate::capture::{self, ChangeLog, Events, SnapshotSource, Start};
use crate::util::now_ms;
use rowtide_core::capture::{LogOffset, Progress};
use rowtide_core::{Error, Origin, Result, TableName};
use rowtide_mysql::binlog::log_offset;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

/// Canal waits this long for a batch to fill.
const FETCH_WAIT: Duration = Duration::from_millis(20);
/// With `--once`, Canal counts as drained when it has had nothing for this long.
const DRAINED: Duration = Duration::from_secs(2);

/// What the state keeps of a Canal source, beside the capture's progress.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct CanalPosition {
    /// The last whole transaction or statement that was read.
    last: Option<LogPlace>,
    /// Tables that were seen to be dropped or renamed. Only for those is `CREATE TABLE IF NOT EXISTS` sure to make one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub gone: BTreeSet<TableName>,
}

impl Position for CanalPosition {
    const KIND: &'static str = "canal";

    fn describe(&self) -> Option<String> {
        self.last.map(|place| place.offset.to_string())
    }
}

/// The end of a transaction, or a statement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct LogPlace {
    server_id: u64,
    offset: LogOffset,
    /// The latest time of any entry up to here. Times in the log can go back, as DDL has that of its start.
    time_ms: u64,
}

impl LogPlace {
    fn of(header: &Header) -> Self {
        Self { server_id: header.server_id, offset: log_offset(&header.file, header.offset), time_ms: header.time_ms }
    }

    /// Whether `other` was read by the time this was. Canal may send again what was acknowledged, and a statement must
    /// not be followed twice. The time tells such a repeat from a log that was reset.
    fn covers(&self, other: &LogPlace) -> bool {
        self.server_id == other.server_id && other.offset <= self.offset && other.time_ms <= self.time_ms
    }
}

/// A subscription to Canal, and how far its batches are read and acknowledged.
pub(super) struct CanalLog {
    pub url: CanalUrl,
    pub position: CanalPosition,
    client: Client,
    /// A batch that has been fetched, and not yet read.
    unread: Option<Messages>,
    /// Canal's id of a batch that has been read, and has no checkpoint yet.
    awaiting_checkpoint: Option<i64>,
    /// Counts the batches of this session that have a checkpoint.
    batches: u64,
    /// Our number for each batch, with Canal's id.
    unacknowledged: VecDeque<(u64, i64)>,
    /// The latest time of any entry that was read.
    latest_ms: u64,
    /// Whether all entries so far were repeats.
    is_repeating: bool,
    /// When a fetch first came back empty, if none has brought anything since.
    empty_since: Option<Instant>,
}

/// Canal does not tell its source's time.
fn host_clock() -> Duration {
    Duration::from_millis(now_ms())
}

/// Replaces the advice to run `resync`, since there is no way to take a snapshot through Canal.
fn without_resync(mut error: Error) -> Error {
    for fix in error.fixes.iter_mut().filter(|fix| fix.contains("rowtide resync")) {
        *fix = "sync from MySQL itself, which can copy the table".into();
    }
    error
}

impl OpenSource for CanalLog {
    fn run(self: Box<Self>, context: &RunContext<'_>) -> Result<()> {
        let now = host_clock();
        let greeting = format!("following Canal's {}: changes only, nothing is copied", self.url.destination);
        capture::run(*self, Start { source_time: now, takeover_time: now, greeting }, context).map_err(without_resync)
    }
}

impl CanalLog {
    pub fn new(url: CanalUrl, client: Client, position: CanalPosition) -> Self {
        Self {
            url,
            client,
            unread: None,
            awaiting_checkpoint: None,
            batches: 0,
            unacknowledged: VecDeque::new(),
            latest_ms: position.last.map_or(0, |last| last.time_ms),
            is_repeating: true,
            empty_since: None,
            position,
        }
    }

    /// Passes one entry to the capture, unless an earlier session has read it.
    fn take(&mut self, entry: &Entry, events: &mut Events<'_>) -> Result<()> {
        let header = &entry.header;
        let place = LogPlace::of(header);
        self.is_repeating &= self.position.last.is_some_and(|last| last.covers(&place));
        if self.is_repeating {
            return Ok(());
        }
        events.begin(Origin {
            time_ms: header.time_ms,
            server_id: header.server_id as u32,
            file: header.file.as_str().into(),
            position: header.offset,
            gtid: Some(header.gtid.clone()).filter(|gtid| !gtid.is_empty()),
            ..Origin::default()
        });
        let change = (entry.kind == entry_type::ROWS)
            .then(|| protocol::decode::<protocol::RowChange>(&entry.value))
            .transpose()?;
        let mut changes = Changes { log: self, events };
        match &change {
            Some(change) if change.rows.is_empty() => changes.follow_statement(header, change)?,
            Some(change) => changes.take_rows(header, change)?,
            None => {}
        }
        self.latest_ms = self.latest_ms.max(header.time_ms);
        if entry.kind == entry_type::TRANSACTION_END || change.is_some_and(|change| change.is_ddl) {
            self.position.last = Some(LogPlace { time_ms: self.latest_ms, ..place });
        }
        Ok(())
    }
}

impl ChangeLog for CanalLog {
    /// A shorter wait than Canal's own would only make the batches smaller.
    fn receive(&mut self, _: Duration) -> Result<bool> {
        if self.unread.is_none() {
            self.unread = Some(self.client.fetch(FETCH_WAIT)?).filter(|batch| batch.batch_id > 0);
        }
        self.empty_since = self.unread.is_none().then(|| self.empty_since.unwrap_or_else(Instant::now));
        Ok(self.unread.is_some())
    }

    fn has_event(&self) -> bool {
        self.unread.is_some()
    }

    fn read(&mut self, events: &mut Events<'_>) -> Result<()> {
        let Some(batch) = self.unread.take() else { return Ok(()) };
        batch.entries.iter().try_for_each(|entry| self.take(entry, events))?;
        self.awaiting_checkpoint = Some(batch.batch_id);
        Ok(())
    }

    /// A batch may end within a transaction. That does no harm, as Canal sends all of that transaction again.
    fn offset(&self) -> Option<LogOffset> {
        self.unread.is_none().then(|| self.position.last.map(|last| last.offset).unwrap_or_default())
    }

    fn has_reached_end(&self) -> bool {
        self.empty_since.is_some_and(|since| since.elapsed() >= DRAINED)
    }

    fn source_time(&mut self) -> Result<Duration> {
        Ok(host_clock())
    }

    /// Canal stops sending while too much is unacknowledged, so each batch gets a checkpoint.
    fn wants_checkpoint(&mut self, _: bool) -> bool {
        let Some(batch_id) = self.awaiting_checkpoint.take() else { return false };
        self.batches += 1;
        self.unacknowledged.push_back((self.batches, batch_id));
        true
    }

    fn checkpoint(&self, progress: Progress) -> Checkpoint {
        Checkpoint::new(&self.position, Some(progress)).numbered(self.batches)
    }

    fn confirm(&mut self, saved_number: u64) -> Result<()> {
        while let Some((_, batch_id)) = self.unacknowledged.pop_front_if(|(number, _)| *number <= saved_number) {
            self.client.acknowledge(batch_id)?;
        }
        Ok(())
    }

    fn snapshots(&mut self) -> Option<&mut dyn SnapshotSource> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(server_id: u64, file: &str, offset: u64, time_ms: u64) -> LogPlace {
        LogPlace { server_id, offset: log_offset(file, offset), time_ms }
    }

    #[test]
    fn only_what_is_no_later_in_the_same_log_is_a_repeat() {
        let last = place(1, "binlog.000002", 500, 9000);
        assert!(last.covers(&last));
        assert!(last.covers(&place(1, "binlog.000001", 900, 8000)));
        assert!(!last.covers(&place(1, "binlog.000002", 501, 8000)), "DDL that began earlier");
        assert!(!last.covers(&place(1, "binlog.000001", 4, 9001)), "a log that was reset");
        assert!(!last.covers(&place(2, "binlog.000001", 4, 8000)), "another server");
    }
}
