//! Begins a session: squares the saved progress with the source's tables and with the target.

use super::requests::Requests;
use super::{ChangeLog, Events, Opening, SnapshotSource, set_aside};
use crate::api::{Completeness, RunContext, Transactions};
use crate::transform::Transforms;
use crate::util::text::abridged;
use rowtide_core::capture::{Capture, GapPolicy, Indexing, Options, Rules, Viewing};
use rowtide_core::{Clock, Result, TableName, Version};
use std::collections::BTreeSet;
use std::time::Duration;

/// Jobs beyond one for each reader, so that none stands idle while chunks wait for the log.
const SPARE_JOBS: usize = 2;

/// What a connector has found out as it opened its log.
pub struct Start {
    /// The source's clock, as the time since 1970.
    pub source_time: Duration,
    /// What that clock showed at [`RunContext::held_since`], or later. Versions begin there.
    pub takeover_time: Duration,
    /// What to log once the session is under way.
    pub greeting: String,
}

pub(super) fn begin<'a>(
    log: &mut impl ChangeLog,
    start: Start,
    requests: &mut Requests,
    context: &'a RunContext<'a>,
) -> Result<Events<'a>> {
    context.dispatcher.set_source_clock(start.source_time);
    let has_snapshots = log.snapshots().is_some();
    let capture = new_capture(&start, log.snapshots(), context)?;
    let completeness = if has_snapshots { Completeness::Pending } else { Completeness::Untracked };
    let mut events = Events::new(capture, completeness, context)?;
    if let Some(Opening { tables, gap, .. }) = log.snapshots().map(|source| source.opening()) {
        select(&mut events, tables)?;
        note_leftovers(&events);
        requests.apply(&mut events)?;
        gap.as_ref().map_or(Ok(()), |reason| cover_gap(&mut events.capture, reason))?;
    }
    reconcile(&mut events, context)?;
    if has_snapshots {
        set_aside::review(&mut events, context.set_aside)?;
        // Before anything is sent, the state must hold these decisions, and stop claiming to know all that was sent.
        events.capture.gate();
        events.emit(|progress| log.checkpoint(progress))?;
        requests.clear_when_saved(context.dispatcher)?;
    }
    if let Some(source) = log.snapshots() {
        source.check_catalog(&mut events)?;
        if events.options.transactions == Transactions::Whole {
            let saved = context.setup.saved;
            // A first session repeats nothing.
            let log_end = saved.offset.as_ref().map(|_| source.opening().log_end).unwrap_or_default();
            events.capture.keep_transactions_whole(log_end, saved.selection == *events.options.filter.selection());
        }
    }
    if events.options.transactions == Transactions::Marked {
        events.capture.mark_transactions();
    }
    events.emit(|progress| log.checkpoint(progress))?;
    log::info!("{}", start.greeting);
    Ok(events)
}

/// Its versions begin above all that the state and the target remember.
fn new_capture(start: &Start, source: Option<&mut dyn SnapshotSource>, context: &RunContext<'_>) -> Result<Capture> {
    let saved = context.setup.saved;
    let progress = saved.progress().cloned().unwrap_or_default();
    let highest = Version::start_of(saved.tick).max(context.target_status.highest).max(progress.highest());
    let options = context.setup.options;
    let keys = options.keys.clone();
    let transforms = Transforms::without_key(options.rules.clone())?;
    let querier = source.as_ref().filter(|_| options.rules.needs_database()).and_then(|source| source.querier());
    let filter = options.filter.clone();
    let viewing = querier.map(|querier| Viewing {
        rules: Box::new(transforms.clone()),
        sends: Box::new(move |table| filter.sends(table)),
        querier,
    });
    let is_last = progress.is_last;
    let rules = Rules {
        named_key: Box::new(move |table| keys.of(table).to_vec()),
        hides: Box::new(move |table, column| transforms.hides(table, column)),
    };
    let indexing = source.map(|source| {
        let index = (context.open_index)(progress.index);
        index.map(|index| Indexing {
            index,
            collator: source.collator(),
            foreign_keys: source.foreign_keys(),
            log_end: source.opening().log_end,
        })
    });
    let options = Options {
        row_keys: options.makes_row_keys(),
        max_jobs: if indexing.is_some() { options.readers + SPARE_JOBS } else { 0 },
        max_chunk_rows: options.chunk_rows,
        copy_rate: options.snapshot_rate,
        gaps: options.gaps,
        foreign_format: options.foreign_format,
        once: options.once,
    };
    let clock = Clock::start(start.takeover_time, highest);
    let mut capture = Capture::new(progress, clock, options, rules, indexing.transpose()?);
    capture.set_viewing(viewing, is_last);
    capture.origin_mut().time_ms = start.source_time.as_millis() as u64;
    Ok(capture)
}

/// A table that only the state knows may be dropped further on in the log, so it stays until the log tells.
fn select(Events { capture, options, transforms, .. }: &mut Events<'_>, tables: &[TableName]) -> Result<()> {
    for id in capture.ids() {
        let name = capture.name(id).clone();
        if !options.filter.selects(&name) {
            log::info!("{name} is no longer selected; its target stays as it is");
            transforms.note_leaving(capture, &name);
            capture.forget(id);
        }
    }
    for table in tables {
        let is_new = capture.find(table).is_none();
        let id = capture.track(table);
        if is_new && options.initial_snapshot {
            capture.resync(id, "it is new to this sync")?;
        }
    }
    Ok(())
}

fn cover_gap(capture: &mut Capture, reason: &str) -> Result<()> {
    for id in capture.ids() {
        capture.allow_gap(id, reason)?;
        capture.lose_track(id, reason);
    }
    Ok(())
}

/// Tables of this source that the target has, and that nothing here keeps up to date.
fn note_leftovers(events: &Events<'_>) {
    let ours: BTreeSet<_> = events.capture.names().iter().map(|table| events.transforms.part_of(table)).collect();
    let is_left = |table: &&TableName| events.options.filter.covers(&table.database) && !ours.contains(table);
    let left = abridged(events.tables_in_target().filter(is_left));
    if !left.is_empty() {
        log::info!("the target also has {left}, which this sync does not keep up to date");
    }
}

/// Makes up for what the target has lost, or has had under other transforms.
fn reconcile(events: &mut Events<'_>, context: &RunContext<'_>) -> Result<()> {
    let sent = events.capture.names().into_iter().filter(|table| events.options.filter.sends(table));
    context.status.add_tables(sent.map(|table| events.transforms.name_of(&table)));
    events.capture.reconcile(&events.target_status())?;
    let has_lost_messages = context.setup.target.capabilities().is_queue && !context.target_status.intact;
    if has_lost_messages && events.options.gaps == GapPolicy::Snapshot {
        // The snapshots cover the log up to now. Consumers may have had part of it, and their rows would go back.
        cover_gap(&mut events.capture, "the queue has lost messages")?;
    }
    Ok(())
}
