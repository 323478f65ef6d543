//! `cargo xtask`: the demo, the tests, the linters, the benchmark and the soak. Each installs what it needs.

mod areas;
mod cargo;
mod needs;
mod packaging;
mod runner;
mod tiers;

use cargo::{Cargo, run, target_folder};
use needs::{CERTIFICATES, CLICKHOUSE, HBASE, KAFKA, MYSQL, NSQ, Need, OPENSEARCH, POSTGRES, RABBITMQ, VALKEY};
use provision::{Result, Tool};
use std::env;
use std::process::{Command, ExitCode};

const USAGE: &str = "usage: cargo xtask COMMAND

  demo                       sync a busy MySQL into SQLite, kill the sync once, and compare both sides
  test                       test every connector once
  test AREA [FILTER]         test one area, with only its servers
  test --full [PART [FILTER]]
                             add the slow tests, other server versions and the package installs
  test --list                list the areas and the parts
  lint                       run rustfmt's check and clippy
  bench [PART]...            measure speed and memory
  soak [--minutes N] [--seed S]
                             break things under load, and check that every target ends equal";

/// What the soak and the benchmark send through and write to.
const ENDPOINTS: [Need; 10] =
    [MYSQL, POSTGRES, KAFKA, RABBITMQ, NSQ, OPENSEARCH, HBASE, CLICKHOUSE, VALKEY, CERTIFICATES];
/// What the benchmark compares rowtide with.
const PEERS: [Tool; 4] = [Tool::Debezium, Tool::FlinkCdc, Tool::CanalFormat, Tool::Maxwell];

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => demo(),
        ["lint"] => lint(),
        ["bench", ref parts @ ..] => bench(parts),
        ["soak", ref options @ ..] => soak(options),
        ["test"] => runner::run_parts(&tiers::default_tier(), &[]),
        ["test", "--list"] => {
            println!("{}", tiers::listing());
            Ok(())
        }
        ["test", "--full"] => runner::run_parts(&tiers::full_tier(), &[]),
        ["test", "--full", part, ref filter @ ..] => {
            tiers::full_part(part).and_then(|part| runner::run_parts(&[part], filter))
        }
        ["test", area, ref filter @ ..] => tiers::area_part(area).and_then(|part| runner::run_parts(&[part], filter)),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Builds rowtide and one of the testkit's programs, and runs that.
fn run_program(cargo: &Cargo, name: &str, flags: &[&str], arguments: &[&str]) -> Result<()> {
    let mut build = cargo.command(&["build", "--locked", "--package", "rowtide", "--package", "testkit"]);
    run(build.args(["--bin", "rowtide", "--bin", name]).args(flags))?;
    let profile = if flags.contains(&"--release") { "release" } else { "debug" };
    run(Command::new(target_folder().join(profile).join(name)).args(arguments))
}

/// It leaves out the clients of Kafka and RabbitMQ, which take minutes to build.
fn demo() -> Result<()> {
    needs::install(&[Need::AnySqlServer])?;
    run_program(&Cargo::plain(), "demo", &["--no-default-features"], &[])
}

fn bench(parts: &[&str]) -> Result<()> {
    let cargo = Cargo::prepare(
        &[&ENDPOINTS[..], &[needs::SCHEMA_REGISTRY, Need::Tool(Tool::MyDumper)], &PEERS.map(Need::Tool)].concat(),
    )?;
    run_program(&cargo, "bench", &["--release"], parts)
}

fn soak(options: &[&str]) -> Result<()> {
    run_program(&Cargo::prepare(&ENDPOINTS)?, "soak", &["--release"], options)
}

fn lint() -> Result<()> {
    let cargo = Cargo::prepare(&[])?;
    let clippy =
        |targets: &[&str]| run(cargo.command(&["clippy", "--locked"]).args(targets).args(["--", "-D", "warnings"]));
    run(&mut cargo.command(&["fmt", "--all", "--check"]))?;
    run(&mut cargo.command(&["fmt", "--manifest-path", "fuzz/Cargo.toml", "--check"]))?;
    clippy(&["--workspace", "--all-targets"])?;
    // `--all-targets` leaves out a target that has `test = false`.
    clippy(&["--workspace", "--test", runner::TARGET])?;
    let target_folder = format!("--target-dir={}", target_folder().display());
    clippy(&["--manifest-path", "fuzz/Cargo.toml", &target_folder, "--all-targets"])
}
