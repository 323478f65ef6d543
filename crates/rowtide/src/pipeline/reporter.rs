//! Leaves the status with the state, where `rowtide status` finds it.

use crate::periodic::Periodic;
use crate::state::Home;
use crate::status::Status;
use std::sync::Arc;
use std::time::Duration;

/// Reports until it is dropped, and once more then. The sync does not depend on it.
pub(super) fn start(mut home: Box<dyn Home>, status: Arc<Status>) -> Periodic {
    Periodic::start(Duration::from_secs(1), move |_| {
        if let Err(error) = home.put_report(&status.report()) {
            log::debug!("cannot leave a report: {}", error.cause);
        }
    })
}
