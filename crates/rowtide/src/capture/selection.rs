//! Holds the user's patterns against a database's tables, for the checks of any source that can list them.

use crate::api::{Diagnostics, Filter, Pattern};
use crate::util::text::{abridged, likely_word};
use rowtide_core::{Error, Result, TableName};

/// Those of the selected tables that the patterns of `resync` stand for. Fails if one stands for none.
pub fn resolve(mut selected: Vec<TableName>, patterns: &[String]) -> Result<Vec<TableName>> {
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

/// Reports patterns that match none of the `tables`, since a misspelt one would sync too little or too much.
///
/// Unless it `needs_all`, a missing table is only a note: once a sync has run, its tables may be dropped.
pub fn check_patterns(filter: &Filter, tables: &[TableName], needs_all: bool, diagnostics: &mut Diagnostics) {
    let is_idle = |pattern: &&Pattern, home: Option<&str>| !tables.iter().any(|table| pattern.matches(table, home));
    for pattern in filter.patterns().iter().filter(|pattern| is_idle(pattern, filter.default_database())) {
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

/// Names the tables that the patterns match, but that are left out for looking like a tool's work tables.
pub fn note_work_tables(filter: &Filter, tables: &[TableName], diagnostics: &mut Diagnostics) {
    let is_skipped =
        |table: &&TableName| filter.admits(table) && !filter.selects(table) && !table.table.starts_with("_rowtide");
    let skipped = abridged(tables.iter().filter(is_skipped));
    if !skipped.is_empty() {
        diagnostics.notes.push(
            Error::setup(format!("leaving out {skipped}, which look like a tool's work tables"))
                .fix("name them in --tables to sync them"),
        );
    }
}

/// One error for all the tables that cannot be synced, with the `--exclude` that would leave them out.
pub fn refusal_of(unfit: &[(TableName, Error)], filter: &Filter) -> Option<Error> {
    unfit.first()?;
    let bare = |name: &TableName| {
        if filter.default_database() == Some(&name.database) { name.table.clone() } else { name.to_string() }
    };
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Selection;
    use crate::util::text::join;

    fn tables() -> Vec<TableName> {
        ["orders", "order_lines", "Users"].map(|table| TableName::new("shop", table)).into()
    }

    fn problems_and_notes(include: &str, exclude: &str, needs_all: bool) -> (String, usize) {
        let selection = Selection { tables: vec![include.into()], exclude: vec![exclude.into()] };
        let mut found = Diagnostics::default();
        check_patterns(&Filter::new(selection, Some("shop".into())), &tables(), needs_all, &mut found);
        (join(found.problems.iter().map(|problem| &problem.fixes[0]), "; "), found.notes.len())
    }

    #[test]
    fn a_misspelt_table_stops_only_a_first_run() {
        assert_eq!(problems_and_notes("ordres", "", true), ("did you mean orders?".into(), 0));
        assert_eq!(problems_and_notes("ordres", "", false), (String::new(), 1));
        assert_eq!(problems_and_notes("log_*", "", true), (String::new(), 1));
    }

    #[test]
    fn an_exclusion_in_the_wrong_letter_case_always_stops() {
        assert_eq!(problems_and_notes("*", "users", false).0, "write it as Users");
    }

    #[test]
    fn each_pattern_of_a_resync_must_match() {
        assert_eq!(resolve(tables(), &[" order* ".into()]).unwrap(), tables()[..2]);
        let error = resolve(tables(), &["orders".into(), "items".into()]).unwrap_err();
        assert_eq!(error.cause, "the sync has no table items");
    }
}
