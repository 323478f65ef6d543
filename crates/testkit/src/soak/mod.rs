//! Money transfers, key changes and DDL, through each route and into each target, while things break.

mod faults;
mod round;

use crate::{Broker, HBase, Product, Search, SqlServer, Tool};
use round::Round;
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

/// `None` is straight from the source.
pub type Route = Option<Tool>;

/// A kind of target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// A SQLite file.
    Sqlite,
    /// A second MySQL server.
    MySql,
    /// OpenSearch.
    Search,
    /// HBase.
    HBase,
}

/// Every way from the source to a target.
pub const ROUTES: [Route; 4] = [None, Some(Tool::Kafka), Some(Tool::RabbitMq), Some(Tool::Nsq)];
/// Every kind of target.
pub const STORES: [Store; 4] = [Store::Sqlite, Store::MySql, Store::Search, Store::HBase];

/// Each but the source starts when it is first needed.
struct Servers {
    source: SqlServer,
    mysql: LazyCell<SqlServer>,
    search: LazyCell<Search>,
    hbase: LazyCell<HBase>,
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

/// Shares the time among the pairs. Panics if a target goes wrong.
pub fn run(program: &Path, pairs: &[(Route, Store)], time: Duration, seed: u64) -> Outcome {
    let servers = Servers {
        source: SqlServer::start(Product::mysql("8.4"), &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]),
        // As MySQL has it by default: a commit that is confirmed is kept.
        mysql: LazyCell::new(|| SqlServer::start(Product::mysql("8.4"), &["--innodb-flush-log-at-trx-commit=1"])),
        search: LazyCell::new(|| Search::start(Tool::OpenSearch("3.5.0"))),
        hbase: LazyCell::new(HBase::start),
    };
    let mut outcome = Outcome::default();
    let mut random = fastrand::Rng::with_seed(seed);
    let end = Instant::now() + time;
    for (done, &(route, store)) in pairs.iter().enumerate() {
        let share = end.saturating_duration_since(Instant::now()) / (pairs.len() - done) as u32;
        let started = Instant::now();
        let broker = route.map(Broker::start);
        let faults =
            Round::start(program, &servers, broker.as_ref(), store, random.fork()).run(started + share, &mut outcome);
        let route = route.map_or("directly".into(), |tool| format!("through {tool:?}"));
        println!(
            "{route} into {store:?}: equal after {:.0} s and {}",
            started.elapsed().as_secs_f64(),
            faults.join(", ")
        );
    }
    outcome
}
