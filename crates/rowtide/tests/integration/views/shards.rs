//! `--merge`.

use super::{Db, NewTarget, Rows, await_ok, documents, into_each_target, new_mysql_target, same_rows};
use crate::support::{KAFKA, MARIADB, MYSQL, NSQ, RABBITMQ, Scene, shuffled};
use testkit::{Broker, Rowtide, Target};

const MERGE: [&str; 2] = ["--merge", "orders_*=orders"];

fn add_shard(source: &Db, number: u32) {
    let rows = Vec::from_iter((1..=200).map(|id| format!("({id}, {number})"))).join(",");
    source.run(&format!(
        "CREATE TABLE orders_{number} (id INT PRIMARY KEY, v INT); INSERT INTO orders_{number} VALUES {rows}"
    ));
}

/// Four shards whose ids clash, and the sync that merges them.
fn server_of_shards(source: &Db, scene: &Scene, name: &str, to: &str) -> Rowtide {
    (1..=4).for_each(|number| add_shard(source, number));
    source.sync(scene, to).with(&MERGE).with(&["--source-name", name, "--state", name])
}

fn write(random: &mut fastrand::Rng) -> String {
    let table = format!("orders_{}", random.u8(1..=4));
    match (random.u8(..4), random.u32(..220)) {
        (0, id) => format!("DELETE FROM {table} WHERE id = {id}"),
        (1, id) => format!("INSERT INTO {table} (id, v) VALUES ({id}, 0)"),
        (_, id) => format!("UPDATE {table} SET v = v + 1 WHERE id = {id}"),
    }
}

/// The rows of the shards, each with its `_source`, and with NULL for a `note` that it lacks.
fn union(sources: &[(&str, &Db)]) -> Rows {
    let mut rows = Vec::new();
    for (name, source) in sources {
        let here = if source.is_postgres() { "current_schema()" } else { "DATABASE()" };
        let tables =
            format!("SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema = {here}");
        for table in source.rows(&tables) {
            let shard = format!("{}.{}", table[0].as_ref().unwrap(), table[1].as_ref().unwrap());
            let padded = |row: Vec<_>| row.into_iter().chain([None]).take(4).collect();
            rows.extend(source.rows(&format!("SELECT '{name}/{shard}', t.* FROM {shard} t")).into_iter().map(padded));
        }
    }
    rows
}

fn compare(sources: &[(&str, &Db)], target: &Target) -> Result<(), String> {
    same_rows(union(sources), target.texts("orders", &["_source", "id", "v", "note"])?)
}

fn eight_shards_of_two_syncs_give_their_union(first: Db, new_target: NewTarget) {
    let scene = Scene::new();
    let target = new_target(&scene);
    // Where the tests have a second server, it is used.
    let second = match (&first, &target) {
        (Db::Postgres(_), _) => Db::postgres(),
        (Db::MySql(database), _) if database.server.is_mariadb() => Db::mysql(),
        (_, Target::MySql(_) | Target::Postgres(_)) => Db::mariadb(),
        _ => Db::MySql(MYSQL.extra_database()),
    };
    let sources = [("eu", &first), ("us", &second)];
    let syncs = sources
        .map(|(name, source)| server_of_shards(source, &scene, name, &target.url()).with(&["--audit-every", "1s"]));
    let loads = sources.map(|(_, source)| source.load(write));
    let [eu, us] = syncs.each_ref().map(Rowtide::spawn);
    [&eu, &us].iter().for_each(|sync| sync.await_log_times("copied ", 4));
    first.run("TRUNCATE orders_1");
    second.run("ALTER TABLE orders_2 ADD note VARCHAR(9) DEFAULT 'old'");
    syncs[0].verb(&["resync", "orders_3"]).run().ok();
    loads[0].wait_for_more(300);
    us.kill();
    first.run("ALTER TABLE orders_2 ADD note VARCHAR(30); UPDATE orders_2 SET note = 'longer than nine' WHERE id < 50");
    add_shard(&first, 5);
    let us = syncs[1].spawn();
    loads[1].wait_for_more(300);
    drop(loads);
    eu.await_log("a resync was asked for");
    await_ok(&[&eu, &us], || compare(&sources, &target));
    syncs.iter().for_each(|sync| drop(sync.verb(&["verify"]).run().ok()));
    first.run("ALTER TABLE orders_2 DROP note");
    await_ok(&[&eu, &us], || compare(&sources, &target));
}

