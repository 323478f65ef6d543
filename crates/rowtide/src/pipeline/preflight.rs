//! Looks at source and target before anything is changed, and gathers all that is wrong.

use super::{Pipeline, shards, views};
use crate::api::errors::same_name;
use crate::api::{Diagnostics, Purpose, SavedState};
use crate::transform::{TableTransform, Transforms};
use rowtide_core::{Error, Schema, Scope, TableName};
use std::collections::HashMap;

/// Runs every check that `rowtide check` and a starting sync have in common.
pub fn examine(pipeline: &Pipeline, saved: &SavedState) -> Diagnostics {
    let mut diagnostics = Diagnostics::default();
    let examined = pipeline.source.check(pipeline.source_setup(saved), &mut diagnostics);
    if diagnostics.keep(examined).is_some() && pipeline.source.capabilities().can_snapshot {
        check_rules(pipeline, saved, &mut diagnostics);
        let checked = views::check_views(pipeline, saved, &mut diagnostics);
        diagnostics.keep(checked);
    }
    diagnostics.notes.extend(standby_warning(pipeline));
    let tables = transform_all(pipeline, &mut diagnostics);
    let tables = shards::merge(pipeline, saved, tables, &mut diagnostics);
    for output in pipeline.outputs().skip(usize::from(diagnostics.is_target_the_source)) {
        let problems = output.check(&tables, &pipeline.target_options);
        diagnostics.problems.extend(problems.unwrap_or_else(|error| vec![error]));
    }
    // `check` says what a sync would only set aside, and a sync does not stop for what it has set aside before.
    if pipeline.source_options.purpose != Purpose::Check {
        diagnostics.problems.retain(|problem| !problem.table().is_some_and(|table| saved.set_aside.contains(table)));
    } else if diagnostics.problems.iter().all(|problem| problem.scope != Scope::All) {
        let schemas: Vec<_> = tables.into_iter().map(|(_, schema)| schema).collect();
        let refusals = pipeline.target.foresee_refusals(&schemas, &pipeline.target_options);
        diagnostics.problems.extend(refusals.unwrap_or_else(|error| vec![error]));
    }
    diagnostics
}

fn standby_warning(pipeline: &Pipeline) -> Option<Error> {
    let goes_by_order = pipeline.source_options.foreign_format || pipeline.target.capabilities().is_read_in_order;
    (goes_by_order && pipeline.state.as_ref().is_some_and(|location| location.allows_standby())).then(|| {
        Error::setup("a leader that is frozen in the middle of a write may finish it after its standby has gone on")
            .fix("have whatever reads these messages go by their version, not by their order")
    })
}

/// A misspelt rule would let through what it was meant to hide. Once a sync has run, its tables may be dropped.
fn check_rules(pipeline: &Pipeline, saved: &SavedState, diagnostics: &mut Diagnostics) {
    let Diagnostics { problems, notes, tables, .. } = diagnostics;
    let transforms = &pipeline.transforms;
    let has_refusals = !problems.is_empty();
    let has_new_rules = saved.rules != *transforms.rules();
    // The log that is still to be read has its rows in the schemas that the state remembers.
    let remembered = saved.tables().iter().filter_map(|table| table.schema.as_deref());
    let remembered = remembered.filter(|schema| pipeline.source_options.filter.selects(&schema.name));
    let schemas: Vec<_> = tables.iter().chain(remembered).collect();
    let uncovered = transforms.uncovered_since(&saved.rules, &schemas).join(", ");
    if !uncovered.is_empty() && !pipeline.uncover {
        problems.push(
            Error::setup(format!("this sync has hidden {uncovered} so far, and would now send that as it is"))
                .fix("give it its --mask-columns and --exclude-columns")
                .fix("if that is meant, run once with --uncover"),
        );
    }
    if has_new_rules && saved.offset.is_some() {
        let earlier = Transforms::without_key(saved.rules.clone()).unwrap_or_default();
        notes.extend(tables.iter().filter_map(|table| rename_note(&table.name, &earlier, transforms)));
    }
    // A table that has been refused is not among the schemas.
    for (rule, is_literal) in if has_refusals { Vec::new() } else { transforms.idle_rules(&schemas) } {
        let idle = Error::setup(format!("{rule} matches nothing among the selected tables"))
            .fix("mend it, or leave it out")
            .fix("see that its table is selected or embedded, and that the account may read it");
        if is_literal && has_new_rules { problems.push(idle) } else { notes.push(idle) }
    }
}

fn rename_note(table: &TableName, earlier: &Transforms, present: &Transforms) -> Option<Error> {
    let before = earlier.name_of(table);
    let now = present.name_of(table);
    (before.table != now.table).then(|| {
        Error::setup(format!("{table} now goes to {}, and {} stays as it is", now.table, before.table))
            .fix("drop that in the target, if it is no longer needed")
    })
}

/// Each table's name in the source, with its schema as the target would get it.
fn transform_all(
    Pipeline { transforms, source_options, .. }: &Pipeline,
    diagnostics: &mut Diagnostics,
) -> Vec<(TableName, Schema)> {
    let mut transformed = Vec::new();
    let mut sources = HashMap::new();
    for source in &diagnostics.tables {
        let sent = if source_options.makes_row_keys() { source.with_row_key() } else { source.clone() };
        match TableTransform::new(transforms, &sent).map(|transform| Schema::clone(&transform.schema)) {
            Ok(schema) if let Some(other) = sources.insert(schema.part_name(), &source.name) => {
                diagnostics.problems.push(same_name(other, &source.name, &schema.name.table));
            }
            Ok(schema) => transformed.push((source.name.clone(), schema)),
            Err(error) => diagnostics.problems.push(error),
        }
    }
    transformed
}
