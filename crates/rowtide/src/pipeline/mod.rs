//! Joins a source to a sink, and starts over from the state whenever either has to.

mod checkpointer;
mod dispatcher;
mod reload;
mod reporter;

pub use dispatcher::Dispatcher;
use dispatcher::Surroundings;

use crate::control::Control;
use crate::settings::{Endpoint, Settings, StateLocation};
use crate::sink::{Sink, TargetCheckpoint};
use crate::state::{self, SavedState, State};
use crate::status::{Phase, Status};
use crate::{console, monitor, preflight, sources};
use indicatif::HumanCount;
use rowtide_core::capture::{Progress, TargetStatus};
use rowtide_core::{Clock, Fault, Result, TableName, Version};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A target that is lost more often than this within `CALM` will not be cured by another copy.
const MAX_LOSSES: u32 = 3;
/// After a session this long, earlier failures no longer count.
const CALM: Duration = Duration::from_secs(60);
/// A server that fails between the preflight and the first session is given this long, as it has just answered.
const STARTING_TIMEOUT: Duration = Duration::from_secs(60);
const STANDBY_POLL: Duration = Duration::from_millis(500);

/// One stretch of a run, from opening source and target until either must be opened again.
pub struct Session<'a> {
    pub settings: &'a Settings,
    pub control: &'a Control,
    pub status: &'a Status,
    pub dispatcher: &'a Dispatcher,
    /// The state as the session found it.
    pub saved: SavedState,
    pub target: TargetStatus,
    /// Whether the session before ended because the target was lost.
    pub after_loss: bool,
    /// Since when no other process can have made versions with this state.
    pub since: Instant,
}

impl Session<'_> {
    /// It begins past the source's time `now`, and above all that the state and the target remember.
    pub fn start_clock(&self, now: Duration, progress: &Progress) -> Clock {
        let highest = Version::start_of(self.saved.tick).max(self.target.highest).max(progress.highest());
        Clock::start(now.as_secs() as u32, highest)
    }

    /// What the target says of these tables, under their names in the source.
    pub fn target_status_of(&self, tables: &[TableName]) -> TargetStatus {
        let (shape, held) = (&self.settings.shape, &self.target.generations);
        let generations =
            tables.iter().filter_map(|table| Some((table.clone(), *held.get(&shape.name_of(table))?))).collect();
        let reshaped = shape.changed_since(&self.saved.shaping, tables.iter()).into_iter().collect();
        self.status.add_tables(tables.iter().map(|table| shape.name_of(table)));
        TargetStatus { generations, reshaped, ..self.target.clone() }
    }
}

struct Run {
    settings: Settings,
    state: State,
    control: Arc<Control>,
    status: Arc<Status>,
    /// Whether a session has got going. From then on, servers are waited for.
    established: bool,
    losses: u32,
    since: Instant,
}

pub fn run(mut settings: Settings) -> Result<()> {
    let status = Arc::new(Status::default());
    let control = Control::on_signals(status.clone())?;
    status.describe(&settings);
    if let Some(address) = &settings.listen {
        monitor::start(address, &status, &settings.shape)?;
    }
    let Some(state) = await_state(&settings, &control, &status)? else { return Ok(()) };
    if settings.config.is_some() && !settings.once && settings.from != Endpoint::Standard {
        // A standby may have waited through changes to the file.
        reload::apply(&mut settings);
        reload::watch(settings.clone(), control.clone());
    }
    run_with(state, settings, control, status)
}

/// For a command that has the sync do some work. False if another process holds the state.
pub fn run_if_free(settings: Settings) -> Result<bool> {
    let (control, status) = (Arc::new(Control::default()), Arc::new(Status::default()));
    status.describe(&settings);
    let state = settings.state.as_ref().map_or(Ok(None), |place| State::take(&mut *state::home(place), &control))?;
    state.map_or(Ok(false), |state| run_with(state, settings, control, status).map(|()| true))
}

/// Stands by while another process holds a state that is in a database. `None` if told to stop meanwhile.
fn await_state(settings: &Settings, control: &Arc<Control>, status: &Status) -> Result<Option<State>> {
    let Some(place) = &settings.state else { return Ok(Some(State::unkept())) };
    let (mut home, mut stands_by) = (state::home(place), false);
    while !control.is_stopping() {
        match State::take(&mut *home, control) {
            Ok(Some(state)) => {
                if stands_by {
                    log::info!("taking over");
                }
                return Ok(Some(state));
            }
            Ok(None) if matches!(place, StateLocation::Folder(_)) => return Err(state::in_use(place)),
            Ok(None) if stands_by => {}
            Ok(None) => {
                stands_by = true;
                // A server may be back by the time that it takes over. Nothing else mends itself.
                let mut diagnostics = preflight::examine(settings, &home.peek()?.unwrap_or_default());
                diagnostics.notes.extend(diagnostics.problems.extract_if(.., |problem| problem.fault == Fault::Retry));
                diagnostics.conclude()?;
                log::info!("standing by: another process holds the state in {place}");
                status.set_phase(Phase::Standby);
            }
            Err(error) if error.fault == Fault::Retry && stands_by => log::warn!("{}; trying again", error.cause),
            Err(error) => return Err(error.into_fault(Fault::Setup)),
        }
        std::thread::sleep(STANDBY_POLL);
    }
    Ok(None)
}

