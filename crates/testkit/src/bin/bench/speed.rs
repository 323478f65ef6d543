//! To JSON Lines: rowtide beside MySQL's own programs, and beside its peers.

use crate::chart::{self, Group};
use crate::measure::{Cost, measure, median};
use crate::peers::PEERS;
use crate::{Bench, count_rows, report};
use std::process::Command;

const RUNS: usize = 9;
const PEER_RUNS: usize = 3;

type Baseline = (&'static str, Command);

/// Runs all in turn, and reports their medians.
fn compare(bench: &Bench, copies: bool, mut baselines: Vec<Baseline>, with_peers: bool) -> Group {
    let workload = &bench.workload;
    let (what, count, sync) = match copies {
        true => ("Copy".to_owned(), workload.rows, bench.sync(&bench.source(), "-")),
        false => (format!("Log, \"{}\"", workload.name), workload.changes, bench.follow("-")),
    };
    count_rows(&sync, count);
    let peers: Vec<_> = PEERS.iter().filter(|peer| with_peers && (peer.copies || !copies)).collect();
    let mut ours = Vec::new();
    let mut tools = vec![Vec::new(); baselines.len()];
    let mut rivals = vec![Vec::new(); peers.len()];
    for run in 0..RUNS {
        ours.push(measure(&mut sync.command()));
        baselines.iter_mut().zip(&mut tools).for_each(|((_, command), costs)| costs.push(measure(command)));
        if run % (RUNS / PEER_RUNS) == 0 {
            peers.iter().zip(&mut rivals).for_each(|(peer, costs)| costs.push(peer.run(bench, copies)));
        }
    }
    let slowest = ours.iter().map(|cost| cost.seconds).fold(0.0, f64::max);
    let ours = median(&ours);
    report(&what, count, ours, &format!("slowest run {slowest:.2} s"));
    let beside = |name: &'static str, costs: &Vec<Cost>| {
        let theirs = median(costs);
        report(name, count, theirs, &format!("rowtide is {:.2} times as fast", theirs.seconds / ours.seconds));
        (name, count as f64 / theirs.seconds)
    };
    baselines.iter().zip(&tools).for_each(|((name, _), costs)| _ = beside(name, costs));
    let bars = peers.iter().zip(&rivals).map(|(peer, costs)| beside(peer.name, costs));
    (what, [("rowtide", count as f64 / ours.seconds)].into_iter().chain(bars).collect())
}

fn downloads(bench: &Bench) -> Vec<Baseline> {
    // It names its output after the log file, so a link leads that to the null device.
    let file = bench.workload.start.split(':').next().unwrap_or_default();
    let _ = std::os::unix::fs::symlink("/dev/null", bench.folder.join(format!("null-{file}")));
    let download = |prefix: &str| {
        let mut download = bench.server.tool("mysqlbinlog");
        download.args(["--read-from-remote-server", "--raw", "--result-file", prefix, file]).current_dir(&bench.folder);
        download
    };
    vec![
        ("`mysqlbinlog --raw`, to a file", download("file-")),
        ("`mysqlbinlog --raw`, to the null device", download("null-")),
    ]
}

pub(crate) fn copy(bulk: &Bench, with_peers: bool) -> Group {
    compare(bulk, true, vec![("`mysqldump`", bulk.dump())], with_peers)
}

fn all(bulk: &Bench, with_peers: bool) -> [Group; 3] {
    let oltp = Bench::oltp();
    [
        compare(bulk, false, downloads(bulk), with_peers),
        compare(oltp, false, downloads(oltp), with_peers),
        copy(bulk, with_peers),
    ]
}

pub(crate) fn alone(bulk: &Bench) {
    all(bulk, false);
}

pub(crate) fn with_peers(bulk: &Bench) {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.svg");
    std::fs::write(path, chart::draw(&all(bulk, true))).expect("the chart is written");
}
