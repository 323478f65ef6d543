//! What `--merge`, `--where` and `--embed` cost.

use crate::measure::{Cost, measure, measure_logged, median};
use crate::{Bench, SERVER_OPTIONS, report};
use std::time::Instant;
use testkit::{Database, Product, Rowtide, SqlServer, Target, wait_until};

const RUNS: usize = 3;
const FILTER_RUNS: usize = 15;
const SHARDS: u64 = 1000;
const ORDERS: u64 = 200_000;
const EMBEDS: [&str; 4] = [
    "--tables=orders",
    "--embed=orders.customer=customers",
    "--embed=orders.lines=items",
    "--embed=orders.lines.product=products",
];

fn sync(bench: &Bench, source: &Database<'_>, to: &str) -> Rowtide {
    let state = format!("state-{}", fastrand::u64(..));
    bench.rowtide().between(&(source.url() + "?ssl-mode=DISABLED"), to).with(&["--state", &state])
}

fn timed(sync: &Rowtide, changes: u64) -> Cost {
    let (cost, log) = measure_logged(&mut sync.with(&["--once"]).command());
    assert!(log.replace(',', "").contains(&format!("done: {changes} changes")) && !log.contains(" again"), "{log}");
    cost
}

/// The same rows in one table and in 1,000, copied, and then each updated once. Each transaction is of another shard.
pub(crate) fn shards(bench: &Bench) {
    let server = SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS);
    for each in [1000, 5000] {
        let rows = SHARDS * each;
        let whole = server.extra_database();
        let split = server.extra_database();
        whole.run(format!("SET sql_log_bin = 0; {} CALL fill({rows}, 1000)", include_str!("workload.sql")));
        let mut client = split.client();
        for shard in 0..SHARDS {
            let range = format!("id BETWEEN {} AND {}", shard * each + 1, (shard + 1) * each);
            let orders = format!("{}.orders", whole.name);
            client.run(format!(
                "SET sql_log_bin = 0; CREATE TABLE orders_{shard} LIKE {orders}; INSERT INTO orders_{shard} SELECT * FROM {orders} WHERE {range}"
            ));
        }
        let targets = SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS);
        let places = ["the null device", "MySQL"].into_iter().take(if each == 1000 { 2 } else { 1 });
        for place in places {
            let costs = [&whole, &split].map(|source| {
                let is_split = source.name == split.name;
                let new_sync = |_| {
                    let to = if place == "MySQL" {
                        targets.extra_database().root_url() + "?ssl-mode=DISABLED"
                    } else {
                        "-".into()
                    };
                    sync(bench, source, &to).with(if is_split { &["--merge", "orders_*=orders"] } else { &[] })
                };
                let syncs = Vec::from_iter((0..RUNS).map(new_sync));
                let run_all = || median(&Vec::from_iter(syncs.iter().map(|sync| timed(sync, rows))));
                let copy = run_all();
                update_all(source, is_split, each);
                [copy, run_all()]
            });
            for (phase, what) in ["Copy", "Log"].iter().enumerate() {
                let [one, many] = costs.map(|costs| costs[phase]);
                report(&format!("{what} of one table, {rows} rows, to {place}"), rows, one, "");
                report(
                    "The same in 1,000 shards",
                    rows,
                    many,
                    &format!("{:.2} of the rate", one.seconds / many.seconds),
                );
            }
        }
    }
}

fn update_all(source: &Database<'_>, is_split: bool, each: u64) {
    let mut client = source.client();
    for offset in (0..each).step_by(100) {
        let update = |shard: u64| {
            let table = if is_split { format!("orders_{shard}") } else { "orders".into() };
            let first = shard * each + offset + 1;
            format!("UPDATE {table} SET total = total + 1 WHERE id BETWEEN {first} AND {first} + 99;")
        };
        client.run(String::from_iter((0..SHARDS).map(update)));
    }
}

/// Each condition holds for every row, so that no saving in the output hides its cost.
pub(crate) fn filters(bulk: &Bench) {
    let conditions = [
        ("on numbers", "orders: total >= 0 AND quantity BETWEEN 1 AND 9"),
        ("on text with 2 values", "orders: status <> 'done'"),
        ("on text that differs in each row", "orders: email LIKE '%@example.com'"),
    ];
    let workload = &bulk.workload;
    for (what, count, plain) in
        [("Log", workload.changes, bulk.follow("-")), ("Copy", workload.rows, bulk.sync(&bulk.source(), "-"))]
    {
        for (place, (kind, condition)) in conditions.iter().enumerate() {
            let filtered = plain.with(&["--where", condition]);
            crate::count_rows(&filtered, count);
            let runs = 0..if place == 0 { FILTER_RUNS } else { RUNS };
            let (without, with): (Vec<_>, Vec<_>) =
                runs.map(|_| (measure(&mut plain.command()), measure(&mut filtered.command()))).unzip();
            let [without, with] = [without, with].map(|costs| median(&costs));
            let more = |of: fn(Cost) -> f64| (of(with) / of(without) - 1.0) * 100.0;
            let remark = format!("{:+.0}% time, {:+.0}% CPU", more(|cost| cost.seconds), more(|cost| cost.cpu_seconds));
            report(&format!("{what}, with a filter {kind}"), count, with, &remark);
        }
    }
}

