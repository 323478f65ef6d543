//! Gives changes their versions, gathers them into batches, and queues the steps that the caller takes.

use super::Progress;
use super::transactions::Transactions;
use crate::{Batch, Clock, Op, Origin, Schema, Span, Step, Version};
use std::collections::VecDeque;
use std::sync::Arc;

pub(super) struct Outbox {
    pub clock: Clock,
    /// The open batch, which is not yet among the steps.
    pub batch: Batch,
    pub steps: VecDeque<Step<Progress>>,
    /// The highest version that was emitted.
    pub sent: Version,
    origin: Origin,
    origin_in_batch: bool,
    /// How many rows the origin has had.
    pub row: u32,
    /// `None` if batches may end anywhere, and need not say so.
    pub transactions: Option<Transactions>,
}

impl Outbox {
    pub fn new(clock: Clock, sent: Version) -> Self {
        Self {
            clock,
            batch: Batch::default(),
            steps: VecDeque::new(),
            sent,
            origin: Origin::default(),
            origin_in_batch: false,
            row: 0,
            transactions: None,
        }
    }

    /// The source's time of what is being sent.
    pub fn time_ms(&self) -> u64 {
        self.origin.time_ms
    }

    pub fn origin_mut(&mut self) -> &mut Origin {
        self.origin_in_batch = false;
        self.row = 0;
        &mut self.origin
    }

    /// Takes the next version. A tick goes ahead of the open batch, so that it is saved before the batch is written.
    #[inline]
    pub fn reserve(&mut self) -> Version {
        let (version, tick) = self.clock.stamp();
        if let Some(tick) = tick {
            self.steps.push_back(Step::Tick(tick));
        }
        version
    }

    /// Adds a change to the open batch, under the next version.
    #[inline]
    pub fn send(&mut self, schema: &Arc<Schema>, op: Op, before: Option<Span>, after: Option<Span>) {
        self.sent = self.reserve();
        self.send_at(self.sent, schema, op, before, after);
    }

    /// Adds a change under a version that was reserved earlier.
    #[inline]
    pub fn send_at(
        &mut self,
        version: Version,
        schema: &Arc<Schema>,
        op: Op,
        before: Option<Span>,
        after: Option<Span>,
    ) {
        if !std::mem::replace(&mut self.origin_in_batch, true) {
            self.batch.origins.push(self.origin.clone());
        }
        self.batch.push(schema, version, op, before, after);
        if let Some(change) = self.batch.changes.last_mut() {
            change.row = self.row;
        }
    }

    pub fn flush(&mut self) {
        self.origin_in_batch = false;
        let batch = std::mem::take(&mut self.batch);
        match &mut self.transactions {
            Some(transactions) => self.steps.extend(transactions.cut(batch).map(Step::Batch)),
            None if batch.changes.is_empty() => {}
            None => self.steps.push_back(Step::Batch(batch)),
        }
    }

    #[inline]
    pub fn flush_if_full(&mut self) {
        if self.batch.is_full() {
            let changes = self.batch.changes.len();
            self.flush();
            // The next batch is likely as large.
            self.batch.bytes.reserve(1 << 20);
            self.batch.changes.reserve(changes + changes / 8);
        }
    }
}
