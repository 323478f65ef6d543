//! Each broker in both directions, and a target that is far away.

use crate::measure::{Cost, measure, measure_logged, median, time};
use crate::{Bench, clients, count_rows, report};
use std::process::Command;
use std::time::Duration;
use testkit::{Broker, Proxy, Target, Tool};

const RUNS: usize = 3;
const ROUND_TRIP: Duration = Duration::from_millis(50);

/// Reports each direction beside a plain client, and gives the cost of sending.
fn both_ways(bench: &Bench, name: &str, tool: Tool, runs: usize) -> Cost {
    let broker = &Broker::start(tool);
    let changes = bench.workload.changes;
    let lines = bench.follow("-").command().output().expect("a run").stdout;
    let lines = str::from_utf8(&lines).expect("text").lines();
    let key = |line: &str| line.find(r#""database""#).zip(line.find(r#","before""#)).expect("a key");
    let messages = Vec::from_iter(lines.map(|line| (&line[key(line).0..key(line).1], line)));
    let run = |turn: usize| {
        let topic = &format!("timed{turn}");
        let sent = measure(&mut bench.follow(&broker.url(topic)).command());
        let consume = bench.rowtide().between(&broker.url(topic), "-").with(&["--once"]);
        let (read, log) = measure_logged(&mut consume.command());
        assert!(log.replace(',', "").contains(&format!("done: {changes} changes")), "{log}");
        // Kafka's topic is used again, as it has the partitions that rowtide has chosen.
        let plain = if tool == Tool::Kafka { topic } else { &format!("plain{turn}") };
        let plainly_sent = time(|| clients::send(broker, plain, &messages));
        [sent, plainly_sent, read, time(|| clients::read(broker, plain, messages.len()))]
    };
    let runs = Vec::from_iter((0..runs).map(run));
    let [sent, plainly_sent, read, plainly_read] =
        [0, 1, 2, 3].map(|place| median(&Vec::from_iter(runs.iter().map(|run| run[place]))));
    for (what, ours, plain) in
        [(format!("Log to {name}"), sent, plainly_sent), (format!("{name} to JSON Lines"), read, plainly_read)]
    {
        let share = 100.0 * plain.seconds / ours.seconds;
        report(&what, changes, ours, &format!("{share:.0}% of a plain client, which takes {:.2} s", plain.seconds));
    }
    sent
}

fn kafka_both_ways(bench: &Bench) -> Cost {
    let alone = Vec::from_iter((0..RUNS).map(|_| measure(&mut bench.follow("-").command())));
    report("Log to the null device", bench.workload.changes, median(&alone), "");
    both_ways(bench, "Kafka", Tool::Kafka, RUNS)
}

pub(crate) fn kafka(bench: &Bench) {
    kafka_both_ways(bench);
}

/// These two are slow enough for one run to tell.
pub(crate) fn nsq_and_rabbitmq(bench: &Bench) {
    both_ways(bench, "NSQ", Tool::Nsq, 1);
    both_ways(bench, "RabbitMQ", Tool::RabbitMq, 1);
}

pub(crate) fn brokers(bench: &Bench) {
    let ours = kafka_both_ways(bench);
    let theirs = crate::peers::DEBEZIUM.run(bench, false).seconds;
    let rate = bench.workload.changes as f64 / theirs;
    let times = theirs / ours.seconds;
    println!(
        "| Debezium, log to the null device | {theirs:.2} | {rate:.0} | | | {times:.1} times as long as the log to Kafka |"
    );
    nsq_and_rabbitmq(bench);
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
        let (cost, log) =
            measure_logged(&mut sync.with(&["--format", "debezium", "--format-option", "decimals=precise"]).command());
        assert!(log.contains("done: 2,000,000 changes"), "{log}");
        cost
    };
    let (json, avro): (Vec<_>, Vec<_>) =
        (0..RUNS).map(|_| (publish(&[]), publish(&["--schema-registry", &registry.url()]))).unzip();
    let [json, avro] = [json, avro].map(|costs| median(&costs));
    report("Log to Kafka in Debezium's JSON, \"bulk\"", changes, json, "");
    report("The same in Avro", changes, avro, &format!("{:.2} of the rate", json.seconds / avro.seconds));
}
