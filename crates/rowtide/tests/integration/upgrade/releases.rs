//! Builds the released binaries from git's history, once for each target folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// Every release that users may upgrade from.
const RELEASES: &[&str] = &["ff2f6188735edb3362c10f685356d9e4698acf97"];

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Those of this build, so that the dependencies are the same.
const FEATURES: &[&str] = &[
    #[cfg(feature = "kafka")]
    "kafka",
    #[cfg(feature = "rabbitmq")]
    "rabbitmq",
];

/// The path of each release's binary. The first call builds those that are missing.
pub fn binaries() -> &'static [PathBuf] {
    static BINARIES: OnceLock<Result<Vec<PathBuf>, String>> = OnceLock::new();
    let built = BINARIES.get_or_init(|| RELEASES.iter().map(|commit| binary_of(commit)).collect());
    built.as_ref().unwrap_or_else(|error| panic!("{error}"))
}

fn binary_of(commit: &str) -> Result<PathBuf, String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("releases").join(commit);
    let binary = folder.join([&["rowtide"], FEATURES].concat().join("-"));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !binary.exists() {
        let sources = tempfile::tempdir_in(&folder).unwrap();
        unpack(commit, sources.path())?;
        let package = move_crates(commit, sources.path());
        fs::rename(build(&package, &sources.path().join("target"))?, &binary).unwrap();
    }
    Ok(binary)
}

fn unpack(commit: &str, folder: &Path) -> Result<(), String> {
    let archive = folder.join("sources.tar");
    let mut git = Command::new("git");
    run(git.current_dir(REPOSITORY).args(["archive", "--output"]).arg(&archive).arg(commit)).map_err(|error| {
        format!(
            "the upgrade tests build the release {commit} from git's history, and cannot get it: {error}\n  \
             fix: install git, and run them in a clone of the repository. In a shallow one, run `git fetch --unshallow`"
        )
    })?;
    run(Command::new("tar").current_dir(folder).arg("-xf").arg(archive))
}

/// Cargo knows a crate by its path within the workspace. At their usual paths, the released crates would be taken for
/// today's, and overwrite their files. Returns the folder of the binary's package.
fn move_crates(commit: &str, workspace: &Path) -> PathBuf {
    let moved = format!("crates-{commit}");
    fs::rename(workspace.join("crates"), workspace.join(&moved)).unwrap();
    let manifest = workspace.join("Cargo.toml");
    let text = fs::read_to_string(&manifest).unwrap();
    fs::write(manifest, text.replace("\"crates/", &format!("\"{moved}/"))).unwrap();
    workspace.join(moved).join("rowtide")
}

/// Shares the compiled dependencies of this build. The binary goes to `output`, and so leaves today's in its place.
fn build(package: &Path, output: &Path) -> Result<PathBuf, String> {
    // With a test in the build, dependencies get the features that they have under `cargo test`.
    fs::write(package.join("tests/empty.rs"), "").unwrap();
    let shared = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(REPOSITORY).env("CARGO_BUILD_BUILD_DIR", shared).env("CARGO_INCREMENTAL", "0");
    cargo.args(["build", "--locked", "--bin", "rowtide", "--test", "empty"]);
    cargo.arg("--manifest-path").arg(package.join("Cargo.toml")).arg("--target-dir").arg(output);
    cargo.args(["--no-default-features", "--features", &FEATURES.join(",")]);
    let is_debug = cfg!(debug_assertions);
    cargo.args((!is_debug).then_some("--release"));
    // Cargo has set these for the test. Build scripts watch them, and would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    run(&mut cargo)?;
    Ok(output.join(if is_debug { "debug" } else { "release" }).join("rowtide"))
}

fn run(command: &mut Command) -> Result<(), String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    let log = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(format!("{program} failed: {}", log.trim_end()));
    }
    eprint!("{log}");
    Ok(())
}
