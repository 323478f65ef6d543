//! Ten times the rows, and ten times the tables.

use crate::measure::{Cost, measure, measure_logged, median};
use crate::{Bench, report};
use testkit::Rowtide;

const RUNS: usize = 3;
const ROWS_PER_TABLE: u64 = 100;

/// Each run is checked by the count in its last log line.
fn checked(sync: impl Fn() -> Rowtide, count: u64) -> Cost {
    let run = |_| {
        let (cost, log) = measure_logged(&mut sync().command());
        assert!(log.replace(',', "").contains(&format!("done: {count} changes")), "{log}");
        cost
    };
    median(&(0..RUNS).map(run).collect::<Vec<_>>())
}

fn report_pair(what: &str, [(few, small), (many, large)]: [(u64, Cost); 2]) {
    report(&format!("{what}: {few} rows"), few, small, "");
    report(
        &format!("{what}: {many} rows"),
        many,
        large,
        &format!("{:.1} times as long", large.seconds / small.seconds),
    );
}

pub(crate) fn rows(bulk: &Bench) {
    let both = [bulk, &Bench::with_workload("tenfold", 10_000_000, 100)];
    report_pair(
        "Log",
        both.map(|bench| (bench.workload.changes, checked(|| bench.follow("-"), bench.workload.changes))),
    );
    report_pair(
        "Copy",
        both.map(|bench| (bench.workload.rows, checked(|| bench.sync(&bench.source(), "-"), bench.workload.rows))),
    );
}

pub(crate) fn tables(bench: &Bench) {
    let costs = [500, 5000].map(|count: u64| {
        let source = bench.server.extra_database();
let rows = count * ROWS_PER_TABLE;
        let mut client = source.client();
let names = (0..count).map(|number| format!("t{number}"));
        for name in names.clone() {
            client.run(format!("CREATE TABLE {name} LIKE bulk.orders; INSERT INTO {name} SELECT * FROM bulk.orders LIMIT {ROWS_PER_TABLE}"));
        }
        let start = bench.server.log_end();
let lines = bench.sync(&source, "-");
        names.for_each(|name| client.run(format!("UPDATE {name} SET quantity = quantity + 1")));
        let to_sqlite = measure(&mut bench.sync(&source, &format!("sqlite:{}.db", source.name)).command());
        [checked(|| lines.clone(), rows), checked(|| lines.with(&["--start-at", &start]), rows), to_sqlite].map(|cost| (rows, cost))
    });
    for (place, what) in ["Copy", "Log", "Copy to SQLite"].iter().enumerate() {
        report_pair(&format!("{what}, tables of {ROWS_PER_TABLE} rows"), costs.map(|costs| costs[place]));
    }
}
