//! Works out up to what commit time everything has been sent.

use super::Events;
use crate::api::Completeness;
use rowtide_core::Result;
use rowtide_core::capture::LogOffset;
use std::time::{Duration, Instant};

/// Where the log ended, with a moment no later than that, by the source's clock and by ours.
#[derive(Clone, Copy)]
pub(super) struct LogEnd {
    pub time: Duration,
    pub instant: Instant,
    pub offset: LogOffset,
}

/// An end of the log, on its way to being certain.
enum Probe {
    /// The log has yet to be read that far.
    Reading(LogEnd),
    /// It has been, but snapshots that were pending by then may still run.
    Snapshotting(LogEnd),
}

pub(super) struct CompletenessTracker {
    probe: Option<Probe>,
    through: Option<Duration>,
}

impl CompletenessTracker {
    pub fn new(first: Option<LogEnd>) -> Self {
        Self { probe: first.map(Probe::Reading), through: None }
    }

    /// Call it between transactions, just before a checkpoint. `look` gives a new end.
    pub fn advance(
        &mut self,
        events: &mut Events<'_>,
        offset: LogOffset,
        look: impl FnOnce() -> Result<LogEnd>,
    ) -> Result<()> {
        let last_commit = events.last_commit();
        let capture = &mut events.capture;
        let mut probe = self.probe.take().map_or_else(|| look().map(Probe::Reading), Ok)?;
        match probe {
            Probe::Reading(end) if offset >= end.offset => {
                capture.note_pending();
                probe = Probe::Snapshotting(end);
            }
            // A session may give its commits any time, but cannot make this pass the clock.
            Probe::Reading(end) if capture.is_idle() && !last_commit.is_zero() => {
                self.through = self.through.max(Some(last_commit.min(end.time)))
            }
            _ => {}
        }
        match probe {
            Probe::Snapshotting(end) if capture.has_sent_pending() => {
                self.through = Some(end.time);
                events.caught_up = Some(end.instant);
            }
            probe => self.probe = Some(probe),
        }
        events.completeness =
            self.through.map_or(Completeness::Pending, |time| Completeness::Through(time.as_millis() as u64));
        Ok(())
    }
}
