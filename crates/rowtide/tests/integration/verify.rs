//! `rowtide verify` while things move. The conformance suite has what it finds in each target.

use crate::queues::new_queue;
use crate::support::{KAFKA, MYSQL, Scene, gentle_churn, numbers};
use testkit::Target;

#[test]
fn a_busy_target_that_is_true_raises_no_alarm() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MYSQL.extra_database());
    numbers(&source, "t", 300);
    // The target is always some way behind.
    let proxy = testkit::Proxy::delaying(MYSQL.port, std::time::Duration::from_millis(30));
    let far = target.url().replace(&format!("127.0.0.1:{}", MYSQL.port), &proxy.address);
    let running = scene.rowtide.between(&source.url(), &far).spawn();
    let load = source.load(3, gentle_churn("t", 300));
    running.await_log("copied");
    for _ in 0..10 {
        load.wait_for_more(10);
        assert_eq!(scene.sync(&source, &target).verb(&["verify"]).run().ok().output, "");
    }
}

#[test]
fn a_read_of_the_target_that_fails_once_is_made_again() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MYSQL.extra_database());
    numbers(&source, "t", 20_000);
    let proxy = testkit::Proxy::to(MYSQL.port);
    let url = target.url().replace(&format!("127.0.0.1:{}", MYSQL.port), &proxy.address);
    let sync = scene.rowtide.between(&source.url(), &url);
    sync.once();
    proxy.cut_after(100_000);
    sync.verb(&["verify"]).run().expect(0, &["trying again", "compared 20,000 rows", "no difference"]);
}

#[test]
fn rows_are_mended_through_a_queue() {
    let (name, _calm) = new_queue(&KAFKA);
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 2000);
    let target = scene.sqlite();
    let url = KAFKA.url(&name);
    let capture = scene.capture(&source, &url).with(&["--state", "capture"]).spawn();
    let consumer = scene.rowtide.between(&url, &target.url()).spawn();
    target.await_equal(&source, &consumer);
    target.await_swept("t");
    let load = source.load(1, gentle_churn("t", 100));
    target.run("UPDATE t SET v = 7 WHERE id = 500; DELETE FROM t WHERE id = 600; INSERT INTO t VALUES (9000, 0, 0)");
    let verify = scene.sync(&source, &target).verb(&["verify"]);
    verify.with(&["--repair"]).run().expect(2, &["no sync has kept its state", "behind a queue"]);
    verify.with(&["--repair", "--state", "capture"]).run().expect(0, &["3 differences", "all are mended"]);
    drop(load);
    target.await_equal(&source, &consumer);
    assert_eq!(capture.stop().expect(0, &["to copy again: 3"]).log.matches("copied").count(), 1);
}

#[test]
fn a_difference_is_exit_status_1_and_a_missing_table_is_copied() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    numbers(&source, "lost", 3);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target);
    let running = sync.spawn();
    target.await_equal(&source, &running);
    target.run("UPDATE t SET v = '1); DROP TABLE t' WHERE id = 2");
    assert_eq!(
        sync.verb(&["verify"]).run().expect(1, &["1 difference"]).output,
        format!("{}.t: different 2 in v\n", source.name)
    );
    running.stop();
    let load = source.load(1, |_| "UPDATE t SET v = v + 1 WHERE id = 1; DO SLEEP(0.01)".into());
    load.wait_for_more(1);
    assert!(sync.verb(&["verify"]).run().expect(1, &["2 differences"]).output.contains("different 1 in v"));
    drop(load);
    sync.verb(&["verify"]).with(&["--tables", "lots"]).run().expect(2, &["did you mean lost?"]);
    target.run("DROP TABLE lost");
    assert!(sync.verb(&["verify", "--repair", "--tables", "lost"]).run().ok().output.contains("lost: missing table"));
    sync.verb(&["verify", "--repair"]).run().ok();
    target.assert_equals(&source);
    scene.capture(&source, "t.jsonl").verb(&["verify"]).run().expect(2, &["compares a database with a store"]);
}
