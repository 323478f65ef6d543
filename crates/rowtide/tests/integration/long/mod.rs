//! Tests that take minutes or gigabytes, or need other tools. Only `cargo xtask test --full` runs them.

mod peers;
mod stores;

use crate::support::{MYSQL, Scene, mysql_product, numbers};
use testkit::SqlServer;

#[test]
fn everyday_ddl_on_a_million_rows_reads_only_a_sample() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1_000_000);
    let targets = scene.targets(&MYSQL);
    targets.iter().for_each(|target| drop(scene.sync(&source, target).once()));
    source.run(
        "ALTER TABLE t ADD w VARCHAR(9) NOT NULL DEFAULT 'filled'; UPDATE t SET w = 'set' WHERE id = 1;
         ALTER TABLE t RENAME COLUMN w TO x; ALTER TABLE t DROP v; INSERT INTO t VALUES (0, 'new')",
    );
    for target in &targets {
        let log = scene.sync(&source, target).with(&["-v"]).once().expect(0, &["done: 2 changes"]).log;
        // A few rows are read to confirm the new column's values.
        assert!(log.lines().all(|line| !line.contains("chunk") || line.contains(": 16 rows")), "{log}");
        target.assert_equals(&source);
    }
}

#[test]
fn a_log_file_past_4_gib() {
    let scene = Scene::new();
    let server = SqlServer::start(mysql_product(), &[]);
    let source = server.database();
    let elsewhere = server.extra_database();
    let target = scene.sqlite();
    numbers(&source, "t", 3);
    elsewhere.run("CREATE TABLE void (b LONGBLOB) ENGINE = BLACKHOLE");
    let sync = scene.rowtide.between(&(source.url() + "?ssl-mode=DISABLED"), &target.url());
    sync.once();
    let filler = format!("INSERT INTO {}.void VALUES (REPEAT('x', 1 << 24));", elsewhere.name).repeat(260);
    source.run(format!(
        "BEGIN; UPDATE t SET v = 1; {filler} UPDATE t SET v = 2 WHERE id = 2; COMMIT; DELETE FROM t WHERE id = 3"
    ));
    assert!(!sync.once().log.contains("again"));
    target.assert_equals(&source);

    // The transaction ends where the event that closes its file begins.
    let file = server
        .client()
        .rows("SHOW BINARY LOGS")
        .into_iter()
        .find(|file| file.number::<u64>(1) > Some(1 << 32))
        .unwrap();
    let rotate_bytes = 19 + 8 + file.text(0).len() as u64 + 4;
    let start = format!("{}:{}", file.text(0), file.number::<u64>(1).unwrap() - rotate_bytes);
    let output =
        scene.rowtide.between(&(source.url() + "?ssl-mode=DISABLED"), "-").with(&["--start-at", &start]).once().output;
    assert_eq!((output.matches("\"update\"").count(), output.matches("\"delete\"").count()), (0, 1));
}

#[test]
fn a_cascade_among_300_000_children() {
    crate::cascades::three_levels(&crate::support::MYSQL, 2000);
}

#[test]
fn a_table_of_200_000_rows_without_a_key() {
    crate::keyless::killed_twice(&crate::support::MYSQL, 200_000);
}
