//! Targets that take every change as a message, in order.

pub mod file;
pub mod stream;
