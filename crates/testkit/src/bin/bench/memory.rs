//! Peak memory where it is most likely to grow. These write to the log, so they come last.

use crate::measure::{measure, measure_with};
use crate::{Bench, count_rows, report};
use std::process::Stdio;
use std::time::Duration;
use testkit::{Rowtide, Target};

const STALL: Duration = Duration::from_secs(5);
const LARGE_ROW_MB: u64 = 100;

/// Nobody reads its output for a while.
fn stalled(what: &str, count: u64, sync: &Rowtide) {
    let (cost, _) = measure_with(sync.command().stdout(Stdio::piped()), |child| {
        std::thread::sleep(STALL);
        std::io::copy(child.stdout.as_mut().expect("a pipe"), &mut std::io::sink()).expect("its output");
    });
    report(what, count, cost, &format!("stalled for {} s", STALL.as_secs()));
}

pub(crate) fn run(bench: &Bench) {
    let source = bench.source();
    let workload = &bench.workload;
    stalled("Copy, to a stalled pipe", workload.rows, &bench.sync(&source, "-"));
    stalled("Log, to a stalled pipe", workload.changes, &bench.follow("-"));

    let huge = bench.server.extra_database();
    huge.run(include_str!("workload.sql"));
    let sync = bench.sync(&huge, "-").with(&["--start-at", &bench.server.log_end()]);
    huge.run("BEGIN; CALL fill(2000000, 500); COMMIT");
    count_rows(&sync, 2_000_000);
    report("Log, one transaction of 2 million rows", 2_000_000, measure(&mut sync.command()), "");
    huge.run(format!("DROP DATABASE {}", huge.name));

    let large = bench.server.extra_database();
    large.run("CREATE TABLE t (id INT PRIMARY KEY, n INT, b LONGBLOB)");
    (1..=4).for_each(|id| {
        large.run(format!("INSERT INTO t VALUES ({id}, 0, REPEAT(RANDOM_BYTES(1000), {LARGE_ROW_MB}000))"))
    });
    let targets = [
        ("JSON Lines", "-".to_owned()),
        ("SQLite", "sqlite:large.db".to_owned()),
        ("MySQL", Target::MySql(bench.server.extra_database()).url()),
    ];
    let syncs = targets.map(|(name, to)| {
        (name, if to == "-" { bench.sync(&large, "-").with(&["--state", "large"]) } else { bench.sync(&large, &to) })
    });
    for (step, writes) in [("copied", "DO 0"), ("updated", "UPDATE t SET n = 1")] {
        large.run(writes);
        for (name, sync) in &syncs {
            report(&format!("4 rows of {LARGE_ROW_MB} MB, {step}, to {name}"), 4, measure(&mut sync.command()), "");
        }
    }
}
