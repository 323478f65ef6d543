//! `kill -9` and dropped connections, with MySQL as the source.

use crate::support::{MYSQL, Scene, gentle_churn, numbers, shuffled};
use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;
use testkit::{Database, Proxy, Rowtide, Target, wait_until};

/// Ten kills fall during the copy, or as many as it lasts for, and the others during the stream.
fn kill_twenty_times(source: &Database, sync: &Rowtide, seed: u64) {
    numbers(source, "t", 20_000);
    let load = source.load(2, gentle_churn("t", 20_000));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut copied = false;
    let sync = sync.with(&["--chunk-rows", "50", "-v"]);
    for kill in 0..20 {
        let running = sync.spawn();
        if kill == 10 && !copied {
            running.await_log("copied");
        }
        // Not a wait for anything: this is the random moment.
        std::thread::sleep(Duration::from_millis(random.u64(..1400)));
        copied |= running.kill().contains("copied");
    }
    drop(load);
    sync.once();
}

#[test]
fn twenty_kills_leave_sqlite_equal() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = scene.sqlite();
    kill_twenty_times(&source, &scene.sync(&source, &target), 1);
    target.assert_equals(&source);
}

#[test]
fn twenty_kills_leave_mysql_equal() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let target = Target::MySql(MYSQL.extra_database());
    kill_twenty_times(&source, &scene.sync(&source, &target), 2);
    target.assert_equals(&source);
}

#[test]
fn twenty_kills_leave_a_file_with_no_torn_line() {
    let scene = Scene::new();
    let source = MYSQL.database();
    kill_twenty_times(&source, &scene.capture(&source, "t.jsonl"), 3);
    let versions: Vec<_> = scene
        .messages("t.jsonl")
        .iter()
        .filter(|message| message["op"] != "sweep")
        .map(crate::messages::version)
        .collect();
    assert!(versions.is_sorted_by(|a, b| a < b));
    let target = scene.sqlite();
    scene.apply(&shuffled(scene.lines("t.jsonl"), 3), &target);
    target.assert_equals(&source);
}

#[test]
fn a_torn_line_is_cut_off_and_a_whole_one_is_kept() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let capture = scene.capture(&source, "t.jsonl");
    capture.once();
    let before = scene.lines("t.jsonl");
    let mut file = std::fs::File::options().append(true).open(scene.path("t.jsonl")).unwrap();
    file.write_all(&before[1].as_bytes()[..90]).unwrap();
    capture.once();
    assert_eq!(scene.lines("t.jsonl"), before);
    file.write_all(before[1].as_bytes()).unwrap();
    capture.once();
    assert_eq!(scene.lines("t.jsonl"), [&before[..], &before[1..2]].concat());
}

#[test]
fn finished_chunks_are_not_read_again() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 30_000);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target).with(&["--chunk-rows", "3", "--readers", "1", "--state", "state", "-v"]);
    let saved_rows = || {
        let state: serde_json::Value =
            serde_json::from_slice(&std::fs::read(scene.path("state/state.json")).ok()?).ok()?;
        state["state"]["bookmark"]["mysql"]["capture"]["tables"][0]["copy"]["rows"].as_u64()
    };
    let running = sync.spawn();
    wait_until("part of the copy is saved", || saved_rows() > Some(0));
    running.kill();
    let left = 30_000 - saved_rows().unwrap();
    let log = scene.sync(&source, &target).with(&["--state", "state", "-v"]).once().log;
    let read = log.lines().filter_map(|line| line.split_once("]: ")?.1.split_once(" rows")?.0.parse::<u64>().ok());
    assert_eq!(read.sum::<u64>(), left);
    target.assert_equals(&source);
}

/// `t.jsonl` has this many updates, and no two leave the same row.
pub fn assert_each_change_once(scene: &Scene, count: usize) {
    let updates: Vec<_> = scene
        .messages("t.jsonl")
        .iter()
        .filter(|message| message["op"] == "update")
        .map(|message| message["after"].to_string())
        .collect();
    assert_eq!((updates.len(), updates.iter().collect::<BTreeSet<_>>().len()), (count, count));
}

