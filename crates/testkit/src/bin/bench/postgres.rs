//! PostgreSQL as the source and as the target, beside its own programs and Debezium.

use crate::measure::{Cost, measure, median};
use crate::peers::DEBEZIUM;
use crate::{count_rows, report, rowtide_in};
use std::process::Command;
use testkit::{PgDatabase, PgServer, Rowtide, Target};

const VERSION: u32 = 18;
const SETTINGS: [&str; 2] = ["shared_buffers=1GB", "max_wal_size=8GB"];
const RUNS: usize = 5;
const PEER_RUNS: usize = 3;

/// A database that has run the workload, with a slot from before it.
struct Workload<'a> {
    source: PgDatabase<'a>,
    folder: tempfile::TempDir,
    name: &'static str,
    changes: u64,
    rows: u64,
}

impl<'a> Workload<'a> {
    fn load(server: &'a PgServer, name: &'static str, rows: u64, per_transaction: u64) -> Self {
        eprintln!("loading \"{name}\" into PostgreSQL");
        let source = server.database_with("");
        source.run(format!(
            "{} CREATE PUBLICATION peer FOR TABLE orders; SELECT pg_create_logical_replication_slot('first', 'pgoutput');
             SET synchronous_commit = off; CALL fill({rows}, {per_transaction}); CALL churn({rows}, {per_transaction}); VACUUM ANALYZE orders",
            include_str!("workload-postgres.sql")
        ));
        source.admin().run("CHECKPOINT");
        Self {
            source,
            folder: tempfile::tempdir().expect("a temporary folder"),
            name,
            changes: rows * 2,
            rows: rows * 8 / 10,
        }
    }

    /// A run uses its slot up, so each gets a copy of the first.
    fn renew_slot(&self) {
        let drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = 'slot'";
        testkit::eventually(|| self.source.client().0.execute(drop).map_err(|error| error.cause));
        self.source.run("SELECT pg_copy_logical_replication_slot('first', 'slot')");
    }

    /// A run with `--once`, no TLS and a new state.
    fn sync(&self, options: &str, to: &str) -> Rowtide {
        let from = format!("{}?sslmode=disable{options}", self.source.url());
        rowtide_in(self.folder.path()).between(&from, to).with(&[
            "--once",
            "--state",
            &format!("state-{}", fastrand::u64(..)),
        ])
    }

    fn follow(&self, to: &str) -> Rowtide {
        self.renew_slot();
        self.sync("&publication=peer&slot=slot", to).with(&["--no-snapshot"])
    }

    fn download(&self) -> Command {
        self.renew_slot();
        let end = self.source.value("SELECT pg_current_wal_flush_lsn()");
        let mut download = self.source.tool("pg_recvlogical");
        download.args(["--start", "--slot=slot", "--file=-", "-o", "proto_version=1", "-o", "publication_names=peer"]);
        download.args(["--dbname", &self.source.name, "--endpos", &end]);
        download
    }

    fn log_to_lines(&self) {
        count_rows(&self.follow("-"), self.changes);
        let what = format!("PostgreSQL's log, \"{}\"", self.name);
        let ours = compare(
            &what,
            self.changes,
            || measure(&mut self.follow("-").command()),
            "`pg_recvlogical`",
            || measure(&mut self.download()),
        );
        let peer = |_| {
            self.renew_slot();
            DEBEZIUM.run_on(self.source.server.port, &self.source.name, self.changes, Some("slot:0"))
        };
        beside(DEBEZIUM.name, self.changes, median(&Vec::from_iter((0..PEER_RUNS).map(peer))), ours);
    }

    fn copy_to_lines(&self) {
        count_rows(&self.sync("", "-"), self.rows);
        let dump = || measure(&mut self.source.tool("pg_dump"));
        compare("PostgreSQL's copy", self.rows, || measure(&mut self.sync("", "-").command()), "`pg_dump`", dump);
    }

    /// Each run has a new server, so that none inherits another's dirty pages.
    fn fill_postgres(&self, sync: impl Fn(&str) -> Rowtide) -> Cost {
        let server = PgServer::start(VERSION, &SETTINGS);
        let target = server.database_with("");
        // Both ways of copying then fill the same table.
        target.run("CREATE TYPE order_status AS ENUM ('new', 'paid', 'shipped', 'done')");
        let cost = measure(&mut sync(&(target.url() + "?sslmode=disable")).command());
        Target::Postgres(target).assert_equals(&self.source);
        cost
    }

    fn dump_and_load(&self) -> Cost {
        let server = PgServer::start(VERSION, &SETTINGS);
        let target = server.database_with("");
        let dump = self.source.tool("pg_dump");
        let mut pipe = Command::new("sh");
        pipe.args(["-c", r#""$0" --no-publications | "$1" -X -q -v ON_ERROR_STOP=1 "$2""#]).arg(dump.get_program());
        pipe.arg(target.tool("psql").get_program()).arg(target.url());
        let cost = measure(pipe.envs(dump.get_envs().filter_map(|(name, value)| Some((name, value?)))));
        assert_eq!(target.value("SELECT count(*) FROM orders"), self.rows.to_string());
        cost
    }

    fn log_into_postgres(&self) {
        let costs = Vec::from_iter((0..PEER_RUNS).map(|_| self.fill_postgres(|to| self.follow(to))));
        report(&format!("Log into PostgreSQL, \"{}\"", self.name), self.changes, median(&costs), "");
    }
}

fn beside(name: &str, count: u64, theirs: Cost, ours: Cost) {
    report(name, count, theirs, &format!("rowtide is {:.2} times as fast", theirs.seconds / ours.seconds));
}

/// Runs both in turn, and reports their medians. Gives ours.
fn compare(what: &str, count: u64, ours: impl Fn() -> Cost, name: &str, theirs: impl Fn() -> Cost) -> Cost {
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| (ours(), theirs())).unzip();
    let slowest = ours.iter().map(|cost| cost.seconds).fold(0.0, f64::max);
    report(what, count, median(&ours), &format!("slowest run {slowest:.2} s"));
    beside(name, count, median(&theirs), median(&ours));
    median(&ours)
}

/// Each workload has a server of its own, so that its log ends with it.
pub(crate) fn rates() {
    for (name, rows, per_transaction) in [("bulk", 1_000_000, 100), ("oltp", 100_000, 1)] {
        let server = PgServer::start(VERSION, &SETTINGS);
        let workload = Workload::load(&server, name, rows, per_transaction);
        workload.log_to_lines();
        workload.log_into_postgres();
        if per_transaction > 1 {
            workload.copy_to_lines();
            let copy = || workload.fill_postgres(|to| workload.sync("", to));
            compare("Copy into PostgreSQL", workload.rows, copy, "`pg_dump` piped into `psql`", || {
                workload.dump_and_load()
            });
        }
    }
}
