//! Small helpers that know nothing of syncing. Any folder may use them.

pub mod files;
pub mod http;
mod periodic;
pub mod text;
mod worker;

pub use periodic::{Every, Periodic};
pub use worker::Worker;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// This host's clock, in milliseconds since 1970.
pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Takes a lock, poisoned or not. A panic ends the process, so a poisoned one is never seen for long.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
