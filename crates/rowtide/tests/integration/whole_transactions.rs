//! `--whole-transactions`: a reader of the target sees only states that the source has had.

use crate::support::{MYSQL, POSTGRES, Scene, numbers};
use crate::views::Db;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use testkit::{Proxy, Running, Target, wait_until};

const ACCOUNTS: u32 = 200;
/// No transfer changes the sum of both tables.
const SUM: &str = "SELECT (SELECT SUM(balance) FROM checking) + (SELECT SUM(balance) FROM savings)";
const MOVES: &str = "SELECT SUM(moves) FROM checking";

fn bank(source: &Db) {
    let rows = Vec::from_iter((1..=ACCOUNTS).map(|id| format!("({id}, 100, 0, '')"))).join(", ");
    for table in ["checking", "savings"] {
        source.run(&format!("CREATE TABLE {table} (id INT PRIMARY KEY, balance INT, moves INT, note TEXT)"));
        source.run(&format!("INSERT INTO {table} VALUES {rows}"));
    }
}

/// A few are so large that they take several batches.
fn transfer(random: &mut fastrand::Rng) -> String {
    let amount = random.u8(1..);
    let (count, note) = if random.u8(..) == 0 { (ACCOUNTS / 2, 8000) } else { (1, 0) };
    let [from, to] = [(); 2].map(|()| random.u32(1..=ACCOUNTS + 1 - count));
    let update = |table: &str, first: u32, sign: char| {
        format!(
            "UPDATE {table} SET balance = balance {sign} {amount}, moves = moves + 1, note = REPEAT('x', {note}) \
             WHERE id BETWEEN {first} AND {first} + {count} - 1"
        )
    };
    format!("BEGIN; {}; {}; COMMIT", update("checking", from, '-'), update("savings", to, '+'))
}

/// Reads the target all the while, and fails on a sum that is off, or a count that goes back.
fn watched(target: &Target, sum: i64, work: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    struct End<'a>(&'a AtomicBool);
    impl Drop for End<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut most = 0;
            while !is_over.load(Relaxed) {
                assert_eq!(target.number(SUM), Ok(sum), "half a transaction shows");
                let moves = target.number(MOVES).unwrap();
                assert!(std::mem::replace(&mut most, moves) <= moves, "the target has gone back");
            }
        });
        let _end = End(&is_over);
        work();
    });
}

fn await_caught_up(source: &Db, target: &Target, running: &Running) {
    let moves = source.rows(MOVES)[0][0].as_ref().unwrap().parse::<i64>().unwrap();
    testkit::eventually(|| {
        let log = running.log_while_alive();
        let held = target.number(MOVES)?;
        if held >= moves { Ok(()) } else { Err(format!("the target has {held} of {moves} moves:\n{log}")) }
    });
}

fn transfers_across_kills(source: Db, target: Target) {
    let scene = Scene::new();
    bank(&source);
    let sync = source.sync(&scene, &target.url()).with(&["--whole-transactions"]);
    sync.once();
    watched(&target, 200 * i64::from(ACCOUNTS), || {
        let load = source.load(transfer);
        for round in 0..5 {
            let running = sync.spawn();
            for _ in 0..2 {
                load.wait_for_more(150);
                await_caught_up(&source, &target, &running);
            }
            drop(if round == 3 { running.stop().log } else { running.kill() });
        }
        drop(load);
        sync.once();
    });
    sync.verb(&["verify"]).run().expect(0, &["no difference"]);
}

#[test]
fn into_sqlite() {
    let scene = Scene::new();
    transfers_across_kills(Db::mysql(), scene.sqlite());
}

#[test]
fn into_mysql() {
    transfers_across_kills(Db::mysql(), Target::MySql(MYSQL.extra_database()));
}

/// It passes the limit of memory, and the count of changes behind which a gate comes.
#[test]
fn a_very_large_transaction_shows_at_once_and_only_once() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "checking", 60_000);
    source.run(
        "ALTER TABLE checking CHANGE v balance INT, ADD moves INT DEFAULT 0, ADD note TEXT;
         CREATE TABLE savings LIKE checking; INSERT INTO savings SELECT * FROM checking",
    );
    let target = scene.sqlite();
    let sync = scene.sync(&source, &target).with(&["--whole-transactions"]);
    sync.once();
    watched(&target, 0, || {
        source.run(
            "BEGIN; UPDATE checking SET balance = -id, moves = 1, note = REPEAT('x', 200); UPDATE savings SET balance = id;
             DELETE FROM checking WHERE id = 5; DELETE FROM savings WHERE id = 5; COMMIT;
             BEGIN; UPDATE checking SET balance = 0, moves = 2 WHERE id = 1; UPDATE savings SET balance = 0 WHERE id = 1; COMMIT",
        );
        let running = sync.spawn();
        wait_until("both show", || target.number(MOVES) == Ok(60_000));
        running.kill();
        let log = sync.once().log;
        assert!(log.contains("done: 2 changes") || log.contains("done: 0 changes"), "{log}");
    });
    target.assert_equals(&source);
}

