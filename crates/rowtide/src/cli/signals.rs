//! Ctrl-C and SIGTERM. The first asks for a clean stop, and the second ends the process.

use crate::api::{Control, Status};
use rowtide_core::{Error, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);
/// A clean stop that gets nowhere for this long is given up. The state is safe at any moment.
const STALL: Duration = Duration::from_secs(5);

/// Handles the signals on a thread of its own.
pub(super) fn watch(control: Arc<Control>, status: Arc<Status>) -> Result<()> {
    // A terminal that is closed stops the run too. Under `nohup` there is none, and that signal stays ignored.
    let hangup = stderr().is_terminal().then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))
        .map_err(|error| Error::stop(format!("cannot handle signals: {error}")).fix("raise the limit of open files"))?;
    std::thread::spawn(move || {
        signals.forever().next();
        control.request_stop();
        let mut written = status.written();
        let mut since = Instant::now();
        while signals.pending().next().is_none() && since.elapsed() < STALL {
            std::thread::sleep(POLL);
            if std::mem::replace(&mut written, status.written()) != written {
                since = Instant::now();
            }
        }
        log::warn!("stopping before the target has taken everything; the next run sends the rest");
        std::process::exit(0);
    });
    Ok(())
}
