//! What is particular to RabbitMQ.

use crate::queues::{messages_are_dropped_behind_our_back, new_queue};
use crate::support::{MYSQL, RABBITMQ, Scene, numbers};

/// `arguments` is a list in Erlang.
fn declare_queue(name: &str, arguments: &str) {
    let queue = format!(r#"rabbit_misc:r(<<"/">>, queue, <<"{name}">>)"#);
    RABBITMQ.rabbitmqctl(&[
        "eval",
        &format!(r#"rabbit_amqqueue:declare({queue}, true, false, {arguments}, none, <<"test">>)."#),
    ]);
}

#[test]
fn a_consumer_misses_the_messages_of_a_purged_queue() {
    messages_are_dropped_behind_our_back(&RABBITMQ, |_| String::new());
}

#[test]
fn a_consumer_misses_the_messages_that_a_policy_drops() {
    let (name, _calm) = new_queue(&RABBITMQ);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 105);
    RABBITMQ.rabbitmqctl(&["set_policy", &name, &format!("^{name}$"), r#"{"max-length": 50}"#]);
    scene.capture(&source, &RABBITMQ.url(&name)).once();
    for target in scene.targets(&MYSQL) {
        let consume = scene.rowtide.between(&RABBITMQ.url(&name), &target.url());
        consume.spawn_once().wait().expect(1, &["has lost messages"]);
        source.run("UPDATE t SET v = v + 1");
        scene.capture(&source, &RABBITMQ.url(&name)).once();
    }
}

#[test]
fn a_queue_that_is_made_to_drop_messages_is_refused() {
    let (name, _calm) = new_queue(&RABBITMQ);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    for (number, (arguments, cause)) in [
        (r#"[{<<"x-max-length">>, long, 50}]"#, "x-max-length"),
        (r#"[{<<"x-expires">>, long, 900000}, {<<"x-message-ttl">>, long, 1000}]"#, "x-message-ttl"),
        (r#"[{<<"x-queue-type">>, longstr, <<"stream">>}]"#, "is a stream"),
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("{name}-{number}");
        declare_queue(&name, arguments);
        scene.capture(&source, &RABBITMQ.url(&name)).verb(&["check"]).run().expect(2, &[cause]);
        scene.capture(&source, &RABBITMQ.url(&name)).spawn_once().wait().expect(2, &[cause]);
        scene.rowtide.between(&RABBITMQ.url(&name), "-").spawn_once().wait().expect(2, &[cause]);
    }
    declare_queue(&name, r#"[{<<"x-max-length">>, long, 50}, {<<"x-overflow">>, longstr, <<"reject-publish">>}]"#);
    scene.capture(&source, &RABBITMQ.url(&name)).once();
}

#[test]
fn a_consumer_misses_what_a_quorum_queue_drops_for_its_restarts() {
    let (name, _calm) = new_queue(&RABBITMQ);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 50);
    declare_queue(&name, r#"[{<<"x-queue-type">>, longstr, <<"quorum">>}, {<<"x-delivery-limit">>, long, 1}]"#);
    let url = RABBITMQ.url(&name);
    scene.write_lines("foreign.jsonl", &["not ours".into()]);
    scene.rowtide.between("foreign.jsonl", "-").with(&["--dead-letter", &url]).once();
    scene.capture(&source, &url).once();
    let consume = scene.rowtide.between(&url, &scene.sqlite().url());
    (0..2).for_each(|_| drop(consume.spawn_once().wait().expect(1, &["not a rowtide message"])));
    consume.spawn_once().wait().expect(1, &["has lost messages"]);
}

#[test]
fn an_exchange_that_routes_nothing_to_the_queue_is_named() {
    let (name, _calm) = new_queue(&RABBITMQ);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let capture = scene.capture(&source, &(RABBITMQ.url(&name) + "&exchange=amq.direct"));
    capture.spawn_once().wait().expect(2, &["the exchange amq.direct does not route", "topic"]);
}

#[test]
fn an_alarm_of_the_broker_is_logged_and_waited_for() {
    let _alone = RABBITMQ.calm.write().unwrap_or_else(std::sync::PoisonError::into_inner);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    RABBITMQ.rabbitmqctl(&["set_vm_memory_high_watermark", "0.00001"]);
    let running = scene.capture(&source, &RABBITMQ.url(&source.name)).spawn_once();
    let logged =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| running.await_log("until its alarm is over")));
    // Other tests share the broker.
    RABBITMQ.rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"]);
    logged.unwrap();
    running.wait().ok();
}
