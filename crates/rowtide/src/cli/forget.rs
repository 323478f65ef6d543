//! `rowtide forget`: removes what a sync keeps, in its source and in its state.

use super::console::{self, printable};
use crate::api::Control;
use crate::pipeline::{self, Pipeline};
use rowtide_core::Result;
use std::sync::Arc;

pub(super) fn run(pipeline: &Pipeline) -> Result<()> {
    let removed = pipeline::forget(pipeline, &Arc::new(Control::new(console::exit_with)))?;
    let lines = String::from_iter(removed.iter().map(|what| format!("removed {}\n", printable(what))));
    console::output(&format!("{lines}the target stays as it is\n"))
}
