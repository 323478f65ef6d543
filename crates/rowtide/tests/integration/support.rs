//! The servers that the tests share, each started at its first use, and the helpers that most tests need.

use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use testkit::{Broker, Database, HBase, PgServer, Product, Rowtide, Running, Search, SqlServer, Target, Tool};

pub const GTIDS: [&str; 2] = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];

/// `cargo xtask test --full` runs everything again with GTIDs and full row metadata.
pub fn is_tuned() -> bool {
    std::env::var_os("ROWTIDE_TEST_TUNED").is_some()
}

pub fn mysql_product() -> Product {
    Product::mysql(&std::env::var("ROWTIDE_TEST_MYSQL").unwrap_or("8.4".into()))
}

fn shared(product: Product, tuning: &[&str]) -> SqlServer {
    let tuning = tuning.iter().chain(&["--binlog-row-metadata=FULL"]).copied().filter(|_| is_tuned());
    SqlServer::start(product, &tuning.chain(["--default-time-zone=-07:30"]).collect::<Vec<_>>())
}

pub static MYSQL: LazyLock<SqlServer> = LazyLock::new(|| shared(mysql_product(), &GTIDS));
pub static MARIADB: LazyLock<SqlServer> = LazyLock::new(|| shared(Product::MariaDb, &[]));

pub fn postgres_version() -> u32 {
    std::env::var("ROWTIDE_TEST_POSTGRES").map_or(18, |major| major.parse().unwrap())
}

pub static POSTGRES: LazyLock<PgServer> = LazyLock::new(|| PgServer::start(postgres_version(), &["fsync=off"]));

pub static KAFKA: LazyLock<Broker> = LazyLock::new(|| Broker::start(Tool::Kafka));
pub static RABBITMQ: LazyLock<Broker> = LazyLock::new(|| Broker::start(Tool::RabbitMq));
pub static NSQ: LazyLock<Broker> = LazyLock::new(|| Broker::start(Tool::Nsq));

pub static CLICKHOUSE: LazyLock<testkit::ClickHouse> = LazyLock::new(testkit::ClickHouse::start);
/// Between them, these two run both products, and both ways to lay out the keys.
pub static REDIS: LazyLock<testkit::Redis> = LazyLock::new(|| testkit::Redis::start(Tool::Redis, &[]));
pub static VALKEY_CLUSTER: LazyLock<testkit::Redis> =
    LazyLock::new(|| testkit::Redis::start_cluster(Tool::Valkey, &[]));

pub static HBASE: LazyLock<HBase> = LazyLock::new(HBase::start);
/// `cargo xtask test --full` also names others, like `elasticsearch-8.19.21`.
pub static SEARCH: LazyLock<Search> = LazyLock::new(|| {
    let product = std::env::var("ROWTIDE_TEST_SEARCH").unwrap_or("opensearch-3.5.0".into()).leak();
    let (name, version) = product.split_once('-').unwrap();
    Search::start(if name == "opensearch" { Tool::OpenSearch(version) } else { Tool::Elasticsearch(version) })
});

/// A test's working folder.
pub struct Scene {
    folder: tempfile::TempDir,
    pub rowtide: Rowtide,
}

impl Scene {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { rowtide: Rowtide::new(env!("CARGO_BIN_EXE_rowtide"), folder.path()), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn sqlite(&self) -> Target<'static> {
        Target::Sqlite(self.path(&format!("{:08x}.db", fastrand::u32(..))))
    }

    /// An empty target of each kind.
    pub fn targets<'a>(&self, server: &'a SqlServer) -> [Target<'a>; 2] {
        [self.sqlite(), Target::MySql(server.extra_database())]
    }

    pub fn sync(&self, source: &Database, target: &Target) -> Rowtide {
        self.rowtide.between(&source.url(), &target.url())
    }

    pub fn capture(&self, source: &Database, file: &str) -> Rowtide {
        self.rowtide.between(&source.url(), file)
    }

    pub fn lines(&self, file: &str) -> Vec<String> {
        std::fs::read_to_string(self.path(file)).unwrap().split_terminator('\n').map(str::to_owned).collect()
    }

    pub fn write_lines(&self, file: &str, lines: &[String]) -> PathBuf {
        std::fs::write(self.path(file), lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
        self.path(file)
    }

    pub fn messages(&self, file: &str) -> Vec<Value> {
        self.lines(file).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The changes to rows in a file, past its first lines. Each is its table and its op, in our format or Debezium's.
    pub fn changes_past(&self, file: &str, lines: usize) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for line in &self.lines(file)[lines..] {
            let message: Value = serde_json::from_str(line).unwrap();
            let table = message["table"].as_str().or(message["source"]["table"].as_str());
            if let Some((table, op)) =
                table.zip(message["op"].as_str()).filter(|(_, op)| !["schema", "sweep"].contains(op))
            {
                *counts.entry(format!("{table} {op}")).or_default() += 1;
            }
        }
        counts
    }

    pub fn file_has(&self, file: &str, text: &str) -> bool {
        std::fs::read(self.path(file)).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    }

    /// Pipes these lines into the target, with no state.
    pub fn apply(&self, lines: &[String], target: &Target) {
        let input = self.write_lines(&format!("{:08x}.jsonl", fastrand::u32(..)), lines);
        self.rowtide.between("-", &target.url()).reading(&input).run().ok();
    }
}

