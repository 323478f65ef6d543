//! Says of each batch whether it ends between two of the source's transactions.
//!
//! After a crash, the log is read again from the last checkpoint, and the target may be further than that. Rows would
//! go back to older states one transaction at a time, beside others that keep their newer ones. So a target that shows
//! whole transactions gets all that it may have had as one: the batches are *held*.
//!
//! To bound that, a gate comes after every [`CHANGES_BETWEEN_GATES`]. Nothing past a gate is written before it is saved,
//! so a target is never further from the last checkpoint than that.

use super::{Capture, LogOffset, TableId};
use crate::{Batch, Ending, Marker, MarkerKind, Origin, Step, Version};
use std::collections::BTreeSet;

const CHANGES_BETWEEN_GATES: u64 = 100_000;

/// What is kept track of, if anyone asks for transactions.
#[derive(Default)]
pub(super) struct Transactions {
    /// Whether they are shown whole. If not, they are marked.
    are_whole: bool,
    count: u64,
    /// Where the changes of the transaction that is being read begin, in the open batch.
    begun_at: Option<usize>,
    /// Whether a part of it has been emitted.
    has_emitted: bool,
    /// How many changes the log has shown since the last gate.
    pub changes: u64,
    hold: Option<Hold>,
    /// The tables that `warn_of_late_row` has named.
    warned_of: BTreeSet<TableId>,
}

struct Hold {
    /// The target cannot have had more.
    log_end: LogOffset,
    /// Whether the session before has counted the same changes as this one.
    is_bounded: bool,
}

impl Transactions {
    /// Cuts the batch where the transaction that is being read begins.
    pub fn cut(&mut self, mut batch: Batch) -> impl Iterator<Item = Batch> + use<> {
        let rest = self.begun_at.as_mut().map(|at| batch.split_off(std::mem::take(at))).unwrap_or_default();
        let ends_one = self.begun_at.is_none() && std::mem::take(&mut self.has_emitted);
        self.has_emitted |= !rest.changes.is_empty();
        let ending = if self.hold.is_some() { Ending::Held } else { Ending::Whole };
        let whole = (ends_one || !batch.changes.is_empty()).then_some(Batch { ending, ..batch });
        whole.into_iter().chain((!rest.changes.is_empty()).then_some(Batch { ending: Ending::Open, ..rest }))
    }
}

impl Capture {
    /// Has origins tell their transactions apart, for [`Marking`](crate::Marking).
    pub fn mark_transactions(&mut self) {
        self.out.transactions = Some(Transactions::default());
    }

    /// For a target that shows only whole transactions. Call it before the log is read, which ended at `log_end` as the
    /// session began. `is_same_selection` says whether the session before had the same tables.
    pub fn keep_transactions_whole(&mut self, log_end: LogOffset, is_same_selection: bool) {
        // The gate that this may take would end a hold too early.
        self.announce();
        self.out.flush();
        let hold = Some(Hold { log_end, is_bounded: is_same_selection });
        self.out.transactions = Some(Transactions { are_whole: true, hold, ..Transactions::default() });
    }

    /// Whether batches are being held. Meanwhile the caller only reads the log: it plans nothing, and no checkpoint is taken.
    pub fn is_holding(&self) -> bool {
        self.out.transactions.as_ref().is_some_and(|transactions| transactions.hold.is_some())
    }

    /// Whether a part of a transaction has been read that must be sent again whole, should the session end now.
    pub fn is_amid_transaction(&self) -> bool {
        self.is_holding() || self.out.transactions.as_ref().is_some_and(|transactions| transactions.begun_at.is_some())
    }

    /// Reports that a transaction begins, and where.
    #[inline]
    pub fn begin_transaction(&mut self, mut origin: Origin) {
        self.end_transaction();
        if let Some(transactions) = &mut self.out.transactions {
            transactions.count += 1;
            transactions.begun_at = Some(self.out.batch.changes.len());
            origin.transaction = (!transactions.are_whole).then_some(transactions.count);
        }
        *self.out.origin_mut() = origin;
    }

    #[inline]
    pub(super) fn end_transaction(&mut self) {
        let Some(transactions) = self.out.transactions.as_mut().filter(|it| it.begun_at.is_some()) else { return };
        transactions.begun_at = None;
        if transactions.has_emitted {
            self.out.flush();
        }
        self.out.origin_mut().transaction = None;
    }

    /// Between two transactions: takes the gate that is due, and ends the hold with it.
    #[inline]
    pub(super) fn bound_repeats(&mut self) {
        let Some(Transactions { changes, hold, are_whole: true, .. }) = &self.out.transactions else { return };
        let has_counted = *changes >= CHANGES_BETWEEN_GATES;
        if hold.as_ref().map_or(has_counted, |hold| self.position >= hold.log_end || (has_counted && hold.is_bounded)) {
            self.gate();
            self.out.transactions.iter_mut().for_each(|transactions| transactions.hold = None);
        }
    }

    /// Comes just before a gate. The session before has not passed that either, or this one would have begun behind it.
    pub(super) fn release(&mut self) {
        self.out.transactions.iter_mut().for_each(|transactions| transactions.changes = 0);
        if self.is_holding() {
            self.out.steps.push_back(Step::Batch(Batch { ending: Ending::Release, ..Batch::default() }));
        }
    }

    pub(super) fn warn_of_late_row(&mut self, id: TableId) {
        if self.out.transactions.as_mut().is_some_and(|it| it.are_whole && it.warned_of.insert(id)) {
            log::warn!(
                "the log lacks values of some rows of {}, so those show after their transactions; in PostgreSQL, \
                 give that table REPLICA IDENTITY FULL and a key that is not deferrable",
                self.tables[id.0].saved.name
            );
        }
    }

    /// Emits a heartbeat, with the source's time. Call it between two transactions.
    pub fn heartbeat(&mut self, time_ms: u64) {
        self.out.flush();
        let mut batch = Batch::default();
        let origin = Origin { time_ms, ..Origin::default() };
        batch.markers.list.push(Marker { before: Version::ZERO, kind: MarkerKind::Heartbeat, origin });
        self.out.steps.push_back(Step::Batch(batch));
    }
}
