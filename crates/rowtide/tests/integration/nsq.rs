//! What is particular to NSQ.

use crate::queues::new_queue;
use crate::support::{MYSQL, NSQ, Scene, numbers};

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