/// The URL that a sync with `--listen` serves.
pub fn address_of(sync: &Running) -> String {
    sync.await_log("the live page is at ");
    sync.log().split("is at ").nth(1).unwrap().lines().next().unwrap().to_owned()
}

/// What a sync with `--listen` serves at this path: the status code and the body.
pub fn served(sync: &Running, path: &str) -> (u16, String) {
    sync.log_while_alive();
    testkit::http("GET", &(address_of(sync) + path), &[]).unwrap()
}

pub fn await_readiness(sync: &Running, is_ready: bool) {
    testkit::eventually(|| match served(sync, "readyz") {
        (code, _) if (code == 200) == is_ready => Ok(()),
        (_, phase) => Err(format!("it is {phase}{}", sync.log())),
    });
}

/// For comparing with [`Scene::changes_past`].
pub fn counts<const N: usize>(counts: [(&str, usize); N]) -> BTreeMap<String, usize> {
    counts.map(|(what, count)| (what.to_owned(), count)).into()
}

pub fn shuffled(mut lines: Vec<String>, seed: u64) -> Vec<String> {
    fastrand::Rng::with_seed(seed).shuffle(&mut lines);
    lines
}

/// Makes the table `name (id, v)` with the ids 1 to `rows`.
pub fn numbers(source: &Database, name: &str, rows: u32) {
    let digits = "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)";
    let places = 0..rows.max(2).saturating_sub(1).ilog10() + 1;
    let id: String = places.clone().map(|place| format!(" + t{place}.d * {}", 10_u32.pow(place))).collect();
    let tables: Vec<_> = places.map(|place| format!("{digits} t{place}")).collect();
    source.run(format!(
        "CREATE TABLE {name} (id INT PRIMARY KEY, v INT NOT NULL DEFAULT 0);
         INSERT INTO {name} (id) SELECT 1{id} AS id FROM {} HAVING id <= {rows} ORDER BY id",
        tables.join(", ")
    ));
}

/// Inserts, updates, deletes and key changes on a table of `numbers`.
pub fn churn(table: &'static str, keys: u32) -> impl Fn(&mut fastrand::Rng) -> String + Send + Sync {
    move |random| {
        let id = random.u32(1..keys + keys / 10);
        let other = random.u32(1..keys + keys / 10);
        match random.u8(..10) {
            0 | 1 => format!("DELETE FROM {table} WHERE id = {id}"),
            2 => format!("INSERT INTO {table} (id) VALUES ({id})"),
            3 | 4 => format!("INSERT INTO {table} (id) VALUES ({id}), ({other}) ON DUPLICATE KEY UPDATE v = v + 1"),
            5 => format!("UPDATE {table} SET id = {other} WHERE id = {id}"),
            _ => format!("UPDATE {table} SET v = v + 1 WHERE id BETWEEN {id} AND {id} + 3"),
        }
    }
}

/// The same writes, with a pause after each.
pub fn gentle_churn(table: &'static str, keys: u32) -> impl Fn(&mut fastrand::Rng) -> String + Send + Sync {
    let next = churn(table, keys);
    move |random| next(random) + "; DO SLEEP(0.003)"
}

pub fn copy_folder(from: &Path, to: &Path) {
    let _ = std::fs::remove_dir_all(to);
    assert!(std::process::Command::new("cp").arg("-R").arg(from).arg(to).status().unwrap().success());
}

/// Defines a module with one test for MySQL and one for MariaDB, from a function that takes the server.
#[macro_export]
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn mysql() {
                super::$name(&$crate::support::MYSQL);
            }

            #[test]
            fn mariadb() {
                super::$name(&$crate::support::MARIADB);
            }
        }
    )*};
}
