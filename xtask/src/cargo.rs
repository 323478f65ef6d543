//! Runs cargo in the workspace, with the build tools that the machine lacks taken from the cache.

use crate::needs::{self, Need};
use provision::{Program, Result, on_path, search_path};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub fn target_folder() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), PathBuf::from)
}

/// Runs a command on our own terminal.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    if status.success() { Ok(()) } else { Err(format!("{:?} failed ({status})", command.get_program())) }
}

pub struct Cargo {
    variables: Vec<(&'static str, OsString)>,
}

impl Cargo {
    /// For a build without Kafka's client, which needs only the C compiler that has linked this program.
    pub fn plain() -> Self {
        Self { variables: Vec::new() }
    }

    /// Installs `needs`, and what Kafka's client needs to build. It builds zlib by itself if the machine has none.
    pub fn prepare(needs: &[Need]) -> Result<Self> {
        let has_own_openssl = env::var_os("OPENSSL_DIR").is_some();
        let headers = (!has_own_openssl).then_some(Program::OpenSslHeaders);
        let build_tools = [Program::Make].into_iter().chain(headers).map(Need::Program);
        needs::install(&build_tools.chain(needs.iter().copied()).collect::<Vec<_>>())?;

        let mut variables = Vec::new();
        if let Some(make) = Program::Make.install()? {
            variables.push(("PATH", search_path([make.join("bin")])?));
        }
        if let Some(openssl) = headers.map(Program::install).transpose()?.flatten() {
            // Linked statically, the binary runs without the cache on its library path.
            variables.extend([("OPENSSL_DIR", openssl.into()), ("OPENSSL_STATIC", "1".into())]);
        }
        // librdkafka's configure script insists on a C++ compiler, though none of its C++ is built.
        if env::var_os("CXX").is_none() && ["g++", "clang++", "c++"].into_iter().all(|name| on_path(name).is_none()) {
            variables.push(("CXX", "cc".into()));
        }
        Ok(Self { variables })
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        command.args(arguments).current_dir(root()).envs(self.variables.clone());
        // Build scripts watch these, so passing ours on would rebuild their crates at each change of caller.
        let is_ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
            command.env_remove(name);
        }
        command
    }
}
