//! One suite for all brokers, and then what is particular to Kafka.

use crate::support::{KAFKA, MYSQL, NSQ, RABBITMQ, Scene, gentle_churn, numbers};
use std::sync::{PoisonError, RwLockReadGuard};
use testkit::{Broker, Proxy, Running, Target, eventually, wait_until};

/// A new topic or queue, on a broker that nobody kills meanwhile.
pub fn new_queue(broker: &Broker) -> (String, RwLockReadGuard<'_, ()>) {
    (format!("q{:08x}", fastrand::u32(..)), broker.calm.read().unwrap_or_else(PoisonError::into_inner))
}

fn everything_is_killed_along_the_way(broker: &Broker) {
    let _alone = broker.calm.write().unwrap_or_else(PoisonError::into_inner);
    let (scene, source, target) = (Scene::new(), MYSQL.database(), Target::MySql(MYSQL.extra_database()));
    numbers(&source, "t", 3000);
    let (load, queue) = (source.load(1, gentle_churn("t", 3000)), broker.url(&source.name));
    let (capture, consume) =
        (scene.capture(&source, &queue).with(&["--chunk-rows", "100"]), scene.rowtide.between(&queue, &target.url()));
    let started =
        |sync: &testkit::Rowtide| Some(sync.spawn()).inspect(|running| running.await_log("following")).unwrap();
    let start_consumer = || Some(consume.spawn()).inspect(|running| running.await_log("reading ")).unwrap();
    let (mut consumers, mut capturing): (Vec<Running>, _) =
        ((0..3).map(|_| start_consumer()).collect(), started(&capture));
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
    let ((name, _calm), scene, source) = (new_queue(broker), Scene::new(), MYSQL.database());
    numbers(&source, "t", 3000);
    let target = scene.sqlite();
    let (capture, consume) =
        (scene.capture(&source, &broker.url(&name)), scene.rowtide.between(&broker.url(&name), &target.url()));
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

fn a_foreign_message_stops_the_consumer_or_goes_to_the_dead_letters(broker: &Broker) {
    let ((name, _calm), scene, source) = (new_queue(broker), Scene::new(), MYSQL.database());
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

fn a_message_over_the_limit_stops_the_sync_and_loses_nothing(broker: &Broker) {
    let ((name, _calm), scene, source) = (new_queue(broker), Scene::new(), MYSQL.database());
    // Each of these bytes takes six in JSON.
    let (size, setting) = match broker.tool {
        testkit::Tool::Kafka => (12_000_000, "max.message.bytes"),
        testkit::Tool::RabbitMq => (3_000_000, "max_message_size"),
        _ => (200_000, "--max-msg-size"),
    };
    source.run(format!("CREATE TABLE t (id INT PRIMARY KEY, s LONGTEXT); INSERT INTO t VALUES (1, ''), (7, REPEAT(X'01', {size})), (9, '')"));
    let capture = scene.capture(&source, &broker.url(&name));
    capture.run().expect(1, &[&format!("the row 7 of {}.t", source.name), "bytes", setting]);
    source.run(format!("SET sql_log_bin = 0; UPDATE t SET s = LEFT(s, {size} / 8)"));
    capture.once();
    let target = scene.sqlite();
    scene.rowtide.between(&broker.url(&name), &target.url()).once();
    target.assert_equals(&source);
}

fn a_deleted_queue_is_never_passed_in_silence(broker: &Broker) {
    let ((name, _calm), scene, source) = (new_queue(broker), Scene::new(), MYSQL.database());
    numbers(&source, "t", 20);
    let (url, target) = (broker.url(&name), scene.sqlite());
    let (capture, consume) = (scene.capture(&source, &url), scene.rowtide.between(&url, &target.url()));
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

fn tls_and_passwords(broker: &Broker) {
    let ((name, _calm), scene, source) = (new_queue(broker), Scene::new(), MYSQL.database());
    numbers(&source, "t", 20);
    let (url, target) = (broker.secure_url(&name, "ca"), scene.sqlite());
    let mut refused = vec![scene.capture(&source, &broker.secure_url(&name, "other")).spawn_once()];
    refused.extend(url.contains('@').then(|| scene.rowtide.between(&url.replace("secret", "wrong"), "-").spawn_once()));
    refused.into_iter().for_each(|sync| drop(sync.wait().expect(2, &["fix: "])));
    scene.capture(&source, &url).once();
    scene.rowtide.between(&url, &target.url()).once();
    target.assert_equals(&source);
}

macro_rules! suite {
    ($($name:ident: $broker:ident;)*) => {$(
        mod $name {
            suite!(@each $broker: everything_is_killed_along_the_way once_drains_the_queue_and_a_resync_sweeps tls_and_passwords
                a_deleted_queue_is_never_passed_in_silence
                a_foreign_message_stops_the_consumer_or_goes_to_the_dead_letters a_message_over_the_limit_stops_the_sync_and_loses_nothing);
        }
    )*};
    (@each $broker:ident: $($test:ident)*) => {$(
        #[test]
        fn $test() {
            super::$test(&super::$broker);
        }
    )*};
}

suite! {
    kafka: KAFKA;
    rabbitmq: RABBITMQ;
    nsq: NSQ;
}

#[test]
fn two_targets_each_get_every_row_from_a_topic_for_each_table() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    numbers(&source, "a", 500);
    numbers(&source, "`b c`", 500);
    for (topic, partition_by) in
        [(name.clone(), "key"), (format!("{name}.{{database}}.{{table}}"), "table"), (format!("{name}-none"), "none")]
    {
        scene.capture(&source, &KAFKA.url(&topic)).with(&["--partition-by", partition_by]).once();
        let targets = scene.targets(&MYSQL);
        let running =
            targets.each_ref().map(|target| scene.rowtide.between(&KAFKA.url(&topic), &target.url()).spawn_once());
        running.into_iter().for_each(|sync| drop(sync.wait().ok()));
        targets.iter().for_each(|target| target.assert_equals(&source));
    }
}

/// A broker names a new topic before its partitions can answer. With many of them, that takes a while.
#[test]
fn both_ends_start_on_a_topic_that_another_has_only_just_created() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    numbers(&source, "t", 20);
    let (url, targets) = (KAFKA.url(&name) + "partitions=100", [scene.sqlite(), scene.sqlite()]);
    let first = scene.rowtide.between(&url, &targets[0].url()).spawn();
    first.await_log("created the topic");
    let (capture, second) =
        (scene.capture(&source, &url).spawn_once(), scene.rowtide.between(&url, &targets[1].url()).spawn());
    capture.wait().ok();
    targets.iter().zip([first, second]).for_each(|(target, consumer)| target.await_equal(&source, &consumer));
    // So many partitions would slow every later start of the broker.
    KAFKA.delete(&name);
}

#[test]
fn the_loss_of_one_topic_among_many_is_noticed() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    ["a", "b"].iter().for_each(|table| numbers(&source, table, 5));
    let (url, target) = (KAFKA.url(&format!("{name}.{{table}}")), scene.sqlite());
    scene.capture(&source, &url).once();
    scene.capture(&source, &url).once().expect(0, &["done: 0 changes"]);
    KAFKA.delete(&format!("{name}.b"));
    scene.capture(&source, &url).once();
    let consume = scene.rowtide.between(&url, &target.url());
    consume.with(&["--dead-letter", &KAFKA.url(&format!("{name}.dead"))]).run().expect(2, &["read again"]);
    consume.once();
    target.assert_equals(&source);
}

