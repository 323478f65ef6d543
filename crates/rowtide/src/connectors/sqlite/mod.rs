//! SQLite as a target. It has one writer at a time, so every step is simply a transaction.

mod adoption;
mod connection;
mod files;
mod inspect;
mod metadata;
mod session;
mod tables;
mod values;
mod write;

use crate::api::{
    Address, Connector, Endpoint, Inspector, Location, Parsed, Sink, Target, TargetContext, TargetOptions,
};
use crate::store::sql::SqlAdapter;
use crate::store::{self, StoreTarget};
use connection::Sqlite;
use rowtide_core::{Error, Result};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) const CONNECTOR: Connector = Connector::target("sqlite:PATH", parse);

/// The path in a `sqlite:` URL.
struct SqliteFile(PathBuf);

fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    let Address { text, scheme, rest } = address;
    if scheme != "sqlite" {
        let is_database = [".db", ".sqlite", ".sqlite3"].iter().any(|ending| text.ends_with(ending));
        let hint = || Err(Error::setup("it is no URL").fix(format!("did you mean sqlite:{text}?")));
        return (is_database && address.after_slashes().is_none()).then(hint);
    }
    Some(match address.after_slashes().unwrap_or(rest) {
        "" | ":memory:" => Err(Error::setup("sqlite: needs a file").fix("write it like sqlite:shop.db")),
        // A shell does not expand it behind the colon.
        path if let Some((within, home)) = path.strip_prefix("~/").zip(std::env::home_dir()) => {
            Ok(Arc::new(SqliteFile(home.join(within))))
        }
        path => Ok(Arc::new(SqliteFile(path.into()))),
    })
}

impl fmt::Display for SqliteFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sqlite:{}", self.0.display())
    }
}

impl Endpoint for SqliteFile {
    fn location(&self) -> Location<'_> {
        Location::File(&self.0)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}

impl StoreTarget for SqliteFile {
    const CAN_ADOPT: bool = true;
    const HAS_TRANSACTIONS: bool = true;

    fn connect(&self, context: &TargetContext<'_>) -> Result<Sink> {
        let store = Sqlite::create(&self.0)?;
        store.transaction(|connection| session::Session { connection, path: &self.0 }.convert_decimals())?;
        // A checkpoint must not get into a transaction that is open.
        let writer = if context.options.whole_transactions { Sqlite::create(&self.0)? } else { store.clone() };
        let [writer, metadata] = [writer, store].map(|store| SqlAdapter::new(store, context.options));
        Ok(store::sql::sink([writer].into_iter(), metadata, context))
    }

    fn inspect(&self, options: &TargetOptions) -> Result<Box<dyn Inspector>> {
        Ok(Box::new(inspect::SqliteInspector::new(&self.0, options)))
    }
}
