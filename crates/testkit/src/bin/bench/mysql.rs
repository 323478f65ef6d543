//! Into a second MySQL: rate, latency, and the cost of being idle.

use crate::measure::{Cost, cpu_seconds, measure, median};
use crate::{Bench, SERVER_OPTIONS, report};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use testkit::{Database, PgServer, Product, Rowtide, SqlServer, Target, memory_mb};

const RUNS: usize = 3;
const LATENCY_CHANGES: u32 = 20_000;
const IDLE_TIME: Duration = Duration::from_secs(20);

fn new_server() -> SqlServer {
    SqlServer::start(Product::mysql("8.4"), &SERVER_OPTIONS)
}

fn url(target: &Database<'_>) -> String {
    target.root_url() + "?ssl-mode=DISABLED"
}

/// Each run has a new server, so that none inherits another's dirty pages.
fn into_mysql(bench: &Bench, sync: impl Fn(&str) -> Rowtide) -> Cost {
    let server = new_server();
    let target = server.extra_database();
    let cost = measure(&mut sync(&url(&target)).command());
    Target::MySql(target).assert_equals(&bench.source());
    cost
}

/// The first command's output goes into the second.
pub(crate) fn piped(from: &Command, into: &Command) -> Command {
    let words = |command: &Command| {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        String::from_iter(words.map(|word| format!("'{}' ", word.display())))
    };
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{}| {}", words(from), words(into))]);
    shell
}

fn dump_and_load(bench: &Bench) -> Cost {
    let server = new_server();
    let target = server.extra_database();
    let cost = measure(&mut piped(&bench.dump(), server.tool("mysql").arg(&target.name)));
    assert_eq!(target.value("SELECT COUNT(*) FROM orders"), bench.workload.rows.to_string());
    cost
}

fn replica(bench: &Bench) -> Cost {
    let server = new_server();
    let name = bench.workload.name;
    let mut client = server.client();
    let start = &bench.workload.start;
    let end = &bench.workload.end;
    let [(file, offset), (last_file, last_offset)] =
        [start, end].map(|position| position.split_once(':').expect("a position"));
    client.run(format!(
        "CREATE DATABASE {name}; USE {name}; {} CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, \
         SOURCE_USER = 'root', SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset}",
        include_str!("workload.sql"),
        bench.server.port
    ));
    let started = Instant::now();
    client.run(format!("START REPLICA; DO SOURCE_POS_WAIT('{last_file}', {last_offset})"));
    let seconds = started.elapsed().as_secs_f64();
    assert_eq!(client.value("SELECT COUNT(*) FROM orders"), bench.workload.rows.to_string());
    Cost { seconds, cpu_seconds: f64::NAN, peak_mb: f64::NAN }
}

/// Each shape of the log into each SQL target, by default and with `--whole-transactions`.
pub(crate) fn whole_transactions(bulk: &Bench) {
    for (bench, runs) in [(bulk, 1), (Bench::oltp(), RUNS)] {
        for place in ["MySQL", "PostgreSQL", "SQLite"] {
            let run = |flags: &[&str]| {
                let mysql = (place == "MySQL").then(new_server);
                let postgres = (place == "PostgreSQL").then(|| PgServer::start(18, &["shared_buffers=1GB"]));
                let target = match (&mysql, &postgres) {
                    (Some(server), _) => Target::MySql(server.extra_database()),
                    (_, Some(server)) => Target::Postgres(server.database()),
                    _ => Target::Sqlite(bench.folder.join(format!("{}.db", fastrand::u64(..)))),
                };
                let to = if let Target::MySql(database) = &target { url(database) } else { target.url() };
                let cost = measure(&mut bench.follow(&to).with(flags).command());
                assert_eq!(target.number("SELECT COUNT(*) FROM orders"), Ok(bench.workload.rows as i64));
                cost
            };
            let (usual, whole): (Vec<_>, Vec<_>) =
                (0..runs).map(|_| (run(&[]), run(&["--whole-transactions"]))).unzip();
            let [usual, whole] = [usual, whole].map(|costs| median(&costs));
            let remark =
                format!("{:.2} of the default rate, which takes {:.2} s", usual.seconds / whole.seconds, usual.seconds);
            report(
                &format!("Whole transactions into {place}, {:?}", bench.workload.name),
                bench.workload.changes,
                whole,
                &remark,
            );
        }
    }
}