/// The new topic has other messages at the offsets that the consumers have read, or is shorter.
#[test]
fn a_running_consumer_skips_nothing_of_a_topic_that_was_made_anew() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    numbers(&source, "t", 20);
    let (url, target) = (KAFKA.url(&name) + "partitions=1&session.timeout.ms=120000", scene.sqlite());
    let capture = scene.capture(&source, &url);
    capture.once();
    let consumer = scene.rowtide.between(&url, &target.url()).spawn();
    target.await_equal(&source, &consumer);
    for change in ["INSERT INTO t SELECT id + 100, v FROM t", "DELETE FROM t WHERE id > 5"] {
        consumer.signal("STOP");
        KAFKA.delete(&name);
        source.run(format!("UPDATE t SET v = v + 1; {change}"));
        capture.once();
        consumer.signal("CONT");
        target.await_equal(&source, &consumer);
    }
}

#[test]
fn a_capture_notices_that_someone_else_has_made_its_topic_anew() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    numbers(&source, "t", 20);
    let (url, capture) = (KAFKA.url(&name), scene.capture(&source, &KAFKA.url(&name)));
    let make_anew = || {
        KAFKA.delete(&name);
        scene.rowtide.between(&url, "-").once().expect(0, &["created the topic"]);
    };
    capture.once();
    make_anew();
    capture.once().expect(0, &["done: 20 changes"]);
    capture.once().expect(0, &["done: 0 changes"]);
    let running = capture.spawn();
    running.await_log("following");
    running.signal("STOP");
    make_anew();
    running.signal("CONT");
    running.await_log("copied");
    // Nothing is published to show this.
    running.signal("STOP");
    KAFKA.delete(&name);
    running.signal("CONT");
    running.await_log_times("copied", 2);
    let target = scene.sqlite();
    target.await_equal(&source, &scene.rowtide.between(&url, &target.url()).spawn());
}

