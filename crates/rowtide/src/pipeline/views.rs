//! Holds `--where`, `--embed` and `--merge` against the tables, before anything is changed.

use super::Pipeline;
use crate::api::{Diagnostics, Purpose, SavedState};
use crate::transform::Transforms;
use rowtide_core::view::{Binder, Querier};
use rowtide_core::{Error, Fault, Result, Schema, TableName};
use std::collections::{BTreeMap, HashMap};

/// Gives a schema its view. `tables` are all that may be embedded.
pub(super) fn bind(
    schema: &Schema,
    transforms: &Transforms,
    tables: &HashMap<&TableName, &Schema>,
    querier: &mut dyn Querier,
) -> Result<Schema> {
    let schema_of = |name: &TableName| tables.get(name).map(|schema| Schema::clone(schema));
    Binder { rules: transforms, querier, schema_of: &schema_of }.bind(schema)
}

/// Has the server parse each condition, and read no row.
fn try_conditions(bound: &Schema, querier: &mut dyn Querier) -> Result<()> {
    let paths = bound.embed_paths();
    for schema in paths.iter().filter_map(|path| Some(&*path.last()?.schema)).chain([bound]) {
        let Some(predicate) = schema.predicate() else { continue };
        let query = format!("SELECT 1 FROM {} WHERE {predicate} LIMIT 0", querier.dialect().table(schema));
        querier.select(query.as_bytes(), schema, 0).map_err(|error| match error.fault {
            Fault::Stop => error.context(format!("the source refuses the --where on {}", schema.name)).fix("mend it"),
            _ => error,
        })?;
    }
    Ok(())
}

/// Leaves only the tables that are sent among the diagnostics' tables, each with its view.
///
/// Once a sync has run with these rules, a table that they no longer fit is set aside, and does not stop the others.
pub(super) fn check_views(pipeline: &Pipeline, saved: &SavedState, diagnostics: &mut Diagnostics) -> Result<()> {
    let Pipeline { transforms, source_options, .. } = pipeline;
    let Some(database) = pipeline.source.database().filter(|_| transforms.rules().needs_database()) else {
        return Ok(());
    };
    let name = &saved.rules.source_name;
    if !name.is_empty() && !transforms.rules().merge.is_empty() && *name != transforms.rules().source_name {
        return Err(Error::setup(format!(
            "this sync's shards are named {name} in the target, and would be there twice"
        ))
        .fix(format!("add --source-name '{name}'"))
        .fix("delete their rows in the target, and run `rowtide forget`"));
    }
    let is_strict = saved.rules != *transforms.rules() || source_options.purpose == Purpose::Check;
    let mut reader = database.reader(saved)?;
    let described = std::mem::take(&mut diagnostics.tables);
    let tables = described.iter().map(|schema| (&schema.name, schema)).collect();
    for schema in described.iter().filter(|schema| source_options.filter.sends(&schema.name)) {
        let bound = bind(schema, transforms, &tables, &mut *reader);
        match bound.and_then(|bound| try_conditions(&bound, &mut *reader).map(|()| bound)) {
            Ok(bound) => diagnostics.tables.push(bound),
            Err(error) if is_strict => diagnostics.problems.push(error),
            Err(error) => diagnostics.notes.push(error),
        }
    }
    Ok(())
}

/// Puts each merged table in the place of its shards. Tables come with their names in the source.
pub(super) fn merge_shards(
    pipeline: &Pipeline,
    tables: Vec<(TableName, Schema)>,
    diagnostics: &mut Diagnostics,
) -> Vec<(TableName, Schema)> {
    let (shards, mut tables): (Vec<_>, Vec<_>) = tables.into_iter().partition(|(_, schema)| schema.source.is_some());
    // A target that cannot be reached is a finding of its own.
    let mut target = (!shards.is_empty()).then(|| pipeline.target.inspector(&pipeline.target_options).ok()?).flatten();
    let mut merged = BTreeMap::new();
    for (source, shard) in shards {
        let mut held =
            || Some(Schema::clone(&*target.as_mut()?.schema(&shard.name).ok()?.filter(|held| held.is_merged())?));
        let (_, table) = merged.entry(shard.name.clone()).or_insert_with(|| (source, held()));
        // A type that does not fit stops only its shard, and no message.
        let is_type_a_problem =
            pipeline.source_options.purpose == Purpose::Check && pipeline.target.capabilities().is_store;
        match shard.merged_into(table.as_ref()) {
            Ok(next) => *table = Some(next),
            Err(error)
                if is_type_a_problem || table.as_ref().is_some_and(|table| shard.check_key_against(table).is_err()) =>
            {
                diagnostics.problems.push(error.in_table(&shard.part_name()))
            }
            Err(_) => {}
        }
    }
    tables.extend(merged.into_values().filter_map(|(source, table)| Some((source, table?))));
    tables
}
