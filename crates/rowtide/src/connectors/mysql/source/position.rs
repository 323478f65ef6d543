//! What the state keeps of a MySQL source, beside the capture's progress.

use crate::api;
use rowtide_core::TableName;
use rowtide_core::capture::LogOffset;
use rowtide_mysql::Cascades;
use rowtide_mysql::binlog::{GtidSet, Position};
use serde::{Deserialize, Serialize};

/// A place in the binlog, with all else that is needed to go on from there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MySqlPosition {
    /// The end of the last transaction that was read.
    pub position: Position,
    /// Every transaction that may have been sent. Only a session that ends in order knows that.
    pub sent: Option<GtidSet>,
    /// The `--start-at` with which this state began.
    pub start_at: Option<String>,
    /// The foreign keys that may change rows without the log showing it.
    pub cascades: Cascades,
    /// Tables decoded by a catalog that was read when the log ended at this later offset.
    pub guessed: Vec<(TableName, LogOffset)>,
    /// For a server that would not log what it applies as a replica: what it had applied so when it was last opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicated: Option<String>,
}

impl api::Position for MySqlPosition {
    const KIND: &'static str = "mysql";

    fn describe(&self) -> Option<String> {
        Some(format!("{}:{}", self.position.file, self.position.offset))
    }

    fn only_moves_on_from(&self, earlier: &Self) -> bool {
        self.position.server == earlier.position.server
            && Self { position: earlier.position.clone(), ..self.clone() } == *earlier
    }
}
