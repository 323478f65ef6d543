//! Into OpenSearch and HBase.

use crate::measure::{Cost, measure};
use crate::{Bench, in_parallel, report, report_beside_plain};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;
use testkit::{HBase, Search, Target, Tool, http};

const RUNS: usize = 3;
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
    search.ask("PUT", "plain", &json!({"mappings": mappings}));
    let mut cost = in_parallel(bodies, |bodies| {
        for body in bodies {
            let answer = http("POST", &search.address("plain/_bulk?filter_path=errors"), body.as_bytes());
            assert_eq!(answer, Ok((200, r#"{"errors":false}"#.into())));
        }
    });
    let started = Instant::now();
    search.ask("POST", "plain/_refresh", &Value::Null);
    cost.seconds += started.elapsed().as_secs_f64();
    search.ask("DELETE", "plain", &Value::Null);
    cost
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
    report_beside_plain(bench, "OpenSearch", runs.collect());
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
