//! Joins a source to a sink, and starts over from the state whenever either has to.

mod outlet;

pub use outlet::Outlet;

use crate::control::Control;
use crate::settings::{self, Endpoint, Settings};
use crate::sink::{Receipt, Sink};
use crate::state::{self, Document, State};
use crate::status::Status;
use crate::{console, sources};
use indicatif::HumanCount;
use rowtide_core::capture::Survey;
use rowtide_core::{Fault, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A target that is lost more often than this within `CALM` will not be cured by another copy.
const MAX_LOSSES: u32 = 3;
/// After a session this long, earlier failures no longer count.
const CALM: Duration = Duration::from_secs(60);
const CONFIG_POLL: Duration = Duration::from_millis(500);

/// One stretch of a run, from opening source and target until either must be opened again.
pub struct Session<'a> {
    pub settings: &'a Settings,
    pub control: &'a Control,
    pub status: &'a Status,
    pub outlet: &'a Outlet,
    /// The state as the session found it.
    pub saved: Document,
    pub target: Survey,
    /// Whether the session before ended because the target was lost.
    pub after_loss: bool,
}

struct Run {
    settings: Settings,
    state: State,
    control: Arc<Control>,
    status: Arc<Status>,
    /// Whether a session has got going. From then on, servers are waited for.
    established: bool,
    losses: u32,
}

pub fn run(state: State, settings: Settings) -> Result<()> {
    let (status, started) = (Arc::new(Status::default()), Instant::now());
    let control = Control::on_signals(status.clone())?;
    if settings.config.is_some() && !settings.once && settings.from != Endpoint::Standard {
        watch_filter(&settings, control.clone());
    }
    let display = console::Display::start(status.clone(), settings.to == Endpoint::Standard);
    Run { settings, state, control: control.clone(), status: status.clone(), established: false, losses: 0 }
        .until_done()?;
    drop(display);
    let (ending, written) = (if control.is_stopping() { "stopped" } else { "done" }, HumanCount(status.written()));
    log::info!("{ending}: {written} changes written in {:.1} s", started.elapsed().as_secs_f64());
    Ok(())
}

impl Run {
    fn until_done(&mut self) -> Result<()> {
        let mut failures = 0;
        while !self.control.is_stopping() {
            let started = Instant::now();
            let outcome = self.session();
            if started.elapsed() > CALM {
                (failures, self.losses) = (0, 0);
            }
            let Err(error) = outcome else {
                if !self.control.take_reload() {
                    break;
                }
                self.settings.filter =
                    settings::from_command_line().map_or(self.settings.filter.clone(), |(_, new)| new.filter);
                continue;
            };
            let can_start_over = self.settings.from != Endpoint::Standard;
            match error.fault {
                Fault::Retry if self.control.is_stopping() => break,
                Fault::Retry if !self.established => return Err(error.into_fault(Fault::Setup)),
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
            self.control.back_off(failures + 2);
        }
        Ok(())
    }

    fn session(&mut self) -> Result<()> {
        let Self { settings, state, control, status, .. } = self;
        let source = sources::open(settings, state.document(), self.established)?;
        let mut sink = Sink::open(settings)?;
        let saved = state.document().clone();
        let target = sink.ledger.survey(&saved.id, saved.receipt)?;
        // A queue that we have made anew would pass for whole the next time.
        let remember_loss = |state: &mut State| match settings.to {
            Endpoint::Queue(_) => state.save(Document { receipt: Receipt::LOST, ..state.document().clone() }),
            _ => Ok(()),
        };
        if !target.intact {
            remember_loss(state)?;
        }
        let after_loss = self.losses > 0;
        self.established = true;
        // Under its old id, a target that has lost writes would soon pass for whole again.
        let id = if target.intact { saved.id.clone() } else { state::new_id() };
        let next = Document { id, selection: settings.filter.selection().clone(), bookmark: None, ..saved };
        let outcome = Outlet::serve(sink, state, next, control, status, |outlet| {
            source.run(Session { settings, control, status, outlet, saved, target, after_loss })
        });
        if outcome.as_ref().is_err_and(|error| error.fault == Fault::Lost) {
            remember_loss(state)?;
        }
        outcome
    }
}

/// Tables that are added to the config file, or taken out of it, take effect in a running sync.
fn watch_filter(settings: &Settings, control: Arc<Control>) {
    let (mut filter, mut last_error) = (settings.filter.clone(), String::new());
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(CONFIG_POLL);
            match settings::from_command_line() {
                Ok((_, new)) if new.filter.selection() == filter.selection() => {}
                Ok((_, new)) => {
                    log::info!("the config file now selects other tables");
                    filter = new.filter;
                    control.request_reload();
                }
                Err(error) if error.cause == last_error => {}
                Err(error) => {
                    log::warn!("the changed config file is ignored: {error}");
                    last_error = error.cause;
                }
            }
        }
    });
}
