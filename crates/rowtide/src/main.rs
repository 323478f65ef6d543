//! The `rowtide` command.

mod commands;
mod console;
mod control;
mod pipeline;
mod queues;
mod settings;
mod sink;
mod sources;
mod state;
mod status;
mod stores;
mod transports;

use rowtide_core::Fault;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

fn main() -> ExitCode {
    console::install();
    match commands::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.fault == Fault::Closed => ExitCode::SUCCESS,
        Err(error) => {
            console::print(&format!("error: {error}"));
            ExitCode::from(if error.fault == Fault::Setup { 2 } else { 1 })
        }
    }
}

/// A panic ends the process (see `console::install`), so a poisoned lock is never seen for long.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
