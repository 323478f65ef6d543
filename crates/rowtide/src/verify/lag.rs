//! Tells whether the target has caught up with some moment, by watching the marks that its writers leave.

use crate::stores::Reach;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A writer that has left no new mark for this long is taken to have stopped, or to have nothing more to write.
const QUIET: Duration = Duration::from_secs(10);
/// A sync that reads MySQL itself leaves marks even when idle, so by then every one has been seen.
const ROLL_CALL: Duration = Duration::from_secs(3);

pub(super) struct Watch {
    since: Instant,
    /// Each writer's last word, and when we saw that change.
    writers: HashMap<String, (Reach, Option<Instant>)>,
    has_looked: bool,
}

impl Watch {
    pub fn new() -> Self {
        Self { since: Instant::now(), writers: HashMap::new(), has_looked: false }
    }

    pub fn see(&mut self, marks: impl Iterator<Item = (String, Reach)>) {
        for (writer, reach) in marks {
            if self.writers.get(&writer).is_none_or(|(known, _)| *known != reach) {
                self.writers.insert(writer, (reach, self.has_looked.then(Instant::now)));
            }
        }
        self.has_looked = true;
    }

    /// Whether nothing more is to come of what the source had committed at `time_ms`, which was at `instant`.
    pub fn has_passed(&self, time_ms: u64, instant: Instant) -> bool {
        let is_live = |seen: &Option<Instant>| seen.is_some_and(|seen| seen.elapsed() < QUIET);
        let live: Vec<_> = self.writers.values().filter(|(_, seen)| is_live(seen)).map(|(reach, _)| reach).collect();
        let is_sure = live.iter().any(|reach| !reach.source.is_empty()) && self.since.elapsed() >= ROLL_CALL;
        live.iter().all(|reach| reach.time_ms >= Some(time_ms)) && (is_sure || instant.elapsed() >= QUIET)
    }
}
