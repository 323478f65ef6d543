//! Walks over the stamps of a table.

use super::client::Client;
use super::keys::Names;
use super::scripts::Stamp;
use rowtide_core::Result;
use serde::{Deserialize, Serialize};

const HASHES_AT_ONCE: usize = 256;
const FIELDS_AT_ONCE: usize = 2048;

/// A row or a tombstone.
pub(super) struct Found {
    /// The number of the hash that has its stamp.
    pub hash: u16,
    pub name: Vec<u8>,
    pub stamp: Stamp,
}

/// Where a walk stands.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scan {
    /// The first hash that has not been begun.
    next: u16,
    /// Those that have, each with the server's cursor.
    begun: Vec<(u16, String)>,
}

impl Scan {
    pub fn is_over(&self, names: &Names) -> bool {
        self.begun.is_empty() && self.next == names.hashes()
    }

    /// Those of one hash are next to each other. A page may be empty though more follow.
    pub fn page(&mut self, client: &mut Client, names: &Names) -> Result<Vec<Found>> {
        while self.begun.len() < HASHES_AT_ONCE && self.next < names.hashes() {
            self.begun.push((self.next, "0".into()));
            self.next += 1;
        }
        let count = (FIELDS_AT_ONCE / self.begun.len().max(1)).to_string();
        let mut pipeline = client.pipeline()?;
        for (hash, cursor) in &self.begun {
            let hash = names.hash(*hash).into_bytes();
            pipeline.about(&hash).push(&[b"HSCAN", &hash, cursor.as_bytes(), b"COUNT", count.as_bytes()]);
        }
        let mut found = Vec::new();
        for ((hash, cursor), reply) in self.begun.iter_mut().zip(client.run(pipeline)?) {
            *cursor = reply.item(0).text().unwrap_or("0".into());
            found.extend(reply.item(1).items().chunks_exact(2).filter_map(|pair| {
                Some(Found { hash: *hash, name: pair[0].bytes()?.to_vec(), stamp: Stamp::parse(pair[1].bytes()?)? })
            }));
        }
        self.begun.retain(|(_, cursor)| cursor != "0");
        Ok(found)
    }
}
