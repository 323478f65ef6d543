//! The source's tables, what happens to them around an upgrade, and what the target must hold in the end.

use super::{Both, Upgrade, stored};
use crate::support::numbers;
use testkit::{Database, Target};

pub const MASK: [&str; 4] = ["--mask-columns", "people.email", "--mask-key", "a key of sixteen bytes or more"];

/// Statements, and the number of rows that they change. Each step ends with a change to `items`.
pub struct Step {
    pub sql: &'static str,
    pub changes: usize,
}

/// The released binary takes this to the target.
pub const APPLIED: Step = Step {
    sql: "INSERT INTO people VALUES (3, 'cleo@example.com'); DELETE FROM items WHERE id = 1;
          ALTER TABLE items ADD w INT DEFAULT 5; UPDATE items SET v = 1 WHERE id = 2",
    changes: 3,
};

/// This waits in the log or in the queue at the upgrade.
pub const BACKLOG: Step = Step {
    sql: "UPDATE people SET email = 'ben@example.org' WHERE id = 2; DELETE FROM items WHERE id = 3;
          UPDATE items SET w = 6 WHERE id = 4",
    changes: 3,
};

/// Only the new binary sees this. The ALTER has it look at the indexes, and item 1 must get past its old tombstone.
pub const LATER: Step = Step {
    sql: "INSERT INTO people VALUES (4, 'dev@example.com'); ALTER TABLE items ADD x INT;
          UPDATE items SET x = 7 WHERE id = 2; INSERT INTO items (id) VALUES (1), (100)",
    changes: 4,
};

/// The rows of `drifted`, which is the only table that may be copied again.
pub const DRIFTED_ROWS: usize = 5;

pub fn create(source: &Database) {
    source.run(
        "CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(40), KEY (email));
         INSERT INTO people VALUES (1, 'anna@example.com'), (2, 'ben@example.com')",
    );
    numbers(source, "drifted", DRIFTED_ROWS as u32);
    source.run("CREATE TABLE items (id INT PRIMARY KEY, v INT, KEY (v))");
    source.run("INSERT INTO items SELECT a.id * 5 + b.id - 5, 0 FROM drifted a, drifted b");
}

/// Changes `drifted` behind the log's back, and has the released binary leave a request to copy it.
pub fn request_a_copy(source: &Database, capture: &Both) {
    source.run("SET sql_log_bin = 0; UPDATE drifted SET v = 1; UPDATE drifted SET id = 100 WHERE id = 1");
    // Under flags other than the sync's own, it does not run the sync.
    let request = capture.old.verb(&["resync", "drifted"]).with(&["--ignore-cascades"]);
    request.run().expect(0, &["it will do the copy when you start it"]);
}

#[track_caller]
pub fn assert_only_the_request_was_copied(source: &Database, log: &str) {
    let copies = Vec::from_iter(log.lines().filter_map(|line| Some(line.split_once(" copying ")?.1)));
    assert_eq!(copies, [format!("{}.drifted again: a resync was asked for", source.name)], "{log}");
}

/// The ids and versions of the rows of `items` and `people` that no step changes.
pub fn untouched_rows(target: &Target) -> Vec<[i64; 2]> {
    let items = stored::versions(target, "items").into_iter().filter(|[id, _]| (5..100).contains(id));
    let people = stored::versions(target, "people").into_iter().filter(|[id, _]| *id == 1);
    let rows = Vec::from_iter(items.chain(people));
    assert_eq!(rows.len(), 22);
    rows
}

/// `verify` masks with today's code, so it also shows that the older masks are the same.
pub fn assert_equal(upgrade: &Upgrade, source: &Database, target: &Target) {
    for table in ["items", "drifted"] {
        target.compare_table(source, table).unwrap_or_else(|difference| panic!("{difference}"));
    }
    upgrade.scene.sync(source, target).with(&MASK).verb(&["verify"]).run().expect(0, &["no difference"]);
}
