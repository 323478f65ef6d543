//! All that the checks before a sync have found, so that the user hears of it at once.

use rowtide_core::{Error, Fault, Result, Schema};

/// The log target of warnings that tell of no failure. The status does not list those as errors.
pub const ADVICE: &str = "rowtide::advice";
/// The log target of warnings that may quote a row's key or values. `--listen` does not serve their text.
pub const QUOTES_ROWS: &str = "rowtide::rows";

/// The findings of `rowtide check`, and of the same checks at the start of a sync.
#[derive(Default)]
pub struct Diagnostics {
    /// Each would stop a sync.
    pub problems: Vec<Error>,
    /// Each may surprise.
    pub notes: Vec<Error>,
    /// The selected tables that can be synced. Only a database tells them beforehand.
    pub tables: Vec<Schema>,
    /// If set, the target is not checked: any advice about its tables would be about the source's.
    pub is_target_the_source: bool,
}

impl Diagnostics {
    /// Gives the value, or keeps the error as a problem.
    pub fn keep<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.problems.push(error)).ok()
    }

    /// Logs the notes, and fails with all problems. If there are none, it gives the tables.
    pub fn conclude(self) -> Result<Vec<Schema>> {
        self.notes.iter().for_each(|note| log::warn!(target: ADVICE, "{note}"));
        Error::of_all(self.problems).map_or(Ok(self.tables), |error| Err(error.into_fault(Fault::Setup)))
    }
}
