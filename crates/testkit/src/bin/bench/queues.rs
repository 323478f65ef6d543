//! Each broker in both directions, and a target that is far away.

use crate::measure::{Cost, measure, median};
use crate::{Bench, count_rows, report};
use std::process::Command;
use std::time::Duration;
use testkit::{Broker, Proxy, Target, Tool};

const RUNS: usize = 3;
const ROUND_TRIP: Duration = Duration::from_millis(50);

fn both_ways(bench: &Bench, name: &str, broker: &Broker, runs: usize) -> Cost {
    let changes = bench.workload.changes;
    let publish = |topic: &str| bench.follow(&broker.url(topic));
    let consume = |topic: &str| bench.rowtide().between(&broker.url(topic), "-").with(&["--once"]);
    let mut published = Vec::new();
    let mut consumed = Vec::new();
    for topic in (0..runs).map(|run| format!("timed{run}")) {
        published.push(measure(&mut publish(&topic).command()));
        let (cost, log) = crate::measure::measure_logged(&mut consume(&topic).command());
        assert!(log.contains("done: 2,000,000 changes"), "{log}");
        consumed.push(cost);
    }
    report(&format!("Log to {name}, \"bulk\""), changes, median(&published), "");
    report(&format!("{name} to JSON Lines"), changes, median(&consumed), "");
    median(&published)
}

pub(crate) fn brokers(bench: &Bench) {
    let ours = both_ways(bench, "Kafka", &Broker::start(Tool::Kafka), RUNS);
    let theirs = crate::peers::DEBEZIUM.run(bench, false).seconds;
    let rate = bench.workload.changes as f64 / theirs;
    let times = theirs / ours.seconds;
    println!(
        "| Debezium, log to the null device | {theirs:.2} | {rate:.0} | | | {times:.1} times as long as the log to Kafka |"
    );
    // These two are slow enough for one run to tell.
    both_ways(bench, "NSQ", &Broker::start(Tool::Nsq), 1);
    both_ways(bench, "RabbitMQ", &Broker::start(Tool::RabbitMq), 1);
}

pub(crate) fn distant(bench: &Bench) {
    const CHANGES: u64 = 200_000;
    let kafka = Broker::start(Tool::Kafka);
    let proxy = Proxy::delaying(bench.server.port, ROUND_TRIP / 2);
    let spread = "CALL fill(100000, 100); CALL churn(100000, 100)".to_owned();
    let hot = format!("CALL fill(100, 100); {}", "UPDATE orders SET total = total + 1;".repeat(1999));
    for (shape, writes) in [("spread over 100,000 rows", spread), ("on 100 hot rows", hot)] {
        let source = bench.server.extra_database();
        source.run(include_str!("workload.sql"));
        let start = bench.server.log_end();
        source.run(writes);
        count_rows(&bench.sync(&source, "-").with(&["--start-at", &start]), CHANGES);
        for (name, queue) in [("a file", format!("{}.jsonl", source.name)), ("Kafka", kafka.url(&source.name))] {
            bench.sync(&source, &queue).with(&["--start-at", &start]).run().ok();
            let target = bench.server.extra_database();
            let mut apply: Command = bench
                .rowtide()
                .between(&queue, &format!("mysql://root@{}/{}?ssl-mode=DISABLED", proxy.address, target.name))
                .with(&["--once"])
                .command();
            report(&format!("From {name} to MySQL 50 ms away, {shape}"), CHANGES, measure(&mut apply), "");
            Target::MySql(target).assert_equals(&source);
        }
    }
}

/// Both have Debezium's default for decimals, and the JSON has no schemas in it.
pub(crate) fn avro(bench: &Bench) {
    let kafka = Broker::start(Tool::Kafka);
    let registry = testkit::Registry::start();
    let changes = bench.workload.changes;
    let publish = |flags: &[&str]| {
        let topic = format!("t{}", fastrand::u32(..));
        let sync = bench.follow(&kafka.url(&format!("{topic}.{{table}}"))).with(flags);
        let (cost, log) = crate::measure::measure_logged(
            &mut sync.with(&["--format", "debezium", "--format-option", "decimals=precise"]).command(),
        );
        assert!(log.contains("done: 2,000,000 changes"), "{log}");
        cost
    };
    let (json, avro): (Vec<_>, Vec<_>) =
        (0..RUNS).map(|_| (publish(&[]), publish(&["--schema-registry", &registry.url()]))).unzip();
    let [json, avro] = [json, avro].map(|costs| median(&costs));
    report("Log to Kafka in Debezium's JSON, \"bulk\"", changes, json, "");
    report("The same in Avro", changes, avro, &format!("{:.2} of the rate", json.seconds / avro.seconds));
}
