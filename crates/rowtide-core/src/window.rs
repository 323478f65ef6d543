//! Decides which batches may be written and which checkpoints may be saved.
//!
//! This is a state machine without threads or I/O. The caller does the writing and the saving, and reports back.

use crate::{Batch, Tick};
use std::collections::{BTreeMap, VecDeque};

/// Each checkpoint holds every table's state, which may be megabytes, so only a few are queued.
const MAX_WAITING_CHECKPOINTS: usize = 8;

/// One item of the ordered stream that a source emits. `C` is the source's checkpoint.
#[derive(Debug)]
pub enum Step<C> {
    /// Changes to write. Batches may be written in parallel, and finish in any order.
    Batch(Batch),
    /// A move of the clock, which is saved before any later batch is written.
    Tick(Tick),
    /// A point to resume from. It is saved once every earlier batch is durable, unless a later one replaces it.
    Checkpoint(C),
    /// A checkpoint that is also saved before any later batch is written.
    Gate(C),
}

impl<C> Step<C> {
    /// Converts the checkpoint, if the step holds one.
    pub fn map<D>(self, convert: impl FnOnce(C) -> D) -> Step<D> {
        match self {
            Step::Batch(batch) => Step::Batch(batch),
            Step::Tick(tick) => Step::Tick(tick),
            Step::Checkpoint(checkpoint) => Step::Checkpoint(convert(checkpoint)),
            Step::Gate(checkpoint) => Step::Gate(convert(checkpoint)),
        }
    }
}

/// Something that the caller must now save in the state, and then confirm with [`Window::saved`].
#[derive(Debug)]
pub enum ToSave<C> {
    /// No further batch is handed out until this tick is saved.
    Tick(Tick),
    /// Every batch before this checkpoint is durable.
    Checkpoint(C),
}

/// Stands for batches that a writer has taken. Give it to [`Window::finish`] once they are durable.
#[derive(Debug)]
pub struct Ticket(u64);

/// The steps that a source has emitted, and that are not yet durable or saved.
///
/// It never refuses a step. The caller bounds it, by pausing the source while [`Window::bytes`] is high.
#[derive(Debug)]
pub struct Window<C> {
    waiting: VecDeque<Step<C>>,
    /// The size in bytes of each open ticket's batches.
    writing: BTreeMap<u64, usize>,
    next_ticket: u64,
    /// Checkpoints whose earlier batches have all been handed out, each with the first ticket that came after it.
    passed: VecDeque<(u64, C)>,
    saving: bool,
    /// Whether a tick or a gate is being saved, so that no batch may be handed out.
    gate_shut: bool,
    bytes: usize,
}

impl<C> Default for Window<C> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            writing: BTreeMap::new(),
            next_ticket: 0,
            passed: VecDeque::new(),
            saving: false,
            gate_shut: false,
            bytes: 0,
        }
    }
}

impl<C> Window<C> {
    /// Queues the source's next step. A checkpoint may replace the last one that is still queued.
    pub fn push(&mut self, step: Step<C>) {
        match &step {
            Step::Batch(batch) => self.bytes += batch.size(),
            Step::Checkpoint(_) => self.make_room_for_checkpoint(),
            _ => {}
        }
        self.waiting.push_back(step);
    }

    /// A later checkpoint covers an earlier one. The earliest stay, so that a slow target still makes progress.
    fn make_room_for_checkpoint(&mut self) {
        let is_checkpoint = |step: &Step<C>| matches!(step, Step::Checkpoint(_));
        let Some(last) = self.waiting.iter().rposition(is_checkpoint) else { return };
        let count = self.waiting.iter().filter(|step| is_checkpoint(step)).count();
        if last + 1 == self.waiting.len() || count >= MAX_WAITING_CHECKPOINTS {
            self.waiting.remove(last);
        }
    }

    /// The sum of [`Batch::size`] over all batches that are not durable yet.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many steps are queued, not counting those that are being written or saved.
    pub fn steps(&self) -> usize {
        self.waiting.len() + self.passed.len()
    }

    /// Whether all that was pushed has been written and saved.
    pub fn is_drained(&self) -> bool {
        self.steps() == 0 && self.writing.is_empty() && !self.saving
    }

    /// Whether a writer would gain nothing by waiting: this many bytes are queued, or a tick or a gate is behind them.
    pub fn has_gathered(&self, bytes: usize) -> bool {
        self.bytes - self.writing.values().sum::<usize>() >= bytes
            || self.waiting.iter().any(|step| matches!(step, Step::Tick(_) | Step::Gate(_)))
    }

    /// Gives a writer the next batches, joining small ones up to `join_bytes`. `None` if there are none, or if they
    /// must wait for a save or for other writers.
    pub fn take_batches(&mut self, join_bytes: usize) -> Option<(Ticket, Vec<Batch>)> {
        self.pass_checkpoints(self.next_ticket);
        let mut batches = Vec::new();
        let mut size = 0;
        while let Some(Step::Batch(next)) = self.waiting.front() {
            // A sweep that overtook its rows would empty a live table for a while.
            let overtakes = next.barrier && !self.writing.is_empty();
            if self.gate_shut || overtakes || (size > 0 && size + next.size() > join_bytes) {
                break;
            }
            size += next.size();
            if let Some(Step::Batch(batch)) = self.waiting.pop_front() {
                batches.push(batch);
            }
            self.pass_checkpoints(self.next_ticket + 1);
        }
        if batches.is_empty() {
            return None;
        }
        self.writing.insert(self.next_ticket, size);
        self.next_ticket += 1;
        Some((Ticket(self.next_ticket - 1), batches))
    }

