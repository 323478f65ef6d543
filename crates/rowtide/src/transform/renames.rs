//! Keeps hidden columns and rows hidden while their tables are renamed, or leave the sync and come back.

use super::Transforms;
use crate::api::Filter;
use rowtide_core::capture::Capture;
use rowtide_core::view::ViewRules;
use rowtide_core::{Error, Result, Schema, TableName};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

impl Transforms {
    fn hides_any(&self, schema: &Schema) -> bool {
        schema.columns.iter().any(|column| self.hiding_rule(&schema.name, column).is_some())
            || !self.conditions(&schema.name).is_empty()
    }

    /// Keeps the names that its hidden columns have had. Call it before the capture forgets a table that may come back.
    pub fn note_leaving(&self, capture: &mut Capture, table: &TableName) {
        if let Some(schema) = capture.last_schema(table).filter(|schema| self.hides_any(schema)) {
            capture.set_previous_schema(table, schema);
        }
    }

    /// Carries those names along with tables that are renamed, or fails if a hidden column would be uncovered.
    ///
    /// Call it before the capture follows the statement, with the old and the new name of each table, in order.
    pub fn note_renames(
        &self,
        capture: &mut Capture,
        filter: &Filter,
        moves: &[(&TableName, &TableName)],
    ) -> Result<()> {
        // One statement may move a table several times, and only the outcome counts.
        let mut arrivals = BTreeMap::new();
        for (from, to) in moves {
            let schema = arrivals.insert(*from, None).unwrap_or_else(|| capture.last_schema(from));
            arrivals.insert(*to, schema.filter(|schema| self.hides_any(schema)));
        }
        let arrivals: Vec<_> = arrivals.into_iter().filter_map(|(to, schema)| Some((to, schema?))).collect();
        let mut selected = arrivals.iter().filter(|(to, _)| filter.selects(to));
        selected.try_for_each(|(to, schema)| self.check_still_hidden(schema, to))?;
        // A table that takes another's place leaves a name that was only for staging, and often dated.
        let vacated: BTreeSet<_> = moves.iter().map(|(from, _)| *from).collect();
        moves.iter().filter(|(_, to)| !vacated.contains(to)).for_each(|(from, _)| self.note_leaving(capture, from));
        for (to, mut schema) in arrivals {
            // Outside the selection it keeps its name, and with that its rules, for a move back in.
            if filter.selects(to) {
                Arc::make_mut(&mut schema).name = to.clone();
            }
            capture.set_previous_schema(to, schema);
        }
        Ok(())
    }

    /// Refuses to let the rows outside a table's filter through under its new name.
    fn check_still_filtered(&self, table: &TableName, renamed: &TableName) -> Result<()> {
        if self.conditions(table).is_empty() || !self.conditions(renamed).is_empty() {
            return Ok(());
        }
        Err(Error::stop(format!("{table} was renamed to {renamed}, and its --where does not hold there"))
            .fix(format!(
                "give {} a --where too, or if all its rows may be seen now, take the old one out",
                renamed.table
            ))
            .fix(format!("leave the table out with --exclude {}", renamed.table)))
    }

    /// Refuses to let a table's hidden columns through under its new name.
    fn check_still_hidden(&self, schema: &Schema, renamed: &TableName) -> Result<()> {
        self.check_still_filtered(&schema.name, renamed)?;
        let uncovered = schema.columns.iter().filter(|column| self.hiding_rule(renamed, column).is_none());
        match uncovered.filter_map(|column| Some((column, self.hiding_rule(&schema.name, column)?))).next() {
            None => Ok(()),
            Some((column, rule)) => Err(Error::stop(format!(
                "{} was renamed to {renamed}, and {} does not hold there",
                schema.name, rule.text
            ))
            .fix(format!(
                "add {}.{} to that flag, or if it may be seen now, take the old name out",
                renamed.table, column.name
            ))
            .fix(format!("leave the table out with --exclude {}", renamed.table))),
        }
    }
}
