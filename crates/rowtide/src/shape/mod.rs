//! The one step between any source and any target that renames tables and columns, and leaves columns out or masks them.

mod moves;
mod plan;
mod rules;

pub use plan::TableTransform;
pub use rules::{TransformRules, Transforms};

use crate::lock;
use rowtide_core::{Batch, Error, Op, Result, Schema, Span, TableName};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// A plan, with the schema that it was made for.
type Planned = (Arc<Schema>, Arc<TableTransform>);

/// Shapes batches, on any number of threads.
pub struct Transformer<'a> {
    shape: &'a Transforms,
    /// By the shaped name, so that two tables which get the same one meet here.
    plans: Mutex<HashMap<TableName, Planned>>,
}

impl<'a> Transformer<'a> {
    pub fn new(shape: &'a Transforms) -> Self {
        Self { shape, plans: Mutex::default() }
    }

    fn plan(&self, schema: &Arc<Schema>) -> Result<Arc<TableTransform>> {
        let (name, mut plans) = (self.shape.name_of(&schema.name), lock(&self.plans));
        match plans.get(&name) {
            Some((known, _)) if known.name != schema.name => Err(same_name(&known.name, &schema.name, &name.table)),
            Some((known, plan)) if Arc::ptr_eq(known, schema) => Ok(plan.clone()),
            _ => {
                let plan = Arc::new(TableTransform::new(self.shape, schema)?);
                plans.insert(name, (schema.clone(), plan.clone()));
                Ok(plan)
            }
        }
    }

    pub fn apply(&self, batch: &mut Batch) -> Result<()> {
        if self.shape.is_empty() {
            return Ok(());
        }
        // A statement's text would show what is hidden, and name what is renamed.
        batch.changes.retain(|change| change.op != Op::Ddl || !self.shape.is_about(&batch.schemas[change.schema].name));
        let plans = batch.schemas.iter().map(|schema| self.plan(schema)).collect::<Result<Vec<_>>>()?;
        batch.schemas = plans.iter().map(|plan| plan.schema.clone()).collect();
        if plans.iter().all(|plan| plan.keeps_rows()) {
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(batch.bytes.len());
        for change in &mut batch.changes {
            for span in [&mut change.before, &mut change.after].into_iter().flatten() {
                let start = bytes.len();
                plans[change.schema].write_row(span.row(&batch.bytes), &mut bytes);
                *span = Span { start, end: bytes.len() };
            }
        }
        batch.bytes = bytes;
        Ok(())
    }
}

pub fn same_name(one: &TableName, other: &TableName, place: &str) -> Error {
    Error::setup(format!("{one} and {other} would both land in the target's table {place}"))
        .fix("give each a name of its own with --rename-table, such as '{database}_{table}'")
}
