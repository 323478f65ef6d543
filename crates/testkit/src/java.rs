//! Runs the programs in `java/`, and those that come with a tool.

use crate::install;
use provision::{Program, Tool};
use std::path::Path;
use std::process::Command;

/// `main` is a class of the tool's, or the name of one of our source files, which is then compiled strictly.
pub fn java(tool: Tool, flags: &[&str], main: &str) -> Command {
    let installed = install::tool(tool);
    // Flink's connectors replace some classes of the libraries that they use.
    let files = std::fs::read_dir(installed.join("lib"))
        .expect("its jars")
        .flatten()
        .map(|file| file.path().display().to_string());
    let first: String = files.filter(|jar| jar.contains("/flink-connector-")).map(|jar| jar + ":").collect();
    let jars = format!("{first}{}/lib/*", installed.display());
    let classes = installed.join("classes");
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("java");
    let source = sources.join(main).with_extension("java");
    let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    if !main.contains('.') && modified(&source) > modified(&classes.join(main).with_extension("class")) {
        let mut javac = Command::new(install::program(Program::Jdk, "javac"));
        javac
            .args(["-proc:none", "-Xlint:all,-path,-classfile", "-Werror", "-cp", &jars, "-sourcepath"])
            .arg(&sources)
            .arg("-d")
            .arg(&classes)
            .arg(source);
        provision::run(&mut javac).expect("it compiles");
    }
    let mut command = Command::new(install::program(Program::Jdk, "java"));
    command.args(["-Djava.net.preferIPv4Stack=true", "-Dfile.encoding=UTF-8"]).args(flags);
    command.arg("-cp").arg(format!("{}:{jars}", classes.display())).arg(main);
    command
}

/// For a JVM that should start fast and stay small.
pub const LEAN: [&str; 3] = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

/// Runs it to its end, which must be a success, and returns its output.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the program runs");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}:\n{}",
        &errors[errors.floor_char_boundary(errors.len().saturating_sub(4000))..]
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}
