//! Runs the workloads of `../../cases/postgres`. The README beside that has the rules.

use super::{database, new_target, sync};
use crate::cases::read;
use crate::messages::assert_valid;
use crate::support::{MARIADB, MYSQL, Scene, shuffled};
use testkit::{Running, Source, Target, wait_until};

fn run(name: &str) {
    let text = read(&format!("postgres/{name}"));
    let scene = Scene::new();
    let (first, second) = text.split_once("\n-- stream\n").unwrap();
    let source = database(first);
    let alongside = [new_target(), scene.sqlite()];
    let late = [new_target(), scene.sqlite(), Target::MySql(MYSQL.extra_database())];
    let sync = |to: String| scene.rowtide.between(&source.url(), &to).with(&["--chunk-rows", "20"]);
    let once = || -> String {
        let runs =
            Vec::from_iter(late.iter().map(Target::url).chain(["all.jsonl".into()]).map(|to| sync(to).spawn_once()));
        runs.into_iter().map(|run| run.wait().ok().log).collect()
    };

    let running = alongside.each_ref().map(|target| sync(target.url()).spawn());
    let mut logs = once();
    late.iter().for_each(|target| target.assert_equals(&source));
    let tables = source.synced_tables().unwrap().len();
    for (target, sync) in alongside.iter().zip(&running) {
        wait_until("the first copy ends", || sync.log_while_alive().matches("copied ").count() == tables);
        target.await_equal(&source, sync);
    }
    source.run(second);
    logs += &once();
    late.iter().for_each(|target| target.assert_equals(&source));
    late.iter().for_each(|target| drop(sync(target.url()).verb(&["verify"]).run().ok()));
    alongside.iter().zip(&running).for_each(|(target, sync)| target.await_equal(&source, sync));
    logs.extend(running.map(Running::stop).map(|run| run.log));
    if ["types", "key_", "toast"].iter().any(|kind| name.starts_with(kind)) || text.contains("\n-- one copy\n") {
        assert!(!logs.contains(" again: "), "{logs}");
    }

    assert_valid(&scene.lines("all.jsonl"));
    for target in [new_target(), scene.sqlite(), Target::MySql(MARIADB.extra_database())] {
        scene.apply(&shuffled(scene.lines("all.jsonl"), 7), &target);
        target.assert_equals(&source);
    }
}

/// For a target without SQL.
pub fn run_into(name: &str, target: Target) {
    let scene = Scene::new();
    let source = database("");
    let sync = sync(&scene, &source, &target);
    for part in read(&format!("postgres/{name}")).split("\n-- stream\n") {
        source.run(part);
        sync.once();
        target.assert_equals(&source);
    }
    sync.verb(&["verify"]).run().ok();
}

macro_rules! cases {
    ($($name:ident)*) => {$(#[test] fn $name() { run(stringify!($name)); })*};
}

include!("../../cases/postgres/list.rs");
