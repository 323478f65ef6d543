//! Finds what would keep tables out of a store, before anything is written.

use super::names::{collision, not_ours};
use crate::api::Inspector;
use rowtide_core::{Error, Fault, Result, Schema, TableName};
use std::collections::{HashMap, HashSet};

/// Each table comes with its name in the source, and its schema after the transforms.
pub(super) fn problems(store: &mut dyn Inspector, tables: &[(TableName, Schema)], adopts: bool) -> Result<Vec<Error>> {
    let mut problems = store.obstacles()?;
    let taken = match store.stored_tables() {
        Err(error) if error.fault == Fault::Setup && !problems.is_empty() => return Ok(problems),
        taken => taken?,
    };
    let mut wanted = HashMap::<String, &TableName>::new();
    let strangers = taken.iter().filter(|(_, owner)| owner.is_none()).map(|(name, _)| (name.to_lowercase(), name));
    let strangers = HashMap::<_, _>::from_iter(strangers);
    let mut missing = Vec::new();
    let mut collided = HashSet::new();
    for (source, schema) in tables {
        let name = match store.stored_name(schema) {
            Ok(name) => name,
            Err(error) => {
                problems.push(error.in_table(&schema.name));
                continue;
            }
        };
        let mut is_merged = |owner: &TableName| match *owner == schema.name {
            true => schema.is_merged(),
            false => store.schema(owner).ok().flatten().is_some_and(|held| held.is_merged()),
        };
        match (wanted.insert(name.clone(), source), taken.get(&name)) {
            (Some(other), _) if collided.insert(name.clone()) => {
                problems.push(collision(source, other, &name).in_table(&schema.name))
            }
            (None, Some(Some(owner))) if is_merged(owner) != schema.is_merged() => {
                let what = if schema.is_merged() { "was filled from one table alone" } else { "is merged from shards" };
                let error = Error::setup(format!("{source} cannot go to the target's {name}, which {what}"));
                problems.push(error.fix("drop it there, to have it copied again").fix("give the new one another name"))
            }
            (None, Some(Some(owner))) if *owner != schema.name && !owner.is_other_case_of(&schema.name) => {
                problems.push(collision(source, owner, &name).in_table(&schema.name))
            }
            (None, Some(None)) if adopts => problems.extend(store.adoption_problems(schema)?),
            (None, Some(None)) => problems.push(not_ours(source, &name).in_table(&schema.name)),
            (None, None) => match strangers.get(&name.to_lowercase()).filter(|_| adopts) {
                Some(theirs) => problems.push(
                    Error::setup(format!(
                        "{source} would go to {name}, and the target's {theirs} differs in letter case"
                    ))
                    .fix("to adopt that, give its name with --rename-table")
                    .in_table(&schema.name),
                ),
                None => missing.push(schema),
            },
            _ => {}
        }
    }
    problems.extend(store.creation_problems(&missing)?);
    Ok(problems)
}
