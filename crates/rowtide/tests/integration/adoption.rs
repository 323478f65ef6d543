//! `--adopt` in the SQL targets.

use crate::support::{MARIADB, MYSQL, Scene};
use testkit::Target;

fn targets(scene: &Scene) -> [Target<'static>; 3] {
    std::fs::write(scene.path("mine.db"), "").unwrap();
    [
        Target::Sqlite(scene.path("mine.db")),
        Target::MySql(MYSQL.extra_database()),
        Target::MySql(MARIADB.extra_database()),
    ]
}

#[test]
fn a_table_keeps_its_own_columns_and_follows_the_source() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL, name VARCHAR(9) NOT NULL); INSERT INTO t VALUES (0, 0, 'zero'), (1, 10, 'one'), (2, 20, 'two'), (3, 30, 'x')");
    let targets = targets(&scene);
    let syncs = targets.each_ref().map(|target| scene.sync(&source, target));
    for (target, sync) in targets.iter().zip(&syncs) {
        let counted = if matches!(target, Target::MySql(_)) { "AUTO_INCREMENT" } else { "" };
        target.run(&format!(
            "CREATE TABLE t (id BIGINT NOT NULL {counted} PRIMARY KEY, n BIGINT NOT NULL, name TEXT NOT NULL, mine INT NOT NULL DEFAULT 5, `row ver` BIGINT NOT NULL DEFAULT 0);
             INSERT INTO t VALUES (1, -1, 'old', 6, 1700000000000), (9, 9, 'stray', 5, 0)"
        ));
        sync.with(&["--adopt", "--version-column", "row ver"]).once().expect(0, &["adopting"]);
        assert_eq!(target.number("SELECT SUM(id * 1000 + n + mine) FROM t"), Ok(6081));
    }
    source.run("DELETE FROM t WHERE id = 3; ALTER TABLE t ADD more INT DEFAULT 100; UPDATE t SET n = 21 WHERE id = 2");
    syncs.iter().for_each(|sync| drop(sync.once()));
    source.run("ALTER TABLE t MODIFY n VARCHAR(9)");
    for (target, sync) in targets.iter().zip(&syncs) {
        sync.once();
        assert_eq!(target.number("SELECT SUM(id * 1000 + n + mine + more) FROM t WHERE `row ver` > 1 << 61"), Ok(3347));
        sync.verb(&["verify"]).run().ok();
    }
}

#[test]
fn all_that_would_break_the_guard_is_listed() {
    let scene = Scene::new();
    let source = MYSQL.database();
    source.run("CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY, price DECIMAL(30, 2), email VARCHAR(9), absent INT)");
    for target in targets(&scene) {
        let folding = if matches!(target, Target::MySql(_)) { "utf8mb4_general_ci" } else { "NOCASE" };
        target.run(&format!(
            "CREATE TABLE t (k VARCHAR(9) COLLATE {folding} PRIMARY KEY, price DOUBLE, email VARCHAR(9) NOT NULL UNIQUE, needed INT NOT NULL, _version BIGINT NOT NULL);
             INSERT INTO t VALUES ('mine', 1, 'a', 1, 9000000000000000000)"
        ));
        let problems = [
            "two keys for one",
            "price",
            "source's NULL",
            "unique key",
            "lacks the column",
            "no value for its",
            "versions that ours would lose to",
        ];
        scene.sync(&source, &target).with(&["--adopt"]).run().expect(2, &problems);
        assert_eq!(target.number("SELECT COUNT(*) FROM t"), Ok(1));
    }
    let target = Target::MySql(MYSQL.extra_database());
    target.run(
        "CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE t (id INT PRIMARY KEY CHECK (id > 0), FOREIGN KEY (id) REFERENCES parent (id));
         CREATE TRIGGER noisy BEFORE INSERT ON t FOR EACH ROW SET @a = 1",
    );
    scene.sync(&source, &target).with(&["--adopt"]).run().expect(
        2,
        &["DROP FOREIGN KEY", "DROP TRIGGER", "DROP CONSTRAINT", "ADD PRIMARY KEY (`k`)", "ADD COLUMN `_version`"],
    );
}
