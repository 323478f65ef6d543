//! A released state has no key index. That is filled with nothing sent.

use super::{upgrades, written};
use crate::cascades::regions;
use crate::support::MYSQL;

#[test]
fn child_tables_are_indexed_and_not_sent_again() {
    for upgrade in upgrades() {
        let source = MYSQL.database();
        regions(&source, 3);
        let target = upgrade.scene.sqlite();
        let sync = upgrade.sync(&source.url(), &target.url(), &[]);
        sync.old.once();
        source.run("UPDATE region SET v = 1; DELETE FROM unit WHERE id = 1");
        let log = sync.new.once().expect(0, &[&written(4)]).log;
        assert!(!log.contains("copying"), "{log}");
        source.run("DELETE FROM region WHERE id = 2");
        sync.new.once().expect(0, &[&written(151)]);
        target.assert_equals(&source);
    }
}

#[test]
fn a_cascade_that_waits_in_the_log_is_not_lost() {
    for upgrade in upgrades() {
        let source = MYSQL.database();
        regions(&source, 3);
        let target = upgrade.scene.sqlite();
        let sync = upgrade.sync(&source.url(), &target.url(), &[]);
        sync.old.once();
        source.run("DELETE FROM region WHERE id = 2");
        sync.new.once();
        target.assert_equals(&source);
    }
}
