//! `cargo xtask demo | test [--full] | bench | soak`

mod packaging;

use provision::{BROWSERS, Product, Result, Tool, on_path};
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const USAGE: &str = "usage: cargo xtask COMMAND

  demo                    sync a busy MySQL into SQLite, kill the sync once, and compare both sides
  test [--full] [FILTER]  run the tests; --full adds other servers and settings, and the package installs
  bench [PART]...         measure speed and memory
  soak [--minutes N] [--seed S]
                          break things under load, and check that every target ends equal";

/// The other servers and settings of `--full`: MySQL's series, and whether GTIDs and full row metadata are on.
const OTHER_SERVERS: [(&str, bool); 3] = [("8.4", true), ("8.0", false), ("9.6", true)];

/// The other search servers of `--full`. The first also runs the cases.
const OTHER_SEARCH: [Tool; 4] = [
    Tool::Elasticsearch("8.19.21"),
    Tool::Elasticsearch("7.17.29"),
    Tool::Elasticsearch("9.1.0"),
    Tool::OpenSearch("2.19.1"),
];

const ENDPOINTS: [Tool; 5] = [Tool::Kafka, Tool::RabbitMq, Tool::Nsq, Tool::OpenSearch("3.5.0"), Tool::HBase];
const PEERS: [Tool; 4] = [Tool::Debezium, Tool::FlinkCdc, Tool::CanalFormat, Tool::Maxwell];
/// Kafka's client needs the first two to build.
const PROGRAMS: [&str; 4] = ["make", "pkg-config", "openssl", "setsid"];

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo"] => demo(),
        ["bench", ref parts @ ..] => bench(parts),
        ["soak", ref options @ ..] => soak(options),
        ["test", "--full", ref filter @ ..] => test(true, filter),
        ["test", ref filter @ ..] => test(false, filter),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn target_folder() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or_else(|| root().join("target"), PathBuf::from)
}

fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(arguments).current_dir(root());
    // Build scripts watch these, so passing ours on would rebuild their crates at each change of caller.
    for (name, _) in env::vars_os().filter(|(name, _)| {
        name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    }) {
        command.env_remove(name);
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    if status.success() { Ok(()) } else { Err(format!("{:?} failed ({status})", command.get_program())) }
}

fn lacks(things: &[String]) -> String {
    format!("this machine lacks\n  {}", things.join("\n  "))
}

/// Names all that the machine lacks, or else installs the servers.
fn prepare(products: &[Product], tools: &[Tool], programs: &[&str]) -> Result<()> {
    let mut missing: Vec<_> = products
        .iter()
        .map(Product::check)
        .chain(tools.iter().map(|tool| tool.check()))
        .filter_map(Result::err)
        .collect();
    missing.extend(
        programs.iter().filter(|program| on_path(program).is_none()).map(|program| format!("{program}: install it")),
    );
    if env::var_os("CC").is_none() && on_path("cc").is_none() {
        missing.push("a C compiler: install gcc or clang".into());
    }
    if tools.contains(&Tool::Kafka)
        && !Command::new("pkg-config")
            .args(["--exists", "openssl", "zlib"])
            .status()
            .is_ok_and(|status| status.success())
    {
        missing.push("the headers of OpenSSL and zlib: install libssl-dev and zlib1g-dev, or their like".into());
    }
    if !missing.is_empty() {
        return Err(lacks(&missing));
    }
    products.iter().try_for_each(|product| product.install().map(drop))?;
    tools.iter().try_for_each(|tool| tool.install().map(drop))
}

/// Builds rowtide and one of the testkit's programs, and runs that.
fn run_program(name: &str, flags: &[&str], arguments: &[&str]) -> Result<()> {
    run(cargo(&[
        "build",
        "--locked",
        "--package",
        "rowtide",
        "--package",
        "testkit",
        "--bin",
        "rowtide",
        "--bin",
        name,
    ])
    .args(flags))?;
    run(Command::new(target_folder().join(if flags.contains(&"--release") { "release" } else { "debug" }).join(name))
        .args(arguments))
}

/// It leaves out the clients of Kafka and RabbitMQ, which take minutes to build.
fn demo() -> Result<()> {
    prepare(&[Product::any().map_err(|lack| lacks(&[lack]))?], &[], &[])?;
    run_program("demo", &["--no-default-features"], &[])
}

fn bench(parts: &[&str]) -> Result<()> {
    prepare(&[Product::mysql("8.4")], &[&ENDPOINTS[..], &PEERS].concat(), &PROGRAMS)?;
    run_program("bench", &["--release"], parts)
}

fn soak(options: &[&str]) -> Result<()> {
    prepare(&[Product::mysql("8.4")], &ENDPOINTS, &PROGRAMS)?;
    run_program("soak", &["--release"], options)
}

fn test(full: bool, filter: &[&str]) -> Result<()> {
    let others = OTHER_SERVERS.iter().filter(|_| full);
    let products: Vec<_> = [Product::mysql("8.4"), Product::MariaDb]
        .into_iter()
        .chain(others.clone().map(|(series, _)| Product::mysql(series)))
        .collect();
    let more_tools = OTHER_SEARCH.into_iter().chain([Tool::Debezium, Tool::FlinkFormats]).filter(|_| full);
    let tools: Vec<_> = ENDPOINTS.into_iter().chain([Tool::Canal]).chain(more_tools).collect();
    let browser = BROWSERS.into_iter().find(|name| on_path(name).is_some()).unwrap_or(BROWSERS[0]);
    prepare(&products, &tools, &[&PROGRAMS[..], &[browser], if full { &["git", "tar"] } else { &[] }].concat())?;
    // Most of a test's time is spent waiting for servers and for the clock.
    let threads = env::var("RUST_TEST_THREADS").unwrap_or("8".into());
    let suite = |selection: &[&str], skipped: &[&str]| {
        let mut command = cargo(&["test", "--locked", "--workspace", "--no-fail-fast"]);
        command.args(selection).arg("--").args(filter).env("RUST_TEST_THREADS", &threads);
        command.args(skipped.iter().flat_map(|name| ["--skip", name]));
        command
    };
    // A stage that fails keeps no other from running.
    let mut outcomes = vec![run(&mut suite(&[], if full { &[] } else { &["long::"] }))];
    for (series, tuned) in others {
        eprintln!("MySQL {series}, with GTIDs and full row metadata {}", if *tuned { "on" } else { "off" });
        // These do not care which server the changes came from.
        let skipped =
            ["long::", "queue", "canal::", "search::", "hbase::", "soak::", "verify::", "every_order", "browser"];
        let mut stage = suite(&["--test", "integration"], &skipped);
        outcomes.push(run(stage.env("ROWTIDE_TEST_MYSQL", series).envs(tuned.then_some(("ROWTIDE_TEST_TUNED", "1")))));
    }
    for (place, tool) in OTHER_SEARCH.iter().enumerate().filter(|_| full && filter.is_empty()) {
        eprintln!("{}", tool.name());
        let skipped: &[&str] = if place == 0 { &[] } else { &["long::", "every_order", "restart"] };
        let mut stage = suite(&["--test", "integration"], skipped);
        outcomes.push(run(stage.arg("search::").env("ROWTIDE_TEST_SEARCH", tool.name())));
    }
    outcomes.extend((full && filter.is_empty()).then(packaging::check));
    outcomes.into_iter().collect()
}
