//! Drives the capture through cascades and a table without a key, with crashes and with reads that lag.

mod database;
mod target;

use crate::index::{Disk, IgnoreCase, MemoryIndex};
use crate::source::offset;
use database::{Database, Event, KEYLESS, Values, number_of, pack, piece, schema};
use rowtide_core::capture::{
    Answer, Capture, Described, Found, GapPolicy, Indexing, Job, Options, Progress, Rules, TargetStatus, Task,
};
use rowtide_core::{Clock, Error, Key, Span, Step, Version};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;
use target::Target;

type Outcome<T = ()> = Result<T, Error>;

thread_local! {
    /// Whether the capture has said that a table may differ.
    static HAS_WARNED: Cell<bool> = const { Cell::new(false) };
}

struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        HAS_WARNED.set(HAS_WARNED.get() || record.level() == log::Level::Warn);
        if std::env::var_os("SEED").is_some() {
            println!("{}", record.args());
        }
    }

    fn flush(&self) {}
}

/// Which faults this run has.
#[derive(Debug)]
struct Climate {
    crashes: bool,
    loses_index: bool,
    is_foreign: bool,
    /// The log has only the columns that it needs.
    is_minimal: bool,
    /// Truncates, resyncs, and writes with foreign keys off.
    is_wild: bool,
    has_keyless_child: bool,
    left_out: Option<usize>,
    /// Out of 100 steps, how many commit, and how many read the log.
    pace: (u32, u32),
}

struct Reading {
    job: Job,
    read_to: usize,
    found: Option<Found>,
}

struct Process {
    capture: Capture,
    /// How many transactions have been read, and how many events of the next.
    position: (usize, usize),
    readings: Vec<Reading>,
    /// The rest of each query.
    scans: BTreeMap<u64, Vec<Key>>,
    /// The last checkpoint that is not saved yet, and its position.
    unsaved: Option<(Progress, usize)>,
}

