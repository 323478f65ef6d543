//! The binlog and the tables behind it, as the capture loop sees them.

use super::handler::{BinlogHandler, BinlogState};
use super::{Connected, MySqlPosition, start_at};
use crate::api::{Checkpoint, RunContext, SourceOptions};
use crate::capture::{ChangeLog, Events, Opening, ReaderPool, SnapshotSource, Start};
use rowtide_core::capture::{Capture, Collator, ForeignKey, GapPolicy, Job, LogOffset, Progress};
use rowtide_core::view::Querier;
use rowtide_core::{Error, Origin, Result};
use rowtide_mysql::binlog::{GtidSet, Log, Resumed};
use rowtide_mysql::{ChunkReader, Server, ServerCollator, SharedReading};
use std::time::{Duration, Instant};

const UNLOGGED: &str = "the source has applied changes as a replica, and does not log those";

/// An open binlog, with the connections that read snapshots.
pub(super) struct MySqlLog {
    log: Log,
    state: BinlogState,
    readers: ReaderPool<ChunkReader>,
    opening: Opening,
    /// What earlier sessions may have sent. If unknown, it is anything up to the log's end at the opening.
    sent_before: Option<GtidSet>,
}

/// Finds the place in the log at which the session begins.
pub(super) fn open(connected: Connected, context: &RunContext<'_>) -> Result<(MySqlLog, Start)> {
    let Connected { mut server, tables, saved } = connected;
    let options = context.setup.options;
    let replicated = if server.logs_replicated_changes()? { None } else { Some(server.replicated_so_far()?) };
    let (log, gap) = open_binlog(&mut server, options, saved.as_ref())?;
    // A reset shows only in the second in which the file was begun, so that must be over before a position is saved.
    let next_second = Duration::from_secs(u64::from(log.position().file_created) + 1);
    std::thread::sleep(next_second.saturating_sub(server.now()?).min(Duration::from_secs(1)));
    let source_time = server.now()?;
    let log_end = server.log_end()?;
    let start_at = start_at(options)?.map(|start| start.to_string());
    let is_new_log = saved.is_none() || gap.is_some();
    let mut saved = saved.unwrap_or(MySqlPosition { start_at, ..MySqlPosition::default() });
    saved.replicated = replicated;
    // An offset means nothing in another log.
    if is_new_log || saved.position.server != server.identity {
        saved.guessed.iter_mut().for_each(|(_, until)| *until = log_end);
    }
    let start = Start {
        source_time,
        takeover_time: server.now_at(context.held_since)?,
        greeting: format!("following {} from {}:{}", server.host, log.position().file, log.position().offset),
    };
    let shared = SharedReading::default();
    let log = MySqlLog {
        log,
        readers: ReaderPool::new(options.readers, || ChunkReader::new(&server, shared.clone())),
        opening: Opening { tables, log_end, gap },
        sent_before: if is_new_log { Some(GtidSet::default()) } else { saved.sent.take() },
        state: BinlogState::new(server, saved, options),
    };
    Ok((log, start))
}

/// Opens the log at the saved position. If it cannot go on from there, this also returns the reason for the gap.
fn open_binlog(
    server: &mut Server,
    options: &SourceOptions,
    saved: Option<&MySqlPosition>,
) -> Result<(Log, Option<String>)> {
    let Some(saved) = saved else {
        let log = match start_at(options)? {
            Some(start) => Log::from_start(server, &start),
            None => Log::from_end(server),
        };
        return Ok((log?, None));
    };
    let is_same_server = saved.position.server == server.identity;
    let has_unlogged = is_same_server && has_replicated_since(server, saved.replicated.as_deref())?;
    match Log::resume(server, &saved.position, saved.sent.as_ref())? {
        Resumed::At(_) if has_unlogged && options.gaps == GapPolicy::Snapshot => {
            Ok((Log::from_end(server)?, Some(UNLOGGED.into())))
        }
        Resumed::At(log) if has_unlogged => Ok((*log, Some(UNLOGGED.into()))),
        Resumed::At(log) => Ok((*log, None)),
        Resumed::Gap(reason) if options.gaps == GapPolicy::Snapshot => Ok((Log::from_end(server)?, Some(reason))),
        Resumed::Gap(reason) => Ok((Log::after_gap(server, &saved.position)?, Some(reason))),
    }
}

