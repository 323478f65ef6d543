//! Installs rowtide outside the checkout, in both ways, and has each binary do the demo's job.

use crate::{cargo, root, run, target_folder};
use provision::Result;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

const PUBLISHED: [&str; 4] = ["rowtide-core", "rowtide-net", "rowtide-mysql", "rowtide"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn check() -> Result<()> {
    let scratch = env::temp_dir().join(format!("rowtide-install-{}", std::process::id()));
    fs::create_dir_all(&scratch).map_err(|error| error.to_string())?;
    let outcome = from_git(&scratch).and_then(|()| from_packages(&scratch));
    let _ = fs::remove_dir_all(&scratch);
    outcome
}

fn install(scratch: &Path, name: &str, source: &[&str]) -> Result<()> {
    // Cargo would take an earlier build of the checkout for a fresh one of the git source.
    run(cargo(&["clean", "--quiet", "--release"]).args(PUBLISHED.iter().flat_map(|name| ["--package", name])))?;
    let mut command = cargo(&["install", "--quiet"]);
    command.args(source).arg("--root").arg(scratch.join(name)).arg("--target-dir").arg(target_folder());
    run(command.current_dir(scratch))?;
    run(Command::new(target_folder().join("debug/demo")).arg(scratch.join(name).join("bin/rowtide")))
}

/// This installs what is committed.
fn from_git(scratch: &Path) -> Result<()> {
    run(&mut cargo(&["build", "--locked", "--workspace", "--bins"]))?;
    let repository = root().canonicalize().map_err(|error| error.to_string())?;
    install(scratch, "git", &["--locked", "--git", &format!("file://{}", repository.display()), "rowtide"])
}

fn from_packages(scratch: &Path) -> Result<()> {
    run(cargo(&["package", "--locked", "--allow-dirty", "--no-verify"])
        .args(PUBLISHED.iter().flat_map(|name| ["--package", name])))?;
    let mut source = vec!["--path".to_owned(), format!("rowtide-{VERSION}")];
    for name in PUBLISHED {
        let package = target_folder().join(format!("package/{name}-{VERSION}.crate"));
        run(Command::new("tar").arg("-xzf").arg(package).current_dir(scratch))?;
        if name != "rowtide" {
            source.extend([
                "--config".into(),
                format!("patch.crates-io.{name}.path='{}/{name}-{VERSION}'", scratch.display()),
            ]);
        }
    }
    install(scratch, "packages", &source.iter().map(String::as_str).collect::<Vec<_>>())
}
