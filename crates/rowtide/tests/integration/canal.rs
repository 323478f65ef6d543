//! What is particular to Canal as the source.

use crate::support::{Scene, gentle_churn, mysql_product, numbers};
use testkit::{Broker, Database, SqlServer, Target, wait_until};

/// A Canal server that follows this database from now on.
pub fn start(scene: &Scene, source: &Database) -> Broker {
    // Canal cannot do the first, full authentication without TLS.
    scene.capture(source, "-").once();
    Broker::canal(source)
}

#[test]
fn canal_feeds_mysql_through_a_restart_of_either() {
    // Canal reads every event of its server, and does not know all that the other tests make.
    let server = SqlServer::start(mysql_product(), &[]);
    let scene = Scene::new();
    let source = server.database();
    let target = Target::MySql(server.extra_database());
    let canal = start(&scene, &source);
    scene
        .rowtide
        .between(&canal.url("example").replace("secret", "wrong"), "-")
        .run()
        .expect(2, &["check the user and the password"]);
    let sync = scene.rowtide.between(&canal.url("example"), &target.url());
    let running = sync.spawn();
    source.run(
        "CREATE TABLE typed (id BIGINT UNSIGNED PRIMARY KEY, m MEDIUMINT, d DECIMAL(20, 4), f FLOAT, b BIT(9), y YEAR, ts TIMESTAMP(3) NULL, dt DATETIME(2),
            span TIME(1), raw BINARY(3), bytes BLOB, e ENUM('p', 'q'), s SET('p', 'q'), j JSON, name VARCHAR(9), essay TEXT);
         INSERT INTO typed VALUES (18446744073709551615, -1, -12.5, 0.1, 257, 2024, '2020-01-02 03:04:05.6', '2020-01-02 03:04:05', '-100:00:01.5',
            X'FF', X'00FE27', 'q', 'q,p', '{\"a\": [1, \"é\"]}', '订单😀', 'it''s'); INSERT INTO typed (id) VALUES (1)",
    );
    numbers(&source, "t", 500);
    target.await_equal(&source, &running);
    source.run(
        "ALTER TABLE typed RENAME COLUMN name TO title, ADD extra INT DEFAULT 4; UPDATE typed SET id = 2 WHERE id = 1",
    );
    target.await_equal(&source, &running);

    let load = source.load(1, gentle_churn("t", 500));
    load.wait_for_more(600);
    running.kill();
    let running = sync.spawn();
    running.await_log("following");
    load.wait_for_more(300);
    canal.restart();
    load.wait_for_more(300);
    drop(load);
    target.await_equal(&source, &running);
    source.run("TRUNCATE t; INSERT INTO t VALUES (1, 1)");
    target.await_equal(&source, &running);
    // After each of these swaps, only the next row would tell the table's columns.
    let swap = "RENAME TABLE t TO _t_del, _t_del TO t; CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY, v INT)";
    let anew = "DROP TABLE t; CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY, v INT)";
    for (id, ddl) in (2..).zip([swap, &format!("{swap}; TRUNCATE t"), anew]) {
        source.run(format!("{ddl}; INSERT INTO t VALUES ({id}, 1)"));
        target.await_equal(&source, &running);
    }
    running.stop().expect(0, &["changes only"]);
    let hiding =
        scene.rowtide.between(&canal.url("example"), "hidden.jsonl").with(&["--exclude-columns", "t.v"]).spawn();
    source.run("UPDATE t SET v = 3");
    wait_until("the update arrives", || scene.file_has("hidden.jsonl", "update"));
    source.run("RENAME TABLE t TO u");
    hiding.wait().expect(1, &["was renamed to", "does not hold there"]);
    source.run("RENAME TABLE u TO t");
    source.run("SET binlog_format = STATEMENT, transaction_isolation = SERIALIZABLE; UPDATE t SET v = 2");
    sync.spawn().wait().expect(1, &["logged as a statement", "binlog_format=ROW"]);
}
