//! Redis or Valkey on loopback, alone or as a cluster of three.

#[allow(dead_code, missing_docs, reason = "this uses only part of it")]
#[path = "../../rowtide/src/connectors/redis/resp.rs"]
mod resp;

use crate::process::new_folder;
use crate::search::Fields;
use crate::{Daemon, eventually, free_port, install};
use provision::Tool;
pub use resp::{Commands, Connection, Reply};
use rowtide_net::{Host, SslMode, TlsOptions};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, RwLock};

struct Node {
    port: u16,
    bus_port: u16,
    folder: PathBuf,
    daemon: Mutex<Option<Daemon>>,
}

/// Running servers. They are killed when dropped.
pub struct Redis {
    tool: Tool,
    options: Vec<String>,
    nodes: Vec<Node>,
    /// That of the first node.
    pub port: u16,
    /// Held for writing by a test that kills them.
    pub calm: RwLock<()>,
}

impl Redis {
    /// Starts one server, which saves nothing unless the options say so.
    pub fn start(tool: Tool, options: &[&str]) -> Self {
        Self::start_nodes(tool, options, 1)
    }

    /// Starts three primaries, each with a third of the slots.
    pub fn start_cluster(tool: Tool, options: &[&str]) -> Self {
        let cluster = Self::start_nodes(tool, &[&["--cluster-enabled", "yes"], options].concat(), 3);
        for (node, [first, last]) in [["0", "5460"], ["5461", "10922"], ["10923", "16383"]].into_iter().enumerate() {
            let [port, bus_port] = [cluster.port, cluster.nodes[0].bus_port].map(|port| port.to_string());
            cluster.ask(node, &["CLUSTER", "ADDSLOTSRANGE", first, last]);
            cluster.ask(node, &["CLUSTER", "SET-CONFIG-EPOCH", &(node + 1).to_string()]);
            cluster.ask(node, &["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]);
        }
        for node in 0..3 {
            let info = || cluster.ask(node, &["CLUSTER", "INFO"]).text().unwrap_or_default();
            crate::wait_until("the cluster has formed", || info().contains("cluster_state:ok"));
        }
        cluster
    }

    fn start_nodes(tool: Tool, options: &[&str], count: usize) -> Self {
        let node =
            |_| Node { port: free_port(), bus_port: free_port(), folder: new_folder(), daemon: Mutex::new(None) };
        let nodes = Vec::from_iter((0..count).map(node));
        let options = options.iter().map(|option| (*option).into()).collect();
        let redis = Self { tool, options, port: nodes[0].port, nodes, calm: RwLock::new(()) };
        (0..count).for_each(|node| redis.restart(node));
        redis
    }

    /// How many servers it has.
    pub fn nodes(&self) -> usize {
        self.nodes.len()
    }

    /// Starts a node on its old files, after `kill -9` if it runs.
    pub fn restart(&self, node: usize) {
        let Node { port, bus_port, folder, daemon } = &self.nodes[node];
        self.kill(node);
        let program = if self.tool == Tool::Redis { "bin/redis-server" } else { "bin/valkey-server" };
        let mut command = Command::new(install::tool(self.tool).join(program));
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--cluster-port", &bus_port.to_string()]);
        command.arg("--dir").arg(folder).args(["--save", ""]).args(&self.options);
        *daemon.lock().expect("no panic") = Some(Daemon::spawn(&command, folder));
        let log = || std::fs::read_to_string(folder.join("log")).unwrap_or_default();
        eventually(|| self.try_ask(node, &[b"DBSIZE"]).map_err(|error| error + &log()));
    }

    /// `kill -9`.
    pub fn kill(&self, node: usize) {
        self.nodes[node].daemon.lock().expect("no panic").take().into_iter().for_each(Daemon::kill);
    }

    /// What `--to` takes for this prefix.
    pub fn url(&self, prefix: &str) -> String {
        format!("redis://127.0.0.1:{}?prefix={prefix}", self.port)
    }

    /// A connection of its own to one node.
    pub fn connect(&self, node: usize) -> Result<Connection, String> {
        let tls = TlsOptions { mode: SslMode::Disabled, ..TlsOptions::default() };
        Connection::open(&Host { name: "127.0.0.1".into(), port: self.nodes[node].port }, &tls)
            .map_err(|error| error.cause)
    }

    fn try_ask(&self, node: usize, words: &[&[u8]]) -> Result<Reply, String> {
        match self.connect(node)?.ask(words).map_err(|error| error.cause)? {
            Reply::Refusal(refusal) => Err(refusal),
            reply => Ok(reply),
        }
    }

    /// Runs a command on one node.
    pub fn ask(&self, node: usize, words: &[&str]) -> Reply {
        let bytes = Vec::from_iter(words.iter().map(|word| word.as_bytes()));
        self.try_ask(node, &bytes).unwrap_or_else(|refusal| panic!("{words:?}: {refusal}"))
    }

    /// The objects under all keys that begin with `PREFIXTABLE:`.
    pub fn rows(&self, prefix: &str, table: &str) -> Result<Vec<Fields>, String> {
        let start = format!("{prefix}{}:", table.replace('%', "%25").replace(':', "%3A"));
        let pattern = String::from_iter(start.chars().flat_map(|character| ['\\', character]).chain(['*']));
        let mut rows = Vec::new();
        for node in 0..self.nodes.len() {
            let keys = self.try_ask(node, &[b"KEYS", pattern.as_bytes()])?;
            let mut gets = Commands::default();
            BTreeSet::from_iter(keys.items().iter().filter_map(Reply::bytes))
                .iter()
                .for_each(|key| gets.push(&[b"GET", key]));
            let mut connection = self.connect(node)?;
            let values =
                connection.send(&gets).and_then(|()| connection.receive(&gets)).map_err(|error| error.cause)?;
            for json in values.iter().filter_map(Reply::bytes) {
                rows.push(serde_json::from_slice(json).map_err(|error| error.to_string())?);
            }
        }
        Ok(rows)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        for node in 0..self.nodes.len() {
            self.kill(node);
            let _ = std::fs::remove_dir_all(&self.nodes[node].folder);
        }
    }
}
