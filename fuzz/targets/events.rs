//! Fuzzes the grouping of events into transactions. The first byte picks the dialect, and the rest is a log.

#![no_main]

use rowtide_fuzz::{Decoding, dialect, events};
use rowtide_mysql::binlog::{GtidSet, Position, Transactions};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((dialect, log)) = dialect(input) else { return };
    let mut transactions = Transactions::new(Position::default(), dialect.mariadb);
    let _ = events(log).try_for_each(|event| transactions.feed(&event, &mut Decoding(dialect)));
    let _ = GtidSet::parse(&transactions.begun_gtids().to_string());
});
