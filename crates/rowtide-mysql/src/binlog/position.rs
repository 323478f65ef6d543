//! Places in the log. The state stores a [`Position`], so its serde names must not change.

use super::GtidSet;
use rowtide_core::capture::LogOffset;
use rowtide_core::{Error, Result, TableName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

/// The end of a transaction, with all that is needed to go on from there, or to see that this is not possible.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The [identity](crate::Server::identity) of the server whose log `file` and `offset` refer to.
    pub server: String,
    /// The log file's name, such as `binlog.000042`.
    pub file: Arc<str>,
    /// When the file was begun, in Unix seconds, or 0 if unknown. It tells files apart after a reset has reused their
    /// names.
    pub file_created: u32,
    /// The byte offset in `file` at which the next transaction begins.
    pub offset: u64,
    /// The transactions that are known to lie before this point.
    pub gtids: GtidSet,
    /// Whether `gtids` names every transaction up to here, so that another server can go on from it.
    pub has_gtids: bool,
    /// Set while a stream that began at a GTID set may still be skipping transactions: the log's end when it began.
    /// Below that, the stream must be resumed by `gtids`, and not by `offset`.
    pub skips_until: Option<LogOffset>,
    /// How many row events of the next transaction were emitted before the connection dropped.
    pub sent_events: u64,
    /// The XA transactions that are prepared, and not yet committed or rolled back, by their id.
    pub prepared: BTreeMap<String, Prepared>,
}

/// Where the rows of a prepared XA transaction can be read again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prepared {
    /// The identity of the server whose log holds them.
    pub server: String,
    /// The name of the log file.
    pub file: Arc<str>,
    /// The byte offset at which the transaction begins.
    pub offset: u64,
    /// The tables that it wrote. `None` if it holds a statement, which may write anywhere.
    pub tables: Option<BTreeSet<TableName>>,
}

impl Position {
    /// The file and offset in a form that can be compared with others of the same server.
    pub fn log_offset(&self) -> LogOffset {
        log_offset(&self.file, self.offset)
    }
}

/// Makes a comparable offset from a log file's name, by the number after its last dot. A name without one counts as 0.
pub fn log_offset(file: &str, byte: u64) -> LogOffset {
    LogOffset { file: file.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or(0), byte }
}

/// Where the user wants the stream to begin.
#[derive(Clone, Debug, PartialEq)]
pub enum StartAt {
    /// A log file's name, and the byte offset in it at which a transaction begins.
    File(String, u64),
    /// The first transaction that is not in this set.
    Gtids(GtidSet),
}

impl fmt::Display for StartAt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(file, offset) => write!(f, "{file}:{offset}"),
            Self::Gtids(gtids) => gtids.fmt(f),
        }
    }
}

impl StartAt {
    /// Reads the value of `--start-at`: `FILE:POS`, or a GTID set that is not empty. An offset below 4 means the file's
    /// first event.
    pub fn parse(text: &str) -> Result<Self> {
        let file = || {
            let (file, offset) = text.trim().rsplit_once(':')?;
            (log_offset(file, 0).file > 0).then_some(Self::File(file.to_owned(), offset.parse::<u64>().ok()?.max(4)))
        };
        GtidSet::parse(text).filter(|set| !set.is_empty()).map(Self::Gtids).or_else(file).ok_or_else(|| {
            Error::setup(format!("--start-at {text} is neither FILE:POS nor a GTID set"))
                .fix("write it like binlog.000042:157, or 3e11fa47-71ca-11e1-9e33-c80aa9429562:1-77")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_ordered_by_their_number() {
        assert!(log_offset("db.example-bin.999999", 500) < log_offset("db.example-bin.1000000", 4));
    }

    #[test]
    fn a_start_is_a_file_and_offset_or_a_gtid_set() {
        assert_eq!(StartAt::parse("binlog.000042:157").unwrap(), StartAt::File("binlog.000042".into(), 157));
        assert_eq!(StartAt::parse("binlog.000042:0").unwrap(), StartAt::File("binlog.000042".into(), 4));
        for text in ["3e11fa47-71ca-11e1-9e33-c80aa9429562:77", "0-1-77"] {
            assert!(matches!(StartAt::parse(text), Ok(StartAt::Gtids(set)) if set.to_string() == text), "{text}");
        }
        for text in ["", "binlog.000042", "binlog:157"] {
            assert!(StartAt::parse(text).is_err(), "{text}");
        }
    }
}
