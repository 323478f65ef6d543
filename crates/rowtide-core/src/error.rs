use std::fmt;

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
    /// Whoever read our output has gone.
    Closed,
}

/// A cause, and the ways to mend it.
#[derive(Clone, Debug)]
pub struct Error {
    pub fault: Fault,
    pub cause: String,
    pub fixes: Vec<String>,
    /// The server's own error number, if a server refused.
    pub code: Option<u16>,
}

impl Error {
    pub fn new(fault: Fault, cause: impl Into<String>) -> Self {
        Self { fault, cause: cause.into(), fixes: Vec::new(), code: None }
    }

    pub fn setup(cause: impl Into<String>) -> Self {
        Self::new(Fault::Setup, cause)
    }

    pub fn stop(cause: impl Into<String>) -> Self {
        Self::new(Fault::Stop, cause)
    }

    pub fn retry(cause: impl Into<String>) -> Self {
        Self::new(Fault::Retry, cause)
    }

    pub fn lost(cause: impl Into<String>) -> Self {
        Self::new(Fault::Lost, cause)
    }

    pub fn fix(mut self, remedy: impl Into<String>) -> Self {
        self.fixes.push(remedy.into());
        self
    }

    /// Says what was being done when the error came.
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.cause = format!("{doing}: {}", self.cause);
        self
    }

    /// One error that tells of them all.
    pub fn of_all(mut errors: Vec<Error>) -> Option<Self> {
        let mut last = errors.pop()?;
        last.cause = errors.iter().map(|error| format!("{error}\nerror: ")).chain([last.cause]).collect();
        Some(last)
    }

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
