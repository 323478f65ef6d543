//! The saved state while one process holds it, its envelope, and the backends that keep it.
//!
//! A connector brings the SQL for one in its database. `docs/formats.md` describes what is stored.

mod database;
pub mod envelope;
mod folder;
mod index;

pub use database::{StateDatabase, in_database};
pub use folder::Folder;
pub use index::{IndexFiles, IndexFolder};

/// Where states are kept unless the user says otherwise, within the working folder.
pub const DEFAULT_FOLDER: &str = ".rowtide";

use crate::api::{Control, SavedState, StateBackend, StateLease, StateLocation};
use rowtide_core::{Error, Result};
use std::sync::Arc;

/// The state, held by this process alone.
pub struct State {
    saved: SavedState,
    /// `None` for a run that keeps nothing.
    lease: Option<Box<dyn StateLease>>,
}

impl State {
    /// A state that lives only in memory.
    pub fn unkept() -> Self {
        Self { saved: SavedState { id: new_id(), ..SavedState::default() }, lease: None }
    }

    /// `None` if another process holds it.
    pub fn take(backend: &mut dyn StateBackend, control: &Arc<Control>) -> Result<Option<Self>> {
        let Some(lease) = backend.take(control)? else { return Ok(None) };
        Ok(Some(Self { saved: backend.peek()?.unwrap_or(Self::unkept().saved), lease: Some(lease) }))
    }

    /// What was last saved.
    pub fn saved(&self) -> &SavedState {
        &self.saved
    }

    /// Whether it outlasts the process.
    pub fn is_kept(&self) -> bool {
        self.lease.is_some()
    }

    /// Removes all that is kept of it.
    pub fn remove(self) -> Result<()> {
        self.lease.map_or(Ok(()), StateLease::remove)
    }

    /// Returns once it is durable. Nothing is written if nothing has changed.
    pub fn save(&mut self, next: &SavedState) -> Result<()> {
        if *next != self.saved {
            if let Some(lease) = &mut self.lease {
                lease.save(next)?;
            }
            self.saved = next.clone();
        }
        Ok(())
    }
}

/// A random name for a state, or for its holder.
pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The error for a state that is held, and allows no standby.
pub fn in_use(location: &dyn StateLocation) -> Error {
    Error::setup(format!("another rowtide process is using the state in {location}"))
        .fix("stop that one first")
        .fix("if this is meant to be another sync, give it a --state of its own")
}

/// The error for a command that needs a state, and finds none.
pub fn missing(location: &dyn StateLocation) -> Error {
    Error::setup(format!("no sync has kept its state in {location}")).fix(
        "give the same --from, --to and --state as the sync has, and if its state is a folder, run this where it runs",
    )
}
