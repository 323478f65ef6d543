//! Holds the shards of each merged table against each other and against the target, before anything is changed.

use super::Pipeline;
use crate::api::{Diagnostics, Inspector, Purpose, SavedState};
use rowtide_core::{Error, Result, Schema, TableName};
use std::collections::{BTreeMap, BTreeSet};

/// A table's name in the source, with its schema after the transforms.
type Named = (TableName, Schema);

/// Puts each merged table in the place of its shards.
pub(super) fn merge(
    pipeline: &Pipeline,
    saved: &SavedState,
    tables: Vec<Named>,
    diagnostics: &mut Diagnostics,
) -> Vec<Named> {
    let (shards, mut tables): (Vec<_>, Vec<_>) = tables.into_iter().partition(|(_, schema)| schema.source.is_some());
    if shards.is_empty() {
        return tables;
    }
    diagnostics.keep(check_name_is_kept(pipeline, saved));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    shards.into_iter().for_each(|shard| groups.entry(shard.1.name.clone()).or_default().push(shard));
    // A target that cannot be reached is a finding of its own.
    let mut target = pipeline.target.inspector(&pipeline.target_options).ok().flatten();
    // A type that does not fit stops only its shard, and no message.
    let is_type_a_problem = pipeline.source_options.purpose == Purpose::Check && target.is_some();
    for (name, shards) in groups {
        let mut merged = target.as_deref_mut().and_then(|target| held(target, &name));
        if let Some((target, held)) = target.as_deref_mut().zip(merged.as_ref()) {
            diagnostics.keep(check_names_are_free(pipeline, saved, target, held, &shards));
        }
        for (_, shard) in &shards {
            let has_other_key = merged.as_ref().is_some_and(|merged| shard.check_key_against(merged).is_err());
            match shard.merged_into(merged.as_ref()).map_err(|error| error.in_table(&shard.part_name())) {
                Ok(next) => merged = Some(next),
                Err(error) if is_type_a_problem || (has_other_key && pipeline.is_strict(saved)) => {
                    diagnostics.problems.push(error)
                }
                Err(error) if target.is_none() => diagnostics.notes.push(error),
                Err(_) => {}
            }
        }
        tables.extend(merged.map(|merged| (shards[0].0.clone(), merged)));
    }
    tables
}

/// The merged table of this name, if the target has it. Its record may outlast it.
fn held(target: &mut dyn Inspector, name: &TableName) -> Option<Schema> {
    let schema = target.schema(name).ok()?.filter(|schema| schema.is_merged())?;
    target.stored_tables().ok()?.contains_key(&target.stored_name(&schema).ok()?).then(|| Schema::clone(&schema))
}

fn check_name_is_kept(pipeline: &Pipeline, saved: &SavedState) -> Result<()> {
    let name = &saved.rules.source_name;
    if name.is_empty() || *name == pipeline.transforms.rules().source_name {
        return Ok(());
    }
    Err(Error::setup(format!("this sync's shards are named {name} in the target, and would be there twice"))
        .fix(format!("add --source-name '{name}'"))
        .fix("delete their rows in the target, and run `rowtide forget`"))
}

/// The snapshot of a shard removes all other rows under its name. Those must not be another server's.
fn check_names_are_free(
    pipeline: &Pipeline,
    saved: &SavedState,
    target: &mut dyn Inspector,
    merged: &Schema,
    shards: &[Named],
) -> Result<()> {
    let identity = pipeline.source.identity();
    if target.writers()?.iter().any(|writer| writer.source_time.source == identity) {
        return Ok(());
    }
    let known = BTreeSet::from_iter(saved.tables().iter().map(|table| &table.name));
    for (_, Schema { source, .. }) in shards.iter().filter(|(name, _)| !known.contains(name)) {
        if !target.keys(&Schema { source: source.clone(), ..merged.clone() }, None)?.keys.is_empty() {
            let source = source.as_deref().unwrap_or_default();
            return Err(Error::setup(format!(
                "the target's {} has rows of {source} from another server",
                merged.name.table
            ))
            .fix("give each server a --source-name of its own")
            .fix("if that was this database at another address, delete its rows in the target"));
        }
    }
    Ok(())
}
