//! Holds `--where` and `--embed` against the tables, before anything is changed.

use super::Pipeline;
use crate::api::{Diagnostics, SavedState};
use crate::transform::Transforms;
use rowtide_core::view::{Binder, Condition, Querier};
use rowtide_core::{Result, Schema, TableName};
use std::collections::HashMap;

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
        querier.select(query.as_bytes(), schema, 0).map_err(|error| Condition::refusal(error, schema))?;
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
    let is_strict = pipeline.is_strict(saved);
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
