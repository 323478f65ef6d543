//! Errors that several folders raise, so that each has one wording.

use rowtide_core::{Error, TableName};

/// A queue's consumer lacks messages, and cannot get them by itself.
pub fn missed_messages(cause: impl Into<String>) -> Error {
    Error::stop(cause).fix("run `rowtide resync '*'` with the flags of the sync that fills the queue, then run this once with --accept-gap")
}

/// Two source tables would get the one table `place` in the target.
pub fn same_name(one: &TableName, other: &TableName, place: &str) -> Error {
    Error::setup(format!("{one} and {other} would both land in the target's table {place}"))
        .fix("give each a name of its own with --rename-table, such as '{database}_{table}'")
}

/// The saved offset is not this source's.
pub fn foreign_state() -> Error {
    Error::setup("this state belongs to a sync with another kind of source").fix("name another folder with --state")
}

/// Refuses a target's database whose name has a placeholder, which would be taken as it stands.
pub fn check_database_name(name: &str) -> Result<(), Error> {
    let Some(placeholder) = ["{database}", "{table}"].into_iter().find(|word| name.to_lowercase().contains(word))
    else {
        return Ok(());
    };
    Err(Error::setup(format!("--to has {placeholder} in the name of its database"))
        .fix("to keep the source's databases, add --rename-table '{database}.{table}', and name one in --to for rowtide's own records"))
}
