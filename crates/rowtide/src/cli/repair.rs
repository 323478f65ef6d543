//! `rowtide verify` and `rowtide resync`. What they want mended goes as a request to the sync that reads the database.

use super::console::{self, printable};
use super::sync;
use crate::api::{Database, Request, SavedState, StateLocation};
use crate::capture::selection;
use crate::pipeline::Pipeline;
use crate::pipeline::verify::{Comparison, MAX_LISTED};
use crate::state;
use crate::util::text::abridged;
use indicatif::HumanCount;
use rowtide_core::{Error, Fault, Result};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(100);

/// The sync that reads the database, as its state shows it.
struct Capturer<'a> {
    pipeline: &'a Pipeline,
    database: &'a dyn Database,
    location: &'a dyn StateLocation,
    saved: SavedState,
}

/// What has become of a request.
#[derive(PartialEq)]
enum Taken {
    /// This process has run the sync once, and so carried it out.
    Done,
    /// A running sync will take it.
    Running,
    /// It waits for the sync's next start, since none runs and these settings are not its own.
    Later,
}

impl<'a> Capturer<'a> {
    /// Fails unless the pipeline reads a database and has saved a state. `command` is named in the error.
    fn find(pipeline: &'a Pipeline, command: &str) -> Result<Self> {
        let (database, location) = pipeline.source.database().zip(pipeline.state.as_deref()).ok_or_else(|| {
            Error::setup(format!("{command} needs the sync that reads the database, and its state"))
                .fix("give it the --from, --to and --state of that sync")
        })?;
        let missing = || state::missing(location).fix("behind a queue, give the --state of the sync that fills it");
        Ok(Self { pipeline, database, location, saved: location.open().peek()?.ok_or_else(missing)? })
    }

    /// Leaves the request for the running sync, or if there is none, runs that once.
    fn deliver(&self, request: &Request) -> Result<Taken> {
        let Self { pipeline, saved, .. } = self;
        let mut backend = self.location.open();
        backend.post(request)?;
        if backend.is_held()? {
            return Ok(Taken::Running);
        }
        let differences = [
            (saved.target != pipeline.target.identity(), "another --to"),
            (saved.rules != *pipeline.transforms.rules(), "other shaping flags"),
            (saved.settings_digest != pipeline.settings_digest, "another --format, --field, --no-snapshot or the like"),
        ];
        if let Some((_, what)) = differences.iter().find(|(differs, _)| *differs) {
            log::warn!(
                "the sync is not running, and has {what} than this command; it will do the copy when you start it"
            );
            return Ok(Taken::Later);
        }
        let mut once = Pipeline::clone(pipeline);
        once.source_options.once = true;
        // The command may have named fewer tables than the sync has.
        once.source_options.filter = once.source_options.filter.with_selection(saved.selection.clone());
        Ok(if sync::run_if_free(once)? { Taken::Done } else { Taken::Running })
    }

    /// Waits until the sync has taken every request, or has stopped.
    fn await_empty_inbox(&self) -> Result<()> {
        let mut backend = self.location.open();
        while backend.is_held()? && !backend.requests()?.is_empty() {
            std::thread::sleep(POLL);
        }
        Ok(())
    }
}

/// Has the sync take a new snapshot of the tables that match.
pub(super) fn resync(patterns: &[String], pipeline: Pipeline) -> Result<()> {
    let capturer = Capturer::find(&pipeline, "resync")?;
    let narrowed = pipeline.inheriting(&capturer.saved.selection);
    let resync = selection::resolve(capturer.database.selected_tables(&narrowed.source_options.filter)?, patterns)?;
    let names = abridged(&resync);
    if capturer.deliver(&Request { resync, ..Request::default() })? == Taken::Running {
        log::info!("the running sync will copy {names} again");
    }
    Ok(())
}

/// The same with only the state at hand. That knows its tables, but not how to reach the source.
pub(super) fn request_resync(patterns: &[String], location: Arc<dyn StateLocation>) -> Result<()> {
    let mut within = location.states_within()?;
    if within.len() > 1 {
        return Err(Error::setup(format!("several syncs keep their states in {location}: {}", abridged(&within)))
            .fix("name one with --state, or give its --from and --to"));
    }
    let location = within.pop().unwrap_or(location);
    let mut backend = location.open();
    let saved = backend.peek()?.ok_or_else(|| state::missing(&*location))?;
    let resync = selection::resolve(saved.tables().iter().map(|table| table.name.clone()).collect(), patterns)?;
    let names = abridged(&resync);
    backend.post(&Request { resync, ..Request::default() })?;
    match backend.is_held()? {
        true => log::info!("the running sync will copy {names} again"),
        false => log::warn!("the sync is not running; it will copy {names} again when you start it"),
    }
    Ok(())
}

/// Prints one line. A closed pipe is no error, as the exit status must still tell of the difference.
fn show_difference(line: &str) -> Result<()> {
    console::output(&(printable(line) + "\n"))
        .or_else(|error| if error.fault == Fault::Closed { Ok(()) } else { Err(error) })
}

/// Compares the source with the target. With `repairs`, has the sync mend what differs, and compares that again.
pub(super) fn verify(pipeline: Pipeline, repairs: bool) -> Result<ExitCode> {
    let started = Instant::now();
    let capturer = repairs.then(|| Capturer::find(&pipeline, "verify --repair")).transpose()?;
    let saved = pipeline.peek_state()?.unwrap_or_default();
    let narrowed = pipeline.inheriting(&saved.selection);
    let mut comparison = Comparison::open(&narrowed, &saved, &show_difference)?;
    let found = comparison.compare_all()?;
    let summary = match found.count {
        0 => "no difference".to_owned(),
        1 => "1 difference".to_owned(),
        count if count > MAX_LISTED => format!("{} differences, of which {MAX_LISTED} are listed", HumanCount(count)),
        count => format!("{count} differences"),
    };
    log::info!("compared {} rows in {:.1} s: {summary}", HumanCount(found.rows), started.elapsed().as_secs_f64());
    let Some(capturer) = capturer.filter(|_| found.count > 0) else {
        return Ok(if found.count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };

    match capturer.deliver(&comparison.repair_request(&found))? {
        Taken::Later => return Ok(ExitCode::FAILURE),
        Taken::Running => log::info!("waiting for the sync to mend them"),
        Taken::Done => {}
    }
    capturer.await_empty_inbox()?;
    let left = comparison.compare_again(found)?.count;
    if left > 0 {
        return Err(Error::stop(format!("{} still differ after the repair", HumanCount(left)))
            .fix("check that the consumers run, and that nothing else writes these rows or has raised their version"));
    }
    log::info!("all are mended");
    Ok(ExitCode::SUCCESS)
}
