//! Decides what may be written and what may be saved, between a source and its writers.

use crate::{Batch, Tick};
use std::collections::{BTreeMap, VecDeque};

/// Each holds every table, which may be megabytes.
const MAX_WAITING_CHECKPOINTS: usize = 8;

/// What a source hands on, in order. `C` is its checkpoint.
#[derive(Debug)]
pub enum Step<C> {
    Batch(Batch),
    /// Saved before any later batch is written.
    Tick(Tick),
    /// Saved some time after every earlier batch is durable.
    Checkpoint(C),
    /// A checkpoint that is also saved before any later batch is written.
    Gate(C),
}

impl<C> Step<C> {
    pub fn map<D>(self, convert: impl FnOnce(C) -> D) -> Step<D> {
        match self {
            Step::Batch(batch) => Step::Batch(batch),
            Step::Tick(tick) => Step::Tick(tick),
            Step::Checkpoint(checkpoint) => Step::Checkpoint(convert(checkpoint)),
            Step::Gate(checkpoint) => Step::Gate(convert(checkpoint)),
        }
    }
}

/// Something to put in the state.
#[derive(Debug)]
pub enum Duty<C> {
    Tick(Tick),
    Checkpoint(C),
}

/// Stands for batches that a writer has taken.
#[derive(Debug)]
pub struct Ticket(u64);

#[derive(Debug)]
pub struct Window<C> {
    waiting: VecDeque<Step<C>>,
    /// The size of what each ticket stands for.
    writing: BTreeMap<u64, usize>,
    next_ticket: u64,
    /// Checkpoints, each with the first ticket that came after it.
    passed: VecDeque<(u64, C)>,
    saving: bool,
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

    /// The size of all batches that are not durable yet.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many steps are held.
    pub fn steps(&self) -> usize {
        self.waiting.len() + self.passed.len()
    }

    pub fn is_drained(&self) -> bool {
        self.steps() == 0 && self.writing.is_empty() && !self.saving
    }

    /// Gives a writer the next batches, joining small ones up to `join_bytes`.
    pub fn take_batches(&mut self, join_bytes: usize) -> Option<(Ticket, Vec<Batch>)> {
        self.pass_checkpoints(self.next_ticket);
        let (mut batches, mut size) = (Vec::new(), 0);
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

    /// The ticket's batches are durable.
    pub fn finish(&mut self, ticket: Ticket) {
        self.bytes -= self.writing.remove(&ticket.0).unwrap_or(0);
    }

    /// What to save next. Call `saved` when that is done.
    pub fn take_duty(&mut self) -> Option<Duty<C>> {
        if self.saving {
            return None;
        }
        self.pass_checkpoints(self.next_ticket);
        let idle = self.writing.is_empty();
        let blocking =
            self.waiting.pop_front_if(|step| matches!((step, idle), (Step::Tick(_), _) | (Step::Gate(_), true)));
        self.gate_shut = blocking.is_some();
        let duty = match blocking {
            Some(Step::Tick(tick)) => Duty::Tick(tick),
            Some(Step::Gate(checkpoint)) => {
                self.passed.clear();
                Duty::Checkpoint(checkpoint)
            }
            _ => {
                let durable_below = self.writing.keys().next().copied().unwrap_or(self.next_ticket);
                let ready = self.passed.iter().take_while(|(before, _)| *before <= durable_below).count();
                Duty::Checkpoint(self.passed.drain(..ready).next_back()?.1)
            }
        };
        self.saving = true;
        Some(duty)
    }

    pub fn saved(&mut self) {
        self.saving = false;
        self.gate_shut = false;
    }

    fn pass_checkpoints(&mut self, later_ticket: u64) {
        while let Some(Step::Checkpoint(checkpoint)) =
            self.waiting.pop_front_if(|step| matches!(step, Step::Checkpoint(_)))
        {
            self.passed.pop_back_if(|(before, _)| *before == later_ticket);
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
            if let Some(Duty::Checkpoint(number)) = window.take_duty() {
                saved.push(number);
                window.saved();
            }
        }
        assert_eq!(saved, [0, 1, 2, 3, 4, 5, 6, 99]);
    }
}
