//! The one loop that turns a database's log and its snapshots into a stream of versioned changes.
//!
//! A connector implements [`ChangeLog`], and if it can read tables, [`SnapshotSource`], and hands that to [`run`].
//! The decisions are those of [`rowtide_core::capture::Capture`]. The loop only says when each thing happens. It opens
//! nothing and starts no thread, so the simulation runs it as it is.

mod change_log;
mod completeness;
mod events;
mod readers;
mod requests;
pub mod selection;
mod set_aside;
mod start;
pub mod tables;

pub use change_log::{ChangeLog, Opening, SnapshotSource};
pub use events::Events;
pub use readers::{JobReader, ReaderPool};
pub use start::Start;

use crate::api::RunContext;
use crate::api::status::SourceStatus;
use crate::util::Every;
use completeness::{CompletenessTracker, LogEnd};
use requests::Requests;
use rowtide_core::capture::LogOffset;
use rowtide_core::{Fault, Result};
use std::time::{Duration, Instant};

/// How long a pause in the log must last before a small batch leaves.
const LINGER: Duration = Duration::from_millis(1);
const IDLE_WAIT: Duration = Duration::from_millis(100);
/// A batch leaves at this age even if the log never pauses. Those that find the writers busy are joined again.
const MAX_BATCH_AGE: Duration = Duration::from_millis(2);
const TICK_INTERVAL: Duration = Duration::from_secs(5);
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
/// A checkpoint holds every table, so with very many it is taken less often.
const CHECKPOINT_TIME_PER_TABLE: Duration = Duration::from_micros(400);
/// While the log is busy, DDL is gathered for this long before the catalog is read.
const CATALOG_INTERVAL: Duration = Duration::from_millis(200);
const STATUS_INTERVAL: Duration = Duration::from_millis(100);

/// Follows the log until the session is interrupted, or with `--once`, until it has caught up.
pub fn run(mut log: impl ChangeLog, start: Start, context: &RunContext<'_>) -> Result<()> {
    let mut requests = Requests::new(context);
    let source_time = start.source_time;
    let events = start::begin(&mut log, start, &mut requests, context)?;
    let opening = log.snapshots().map(|source| source.opening());
    let started = (context.now)();
    let mut capture_loop = CaptureLoop {
        timers: Timers::new(started, opening.map_or(0, |opening| opening.tables.len()), events.options.heartbeat),
        completeness: CompletenessTracker::new(opening.map(|opening| LogEnd {
            time: source_time,
            instant: context.held_since,
            offset: opening.log_end,
        })),
        context,
        log,
        events,
        requests,
        started,
        is_caught_up: false,
        has_read: false,
    };
    let outcome = capture_loop.follow();
    capture_loop.finish(outcome)
}

struct Timers {
    tick: Every,
    flush: Every,
    checkpoint: Every,
    requests: Every,
    catalog: Every,
    status: Every,
    heartbeat: Option<Every>,
}

impl Timers {
    fn new(now: Instant, tables: usize, heartbeat: Option<Duration>) -> Self {
        let every = |interval| Every::since(now, interval);
        Self {
            tick: every(TICK_INTERVAL),
            flush: every(MAX_BATCH_AGE),
            checkpoint: every(CHECKPOINT_INTERVAL.max(CHECKPOINT_TIME_PER_TABLE * tables as u32)),
            requests: every(CHECKPOINT_INTERVAL),
            catalog: every(CATALOG_INTERVAL),
            status: every(STATUS_INTERVAL),
            heartbeat: heartbeat.map(|interval| Every::since(now.checked_sub(interval).unwrap_or(now), interval)),
        }
    }
}

struct CaptureLoop<'a, L> {
    context: &'a RunContext<'a>,
    log: L,
    events: Events<'a>,
    requests: Requests,
    completeness: CompletenessTracker,
    timers: Timers,
    started: Instant,
    /// Whether the server had nothing more to send when we last looked.
    is_caught_up: bool,
    /// Whether an event has been read since the last plan.
    has_read: bool,
}

