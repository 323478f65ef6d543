//! Sources that die, are replaced, or lose their log. Each test has servers of its own.

use crate::support::{GTIDS, MYSQL, Scene, gentle_churn, mysql_product, numbers};
use testkit::{Database, Product, Proxy, SqlServer, Target, wait_until};

fn start(product: &Product, options: &[&str]) -> SqlServer {
    let replication: &[&str] = if *product == Product::MariaDb { &["--log-slave-updates"] } else { &GTIDS };
    SqlServer::start(product.clone(), &[replication, options].concat())
}

fn replicate(replica: &SqlServer, primary: &SqlServer) {
    replica.client().run(match replica.is_mariadb() {
        true => format!("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos; START REPLICA", primary.port),
        false => format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1; START REPLICA",
            primary.port
        ),
    });
}

fn await_replicated(source: &Database, replica: &SqlServer) {
    let query = if replica.is_mariadb() { "SELECT @@gtid_binlog_pos" } else { "SELECT @@gtid_executed" };
    wait_until("the replica catches up", || replica.client().value(query) == source.value(query));
}

fn purge(server: &SqlServer) {
    server.client().run("FLUSH BINARY LOGS");
    purge_older(server);
}

fn purge_older(server: &SqlServer) {
    let newest = server.log_end();
    // A file that a stream still has open is not purged.
    wait_until("the log is purged", || {
        server
            .client()
            .rows(format!("PURGE BINARY LOGS TO '{}'; SHOW BINARY LOGS", newest.split(':').next().unwrap()))
            .len()
            == 1
    });
}

fn a_replica_that_lacks_transactions_is_promoted(product: Product) {
    let scene = Scene::new();
    let primary = start(&product, &[]);
    let replica = start(&product, &[]);
    replicate(&replica, &primary);
    let source = primary.database();
    let target = scene.sqlite();
    numbers(&source, "t", 1000);
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", primary.port, replica.port);
    let running = scene.rowtide.between(&source.url_at(&hosts), &target.url()).spawn();
    let load = source.load(2, gentle_churn("t", 1000));
    running.await_log("copied");
    let promoted = replica.database_named(&source.name);
    wait_until("the replica has some changes", || {
        replica
            .client()
            .0
            .first(format!("SELECT MAX(v) > 0 FROM {}.t", source.name))
            .is_ok_and(|row| row.text(0) == "1")
    });
    promoted.run("STOP REPLICA");
    source.run("INSERT INTO t VALUES (-1, 0)");
    wait_until("the target is ahead of the replica", || target.number("SELECT MIN(id) FROM t") == Ok(-1));
    primary.kill();
    drop(load);
    promoted.run("RESET REPLICA ALL; INSERT INTO t VALUES (-2, 0)");
    promoted.load(2, gentle_churn("t", 1000)).wait_for_more(200);
    target.await_equal(&promoted, &running);
    running.stop().expect(0, &["again: the source"]);
}

fn a_replica_that_has_everything_takes_over_the_address(product: Product) {
    let scene = Scene::new();
    let primary = start(&product, &[]);
    let replica = start(&product, &[]);
    replicate(&replica, &primary);
    let source = primary.database();
    let address = Proxy::to(primary.port);
    numbers(&source, "t", 100);
    await_replicated(&source, &replica);
    let promoted = replica.database_named(&source.name);
    let target = scene.sqlite();
    let from_replica = scene.sqlite();
    let running = scene.rowtide.between(&source.url_at(&address.address), &target.url()).spawn();
    let reading_replica = scene.sync(&promoted, &from_replica).spawn();
    if !replica.is_mariadb() {
        // The replica's own transaction, which writes to no table.
        promoted.run("FLUSH PRIVILEGES");
    }
    source.load(2, gentle_churn("t", 100)).wait_for_more(100);
    if product == Product::mysql("8.4") {
        source.run("SET gtid_next = 'AUTOMATIC:blue'; UPDATE t SET v = v + 1");
    }
    from_replica.await_equal(&source, &reading_replica);
    target.await_equal(&source, &running);

    // The replica gets these while we cannot, and its files have other numbers.
    address.redirect(testkit::free_port());
    address.cut();
    promoted.run("FLUSH LOCAL BINARY LOGS");
    source.run("DELETE FROM t LIMIT 10; ALTER TABLE t ADD w INT DEFAULT 3");
    wait_until("the replica has the column", || promoted.client().0.query("SELECT w FROM t").is_ok());
    primary.kill();
    promoted.run("STOP REPLICA; RESET REPLICA ALL; UPDATE t SET w = 4 LIMIT 5");
    address.redirect(replica.port);
    target.await_equal(&promoted, &running);
    let log = running.stop().log;
    assert!(!log.contains("again: "), "{log}");
    promoted.run("DELETE FROM t LIMIT 1");
    scene.rowtide.between(&source.url_at(&address.address), &target.url()).once().expect(0, &["done: 1 changes"]);
}