#[test]
fn a_capture_minds_its_own_topics_among_those_of_others() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    numbers(&source, "a", 5);
    let capture = scene.capture(&source, &(KAFKA.url(&format!("{name}.{{table}}")) + "partitions=1"));
    let create =
        |table: &str| scene.rowtide.between(&(KAFKA.url(&format!("{name}.{table}")) + "partitions=1"), "-").once();
    capture.once();
    create("other");
    capture.once().expect(0, &["done: 0 changes"]);
    KAFKA.delete(&format!("{name}.a"));
    ["a", "third"].into_iter().for_each(|table| drop(create(table)));
    capture.once().expect(0, &["done: 5 changes"]);
}

#[test]
fn a_running_capture_notices_that_nsq_has_lost_its_topic() {
    let ((name, _calm), scene, source) = (new_queue(&NSQ), Scene::new(), MYSQL.database());
    numbers(&source, "t", 20);
    let (capture, target) = (scene.capture(&source, &NSQ.url(&name)), scene.sqlite());
    capture.once();
    let running = capture.spawn();
    running.await_log("following");
    NSQ.delete(&name);
    source.run("UPDATE t SET v = 1 WHERE id = 1");
    target.await_equal(&source, &scene.rowtide.between(&NSQ.url(&name), &target.url()).spawn());
}

#[test]
fn a_group_that_has_passed_a_table_over_cannot_take_it_up() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    numbers(&source, "t", 5);
    scene.capture(&source, &KAFKA.url(&name)).once();
    let consume = scene.rowtide.between(&(KAFKA.url(&name) + "group=" + &name), &scene.sqlite().url());
    let consume = consume.with(&["--state", "consumer"]);
    // That its target is still empty is no sign of a loss.
    (0..2).for_each(|_| drop(consume.with(&["--tables", "other"]).once()));
    consume.run().expect(1, &["more tables are selected", "--accept-gap"]);
}

#[test]
fn once_ends_on_a_busy_topic() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    numbers(&source, "t", 100);
    let (load, capture) = (source.load(1, gentle_churn("t", 100)), scene.capture(&source, &KAFKA.url(&name)).spawn());
    capture.await_log("following");
    load.wait_for_more(200);
    assert!(!scene.rowtide.between(&KAFKA.url(&name), "-").once().log.contains("done: 0 changes"));
}

