//! Ends a sync for good.

use super::Pipeline;
use crate::api::Control;
use crate::state::{self, IndexFolder, State};
use rowtide_core::{Error, Result};
use std::sync::Arc;

/// Removes the sync's state, and what it has made in its source. Names each thing that was there.
///
/// The state goes last, so that after a failure it still names the rest.
pub fn forget(pipeline: &Pipeline, control: &Arc<Control>) -> Result<Vec<String>> {
    let no_state = || {
        Error::setup("this sync keeps no state, so there is nothing to forget")
            .fix("give the --state that it has run with")
    };
    let location = pipeline.state.as_deref().ok_or_else(no_state)?;
    let mut backend = location.open();
    let is_running =
        || Error::setup(format!("the sync that keeps its state in {location} is running")).fix("stop it first");
    // One that was killed as it began has a state, but has saved nothing in it.
    let has_state = backend.peek()?.is_some() || backend.report()?.is_some() || backend.is_held()?;
    let held = if has_state { State::take(&mut *backend, control)?.ok_or_else(is_running)? } else { State::unkept() };
    let saved = held.saved();
    if !["", &pipeline.target.identity()].contains(&saved.target.as_str()) {
        return Err(Error::setup(format!("the state in {location} is that of a sync to {}", saved.target))
            .fix("give the same --to as that sync has"));
    }
    let mut removed = pipeline.source.forget(pipeline.source_setup(saved))?;
    if has_state {
        IndexFolder::of(Some(location), &saved.id).remove();
        held.remove()?;
        removed.push(format!("the state in {location}"));
    }
    if removed.is_empty() { Err(state::missing(location)) } else { Ok(removed) }
}