fn a_replica_with_an_old_write_of_its_own_is_promoted(product: Product) {
    let scene = Scene::new();
    let primary = start(&product, &[]);
    let replica = start(&product, &[]);
    replicate(&replica, &primary);
    let source = primary.database();
    let target = scene.sqlite();
    numbers(&source, "t", 3);
    await_replicated(&source, &replica);
    let promoted = replica.database_named(&source.name);
    let sync = scene
        .rowtide
        .between(&source.url_at(&format!("127.0.0.1:{},127.0.0.1:{}", primary.port, replica.port)), &target.url());
    let domain = if replica.is_mariadb() { "SET gtid_domain_id = 7, server_id = 7777;" } else { "" };
    promoted.run(format!("{domain} UPDATE t SET v = 5; FLUSH LOCAL BINARY LOGS"));
    source.run("UPDATE t SET v = 6");
    sync.once();
    wait_until("the replica catches up", || promoted.value("SELECT MIN(v) FROM t") == "6");
    primary.kill();
    sync.once().expect(0, &["writes of its own"]);
    target.assert_equals(&promoted);
}

fn the_log_is_purged_reset_and_restarted(product: Product, options: &[&str]) {
    let scene = Scene::new();
    let server = SqlServer::start(product, options);
    let source = server.database();
    let target = scene.sqlite();
    let log_only = scene.sqlite();
    numbers(&source, "t", 50);
    let sync = scene.sync(&source, &target);
    let no_snapshot = scene.sync(&source, &log_only).with(&["--no-snapshot"]);
    let reset = || {
        let _ = server
            .client()
            .0
            .execute("RESET MASTER")
            .or_else(|_| server.client().0.execute("RESET BINARY LOGS AND GTIDS"));
    };
    sync.once();
    // The same file name, the same GTIDs and a longer log, none of which mean the same.
    reset();
    (0..20).for_each(|_| source.run("DELETE FROM t LIMIT 1"));
    sync.once().expect(0, &["again: the source's log was"]);
    target.assert_equals(&source);

    no_snapshot.once();
    source.run("DELETE FROM t LIMIT 5");
    purge(&server);
    source.run("INSERT INTO t VALUES (99, 9)");
    sync.once().expect(0, &["again: the source's log was purged"]);
    target.assert_equals(&source);
    no_snapshot.run().expect(1, &["purged", "rowtide resync", "--accept-gap"]);
    no_snapshot.with(&["--accept-gap"]).once();
    assert_eq!(log_only.number("SELECT SUM(id) FROM t"), Ok(99));

    let running = sync.spawn();
    running.await_log("following");
    server.restart();
    source.run("UPDATE t SET v = 1");
    target.await_equal(&source, &running);
    assert!(!running.stop().log.contains("again: "));
}

