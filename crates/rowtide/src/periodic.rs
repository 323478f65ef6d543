//! A thread that does something again and again.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// Dropping it waits for the last turn.
pub struct Periodic(Option<(Sender<()>, JoinHandle<()>)>);

impl Periodic {
    /// `turn` is told whether it is the last.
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

/// Tells a loop of its own when something periodic is due.
pub struct Every(Duration, Instant);

impl Every {
    pub fn new(interval: Duration) -> Self {
        Self(interval, Instant::now())
    }

    pub fn is_due(&mut self, now: Instant) -> bool {
        let due = now >= self.1 + self.0;
        if due {
            self.1 = now;
        }
        due
    }
}
