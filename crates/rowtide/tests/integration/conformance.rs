//! What every target must pass. A new one joins with a line at the end.

use crate::support::{
    CLICKHOUSE, HBASE, MARIADB, MYSQL, POSTGRES, REDIS, SEARCH, Scene, VALKEY_CLUSTER, await_readiness, gentle_churn,
    numbers, served, shuffled,
};
use std::collections::BTreeSet;
use testkit::{Proxy, Target, wait_until};

type NewTarget = fn(&Scene) -> Target<'static>;

fn shuffled_doubled_and_split(new_target: NewTarget) {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "hot", 300);
    numbers(&source, "emptied", 200);
    source.run(
        "CREATE TABLE named (k VARCHAR(9) PRIMARY KEY, v INT); INSERT INTO named SELECT CONCAT('k', id), 0 FROM hot",
    );
    let capture = scene.capture(&source, "all.jsonl").with(&["--chunk-rows", "50"]);
    capture.once();
    let load = source.load(2, crate::support::churn("hot", 300));
    load.wait_for_more(1000);
    source.run(
        "UPDATE named SET k = UPPER(k) WHERE k LIKE '%1'; DELETE FROM named WHERE k LIKE '%2'; UPDATE named SET k = LOWER(k), v = 1 WHERE k LIKE 'k1%';
         TRUNCATE emptied; INSERT INTO emptied VALUES (7, 7); ALTER TABLE hot ADD COLUMN w INT DEFAULT 5;
         SET sql_log_bin = 0; DELETE FROM named WHERE k LIKE '%3'",
    );
    load.wait_for_more(1000);
    drop(load);
    capture.verb(&["resync", "named"]).run().ok();

    let lines = shuffled([scene.lines("all.jsonl"), scene.lines("all.jsonl")].concat(), 1);
    let target = new_target(&scene);
    let apply = |(index, part): (usize, &[String])| {
        scene.write_lines(&format!("{index}.jsonl"), part);
        scene.rowtide.between(&format!("{index}.jsonl"), &target.url()).spawn_once()
    };
    let processes: Vec<_> = lines.chunks(lines.len().div_ceil(3)).enumerate().map(apply).collect();
    processes.into_iter().for_each(|process| drop(process.wait().ok()));
    target.assert_equals(&source);
}

fn revisions_in_every_order(new_target: NewTarget) {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 11, 12), (2, 21, 22), (3, 31, 32)",
    );
    let capture = scene.capture(&source, "all.jsonl");
    capture.once();
    source.run(
        "ALTER TABLE t ADD c VARCHAR(5) DEFAULT 'old' AFTER id; INSERT INTO t VALUES (4, 'four', 41, 42); UPDATE t SET a = 0 WHERE id = 1;
         ALTER TABLE t CHANGE a b INT, CHANGE b a INT; INSERT INTO t VALUES (5, 'five', 51, 52); DELETE FROM t WHERE id = 2;
         ALTER TABLE t DROP a; INSERT INTO t VALUES (6, 'six', 61); UPDATE t SET c = NULL WHERE id = 4",
    );
    capture.once();
    let lines = scene.lines("all.jsonl");
    let of_revision = |revision: usize| -> Vec<_> {
        lines.iter().filter(|line| line.contains(&format!("\"revision\":{},", revision + 1))).cloned().collect()
    };
    let orders = (0..256)
        .map(|code| [0, 2, 4, 6].map(|shift| code >> shift & 3))
        .filter(|order| (0..4).all(|revision| order.contains(&revision)));
    for order in orders {
        let target = new_target(&scene);
        order.into_iter().for_each(|revision| scene.apply(&of_revision(revision), &target));
        target.compare(&source).unwrap_or_else(|difference| panic!("in the order {order:?}: {difference}"));
    }
}

/// Each message comes in a process of its own, newest first, so only what is stored can protect the target.
fn late_writes_lose(new_target: NewTarget) {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "deleted", 2);
    numbers(&source, "emptied", 2);
    let capture = scene.capture(&source, "all.jsonl");
    capture.once();
    source
        .run("UPDATE deleted SET v = 1; DELETE FROM deleted WHERE id = 1; UPDATE emptied SET v = 1; TRUNCATE emptied");
    capture.once();
    let target = new_target(&scene);
    scene.lines("all.jsonl").chunks(1).rev().for_each(|line| scene.apply(line, &target));
    target.assert_equals(&source);
}

