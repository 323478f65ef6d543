//! Leaves the status with the state, where `rowtide status` finds it.

use crate::api::{StateBackend, Status};
use crate::util::Periodic;
use std::sync::Arc;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);
/// A report in a database adds to its binlog, so with no news there are fewer.
const IDLE_INTERVAL: Duration = Duration::from_secs(4);

/// Reports until it is dropped, and once more then. The sync does not depend on it.
pub fn start_reporter(mut backend: Box<dyn StateBackend>, status: Arc<Status>) -> Periodic {
    let mut last_news = None;
    let mut last_report = Instant::now();
    Periodic::start(INTERVAL, move |is_last| {
        let report = status.report();
        let news = Some((report.phase, report.written, report.retries, report.complete_through_ms.is_some()));
        if is_last || news != last_news || last_report.elapsed() >= IDLE_INTERVAL {
            last_news = news;
            last_report = Instant::now();
            let _ =
                backend.put_report(&report).inspect_err(|error| log::debug!("cannot leave a report: {}", error.cause));
        }
    })
}
