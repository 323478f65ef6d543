//! The bank's tables and writes in MySQL.

use super::bank::{ACCOUNTS, ITEMS};

pub(super) const BANK: &str = "
    CREATE TABLE accounts (id INT PRIMARY KEY, balance DECIMAL(14, 2) NOT NULL, changes BIGINT NOT NULL, a INT);
    CREATE TABLE items (shelf INT, name VARCHAR(20), amount INT, a INT, PRIMARY KEY (shelf, name));
    INSERT INTO accounts WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) SELECT i, 1000, 0, i FROM n;
    INSERT INTO items SELECT (a.id - 1) * 5 + b.id, 'item', 0, b.id FROM accounts a, accounts b WHERE b.id <= 5;
    CREATE TABLE cards (id INT PRIMARY KEY, holder VARCHAR(9) UNIQUE);
    CREATE TABLE payments (id INT PRIMARY KEY, card INT, holder VARCHAR(9),
        FOREIGN KEY (card) REFERENCES cards (id) ON DELETE CASCADE ON UPDATE CASCADE,
        FOREIGN KEY (holder) REFERENCES cards (holder) ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE receipts (payment INT PRIMARY KEY, FOREIGN KEY (payment) REFERENCES payments (id) ON DELETE CASCADE);
    CREATE TABLE visits (branch INT, hour INT);
    INSERT INTO visits SELECT id % 20, id % 3 FROM accounts";

pub(super) fn business(random: &mut fastrand::Rng) -> String {
    let from = random.u32(1..=ACCOUNTS);
    let to = random.u32(1..=ACCOUNTS);
    let amount = random.u32(1..10_000);
    let shelf = random.u32(1..=ITEMS);
    let other = random.u32(1..=ITEMS);
    let moved = |id: u32, sign: char| {
        format!("UPDATE accounts SET balance = balance {sign} {amount} / 100, changes = changes + 1 WHERE id = {id};")
    };
    let write = match random.u8(..20) {
        0 => format!("DELETE FROM items WHERE shelf = {shelf};"),
        1 => format!(
            "INSERT INTO items (shelf, name, amount) VALUES ({shelf}, 'item', NULL) ON DUPLICATE KEY UPDATE amount = {amount};"
        ),
        2 => format!("UPDATE items SET shelf = {other} WHERE shelf = {shelf};"),
        3 => format!(
            "UPDATE items SET name = IF(BINARY name = 'item', 'ITEM', 'item'), amount = NULLIF({amount} % 3, 0) WHERE shelf = {shelf};"
        ),
        4 | 5 => format!(
            "INSERT IGNORE INTO cards VALUES ({from} % 40, CONCAT('h', {from} % 40));
             INSERT IGNORE INTO payments VALUES ({shelf}, {from} % 40, CONCAT('H', {to} % 40)); INSERT IGNORE INTO receipts VALUES ({shelf});"
        ),
        6 => format!("DELETE FROM cards WHERE id = {from}; UPDATE IGNORE cards SET id = {other} % 50, holder = CONCAT('h', id) WHERE id = {to};"),
        7 => format!("INSERT INTO visits VALUES ({from} % 20, {to} % 3); DELETE FROM visits WHERE branch = {other} % 20 LIMIT 1;"),
        8 => format!("UPDATE visits SET hour = {to} % 3 WHERE branch = {from} % 20 LIMIT 2;"),
        9..13 => super::views::write(random),
        _ => format!("BEGIN; {} {} COMMIT;", moved(from, '-'), moved(to, '+')),
    };
    write + " DO SLEEP(0.01)"
}

/// About half of these fail, as the table does not fit them just then.
pub(super) fn schema_change(random: &mut fastrand::Rng) -> String {
    let table = ["accounts", "items"][random.usize(..2)];
    let [one, other] = [(); 2].map(|()| ["a", "b", "c"][random.usize(..3)]);
    let change = match random.u8(..12) {
        0..3 => format!("ALTER TABLE {table} ADD {one} INT DEFAULT {}", random.u8(..)),
        3 | 4 => format!("ALTER TABLE {table} DROP {one}"),
        5..7 => format!("ALTER TABLE {table} RENAME COLUMN {one} TO {other}"),
        7 => format!("ALTER TABLE {table} MODIFY {one} BIGINT"),
        8 => format!("ALTER TABLE {table} MODIFY {one} VARCHAR(30)"),
        9 => format!("UPDATE {table} SET {one} = IF(RAND() < 0.3, NULL, {})", random.u8(..)),
        10 => "CREATE TABLE _items_gho LIKE items; INSERT INTO _items_gho SELECT * FROM items; RENAME TABLE items TO _items_del, _items_gho TO items; DROP TABLE _items_del".into(),
        _ => "TRUNCATE items".into(),
    };
    format!("DO SLEEP(1); DROP TABLE IF EXISTS _items_gho, _items_del; {change}")
}
