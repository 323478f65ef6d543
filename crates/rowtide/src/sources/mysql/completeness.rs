//! Works out up to what commit time everything has been sent.

use rowtide_core::Result;
use rowtide_core::capture::{Capture, LogOffset};
use std::time::Duration;

/// A moment at which the source's log ended at some offset, on its way to being certain.
enum Probe {
    Reading(Duration, LogOffset),
    /// The stream has got there, but copies that were owed by then may still run.
    Copying(Duration),
}

pub(super) struct Completeness {
    probe: Option<Probe>,
    through: Option<Duration>,
}

impl Completeness {
    /// `time` is no later than the moment at which the log ended at `end`.
    pub fn new(time: Duration, end: LogOffset) -> Self {
        Self { probe: Some(Probe::Reading(time, end)), through: None }
    }

    /// Call it between transactions, just before a checkpoint. `look` gives a new time and end.
    pub fn advance(
        &mut self,
        capture: &mut Capture,
        (position, last_commit): (LogOffset, Duration),
        look: impl FnOnce() -> Result<(Duration, LogOffset)>,
    ) -> Result<Option<u64>> {
        let mut probe = self.probe.take().map_or_else(|| look().map(|(time, end)| Probe::Reading(time, end)), Ok)?;
        match probe {
            Probe::Reading(time, end) if position >= end => {
                capture.note_pending();
                probe = Probe::Copying(time);
            }
            // A session may give its commits any time, but cannot make this pass the clock.
            Probe::Reading(time, _) if capture.is_idle() && !last_commit.is_zero() => {
                self.through = self.through.max(Some(last_commit.min(time)))
            }
            _ => {}
        }
        match probe {
            Probe::Copying(time) if capture.has_sent_pending() => self.through = Some(time),
            probe => self.probe = Some(probe),
        }
        Ok(self.through.map(|time| time.as_millis() as u64))
    }
}
