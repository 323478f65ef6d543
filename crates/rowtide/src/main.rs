//! The `rowtide` command.

#[cfg(target_env = "gnu")]
mod allocator;
mod commands;
mod console;
mod control;
mod monitor;
mod periodic;
mod pipeline;
mod preflight;
mod queues;
mod settings;
mod shape;
mod sink;
mod sources;
mod state;
mod status;
mod stores;
mod transports;
mod verify;

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    allocator::release_large_blocks();
    console::install();
    commands::run().unwrap_or_else(|error| console::report_failure(&error).into())
}

/// This host's clock.
fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// A panic ends the process (see `console::install`), so a poisoned lock is never seen for long.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
