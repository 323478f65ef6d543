//! MySQL and MariaDB as the source: the binlog for the capture loop, and the tables for snapshots and `verify`.

mod handler;
mod hosts;
mod log;
mod position;
mod preflight;
mod readers;
mod statements;

pub(super) use position::MySqlPosition;

use super::MySqlUrl;
use crate::api::{Database, DatabaseConnection, Diagnostics, Filter, OpenSource, RunContext, Source};
use crate::api::{SavedState, SourceCapabilities, SourceOptions, SourceSetup, TableReader, Target};
use crate::capture;
use rowtide_core::{Error, Result, Schema, TableName};
use rowtide_mysql::binlog::StartAt;
use rowtide_mysql::{Server, catalog};

impl Source for MySqlUrl {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities::DATABASE
    }

    fn default_database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    fn validate(&self, options: &SourceOptions, _: &[&dyn Target]) -> Result<()> {
        if self.database.is_none() && !options.filter.has_patterns() {
            return Err(Error::setup("--from names no database")
                .fix("add it after the host, like /shop, or give --tables 'shop.*'")
                .fix("give the sync's --merge, if it has one"));
        }
        start_at(options).map(drop)
    }

    fn check(&self, setup: SourceSetup<'_>, diagnostics: &mut Diagnostics) -> Result<()> {
        preflight::examine(self, setup, diagnostics)
    }

    /// It may be on another server than the last session, and goes on whatever has become of single tables.
    fn open(&self, SourceSetup { options, saved, .. }: SourceSetup<'_>) -> Result<Box<dyn OpenSource>> {
        let saved = saved.position::<MySqlPosition>()?;
        let mut server = hosts::connect(self, saved.as_ref())?;
        Error::of_all(preflight::server_problems(self, &mut server, options)?).map_or(Ok(()), Err)?;
        let tables = selected_tables(&mut server, &options.filter)?;
        Ok(Box::new(Connected { server, tables, saved }))
    }

    fn database(&self) -> Option<&dyn Database> {
        Some(self)
    }
}

impl Database for MySqlUrl {
    fn selected_tables(&self, filter: &Filter) -> Result<Vec<TableName>> {
        selected_tables(&mut hosts::connect(self, None)?, filter)
    }

    fn reader(&self, saved: &SavedState) -> Result<Box<dyn TableReader>> {
        Ok(hosts::connect(self, saved.position::<MySqlPosition>()?.as_ref())?.reader())
    }

    fn describe(&self, setup: SourceSetup<'_>) -> Result<(Box<dyn DatabaseConnection>, Vec<Schema>)> {
        let (server, schemas) = preflight::describe(self, setup)?;
        Ok((Box::new(server), schemas))
    }
}

/// A server that has passed the checks, and whose log is not open yet.
struct Connected {
    server: Server,
    /// The selected tables, as the catalog lists them now.
    tables: Vec<TableName>,
    saved: Option<MySqlPosition>,
}

impl OpenSource for Connected {
    fn run(self: Box<Self>, context: &RunContext<'_>) -> Result<()> {
        let (log, start) = log::open(*self, context)?;
        capture::run(log, start, context)
    }
}

fn start_at(options: &SourceOptions) -> Result<Option<StartAt>> {
    options.start_at.as_deref().map(StartAt::parse).transpose()
}

/// All tables of the databases that the filter is about.
fn list_tables(server: &mut Server, filter: &Filter) -> Result<Vec<TableName>> {
    catalog::list_tables(server, |database| filter.covers(database) || filter.default_database() == Some(database))
}

fn selected_tables(server: &mut Server, filter: &Filter) -> Result<Vec<TableName>> {
    Ok(list_tables(server, filter)?.into_iter().filter(|table| filter.selects(table)).collect())
}
