//! What every source must pass. A new one joins with a line at the end.

use crate::crashes::assert_each_change_once;
use crate::support::{MARIADB, MYSQL, POSTGRES, Scene, churn, mysql_product};
use serde_json::Value;
use std::any::Any;
use std::sync::LazyLock;
use testkit::{Database, Load, PgDatabase, Rowtide, Running, SqlServer, Target, wait_until};

/// A source with no tables yet, since not every source can take a snapshot.
struct Source {
    /// What `--from` takes.
    url: String,
    /// Whatever carries the database's changes to that URL. It ends with the test.
    _carrier: Option<Box<dyn Any>>,
    /// Where the test writes.
    database: Writable,
}

/// The statements here are the same in both kinds, apart from these.
enum Writable {
    MySql(Database<'static>),
    Postgres(PgDatabase<'static>),
}

impl Writable {
    fn run(&self, sql: &str) {
        match self {
            Self::MySql(database) => database.run(sql),
            Self::Postgres(database) => database.run(sql),
        }
    }

    fn value(&self, sql: &str) -> String {
        match self {
            Self::MySql(database) => database.value(sql),
            Self::Postgres(database) => database.value(sql),
        }
    }

    fn numbers(&self, rows: u32) {
        let values = Vec::from_iter((1..=rows).map(|id| format!("({id})"))).join(",");
        self.run(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL DEFAULT 0); INSERT INTO t (id) VALUES {values}"
        ));
    }

    /// One writer, which pauses after each statement.
    fn load(&self, pause: f64, next: fn(&mut fastrand::Rng) -> String) -> Load {
        match self {
            Self::MySql(database) => database.load(1, move |random| format!("{}; DO SLEEP({pause})", next(random))),
            Self::Postgres(database) => {
                database.load(1, move |random| format!("{}; SELECT pg_sleep({pause})", next(random)))
            }
        }
    }

    fn await_in(&self, target: &Target, running: &Running) {
        match self {
            Self::MySql(database) => target.await_equal(database, running),
            Self::Postgres(database) => target.await_equal(database, running),
        }
    }
}

impl Source {
    fn direct(server: &'static SqlServer) -> Self {
        let database = server.database();
        Self { url: database.url(), _carrier: None, database: Writable::MySql(database) }
    }

    fn postgres(_: &Scene) -> Self {
        let database = POSTGRES.database();
        Self { url: database.url(), _carrier: None, database: Writable::Postgres(database) }
    }

    fn canal(scene: &Scene) -> Self {
        // Canal reads every event of its server, and does not know all that the other tests make.
        static SERVER: LazyLock<SqlServer> = LazyLock::new(|| SqlServer::start(mysql_product(), &[]));
        let database = SERVER.database();
        let canal = crate::canal::start(scene, &database);
        Self { url: canal.url("example"), _carrier: Some(Box::new(canal)), database: Writable::MySql(database) }
    }

    fn file(scene: &Scene) -> Self {
        let database = MYSQL.database();
        let capture = scene.capture(&database, "source.jsonl").with(&["--state", "capture"]).spawn();
        capture.await_log("following");
        wait_until("the file is there", || scene.path("source.jsonl").exists());
        Self { url: "source.jsonl".into(), _carrier: Some(Box::new(capture)), database: Writable::MySql(database) }
    }

    fn sync(&self, scene: &Scene, to: &str) -> Rowtide {
        scene.rowtide.between(&self.url, to).with(&["--state", "state"])
    }
}

fn status(sync: &Rowtide) -> Value {
    serde_json::from_str(&sync.verb(&["status", "--json"]).run().output).unwrap_or_default()
}

/// Returns once it streams, so that what is written next does not come as part of a snapshot.
fn start(sync: &Rowtide) -> Running {
    let running = sync.spawn();
    wait_until("it streams", || {
        running.log_while_alive();
        status(sync)["phase"] == "streaming"
    });
    running
}

