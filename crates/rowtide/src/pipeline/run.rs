//! Runs one session after another. Each opens source and target and starts from the state, as a new process would.

use super::dispatcher::{ThreadedDispatcher, Workplace};
use super::{Pipeline, preflight};
use crate::api::errors::missed_messages;
use crate::api::status::Phase;
use crate::api::{Control, Filter, Inbox, RunContext, SavedState, Status, TargetCheckpoint};
use crate::state::{self, State};
use rowtide_core::{Error, Fault, Result};
use std::time::{Duration, Instant};

/// A target that is lost more often than this within `CALM` will not be cured by another snapshot.
const MAX_LOSSES: u32 = 3;
/// After a session this long, earlier failures no longer count.
const CALM: Duration = Duration::from_secs(60);
/// A server that fails between the preflight and the first session is given this long, as it has just answered.
const STARTING_TIMEOUT: Duration = Duration::from_secs(60);

/// Syncs until it is done, is told to stop, or meets an error that needs a person.
///
/// When a new session is asked for, `reload` may give it another choice of tables.
pub fn run(
    pipeline: Pipeline,
    state: &mut State,
    control: &Control,
    status: &Status,
    reload: &dyn Fn() -> Option<Filter>,
) -> Result<()> {
    // A standby that takes over waits for servers, as its leader would have.
    let is_established = status.report().phase == Phase::Standby;
    status.set_phase(Phase::Starting);
    // It has also been through the preflight, but must not skip that if its rules are not its leader's.
    let held_since = Instant::now();
    if !is_established || state.saved().rules != *pipeline.transforms.rules() {
        preflight::examine(&pipeline, state.saved()).conclude()?;
    }
    Run { pipeline, state, control, status, is_established, losses: 0, held_since }.until_done(reload)
}

struct Run<'a> {
    pipeline: Pipeline,
    state: &'a mut State,
    control: &'a Control,
    status: &'a Status,
    /// Whether a session has got going. From then on, servers are waited for.
    is_established: bool,
    losses: u32,
    /// Since when nothing but the next session can have made versions with this state.
    held_since: Instant,
}

impl Run<'_> {
    fn until_done(mut self, reload: &dyn Fn() -> Option<Filter>) -> Result<()> {
        let examined = Instant::now();
        let mut failures = 0;
        while !self.control.is_stopping() {
            let started = Instant::now();
            let outcome = self.session();
            self.held_since = Instant::now();
            if started.elapsed() > CALM {
                failures = 0;
                self.losses = 0;
            }
            match outcome {
                Ok(()) if self.control.take_reload() => {
                    if let Some(filter) = reload() {
                        self.pipeline.source_options.filter = filter;
                    }
                }
                Ok(()) => break,
                Err(error) if error.fault == Fault::Retry && self.control.is_stopping() => break,
                Err(error) => {
                    self.allow_another_session(error, examined)?;
                    failures += 1;
                    self.status.add_retry();
                    self.status.set_phase(Phase::Waiting);
                    self.control.back_off(failures + 2);
                }
            }
        }
        Ok(())
    }

    /// Fails unless starting over from the state may cure the error.
    fn allow_another_session(&mut self, error: Error, examined: Instant) -> Result<()> {
        let can_reopen = self.pipeline.source.capabilities().can_reopen;
        match error.fault {
            Fault::Retry if !self.is_established && examined.elapsed() > STARTING_TIMEOUT => {
                return Err(error.into_fault(Fault::Setup));
            }
            Fault::Retry | Fault::StartOver if can_reopen => log::warn!("{}; trying again", error.cause),
            Fault::Lost if can_reopen && self.losses < MAX_LOSSES => {
                // A broker that keeps restarting is cured by a snapshot each time.
                self.losses += u32::from(!self.pipeline.target.capabilities().is_queue);
                log::warn!("{}; starting over from the state", error.cause);
            }
            Fault::Lost => return Err(self.advise_on_loss(error.into_fault(Fault::Stop))),
            _ => return Err(error),
        }
        Ok(())
    }

    /// Starting over has not cured a lost target.
    fn advise_on_loss(&self, error: Error) -> Error {
        match self.pipeline.source.capabilities() {
            source if source.is_queue => missed_messages(error.cause),
            source if source.captures => {
                error.fix("stop the other sync that writes these tables: each undoes the other's copy")
            }
            _ => error.fix(
                "run `rowtide resync '*'` with the flags of the sync that writes these messages, then run this again",
            ),
        }
    }

    fn session(&mut self) -> Result<()> {
        let saved = self.state.saved().clone();
        let source = self.pipeline.source.open(self.pipeline.source_setup(&saved))?;
        let mut sink = self.pipeline.target.open(&self.pipeline.target_context())?;
        let target_status = sink.health.probe(&saved.id, &saved.target_checkpoint)?;
        if !target_status.intact {
            self.remember_loss()?;
        }
        self.is_established = true;
        self.status.set_phase(Phase::Streaming);
        let next = self.next_state(&saved, target_status.intact);
        let Self { pipeline, control, status, .. } = self;
        let workplace = Workplace { control, status, transforms: &pipeline.transforms };
        let outcome = ThreadedDispatcher::serve(sink, self.state, next, workplace, |dispatcher| {
            source.run(&RunContext {
                setup: pipeline.source_setup(&saved),
                control,
                status,
                dispatcher,
                target_status,
                after_loss: self.losses > 0,
                held_since: self.held_since,
                now: &Instant::now,
                open_inbox: &|| pipeline.state.as_ref().map(|location| location.open() as Box<dyn Inbox>),
                open_dead_letters: &|| pipeline.target_options.open_dead_letters(),
            })
        });
        if outcome.as_ref().is_err_and(|error| error.fault == Fault::Lost) {
            self.remember_loss()?;
        }
        outcome
    }

    /// What the session's first checkpoint saves beside its offset.
    fn next_state(&self, saved: &SavedState, is_intact: bool) -> SavedState {
        SavedState {
            // Under its old id, a target that has lost writes would soon pass for whole again.
            id: if is_intact { saved.id.clone() } else { state::new_id() },
            tick: saved.tick,
            target_checkpoint: saved.target_checkpoint.clone(),
            target: self.pipeline.target.identity(),
            settings_digest: self.pipeline.settings_digest.clone(),
            selection: self.pipeline.source_options.filter.selection().clone(),
            rules: self.pipeline.transforms.rules().clone(),
            offset: None,
        }
    }

    /// A queue that we have made anew would pass for whole the next time.
    fn remember_loss(&mut self) -> Result<()> {
        if !self.pipeline.target.capabilities().is_queue {
            return Ok(());
        }
        self.state.save(&SavedState { target_checkpoint: TargetCheckpoint::LOST, ..self.state.saved().clone() })
    }
}
