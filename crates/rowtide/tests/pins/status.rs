//! `rowtide status` on released states and reports. It reads all of a state, and fails on one that it cannot.

use crate::support::{Folder, released, state_of};
use serde_json::{Value, json};

fn status_of(folder: &Folder) -> Value {
    let finished = folder.rowtide.verb(&["status", "--json", "--state", "state"]).run().ok();
    serde_json::from_str(&finished.output).unwrap()
}

#[test]
fn a_state_of_each_source_is_read() {
    for (name, target, position) in [
        // In the middle of a copy, with cascades, owed keys, a prepared XA transaction and renamed tables.
        ("mysql", "nsq://127.0.0.1:14938/depot", Some("binlog.000001:14690")),
        // Stopped in order, so it knows the GTIDs that were sent.
        ("stopped", "sqlite:shop.db", Some("binlog.000001:10030")),
        // Begun with `--start-at`, on a system-versioned table.
        ("mariadb", "prices.jsonl", Some("binlog.000001:1502")),
        ("canal", "sqlite:canal.db", Some("000001:2759")),
        ("lines", "sqlite:shop.db", Some("line 16")),
        ("queue", "nsq://127.0.0.1:25654/relayed", None),
        // The same, after its target was deleted.
        ("lost", "nsq://127.0.0.1:25654/relayed", None),
    ] {
        let folder = Folder::new();
        folder.append("state/state.json", &released(&format!("states/{name}.json")));
        let status = status_of(&folder);
        assert_eq!(status["target"], target, "{name}");
        assert_eq!(status["position"], json!(position), "{name}");
    }
}

#[test]
fn a_report_is_shown_whole() {
    let folder = Folder::new();
    let report = released("states/status.json");
    folder.append("state/state.json", &released("states/stopped.json"));
    folder.append("state/status.json", &report);
    let status = status_of(&folder);

    let mut expected = state_of(&report);
    expected["running"] = json!(false);
    expected["phase"] = json!("stopped");
    expected["last_error"] = expected["errors"][0].clone();
    // What the released report did not have.
    expected["set_aside"] = json!([]);
    expected["audits"] = json!([]);
    expected["mended"] = json!(0);
    // It grows while no sync runs.
    expected["lag_seconds"] = json!(status["lag_seconds"].as_f64().unwrap());
    assert_eq!(status, expected);
}