/// Each shard's truncate and sweep must hold against its own late rows, and spare the other shards' older ones.
fn messages_of_shards_may_come_in_any_order(source: Db, new_target: NewTarget) {
    let scene = Scene::new();
    let capture = server_of_shards(&source, &scene, "eu", "all.jsonl");
    capture.once();
    source.run(
        "UPDATE orders_1 SET v = 7; TRUNCATE orders_1; INSERT INTO orders_1 VALUES (5, 5); DELETE FROM orders_2 WHERE id > 100;
         ALTER TABLE orders_3 ADD note VARCHAR(9) DEFAULT 'old'",
    );
    capture.once();
    capture.verb(&["resync", "orders_2"]).run().ok();
    let target = new_target(&scene);
    let lines = shuffled([scene.lines("all.jsonl"), scene.lines("all.jsonl")].concat(), 1);
    let apply = |(index, part): (usize, &[String])| {
        scene.write_lines(&format!("{index}.jsonl"), part);
        scene.rowtide.between(&format!("{index}.jsonl"), &target.url()).spawn_once()
    };
    let processes = Vec::from_iter(lines.chunks(lines.len().div_ceil(3)).enumerate().map(apply));
    processes.into_iter().for_each(|process| drop(process.wait().ok()));
    scene.apply(&lines[..500], &target);
    compare(&[("eu", &source)], &target).unwrap();
}

into_each_target!(eight_shards_of_two_syncs_give_their_union, messages_of_shards_may_come_in_any_order);

#[test]
fn a_type_that_cannot_be_joined_stops_its_shard_alone() {
    let scene = Scene::new();
    let source = Db::mysql();
    let target = new_mysql_target(&scene);
    let sync = server_of_shards(&source, &scene, "eu", &target.url());
    source.run("ALTER TABLE orders_1 ADD note INT; ALTER TABLE orders_2 ADD note INT UNSIGNED");
    let running = sync.spawn();
    await_ok(&[&running], || compare(&[("eu", &source)], &target));
    source.run("ALTER TABLE orders_3 ADD note DATE; UPDATE orders_4 SET v = 44");
    let cause = "its note has the type date, and in the merged table it has bigint";
    running.await_log(cause);
    testkit::wait_until("the others go on", || target.number("SELECT COUNT(*) FROM orders WHERE v = 44") == Ok(200));
    sync.verb(&["check"]).run().expect(2, &[cause]);
    source.run("ALTER TABLE orders_3 MODIFY note INT; UPDATE orders_3 SET note = 3");
    await_ok(&[&running], || compare(&[("eu", &source)], &target));
    running.await_log("is back");

    source.run("ALTER TABLE orders_1 DROP note; ALTER TABLE orders_2 DROP note; ALTER TABLE orders_3 DROP note");
    testkit::wait_until("the last shard takes the column along", || target.texts("orders", &["note"]).is_err());
}

#[test]
fn verify_repairs_one_shard_and_a_dropped_table_comes_back() {
    let scene = Scene::new();
    let source = Db::mysql();
    let target = scene.sqlite();
    let sync = server_of_shards(&source, &scene, "eu", &target.url());
    source.run("ALTER TABLE orders_1 ADD note INT");
    sync.once();
    target.run(
        "UPDATE orders SET id = 999 WHERE id = 1 AND v = 2; UPDATE orders SET note = 1 WHERE id = 2 AND v = 3;
         INSERT INTO orders (_source, id, _version) VALUES ('us/other.orders_1', 1, 1)",
    );
    sync.verb(&["verify", "--repair"]).run().expect(0, &["3 differences", "all are mended"]);
    assert_eq!(target.number("SELECT COUNT(*) FROM orders"), Ok(801));
    target.run("DROP TABLE orders");
    sync.once();
    compare(&[("eu", &source)], &target).unwrap();
}

