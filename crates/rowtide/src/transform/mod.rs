//! The one step between any source and any target that renames tables and columns, leaves columns out or masks them,
//! names the shard in each merged row, and turns embedded rows into JSON.
//!
//! It works on batches and schemas alone, and does no I/O.

mod embedded;
mod renames;
mod rules;
mod table;
#[cfg(test)]
mod tests;
mod views;

pub use rules::Transforms;
pub use table::TableTransform;

use crate::api::errors::same_name;
use crate::util::lock;
use rowtide_core::{Batch, Op, Result, Schema, Span, TableName};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// A table's transform, with the source schema that it was made for.
type Known = (Arc<Schema>, Arc<TableTransform>);

/// Transforms batches, on any number of threads.
pub struct Transformer<'a> {
    transforms: &'a Transforms,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    /// By the name in the source.
    known: HashMap<TableName, Known>,
    /// The source table behind each name in the target, so that two which get the same one meet here.
    owners: HashMap<TableName, TableName>,
}

impl<'a> Transformer<'a> {
    /// It works out each schema's transform when it first meets that.
    pub fn new(transforms: &'a Transforms) -> Self {
        Self { transforms, tables: Mutex::default() }
    }

    /// The schema's transform, made on first use. Fails if another table has its name in the target.
    fn transform_for(&self, schema: &Arc<Schema>) -> Result<Arc<TableTransform>> {
        let mut tables = lock(&self.tables);
        let is_same = |(known, _): &&Known| Arc::ptr_eq(known, schema) || known == schema;
        if let Some((_, transform)) = tables.known.get(&schema.name).filter(is_same) {
            return Ok(transform.clone());
        }
        let name = self.transforms.part_of(&schema.name);
        let owner = tables.owners.entry(name.clone()).or_insert_with(|| schema.name.clone());
        if *owner != schema.name {
            return Err(same_name(owner, &schema.name, &name.table));
        }
        let transform = Arc::new(TableTransform::new(self.transforms, schema)?);
        tables.known.insert(schema.name.clone(), (schema.clone(), transform.clone()));
        Ok(transform)
    }

    /// Gives the batch the names, columns and values that the target is to see.
    pub fn apply(&self, batch: &mut Batch) -> Result<()> {
        if self.transforms.rules().is_empty() {
            return Ok(());
        }
        // A statement's text would show what is hidden, and name what is renamed.
        batch
            .changes
            .retain(|change| change.op != Op::Ddl || !self.transforms.is_about(&batch.schemas[change.schema].name));
        let tables = batch.schemas.iter().map(|schema| self.transform_for(schema)).collect::<Result<Vec<_>>>()?;
        batch.schemas = tables.iter().map(|transform| transform.schema.clone()).collect();
        if tables.iter().all(|transform| transform.keeps_rows()) {
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(batch.bytes.len());
        for change in &mut batch.changes {
            for span in [&mut change.before, &mut change.after].into_iter().flatten() {
                let start = bytes.len();
                tables[change.schema].write_row(span.row(&batch.bytes), &mut bytes);
                *span = Span { start, end: bytes.len() };
            }
        }
        batch.bytes = bytes;
        Ok(())
    }
}
