//! Canal as the source. It cannot copy, so a state that was misread would lose changes for good.

use super::shop::{self, APPLIED, BACKLOG, LATER, MASK};
use super::{stored, upgrades, written};
use crate::support::mysql_product;
use testkit::{Broker, Running, SqlServer, eventually};

#[test]
fn a_sync_goes_on() {
    for upgrade in upgrades() {
        // Canal reads every event of its server, and does not know all that the other tests make.
        let server = SqlServer::start(mysql_product(), &[]);
        let source = server.database();
        let target = upgrade.scene.sqlite();
        // Canal cannot do the first, full authentication without TLS.
        upgrade.scene.capture(&source, "-").verb(&["check"]).run().ok();
        let canal = Broker::canal(&source);
        let sync = upgrade.sync(&canal.url("example"), &target.url(), &MASK);
        let catch_up = |running: &Running| {
            eventually(|| target.compare_table(&source, "items").map_err(|why| why + "\n" + &running.log_while_alive()))
        };
        let old = sync.old.spawn();
        shop::create(&source);
        catch_up(&old);
        source.run(APPLIED.sql);
        catch_up(&old);
        old.stop();
        source.run(BACKLOG.sql);
        let lasting = || (stored::states_in_folder(&upgrade.scene), shop::untouched_rows(&target));
        let before = lasting();

        source.run(LATER.sql);
        let new = sync.new.spawn();
        catch_up(&new);
        new.stop().expect(0, &[&written(BACKLOG.changes + LATER.changes)]);
        assert_eq!(lasting(), before);
        shop::assert_equal(&upgrade, &source, &target);
    }
}
