//! One run: a source, a capture that crashes, and two writers, each taking a step at random.

use crate::source::{self, Event, STEADY_KEY, Source, key_number, offset};
use crate::store::{Memory, Writer};
use rowtide_core::capture::{
    Answer, Capture, Contents, Described, Found, GapPolicy, Job, Options, Progress, TargetStatus,
};
use rowtide_core::message::{Decoder, Encoder};
use rowtide_core::{Batch, Clock, Duty, Fault, Key, Op, Schema, Span, Ticket, Version, Window};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

type Outcome = Result<(), String>;

/// A position, and the capture's progress.
type Checkpoint = (usize, Progress);

#[derive(Clone, Default)]
struct State {
    tick: u32,
    checkpoint: Option<Checkpoint>,
}

struct Reader {
    job: Job,
    read_to: usize,
    found: Option<Found>,
}

struct Process {
    capture: Capture,
    position: usize,
    window: Window<Checkpoint>,
    duty: Option<Duty<Checkpoint>>,
    readers: Vec<Reader>,
}

impl Process {
    fn emit(&mut self) {
        while let Some(step) = self.capture.next_step() {
            self.window.push(step.map(|progress| (self.position, progress)));
        }
    }
}

/// Which faults this run has.
struct Climate {
    /// Messages go through a queue that reorders and repeats them. Otherwise the writers take batches directly.
    queued: bool,
    crashes: bool,
    loses_state: bool,
    clock_jumps: bool,
    wild: bool,
    /// Partial images with nothing wilder, since the copies that follow from that would hide a fault.
    partial: bool,
    /// How likely each kind of step is.
    weights: Vec<u32>,
}

struct Busy {
    /// `None` once its capture has crashed, and in a queue's consumer.
    ticket: Option<Ticket>,
    lines: Vec<Vec<u8>>,
}