#[test]
fn more_sweeps_than_nsq_keeps_in_flight_are_all_applied() {
    let ((name, _calm), scene, source) = (new_queue(&NSQ), Scene::new(), MYSQL.database());
    numbers(&source, "t", 1);
    scene.capture(&source, "all.jsonl").once();
    let sweep = scene.lines("all.jsonl").into_iter().find(|line| line.contains(r#""sweep""#)).unwrap();
    scene.write_lines("sweeps.jsonl", &vec![sweep; 3000]);
    scene.rowtide.between("sweeps.jsonl", &NSQ.url(&name)).once();
    scene.rowtide.between(&NSQ.url(&name), "out.jsonl").once();
    assert_eq!(scene.lines("out.jsonl").len(), 3000);
}

#[test]
fn no_live_row_is_missing_during_a_resync_with_a_lagging_partition() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    // With this many sweeps, some fall to the consumer that keeps up.
    let tables: Vec<_> = (0..16).map(|index| format!("t{index}")).collect();
    tables.iter().for_each(|table| numbers(&source, table, 50));
    let (url, target) =
        (KAFKA.url(&name) + "partitions=2&session.timeout.ms=120000", Target::MySql(MYSQL.extra_database()));
    let (capture, consume) = (scene.capture(&source, &url), scene.rowtide.between(&url, &target.url()).with(&["-v"]));
    capture.once();
    let [quick, lagging] = [consume.spawn(), consume.spawn()];
    let sum = |of: &str| {
        target.number(&format!(
            "SELECT {}",
            tables.iter().map(|table| format!("(SELECT {of} FROM {table})")).collect::<Vec<_>>().join(" + ")
        ))
    };
    let swept = || target.number("SELECT COUNT(*) FROM _rowtide_tables WHERE floor > generation");
    wait_until("the first copy is swept", || swept() == Ok(16));
    wait_until("each has one partition", || {
        [&quick, &lagging].iter().all(|sync| sync.log().rsplit("now reading ").next().unwrap().starts_with("1 "))
    });

    lagging.signal("STOP");
    source.run("SET sql_log_bin = 0; UPDATE t0 SET v = 1");
    capture.verb(&["resync", "*"]).run().ok();
    wait_until("the new copy of each table has begun to arrive", || swept() == Ok(0));
    let holds = quick.log().matches("waits for other consumers").count();
    quick.await_log_times("waits for other consumers", holds + 3);
    assert_eq!((sum("COUNT(*)"), swept()), (Ok(800), Ok(0)));
    lagging.signal("CONT");
    wait_until("all sweeps are applied", || {
        assert_eq!(sum("COUNT(*)"), Ok(800));
        swept() == Ok(16)
    });
    target.assert_equals(&source);
}

#[test]
fn a_consumer_that_retention_has_overtaken_stops() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    numbers(&source, "t", 20);
    let (url, target) = (KAFKA.url(&name) + "partitions=1", scene.sqlite());
    let (capture, consume) = (scene.capture(&source, &url), scene.rowtide.between(&url, &target.url()));
    capture.once();
    consume.once();
    source.run("DELETE FROM t WHERE id < 5");
    capture.once();
    let plan = scene.write_lines(
        "plan.json",
        &[format!(r#"{{"version":1,"partitions":[{{"topic":"{name}","partition":0,"offset":24}}]}}"#)],
    );
    KAFKA.kafka_tool("DeleteRecordsCommand", &["--offset-json-file", plan.to_str().unwrap()]);
    consume.run().expect(1, &["retention has overtaken", "rowtide resync", "--accept-gap"]);
    scene.rowtide.between(&url, &scene.sqlite().url()).run().expect(1, &["retention has overtaken"]);
    capture.verb(&["resync", "t"]).run().ok();
    consume.with(&["--accept-gap"]).once();
    target.assert_equals(&source);
    let Target::Sqlite(path) = &target else { unreachable!() };
    std::fs::remove_file(path).unwrap();
    consume.run().expect(1, &["the target was deleted"]);
}

#[test]
fn an_accepted_gap_stays_passed_in_a_partition_that_gets_nothing_more() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    numbers(&source, "t", 20);
    let url = KAFKA.url(&name) + "partitions=1";
    scene.capture(&source, &url).once();
    let plan = format!(r#"{{"version":1,"partitions":[{{"topic":"{name}","partition":0,"offset":-1}}]}}"#);
    let plan = scene.write_lines("plan.json", &[plan]);
    KAFKA.kafka_tool("DeleteRecordsCommand", &["--offset-json-file", plan.to_str().unwrap()]);
    let consume = scene.rowtide.between(&url, "-");
    consume.with(&["--accept-gap"]).once();
    source.run("DELETE FROM t WHERE id = 1");
    scene.capture(&source, &url).once();
    consume.once().expect(0, &["done: 1 change"]);
}

#[test]
fn a_consumer_keeps_its_membership_while_the_target_is_down() {
    let ((name, _calm), scene, source) = (new_queue(&KAFKA), Scene::new(), MYSQL.database());
    source.run("CREATE TABLE t (id INT PRIMARY KEY, s MEDIUMTEXT)");
    let (url, proxy, copy) = (
        KAFKA.url(&name) + "session.timeout.ms=6000&max.poll.interval.ms=6000",
        Proxy::to(MYSQL.port),
        MYSQL.extra_database(),
    );
    let capture = scene.capture(&source, &url);
    capture.once();
    let consumer = scene
        .rowtide
        .between(&url, &format!("mysql://root@{}/{}", proxy.address, copy.name))
        .with(&["-v", "--writers", "1"])
        .spawn();
    let target = Target::MySql(copy);
    target.await_equal(&source, &consumer);
    proxy.redirect(testkit::free_port());
    proxy.cut();
    (0..40).for_each(|id| source.run(format!("INSERT INTO t VALUES ({id}, REPEAT('x', 1000000))")));
    capture.once();
    // The pauses before this try add up to more than Kafka's patience.
    consumer.await_log_times("trying again", 28);
    proxy.redirect(MYSQL.port);
    target.await_equal(&source, &consumer);
    let log = consumer.stop().log;
    assert!(log.matches("now reading 6").count() == 1 && !log.contains("poll interval"), "{log}");
}
