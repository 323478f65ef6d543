//! The slot's stream and the tables behind it, as the capture loop sees them.

use super::changes::LoggedTable;
use super::followed::Oids;
use super::position::{Followed, PostgresPosition};
use super::readers::{News, SnapshotReader};
use super::watcher::Watcher;
use crate::api::{Checkpoint, Filter, SourceOptions};
use crate::capture::{ChangeLog, Events, Opening, ReaderPool, SnapshotSource};
use crate::util::lock;
use rowtide_core::capture::{Capture, Collator, ForeignKey, Job, LogOffset, Progress};
use rowtide_core::view::Querier;
use rowtide_core::{Cell, Collation, Origin, Result};
use rowtide_net::SharedReading;
use rowtide_postgres::ChunkReader;
use rowtide_postgres::{History, Lsn, Stream, Watermark};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A stream that has stood short of a place for this long is asked how far it is, and the server to flush its log.
const STALL: Duration = Duration::from_millis(10);
/// The server flushes within this time, so it is asked no more often.
const NUDGE_INTERVAL: Duration = Duration::from_millis(200);

/// The transaction that is being read.
pub(super) struct Transaction {
    pub commit: Lsn,
    pub time_ms: u64,
    pub xid: u32,
    /// How many of its rows and truncates have been read.
    pub changes: u64,
    /// The tables that it has given a partition. If it truncates that too, nothing shows it.
    pub doubted: Vec<u32>,
}

/// What is known at the place that has been read, apart from what the capture knows.
///
/// `changes.rs` has what it makes of the stream, and `followed.rs` of the catalog.
pub(super) struct LogState {
    pub watcher: Watcher,
    pub database: Arc<str>,
    pub history: History,
    pub slot: String,
    /// `lsn`, `last_read`, `unseen` and `sent` are as in [`PostgresPosition`].
    pub lsn: Lsn,
    pub last_read: Option<(Lsn, u64)>,
    pub unseen: Vec<u32>,
    pub sent: Option<(Lsn, u64)>,
    pub transaction: Option<Transaction>,
    /// Where the last transaction of this session has ended.
    pub last_commit: Option<Lsn>,
    /// The synced tables, by their ids.
    pub tables: BTreeMap<u32, Followed>,
    pub oids: Oids,
    /// What the session before had selected.
    pub earlier_filter: Option<Filter>,
    pub relations: foldhash::HashMap<u32, LoggedTable>,
    /// The partitioned table that the last message has described.
    pub last_described: Option<u32>,
    pub owes_reply: bool,
}

impl LogState {
    fn checkpoint(&self, sent: Option<(Lsn, u64)>, progress: Progress) -> Checkpoint {
        let position = PostgresPosition {
            lsn: self.lsn,
            history: self.history.clone(),
            server_started: self.watcher.server.started.clone(),
            last_read: self.last_read,
            slot: self.slot.clone(),
            publication: self.watcher.publication.name.clone(),
            unseen: self.unseen.clone(),
            sent,
            tables: self.tables.values().cloned().collect(),
        };
        Checkpoint::new(&position, Some(progress)).numbered(self.lsn.0)
    }

    /// Passes on what the capture has ready.
    pub fn emit(&self, events: &mut Events<'_>) -> Result<()> {
        events.emit(|progress| self.checkpoint(None, progress))
    }

    /// Looks at the catalog, and forgets the transactions that queries see by now.
    pub fn poll(&mut self, options: &SourceOptions) -> Result<()> {
        self.watcher.poll(options)?;
        let snapshot = &self.watcher.snapshot;
        let lists = self.tables.values_mut().map(|followed| &mut followed.early_writers).chain([&mut self.unseen]);
        lists.for_each(|xids| xids.retain(|xid| !snapshot.sees(*xid)));
        Ok(())
    }
}

/// An open stream, with the connections that read snapshots.
pub(super) struct PostgresLog<'a> {
    pub stream: Stream,
    pub state: LogState,
    pub options: &'a SourceOptions,
    pub readers: ReaderPool<SnapshotReader>,
    pub news: Arc<Mutex<News>>,
    pub opening: Opening,
    /// The place that the state has. The server must keep its log from there.
    pub saved: Lsn,
    pub is_temporary: bool,
    /// When to nudge the server, unless the stream moves on.
    pub nudge_at: Option<(Instant, Lsn)>,
}

impl PostgresLog<'_> {
    /// The stream ends where the log is flushed, and a transaction that is still open may have left that short.
    fn nudge_if_stalled(&mut self) -> Result<()> {
        let lsn = self.state.lsn;
        let wanted = lock(&self.news).high.max(self.state.watcher.at.into());
        let now = Instant::now();
        match self.nudge_at {
            _ if LogOffset::from(lsn) >= wanted => self.nudge_at = None,
            Some((time, place)) if place == lsn && now >= time => {
                self.nudge_at = Some((now + NUDGE_INTERVAL, lsn));
                self.state.owes_reply = true;
                self.state.watcher.server.nudge()?;
            }
            Some((_, place)) if place == lsn => {}
            _ => self.nudge_at = Some((now + STALL, lsn)),
        }
        Ok(())
    }
}