fn has_replicated_since(server: &mut Server, earlier: Option<&str>) -> Result<bool> {
    earlier.map_or(Ok(false), |earlier| Ok(server.replicated_so_far()? != earlier))
}

impl ChangeLog for MySqlLog {
    fn receive(&mut self, timeout: Duration) -> Result<bool> {
        self.log.receive(timeout)
    }

    #[inline]
    fn has_event(&self) -> bool {
        self.log.has_event()
    }

    #[inline]
    fn read(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.log.next(&mut BinlogHandler { state: &mut self.state, events })
    }

    #[inline]
    fn offset(&self) -> Option<LogOffset> {
        self.log.transactions().is_between().then(|| self.log.position().log_offset())
    }

    fn has_reached_end(&self) -> bool {
        self.log.position().log_offset() >= self.opening.log_end
    }

    fn source_time(&mut self) -> Result<Duration> {
        self.state.server.now()
    }

    fn checkpoint(&self, progress: Progress) -> Checkpoint {
        self.state.checkpoint(self.log.position(), None, progress)
    }

    /// It also says what was sent, so that another server can be checked against that.
    fn last_checkpoint(&self, progress: Progress) -> Checkpoint {
        let mut sent = self.sent_before.clone().or_else(|| self.has_reached_end().then(GtidSet::default));
        if let Some(sent) = &mut sent {
            sent.extend(&self.log.transactions().begun_gtids());
        }
        self.state.checkpoint(self.log.position(), sent, progress)
    }

    /// The server keeps its binlog for a fixed time, whoever has read it.
    fn confirm(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn snapshots(&mut self) -> Option<&mut dyn SnapshotSource> {
        Some(self)
    }
}

impl SnapshotSource for MySqlLog {
    fn opening(&self) -> &Opening {
        &self.opening
    }

    fn foreign_keys(&self) -> Vec<ForeignKey> {
        self.state.foreign_keys()
    }

    fn querier(&self) -> Option<Box<dyn Querier>> {
        Some(Box::new(ChunkReader::new(&self.state.server, SharedReading::default())))
    }

    fn collator(&self) -> Box<dyn Collator> {
        Box::new(ServerCollator::new(&self.state.server))
    }

    /// Becoming a replica ends no connection, so this is where a running sync learns of it. The next session decides.
    fn log_end(&mut self) -> Result<LogOffset> {
        let BinlogState { server, replicated, .. } = &mut self.state;
        let leaves_no_trace = replicated.is_some() && !server.has_gtids;
        if has_replicated_since(server, replicated.as_deref())? || (leaves_no_trace && server.is_replica()?) {
            // Without GTIDs, only this tells the next session.
            *replicated = Some("unknown".into());
            return Err(Error::retry(UNLOGGED));
        }
        server.log_end()
    }

    fn check_catalog(&mut self, events: &mut Events<'_>) -> Result<()> {
        BinlogHandler { state: &mut self.state, events }.check_catalog(self.log.position())
    }

    fn prepare_chunks(&mut self, events: &mut Events<'_>) -> Result<()> {
        let position = self.log.position();
        self.state.reach(position.log_offset(), &mut events.capture);
        *events.capture.origin_mut() = Origin {
            time_ms: events.source_clock().as_millis() as u64,
            server_id: self.state.server.server_id,
            file: position.file.clone(),
            position: position.offset,
            ..Origin::default()
        };
        Ok(())
    }

    fn assign(&mut self, jobs: Vec<Job>, capture: &Capture) {
        self.readers.assign(jobs, |_| self.log.position().into(), capture);
    }

    fn collect(&mut self, capture: &mut Capture, timeout: Duration) -> Result<()> {
        let since = Instant::now();
        self.readers.collect(capture, timeout)?;
        if !timeout.is_zero() {
            self.log.waited(since.elapsed());
        }
        Ok(())
    }
}
