//! Thousands of small tables into each kind of server.

use crate::measure::{Cost, cpu_seconds, measure};
use crate::{Bench, SERVER_OPTIONS, report};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use testkit::{Database, PgServer, Product, Search, SqlServer, Target, Tool};

const TABLES: u64 = 5000;
/// OpenSearch takes longer to create an index the more it has.
const SEARCH_TABLES: u64 = 1000;
const ROWS: u64 = 20;
const CHANGES: u64 = 50;
const IDLE_TIME: Duration = Duration::from_secs(30);
/// For what follows a snapshot, such as its last checkpoints.
const SETTLING_TIME: Duration = Duration::from_secs(5);

fn copy_and_follow(
    bench: &Bench,
    source: &Database<'_>,
    tables: u64,
    place: &str,
    target: &Target<'_>,
    dump: Option<Cost>,
) {
    let state = format!("state-{}", fastrand::u64(..));
    let to = target.url() + if place == "MySQL" { "?ssl-mode=DISABLED" } else { "" };
    let sync = bench.rowtide().between(&(source.url() + "?ssl-mode=DISABLED"), &to).with(&["--state", &state]);
    let copy = measure(&mut sync.with(&["--once"]).command());
    let remark = |dump: Cost| {
        format!("{:.2} times as long as a dump and load, which take {:.1} s", copy.seconds / dump.seconds, dump.seconds)
    };
    report(
        &format!("Copy of {tables} tables into {place}"),
        tables * ROWS,
        copy,
        &dump.map(remark).unwrap_or_default(),
    );
    let running = sync.spawn_into(Stdio::null());
    running.await_log("following");
    std::thread::sleep(SETTLING_TIME);
    let mut client = source.client();
    let delay = |turn: u64| {
        let table = format!("t{}", turn * tables / CHANGES);
        let value = fastrand::u16(1..);
        std::thread::sleep(Duration::from_millis(fastrand::u64(..200)));
        client.run(format!("UPDATE {table} SET quantity = {value} WHERE id = 1"));
        let committed = Instant::now();
        while !target.pairs(&table, ["id", "quantity"]).is_ok_and(|rows| rows.contains(&[1, value.into()])) {
            running.log_while_alive();
        }
        committed.elapsed().as_secs_f64() * 1000.0
    };
    let mut delays = Vec::from_iter((0..CHANGES).map(delay));
    delays.sort_by(f64::total_cmp);
    let before = cpu_seconds(running.id());
    std::thread::sleep(IDLE_TIME);
    let idle = 100.0 * (cpu_seconds(running.id()) - before) / IDLE_TIME.as_secs_f64();
    let [median, longest] = [delays.len() / 2, delays.len() - 1].map(|place| delays[place]);
    println!(
        "| Following them | | | | {:.0} | a change shows in {median:.0} ms, at most {longest:.0}; idle, {idle:.1}% of a core |",
        running.peak_mb()
    );
    running.stop();
}

fn filled(server: &SqlServer, tables: u64) -> Database<'_> {
    let source = server.extra_database();
    let mut client = source.client();
    for table in 0..tables {
        client.run(format!(
            "CREATE TABLE t{table} (id INT PRIMARY KEY, quantity INT, email VARCHAR(80), total DECIMAL(9, 2), at DATETIME, KEY (email));
             INSERT INTO t{table} WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {ROWS})
             SELECT i, 0, CONCAT(MD5(i), '@example.com'), i / 3, NOW() FROM n"
        ));
    }
    source
}

fn new_mysql() -> SqlServer {
    SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS)
}

pub(crate) fn into_search(bench: &Bench) {
    let search = Search::with_heap(Tool::OpenSearch("3.5.0"), 6);
    copy_and_follow(bench, &filled(&new_mysql(), SEARCH_TABLES), SEARCH_TABLES, "OpenSearch", &search.target(), None);
}

pub(crate) fn tables(bench: &Bench) {
    let server = new_mysql();
    let source = filled(&server, TABLES);
    let dump = {
        let loaded = new_mysql();
        let target = loaded.extra_database();
        let mut dump: Command = server.tool("mysqldump");
        dump.args(["--single-transaction", &source.name]);
        measure(&mut crate::mysql::piped(&dump, loaded.tool("mysql").arg(&target.name)))
    };
    copy_and_follow(bench, &source, TABLES, "MySQL", &Target::MySql(new_mysql().extra_database()), Some(dump));
    copy_and_follow(bench, &source, TABLES, "PostgreSQL", &Target::Postgres(PgServer::start(18, &[]).database()), None);
}
