//! What unit tests use in place of a server: its dialect, schemas made from SQL, and events that real servers wrote.

use crate::Dialect;
use crate::binlog::Event;
use crate::ddl::{Creation, Session, Statement, follow};
use rowtide_core::{Cell, Collation, Row, Schema};

/// A server with a few collations. The last one of each character set is its default.
pub fn dialect(mariadb: bool) -> Dialect {
    let mut dialect = Dialect { mariadb, ..Dialect::default() };
    for (id, name, bytes) in [
        (8, "latin1_swedish_ci", 1),
        (33, "utf8mb3_general_ci", 3),
        (63, "binary", 1),
        (45, "utf8mb4_general_ci", 4),
        (46, "utf8mb4_bin", 4),
        (255, "utf8mb4_0900_ai_ci", 4),
    ] {
        let collation = Collation::new(name).unwrap();
        dialect.charsets.insert(collation.charset().into(), (collation.clone(), bytes));
        dialect.collations.insert(id, collation);
    }
    dialect
}

/// The schema of `CREATE TABLE shop.t (elements)` on MySQL, whose default collation is `utf8mb4_bin`.
pub fn table(elements: &str) -> Schema {
    let dialect = dialect(false);
    let session = Session::plain(&dialect, "shop");
    let statement = Statement::parse(&format!("CREATE TABLE t ({elements})"), &session);
    let Statement::Create { table, creation: Creation::Columns(elements), .. } = statement else {
        panic!("not understood: {elements}")
    };
    let mut empty = Schema { name: table, ..Schema::default() };
    empty.traits.collation = Collation::new("utf8mb4_bin");
    follow(&empty, &elements, &session).unwrap().schema
}

/// The text that `write` appends to an empty buffer.
pub fn written<T>(write: impl FnOnce(&mut Vec<u8>) -> T) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).unwrap()
}

/// A row's cells with `|` between them. Bytes are in hex, and an absent cell is `?`.
pub fn shown(row: Row<'_>) -> String {
    let cells = row.map(|cell| match cell.as_plain() {
        Cell::Null => "NULL".to_owned(),
        Cell::Absent => "?".to_owned(),
        Cell::Bytes(bytes) => format!("0x{}", hex::encode(bytes)),
        other => String::from_utf8(other.identity().to_vec()).unwrap(),
    });
    cells.collect::<Vec<_>>().join("|")
}

/// A file in `fuzz/seeds`. The logs there were written by the SQL cases of the integration tests.
pub fn seed(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Whether a seed's log is MariaDB's, which its first byte says, and the events that follow.
pub fn events(seed: &[u8]) -> (bool, Vec<Event<'_>>) {
    let mut rest = &seed[1..];
    let mut events = Vec::new();
    while !rest.is_empty() {
        let size = Event::parse(rest).unwrap().size as usize;
        events.push(Event::parse(rest.split_off(..size).unwrap()).unwrap());
    }
    (seed[0] & 1 == 1, events)
}
