//! Works out up to what commit time everything has been sent.

use super::Events;
use crate::api::Completeness;
use rowtide_core::Result;
use rowtide_core::capture::LogOffset;
use std::time::Duration;

/// A moment at which the source's log ended at some offset, on its way to being certain.
enum Probe {
    /// The log has yet to be read that far.
    Reading(Duration, LogOffset),
    /// It has been, but snapshots that were pending by then may still run.
    Snapshotting(Duration),
}

pub(super) struct CompletenessTracker {
    probe: Option<Probe>,
    through: Option<Duration>,
}

impl CompletenessTracker {
    /// `first` is an end of the log, with a time no later than the moment at which it ended there.
    pub fn new(first: Option<(Duration, LogOffset)>) -> Self {
        Self { probe: first.map(|(time, end)| Probe::Reading(time, end)), through: None }
    }

    /// Call it between transactions, just before a checkpoint. `look` gives a new time and end.
    pub fn advance(
        &mut self,
        events: &mut Events<'_>,
        offset: LogOffset,
        look: impl FnOnce() -> Result<(Duration, LogOffset)>,
    ) -> Result<()> {
        let last_commit = events.last_commit();
        let capture = &mut events.capture;
        let mut probe = self.probe.take().map_or_else(|| look().map(|(time, end)| Probe::Reading(time, end)), Ok)?;
        match probe {
            Probe::Reading(time, end) if offset >= end => {
                capture.note_pending();
                probe = Probe::Snapshotting(time);
            }
            // A session may give its commits any time, but cannot make this pass the clock.
            Probe::Reading(time, _) if capture.is_idle() && !last_commit.is_zero() => {
                self.through = self.through.max(Some(last_commit.min(time)))
            }
            _ => {}
        }
        match probe {
            Probe::Snapshotting(time) if capture.has_sent_pending() => self.through = Some(time),
            probe => self.probe = Some(probe),
        }
        events.completeness =
            self.through.map_or(Completeness::Pending, |time| Completeness::Through(time.as_millis() as u64));
        Ok(())
    }
}
