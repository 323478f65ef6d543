//! Into Valkey, alone and as a cluster.

#[allow(dead_code, reason = "this uses only part of it")]
#[path = "../../../../rowtide/src/connectors/redis/scripts.rs"]
mod scripts;

use crate::measure::{measure, median};
use crate::{Bench, in_parallel, report, report_beside_plain};
use rowtide_core::Version;
use scripts::{ROWS_IN_A_CALL, Script, Stamp, VERSION_DIGITS};
use testkit::redis::{Commands, Reply};
use testkit::{Redis, Rowtide, Tool};

const RUNS: usize = 3;
/// About 1 MB.
const CALLS_IN_A_ROUND: usize = 16;

/// The calls that would write what the server holds.
fn ready_made(server: &Redis) -> Vec<Commands> {
    let keys = server.ask(0, &["KEYS", "orders:*"]);
    let mut keys = Vec::from_iter(keys.items().iter().filter_map(Reply::text));
    keys.sort_by_key(|key| (key.len(), key.clone()));
    let stamp = Stamp { version: Version(1), revision: 1 }.digits();
    let round = |keys: &[String]| {
        let mut commands = Commands::default();
        for keys in keys.chunks(ROWS_IN_A_CALL) {
            let values = server.ask(0, &Vec::from_iter(["MGET"].into_iter().chain(keys.iter().map(String::as_str))));
            let count = (keys.len() + 1).to_string();
            let mut words = vec![b"EVALSHA", Script::Put.digest(), count.as_bytes(), b"_rowtide:versions:orders"];
            words.extend(keys.iter().map(String::as_bytes));
            words.extend(values.items().iter().filter_map(Reply::bytes).flat_map(|value| [&stamp, value]));
            words.push(&stamp[..VERSION_DIGITS]);
            commands.push(&words);
        }
        commands
    };
    keys.chunks(ROWS_IN_A_CALL * CALLS_IN_A_ROUND).map(round).collect()
}

fn empty(server: &Redis) {
    (0..server.nodes()).for_each(|node| drop(server.ask(node, &["FLUSHALL", "SYNC"])));
}

fn count(server: &Redis) -> u64 {
    (0..server.nodes()).map(|node| server.ask(node, &["KEYS", "orders:*"]).items().len() as u64).sum()
}

pub(crate) fn rates(bench: &Bench) {
    let workload = &bench.workload;
    let fill = |server: &Redis, sync: Rowtide| {
        empty(server);
        let cost = measure(&mut sync.command());
        assert_eq!(count(server), workload.rows);
        cost
    };
    let copy = |server: &Redis| fill(server, bench.sync(&bench.source(), &server.url("")));
    let log = |server: &Redis| median(&Vec::from_iter((0..RUNS).map(|_| fill(server, bench.follow(&server.url(""))))));
    let server = Redis::start(Tool::Valkey, &[]);
    copy(&server);
    let rounds = ready_made(&server);
    let call = || {
        empty(&server);
        let cost = in_parallel(&rounds, |rounds| {
            let mut connection = server.connect(0).expect("a connection");
            rounds.for_each(|round| {
                drop(connection.send(round).and_then(|()| connection.receive(round)).expect("replies"))
            });
        });
        assert_eq!(count(&server), workload.rows);
        cost
    };
    report_beside_plain(bench, "Valkey", (0..RUNS).map(|_| (copy(&server), call())).collect());
    report("Log to Valkey, \"bulk\"", workload.changes, log(&server), "");
    drop(server);
    let cluster = Redis::start_cluster(Tool::Valkey, &[]);
    report("Copy to a cluster of three", workload.rows, median(&Vec::from_iter((0..RUNS).map(|_| copy(&cluster)))), "");
    report("Log to that cluster, \"bulk\"", workload.changes, log(&cluster), "");
}
