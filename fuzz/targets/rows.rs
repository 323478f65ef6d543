//! Fuzzes the row decoder. The first byte picks the dialect. Then come a table map and one row event.

#![no_main]

use rowtide_fuzz::{decode, dialect, events};
use rowtide_mysql::binlog::{RowsEvent, TableMap};

fn run(input: &[u8]) -> Option<()> {
    let (dialect, log) = dialect(input)?;
    let mut events = events(log);
    let map = TableMap::parse(events.next()?.body.get(6..)?, dialect.mariadb).ok()?;
    let rows = RowsEvent::parse(&events.next()?)?.ok().filter(|rows| rows.fits(&map))?;
    decode(&map, &rows, dialect).ok()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    run(input);
});
