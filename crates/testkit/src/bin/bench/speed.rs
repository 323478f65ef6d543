//! rowtide beside MySQL's own programs.

use crate::measure::{measure, median};
use crate::{Bench, count_rows, report};
use std::process::Command;
use testkit::Rowtide;

const RUNS: usize = 9;

/// Runs all in turn, and reports their medians.
fn compare(what: &str, count: u64, sync: &Rowtide, baselines: &mut [(&str, Command)]) {
    let mut costs = vec![Vec::new(); 1 + baselines.len()];
    for _ in 0..RUNS {
        costs[0].push(measure(&mut sync.command()));
        baselines.iter_mut().zip(&mut costs[1..]).for_each(|((_, command), costs)| costs.push(measure(command)));
    }
    let (ours, slowest) = (median(&costs[0]), costs[0].iter().map(|cost| cost.seconds).fold(0.0, f64::max));
    report(what, count, ours, &format!("slowest run {slowest:.2} s"));
    for ((name, _), theirs) in baselines.iter().zip(costs[1..].iter().map(|costs| median(costs))) {
        report(name, count, theirs, &format!("rowtide takes {:.2} times as long", ours.seconds / theirs.seconds));
    }
}

pub fn log(bulk: &Bench) {
    for bench in [bulk, &Bench::with_workload("oltp", 100_000, 1)] {
        let workload = &bench.workload;
        let sync = bench.sync(&bench.source(), "-").with(&["--start-at", &workload.start]);
        count_rows(&sync, workload.changes);
        // It names its output after the log file, so a link leads that to the null device.
        let file = workload.start.split(':').next().unwrap_or_default();
        std::os::unix::fs::symlink("/dev/null", bench.folder.path().join(format!("null-{file}"))).expect("a link");
        let download = |prefix: &str| {
            let mut download = bench.tool("mysqlbinlog");
            download
                .args(["--read-from-remote-server", "--raw", "--result-file", prefix, file])
                .current_dir(bench.folder.path());
            download
        };
        let mut baselines = [
            ("`mysqlbinlog --raw`, to a file", download("file-")),
            ("`mysqlbinlog --raw`, to the null device", download("null-")),
        ];
        compare(&format!("Log, \"{}\"", workload.name), workload.changes, &sync, &mut baselines);
    }
}

pub fn copy(bench: &Bench) {
    let (sync, mut dump, rows) = (bench.sync(&bench.source(), "-"), bench.tool("mysqldump"), bench.workload.rows);
    count_rows(&sync, rows);
    dump.args(["--single-transaction", "bulk"]);
    compare("Copy", rows, &sync, &mut [("`mysqldump`", dump)]);
}
