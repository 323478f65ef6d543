//! What tells a run to stop or hold back: signals, a changed config file, and its lease.

use crate::lock;
use crate::status::Status;
use rowtide_core::{Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);
/// A clean stop that gets nowhere for this long is given up. The state is safe at any moment.
const STALL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Control {
    stopping: AtomicBool,
    reloading: AtomicBool,
    /// When the lease on the state ends, if it has one.
    writes_until: Mutex<Option<Instant>>,
}

impl Control {
    pub fn on_signals(status: Arc<Status>) -> Result<Arc<Self>> {
        let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(|error| {
            Error::stop(format!("cannot handle signals: {error}")).fix("raise the limit of open files")
        })?;
        let control = Arc::new(Self::default());
        let shared = control.clone();
        std::thread::spawn(move || {
            signals.forever().next();
            shared.stopping.store(true, Relaxed);
            let (mut written, mut since) = (status.written(), Instant::now());
            while signals.pending().next().is_none() && since.elapsed() < STALL {
                std::thread::sleep(POLL);
                if std::mem::replace(&mut written, status.written()) != written {
                    since = Instant::now();
                }
            }
            log::warn!("stopping before the target has taken everything; the next run sends the rest");
            std::process::exit(0);
        });
        Ok(control)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Whether the source should finish its transaction and return.
    pub fn is_interrupted(&self) -> bool {
        self.is_stopping() || self.reloading.load(Relaxed)
    }

    pub fn allow_writes_until(&self, end: Instant) {
        *lock(&self.writes_until) = Some(end);
    }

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
