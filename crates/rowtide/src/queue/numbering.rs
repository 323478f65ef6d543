//! Gives the messages of a publisher their numbers.

use crate::util::now_ms;
use rowtide_core::Sequence;

/// A session begins this many numbers on for each millisecond since 1970, and so past all that a crash has left unsaved.
const NUMBERS_PER_MS: u64 = 1 << 20;

pub(super) struct Numbering {
    stream: u32,
    /// The broker has confirmed messages for all numbers up to this.
    confirmed: u64,
    /// The first number that no message in flight stands for.
    uncovered: u64,
    /// The last number that may have been used.
    used: u64,
}

impl Numbering {
    /// Goes on after what the last checkpoint has `confirmed`. If the broker has lost messages since, a snapshot makes up
    /// for all of them, and consumers need none.
    pub fn resume(confirmed: Option<Sequence>, is_intact: bool) -> Self {
        let last = confirmed.map_or(0, |confirmed| confirmed.last);
        let kept = if is_intact { last } else { 0 };
        Self {
            stream: confirmed.map_or_else(|| fastrand::u32(..), |confirmed| confirmed.stream),
            confirmed: kept,
            uncovered: kept + 1,
            used: last.max(now_ms() * NUMBERS_PER_MS),
        }
    }

    pub fn next(&mut self) -> Sequence {
        self.used += 1;
        let first = std::mem::replace(&mut self.uncovered, self.used + 1);
        Sequence { stream: self.stream, first, last: self.used }
    }

    /// Ends a round of messages. Unless all are confirmed they come again, and the first then stands for these too.
    pub fn settle(&mut self, is_confirmed: bool) {
        if is_confirmed {
            self.confirmed = self.uncovered - 1;
        }
        self.uncovered = self.confirmed + 1;
    }

    /// For the checkpoint.
    pub fn confirmed(&self) -> Sequence {
        Sequence { stream: self.stream, first: 1, last: self.confirmed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rowtide_core::Receipts;

    #[test]
    fn only_a_confirmed_message_is_ever_missed() {
        let mut receipts = Receipts::default();
        let mut numbering = Numbering::resume(None, true);
        receipts.add(numbering.next());
        numbering.settle(true);
        let _refused = numbering.next();
        receipts.add(numbering.next());
        numbering.settle(false);
        receipts.add(numbering.next());
        numbering.settle(true);
        assert_eq!(receipts.gaps(), []);

        let dropped = numbering.next();
        numbering.settle(true);
        let mut restarted = Numbering::resume(Some(numbering.confirmed()), true);
        receipts.add(restarted.next());
        assert_eq!(receipts.gaps()[0].1, dropped.first);
        receipts.add(Numbering::resume(Some(restarted.confirmed()), false).next());
        assert_eq!(receipts.gaps(), []);
    }
}
