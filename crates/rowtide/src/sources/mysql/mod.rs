//! MySQL and MariaDB as the source: the loop that joins the log, the readers and the capture.

mod completeness;
mod handler;
mod hosts;
mod preflight;
mod readers;
mod start;
mod statements;
mod tables;

pub use preflight::{describe, examine};
pub use tables::resolve;

use super::Source;
use crate::periodic::Every;
use crate::pipeline::Session;
use crate::settings::{MySqlUrl, Settings};
use crate::status::SourceStatus;
use completeness::Completeness;
use handler::BinlogHandler;
use readers::Readers;
use rowtide_core::capture::{LogOffset, Progress};
use rowtide_core::{Fault, Result, Step, TableName};
use rowtide_mysql::binlog::{GtidSet, Log, Position};
use rowtide_mysql::{Cascades, Server};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// How long a pause in the log must last before a small batch leaves.
const LINGER: Duration = Duration::from_millis(1);
/// A batch leaves at this age even if the log never pauses.
const MAX_BATCH_AGE: Duration = Duration::from_millis(10);
const IDLE_WAIT: Duration = Duration::from_millis(100);
/// While the stream is busy, DDL is gathered for this long before the catalog is read.
const CATALOG_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceOffset {
    pub position: Position,
    /// All that was committed by then lies before this.
    #[serde(skip)]
    pub(super) complete_ms: Option<u64>,
    /// Every transaction that may have been sent. Only a session that ends in order knows that.
    sent: Option<GtidSet>,
    /// The `--start-at` with which this state began.
    start_at: Option<String>,
    cascades: Cascades,
    /// Tables decoded by a catalog that was read when the log ended at this later offset.
    guessed: Vec<(TableName, LogOffset)>,
    pub(super) capture: Progress,
}

struct MySqlSource {
    server: Server,
    /// The selected tables, as the catalog lists them now.
    tables: Vec<TableName>,
    saved: Option<SourceOffset>,
}

pub fn open(url: &MySqlUrl, settings: &Settings, saved: Option<SourceOffset>) -> Result<Box<dyn Source>> {
    let mut server = hosts::connect(url, saved.as_ref().map(|saved| &saved.position))?;
    let tables = preflight::selected(&mut server, &settings.filter)?;
    Ok(Box::new(MySqlSource { server, tables, saved }))
}

impl Source for MySqlSource {
    fn run(self: Box<Self>, session: Session<'_>) -> Result<()> {
        let mut stream = start::start(*self, &session)?;
        let outcome = stream.follow();
        // After any other error, the capture may be halfway through an event.
        if outcome.as_ref().err().is_none_or(|error| error.fault == Fault::Retry) {
            stream.finish();
        }
        outcome
    }
}

struct Stream<'a> {
    session: &'a Session<'a>,
    log: Log,
    handler: BinlogHandler<'a>,
    readers: Readers,
    started: Instant,
    /// Where the log ended when the session began.
    end: LogOffset,
    /// What earlier sessions may have sent. If unknown, it is anything up to `end`.
    sent_before: Option<GtidSet>,
    /// Whether the server had nothing more to send when we last looked.
    caught_up: bool,
    completeness: Completeness,
    tick: Every,
    flush: Every,
    checkpoint: Every,
    inbox: Every,
    catalog: Every,
    status: Every,
}

