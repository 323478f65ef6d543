//! A short run of `cargo xtask soak`.

use std::time::Duration;
use testkit::Tool;
use testkit::soak::{Origin, Store, run};

#[test]
fn a_short_soak_is_clean() {
    let paths = [
        (Origin::MySql, None, Store::MySql),
        (Origin::Postgres, None, Store::Postgres),
        (Origin::MySql, Some(Tool::Nsq), Store::Sqlite),
    ];
    let outcome = run(env!("CARGO_BIN_EXE_rowtide").as_ref(), &paths, Duration::ZERO, 1);
    assert!(
        outcome.faults.values().sum::<u32>() == 18 && outcome.statements > 0 && outcome.strict_looks > 0,
        "{outcome:?}"
    );
}
