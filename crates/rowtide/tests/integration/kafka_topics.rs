//! Kafka's topics as their owners set them up: grants, policies and compaction. Also what damages them.

use crate::queues::new_queue;
use crate::support::{KAFKA, MYSQL, Scene, numbers};
use std::os::unix::fs::FileExt;
use testkit::{Proxy, wait_until};

#[test]
fn a_topic_that_the_user_may_not_see_is_named() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    ["a", "b"].iter().for_each(|table| numbers(&source, table, 5));
    let pattern = format!("{name}.{{database}}.{{table}}");
    let hidden = format!("{name}.{}.b", source.name);
    scene.capture(&source, &(KAFKA.url(&pattern) + "partitions=1")).once();
    let consume = |topic: &str| scene.rowtide.between(&KAFKA.secure_url(topic, "ca"), &scene.sqlite().url());
    let running = consume(&hidden).spawn();
    running.await_log("reading ");
    KAFKA.kafka_tool("AclCommand", &["--add", "--deny-principal", "User:reader", "--topic", &hidden]);
    running.wait().expect(2, &["uthorization", "rights"]);
    let refusal = format!("no grant on the topic {hidden}");
    consume(&hidden).spawn_once().wait().expect(2, &[&refusal]);
    consume(&pattern).with(&["--tables", "a,b"]).spawn_once().wait().expect(2, &[&refusal]);
    consume(&pattern).with(&["--tables", "a"]).once();
}

#[test]
fn a_policy_may_cap_the_size_of_messages() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 5);
    let url = KAFKA.url(&format!("capped{name}")) + "partitions=1";
    scene.capture(&source, &url).once();
    scene.rowtide.between(&url, "-").once().expect(0, &["done: 5 changes"]);
}

#[test]
fn a_login_that_is_cut_is_not_blamed_on_the_password() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    // The cuts fall on the handshake of TLS, and on each answer of the login.
    let checks = (0..8).map(|step| {
        let proxy = Proxy::to(KAFKA.secure_port);
        proxy.cut_after_answers(step);
        let port = proxy.address.rsplit(':').next().unwrap();
        let url = KAFKA.secure_url(&name, "ca").replace(&KAFKA.secure_port.to_string(), port);
        (scene.rowtide.between(&url, "-").spawn_once(), proxy)
    });
    for (check, _proxy) in checks.collect::<Vec<_>>() {
        let log = check.wait().log;
        assert!(!log.contains("check the user, the password"), "{log}");
    }
}

#[test]
fn a_damaged_batch_is_named_and_can_be_passed() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let url = KAFKA.url(&name) + "partitions=1";
    let capture = scene.capture(&source, &url);
    capture.once();
    let segment = KAFKA.folder.join(format!("data/{name}-0/00000000000000000000.log"));
    let place = segment.metadata().unwrap().len() + 80;
    source.run("DELETE FROM t WHERE id < 5");
    capture.once();
    let flipped = std::fs::read(&segment).unwrap()[place as usize] ^ 1;
    std::fs::File::options().write(true).open(segment).unwrap().write_all_at(&[flipped], place).unwrap();
    let target = scene.sqlite();
    let consume = scene.rowtide.between(&url, &target.url());
    consume.spawn_once().wait().expect(1, &["is damaged", "rowtide resync", "--accept-gap"]);
    capture.verb(&["resync", "*"]).run().ok();
    consume.with(&["--accept-gap"]).once();
    consume.once();
    target.assert_equals(&source);
}

#[test]
fn a_deleted_key_leaves_a_compacted_topic_and_no_consumer_misses_that() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 5);
    let settings = ["cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0"];
    let settings = settings.into_iter().flat_map(|setting| ["--config", setting]);
    KAFKA.kafka_tool(
        "TopicCommand",
        &Vec::from_iter(["--create", "--topic", &name, "--partitions", "1"].into_iter().chain(settings)),
    );
    let url = KAFKA.url(&name);
    let capture = scene.capture(&source, &url);
    let timely = scene.sqlite();
    let late = scene.sqlite();
    let consume = |target: &str| scene.rowtide.between(&url, target);
    capture.once();
    [&timely, &late].iter().for_each(|target| drop(consume(&target.url()).once()));
    source.run("DELETE FROM t WHERE id = 3");
    capture.once();
    let deletes = |group: u32| {
        scene
            .rowtide
            .between(&format!("{url}group={name}{group}"), "-")
            .once()
            .output
            .matches(r#""op":"delete""#)
            .count()
    };
    assert_eq!(deletes(0), 1);
    let compacts_until = |is_done: &dyn Fn(&str) -> bool| {
        wait_until("the topic is compacted", || {
            // Only a later message closes a segment.
            source.run("UPDATE t SET v = v + 1 WHERE id = 1");
            capture.once();
            let options = ["--topic", &name, "--partition", "0", "--from-beginning", "--timeout-ms", "2000"];
            let keys = ["--formatter-property", "print.key=true"];
            is_done(&KAFKA.kafka_tool("consumer.ConsoleConsumer", &[&options[..], &keys].concat()))
        });
    };
    compacts_until(&|records| !records.contains(r#""op":"delete""#));
    consume(&timely.url()).once();
    timely.assert_equals(&source);
    KAFKA.kafka_tool("ConfigCommand", &["--alter", "--topic", &name, "--add-config", "delete.retention.ms=1"]);
    source.run("DELETE FROM t WHERE id = 4");
    compacts_until(&|records| !records.contains(r#"{"id":4}"#));
    consume(&late.url()).spawn_once().wait().expect(1, &["delete.retention.ms", "rowtide resync"]);
}
