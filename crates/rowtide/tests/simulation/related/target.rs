//! What the messages leave behind, applied in order.

use rowtide_core::{Batch, Key, Op, TableName, Version};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Target {
    /// Each row by its key, with its version.
    pub tables: BTreeMap<TableName, BTreeMap<Key, (Version, Key)>>,
}

impl Target {
    /// Other tools' formats have no sweeps.
    pub fn apply(&mut self, batch: &Batch, has_sweeps: bool) {
        for change in &batch.changes {
            let schema = &batch.schemas[change.schema];
            let rows = self.tables.entry(schema.name.clone()).or_default();
            if change.op == Op::Truncate || (change.op == Op::Sweep && has_sweeps) {
                rows.retain(|_, (version, _)| *version >= change.version);
            }
            let Some(row) = batch.keyed_row(change).filter(|_| !schema.key.is_empty()) else { continue };
            let width = schema.columns.len() - usize::from(schema.has_row_key());
            match change.op {
                Op::Delete => rows.remove(&schema.key_of(row)),
                _ => rows.insert(schema.key_of(row), (change.version, row.take(width).collect())),
            };
        }
    }
}
