//! A capture and a consumer, with a file or a queue between them. Both are upgraded while messages wait there.

use super::shop::{self, APPLIED, BACKLOG, DRIFTED_ROWS, LATER, MASK};
use super::stores::{NewTarget, new_mysql};
use super::{Upgrade, stored, upgrades, written};
use crate::queues::new_queue;
use crate::support::{KAFKA, MYSQL, NSQ, RABBITMQ, Scene, numbers};
use testkit::{Broker, Finished};

/// Returns the last run of the old consumer, and the first of the new one.
fn goes_on(upgrade: &Upgrade, between: &str, new_target: NewTarget) -> [Finished; 2] {
    let source = MYSQL.database();
    let target = new_target(&upgrade.scene);
    let capture = upgrade.sync(&source.url(), between, &MASK);
    let consumer = upgrade.sync(between, &target.url(), &["--exclude", "log_*"]);
    // RabbitMQ keeps nothing until a consumer has bound its queue.
    consumer.old.once();
    shop::create(&source);
    capture.old.once();
    source.run(APPLIED.sql);
    capture.old.once();
    let old_run = consumer.old.once();
    source.run(BACKLOG.sql);
    // This runs the capture, so a copy and its sweep wait behind the backlog.
    capture.old.verb(&["resync", "drifted"]).run().expect(0, &[&written(BACKLOG.changes + DRIFTED_ROWS)]);
    shop::request_a_copy(&source, &capture);
    let lasting =
        || (stored::states_in_folder(&upgrade.scene), shop::untouched_rows(&target), stored::indexes(&target));
    let before = lasting();

    source.run(LATER.sql);
    let log = capture.new.once().expect(0, &[&written(LATER.changes + DRIFTED_ROWS)]).log;
    shop::assert_only_the_request_was_copied(&source, &log);
    let new_run = consumer.new.once().expect(0, &[&written(BACKLOG.changes + LATER.changes + 2 * DRIFTED_ROWS)]);
    assert_eq!(lasting(), before);
    shop::assert_equal(upgrade, &source, &target);
    [old_run, new_run]
}

fn keeps_its_default_group(broker: &Broker, new_target: NewTarget) {
    for upgrade in upgrades() {
        let (name, _calm) = new_queue(broker);
        // Behind an exchange, a consumer of RabbitMQ names its own queue.
        let url = broker.url(&name).replace("?queue=", "?exchange=");
        let [old_group, new_group] = goes_on(&upgrade, &url, new_target).map(|run| {
            let group = run.log.lines().find_map(|line| line.split_once(" as rowtide-"));
            group.unwrap_or_else(|| panic!("no default group in:\n{}", run.log)).1.to_owned()
        });
        assert_eq!(new_group, old_group);
    }
}

#[test]
fn a_file_and_its_reader_go_on() {
    for upgrade in upgrades() {
        upgrade.scene.write_lines("changes.jsonl", &[]);
        goes_on(&upgrade, "changes.jsonl", Scene::sqlite);
    }
}

#[test]
fn kafka_and_its_group_go_on() {
    keeps_its_default_group(&KAFKA, new_mysql);
}

#[test]
fn rabbitmq_and_its_queue_go_on() {
    keeps_its_default_group(&RABBITMQ, Scene::sqlite);
}

#[test]
fn nsq_and_its_channel_go_on() {
    keeps_its_default_group(&NSQ, Scene::sqlite);
}

/// The state holds a digest of these flags. The pins cover those that need no server.
#[test]
fn flags_for_the_log_and_for_kafka_keep_their_digest() {
    for upgrade in upgrades() {
        let (name, _calm) = new_queue(&KAFKA);
        let source = MYSQL.database();
        numbers(&source, "t", 1);
        let start = source.server.log_end();
        let capture = |topic: &str, flags| upgrade.sync(&source.url(), &KAFKA.url(&format!("{name}{topic}")), flags);
        let from_now = ["--no-snapshot", "--on-schema-change", "stop", "--partition-by", "table"];
        let from_start = ["--start-at", &start, "--partition-by", "none"];
        let captures = [capture("a", &from_now[..]), capture("b", &from_start[..])];
        for capture in &captures {
            capture.old.once();
        }
        let before = stored::states_in_folder(&upgrade.scene);

        source.run("UPDATE t SET v = 1");
        for capture in &captures {
            capture.new.once().expect(0, &[&written(1)]);
        }
        assert_eq!(stored::states_in_folder(&upgrade.scene), before);
    }
}
