//! The bank's tables and writes in PostgreSQL.

use super::bank::{ACCOUNTS, ITEMS};

pub(super) const BANK: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, balance numeric(14, 2) NOT NULL, changes bigint NOT NULL, a int);
    CREATE TABLE items (shelf int, name varchar(20), amount int, a int, PRIMARY KEY (shelf, name));
    INSERT INTO accounts SELECT i, 1000, 0, i FROM generate_series(1, 200) i;
    INSERT INTO items SELECT i, 'item', 0, i % 5 FROM generate_series(1, 1000) i;
    CREATE TABLE cards (id int PRIMARY KEY, uses int NOT NULL DEFAULT 0, terms text);
    ALTER TABLE cards ALTER terms SET STORAGE EXTERNAL;
    CREATE TABLE payments (id int PRIMARY KEY, card int REFERENCES cards ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE visits (branch int, hour int);
    ALTER TABLE visits REPLICA IDENTITY FULL;
    INSERT INTO visits SELECT id % 20, id % 3 FROM accounts;
    CREATE TABLE ledger (id int PRIMARY KEY, amount int) PARTITION BY RANGE (id);
    CREATE TABLE ledger_low PARTITION OF ledger FOR VALUES FROM (0) TO (500);
    CREATE TABLE ledger_high PARTITION OF ledger FOR VALUES FROM (500) TO (2000)";

pub(super) fn business(random: &mut fastrand::Rng) -> String {
    let [from, to] = [(); 2].map(|()| random.u32(1..=ACCOUNTS));
    let [shelf, other] = [(); 2].map(|()| random.u32(1..=ITEMS));
    let amount = random.u32(1..10_000);
    let moved = |id: u32, sign: char| {
        format!("UPDATE accounts SET balance = balance {sign} {amount} / 100.0, changes = changes + 1 WHERE id = {id};")
    };
    let some_visits = |branch: u32, count: u32| {
        format!("ctid IN (SELECT ctid FROM visits WHERE branch = {branch} % 20 LIMIT {count})")
    };
    let write = match random.u8(..22) {
        0 => format!("DELETE FROM items WHERE shelf = {shelf};"),
        1 => format!("INSERT INTO items (shelf, name) VALUES ({shelf}, 'item') ON CONFLICT (shelf, name) DO UPDATE SET amount = {amount};"),
        2 => format!("UPDATE items SET shelf = {other}, name = upper(name) WHERE shelf = {shelf};"),
        3 | 4 => format!(
            "INSERT INTO cards VALUES ({from} % 40, 0, repeat('{amount}', 3000)) ON CONFLICT (id) DO UPDATE SET uses = cards.uses + 1;
             INSERT INTO payments VALUES ({shelf}, {from} % 40) ON CONFLICT DO NOTHING;"
        ),
        5 => format!("DELETE FROM cards WHERE id = {from}; UPDATE cards SET id = {other} % 50 WHERE id = {to} % 50;"),
        6 => format!("INSERT INTO visits VALUES ({from} % 20, {to} % 3); DELETE FROM visits WHERE {};", some_visits(other, 1)),
        7 => format!("UPDATE visits SET hour = {to} % 3 WHERE {};", some_visits(from, 2)),
        8 | 9 => format!("INSERT INTO ledger VALUES ({shelf}, {amount}) ON CONFLICT DO NOTHING; UPDATE ledger SET id = {other} WHERE id = {from};"),
        10..14 => super::views::write(random),
        _ => moved(from, '-') + &moved(to, '+'),
    };
    format!("BEGIN; {write} COMMIT; SELECT pg_sleep(0.01)")
}

/// About half of these fail, as the table does not fit them just then.
pub(super) fn schema_change(random: &mut fastrand::Rng) -> String {
    let table = ["accounts", "items"][random.usize(..2)];
    let [one, other] = [(); 2].map(|()| ["a", "b", "c"][random.usize(..3)]);
    let change = match random.u8(..14) {
        0..3 => format!("ALTER TABLE {table} ADD {one} int DEFAULT {}", random.u8(..)),
        3 | 4 => format!("ALTER TABLE {table} DROP {one}"),
        5..7 => format!("ALTER TABLE {table} RENAME {one} TO {other}"),
        7 => format!("ALTER TABLE {table} ALTER {one} TYPE int USING {one}::int / 2"),
        8 => format!("ALTER TABLE {table} ALTER {one} TYPE varchar(30)"),
        9 => format!("UPDATE {table} SET {one} = CASE WHEN random() > 0.3 THEN {} END", random.u8(..)),
        10 => "CREATE TABLE _next (LIKE items INCLUDING ALL); INSERT INTO _next SELECT * FROM items; DROP TABLE items; ALTER TABLE _next RENAME TO items".into(),
        11 => "TRUNCATE ledger_low".into(),
        12 => "ALTER TABLE ledger DETACH PARTITION ledger_high; DELETE FROM ledger_high WHERE id % 2 = 0; ALTER TABLE ledger ATTACH PARTITION ledger_high FOR VALUES FROM (500) TO (2000)".into(),
        _ => "TRUNCATE items".into(),
    };
    format!("SELECT pg_sleep(1); {change}")
}
