//! Checks that the server and its tables can be synced.

use super::SourceOffset;
use super::hosts::connect;
use super::tables::{check_patterns, list};
use crate::preflight::Diagnostics;
use crate::settings::{Endpoint, Filter, MySqlUrl, Settings, likely_word, name_list};
use crate::sources;
use crate::state::SavedState;
use crate::stores;
use rowtide_core::capture::GapPolicy;
use rowtide_core::{Error, Fault, Result, Schema, TableName};
use rowtide_mysql::{Cascades, Server, catalog, sql};
use std::collections::{BTreeMap, BTreeSet};

/// A sync that is stopped for longer than the log is kept must copy everything again.
const SHORT_RETENTION_SECONDS: u64 = 3 * 24 * 3600;

fn bookmark(saved: &SavedState) -> Option<&SourceOffset> {
    if let Some(sources::SourceOffset::MySql(bookmark)) = &saved.bookmark { Some(bookmark) } else { None }
}

fn server_problems(server: &mut Server, filter: &Filter) -> Result<Vec<Error>> {
    let databases = catalog::list_databases(server)?;
    server
        .problems(&databases.iter().map(String::as_str).filter(|database| filter.covers(database)).collect::<Vec<_>>())
}

/// For each session. It may be on another server than the last, and goes on whatever has become of single tables.
pub(super) fn selected(server: &mut Server, filter: &Filter) -> Result<Vec<TableName>> {
    Error::of_all(server_problems(server, filter)?).map_or(Ok(()), Err)?;
    Ok(list(server, filter)?.into_iter().filter(|table| filter.selects(table)).collect())
}

pub fn examine(url: &MySqlUrl, settings: &Settings, saved: &SavedState, diagnostics: &mut Diagnostics) -> Result<()> {
    let (filter, saved) = (&settings.filter, bookmark(saved));
    let mut server = connect(url, saved.map(|saved| &saved.position))?;
    diagnostics.problems.extend(server_problems(&mut server, filter)?);
    if diagnostics.problems.iter().all(|problem| problem.code.is_none()) {
        diagnostics.keep(server.check_dump_grant());
    }
    diagnostics.keep(check_start(settings, saved));
    // A target that cannot be reached is a finding of its own.
    let sameness = check_apart(&mut server, settings).unwrap_or_default();
    diagnostics.is_target_the_source = sameness.is_some();
    diagnostics.problems.extend(sameness);
    examine_tables(&mut server, settings, saved, saved.is_none(), false, diagnostics)?;
    let is_first_run = saved.is_none() && !settings.is_tail;
    if is_first_run || settings.is_check { advise(&mut server, settings, diagnostics) } else { Ok(()) }
}

/// The selected tables as they are now, for `verify`.
pub fn describe(url: &MySqlUrl, settings: &Settings, saved: &SavedState) -> Result<(Server, Vec<Schema>)> {
    let (is_as_saved, saved, mut diagnostics) =
        (saved.selection == *settings.filter.selection(), bookmark(saved), Diagnostics::default());
    let mut server =
        connect(url, saved.map(|saved| &saved.position)).map_err(|error| error.into_fault(Fault::Setup))?;
    examine_tables(&mut server, settings, saved, !is_as_saved, true, &mut diagnostics)?;
    Ok((server, diagnostics.conclude()?))
}

