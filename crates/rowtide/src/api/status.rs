//! What the sync is doing, for whoever shows it: the bars, `rowtide status`, the metrics and the page.

use super::{Endpoint, TableAudit};
use crate::util::{lock, now_ms};
use rowtide_core::capture::CopyStatus;
use rowtide_core::{Batch, TableName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// A write that takes longer than this counts as stuck, and so does a source that is silent for as long.
const STALL: Duration = Duration::from_secs(10);
/// With nothing written for this long, a reader of messages counts as caught up.
const IDLE: Duration = Duration::from_secs(2);
/// A source is heard from more often than this while all is well, so a shorter silence is no lag.
const USUAL_SILENCE: Duration = Duration::from_secs(6);
const KEPT_ERRORS: usize = 10;

/// The logger is one for the process, so these are too.
static RECENT_ERRORS: Mutex<VecDeque<LoggedError>> = Mutex::new(VecDeque::new());

/// A warning or an error that was logged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedError {
    /// When it was last logged.
    pub time_ms: u64,
    /// Its cause and remedies.
    pub text: String,
    /// Whether the text may quote a row's key or values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quotes_rows: bool,
}

/// Keeps an error for the reports. The caller has taken any password out of it.
pub fn remember_error(text: &str, quotes_rows: bool) {
    let text = format!("{text:.2000}");
    let mut errors = lock(&RECENT_ERRORS);
    errors.retain(|earlier| earlier.text != text);
    errors.push_back(LoggedError { time_ms: now_ms(), text, quotes_rows });
    if errors.len() > KEPT_ERRORS {
        errors.pop_front();
    }
}

/// What a sync is doing. The names are stored, and are labels of a metric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// It checks and opens its source and target.
    #[default]
    Starting,
    /// Another process holds the state.
    Standby,
    /// It follows the log, and a snapshot is requested or under way.
    Copying,
    /// It follows the log, or reads messages.
    Streaming,
    /// It waits for a server that does not answer.
    Waiting,
    /// It has ended cleanly.
    Stopped,
    /// It has ended with an error.
    Failed,
}

impl Phase {
    /// Every phase.
    pub const ALL: [Self; 7] =
        [Self::Starting, Self::Standby, Self::Copying, Self::Streaming, Self::Waiting, Self::Stopped, Self::Failed];

    /// Its name in the status and the metrics.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// What a database says of itself while it is followed.
#[derive(Clone, Debug, Default)]
pub struct SourceStatus {
    /// The snapshots that are requested or under way.
    pub copies: Vec<CopyStatus>,
    /// How old the last change that was read is, or the oldest that a table still lacks. Zero when all is sent.
    pub lag: Option<Duration>,
}

/// A table that is not being synced for now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAsideTable {
    /// Its name in the target.
    pub name: TableName,
    /// Since when, in this run.
    pub since_ms: u64,
    /// Why, with the remedies. It may quote a row. `None` until it has been tried in this run.
    pub error: Option<String>,
}

/// The status at one moment. Counts are those of the present run. It is stored, and served as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The source's URL, without secrets.
    pub source: String,
    /// The target's URL, without secrets.
    pub target: String,
    /// The process's id and its host.
    pub process: String,
    /// What it is doing.
    pub phase: Phase,
    /// When the report was made.
    pub time_ms: u64,
    /// The source's offset at the last checkpoint.
    pub position: Option<String>,
    /// How far the target is behind the source.
    pub lag_seconds: Option<f64>,
    /// All that the source had committed by then is in the target.
    pub complete_through_ms: Option<u64>,
    /// Changes that the target has taken.
    pub written: u64,
    /// Those of them that lost to a higher version.
    pub stale: u64,
    /// Calls that failed and were made again.
    pub retries: u64,
    /// The snapshots that are requested or under way.
    pub copies: Vec<CopyStatus>,
    /// The last few errors, with the latest last.
    pub errors: Vec<LoggedError>,
    /// The tables that are set aside.
    #[serde(default)]
    pub set_aside: Vec<SetAsideTable>,
    /// Rows that the audit has found wrong, and mended.
    #[serde(default)]
    pub mended: u64,
    /// How much of its log the source keeps for this sync. Only PostgreSQL does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_log_bytes: Option<u64>,
    /// Whether the target shows only whole transactions, in the tables that are not among `copies`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole_transactions: bool,
}

