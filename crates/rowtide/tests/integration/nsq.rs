//! What is particular to NSQ.

use crate::queues::{messages_are_dropped_behind_our_back, new_queue};
use crate::support::{MYSQL, NSQ, Scene, numbers};
use std::io::{BufRead, BufReader, Write};
use testkit::{Broker, Tool};

#[test]
fn a_running_capture_notices_that_nsq_has_lost_its_topic() {
    let (name, _calm) = new_queue(&NSQ);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 20);
    let capture = scene.capture(&source, &NSQ.url(&name));
    let target = scene.sqlite();
    capture.once();
    let running = capture.spawn();
    running.await_log("following");
    NSQ.delete(&name);
    source.run("UPDATE t SET v = 1 WHERE id = 1");
    target.await_equal(&source, &scene.rowtide.between(&NSQ.url(&name), &target.url()).spawn());
}

#[test]
fn more_sweeps_than_nsq_keeps_in_flight_are_all_applied() {
    let (name, _calm) = new_queue(&NSQ);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    scene.capture(&source, "all.jsonl").once();
    let sweep = scene.lines("all.jsonl").into_iter().find(|line| line.contains(r#""sweep""#)).unwrap();
    scene.write_lines("sweeps.jsonl", &vec![sweep; 3000]);
    scene.rowtide.between("sweeps.jsonl", &NSQ.url(&name)).once();
    scene.rowtide.between(&NSQ.url(&name), "out.jsonl").once();
    assert_eq!(scene.lines("out.jsonl").len(), 3000);
}

#[test]
fn a_consumer_misses_the_messages_of_an_emptied_channel() {
    messages_are_dropped_behind_our_back(&NSQ, |name| format!("&channel={name}"));
}

#[test]
fn a_full_disk_at_the_broker_stops_the_capture() {
    let broker = Broker::start(Tool::Nsq);
    let scene = Scene::new();
    let source = MYSQL.database();
    // The broker keeps 10,000 messages in memory.
    numbers(&source, "t", 18_000);
    let spill = broker.folder.join("shop:copy.diskqueue.000000.dat");
    std::os::unix::fs::symlink("/dev/full", &spill).unwrap();
    let url = broker.url("shop") + "&channel=copy";
    let capture = scene.capture(&source, &url);
    capture.run().expect(2, &["nsqd cannot store messages", "no space left"]);
    std::fs::remove_file(spill).unwrap();
    broker.restart();
    capture.once();
    let target = scene.sqlite();
    scene.rowtide.between(&url, &target.url()).once();
    target.assert_equals(&source);
}

#[test]
fn a_secret_logs_in() {
    // nsqd comes with no auth server. This one knows one secret.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = Broker::nsq_with_auth(&listener.local_addr().unwrap().to_string());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let request: String =
                BufReader::new(&client).lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
            let grant = r#"{"topic":".*","channels":[".*"],"permissions":["subscribe","publish"]}"#;
            let grants = if request.contains("secret=hunter2") { grant } else { "" };
            let _ = write!(client, "HTTP/1.0 200 OK\r\n\r\n{{\"ttl\":60,\"authorizations\":[{grants}]}}");
        }
    });
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 5);
    let url = |secret: &str| broker.url("shop").replace("nsq://", &format!("nsq://:{secret}@"));
    scene.capture(&source, &url("wrong")).spawn_once().wait().expect(2, &["E_UNAUTHORIZED", "secret"]);
    scene.capture(&source, &url("hunter2")).once();
    scene.rowtide.between(&url("hunter2"), "-").once().expect(0, &["done: 5 changes"]);
}
