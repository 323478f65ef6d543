//! A Canal server as the source. It has changes only, so nothing is ever copied.

mod changes;
mod protocol;
mod values;

use super::{Source, TICK_INTERVAL};
use crate::periodic::Every;
use crate::pipeline::Session;
use crate::settings::CanalUrl;
use protocol::{Client, Entry, Header, entry_type};
use rowtide_core::capture::{Capture, LogOffset, Options, Progress};
use rowtide_core::{Origin, Result, TableName};
use rowtide_mysql::binlog::log_offset;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

/// Canal waits this long for a batch to fill.
const FETCH_WAIT: Duration = Duration::from_millis(20);
/// With `--once`, Canal counts as drained when it has had nothing for this long.
const DRAINED: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CanalOffset {
    /// Counts the batches of one session.
    #[serde(skip)]
    pub number: u64,
    last: Option<LogPlace>,
    capture: Progress,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    gone: BTreeSet<TableName>,
}

impl CanalOffset {
    pub fn position(&self) -> Option<String> {
        self.last.map(|place| place.offset.to_string())
    }
}

/// The end of a transaction, or a statement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct LogPlace {
    server_id: u64,
    offset: LogOffset,
    /// The latest of all up to it. Times in the log go back: DDL has that of its start.
    time_ms: u64,
}

impl LogPlace {
    fn of(header: &Header) -> Self {
        Self { server_id: header.server_id, offset: log_offset(&header.file, header.offset), time_ms: header.time_ms }
    }

    /// Canal may send again what was acknowledged, and a statement must not be followed twice. The time tells
    /// such a repeat from a log that was reset.
    fn covers(&self, other: &LogPlace) -> bool {
        self.server_id == other.server_id && other.offset <= self.offset && other.time_ms <= self.time_ms
    }
}

struct CanalSource {
    url: CanalUrl,
    client: Client,
    saved: CanalOffset,
}

pub fn open(url: &CanalUrl, saved: CanalOffset) -> Result<Box<dyn Source>> {
    Ok(Box::new(CanalSource { url: url.clone(), client: Client::open(url)?, saved }))
}

pub fn probe(url: &CanalUrl) -> Result<()> {
    Client::log_in(url).map(drop)
}

fn host_clock() -> Duration {
    Duration::from_millis(crate::now_ms())
}

struct Stream<'a> {
    session: &'a Session<'a>,
    url: CanalUrl,
    client: Client,
    capture: Capture,
    /// Tables that were seen to be dropped or renamed. Only for those is `CREATE TABLE IF NOT EXISTS` sure to make one.
    gone: BTreeSet<TableName>,
    last: Option<LogPlace>,
    latest_ms: u64,
    /// Whether all entries so far were repeats.
    repeating: bool,
    batches: u64,
    /// Canal's id of each batch, with our number for it.
    unacknowledged: VecDeque<(u64, i64)>,
}

impl Source for CanalSource {
    fn run(self: Box<Self>, session: Session<'_>) -> Result<()> {
        let (Self { url, client, saved }, settings) = (*self, session.settings);
        session.dispatcher.set_source_clock(host_clock());
        let clock = session.start_clock(host_clock(), &saved.capture);
        let options = Options {
            max_jobs: 0,
            max_chunk_rows: 1,
            copy_rate: None,
            gaps: settings.gaps,
            foreign_format: settings.format.is_foreign(),
            once: false,
        };
        let mut capture = Capture::new(saved.capture, clock, options);
        capture.reconcile(&session.target_status_of(&capture.names())).map_err(without_resync)?;
        log::info!("following Canal's {}: changes only, nothing is copied", url.destination);
        let mut stream = Stream {
            session: &session,
            url,
            client,
            capture,
            gone: saved.gone,
            last: saved.last,
            latest_ms: saved.last.map_or(0, |last| last.time_ms),
            repeating: true,
            batches: 0,
            unacknowledged: VecDeque::new(),
        };
        let outcome = stream.follow();
        session.dispatcher.drain()?;
        outcome.map_err(without_resync).and(stream.acknowledge())
    }
}

/// There is no way to copy through Canal.
fn without_resync(mut error: rowtide_core::Error) -> rowtide_core::Error {
    error
        .fixes
        .iter_mut()
        .filter(|fix| fix.contains("rowtide resync"))
        .for_each(|fix| *fix = "sync from MySQL itself, which can copy the table".into());
    error
}

impl Stream<'_> {
    fn follow(&mut self) -> Result<()> {
        let (started, mut tick, mut last_batch) = (Instant::now(), Every::new(TICK_INTERVAL), Instant::now());
        while !self.session.control.is_interrupted() {
            if tick.is_due(Instant::now()) {
                self.capture.offer_tick(host_clock().as_secs() as u32);
            }
            let batch = self.client.fetch(FETCH_WAIT)?;
            if batch.batch_id > 0 {
                batch.entries.iter().try_for_each(|entry| self.take(entry))?;
                self.capture.plan(started.elapsed())?;
                self.emit();
                self.batches += 1;
                self.unacknowledged.push_back((self.batches, batch.batch_id));
                self.capture.checkpoint();
                self.emit();
                last_batch = Instant::now();
            } else if self.session.settings.once && last_batch.elapsed() >= DRAINED {
                break;
            }
            self.session.dispatcher.wait_for_room()?;
            self.acknowledge()?;
        }
        Ok(())
    }

    fn take(&mut self, entry: &Entry) -> Result<()> {
        let (header, place) = (&entry.header, LogPlace::of(&entry.header));
        self.repeating &= self.last.is_some_and(|last| last.covers(&place));
        if self.repeating {
            return Ok(());
        }
        let (time_ms, server_id, gtid) =
            (header.time_ms, header.server_id as u32, Some(header.gtid.clone()).filter(|gtid| !gtid.is_empty()));
        *self.capture.origin_mut() = Origin {
            time_ms,
            server_id,
            file: header.file.as_str().into(),
            position: header.offset,
            gtid,
            ..Origin::default()
        };
        let change = (entry.kind == entry_type::ROWS)
            .then(|| protocol::decode::<protocol::RowChange>(&entry.value))
            .transpose()?;
        match &change {
            Some(change) if change.rows.is_empty() => self.follow_statement(header, change)?,
            Some(change) => self.take_rows(header, change)?,
            None => {}
        }
        self.latest_ms = self.latest_ms.max(time_ms);
        if entry.kind == entry_type::TRANSACTION_END || change.is_some_and(|change| change.is_ddl) {
            self.last = Some(LogPlace { time_ms: self.latest_ms, ..place });
        }
        Ok(())
    }

    fn emit(&mut self) {
        while let Some(step) = self.capture.next_step() {
            let bookmark = |capture| {
                super::SourceOffset::Canal(Box::new(CanalOffset {
                    number: self.batches,
                    last: self.last,
                    capture,
                    gone: self.gone.clone(),
                }))
            };
            self.session.dispatcher.push(step.map(bookmark));
        }
    }

    fn acknowledge(&mut self) -> Result<()> {
        let saved = self.session.dispatcher.saved_number();
        while let Some((_, batch_id)) = self.unacknowledged.pop_front_if(|(number, _)| *number <= saved) {
            self.client.acknowledge(batch_id)?;
        }
        Ok(())
    }
}
