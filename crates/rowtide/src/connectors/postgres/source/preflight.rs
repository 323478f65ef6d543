//! Checks that the server and its tables can be synced.

use super::super::{PostgresUrl, access};
use super::watcher::read_catalog;
use super::{Names, PostgresPosition};
use crate::api::{Diagnostics, Filter, Purpose, SourceOptions, SourceSetup};
use crate::capture::tables::{self, Catalog};
use rowtide_core::capture::Described;
use rowtide_core::{Error, Result, Schema, TableName};
use rowtide_net::Record;
use rowtide_postgres::{Publication, Server, Stream, catalog, code, slot, sql};
use std::any::Any;

/// The server's settings that would stop a sync, or have it harm the application.
pub(super) fn server_problems(server: &mut Server) -> Result<Vec<Error>> {
    let found =
        server.connection.first("SELECT current_setting('wal_level'), current_setting('synchronous_standby_names')")?;
    let host = &server.host;
    let level = found.text(0);
    let mut problems = Vec::new();
    if level != "logical" {
        problems.push(
            Error::setup(format!("{host} has wal_level={level}, so its log lacks the rows"))
                .fix("ALTER SYSTEM SET wal_level = logical; and restart the server")
                .fix("at a cloud provider, turn on its setting for logical replication"),
        );
    }
    problems.extend(server.check_standbys(&found.text(1)).err());
    Ok(problems)
}

/// Adds all findings about the server and the selected tables to `diagnostics`.
pub(super) fn examine(url: &PostgresUrl, setup: SourceSetup<'_>, diagnostics: &mut Diagnostics) -> Result<()> {
    let options = setup.options;
    let saved = setup.saved.position::<PostgresPosition>()?;
    let names = url.names(setup)?;
    let server = &mut access::primary(url)?;
    diagnostics.problems.extend(server_problems(server)?);
    diagnostics.keep(Stream::connect(server));
    diagnostics.keep(check_slot(server, &names, saved.as_ref()));
    let publication = Publication::find(server, &names.publication, &names.slot)?;
    diagnostics.keep(publication.check(server));
    if url.slot.is_some() && saved.is_none() && !options.initial_snapshot && publication.oid.is_none() {
        diagnostics.keep(check_unpublished_slot(server, &names));
    }
    // A target that cannot be reached is a finding of its own.
    let sameness = check_apart(server, setup).unwrap_or_default();
    diagnostics.is_target_the_source = sameness.is_some();
    diagnostics.problems.extend(sameness);
    tables::examine(&mut Tables { server, publication: Some(publication), options }, setup, diagnostics)?;
    if options.purpose == Purpose::Check || (saved.is_none() && options.purpose == Purpose::Sync) {
        diagnostics.notes.extend(tables::note_views(catalog::list_views(server)?, &options.filter));
        if !names.is_temporary && server.connection.first("SHOW max_slot_wal_keep_size")?.text(0) == "-1" {
            diagnostics.notes.push(
                Error::setup(format!(
                    "while this sync is stopped, its slot makes {} keep WAL without limit",
                    server.host
                ))
                .fix("when you give the sync up, run `rowtide forget` with its flags")
                .fix("set a limit, past which it takes a new copy: ALTER SYSTEM SET max_slot_wal_keep_size = '50GB';"),
            );
        }
    }
    Ok(())
}

/// The selected tables as they are now, for `verify`. It needs only to read them.
pub(super) fn describe(server: &mut Server, setup: SourceSetup<'_>) -> Result<Vec<Schema>> {
    tables::describe(&mut Tables { server, publication: None, options: setup.options }, setup)
}

fn check_slot(server: &mut Server, names: &Names, saved: Option<&PostgresPosition>) -> Result<()> {
    // The old one would be left behind, and keep WAL for ever.
    let is_other = |saved: &&PostgresPosition| (&saved.slot, &saved.publication) != (&names.slot, &names.publication);
    if let Some(PostgresPosition { slot, publication, .. }) = saved.filter(is_other) {
        return Err(Error::setup(format!(
            "this sync reads the slot {slot} and the publication {publication}, and the URL names others"
        ))
        .fix("leave those options out")
        .fix("to start anew with them, first run `rowtide forget` without them"));
    }
    let room = "SELECT count(*) < current_setting('max_replication_slots')::int FROM pg_replication_slots";
    match slot::find(server, &names.slot)?.is_some() || server.connection.first(room)?.text(0) == "t" {
        true => Ok(()),
        false => Err(slot::none_free()),
    }
}

/// A slot has no changes for a publication that is made after them, so it would be made anew.
fn check_unpublished_slot(server: &mut Server, Names { slot, publication, .. }: &Names) -> Result<()> {
    if slot::find(server, slot)?.is_none() {
        return Ok(());
    }
    let others = server.connection.query("SELECT pubname FROM pg_publication ORDER BY 1 LIMIT 5")?;
    let cause =
        format!("there is no publication {publication}, so the changes that the slot {slot} has kept cannot be read");
    let name =
        |error: Error, other: &Record| error.fix(format!("if that is the slot's, add ?publication={}", other.text(0)));
    Err(others.iter().fold(Error::setup(cause), name).fix("leave out --no-snapshot"))
}

/// An error if the target is the database that is being read. Addresses can mislead, so this takes a lock on one side
/// and tries it on the other.
fn check_apart(server: &mut Server, SourceSetup { target, .. }: SourceSetup<'_>) -> Result<Option<Error>> {
    let Some(target) = (target as &dyn Any).downcast_ref::<PostgresUrl>() else { return Ok(None) };
    let mut other = access::connect(target)?;
    let lock = fastrand::i64(0..);
    other.execute(format!("SELECT pg_advisory_lock({lock})"))?;
    let is_same = server.connection.first(format!("SELECT pg_try_advisory_xact_lock({lock})"))?.text(0) == "f";
    let cause =
        format!("the source and the target are the same database, {} on {}", server.login.database, server.host);
    Ok(is_same.then(|| Error::setup(cause).fix("name another database in --to")))
}

struct Tables<'a> {
    server: &'a mut Server,
    /// `None` if the tables are only to be read.
    publication: Option<Publication>,
    options: &'a SourceOptions,
}

impl Catalog for Tables<'_> {
    fn list(&mut self, _: &Filter, _: bool) -> Result<Vec<TableName>> {
        Ok(catalog::list_tables(self.server)?.into_values().collect())
    }

    fn describe(&mut self, _: &[TableName]) -> Result<Vec<(Described, Option<Error>)>> {
        let publication = self.publication.clone().unwrap_or_default();
        let catalog = read_catalog(self.server, &publication, self.options)?;
        let mut tables = Vec::from_iter(catalog.tables.values());
        tables.sort_by_key(|table| &table.name);
        let described = |table: &catalog::Table| {
            (table.described(catalog.details.get(&table.oid)), table.error().filter(|_| self.publication.is_some()))
        };
        Ok(tables.into_iter().map(described).collect())
    }

    fn find_unfit_key(&mut self, schema: &Schema) -> Result<Option<bool>> {
        let names = sql::list(schema.key_columns().map(|column| sql::name(&column.name)));
        let lacks = format!("num_nulls({names}) > 0");
        let query = format!(
            "SELECT {lacks} FROM {} GROUP BY {names} HAVING {lacks} OR count(*) > 1 LIMIT 1",
            sql::rows_of(schema)
        );
        match self.server.connection.query(query) {
            Err(error) if error.code == Some(code::NO_FUNCTION) => {
                Err(schema.named_key_error("has a type whose values have no order"))
            }
            found => Ok(found?.first().map(|row| row.text(0) == "t")),
        }
    }
}