/// Each order has one customer, and three lines with a product each.
fn make_shop(source: &Database<'_>) {
    let numbers =
        |count: u64| format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})");
    source.run(format!(
        "SET sql_log_bin = 0, cte_max_recursion_depth = 1000000; {} CALL fill({ORDERS}, 1000);
         CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(40), city VARCHAR(40), since DATE);
         INSERT INTO customers {} SELECT i - 1, CONCAT('Customer ', i), 'Lisbon', '2020-01-01' FROM n;
         CREATE TABLE products (id INT PRIMARY KEY, title VARCHAR(80), price DECIMAL(8, 2));
         INSERT INTO products {} SELECT i, CONCAT('Product ', SHA2(i, 224)), i / 100 FROM n;
         CREATE TABLE items (id INT PRIMARY KEY, order_id BIGINT UNSIGNED, product_id INT, quantity INT);
         INSERT INTO items {} SELECT i, (i + 2) DIV 3, i * 31 % 10000 + 1, 1 FROM n;
         ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers (id);
         ALTER TABLE items ADD FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE,
             ADD FOREIGN KEY (product_id) REFERENCES products (id)",
        include_str!("workload.sql"),
        numbers(100_003),
        numbers(10_000),
        numbers(ORDERS * 3),
    ));
}

pub(crate) fn documents(bench: &Bench) {
    let server = SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS);
    let source = server.database();
    make_shop(&source);
    let selects = || source.client().rows("SHOW GLOBAL STATUS LIKE 'Com_select'")[0].number::<u64>(1).expect("a count");
    let syncs = Vec::from_iter((0..RUNS).map(|_| sync(bench, &source, "-").with(&EMBEDS)));
    let run_all = |what: &str, count: u64| {
        let before = selects();
        let cost = median(&Vec::from_iter(syncs.iter().map(|sync| timed(sync, count))));
        report(what, count, cost, &format!("{} queries", (selects() - before) / RUNS as u64));
    };
    run_all("Copy of documents", ORDERS);
    source.run("UPDATE items SET quantity = 2 WHERE id % 15 = 0");
    run_all("Log: one line in each of 40,000 documents", ORDERS / 5);

    source.run(format!("SET sql_log_bin = 0; UPDATE orders SET customer_id = IF(id < {ORDERS}, 1, 2)"));
    source.run("INSERT INTO orders SELECT 0, 1, status, total, quantity, sku, email, note, attrs, created_at, updated_at FROM orders LIMIT 1");
    let target = Target::Sqlite(bench.folder.join("documents.db"));
    let live = sync(bench, &source, &target.url()).with(&EMBEDS);
    live.once();
    let running = live.spawn();
    running.await_log("following");
    let shows = |id: u64, name: &str| {
        target.number(&format!("SELECT COUNT(*) FROM orders WHERE id = {id} AND customer ->> 'name' = '{name}'"))
            == Ok(1)
    };
    let started = Instant::now();
    source.run("UPDATE customers SET name = 'renamed' WHERE id = 1");
    let mut delays = Vec::new();
    while !shows(ORDERS - 1, "renamed") {
        let name = format!("probe {}", delays.len());
        let began = Instant::now();
        source.run(format!("UPDATE customers SET name = '{name}' WHERE id = 2"));
        wait_until("the other change shows", || shows(ORDERS, &name));
        delays.push(began.elapsed().as_secs_f64());
    }
    let renamed = "SELECT COUNT(*) FROM orders WHERE customer ->> 'name' = 'renamed'";
    wait_until("all are renamed", || target.number(renamed) == Ok(ORDERS as i64));
    let cost = Cost { seconds: started.elapsed().as_secs_f64(), cpu_seconds: f64::NAN, peak_mb: running.peak_mb() };
    let longest = delays.iter().copied().fold(0.0, f64::max);
    let remark = format!("the longest of {} other changes took {longest:.2} s", delays.len());
    report("A change to the parent of 200,000 documents, to SQLite", ORDERS, cost, &remark);
    running.stop();
}
