//! A state in MySQL, and a second process that waits for it.

use crate::support::{MYSQL, Scene, gentle_churn, numbers};
use testkit::{Running, Target};

fn hand_over(lose: impl FnOnce(Running) -> Option<Running>) {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MYSQL.extra_database());
    numbers(&source, "t", 500);
    let sync = scene.sync(&source, &target).with(&["--state", &(target.url() + "_state")]);
    let leader = sync.spawn();
    leader.await_log("copied");
    // It has no folder in common with the leader.
    let elsewhere = Scene::new();
    let standby = elsewhere.sync(&source, &target).with(&["--state", &(target.url() + "_state")]).spawn();
    standby.await_log("standing by");
    let load = source.load(2, gentle_churn("t", 500));
    load.wait_for_more(300);
    testkit::wait_until("the copy is saved", || {
        scene.rowtide.verb(&["status", "--state", &(target.url() + "_state")]).run().ok().output.contains("complete ")
    });
    let frozen = lose(leader);
    standby.await_log("following");
    load.wait_for_more(300);
    if let Some(frozen) = frozen {
        frozen.signal("CONT");
        frozen.wait().expect(1, &["has taken the state over"]);
    }
    load.wait_for_more(100);
    drop(load);
    target.await_equal(&source, &standby);
    assert!(!standby.log().contains("copying"), "{}", standby.log());
    sync.verb(&["resync", "t"]).run().expect(0, &["the running sync will copy"]);
    standby.await_log("a resync was asked for");
    standby.stop();
    assert!(!sync.once().log.contains("standing by"));
}

#[test]
fn the_leader_is_killed() {
    hand_over(|leader| {
        leader.kill();
        None
    });
}

#[test]
fn the_leader_is_frozen_and_woken() {
    hand_over(|leader| Some(leader).inspect(|leader| leader.signal("STOP")));
}

#[test]
fn a_writer_that_is_cut_off_in_a_transaction_holds_up_no_other() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MYSQL.extra_database());
    numbers(&source, "t", 3);
    scene.capture(&source, "all.jsonl").once();
    let lines = scene.lines("all.jsonl");
    let Target::MySql(database) = &target else { unreachable!() };
    scene.apply(&lines[..2], &target);
    // This holds the writer in its transaction until it is frozen.
    let mut blocker = database.client();
    blocker.run("BEGIN; SELECT * FROM t FOR UPDATE");
    let frozen =
        scene.rowtide.between("-", &target.url()).reading(&scene.write_lines("rows.jsonl", &lines[1..3])).spawn();
    let waiting = format!(
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE DB = '{}' AND INFO LIKE 'INSERT INTO `t`%'",
        database.name
    );
    testkit::wait_until("it writes", || target.number(&waiting) == Ok(1));
    frozen.signal("STOP");
    blocker.run("COMMIT");
    scene.apply(&lines, &target);
    frozen.signal("CONT");
    frozen.wait().ok();
    target.assert_equals(&source);
}
