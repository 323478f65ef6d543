//! One run: a source, a capture that crashes, and two writers, each taking a step at random.

use crate::process::{Process, Reading, Surroundings, Threads};
use crate::source::{self, STEADY_KEY, Source, key_number, offset};
use crate::store::{Memory, Writer};
use rowtide::api::{Checkpoint, Completeness, SavedState};
use rowtide_core::capture::{Answer, TargetStatus};
use rowtide_core::message::{Decoder, Encoder};
use rowtide_core::{Batch, Cell, Fault, Key, Op, Row, Schema, Span, Ticket, ToSave, Version, Window};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

type Outcome = Result<(), String>;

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
    around: Rc<RefCell<Surroundings>>,
    /// The states that could be restored. The last one is in force.
    states: Vec<SavedState>,
    process: Option<Process>,
    /// What the process's last checkpoint has said of itself.
    completeness: Completeness,
    queue: Vec<Vec<u8>>,
    memory: Rc<RefCell<Memory>>,
    writers: Vec<(Writer, Option<Busy>)>,
    went_back: bool,
    posted: usize,
    versions: BTreeSet<Version>,
    /// What a consumer of the ordered stream holds.
    consumed: BTreeMap<Key, Vec<u8>>,
    had_steady_row: bool,
    first_copy_is_sent: bool,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let crashes = random.u8(..4) > 0;
        let loses_state = random.bool();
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
        let text_key = random.u8(..3) == 0;
        let around = Surroundings {
            source: Source::new(&mut random, text_key),
            random: random.fork(),
            now: 1000,
            elapsed: Duration::ZERO,
            steps: 0,
            requests: Vec::new(),
            last_news: 0,
            drops_connection: false,
        };
        let memory = Rc::default();
        Self {
            random,
            climate,
            around: Rc::new(RefCell::new(around)),
            states: vec![SavedState::default()],
            process: None,
            completeness: Completeness::Pending,
            queue: Vec::new(),
            writers: (0..2).map(|_| (Writer::new(&memory), None)).collect(),
            memory,
            went_back: false,
            posted: 0,
            versions: BTreeSet::new(),
            consumed: BTreeMap::new(),
            had_steady_row: false,
            first_copy_is_sent: false,
        }
    }

    pub fn run(mut self) -> Outcome {
        for _ in 0..self.random.u32(200..3000) {
            match self.random.u32(..400) {
                0..12 => self.commit(),
                12 if self.climate.crashes => self.crash()?,
                13 if self.climate.crashes => self.end_session(),
                14 if self.climate.clock_jumps => self.around.borrow_mut().now -= self.random.u32(..20),
                15..21 if self.climate.queued => self.crash_consumer(),
                21 if (self.climate.wild || self.first_copy_is_sent) && self.random.u8(..4) == 0 => {
                    self.ask_for_resync()
                }
                22 | 23 if self.first_copy_is_sent => self.audit(),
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
        self.around.borrow_mut().steps += 1;
        let mut pick = self.random.u32(..self.climate.weights.iter().sum::<u32>());
        let is_picked = |weight: &u32| pick.checked_sub(*weight).map(|left| pick = left).is_none();
        let index = self.climate.weights.iter().position(is_picked).unwrap();
        if self.process.is_none() {
            self.start();
        }
        let threads = self.process.as_ref().unwrap().threads.clone();
        STEPS[index](self, &threads)?;
        self.check_steady_row().and_then(|()| self.check_floor())
    }

    fn start(&mut self) {
        let mut saved = self.states.last().unwrap().clone();
        // A reconnect finds the state in memory, and a restart on disk.
        if self.random.bool() {
            saved = serde_json::from_str(&serde_json::to_string(&saved).unwrap()).unwrap();
        }
        let mut target = TargetStatus { intact: true, lists_all: !self.climate.queued, ..TargetStatus::default() };
        if let Some(meta) = self.memory.borrow().meta.as_ref().filter(|_| target.lists_all) {
            target.generations.insert(source::name(), meta.schema.generation);
        }
        self.completeness = Completeness::Pending;
        self.process = Some(Process::start(&self.around, saved, target));
    }

    fn commit(&mut self) {
        let around = &mut *self.around.borrow_mut();
        around.steps += 1;
        around.last_news = around.steps;
        around.source.write(&mut self.random, around.steps, self.climate.wild, self.climate.partial);
    }

    fn ask_for_resync(&mut self) {
        self.post(Vec::new());
    }

    /// Asks for a mend as the audit does, of a row that someone has spoilt in the target and of one that is right. The
    /// source goes on changing both. A mend that undid such a change would show in the stream, or in the end.
    fn audit(&mut self) {
        let keys =
            [(); 2].map(|()| Key(self.around.borrow().source.latest().pack(self.random.i64(0..source::KEYS), &[])));
        // A mend cannot outlast a state that goes back.
        if !self.climate.loses_state
            && let Some((_, Some(row))) = self.memory.borrow_mut().rows.get_mut(&keys[0])
        {
            let spoilt = Row(row).enumerate().map(|(place, cell)| if place == 0 { cell } else { Cell::Null });
            *row = spoilt.collect::<Key>().0;
        }
        self.post(keys.into());
    }

    fn post(&mut self, keys: Vec<Key>) {
        let around = &mut *self.around.borrow_mut();
        self.posted += 1;
        around.requests.push((self.posted.to_string(), keys));
    }

    /// The loop is told to stop, or loses its connection. Either way it saves where it is.
    fn end_session(&mut self) {
        match &self.process {
            Some(process) if self.random.bool() => process.control.request_stop(),
            _ => self.around.borrow_mut().drops_connection = true,
        }
    }

    /// Its writes that are under way may still land.
    fn crash(&mut self) -> Outcome {
        self.process = None;
        self.writers.iter_mut().filter_map(|(_, busy)| busy.as_mut()).for_each(|busy| busy.ticket = None);
        match self.random.u8(..4) {
            0 if self.climate.loses_state => self.states.push(SavedState::default()),
            1 if self.climate.loses_state => {
                // Restoring a backup takes longer than any message is under way.
                while !self.is_calm() {
                    self.write(None)?;
                }
                self.went_back = true;
                // Going back, and then forward to a later backup, is a stated limit.
                self.states.truncate(self.random.usize(1..=self.states.len()));
            }
            _ => {}
        }
        Ok(())
    }

    fn crash_consumer(&mut self) {
        let (_, busy) = std::mem::replace(&mut self.writers[self.random.usize(..2)], (Writer::new(&self.memory), None));
        self.queue.extend(busy.into_iter().flat_map(|busy| busy.lines));
    }

    fn pass_time(&mut self, _: &RefCell<Threads>) -> Outcome {
        let around = &mut *self.around.borrow_mut();
        match self.random.u8(..40) {
            0 => around.pass(5000),
            1..8 => around.pass(500),
            8..20 => around.pass(10),
            _ => around.source.visible = around.source.log.len().min(around.source.visible + 1),
        }
        Ok(())
    }

    fn run_capture(&mut self, _: &RefCell<Threads>) -> Outcome {
        let Some(outcome) = self.process.as_mut().and_then(Process::step) else { return Ok(()) };
        self.process = None;
        outcome.or_else(|error| if error.fault == Fault::Retry { Ok(()) } else { Err(error.cause) })
    }

    fn read_chunk(&mut self, threads: &RefCell<Threads>) -> Outcome {
        let Threads { readings, answers, .. } = &mut *threads.borrow_mut();
        let source = &self.around.borrow().source;
        let Some(place) = self.random.choice(0..readings.len()) else { return Ok(()) };
        let Reading { job, read_to, found } = &mut readings[place];
        if let Some(found) = found.take() {
            answers.push(Answer { id: job.id, low: offset(*read_to), high: offset(source.log.len()), found });
            readings.remove(place);
        } else if source.visible >= *read_to {
            *found = Some(source.in_view().select(&job.schema, &job.task));
        }
        Ok(())
    }

    fn save(&mut self, threads: &RefCell<Threads>) -> Outcome {
        let Threads { window, to_save, .. } = &mut *threads.borrow_mut();
        let now = &mut self.around.borrow_mut().now;
        let last = self.states.last().unwrap();
        let state = match to_save.take() {
            None => {
                *to_save = window.take_to_save();
                return Ok(());
            }
            Some(ToSave::Tick(tick)) if tick.not_before.is_some_and(|second| *now < second) => {
                *to_save = Some(ToSave::Tick(tick));
                *now += u32::from(self.random.u8(..4) == 0);
                return Ok(());
            }
            Some(ToSave::Tick(tick)) => SavedState { tick: tick.seconds, ..last.clone() },
            Some(ToSave::Checkpoint(checkpoint)) => {
                self.completeness = checkpoint.completeness;
                SavedState { tick: last.tick, offset: Some(checkpoint.offset), ..SavedState::default() }
            }
        };
        self.states.push(state);
        window.saved();
        Ok(())
    }

    fn publish(&mut self, threads: &RefCell<Threads>) -> Outcome {
        let window = &mut threads.borrow_mut().window;
        if let Some((ticket, batches)) = self.climate.queued.then(|| window.take_batches(0)).flatten() {
            let lines = self.lines_of(&batches)?;
            self.queue.extend(lines);
            window.finish(ticket);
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
                let schema = &batch.schemas[change.schema];
                let image = |span: Option<Span>| span.map(|span| span.row(&batch.bytes).0.to_vec());
                let is_exact = !self.climate.crashes
                    && !self.climate.wild
                    && !self.climate.partial
                    && schema.columns[0].kind.collation().is_none();
                if let Some(key) = batch.keyed_row(change).filter(|_| is_exact).map(|row| schema.key_of(row)) {
                    // A later copy holds nothing back, and so brings nothing new.
                    let is_repeat = change.op == Op::Read && self.first_copy_is_sent;
                    // A mend of a row that is missing on both sides deletes it again.
                    let is_key_alone =
                        change.before.is_some_and(|span| span.row(&batch.bytes).any(|cell| cell == Cell::Absent));
                    let before = change.before.filter(|_| !is_key_alone);
                    if self.consumed.remove(&key) != image(if is_repeat { change.after } else { before }) {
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
            Err(error) if error.fault == Fault::Lost && self.went_back => self.ask_for_resync(),
            outcome => outcome.map_err(|error| error.cause)?,
        }
        Ok(())
    }

    fn take_work(&mut self, place: usize, window: Option<&mut Window<Checkpoint>>) -> Outcome {
        let mut lines = Vec::new();
        let mut ticket = None;
        if let Some((taken, batches)) =
            window.filter(|_| !self.climate.queued).and_then(|window| window.take_batches(200))
        {
            lines = self.lines_of(&batches)?;
            ticket = Some(taken);
        }
        for _ in 0..self.random.usize(1..5).min(self.queue.len()) {
            let place = self.random.usize(..self.queue.len());
            lines.push(if self.random.u8(..5) == 0 {
                self.queue[place].clone()
            } else {
                self.queue.swap_remove(place)
            });
        }
        let mut batch = Batch::default();
        let mut decoder = Decoder::default();
        lines.iter().try_for_each(|line| decoder.decode(line, &mut batch, |_| true)).map_err(|error| error.cause)?;
        if !lines.is_empty() {
            self.writers[place].0.begin(vec![batch]);
            self.writers[place].1 = Some(Busy { ticket, lines });
        }
        Ok(())
    }

    /// A sweep that is applied ahead of its copy's rows would take a live row out of view.
    fn check_steady_row(&mut self) -> Outcome {
        let source = &self.around.borrow().source;
        let key = Key(source.latest().pack(STEADY_KEY, &[]));
        let has_it = self.memory.borrow().rows.get(&key).is_some_and(|(_, row)| row.is_some());
        let must_stay = !self.climate.queued && source.latest().rows.contains_key(&STEADY_KEY);
        if std::mem::replace(&mut self.had_steady_row, has_it) && !has_it && must_stay {
            Err("a live row went missing".into())
        } else {
            Ok(())
        }
    }

    /// Whatever raises the floor, or writes below it, has cleaned up by the time that it is acknowledged.
    fn check_floor(&self) -> Outcome {
        let memory = self.memory.borrow();
        let is_calm = self.is_calm();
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

    /// Whether no message is on its way from the queue to the target.
    fn is_calm(&self) -> bool {
        self.queue.is_empty() && self.writers.iter().all(|(_, busy)| busy.is_none())
    }

    /// It takes the loop's word that all is sent, so a `complete_through` that comes too early fails the run.
    fn is_at_rest(&self) -> bool {
        let around = self.around.borrow();
        matches!(self.completeness, Completeness::Through(time) if time > around.last_news)
            && around.requests.is_empty()
            && self.is_calm()
    }

    fn compare(&self) -> Outcome {
        let memory = self.memory.borrow();
        let around = self.around.borrow();
        let table = around.source.latest();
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

/// What one of the process's threads, or the time, does next.
type Move = fn(&mut World, &RefCell<Threads>) -> Outcome;

const STEPS: [Move; 8] = [
    World::pass_time,
    World::run_capture,
    World::run_capture,
    World::read_chunk,
    World::save,
    World::publish,
    |world, threads| world.write(Some(&mut threads.borrow_mut().window)),
    |world, threads| world.write(Some(&mut threads.borrow_mut().window)),
];
