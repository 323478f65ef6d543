//! Real servers, and ways to drive rowtide and to judge its targets. Whatever goes wrong here panics.

mod compare;
mod database;
mod process;
mod proxy;
mod server;
mod sync;

pub use compare::Target;
pub use database::{Client, Database, Load};
pub use process::{Daemon, free_port};
pub use provision::Product;
pub use proxy::Proxy;
pub use server::SqlServer;
pub use sync::{Finished, Rowtide, Running};

use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `attempt` succeeds, and panics with its last complaint if it never does.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) if started.elapsed() > PATIENCE => panic!("gave up waiting: {complaint}"),
            Err(_) => {
                std::thread::sleep((started.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(250)))
            }
        }
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| if holds() { Ok(()) } else { Err(what.to_owned()) });
}
