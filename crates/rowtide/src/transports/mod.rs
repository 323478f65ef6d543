//! Targets that take every change as a message, in order.

pub mod dead_letter;
pub mod file;
pub mod queue;
pub mod stream;
pub mod tail;