fn every_kind_of_change_arrives(scene: &Scene, source: &Source) {
    let target = scene.sqlite();
    let running = start(&source.sync(scene, &target.url()));
    for change in [
        "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9)); INSERT INTO t VALUES (1, 'one'), (2, 'two'), (3, NULL)",
        "UPDATE t SET name = 'é' WHERE id = 3",
        "UPDATE t SET id = 4 WHERE id = 1",
        "DELETE FROM t WHERE id = 2",
        "ALTER TABLE t ADD n INT DEFAULT 7; INSERT INTO t VALUES (5, 'five', 5)",
        "TRUNCATE t; INSERT INTO t VALUES (6, 'six', 6)",
    ] {
        source.database.run(change);
        source.database.await_in(&target, &running);
    }
    running.stop();
}

fn a_clean_stop_repeats_nothing(scene: &Scene, source: &Source) {
    let sync = source.sync(scene, "t.jsonl");
    let count = |text: &str| std::fs::read_to_string(scene.path("t.jsonl")).unwrap_or_default().matches(text).count();
    let updates = || count(r#""op":"update""#);
    let running = start(&sync);
    source.database.numbers(100);
    wait_until("the rows arrive", || count(r#""after":{"#) >= 100);
    running.stop();

    let load = source.database.load(0.02, |_| "UPDATE t SET v = v + 1".into());
    for signal in ["INT", "TERM", "INT"] {
        let before = updates();
        let running = sync.spawn();
        wait_until("changes flow", || updates() > before);
        running.signal(signal);
        running.wait().expect(0, &["stopped"]);
    }
    drop(load);
    let total: usize = source.database.value("SELECT SUM(v) FROM t").parse().unwrap();
    // The last changes may still be on their way to the source.
    wait_until("the last change arrives", || {
        sync.once();
        updates() >= total
    });
    assert_each_change_once(scene, total);
}

fn a_kill_loses_nothing(scene: &Scene, source: &Source) {
    let target = scene.sqlite();
    let sync = source.sync(scene, &target.url());
    let mut running = start(&sync);
    source.database.numbers(300);
    let load = source.database.load(0.003, |random| churn("t", 300)(random));
    for _ in 0..3 {
        let newest = || target.number("SELECT MAX(_version) FROM t").ok();
        let before = newest();
        wait_until("changes flow", || newest() > before);
        running.kill();
        load.wait_for_more(50);
        running = sync.spawn();
    }
    drop(load);
    source.database.await_in(&target, &running);
}

fn check_and_status_tell_how_it_stands(scene: &Scene, source: &Source) {
    let target = scene.sqlite();
    let sync = source.sync(scene, &target.url());
    source.database.numbers(3);
    sync.verb(&["check"]).run().expect(0, &["ready to sync"]);
    sync.verb(&["status"]).run().expect(2, &["no sync has kept its state"]);

    let running = start(&sync);
    source.database.await_in(&target, &running);
    wait_until("the rows are counted", || status(&sync)["written"].as_u64() >= Some(3));
    assert_eq!(status(&sync)["running"], true);
    running.stop();
    let stopped = status(&sync);
    assert!(stopped["phase"] == "stopped" && stopped["running"] == false, "{stopped}");
    assert!(!stopped.to_string().contains("hunter2"), "{stopped}");
}

macro_rules! suite {
    ($($name:ident: $new_source:expr;)*) => {$(
        mod $name {
            use super::*;

            suite!(@each $new_source; every_kind_of_change_arrives a_clean_stop_repeats_nothing a_kill_loses_nothing
                check_and_status_tell_how_it_stands);
        }
    )*};
    (@each $new_source:expr; $($test:ident)*) => {$(
        #[test]
        fn $test() {
            let new_source: fn(&Scene) -> Source = $new_source;
            let scene = Scene::new();
            super::$test(&scene, &new_source(&scene));
        }
    )*};
}

suite! {
    mysql: |_| Source::direct(&MYSQL);
    mariadb: |_| Source::direct(&MARIADB);
    postgres: Source::postgres;
    canal: Source::canal;
    file: Source::file;
}