impl<L: ChangeLog> CaptureLoop<'_, L> {
    fn follow(&mut self) -> Result<()> {
        loop {
            let now = (self.context.now)();
            self.keep_time(now)?;
            // On a busy log, what has been received nearly always ends inside a transaction.
            while self.log.offset().is_none() && self.log.has_event() {
                self.read_event()?;
            }
            if let Some(offset) = self.log.offset()
                && self.between_transactions(offset, now)?
            {
                return Ok(());
            }
            while self.log.has_event() {
                self.read_event()?;
            }
            self.log.confirm(self.context.dispatcher.saved_number())?;
            if let Some((mark, maps)) = self.context.dispatcher.take_saved_index() {
                self.events.capture.release_index(mark, maps);
            }
            self.wait()?;
        }
    }

    #[inline]
    fn read_event(&mut self) -> Result<()> {
        self.has_read = true;
        self.log.read(&mut self.events)?;
        if let Some(offset) = self.log.offset() {
            self.events.capture.advance(offset)?;
        }
        self.emit()
    }

    #[inline]
    fn emit(&mut self) -> Result<()> {
        self.events.emit(|progress| self.log.checkpoint(progress))
    }

    /// Waits for the log, or while readers are at work, for whichever comes first.
    fn wait(&mut self) -> Result<()> {
        let awaits_readers = self.events.capture.awaits_answers();
        if self.log.receive(if awaits_readers { Duration::ZERO } else { LINGER })? {
            self.is_caught_up = false;
            return Ok(());
        }
        self.events.capture.flush();
        self.emit()?;
        match self.log.snapshots().filter(|_| awaits_readers) {
            Some(source) => source.collect(&mut self.events.capture, LINGER),
            None if std::mem::replace(&mut self.is_caught_up, true) => self.log.receive(IDLE_WAIT).map(drop),
            None => Ok(()),
        }
    }

    /// What is due by the clock, also within a transaction.
    fn keep_time(&mut self, now: Instant) -> Result<()> {
        if self.timers.tick.is_due(now) {
            let source_time = self.log.source_time()?;
            self.context.dispatcher.set_source_clock(source_time);
            self.events.capture.offer_tick(source_time.as_secs() as u32);
        }
        if self.timers.flush.is_due(now) {
            self.events.capture.flush();
        }
        if self.timers.status.is_due(now) {
            self.report_status();
            // With nothing to send, a failure of the target would go unnoticed otherwise.
            self.context.dispatcher.wait_for_room()?;
        }
        self.emit()
    }

    /// Only a database knows where its log ends, and so whether we are behind.
    fn report_status(&mut self) {
        if self.log.snapshots().is_some() {
            let is_behind = (self.events.take_has_begun() || self.log.offset().is_none()) && !self.is_caught_up;
            let now = self.context.dispatcher.source_clock();
            let log_lag = if is_behind { now.saturating_sub(self.events.last_commit()) } else { Duration::ZERO };
            let copies = self.events.capture.copies(now.as_millis() as u64);
            let cascades = self.events.capture.cascade_lag_ms(now.as_millis() as u64);
            let table_lag = Duration::from_millis(copies.iter().map(|copy| copy.lag_ms).fold(cascades, u64::max));
            self.context.status.set_source(SourceStatus { copies, lag: Some(log_lag.max(table_lag)) });
        }
    }

    /// True when the session is done.
    fn between_transactions(&mut self, offset: LogOffset, now: Instant) -> Result<bool> {
        if self.events.capture.is_holding() {
            self.events.capture.advance(offset)?;
            self.emit()?;
            if self.events.capture.is_holding() {
                return Ok(self.context.control.is_interrupted());
            }
        }
        if self.timers.heartbeat.as_mut().is_some_and(|timer| timer.is_due(now)) {
            self.events.capture.heartbeat(self.events.source_clock().as_millis() as u64);
        }
        let has_ended = self.events.options.once && self.log.has_reached_end();
        if has_ended {
            self.events.capture.close();
        }
        self.plan(offset, now)?;
        let has_snapshots = self.log.snapshots().is_some();
        let is_done =
            self.context.control.is_interrupted() || (has_ended && (!has_snapshots || self.has_finished()?));
        if self.log.wants_checkpoint(self.timers.checkpoint.is_due(now)) || is_done {
            if let Some(source) = self.log.snapshots() {
                set_aside::review(&mut self.events, self.context.set_aside)?;
                let time = self.context.dispatcher.source_clock();
                let look = || Ok(LogEnd { time, instant: now, offset: source.log_end()? });
                self.completeness.advance(&mut self.events, offset, look)?;
            }
            self.events.capture.checkpoint();
        }
        if has_snapshots && !is_done && self.timers.requests.is_due(now) && self.requests.apply(&mut self.events)? {
            self.events.capture.checkpoint();
            self.emit()?;
            self.requests.clear_when_saved(self.context.dispatcher)?;
        }
        self.emit().map(|()| is_done)
    }

    /// For `--once`: whether all is sent. The target may yet refuse a table, which is then owed another try.
    fn has_finished(&mut self) -> Result<bool> {
        if !self.events.capture.is_finished()? {
            return Ok(false);
        }
        self.events.capture.flush();
        self.emit()?;
        self.context.dispatcher.drain()?;
        set_aside::review(&mut self.events, self.context.set_aside).map(|retries| !retries)
    }

    /// Reads the catalog if need be, sends the chunks that the log has caught up with, and asks for more.
    fn plan(&mut self, offset: LogOffset, now: Instant) -> Result<()> {
        let has_read = std::mem::take(&mut self.has_read);
        match self.log.snapshots() {
            Some(source) => {
                if self.is_caught_up || self.timers.catalog.is_due(now) {
                    source.check_catalog(&mut self.events)?;
                    // With thousands of tables a read takes seconds, and the log must have as long.
                    let after = (self.context.now)();
                    self.timers.catalog = Every::since(after, CATALOG_INTERVAL.max(after - now));
                }
                source.collect(&mut self.events.capture, Duration::ZERO)?;
                source.prepare_chunks(&mut self.events)?;
            }
            // Only the log can have brought work.
            None if !has_read => return Ok(()),
            None => {}
        }
        self.events.capture.advance(offset)?;
        let jobs = self.events.capture.plan(now - self.started)?;
        self.emit()?;
        if let Some(source) = self.log.snapshots() {
            source.assign(jobs, &self.events.capture);
        }
        Ok(())
    }

    /// Saves how far it has come, so that the next session repeats nothing.
    fn finish(mut self, outcome: Result<()>) -> Result<()> {
        // After any other error, the capture may be halfway through an event.
        if outcome.as_ref().err().is_none_or(|error| error.fault == Fault::Retry) {
            self.events.push(|progress| self.log.checkpoint(progress));
            if self.events.capture.is_amid_transaction() {
                self.events.capture.checkpoint();
                self.events.push(|progress| self.log.checkpoint(progress));
            } else {
                self.events.capture.last_checkpoint();
                self.events.push(|progress| self.log.last_checkpoint(progress));
            }
        }
        self.context.dispatcher.drain()?;
        outcome.and(self.log.confirm(self.context.dispatcher.saved_number()))
    }
}
