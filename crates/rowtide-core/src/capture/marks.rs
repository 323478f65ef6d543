//! Finds the documents that changes to embedded tables have reached, and has them read again.
//!
//! A *mark* is the values of an embedded row's join columns. The source tells which roots those lead to now. If a link on
//! the way has changed since, that change has a mark of its own.

use super::chunk::{Chunk, Rows};
use super::{Capture, GapPolicy, Job, KeyRange, TableId, Task};
use crate::Key;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

/// With more marks than this waiting, a snapshot of the whole table is cheaper.
const MAX_MARKS: usize = 50_000;
const MARKS_PER_QUERY: usize = 1000;
/// A mark that reaches more documents than this is a [`FanOut`].
const FEW_DOCUMENTS: usize = 5000;
const PAGE_KEYS: usize = 20_000;
/// Reads for fan-outs are started only while the table has fewer jobs than this, so that other changes wait for little.
const BACKLOG_JOBS: usize = 3;

/// The number of a [path](crate::Schema::embed_paths), and the values.
pub(super) type Mark = (usize, Key);

/// A mark whose documents are so many that they are listed in pages, and read while nothing else waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FanOut {
    mark: Mark,
    /// The last key that has been listed.
    after: Option<Key>,
    /// Whether it has been marked again since it began. Starting over at once might never get to the end.
    is_owed_again: bool,
    /// How many of its passes [`Capture::note_pending`] has seen.
    #[serde(skip)]
    noted: u8,
}

/// The documents of one root that are out of date, and whose keys are not among those to be read yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Marks {
    pub waiting: BTreeSet<Mark>,
    fan_outs: VecDeque<FanOut>,
    /// The keys of a fan-out's page.
    pub backlog: BTreeSet<Key>,
}

/// What lasts only for one session.
#[derive(Default)]
pub(super) struct Marking {
    /// The marks that were made past the end position of a run with `--once`.
    pub late: BTreeSet<Mark>,
    /// Those that [`Capture::note_pending`] has seen, and that have not been looked up.
    noted: BTreeSet<Mark>,
    /// How often the number of marks in a query has been halved, since they reached too many documents.
    halvings: u32,
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.fan_outs.is_empty() && self.backlog.is_empty()
    }
}

impl Capture {
    pub(super) fn mark(&mut self, root: TableId, path: usize, values: Key) {
        let table = &mut self.tables[root.0];
        // A snapshot that has yet to begin reads every document.
        if table.saved.request.as_ref().is_some_and(|request| !request.late && !request.paced) {
            return;
        }
        let mark = (path, values);
        let marks = &mut table.saved.view.marks;
        self.unsettled.insert(root);
        if self.closed && !self.is_catching_up {
            table.marking.late.insert(mark);
        } else if let Some(fan_out) = marks.fan_outs.iter_mut().find(|fan_out| fan_out.mark == mark) {
            fan_out.is_owed_again = true;
        } else {
            table.marking.noted.extend(self.is_catching_up.then(|| mark.clone()));
            marks.waiting.insert(mark);
        }
        if marks.waiting.len().max(table.marking.late.len()) > MAX_MARKS && self.options.gaps == GapPolicy::Snapshot {
            marks.waiting.clear();
            table.marking = Marking::default();
            self.queue_snapshot(root, "very many rows that it embeds have changed", false);
            self.tables[root.0].saved.make_request_due();
            self.tables[root.0].noted_snapshots = super::table::ALL_PENDING;
        }
    }

    /// Drops the marks, as a snapshot begins that covers them.
    pub(super) fn clear_marks(&mut self, id: TableId) {
        let table = &mut self.tables[id.0];
        if !table.marking.noted.is_empty() || table.saved.view.marks.fan_outs.iter().any(|fan_out| fan_out.noted > 0) {
            table.noted_snapshots = super::table::ALL_PENDING;
        }
        table.saved.view.marks = Marks::default();
        table.saved.view.strays.clear();
        table.saved.view.unlogged.clear();
        table.marking = Marking::default();
    }

