//! The error type that all crates share. An error tells the program what to do next, and the user how to fix it.

use crate::TableName;
use std::fmt;

/// A result whose error is [`Error`], unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the program should do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The settings or the servers are not fit for the job.
    Setup,
    /// The job cannot go on without a person.
    Stop,
    /// The same call may succeed later.
    Retry,
    /// The target may have lost its latest writes, so all since the last checkpoint must be sent again.
    StartOver,
    /// The target no longer holds what it acknowledged, or another state has fed it.
    Lost,
    /// The reader of the output has gone, as when a pipe is closed.
    Closed,
}

/// What an error keeps from being synced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All tables.
    All,
    /// One table, or one of its rows. Whoever knows which table that is adds it, with [`Error::in_table`].
    SomeTable,
    /// The table with this name in the target. The others could go on.
    Table(Box<TableName>),
}

/// A failure as the user sees it: a cause, followed by remedies.
#[derive(Clone, Debug)]
pub struct Error {
    /// Decides whether the program retries, starts over or exits.
    pub fault: Fault,
    /// What went wrong, worded to follow `error: `.
    pub cause: String,
    /// Alternative remedies. The first is printed after `fix:`, and the others after `or:`.
    pub fixes: Vec<String>,
    /// The server's own error number, if a server refused.
    pub code: Option<u32>,
    /// Whether only one table is concerned. The cause of such an error may quote a row's values.
    pub scope: Scope,
}

impl Error {
    /// An error that has no remedy yet, and no server's code.
    pub fn new(fault: Fault, cause: impl Into<String>) -> Self {
        Self { fault, cause: cause.into(), fixes: Vec::new(), code: None, scope: Scope::All }
    }

    /// An error in the settings or in how a server is configured: [`Fault::Setup`].
    pub fn setup(cause: impl Into<String>) -> Self {
        Self::new(Fault::Setup, cause)
    }

    /// An error that trying again would only repeat: [`Fault::Stop`].
    pub fn stop(cause: impl Into<String>) -> Self {
        Self::new(Fault::Stop, cause)
    }

    /// An error that may pass, such as a dropped connection: [`Fault::Retry`].
    pub fn retry(cause: impl Into<String>) -> Self {
        Self::new(Fault::Retry, cause)
    }

    /// An error that shows the target to be missing data: [`Fault::Lost`].
    pub fn lost(cause: impl Into<String>) -> Self {
        Self::new(Fault::Lost, cause)
    }

    /// Adds a remedy after those that it already has.
    pub fn fix(mut self, remedy: impl Into<String>) -> Self {
        self.fixes.push(remedy.into());
        self
    }

    /// Puts what was being done in front of the cause, as in `doing: cause`.
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.cause = format!("{doing}: {}", self.cause);
        self
    }

    /// Says that the target refuses one table or one row, and would take others.
    pub fn of_one_table(self) -> Self {
        Self { scope: Scope::SomeTable, ..self }
    }

    /// Names the table, if the error is about one that has no name yet.
    pub fn in_table(self, table: &TableName) -> Self {
        match self.scope {
            Scope::SomeTable => Self { scope: Scope::Table(Box::new(table.clone())), ..self },
            _ => self,
        }
    }

    /// The one table that it is about, if that is known.
    pub fn table(&self) -> Option<&TableName> {
        if let Scope::Table(table) = &self.scope { Some(table) } else { None }
    }

    /// Joins errors into one that prints them all, and has the fault and code of the last. `None` if there are none.
    pub fn of_all(mut errors: Vec<Error>) -> Option<Self> {
        let mut last = errors.pop()?;
        last.cause = errors.iter().map(|error| format!("{error}\nerror: ")).chain([last.cause]).collect();
        Some(last)
    }

    /// The same error with another fault, for a caller that knows better what it means.
    pub fn into_fault(self, fault: Fault) -> Self {
        Self { fault, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        for (index, fix) in self.fixes.iter().enumerate() {
            write!(f, "\n  {}: {fix}", if index == 0 { "fix" } else { " or" })?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
