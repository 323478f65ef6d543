//! What a consumer makes of heartbeats: whether its captures run, and up to what time its target is complete.

use super::{FORMAT, Heartbeat, HeartbeatReader, Line};
use crate::queue::{Broker, QueueUrl};
use crate::util::text::join;
use crate::util::{Periodic, lock, now_ms};
use rowtide_core::{Result, Sequence};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const READ_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_DELAY: Duration = Duration::from_millis(50);
/// `--once` waits this long for the heartbeats that the broker has kept.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(2);
/// With no heartbeat by then, the log says so.
const NOTICE_TIME: Duration = Duration::from_secs(20);

/// That the queue held all that these sources had committed by some time.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub sources: String,
    pub through_ms: u64,
    /// Where messages are numbered: those that it rests on.
    sequences: Vec<Sequence>,
}

struct Publisher {
    latest: Heartbeat,
    /// When it last said that it was ready.
    ready_at: Instant,
}

#[derive(Default)]
struct Board {
    publishers: Vec<Publisher>,
    has_read: bool,
    /// A claim whose messages the group has yet to apply. It stays until then, or a backlog would never reach one.
    open: Option<Claim>,
    met: Option<Claim>,
}

impl Board {
    fn take_in(&mut self, heartbeat: Heartbeat, now: Instant) {
        if self.publishers.iter().any(|known| known.latest == heartbeat || known.latest.supersedes(&heartbeat)) {
            return;
        }
        // Clocks may differ, so the sender's is trusted only for what was kept from before we listened.
        let age = if self.has_read { 0 } else { now_ms().saturating_sub(heartbeat.time_ms) };
        let sent = now.checked_sub(Duration::from_millis(age)).unwrap_or(now);
        let earlier = self.publishers.extract_if(.., |known| heartbeat.supersedes(&known.latest));
        let ready_at = earlier.map(|known| known.ready_at).max().filter(|_| !heartbeat.ready).unwrap_or(sent);
        self.publishers.push(Publisher { latest: heartbeat, ready_at });
    }

    fn sequences(&self) -> Vec<Sequence> {
        self.publishers.iter().filter_map(|publisher| publisher.latest.sequence).collect()
    }

    fn open_claim(&mut self) {
        let latest = || self.publishers.iter().map(|publisher| &publisher.latest);
        let through = latest().map(|heartbeat| heartbeat.complete_through_ms).min().flatten();
        if let Some(through_ms) = through.filter(|time| self.met.as_ref().is_none_or(|met| met.through_ms < *time)) {
            let sources = join(BTreeSet::from_iter(latest().map(|heartbeat| &heartbeat.source)), ", ");
            let sequences = self.sequences();
            self.open.get_or_insert(Claim { sources, through_ms, sequences });
        }
    }

    fn meet_claim(&mut self) {
        self.met = self.open.take();
    }
}

fn listen(reader: &mut dyn HeartbeatReader, board: &Mutex<Board>) -> Result<()> {
    let bodies = reader.read()?;
    let heartbeats = bodies.iter().filter_map(|body| serde_json::from_slice::<Heartbeat>(body).ok());
    let mut held = lock(board);
    heartbeats.filter(|heartbeat| heartbeat.v == FORMAT).for_each(|heartbeat| held.take_in(heartbeat, Instant::now()));
    held.has_read = true;
    held.open_claim();
    let has_claim = held.open.is_some();
    drop(held);
    if has_claim && reader.has_applied_backlog()? {
        lock(board).meet_claim();
    }
    Ok(())
}

/// Listens for heartbeats, on a thread of its own, until it is dropped.
pub struct Upstream {
    board: Arc<Mutex<Board>>,
    since: Instant,
    _listener: Periodic,
}

impl Upstream {
    pub fn watch<B: Broker>(url: QueueUrl<B>, group: String) -> Self {
        let board = Arc::new(Mutex::new(Board::default()));
        let shared = board.clone();
        let since = Instant::now();
        let mut line = Line::new();
        let mut next = since;
        let mut notice = Some(since + NOTICE_TIME);
        let turn = move |is_last: bool| {
            if is_last || Instant::now() < next {
                return;
            }
            line.with(|| B::heartbeat_reader(&url, &group), |reader| listen(&mut **reader, &shared));
            next = Instant::now() + READ_INTERVAL;
            let mut board = lock(&shared);
            board.has_read |= line.is_refused;
            if notice.take_if(|due| *due < next).is_some() && board.publishers.is_empty() && !line.is_refused {
                log::warn!("no heartbeat has come from a capture at {url}, so whether one runs is not known");
            }
        };
        Self { board, since, _listener: Periodic::start(FIRST_DELAY, turn).waiting_at_most(Duration::ZERO) }
    }

    /// Whether the heartbeats that the broker has kept are in, or are not worth waiting for.
    pub fn has_read(&self) -> bool {
        lock(&self.board).has_read || self.since.elapsed() > FIRST_READ_TIMEOUT
    }

    /// When all captures were last known to be ready. `None` if none has been heard of.
    pub fn ready_at(&self) -> Option<Instant> {
        lock(&self.board).publishers.iter().map(|publisher| publisher.ready_at).min()
    }

    /// The numbers that the captures have published.
    pub fn sequences(&self) -> Vec<Sequence> {
        lock(&self.board).sequences()
    }

    /// The latest claim whose messages are applied. `is_applied` tells that of numbered ones.
    pub fn met_claim(&self, is_applied: Option<impl Fn(Sequence) -> bool>) -> Option<Claim> {
        let mut board = lock(&self.board);
        let is_met = |(claim, is_applied): (&Claim, _)| {
            !claim.sequences.is_empty() && claim.sequences.iter().copied().all(is_applied)
        };
        if board.open.as_ref().zip(is_applied).is_some_and(is_met) {
            board.meet_claim();
        }
        board.met.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heartbeat(source: &str, state_id: &str, started_ms: u64, time_ms: u64) -> Heartbeat {
        let named = Heartbeat { source: source.into(), state_id: state_id.into(), ..Heartbeat::default() };
        Heartbeat { started_ms, time_ms, ready: true, complete_through_ms: Some(time_ms), ..named }
    }

    fn claim(board: &mut Board, heartbeats: &[Heartbeat]) -> Option<(String, u64)> {
        heartbeats.iter().for_each(|heartbeat| board.take_in(heartbeat.clone(), Instant::now()));
        board.open_claim();
        board.open.clone().map(|claim| (claim.sources, claim.through_ms))
    }

    #[test]
    fn the_slowest_capture_decides_and_one_that_was_replaced_does_not() {
        let mut board = Board::default();
        let heard = [heartbeat("a", "new", 20, 30), heartbeat("a", "old", 1, 10), heartbeat("b", "other", 1, 25)];
        assert_eq!(claim(&mut board, &heard), Some(("a, b".into(), 25)));
        assert_eq!(claim(&mut board, &[heartbeat("b", "other", 1, 40)]), Some(("a, b".into(), 25)));
        board.meet_claim();
        assert_eq!(claim(&mut board, &[]), Some(("a, b".into(), 30)));
    }

    #[test]
    fn a_heartbeat_keeps_its_stored_text() {
        let stored = r#"{"v":1,"source":"s","state_id":"1f","started_ms":5,"time_ms":9,"ready":true,"complete_through_ms":7,"sequence":{"stream":3,"first":1,"last":8}}"#;
        assert_eq!(serde_json::to_string(&serde_json::from_str::<Heartbeat>(stored).unwrap()).unwrap(), stored);
    }
}
