//! One pipeline under load. In the first part the capture never crashes, so no row may go back to an older state.

use super::bank::{ACCOUNTS, Bank};
use super::faults::Fault;
use super::{Origin, Outcome, Servers, Store, views};
use crate::{Broker, Load, Proxy, Rowtide, Running, Target, eventually};
use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

/// However short the time, each part has this many.
const LEAST_FAULTS: usize = 3;

pub(super) struct Process {
    pub command: Rowtide,
    pub running: Running,
}

impl Process {
    fn start(command: Rowtide, ready: &str) -> Self {
        let running = command.spawn();
        running.await_log(ready);
        Self { command, running }
    }
}

pub(super) struct Round<'a> {
    pub broker: Option<&'a Broker>,
    pub source: Bank<'a>,
    pub target: Target<'a>,
    pub capture: Process,
    pub consumers: Vec<Process>,
    pub proxies: Vec<Proxy>,
    pub random: fastrand::Rng,
    loads: Vec<Load>,
    statements: u64,
    /// How often each account had changed when last seen in the target. `None` once the capture may crash.
    seen: Option<HashMap<i64, i64>>,
    strict_looks: u64,
    pub folder: tempfile::TempDir,
}

impl<'a> Round<'a> {
    pub fn start(
        program: &Path,
        servers: &'a Servers,
        origin: Origin,
        broker: Option<&'a Broker>,
        store: Store,
        random: fastrand::Rng,
    ) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let source = Bank::open(servers, origin);
        let target = match store {
            Store::Sqlite => Target::Sqlite(folder.path().join("bank.db")),
            Store::MySql => Target::MySql(servers.mysql.extra_database()),
            Store::Postgres => Target::Postgres(servers.postgres.database()),
            Store::Search => servers.search.extra_target(),
            Store::HBase => servers.hbase.extra_target(),
            Store::ClickHouse => servers.clickhouse.extra_target(),
            Store::Redis => servers.redis.extra_target(),
        };
        let port = target.port();
        let proxies: Vec<_> = [source.port()].into_iter().chain(port).map(Proxy::to).collect();
        let to =
            port.map_or(target.url(), |port| target.url().replace(&format!("127.0.0.1:{port}"), &proxies[1].address));
        let rowtide = Rowtide::new(program, folder.path());
        let queue = broker.map(|broker| broker.url("bank"));
        let consume = |queue: &String| Process::start(rowtide.between(queue, &to), "reading");
        let consumers = queue.iter().chain(&queue).map(consume).collect();
        let capture = rowtide.between(&source.url_at(&proxies[0].address), queue.as_ref().unwrap_or(&to));
        // A mend fails the round, since it would hide a fault.
        let audit: &[_] = if queue.is_none() { &["--audit-every", "1s"] } else { &[] };
        let capture = capture.with(&["--state", "state", "--chunk-rows", "100"]).with(&views::FLAGS).with(audit);
        let capture = Process::start(capture, "following");
        Self {
            broker,
            source,
            target,
            capture,
            consumers,
            proxies,
            random,
            loads: Vec::new(),
            statements: 0,
            seen: Some(HashMap::new()),
            strict_looks: 0,
            folder,
        }
    }

    /// The source's sessions do not outlive its restart.
    pub fn renew_load(&mut self) {
        self.end_load();
        self.loads = self.source.loads([(); 2].map(|()| self.random.u64(..)));
    }

    fn end_load(&mut self) {
        self.statements += self.loads.drain(..).map(|load| load.done()).sum::<u64>();
    }

    fn logs(&self) -> String {
        self.consumers.iter().chain([&self.capture]).map(|process| process.running.log_while_alive() + "\n").collect()
    }

    /// Looks at the target's accounts all the while.
    pub fn watch(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            let logs = self.logs();
            let found = self.seen.as_ref().and_then(|_| self.target.pairs("accounts", ["id", "changes"]).ok());
            if let Some((seen, found)) = self.seen.as_mut().zip(found) {
                self.strict_looks += 1;
                for [id, changes] in found {
                    let before = seen.insert(id, changes);
                    assert!(
                        before <= Some(changes),
                        "account {id} has gone back from change {before:?} to {changes}:\n{logs}"
                    );
                }
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Returns the faults that it has come through.
    pub fn run(mut self, end: Instant, outcome: &mut Outcome) -> Vec<&'static str> {
        let mut faults = Vec::new();
        let middle = Instant::now() + end.saturating_duration_since(Instant::now()) / 2;
        self.renew_load();
        for (until, may_crash) in [(middle, false), (end, true)] {
            self.seen.take_if(|_| may_crash);
            let least = faults.len() + LEAST_FAULTS;
            while faults.len() < least || Instant::now() < until {
                let pause = Duration::from_millis(self.random.u64(300..2500));
                self.watch(pause);
                let fault = Fault::choose(&mut self, may_crash);
                fault.strike(&mut self);
                faults.push(fault.name());
                *outcome.faults.entry(fault.name()).or_default() += 1;
            }
            self.watch(Duration::from_secs(2));
        }
        self.end_load();
        assert_eq!(self.source.total_balance(), format!("{}.00", ACCOUNTS * 1000));
        eventually(|| {
            self.source
                .compare(&self.target)
                .map_err(|difference| format!("after {faults:?}: {difference}\n{}", self.logs()))
        });
        outcome.statements += self.statements;
        outcome.strict_looks += self.strict_looks;
        faults
    }
}
