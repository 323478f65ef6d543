//! The one document in which a sync keeps its progress. `docs/formats.md` describes it.

mod folder;
mod inbox;

pub use folder::peek;
pub use inbox::Inbox;

use crate::settings::{Selection, Settings};
use crate::sink::Receipt;
use crate::sources::Bookmark;
use rowtide_core::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Document {
    /// Random. A target knows this state by it.
    pub id: String,
    /// The seconds of the last tick.
    pub tick: u32,
    pub receipt: Receipt,
    pub selection: Selection,
    pub bookmark: Option<Bookmark>,
}

/// Where the document is kept.
trait Keeper: Send {
    /// Saves it durably, unless what is kept is no longer what this keeper last read or wrote.
    fn swap(&mut self, document: &Document) -> Result<()>;
}

/// The document, held by this process alone.
pub struct State {
    document: Document,
    /// `None` for a run that keeps nothing.
    keeper: Option<Box<dyn Keeper>>,
}

/// `None` if another process holds it.
pub fn open(settings: &Settings) -> Result<Option<State>> {
    let fresh = || Document { id: new_id(), ..Document::default() };
    let Some(path) = &settings.state else { return Ok(Some(State { document: fresh(), keeper: None })) };
    let opened = folder::Folder::open(path)?;
    Ok(opened
        .map(|(folder, document)| State { document: document.unwrap_or_else(fresh), keeper: Some(Box::new(folder)) }))
}

pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

pub fn in_use(settings: &Settings) -> Error {
    let path = settings.state.clone().unwrap_or_default();
    Error::setup(format!("another rowtide process is using the state in {}", path.display()))
        .fix("stop that one first")
        .fix("if this is meant to be another sync, give it a --state of its own")
}

impl State {
    pub fn document(&self) -> &Document {
        &self.document
    }

    pub fn is_kept(&self) -> bool {
        self.keeper.is_some()
    }

    pub fn save(&mut self, document: Document) -> Result<()> {
        if let Some(keeper) = self.keeper.as_mut().filter(|_| document != self.document) {
            keeper.swap(&document)?;
        }
        self.document = document;
        Ok(())
    }
}
