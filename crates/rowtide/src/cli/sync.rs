//! `rowtide sync`: a pipeline, with the signals, the page and the progress display around it.

use super::settings::Settings;
use super::{console, monitor, reload, signals};
use crate::api::status::Phase;
use crate::api::{Control, Filter, Location, Purpose, Status};
use crate::pipeline::{self, Pipeline};
use crate::state::State;
use indicatif::HumanCount;
use rowtide_core::{Result, Scope};
use std::sync::Arc;
use std::time::Instant;

/// A pipeline, with the handles by which other threads stop and watch it.
struct Run {
    pipeline: Pipeline,
    control: Arc<Control>,
    status: Arc<Status>,
}

/// Waits until the state is free, and then syncs.
pub(super) fn run(Settings { pipeline, config, listen }: Settings) -> Result<()> {
    let mut run = Run::new(pipeline);
    signals::watch(run.control.clone(), run.status.clone())?;
    if let Some(address) = &listen {
        monitor::start(address, &run.status, &run.pipeline.transforms)?;
    }
    let Some(state) = pipeline::await_state(&run.pipeline, &run.control, &run.status)? else { return Ok(()) };
    if config.is_some() && !run.pipeline.source_options.once && run.pipeline.source.capabilities().can_reopen {
        // A standby may have waited through changes to the file.
        if let Ok(filter) = reload::present_filter(&run.pipeline) {
            run.pipeline.source_options.filter = filter;
        }
        reload::watch(run.pipeline.clone(), run.control.clone());
    }
    // `watch` says why, if the file cannot be used.
    run.with(state, &|| reload::present_filter(&run.pipeline).ok())
}

/// Syncs for `resync` or `verify --repair`. False if another process holds the state.
pub(super) fn run_if_free(pipeline: Pipeline) -> Result<bool> {
    let run = Run::new(pipeline);
    let state =
        run.pipeline.state.as_ref().map_or(Ok(None), |location| State::take(&mut *location.open(), &run.control))?;
    state.map_or(Ok(false), |state| run.with(state, &|| None).map(|()| true))
}

impl Run {
    fn new(pipeline: Pipeline) -> Self {
        let status = Arc::new(Status::new(&*pipeline.source, &*pipeline.target));
        Self { pipeline, control: Arc::new(Control::new(console::exit_with)), status }
    }

    /// Runs the pipeline, and holds the state until the last report is saved. `reload` gives the tables to select now.
    fn with(&self, mut state: State, reload: &dyn Fn() -> Option<Filter>) -> Result<()> {
        let Self { pipeline, control, status } = self;
        let started = Instant::now();
        let shows_progress = pipeline.source_options.purpose != Purpose::Tail;
        let writes_to_stdout = matches!(pipeline.target.location(), Location::StandardStream);
        let reporter =
            pipeline.state.as_ref().map(|location| pipeline::start_reporter(location.open(), status.clone()));
        let display = shows_progress.then(|| console::show_progress(status.clone(), writes_to_stdout));
        let watchdog = pipeline::start_watchdog(status.clone());
        let outcome = pipeline::run(pipeline.clone(), &mut state, control, status, reload);
        drop(watchdog);
        if let Err(error) = &outcome {
            console::remember(&error.to_string(), error.scope != Scope::All);
        }
        status.set_phase(if outcome.is_ok() { Phase::Stopped } else { Phase::Failed });
        drop(display);
        drop(reporter);
        if outcome.is_ok() && shows_progress {
            let ending = if control.is_stopping() { "stopped" } else { "done" };
            let written = HumanCount(status.written());
            log::info!("{ending}: {written} changes written in {:.1} s", started.elapsed().as_secs_f64());
        }
        outcome
    }
}
