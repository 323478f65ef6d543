//! Checks that the server and its tables can be synced.

use super::super::{MySqlUrl, access};
use super::hosts::connect;
use super::{MySqlPosition, list_tables, start_at};
use crate::api::{Diagnostics, Position, Purpose, SourceOptions, SourceSetup};
use crate::capture::selection::{check_patterns, note_work_tables, refusal_of};
use crate::util::text::{abridged, join, likely_word};
use rowtide_core::{Error, Fault, Result, Schema, TableName};
use rowtide_mysql::{Server, catalog, sql};
use std::any::Any;
use std::collections::BTreeMap;

/// A sync that is stopped for longer than the log is kept must copy everything again.
const SHORT_RETENTION_SECONDS: u64 = 3 * 24 * 3600;

/// The server's settings and the account's rights that would stop a sync.
pub(super) fn server_problems(url: &MySqlUrl, server: &mut Server, options: &SourceOptions) -> Result<Vec<Error>> {
    let databases = catalog::list_databases(server)?;
    let selected: Vec<_> = databases.iter().map(String::as_str).filter(|name| options.filter.covers(name)).collect();
    let mut problems = server.problems(&selected)?;
    if !problems.is_empty() || options.purpose == Purpose::Tail {
        return Ok(problems);
    }
    let host = server.host.clone();
    if let Some(option) = server.ddl_filter()?.filter(|_| !url.accepts_filter) {
        problems.push(
            Error::setup(format!(
                "{host} has {option}, so its log lacks a TRUNCATE or an ALTER that is run from another database"
            ))
            .fix(format!("remove {option} from the server's configuration"))
            .fix("if all DDL is run with its table's database in use, add ?binlog-filter=accept to --from"),
        );
    }
    for (name, whole) in [("binlog_row_image", "FULL"), ("binlog_row_value_options", "")] {
        // MariaDB has FULL_NODUP too.
        let is_partial = |value: &String| !value.is_empty() && !value.starts_with("FULL");
        if let Some(value) = server.variable(name)?.filter(|value| options.needs_whole_images() && is_partial(value)) {
            problems.push(
                Error::setup(format!("{host} has {name}={value}, and this format needs whole rows"))
                    .fix(server.setting(&format!("{name} = '{whole}'")))
                    .fix("use rowtide's own format"),
            );
        }
    }
    Ok(problems)
}

/// Adds all findings about the server and the selected tables to `diagnostics`.
pub(super) fn examine(url: &MySqlUrl, setup: SourceSetup<'_>, diagnostics: &mut Diagnostics) -> Result<()> {
    let options = setup.options;
    let saved = setup.saved.position::<MySqlPosition>()?;
    let mut server = connect(url, saved.as_ref())?;
    diagnostics.problems.extend(server_problems(url, &mut server, options)?);
    if diagnostics.problems.iter().all(|problem| problem.code.is_none()) {
        diagnostics.keep(server.check_dump_grant());
    }
    diagnostics.keep(check_start(options, saved.as_ref()));
    // A target that cannot be reached is a finding of its own.
    let sameness = check_apart(&mut server, setup).unwrap_or_default();
    diagnostics.is_target_the_source = sameness.is_some();
    diagnostics.problems.extend(sameness);
    let strictness = Strictness { needs_all_named: saved.is_none(), is_for_verify: false };
    examine_tables(&mut server, setup, strictness, diagnostics)?;
    match options.purpose {
        Purpose::Check => advise(&mut server, options, diagnostics),
        Purpose::Sync if saved.is_none() => advise(&mut server, options, diagnostics),
        Purpose::Sync | Purpose::Tail => Ok(()),
    }
}

/// The selected tables as they are now, for `verify`.
pub(super) fn describe(url: &MySqlUrl, setup: SourceSetup<'_>) -> Result<(Server, Vec<Schema>)> {
    // Behind a queue or a file, the state may be a consumer's.
    let saved = setup.saved.position::<MySqlPosition>().unwrap_or_default();
    let mut server = connect(url, saved.as_ref()).map_err(|error| error.into_fault(Fault::Setup))?;
    let needs_all_named = setup.saved.selection != *setup.options.filter.selection();
    let mut diagnostics = Diagnostics::default();
    examine_tables(&mut server, setup, Strictness { needs_all_named, is_for_verify: true }, &mut diagnostics)?;
    Ok((server, diagnostics.conclude()?))
}