/// Stores that go by names must not take a column for the one that had its name before.
fn names_are_used_again(new_target: NewTarget) {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(9)); INSERT INTO t VALUES (1, 1, NULL), (2, NULL, 'two'), (3, 3, 'three'), (4, 4, '4')");
    let capture = scene.capture(&source, "all.jsonl");
    capture.once();
    source.run(
        "UPDATE t SET a = 30 WHERE id = 3; DELETE FROM t WHERE id = 3; UPDATE t SET b = 'x' WHERE id = 4; UPDATE t SET b = NULL WHERE id = 4;
         ALTER TABLE t CHANGE a b INT, CHANGE b a VARCHAR(9); INSERT INTO t VALUES (5, 5, 'five');
         ALTER TABLE t DROP b; INSERT INTO t VALUES (6, 'six'); ALTER TABLE t ADD b DECIMAL(4, 1) DEFAULT 1.5; UPDATE t SET b = NULL WHERE id = 5;
         ALTER TABLE t MODIFY b DECIMAL(6, 2), RENAME COLUMN a TO c; INSERT INTO t VALUES (7, 'seven', 7);
         ALTER TABLE t RENAME COLUMN c TO a; INSERT INTO t VALUES (8, 'eight', 8)",
    );
    capture.once();
    let lines = scene.lines("all.jsonl");
    let target = new_target(&scene);
    let (late, early): (Vec<_>, Vec<_>) = lines
        .iter()
        .cloned()
        .partition(|line| line.contains(r#""a":30,"b":"three"},"source"#) || line.contains(r#""b":"x"},"source"#));
    assert_eq!(late.len(), 2);
    early.chunk_by(|_, next| !next.contains(r#""op":"schema""#)).for_each(|revision| scene.apply(revision, &target));
    target.assert_equals(&source);
    for again in [late, shuffled(lines, 3)] {
        scene.apply(&again, &target);
        target.assert_equals(&source);
    }
}

fn a_late_update_comes_with_two_revisions(new_target: NewTarget) {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(6, 1)); INSERT INTO t VALUES (1, 0)");
    let capture = scene.capture(&source, "all.jsonl");
    capture.once();
    source.run(
        "UPDATE t SET d = 1; UPDATE t SET d = 2;
         ALTER TABLE t MODIFY d DECIMAL(8, 2); INSERT INTO t VALUES (2, 0); ALTER TABLE t RENAME COLUMN d TO e; INSERT INTO t VALUES (3, 0)",
    );
    capture.once();
    let lines = scene.lines("all.jsonl");
    let target = new_target(&scene);
    let update = lines.iter().position(|line| line.contains(r#""op":"update""#)).unwrap();
    scene.apply(&lines[..update + 2], &target);
    let (schemas, rows): (Vec<_>, Vec<_>) =
        lines[update + 2..].iter().cloned().partition(|line| line.contains(r#""op":"schema""#));
    scene.apply(&[rows, vec![lines[update].clone()], schemas].concat(), &target);
    target.assert_equals(&source);
}

fn differences_are_mended(new_target: NewTarget) {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (k VARCHAR(9), n INT, j JSON, f DOUBLE, PRIMARY KEY (k, n)); INSERT INTO t VALUES ('', 1, '[1]', 0.1), ('a|b', 2, NULL, NULL)");
    let target = new_target(&scene);
    let sync = scene.sync(&source, &target);
    sync.once();
    sync.verb(&["verify"]).run().expect(0, &["compared 2 rows", "no difference"]);
    source.run("SET sql_log_bin = 0; UPDATE t SET f = 2, j = 'null' WHERE n = 1; DELETE FROM t WHERE n = 2; INSERT INTO t VALUES ('c', 3, NULL, 3)");
    let found = sync
        .verb(&["verify", "--repair"])
        .run()
        .expect(0, &["3 differences", "done: 3 changes", "all are mended"])
        .output;
    let mut found: Vec<_> = found.lines().map(|line| line.split_once(": ").unwrap().1).collect();
    found.sort();
    assert_eq!(found, [r#"different "",1 in j, f"#, r#"extra "a|b",2"#, r#"missing "c",3"#]);
    target.assert_equals(&source);
}

fn unlogged_writes_are_mended(new_target: NewTarget) {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "busy", 100);
    // More than one page of keys.
    numbers(&source, "t", 6000);
    let target = new_target(&scene);
    let running =
        scene.sync(&source, &target).with(&["--audit-every", "5s", "--listen", "0"]).expecting_mends().spawn();
    running.await_log_times("copied", 2);
    let load = source.load(1, gentle_churn("busy", 100));
    source.run("SET sql_log_bin = 0; UPDATE t SET v = 7 WHERE id = 5999; DELETE FROM t WHERE id IN (1, 6000); INSERT INTO t VALUES (0, 0)");
    wait_until("all are mended", || served(&running, "metrics").1.contains("rowtide_audit_mended_rows_total 4\n"));
    drop(load);
    target.await_equal(&source, &running);
    let log = running.stop().log;
    assert!(
        !log.contains(".busy differ") && !log.lines().any(|line| line.contains("copying") && line.contains("again")),
        "{log}"
    );
}

/// Each copy stops halfway, and then ends.
fn nothing_goes_blank(new_target: NewTarget) {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 10);
    source.run("UPDATE t SET v = id");
    let capture = scene.capture(&source, "all.jsonl");
    let target = new_target(&scene);
    let mut done = 0;
    for change in
        ["ADD KEY (v)", "MODIFY v SMALLINT NOT NULL", "DROP PRIMARY KEY, ADD PRIMARY KEY (v, id)", "DROP PRIMARY KEY"]
    {
        source.run(format!("ALTER TABLE t {change}"));
        capture.once();
        let lines = scene.lines("all.jsonl");
        let (first, rest) = lines[done..].split_at((lines.len() - done) / 2);
        scene.apply(first, &target);
        if done > 0 {
            let seen = BTreeSet::from_iter(target.pairs("t", ["id", "v"]).unwrap());
            assert_eq!(seen, (1..=10).map(|id| [id, id]).collect(), "{change}");
        }
        scene.apply(rest, &target);
        target.assert_equals(&source);
        done = lines.len();
    }
}

fn equal_rows_are_counted(new_target: NewTarget) {
    let scene = Scene::new();
    let source = MYSQL.database();
    let case = crate::cases::read("key_none_duplicates");
    let target = new_target(&scene);
    let sync = scene.sync(&source, &target);
    for part in case.split("\n-- stream\n") {
        source.run(part);
        sync.once();
        target.assert_equals(&source);
    }
    sync.verb(&["verify"]).run().expect(0, &["compared 10 rows", "no difference"]);
    source.run("SET sql_log_bin = 0; DELETE FROM bag WHERE n = 3 LIMIT 1");
    let found = sync.verb(&["verify", "--repair"]).run().expect(0, &["all are mended"]).output;
    assert!(found.contains("0 missing, 1 extra"), "{found}");
    target.assert_equals(&source);
    source.run("SET sql_log_bin = 0; UPDATE nullable_unique SET v = 9 WHERE v = 2 LIMIT 1");
    target.await_equal(&source, &sync.with(&["--audit-every", "1s"]).expecting_mends().spawn());
}

/// Has a sync write through a proxy, until `fail` has done its work. It must then go on by itself.
fn survives(new_target: NewTarget, fail: impl FnOnce(&Proxy, &dyn Fn(), &testkit::Running)) {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = new_target(&scene);
    let port = target.port().unwrap();
    let proxy = Proxy::to(port);
    // The host stays, since a certificate may name it.
    let url = target.url().replace(&format!(":{port}"), proxy.address.trim_start_matches("127.0.0.1"));
    let running = scene.rowtide.between(&source.url(), &url).with(&["--listen", "0", "--writers", "1"]).spawn();
    target.await_equal(&source, &running);
    // The sweep has a connection of its own, and would wait out a timeout before the writer's began.
    source.run("UPDATE t SET v = 2");
    target.await_equal(&source, &running);
    fail(&proxy, &|| source.run("UPDATE t SET v = 1"), &running);
    target.await_equal(&source, &running);
    await_readiness(&running, true);
}

fn a_frozen_server(new_target: NewTarget) {
    survives(new_target, |proxy, write, running| {
        proxy.freeze();
        write();
        await_readiness(running, false);
        running.await_log("waiting for the target");
        proxy.thaw();
    });
}

fn a_wedged_connection(new_target: NewTarget) {
    survives(new_target, |proxy, write, _| {
        proxy.wedge();
        write();
    });
}

macro_rules! conformance {
    ($($name:ident $(+ $over_a_network:ident)*: $new_target:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn a_file_shuffled_doubled_and_split_over_three_processes() {
                shuffled_doubled_and_split($new_target);
            }

            #[test]
            fn revisions_converge_in_every_order() {
                revisions_in_every_order($new_target);
            }

            #[test]
            fn late_writes_lose_to_rows_tombstones_and_floors() {
                late_writes_lose($new_target);
            }

            #[test]
            fn names_of_columns_are_used_again() {
                names_are_used_again($new_target);
            }

            #[test]
            fn two_revisions_spare_the_newer_update() {
                a_late_update_comes_with_two_revisions($new_target);
            }

            #[test]
            fn verify_finds_and_mends_differences() {
                differences_are_mended($new_target);
            }

            #[test]
            fn the_audit_mends_unlogged_writes() {
                unlogged_writes_are_mended($new_target);
            }

            #[test]
            fn no_schema_change_shows_readers_a_blank() {
                nothing_goes_blank($new_target);
            }

            #[test]
            fn a_table_without_a_key_is_synced_verified_and_audited() {
                equal_rows_are_counted($new_target);
            }

            $(#[test]
            fn $over_a_network() {
                super::$over_a_network($new_target);
            })*
        }
    )*};
}

conformance! {
    sqlite: Scene::sqlite;
    mysql + a_frozen_server + a_wedged_connection: |_| Target::MySql(MYSQL.extra_database());
    mariadb + a_frozen_server + a_wedged_connection: |_| Target::MySql(MARIADB.extra_database());
    postgres + a_frozen_server + a_wedged_connection: |_| Target::Postgres(POSTGRES.database());
    search + a_frozen_server + a_wedged_connection: |_| SEARCH.target();
    hbase + a_frozen_server + a_wedged_connection: |_| HBASE.target();
    clickhouse + a_frozen_server + a_wedged_connection: |_| CLICKHOUSE.target();
    redis + a_frozen_server + a_wedged_connection: |_| REDIS.target();
    redis_cluster: |_| VALKEY_CLUSTER.target();
}
