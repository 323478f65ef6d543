//! Says in the log what a sync is waiting for, wherever that wait has no line of its own.

use crate::api::Status;
use crate::util::Periodic;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// Watches until it is dropped.
pub fn start_watchdog(status: Arc<Status>) -> Periodic {
    let mut last_report: Option<Instant> = None;
    Periodic::start(LOOK_INTERVAL, move |is_last| match status.stall().filter(|_| !is_last) {
        None => last_report = None,
        Some((waited, place)) if last_report.is_none_or(|last| last.elapsed() >= REPORT_INTERVAL) => {
            last_report = Some(Instant::now());
            log::warn!("waiting for {place}, for {} s now", waited.as_secs());
        }
        Some(_) => {}
    })
}
