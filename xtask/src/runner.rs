//! Runs the parts of a tier, and sums them up.

use crate::cargo::{Cargo, run};
use crate::tiers::{Part, SLOW, Selection, Work};
use crate::{needs, packaging};
use provision::Result;
use std::env;
use std::process::{Command, Stdio};
use std::time::Instant;

/// The test target that needs servers. Plain `cargo test` leaves it out.
pub const TARGET: &str = "integration";

/// Much of a test's time is spent waiting for servers and for the clock.
const THREADS: &str = "8";

/// A part that fails keeps no other from running. `filter` picks the tests whose path contains any of its words.
pub fn run_parts(parts: &[Part], filter: &[&str]) -> Result<()> {
    needs::check(&parts.iter().flat_map(|part| part.needs.clone()).collect::<Vec<_>>())?;
    let mut summary = String::new();
    let mut has_failed = false;
    for part in parts {
        let started = Instant::now();
        let outcome = Cargo::prepare(&part.needs).and_then(|cargo| match &part.work {
            Work::Unit => run(cargo.command(&["test", "--locked", "--workspace", "--no-fail-fast", "--"]).args(filter)),
            Work::Integration(selection) => run_integration(&cargo, selection, filter),
            Work::Packaging => packaging::check(&cargo),
        });
        has_failed |= outcome.is_err();
        let verdict = outcome.map_or_else(|error| format!("FAILED: {error}"), |()| "ok".into());
        summary += &format!("{:22}{:5} s  {verdict}\n", part.name, started.elapsed().as_secs());
    }
    eprint!("{summary}");
    if has_failed { Err("not every part has passed".into()) } else { Ok(()) }
}

fn integration(cargo: &Cargo) -> Command {
    cargo.command(&["test", "--locked", "--workspace", "--test", TARGET, "--"])
}

fn run_integration(cargo: &Cargo, selection: &Selection, filter: &[&str]) -> Result<()> {
    // A test runs the example, which cargo builds only when no target is named.
    run(&mut cargo.command(&["build", "--locked", "--workspace", "--examples"]))?;
    let all = list_tests(cargo)?;
    check_slow_list(&all)?;
    let is_wanted = |test: &&String| {
        selection.covers_area_of(test) && (filter.is_empty() || filter.iter().any(|word| test.contains(word)))
    };
    let (left_out, chosen): (Vec<_>, Vec<_>) =
        all.iter().filter(is_wanted).partition(|test| selection.leaves_out(test));
    if selection.leaves_out_slow_tests() && !left_out.is_empty() {
        eprintln!("slow tests that are left to --full: {}", left_out.len());
    }
    if chosen.is_empty() {
        return Err("no test matches".into());
    }
    let threads = env::var("RUST_TEST_THREADS").unwrap_or(THREADS.into());
    run(integration(cargo)
        .arg("--exact")
        .args(chosen)
        .env("RUST_TEST_THREADS", threads)
        .envs(selection.variables.clone()))
}

fn list_tests(cargo: &Cargo) -> Result<Vec<String>> {
    let listed = integration(cargo).args(["--list", "--format=terse"]).stderr(Stdio::inherit()).output();
    let listed = listed.map_err(|error| format!("cannot run cargo: {error}"))?;
    if !listed.status.success() {
        return Err("the tests do not build".into());
    }
    let lines = String::from_utf8_lossy(&listed.stdout);
    Ok(lines.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
}

/// A test that is renamed would otherwise change its tier in silence.
fn check_slow_list(tests: &[String]) -> Result<()> {
    let stale: Vec<_> = SLOW.iter().filter(|text| !tests.iter().any(|test| test.contains(*text))).collect();
    if stale.is_empty() {
        Ok(())
    } else {
        Err(format!("no test has {stale:?} in its name: update SLOW in xtask/src/tiers.rs"))
    }
}
