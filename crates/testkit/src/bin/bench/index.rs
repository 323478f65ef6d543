//! What the key index costs: for tables that cascades can reach, and for those without a key.

use crate::measure::{Cost, measure_logged, median};
use crate::{Bench, SERVER_OPTIONS, report};
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use testkit::{Database, Product, Rowtide, SqlServer, Target, wait_until};

const RUNS: usize = 5;
const CHILDREN: u64 = 10_000_000;

fn megabytes(folder: &Path) -> f64 {
    let files = std::fs::read_dir(folder.join("index")).into_iter().flatten();
    files.map(|file| file.and_then(|file| file.metadata()).expect("a file").len()).sum::<u64>() as f64 / 1e6
}

fn sync(bench: &Bench, source: &Database<'_>, to: &str, state: &str) -> Rowtide {
    bench.rowtide().between(&(source.url() + "?ssl-mode=DISABLED"), to).with(&["--state", state])
}

fn timed(sync: &Rowtide, changes: u64) -> Cost {
    let (cost, log) = measure_logged(&mut sync.with(&["--once"]).command());
    assert!(log.replace(',', "").contains(&format!("done: {changes} changes")) && !log.contains(" again"), "{log}");
    cost
}

/// The workload "bulk" on the same table in three forms. Each run goes on from a state that has seen it empty.
pub(crate) fn rates(bench: &Bench) {
    let child = "CREATE TABLE customers (id INT PRIMARY KEY);
        ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE";
    // Without a key, an update is a delete and an insert.
    let forms = [
        ("plain", "DO 0", 2_000_000),
        ("child", child, 2_000_000),
        ("no key", "ALTER TABLE orders DROP PRIMARY KEY, ADD KEY (id)", 2_800_000),
    ];
    for (form, change, messages) in forms {
        let server = SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS);
        let source = server.database();
        source.run(format!("{} {change}", include_str!("workload.sql")));
        sync(bench, &source, "-", form).once();
        source.run("SET foreign_key_checks = 0; CALL fill(1000000, 100); CALL churn(1000000, 100)");
        let from_empty = |run| {
            let state = format!("{form} {run}");
            assert!(
                Command::new("cp")
                    .current_dir(&bench.folder)
                    .args(["-R", form, &state])
                    .status()
                    .expect("cp")
                    .success()
            );
            timed(&sync(bench, &source, "-", &state), messages)
        };
        report(&format!("Log, {form}"), 2_000_000, median(&Vec::from_iter((0..RUNS).map(from_empty))), "");
        let copy = |run| timed(&sync(bench, &source, "-", &format!("{form} copy {run}")), 800_000);
        let cost = median(&Vec::from_iter((0..RUNS).map(copy)));
        report(
            &format!("Copy, {form}"),
            800_000,
            cost,
            &format!("index {:.0} MB", megabytes(&bench.folder.join(format!("{form} copy 0")))),
        );
    }
}

/// Each parent has `each` children, whose keys lie far apart.
fn add_children(source: &Database<'_>, table: &str, parent: &str, parents: u64, each: u64) {
    source.run(format!(
        "SET sql_log_bin = 0, foreign_key_checks = 0, cte_max_recursion_depth = {0};
         CREATE TABLE {table} (id BIGINT PRIMARY KEY, up BIGINT, v INT);
         INSERT INTO {table} WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {0}) SELECT i, i % {parents}, 0 FROM n",
        parents * each
    ));
    if !parent.is_empty() {
        source.run(format!("SET foreign_key_checks = 0; ALTER TABLE {table} ADD FOREIGN KEY (up) REFERENCES {parent} (id) ON DELETE CASCADE"));
    }
}

pub(crate) fn children(bench: &Bench) {
    let server = SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS);
    let source = server.database();
    for (table, parent, parents, each) in
        [("region", "", 2000, 1), ("site", "region", 2000, 6), ("rack", "site", 12_000, 4), ("unit", "rack", 48_000, 5)]
    {
        add_children(&source, table, parent, parents, each);
    }
    let target = Target::Sqlite(bench.folder.join("regions.db"));
    let regions = sync(bench, &source, &target.url(), "regions");
    regions.once();
    let running = regions.spawn();
    running.await_log("following");
    let delay = |region: u64| {
        let started = Instant::now();
        source.run(format!("DELETE FROM region WHERE id = {region}"));
        let rows = |table, count: u64| {
            (0..count).map(move |number| format!("SELECT id FROM {table} WHERE id = {}", number * 2000 + region))
        };
        let left = Vec::from_iter(rows("site", 6).chain(rows("rack", 24)).chain(rows("unit", 120))).join(" UNION ALL ");
        wait_until("they are gone", || target.number(&format!("SELECT COUNT(*) FROM ({left})")) == Ok(0));
        started.elapsed().as_secs_f64() * 1000.0
    };
    let longest = (0..20).map(delay).fold(0.0, f64::max);
    println!(
        "| A delete that takes 150 of 300,000 rows, until SQLite shows it | | | | {:.0} | longest of 20: {longest:.0} ms |",
        running.peak_mb()
    );
    running.stop();

    let source = server.extra_database();
    add_children(&source, "parent", "", 1, CHILDREN / 100);
    add_children(&source, "child", "parent", CHILDREN / 100, 100);
    let rows = CHILDREN + CHILDREN / 100;
    report(
        "Copy of 10,000,000 children, with no index",
        rows,
        timed(&sync(bench, &source, "-", "plain children").with(&["--ignore-cascades"]), rows),
        "",
    );
    let children = sync(bench, &source, "-", "children");
    let cost = timed(&children, rows);
    report(
        "The same, with the index",
        rows,
        cost,
        &format!("index {:.0} MB", megabytes(&bench.folder.join("children"))),
    );
    source.run("DELETE FROM parent WHERE id < 10000");
    report("A delete that takes 1,000,000 of them", 1_010_000, timed(&children, 1_010_000), "");
}