/// Once a sync has run, its tables may be dropped or lose their keys, and it goes on with the others.
fn examine_tables(
    server: &mut Server,
    settings: &Settings,
    saved: Option<&SourceOffset>,
    needs_all_named: bool,
    is_for_verify: bool,
    diagnostics: &mut Diagnostics,
) -> Result<()> {
    let filter = &settings.filter;
    let known = saved.iter().flat_map(|saved| &saved.capture.tables);
    let known: BTreeMap<_, _> =
        known.filter_map(|table| Some((&table.name, (table.schema.as_deref()?, table.readable)))).collect();
    let previous_schemas = saved.iter().flat_map(|saved| &saved.capture.previous_schemas);
    let previous_schemas: BTreeMap<_, _> = previous_schemas.map(|(name, schema)| (name, &**schema)).collect();
    let is_new = |table: &TableName| !known.get(table).is_some_and(|(_, readable)| *readable);
    let databases = catalog::list_databases(server)?;
    if let Some(home) =
        filter.home().filter(|home| known.is_empty() && !databases.iter().any(|database| database == home))
    {
        let error = Error::setup(format!("{} has no database {home} that this account may see", server.host));
        let error = likely_word(home, databases.iter().map(String::as_str))
            .iter()
            .fold(error, |error, likely| error.fix(format!("did you mean {likely}?")));
        return Err(error.fix(format!("GRANT SELECT ON {}.* TO {};", sql::name(home), server.connection.account())));
    }
    let mut all = list(server, filter)?;
    check_patterns(filter, &all, needs_all_named, diagnostics);
    let skipped: Vec<_> = all
        .iter()
        .filter(|table| filter.admits(table) && !filter.selects(table) && !table.table.starts_with("_rowtide"))
        .cloned()
        .collect();
    if !skipped.is_empty() {
        diagnostics.notes.push(
            Error::setup(format!("leaving out {}, which look like a tool's work tables", name_list(&skipped)))
                .fix("name them in --tables to sync them"),
        );
    }
    all.retain(|table| filter.selects(table));
    let to_copy: Vec<_> = all.iter().filter(|table| settings.copies_first && is_new(table)).collect();
    for tables in to_copy.chunk_by(|a, b| a.database == b.database) {
        // Opening thousands of tables takes seconds.
        if !server.may_read_all_of(&tables[0].database) {
            tables.iter().for_each(|table| _ = diagnostics.keep(server.check_readable(table)));
        }
    }
    let mut unfit = Vec::new();
    for (name, mut table) in catalog::describe(server, &all)? {
        for earlier in previous_schemas.get(&name).into_iter().chain(known.get(&name).map(|(earlier, _)| earlier)) {
            table.schema.remember_names(earlier, false);
        }
        // That a new key is a hidden column is only a guess here, and a sync finds out from the log.
        for part in table.schema.key.iter().filter(|_| !is_for_verify) {
            table.schema.columns[part.column].traits.former_names.clear();
        }
        match table.schema.validate() {
            Ok(()) => diagnostics.tables.push(table.schema),
            Err(error) if (is_for_verify || is_new(&name)) && !settings.is_tail => unfit.push((name, error)),
            Err(error) => diagnostics.notes.push(error),
        }
    }
    diagnostics.problems.extend(refusal_of(&unfit, filter));
    Ok(())
}

/// What does not stop a sync, but may surprise.
fn advise(server: &mut Server, settings: &Settings, diagnostics: &mut Diagnostics) -> Result<()> {
    let filter = &settings.filter;
    if let Some(home) = filter.home().filter(|home| filter.patterns().is_empty() && !server.may_read_all_of(home)) {
        let home = sql::name(home);
        diagnostics.notes.push(
            Error::setup(format!("the account may read only some tables of {home}, and cannot see any others"))
                .fix(format!("GRANT SELECT ON {home}.* TO {};", server.connection.account()))
                .fix("name the tables that you mean in --tables"),
        );
    }
    let views: Vec<_> = catalog::list_views(server, |database| filter.covers(database))?
        .into_iter()
        .filter(|view| filter.selects(view))
        .collect();
    if !views.is_empty() {
        diagnostics.notes.push(
            Error::setup(format!("views are not synced: {}", name_list(&views)))
                .fix("make them again in the target, or name them in --exclude to hear no more of this"),
        );
    }
    let selected: BTreeSet<_> = diagnostics.tables.iter().map(|table| table.name.clone()).collect();
    let cascades =
        if settings.ignore_cascades { Cascades::default() } else { Cascades::read(server, selected.iter().cloned())? };
    let pairs: Vec<_> = cascades
        .pairs()
        .iter()
        .filter(|(_, child)| selected.contains(child))
        .map(|(parent, child)| format!("from {parent} to {child}"))
        .collect();
    if !pairs.is_empty() {
        let outcome = if settings.gaps == GapPolicy::Snapshot {
            "rowtide reads the whole child anew, which is right but takes time"
        } else {
            "the child differs from its target"
        };
        diagnostics.notes.push(
            Error::setup(format!("foreign keys cascade {}. The log does not show that, so after a parent's delete or key change {outcome}", pairs.join(", ")))
                .fix("if that will not do, have the application delete the children first, and add --ignore-cascades"),
        );
    }
    let kept = server.variable("binlog_expire_logs_seconds")?.and_then(|seconds| seconds.parse::<u64>().ok());
    if let Some(seconds) = kept.filter(|seconds| (1..SHORT_RETENTION_SECONDS).contains(seconds)) {
        diagnostics.notes.push(
            Error::setup(format!(
                "{} keeps its binlog for only {:.1} hours; after a longer stop, every table needs a new copy",
                server.host,
                seconds as f64 / 3600.0
            ))
            .fix(server.setting("binlog_expire_logs_seconds = 604800")),
        );
    }
    Ok(())
}

