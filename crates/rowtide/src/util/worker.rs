//! A thread that is waited for only so long.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// Dropping it waits for the thread to end, and after `limit` leaves that to itself.
pub struct Worker {
    pub(super) limit: Duration,
    /// Its sender goes with the thread.
    ended: Mutex<Receiver<()>>,
}

impl Worker {
    /// Starts the thread.
    pub fn start(limit: Duration, work: impl FnOnce() + Send + 'static) -> Self {
        let (running, ended) = channel();
        std::thread::spawn(move || {
            work();
            drop(running);
        });
        Self { limit, ended: ended.into() }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = super::lock(&self.ended).recv_timeout(self.limit);
    }
}
