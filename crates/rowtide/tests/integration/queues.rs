//! What every broker must pass. A new one joins with a line at the end.

use crate::support::{MYSQL, Scene, await_readiness, gentle_churn, numbers, served};
use std::panic::AssertUnwindSafe;
use std::sync::{PoisonError, RwLockReadGuard};
use testkit::{Broker, Running, Target, eventually, wait_until};

/// A new topic or queue, on a broker that nobody kills meanwhile.
pub fn new_queue(broker: &Broker) -> (String, RwLockReadGuard<'_, ()>) {
    (format!("q{:08x}", fastrand::u32(..)), broker.calm.read().unwrap_or_else(PoisonError::into_inner))
}

fn everything_is_killed_along_the_way(broker: &Broker) {
    let _alone = broker.calm.write().unwrap_or_else(PoisonError::into_inner);
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MYSQL.extra_database());
    numbers(&source, "t", 3000);
    let load = source.load(1, gentle_churn("t", 3000));
    let queue = broker.url(&source.name);
    let capture = scene.capture(&source, &queue).with(&["--chunk-rows", "100"]);
    let consume = scene.rowtide.between(&queue, &target.url());
    let started =
        |sync: &testkit::Rowtide| Some(sync.spawn()).inspect(|running| running.await_log("following")).unwrap();
    let start_consumer = || Some(consume.spawn()).inspect(|running| running.await_log("reading ")).unwrap();
    let mut consumers: Vec<Running> = (0..3).map(|_| start_consumer()).collect();
    let mut capturing = started(&capture);
    wait_until("rows arrive", || target.number("SELECT COUNT(*) FROM t").is_ok_and(|count| count > 0));
    for victim in ["consumer", "capture", "broker", "consumer", "capture"] {
        load.wait_for_more(200);
        match victim {
            "consumer" => {
                consumers.remove(0).kill();
                consumers.push(start_consumer());
            }
            "capture" => {
                capturing.kill();
                capturing = started(&capture);
            }
            _ => broker.restart(),
        }
    }
    load.wait_for_more(200);
    drop(load);
    eventually(|| {
        target.compare(&source).map_err(|difference| {
            consumers.iter().chain([&capturing]).fold(difference, |all, sync| all + "\n" + &sync.log_while_alive())
        })
    });
    consumers.into_iter().chain([capturing]).for_each(|sync| drop(sync.stop()));
}

fn once_drains_the_queue_and_a_resync_sweeps(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3000);
    let target = scene.sqlite();
    let capture = scene.capture(&source, &broker.url(&name));
    let consume = scene.rowtide.between(&broker.url(&name), &target.url());
    capture.once();
    consume.once().expect(0, &["done: 3,000 changes"]);
    source.run("ALTER TABLE t ADD w INT DEFAULT 2; SET sql_log_bin = 0; DELETE FROM t WHERE id > 10");
    capture.verb(&["resync", "t"]).run().ok();
    consume.once();
    target.assert_equals(&source);
    consume.once().expect(0, &["done: 0 changes"]);
    target.run("DROP TABLE t");
    (0..2).for_each(|_| drop(consume.run().expect(1, &["has lost its table t", "rowtide resync", "--accept-gap"])));
    capture.verb(&["resync", "t"]).run().ok();
    consume.with(&["--accept-gap"]).once();
    target.assert_equals(&source);
}

fn a_consumer_notices_that_a_quiet_table_is_dropped(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    ["busy", "quiet"].iter().for_each(|table| numbers(&source, table, 3));
    let target = scene.sqlite();
    let _capture = scene.capture(&source, &broker.url(&name)).spawn();
    let consumer = scene.rowtide.between(&broker.url(&name), &target.url()).spawn();
    target.await_equal(&source, &consumer);
    target.await_swept("quiet");
    target.run("DROP TABLE quiet");
    let _load = source.load(1, gentle_churn("busy", 3));
    consumer.wait().expect(1, &["has lost its table quiet", "rowtide resync"]);
}

fn a_foreign_message_stops_the_consumer_or_goes_to_the_dead_letters(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    scene.capture(&source, &broker.url(&name)).once();
    scene.write_lines("foreign.jsonl", &["not ours".into()]);
    scene.rowtide.between("foreign.jsonl", "-").with(&["--dead-letter", &broker.url(&name)]).once();
    let target = scene.sqlite();
    let consume = scene.rowtide.between(&broker.url(&name), &target.url());
    consume.run().expect(1, &[&name, "not a rowtide message", "--dead-letter"]);
    std::fs::write(scene.path("dead.jsonl"), "half a li").unwrap();
    consume.with(&["--dead-letter", "dead.jsonl"]).once();
    assert_eq!(scene.lines("dead.jsonl"), ["half a li", "not ours"]);
    target.assert_equals(&source);
}

