use super::GtidSet;
use rowtide_core::capture::LogOffset;
use rowtide_core::{Error, Result, TableName};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

/// The end of a transaction, with all that is needed to go on from there, or to see that we cannot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The server whose log `file` and `offset` are about.
    pub server: String,
    pub file: Arc<str>,
    /// When the file was begun. A log that was reset reuses its names.
    pub file_created: u32,
    pub offset: u64,
    pub gtids: GtidSet,
    /// Whether `gtids` names every transaction up to here, so that another server can go on from it.
    pub has_gtids: bool,
    /// A stream that began at a GTID set skips transactions up to here, so below it the offset says too little.
    pub skips_until: Option<LogOffset>,
    /// How many row events of the next transaction were sent before the connection dropped.
    pub sent_events: u64,
    /// XA transactions that are prepared, by their id.
    pub prepared: BTreeMap<String, Prepared>,
}

/// Where the rows of a prepared XA transaction can be read again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prepared {
    pub server: String,
    pub file: Arc<str>,
    pub offset: u64,
    /// `None` if it holds a statement, which may write anywhere.
    pub tables: Option<BTreeSet<TableName>>,
}

impl Position {
    pub fn log_offset(&self) -> LogOffset {
        log_offset(&self.file, self.offset)
    }
}

pub fn log_offset(file: &str, byte: u64) -> LogOffset {
    LogOffset { file: file.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or(0), byte }
}

/// Where the user wants the stream to begin.
#[derive(Clone, Debug, PartialEq)]
pub enum StartAt {
    File(String, u64),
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
