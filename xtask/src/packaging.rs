//! Installs rowtide outside the checkout, in both ways, and has each binary do the demo's job.

use crate::cargo::{Cargo, root, run, target_folder};
use provision::Result;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn check(cargo: &Cargo) -> Result<()> {
    let scratch = env::temp_dir().join(format!("rowtide-install-{}", std::process::id()));
    fs::create_dir_all(&scratch).map_err(|error| error.to_string())?;
    let outcome = from_git(cargo, &scratch).and_then(|()| from_packages(cargo, &scratch));
    let _ = fs::remove_dir_all(&scratch);
    outcome
}

/// The product's crates, which are those in `crates/` whose names start with its own.
fn published() -> Result<Vec<String>> {
    let folders = fs::read_dir(root().join("crates")).map_err(|error| error.to_string())?;
    let names = folders.flatten().filter_map(|folder| folder.file_name().into_string().ok());
    Ok(names.filter(|name| name.starts_with("rowtide")).collect())
}

fn install(cargo: &Cargo, scratch: &Path, name: &str, source: &[&str]) -> Result<()> {
    // Cargo would take an earlier build of the checkout for a fresh one of the git source.
    run(cargo
        .command(&["clean", "--quiet", "--release"])
        .args(published()?.iter().flat_map(|name| ["--package", name])))?;
    let mut command = cargo.command(&["install", "--quiet"]);
    command.args(source).arg("--root").arg(scratch.join(name)).arg("--target-dir").arg(target_folder());
    run(command.current_dir(scratch))?;
    run(Command::new(target_folder().join("debug/demo")).arg(scratch.join(name).join("bin/rowtide")))
}

/// This installs what is committed.
fn from_git(cargo: &Cargo, scratch: &Path) -> Result<()> {
    run(&mut cargo.command(&["build", "--locked", "--workspace", "--bins"]))?;
    let repository = root().canonicalize().map_err(|error| error.to_string())?;
    install(cargo, scratch, "git", &["--locked", "--git", &format!("file://{}", repository.display()), "rowtide"])
}

fn from_packages(cargo: &Cargo, scratch: &Path) -> Result<()> {
    run(cargo
        .command(&["package", "--locked", "--allow-dirty", "--no-verify"])
        .args(published()?.iter().flat_map(|name| ["--package", name])))?;
    let mut source = vec!["--path".to_owned(), format!("rowtide-{VERSION}")];
    for name in published()? {
        let package = target_folder().join(format!("package/{name}-{VERSION}.crate"));
        run(Command::new("tar").arg("-xzf").arg(package).current_dir(scratch))?;
        if name != "rowtide" {
            source.extend([
                "--config".into(),
                format!("patch.crates-io.{name}.path='{}/{name}-{VERSION}'", scratch.display()),
            ]);
        }
    }
    install(cargo, scratch, "packages", &source.iter().map(String::as_str).collect::<Vec<_>>())
}