    /// Records that the ticket's batches are durable.
    pub fn finish(&mut self, ticket: Ticket) {
        self.bytes -= self.writing.remove(&ticket.0).unwrap_or(0);
    }

    /// What to save next. `None` if nothing is ready, or if the last one still awaits [`Window::saved`].
    pub fn take_to_save(&mut self) -> Option<ToSave<C>> {
        if self.saving {
            return None;
        }
        self.pass_checkpoints(self.next_ticket);
        let idle = self.writing.is_empty();
        let blocking =
            self.waiting.pop_front_if(|step| matches!((step, idle), (Step::Tick(_), _) | (Step::Gate(_), true)));
        self.gate_shut = blocking.is_some();
        let to_save = match blocking {
            Some(Step::Tick(tick)) => ToSave::Tick(tick),
            Some(Step::Gate(checkpoint)) => {
                self.passed.clear();
                ToSave::Checkpoint(checkpoint)
            }
            _ => {
                let durable_below = self.writing.keys().next().copied().unwrap_or(self.next_ticket);
                let ready = self.passed.iter().take_while(|(before, _)| *before <= durable_below).count();
                ToSave::Checkpoint(self.passed.drain(..ready).next_back()?.1)
            }
        };
        self.saving = true;
        Some(to_save)
    }

    /// Records that what was last taken to be saved is durable, which frees the batches that waited for it.
    pub fn saved(&mut self) {
        self.saving = false;
        self.gate_shut = false;
    }

    fn pass_checkpoints(&mut self, later_ticket: u64) {
        while let Some(Step::Checkpoint(checkpoint)) =
            self.waiting.pop_front_if(|step| matches!(step, Step::Checkpoint(_)))
        {
            let is_full = self.passed.len() >= MAX_WAITING_CHECKPOINTS;
            self.passed.pop_back_if(|(before, _)| is_full || *before == later_ticket);
            self.passed.push_back((later_ticket, checkpoint));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_target_holds_up_few_checkpoints_and_then_gets_the_last() {
        let mut window = Window::default();
        for number in 0..100 {
            window.push(Step::Batch(Batch { bytes: vec![0], ..Batch::default() }));
            window.push(Step::Checkpoint(number));
        }
        let mut saved = Vec::new();
        while let Some((ticket, _)) = window.take_batches(1) {
            window.finish(ticket);
            if let Some(ToSave::Checkpoint(number)) = window.take_to_save() {
                saved.push(number);
                window.saved();
            }
        }
        assert_eq!(saved, [0, 1, 2, 3, 4, 5, 6, 99]);
    }

    #[test]
    fn one_slow_writer_holds_up_few_checkpoints_too() {
        let mut window = window_of([batch(false)]);
        let (slow, _) = window.take_batches(1).unwrap();
        for number in 0..100 {
            window.push(Step::Checkpoint(number));
            window.push(batch(false));
            let (fast, _) = window.take_batches(1).unwrap();
            window.finish(fast);
            assert!(window.take_to_save().is_none());
        }
        assert_eq!(window.passed.len(), MAX_WAITING_CHECKPOINTS);
        window.finish(slow);
        assert!(matches!(window.take_to_save(), Some(ToSave::Checkpoint(99))));
    }

    fn batch(barrier: bool) -> Step<u32> {
        Step::Batch(Batch { bytes: vec![0], barrier, ..Batch::default() })
    }

    fn window_of(steps: impl IntoIterator<Item = Step<u32>>) -> Window<u32> {
        let mut window = Window::default();
        steps.into_iter().for_each(|step| window.push(step));
        window
    }

    #[test]
    fn a_checkpoint_waits_for_the_slowest_earlier_batch() {
        let mut window = window_of([batch(false), batch(false), Step::Checkpoint(1)]);
        let (slow, _) = window.take_batches(1).unwrap();
        let (fast, _) = window.take_batches(1).unwrap();
        window.finish(fast);
        assert!(window.take_to_save().is_none());
        window.finish(slow);
        assert!(matches!(window.take_to_save(), Some(ToSave::Checkpoint(1))));
        assert!(!window.is_drained());
        window.saved();
        assert!(window.is_drained());
    }

    #[test]
    fn no_batch_passes_a_tick_or_a_gate_that_is_not_saved() {
        for step in [Step::Tick(Tick { seconds: 1, not_before: None }), Step::Gate(1)] {
            let mut window = window_of([step, batch(false)]);
            assert!(window.take_batches(1).is_none());
            assert!(window.take_to_save().is_some());
            assert!(window.take_batches(1).is_none());
            window.saved();
            assert!(window.take_batches(1).is_some());
        }
    }

    #[test]
    fn a_barrier_waits_for_the_batches_before_it() {
        let mut window = window_of([batch(false), batch(true)]);
        let (rows, _) = window.take_batches(1).unwrap();
        assert!(window.take_batches(1).is_none());
        window.finish(rows);
        assert!(window.take_batches(1).is_some());
    }
}