/// The source is behind a proxy, which cuts it off within a transaction. Gives the sync when it has noticed.
pub fn cut_within_a_transaction(
    scene: &Scene,
    source: &Db,
    to: &str,
    flags: &[&str],
    shows: impl Fn(i64) -> bool,
) -> (Running, Proxy) {
    bank(source);
    let port = if let Db::MySql(_) = source { MYSQL.port } else { POSTGRES.port };
    let proxy = Proxy::to(port);
    let from = source.url().replace(&format!("127.0.0.1:{port}"), &proxy.address);
    let running = scene.rowtide.between(&from, to).with(flags).with(&["--state", "state"]).spawn();
    wait_until("both are copied", || running.log_while_alive().matches("copied").count() == 2);
    source.run("UPDATE checking SET moves = 1 WHERE id = 1");
    wait_until("it follows", || shows(1));
    proxy.cut_after(300_000);
    let pad = "note = REPEAT('x', 1500)";
    source.run(&format!(
        "BEGIN; UPDATE checking SET balance = 0, {pad}; UPDATE savings SET balance = 200, {pad}; UPDATE checking SET moves = 2 WHERE id = 1; COMMIT"
    ));
    running.await_log("trying again");
    wait_until("it has gone on", || shows(2));
    (running, proxy)
}

fn a_cut_loses_nothing(source: Db) {
    let scene = Scene::new();
    let target = scene.sqlite();
    let shows = |moves| target.number(MOVES) == Ok(moves);
    let _running = cut_within_a_transaction(&scene, &source, &target.url(), &["--whole-transactions"], shows);
    assert_eq!(target.number("SELECT SUM(balance) FROM savings"), Ok(200 * i64::from(ACCOUNTS)));
    assert_eq!(target.number("SELECT SUM(balance) FROM checking"), Ok(0));
}

#[test]
fn a_transaction_that_is_cut_off_is_read_again_from_its_start() {
    a_cut_loses_nothing(Db::mysql());
}

#[test]
fn status_names_the_tables_that_are_exempt() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1000);
    let sync = scene.sync(&source, &scene.sqlite()).with(&["--whole-transactions", "--copy-rate", "1"]);
    let _running = sync.spawn();
    let shown = format!("only whole transactions, but not in {}.t until copied", source.name);
    wait_until("status says so", || sync.verb(&["status"]).run().output.contains(&shown));
}

#[test]
fn it_is_refused_where_it_cannot_hold() {
    let scene = Scene::new();
    let source = MYSQL.database();
    numbers(&source, "t", 1);
    let sync = |from: &str, to: &str, flags: &[&str]| {
        scene.rowtide.between(from, to).with(&["--whole-transactions"]).with(flags)
    };
    for (from, to, flags, why) in [
        (&*source.url(), "out.jsonl", &[][..], "has no transactions"),
        (&*source.url(), "redis://127.0.0.1:1", &[], "has no transactions"),
        ("in.jsonl", "sqlite:t.db", &[], "in any order"),
        (&*source.url(), "sqlite:t.db", &["--embed", "t.a=b"], "a document is read after"),
        (&*source.url(), "sqlite:t.db", &["--dead-letter", "dead.jsonl"], "missing from its transaction"),
        (&*source.url(), "sqlite:t.db", &["--writers", "2"], "--writers"),
    ] {
        sync(from, to, flags).run().expect(2, &["--whole-transactions", why]);
    }
    let sync = sync(&source.url(), "sqlite:t.db", &[]);
    sync.once();
    for write in ["UPDATE t SET v = 1", "INSERT INTO t (id) VALUES (2)"] {
        source.run(format!("SET binlog_row_image = MINIMAL; {write}"));
        sync.spawn_once().wait().expect(1, &["only part of a row", "binlog_row_image=FULL"]);
        sync.with(&["--accept-gap"]).once();
        sync.verb(&["verify"]).run().expect(0, &["no difference"]);
    }
}

mod postgres {
    use super::*;

    #[test]
    fn into_itself() {
        transfers_across_kills(Db::postgres(), Target::Postgres(POSTGRES.database()));
    }

    #[test]
    fn a_transaction_that_is_cut_off_is_read_again_from_its_start() {
        a_cut_loses_nothing(Db::postgres());
    }

    #[test]
    fn a_row_that_must_be_read_later_is_warned_of() {
        let scene = Scene::new();
        let source = Db::postgres();
        bank(&source);
        source.run("ALTER TABLE savings ALTER note SET STORAGE EXTERNAL; UPDATE savings SET note = REPEAT('x', 9000)");
        let sync = source.sync(&scene, &scene.sqlite().url()).with(&["--whole-transactions"]);
        sync.once();
        source.run("UPDATE savings SET moves = 1");
        assert_eq!(sync.once().log.matches("after their transactions").count(), 1);
    }

    /// A value that MySQL's column lacks alters the target's table, which must not commit the half before it.
    #[test]
    fn a_truncate_and_a_schema_change_are_part_of_their_transaction() {
        for target in [Target::Postgres(POSTGRES.database()), Target::MySql(MYSQL.extra_database())] {
            let scene = Scene::new();
            let source = Db::postgres();
            bank(&source);
            source.run("ALTER TABLE savings ADD due DATE");
            let sync = source.sync(&scene, &target.url()).with(&["--whole-transactions"]);
            sync.once();
            watched(&target, 200 * i64::from(ACCOUNTS), || {
                let running = sync.spawn();
                for (round, due) in ["2020-01-01", "infinity", "2021-01-01"].iter().enumerate() {
                    source.run(&format!(
                        "BEGIN; UPDATE checking SET balance = balance + 1, moves = moves + 1, note = REPEAT('x', 1500) || id;
                         ALTER TABLE checking ADD c{round} INT; UPDATE checking SET c{round} = 1; TRUNCATE savings;
                         INSERT INTO savings SELECT 1000 * {round} + id, 200 - balance, 0, note, '{due}' FROM checking; COMMIT"
                    ));
                    await_caught_up(&source, &target, &running);
                }
            });
            sync.once();
            sync.verb(&["verify"]).run().expect(0, &["no difference"]);
        }
    }
}
