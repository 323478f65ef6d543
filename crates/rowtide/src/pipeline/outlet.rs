//! The threads that work off a `Window`: writers, and one that saves the state.

use crate::control::Control;
use crate::lock;
use crate::sink::{Ledger, Sink, Writer};
use crate::sources::Bookmark;
use crate::state::{Document, State};
use crate::status::Status;
use rowtide_core::{Batch, Duty, Error, Fault, Result, Step, Ticket, Version, Window};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The source waits while more than this is on its way to the target.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_STEPS: usize = 256;
/// A writer that finds small batches waiting takes them together, up to this size.
const JOIN_BYTES: usize = 1 << 20;
/// While nothing is written, the target is asked this often whether it still holds what it had.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Deadlocks and the like are over by this try, and not worth a word.
const QUIET_RETRIES: u32 = 3;

#[derive(Default)]
struct Shared {
    window: Window<Bookmark>,
    failure: Option<Error>,
    closing: bool,
    /// The `Bookmark::number` of the last checkpoint that was saved.
    saved_number: u64,
    /// What the source's clock showed, at the latest, at that instant.
    source_clock: Option<(Instant, Duration)>,
}

/// Where a source hands on its steps.
#[derive(Default)]
pub struct Outlet {
    shared: Mutex<Shared>,
    changed: Condvar,
}

impl Outlet {
    /// Runs `source`, and then waits until all that it handed on is written and saved. The state takes the
    /// id and the selection of `next` with the first checkpoint.
    pub fn serve(
        sink: Sink,
        state: &mut State,
        next: Document,
        control: &Control,
        status: &Status,
        source: impl FnOnce(&Outlet) -> Result<()>,
    ) -> Result<()> {
        let outlet = &Outlet::default();
        std::thread::scope(|threads| {
            for writer in sink.writers {
                threads.spawn(move || outlet.fail_on(outlet.write(writer, control, status)));
            }
            let saver = Saver {
                outlet,
                ledger: sink.ledger,
                state,
                next,
                control,
                status,
                recorded: None,
                last_check: Instant::now(),
            };
            threads.spawn(move || outlet.fail_on(saver.run()));
            let outcome = source(outlet);
            let drained = outlet.drain();
            outlet.update(|shared| shared.closing = true);
            drained.and(outcome)
        })
    }

    /// Never waits, so call `wait_for_room` before making more.
    pub fn push(&self, step: Step<Bookmark>) {
        self.update(|shared| shared.window.push(step));
    }

    /// Also reports a failure of the target.
    pub fn wait_for_room(&self) -> Result<()> {
        self.wait_for(is_roomy)
    }

    /// Like `wait_for_room`, but gives up after `patience`.
    pub fn has_room(&self, patience: Duration) -> Result<bool> {
        let is_full = |shared: &mut Shared| shared.failure.is_none() && !is_roomy(&shared.window);
        let (shared, _) = self
            .changed
            .wait_timeout_while(lock(&self.shared), patience, is_full)
            .unwrap_or_else(PoisonError::into_inner);
        shared.failure.clone().map_or(Ok(is_roomy(&shared.window)), Err)
    }

    pub fn saved_number(&self) -> u64 {
        lock(&self.shared).saved_number
    }

    pub fn drain(&self) -> Result<()> {
        self.wait_for(Window::is_drained)
    }

    pub fn set_source_clock(&self, now: Duration) {
        lock(&self.shared).source_clock = Some((Instant::now(), now));
    }

    /// Never ahead of the source's own clock.
    pub fn source_clock(&self) -> Duration {
        lock(&self.shared).source_clock.map_or(Duration::ZERO, |(instant, then)| then + instant.elapsed())
    }

    fn update(&self, change: impl FnOnce(&mut Shared)) {
        change(&mut lock(&self.shared));
        self.changed.notify_all();
    }

