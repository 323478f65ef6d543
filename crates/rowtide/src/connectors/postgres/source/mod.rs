//! PostgreSQL as the source: a slot's stream for the capture loop, and the tables for snapshots and `verify`.

mod changes;
mod deputy;
mod followed;
mod log;
mod open;
mod position;
mod preflight;
mod readers;
mod watcher;

pub(super) use position::PostgresPosition;

use super::{PostgresUrl, access};
use crate::api::{Database, DatabaseConnection, Diagnostics, Filter, LogMeter, OpenSource, Source};
use crate::api::{SavedState, SourceCapabilities, SourceOptions, SourceSetup, TableReader, Target};
use crate::util::text::short_hash;
use rowtide_core::{Error, Fault, Result, Schema, TableName};
use rowtide_postgres::{Publication, catalog, slot};

/// What a sync's slot and publication are called.
struct Names {
    slot: String,
    publication: String,
    /// Whether the slot ends with the session, as it does if no state is kept.
    is_temporary: bool,
}

impl PostgresUrl {
    /// Those that the URL names, or else those that the state has, or else our own.
    fn names(&self, SourceSetup { options, saved, .. }: SourceSetup<'_>) -> Result<Names> {
        let Some(sync) = &options.sync_name else {
            let slot = Publication::temporary_name(fastrand::u64(..));
            return Ok(Names {
                publication: self.publication.clone().unwrap_or(slot.clone()),
                slot,
                is_temporary: true,
            });
        };
        let (slot, publication) =
            saved.position::<PostgresPosition>()?.map(|saved| (saved.slot, saved.publication)).unzip();
        let own = || format!("rowtide_{}", short_hash(&format!("{}\n{sync}", self.login.database)));
        let slot = self.slot.clone().or(slot).unwrap_or_else(own);
        Ok(Names {
            publication: self.publication.clone().or(publication).unwrap_or(slot.clone()),
            slot,
            is_temporary: false,
        })
    }
}

impl Source for PostgresUrl {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { logs_ddl: false, ..SourceCapabilities::DATABASE }
    }

    fn validate(&self, options: &SourceOptions, _: &[&dyn Target]) -> Result<()> {
        match options.start_at {
            Some(_) => Err(Error::setup("--start-at is for MySQL: PostgreSQL reads its log only from a slot's place")
                .fix("use --no-snapshot, with ?slot= if a slot has kept the changes")),
            None => Ok(()),
        }
    }

    fn check(&self, setup: SourceSetup<'_>, diagnostics: &mut Diagnostics) -> Result<()> {
        preflight::examine(self, setup, diagnostics)
    }

    fn open(&self, setup: SourceSetup<'_>) -> Result<Box<dyn OpenSource>> {
        let mut server = access::primary(self)?;
        Error::of_all(preflight::server_problems(&mut server)?).map_or(Ok(()), Err)?;
        Ok(Box::new(open::Connected { server, names: self.names(setup)?, is_slot_named: self.slot.is_some() }))
    }

    fn forget(&self, setup: SourceSetup<'_>) -> Result<Vec<String>> {
        let Names { slot, publication, .. } = self.names(setup)?;
        let mut server = access::primary(self).map_err(|error| error.into_fault(Fault::Setup))?;
        let mut removed = Vec::new();
        if slot::find_free(&mut server, &slot, setup.saved.offset.is_some())?.is_some() {
            slot::remove(&mut server, &slot)?;
            removed.push(format!("the slot {slot}"));
        }
        if Publication::find(&mut server, &publication, &slot)?.remove(&mut server)? {
            removed.push(format!("the publication {publication}"));
        }
        Ok(removed)
    }

    fn log_meter(&self, setup: SourceSetup<'_>) -> Option<LogMeter> {
        let name = self.names(setup).ok().filter(|names| !names.is_temporary)?.slot;
        let url = self.clone();
        let mut kept = None;
        Some(Box::new(move || {
            let mut server = kept.take().map_or_else(|| access::primary(&url), Ok).ok()?;
            let found = slot::find(&mut server, &name).ok()?;
            kept = Some(server);
            found.map(|slot| slot.held_bytes)
        }))
    }

    fn database(&self) -> Option<&dyn Database> {
        Some(self)
    }
}

impl Database for PostgresUrl {
    fn selected_tables(&self, filter: &Filter) -> Result<Vec<TableName>> {
        let all = catalog::list_tables(&mut access::primary(self)?)?;
        Ok(all.into_values().filter(|table| filter.selects(table)).collect())
    }

    fn reader(&self, _: &SavedState) -> Result<Box<dyn TableReader>> {
        Ok(access::primary(self)?.reader())
    }

    fn describe(&self, setup: SourceSetup<'_>) -> Result<(Box<dyn DatabaseConnection>, Vec<Schema>)> {
        let mut server = access::primary(self).map_err(|error| error.into_fault(Fault::Setup))?;
        let schemas = preflight::describe(&mut server, setup)?;
        Ok((Box::new(server), schemas))
    }
}
