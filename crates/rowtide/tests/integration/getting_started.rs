//! Follows `docs/getting-started.md` as a reader would, and the guides that go on from it.
//!
//! Each `sh` block is run, and must print the `text` block that follows it, or nothing if there is none. A sync without
//! `--once` is left running. A `text` block with no command of its own is what that sync prints on Ctrl-C.

use crate::support::{Scene, mysql_product};
use std::path::{Path, PathBuf};
use testkit::{Rowtide, Running, SqlServer, Tool, eventually};

const PAGE: &str = include_str!("../../../../docs/getting-started.md");
/// The steps before this one install rowtide and start a server, which the tests do in their own way.
const FIRST_STEP: &str = "\n## 3. ";
const PORT_ON_PAGE: &str = "3307";
const VERSION_DIGITS: usize = 19;

struct Step {
    /// `None` stands for Ctrl-C.
    command: Option<String>,
    output: String,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for block in page.split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        match (language, steps.last_mut()) {
            ("sh", _) => steps.push(Step { command: Some(body.into()), output: String::new() }),
            ("text", Some(last)) if last.output.is_empty() => last.output = body.into(),
            ("text", _) => steps.push(Step { command: None, output: body.into() }),
            _ => panic!("a {language:?} block is neither a command nor its output"),
        }
    }
    steps
}

fn is_date(word: &str) -> bool {
    word.parse::<jiff::civil::Date>().is_ok()
}

/// The line with `*` for what differs from run to run: times, offsets, versions and the process.
fn masked(line: &str) -> String {
    let line = line.split_once(" as process ").map_or(line.into(), |(before, _)| format!("{before} as process *"));
    let words: Vec<_> = line.split(' ').collect();
    let varies = |place: usize, word: &str| {
        let is_time = is_date(word) || place > 0 && is_date(words[place - 1]);
        let is_duration = words.get(place + 1).is_some_and(|unit| ["s", "s:"].contains(unit));
        let is_version = word.len() == VERSION_DIGITS && word.parse::<i64>().is_ok();
        is_time || is_duration || is_version || word.starts_with("binlog.")
    };
    let words = words.iter().enumerate().map(|(place, word)| if varies(place, word) { "*" } else { word });
    words.collect::<Vec<_>>().join(" ")
}

/// The page shows a terminal. Elsewhere, log lines begin with the time, and the line of rate and lag is logged too.
fn comparable(output: &str) -> Vec<String> {
    let lines = output.lines().map(masked).filter(|line| !line.contains(" changes written, "));
    lines.map(|line| line.strip_prefix("* * ").unwrap_or(&line).to_owned()).collect()
}

fn compare(printed: &str, shown: &str) -> Result<(), String> {
    match comparable(printed) == comparable(shown) {
        true => Ok(()),
        false => Err(format!("the page shows\n{shown}\nbut this was printed:\n{printed}")),
    }
}

/// A shell in the scene's folder that finds `rowtide` and `mysql`, and none of the user's own settings.
fn terminal(scene: &Scene, server: &SqlServer, more: Option<PathBuf>) -> Rowtide {
    let programs = [PathBuf::from(env!("CARGO_BIN_EXE_rowtide")), server.installation.program("mysql")];
    let folders = programs.iter().chain(&more).filter_map(|program| program.parent().and_then(Path::to_str));
    let usual_path = std::env::var("PATH").unwrap();
    let path = folders.chain([usual_path.as_str()]).collect::<Vec<_>>().join(":");
    let folder = scene.path("");
    Rowtide::new("sh", &folder).with_variable("PATH", &path).with_variable("HOME", folder.to_str().unwrap())
}

/// True if it has stopped a sync. The page may call one `more` program.
fn follow(page: &str, more: Option<PathBuf>) -> bool {
    // The page's databases and account have fixed names, so they get a server of their own.
    let server = SqlServer::start(mysql_product(), &[]);
    let scene = Scene::new();
    let terminal = terminal(&scene, &server, more);
    // Both streams go to the log, in their order, as on a terminal.
    let enter = |command: &str| terminal.verb(&["-ec", &format!("exec >&2\n{command}")]).spawn();
    let page = page.replace(PORT_ON_PAGE, &server.port.to_string());

    let mut sync: Option<(Running, String)> = None;
    let mut was_stopped = false;
    for Step { command, output } in steps(&page) {
        match command {
            Some(command) if command.starts_with("rowtide sync") && !command.contains("--once") => {
                let running = enter(&format!("exec {command}"));
                eventually(|| compare(&running.log_while_alive(), &output));
                sync = Some((running, output));
            }
            // A reader is slower than the sync. We are not, so we look again until it has caught up.
            Some(command) if sync.is_some() && !output.is_empty() => {
                let finished = eventually(|| {
                    let finished = enter(&command).wait();
                    compare(&finished.log, &output).map(|()| finished)
                });
                finished.ok();
            }
            Some(command) => {
                compare(&enter(&command).wait().ok().log, &output).unwrap_or_else(|why| panic!("{command}\n{why}"));
            }
            None => {
                let (running, earlier) = sync.take().expect("a sync to stop");
                compare(&running.stop().log, &(earlier + &output)).unwrap_or_else(|why| panic!("{why}"));
                was_stopped = true;
            }
        }
    }
    was_stopped
}

#[test]
fn every_command_prints_what_the_page_shows() {
    assert!(follow(PAGE.split_once(FIRST_STEP).unwrap().1, None), "the page no longer starts and stops a sync");
}

#[test]
fn so_does_every_command_of_the_guides() {
    let guides = [
        include_str!("../../../../docs/merging.md"),
        include_str!("../../../../docs/filters.md"),
        include_str!("../../../../docs/documents.md"),
        include_str!("../../../../docs/transactions.md"),
    ];
    follow(&guides.map(try_it).concat(), None);
}

fn try_it(guide: &str) -> &str {
    guide.split("\n## ").find(|section| section.starts_with("Try it")).unwrap()
}

#[test]
fn clickhouse() {
    let page = try_it(include_str!("../../../../docs/clickhouse.md"));
    follow(&page.replace("8123", &crate::support::CLICKHOUSE.port.to_string()), None);
}

#[test]
fn redis() {
    let server = testkit::Redis::start(Tool::Redis, &[]);
    let page = try_it(include_str!("../../../../docs/redis.md")).replace("6379", &server.port.to_string());
    follow(&page, Some(Tool::Redis.install().unwrap().join("bin/redis-cli")));
}

#[test]
fn avro() {
    let (_, _calm) = crate::queues::new_queue(&crate::support::KAFKA);
    let page =
        try_it(include_str!("../../../../docs/avro.md")).replace("9092", &crate::support::KAFKA.port.to_string());
    let page = page.replace("http://127.0.0.1:8081", &crate::avro::REGISTRY.url());
    follow(&page, Some(Tool::ConfluentClient.install().unwrap().join("bin/python")));
}