fn a_message_over_the_limit_sets_its_table_aside(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    // Each of these bytes takes six in JSON.
    let (size, setting) = match broker.tool {
        testkit::Tool::Kafka => (12_000_000, "max.message.bytes"),
        testkit::Tool::RabbitMq => (3_000_000, "max_message_size"),
        _ => (200_000, "--max-msg-size"),
    };
    source.run(format!("CREATE TABLE t (id INT PRIMARY KEY, s LONGTEXT); INSERT INTO t VALUES (1, ''), (7, REPEAT(X'01', {size})), (9, '')"));
    let capture = scene.capture(&source, &broker.url(&name));
    capture.spawn_once().wait().expect(1, &[&format!("the row 7 of {}.t", source.name), "bytes", setting]);
    source.run(format!("SET sql_log_bin = 0; UPDATE t SET s = LEFT(s, {size} / 8)"));
    capture.once();
    let target = scene.sqlite();
    scene.rowtide.between(&broker.url(&name), &target.url()).once();
    target.assert_equals(&source);
}

fn a_deleted_queue_is_never_passed_in_silence(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let url = broker.url(&name);
    let target = scene.sqlite();
    let capture = scene.capture(&source, &url);
    let consume = scene.rowtide.between(&url, &target.url());
    capture.once();
    consume.once();
    source.run("DELETE FROM t WHERE id < 5");
    capture.once();
    broker.delete(&name);
    (0..2).for_each(|_| drop(consume.run().expect(1, &["is missing", "--accept-gap"])));
    // These may not copy, and the first makes the queue anew.
    (0..2).for_each(|_| drop(capture.with(&["--no-snapshot"]).run().expect(1, &["was deleted"])));
    capture.once();
    consume.with(&["--accept-gap"]).once();
    target.assert_equals(&source);
}

fn a_frozen_broker_shows_in_its_consumer(broker: &Broker) {
    let _alone = broker.calm.write().unwrap_or_else(PoisonError::into_inner);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let url = broker.url(&source.name);
    let target = scene.sqlite();
    let capture = scene.capture(&source, &url).with(&["--listen", "0"]).spawn();
    let consumer = scene.rowtide.between(&url, &target.url()).with(&["--listen", "0"]).spawn();
    target.await_equal(&source, &consumer);
    broker.signal("STOP");
    source.run("UPDATE t SET v = 1");
    let noticed = std::panic::catch_unwind(AssertUnwindSafe(|| {
        [&capture, &consumer].into_iter().for_each(|sync| await_readiness(sync, false));
    }));
    // Other tests share the broker.
    broker.signal("CONT");
    noticed.unwrap();
    target.await_equal(&source, &consumer);
    [&capture, &consumer].into_iter().for_each(|sync| await_readiness(sync, true));
}

fn consumers_know_how_their_capture_is(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 200);
    let url = broker.url(&name);
    let target = Target::MySql(MYSQL.extra_database());
    let capture = scene.capture(&source, &url).spawn();
    let consume = scene.rowtide.between(&url, &target.url()).with(&["--listen", "0"]);
    let consumers = [consume.spawn(), consume.spawn()];
    let status = |consumer: &Running, field: &str| {
        serde_json::from_str::<serde_json::Value>(&served(consumer, "status.json").1).unwrap()[field].as_f64()
    };
    target.await_equal(&source, &consumers[0]);
    source.run("UPDATE t SET v = 1");
    let committed: f64 = source.value("SELECT UNIX_TIMESTAMP(NOW(3)) * 1000").parse().unwrap();
    for consumer in &consumers {
        wait_until("it is complete", || status(consumer, "complete_through_ms") >= Some(committed));
        target.assert_equals(&source);
    }
    wait_until("the target says so", || target.number("SELECT COUNT(complete_through) FROM _rowtide_status") == Ok(1));
    capture.kill();
    let killed: f64 = source.value("SELECT UNIX_TIMESTAMP(NOW(3)) * 1000").parse().unwrap();
    for consumer in &consumers {
        await_readiness(consumer, false);
        consumer.await_log("waiting for the capture");
        let lag = status(consumer, "lag_seconds").unwrap();
        assert!(lag > 10.0 && status(consumer, "complete_through_ms") <= Some(killed), "{lag}");
    }
    let _again = scene.capture(&source, &url).spawn();
    consumers.iter().for_each(|consumer| await_readiness(consumer, true));
}