pub struct World {
    random: fastrand::Rng,
    climate: Climate,
    source: Source,
    now: u32,
    steps: u64,
    /// Every state that was ever saved. The last one is in force.
    states: Vec<State>,
    process: Option<Process>,
    queue: Vec<Vec<u8>>,
    memory: Rc<RefCell<Memory>>,
    writers: Vec<(Writer, Option<Busy>)>,
    resync_wanted: bool,
    went_back: bool,
    versions: BTreeSet<Version>,
    /// What a consumer of the ordered stream holds.
    consumed: BTreeMap<Key, Vec<u8>>,
    had_steady_row: bool,
    first_copy_is_sent: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (crashes, loses_state) = (random.u8(..4) > 0, random.bool());
        let climate = Climate {
            queued: random.bool(),
            crashes,
            loses_state: crashes && loses_state,
            // Losing the state and the clock at once is a stated limit behind a queue.
            clock_jumps: !loses_state && random.bool(),
            wild: random.u8(..3) > 0,
            partial: random.bool(),
            weights: (0..STEPS.len()).map(|_| 1 << random.u32(..4)).collect(),
        };
        let (memory, text_key) = (Rc::default(), random.u8(..3) == 0);
        Self {
            source: Source::new(&mut random, text_key),
            random,
            climate,
            now: 1000,
            steps: 0,
            states: vec![State::default()],
            process: None,
            queue: Vec::new(),
            writers: (0..2).map(|_| (Writer::new(&memory), None)).collect(),
            memory,
            resync_wanted: false,
            went_back: false,
            versions: BTreeSet::new(),
            consumed: BTreeMap::new(),
            had_steady_row: false,
            first_copy_is_sent: false,
        }
    }

    pub fn run(mut self) -> Outcome {
        for _ in 0..self.random.u32(100..1500) {
            match self.random.u32(..200) {
                0..12 => self.source.write(&mut self.random, self.climate.wild, self.climate.partial),
                12 if self.climate.crashes => self.crash()?,
                13 if self.climate.clock_jumps => self.now -= self.random.u32(..20),
                14..20 if self.climate.queued => self.crash_consumer(),
                20 if (self.climate.wild || self.first_copy_is_sent) && self.random.u8(..4) == 0 => {
                    self.resync_wanted = true
                }
                _ => self.step()?,
            }
        }
        for _ in 0..200_000 {
            self.step()?;
            if self.is_at_rest() {
                return self.compare();
            }
        }
        Err("it never comes to rest".into())
    }

    fn step(&mut self) -> Outcome {
        self.steps += 1;
        let mut pick = self.random.u32(..self.climate.weights.iter().sum::<u32>());
        let index = self
            .climate
            .weights
            .iter()
            .position(|weight| pick.checked_sub(*weight).map(|left| pick = left).is_none())
            .unwrap();
        let mut process = self.process.take().map_or_else(|| self.start(), Ok)?;
        STEPS[index](self, &mut process)?;
        process.emit();
        self.process = Some(process);
        self.check_steady_row().and_then(|()| self.check_floor())
    }

    fn start(&mut self) -> Result<Process, String> {
        let state = self.states.last().unwrap();
        let (position, mut progress) = state.checkpoint.clone().unwrap_or((self.source.log.len(), Progress::default()));
        // A reconnect finds the state in memory, and a restart on disk.
        if self.random.bool() {
            progress = serde_json::from_str(&serde_json::to_string(&progress).unwrap()).unwrap();
        }
        let clock = Clock::start(self.now, Version::start_of(state.tick).max(progress.highest()));
        let options = Options {
            max_jobs: 3,
            max_chunk_rows: self.random.usize(2..8),
            copy_rate: None,
            gaps: GapPolicy::Snapshot,
            foreign_format: false,
            once: false,
        };
        let mut capture = Capture::new(progress, clock, options);
        capture.track(&source::name());
        if !self.climate.queued {
            let generations =
                self.memory.borrow().meta.iter().map(|meta| (source::name(), meta.schema.generation)).collect();
            capture
                .reconcile(&TargetStatus { intact: true, generations, lists_all: true, ..TargetStatus::default() })
                .map_err(|error| error.cause)?;
        }
        Ok(Process { capture, position, window: Window::default(), duty: None, readers: Vec::new() })
    }

    /// Its writes that are under way may still land.
    fn crash(&mut self) -> Outcome {
        self.process = None;
        self.writers.iter_mut().filter_map(|(_, busy)| busy.as_mut()).for_each(|busy| busy.ticket = None);
        match self.random.u8(..4) {
            0 if self.climate.loses_state => self.states.push(State::default()),
            1 if self.climate.loses_state => {
                // Restoring a backup takes longer than any message is under way.
                while !self.queue.is_empty() || self.writers.iter().any(|(_, busy)| busy.is_some()) {
                    self.write(None)?;
                }
                self.went_back = true;
                self.states.push(self.random.choice(&self.states).unwrap().clone());
            }
            _ => {}
        }
        Ok(())
    }

    fn crash_consumer(&mut self) {
        let (_, busy) = std::mem::replace(&mut self.writers[self.random.usize(..2)], (Writer::new(&self.memory), None));
        self.queue.extend(busy.into_iter().flat_map(|busy| busy.lines));
    }

    fn pass_time(&mut self, process: &mut Process) -> Outcome {
        match self.random.u8(..40) {
            0 => self.now += 1,
            1 => {
                self.now += 5;
                process.capture.offer_tick(self.now);
            }
            2..8 => process.capture.checkpoint(),
            8..20 => process.capture.flush(),
            _ => self.source.visible = self.source.log.len().min(self.source.visible + 1),
        }
        Ok(())
    }

    fn read_log(&mut self, process: &mut Process) -> Outcome {
        let Some(event) = self.source.log.get(process.position) else { return Ok(()) };
        if matches!(event, Event::Rows(_) | Event::Partial(_) | Event::Truncate) {
            Self::announce(process);
        }
        let Process { capture, position, .. } = process;
        let id = capture.track(&source::name());
        let schema = capture.schema(id).map(|schema| Schema::clone(schema));
        match (event, schema) {
            (Event::Rows(_) | Event::Partial(_), None) => {}
            (Event::Rows(changes), _) => {
                for (before, after) in changes {
                    let [before, after] =
                        [before, after].map(|row| row.as_ref().map(|row| Span::append(capture.images(), row)));
                    capture.change(id, before, after, true);
                }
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
                let schema = self.source.history[*position + 1].schema.clone();
                capture.regenerate(id, schema, Contents::Unknown("a rewrite")).map_err(|error| error.cause)?;
            }
            _ => {
                capture.touch(id);
                capture.lose_track(id, "unknown DDL");
            }
        }
        *position += 1;
        capture.advance(offset(*position)).map_err(|error| error.cause)
    }

    /// As in the real loop, a new schema is announced behind a checkpoint at the transaction's start.
    fn announce(process: &mut Process) {
        process.capture.expect_rows(process.capture.ids()[0]);
        process.emit();
    }

    fn plan(&mut self, Process { capture, position, readers, .. }: &mut Process) -> Outcome {
        let id = capture.track(&source::name());
        if std::mem::take(&mut self.resync_wanted) {
            capture.resync(id, "asked").map_err(|error| error.cause)?;
        }
        if !capture.unchecked().is_empty() && self.source.visible >= *position {
            let schema = self.source.history[self.source.visible].schema.clone();
            capture.catalog_read(id, Some(Described { schema, rows: 0, row_bytes: 0 }), offset(self.source.log.len()));
        }
        let jobs =
            capture.advance(offset(*position)).and_then(|()| capture.plan(Duration::from_millis(self.steps * 20)));
        readers.extend(jobs.map_err(|error| error.cause)?.into_iter().map(|job| Reader {
            job,
            read_to: *position,
            found: None,
        }));
        Ok(())
    }

    fn read_chunk(&mut self, Process { capture, readers, .. }: &mut Process) -> Outcome {
        let Some(place) = self.random.choice(0..readers.len()) else { return Ok(()) };
        let Reader { job, read_to, found } = &mut readers[place];
        if let Some(found) = found.take() {
            capture.answer(Answer { id: job.id, low: offset(*read_to), high: offset(self.source.log.len()), found });
            readers.remove(place);
        } else if self.source.visible >= *read_to {
            *found = Some(self.source.history[self.source.visible].select(&job.schema, &job.task));
        }
        Ok(())
    }

    fn save(&mut self, Process { window, duty, .. }: &mut Process) -> Outcome {
        let mut state = self.states.last().unwrap().clone();
        match duty.take() {
            None => {
                *duty = window.take_duty();
                return Ok(());
            }
            Some(Duty::Tick(tick)) if tick.not_before.is_some_and(|second| self.now < second) => {
                *duty = Some(Duty::Tick(tick));
                self.now += u32::from(self.random.u8(..4) == 0);
                return Ok(());
            }
            Some(Duty::Tick(tick)) => state.tick = tick.seconds,
            Some(Duty::Checkpoint(checkpoint)) => state.checkpoint = Some(checkpoint),
        }
        self.states.push(state);
        window.saved();
        Ok(())
    }

    fn publish(&mut self, process: &mut Process) -> Outcome {
        if let Some((ticket, batches)) = self.climate.queued.then(|| process.window.take_batches(0)).flatten() {
            let lines = self.lines_of(&batches)?;
            self.queue.extend(lines);
            process.window.finish(ticket);
        }
        Ok(())
    }

    /// Checks what leaves the capture.
    fn lines_of(&mut self, batches: &[Batch]) -> Result<Vec<Vec<u8>>, String> {
        let mut text = Vec::new();
        for batch in batches {
            Encoder::default().encode(batch, &mut text).unwrap();
            for change in &batch.changes {
                if change.op == Op::Sweep {
                    self.first_copy_is_sent = true;
                    continue;
                }
                if !self.versions.insert(change.version) {
                    return Err(format!("the version {} was sent twice", change.version));
                }
                let (schema, image) = (&batch.schemas[change.schema], |span: Option<Span>| {
                    span.map(|span| span.row(&batch.bytes).0.to_vec())
                });
                let is_exact = !self.climate.crashes
                    && !self.climate.wild
                    && !self.climate.partial
                    && schema.columns[0].kind.collation().is_none();
                if let Some(key) = batch.keyed_row(change).filter(|_| is_exact).map(|row| schema.key_of(row)) {
                    // A later copy holds nothing back, and so brings nothing new.
                    let is_repeat = change.op == Op::Read && self.first_copy_is_sent;
                    if self.consumed.remove(&key) != image(if is_repeat { change.after } else { change.before }) {
                        return Err(format!("a consumer in order does not hold what comes before {change:?}"));
                    }
                    self.consumed.extend(image(change.after).map(|after| (key, after)));
                }
            }
        }
        Ok(text.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect())
    }

    fn write(&mut self, window: Option<&mut Window<Checkpoint>>) -> Outcome {
        let place = self.random.usize(..2);
        if self.writers[place].1.is_none() {
            return self.take_work(place, window);
        }
        let (writer, busy) = &mut self.writers[place];
        let Some(outcome) = writer.step() else { return Ok(()) };
        if let Some((ticket, window)) = busy.take().and_then(|busy| busy.ticket).zip(window) {
            window.finish(ticket);
        }
        match outcome {
            Err(error) if error.fault == Fault::Lost && self.went_back => self.resync_wanted = true,
            outcome => outcome.map_err(|error| error.cause)?,
        }
        Ok(())
    }

    fn take_work(&mut self, place: usize, window: Option<&mut Window<Checkpoint>>) -> Outcome {
        let (mut lines, mut ticket) = (Vec::new(), None);
        if let Some((taken, batches)) =
            window.filter(|_| !self.climate.queued).and_then(|window| window.take_batches(200))
        {
            (lines, ticket) = (self.lines_of(&batches)?, Some(taken));
        }
        for _ in 0..self.random.usize(1..5).min(self.queue.len()) {
            let place = self.random.usize(..self.queue.len());
            lines.push(if self.random.u8(..5) == 0 {
                self.queue[place].clone()
            } else {
                self.queue.swap_remove(place)
            });
        }
        let (mut batch, mut decoder) = (Batch::default(), Decoder::default());
        lines.iter().try_for_each(|line| decoder.decode(line, &mut batch, |_| true)).map_err(|error| error.cause)?;
        if !lines.is_empty() {
            self.writers[place].0.begin(vec![batch]);
            self.writers[place].1 = Some(Busy { ticket, lines });
        }
        Ok(())
    }

    /// A sweep that is applied ahead of its copy's rows would take a live row out of view.
    fn check_steady_row(&mut self) -> Outcome {
        let key = Key(self.source.latest().pack(STEADY_KEY, &[]));
        let has_it = self.memory.borrow().rows.get(&key).is_some_and(|(_, row)| row.is_some());
        let must_stay = !self.climate.queued && self.source.latest().rows.contains_key(&STEADY_KEY);
        if std::mem::replace(&mut self.had_steady_row, has_it) && !has_it && must_stay {
            Err("a live row went missing".into())
        } else {
            Ok(())
        }
    }

    /// Whatever raises the floor, or writes below it, has cleaned up by the time that it is acknowledged.
    fn check_floor(&self) -> Outcome {
        let memory = self.memory.borrow();
        let is_calm = self.queue.is_empty() && self.writers.iter().all(|(_, busy)| busy.is_none());
        // What an older generation has left is for the sweep that the new one still owes.
        let floor = memory
            .meta
            .as_ref()
            .filter(|meta| is_calm && meta.floor > meta.schema.generation)
            .map_or(Version::ZERO, |meta| meta.floor);
        match memory.rows.iter().find(|(_, (version, _))| *version < floor) {
            Some((key, _)) => Err(format!("the row {key:?} stays below the floor")),
            None => Ok(()),
        }
    }

    fn is_at_rest(&mut self) -> bool {
        let Some(Process { capture, position, window, duty, .. }) = &mut self.process else { return false };
        capture.flush();
        let capture_rests =
            *position == self.source.log.len() && capture.is_idle() && !capture.has_steps() && !self.resync_wanted;
        capture_rests
            && window.is_drained()
            && duty.is_none()
            && self.queue.is_empty()
            && self.writers.iter().all(|(_, busy)| busy.is_none())
    }

    fn compare(&self) -> Outcome {
        let (memory, table) = (self.memory.borrow(), self.source.latest());
        let names = |schema: &Schema| schema.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
        let held = (
            memory.meta.as_ref().map(|meta| names(&meta.schema)),
            memory.rows.iter().filter_map(|(key, (_, row))| Some((key_number(key), Key(row.clone()?)))),
        );
        let held = (held.0, held.1.collect::<BTreeMap<_, _>>());
        let wanted = (
            Some(names(&table.schema)),
            table.rows.iter().map(|(key, values)| (*key, Key(table.pack(*key, values)))).collect(),
        );
        if held == wanted { Ok(()) } else { Err(format!("the target has\n{held:?}\nand the source\n{wanted:?}")) }
    }
}

const STEPS: [fn(&mut World, &mut Process) -> Outcome; 8] = [
    World::pass_time,
    World::read_log,
    World::plan,
    World::read_chunk,
    World::save,
    World::publish,
    |world, process| world.write(Some(&mut process.window)),
    |world, process| world.write(Some(&mut process.window)),
];