#[test]
fn shards_of_many_databases_are_selected_by_their_pattern_and_named_by_their_host() {
    let scene = Scene::new();
    let first = MYSQL.database();
    let name = &first.name;
    first.run(format!(
        "CREATE DATABASE {name}_1; CREATE DATABASE {name}_2; CREATE TABLE {name}_1.log (a INT); CREATE TABLE {name}_2.log (a INT);
         CREATE TABLE {name}_1.other (a INT); INSERT INTO {name}_1.log VALUES (1), (1); INSERT INTO {name}_2.log VALUES (1)"
    ));
    let target = scene.sqlite();
    let server = first.url().replace(name, "");
    let sync = scene.rowtide.between(&server, &target.url()).with(&["--merge", &format!("{name}_*.log=logs")]);
    sync.once();
    first.run(format!(
        "CREATE DATABASE {name}_3; CREATE TABLE {name}_3.log (a INT); INSERT INTO {name}_3.log VALUES (3)"
    ));
    sync.once();
    let row = |number: u8, value: &str| {
        vec![
            Some(format!("{}:{}/{name}_{number}.log", gethostname::gethostname().display(), MYSQL.port)),
            Some(value.into()),
        ]
    };
    same_rows(
        vec![row(1, "1"), row(1, "1"), row(2, "1"), row(3, "3")],
        target.texts("logs", &["_source", "a"]).unwrap(),
    )
    .unwrap();
    assert!(target.texts("other", &["a"]).is_err());
    sync.verb(&["verify"]).run().ok();
    sync.with(&["--source-name", "new"]).run().expect(2, &["would be there twice", "--source-name '"]);
}

#[test]
fn shards_with_different_keys_are_refused_by_check_and_at_the_start() {
    let scene = Scene::new();
    let source = Db::mysql();
    let target = scene.sqlite();
    server_of_shards(&source, &scene, "eu", &target.url()).once();
    let other = Db::MySql(MARIADB.database());
    other.run("CREATE TABLE orders_1 (id INT, v INT, PRIMARY KEY (id, v))");
    source.run("CREATE TABLE orders_9 (code CHAR(3) PRIMARY KEY)");
    for verb in ["check", "sync"] {
        other
            .sync(&scene, &target.url())
            .with(&MERGE)
            .verb(&[verb])
            .run()
            .expect(2, &["its key is (id int, v int), and that of the other shards is (id int)"]);
        source.sync(&scene, "out.jsonl").with(&MERGE).verb(&[verb]).run().expect(2, &["orders_9 cannot be merged"]);
    }
}

#[test]
fn shards_without_a_key_are_verified_while_their_columns_differ() {
    let scene = Scene::new();
    let source = Db::mysql();
    source.run("CREATE TABLE orders_1 (a INT); CREATE TABLE orders_2 (a INT, b INT); INSERT INTO orders_1 VALUES (1); INSERT INTO orders_2 VALUES (1, 2)");
    let sync = source.sync(&scene, "sqlite:a.db").with(&MERGE);
    sync.once();
    sync.verb(&["verify"]).run().ok();
}

#[test]
fn a_new_key_stops_no_restart_and_needs_only_the_table_dropped() {
    let scene = Scene::new();
    let source = Db::mysql();
    let target = new_mysql_target(&scene);
    let sync = server_of_shards(&source, &scene, "eu", &target.url());
    sync.once();
    let rekey = |number| {
        source.run(&format!("ALTER TABLE orders_{number} DROP PRIMARY KEY, ADD PRIMARY KEY (id, v), ADD note INT"))
    };
    rekey(1);
    source.run("DELETE FROM orders_2");
    sync.spawn_once().wait().expect(1, &["is set aside", "drop orders in the target"]);
    assert_eq!(target.number("SELECT COUNT(*) FROM orders"), Ok(600));
    (2..=4).for_each(rekey);
    target.run("DROP TABLE orders");
    sync.verb(&["check"]).run().ok();
    sync.once();
    compare(&[("eu", &source)], &target).unwrap();
}

#[test]
fn a_column_that_only_one_shard_has_may_change_its_type() {
    let scene = Scene::new();
    let source = Db::mysql();
    let capture = server_of_shards(&source, &scene, "eu", "all.jsonl");
    let target = new_mysql_target(&scene);
    for change in ["ADD note INT DEFAULT 1", "MODIFY note VARCHAR(5)", "DROP note, ADD note DATE DEFAULT '2024-01-01'"]
    {
        source.run(&format!("ALTER TABLE orders_1 {change}"));
        capture.once();
        scene.rowtide.between("all.jsonl", &target.url()).once();
        compare(&[("eu", &source)], &target).unwrap();
    }
}

