//! Checks the target of a running sync against its source, in the background, and has the sync mend what differs.
//!
//! It writes nothing itself. A mend is a request to read those rows again, which the capture places in the log like any
//! other read. So a mend never undoes a newer change, even if the audit was wrong to ask for it.

mod auditor;
mod board;
mod period;
mod schedule;

pub use period::AuditEvery;

use super::Pipeline;
use crate::api::{SavedState, TableAudit};
use crate::util::Worker;
use auditor::Auditor;
use board::{Board, View};
use schedule::Schedule;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often the audit goes over each table, unless the user says otherwise.
const DEFAULT_AUDIT_PERIOD: Duration = Duration::from_secs(24 * 3600);
/// A session's end waits this long for the audit to close its connections, and not for a slow query.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// What the audit has done since it was last asked.
pub(super) struct News {
    pub tables: Vec<TableAudit>,
    pub mended: u64,
}

/// The audit of one session, on a thread of its own. It ends when this is dropped.
pub(super) struct Audit {
    board: Arc<Board>,
    _auditor: Worker,
}

impl Audit {
    /// `None` if this run has no audit. `after_failure` makes every table go soon.
    pub fn start(pipeline: &Pipeline, saved: &SavedState, after_failure: bool) -> Option<Self> {
        let period = match pipeline.audit_every {
            _ if pipeline.source_options.once || pipeline.audit_obstacle().is_some() => return None,
            Some(AuditEvery::Period(period)) => period,
            Some(AuditEvery::Off) => return None,
            None if saved.skipped_snapshots => {
                return stand_down("it would bring the rows that an earlier run left out");
            }
            None if pipeline.target_options.dead_letters.is_some() => {
                return stand_down("it would repeat the dead letters");
            }
            None => DEFAULT_AUDIT_PERIOD,
        };
        let board = Arc::new(Board::default());
        let schedule = Schedule::new(&saved.audits, period, after_failure);
        let auditor = Auditor::new(pipeline.clone(), pipeline.state.as_ref()?.open(), schedule, board.clone());
        Some(Self { board, _auditor: Worker::start(CLOSING_TIME, move || auditor.run()) })
    }

    /// Shows it a checkpoint whose changes are written. They include all that was committed by `caught_up`.
    pub fn show(&self, state: Arc<SavedState>, caught_up: Instant) {
        self.board.show(View { state, caught_up });
    }

    pub fn take_news(&self) -> Option<News> {
        self.board.take_news()
    }
}

fn stand_down(reason: &str) -> Option<Audit> {
    log::info!("there is no audit unless --audit-every asks for one, since {reason}");
    None
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.board.close();
    }
}
