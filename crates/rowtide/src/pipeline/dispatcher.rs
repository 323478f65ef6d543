//! The threads that write a source's batches, and the window that keeps them in step with its checkpoints.

use super::audit::Audit;
use super::checkpointer::Checkpointer;
use crate::api::{Checkpoint, Control, Dispatcher, Gathering, SavedState, SetAside, Sink, Status, TargetMark, Writer};
use crate::state::State;
use crate::transform::{Transformer, Transforms};
use crate::util::lock;
use rowtide_core::capture::{IndexMark, Progress};
use rowtide_core::{Batch, Error, Fault, Marking, Receipts, Result, Step, Ticket, ToSave, Window};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The source waits while more than this is on its way to the target.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_STEPS: usize = 1024;
/// Deadlocks and the like are over by this try, and not worth a word.
const QUIET_RETRIES: u32 = 3;
/// Unless the tries have taken this long.
const QUIET_TIME: Duration = Duration::from_secs(1);
pub(super) const TARGET: &str = "the target";

#[derive(Default)]
struct Shared {
    window: Window<Checkpoint>,
    failure: Option<Error>,
    closing: bool,
    /// Until when small batches are left to gather.
    gathers_until: Option<Instant>,
    /// The number of the last checkpoint that was saved.
    saved_number: u64,
    target_mark: Option<TargetMark>,
    /// As for [`Dispatcher::take_saved_index`].
    saved_index: Option<(IndexMark, Vec<u32>)>,
    /// What the target last said of the group's receipts, until the source takes it.
    receipts: Option<Receipts>,
    /// What the source's clock showed, at the latest, at that instant.
    source_clock: Option<(Instant, Duration)>,
}

/// What all threads of a session share.
#[derive(Clone, Copy)]
pub(super) struct Workplace<'a> {
    pub control: &'a Control,
    pub status: &'a Status,
    pub transforms: &'a Transforms,
    pub set_aside: &'a SetAside,
    /// Whether the source could bring a table back that is set aside. If not, a refusal ends the sync.
    pub may_set_aside: bool,
    pub gathering: Gathering,
    pub audit: Option<&'a Audit>,
}

/// The dispatcher of a real run, with a thread for each writer and one for the checkpoints.
#[derive(Default)]
pub(super) struct ThreadedDispatcher {
    shared: Mutex<Shared>,
    changed: Condvar,
}

impl ThreadedDispatcher {
    /// Runs `source`, and then waits until all that it has pushed is written and saved. The state takes the
    /// id and the selection of `next` with the first checkpoint.
    pub(super) fn serve(
        sink: Sink,
        state: &mut State,
        next: SavedState,
        workplace: Workplace<'_>,
        source: impl FnOnce(&dyn Dispatcher) -> Result<()>,
    ) -> Result<()> {
        let dispatcher = &Self::default();
        let transformer = &Transformer::new(workplace.transforms);
        std::thread::scope(|threads| {
            for writer in sink.writers {
                threads.spawn(move || dispatcher.fail_on(dispatcher.write(writer, transformer, workplace)));
            }
            let checkpointer = Checkpointer::new(dispatcher, sink.health, state, next, workplace);
            threads.spawn(move || dispatcher.fail_on(checkpointer.run()));
            let outcome = source(dispatcher);
            let drained = dispatcher.drain();
            dispatcher.update(|shared| shared.closing = true);
            drained.and(outcome)
        })
    }

    pub(super) fn next_to_save(&self) -> Option<ToSave<Checkpoint>> {
        self.next(|shared, _| shared.window.take_to_save())
    }

    pub(super) fn saved(&self, number: Option<u64>, mark: TargetMark) {
        self.update(|shared| {
            shared.window.saved();
            shared.target_mark = Some(mark);
            shared.saved_number = number.unwrap_or(shared.saved_number);
        });
    }

    pub(super) fn set_saved_progress(&self, progress: Option<&Progress>) {
        lock(&self.shared).saved_index = progress.and_then(|progress| Some((progress.index?, progress.maps())));
    }

