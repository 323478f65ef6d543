//! Doing something again and again, on a thread of its own or within a loop.

use super::Worker;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

/// A thread that takes a turn at each interval. Dropping it waits for the last turn.
pub struct Periodic {
    /// It is dropped first, which tells the thread to end.
    _running: Sender<()>,
    worker: Worker,
}

impl Periodic {
    /// Starts the thread. `turn` is told whether it is the last.
    pub fn start(interval: Duration, mut turn: impl FnMut(bool) + Send + 'static) -> Self {
        let (running, dropped) = channel();
        let work = move || {
            while dropped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                turn(false);
            }
            turn(true);
        };
        Self { _running: running, worker: Worker::start(Duration::MAX, work) }
    }

    /// For turns that talk to a server, which may be frozen.
    pub fn waiting_at_most(mut self, limit: Duration) -> Self {
        self.worker.limit = limit;
        self
    }
}

/// Tells a loop when something periodic is due.
pub struct Every {
    interval: Duration,
    last: Instant,
}

impl Every {
    /// It is first due one interval from now.
    pub fn new(interval: Duration) -> Self {
        Self::since(Instant::now(), interval)
    }

    /// It is first due one interval after `last`.
    pub fn since(last: Instant, interval: Duration) -> Self {
        Self { interval, last }
    }

    /// If it is due, the next interval begins at `now`.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let is_due = now >= self.last + self.interval;
        if is_due {
            self.last = now;
        }
        is_due
    }
}