#[test]
fn a_connection_cut_inside_a_transaction_repeats_nothing() {
    let scene = Scene::new();
    let source = MYSQL.database_alone();
    let proxy = Proxy::to(MYSQL.port);
    numbers(&source, "t", 20_000);
    let running = scene.rowtide.between(&source.url_at(&proxy.address), "t.jsonl").spawn();
    running.await_log("copied");
    proxy.cut_after(200_000);
    source.run("UPDATE t SET v = 1");
    wait_until("the last change", || scene.file_has("t.jsonl", r#""after":{"id":20000,"v":1}"#));
    running.stop().expect(0, &["trying again"]);
    assert_each_change_once(&scene, 20_000);
}

#[test]
fn connections_to_both_sides_may_drop_at_any_time() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let proxy = Proxy::to(MYSQL.port);
    numbers(&source, "t", 5000);
    let copy = MYSQL.extra_database();
    let to = format!("mysql://root@{}/{}", proxy.address, copy.name);
    let running = scene.rowtide.between(&source.url_at(&proxy.address), &to).with(&["--chunk-rows", "50"]).spawn();
    let load = source.load(2, gentle_churn("t", 5000));
    for session in 1..=4 {
        running.await_log_times("following", session);
        load.wait_for_more(100 * session as u64);
        proxy.cut();
    }
    drop(load);
    Target::MySql(copy).await_equal(&source, &running);
}

#[test]
fn a_damaged_event_stops_the_sync_and_loses_nothing() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let proxy = Proxy::to(MYSQL.port);
    source.run("CREATE TABLE t (id INT PRIMARY KEY, s TEXT)");
    let target = scene.sqlite();
    let sync = scene.rowtide.between(&(source.url_at(&proxy.address) + "?ssl-mode=DISABLED"), &target.url());
    sync.once();
    source.run("INSERT INTO t VALUES (1, 'a fragile value')");
    proxy.damage(b"a fragile value");
    sync.spawn_once().wait().expect(1, &["fails its checksum"]);
    sync.once();
    target.assert_equals(&source);
}

crate::on_both!(a_prepared_xa_transaction_outlives_our_restart);

fn a_prepared_xa_transaction_outlives_our_restart(server: &testkit::SqlServer) {
    let scene = Scene::new();
    let source = server.database_alone();
    numbers(&source, "t", 3);
    let prepare = |name: &str, id: u32| {
        let mut client = source.client();
        client.run(format!(
            "XA START '{name}'; UPDATE t SET v = 9 WHERE id = {id}; XA END '{name}'; XA PREPARE '{name}'"
        ));
        client
    };
    let mut early = prepare("early", 1);
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target);
    sync.once();
    let mut kept = prepare("kept", 2);
    let mut undone = prepare("undone", 3);
    sync.once();
    target.assert_equals(&source);
    kept.run("XA COMMIT 'kept'");
    undone.run("XA ROLLBACK 'undone'");
    assert!(!sync.once().log.contains("again"));
    target.assert_equals(&source);
    early.run("XA COMMIT 'early'");
    sync.once().expect(0, &["again: an XA transaction"]);
    target.assert_equals(&source);
}

/// A new table's schema waits for no checkpoint, so a restart may know nothing of a table that the target has.
#[test]
fn killed_while_tables_are_created_and_made_anew() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let targets = scene.targets(&MYSQL);
    let syncs = [scene.sync(&source, &targets[0]), scene.capture(&source, "t.jsonl")];
    for round in 0..4 {
        let running = syncs.each_ref().map(|sync| sync.spawn());
        running.iter().for_each(|sync| sync.await_log("following"));
        for table in [format!("n{round}"), "n0".into(), format!("m{round}")] {
            source.run(format!(
                "DROP TABLE IF EXISTS {table}; CREATE TABLE {table} LIKE t; INSERT INTO {table} SELECT id + {round}, 0 FROM t"
            ));
        }
        let last = format!("SELECT COUNT(*) FROM m{round}");
        wait_until("the last table arrives", || targets[0].number(&last) == Ok(3));
        running.into_iter().for_each(|sync| drop(sync.kill()));
    }
    syncs.iter().for_each(|sync| drop(sync.once()));
    scene.apply(&shuffled(scene.lines("t.jsonl"), 1), &targets[1]);
    targets.iter().for_each(|target| target.assert_equals(&source));
}

#[test]
fn a_connection_that_breaks_just_after_the_preflight_is_made_again() {
    let scene = Scene::new();
    let source = MYSQL.database();
    let copy = MYSQL.extra_database();
    numbers(&source, "t", 3);
    let sync = scene.rowtide.between(&source.url(), &copy.root_url());
    sync.once();
    let mut holder = copy.client();
    holder.run("LOCK TABLES _rowtide_progress WRITE");
    source.run("UPDATE t SET v = 1");
    let running = sync.spawn_once();
    let waiting = format!(
        "SELECT ID FROM information_schema.PROCESSLIST WHERE DB = '{}' AND STATE LIKE 'Waiting%lock'",
        copy.name
    );
    let found = testkit::eventually(|| source.client().rows(&waiting).pop().ok_or_else(|| running.log_while_alive()));
    source.run(format!("KILL {}", found.text(0)));
    drop(holder);
    running.wait().expect(0, &["trying again"]);
    Target::MySql(copy).assert_equals(&source);
}
