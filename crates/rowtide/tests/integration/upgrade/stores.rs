//! MySQL straight into each store. A new store joins with a line at the end.

use super::shop::{self, APPLIED, BACKLOG, DRIFTED_ROWS, LATER, MASK};
use super::stored::{self, States};
use super::{Upgrade, upgrades, written};
use crate::support::{HBASE, MYSQL, SEARCH, Scene, numbers};
use testkit::{Target, wait_until};

pub type NewTarget = fn(&Scene) -> Target<'static>;

pub fn new_mysql(_: &Scene) -> Target<'static> {
    Target::MySql(MYSQL.extra_database())
}

fn goes_on(upgrade: &Upgrade, new_target: NewTarget, state_flags: &[&str], states: impl Fn() -> States) {
    let source = MYSQL.database();
    let target = new_target(&upgrade.scene);
    let sync = upgrade.sync(&source.url(), &target.url(), &[&MASK, state_flags].concat());
    shop::create(&source);
    sync.old.once();
    source.run(APPLIED.sql);
    sync.old.once().expect(0, &[&written(APPLIED.changes)]);
    source.run(BACKLOG.sql);
    shop::request_a_copy(&source, &sync);
    let lasting = || (states(), shop::untouched_rows(&target), stored::indexes(&target));
    let before = lasting();

    source.run(LATER.sql);
    let log = sync.new.once().expect(0, &[&written(BACKLOG.changes + LATER.changes + DRIFTED_ROWS)]).log;
    shop::assert_only_the_request_was_copied(&source, &log);
    assert_eq!(lasting(), before);
    shop::assert_equal(upgrade, &source, &target);
}

/// Two rows of the first copy come late. Item 1 was deleted since. Item 20 was not, and shows that such messages count.
fn late_messages(upgrade: &Upgrade, new_target: NewTarget) {
    let source = MYSQL.database();
    let target = new_target(&upgrade.scene);
    let capture = upgrade.sync(&source.url(), "all.jsonl", &MASK);
    shop::create(&source);
    capture.old.once();
    source.run(APPLIED.sql);
    capture.old.once();
    let is_late = |line: &String| {
        let is_read_of = |id| line.contains(&format!(r#""table":"items","key":{{"id":{id}}},"before":null"#));
        is_read_of(1) || is_read_of(20)
    };
    let (late, early): (Vec<_>, Vec<_>) = upgrade.scene.lines("all.jsonl").into_iter().partition(is_late);
    let apply = upgrade.sync("-", &target.url(), &[]);
    apply.old.reading(&upgrade.scene.write_lines("early.jsonl", &early)).run().ok();

    apply.new.reading(&upgrade.scene.write_lines("late.jsonl", &late)).run().expect(0, &[&written(2)]);
    shop::assert_equal(upgrade, &source, &target);
}

#[test]
fn a_state_in_mysql_goes_on() {
    for upgrade in upgrades() {
        let database = MYSQL.extra_database();
        goes_on(&upgrade, new_mysql, &["--state", &database.root_url()], || stored::states_in_database(&database));
    }
}

#[test]
fn a_first_copy_that_was_stopped_is_only_finished() {
    const ROWS: usize = 900;
    for upgrade in upgrades() {
        let source = MYSQL.database();
        let target = upgrade.scene.sqlite();
        numbers(&source, "t", ROWS as u32);
        let sync = upgrade.sync(&source.url(), &target.url(), &["--chunk-rows", "20"]);
        // At this rate it cannot end before it is stopped.
        let copying = sync.old.with(&["--copy-rate", "10"]).spawn();
        wait_until("rows arrive", || target.number("SELECT COUNT(*) FROM t").is_ok_and(|count| count > 0));
        copying.stop();
        let states = stored::states_in_folder(&upgrade.scene);
        let copied = stored::versions(&target, "t");
        assert!(copied.len() < ROWS);

        sync.new.once().expect(0, &[&written(ROWS - copied.len())]);
        let all = stored::versions(&target, "t");
        assert!(copied.iter().all(|row| all.contains(row)), "rows were copied again");
        assert_eq!(stored::states_in_folder(&upgrade.scene), states);
        target.assert_equals(&source);
        sync.new.verb(&["verify"]).run().expect(0, &["no difference"]);
    }
}

macro_rules! stores {
    ($($name:ident: $new_target:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn a_sync_goes_on() {
                for upgrade in upgrades() {
                    goes_on(&upgrade, $new_target, &[], || stored::states_in_folder(&upgrade.scene));
                }
            }

            #[test]
            fn a_late_message_loses_to_an_old_tombstone() {
                upgrades().for_each(|upgrade| late_messages(&upgrade, $new_target));
            }
        }
    )*};
}

stores! {
    sqlite: Scene::sqlite;
    mysql: new_mysql;
    search: |_| SEARCH.target();
    hbase: |_| HBASE.target();
}
