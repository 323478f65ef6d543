//! One read of the source: the job that a reader gets, its answer, and the changes that correct the answer.

use super::cascade::Cascade;
use super::marks::Mark;
use super::range::KeyRange;
use super::{LogOffset, TableId};
use crate::{Error, Key, Row, Schema, Span};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The most that one chunk keeps of the changes that pass while it is read.
const KEPT_BYTES: usize = 4 << 20;
/// Roughly what the map spends on an entry.
const KEPT_ENTRY_BYTES: usize = 96;

/// Matches an [`Answer`] to its [`Job`]. Later jobs of one capture have higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId(pub(super) u64);

/// One read that the capture asks of a reader.
#[derive(Clone, Debug)]
pub struct Job {
    /// The id that the answer must carry.
    pub id: JobId,
    /// The table to read, and the layout that its rows must have.
    pub schema: Arc<Schema>,
    /// What to read.
    pub task: Task,
}

/// The kinds of read. Before it reads rows, a reader must wait until every transaction that the stream had read when
/// the job was made is visible to queries.
#[derive(Clone, Debug)]
pub enum Task {
    /// Find where the range's first chunk ends, and answer with [`Found::Bound`].
    Split {
        /// The keys to count through, in key order.
        range: KeyRange,
        /// The number, from 1, of the row whose key is wanted.
        rows: usize,
    },
    /// Read rows in key order, and answer with [`Found::Rows`].
    Range {
        /// The keys to read.
        range: KeyRange,
        /// The most rows to return.
        rows: usize,
    },
    /// Like [`Task::Range`], for the keys of the documents that a change has reached. The schema has only the key, and
    /// a predicate that an index other than the key's may serve.
    Reach {
        /// The keys to read.
        range: KeyRange,
        /// The most rows to return.
        rows: usize,
    },
    /// Read the rows that have these keys, and answer with [`Found::Rows`]. The keys are sorted by their bytes.
    Keys(Vec<Key>),
    /// Read the next rows of one query for the whole table, in any order, and answer with [`Found::Rows`].
    ///
    /// All pieces show the table as it was at one moment, which lies before the first piece's high watermark.
    Scan {
        /// Names the query. One with a higher number takes its place.
        query: u64,
        /// Whether the query begins with this job.
        is_first: bool,
        /// The most rows in a piece.
        rows: usize,
    },
}

/// A reader's result, with the watermarks that place it in the log.
#[derive(Debug)]
pub struct Answer {
    /// The id of the job that it answers.
    pub id: JobId,
    /// The low watermark: the log's end before the read. It is only shown in debug output.
    pub low: LogOffset,
    /// The high watermark: the log's end after the read. No change past it can be in the rows.
    pub high: LogOffset,
    /// What the read gave.
    pub found: Found,
}

/// The outcome of a [`Task`].
#[derive(Debug)]
pub enum Found {
    /// The last key of the range's first chunk. `None` if the range is not worth splitting.
    Bound(Option<Key>),
    /// The rows that were read, which may be none.
    Rows(Rows),
    /// The table did not fit the job's schema. The log up to `high` should tell why.
    Refusal(Error),
}

/// Packed rows, laid out by the job's schema.
#[derive(Debug, Default)]
pub struct Rows {
    /// The buffer that holds the rows. It becomes a batch's buffer without being copied.
    pub bytes: Vec<u8>,
    /// Where each row lies in `bytes`. For a range, they must be in key order.
    pub spans: Vec<Span>,
    /// Whether the reader stopped at a limit, with rows perhaps left.
    pub cut_short: bool,
}

/// A job from its registration until its rows are emitted.
#[derive(Debug)]
pub(super) struct Chunk {
    pub table: TableId,
    pub job: Job,
    pub answer: Option<Answer>,
    /// Set if the rows cannot be corrected, and must be read again.
    pub invalidated: bool,
    /// Set if it was invalidated by too many changes, so that the next try should be smaller.
    pub overflowed: bool,
    /// The last image of each key that has changed. `None` if it was deleted.
    pub kept: BTreeMap<Key, Option<Vec<u8>>>,
    kept_bytes: usize,
    /// Whether it reads a cascade's candidates.
    pub is_cascade: bool,
    /// The cascades that may have reached its rows while the index lacked those.
    pub missed: Vec<Cascade>,
    /// The marks that it looks up.
    pub marks: Vec<Mark>,
    /// The documents that were read, and whose rows the log has changed since.
    pub outdated: Vec<Span>,
}

impl Chunk {
    pub fn new(table: TableId, job: Job) -> Self {
        Self {
            table,
            job,
            answer: None,
            invalidated: false,
            overflowed: false,
            kept: BTreeMap::new(),
            kept_bytes: 0,
            is_cascade: false,
            missed: Vec::new(),
            marks: Vec::new(),
            outdated: Vec::new(),
        }
    }

    /// Whether it may bring rows that the index lacks. A query keeps its own list of what it has missed.
    pub fn brings_new_rows(&self) -> bool {
        !self.is_cascade && matches!(self.job.task, Task::Range { .. } | Task::Keys(_))
    }

    pub fn invalidate(&mut self) {
        self.invalidated = true;
        self.kept.clear();
        self.missed.clear();
    }

    /// Keeps a change if it may belong to this chunk.
    pub fn keep(&mut self, key: &Key, row: Option<Row<'_>>, exact_order: bool) {
        let may_belong = match &self.job.task {
            Task::Split { .. } | Task::Scan { .. } | Task::Reach { .. } => false,
            Task::Range { range, .. } => !exact_order || range.contains(key),
            Task::Keys(keys) => !exact_order || keys.binary_search(key).is_ok(),
        };
        if !may_belong || self.invalidated {
            return;
        }
        let size = |row: Option<&[u8]>| KEPT_ENTRY_BYTES + key.0.len() + row.map_or(0, <[u8]>::len);
        if let Some(replaced) = self.kept.remove(key) {
            self.kept_bytes -= size(replaced.as_deref());
        }
        self.kept_bytes += size(row.map(|row| row.0));
        if self.kept_bytes > KEPT_BYTES && !self.kept.is_empty() {
            self.overflowed = true;
            return self.invalidate();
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
                self.outdated.extend(Some(*span).filter(|_| !self.job.schema.embeds().is_empty()));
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
