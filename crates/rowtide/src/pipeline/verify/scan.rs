//! Goes through both sides in parallel, and names the rows that differ at first sight.

use crate::api::KeyPage;
use crate::pipeline::compare::{Sides, Table};
use crate::util::lock;
use rowtide_core::capture::{Found, KeyRange, Task};
use rowtide_core::{Error, Key, Result};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::Scope;
use std::time::{Duration, Instant};

const CHUNK_ROWS: usize = 5000;

/// Rows that differ at first sight, with their table's index.
pub(super) type Sighting = (usize, KeyPage);

/// One task for a comparing thread.
enum Work {
    /// Rows of the source, to be looked up in the target.
    Range(KeyRange),
    /// Keys of the target, to be looked up in the source.
    Keys(KeyPage),
}

/// One pass over both sides of some tables.
pub(super) struct Scan<'a> {
    tables: &'a [Table],
    /// The tables to scan, as indexes into `tables`.
    wanted: &'a [usize],
    /// The most source rows to read in a second.
    rate: Option<u32>,
    started: Instant,
    rows: AtomicU64,
    is_cancelled: AtomicBool,
}

impl<'a> Scan<'a> {
    pub fn new(tables: &'a [Table], wanted: &'a [usize], rate: Option<u32>) -> Self {
        Self { tables, wanted, rate, started: Instant::now(), rows: 0.into(), is_cancelled: false.into() }
    }

    /// How many of the source's rows have been read.
    pub fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    /// Has each thread end when it next has something to pass on.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Starts the threads. The `splitter` cuts the source into ranges, the `lister` lists the target's keys, and the
    /// `comparers` look both up on the other side. The channel closes when all are done.
    pub fn start<'s>(
        &'s self,
        threads: &'s Scope<'s, '_>,
        mut splitter: Sides,
        mut lister: Sides,
        comparers: Vec<Sides>,
    ) -> Receiver<Result<Sighting>> {
        let (ranges, queue) = sync_channel(comparers.len());
        let (found, suspects) = sync_channel(comparers.len());
        let keys = ranges.clone();
        let queue = Arc::new(Mutex::new(queue));
        let spawn = |work: Box<dyn FnOnce() -> Result<()> + Send + 's>| {
            let found = found.clone();
            threads.spawn(move || work().map_err(|error| found.send(Err(error))));
        };
        let each = move |work: &mut dyn FnMut(usize, &Table) -> Result<()>| {
            self.wanted.iter().try_for_each(|place| work(*place, &self.tables[*place]))
        };
        spawn(Box::new(move || {
            each(&mut |place, table| {
                split(&mut splitter, table, |range| self.emit(&ranges, (place, Work::Range(range))))
            })
        }));
        spawn(Box::new(move || {
            each(&mut |place, table| list(&mut lister, table, |page| self.emit(&keys, (place, Work::Keys(page)))))
        }));
        for mut sides in comparers {
            let queue = queue.clone();
            let found = found.clone();
            let next = move || lock(&queue).recv().ok();
            spawn(Box::new(move || {
                std::iter::from_fn(next).try_for_each(|(place, work)| self.look_up(&mut sides, place, work, &found))
            }));
        }
        suspects
    }

    fn emit<T>(&self, to: &SyncSender<T>, item: T) -> Result<()> {
        let is_wanted = !self.is_cancelled.load(Relaxed) && to.send(item).is_ok();
        is_wanted.then_some(()).ok_or_else(|| Error::stop("the comparison has ended"))
    }

    fn look_up(&self, sides: &mut Sides, place: usize, work: Work, found: &SyncSender<Result<Sighting>>) -> Result<()> {
        let page = match work {
            Work::Range(range) => KeyPage {
                keys: compare(sides, &self.tables[place], range, |rows| self.count(rows))?,
                ..KeyPage::default()
            },
            Work::Keys(page) => KeyPage { keys: sides.unknown(&self.tables[place], &page.keys)?, ..page },
        };
        if page.keys.is_empty() && page.strays.is_empty() { Ok(()) } else { self.emit(found, Ok((place, page))) }
    }

    /// Counts rows as read, and sleeps as long as the rate demands.
    fn count(&self, rows: usize) {
        let total = Duration::from_secs(self.rows.fetch_add(rows as u64, Relaxed) + rows as u64);
        std::thread::sleep(
            self.rate.map_or(Duration::ZERO, |rate| (total / rate).saturating_sub(self.started.elapsed())),
        );
    }
}

/// Calls `each` with key ranges of about `CHUNK_ROWS` rows, which together cover all keys.
fn split(sides: &mut Sides, table: &Table, each: impl Fn(KeyRange) -> Result<()>) -> Result<()> {
    let mut range = KeyRange::default();
    while let Found::Bound(Some(key)) =
        sides.read(&table.source, &Task::Split { range: range.clone(), rows: CHUNK_ROWS })?
    {
        each(KeyRange { after: range.after.replace(key.clone()), through: Some(key) })?;
    }
    each(range)
}

/// The keys of the range's rows that the target lacks, or has otherwise.
fn compare(sides: &mut Sides, table: &Table, mut range: KeyRange, count: impl Fn(usize)) -> Result<Vec<Key>> {
    let mut suspects = Vec::new();
    loop {
        let compared = sides.compare_first(table, range.clone(), 2 * CHUNK_ROWS)?;
        count(compared.rows);
        suspects.extend(compared.suspects);
        let Some(last) = compared.last else { return Ok(suspects) };
        range.after = Some(last);
    }
}

/// Calls `each` with every page of the target's keys.
fn list(sides: &mut Sides, table: &Table, each: impl Fn(KeyPage) -> Result<()>) -> Result<()> {
    let mut after = None;
    loop {
        let mut page = sides.target_keys(table, after.as_ref())?;
        after = page.next.take();
        each(page)?;
        if after.is_none() {
            return Ok(());
        }
    }
}
