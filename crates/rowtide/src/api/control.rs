//! What tells a run to stop or hold back: signals, a changed config file, and its lease.

use crate::util::lock;
use rowtide_core::{Error, Result};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);

/// The switches that all threads of a run look at.
pub struct Control {
    stopping: AtomicBool,
    reloading: AtomicBool,
    /// When the lease on the state ends, if it has one.
    writes_until: Mutex<Option<Instant>>,
    exit: fn(&Error) -> !,
}

impl Control {
    /// `exit` reports an error and ends the process.
    pub fn new(exit: fn(&Error) -> !) -> Self {
        Self { stopping: false.into(), reloading: false.into(), writes_until: Mutex::new(None), exit }
    }

    /// Has the run end cleanly.
    pub fn request_stop(&self) {
        self.stopping.store(true, Relaxed);
    }

    /// Ends the process at once, because nothing more may be written.
    pub fn abort(&self, error: &Error) -> ! {
        (self.exit)(error)
    }

    /// Whether the run is to end.
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Whether the source should finish its transaction and return.
    pub fn is_interrupted(&self) -> bool {
        self.is_stopping() || self.reloading.load(Relaxed)
    }

    /// Notes when the lease on the state ends.
    pub fn allow_writes_until(&self, end: Instant) {
        *lock(&self.writes_until) = Some(end);
    }

    /// Fails once the lease has run out.
    ///
    /// Versions make a former leader's writes harmless in a store, but a queue or a file would keep them.
    pub fn check_lease(&self) -> Result<()> {
        match lock(&self.writes_until).is_some_and(|end| Instant::now() > end) {
            true => Err(Error::retry("the lease on the state has run out")),
            false => Ok(()),
        }
    }

    /// Has the session end cleanly, and another begin.
    pub fn request_reload(&self) {
        self.reloading.store(true, Relaxed);
    }

    /// Whether another session was asked for. The request is used up.
    pub fn take_reload(&self) -> bool {
        self.reloading.swap(false, Relaxed)
    }

    /// Waits before the next try after `failures` in a row, unless told to stop.
    pub fn back_off(&self, failures: u32) {
        let pause = Duration::from_millis((10 << failures.min(9)).min(3000)).mul_f64(0.5 + fastrand::f64() / 2.0);
        let until = Instant::now() + pause;
        while !self.is_stopping() && Instant::now() < until {
            std::thread::sleep(POLL.min(pause));
        }
    }
}
