//! Chooses the server, and checks that it and its tables can be synced.

use super::Bookmark;
use crate::settings::{Endpoint, Filter, MySqlUrl, Pattern, Settings, likely_word, name_list};
use crate::stores;
use rowtide_core::{Error, Fault, Result, TableName};
use rowtide_mysql::binlog::Position;
use rowtide_mysql::{Server, catalog, sql};
use std::collections::BTreeSet;

/// Of several hosts: the one that we followed, or else one that has all that we read, a writable one first.
pub(super) fn connect(url: &MySqlUrl, position: Option<&Position>) -> Result<Server> {
    let (mut best, mut failure) = (None, None);
    for host in &url.hosts {
        let ranked = Server::connect(host, &url.login).and_then(|mut server| {
            let same = position.is_none_or(|position| position.server == server.identity);
            let has_all = same
                || server.executed_gtids()?.contains(&position.map(|saved| saved.gtids.clone()).unwrap_or_default());
            Ok(((same, has_all, server.variable("read_only")?.is_some_and(|on| on == "0" || on == "OFF")), server))
        });
        match ranked {
            Ok(((true, ..), server)) => return Ok(server),
            Ok((rank, server)) if best.as_ref().is_none_or(|(best, _)| rank > *best) => best = Some((rank, server)),
            Ok(_) => {}
            Err(error) if error.fault == Fault::Retry => failure = failure.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    best.map(|(_, server)| server).ok_or_else(|| failure.unwrap_or_else(|| Error::setup("the URL names no host")))
}

/// Returns the selected tables. A run that is `established` goes on whatever has become of single tables.
pub(super) fn check(
    server: &mut Server,
    settings: &Settings,
    saved: Option<&Bookmark>,
    established: bool,
) -> Result<Vec<TableName>> {
    let filter = &settings.filter;
    let databases = catalog::list_databases(server)?;
    server.check_fitness(
        &databases.iter().map(String::as_str).filter(|database| filter.covers(database)).collect::<Vec<_>>(),
    )?;
    let all = list(server, filter)?;
    let tables: Vec<_> = all.iter().filter(|table| filter.selects(table)).cloned().collect();
    if established {
        return Ok(tables);
    }
    check_start(settings, saved)?;
    check_apart(server, settings)?;
    let known: BTreeSet<_> = saved
        .iter()
        .flat_map(|saved| &saved.capture.tables)
        .filter(|table| table.readable)
        .map(|table| &table.name)
        .collect();
    if let Some(home) =
        filter.home().filter(|home| known.is_empty() && !databases.iter().any(|database| database == home))
    {
        let error = Error::setup(format!("{} has no database {home} that this account may see", server.host));
        let error = likely_word(home, databases.iter().map(String::as_str))
            .iter()
            .fold(error, |error, likely| error.fix(format!("did you mean {likely}?")));
        return Err(error.fix(format!("GRANT SELECT ON {}.* TO {};", sql::name(home), sql::string(server.user()))));
    }
    check_patterns(filter, &all, saved.is_none())?;
    let skipped: Vec<_> = all.iter().filter(|table| filter.admits(table) && !filter.selects(table)).cloned().collect();
    if !skipped.is_empty() {
        log::info!(
            "leaving out {}, which look like a tool's work tables; name them in --tables to sync them",
            name_list(&skipped)
        );
    }
    let new: Vec<_> = tables.iter().filter(|table| !known.contains(table)).cloned().collect();
    if settings.copies_first {
        new.iter().try_for_each(|table| server.check_readable(table))?;
    }
    check_schemas(server, &new, filter)?;
    Ok(tables)
}

pub(super) fn list(server: &mut Server, filter: &Filter) -> Result<Vec<TableName>> {
    catalog::list_tables(server, |database| filter.covers(database) || filter.home() == Some(database))
}

/// The selected tables that the patterns of `resync` stand for.
pub fn resolve(url: &MySqlUrl, filter: &Filter, patterns: &[String]) -> Result<Vec<TableName>> {
    let mut selected = list(&mut connect(url, None)?, filter)?;
    selected.retain(|table| filter.selects(table));
    let patterns: Vec<_> = patterns.iter().map(|text| Pattern::new(text.trim())).collect();
    if let Some(idle) = patterns.iter().find(|pattern| !selected.iter().any(|table| pattern.matches(table, None))) {
        return Err(no_such_table(idle, &selected, "the sync has").fix("add it to --tables, and the sync copies it"));
    }
    selected.retain(|table| patterns.iter().any(|pattern| pattern.matches(table, None)));
    Ok(selected)
}

fn no_such_table(pattern: &Pattern, tables: &[TableName], place: &str) -> Error {
    let error = Error::setup(format!("{place} no table {}", pattern.text));
    let typed = pattern.text.rsplit('.').next().unwrap_or_default();
    likely_word(typed, tables.iter().map(|table| table.table.as_str()))
        .iter()
        .fold(error, |error, likely| error.fix(format!("did you mean {likely}?")))
}

/// A misspelt name would sync too little, or too much, in silence. Once a sync has run, its tables may be dropped.
fn check_patterns(filter: &Filter, tables: &[TableName], is_first_run: bool) -> Result<()> {
    let is_idle = |pattern: &&Pattern, home: Option<&str>| !tables.iter().any(|table| pattern.matches(table, home));
    for pattern in filter.patterns().iter().filter(|pattern| is_idle(pattern, filter.home())) {
        let error = no_such_table(pattern, tables, "the source shows this account");
        if is_first_run && pattern.is_literal() {
            return Err(error.fix("mend --tables, or grant SELECT on the table. Views are not synced"));
        }
        log::warn!("{error}");
    }
    for pattern in filter.exclusions().iter().filter(|pattern| is_idle(pattern, None)) {
        let in_other_case = Pattern::new(&pattern.text.to_lowercase());
        let lowered = |table: &&TableName| TableName::new(table.database.to_lowercase(), table.table.to_lowercase());
        if let Some(table) =
            tables.iter().find(|table| filter.selects(table) && in_other_case.matches(&lowered(table), None))
        {
            return Err(Error::setup(format!("--exclude {} does not match {table}: letter case counts", pattern.text))
                .fix(format!("write it as {}", table.table)));
        }
    }
    Ok(())
}

fn check_schemas(server: &mut Server, tables: &[TableName], filter: &Filter) -> Result<()> {
    let described = catalog::describe(server, tables)?;
    let unfit: Vec<_> =
        described.iter().filter_map(|(name, table)| Some((name, table.schema.validate().err()?))).collect();
    if unfit.is_empty() {
        return Ok(());
    }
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
    Err(Error::setup(joined(|error| &error.cause))
        .fix(joined(|error| &error.fixes[0]))
        .fix(format!("leave {} out with --exclude {exclude}", if unfit.len() == 1 { "it" } else { "them" })))
}

fn check_start(settings: &Settings, saved: Option<&Bookmark>) -> Result<()> {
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
fn check_apart(server: &mut Server, settings: &Settings) -> Result<()> {
    let Endpoint::MySql(target @ MySqlUrl { database: Some(database), .. }) = &settings.to else { return Ok(()) };
    let folded = if server.dialect.folds_names { database.to_lowercase() } else { database.clone() };
    if !settings.filter.covers(&folded) && settings.filter.home() != Some(&folded) {
        return Ok(());
    }
    let (mut other, lock) = (stores::mysql::connect(target)?, format!("'rowtide-{:032x}'", fastrand::u128(..)));
    other.execute(format!("DO GET_LOCK({lock}, 0)"))?;
    if server.connection.first(format!("SELECT IS_USED_LOCK({lock})"))?.bytes(0).is_none() {
        return Ok(());
    }
    Err(Error::setup(format!("the source and the target are the same database, {database} on {}", server.host))
        .fix("name another database in --to")
        .fix(format!("if --tables matches it by accident, add --exclude '{database}.*'")))
}
