//! The production capture loop, over a log and a dispatcher that stop at every call so that the world can move.

use crate::index::{Disk, IgnoreCase, MemoryIndex};
use crate::source::{self, Event, Source, offset};
use corosensei::{Coroutine, Yielder};
use rowtide::api::{Checkpoint, Control, Dispatcher, Inbox, Position, Request, RunContext, SavedState, SourceOptions};
use rowtide::api::{SetAside, SourceSetup, Status};
use rowtide::capture::{self, ChangeLog, Events, Opening, SnapshotSource, Start};
use rowtide_core::capture::{Answer, Capture, Contents, Described, Found, Job, LogOffset, Progress, TargetStatus};
use rowtide_core::capture::{Collator, ForeignKey};
use rowtide_core::{Error, Key, Origin, Receipts, Result, Schema, Span, Step, ToSave, Window};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// What outlasts a crash of the capture.
pub struct Surroundings {
    pub random: fastrand::Rng,
    pub source: Source,
    /// The source's clock, in seconds. It may jump.
    pub now: u32,
    /// What the loop's timers go by.
    pub elapsed: Duration,
    /// Counts the world's steps. It stands in for the source's clock where that must not jump: in commit times.
    pub steps: u64,
    /// The requests that wait in the inbox, by name. One with no keys is for a resync.
    pub requests: Vec<(String, Vec<Key>)>,
    /// The step at which the source last changed, or a request was last taken.
    pub last_news: u64,
    /// Whether the next wait for the log fails.
    pub drops_connection: bool,
}

impl Surroundings {
    pub fn pass(&mut self, milliseconds: u64) {
        let before = self.elapsed;
        self.elapsed += Duration::from_millis(milliseconds);
        self.now += (self.elapsed.as_secs() - before.as_secs()) as u32;
    }
}

/// A job that a reader works on.
pub struct Reading {
    pub job: Job,
    /// How many events had been read when the job was made.
    pub read_to: usize,
    pub found: Option<Found>,
}

/// What a process shares with its other threads, and loses in a crash.
#[derive(Default)]
pub struct Threads {
    pub window: Window<Checkpoint>,
    /// What is being saved.
    pub to_save: Option<ToSave<Checkpoint>>,
    pub readings: Vec<Reading>,
    pub answers: Vec<Answer>,
}

pub struct Process {
    pub threads: Rc<RefCell<Threads>>,
    pub control: Rc<Control>,
    capture: Coroutine<(), (), Result<()>>,
}

impl Process {
    pub fn start(around: &Rc<RefCell<Surroundings>>, saved: SavedState, target_status: TargetStatus) -> Self {
        let threads = Rc::<RefCell<Threads>>::default();
        let control = Rc::new(Control::new(|error| panic!("{error}")));
        let capture = Coroutine::new({
            let around = around.clone();
            let threads = threads.clone();
            let control = control.clone();
            move |yielder: &Yielder<(), ()>, ()| {
                Machine { around: &around, threads: &threads, yielder }.run(&control, &saved, target_status)
            }
        });
        Self { threads, control, capture }
    }

    /// Runs the loop until its next call. The outcome, once the session has ended.
    pub fn step(&mut self) -> Option<Result<()>> {
        self.capture.resume(()).as_return()
    }
}

/// How many events have been read.
#[derive(Serialize, Deserialize)]
struct ModelPosition {
    events: usize,
}

impl Position for ModelPosition {
    const KIND: &'static str = "model";

    fn describe(&self) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy)]
struct Machine<'a> {
    around: &'a Rc<RefCell<Surroundings>>,
    threads: &'a RefCell<Threads>,
    yielder: &'a Yielder<(), ()>,
}