impl Report {
    /// Whether changes flow, for every table.
    pub fn is_ready(&self) -> bool {
        matches!(self.phase, Phase::Copying | Phase::Streaming) && self.set_aside.is_empty()
    }
}

#[derive(Default)]
struct Inner {
    report: Report,
    source_lag: Option<Duration>,
    batches: u64,
    /// Changes written, by the table's name in the target.
    tables: BTreeMap<TableName, u64>,
    /// When the audit last found each table equal, by its name in the source.
    found_equal: BTreeMap<TableName, u64>,
    /// When each write that is under way began, and what it is made to.
    writes: Vec<(Instant, &'static str)>,
    /// When the source last showed that it is there. `None` if it does not say.
    heard: Option<Instant>,
    /// When the sync that fills the source was last known to be ready. `None` if there is no word of one.
    capture_heard: Option<Instant>,
    waiting_since: Option<Instant>,
    /// When the last batch was written, and when the source had committed it.
    last_batch: Option<(Instant, u64)>,
}

impl Inner {
    /// What has kept the sync waiting longest, and for how long.
    fn longest_wait(&self) -> Option<(Duration, &'static str)> {
        let write = self.writes.iter().map(|(since, place)| (since.elapsed(), *place)).max();
        let silence =
            |heard: Option<Instant>, of| Some((heard?.elapsed(), of)).filter(|(time, _)| *time > USUAL_SILENCE);
        let silence = silence(self.heard, "the source").or(silence(self.capture_heard, "the capture"));
        // A source that has no room to go on is silent too.
        write.filter(|(waited, _)| *waited > USUAL_SILENCE).or(silence).or(write)
    }
}

/// Gathers what all threads of a run say of their work.
#[derive(Default)]
pub struct Status(Mutex<Inner>);

impl Status {
    /// The status of a run that this process begins.
    pub fn new(source: &dyn Endpoint, target: &dyn Endpoint) -> Self {
        let process = format!("{} on {}", std::process::id(), gethostname::gethostname().display());
        let report = Report { source: source.to_string(), target: target.to_string(), process, ..Report::default() };
        Self(Mutex::new(Inner { report, ..Inner::default() }))
    }

    /// As in [`Report::whole_transactions`].
    pub fn set_whole_transactions(&self, are_whole: bool) {
        lock(&self.0).report.whole_transactions = are_whole;
    }

    /// How many changes the target has taken in this run.
    pub fn written(&self) -> u64 {
        lock(&self.0).report.written
    }

    /// How many batches it has taken, also those that hold no rows.
    pub fn batches(&self) -> u64 {
        lock(&self.0).batches
    }

    /// When the source committed the last change that was written.
    pub fn last_commit_ms(&self) -> Option<u64> {
        lock(&self.0).last_batch.map(|(_, commit_ms)| commit_ms)
    }

    /// How many changes each table has had, by its name in the target.
    pub fn tables(&self) -> BTreeMap<TableName, u64> {
        lock(&self.0).tables.clone()
    }

    /// Lists these tables even before they have had a change.
    pub fn add_tables(&self, names: impl Iterator<Item = TableName>) {
        let tables = &mut lock(&self.0).tables;
        names.for_each(|name| *tables.entry(name).or_default() += 0);
    }

    /// The time spent in `Phase::Waiting` counts as lag.
    pub fn set_phase(&self, phase: Phase) {
        let mut inner = lock(&self.0);
        let since = inner.heard.take().or(inner.waiting_since).unwrap_or_else(Instant::now);
        inner.waiting_since = (phase == Phase::Waiting).then_some(since);
        inner.report.phase = phase;
    }

    /// Takes the source's own word on its lag. Without it, the lag is judged by the times in the messages.
    pub fn set_source(&self, SourceStatus { copies, lag }: SourceStatus) {
        let mut inner = lock(&self.0);
        inner.report.copies = copies;
        inner.source_lag = lag;
        inner.heard = Some(Instant::now());
    }

    /// For a source of messages: when it last knew that it gets all that there is. The time since counts as lag.
    pub fn set_heard(&self, heard: Instant) {
        lock(&self.0).heard = Some(heard);
    }

