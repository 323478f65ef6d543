//! Holds the user's patterns against the source's tables.

use super::hosts::connect;
use crate::preflight::Diagnostics;
use crate::settings::{Filter, MySqlUrl, Pattern, likely_word};
use rowtide_core::{Error, Result, TableName};
use rowtide_mysql::{Server, catalog};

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

/// A misspelt name would sync too little, or too much, in silence.
pub(super) fn check_patterns(filter: &Filter, tables: &[TableName], needs_all: bool, diagnostics: &mut Diagnostics) {
    let is_idle = |pattern: &&Pattern, home: Option<&str>| !tables.iter().any(|table| pattern.matches(table, home));
    for pattern in filter.patterns().iter().filter(|pattern| is_idle(pattern, filter.home())) {
        let error = no_such_table(pattern, tables, "the source shows this account");
        let list = if needs_all && pattern.is_literal() { &mut diagnostics.problems } else { &mut diagnostics.notes };
        list.push(error.fix("mend --tables, or grant SELECT on the table. Views are not synced"));
    }
    for pattern in filter.exclusions().iter().filter(|pattern| is_idle(pattern, None)) {
        let typo = no_such_table(pattern, tables, "--exclude: there is");
        diagnostics.notes.extend(Some(typo).filter(|typo| needs_all && !typo.fixes.is_empty()));
        let in_other_case = Pattern::new(&pattern.text.to_lowercase());
        let lowered = |table: &&TableName| TableName::new(table.database.to_lowercase(), table.table.to_lowercase());
        if let Some(table) =
            tables.iter().find(|table| filter.selects(table) && in_other_case.matches(&lowered(table), None))
        {
            diagnostics.problems.push(
                Error::setup(format!("--exclude {} does not match {table}: letter case counts", pattern.text))
                    .fix(format!("write it as {}", table.table)),
            );
        }
    }
}