impl Machine<'_> {
    fn run(self, control: &Control, saved: &SavedState, target_status: TargetStatus) -> Result<()> {
        let mut around = self.around.borrow_mut();
        around.pass(1);
        let end = around.source.log.len();
        let position = saved.position::<ModelPosition>()?.map_or(end, |position| position.events);
        let opening = Opening { tables: vec![source::name()], log_end: offset(end), gap: None };
        let log = ModelLog { machine: self, opening, position, rows_read: 0, received: position };
        let options = SourceOptions { readers: 1, chunk_rows: around.random.usize(2..8), ..SourceOptions::default() };
        let start = Start {
            source_time: Duration::from_millis(around.steps),
            takeover_time: Duration::new(around.now.into(), around.elapsed.subsec_nanos()),
            greeting: String::new(),
        };
        drop(around);
        let epoch = Instant::now();
        let context = RunContext {
            setup: SourceSetup { options: &options, saved, target: &*rowtide::connectors::parse("-")?.into_target()? },
            control,
            status: &Status::default(),
            set_aside: &SetAside::default(),
            dispatcher: &self,
            target_status,
            after_loss: false,
            held_since: epoch,
            now: &|| epoch + self.around.borrow().elapsed,
            open_inbox: &|| Some(Box::new(ModelInbox(self.around.clone()))),
            open_index: &|mark| Ok(Box::new(MemoryIndex::open(&Disk::default(), mark))),
            open_dead_letters: &|| Ok(None),
        };
        capture::run(log, start, &context)
    }

    fn pause(self) {
        self.yielder.suspend(());
    }
}

impl Dispatcher for Machine<'_> {
    fn push(&self, step: Step<Checkpoint>) {
        self.threads.borrow_mut().window.push(step);
    }

    fn wait_for_room(&self) -> Result<()> {
        self.has_room(Duration::MAX).map(drop)
    }

    fn has_room(&self, _: Duration) -> Result<bool> {
        self.pause();
        Ok(true)
    }

    fn drain(&self) -> Result<()> {
        while !self.threads.borrow().window.is_drained() {
            self.pause();
        }
        Ok(())
    }

    fn saved_number(&self) -> u64 {
        0
    }

    fn take_receipts(&self) -> Option<Receipts> {
        None
    }

    fn set_source_clock(&self, _: Duration) {}

    fn source_clock(&self) -> Duration {
        Duration::from_millis(self.around.borrow().steps)
    }
}

struct ModelInbox(Rc<RefCell<Surroundings>>);

impl Inbox for ModelInbox {
    fn requests(&mut self) -> Result<Vec<(String, Request)>> {
        let request = |(name, keys): &(String, Vec<Key>)| {
            let resync = Vec::from_iter(keys.is_empty().then(source::name));
            (name.clone(), Request { resync, keys: vec![(source::name(), keys.clone())] })
        };
        Ok(self.0.borrow().requests.iter().map(request).collect())
    }

    fn remove(&mut self, request: &str) -> Result<()> {
        let mut around = self.0.borrow_mut();
        around.requests.retain(|(name, _)| name != request);
        around.last_news = around.steps;
        Ok(())
    }
}

struct ModelLog<'a> {
    machine: Machine<'a>,
    opening: Opening,
    /// How many events have been read to their end.
    position: usize,
    /// How many rows of the next have been read.
    rows_read: usize,
    /// How many events have arrived.
    received: usize,
}

impl ModelLog<'_> {
    /// Takes one row of a transaction, or all of any other event. True at the event's end.
    fn follow(&mut self, capture: &mut Capture) -> Result<bool> {
        let source = &self.machine.around.borrow().source;
        let id = capture.track(&source::name());
        match (&source.log[self.position], capture.schema(id).map(|schema| Schema::clone(schema))) {
            (Event::Rows(_) | Event::Partial(_), None) => {}
            (Event::Rows(changes), _) => {
                let Some((before, after)) = changes.get(self.rows_read) else { return Ok(true) };
                let before = before.as_ref().map(|row| Span::append(capture.images(), row));
                let after = after.as_ref().map(|row| Span::append(capture.images(), row));
                capture.change(id, before, after, true);
                return Ok(self.rows_read + 1 == changes.len());
            }
            (Event::Partial(row), _) => {
                let span = Some(Span::append(capture.images(), row));
                capture.partial_change(id, span, span, true);
            }
            (Event::Unlogged, _) => capture.request_snapshot(id, "a cascade"),
            (Event::Truncate, _) => capture.truncate(id),
            (Event::Revise(revise), Some(mut schema)) => {
                revise(&mut schema);
                capture.revise(id, schema);
            }
            (Event::Rewrite, Some(_)) => {
                let schema = source.history[self.position + 1].schema.clone();
                capture.regenerate(id, schema, Contents::Unknown("a rewrite"))?;
            }
            _ => {
                capture.touch(id);
                capture.lose_track(id, "unknown DDL");
            }
        }
        Ok(true)
    }
}

