//! rowtide's own records, each with a number that counts its savings.
//!
//! The server has no compare-and-swap. But of the inserts that share a token it keeps only the first, so the token
//! names the record and its next number. Losers are not told, and find out by reading.

use super::ClickHouse;
use super::client::UNKNOWN_DATABASE;
use super::tables::DURABLE;
use super::text::{Fields, name, string, text_of, write_escaped};
use crate::store::cas::{Kind, Record};
use crate::util::text::short_hash;
use rowtide_core::{Error, Fault, Result};

pub(super) const RECORDS_TABLE: &str = "_rowtide";
/// How many tokens the server remembers. A writer must stall for this many savings to slip past it.
const TOKENS: u32 = 10_000;

/// The last saving of a record. Its text is empty if it was removed.
#[derive(Default)]
struct Saving {
    number: u64,
    /// Tells who saved it.
    nonce: String,
    text: String,
}

impl ClickHouse {
    pub fn create_records(&self) -> Result<()> {
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {} (kind String, id String, number UInt64, nonce String, text String) \
             ENGINE = ReplacingMergeTree(number) ORDER BY (kind, id) \
             SETTINGS non_replicated_deduplication_window = {TOKENS}, index_granularity = 16, {DURABLE}",
            self.client.table(RECORDS_TABLE)
        );
        match self.client.run(&create) {
            Err(error) if error.code == Some(UNKNOWN_DATABASE) => {
                self.client.run(format!("CREATE DATABASE IF NOT EXISTS {}", name(&self.client.url.database)))?;
                self.client.run(create)
            }
            outcome => outcome,
        }
    }

    fn savings(&self, kind: Kind, condition: &str) -> Result<Vec<Saving>> {
        let select = format!(
            "SELECT number, nonce, text FROM {} WHERE kind = {} AND {condition} ORDER BY id, number DESC LIMIT 1 BY id",
            self.client.table(RECORDS_TABLE),
            string(kind.name())
        );
        let saving = |row: &Fields| Saving {
            number: text_of(row, 0).parse().unwrap_or_default(),
            nonce: text_of(row, 1),
            text: text_of(row, 2),
        };
        match self.client.query(select) {
            Err(error) if error.fault == Fault::Lost => Ok(Vec::new()),
            rows => Ok(rows?.iter().map(saving).collect()),
        }
    }

    fn saving(&self, kind: Kind, id: &str) -> Result<Saving> {
        Ok(self.savings(kind, &format!("id = {}", string(id)))?.pop().unwrap_or_default())
    }

    pub fn record(&self, kind: Kind, id: &str) -> Result<Option<Record>> {
        let Saving { nonce, text, .. } = self.saving(kind, id)?;
        Ok(Some(Record { text, stamp: nonce }).filter(|record| !record.text.is_empty()))
    }

    /// The texts of those whose ids meet the condition.
    pub fn record_texts(&self, kind: Kind, condition: &str) -> Result<Vec<String>> {
        Ok(self
            .savings(kind, condition)?
            .into_iter()
            .map(|saving| saving.text)
            .filter(|text| !text.is_empty())
            .collect())
    }

    pub fn swap_record(&self, kind: Kind, id: &str, old: Option<&Record>, text: &str) -> Result<bool> {
        let held = self.saving(kind, id)?;
        if old.map_or(!held.text.is_empty(), |old| old.stamp != held.nonce) {
            return Ok(false);
        }
        let number = held.number + 1;
        let nonce = format!("{:016x}", fastrand::u64(..));
        let mut insert = format!("INSERT INTO {} FORMAT TSV\n", self.client.table(RECORDS_TABLE)).into_bytes();
        for (field, end) in [kind.name(), id, &number.to_string(), &nonce, text].into_iter().zip(b"\t\t\t\t\n") {
            write_escaped(&mut insert, field.as_bytes());
            insert.push(*end);
        }
        // A crash may leave a token without its row. All racers then go on to the same next one.
        for attempt in 0..100 {
            self.client
                .insert_once(&insert, &format!("{}:{}:{}:{attempt}", kind.name(), short_hash(id), held.nonce))?;
            let now = self.saving(kind, id)?;
            if now.nonce != held.nonce {
                return Ok(now.nonce == nonce);
            }
        }
        Err(Error::stop(format!("ClickHouse does not show what is written to {RECORDS_TABLE}"))
            .fix("connect to one server, and not through a balancer"))
    }
}
