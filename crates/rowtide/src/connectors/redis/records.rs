//! rowtide's own records, in one hash for each kind.
//!
//! Each primary of a cluster may lose its writes by itself. So a writer's record has a serial number, which is first
//! put on each primary, and the record counts only while all of them have it.

use super::Redis;
use super::keys::own_key;
use super::scripts::Script;
use crate::store::cas::{Kind, Record};
use rowtide_core::Result;
use serde::{Deserialize, Serialize};

/// What stands on the line before a writer's record.
#[derive(Default, Serialize, Deserialize)]
struct Marks {
    serial: i64,
    slots: Vec<u16>,
}

impl Marks {
    fn split(stored: &str) -> (Self, &str) {
        let (marks, text) = stored.split_once('\n').unwrap_or(("", stored));
        (serde_json::from_str(marks).unwrap_or_default(), text)
    }
}

impl Redis {
    pub fn records_key(&self, kind: Kind) -> Vec<u8> {
        own_key(&self.client.url.prefix, None, kind.name()).into_bytes()
    }

    fn marks_key(&self, slot: u16) -> Vec<u8> {
        own_key(&self.client.url.prefix, Some(slot), "serial").into_bytes()
    }

    pub fn stored_record(&mut self, kind: Kind, id: &str) -> Result<Option<String>> {
        Ok(self.client.ask(&[b"HGET", &self.records_key(kind), id.as_bytes()])?.text())
    }

    /// `None` if some primary has lost what it had then.
    pub fn record(&mut self, id: &str, stored: String) -> Result<Option<Record>> {
        let (marks, text) = Marks::split(&stored);
        let mut pipeline = self.client.pipeline()?;
        for key in marks.slots.iter().map(|slot| self.marks_key(*slot % super::slots::SLOTS)) {
            pipeline.about(&key).push(&[b"ZSCORE", &key, id.as_bytes()]);
        }
        let is_whole = self.client.run(pipeline)?.iter().all(|held| held.number() >= Some(marks.serial));
        Ok(is_whole.then(|| Record { text: text.into(), stamp: stored.clone() }))
    }

    /// Both texts are as they are stored, and empty for none.
    pub fn swap_stored(&mut self, kind: Kind, id: &str, old: &str, new: &str) -> Result<bool> {
        let mut pipeline = self.client.pipeline()?;
        let command = pipeline.call(Script::Swap, &self.records_key(kind), std::iter::empty(), 3);
        [id, old, new].iter().for_each(|word| command.word(word.as_bytes()));
        Ok(self.client.run(pipeline)?.iter().all(|reply| reply.number() == Some(1)))
    }

    pub fn swap_writer(&mut self, id: &str, old: Option<&Record>, text: &str) -> Result<bool> {
        let stored = match old {
            Some(old) => old.stamp.clone(),
            None => self.stored_record(Kind::Writer, id)?.unwrap_or_default(),
        };
        if old.is_none() && !stored.is_empty() && self.record(id, stored.clone())?.is_some() {
            return Ok(false);
        }
        let marks = Marks { serial: Marks::split(&stored).0.serial + 1, slots: self.client.slot_of_each()? };
        let serial = marks.serial.to_string();
        let mut pipeline = self.client.pipeline()?;
        for key in marks.slots.iter().map(|slot| self.marks_key(*slot)) {
            // `XX` keeps a primary that was emptied just now from getting its mark back.
            let is_marked = old.is_some_and(|old| Marks::split(&old.stamp).0.slots == marks.slots);
            let condition: &[u8] = if is_marked { b"XX" } else { b"CH" };
            pipeline.about(&key).push(&[b"ZADD", &key, condition, b"GT", serial.as_bytes(), id.as_bytes()]);
        }
        self.client.run(pipeline)?;
        let new = format!("{}\n{text}", serde_json::json!(marks));
        let is_swapped = self.swap_stored(Kind::Writer, id, &stored, &new)?;
        self.client.await_durable().map(|()| is_swapped)
    }
}
