//! What is particular to HBase. HBase's own client does the reading here.

use crate::support::{HBASE, MYSQL, Scene, numbers};
use testkit::{Database, Target};

/// Brings a delete and a truncate to the target, and returns the updates before them, which it has not seen.
pub fn delete_and_truncate(scene: &Scene, source: &Database, target: &Target) -> Vec<String> {
    numbers(source, "deleted", 2);
    numbers(source, "emptied", 2);
    let capture = scene.capture(source, "all.jsonl");
    capture.once();
    source.run("UPDATE deleted SET v = 1 WHERE id = 1; DELETE FROM deleted WHERE id = 1; UPDATE emptied SET v = 1; TRUNCATE emptied");
    capture.once();
    let (older, others): (Vec<_>, Vec<_>) =
        scene.lines("all.jsonl").into_iter().partition(|line| line.contains(r#""op":"update""#));
    assert_eq!(older.len(), 3);
    others.chunks(6).for_each(|some| scene.apply(some, target));
    target.assert_equals(source);
    older
}

#[test]
fn deletes_and_sweeps_outlast_a_major_compaction() {
    let target = HBASE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    let older = delete_and_truncate(&scene, &source, &target);
    for table in ["deleted", "emptied"] {
        HBASE.client(&[&format!("{}:{table}", target.name()), "compact"]);
    }
    scene.apply(&older, &target);
    target.assert_equals(&source);
}

#[test]
fn cells_are_as_documented() {
    let target = HBASE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9) CHARSET latin1, note TEXT); INSERT INTO t VALUES (7, 'é', 'gone')");
    let sync = |options: &str| scene.rowtide.between(&source.url(), &(target.url() + options));
    sync("&family=cf&salt=16").once();
    source.run("UPDATE t SET note = NULL");
    sync("&family=cf&salt=16").once();
    let printed = HBASE.client(&[&format!("{}:t", target.name()), "print"]);
    let version = printed.split_whitespace().last().unwrap();
    assert_eq!(printed.replace(version, "V"), "02:7 cf _version V V\n02:7 cf id 7 V\n02:7 cf name é V\n");
    source.run("UPDATE t SET note = 'again'");
    sync("").spawn_once().wait().expect(2, &["other options", "?family=cf&salt=16"]);
}

#[test]
fn a_cell_past_the_limit_is_named_and_a_lost_table_is_copied_again() {
    let target = HBASE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB); INSERT INTO t VALUES (1, 'small'), (2, REPEAT('x', 11 << 20))");
    let sync = scene.sync(&source, &target);
    sync.spawn_once().wait().expect(1, &["rejects the row 2 of", "hbase.client.keyvalue.maxsize"]);
    sync.with(&["--dead-letter", "dead.jsonl"]).once();
    assert_eq!(scene.messages("dead.jsonl")[0]["key"]["id"], 2);
    source.run("DELETE FROM t WHERE id = 2");
    let running = sync.spawn();
    target.await_equal(&source, &running);
    HBASE.client(&[&format!("{}:t", target.name()), "drop"]);
    source.run("INSERT INTO t VALUES (3, NULL)");
    target.await_equal(&source, &running);
    // No write shows this.
    HBASE.client(&[&format!("{}:t", target.name()), "drop"]);
    target.await_equal(&source, &running);
}

#[test]
fn a_table_is_adopted_once_it_keeps_deletes() {
    let target = HBASE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 2);
    let sync = scene.sync(&source, &target);
    let table = format!("{}:t", target.name());
    HBASE.client(&[&table, "create", "put 1 old x", "put 9 id 9"]);
    sync.run().expect(2, &["rowtide did not create", "--adopt"]);
    let adopting = sync.with(&["--adopt", "--version-column", "ver"]);
    adopting.run().expect(2, &["forgets deletes", "hbase.hstore.time.to.purge.deletes"]);
    HBASE.client(&[&table, "keep-deletes"]);
    adopting.once();
    let rows = HBASE.rows(target.name(), "t").unwrap();
    assert!(rows.len() == 2 && rows.iter().all(|row| row.len() == 3 && row.contains_key("ver")), "{rows:?}");
}

#[test]
fn a_name_that_hbase_does_not_allow_gets_an_underscore() {
    let target = HBASE.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "`preis_m²`", 2);
    scene.sync(&source, &target).once();
    assert_eq!(target.pairs("preis_m_", ["id", "v"]), Ok(vec![[1, 0], [2, 0]]));
}
