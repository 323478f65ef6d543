//! The key index, as files in a folder: a log-structured merge tree that can go back to a checkpoint.
//!
//! New entries are appended to a journal, whose length is the index's offset. Each full part of the journal is sorted
//! into a *run*. A part stays until a saved checkpoint lies past it, and only then is its run merged with others. So a
//! crash is undone by dropping the later runs, and cutting the journal.

mod entry;
mod folder;
mod journal;
mod run;
#[cfg(test)]
mod tests;

pub use folder::IndexFolder;

use entry::{Entry, Merged};
use journal::Journal;
use rowtide_core::capture::{IndexEntry, IndexMark, KeyIndex, Slot};
use rowtide_core::{Error, Fault, Result};
use run::Run;
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

/// The size at which a part of the journal becomes a run.
const JOURNAL_BYTES: usize = 6 << 20;
/// So many runs of about one size are merged.
const FAN_IN: usize = 6;
const FORMAT: u32 = 1;
const IDENTITY: &str = "index.json";

#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    id: u64,
    secret: [u8; 16],
}

/// A thread that merges the runs from this place on.
struct Merge {
    first: usize,
    count: usize,
    is_cancelled: Arc<AtomicBool>,
    thread: JoinHandle<io::Result<Run>>,
}

/// The index of one session. It makes no file until something is put into it.
pub struct IndexFiles {
    folder: PathBuf,
    identity: Identity,
    is_created: bool,
    /// The oldest first. Each begins where the one before ends, and the journal where the last does.
    runs: Vec<Arc<Run>>,
    journal: Journal,
    /// The part before that one, while its run is being made.
    sealing: Option<(Arc<Journal>, JoinHandle<io::Result<Run>>)>,
    /// Memory for the next part.
    spare: Option<Journal>,
    journal_bytes: usize,
    /// The parts of the journal that begin below this are deleted.
    released: u64,
    merge: Option<Merge>,
}

