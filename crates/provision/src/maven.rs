//! Artifacts from Maven's repository. They end up in a folder's `lib`.

use crate::{Program, Result, run};
use std::fs;
use std::path::Path;
use std::process::Command;

/// Fetches jars, with all that they depend on. Behind a `!` stands one to leave out, and behind a `+` one to add as it is.
pub fn fetch(folder: &Path, artifacts: &[&str]) -> Result<()> {
    let coordinates = |artifact: &str| -> String {
        ["groupId", "artifactId", "version"]
            .iter()
            .zip(artifact.split(':'))
            .map(|(tag, value)| format!("<{tag}>{value}</{tag}>"))
            .collect()
    };
    let marked = |mark: char| artifacts.iter().filter_map(move |artifact| artifact.strip_prefix(mark));
    let exclusions: String =
        marked('!').map(|artifact| format!("<exclusion>{}</exclusion>", coordinates(artifact))).collect();
    let dependency = |artifact: &&str| {
        format!("<dependency>{}<exclusions>{exclusions}</exclusions></dependency>", coordinates(artifact))
    };
    let dependencies: String =
        artifacts.iter().filter(|artifact| !artifact.starts_with(['!', '+'])).map(dependency).collect();
    let project = format!(
        "<project><modelVersion>4.0.0</modelVersion>{}<dependencies>{dependencies}</dependencies></project>",
        coordinates("jars:jars:0")
    );
    fs::write(folder.join("pom.xml"), project).map_err(|error| error.to_string())?;
    run_goal(folder, "copy-dependencies", "-DincludeScope=runtime")?;
    marked('+').try_for_each(|artifact| run_goal(folder, "copy", &format!("-Dartifact={artifact}")))
}

/// Fetches an archive and unpacks it.
pub fn unpack(folder: &Path, archive: &str) -> Result<()> {
    run_goal(folder, "unpack", &format!("-Dartifact={archive}"))
}

fn run_goal(folder: &Path, goal: &str, option: &str) -> Result<()> {
    run(Command::new(Program::Maven.path("mvn")?)
        .env("JAVA_HOME", Program::java_home()?)
        .args(["-B", "-q", &format!("org.apache.maven.plugins:maven-dependency-plugin:3.8.1:{goal}"), option])
        .arg(format!("-DoutputDirectory={}", folder.join("lib").display()))
        .current_dir(folder))
}
