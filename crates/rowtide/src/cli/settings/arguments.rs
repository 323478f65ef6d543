//! The process's arguments, with variables expanded and the config file's settings among them.

use super::flags::{self, Command, CommandLine};
use super::{config, variables};
use clap::Parser;
use clap::parser::ValueSource;
use rowtide_core::{Error, Result};
use std::ffi::OsString;
use std::path::PathBuf;

/// These hold data back, so a flag adds to the config file's list instead of replacing it.
const RESTRICTIONS: [&str; 4] = ["where", "exclude", "exclude-columns", "mask-columns"];

/// Reads the process's arguments, and the config file as it is now.
pub fn command_line() -> Result<Command> {
    let expanded = |argument: OsString| {
        argument.to_str().map_or(Ok(argument.clone()), |text| variables::expand(text).map(OsString::from))
    };
    let mut arguments = std::env::args_os().map(expanded).collect::<Result<Vec<_>>>()?;
    let matches = flags::parser().try_get_matches_from(&arguments).map_err(usage_error)?;
    if let Some((_, given)) = matches.subcommand()
        && let Ok(Some(path)) = given.try_get_one::<PathBuf>("config")
    {
        let is_given = |name: &str| given.value_source(&name.replace('-', "_")) == Some(ValueSource::CommandLine);
        let from_file =
            config::read(path)?.into_iter().filter(|(name, _)| !is_given(name) || RESTRICTIONS.contains(&&**name));
        arguments.splice(2..2, from_file.flat_map(|(_, flags)| flags).map(OsString::from));
    }
    Ok(CommandLine::try_parse_from(arguments).map_err(usage_error)?.command)
}

/// The script that lets this shell complete our commands.
pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut flags::parser(), "rowtide", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Help and the version are printed as they are. Errors may quote a URL, so they go the way of all errors.
pub(super) fn usage_error(error: clap::Error) -> Error {
    if !error.use_stderr() || error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let refusal = Error::setup(error.to_string().trim_start_matches("error: ").trim_end());
    match error.kind() == clap::error::ErrorKind::UnknownArgument && !refusal.cause.contains("argument '-") {
        true => refusal.fix("put --from, --to or --config before it"),
        false => refusal,
    }
}
