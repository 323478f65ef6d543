//! Debezium, Flink CDC, Canal and Maxwell, each on the same server and data as rowtide.

use crate::Bench;
use crate::measure::{Cost, measure_with};
use std::process::Stdio;
use testkit::Tool;
use testkit::java::java;

pub struct Peer {
    pub name: &'static str,
    tool: Tool,
    main: &'static str,
    pub copies: bool,
}

pub const DEBEZIUM: Peer = Peer { name: "Debezium 3.7.1", tool: Tool::Debezium, main: "DebeziumPeer", copies: true };
pub const PEERS: [Peer; 4] = [
    Peer { name: "Maxwell 1.22.6", tool: Tool::Maxwell, main: "MaxwellPeer", copies: false },
    Peer { name: "Flink CDC 3.6.0", tool: Tool::FlinkCdc, main: "FlinkPeer", copies: true },
    Peer { name: "Canal 1.1.7", tool: Tool::CanalFormat, main: "CanalPeer", copies: false },
    DEBEZIUM,
];
const FLAGS: [&str; 6] = [
    "-XX:+UseParallelGC",
    "-Xmx2g",
    "-Duser.timezone=UTC",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
];

impl Peer {
    pub fn run(&self, Bench { server, workload, .. }: &Bench, copies: bool) -> Cost {
        match copies {
            true => self.run_on(server.port, workload.name, workload.rows, None),
            false => self.run_on(server.port, workload.name, workload.changes, Some(&workload.start)),
        }
    }

    /// It copies, or reads the log from `start`, and ends only with exactly that many rows. Its log is timed from the
    /// first message to the last.
    pub fn run_on(&self, port: u16, database: &str, rows: u64, start: Option<&str>) -> Cost {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let temporary = format!("-Djava.io.tmpdir={}", folder.path().display());
        let mut peer = java(self.tool, &[&FLAGS[..], &[&temporary]].concat(), self.main);
        peer.args([&port.to_string(), database, &rows.to_string()]).args(start);
        let mut output = String::new();
        let (cost, _) = measure_with(peer.current_dir(folder.path()).stdout(Stdio::piped()), |child| {
            output = std::io::read_to_string(child.stdout.as_mut().expect("a pipe")).expect("its output");
        });
        let seconds = output.lines().last().and_then(|seconds| seconds.parse().ok()).expect("its time");
        if start.is_none() { cost } else { Cost { seconds, ..cost } }
    }
}
