//! Tells whether the target has caught up with some moment, by watching the progress that its writers record.

use crate::api::SourceTime;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A writer that has recorded nothing new for this long is taken to have stopped, or to have nothing more to write.
const QUIET: Duration = Duration::from_secs(10);
/// A consumer may also be silent through a rebalance, with work waiting.
const CONSUMER_QUIET: Duration = Duration::from_secs(30);
/// A sync that reads a database itself records its progress even when idle, so by then every one has been seen.
const ALL_SEEN_AFTER: Duration = Duration::from_secs(3);

/// The progress of all writers, as it was seen over time. Only one that was seen to move counts as live.
pub(super) struct Watch {
    /// When the watching began.
    since: Instant,
    /// By the id of its state, each writer's last progress, and when we saw that change.
    writers: HashMap<String, (SourceTime, Option<Instant>)>,
    has_looked: bool,
    /// If the state's sync is running: up to what time it has sent everything.
    capture: Option<Option<u64>>,
}

impl Watch {
    pub fn new() -> Self {
        Self { since: Instant::now(), writers: HashMap::new(), has_looked: false, capture: None }
    }

    /// Takes one reading. `capture` is as the field of that name.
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

    /// Whether any writer has recorded progress lately.
    pub fn has_writer(&self) -> bool {
        self.live().next().is_some()
    }

    /// Whether nothing more is to come of what the source had committed at `time_ms`, which was at `instant`.
    pub fn has_passed(&self, time_ms: u64, instant: Instant) -> bool {
        let is_sure =
            self.live().any(|source_time| !source_time.source.is_empty()) && self.since.elapsed() >= ALL_SEEN_AFTER;
        let quiet = self.writers.values().map(|(source_time, _)| quiet_of(source_time)).fold(QUIET, Duration::max);
        self.live().map(|source_time| source_time.time_ms).chain(self.capture).all(|time| time >= Some(time_ms))
            && (is_sure || instant.elapsed() >= quiet)
    }
}

/// How long this writer may be silent and still count as live. One with no source reads a file, or a queue without heartbeats.
fn quiet_of(source_time: &SourceTime) -> Duration {
    if source_time.source.is_empty() { CONSUMER_QUIET } else { QUIET }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATABASE: &str = "mysql://db:3306/shop";
    const CONSUMER: &str = "";

    fn ago(time: Duration) -> Instant {
        Instant::now() - time
    }

    /// A watch that is old enough to know all writers, and has seen one at each of these times in turn.
    fn watched(source: &str, times: &[u64], capture: Option<Option<u64>>) -> Watch {
        let mut watch = Watch { since: ago(ALL_SEEN_AFTER), ..Watch::new() };
        for time in times {
            let progress = SourceTime { source: source.into(), time_ms: Some(*time), noted_ms: *time };
            watch.see([("writer".to_owned(), progress)].into_iter(), capture);
        }
        watch
    }

    #[test]
    fn a_live_writer_is_waited_for_until_it_reaches_the_time() {
        let watch = watched(DATABASE, &[100, 200], None);
        assert!(watch.has_writer());
        assert!(watch.has_passed(200, Instant::now()));
        assert!(!watch.has_passed(201, ago(CONSUMER_QUIET)));
    }

    #[test]
    fn a_writer_that_never_moves_is_given_up_on() {
        let watch = watched(DATABASE, &[100, 100], None);
        assert!(!watch.has_writer());
        assert!(!watch.has_passed(200, Instant::now()));
        assert!(watch.has_passed(200, ago(QUIET)));
    }

    #[test]
    fn a_consumer_proves_nothing_by_its_time_alone() {
        let watch = watched(CONSUMER, &[100, 300], None);
        assert!(!watch.has_passed(200, ago(QUIET)));
        assert!(watch.has_passed(200, ago(CONSUMER_QUIET)));
    }

    #[test]
    fn a_running_capture_must_have_reached_the_time_too() {
        let has_passed = |sent| watched(CONSUMER, &[100], Some(sent)).has_passed(200, ago(CONSUMER_QUIET));
        assert_eq!([None, Some(199), Some(200)].map(has_passed), [false, false, true]);
    }
}
