//! What each command does.

use crate::settings::{self, Command, Endpoint, Filter, Settings};
use crate::state::{self, Inbox};
use crate::{console, pipeline, sources};
use rowtide_core::{Error, Result};

pub fn run() -> Result<()> {
    let (command, settings) = settings::from_command_line()?;
    console::set_verbose(settings.verbose);
    match command {
        Command::Sync(_) => pipeline::run(state::open(&settings)?.ok_or_else(|| state::in_use(&settings))?, settings),
        Command::Resync { patterns, .. } => resync(&patterns, settings),
    }
}

/// Leaves a request for the running sync, or if there is none, does the copy itself.
fn resync(patterns: &[String], mut settings: Settings) -> Result<()> {
    let (Endpoint::MySql(source), Some(folder)) = (settings.from.clone(), settings.state.clone()) else {
        return Err(Error::setup("resync needs the sync that reads MySQL, and its state")
            .fix("give it the --from, --to and --state of that sync"));
    };
    let Some(selection) = state::peek(&folder)?.map(|document| document.selection) else {
        return Err(Error::setup(format!("no sync has kept its state in {}", folder.display()))
            .fix("give the same --from, --to and --state as the sync has, in the same working folder"));
    };
    if settings.filter.selection().is_empty() {
        settings.filter = Filter::new(selection, source.database.clone());
    }
    let tables = sources::mysql::resolve(&source, &settings.filter, patterns)?;
    Inbox::of(&folder).post(&tables)?;
    match state::open(&settings)? {
        Some(state) => pipeline::run(state, Settings { once: true, ..settings }),
        None => {
            log::info!("the running sync will copy {} again", settings::name_list(&tables));
            Ok(())
        }
    }
}