impl IndexFiles {
    /// Opens it as it was at the mark. If it cannot be, it begins empty, under a new id.
    pub fn open(folder: &Path, mark: Option<IndexMark>) -> Result<Self> {
        let identity = Identity { format: FORMAT, id: fastrand::u64(..), secret: random_secret() };
        let mut index = Self {
            folder: folder.to_owned(),
            identity,
            is_created: false,
            runs: Vec::new(),
            journal: Journal::new(folder, 0),
            sealing: None,
            spare: None,
            journal_bytes: JOURNAL_BYTES,
            released: 0,
            merge: None,
        };
        if let Some(mark) = mark.filter(|mark| mark.offset > 0) {
            let Err(error) = index.resume(mark) else { return Ok(index) };
            let cause = if error.kind() == ErrorKind::NotFound {
                "it is not there, or not whole".into()
            } else {
                error.to_string()
            };
            log::info!("the key index in {} is built anew: {cause}", folder.display());
        }
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(index.explain(error)),
            _ => Ok(index),
        }
    }

    /// It changes nothing in `self` unless it succeeds.
    fn resume(&mut self, mark: IndexMark) -> io::Result<()> {
        let identity: Identity = serde_json::from_slice(&fs::read(self.folder.join(IDENTITY))?)?;
        if (identity.format, identity.id) != (FORMAT, mark.id) {
            return Err(io::Error::other("it is another one"));
        }
        let files: Vec<_> = fs::read_dir(&self.folder)?.map(|file| Ok(file?.path())).collect::<io::Result<_>>()?;
        let spans: Vec<_> = files.iter().filter_map(|path| run::span_of(path)).collect();
        let mut runs = Vec::new();
        let mut start = 0;
        while let Some(end) =
            spans.iter().filter(|span| span.start == start && span.end <= mark.offset).map(|span| span.end).max()
        {
            runs.push(Arc::new(Run::open(&self.folder, start..end)?));
            start = end;
        }
        let journal = Journal::resume(&self.folder, start, mark.offset)?;
        let is_used = |path: &&PathBuf| {
            path.ends_with(IDENTITY) || **path == journal.path || runs.iter().any(|run| run.path == **path)
        };
        files.iter().filter(|path| !is_used(path)).try_for_each(fs::remove_file)?;
        self.identity = identity;
        self.is_created = true;
        self.runs = runs;
        self.journal = journal;
        self.released = start;
        Ok(())
    }

    fn explain(&self, error: io::Error) -> Error {
        let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        Error::new(
            if is_full { Fault::Retry } else { Fault::Stop },
            format!("cannot use the key index in {}: {error}", self.folder.display()),
        )
        .fix("make the folder writable, and free some space there")
        .fix("delete the folder, and rowtide builds the index anew")
    }

    fn create(&mut self) -> io::Result<()> {
        if !self.is_created {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            fs::write(self.folder.join(IDENTITY), serde_json::to_vec(&self.identity)?)?;
            self.is_created = true;
        }
        Ok(())
    }

    fn write_journal(&mut self) -> io::Result<()> {
        self.finish_seal()?;
        if self.journal.has_unwritten() {
            self.create()?;
            self.journal.write()?;
            self.journal.note_written();
        }
        Ok(())
    }

    /// Has a thread make a run of the journal's last part, and begins the next.
    fn seal(&mut self) -> io::Result<()> {
        self.finish_seal()?;
        if self.journal.bytes() == 0 {
            return Ok(());
        }
        self.create()?;
        let end = self.offset();
        let mut next = self.spare.take().unwrap_or_else(|| Journal::new(&self.folder, end));
        next.begin_at(&self.folder, end);
        let part = Arc::new(std::mem::replace(&mut self.journal, next));
        let folder = self.folder.clone();
        let shared = part.clone();
        let thread = std::thread::spawn(move || {
            shared.write()?;
            let mut writer = run::Writer::create(&folder, shared.start..end, shared.slots())?;
            shared.sorted().try_for_each(|entry| writer.push(entry))?;
            writer.finish()
        });
        self.sealing = Some((part, thread));
        Ok(())
    }

    fn finish_seal(&mut self) -> io::Result<()> {
        if let Some((part, thread)) = self.sealing.take() {
            self.runs.push(Arc::new(joined(thread)?));
            self.spare = Arc::into_inner(part);
        }
        Ok(())
    }

    /// The live entries from `from` on, for as long as they are `wanted`. `newest` are those of the journal.
    fn collect(
        &self,
        from: Entry<'_>,
        newest: Vec<Entry<'_>>,
        runs: Vec<&Run>,
        limit: usize,
        wanted: impl Fn(Slot) -> bool,
    ) -> io::Result<Vec<IndexEntry>> {
        let cursors = runs.into_iter().map(|run| run.after(from)).collect::<io::Result<_>>()?;
        let mut merged = Merged::new(cursors, newest);
        let mut found = Vec::new();
        while let Some(entry) = merged.next()?.filter(|entry| found.len() < limit && wanted(entry.slot)) {
            found.extend(entry.value.map(|value| IndexEntry {
                bucket: entry.slot.bucket,
                key: entry.key.to_vec(),
                value: value.to_vec(),
            }));
        }
        Ok(found)
    }

    fn finish_merge(&mut self) -> io::Result<()> {
        let Some(Merge { first, count, thread, .. }) = self.merge.take_if(|merge| merge.thread.is_finished()) else {
            return Ok(());
        };
        let merged = joined(thread)?;
        self.runs.splice(first..first + count, [Arc::new(merged)]).try_for_each(|run| fs::remove_file(&run.path))
    }

    /// Merges the latest of the released runs, once there are enough that none is much larger than those after it.
    fn start_merge(&mut self, maps: Vec<u32>) {
        let released = self.runs.partition_point(|run| run.span.end <= self.released);
        let mut later = 0;
        let is_alike = |run: &&Arc<Run>| {
            let is_alike = later == 0 || run.bytes <= later + later / 2;
            later += run.bytes;
            is_alike
        };
        let count = self.runs[..released].iter().rev().take_while(is_alike).count();
        if count >= FAN_IN && self.merge.is_none() {
            let first = released - count;
            let runs = self.runs[first..released].to_vec();
            let folder = self.folder.clone();
            let is_cancelled = Arc::new(AtomicBool::new(false));
            let flag = is_cancelled.clone();
            let thread = std::thread::spawn(move || merge(&folder, &runs, &maps, &flag));
            self.merge = Some(Merge { first, count, is_cancelled, thread });
        }
    }
}

fn joined(thread: JoinHandle<io::Result<Run>>) -> io::Result<Run> {
    thread.join().map_err(|_| io::Error::other("one of its threads has failed"))?
}