impl Drop for PostgresLog<'_> {
    /// If this fails, the next run that has a temporary publication drops it.
    fn drop(&mut self) {
        let Watcher { server, publication, .. } = &mut self.state.watcher;
        if self.is_temporary {
            server.connection.set_timeout(Duration::from_secs(2));
            let _ = publication.remove(server);
        }
    }
}

impl ChangeLog for PostgresLog<'_> {
    fn receive(&mut self, timeout: Duration) -> Result<bool> {
        let is_short = self.nudge_at.is_some();
        let has_received = self.stream.receive(if is_short { timeout.min(STALL) } else { timeout })?;
        if !has_received {
            self.nudge_if_stalled()?;
        }
        Ok(has_received)
    }

    #[inline]
    fn has_event(&self) -> bool {
        self.stream.has_message()
    }

    #[inline]
    fn read(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.state.take(self.stream.message()?, events)
    }

    #[inline]
    fn offset(&self) -> Option<LogOffset> {
        self.state.transaction.is_none().then(|| self.state.lsn.into())
    }

    fn has_reached_end(&self) -> bool {
        let next_finding = self.state.watcher.pending.front().map(|finding| LogOffset::from(finding.at));
        LogOffset::from(self.state.lsn) >= self.opening.log_end
            && next_finding.is_none_or(|at| at > self.opening.log_end)
    }

    fn source_time(&mut self) -> Result<Duration> {
        self.state.watcher.server.now()
    }

    fn checkpoint(&self, progress: Progress) -> Checkpoint {
        self.state.checkpoint(None, progress)
    }

    /// It also says how much of the next transaction was sent.
    fn last_checkpoint(&self, progress: Progress) -> Checkpoint {
        let begun = self.state.transaction.as_ref().map(|transaction| (transaction.commit, transaction.changes));
        self.state.checkpoint(begun.max(self.state.sent).filter(|(commit, _)| *commit >= self.state.lsn), progress)
    }

    fn confirm(&mut self, saved_number: u64) -> Result<()> {
        self.saved = self.saved.max(Lsn(saved_number));
        self.stream.report(self.state.lsn, self.saved, std::mem::take(&mut self.state.owes_reply))
    }

    fn snapshots(&mut self) -> Option<&mut dyn SnapshotSource> {
        Some(self)
    }
}

/// Cascades are logged, so no text is ever folded.
struct ByBytes;

impl Collator for ByBytes {
    fn fold(&mut self, text: Cell<'_>, _: &Collation, out: &mut Vec<u8>) -> Result<()> {
        out.extend(text.identity());
        Ok(())
    }
}

impl SnapshotSource for PostgresLog<'_> {
    fn opening(&self) -> &Opening {
        &self.opening
    }

    fn foreign_keys(&self) -> Vec<ForeignKey> {
        Vec::new()
    }

    fn querier(&self) -> Option<Box<dyn Querier>> {
        Some(Box::new(ChunkReader::new(&self.state.watcher.server, SharedReading::default())))
    }

    fn collator(&self) -> Box<dyn Collator> {
        Box::new(ByBytes)
    }

    /// All is sent up to a time only if the DDL up to then is known too.
    fn log_end(&mut self) -> Result<LogOffset> {
        self.state.poll(self.options).map(|()| self.state.watcher.at.into())
    }

    fn check_catalog(&mut self, events: &mut Events<'_>) -> Result<()> {
        if Instant::now() >= self.state.watcher.next_poll {
            self.state.poll(self.options)?;
        }
        self.state.settle(events)
    }

    fn prepare_chunks(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.state.settle(events)?;
        *events.capture.origin_mut() = Origin {
            time_ms: events.source_clock().as_millis() as u64,
            position: self.state.lsn.0,
            database: Some(self.state.database.clone()),
            ..Origin::default()
        };
        Ok(())
    }

    fn assign(&mut self, jobs: Vec<Job>, capture: &Capture) {
        let LogState { tables, oids, unseen, .. } = &self.state;
        let watermark = |job: &Job| {
            let followed = oids.get(&job.schema.name).and_then(|oid| tables.get(oid));
            let early = followed.iter().flat_map(|followed| &followed.early_writers);
            Watermark {
                unseen: unseen.iter().chain(early).copied().collect(),
                table: followed.map(|it| it.current.clone()),
            }
        };
        self.readers.assign(jobs, watermark, capture);
    }

    fn collect(&mut self, capture: &mut Capture, timeout: Duration) -> Result<()> {
        self.readers.collect(capture, timeout)?;
        let refused = std::mem::take(&mut lock(&self.news).refused);
        if !refused.is_empty() {
            self.state.poll(self.options)?;
        }
        // Such a read is tried again, once the log has got to the DDL.
        let altered = refused.iter().filter(|oid| self.state.watcher.has_news_of(**oid));
        for followed in altered.filter_map(|oid| self.state.tables.get(oid)) {
            capture.find(&followed.current.name).into_iter().for_each(|id| capture.touch(id));
        }
        Ok(())
    }
}