#[test]
fn a_merged_table_from_an_older_backup_is_noticed() {
    let scene = Scene::new();
    let source = Db::mysql();
    let target = new_mysql_target(&scene);
    let sync = server_of_shards(&source, &scene, "eu", &target.url());
    sync.once();
    target.run("CREATE TABLE backup LIKE orders");
    sync.verb(&["resync", "orders_2"]).run().ok();
    target.run("DROP TABLE orders; RENAME TABLE backup TO orders");
    sync.spawn_once().wait().expect(1, &["was restored"]);
}

#[test]
fn two_servers_cannot_have_one_name() {
    let scene = Scene::new();
    let source = Db::mysql();
    let target = scene.sqlite();
    server_of_shards(&source, &scene, "eu", &target.url()).once();
    let Db::MySql(database) = &source else { unreachable!() };
    let twin = MARIADB.database_named(&database.name);
    MARIADB.client().run(format!("CREATE DATABASE {0}; CREATE TABLE {0}.orders_1 (id INT PRIMARY KEY)", twin.name));
    let flags = ["--source-name", "eu", "--once"];
    scene.sync(&twin, &target).with(&MERGE).with(&flags).run().expect(2, &["from another server", "--source-name"]);
    // A state that is lost costs only a snapshot.
    source.sync(&scene, &target.url()).with(&MERGE).with(&flags).run().ok();
    assert_eq!(target.number("SELECT COUNT(*) FROM orders"), Ok(800));
}

mod postgres {
    use super::*;

    #[test]
    fn each_schema_may_have_its_own_enum() {
        let scene = Scene::new();
        let source = Db::postgres();
        for name in ["a", "b"] {
            source.run(&format!(
                "CREATE SCHEMA {name}; CREATE TYPE {name}.state AS ENUM ('{name}');
                 CREATE TABLE {name}.t (id int PRIMARY KEY, s {name}.state); INSERT INTO {name}.t VALUES (1, '{name}')"
            ));
        }
        let target = Target::Postgres(crate::support::POSTGRES.database());
        source.sync(&scene, &target.url()).with(&["--merge", "*.t=t"]).once();
        same_rows(vec![vec![Some("a".into())], vec![Some("b".into())]], target.texts("t", &["s"]).unwrap()).unwrap();
    }
}

fn all_three_pass_through(broker: &Broker) {
    let (name, _calm) = crate::queues::new_queue(broker);
    let scene = Scene::new();
    let source = Db::mysql();
    let shards = Db::MySql(MYSQL.extra_database());
    let target = scene.sqlite();
    let queue = broker.url(&name);
    documents::shop(&source, 50);
    (1..=4).for_each(|number| add_shard(&shards, number));
    let captures = [
        source.sync(&scene, &queue).with(&documents::EMBEDS).with(&["--where", "orders: total < 1"]),
        shards.sync(&scene, &queue).with(&["--merge", "orders_*=merged", "--source-name", "eu"]),
    ];
    let consumer = scene.rowtide.between(&queue, &target.url()).spawn();
    consumer.await_log("reading ");
    let [first, second] = captures.each_ref().map(Rowtide::spawn);
    second.await_log_times("copied ", 4);
    source.load(documents::shop_write(50)).wait_for_more(100);
    shards.run("TRUNCATE orders_1; ALTER TABLE orders_2 ADD note INT DEFAULT 2");
    await_ok(&[&first, &second, &consumer], || {
        documents::compare_with_join(&source, &target, ["total < 1", "TRUE"])?;
        same_rows(union(&[("eu", &shards)]), target.texts("merged", &["_source", "id", "v", "note"])?)
    });
}

mod merges_filters_and_documents_pass_through {
    #[test]
    fn kafka() {
        super::all_three_pass_through(&super::KAFKA);
    }

    #[test]
    fn rabbitmq() {
        super::all_three_pass_through(&super::RABBITMQ);
    }

    #[test]
    fn nsq() {
        super::all_three_pass_through(&super::NSQ);
    }
}