    fn fail_on(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.update(|shared| shared.failure = shared.failure.take().or(Some(error)));
        }
    }

    fn wait<'a>(&self, shared: MutexGuard<'a, Shared>) -> MutexGuard<'a, Shared> {
        self.changed.wait(shared).unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for(&self, holds: impl Fn(&Window<Bookmark>) -> bool) -> Result<()> {
        let mut shared = lock(&self.shared);
        while shared.failure.is_none() && !holds(&shared.window) {
            shared = self.wait(shared);
        }
        shared.failure.clone().map_or(Ok(()), Err)
    }

    /// Waits until `take` finds work. `None` when the session is over.
    fn next<T>(&self, take: impl Fn(&mut Window<Bookmark>) -> Option<T>) -> Option<T> {
        let mut shared = lock(&self.shared);
        while !shared.closing && shared.failure.is_none() {
            if let Some(work) = take(&mut shared.window) {
                // Taking it may have uncovered work for another thread.
                self.changed.notify_all();
                return Some(work);
            }
            shared = self.wait(shared);
        }
        None
    }

    fn write(&self, mut writer: Box<dyn Writer>, control: &Control, status: &Status) -> Result<()> {
        let take = |window: &mut Window<Bookmark>| window.take_batches(JOIN_BYTES);
        let finish = |(ticket, batches): (Ticket, Vec<Batch>)| {
            status.add_written(&batches);
            drop(batches);
            self.update(|shared| shared.window.finish(ticket));
        };
        let mut unconfirmed = None;
        loop {
            let next =
                if unconfirmed.is_some() { self.next(|window| Some(take(window))).flatten() } else { self.next(take) };
            if next.is_none() && unconfirmed.is_none() {
                return Ok(());
            }
            let batches = next.as_ref().map_or(&[][..], |(_, batches)| batches);
            match writer.as_overlapping().map(|writer| writer.write_ahead(batches)) {
                Some(Ok(())) => std::mem::replace(&mut unconfirmed, next).into_iter().for_each(finish),
                Some(Err(error)) if error.fault != Fault::Retry => return Err(error),
                _ => {
                    for work in unconfirmed.take().into_iter().chain(next) {
                        self.persist(control, || writer.write(&work.1))?;
                        finish(work);
                    }
                }
            }
        }
    }

    /// Tries again in place, so that the source need not send anything twice.
    fn persist<T>(&self, control: &Control, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let mut failures = 0;
        loop {
            let is_over = || control.is_stopping() && failures >= QUIET_RETRIES || lock(&self.shared).failure.is_some();
            match attempt() {
                Err(error) if error.fault == Fault::Retry && !is_over() => {
                    let level = if failures < QUIET_RETRIES { log::Level::Debug } else { log::Level::Warn };
                    log::log!(level, "the target: {}; trying again", error.cause);
                    control.back_off(failures);
                    failures += 1;
                }
                outcome => return outcome,
            }
        }
    }
}

fn is_roomy(window: &Window<Bookmark>) -> bool {
    window.bytes() <= WINDOW_BYTES && window.steps() <= WINDOW_STEPS
}

struct Saver<'a> {
    outlet: &'a Outlet,
    ledger: Box<dyn Ledger>,
    state: &'a mut State,
    /// What the next checkpoint saves.
    next: Document,
    control: &'a Control,
    status: &'a Status,
    /// The tick, and the count of writes, that the target's ledger last heard of.
    recorded: Option<(u32, u64)>,
    last_check: Instant,
}

impl Saver<'_> {
    fn run(mut self) -> Result<()> {
        while let Some(duty) = self.outlet.next(Window::take_duty) {
            let number = if let Duty::Checkpoint(bookmark) = &duty { bookmark.number() } else { None };
            self.save(duty, number.is_some())?;
            self.outlet.update(|shared| {
                shared.window.saved();
                shared.saved_number = number.unwrap_or(shared.saved_number);
            });
        }
        Ok(())
    }

    /// `acknowledges` says that the source lets go of changes behind this, whether or not a state is kept.
    fn save(&mut self, duty: Duty<Bookmark>, acknowledges: bool) -> Result<()> {
        if let Duty::Tick(tick) = duty {
            let not_before = Duration::from_secs(tick.not_before.unwrap_or(0).into());
            std::thread::sleep(not_before.saturating_sub(self.outlet.source_clock()));
            self.next.tick = tick.seconds;
        }
        let Document { id, tick, receipt, .. } = &mut self.next;
        // A target on the source's own server would otherwise feed the log, and so itself, for ever.
        let news = Some((*tick, self.status.batches()));
        if news != self.recorded && (self.state.is_kept() || acknowledges) {
            let highest = Version(Version::start_of(tick.saturating_add(1)).0 - 1);
            *receipt = self.outlet.persist(self.control, || self.ledger.record(id, highest))?;
            self.recorded = news;
        } else if self.last_check.elapsed() >= CHECK_INTERVAL {
            self.last_check = Instant::now();
            self.outlet.persist(self.control, || self.ledger.check())?;
        }
        self.state.save(match duty {
            Duty::Checkpoint(bookmark) => Document { bookmark: Some(bookmark), ..self.next.clone() },
            Duty::Tick(_) => Document { tick: *tick, ..self.state.document().clone() },
        })
    }
}