pub(crate) fn rates(bulk: &Bench) {
    let oltp = Bench::oltp();
    let rows = bulk.workload.rows;
    let [many, few] = [bulk, oltp].map(|bench| bench.workload.changes);
    let runs: [(&str, u64, &dyn Fn() -> Cost); 4] = [
        ("`mysqldump` piped into `mysql`", rows, &|| dump_and_load(bulk)),
        ("Copy to MySQL", rows, &|| into_mysql(bulk, |to| bulk.sync(&bulk.source(), to))),
        ("Log to MySQL, \"bulk\"", many, &|| into_mysql(bulk, |to| bulk.follow(to))),
        ("Log to MySQL, \"oltp\"", few, &|| into_mysql(oltp, |to| oltp.follow(to))),
    ];
    let replicas =
        [("MySQL's replica, \"bulk\"", many, replica(bulk)), ("MySQL's replica, \"oltp\"", few, replica(oltp))];
    let rounds: Vec<_> = (0..RUNS).map(|_| runs.map(|(.., run)| run())).collect();
    let costs = (0..runs.len()).map(|place| median(&rounds.iter().map(|round| round[place]).collect::<Vec<_>>()));
    let all: Vec<_> =
        runs.iter().zip(costs).map(|((what, count, _), cost)| (*what, *count, cost)).chain(replicas).collect();
    let rate = |(_, count, cost): &(&str, u64, Cost)| *count as f64 / cost.seconds;
    all.iter().for_each(|run| {
        report(run.0, run.1, run.2, &format!("{:.2} times the dump's rate", rate(run) / rate(&all[0])))
    });
}

/// Milliseconds from the answer to each commit until a reader of the target sees its row, in rising order.
fn delays(source: &Database<'_>, target: &Database<'_>) -> Vec<f64> {
    let committed = Mutex::new(Vec::new());
    let mut reader = target.client();
    let mut seen = vec![None; LATENCY_CHANGES as usize];
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut writer = source.client();
            let started = Instant::now();
            for id in 0..LATENCY_CHANGES {
                std::thread::sleep((Duration::from_millis(1) * id).saturating_sub(started.elapsed()));
                writer.run(format!("INSERT INTO pulse VALUES ({id}, REPEAT('x', 200))"));
                committed.lock().expect("no panic").push(Instant::now());
            }
        });
        while let Some(first) = seen.iter().position(Option::is_none) {
            let rows = reader.rows(format!("SELECT id FROM pulse WHERE id >= {first}"));
            let now = Instant::now();
            rows.iter().filter_map(|row| row.number::<usize>(0)).for_each(|id| _ = seen[id].get_or_insert(now));
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    let pairs = seen.into_iter().flatten().zip(committed.into_inner().expect("no panic"));
    let mut delays: Vec<_> =
        pairs.map(|(seen, committed)| seen.saturating_duration_since(committed).as_secs_f64() * 1000.0).collect();
    delays.sort_by(f64::total_cmp);
    delays
}

/// One sync copies the table of "bulk", takes a steady stream, and then has nothing to do.
pub(crate) fn latency_and_idling(bulk: &Bench) {
    let server = new_server();
    let source = bulk.server.extra_database();
    source.run("CREATE TABLE pulse (id INT PRIMARY KEY, filler TEXT)");
    let target = server.extra_database();
    let sync = bulk.rowtide().between(&(source.url() + "?ssl-mode=DISABLED"), &url(&target));
    let started = Instant::now();
    let sync = sync.with(&["--tables", "pulse,bulk.orders"]).spawn_into(Stdio::null());
    testkit::wait_until("the copy is complete", || {
        target.client().0.first("SELECT complete_through FROM _rowtide_status").is_ok_and(|row| row.bytes(0).is_some())
    });
    let seconds = started.elapsed().as_secs_f64();
    let copied = Cost { seconds, cpu_seconds: cpu_seconds(sync.id()), peak_mb: sync.peak_mb() };
    report("Copy to MySQL, until it is marked complete", bulk.workload.rows, copied, "");
    let verified = measure(
        &mut bulk
            .rowtide()
            .between(&(bulk.source().url() + "?ssl-mode=DISABLED"), &url(&target))
            .verb(&["verify"])
            .command(),
    );
    report("`verify` against MySQL", bulk.workload.rows, verified, "");
    let delays = delays(&source, &target);
    let [half, most, all] = [0.5, 0.99, 1.0].map(|share| delays[((delays.len() - 1) as f64 * share) as usize]);
    println!(
        "| Commit to visible, at 1,000 changes/s | | | | {:.0} | median {half:.1} ms, p99 {most:.1} ms, longest {all:.1} ms |",
        sync.peak_mb()
    );
    let before = cpu_seconds(sync.id());
    std::thread::sleep(IDLE_TIME);
    let share = (cpu_seconds(sync.id()) - before) / IDLE_TIME.as_secs_f64();
    let memory = memory_mb(sync.id(), "VmRSS").expect("it runs");
    println!("| Idle after that | | | | | {memory:.0} MB, {:.2}% of a core |", share * 100.0);
    sync.stop();
}
