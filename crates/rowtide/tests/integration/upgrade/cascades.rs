//! A released state has no key index. That is filled with nothing sent.

use super::{upgrades, written};
use crate::cascades::regions;
use crate::support::MYSQL;
use testkit::{Database, Rowtide};

/// Each release copies the regions. `go_on` gets this version of the sync, and must leave the target equal.
fn after_each_release(go_on: impl Fn(&Database, &Rowtide)) {
    for upgrade in upgrades() {
        let source = MYSQL.database();
        regions(&source, 3);
        let target = upgrade.scene.sqlite();
        let sync = upgrade.sync(&source.url(), &target.url(), &[]);
        sync.old.once();
        go_on(&source, &sync.new);
        target.assert_equals(&source);
    }
}

#[test]
fn child_tables_are_indexed_and_not_sent_again() {
    after_each_release(|source, sync| {
        source.run("UPDATE region SET v = 1; DELETE FROM unit WHERE id = 1");
        let log = sync.once().expect(0, &[&written(4)]).log;
        assert!(!log.contains("copying"), "{log}");
        source.run("DELETE FROM region WHERE id = 2");
        sync.once().expect(0, &[&written(151)]);
    });
}

#[test]
fn a_cascade_that_waits_in_the_log_is_not_lost() {
    after_each_release(|source, sync| {
        source.run("DELETE FROM region WHERE id = 2");
        sync.once();
    });
}