fn a_consumer_without_a_state_notices_a_restored_target(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let capture = scene.capture(&source, &broker.url(&name));
    let consume = scene.rowtide.between(&broker.url(&name), "sqlite:t.db");
    let target = Target::Sqlite(scene.path("t.db"));
    capture.once();
    consume.once();
    target.run(&format!("VACUUM INTO '{}'", scene.path("backup.db").display()));
    source.run("DELETE FROM t WHERE id < 5");
    capture.once();
    consume.once();
    std::fs::rename(scene.path("backup.db"), scene.path("t.db")).unwrap();
    source.run("UPDATE t SET v = 1 WHERE id = 20");
    capture.once();
    consume.spawn_once().wait().expect(1, &["rowtide resync", "--accept-gap"]);
    capture.verb(&["resync", "*"]).run().ok();
    consume.with(&["--accept-gap"]).once();
    consume.once();
    target.assert_equals(&source);
}

/// For the brokers without offsets. Kafka's own tests have retention.
pub fn messages_are_dropped_behind_our_back(broker: &Broker, options: impl Fn(&str) -> String) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let url = broker.url(&name) + &options(&name);
    let capture = scene.capture(&source, &url);
    let target = scene.sqlite();
    let consume = scene.rowtide.between(&url, &target.url());
    capture.once();
    consume.once();
    source.run("DELETE FROM t WHERE id < 5");
    capture.once();
    broker.purge(&name);
    // No later message shows this loss.
    consume.spawn_once().wait().expect(1, &["has lost messages"]);
    source.run("UPDATE t SET v = 1 WHERE id = 20");
    capture.once();
    consume.spawn_once().wait().expect(1, &["has lost messages", "rowtide resync", "--accept-gap"]);
    let running = consume.with(&["--listen", "0"]).spawn();
    running.await_log("has lost messages");
    await_readiness(&running, false);
    running.stop();
    capture.verb(&["resync", "*"]).run().ok();
    consume.with(&["--accept-gap"]).once();
    target.assert_equals(&source);
    source.run("UPDATE t SET v = 2");
    capture.once();
    consume.once();
    target.assert_equals(&source);
}

fn tls_and_passwords(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let url = broker.secure_url(&name, "ca");
    let target = scene.sqlite();
    let mut refused = vec![scene.capture(&source, &broker.secure_url(&name, "other")).spawn_once()];
    refused.extend(url.contains('@').then(|| scene.rowtide.between(&url.replace("secret", "wrong"), "-").spawn_once()));
    refused.into_iter().for_each(|sync| drop(sync.wait().expect(2, &["fix: "])));
    scene.capture(&source, &url).once();
    scene.rowtide.between(&url, &target.url()).once();
    target.assert_equals(&source);
}

fn check_passes_and_leaves_no_file(broker: &Broker) {
    let (name, _calm) = new_queue(broker);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    source.run("CREATE VIEW seen AS SELECT 1");
    let check = scene.capture(&source, &broker.url(&name)).verb(&["check"]);
    check.run().expect(0, &["ready to sync 1 table", "views are not synced", ".seen"]);
    assert_eq!(std::fs::read_dir(scene.path("")).unwrap().count(), 0);
}

macro_rules! suite {
    ($($name:ident: $broker:ident;)*) => {$(
        mod $name {
            suite!(@each $broker: everything_is_killed_along_the_way once_drains_the_queue_and_a_resync_sweeps tls_and_passwords
                a_deleted_queue_is_never_passed_in_silence check_passes_and_leaves_no_file a_frozen_broker_shows_in_its_consumer
                a_consumer_notices_that_a_quiet_table_is_dropped consumers_know_how_their_capture_is
                a_consumer_without_a_state_notices_a_restored_target
                a_foreign_message_stops_the_consumer_or_goes_to_the_dead_letters a_message_over_the_limit_sets_its_table_aside);
        }
    )*};
    (@each $broker:ident: $($test:ident)*) => {$(
        #[test]
        fn $test() {
            super::$test(&crate::support::$broker);
        }
    )*};
}

suite! {
    kafka: KAFKA;
    rabbitmq: RABBITMQ;
    nsq: NSQ;
}