/// Once a sync has run, its tables may be dropped or lose their keys, and it goes on with the others.
struct Strictness {
    /// Each table that is named without a wildcard must exist.
    needs_all_named: bool,
    /// Each table must be fit to sync, also one that the state knows.
    is_for_verify: bool,
}

/// Adds the schemas of the selected tables to `diagnostics`, or why they cannot be synced.
fn examine_tables(
    server: &mut Server,
    SourceSetup { options, saved, target }: SourceSetup<'_>,
    Strictness { needs_all_named, is_for_verify }: Strictness,
    diagnostics: &mut Diagnostics,
) -> Result<()> {
    let filter = &options.filter;
    let known = saved.tables().iter().filter(|table| table.schema.is_some());
    let known: BTreeMap<_, _> = known.map(|table| (&table.name, table)).collect();
    let previous = saved.progress().into_iter().flat_map(|progress| &progress.previous_schemas);
    let previous: BTreeMap<_, _> = previous.map(|(name, schema)| (name, schema)).collect();
    let is_new = |table: &TableName| !known.get(table).is_some_and(|table| table.readable);
    if let Some(database) = filter.default_database().filter(|_| known.is_empty()) {
        check_database(server, database)?;
    }
    let mut all = list_tables(server, filter)?;
    check_patterns(filter, &all, needs_all_named, diagnostics);
    note_work_tables(filter, &all, diagnostics);
    all.retain(|table| filter.selects(table));
    for pattern in options.keys.idle(&all) {
        let idle =
            Error::setup(format!("--key: there is no selected table {}", pattern.text)).fix("mend it, or leave it out");
        if needs_all_named && pattern.is_literal() {
            diagnostics.problems.push(idle)
        } else {
            diagnostics.notes.push(idle)
        }
    }
    let to_snapshot: Vec<_> = all.iter().filter(|table| options.initial_snapshot && is_new(table)).collect();
    for tables in to_snapshot.chunk_by(|a, b| a.database == b.database) {
        // Opening thousands of tables takes seconds.
        if !server.may_read_all_of(&tables[0].database) {
            tables.iter().for_each(|table| _ = diagnostics.keep(server.check_readable(table)));
        }
    }
    let mut unfit = Vec::new();
    let mut left_out = Vec::new();
    for (name, mut table) in catalog::describe(server, &all)? {
        left_out.extend(table.left_out_indexes.iter().map(|index| format!("{index} of {name}")));
        let last = known.get(&name).and_then(|table| table.schema.as_ref());
        table.schema.choose_key(options.keys.of(&name));
        let is_named_anew = last.is_none_or(|last| last.traits.named_key != table.schema.traits.named_key);
        if is_named_anew || is_for_verify || options.purpose == Purpose::Check {
            check_named_key(server, &table.schema, diagnostics)?;
        }
        for earlier in previous.get(&name).copied().into_iter().chain(last) {
            table.schema.remember_names(earlier, false);
        }
        // That a new key is a hidden column is only a guess here, and a sync finds out from the log.
        for part in table.schema.key.iter().filter(|_| !is_for_verify) {
            table.schema.columns[part.column].traits.former_names.clear();
        }
        match table.schema.validate() {
            Ok(()) => diagnostics.tables.push(table.schema),
            Err(error) if (is_for_verify || is_new(&name)) && options.purpose != Purpose::Tail => {
                unfit.push((name, error))
            }
            Err(error) => diagnostics.notes.push(error),
        }
    }
    if !left_out.is_empty()
        && !is_for_verify
        && target.capabilities().is_store
        && (known.is_empty() || options.purpose == Purpose::Check)
    {
        diagnostics.notes.push(
            Error::setup(format!("these indexes are not made in the target: {}", abridged(left_out)))
                .fix("add those that your queries need there"),
        );
    }
    diagnostics.problems.extend(refusal_of(&unfit, filter));
    Ok(())
}

