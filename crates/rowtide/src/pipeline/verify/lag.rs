//! Tells whether the target has caught up with some moment, by watching the progress that its writers record.

use crate::api::SourceTime;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A writer that has recorded nothing new for this long is taken to have stopped, or to have nothing more to write.
const QUIET: Duration = Duration::from_secs(10);
/// A consumer may also be silent through a rebalance, with work waiting.
const CONSUMER_QUIET: Duration = Duration::from_secs(30);
/// A sync that reads a database itself records its progress even when idle, so by then every one has been seen.
const ROLL_CALL: Duration = Duration::from_secs(3);

pub(super) struct Watch {
    since: Instant,
    /// Each writer's last word, and when we saw that change.
    writers: HashMap<String, (SourceTime, Option<Instant>)>,
    has_looked: bool,
    /// If the state's sync is running: up to what time it has sent everything.
    capture: Option<Option<u64>>,
}

impl Watch {
    pub fn new() -> Self {
        Self { since: Instant::now(), writers: HashMap::new(), has_looked: false, capture: None }
    }

    pub fn see(&mut self, writers: impl Iterator<Item = (String, SourceTime)>, capture: Option<Option<u64>>) {
        for (writer, source_time) in writers {
            if self.writers.get(&writer).is_none_or(|(known, _)| *known != source_time) {
                self.writers.insert(writer, (source_time, self.has_looked.then(Instant::now)));
            }
        }
        self.has_looked = true;
        self.capture = capture;
    }

    fn live(&self) -> impl Iterator<Item = &SourceTime> {
        self.writers
            .values()
            .filter(|(source_time, seen)| seen.is_some_and(|seen| seen.elapsed() < quiet_of(source_time)))
            .map(|(source_time, _)| source_time)
    }

    pub fn has_writer(&self) -> bool {
        self.live().next().is_some()
    }

    /// Whether nothing more is to come of what the source had committed at `time_ms`, which was at `instant`.
    pub fn has_passed(&self, time_ms: u64, instant: Instant) -> bool {
        let is_sure =
            self.live().any(|source_time| !source_time.source.is_empty()) && self.since.elapsed() >= ROLL_CALL;
        let quiet = self.writers.values().map(|(source_time, _)| quiet_of(source_time)).fold(QUIET, Duration::max);
        self.live().map(|source_time| source_time.time_ms).chain(self.capture).all(|time| time >= Some(time_ms))
            && (is_sure || instant.elapsed() >= quiet)
    }
}

fn quiet_of(source_time: &SourceTime) -> Duration {
    if source_time.source.is_empty() { CONSUMER_QUIET } else { QUIET }
}
