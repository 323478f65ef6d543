//! What each command does.

mod status;

use crate::settings::{self, Command, Endpoint, Filter, Settings, StateLocation};
use crate::state::{self, Request, SavedState};
use crate::{console, monitor, pipeline, preflight, sources, verify};
use rowtide_core::{Error, Result};
use std::process::ExitCode;

pub fn run() -> Result<ExitCode> {
    let command = settings::command_line()?;
    if let Some(flags) = command.flags() {
        console::configure(flags.verbose, flags.log_format.unwrap_or_default());
    }
    match command {
        Command::Sync(flags) => pipeline::run(Settings::new(flags)?),
        Command::Check(flags) => check(&Settings::new(flags)?),
        Command::Verify { repair, flags } => return verify::run(Settings::new(flags)?, repair),
        Command::Status { json, flags } => status::run(settings::state_place(flags)?, json),
        Command::Resync { patterns, flags } => resync(&patterns, Settings::new(flags)?),
        Command::Tail { url, flags } => {
            console::hush_capture();
            pipeline::run(Settings::for_tail(url, flags)?)
        }
        Command::Completions { shell } => console::output(&settings::completions(shell)),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn check(settings: &Settings) -> Result<()> {
    let saved = state::peek(settings);
    let mut diagnostics = preflight::examine(
        &Settings { is_check: true, ..settings.clone() },
        &saved.clone().ok().flatten().unwrap_or_default(),
    );
    diagnostics
        .keep(saved.and_then(|_| settings.state.iter().try_for_each(|place| state::home(place).check_writable())));
    match settings.state.as_ref().filter(|place| state::home(place).is_held().unwrap_or(false)) {
        Some(place @ StateLocation::Folder(_)) => diagnostics.notes.push(state::in_use(place)),
        Some(_) => {}
        None => diagnostics.problems.extend(settings.listen.iter().filter_map(|address| monitor::bind(address).err())),
    }
    let tables = match diagnostics.conclude()?.len() {
        _ if !matches!(settings.from, Endpoint::MySql(_)) => String::new(),
        1 => "1 table ".into(),
        count => format!("{count} tables "),
    };
    log::info!("ready to sync {tables}from {} to {}", settings.from, settings.to);
    Ok(())
}

fn resync(patterns: &[String], mut settings: Settings) -> Result<()> {
    let (place, saved) = capture_state(&mut settings, "resync")?;
    let Endpoint::MySql(source) = &settings.from else { return Ok(()) };
    let resync = sources::mysql::resolve(source, &settings.filter, patterns)?;
    let names = settings::name_list(&resync);
    if deliver(&Request { resync, ..Request::default() }, &place, &saved, settings)? == Taken::Running {
        log::info!("the running sync will copy {names} again");
    }
    Ok(())
}

/// The state of the sync that reads MySQL. Unless they are given, the settings take its choice of tables.
pub fn capture_state(settings: &mut Settings, doing: &str) -> Result<(StateLocation, SavedState)> {
    let (Endpoint::MySql(_), Some(place)) = (&settings.from, settings.state.clone()) else {
        return Err(Error::setup(format!("{doing} needs the sync that reads MySQL, and its state"))
            .fix("give it the --from, --to and --state of that sync"));
    };
    let saved = state::home(&place).peek()?;
    let saved = saved
        .ok_or_else(|| state::missing(&place).fix("behind a queue, give the --state of the sync that fills it"))?;
    settings.inherit_selection(&saved.selection);
    Ok((place, saved))
}

/// When a request is acted on.
#[derive(PartialEq)]
pub enum Taken {
    Done,
    Running,
    /// No sync runs, and these settings are not its own.
    Later,
}

/// Leaves the request for the running sync, or if there is none, runs it once.
pub fn deliver(request: &Request, place: &StateLocation, saved: &SavedState, settings: Settings) -> Result<Taken> {
    let mut home = state::home(place);
    home.post(request)?;
    if home.is_held()? {
        return Ok(Taken::Running);
    }
    let differences = [
        (saved.destination != settings.to.identity(), "another --to"),
        (saved.shaping != *settings.shape.rules(), "other shaping flags"),
        (saved.settings_digest != settings.settings_digest, "another --format, --field, --no-snapshot or the like"),
    ];
    if let Some((_, what)) = differences.iter().find(|(differs, _)| *differs) {
        log::warn!("the sync is not running, and has {what} than this command; it will do the copy when you start it");
        return Ok(Taken::Later);
    }
    // The command may have named fewer tables than the sync has.
    let filter = Filter::new(saved.selection.clone(), settings.filter.home().map(str::to_owned));
    let ran = pipeline::run_if_free(Settings { once: true, listen: None, filter, ..settings })?;
    Ok(if ran { Taken::Done } else { Taken::Running })
}