fn run_with(state: State, settings: Settings, control: Arc<Control>, status: Arc<Status>) -> Result<()> {
    let since = Instant::now();
    // A standby that takes over waits for servers, as its leader would have.
    let established = status.report().phase == Phase::Standby;
    status.set_phase(Phase::Starting);
    let reporter = settings.state.as_ref().map(|place| reporter::start(state::home(place), status.clone()));
    let display =
        (!settings.is_tail).then(|| console::show_progress(status.clone(), settings.to == Endpoint::Standard));
    let mut run =
        Run { settings, state, control: control.clone(), status: status.clone(), established, losses: 0, since };
    let outcome = run.until_done();
    if let Err(error) = &outcome {
        console::remember(&error.to_string());
    }
    status.set_phase(if outcome.is_ok() { Phase::Stopped } else { Phase::Failed });
    drop((display, reporter));
    if run.settings.is_tail {
        return outcome;
    }
    let (ending, written) = (if control.is_stopping() { "stopped" } else { "done" }, HumanCount(status.written()));
    outcome.inspect(|()| log::info!("{ending}: {written} changes written in {:.1} s", since.elapsed().as_secs_f64()))
}

impl Run {
    fn until_done(&mut self) -> Result<()> {
        // A standby that takes over has been through this before, but must not skip it if its rules are not its leader's.
        if !self.established || self.state.document().shaping != *self.settings.shape.rules() {
            preflight::examine(&self.settings, self.state.document()).conclude()?;
        }
        let (mut failures, examined) = (0, Instant::now());
        while !self.control.is_stopping() {
            let started = Instant::now();
            let outcome = self.session();
            self.since = Instant::now();
            if started.elapsed() > CALM {
                (failures, self.losses) = (0, 0);
            }
            let Err(error) = outcome else {
                if !self.control.take_reload() {
                    break;
                }
                reload::apply(&mut self.settings);
                continue;
            };
            let can_start_over = self.settings.from != Endpoint::Standard;
            match error.fault {
                Fault::Retry if self.control.is_stopping() => break,
                Fault::Retry if !self.established && examined.elapsed() > STARTING_TIMEOUT => {
                    return Err(error.into_fault(Fault::Setup));
                }
                Fault::Retry | Fault::StartOver if can_start_over => log::warn!("{}; trying again", error.cause),
                Fault::Lost if can_start_over && self.losses < MAX_LOSSES => {
                    // A broker that keeps restarting is cured by a copy each time.
                    self.losses += u32::from(!matches!(self.settings.to, Endpoint::Queue(_)));
                    log::warn!("{}; starting over from the state", error.cause);
                }
                Fault::Lost => return Err(sources::advise_on_loss(&self.settings, error)),
                _ => return Err(error),
            }
            failures += 1;
            self.status.add_retry();
            self.status.set_phase(Phase::Waiting);
            self.control.back_off(failures + 2);
        }
        Ok(())
    }

    fn session(&mut self) -> Result<()> {
        let Self { settings, state, control, status, .. } = self;
        let source = sources::open(settings, state.document())?;
        let mut sink = Sink::open(settings)?;
        let saved = state.document().clone();
        let target = sink.health.probe_status(&saved.id, &saved.receipt)?;
        // A queue that we have made anew would pass for whole the next time.
        let remember_loss = |state: &mut State| match settings.to {
            Endpoint::Queue(_) => {
                state.save(&SavedState { receipt: TargetCheckpoint::LOST, ..state.document().clone() })
            }
            _ => Ok(()),
        };
        if !target.intact {
            remember_loss(state)?;
        }
        let (after_loss, since) = (self.losses > 0, self.since);
        self.established = true;
        // Under its old id, a target that has lost writes would soon pass for whole again.
        let id = if target.intact { saved.id.clone() } else { state::new_id() };
        let (selection, shaping) = (settings.filter.selection().clone(), settings.shape.rules().clone());
        let next = SavedState {
            id,
            destination: settings.to.identity(),
            settings_digest: settings.settings_digest.clone(),
            selection,
            shaping,
            bookmark: None,
            receipt: saved.receipt.clone(),
            ..saved
        };
        status.set_phase(Phase::Streaming);
        let outcome = Dispatcher::serve(
            sink,
            state,
            next,
            Surroundings { control, status, shape: &settings.shape },
            |dispatcher| {
                source.run(Session { settings, control, status, dispatcher, saved, target, after_loss, since })
            },
        );
        if outcome.as_ref().is_err_and(|error| error.fault == Fault::Lost) {
            remember_loss(state)?;
        }
        outcome
    }
}
