//! Keeps which numbered messages each consumer group has applied. The table is made when the first one comes.

use super::SqlSession;
use crate::api::GroupReceipts;
use crate::store::metadata::{FORMAT, check_format};
use rowtide_core::{Error, Receipts, Result};

pub(super) const TABLE: &str = "_rowtide_receipts";

pub(super) fn create(session: &mut dyn SqlSession) -> Result<()> {
    let columns =
        format!("name VARCHAR(64) PRIMARY KEY, format INT NOT NULL, receipts {} NOT NULL", session.long_text());
    session.query(&format!("CREATE TABLE IF NOT EXISTS {TABLE} ({columns})")).map(drop)
}

/// The caller holds the table's lock.
pub(super) fn merge(session: &mut dyn SqlSession, new: &GroupReceipts) -> Result<Receipts> {
    let name = session.literal(&new.group);
    let row = session.query(&format!("SELECT format, receipts FROM {TABLE} WHERE name = {name}"))?.pop();
    let held = match row.as_deref() {
        Some([Some(format), Some(json)]) => check_format(format.parse().unwrap_or(0)).map(|()| Some(json.as_str()))?,
        _ => None,
    };
    let mut all: Receipts = held.map_or(Ok(Receipts::default()), serde_json::from_str).map_err(|error| {
        Error::stop(format!("the target's {TABLE} is damaged: {error}")).fix("drop it, and run once with --accept-gap")
    })?;
    all.merge(&new.receipts);
    let json = serde_json::json!(all).to_string();
    let statement = match held {
        Some(held) if held == json => return Ok(all),
        Some(_) => format!("UPDATE {TABLE} SET receipts = {} WHERE name = {name}", session.literal(&json)),
        None => format!("INSERT INTO {TABLE} VALUES ({name}, {FORMAT}, {})", session.literal(&json)),
    };
    session.query(&statement).map(|_| all)
}
