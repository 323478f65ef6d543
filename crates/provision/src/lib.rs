//! Finds or installs the servers and programs that the tests need, without root, in a cache folder.
//!
//! It depends on nothing, so that `cargo xtask` can say what the machine lacks before it builds anything.

#![deny(missing_docs)]

mod cache;
mod command;
mod conda;
mod debian;
mod maven;
mod products;
mod programs;
mod tools;

pub use cache::{cache, once};
pub use command::{on_path, run, search_path};
pub use products::{Installation, Product};
pub use programs::{Program, chromium};
pub use tools::Tool;

/// An error is a sentence for the user.
pub type Result<T> = std::result::Result<T, String>;

/// If this variable is set, it names the only servers that a test may start, with commas between them.
pub const ALLOWED_SERVERS: &str = "ROWTIDE_TEST_SERVERS";
