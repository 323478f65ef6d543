//! What is particular to Redis and Valkey.

use crate::hbase::delete_and_truncate;
use crate::support::{MYSQL, REDIS, Scene, gentle_churn, numbers};
use testkit::redis::Reply;
use testkit::{Redis, Tool, free_port};

#[test]
fn a_key_holds_its_row() {
    let target = REDIS.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run(
        r#"CREATE TABLE accounts (id INT PRIMARY KEY, name TEXT, balance DECIMAL(5, 2), note TEXT);
           INSERT INTO accounts VALUES (7, 'Ann "A"', 1.5, NULL);
           CREATE TABLE pairs (a VARCHAR(9), b VARCHAR(9), PRIMARY KEY (a, b)); INSERT INTO pairs VALUES ('x:y', 'z'), ('x', 'y:z')"#,
    );
    let sync = scene.sync(&source, &target);
    let get = |key: &str| REDIS.ask(0, &["GET", &format!("{}{key}", target.name())]).text();
    sync.once();
    assert_eq!(get("accounts:7").unwrap(), r#"{"id":7,"name":"Ann \"A\"","balance":"1.50","note":null}"#);
    assert_eq!(get("pairs:x%3Ay:z").unwrap(), r#"{"a":"x:y","b":"z"}"#);
    source.run("DELETE FROM accounts");
    sync.once();
    assert_eq!(get("accounts:7"), None);
    target.assert_equals(&source);
}

#[test]
fn old_messages_lose_after_a_crash() {
    let options = ["--appendonly", "yes"];
    for server in [Redis::start(Tool::Valkey, &options), Redis::start_cluster(Tool::Redis, &options)] {
        let target = server.target();
        let scene = Scene::new();
        let source = MYSQL.database();
        let mut older = delete_and_truncate(&scene, &source, &target);
        source.run("UPDATE deleted SET v = 5");
        scene.capture(&source, "all.jsonl").once();
        scene.apply(&scene.lines("all.jsonl").split_off(scene.lines("all.jsonl").len() - 1), &target);
        (0..server.nodes()).for_each(|node| server.restart(node));
        older.extend(scene.lines("all.jsonl").into_iter().filter(|line| line.contains(r#""op":"read""#)));
        testkit::eventually(|| target.compare(&source));
        scene.apply(&older, &target);
        target.assert_equals(&source);
    }
}

#[test]
fn an_emptied_server_is_filled_again_though_nothing_is_written() {
    for server in [Redis::start(Tool::Valkey, &[]), Redis::start_cluster(Tool::Valkey, &[])] {
        let target = server.target();
        let scene = Scene::new();
        let source = MYSQL.database();
        numbers(&source, "t", 100);
        let sync = scene.sync(&source, &target).with(&["--audit-every", "off"]);
        for node in 0..server.nodes() {
            let running = sync.spawn();
            target.await_equal(&source, &running);
            running.await_log("following");
            server.ask(node, &["FLUSHALL"]);
            target.await_equal(&source, &running);
            server.restart(node);
            target.await_equal(&source, &running);
            running.stop();
        }
        server.ask(server.nodes() - 1, &["FLUSHALL"]);
        sync.once();
        target.assert_equals(&source);
    }
}

#[test]
fn writes_that_a_restart_has_taken_back_are_made_again() {
    let server = Redis::start(Tool::Redis, &[]);
    let target = server.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 100);
    let running = scene.sync(&source, &target).with(&["--audit-every", "off"]).spawn();
    target.await_equal(&source, &running);
    server.ask(0, &["SAVE"]);
    source.run("UPDATE t SET v = 1; DELETE FROM t WHERE id < 9");
    target.await_equal(&source, &running);
    server.restart(0);
    target.await_equal(&source, &running);
}

#[test]
fn a_policy_that_evicts_rows_is_refused_at_any_time() {
    let server = Redis::start(Tool::Valkey, &["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"]);
    let target = server.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let sync = scene.sync(&source, &target);
    sync.verb(&["check"]).run().expect(2, &["allkeys-lru", "CONFIG SET maxmemory-policy volatile-lru"]);
    server.ask(0, &["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    let running = sync.spawn();
    target.await_equal(&source, &running);
    server.ask(0, &["CONFIG", "SET", "maxmemory", "1"]);
    source.run("UPDATE t SET v = 1");
    running.await_log("Raise its maxmemory");
    server.ask(0, &["CONFIG", "SET", "maxmemory", "100mb"]);
    target.await_equal(&source, &running);
    server.ask(0, &["CONFIG", "SET", "maxmemory-policy", "allkeys-random"]);
    running.wait().expect(2, &["allkeys-random"]);
}

#[test]
fn keys_that_rowtide_did_not_write_are_left_alone() {
    let target = REDIS.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let key = |id: u32| format!("{}t:{id}", target.name());
    REDIS.ask(0, &["SET", &key(2), "mine"]);
    REDIS.ask(0, &["RPUSH", &key(9), "mine too"]);
    let sync = scene.sync(&source, &target);
    sync.spawn_once().wait().expect(1, &["did not write the key", &key(2), "?prefix="]);
    let sync = sync.with(&["--dead-letter", "dead.jsonl"]);
    sync.once();
    for statements in ["INSERT INTO t VALUES (9, 0)", "DELETE FROM t WHERE id IN (2, 9)", "TRUNCATE t"] {
        source.run(statements);
        sync.once();
    }
    assert_eq!(scene.messages("dead.jsonl").last().unwrap()["key"]["id"], 9);
    assert_eq!(REDIS.ask(0, &["KEYS", &format!("{}t:*", target.name())]).items().len(), 2);
    assert_eq!(REDIS.ask(0, &["GET", &key(2)]).text().unwrap(), "mine");
    assert_eq!(REDIS.ask(0, &["LLEN", &key(9)]).number(), Some(1));
}

#[test]
fn tls_and_an_account_with_the_documented_rights() {
    let scene = Scene::new();
    testkit::make_certificates(&scene.path(""));
    let port = free_port().to_string();
    let [certificate, key] = ["server.pem", "server.key"].map(|file| scene.path(file).display().to_string());
    let tls =
        ["--tls-port", &port, "--tls-cert-file", &certificate, "--tls-key-file", &key, "--tls-auth-clients", "no"];
    let server = Redis::start(Tool::Valkey, &tls);
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let run = |password: &str, authority: &str| {
        let url = format!("rediss://app:{password}@localhost:{port}/3?ssl-ca={authority}.pem");
        scene.rowtide.between(&source.url(), &url).spawn_once().wait()
    };
    server.ask(0, &["ACL", "SETUSER", "app", "on", ">hunter2-secret", "~*", "+@read", "+@connection"]);
    run("hunter2-secret", "other").expect(2, &["certificate", "ssl-ca"]);
    run("hunter2-wrong", "ca").expect(2, &["check the user and the password"]);
    let log = run("hunter2-secret", "ca").expect(2, &["ACL SETUSER NAME"]).log;
    let rights = log.split("ACL SETUSER NAME").nth(1).unwrap().lines().next().unwrap().split_whitespace();
    server.ask(0, &Vec::from_iter(["ACL", "SETUSER", "app"].into_iter().chain(rights)));
    run("hunter2-secret", "ca").expect(0, &["done: 3 changes"]);
    assert!(server.ask(0, &["INFO", "keyspace"]).text().unwrap().contains("db3:"));
}

#[test]
fn a_sync_follows_slots_that_move() {
    let server = Redis::start_cluster(Tool::Valkey, &[]);
    let target = server.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 40);
    let running = scene.sync(&source, &target).spawn();
    target.await_equal(&source, &running);
    let load = source.load(1, gentle_churn("t", 40));
    let [from, to] = [1, 0].map(|node| server.ask(node, &["CLUSTER", "MYID"]).text().unwrap());
    for key in server.ask(1, &["KEYS", &format!("{}t:*", target.name())]).items().iter().filter_map(Reply::text) {
        let slot = server.ask(1, &["CLUSTER", "KEYSLOT", &key]).number().unwrap().to_string();
        server.ask(0, &["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from]);
        server.ask(1, &["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to]);
        for key in server.ask(1, &["CLUSTER", "GETKEYSINSLOT", &slot, "100"]).items().iter().filter_map(Reply::text) {
            server.ask(1, &["MIGRATE", "127.0.0.1", &server.port.to_string(), &key, "0", "60000"]);
            load.wait_for_more(5);
        }
        (0..3).for_each(|node| drop(server.ask(node, &["CLUSTER", "SETSLOT", &slot, "NODE", &to])));
    }
    drop(load);
    target.await_equal(&source, &running);
    assert_eq!(running.stop().log.matches("copying").count(), 1);
}

#[test]
fn a_key_of_another_type_in_a_rows_place_is_left_alone() {
    let target = REDIS.target();
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let sync = scene.sync(&source, &target).with(&["--dead-letter", "dead.jsonl"]);
    sync.once();
    let keys = [1, 2, 3].map(|id| format!("{}t:{id}", target.name()));
    for key in &keys {
        REDIS.ask(0, &["DEL", key]);
        REDIS.ask(0, &["RPUSH", key, "mine"]);
    }
    for statements in ["UPDATE t SET v = 9 WHERE id = 1; DELETE FROM t WHERE id = 2", "TRUNCATE t"] {
        source.run(statements);
        sync.once();
    }
    assert_eq!(keys.map(|key| REDIS.ask(0, &["LLEN", &key]).number()), [Some(1); 3]);
    assert_eq!(scene.messages("dead.jsonl")[0]["key"]["id"], 1);
}

#[test]
fn check_finds_an_account_that_may_not_write_the_rows() {
    let server = Redis::start(Tool::Valkey, &[]);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    let check = |rights: &str| {
        server.ask(0, &Vec::from_iter("ACL SETUSER app reset on nopass".split(' ').chain(rights.split(' '))));
        scene.rowtide.between(&source.url(), &server.url("").replace("//", "//app:x@")).verb(&["check"]).run()
    };
    check("~* +@all -@write").expect(2, &["may not write", "ACL SETUSER"]);
    check("~_rowtide:* +@all").expect(2, &["may not write", "t:*"]);
    check("~_rowtide:* ~t:* +@all").ok();
}
