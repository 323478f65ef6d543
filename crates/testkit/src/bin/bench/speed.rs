//! rowtide beside MySQL's own programs.

use crate::measure::{Cost, measure, median};
use crate::{Bench, count_rows, report};

const RUNS: usize = 9;

/// Runs both in turn, and reports their medians.
fn compare(what: &str, count: u64, mut ours: impl FnMut() -> Cost, baseline: &str, mut theirs: impl FnMut() -> Cost) {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| (ours(), theirs())).unzip();
    let (slowest, ours, theirs) =
        (ours.iter().map(|cost| cost.seconds).fold(0.0, f64::max), median(&ours), median(&theirs));
    report(
        what,
        count,
        ours,
        &format!("{:.2} times the line below; slowest run {slowest:.2} s", ours.seconds / theirs.seconds),
    );
    report(baseline, count, theirs, "");
}

pub fn log(bulk: &Bench) {
    for bench in [bulk, &Bench::with_workload("oltp", 100_000, 1)] {
        let workload = &bench.workload;
        let sync = bench.sync(&bench.source(), "-").with(&["--start-at", &workload.start]);
        count_rows(&sync, workload.changes);
        // The download goes to the null device too, by way of a link.
        let file = workload.start.split(':').next().unwrap_or_default();
        std::os::unix::fs::symlink("/dev/null", bench.folder.path().join(file)).expect("a link");
        let mut download = bench.tool("mysqlbinlog");
        download.args(["--read-from-remote-server", "--raw", file]).current_dir(bench.folder.path());
        let what = format!("Log, \"{}\"", workload.name);
        compare(
            &what,
            workload.changes,
            || measure(&mut sync.command()),
            "`mysqlbinlog --raw`",
            || measure(&mut download),
        );
    }
}

pub fn copy(bench: &Bench) {
    let (sync, mut dump, rows) = (bench.sync(&bench.source(), "-"), bench.tool("mysqldump"), bench.workload.rows);
    count_rows(&sync, rows);
    dump.args(["--single-transaction", "bulk"]);
    compare("Copy", rows, || measure(&mut sync.command()), "`mysqldump`", || measure(&mut dump));
}
