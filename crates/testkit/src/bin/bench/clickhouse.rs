//! Into ClickHouse.

use crate::measure::{measure, median};
use crate::{Bench, in_parallel, report, report_beside_plain};
use testkit::{ClickHouse, Rowtide};

const RUNS: usize = 5;
/// About 4 MB.
const ROWS_IN_A_BODY: usize = 16_000;

pub(crate) fn rates(bench: &Bench) {
    let server = ClickHouse::start();
    let fill = |sync: Rowtide| {
        server.query("DROP DATABASE IF EXISTS bench SYNC");
        let cost = measure(&mut sync.command());
        assert_eq!(server.query("SELECT count() FROM bench.orders"), bench.workload.rows.to_string());
        cost
    };
    let copy = || fill(bench.sync(&bench.source(), &server.url("bench")));
    copy();
    let hidden =
        server.query("SELECT name FROM system.tables WHERE database = 'bench' AND name LIKE '_rowtide_orders%'");
    let lines = server.query(&format!("SELECT * FROM bench.{hidden}"));
    let body = |lines: &[&str]| {
        format!("INSERT INTO plain.orders SETTINGS async_insert = 0 FORMAT TSV\n{}\n", lines.join("\n"))
    };
    let bodies = Vec::from_iter(Vec::from_iter(lines.lines()).chunks(ROWS_IN_A_BODY).map(body));
    server.query("CREATE DATABASE plain");
    server.query(&format!("CREATE TABLE plain.orders AS bench.{hidden}"));
    let post = || {
        server.query("DROP DATABASE bench SYNC");
        let cost = in_parallel(&bodies, |bodies| bodies.for_each(|body| drop(server.query(body))));
        server.query("TRUNCATE TABLE plain.orders SYNC");
        cost
    };
    report_beside_plain(bench, "ClickHouse", (0..RUNS).map(|_| (copy(), post())).collect());
    let alone = Vec::from_iter((0..RUNS).map(|_| measure(&mut bench.sync(&bench.source(), "-").command())));
    report("Copy to the null device", bench.workload.rows, median(&alone), "");
    let logs = Vec::from_iter((0..3).map(|_| fill(bench.follow(&server.url("bench")))));
    report("Log to ClickHouse, \"bulk\"", bench.workload.changes, median(&logs), "");
    let most = server.query("SELECT count() FROM system.parts WHERE database = 'bench' AND active");
    println!("| Parts that are left after it | | | | | {most} |");
}
