//! Tells which snapshots and row reads are pending, and when those that were at some moment are done.

use super::table::{Pass, Table};
use super::{Capture, GapPolicy, JobId, TableId, Task};
use crate::TableName;
use crate::schema::is_default;
use serde::{Deserialize, Serialize};

/// The progress of one snapshot or rescan, for display.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CopyStatus {
    /// The table's name in the source.
    pub name: TableName,
    /// How many rows the snapshot has emitted, including those before a restart.
    pub rows: u64,
    /// The catalog's estimate of the table's rows, which `rows` may exceed. It is 0 until the catalog has been read.
    pub estimated_rows: u64,
    /// Whether it has yet to begin.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_waiting: bool,
    /// For how long the table has been behind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lag_ms: u64,
}

/// A time of zero is not known.
fn age(since_ms: u64, now_ms: u64) -> u64 {
    if since_ms == 0 { 0 } else { now_ms.saturating_sub(since_ms) }
}

impl Capture {
    /// The snapshots and rescans that are requested or under way. `now_ms` is the source's time.
    pub fn copies(&self, now_ms: u64) -> Vec<CopyStatus> {
        let status = |table: &Table| {
            let saved = &table.saved;
            let copy = saved.copy.as_ref().filter(|copy| copy.pass != Pass::Fill);
            let requested = saved.request.as_ref().map(|request| request.since_ms).filter(|_| table.unfit.is_none());
            let since = copy.map(|copy| copy.since_ms).or(requested).or(table.rescan_since_ms())?;
            Some(CopyStatus {
                name: saved.name.clone(),
                rows: copy.map_or(0, |copy| copy.rows),
                estimated_rows: table.estimated_rows,
                is_waiting: copy.is_none(),
                lag_ms: age(since, now_ms),
            })
        };
        self.tables.iter().filter_map(status).collect()
    }

    /// For how long the oldest cascade has waited for its rows to be read.
    pub fn cascade_lag_ms(&self, now_ms: u64) -> u64 {
        let tables = self.unsettled.iter().map(|id| &self.tables[id.0]).filter(|table| table.has_candidates());
        tables.map(|table| age(table.queue.since_ms, now_ms)).max().unwrap_or(0)
    }

    /// Call it behind a request. One that follows from a read may be owed to a change that was noted.
    pub(super) fn count_as_noted(&mut self, id: TableId) {
        if self.is_catching_up {
            let table = &mut self.tables[id.0];
            table.noted_snapshots = table.pending_snapshots();
            table.saved.make_request_due();
        }
    }

    /// Remembers which snapshots and row reads are pending now, in place of those that an earlier call noted.
    pub fn note_pending(&mut self) {
        self.sift_all();
        self.noted_job = JobId(self.next_job);
        for table in &mut self.tables {
            table.noted_snapshots = table.pending_snapshots();
            table.noted_keys = table.saved.keys.clone();
            table.queue.noted = table.saved.links.as_ref().map_or(0, |links| links.tail);
        }
        (0..self.tables.len()).for_each(|place| self.note_marks(TableId(place)));
    }

    /// Whether all that [`Capture::note_pending`] noted has been emitted. It need not be durable yet.
    ///
    /// A table that is [unfit](Capture::unfit) does not count, if it will get a snapshot once it is mended.
    pub fn has_sent_pending(&mut self) -> bool {
        let mut all_sent = true;
        for id in self.ids.values() {
            let has_listed = self.has_listed_noted(*id);
            let table = &mut self.tables[id.0];
            if table.unfit.is_some() && self.options.gaps == GapPolicy::Snapshot {
                continue;
            }
            let mut reads = self
                .chunks
                .iter()
                .filter(|chunk| chunk.table == *id && !chunk.is_cascade && matches!(chunk.job.task, Task::Keys(_)));
            // Keys that are neither pending nor being read any more have been left to a copy.
            let has_keys = !table.saved.keys.is_empty() || !table.saved.view.marks.backlog.is_empty();
            if !table.noted_keys.is_empty() && !has_keys && reads.clone().next().is_none() {
                table.noted_snapshots = super::table::ALL_PENDING;
                table.noted_keys.clear();
            }
            table.noted_snapshots = table.noted_snapshots.min(table.pending_snapshots());
            all_sent &= has_listed
                && table.noted_snapshots == 0
                && table.noted_keys.is_empty()
                && table.saved.links.as_ref().is_none_or(|links| links.head >= table.queue.noted)
                && !reads.any(|chunk| chunk.job.id <= self.noted_job);
        }
        all_sent
    }
}