pub struct World {
    random: fastrand::Rng,
    climate: Climate,
    database: Database,
    /// How many transactions queries can see.
    visible: usize,
    now: Duration,
    disk: Disk,
    saved: (Progress, usize),
    process: Option<Process>,
    target: Target,
    highest: Version,
    /// How many reads of whole tables, or of parts of those, were asked for.
    passes: usize,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let _ = log::set_logger(&Warnings);
        log::set_max_level(if std::env::var_os("SEED").is_some() {
            log::LevelFilter::Debug
        } else {
            log::LevelFilter::Warn
        });
        HAS_WARNED.set(false);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut one_in = |count: u8| random.u8(..count) == 0;
        let [crashes, loses_index, is_foreign, is_minimal, is_wild, has_keyless_child, leaves_out] =
            [2, 4, 4, 5, 3, 4, 5].map(&mut one_in);
        let climate = Climate {
            crashes,
            loses_index: crashes && loses_index,
            is_foreign,
            is_minimal: is_minimal && !is_foreign,
            is_wild,
            has_keyless_child,
            left_out: leaves_out.then(|| random.usize(..3)),
            pace: (random.u32(1..12), random.u32(10..50)),
        };
        Self {
            database: Database::new(&mut random, has_keyless_child),
            random,
            climate,
            visible: 0,
            now: Duration::ZERO,
            disk: Disk::default(),
            saved: Default::default(),
            process: None,
            target: Target::default(),
            highest: Version::ZERO,
            passes: 0,
        }
    }

    pub fn run(mut self) -> Result<(), String> {
        self.round().map_err(|error| error.cause)?;
        let passes = self.passes;
        self.round().map_err(|error| error.cause)?;
        let Climate { loses_index, is_minimal, is_wild, has_keyless_child, left_out, .. } = self.climate;
        let may_pass = loses_index || is_minimal || is_wild || has_keyless_child || left_out.is_some();
        if may_pass || passes == self.passes { Ok(()) } else { Err("a table was read again".into()) }
    }

    /// Writes for a while. The target must then be equal as soon as the capture says that all is sent.
    fn round(&mut self) -> Outcome {
        self.step()?;
        for _ in 0..self.random.u32(..1200) {
            match self.random.u32(..1000) {
                0..4 if self.climate.crashes => self.crash(),
                4 if self.climate.is_wild && !self.climate.is_foreign => self.resync()?,
                chance if chance % 100 < self.climate.pace.0 => {
                    self.database.write(&mut self.random, self.climate.is_wild)
                }
                _ => self.step()?,
            }
        }
        let end = (self.database.log.len(), 0);
        self.run_until(|process| process.position == end)?;
        self.process.as_mut().unwrap().capture.note_pending();
        self.run_until(|process| process.capture.has_sent_pending())?;
        self.deliver(true);
        self.compare()?;
        self.run_until(|process| process.capture.is_idle())?;
        self.process.as_mut().unwrap().capture.checkpoint();
        self.deliver(true);
        self.saved = self.process.as_mut().unwrap().unsaved.take().unwrap();
        self.compare()
    }

    fn run_until(&mut self, is_done: impl Fn(&mut Process) -> bool) -> Outcome {
        for _ in 0..100_000 {
            self.step()?;
            if is_done(self.process.as_mut().unwrap()) {
                return Ok(());
            }
        }
        Err(Error::stop("it never comes to rest"))
    }

    fn selected(&self) -> impl Iterator<Item = usize> {
        (0..=KEYLESS).filter(|table| Some(*table) != self.climate.left_out)
    }

    fn start(&mut self) -> Outcome<Process> {
        let (progress, position) = self.saved.clone();
        let progress: Progress = serde_json::from_str(&serde_json::to_string(&progress).unwrap()).unwrap();
        let options = Options {
            max_jobs: self.random.usize(1..5),
            max_chunk_rows: self.random.usize(2..8),
            copy_rate: None,
            gaps: if self.climate.is_foreign { GapPolicy::Stop } else { GapPolicy::Snapshot },
            foreign_format: self.climate.is_foreign,
            row_keys: !self.climate.is_foreign,
            once: false,
        };
        let indexing = Indexing {
            index: Box::new(MemoryIndex::open(&self.disk, progress.index)),
            collator: Box::new(IgnoreCase),
            foreign_keys: self.database.foreign_keys(),
            log_end: offset(self.database.log.len()),
        };
        let clock = Clock::start(std::time::Duration::from_secs(2), self.highest.max(progress.highest()));
        let mut capture = Capture::new(progress, clock, options, Rules::default(), Some(indexing));
        for name in self.selected().map(|table| schema(table).name) {
            if capture.find(&name).is_none() {
                let id = capture.track(&name);
                capture.resync(id, "it is new")?;
            }
        }
        capture.reconcile(&TargetStatus { intact: true, ..TargetStatus::default() })?;
        capture.gate();
        Ok(Process { capture, position: (position, 0), readings: Vec::new(), scans: BTreeMap::new(), unsaved: None })
    }

    fn crash(&mut self) {
        self.process = None;
        self.disk.borrow_mut().id += u64::from(self.climate.loses_index && self.random.bool());
        log::debug!("crash");
    }

    fn resync(&mut self) -> Outcome {
        let Some(Process { capture, position: (_, 0), .. }) = &mut self.process else { return Ok(()) };
        capture.resync(self.random.choice(capture.ids()).unwrap(), "it was asked for")?;
        capture.gate();
        self.deliver(false);
        Ok(())
    }

    fn step(&mut self) -> Outcome {
        if self.process.is_none() {
            self.process = Some(self.start()?);
        }
        self.now += Duration::from_millis(self.random.u64(..50));
        let process = self.process.as_mut().unwrap();
        match self.random.u32(..100) {
            chance if chance < self.climate.pace.1 => self.read_log()?,
            ..60 => self.visible = self.database.log.len().min(self.visible + 2),
            60..62 if process.position.1 == 0 => process.capture.checkpoint(),
            62..64 => self.saved = process.unsaved.take().unwrap_or(self.saved.clone()),
            64..76 if process.position.1 == 0 => self.plan()?,
            _ => self.read_chunk(),
        }
        let flushes = self.random.bool();
        self.deliver(flushes);
        Ok(())
    }

    fn read_log(&mut self) -> Outcome {
        let Process { capture, position, .. } = self.process.as_mut().unwrap();
        let Some(events) = self.database.log.get(position.0) else { return Ok(()) };
        let Some(event) = events.get(position.1) else {
            *position = (position.0 + 1, 0);
            return capture.advance(offset(position.0));
        };
        position.1 += 1;
        let (table, before, after, is_checked) = match event {
            Event::Change { table, before, after, is_checked } => (schema(*table), before, after, *is_checked),
            Event::Truncate(table) => {
                capture.find(&schema(*table).name).into_iter().for_each(|id| capture.truncate(id));
                return Ok(());
            }
        };
        let shown = |values: &Option<Values>| values.as_ref().map(|values| pack(values, |_| true));
        log::debug!("{}: {} {:?} {:?} {is_checked}", position.0, table.name, shown(before), shown(after));
        let Some(id) = capture.find(&table.name).filter(|id| capture.schema(*id).is_some()) else {
            capture.find(&table.name).into_iter().for_each(|id| capture.note_rows(id));
            for key in self
                .database
                .foreign_keys()
                .iter()
                .filter(|key| key.parent == table.name && before.is_some() && is_checked)
            {
                key.deletes(after.is_none())
                    .into_iter()
                    .for_each(|deletes| capture.doubt(&key.child, deletes, after.is_some(), &key.parent));
            }
            return Ok(());
        };
        capture.expect_rows(id);
        capture.set_cascading(is_checked);
        let is_whole = !self.climate.is_minimal || table.key.is_empty();
        let is_set = |new: &Values, place: usize| before.as_ref().is_none_or(|old| old[place] != new[place]);
        let old = before.as_ref().map(|old| pack(old, |place| is_whole || table.is_key(place)));
        let new = after.as_ref().map(|new| pack(new, |place| is_whole || is_set(new, place)));
        let [old, new] = [old, new].map(|row| row.map(|row| Span::append(capture.images(), &row.0)));
        if is_whole {
            capture.change(id, old, new, true)
        } else {
            capture.partial_change(id, old, new, true)
        }
        capture.check()
    }

    fn plan(&mut self) -> Outcome {
        let Process { capture, position, readings, .. } = self.process.as_mut().unwrap();
        for name in capture.unchecked() {
            let described =
                Described { schema: schema(number_of(&name)), rows: 10, row_bytes: 0, left_out_indexes: Vec::new() };
            capture.catalog_read(capture.find(&name).unwrap(), Some(described), offset(self.database.log.len()));
        }
        capture.advance(offset(position.0))?;
        for job in capture.plan(self.now)? {
            self.passes += usize::from(!matches!(job.task, Task::Keys(_)));
            readings.push(Reading { job, read_to: position.0, found: None });
        }
        Ok(())
    }

    fn read_chunk(&mut self) {
        let Process { capture, readings, scans, .. } = self.process.as_mut().unwrap();
        let Some(place) = self.random.choice(0..readings.len()) else { return };
        let Reading { job, read_to, found } = &mut readings[place];
        let tables = &self.database.history[self.visible];
        if let Some(found) = found.take() {
            let is_later_piece = matches!(job.task, Task::Scan { is_first: false, .. });
            let high = offset(if is_later_piece { 0 } else { self.database.log.len() });
            capture.answer(Answer { id: job.id, low: offset(*read_to), high, found });
            readings.remove(place);
        } else if self.visible >= *read_to {
            *found = Some(match job.task {
                Task::Scan { query, rows, .. } => {
                    let all = || tables[KEYLESS].values().map(|row| pack(row, |_| true)).collect();
                    Found::Rows(piece(scans.entry(query).or_insert_with(all), rows))
                }
                _ => database::select(tables, &job.schema, &job.task),
            });
        }
    }

    fn deliver(&mut self, flushes: bool) {
        let Process { capture, position, unsaved, .. } = self.process.as_mut().unwrap();
        if flushes {
            capture.flush();
        }
        while let Some(step) = capture.next_step() {
            match step {
                Step::Batch(batch) => {
                    for change in &batch.changes {
                        log::debug!(
                            "  {:?} {} {:?}",
                            change.op,
                            batch.schemas[change.schema].name,
                            batch.keyed_row(change).map(Key::from_iter)
                        );
                        self.highest = self.highest.max(change.version);
                    }
                    self.target.apply(&batch, !self.climate.is_foreign);
                }
                Step::Tick(_) => {}
                Step::Checkpoint(progress) => *unsaved = Some((progress, position.0)),
                Step::Gate(progress) => {
                    *unsaved = None;
                    self.saved = (progress, position.0);
                }
            }
        }
    }

    /// In another tool's format, a table may differ once that has been said, and rows without a key cannot be applied.
    fn compare(&self) -> Outcome {
        for table in
            self.selected().filter(|table| !self.climate.is_foreign || (*table != KEYLESS && !HAS_WARNED.get()))
        {
            let name = schema(table).name;
            let mut held: Vec<_> =
                self.target.tables.get(&name).into_iter().flatten().map(|(_, (_, row))| row.clone()).collect();
            let mut wanted: Vec<_> = self.database.latest()[table].values().map(|row| pack(row, |_| true)).collect();
            held.sort();
            wanted.sort();
            if held != wanted {
                return Err(Error::stop(format!(
                    "{:?}\n{:?}\nthe target's {name} has\n{held:?}\nand the source's\n{wanted:?}",
                    self.climate, self.database.references
                )));
            }
        }
        Ok(())
    }
}
