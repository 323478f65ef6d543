//! Packages from conda-forge, through the machine's conda client.

use crate::{Result, on_path, run};
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn client() -> Result<PathBuf> {
    let found = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path);
    found.ok_or_else(|| "install micromamba, mamba or conda".into())
}

/// Makes `folder` an environment with these packages.
pub fn create(folder: &Path, packages: &[&str]) -> Result<()> {
    run(Command::new(client()?)
        .args(["create", "-y", "-q", "--override-channels", "-c", "conda-forge", "-p"])
        .arg(folder)
        .args(packages))
}
