//! Where changes come from.

mod canal;
mod lines;
pub mod mysql;
mod queue;

use crate::pipeline::Session;
use crate::preflight::Diagnostics;
use crate::settings::{Endpoint, Settings};
use crate::state::SavedState;
use rowtide_core::capture::SavedTable;
use rowtide_core::{Error, Fault, Result};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const TICK_INTERVAL: Duration = Duration::from_secs(5);
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);

/// A source's part of the state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceOffset {
    MySql(Box<mysql::SourceOffset>),
    Lines(lines::SourceOffset),
    Canal(Box<canal::CanalOffset>),
    /// The broker keeps the place. This only counts the checkpoints of one session.
    Queue(u64),
}

impl SourceOffset {
    /// For a source that acknowledges: the number by which it learns that this checkpoint is saved.
    pub fn number(&self) -> Option<u64> {
        match self {
            SourceOffset::Canal(bookmark) => Some(bookmark.number),
            SourceOffset::Queue(number) => Some(*number),
            SourceOffset::MySql(_) | SourceOffset::Lines(_) => None,
        }
    }

    /// For people. A broker keeps its own.
    pub fn position(&self) -> Option<String> {
        match self {
            SourceOffset::MySql(bookmark) => Some(format!("{}:{}", bookmark.position.file, bookmark.position.offset)),
            SourceOffset::Lines(bookmark) => Some(format!("line {}", bookmark.lines)),
            SourceOffset::Canal(bookmark) => bookmark.position(),
            SourceOffset::Queue(_) => None,
        }
    }

    /// For MySQL as the source: its tables at this place in the log.
    pub fn tables(&self) -> Option<&[SavedTable]> {
        if let SourceOffset::MySql(bookmark) = self { Some(&bookmark.capture.tables) } else { None }
    }

    /// For a source that can tell: the commit time up to which all lies before this checkpoint, once there is one.
    pub fn take_completeness(&mut self) -> Option<Option<u64>> {
        if let SourceOffset::MySql(bookmark) = self { Some(bookmark.complete_ms.take()) } else { None }
    }
}

pub trait Source {
    /// Hands steps to the session's outlet until there is no more to do, or the session is interrupted.
    fn run(self: Box<Self>, session: Session<'_>) -> Result<()>;
}

/// Adds what is wrong with the source, and changes nothing. Fails if it cannot even look.
pub fn examine(settings: &Settings, saved: &SavedState, diagnostics: &mut Diagnostics) -> Result<()> {
    match &settings.from {
        Endpoint::MySql(url) => mysql::examine(url, settings, saved, diagnostics),
        Endpoint::Queue(url) => crate::queues::probe(url),
        Endpoint::Canal(url) => canal::probe(url),
        _ => open(settings, saved).map(drop),
    }
}

pub fn open(settings: &Settings, saved: &SavedState) -> Result<Box<dyn Source>> {
    match (&settings.from, &saved.bookmark) {
        (Endpoint::MySql(url), None) => mysql::open(url, settings, None),
        (Endpoint::MySql(url), Some(SourceOffset::MySql(saved))) => mysql::open(url, settings, Some(*saved.clone())),
        (Endpoint::Lines(path), None) => lines::open(path, Default::default()),
        (Endpoint::Lines(path), Some(SourceOffset::Lines(saved))) => lines::open(path, saved.clone()),
        (Endpoint::Canal(url), None) => canal::open(url, Default::default()),
        (Endpoint::Canal(url), Some(SourceOffset::Canal(saved))) => canal::open(url, *saved.clone()),
        (Endpoint::Queue(url), None | Some(SourceOffset::Queue(_))) => queue::open(url, settings),
        (Endpoint::Standard, None) => Ok(lines::standard_input()),
        _ => Err(Error::setup("this state belongs to a sync with another kind of source")
            .fix("name another folder with --state")),
    }
}

/// Starting over has not cured a lost target.
pub fn advise_on_loss(settings: &Settings, error: Error) -> Error {
    let error = error.into_fault(Fault::Stop);
    match settings.from {
        Endpoint::Queue(_) => crate::queues::missed(error.cause),
        Endpoint::MySql(_) | Endpoint::Canal(_) => {
            error.fix("stop the other sync that writes these tables: each undoes the other's copy")
        }
        _ => error
            .fix("run `rowtide resync '*'` with the flags of the sync that writes these messages, then run this again"),
    }
}
