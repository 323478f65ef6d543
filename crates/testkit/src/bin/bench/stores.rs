//! Into OpenSearch and HBase.

use crate::measure::{Cost, measure, median};
use crate::{Bench, report};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Instant;
use testkit::{HBase, Search, Target, Tool, http};

const RUNS: usize = 3;
const CLIENTS: usize = 4;
const BODY_BYTES: usize = 5 << 20;

/// The copy's rows as plain `_bulk` bodies, with nothing of rowtide's in them but the version.
fn ready_made(bench: &Bench) -> Vec<String> {
    let copy = bench.sync(&bench.source(), "-").spawn_into(Stdio::piped());
    let mut bodies = vec![String::new()];
    for line in
        BufReader::new(copy.take_output()).lines().map_while(Result::ok).filter(|line| line.contains(r#""op":"read""#))
    {
        let message: HashMap<&str, &RawValue> = serde_json::from_str(&line).expect("a message");
        let id = message["key"].get().trim_matches(|character: char| !character.is_ascii_digit());
        let version = message["version"].get().trim_matches('"');
        bodies.extend(bodies.last().is_some_and(|body| body.len() > BODY_BYTES).then(String::new));
        let body = bodies.last_mut().expect("a body");
        *body += &format!(
            "{{\"index\":{{\"_id\":\"{id}\",\"version\":{version},\"version_type\":\"external\"}}}}\n{}\n",
            message["after"].get()
        );
    }
    bodies
}

fn post(search: &Search, bodies: &[String], mappings: &Value) -> Cost {
    let started = Instant::now();
    let waiting = Mutex::new(bodies.iter());
    search.ask("PUT", "plain", &json!({"mappings": mappings}));
    let client = || {
        while let Some(body) = waiting.lock().ok().and_then(|mut waiting| waiting.next()) {
            let answer = http("POST", &search.address("plain/_bulk?filter_path=errors"), body.as_bytes());
            assert_eq!(answer, Ok((200, r#"{"errors":false}"#.into())));
        }
    };
    std::thread::scope(|threads| (0..CLIENTS).for_each(|_| drop(threads.spawn(client))));
    search.ask("POST", "plain/_refresh", &Value::Null);
    let seconds = started.elapsed().as_secs_f64();
    search.ask("DELETE", "plain", &Value::Null);
    Cost { seconds, cpu_seconds: f64::NAN, peak_mb: f64::NAN }
}

pub(crate) fn search(bench: &Bench) {
    let search = Search::start(Tool::OpenSearch("3.5.0"));
    let bodies = ready_made(bench);
    let rows = bench.workload.rows;
    // Returns the index's mappings too.
    let fill = |sync: &dyn Fn(&str) -> testkit::Rowtide| {
        let target = search.target();
        let cost = measure(&mut sync(&target.url()).command());
        assert_eq!(search.ask("GET", &format!("{}orders/_count", target.name()), &Value::Null)["count"], rows);
        let indices = search.ask("GET", &format!("{}orders/_mapping", target.name()), &Value::Null);
        let (index, known) = indices.as_object().and_then(|indices| indices.iter().next()).expect("an index");
        search.ask("DELETE", index, &Value::Null);
        (cost, known["mappings"].clone())
    };
    // This one also warms the JVM up, for the runs that are compared.
    let (log, mappings) = fill(&|to| bench.follow(to));
    let runs = (0..RUNS).map(|_| (fill(&|to| bench.sync(&bench.source(), to)).0, post(&search, &bodies, &mappings)));
    let (ours, plain): (Vec<_>, Vec<_>) = runs.unzip();
    let ours = median(&ours);
    let plain = median(&plain);
    report(
        "Copy to OpenSearch",
        rows,
        ours,
        &format!("{:.0}% of the plain client's rate", 100.0 * plain.seconds / ours.seconds),
    );
    report("Ready-made `_bulk` bodies", rows, plain, "");
    report("Log to OpenSearch, \"bulk\"", bench.workload.changes, log, "");
}

pub(crate) fn hbase(bench: &Bench) {
    let hbase = HBase::start();
    let workload = &bench.workload;
    let check = |target: &Target<'_>| {
        drop(
            bench
                .rowtide()
                .between(&bench.source().url(), &target.url())
                .verb(&["verify"])
                .spawn()
                .wait_for(std::time::Duration::from_secs(900))
                .ok(),
        )
    };
    let copied = hbase.extra_target();
    let followed = hbase.extra_target();
    report("Copy to HBase", workload.rows, measure(&mut bench.sync(&bench.source(), &copied.url()).command()), "");
    check(&copied);
    report("Log to HBase, \"bulk\"", workload.changes, measure(&mut bench.follow(&followed.url()).command()), "");
    check(&followed);
}
