//! Has the source confirm a new column's fill, which was worked out from the text of a statement.
//!
//! All old rows took the same value. So a few rows that the log has not changed since are enough to tell.

use super::chunk::{Chunk, JobId, Rows};
use super::table::Check;
use super::{Capture, Job, KeyRange, TableId, Task};
use crate::{Key, Schema};
use std::collections::BTreeSet;

const SAMPLE_ROWS: usize = 16;
/// With more rows changed than this, the fill is left to the audit.
const MAX_CHANGED: usize = 10_000;

/// The fills of one table that the source has yet to confirm.
#[derive(Debug, Default)]
pub(super) struct FillCheck {
    /// The ids of their columns.
    columns: BTreeSet<u32>,
    /// The rows that may hold another value with every right.
    changed: BTreeSet<Key>,
    pub job: Option<JobId>,
}

impl FillCheck {
    pub fn note_change(check: &mut Option<Self>, key: &Key) {
        check.take_if(|check| check.changed.insert(key.clone()) && check.changed.len() > MAX_CHANGED);
    }
}

impl Capture {
    /// Call it before the table takes `schema` as its next revision.
    pub(super) fn doubt_fills(&mut self, id: TableId, schema: &Schema) {
        let last_id = self.schema(id).map_or(u32::MAX, |known| known.traits.last_id);
        for column in schema
            .columns
            .iter()
            .filter(|column| column.id > last_id && column.fill.is_some() && !schema.key.is_empty())
        {
            self.tables[id.0].fill_check.get_or_insert_default().columns.insert(column.id);
        }
    }

    pub(super) fn request_fills(&mut self, id: TableId, jobs: &mut Vec<Job>) {
        let table = &self.tables[id.0];
        let is_due = table.fill_check.as_ref().is_some_and(|check| check.job.is_none_or(|job| !self.holds(job)));
        let is_due = is_due && matches!(table.check, Check::Done) && self.may_read(id);
        if let Some(schema) = self.schema(id).filter(|_| is_due).cloned() {
            let rows = SAMPLE_ROWS.min(self.options.max_chunk_rows);
            let job = self.register_with(id, schema, Task::Range { range: KeyRange::default(), rows }, jobs);
            self.tables[id.0].fill_check.iter_mut().for_each(|check| check.job = Some(job));
        }
    }

    /// Does nothing unless the chunk was read for a check of fills.
    pub(super) fn confirm_fills(&mut self, chunk: &Chunk, rows: &Rows) {
        let check = self.tables[chunk.table.0].fill_check.take_if(|check| check.job == Some(chunk.job.id));
        let Some(FillCheck { columns, changed, .. }) = check else { return };
        let schema = &chunk.job.schema;
        let rows = rows.spans.iter().map(|span| span.row(&rows.bytes));
        let cells =
            rows.filter(|row| !changed.contains(&schema.key_of(*row))).flat_map(|row| schema.columns.iter().zip(row));
        let mut filled = cells.filter(|(column, _)| columns.contains(&column.id));
        if let Some((column, _)) = filled.find(|(column, cell)| *cell != column.fill_cell()) {
            let reason = format!("its old rows have another value in {} than the statement gave them", column.name);
            self.request_snapshot(chunk.table, &reason);
            // Its cause lies before the end of a run with `--once`.
            self.tables[chunk.table.0].saved.make_request_due();
        }
    }
}