fn refusal_of(unfit: &[(TableName, Error)], filter: &Filter) -> Option<Error> {
    unfit.first()?;
    let bare =
        |name: &TableName| if filter.home() == Some(&name.database) { name.table.clone() } else { name.to_string() };
    let exclude = filter
        .selection()
        .exclude
        .iter()
        .cloned()
        .chain(unfit.iter().map(|(name, _)| bare(name)))
        .collect::<Vec<_>>()
        .join(",");
    let is_plain = exclude.chars().all(|character| character.is_alphanumeric() || "_,.-".contains(character));
    let exclude = if is_plain { exclude } else { format!("'{}'", exclude.replace('\'', r"'\''")) };
    let joined =
        |part: fn(&Error) -> &str| unfit.iter().map(|(_, error)| part(error)).collect::<Vec<_>>().join("\n       ");
    Some(
        Error::setup(joined(|error| &error.cause))
            .fix(joined(|error| &error.fixes[0]))
            .fix(format!("leave {} out with --exclude {exclude}", if unfit.len() == 1 { "it" } else { "them" })),
    )
}

fn check_start(settings: &Settings, saved: Option<&SourceOffset>) -> Result<()> {
    match (&settings.start_at, saved) {
        (Some(start), Some(saved)) if saved.start_at != Some(start.to_string()) => Err(Error::setup(format!(
            "--start-at is for a first run, and this sync is at {}:{}",
            saved.position.file, saved.position.offset
        ))
        .fix("use --no-snapshot in its place, to go on from there")
        .fix("name a new folder with --state")),
        _ => Ok(()),
    }
}

/// Addresses and server ids can both mislead. A lock that is taken on one side and seen on the other cannot.
fn check_apart(server: &mut Server, settings: &Settings) -> Result<Option<Error>> {
    let Endpoint::MySql(target @ MySqlUrl { database: Some(database), .. }) = &settings.to else { return Ok(None) };
    let folded = if server.dialect.folds_names { database.to_lowercase() } else { database.clone() };
    if !settings.filter.covers(&folded) && settings.filter.home() != Some(&folded) {
        return Ok(None);
    }
    let (mut other, lock) = (stores::mysql::access::connect(target)?, format!("'rowtide-{:032x}'", fastrand::u128(..)));
    other.execute(format!("DO GET_LOCK({lock}, 0)"))?;
    if server.connection.first(format!("SELECT IS_USED_LOCK({lock})"))?.bytes(0).is_none() {
        return Ok(None);
    }
    Ok(Some(
        Error::setup(format!("the source and the target are the same database, {database} on {}", server.host))
            .fix("name another database in --to")
            .fix(format!("if --tables matches it by accident, add --exclude '{database}.*'")),
    ))
}
