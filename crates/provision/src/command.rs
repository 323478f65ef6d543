//! Finds and runs the machine's programs.

use crate::Result;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};

fn path_folders() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

/// Where PATH has this program.
pub fn on_path(program: &str) -> Option<PathBuf> {
    path_folders().into_iter().map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// A value for PATH, with these folders before the present ones.
pub fn search_path(first: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    env::join_paths(first.into_iter().chain(path_folders())).map_err(|error| format!("cannot extend PATH: {error}"))
}

/// Runs a command to its end, with its output on standard error.
pub fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let status = command
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status()
        .map_err(|error| format!("cannot run {name}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{name} failed ({status})")) }
}

/// What a command prints, which is nothing if it cannot run.
pub(crate) fn output(command: &mut Command) -> String {
    command.output().map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}
