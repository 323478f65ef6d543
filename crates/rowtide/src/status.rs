//! What the sync is doing, for whoever shows it: the bars, `rowtide status`, the metrics and the page.

use crate::console::{self, Complaint};
use crate::settings::Settings;
use crate::{lock, now_ms};
use rowtide_core::capture::CopyStatus;
use rowtide_core::{Batch, TableName};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// A write that takes longer than this counts as stuck.
const STALL: Duration = Duration::from_secs(10);
/// With nothing written for this long, a reader of messages counts as caught up.
const IDLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Starting,
    Standby,
    Copying,
    Streaming,
    /// For a server that does not answer.
    Waiting,
    Stopped,
    Failed,
}

impl Phase {
    pub const ALL: [Self; 7] =
        [Self::Starting, Self::Standby, Self::Copying, Self::Streaming, Self::Waiting, Self::Stopped, Self::Failed];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Debug, Default)]
pub struct SourceStatus {
    pub copies: Vec<CopyStatus>,
    /// How old the last change that was read is. Zero when there is nothing more to read.
    pub lag: Option<Duration>,
}

/// All of it at one moment. Counts are those of the present run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub source: String,
    pub target: String,
    /// Its id and its host.
    pub process: String,
    pub phase: Phase,
    pub time_ms: u64,
    /// Of the last checkpoint.
    pub position: Option<String>,
    pub lag_seconds: Option<f64>,
    /// All that the source had committed by then is in the target.
    pub complete_through_ms: Option<u64>,
    pub written: u64,
    pub stale: u64,
    pub retries: u64,
    pub copies: Vec<CopyStatus>,
    /// The latest last.
    pub errors: Vec<Complaint>,
}

#[derive(Default)]
struct Inner {
    report: Report,
    source_lag: Option<Duration>,
    batches: u64,
    /// Changes written, by the table's name in the target.
    tables: BTreeMap<TableName, u64>,
    /// When each write that is under way began.
    writes: Vec<Instant>,
    waiting_since: Option<Instant>,
    /// When the last batch was written, and when the source had committed it.
    last_batch: Option<(Instant, u64)>,
}

#[derive(Default)]
pub struct Status(Mutex<Inner>);

impl Status {
    pub fn describe(&self, settings: &Settings) {
        let report = &mut lock(&self.0).report;
        (report.source, report.target) = (settings.from.to_string(), settings.to.to_string());
        report.process = format!("{} on {}", std::process::id(), gethostname::gethostname().display());
    }

    /// How many changes the target has taken in this run.
    pub fn written(&self) -> u64 {
        lock(&self.0).report.written
    }

    /// Also counts batches that hold no rows.
    pub fn batches(&self) -> u64 {
        lock(&self.0).batches
    }

    pub fn last_commit_ms(&self) -> Option<u64> {
        lock(&self.0).last_batch.map(|(_, commit_ms)| commit_ms)
    }

    pub fn tables(&self) -> BTreeMap<TableName, u64> {
        lock(&self.0).tables.clone()
    }

    pub fn add_tables(&self, names: impl Iterator<Item = TableName>) {
        let tables = &mut lock(&self.0).tables;
        names.for_each(|name| *tables.entry(name).or_default() += 0);
    }

    pub fn set_phase(&self, phase: Phase) {
        let mut inner = lock(&self.0);
        inner.waiting_since = (phase == Phase::Waiting).then(|| inner.waiting_since.unwrap_or_else(Instant::now));
        inner.report.phase = phase;
    }

    pub fn set_source(&self, SourceStatus { copies, lag }: SourceStatus) {
        let mut inner = lock(&self.0);
        (inner.report.copies, inner.source_lag) = (copies, lag);
    }

    pub fn set_checkpoint(&self, position: Option<String>, complete_through_ms: Option<u64>) {
        let report = &mut lock(&self.0).report;
        (report.position, report.complete_through_ms) = (position, complete_through_ms);
    }

    pub fn add_retry(&self) {
        lock(&self.0).report.retries += 1;
    }

    /// The time that it takes counts as lag.
    pub fn during_write<T>(&self, write: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        lock(&self.0).writes.push(started);
        let outcome = write();
        let writes = &mut lock(&self.0).writes;
        if let Some(place) = writes.iter().position(|since| *since == started) {
            writes.swap_remove(place);
        }
        outcome
    }

    pub fn add_written(&self, batches: &[Batch], stale: u64) {
        let mut inner = lock(&self.0);
        for batch in batches {
            let mut counts = vec![0; batch.schemas.len()];
            batch.changes.iter().for_each(|change| counts[change.schema] += u64::from(!change.op.is_table_level()));
            for (schema, count) in batch.schemas.iter().zip(counts) {
                *inner.tables.entry(schema.name.clone()).or_default() += count;
                inner.report.written += count;
            }
            inner.last_batch = batch.origins.last().map(|origin| (Instant::now(), origin.time_ms));
        }
        inner.batches += batches.len() as u64;
        inner.report.stale += stale;
    }

    pub fn report(&self) -> Report {
        let errors = console::client_errors();
        let (inner, time_ms) = (lock(&self.0), now_ms());
        let held_up = inner.writes.iter().chain(&inner.waiting_since).map(Instant::elapsed).max().unwrap_or_default();
        let message_lag = inner.last_batch.map(|(written, commit_ms)| match written.elapsed() < IDLE {
            true => Duration::from_millis(time_ms.saturating_sub(commit_ms)).saturating_sub(written.elapsed()),
            false => Duration::ZERO,
        });
        let phase = match inner.report.phase {
            Phase::Streaming if held_up > STALL => Phase::Waiting,
            Phase::Streaming if !inner.report.copies.is_empty() => Phase::Copying,
            phase => phase,
        };
        let lag_seconds = inner.source_lag.or(message_lag).map(|lag| (lag + held_up).as_millis() as f64 / 1000.0);
        Report { phase, time_ms, lag_seconds, errors, ..inner.report.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phases_keep_their_names_in_metrics_and_reports() {
        let names = ["starting", "standby", "copying", "streaming", "waiting", "stopped", "failed"];
        assert_eq!(Phase::ALL.map(Phase::name), names);
        assert_eq!(serde_json::json!(Phase::ALL), serde_json::json!(names));
    }
}
