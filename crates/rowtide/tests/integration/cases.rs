//! Runs the workloads of `../cases`. Its README has the rules.

use crate::messages::assert_valid;
use crate::support::{MARIADB, MYSQL, POSTGRES, Scene, shuffled};
use std::path::Path;
use testkit::{Running, SqlServer, Target, wait_until};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases");

pub fn read(name: &str) -> String {
    std::fs::read_to_string(Path::new(FOLDER).join(name).with_extension("sql")).unwrap()
}

fn run(name: &str, server: &SqlServer) {
    let text = read(name);
    let scene = Scene::new();
    let (first, second) = text.split_once("\n-- stream\n").unwrap();
    let source = if text.contains("\n-- alone\n") { server.database_alone() } else { server.database() };
    source.run(first);
    let alongside = scene.targets(server);
    let late = scene.targets(server);
    let sync = |to: String| scene.rowtide.between(&source.url(), &to).with(&["--chunk-rows", "20"]);
    let once = || -> String {
        let runs: Vec<_> =
            late.iter().map(Target::url).chain(["all.jsonl".into()]).map(|to| sync(to).spawn_once()).collect();
        runs.into_iter().map(|run| run.wait().ok().log).collect()
    };

    let running: Vec<_> = alongside.iter().map(|target| sync(target.url()).spawn()).collect();
    let mut logs = once();
    late.iter().for_each(|target| target.assert_equals(&source));
    for (target, sync) in alongside.iter().zip(&running) {
        wait_until("the first copy ends", || {
            sync.log_while_alive().matches("copied ").count() == source.tables().len()
        });
        target.await_equal(&source, sync);
    }
    source.run(second);
    logs += &once();
    late.iter().for_each(|target| target.assert_equals(&source));
    late.iter().for_each(|target| drop(sync(target.url()).verb(&["verify"]).run().ok()));
    alongside.iter().zip(&running).for_each(|(target, sync)| target.await_equal(&source, sync));
    logs.extend(running.into_iter().map(Running::stop).map(|run| run.log));
    if ["type_", "key_", "columns_"].iter().any(|kind| name.starts_with(kind)) || text.contains("\n-- one copy\n") {
        assert!(!logs.contains(" again: "), "{logs}");
    }

    assert_valid(&scene.lines("all.jsonl"));
    // The other product as the target, so that each holds the other's types and collations too.
    let [sqlite, _] = scene.targets(server);
    let other = Target::MySql(if server.is_mariadb() { MYSQL.extra_database() } else { MARIADB.extra_database() });
    for target in [sqlite, other] {
        scene.apply(&shuffled(scene.lines("all.jsonl"), 7), &target);
        target.assert_equals(&source);
    }
}

/// For any other target: straight from the source, and through a shuffled file.
pub fn run_into(name: &str, [direct, from_file]: [Target; 2]) {
    let text = read(name);
    let scene = Scene::new();
    let server = if text.contains("\n-- needs: mariadb") { &MARIADB } else { &MYSQL };
    let source = if text.contains("\n-- alone\n") { server.database_alone() } else { server.database() };
    let sync = scene.sync(&source, &direct).with(&["--chunk-rows", "20"]);
    for part in text.split("\n-- stream\n") {
        source.run(part);
        [&sync, &scene.capture(&source, "all.jsonl")]
            .map(|sync| sync.spawn_once())
            .into_iter()
            .for_each(|run| drop(run.wait().ok()));
        direct.assert_equals(&source);
    }
    sync.verb(&["verify"]).run().ok();
    scene.apply(&shuffled(scene.lines("all.jsonl"), 7), &from_file);
    from_file.assert_equals(&source);
}

fn run_into_postgres(name: &str) {
    run_into(name, [(); 2].map(|()| Target::Postgres(POSTGRES.database())));
}

macro_rules! cases {
    (both: $($both:ident)*; mysql: $($mysql:ident)*; mariadb: $($mariadb:ident)*;) => {
        mod mysql {
            $(#[test] fn $both() { super::run(stringify!($both), &super::MYSQL); })*
            $(#[test] fn $mysql() { super::run(stringify!($mysql), &super::MYSQL); })*
        }

        mod mariadb {
            $(#[test] fn $both() { super::run(stringify!($both), &super::MARIADB); })*
            $(#[test] fn $mariadb() { super::run(stringify!($mariadb), &super::MARIADB); })*
        }

        mod postgres {
            $(#[test] fn $both() { super::run_into_postgres(stringify!($both)); })*
            $(#[test] fn $mysql() { super::run_into_postgres(stringify!($mysql)); })*
            $(#[test] fn $mariadb() { super::run_into_postgres(stringify!($mariadb)); })*
        }
    };
}

include!("../cases/list.rs");