    /// For a queue's consumer: when its captures were last ready. The time since counts as lag.
    pub fn set_capture_heard(&self, heard: Option<Instant>) {
        lock(&self.0).capture_heard = heard;
    }

    /// Lists the tables that are set aside now.
    pub fn set_tables_aside(&self, tables: Vec<SetAsideTable>) {
        lock(&self.0).report.set_aside = tables;
    }

    /// Notes when the audit last found each table equal.
    pub fn set_audits(&self, audits: &[TableAudit]) {
        lock(&self.0).found_equal =
            audits.iter().filter_map(|audit| Some((audit.name.clone(), audit.equal_ms?))).collect();
    }

    /// When the audit last found each table equal, by its name in the source.
    pub fn found_equal(&self) -> BTreeMap<TableName, u64> {
        lock(&self.0).found_equal.clone()
    }

    /// Notes how much of its log the source keeps for this sync.
    pub fn set_held_log(&self, bytes: Option<u64>) {
        lock(&self.0).report.held_log_bytes = bytes;
    }

    /// Counts rows that the audit has mended.
    pub fn add_mended(&self, rows: u64) {
        lock(&self.0).report.mended += rows;
    }

    /// For how long the sync has been stuck, and on what. `None` if it is not.
    pub fn stall(&self) -> Option<(Duration, &'static str)> {
        lock(&self.0).longest_wait().filter(|(waited, _)| *waited > STALL)
    }

    /// Notes the checkpoint that is being saved.
    pub fn set_checkpoint(&self, position: Option<String>, complete_through_ms: Option<u64>) {
        let report = &mut lock(&self.0).report;
        report.position = position;
        report.complete_through_ms = complete_through_ms;
    }

    /// Counts a call that failed and is made again.
    pub fn add_retry(&self) {
        lock(&self.0).report.retries += 1;
    }

    /// Runs a write to `place`, such as "the target". The time that it takes counts as lag.
    pub fn during_write<T>(&self, place: &'static str, write: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        lock(&self.0).writes.push((started, place));
        let outcome = write();
        let writes = &mut lock(&self.0).writes;
        if let Some(index) = writes.iter().position(|write| *write == (started, place)) {
            writes.swap_remove(index);
        }
        outcome
    }

    /// Counts batches that the target has taken.
    pub fn add_written(&self, batches: &[Batch], stale: u64) {
        let mut inner = lock(&self.0);
        for batch in batches {
            let mut counts = vec![0; batch.schemas.len()];
            batch.changes.iter().for_each(|change| counts[change.schema] += u64::from(!change.op.is_table_level()));
            for (schema, count) in batch.schemas.iter().zip(counts) {
                *inner.tables.entry(schema.name.clone()).or_default() += count;
                inner.report.written += count;
            }
            inner.last_batch = batch.origins.last().map(|origin| (Instant::now(), origin.time_ms)).or(inner.last_batch);
        }
        // A capture says nothing while it reads one very large transaction.
        if inner.source_lag.is_some() {
            inner.heard = inner.heard.map(|_| Instant::now());
        }
        inner.batches += batches.len() as u64;
        inner.report.stale += stale;
    }

    /// The status now.
    pub fn report(&self) -> Report {
        let errors = lock(&RECENT_ERRORS).iter().cloned().collect();
        let inner = lock(&self.0);
        let time_ms = now_ms();
        let waits =
            inner.longest_wait().map(|(waited, _)| waited).max(inner.waiting_since.map(|since| since.elapsed()));
        let held_up = waits.unwrap_or_default();
        let message_lag = inner.last_batch.map(|(written, commit_ms)| match written.elapsed() < IDLE {
            true => Duration::from_millis(time_ms.saturating_sub(commit_ms)).saturating_sub(written.elapsed()),
            false => Duration::ZERO,
        });
        let phase = match inner.report.phase {
            Phase::Streaming if held_up > STALL => Phase::Waiting,
            Phase::Streaming if !inner.report.copies.is_empty() => Phase::Copying,
            phase => phase,
        };
        let lag = inner.source_lag.or(message_lag).or((held_up > STALL).then_some(Duration::ZERO));
        let lag_seconds = lag.map(|lag| (lag + held_up).as_millis() as f64 / 1000.0);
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
