//! Compares rows of a database with those of a store, for `verify` and for the audit.
//!
//! Both sides may be written meanwhile. So a row that differs is only a suspect, since its change may be on its way.
//! It is a difference once the target has caught up, if the source's row has stood still.

mod json;
mod sides;
mod suspects;
mod tally;

pub(super) use sides::{KEYS_PER_READ, Sides, Table};
pub(super) use suspects::{Difference, LEAST_LOOKS, LOOK_INTERVAL, Suspects};
pub(super) use tally::compare_keyless;
