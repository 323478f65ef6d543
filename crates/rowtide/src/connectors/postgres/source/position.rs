//! What the state keeps of a PostgreSQL source, beside the capture's progress.

use crate::api;
use rowtide_postgres::catalog::Table;
use rowtide_postgres::{History, Lsn};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A place further on than this is saved at once, so that the server can remove that log.
const IDLE_BYTES: u64 = 16 << 20;

/// A place in the log, with all else that is needed to go on from there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PostgresPosition {
    /// All transactions that commit before it have been read.
    pub lsn: Lsn,
    /// The log that it is a place in.
    pub history: History,
    /// While it stays the same, the server has not been restored.
    pub server_started: String,
    /// Where and when the last transaction before `lsn` has committed.
    pub last_read: Option<(Lsn, u64)>,
    pub slot: String,
    pub publication: String,
    /// The transactions that have been read, and that no query was known to see yet.
    pub unseen: Vec<u32>,
    /// Where the next transaction commits, and how many of its changes were sent. Only a session that ends in order
    /// knows that.
    pub sent: Option<(Lsn, u64)>,
    pub tables: Vec<Followed>,
}

/// What the catalog has shown of a table that is synced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    /// The description that the capture's schema stands for.
    pub current: Arc<Table>,
    /// If that is ahead of the log: the last one that the log has passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Arc<Table>>,
    /// Open transactions that wrote to it before it was published.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub early_writers: Vec<u32>,
    /// Where the log ended when the catalog showed `current`.
    #[serde(skip)]
    pub shown_at: Lsn,
}

impl Followed {
    pub fn base(&self) -> &Arc<Table> {
        self.base.as_ref().unwrap_or(&self.current)
    }
}

impl api::Position for PostgresPosition {
    const KIND: &'static str = "postgres";

    fn describe(&self) -> Option<String> {
        Some(format!("{} in the slot {}", self.lsn, self.slot))
    }

    fn only_moves_on_from(&self, earlier: &Self) -> bool {
        self.lsn.0.abs_diff(earlier.lsn.0) < IDLE_BYTES
            && Self { lsn: earlier.lsn, last_read: earlier.last_read, unseen: earlier.unseen.clone(), ..self.clone() }
                == *earlier
    }
}