    /// Asks which documents the marks reach. A root has one such job for its marks, and one for its fan-outs.
    pub(super) fn request_marked(&mut self, id: TableId, jobs: &mut Vec<Job>) {
        if self.tables[id.0].saved.view.marks.is_empty() {
            return;
        }
        let is_asking = |capture: &Self, for_fan_out: bool| {
            let mut chunks = capture.chunks.iter().filter(|chunk| chunk.table == id);
            chunks.any(|chunk| matches!(chunk.job.task, Task::Reach { .. }) && chunk.marks.is_empty() == for_fan_out)
        };
        let table = &self.tables[id.0];
        if let Some(&(path, _)) = table.saved.view.marks.waiting.first()
            && table.saved.keys.len() < FEW_DOCUMENTS
            && !is_asking(self, false)
            && self.may_read(id)
        {
            let table = &mut self.tables[id.0];
            let waiting = &mut table.saved.view.marks.waiting;
            let next = || waiting.first().is_some_and(|mark| mark.0 == path).then(|| waiting.pop_first())?;
            let marks =
                Vec::from_iter(std::iter::from_fn(next).take((MARKS_PER_QUERY >> table.marking.halvings).max(1)));
            self.ask_for_documents(id, &marks, None, FEW_DOCUMENTS, jobs);
            self.chunks.last_mut().into_iter().for_each(|chunk| chunk.marks.clone_from(&marks));
        }
        let marks = &self.tables[id.0].saved.view.marks;
        if let Some(FanOut { mark, after, .. }) = marks.fan_outs.front().cloned()
            && marks.backlog.len() < FEW_DOCUMENTS
            && !is_asking(self, true)
            && self.may_read(id)
        {
            self.ask_for_documents(id, &[mark], after, PAGE_KEYS, jobs);
        }
        let count = self.keys_per_chunk(id);
        let has_room = self.chunks.iter().filter(|chunk| chunk.table == id).count() < BACKLOG_JOBS;
        let saved = &mut self.tables[id.0].saved;
        if has_room && saved.keys.is_empty() {
            saved.keys.extend(std::iter::from_fn(|| saved.view.marks.backlog.pop_first()).take(count));
        }
    }

    /// The marks are all of one path.
    fn ask_for_documents(&mut self, id: TableId, marks: &[Mark], after: Option<Key>, rows: usize, jobs: &mut Vec<Job>) {
        let (Some(views), Some(bound)) = (&self.views, &self.tables[id.0].view.bound) else { return };
        let values = Vec::from_iter(marks.iter().map(|(_, values)| values.clone()));
        let paths = bound.embed_paths();
        let path = paths.get(marks[0].0).map_or(&[][..], Vec::as_slice);
        let schema = Arc::new(bound.reached_by(views.viewing.querier.dialect(), path, &values));
        self.register_with(id, schema, Task::Reach { range: KeyRange { after, through: None }, rows }, jobs);
    }

    /// Takes the keys of the documents that a job has found.
    pub(super) fn take_reached(&mut self, chunk: Chunk, rows: &Rows) {
        let is_new = chunk.job.id > self.noted_job;
        let table = &mut self.tables[chunk.table.0];
        let marks = &mut table.saved.view.marks;
        let keys = rows.spans.iter().map(|span| Key(span.row(&rows.bytes).0.to_vec()));
        if chunk.marks.is_empty() {
            let Some(mut fan_out) = marks.fan_outs.pop_front() else { return };
            table.noted_keys.extend(keys.clone().filter(|_| fan_out.noted > 0));
            fan_out.after = keys.clone().next_back().filter(|_| rows.cut_short);
            marks.backlog.extend(keys);
            fan_out.noted = fan_out.noted.saturating_sub(u8::from(!rows.cut_short));
            if rows.cut_short || std::mem::take(&mut fan_out.is_owed_again) {
                marks.fan_outs.push_back(fan_out);
            }
        } else if !rows.cut_short {
            table.marking.halvings =
                table.marking.halvings.saturating_sub(u32::from(rows.spans.len() < FEW_DOCUMENTS / 2));
            let noted = &mut table.marking.noted;
            if chunk.marks.iter().any(|mark| noted.contains(mark)) {
                table.noted_keys.extend(keys.clone());
            }
            let is_done = |mark: &&Mark| is_new || !marks.waiting.contains(*mark);
            chunk.marks.iter().filter(is_done).for_each(|mark| _ = noted.remove(mark));
            keys.for_each(|key| self.read_row(chunk.table, key));
        } else if let [mark] = &chunk.marks[..] {
            let noted = u8::from(table.marking.noted.remove(mark));
            marks.waiting.remove(mark);
            marks.fan_outs.push_back(FanOut { mark: mark.clone(), after: None, is_owed_again: false, noted });
        } else {
            table.marking.halvings = (MARKS_PER_QUERY / chunk.marks.len()).ilog2() + 1;
            marks.waiting.extend(chunk.marks);
        }
    }

    /// The part of [`Capture::note_pending`] that is about marks.
    pub(super) fn note_marks(&mut self, id: TableId) {
        let table = &mut self.tables[id.0];
        let marks = &mut table.saved.view.marks;
        let asked = self.chunks.iter().filter(|chunk| chunk.table == id).flat_map(|chunk| &chunk.marks);
        table.marking.noted = marks.waiting.iter().chain(asked).cloned().collect();
        marks.fan_outs.iter_mut().for_each(|fan_out| fan_out.noted = 1 + u8::from(fan_out.is_owed_again));
        table.noted_keys.extend(marks.backlog.iter().cloned());
    }

    /// Whether the keys of all documents are known that the noted marks reach.
    pub(super) fn has_listed_noted(&self, id: TableId) -> bool {
        let table = &self.tables[id.0];
        table.marking.noted.is_empty() && table.saved.view.marks.fan_outs.iter().all(|fan_out| fan_out.noted == 0)
    }
}
