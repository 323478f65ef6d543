//! Targets that keep one row a key, behind the guard. `docs/formats.md` describes their own tables.

mod books;
mod hbase;
mod inspect;
pub mod mysql;
mod rejects;
mod search;
mod sheets;
mod sqlite;

pub use books::SourceTime;
pub use inspect::{Inspector, KeyPage, problems};

use crate::settings::{Endpoint, Settings};
use crate::sink::Sink;
use rowtide_core::Result;

/// Names that begin with this are rowtide's own, in every store.
const OWN_PREFIX: &str = "_rowtide";

/// A store, before anything has been made in it.
pub trait StoreTarget: Sync {
    /// Makes rowtide's own tables, if they are missing.
    fn sink(&self, settings: &Settings) -> Result<Sink>;
    fn inspector(&self, settings: &Settings) -> Result<Box<dyn Inspector>>;
}

/// `None` for a target that takes messages.
pub fn of(endpoint: &Endpoint) -> Option<&dyn StoreTarget> {
    match endpoint {
        Endpoint::MySql(url) => Some(url),
        Endpoint::Sqlite(path) => Some(path),
        Endpoint::Search(url) => Some(url),
        Endpoint::HBase(url) => Some(url),
        Endpoint::Queue(_) | Endpoint::Canal(_) | Endpoint::Lines(_) | Endpoint::Standard => None,
    }
}
