//! What the readers of any database's tables share.

use crate::Scans;
use rowtide_core::capture::{Answer, Found, Job, LogOffset, Rows, Task};
use rowtide_core::{Fault, Key, Result, Schema};
use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

/// A chunk ends with the row that takes it past this size.
pub const MAX_CHUNK_BYTES: usize = 6 << 20;

/// What the readers of one pool share. Give each a clone.
#[derive(Clone, Default)]
pub struct SharedReading {
    /// The right to a large row.
    pub large_rows: LargeRows,
    /// The query of a table without a key.
    pub scans: Scans,
}

/// Bounds memory, by letting only one reader at a time hold a row that is larger than a chunk.
#[derive(Clone, Default)]
pub struct LargeRows(Arc<(Mutex<bool>, Condvar)>);

/// The right to hold a large row. Other readers that meet one block until it is dropped, so drop it as soon as the row
/// has left memory.
pub struct LargeRowPermit(LargeRows);

impl LargeRows {
    /// Waits until no other reader holds one.
    pub fn acquire(&self) -> LargeRowPermit {
        let (taken, freed) = &*self.0;
        let taken = taken.lock().unwrap_or_else(PoisonError::into_inner);
        *freed.wait_while(taken, |taken| *taken).unwrap_or_else(PoisonError::into_inner) = true;
        LargeRowPermit(self.clone())
    }
}

impl Drop for LargeRowPermit {
    fn drop(&mut self) {
        let (taken, freed) = &*self.0.0;
        *taken.lock().unwrap_or_else(PoisonError::into_inner) = false;
        freed.notify_one();
    }
}

impl SharedReading {
    /// Answers a job that wants a further piece of a query. The first piece's watermarks hold for it too.
    pub fn next_piece(&self, job: &Job) -> Option<Result<Answer>> {
        let Task::Scan { query, is_first: false, .. } = job.task else { return None };
        let found = match self.scans.next(query) {
            Err(error) if error.fault == Fault::Stop => Ok(Found::Refusal(error)),
            rows => rows.map(Found::Rows),
        };
        Some(found.map(|found| Answer { id: job.id, low: LogOffset::default(), high: LogOffset::default(), found }))
    }
}

/// The packed row that `read` finds for each key, or `None` if it has none. Keys must match byte for byte, even where
/// the server would find another spelling.
pub fn rows_of(
    schema: &Schema,
    keys: &[Key],
    read: &mut impl FnMut(&Task) -> Result<Found>,
) -> Result<Vec<Option<Vec<u8>>>> {
    let Found::Rows(Rows { bytes, spans, cut_short }) = read(&Task::Keys(keys.to_vec()))? else {
        return Ok(vec![None; keys.len()]);
    };
    if cut_short && keys.len() > 1 {
        let (front, back) = keys.split_at(keys.len() / 2);
        return Ok([rows_of(schema, front, read)?, rows_of(schema, back, read)?].concat());
    }
    let rows = spans.iter().map(|span| span.row(&bytes));
    let found: HashMap<_, _> = rows.map(|row| (schema.key_of(row).identity(), row)).collect();
    Ok(keys.iter().map(|key| found.get(&key.identity()).map(|row| row.0.to_vec())).collect())
}
