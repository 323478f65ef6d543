//! Doing something again and again, on a thread of its own or within a loop.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A thread that takes a turn at each interval. Dropping it waits for the last turn.
pub struct Periodic(Option<(Sender<()>, JoinHandle<()>)>);

impl Periodic {
    /// Starts the thread. `turn` is told whether it is the last.
    pub fn start(interval: Duration, mut turn: impl FnMut(bool) + Send + 'static) -> Self {
        let (sender, dropped) = channel();
        let thread = std::thread::spawn(move || {
            while dropped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                turn(false);
            }
            turn(true);
        });
        Self(Some((sender, thread)))
    }
}

impl Drop for Periodic {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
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
