//! Checks that the selected tables of a database can be synced.

use super::selection::{check_patterns, note_work_tables, refusal_of};
use crate::api::{Diagnostics, Filter, Purpose, SourceSetup};
use crate::util::text::abridged;
use rowtide_core::capture::Described;
use rowtide_core::{Error, Result, Schema, TableName};
use std::collections::BTreeMap;

/// What the checks ask of a database.
pub trait Catalog {
    /// All tables of the databases or schemas that the filter is about.
    fn list(&mut self, filter: &Filter, is_first_run: bool) -> Result<Vec<TableName>>;

    /// Adds a problem for each that could not be copied, unless `describe` tells that.
    fn check_readable(&mut self, _tables: &[&TableName], _diagnostics: &mut Diagnostics) {}

    /// Each table, with why the database cannot give its changes. A sync goes on without such a table.
    fn describe(&mut self, tables: &[TableName]) -> Result<Vec<(Described, Option<Error>)>>;

    /// Looks for rows that share the key, or lack it, which reads the whole table. True if it has found a NULL.
    fn find_unfit_key(&mut self, schema: &Schema) -> Result<Option<bool>>;
}

/// Adds the schemas of the selected tables to `diagnostics`, or why they cannot be synced.
pub fn examine(catalog: &mut impl Catalog, setup: SourceSetup<'_>, diagnostics: &mut Diagnostics) -> Result<()> {
    let strictness = Strictness { needs_all_named: setup.saved.offset.is_none(), is_for_verify: false };
    examine_with(catalog, setup, strictness, diagnostics)
}

/// The selected tables as they are now, for `verify`.
pub fn describe(catalog: &mut impl Catalog, setup: SourceSetup<'_>) -> Result<Vec<Schema>> {
    let needs_all_named = setup.saved.selection != *setup.options.filter.selection();
    let mut diagnostics = Diagnostics::default();
    examine_with(catalog, setup, Strictness { needs_all_named, is_for_verify: true }, &mut diagnostics)?;
    diagnostics.conclude()
}

/// Once a sync has run, its tables may be dropped or lose their keys, and it goes on with the others.
struct Strictness {
    /// Each table that is named without a wildcard must exist.
    needs_all_named: bool,
    /// Each table must be fit to sync, also one that the state knows.
    is_for_verify: bool,
}

fn examine_with(
    catalog: &mut impl Catalog,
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
    let mut all = catalog.list(filter, known.is_empty())?;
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
    catalog.check_readable(&to_snapshot, diagnostics);
    let described = catalog.describe(&all)?;
    let is_thorough = is_for_verify || options.purpose == Purpose::Check;
    let has_nothing_to_sync = saved.offset.is_none() && described.iter().all(|(_, refusal)| refusal.is_some());
    let mut unfit = Vec::new();
    let mut left_out = Vec::new();
    for (mut table, refusal) in described {
        let name = table.schema.name.clone();
        left_out.extend(table.left_out_indexes.iter().map(|index| format!("{index} of {name}")));
        let last = known.get(&name).and_then(|table| table.schema.as_ref());
        table.schema.choose_key(options.keys.of(&name));
        let is_named_anew = last.is_none_or(|last| last.traits.named_key != table.schema.traits.named_key);
        if (is_named_anew || is_thorough) && refusal.is_none() {
            check_named_key(catalog, &table.schema, diagnostics)?;
        }
        for earlier in previous.get(&name).copied().into_iter().chain(last) {
            table.schema.remember_names(earlier, false);
        }
        // That a new key is a hidden column is only a guess here, and a sync finds out from the log.
        for part in table.schema.key.iter().filter(|_| !is_for_verify) {
            table.schema.columns[part.column].traits.former_names.clear();
        }
        match (refusal.filter(|_| is_thorough || has_nothing_to_sync), table.schema.validate()) {
            (Some(error), _) => unfit.push((name, error)),
            (_, Ok(())) => diagnostics.tables.push(table.schema),
            (_, Err(error)) if (is_for_verify || is_new(&name)) && options.purpose != Purpose::Tail => {
                unfit.push((name, error))
            }
            (_, Err(error)) => diagnostics.notes.push(error),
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

fn check_named_key(catalog: &mut impl Catalog, schema: &Schema, diagnostics: &mut Diagnostics) -> Result<()> {
    if schema.traits.named_key.is_empty() || schema.validate().is_err() {
        return Ok(());
    }
    let what = |is_null| if is_null { "is NULL in a row" } else { "is not unique" };
    diagnostics.problems.extend(catalog.find_unfit_key(schema)?.map(|is_null| schema.named_key_error(what(is_null))));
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

/// Names those of the views that the filter selects.
pub fn note_views(mut views: Vec<TableName>, filter: &Filter) -> Option<Error> {
    views.retain(|view| filter.selects(view));
    (!views.is_empty()).then(|| {
        Error::setup(format!("views are not synced: {}", abridged(&views)))
            .fix("make them again in the target, or name them in --exclude to hear no more of this")
    })
}
