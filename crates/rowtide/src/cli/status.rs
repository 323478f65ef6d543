//! `rowtide status`: the last report that a sync has left with its state.

use super::console::{self, printable, timestamp};
use crate::api::status::{Phase, Report};
use crate::api::{StateLocation, TableAudit};
use crate::pipeline::Pipeline;
use crate::util::now_ms;
use crate::util::text::{abridged, counted};
use crate::{connectors, state};
use indicatif::{HumanBytes, HumanCount};
use rowtide_core::Result;
use serde_json::json;
use std::sync::Arc;

/// A sync reports every few seconds, so one that is silent for this long is shown as waiting.
const SILENCE_MS: u64 = 10_000;

/// Prints the status of the state, or of every state within that folder or database.
pub fn run(location: Arc<dyn StateLocation>, pipeline: Option<&Pipeline>, as_json: bool) -> Result<()> {
    let within = location.states_within()?;
    let states = if within.is_empty() { vec![location] } else { within };
    let all = states.iter().map(|location| describe(&**location, pipeline, as_json)).collect::<Result<Vec<_>>>()?;
    console::output(&all.join(if as_json { "" } else { "\n" }))
}

/// The last report, corrected for a sync that has stopped or gone silent since.
fn describe(location: &dyn StateLocation, pipeline: Option<&Pipeline>, as_json: bool) -> Result<String> {
    let mut backend = location.open();
    let report = backend.report()?;
    let is_running = backend.is_held()?;
    let saved = backend.peek()?;
    let audits = saved.as_ref().map(|saved| saved.audits.clone()).unwrap_or_default();
    // The log goes on growing while the sync is stopped, so a figure from its last report would mislead.
    let held_now = pipeline.zip(saved.as_ref()).and_then(|(pipeline, saved)| pipeline.held_log_bytes(saved));
    let mut report = match (report, saved) {
        (report, Some(saved)) => {
            let position = saved.offset.as_ref().and_then(connectors::describe_offset);
            Report { position, ..report.unwrap_or(Report { target: saved.target, ..Report::default() }) }
        }
        (report, None) => report.ok_or_else(|| state::missing(location))?,
    };
    let now_ms = now_ms();
    let is_silent = now_ms.saturating_sub(report.time_ms) > SILENCE_MS;
    report.phase = match report.phase {
        Phase::Failed if !is_running => Phase::Failed,
        _ if !is_running => Phase::Stopped,
        _ if is_silent => Phase::Waiting,
        phase => phase,
    };
    report.held_log_bytes = held_now.or(report.held_log_bytes.filter(|_| is_running && !is_silent));
    if !is_running || is_silent {
        report.lag_seconds = report.complete_through_ms.map(|through| now_ms.saturating_sub(through) as f64 / 1000.0);
    }
    if !as_json {
        return Ok(as_text(&report, &audits, is_running));
    }
    let mut json = json!(report);
    json["running"] = json!(is_running);
    json["audits"] = audits.iter().map(|audit| json!({"name": audit.name, "equal_ms": audit.equal_ms})).collect();
    json["last_error"] = json!(report.errors.last());
    Ok(format!("{json}\n"))
}

fn as_text(report: &Report, audits: &[TableAudit], is_running: bool) -> String {
    let phase = match is_running {
        true => format!("{}, as process {}", report.phase.name(), report.process),
        false => format!("{}, last seen {}", report.phase.name(), timestamp(report.time_ms)),
    };
    let written = format!(
        "in this run: {}, of which stale: {}; retries: {}",
        HumanCount(report.written),
        HumanCount(report.stale),
        HumanCount(report.retries)
    );
    let copies = report.copies.iter().map(|copy| {
        let total = HumanCount(copy.estimated_rows.max(copy.rows));
        let behind = format!("{:.1} s behind", copy.lag_ms as f64 / 1000.0);
        match copy.is_waiting {
            true => ("waiting", Some(format!("{}: for a copy; {behind}", copy.name))),
            false => {
                ("copying", Some(format!("{}: {} of about {total} rows; {behind}", copy.name, HumanCount(copy.rows))))
            }
        }
    });
    let set_aside = report.set_aside.iter().map(|table| {
        let reason = table.error.as_deref().unwrap_or("it is being tried again");
        ("set aside", Some(format!("{}, since {}: {reason}", table.name, timestamp(table.since_ms))))
    });
    let shown = match abridged(report.copies.iter().map(|copy| &copy.name)) {
        exempt if exempt.is_empty() => "only whole transactions".into(),
        exempt => format!("only whole transactions, but not in {exempt} until copied"),
    };
    let last_error = report.errors.last().map(|error| format!("{} {}", timestamp(error.time_ms), error.text));
    let lines = [
        ("sync", Some(format!("{} -> {}", report.source, report.target))),
        ("phase", Some(phase)),
        ("position", report.position.clone()),
        ("lag", report.lag_seconds.map(|seconds| format!("{seconds:.1} s"))),
        ("complete", report.complete_through_ms.map(|time| format!("through {}", timestamp(time)))),
        ("WAL held", report.held_log_bytes.map(|bytes| HumanBytes(bytes).to_string())),
        ("written", Some(written)),
        ("shown", report.whole_transactions.then_some(shown)),
        ("audit", audit_summary(report, audits)),
    ];
    let lines =
        lines.into_iter().chain(copies).chain(set_aside).chain([("last error", last_error.or(Some("none".into())))]);
    lines
        .filter_map(|(name, value)| {
            Some(format!("{name:<11} {}\n", printable(&value?.replace('\n', "\n            "))))
        })
        .collect()
}

/// `None` until the audit has found something.
fn audit_summary(report: &Report, audits: &[TableAudit]) -> Option<String> {
    audits.iter().find(|audit| audit.ended_ms.is_some())?;
    let times: Vec<_> = audits.iter().filter_map(|audit| audit.equal_ms).collect();
    let oldest =
        times.iter().min().map(|time| format!(", the longest ago at {}", timestamp(*time))).unwrap_or_default();
    let tables = counted(audits.len(), "table");
    Some(format!(
        "{} of {tables} found equal{oldest}; rows mended in this run: {}",
        times.len(),
        HumanCount(report.mended)
    ))
}