    pub(super) fn set_receipts(&self, receipts: Option<Receipts>) {
        lock(&self.shared).receipts = receipts;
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

    fn wait_for(&self, holds: impl Fn(&Window<Checkpoint>) -> bool) -> Result<()> {
        let mut shared = lock(&self.shared);
        while shared.failure.is_none() && !holds(&shared.window) {
            shared = self.wait(shared);
        }
        shared.failure.clone().map_or(Ok(()), Err)
    }

    /// Waits until `take` finds work. It is told whether batches are gathering. `None` when the session is over.
    fn next<T>(&self, take: impl Fn(&mut Shared, bool) -> Option<T>) -> Option<T> {
        let mut shared = lock(&self.shared);
        while !shared.closing && shared.failure.is_none() {
            let time_left = shared.gathers_until.and_then(|end| end.checked_duration_since(Instant::now()));
            if let Some(work) = take(&mut shared, time_left.is_some()) {
                // Taking it may have uncovered work for another thread.
                self.changed.notify_all();
                return Some(work);
            }
            shared = match time_left {
                Some(time) => self.changed.wait_timeout(shared, time).unwrap_or_else(PoisonError::into_inner).0,
                None => self.wait(shared),
            };
        }
        None
    }

    fn write(
        &self,
        mut writer: Box<dyn Writer>,
        transformer: &Transformer<'_>,
        workplace: Workplace<'_>,
    ) -> Result<()> {
        let Gathering { bytes, interval } = workplace.gathering;
        let take = |shared: &mut Shared, is_gathering: bool| {
            let is_ready = !is_gathering || shared.window.has_gathered(bytes);
            let taken = is_ready.then(|| shared.window.take_batches(bytes))??;
            shared.gathers_until = Some(Instant::now() + interval);
            Some(taken)
        };
        let finish = |(ticket, batches): (Ticket, Vec<Batch>), stale: u64| {
            workplace.status.add_written(&batches, stale);
            workplace.set_aside.note_written(&batches);
            drop(batches);
            self.update(|shared| shared.window.finish(ticket));
        };
        let mut unconfirmed = None;
        // Messages have one writer, so it sees all batches in their order.
        let mut marking = Marking::default();
        loop {
            let mut next = if unconfirmed.is_some() {
                self.next(|shared, _| Some(take(shared, false))).flatten()
            } else {
                self.next(take)
            };
            if next.is_none() && unconfirmed.is_none() {
                return Ok(());
            }
            for batch in next.iter_mut().flat_map(|(_, batches)| batches) {
                transformer.apply(batch)?;
                marking.mark(batch);
            }
            let batches = next.as_mut().map_or(&mut [][..], |(_, batches)| batches);
            let ahead = writer.as_overlapping().filter(|_| workplace.control.check_lease().is_ok());
            ahead.iter().for_each(|_| workplace.set_aside.filter(batches));
            match ahead.map(|writer| workplace.status.during_write(TARGET, || writer.write_ahead(batches))) {
                Some(Ok(())) => {
                    if let Some(confirmed) = std::mem::replace(&mut unconfirmed, next) {
                        finish(confirmed, 0);
                    }
                }
                Some(Err(error)) if error.fault != Fault::Retry && error.table().is_none() => return Err(error),
                _ => {
                    for mut work in unconfirmed.take().into_iter().chain(next) {
                        self.write_what_is_taken(&mut *writer, &mut work.1, workplace)?;
                        finish(work, writer.take_stale());
                    }
                }
            }
        }
    }

    /// Sets aside each table that the target refuses, if that may be done, and writes the rest.
    fn write_what_is_taken(
        &self,
        writer: &mut dyn Writer,
        batches: &mut [Batch],
        workplace: Workplace<'_>,
    ) -> Result<()> {
        loop {
            workplace.set_aside.filter(batches);
            let Err(error) = self.persist(workplace, TARGET, || writer.write(batches)) else { return Ok(()) };
            let refused = error.table().filter(|_| workplace.may_set_aside);
            if !refused.is_some_and(|table| workplace.set_aside.refuse(table, batches, &error)) {
                return Err(error);
            }
        }
    }

    /// Tries again in place, so that the source need not send anything twice.
    pub(super) fn persist<T>(
        &self,
        workplace: Workplace<'_>,
        place: &'static str,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let Workplace { control, status, .. } = workplace;
        let started = Instant::now();
        let mut failures = 0;
        status.during_write(place, || {
            loop {
                let is_over =
                    || control.is_stopping() && failures >= QUIET_RETRIES || lock(&self.shared).failure.is_some();
                match control.check_lease().and_then(|()| attempt()) {
                    Err(error) if error.fault == Fault::Retry && !is_over() => {
                        let is_quiet = failures < QUIET_RETRIES && started.elapsed() < QUIET_TIME;
                        let level = if is_quiet { log::Level::Debug } else { log::Level::Warn };
                        log::log!(level, "{}; trying again", error.cause);
                        status.add_retry();
                        control.back_off(failures);
                        failures += 1;
                    }
                    outcome => return outcome,
                }
            }
        })
    }
}

impl Dispatcher for ThreadedDispatcher {
    fn push(&self, step: Step<Checkpoint>) {
        self.update(|shared| shared.window.push(step));
    }

    fn wait_for_room(&self) -> Result<()> {
        self.wait_for(is_roomy)
    }

    fn has_room(&self, timeout: Duration) -> Result<bool> {
        let is_full = |shared: &mut Shared| shared.failure.is_none() && !is_roomy(&shared.window);
        let (shared, _) = self
            .changed
            .wait_timeout_while(lock(&self.shared), timeout, is_full)
            .unwrap_or_else(PoisonError::into_inner);
        shared.failure.clone().map_or(Ok(is_roomy(&shared.window)), Err)
    }

    fn saved_number(&self) -> u64 {
        lock(&self.shared).saved_number
    }

    fn take_saved_index(&self) -> Option<(IndexMark, Vec<u32>)> {
        lock(&self.shared).saved_index.take()
    }

    fn target_mark(&self) -> Option<TargetMark> {
        lock(&self.shared).target_mark.clone()
    }

    fn take_receipts(&self) -> Option<Receipts> {
        lock(&self.shared).receipts.take()
    }

    fn drain(&self) -> Result<()> {
        self.wait_for(Window::is_drained)
    }

    fn set_source_clock(&self, now: Duration) {
        lock(&self.shared).source_clock = Some((Instant::now(), now));
    }

    fn source_clock(&self) -> Duration {
        lock(&self.shared).source_clock.map_or(Duration::ZERO, |(instant, then)| then + instant.elapsed())
    }
}

fn is_roomy(window: &Window<Checkpoint>) -> bool {
    window.bytes() <= WINDOW_BYTES && window.steps() <= WINDOW_STEPS
}
