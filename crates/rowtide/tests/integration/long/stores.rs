//! The type, key and DDL cases in the stores without SQL, and what takes long in any store.

use crate::cases::run_into;
use crate::support::{CLICKHOUSE, HBASE, MYSQL, REDIS, SEARCH, Scene, VALKEY_CLUSTER, churn, gentle_churn, numbers};
use serde_json::json;
use std::sync::PoisonError;
use std::time::{Duration, Instant};
use testkit::{Target, wait_until};

macro_rules! in_each_store {
    ($($case:ident)*) => {
        mod search {
            $(#[test] fn $case() { super::run_into(stringify!($case), [super::SEARCH.target(), super::SEARCH.extra_target()]); })*
        }

        mod hbase {
            $(#[test] fn $case() { super::run_into(stringify!($case), [super::HBASE.target(), super::HBASE.extra_target()]); })*
        }

        mod clickhouse {
            $(#[test] fn $case() { super::run_into(stringify!($case), [super::CLICKHOUSE.target(), super::CLICKHOUSE.extra_target()]); })*
        }

        mod redis {
            $(#[test] fn $case() { super::run_into(stringify!($case), [super::REDIS.target(), super::VALKEY_CLUSTER.target()]); })*
        }
    };
}

in_each_store! {
    columns_generated_invisible ddl_add_column ddl_change_key ddl_create_select_like ddl_drop_rename_reorder ddl_everyday
    ddl_modify_type ddl_partitions ddl_rename_swap ddl_spellings ddl_stand_in_key ddl_truncate ddl_without_key fk_collation
    key_composite key_none_duplicates key_strings
    key_unique_not_null key_updates type_bit_binary_blob type_charsets type_dates type_decimal_float type_enum_set
    type_geometry type_integers type_json type_json_numbers type_mariadb_addresses type_times type_timestamp_zones
    unique_handover version_order
}

/// PostgreSQL's cases of values.
macro_rules! from_postgres {
    ($($name:ident: $store:expr;)*) => {$(
        #[test]
        fn $name() {
            for case in ["types", "types_more", "key_updates", "key_deferred", "ddl_in_between", "toast"] {
                crate::postgres::cases::run_into(case, $store.target());
            }
        }
    )*};
}

from_postgres! {
    search_takes_every_value_of_a_postgres_database: SEARCH;
    hbase_takes_every_value_of_a_postgres_database: HBASE;
    clickhouse_takes_every_value_of_a_postgres_database: CLICKHOUSE;
    redis_takes_every_value_of_a_postgres_database: REDIS;
}

fn outage(target: &Target, stop: impl Fn(), start: impl Fn()) {
    let scene = Scene::new();
    let server = testkit::SqlServer::start(crate::support::mysql_product(), &[]);
    let source = server.database();
    numbers(&source, "t", 2000);
    source.run("ALTER TABLE t ADD filler VARCHAR(2000) DEFAULT (REPEAT('x', 2000))");
    let sync = scene.sync(&source, target).spawn();
    sync.await_log("copied");
    let load = source.load(2, gentle_churn("t", 2000));
    load.wait_for_more(100);
    stop();
    let stopped = Instant::now();
    // Some 200 MB of rows, far more than the sync may hold.
    (0..25).for_each(|_| {
        source.run("SET innodb_lock_wait_timeout = 50; LOCK TABLES t WRITE; UPDATE t SET v = v + 1; UNLOCK TABLES")
    });
    wait_until("a minute has passed", || stopped.elapsed() > Duration::from_secs(60));
    start();
    drop(load);
    target.await_equal(&source, &sync);
    assert!(sync.peak_mb() < 150.0, "{} MB", sync.peak_mb());
    sync.stop().expect(0, &["trying again"]);
}

#[test]
fn search_is_stopped_for_a_minute() {
    let server = testkit::Search::start(SEARCH.tool);
    outage(&server.target(), || server.kill(), || server.restart());
}

#[test]
fn hbase_is_stopped_for_a_minute() {
    let server = testkit::HBase::start();
    outage(&server.target(), || server.kill(), || server.restart());
}

/// `tamper` changes row 500000, removes row 600000 and adds row 2000000.
fn three_rows_among_a_million(target: &Target, tamper: impl Fn()) {
    static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let scene = Scene::new();
    let server = testkit::SqlServer::start(crate::support::mysql_product(), &[]);
    let source = server.database();
    numbers(&source, "t", 1_000_000);
    let sync = scene.sync(&source, target);
    let patience = Duration::from_secs(900);
    sync.spawn_once().wait_for(patience).ok();
    let running = sync.spawn();
    let writes = churn("t", 1000);
    let load = source.load(1, move |random| writes(random) + "; DO SLEEP(0.01)");
    tamper();
    let found = sync
        .verb(&["verify", "--repair"])
        .spawn()
        .wait_for(patience)
        .expect(0, &["3 differences", "all are mended"])
        .output;
    ["different 500000 in v", "missing 600000", "extra 2000000"]
        .iter()
        .for_each(|line| assert!(found.contains(line), "{found}"));
    drop(load);
    running.stop().expect(0, &["to copy again: 3"]);
}

fn tamper_by_sql(target: Target) {
    three_rows_among_a_million(&target, || {
        target.run("UPDATE t SET v = 7 WHERE id = 500000; DELETE FROM t WHERE id = 600000; INSERT INTO t VALUES (2000000, 0, 0)")
    });
}

mod verify_among_a_million {
    use super::*;

    #[test]
    fn in_sqlite() {
        let scene = Scene::new();
        tamper_by_sql(scene.sqlite());
    }

    #[test]
    fn in_mysql() {
        tamper_by_sql(Target::MySql(MYSQL.extra_database()));
    }

    #[test]
    fn in_an_index() {
        let target = SEARCH.target();
        three_rows_among_a_million(&target, || {
            let path = |id: u32| format!("{}t/_doc/{id}?refresh=true", target.name());
            SEARCH.ask("PUT", &path(500_000), &json!({"id": 500_000, "v": 7}));
            SEARCH.ask("DELETE", &path(600_000), &json!(null));
            SEARCH.ask("PUT", &path(2_000_000), &json!({"id": 2_000_000, "v": 0}));
        });
    }

    #[test]
    fn in_hbase() {
        let target = HBASE.target();
        let steps = [&format!("{}:t", target.name()), "put 500000 v 7", "delete 600000", "put 2000000 id 2000000"];
        three_rows_among_a_million(&target, || drop(HBASE.client(&steps)));
    }
}

#[test]
fn passwords_keys_and_certificates_in_elasticsearch() {
    let server = testkit::Search::start(testkit::Tool::Elasticsearch("8.19.21"));
    let target = server.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let to = |url: String| scene.rowtide.between(&source.url(), &url).spawn_once().wait();
    to(target.url().replace("secret", "wrong")).expect(2, &["401", "check the user and the password"]);
    to(target.url().replace("ca.pem", "other.pem")).expect(2, &["certificate", "ssl-ca"]);
    // This build of the server cannot store keys, but its refusal shows that it was given one.
    std::fs::write(scene.path("key"), "aWQ6aHVudGVyMg==\r\n").unwrap();
    let refused =
        to(target.url().replace("reader:hunter2-secret@", "") + "&api-key-file=key").expect(2, &["401", "api-key"]).log;
    assert!(
        refused.contains("unable to authenticate with provided credentials") && !refused.contains("aWQ6"),
        "{refused}"
    );
    to(target.url().replace("reader", "guest")).expect(2, &["may not write", "privilege"]);
    to(target.url().replace("reader", "owner")).ok();
    source.run("ALTER TABLE t MODIFY v TEXT");
    to(target.url().replace("reader", "owner")).ok();
    target.assert_equals(&source);
}