/// `RandomState` takes its keys from the system's generator, which `fastrand` does not.
fn random_secret() -> [u8; 16] {
    use std::hash::{BuildHasher, RandomState};
    let state = RandomState::new();
    (u128::from(state.hash_one(0)) << 64 | u128::from(state.hash_one(1))).to_le_bytes()
}

/// Makes one run of several that follow each other, without the entries of maps that are no longer in use.
fn merge(folder: &Path, runs: &[Arc<Run>], maps: &[u32], is_cancelled: &AtomicBool) -> io::Result<Run> {
    let span = runs[0].span.start..runs[runs.len() - 1].span.end;
    let has_older = span.start > 0;
    let mut writer = run::Writer::create(folder, span, runs.iter().map(|run| run.slots).sum())?;
    let cursors = runs.iter().map(|run| run.after(Entry::FIRST)).collect::<io::Result<_>>()?;
    let mut merged = Merged::new(cursors, Vec::new());
    while let Some(entry) = merged.next()? {
        if is_cancelled.load(Relaxed) {
            return Err(ErrorKind::Interrupted.into());
        }
        if (has_older || entry.value.is_some()) && maps.binary_search(&entry.slot.map).is_ok() {
            writer.push(entry)?;
        }
    }
    writer.finish()
}

impl Drop for IndexFiles {
    fn drop(&mut self) {
        let _ = self.finish_seal();
        if let Some(merge) = self.merge.take() {
            merge.is_cancelled.store(true, Relaxed);
            let _ = merge.thread.join();
        }
    }
}

impl KeyIndex for IndexFiles {
    fn id(&self) -> u64 {
        self.identity.id
    }

    fn secret(&self) -> [u8; 16] {
        self.identity.secret
    }

    fn put(&mut self, slot: Slot, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.journal.push(Entry { slot, key, value });
        if self.journal.bytes() < self.journal_bytes {
            Ok(())
        } else {
            self.seal().map_err(|error| self.explain(error))
        }
    }

    fn list(&mut self, slot: Slot, after: &[u8], limit: usize) -> Result<Vec<IndexEntry>> {
        if self.sealing.as_ref().is_some_and(|(_, thread)| thread.is_finished()) {
            self.finish_seal().map_err(|error| self.explain(error))?;
        }
        let runs: Vec<_> = self.runs.iter().map(|run| &**run).filter(|run| run.may_have(slot)).collect();
        let parts = [&self.journal].into_iter().chain(self.sealing.iter().map(|(part, _)| &**part));
        let mut newest: Vec<_> = parts.flat_map(|part| part.of_slot(slot)).filter(|entry| entry.key > after).collect();
        newest.sort_by_key(|entry| entry.key);
        newest.dedup_by_key(|entry| entry.key);
        if runs.is_empty() && newest.is_empty() {
            return Ok(Vec::new());
        }
        let from = Entry { slot, key: after, value: None };
        self.collect(from, newest, runs, limit, |found| found == slot).map_err(|error| self.explain(error))
    }

    fn list_map(&mut self, map: u32, after: Option<&IndexEntry>, limit: usize) -> Result<Vec<IndexEntry>> {
        if after.is_none() {
            self.seal().and_then(|()| self.finish_seal()).map_err(|error| self.explain(error))?;
        }
        let slot = Slot { map, bucket: after.map_or(0, |entry| entry.bucket) };
        let from = Entry { slot, key: after.map_or(&[], |entry| &entry.key), value: None };
        let runs = self.runs.iter().map(|run| &**run).collect();
        self.collect(from, Vec::new(), runs, limit, |found| found.map == map).map_err(|error| self.explain(error))
    }

    fn offset(&self) -> u64 {
        self.journal.start + self.journal.bytes() as u64
    }

    fn commit(&mut self) -> Result<()> {
        self.write_journal().map_err(|error| self.explain(error))
    }

    fn release(&mut self, offset: u64, mut maps: Vec<u32>) -> Result<()> {
        self.finish_merge().map_err(|error| self.explain(error))?;
        for span in self.runs.iter().map(|run| &run.span).filter(|span| span.end <= offset) {
            if span.start >= self.released {
                fs::remove_file(journal::path_of(&self.folder, span.start)).map_err(|error| self.explain(error))?;
                self.released = span.end;
            }
        }
        maps.sort_unstable();
        self.start_merge(maps);
        Ok(())
    }
}