/// Has the server look for rows that share the key which the user has named, or lack it. That reads the whole table.
fn check_named_key(server: &mut Server, schema: &Schema, diagnostics: &mut Diagnostics) -> Result<()> {
    if schema.traits.named_key.is_empty() || schema.validate().is_err() {
        return Ok(());
    }
    let names = || schema.key_columns().map(|column| sql::name(&column.name));
    let nulls = join(names().map(|name| format!("{name} IS NULL")), " OR ");
    let table = sql::table(&schema.name);
    let query = format!(
        "SELECT MAX({nulls}) AS _null FROM {table} GROUP BY {} HAVING _null OR COUNT(*) > 1 LIMIT 1",
        sql::list(names())
    );
    let found = server.connection.first(query)?.number::<u8>(0);
    let what = |is_null| if is_null == 1 { "is NULL in a row" } else { "is not unique" };
    diagnostics.problems.extend(found.map(|is_null| schema.named_key_error(what(is_null))));
    if !schema.indexes.iter().any(|index| index.parts.starts_with(&schema.key)) {
        diagnostics.notes.push(
            Error::setup(format!(
                "no index of {} begins with its --key, so each chunk of a copy reads all of it",
                schema.name
            ))
            .fix("if it is large, add such an index, or leave that --key out"),
        );
    }
    Ok(())
}

fn check_database(server: &mut Server, name: &str) -> Result<()> {
    let databases = catalog::list_databases(server)?;
    if databases.iter().any(|database| database == name) {
        return Ok(());
    }
    let mut error = Error::setup(format!("{} has no database {name} that this account may see", server.host));
    let likely = likely_word(name, databases.iter().map(String::as_str));
    error.fixes.extend(likely.map(|likely| format!("did you mean {likely}?")));
    Err(error.fix(format!("GRANT SELECT ON {}.* TO {};", sql::name(name), server.connection.account())))
}

/// What does not stop a sync, but may surprise.
fn advise(server: &mut Server, options: &SourceOptions, diagnostics: &mut Diagnostics) -> Result<()> {
    let filter = &options.filter;
    if let Some(database) =
        filter.default_database().filter(|database| filter.patterns().is_empty() && !server.may_read_all_of(database))
    {
        let database = sql::name(database);
        diagnostics.notes.push(
            Error::setup(format!("the account may read only some tables of {database}, and cannot see any others"))
                .fix(format!("GRANT SELECT ON {database}.* TO {};", server.connection.account()))
                .fix("name the tables that you mean in --tables"),
        );
    }
    let views: Vec<_> = catalog::list_views(server, |database| filter.covers(database))?
        .into_iter()
        .filter(|view| filter.selects(view))
        .collect();
    if !views.is_empty() {
        diagnostics.notes.push(
            Error::setup(format!("views are not synced: {}", abridged(&views)))
                .fix("make them again in the target, or name them in --exclude to hear no more of this"),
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

/// Refuses a `--start-at` other than the one with which the state began.
fn check_start(options: &SourceOptions, saved: Option<&MySqlPosition>) -> Result<()> {
    match start_at(options)?.zip(saved) {
        Some((start, saved)) if saved.start_at != Some(start.to_string()) => {
            let position = saved.describe().unwrap_or_default();
            Err(Error::setup(format!("--start-at is for a first run, and this sync is at {position}"))
                .fix("use --no-snapshot in its place, to go on from there")
                .fix("name a new folder with --state"))
        }
        _ => Ok(()),
    }
}

/// An error if the target is a database that is being read. Addresses and server ids can both mislead, so this takes a
/// lock on one side and looks for it on the other.
fn check_apart(server: &mut Server, SourceSetup { options, target, .. }: SourceSetup<'_>) -> Result<Option<Error>> {
    let Some(target @ MySqlUrl { database: Some(database), .. }) = (target as &dyn Any).downcast_ref() else {
        return Ok(None);
    };
    let folded = if server.dialect.folds_names { database.to_lowercase() } else { database.clone() };
    if !options.filter.covers(&folded) && options.filter.default_database() != Some(&folded) {
        return Ok(None);
    }
    let mut other = access::connect(target)?;
    let lock = format!("'rowtide-{:032x}'", fastrand::u128(..));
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
