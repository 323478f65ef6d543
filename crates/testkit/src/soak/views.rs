//! A table with a filter, and documents that embed it and the accounts. The SQL suits both kinds of source.

use super::bank::{ACCOUNTS, Bank};
use crate::Target;
use crate::compare::same;
use serde_json::Value;

pub(super) const TABLES: [&str; 2] = ["loans", "wallets"];
pub(super) const FLAGS: [&str; 6] = [
    "--where",
    "loans: amount >= 500",
    "--embed",
    "wallets.owner=accounts(id=account)",
    "--embed",
    "wallets.debts=loans",
];
pub(super) const CREATE: &str = "
    CREATE TABLE wallets (id INT PRIMARY KEY, account INT NOT NULL);
    CREATE TABLE loans (id INT PRIMARY KEY, wallet INT NOT NULL, amount INT NOT NULL,
        FOREIGN KEY (wallet) REFERENCES wallets (id) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO wallets SELECT id, id FROM accounts WHERE id <= 40;
    INSERT INTO loans SELECT id, id % 40 + 1, id * 5 FROM accounts";

/// Some of these fail, as the key is taken or the wallet is gone.
pub(super) fn write(random: &mut fastrand::Rng) -> String {
    let [wallet, other] = [(); 2].map(|()| random.u32(1..=50));
    let [loan, account] = [(); 2].map(|()| random.u32(1..=ACCOUNTS));
    let amount = random.u32(..1000);
    match random.u8(..12) {
        0 => format!("DELETE FROM wallets WHERE id = {wallet};"),
        1 => format!("UPDATE wallets SET id = {other} WHERE id = {wallet};"),
        2 => format!("UPDATE wallets SET account = {account} WHERE id = {wallet};"),
        3 | 4 => format!("INSERT INTO wallets VALUES ({wallet}, {account});"),
        5..9 => format!("INSERT INTO loans VALUES ({loan}, {wallet}, {amount});"),
        9 => format!("UPDATE loans SET wallet = {wallet} WHERE id = {loan};"),
        _ => format!("UPDATE loans SET amount = {amount} WHERE id = {loan};"),
    }
}

pub(super) fn compare(source: &Bank<'_>, target: &Target<'_>) -> Result<(), String> {
    let loans = target.pairs("loans", ["id", "amount"])?.into_iter().map(Vec::from).collect();
    same("the loans", source.numbers("SELECT id, amount FROM loans WHERE amount >= 500"), loans)?;
    let mut owners = Vec::new();
    let mut debts = Vec::new();
    for row in target.texts("wallets", &["id", "owner", "debts"])? {
        let json =
            |place: usize| serde_json::from_str::<Value>(row[place].as_deref().unwrap_or_default()).unwrap_or_default();
        let numbers = |values: &[&Value]| Vec::from_iter(values.iter().filter_map(|value| value.as_i64()));
        owners.push(numbers(&[&json(0), &json(1)["id"], &json(1)["changes"]]));
        let held = json(2);
        debts.extend(
            held.as_array().into_iter().flatten().map(|loan| numbers(&[&json(0), &loan["id"], &loan["amount"]])),
        );
    }
    let joined = source.numbers("SELECT w.id, a.id, changes FROM wallets w JOIN accounts a ON a.id = w.account");
    same("the wallets' owners", joined, owners)?;
    same("the wallets' debts", source.numbers("SELECT wallet, id, amount FROM loans WHERE amount >= 500"), debts)
}
