//! Takes the state, or stands by until its holder has gone.

use super::{Pipeline, preflight};
use crate::api::status::Phase;
use crate::api::{Control, Status};
use crate::state::{self, State};
use rowtide_core::{Fault, Result};
use std::sync::Arc;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(500);

/// Gives the state once it is ours. `None` if told to stop meanwhile.
///
/// If another process holds a state that allows no standby, it fails at once.
pub fn await_state(pipeline: &Pipeline, control: &Arc<Control>, status: &Status) -> Result<Option<State>> {
    let Some(location) = &pipeline.state else { return Ok(Some(State::unkept())) };
    let mut backend = location.open();
    let mut stands_by = false;
    while !control.is_stopping() {
        match State::take(&mut *backend, control) {
            Ok(Some(state)) => {
                if stands_by {
                    log::info!("taking over");
                }
                return Ok(Some(state));
            }
            Ok(None) if !location.allows_standby() => return Err(state::in_use(&**location)),
            Ok(None) if stands_by => {}
            Ok(None) => {
                stands_by = true;
                // A server may be back by the time that it takes over. Nothing else mends itself.
                let mut found = preflight::examine(pipeline, &backend.peek()?.unwrap_or_default());
                found.notes.extend(found.problems.extract_if(.., |problem| problem.fault == Fault::Retry));
                found.conclude()?;
                log::info!("standing by: another process holds the state in {location}");
                status.set_phase(Phase::Standby);
            }
            Err(error) if error.fault == Fault::Retry && stands_by => log::warn!("{}; trying again", error.cause),
            Err(error) => return Err(error.into_fault(Fault::Setup)),
        }
        std::thread::sleep(POLL);
    }
    Ok(None)
}
