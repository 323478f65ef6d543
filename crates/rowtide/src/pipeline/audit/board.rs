//! Where the checkpointer and the audit's thread leave word for each other.

use super::News;
use crate::api::{SavedState, TableAudit};
use crate::util::lock;
use rowtide_core::{Error, Fault, Result};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The sync as of its last checkpoint.
#[derive(Clone)]
pub(super) struct View {
    pub state: Arc<SavedState>,
    /// All that the source had committed by then is in the target.
    pub caught_up: Instant,
}

#[derive(Default)]
struct Notes {
    view: Option<View>,
    news: Option<News>,
    is_closed: bool,
}

/// Each wait fails with `Fault::Closed` once the session is over.
#[derive(Default)]
pub(super) struct Board {
    notes: Mutex<Notes>,
    changed: Condvar,
}

impl Board {
    pub fn show(&self, view: View) {
        lock(&self.notes).view = Some(view);
        self.changed.notify_all();
    }

    pub fn close(&self) {
        lock(&self.notes).is_closed = true;
        self.changed.notify_all();
    }

    pub fn post(&self, tables: Vec<TableAudit>, mended: u64) {
        let news = &mut lock(&self.notes).news;
        *news = Some(News { tables, mended: mended + news.as_ref().map_or(0, |earlier| earlier.mended) });
    }

    pub fn take_news(&self) -> Option<News> {
        lock(&self.notes).news.take()
    }

    pub fn rest(&self, time: Duration) -> Result<()> {
        let waited = self.changed.wait_timeout_while(lock(&self.notes), time, |notes| !notes.is_closed);
        if waited.unwrap_or_else(PoisonError::into_inner).0.is_closed { Err(closed()) } else { Ok(()) }
    }

    /// Waits until the target has all that was committed `slack` before `moment`.
    pub fn await_caught_up(&self, moment: Instant, slack: Duration) -> Result<View> {
        let has_passed = |view: &&View| view.caught_up + slack >= moment;
        let is_behind = |notes: &mut Notes| !notes.is_closed && notes.view.as_ref().filter(has_passed).is_none();
        let notes = self.changed.wait_while(lock(&self.notes), is_behind).unwrap_or_else(PoisonError::into_inner);
        notes.view.clone().filter(|_| !notes.is_closed).ok_or_else(closed)
    }
}

fn closed() -> Error {
    Error::new(Fault::Closed, "the session is over")
}
