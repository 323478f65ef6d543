//! Money transfers, key changes and DDL, through each route and into each target, while things break.

mod bank;
mod faults;
mod mysql;
mod postgres;
mod round;
mod views;

use crate::{Broker, ClickHouse, HBase, PgServer, Product, Redis, Search, SqlServer, Tool};
use round::Round;
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

/// A kind of source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// With GTIDs.
    MySql,
    /// The newest version.
    Postgres,
}

/// `None` is straight from the source.
pub type Route = Option<Tool>;

/// A kind of target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// A SQLite file.
    Sqlite,
    /// A second MySQL server.
    MySql,
    /// A second PostgreSQL server.
    Postgres,
    /// OpenSearch.
    Search,
    /// HBase.
    HBase,
    /// ClickHouse.
    ClickHouse,
    /// Valkey, with its append-only file.
    Redis,
}

/// Every kind of source.
pub const ORIGINS: [Origin; 2] = [Origin::MySql, Origin::Postgres];
/// Every way from the source to a target.
pub const ROUTES: [Route; 4] = [None, Some(Tool::Kafka), Some(Tool::RabbitMq), Some(Tool::Nsq)];
/// Every kind of target.
pub const STORES: [Store; 7] =
    [Store::Sqlite, Store::MySql, Store::Postgres, Store::Search, Store::HBase, Store::ClickHouse, Store::Redis];

/// Each starts when it is first needed.
struct Servers {
    mysql_source: LazyCell<SqlServer>,
    postgres_source: LazyCell<PgServer>,
    mysql: LazyCell<SqlServer>,
    postgres: LazyCell<PgServer>,
    search: LazyCell<Search>,
    hbase: LazyCell<HBase>,
    clickhouse: LazyCell<ClickHouse>,
    redis: LazyCell<Redis>,
}

/// What a soak has come through.
#[derive(Debug, Default)]
pub struct Outcome {
    /// How often each fault was injected.
    pub faults: BTreeMap<&'static str, u32>,
    /// How many statements the source has run.
    pub statements: u64,
    /// How often the target's accounts were read while none was allowed to go back.
    pub strict_looks: u64,
}

/// Shares the time among the paths. Panics if a target goes wrong.
pub fn run(program: &Path, paths: &[(Origin, Route, Store)], time: Duration, seed: u64) -> Outcome {
    let servers = Servers {
        mysql_source: LazyCell::new(|| {
            SqlServer::start(Product::mysql("8.4"), &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"])
        }),
        postgres_source: LazyCell::new(|| PgServer::start(18, &[])),
        postgres: LazyCell::new(|| PgServer::start(18, &[])),
        // As MySQL has it by default: a commit that is confirmed is kept.
        mysql: LazyCell::new(|| SqlServer::start(Product::mysql("8.4"), &["--innodb-flush-log-at-trx-commit=1"])),
        search: LazyCell::new(|| Search::start(Tool::OpenSearch("3.5.0"))),
        hbase: LazyCell::new(HBase::start),
        clickhouse: LazyCell::new(ClickHouse::start),
        redis: LazyCell::new(|| Redis::start(Tool::Valkey, &["--appendonly", "yes"])),
    };
    let mut outcome = Outcome::default();
    let mut random = fastrand::Rng::with_seed(seed);
    let end = Instant::now() + time;
    for (done, &(origin, route, store)) in paths.iter().enumerate() {
        let share = end.saturating_duration_since(Instant::now()) / (paths.len() - done) as u32;
        let started = Instant::now();
        let broker = route.map(Broker::start);
        let faults = Round::start(program, &servers, origin, broker.as_ref(), store, random.fork())
            .run(started + share, &mut outcome);
        let route = route.map_or("directly".into(), |tool| format!("through {tool:?}"));
        println!(
            "from {origin:?} {route} into {store:?}: equal after {:.0} s and {}",
            started.elapsed().as_secs_f64(),
            faults.join(", ")
        );
    }
    outcome
}