#[test]
fn another_server_without_gtids_is_noticed_and_a_silent_replica_refused() {
    let scene = Scene::new();
    let first = SqlServer::start(mysql_product(), &[]);
    let second = SqlServer::start(mysql_product(), &["--log-replica-updates=OFF"]);
    let source = first.database();
    let address = Proxy::to(first.port);
    let target = scene.sqlite();
    second.client().run(format!("CREATE DATABASE {}", source.name));
    let other = second.database_named(&source.name);
    numbers(&source, "t", 10);
    numbers(&other, "t", 7);
    let sync = scene.rowtide.between(&source.url_at(&address.address), &target.url());
    sync.once();
    address.redirect(second.port);
    sync.once().expect(0, &["again: the source is another server"]);
    target.assert_equals(&other);
    other.run(format!("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}", first.port));
    sync.run().expect(2, &["does not log the changes it applies", "log_replica_updates=ON"]);
}

#[test]
fn mysql_fails_over_to_a_replica_that_lacks_transactions() {
    a_replica_that_lacks_transactions_is_promoted(mysql_product());
}

#[test]
fn mariadb_fails_over_to_a_replica_that_lacks_transactions() {
    a_replica_that_lacks_transactions_is_promoted(Product::MariaDb);
}

#[test]
fn mysql_fails_over_without_a_copy() {
    a_replica_that_has_everything_takes_over_the_address(mysql_product());
}

#[test]
fn mariadb_fails_over_without_a_copy() {
    a_replica_that_has_everything_takes_over_the_address(Product::MariaDb);
}

#[test]
fn mysql_fails_over_to_a_replica_with_an_old_write_of_its_own() {
    a_replica_with_an_old_write_of_its_own_is_promoted(mysql_product());
}

#[test]
fn mariadb_fails_over_to_a_replica_with_an_old_write_of_its_own() {
    a_replica_with_an_old_write_of_its_own_is_promoted(Product::MariaDb);
}

#[test]
fn a_prepared_delete_cascades_after_its_log_was_purged() {
    let scene = Scene::new();
    let server = SqlServer::start(mysql_product(), &[]);
    let source = server.database();
    let target = scene.sqlite();
    numbers(&source, "parent", 3);
    source.run("CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE); INSERT INTO child SELECT id FROM parent");
    let sync = scene.sync(&source, &target);
    let mut client = source.client();
    sync.once();
    client.run("XA START 'x'; DELETE FROM parent WHERE id = 1; XA END 'x'; XA PREPARE 'x'");
    source.run("FLUSH BINARY LOGS");
    sync.once();
    purge_older(&server);
    client.run("XA COMMIT 'x'");
    sync.once().expect(0, &["an XA transaction"]);
    target.assert_equals(&source);
}

#[test]
fn mysql_loses_its_log() {
    the_log_is_purged_reset_and_restarted(mysql_product(), &[]);
}

#[test]
fn mysql_loses_its_log_with_gtids() {
    the_log_is_purged_reset_and_restarted(mysql_product(), &GTIDS);
}

#[test]
fn mariadb_loses_its_log() {
    the_log_is_purged_reset_and_restarted(Product::MariaDb, &[]);
}

#[test]
fn a_source_goes_offline_behind_a_host_that_refuses_us() {
    let scene = Scene::new();
    let stranger = start(&mysql_product(), &[]);
    let server = start(&mysql_product(), &[]);
    stranger.client().run("DROP USER reader");
    let source = server.database();
    let target = scene.sqlite();
    numbers(&source, "t", 10);
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", stranger.port, server.port);
    let running = scene.rowtide.between(&source.url_at(&hosts), &target.url()).spawn();
    target.await_equal(&source, &running);
    source.run("SET GLOBAL offline_mode = ON; UPDATE t SET v = 1");
    running.await_log("offline mode");
    source.run("SET GLOBAL offline_mode = OFF");
    target.await_equal(&source, &running);
}

#[test]
fn a_target_is_found_behind_a_host_that_refuses_us() {
    let scene = Scene::new();
    let stranger = start(&mysql_product(), &[]);
    stranger.client().run("RENAME USER root@localhost TO other@localhost");
    let source = MYSQL.database();
    let copy = MYSQL.extra_database();
    numbers(&source, "t", 10);
    let url = format!("mysql://root@127.0.0.1:{},127.0.0.1:{}/{}", stranger.port, MYSQL.port, copy.name);
    scene.rowtide.between(&source.url(), &url).once();
    Target::MySql(copy).assert_equals(&source);
}
