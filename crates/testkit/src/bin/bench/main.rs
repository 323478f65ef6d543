//! `cargo xtask bench [PART]...`. `docs/performance.md` has the method and the figures.

mod chart;
mod clickhouse;
mod clients;
mod index;
mod many;
mod measure;
mod memory;
mod mysql;
mod peers;
mod postgres;
mod queues;
mod redis;
mod scale;
mod shapes;
mod speed;
mod stores;
mod views;

use measure::Cost;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use testkit::{Database, Product, Rowtide, SqlServer};

type Part = fn(&Bench);

/// Those from `distant` on add to the log of "bulk", so they come last.
const PARTS: [(&str, Part); 27] = [
    ("lines", speed::alone),
    ("copy", |bulk| drop(speed::copy(bulk, true))),
    ("peers", speed::with_peers),
    ("mysql", mysql::rates),
    ("shapes", shapes::to_lines),
    ("loader", shapes::into_mysql),
    ("many", many::tables),
    ("many-search", many::into_search),
    ("search", stores::search),
    ("hbase", stores::hbase),
    ("clickhouse", clickhouse::rates),
    ("redis", redis::rates),
    ("whole", mysql::whole_transactions),
    ("avro", queues::avro),
    ("brokers", queues::brokers),
    ("kafka", queues::kafka),
    ("queues", queues::nsq_and_rabbitmq),
    ("rows", scale::rows),
    ("index", index::rates),
    ("children", index::children),
    ("shards", views::shards),
    ("filters", views::filters),
    ("documents", views::documents),
    ("distant", queues::distant),
    ("latency", mysql::latency_and_idling),
    ("tables", scale::tables),
    ("memory", memory::run),
];
/// These repeat some of `peers` or `brokers`, and run only when they are asked for.
const SHORTCUTS: [&str; 4] = ["lines", "copy", "kafka", "queues"];
/// This part has servers of its own.
const POSTGRES: &str = "postgres";
const SERVER_OPTIONS: [&str; 3] =
    ["--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=1G", "--max-allowed-packet=1G"];

/// A database that has run the workload, and the stretch of the log that holds it.
struct Workload {
    name: &'static str,
    start: String,
    end: String,
    changes: u64,
    rows: u64,
}

struct Bench {
    server: SqlServer,
    /// Within the server's, which goes when the server does.
    folder: PathBuf,
    workload: Workload,
}

impl Bench {
    /// Each workload has a server of its own, so that its log ends with it.
    fn with_workload(name: &'static str, rows: u64, per_transaction: u64) -> Self {
        eprintln!("loading \"{name}\"");
        let server = SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS);
        server
            .client()
            .run(format!("CREATE DATABASE {name}; USE {name}; {} FLUSH BINARY LOGS", include_str!("workload.sql")));
        let start = server.log_end();
        server
            .database_named(name)
            .run(format!("CALL fill({rows}, {per_transaction}); CALL churn({rows}, {per_transaction})"));
        let workload = Workload { name, start, end: server.log_end(), changes: rows * 2, rows: rows * 8 / 10 };
        let folder = server.data().with_file_name("runs");
        std::fs::create_dir(&folder).expect("a folder");
        Self { server, folder, workload }
    }

    fn oltp() -> &'static Self {
        static OLTP: LazyLock<Bench> = LazyLock::new(|| Bench::with_workload("oltp", 100_000, 1));
        &OLTP
    }

    fn source(&self) -> Database<'_> {
        self.server.database_named(self.workload.name)
    }

    fn rowtide(&self) -> Rowtide {
        rowtide_in(&self.folder)
    }

    /// A run with `--once` and no TLS.
    fn sync(&self, source: &Database<'_>, to: &str) -> Rowtide {
        let state = format!("state-{}", fastrand::u64(..));
        let sync = self.rowtide().between(&(source.url() + "?ssl-mode=DISABLED"), to).with(&["--once"]);
        if to == "-" { sync } else { sync.with(&["--state", &state]) }
    }

    /// The same for the workload's log.
    fn follow(&self, to: &str) -> Rowtide {
        self.sync(&self.source(), to).with(&["--start-at", &self.workload.start])
    }

    fn dump(&self) -> Command {
        let mut dump = self.server.tool("mysqldump");
        dump.args(["--single-transaction", self.workload.name]);
        dump
    }
}

fn rowtide_in(folder: &Path) -> Rowtide {
    Rowtide::new(std::env::current_exe().expect("our own path").with_file_name("rowtide"), folder)
}

/// Checks, in a run that is not timed, that this many rows come out.
fn count_rows(sync: &Rowtide, expected: u64) {
    let running = sync.spawn_into(Stdio::piped());
    let lines = BufReader::with_capacity(1 << 20, running.take_output()).lines().map_while(Result::ok);
    assert_eq!(lines.filter(|line| line.ends_with("}}") && line.contains(r#""key":{"id":"#)).count() as u64, expected);
    running.wait().ok();
}

/// The seconds that four threads take to send all of `work`.
fn in_parallel<T: Sync>(work: &[T], client: impl Fn(&mut dyn Iterator<Item = &T>) + Sync) -> Cost {
    let waiting = std::sync::Mutex::new(work.iter());
    let take_turns = || client(&mut std::iter::from_fn(|| waiting.lock().ok()?.next()));
    measure::time(|| std::thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(take_turns)))))
}

/// Reports the medians of a snapshot, and of a plain client that has the same rows ready.
fn report_beside_plain(bench: &Bench, store: &str, runs: Vec<(Cost, Cost)>) {
    let (ours, plain): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let [ours, plain] = [ours, plain].map(|costs| measure::median(&costs));
    let share = format!("{:.0}% of the plain client's rate", 100.0 * plain.seconds / ours.seconds);
    report(&format!("Copy to {store}"), bench.workload.rows, ours, &share);
    report("The same rows, ready-made, from a plain client", bench.workload.rows, plain, "");
}

fn report(what: &str, count: u64, cost: Cost, remark: &str) {
    let Cost { seconds, cpu_seconds, peak_mb } = cost;
    let line = format!(
        "| {what} | {seconds:.2} | {:.0} | {cpu_seconds:.2} | {peak_mb:.0} | {remark} |",
        count as f64 / seconds
    );
    println!("{}", line.replace("NaN", ""));
}

fn main() {
    let asked: Vec<_> = std::env::args().skip(1).collect();
    let names = Vec::from_iter(PARTS.iter().map(|(name, _)| *name).chain([POSTGRES]));
    if let Some(unknown) = asked.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("error: there is no part {unknown}; there are {}", names.join(", "));
        std::process::exit(2);
    }
    let is_wanted =
        |name: &str| asked.is_empty() && !SHORTCUTS.contains(&name) || asked.iter().any(|asked| asked == name);
    println!("| Run | Seconds | Rows/s | CPU seconds | Peak MB | |\n|---|--:|--:|--:|--:|---|");
    if is_wanted(POSTGRES) {
        postgres::rates();
    }
    let bulk = std::cell::LazyCell::new(|| Bench::with_workload("bulk", 1_000_000, 100));
    PARTS.iter().filter(|(name, _)| is_wanted(name)).for_each(|(_, part)| part(&bulk));
}
