//! Checks that the server and its tables can be synced.

use super::super::{MySqlUrl, access};
use super::hosts::connect;
use super::{MySqlPosition, list_tables, start_at};
use crate::api::{Diagnostics, Filter, Position, Purpose, SourceOptions, SourceSetup};
use crate::capture::tables::{self, Catalog};
use crate::transform::{TableTransform, Transforms};
use crate::util::text::{join, likely_word};
use rowtide_core::capture::Described;
use rowtide_core::{Error, Fault, Result, Schema, TableName};
use rowtide_mysql::{Server, catalog, sql};
use std::any::Any;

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
    let (who, instead) = match options.foreign_format {
        true => ("this format", "use rowtide's own format"),
        false => ("--whole-transactions", "leave that flag out"),
    };
    for (name, whole) in [("binlog_row_image", "FULL"), ("binlog_row_value_options", "")] {
        // MariaDB has FULL_NODUP too.
        let is_partial = |value: &String| !value.is_empty() && !value.starts_with("FULL");
        if let Some(value) = server.variable(name)?.filter(|value| options.needs_whole_images() && is_partial(value)) {
            problems.push(
                Error::setup(format!("{host} has {name}={value}, and {who} needs whole rows"))
                    .fix(server.setting(&format!("{name} = '{whole}'")))
                    .fix(instead),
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
    let examined = tables::examine(&mut server, setup, diagnostics);
    // A target that cannot be reached is a finding of its own.
    let sameness = check_apart(&mut server, setup, &diagnostics.tables).unwrap_or_default();
    diagnostics.is_target_the_source = sameness.is_some();
    diagnostics.problems.extend(sameness);
    examined?;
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
    tables::describe(&mut server, setup).map(|schemas| (server, schemas))
}

impl Catalog for Server {
    fn list(&mut self, filter: &Filter, is_first_run: bool) -> Result<Vec<TableName>> {
        if let Some(database) = filter.default_database().filter(|_| is_first_run) {
            check_database(self, database)?;
        }
        list_tables(self, filter)
    }

    fn check_readable(&mut self, tables: &[&TableName], diagnostics: &mut Diagnostics) {
        for tables in tables.chunk_by(|a, b| a.database == b.database) {
            // Opening thousands of tables takes seconds.
            if !self.may_read_all_of(&tables[0].database) {
                tables.iter().for_each(|table| _ = diagnostics.keep(Server::check_readable(self, table)));
            }
        }
    }

    fn describe(&mut self, tables: &[TableName]) -> Result<Vec<(Described, Option<Error>)>> {
        Ok(catalog::describe(self, tables)?.into_values().map(|table| (table, None)).collect())
    }

    fn find_unfit_key(&mut self, schema: &Schema) -> Result<Option<bool>> {
        let names = || schema.key_columns().map(|column| sql::name(&column.name));
        let nulls = join(names().map(|name| format!("{name} IS NULL")), " OR ");
        let table = sql::table(&schema.name);
        let query = format!(
            "SELECT MAX({nulls}) AS _null FROM {table} GROUP BY {} HAVING _null OR COUNT(*) > 1 LIMIT 1",
            sql::list(names())
        );
        Ok(self.connection.first(query)?.number::<u8>(0).map(|is_null| is_null == 1))
    }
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
    let views = catalog::list_views(server, |database| filter.covers(database))?;
    diagnostics.notes.extend(tables::note_views(views, filter));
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
fn check_apart(
    server: &mut Server,
    SourceSetup { options, target, .. }: SourceSetup<'_>,
    tables: &[Schema],
) -> Result<Option<Error>> {
    let Some(target @ MySqlUrl { database: Some(database), .. }) = (target as &dyn Any).downcast_ref() else {
        return Ok(None);
    };
    let is_read = |database: &String| {
        let folded = if server.dialect.folds_names { database.to_lowercase() } else { database.clone() };
        options.filter.covers(&folded) || options.filter.default_database() == Some(&folded)
    };
    let transforms = Transforms::without_key(options.rules.clone())?;
    let named = tables.iter().filter(|table| transforms.is_qualified(&table.name));
    let named = named.filter_map(|table| TableTransform::new(&transforms, table).ok()?.schema.qualified_name());
    let Some(shared) = [database.clone()].into_iter().chain(named.map(|name| name.database)).find(is_read) else {
        return Ok(None);
    };
    let mut other = access::connect(target)?;
    let lock = format!("'rowtide-{:032x}'", fastrand::u128(..));
    other.execute(format!("DO GET_LOCK({lock}, 0)"))?;
    if server.connection.first(format!("SELECT IS_USED_LOCK({lock})"))?.bytes(0).is_none() {
        return Ok(None);
    }
    Ok(Some(
        Error::setup(format!("the source and the target are the same database, {shared} on {}", server.host))
            .fix(if shared == *database {
                "name another database in --to"
            } else {
                "give --rename-table another database, such as 'copy_{database}.{table}'"
            })
            .fix(format!("if a pattern matches it by accident, add --exclude '{shared}.*'")),
    ))
}
