//! A sync never makes the application's statements fail or wait.

use super::{database, numbers, sync};
use crate::support::{Scene, postgres_version};
use testkit::{PgServer, Target, wait_until};

#[test]
fn a_read_of_partitions_gives_way_before_it_could_be_a_deadlock() {
    let scene = Scene::new();
    let source = database(
        "CREATE TABLE r (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE r1 PARTITION OF r FOR VALUES IN (1);
         CREATE TABLE r2 PARTITION OF r DEFAULT; INSERT INTO r VALUES (1), (2)",
    );
    let target = scene.sqlite();
    let sync = sync(&scene, &source, &target);
    sync.once();
    source.run("TRUNCATE r1; INSERT INTO r VALUES (1)");
    let mut application = source.client();
    application.run("BEGIN; TRUNCATE r2");
    let running = sync.spawn();
    // The server looks for a deadlock once, after a wait of a second. The later of the two is its victim.
    let waited = "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() \
        AND wait_event_type = 'Lock' AND backend_start < now() - interval '1.5 s' AND query LIKE 'SELECT%'";
    wait_until("a reader waits", || source.admin().value(waited) == "t");
    application.run("TRUNCATE r1; INSERT INTO r VALUES (3); COMMIT");
    target.await_equal(&source, &running);
}

#[test]
fn a_sync_that_commits_would_wait_for_stops() {
    let scene = Scene::new();
    let server = PgServer::start(postgres_version(), &["fsync=off"]);
    let source = server.database();
    source.run(numbers("t", 3));
    let target = scene.sqlite();
    let running = sync(&scene, &source, &target).spawn();
    target.await_equal(&source, &running);
    source.admin().run("ALTER SYSTEM SET synchronous_standby_names = '*'");
    source.admin().run("SELECT pg_reload_conf()");
    running.wait().expect(2, &["its commits would wait for rowtide"]);
}

#[test]
fn a_table_that_loses_its_key_is_unpublished_while_the_target_is_stuck() {
    let scene = Scene::new();
    let server = PgServer::start(postgres_version(), &["fsync=off"]);
    let [source, place] = [(); 2].map(|()| server.database());
    source.run(format!("{} CREATE TABLE big (id int PRIMARY KEY, body text)", numbers("t", 3)));
    let running = scene.rowtide.between(&source.url(), &place.url()).spawn();
    let mut blocker = place.client();
    let target = Target::Postgres(place);
    target.await_equal(&source, &running);
    target.await_swept("big");
    blocker.run("BEGIN; LOCK big");
    source.run("ALTER TABLE big ALTER body SET STORAGE EXTERNAL; INSERT INTO big SELECT i, repeat('x', 100000) FROM generate_series(1, 1500) i");
    let is_stuck = "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'WalSenderWriteData'";
    wait_until("the stream backs up", || source.admin().value(is_stuck) == "t");
    source.run("ALTER TABLE t DROP CONSTRAINT t_pkey");
    testkit::eventually(|| source.client().0.execute("UPDATE t SET v = 1").map_err(|error| error.cause));
    source.run("TRUNCATE big; ALTER TABLE t ADD PRIMARY KEY (id)");
    blocker.run("COMMIT");
    target.await_equal(&source, &running);
}

#[test]
fn a_tail_that_waits_for_its_slot_has_published_no_table() {
    let scene = Scene::new();
    let source = database(&numbers("t", 3));
    let mut writer = source.client();
    writer.run("BEGIN; UPDATE t SET v = 1");
    let tail = scene.rowtide.verb(&["tail", &source.url()]).spawn();
    wait_until("it makes its slot", || !source.slots().is_empty());
    let published = source.value("SELECT count(*) FROM pg_publication_rel");
    writer.run("COMMIT");
    tail.await_log("following");
    assert_eq!(published, "0");
}
