//! What is particular to Kafka.

use crate::queues::new_queue;
use crate::support::{KAFKA, MYSQL, Scene, await_readiness, gentle_churn, numbers};
use std::collections::BTreeSet;
use testkit::{Broker, Proxy, Target, wait_until};

#[test]
fn two_targets_each_get_every_row_from_a_topic_for_each_table() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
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

#[test]
fn a_healthy_consumer_warns_of_nothing() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 5);
    let url = KAFKA.url(&format!("{name}.{{database}}.{{table}}"));
    let _capture = scene.capture(&source, &url).spawn();
    let target = scene.sqlite();
    let consumer = scene.rowtide.between(&url, &target.url()).spawn();
    target.await_equal(&source, &consumer);
    let log = consumer.stop().log;
    assert!(!log.contains("warning: Kafka"), "{log}");
}

/// A broker names a new topic before its partitions can answer. With many of them, that takes a while.
#[test]
fn both_ends_start_on_a_topic_that_another_has_only_just_created() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let url = KAFKA.url(&name) + "partitions=100";
    let targets = [scene.sqlite(), scene.sqlite()];
    let first = scene.rowtide.between(&url, &targets[0].url()).spawn();
    first.await_log("created the topic");
    let capture = scene.capture(&source, &url).spawn_once();
    let second = scene.rowtide.between(&url, &targets[1].url()).spawn();
    capture.wait().ok();
    targets.iter().zip([first, second]).for_each(|(target, consumer)| target.await_equal(&source, &consumer));
    // So many partitions would slow every later start of the broker.
    KAFKA.delete(&name);
}

#[test]
fn the_loss_of_one_topic_among_many_is_noticed() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    ["a", "b"].iter().for_each(|table| numbers(&source, table, 5));
    let url = KAFKA.url(&format!("{name}.{{table}}"));
    let target = scene.sqlite();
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
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let url = KAFKA.url(&name) + "partitions=1&session.timeout.ms=120000";
    let target = scene.sqlite();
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
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let url = KAFKA.url(&name);
    let capture = scene.capture(&source, &KAFKA.url(&name));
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
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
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
fn a_group_that_has_passed_a_table_over_cannot_take_it_up() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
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
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 100);
    let load = source.load(1, gentle_churn("t", 100));
    let capture = scene.capture(&source, &KAFKA.url(&name)).spawn();
    capture.await_log("following");
    load.wait_for_more(200);
    assert!(!scene.rowtide.between(&KAFKA.url(&name), "-").once().log.contains("done: 0 changes"));
}

#[test]
fn no_live_row_is_missing_during_a_resync_with_a_lagging_partition() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    // With this many sweeps, some fall to the consumer that keeps up.
    let tables: Vec<_> = (0..16).map(|index| format!("t{index}")).collect();
    tables.iter().for_each(|table| numbers(&source, table, 50));
    let url = KAFKA.url(&name) + "partitions=2&session.timeout.ms=120000";
    let target = Target::MySql(MYSQL.extra_database());
    let capture = scene.capture(&source, &url);
    let consume = scene.rowtide.between(&url, &target.url()).with(&["-v"]);
    capture.once();
    let quick = consume.spawn();
    let lagging = consume.spawn();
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
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let url = KAFKA.url(&name) + "partitions=1";
    let target = scene.sqlite();
    let capture = scene.capture(&source, &url);
    let consume = scene.rowtide.between(&url, &target.url());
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
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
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
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, s MEDIUMTEXT)");
    let url = KAFKA.url(&name) + "session.timeout.ms=6000&max.poll.interval.ms=6000";
    let proxy = Proxy::to(MYSQL.port);
    let copy = MYSQL.extra_database();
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

fn syncs_through_a_topic_with(setting: &str) {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3000);
    // Text that does not compress.
    source.run("ALTER TABLE t ADD s TEXT; UPDATE t SET s = TO_BASE64(RANDOM_BYTES(300))");
    KAFKA.kafka_tool("TopicCommand", &["--create", "--topic", &name, "--partitions", "1", "--config", setting]);
    let target = scene.sqlite();
    scene.capture(&source, &KAFKA.url(&name)).once();
    scene.rowtide.between(&KAFKA.url(&name), &target.url()).once();
    target.assert_equals(&source);
}

#[test]
fn a_topic_may_compress_with_zstd() {
    syncs_through_a_topic_with("compression.type=zstd");
}

#[test]
fn a_topic_may_take_only_small_batches() {
    syncs_through_a_topic_with("max.message.bytes=65536");
}

#[test]
fn tables_that_share_a_topic_have_distinct_keys_in_debeziums_format() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    ["a", "b"].iter().for_each(|table| numbers(&source, table, 1));
    let keys = |pattern: &str, topic: &str, count: &str| {
        scene.capture(&source, &KAFKA.url(pattern)).with(&["--format", "debezium"]).once();
        let options =
            ["--topic", topic, "--from-beginning", "--max-messages", count, "--formatter-property", "print.key=true"];
        let records = KAFKA.kafka_tool("consumer.ConsoleConsumer", &options);
        BTreeSet::from_iter(records.lines().filter_map(|line| Some(line.split_once('\t')?.0.to_owned())))
    };
    let key = |table| format!(r#"{{"id":1,"__dbz__physicalTableIdentifier":"rowtide.{}.{table}"}}"#, source.name);
    assert_eq!(keys(&name, &name, "2"), [key("a"), key("b")].into());
    assert_eq!(keys(&format!("{name}.{{table}}"), &format!("{name}.a"), "1"), [r#"{"id":1}"#.to_owned()].into());
}

#[test]
fn three_brokers_lose_leaders_replicas_and_a_consumer() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 2000);
    let brokers = Broker::kafka_cluster();
    let url = brokers[0].url("shop") + "replicas=3";
    let target = Target::MySql(MYSQL.extra_database());
    let capture = scene.capture(&source, &url).with(&["--listen", "0"]).spawn();
    let consume = scene.rowtide.between(&url, &target.url()).with(&["-v"]);
    let leaving = consume.spawn();
    let staying = consume.spawn();
    staying.await_log("now reading 3");
    let catches_up = |id: u32| {
        source.run(format!("INSERT INTO t VALUES ({id}, 0); UPDATE t SET v = v + 1"));
        target.await_equal(&source, &staying);
    };
    catches_up(3001);
    // Each broker leads two of the six partitions.
    brokers[1].kill();
    catches_up(3002);
    // With one replica left, no write can be confirmed.
    brokers[2].kill();
    source.run("DELETE FROM t WHERE id % 3 = 0");
    await_readiness(&capture, false);
    brokers[1..].iter().for_each(Broker::restart);
    catches_up(3003);
    leaving.stop();
    catches_up(3004);
    let log = capture.stop().log;
    assert!(!log.contains(".t again"), "{log}");
}
