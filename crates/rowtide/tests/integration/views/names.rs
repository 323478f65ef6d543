//! `--rename-table '{database}.{table}'`.

use crate::support::{MARIADB, MYSQL, POSTGRES, Scene, numbers};
use testkit::Target;

const KEEP: [&str; 2] = ["--rename-table", "{database}.{table}"];

fn databases_are_kept_apart(target: Target) {
    let scene = Scene::new();
    let first = MYSQL.database();
    let second = MYSQL.extra_database();
    let long = "t".repeat(60);
    numbers(&first, "t", 3);
    numbers(&first, &long, 1);
    numbers(&second, "t", 5);
    let tables = ["--tables", &format!("{}.*,{}.*", first.name, second.name)];
    let sync = scene.sync(&first, &target).with(&tables).with(&KEEP);
    sync.verb(&["check"]).run().ok();
    sync.once();
    first.run("ALTER TABLE t MODIFY v VARCHAR(9), ADD INDEX (v); DELETE FROM t WHERE id = 1");
    second.run("TRUNCATE t; ALTER TABLE t ADD w INT DEFAULT 4; INSERT INTO t (id) VALUES (9)");
    sync.once();
    assert_eq!(target.pairs(&format!("{}.t", first.name), ["id", "v"]).unwrap().len(), 2);
    assert_eq!(target.pairs(&format!("{}.{long}", first.name), ["id", "v"]), Ok(vec![[1, 0]]));
    assert_eq!(target.pairs(&format!("{}.t", second.name), ["id", "w"]), Ok(vec![[9, 4]]));
    sync.verb(&["verify"]).run().ok();
    target.run(&format!("DROP TABLE {}.t", second.name));
    sync.once().expect(0, &["has lost"]);
    assert_eq!(target.pairs(&format!("{}.t", second.name), ["id", "w"]), Ok(vec![[9, 4]]));

    let url = format!("{}/{{database}}", target.url().rsplit_once('/').unwrap().0);
    scene.rowtide.between(&first.url(), &url).run().expect(2, &["--rename-table '{database}.{table}'"]);
}

mod databases_are_kept_apart {
    use super::*;

    #[test]
    fn mariadb() {
        databases_are_kept_apart(Target::MySql(MARIADB.extra_database()));
    }

    #[test]
    fn postgres() {
        databases_are_kept_apart(Target::Postgres(POSTGRES.database()));
    }
}

#[test]
fn on_the_sources_own_server_they_need_other_names() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = Target::MySql(MYSQL.extra_database());
    scene
        .sync(&source, &target)
        .with(&KEEP)
        .with(&["--adopt"])
        .run()
        .expect(2, &["the same database", "copy_{database}.{table}"]);
    scene
        .sync(&source, &target)
        .with(&["--rename-table", "t=mysql.t"])
        .run()
        .expect(2, &["keeps the name mysql for itself"]);
    // The name also holds behind a file.
    scene.capture(&source, "out.jsonl").with(&["--rename-table", "copy_{database}.{table}"]).once();
    scene.apply(&scene.lines("out.jsonl"), &target);
    assert_eq!(target.number(&format!("SELECT COUNT(*) FROM copy_{}.t", source.name)), Ok(3));
}

/// Messages without `qualified` are those of the release in which a dot meant nothing.
#[test]
fn a_table_that_was_made_with_a_dot_in_its_name_stays_where_it_is() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 3);
    let target = Target::MySql(MARIADB.extra_database());
    let capture = scene.capture(&source, "out.jsonl").with(&KEEP);
    capture.once();
    let released = Vec::from_iter(scene.lines("out.jsonl").iter().map(|line| line.replace(r#","qualified":true"#, "")));
    scene.apply(&released, &target);
    source.run("ALTER TABLE t ADD w INT DEFAULT 4; DELETE FROM t WHERE id > 1");
    capture.once();
    scene.apply(&scene.lines("out.jsonl"), &target);
    assert_eq!(target.pairs(&format!("`{}.t`", source.name), ["id", "w"]), Ok(vec![[1, 4]]));
    scene.sync(&source, &target).with(&KEEP).verb(&["verify"]).run().ok();
}