impl ChangeLog for ModelLog<'_> {
    fn receive(&mut self, _: Duration) -> Result<bool> {
        self.machine.pause();
        let around = &mut *self.machine.around.borrow_mut();
        if std::mem::take(&mut around.drops_connection) {
            return Err(Error::retry("the connection has dropped"));
        }
        self.received = around.source.log.len().min(self.received + around.random.usize(..4));
        Ok(self.has_event())
    }

    fn has_event(&self) -> bool {
        self.position < self.received
    }

    fn read(&mut self, events: &mut Events<'_>) -> Result<()> {
        self.machine.pause();
        let around = self.machine.around.borrow();
        let has_rows = matches!(around.source.log[self.position], Event::Rows(_) | Event::Partial(_) | Event::Truncate);
        events.begin(Origin { time_ms: around.source.commit_times[self.position], ..Origin::default() });
        drop(around);
        if has_rows {
            // A new schema is announced behind a checkpoint at the transaction's start.
            events.capture.expect_rows(events.capture.ids()[0]);
            events.emit(|progress| self.checkpoint(progress))?;
        }
        if self.follow(&mut events.capture)? {
            self.position += 1;
            self.rows_read = 0;
        } else {
            self.rows_read += 1;
        }
        Ok(())
    }

    fn offset(&self) -> Option<LogOffset> {
        (self.rows_read == 0).then(|| offset(self.position))
    }

    fn has_reached_end(&self) -> bool {
        offset(self.position) >= self.opening.log_end
    }

    fn source_time(&mut self) -> Result<Duration> {
        Ok(Duration::from_secs(self.machine.around.borrow().now.into()))
    }

    fn checkpoint(&self, progress: Progress) -> Checkpoint {
        Checkpoint::new(&ModelPosition { events: self.position }, Some(progress))
    }

    fn confirm(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn snapshots(&mut self) -> Option<&mut dyn SnapshotSource> {
        Some(self)
    }
}

impl SnapshotSource for ModelLog<'_> {
    fn opening(&self) -> &Opening {
        &self.opening
    }

    fn foreign_keys(&self) -> Vec<ForeignKey> {
        Vec::new()
    }

    fn querier(&self) -> Option<Box<dyn rowtide_core::view::Querier>> {
        None
    }

    fn collator(&self) -> Box<dyn Collator> {
        Box::new(IgnoreCase)
    }

    fn log_end(&mut self) -> Result<LogOffset> {
        Ok(offset(self.machine.around.borrow().source.log.len()))
    }

    fn check_catalog(&mut self, Events { capture, .. }: &mut Events<'_>) -> Result<()> {
        if capture.unchecked().is_empty() {
            return Ok(());
        }
        while self.machine.around.borrow().source.visible < self.position {
            self.machine.pause();
        }
        let schema = self.machine.around.borrow().source.in_view().schema.clone();
        self.machine.pause();
        let described = Described { left_out_indexes: Vec::new(), schema, rows: 0, row_bytes: 0 };
        capture.catalog_read(capture.ids()[0], Some(described), self.log_end()?);
        Ok(())
    }

    fn prepare_chunks(&mut self, events: &mut Events<'_>) -> Result<()> {
        *events.capture.origin_mut() = Origin::default();
        Ok(())
    }

    fn assign(&mut self, jobs: Vec<Job>, _: &Capture) {
        let reading = |job| Reading { job, read_to: self.position, found: None };
        self.machine.threads.borrow_mut().readings.extend(jobs.into_iter().map(reading));
    }

    fn collect(&mut self, capture: &mut Capture, _: Duration) -> Result<()> {
        self.machine.threads.borrow_mut().answers.drain(..).for_each(|answer| capture.answer(answer));
        Ok(())
    }
}
