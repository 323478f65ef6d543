//! Servers whose binlog leaves changes out. Each test has servers of its own.

use crate::support::{GTIDS, MYSQL, Scene, mysql_product, numbers};
use testkit::{Product, SqlServer, Target, wait_until};

/// Has `server` follow `upstream` for one statement. MariaDB does so on a connection with a name.
fn demote(server: &SqlServer, upstream: &SqlServer, database: &str, statement: &str) {
    let start = upstream.log_end();
    let (file, offset) = start.split_once(':').unwrap();
    let port = upstream.port;
    server.client().run(match server.is_mariadb() {
        true => format!(
            "CHANGE MASTER 'up' TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', \
             MASTER_LOG_FILE = '{file}', MASTER_LOG_POS = {offset}; START REPLICA 'up'"
        ),
        false => format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', \
             SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset}; START REPLICA"
        ),
    });
    let sum = |server: &SqlServer| server.database_named(database).value("SELECT SUM(v) FROM t");
    upstream.database_named(database).run(statement);
    wait_until("it has applied that", || sum(server) == sum(upstream));
}

fn promote(server: &SqlServer) {
    let name = if server.is_mariadb() { "'up'" } else { "" };
    server.client().run(format!("STOP REPLICA {name}; RESET REPLICA {name} ALL"));
}

fn a_primary_is_demoted_for_a_while(product: Product, options: &[&str]) {
    let scene = Scene::new();
    let [server, upstream] = [(); 2].map(|()| SqlServer::start(product.clone(), options));
    let source = server.database();
    upstream.client().run(format!("CREATE DATABASE {}", source.name));
    numbers(&upstream.database_named(&source.name), "t", 3);
    numbers(&source, "t", 3);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target);
    sync.once();

    demote(&server, &upstream, &source.name, "UPDATE t SET v = 1");
    let as_root = scene.rowtide.between(&source.root_url(), &target.url());
    as_root.verb(&["check"]).run().expect(2, &["a replica that does not log"]);
    promote(&server);
    sync.once().expect(0, &["again: the source has applied changes as a replica"]);
    target.assert_equals(&source);

    let running = sync.spawn();
    running.await_log("following");
    demote(&server, &upstream, &source.name, "UPDATE t SET v = 2");
    running.wait().expect(2, &["a replica that does not log"]);
    promote(&server);
    sync.once();
    target.assert_equals(&source);
}

mod a_primary_is_demoted_for_a_while {
    use super::*;

    #[test]
    fn mysql() {
        a_primary_is_demoted_for_a_while(mysql_product(), &[GTIDS[0], GTIDS[1], "--log-replica-updates=OFF"]);
    }

    #[test]
    fn mariadb() {
        a_primary_is_demoted_for_a_while(Product::MariaDb, &[]);
    }
}

#[test]
fn a_binlog_filter_that_can_hide_ddl_is_refused() {
    let scene = Scene::new();
    let server = SqlServer::start(Product::MariaDb, &["--binlog-do-db=shop"]);
    server.client().run("CREATE DATABASE shop");
    let source = server.database_named("shop");
    numbers(&source, "t", 3);
    let target = scene.sqlite();
    let refusal = ["binlog-do-db", "TRUNCATE", "?binlog-filter=accept"];
    scene.sync(&source, &target).verb(&["check"]).run().expect(2, &refusal);
    scene.sync(&source, &target).spawn_once().wait().expect(2, &refusal);
    scene.rowtide.between(&(source.url() + "?binlog-filter=accept"), &target.url()).once();
    target.assert_equals(&source);
}

#[test]
fn a_target_that_logs_statements_is_filled() {
    let scene = Scene::new();
    let server = SqlServer::start(Product::MariaDb, &["--binlog-format=STATEMENT"]);
    let target = Target::MySql(server.extra_database());
    let source = MYSQL.database();
    numbers(&source, "t", 300);
    let running = scene.sync(&source, &target).spawn();
    source.load(2, crate::support::churn("t", 300)).wait_for_more(1000);
    target.await_equal(&source, &running);
}

#[test]
fn another_tools_format_refuses_partial_row_images() {
    let scene = Scene::new();
    let server = SqlServer::start(Product::MariaDb, &[]);
    let source = server.database();
    numbers(&source, "t", 3);
    let capture = scene.capture(&source, "t.jsonl").with(&["--format", "debezium"]);
    capture.once();
    source.run("SET binlog_row_image = MINIMAL; UPDATE t SET v = 1");
    capture.spawn_once().wait().expect(1, &["only part of a row", "--accept-gap"]);
    capture.with(&["--accept-gap"]).once();
    source.run("SET GLOBAL binlog_row_image = NOBLOB");
    capture.verb(&["check"]).run().expect(2, &["binlog_row_image=NOBLOB", "binlog_row_image = 'FULL'"]);
}

#[test]
fn another_tools_format_refuses_partial_json() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, j JSON); INSERT INTO t VALUES (1, JSON_ARRAY(1, REPEAT('a', 99)))");
    let capture = scene.capture(&source, "t.jsonl").with(&["--format", "canal"]);
    capture.once();
    source.run("SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET j = JSON_REPLACE(j, '$[0]', 2)");
    capture.spawn_once().wait().expect(1, &["only part of a row", "PARTIAL_JSON"]);
}
