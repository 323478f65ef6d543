//! The command line: flags and the config file, what each command does, and all that is shown to people.
//!
//! Only this folder sees `Settings` and the registry, reads arguments, or ends the process.

#[cfg(target_env = "gnu")]
mod allocator;
mod check;
mod console;
mod forget;
mod monitor;
mod reload;
mod repair;
mod settings;
mod signals;
mod status;
mod sync;
mod tail;

use crate::api::Purpose;
use rowtide_core::Result;
use settings::{Command, Settings};
use std::process::ExitCode;

/// Runs the command that the process's arguments name. Call it before any other thread starts.
pub fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    let _trimming = allocator::tune();
    console::install();
    run().unwrap_or_else(|error| console::report_failure(&error).into())
}

fn run() -> Result<ExitCode> {
    let command = settings::command_line()?;
    if let Some(flags) = command.flags() {
        console::configure(flags.verbose, flags.log_format.unwrap_or_default());
    }
    match command {
        Command::Sync(flags) => sync::run(Settings::new(flags, Purpose::Sync)?),
        Command::Check(flags) => check::run(&Settings::new(flags, Purpose::Check)?),
        Command::Verify { repair, flags } => {
            return repair::verify(Settings::new(flags, Purpose::Sync)?.pipeline, repair);
        }
        Command::Status { json, flags } => {
            let (location, pipeline) = settings::state_location(flags)?;
            status::run(location, pipeline.as_ref(), json)
        }
        Command::Resync { patterns, flags } if flags.from.is_none() && flags.to.is_none() => {
            repair::request_resync(&patterns, settings::state_location(flags)?.0)
        }
        Command::Resync { patterns, flags } => repair::resync(&patterns, Settings::new(flags, Purpose::Sync)?.pipeline),
        Command::Forget(flags) => forget::run(&Settings::new(flags, Purpose::Sync)?.pipeline),
        Command::Tail { url, flags } => tail::run(url, flags),
        Command::Completions { shell } => console::output(&settings::completions(shell)),
    }
    .map(|()| ExitCode::SUCCESS)
}
