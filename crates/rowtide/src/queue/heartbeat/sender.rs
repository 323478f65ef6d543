//! The thread that sends a publisher's heartbeats.

use super::{FORMAT, Heartbeat, Line};
use crate::api::Status;
use crate::queue::{Broker, QueueUrl};
use crate::util::{Periodic, now_ms};
use rowtide_core::Sequence;
use std::sync::Arc;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);
/// The first one goes this soon, so that a short run need not connect at its end.
const FIRST_DELAY: Duration = Duration::from_millis(100);
/// A session's end waits this long for the last one.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// Sends heartbeats until it is dropped, and once more then. `confirmed` gives the numbers that the broker has.
pub fn start_sending<B: Broker>(
    url: QueueUrl<B>,
    status: Arc<Status>,
    source: &str,
    state_id: &str,
    confirmed: impl Fn() -> Option<Sequence> + Send + 'static,
) -> Periodic {
    let mut heartbeat = Heartbeat {
        v: FORMAT,
        source: source.into(),
        state_id: state_id.into(),
        started_ms: now_ms(),
        ..Heartbeat::default()
    };
    let mut line = Line::new();
    let mut next = Instant::now();
    let turn = move |is_last: bool| {
        if !is_last && Instant::now() < next {
            return;
        }
        next = Instant::now() + INTERVAL;
        line.with(
            || B::heartbeat_writer(&url),
            |writer| {
                let report = status.report();
                heartbeat.time_ms = report.time_ms.max(heartbeat.time_ms + 1);
                heartbeat.ready = report.is_ready();
                heartbeat.complete_through_ms = report.complete_through_ms;
                // Read after the report, these cover all that it claims.
                heartbeat.sequence = confirmed().filter(|sequence| sequence.last > 0);
                writer.write(serde_json::json!(heartbeat).to_string().as_bytes())
            },
        );
    };
    Periodic::start(FIRST_DELAY, turn).waiting_at_most(CLOSING_TIME)
}
