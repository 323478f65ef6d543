//! One pipeline under load. In the first part the capture never crashes, so no row may go back to an older state.

use super::faults::Fault;
use super::{Outcome, Servers, Store};
use crate::{Broker, Database, Load, Proxy, Rowtide, Running, Target, eventually};
use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

const ACCOUNTS: u32 = 200;
const ITEMS: u32 = 1000;
/// However short the time, each part has this many.
const LEAST_FAULTS: usize = 3;

const BANK: &str = "
    CREATE TABLE accounts (id INT PRIMARY KEY, balance DECIMAL(14, 2) NOT NULL, changes BIGINT NOT NULL, a INT);
    CREATE TABLE items (shelf INT, name VARCHAR(20), amount INT, a INT, PRIMARY KEY (shelf, name));
    INSERT INTO accounts WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) SELECT i, 1000, 0, i FROM n;
    INSERT INTO items SELECT (a.id - 1) * 5 + b.id, 'item', 0, b.id FROM accounts a, accounts b WHERE b.id <= 5;
    CREATE TABLE cards (id INT PRIMARY KEY, holder VARCHAR(9) UNIQUE);
    CREATE TABLE payments (id INT PRIMARY KEY, card INT, holder VARCHAR(9),
        FOREIGN KEY (card) REFERENCES cards (id) ON DELETE CASCADE ON UPDATE CASCADE,
        FOREIGN KEY (holder) REFERENCES cards (holder) ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE receipts (payment INT PRIMARY KEY, FOREIGN KEY (payment) REFERENCES payments (id) ON DELETE CASCADE);
    CREATE TABLE visits (branch INT, hour INT);
    INSERT INTO visits SELECT id % 20, id % 3 FROM accounts";

fn business(random: &mut fastrand::Rng) -> String {
    let from = random.u32(1..=ACCOUNTS);
    let to = random.u32(1..=ACCOUNTS);
    let amount = random.u32(1..10_000);
    let shelf = random.u32(1..=ITEMS);
    let other = random.u32(1..=ITEMS);
    let moved = |id: u32, sign: char| {
        format!("UPDATE accounts SET balance = balance {sign} {amount} / 100, changes = changes + 1 WHERE id = {id};")
    };
    let write = match random.u8(..16) {
        0 => format!("DELETE FROM items WHERE shelf = {shelf};"),
        1 => format!(
            "INSERT INTO items (shelf, name, amount) VALUES ({shelf}, 'item', NULL) ON DUPLICATE KEY UPDATE amount = {amount};"
        ),
        2 => format!("UPDATE items SET shelf = {other} WHERE shelf = {shelf};"),
        3 => format!(
            "UPDATE items SET name = IF(BINARY name = 'item', 'ITEM', 'item'), amount = NULLIF({amount} % 3, 0) WHERE shelf = {shelf};"
        ),
        4 | 5 => format!(
            "INSERT IGNORE INTO cards VALUES ({from} % 40, CONCAT('h', {from} % 40));
             INSERT IGNORE INTO payments VALUES ({shelf}, {from} % 40, CONCAT('H', {to} % 40)); INSERT IGNORE INTO receipts VALUES ({shelf});"
        ),
        6 => format!("DELETE FROM cards WHERE id = {from}; UPDATE IGNORE cards SET id = {other} % 50, holder = CONCAT('h', id) WHERE id = {to};"),
        7 => format!("INSERT INTO visits VALUES ({from} % 20, {to} % 3); DELETE FROM visits WHERE branch = {other} % 20 LIMIT 1;"),
        8 => format!("UPDATE visits SET hour = {to} % 3 WHERE branch = {from} % 20 LIMIT 2;"),
        _ => format!("BEGIN; {} {} COMMIT;", moved(from, '-'), moved(to, '+')),
    };
    write + " DO SLEEP(0.01)"
}

/// About half of these fail, as the table does not fit them just then.
fn schema_change(random: &mut fastrand::Rng) -> String {
    let table = ["accounts", "items"][random.usize(..2)];
    let [one, other] = [(); 2].map(|()| ["a", "b", "c"][random.usize(..3)]);
    let change = match random.u8(..12) {
        0..3 => format!("ALTER TABLE {table} ADD {one} INT DEFAULT {}", random.u8(..)),
        3 | 4 => format!("ALTER TABLE {table} DROP {one}"),
        5..7 => format!("ALTER TABLE {table} RENAME COLUMN {one} TO {other}"),
        7 => format!("ALTER TABLE {table} MODIFY {one} BIGINT"),
        8 => format!("ALTER TABLE {table} MODIFY {one} VARCHAR(30)"),
        9 => format!("UPDATE {table} SET {one} = IF(RAND() < 0.3, NULL, {})", random.u8(..)),
        10 => "CREATE TABLE _items_gho LIKE items; INSERT INTO _items_gho SELECT * FROM items; RENAME TABLE items TO _items_del, _items_gho TO items; DROP TABLE _items_del".into(),
        _ => "TRUNCATE items".into(),
    };
    format!("DO SLEEP(1); DROP TABLE IF EXISTS _items_gho, _items_del; {change}")
}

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
    pub servers: &'a Servers,
    pub broker: Option<&'a Broker>,
    pub source: Database<'a>,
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
        broker: Option<&'a Broker>,
        store: Store,
        random: fastrand::Rng,
    ) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let source = servers.source.extra_database();
        source.run(BANK);
        let (target, port) = match store {
            Store::Sqlite => (Target::Sqlite(folder.path().join("bank.db")), None),
            Store::MySql => (Target::MySql(servers.mysql.extra_database()), Some(servers.mysql.port)),
            Store::Search => (servers.search.extra_target(), Some(servers.search.port)),
            Store::HBase => (servers.hbase.extra_target(), Some(servers.hbase.port)),
        };
        let proxies: Vec<_> = [servers.source.port].into_iter().chain(port).map(Proxy::to).collect();
        let to =
            port.map_or(target.url(), |port| target.url().replace(&format!("127.0.0.1:{port}"), &proxies[1].address));
        let rowtide = Rowtide::new(program, folder.path());
        let queue = broker.map(|broker| broker.url("bank"));
        let consume = |queue: &String| Process::start(rowtide.between(queue, &to), "reading");
        let consumers = queue.iter().chain(&queue).map(consume).collect();
        let capture = rowtide.between(&source.url_at(&proxies[0].address), queue.as_ref().unwrap_or(&to));
        // A mend fails the round, since it would hide a fault.
        let audit: &[_] = if queue.is_none() { &["--audit-every", "1s"] } else { &[] };
        let capture = capture.with(&["--state", "state", "--chunk-rows", "100"]).with(audit);
        let capture = Process::start(capture, "following");
        Self {
            servers,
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
        let [seed, other_seed] = [(); 2].map(|()| self.random.u64(..));
        let seeded = |seed: u64, next: fn(&mut fastrand::Rng) -> String| {
            move |random: &mut fastrand::Rng| next(&mut fastrand::Rng::with_seed(seed ^ random.u64(..)))
        };
        self.loads =
            vec![self.source.load(3, seeded(seed, business)), self.source.load(1, seeded(other_seed, schema_change))];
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
        assert_eq!(self.source.value("SELECT SUM(balance) FROM accounts"), format!("{}.00", ACCOUNTS * 1000));
        eventually(|| {
            self.target
                .compare(&self.source)
                .map_err(|difference| format!("after {faults:?}: {difference}\n{}", self.logs()))
        });
        outcome.statements += self.statements;
        outcome.strict_looks += self.strict_looks;
        faults
    }
}