impl Stream<'_> {
    fn follow(&mut self) -> Result<()> {
        loop {
            let now = Instant::now();
            self.keep_time(now)?;
            // On a busy log, what has been received nearly always ends inside a transaction.
            while !self.log.transactions().is_between() && self.log.has_event() {
                self.read_event()?;
            }
            if self.log.transactions().is_between() && self.between_transactions(now)? {
                return Ok(());
            }
            while self.log.has_event() {
                self.read_event()?;
            }
            self.wait()?;
        }
    }

    #[inline]
    fn read_event(&mut self) -> Result<()> {
        self.log.next(&mut self.handler)?;
        if self.log.transactions().is_between() {
            self.handler.capture.advance(self.log.position().log_offset())?;
        }
        self.handler.emit(self.log.position())
    }

    /// Waits for the log, or while readers are at work, for whichever comes first.
    fn wait(&mut self) -> Result<()> {
        let awaits_readers = self.handler.capture.awaits_answers();
        if self.log.receive(if awaits_readers { Duration::ZERO } else { LINGER })? {
            self.caught_up = false;
            return Ok(());
        }
        self.handler.capture.flush();
        self.handler.emit(self.log.position())?;
        if awaits_readers {
            let since = Instant::now();
            self.readers.collect(&mut self.handler.capture, LINGER)?;
            self.log.waited(since.elapsed());
        } else if std::mem::replace(&mut self.caught_up, true) {
            self.log.receive(IDLE_WAIT)?;
        }
        Ok(())
    }

    fn keep_time(&mut self, now: Instant) -> Result<()> {
        let Self { session, handler, .. } = self;
        if self.tick.is_due(now) {
            let source_time = handler.server.now()?;
            session.dispatcher.set_source_clock(source_time);
            handler.capture.offer_tick(source_time.as_secs() as u32);
        }
        if self.flush.is_due(now) {
            handler.capture.flush();
        }
        if self.status.is_due(now) {
            let lag = session.dispatcher.source_clock().saturating_sub(handler.last_commit);
            let is_behind =
                (std::mem::take(&mut handler.has_read) || !self.log.transactions().is_between()) && !self.caught_up;
            session
                .status
                .set_source(SourceStatus { copies: handler.capture.copies(), lag: Some(lag * u32::from(is_behind)) });
            session.dispatcher.wait_for_room()?;
        }
        handler.emit(self.log.position())
    }

    /// True when the session is done.
    fn between_transactions(&mut self, now: Instant) -> Result<bool> {
        let (position, handler) = (self.log.position(), &mut self.handler);
        if self.session.settings.once && position.log_offset() >= self.end {
            handler.capture.close();
        }
        if self.caught_up || self.catalog.is_due(now) {
            handler.check_catalog(position)?;
            // With thousands of tables a read takes seconds, and the stream must have as long.
            self.catalog = Every::new(CATALOG_INTERVAL.max(now.elapsed()));
        }
        self.readers.collect(&mut handler.capture, Duration::ZERO)?;
        handler.advance(position)?;
        let jobs = handler.capture.plan(now - self.started)?;
        handler.emit(position)?;
        self.readers.assign(jobs, position, &handler.capture);
        let (once, dispatcher) = (self.session.settings.once, self.session.dispatcher);
        let is_done = self.session.control.is_interrupted() || (once && handler.capture.is_finished()?);
        if self.checkpoint.is_due(now) || is_done {
            let look = || Ok((dispatcher.source_clock(), handler.server.log_end()?));
            handler.complete_ms =
                self.completeness.advance(&mut handler.capture, (position.log_offset(), handler.last_commit), look)?;
            handler.capture.checkpoint();
        }
        if !is_done && self.inbox.is_due(now) {
            handler.take_requests(position)?;
        }
        handler.emit(position).map(|()| is_done)
    }

    /// The last checkpoint also says what was sent, so that another server can be checked against that.
    fn finish(&mut self) {
        let position = self.log.position();
        let mut sent = self.sent_before.take().or_else(|| (position.log_offset() >= self.end).then(GtidSet::default));
        if let Some(sent) = &mut sent {
            sent.extend(&self.log.transactions().begun_gtids());
        }
        self.handler.capture.checkpoint();
        while let Some(step) = self.handler.capture.next_step() {
            let sent = sent.take_if(|_| matches!(step, Step::Checkpoint(_)) && !self.handler.capture.has_steps());
            self.session.dispatcher.push(step.map(|progress| self.handler.bookmark(position, progress, sent)));
        }
    }
}
