//! Parses the statements in the log, far enough to say which tables they touch and, often, how. It does no I/O.
//!
//! [`Statement::parse`] classes a statement, and [`follow()`] applies its clauses to a schema. Correctness never rests
//! on this alone. What is not understood leads to a snapshot, and what is understood is checked against each table map
//! and against the catalog.

mod alter;
mod column;
mod fill;
mod follow;
mod parser;
mod references;
mod statement;
#[cfg(test)]
mod tests;
mod token;

pub use alter::Alteration;
pub use follow::{Followed, follow};
pub use references::Reference;
pub use statement::{Creation, Statement};
pub use token::{without_secrets, without_values};

use crate::Dialect;
use parser::Parser;
use rowtide_core::{Collation, ColumnType};
use token::Token;

/// The settings of the session in which a statement ran, as far as they change its meaning.
#[derive(Clone, Copy, Debug)]
pub struct Session<'a> {
    /// The server that ran it.
    pub dialect: &'a Dialect,
    /// The default database, to which unqualified table names belong. It is empty if there was none.
    pub database: &'a str,
    /// The bits of `sql_mode`, as the log gives them.
    pub sql_mode: u64,
    /// The session's `time_zone`, such as `+02:00` or `SYSTEM`. The log gives it only if the statement used it.
    pub time_zone: Option<&'a str>,
    /// The value of `explicit_defaults_for_timestamp`. Without it, a TIMESTAMP is NOT NULL unless declared otherwise.
    pub explicit_timestamp_defaults: bool,
}

/// The bits of `sql_mode` that change what a definition means.
mod mode {
    pub const REAL_AS_FLOAT: u64 = 1;
    pub const ANSI_QUOTES: u64 = 1 << 2;
    pub const ORACLE: u64 = 1 << 9;
    pub const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    pub const STRICT: u64 = 1 << 21 | 1 << 22;
    pub const PAD_CHAR_TO_FULL_LENGTH: u64 = 1 << 31;
    /// MariaDB's EMPTY_STRING_IS_NULL.
    pub const EMPTY_IS_NULL: u64 = 1 << 32;
}

impl<'a> Session<'a> {
    /// A session with no SQL modes, which is how the server prints definitions.
    pub fn plain(dialect: &'a Dialect, database: &'a str) -> Self {
        Self { dialect, database, sql_mode: 0, time_zone: None, explicit_timestamp_defaults: true }
    }

    fn has_mode(&self, mode: u64) -> bool {
        self.sql_mode & mode != 0
    }
}

/// Parses a `COLUMN_TYPE` of `information_schema.COLUMNS`, given the column's collation. `None` for an unknown type.
pub fn parse_catalog_type(text: &str, collation: Option<Collation>, dialect: &Dialect) -> Option<ColumnType> {
    let session = Session::plain(dialect, "");
    let tokens: Vec<Token> = token::tokens(text, &session).collect();
    let definition = column::Definition::parse(String::new(), &mut Parser::new(&tokens, &session))?;
    definition.kind(Some(&collation.unwrap_or(Collation::binary())), dialect)
}

/// The foreign keys with an action, in what SHOW CREATE TABLE prints.
pub(crate) fn references_in(text: &str, database: &str, dialect: &Dialect) -> Vec<Reference> {
    let session = Session::plain(dialect, database);
    references::find(&token::tokens(text, &session).collect::<Vec<_>>(), &session, database)
}
