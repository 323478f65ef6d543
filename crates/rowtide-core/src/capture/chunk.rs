//! One read of the source, from its registration until its rows are corrected.

use super::range::KeyRange;
use super::{LogOffset, TableId};
use crate::{Error, Key, Row, Schema, Span};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The most that one chunk keeps of the changes that pass while it is read.
const KEPT_BYTES: usize = 4 << 20;
/// Roughly what the map spends on an entry.
const KEPT_ENTRY_BYTES: usize = 96;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId(pub(super) u64);

/// Work for a reader.
#[derive(Clone, Debug)]
pub struct Job {
    pub id: JobId,
    pub schema: Arc<Schema>,
    pub task: Task,
}

/// Before it reads rows, a reader waits until all that the stream had read at the job's making is visible.
#[derive(Clone, Debug)]
pub enum Task {
    /// Find the key of row number `rows` in the range.
    Split { range: KeyRange, rows: usize },
    /// Read the range in key order, up to `rows` rows.
    Range { range: KeyRange, rows: usize },
    /// Read the rows that have these keys.
    Keys(Vec<Key>),
}

#[derive(Debug)]
pub struct Answer {
    pub id: JobId,
    /// The log's end before the read.
    pub low: LogOffset,
    /// The log's end after the read. No change past it can be in the rows.
    pub high: LogOffset,
    pub found: Found,
}

#[derive(Debug)]
pub enum Found {
    /// `None` if the range is not worth splitting.
    Bound(Option<Key>),
    Rows(Rows),
    /// The table did not fit the job's schema. The log up to `high` should tell why.
    Refusal(Error),
}

#[derive(Debug, Default)]
pub struct Rows {
    pub bytes: Vec<u8>,
    pub spans: Vec<Span>,
    /// Whether the reader stopped at a limit, with rows perhaps left.
    pub cut_short: bool,
}

#[derive(Debug)]
pub(super) struct Chunk {
    pub table: TableId,
    pub job: Job,
    pub answer: Option<Answer>,
    /// Set if the rows cannot be corrected, and must be read again.
    pub spoiled: bool,
    pub overflowed: bool,
    /// The last image of each key that has changed. `None` if it was deleted.
    pub kept: BTreeMap<Key, Option<Vec<u8>>>,
    kept_bytes: usize,
}

impl Chunk {
    pub fn new(table: TableId, job: Job) -> Self {
        Self { table, job, answer: None, spoiled: false, overflowed: false, kept: BTreeMap::new(), kept_bytes: 0 }
    }

    pub fn spoil(&mut self) {
        self.spoiled = true;
        self.kept.clear();
    }

    /// Keeps a change if it may belong to this chunk.
    pub fn keep(&mut self, key: &Key, row: Option<Row<'_>>, exact_order: bool) {
        let may_belong = match &self.job.task {
            Task::Split { .. } => false,
            Task::Range { range, .. } => !exact_order || range.contains(key),
            Task::Keys(keys) => !exact_order || keys.binary_search(key).is_ok(),
        };
        if !may_belong || self.spoiled {
            return;
        }
        let size = |row: Option<&[u8]>| KEPT_ENTRY_BYTES + key.0.len() + row.map_or(0, <[u8]>::len);
        if let Some(replaced) = self.kept.remove(key) {
            self.kept_bytes -= size(replaced.as_deref());
        }
        self.kept_bytes += size(row.map(|row| row.0));
        if self.kept_bytes > KEPT_BYTES && !self.kept.is_empty() {
            self.overflowed = true;
            return self.spoil();
        }
        self.kept.insert(key.clone(), row.map(|row| row.0.to_vec()));
    }

    /// Brings each row that was read up to the stream's position. Changes to other keys stay in `kept`.
    pub fn correct(&mut self, rows: &mut Rows) {
        if self.kept.is_empty() {
            return;
        }
        let Rows { bytes, spans, .. } = rows;
        spans.retain_mut(|span| match self.kept.remove(&self.job.schema.key_of(span.row(bytes))) {
            None => true,
            Some(None) => false,
            Some(Some(newer)) => {
                *span = Span::append(bytes, &newer);
                true
            }
        });
    }

    /// Adds the kept rows that the read did not find, if their key is `wanted`.
    pub fn add_kept(&mut self, rows: &mut Rows, wanted: impl Fn(&Key) -> bool) {
        for row in std::mem::take(&mut self.kept).into_iter().filter_map(|(key, row)| row.filter(|_| wanted(&key))) {
            rows.spans.push(Span::append(&mut rows.bytes, &row));
        }
    }
}
