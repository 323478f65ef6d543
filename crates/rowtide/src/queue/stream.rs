//! The loop that takes a queue's deliveries to the target, and acknowledges each once that has it.

use super::gaps::GapWatch;
use super::heartbeat::{Claim, Upstream};
use super::round::{Decoded, LINGER, Round};
use super::{Consumer, Delivery, HeldSweep, Tag, Verdict};
use crate::api::{Checkpoint, Completeness, DeadLetters, Position, RunContext};
use crate::util::{Every, now_ms};
use rowtide_core::message::Decoder;
use rowtide_core::{Batch, Result, Step};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const IDLE_WAIT: Duration = Duration::from_millis(50);
/// How often the broker is asked about held sweeps, and whether it is drained.
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
/// A target that takes nothing for this long is waited for with the consumer paused.
const STALL: Duration = Duration::from_secs(1);

/// The broker keeps the offset. This only counts the checkpoints of one session.
#[derive(Serialize, Deserialize)]
pub(super) struct QueuePosition(u64);

impl Position for QueuePosition {
    const KIND: &'static str = "queue";

    fn describe(&self) -> Option<String> {
        None
    }
}

pub(super) struct Stream {
    consumer: Box<dyn Consumer>,
    dead_letters: Option<Box<dyn DeadLetters>>,
    /// `None` if the messages' numbers are not checked.
    gaps: Option<GapWatch>,
    /// `None` if heartbeats are not listened for.
    upstream: Option<Upstream>,
    /// Up to when the target is complete, once the next checkpoint is saved.
    claim: Option<Claim>,
    has_new_claim: bool,
    /// What was received while the round before it was decoded.
    ahead: Option<Round>,
    decoder: Decoder,
    batch: Batch,
    /// The deliveries that the open batch stands for.
    tags: Vec<Tag>,
    /// Those of earlier batches, each with the number of the checkpoint behind it.
    unacknowledged: VecDeque<(u64, Vec<Tag>)>,
    checkpoints: u64,
    /// The number of the first checkpoint that has changes before it.
    first_with_changes: Option<u64>,
    sweeps: Vec<(HeldSweep, Batch)>,
    /// Sweeps that are held, or on their way to the target.
    held: Vec<Tag>,
}

impl Stream {
    pub fn new(
        consumer: Box<dyn Consumer>,
        dead_letters: Option<Box<dyn DeadLetters>>,
        gaps: Option<GapWatch>,
        upstream: Option<Upstream>,
    ) -> Self {
        Self {
            consumer,
            dead_letters,
            gaps,
            upstream,
            claim: None,
            has_new_claim: false,
            ahead: None,
            decoder: Decoder::default(),
            batch: Batch::default(),
            tags: Vec::new(),
            unacknowledged: VecDeque::new(),
            checkpoints: 0,
            first_with_changes: None,
            sweeps: Vec::new(),
            held: Vec::new(),
        }
    }

    /// Consumes until the session ends, and acknowledges all that is written by then.
    pub fn run(mut self, context: &RunContext<'_>) -> Result<()> {
        let outcome = self.consume(context);
        self.emit(context);
        context.dispatcher.drain()?;
        outcome.and(self.acknowledge(context))
    }

    fn consume(&mut self, context: &RunContext<'_>) -> Result<()> {
        let mut review = Every::new(REVIEW_INTERVAL);
        let mut last_delivery = Instant::now();
        context.status.set_heard(last_delivery);
        while !context.control.is_interrupted() {
            self.wait_for_room(context)?;
            // A review takes all that was received for applied or held, so nothing may be read ahead then.
            let is_review_due = review.is_due(Instant::now());
            if self.gather(context, !is_review_due)? {
                last_delivery = Instant::now();
            }
            self.emit(context);
            self.acknowledge(context)?;
            if is_review_due {
                self.review_sweeps(context)?;
                // This also makes good a commit that has failed.
                self.consumer.acknowledge(&[], &self.held)?;
                let is_idle = self.unacknowledged.iter().all(|(_, tags)| tags.is_empty())
                    && self.held.is_empty()
                    && last_delivery.elapsed() >= REVIEW_INTERVAL;
                let has_heard = self.review_heartbeats(context, is_idle)?;
                let is_whole = self.review_gaps(context, is_idle)? && has_heard;
                if context.setup.options.once
                    && is_whole
                    && self.consumer.is_drained(is_idle)?
                    && !(is_idle && self.gather(context, false)?)
                {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Tells the status how the captures are, and how complete the target is. False until their heartbeats are in.
    fn review_heartbeats(&mut self, context: &RunContext<'_>, is_idle: bool) -> Result<bool> {
        let Some(upstream) = &self.upstream else { return Ok(true) };
        let has_read = upstream.has_read();
        context.status.set_capture_heard(upstream.ready_at().filter(|_| !context.setup.options.once));
        let claim = upstream.met_claim(self.gaps.as_ref().map(|gaps| |sequence| gaps.has_applied(sequence)));
        self.has_new_claim |= claim != self.claim;
        self.claim = claim;
        if let Some(gaps) = &mut self.gaps {
            let mut missing = upstream.sequences();
            missing.retain(|sequence| !gaps.has_applied(*sequence));
            // The last messages may be lost, and then no later one shows that.
            match missing.is_empty() {
                true => {}
                false if self.consumer.is_drained(is_idle)? => {
                    missing.into_iter().for_each(|sequence| gaps.expect_numbers(sequence));
                }
                false => gaps.refresh(),
            }
        }
        Ok(has_read)
    }

    /// Also tells the status how the broker is. True if no message is known to be missing.
    fn review_gaps(&mut self, context: &RunContext<'_>, is_idle: bool) -> Result<bool> {
        let heard = self.consumer.last_heard()?;
        let Some(gaps) = &mut self.gaps else {
            context.status.set_heard(heard);
            return Ok(true);
        };
        // With no checkpoint on its way, the target's last answer covers all that we have applied.
        let is_answered = self.unacknowledged.is_empty();
        context.dispatcher.take_receipts().iter().for_each(|all| gaps.learn(all));
        if is_answered {
            gaps.note_answered();
        }
        if gaps.has_gap() {
            gaps.review(self.consumer.outstanding()?, is_idle, context.setup.options.once)?;
        }
        context.status.set_heard(gaps.incomplete_since().map_or(heard, |since| since.min(heard)));
        Ok(is_answered && !gaps.has_gap() && !gaps.has_news())
    }

    /// A broker may drop what is delivered too often, and then nothing else would tell that it has been there.
    fn note_unread(&mut self, received: impl Iterator<Item = Delivery>) {
        let Some(gaps) = &mut self.gaps else { return };
        let ahead = self.ahead.take().unwrap_or_default().deliveries;
        received.chain(ahead).filter_map(|delivery| delivery.body).for_each(|body| gaps.expect(&body));
        let started = Instant::now();
        while let Ok(Some(delivery)) = self.consumer.receive(IDLE_WAIT)
            && started.elapsed() < STALL
        {
            gaps.expect(&delivery.body.unwrap_or_default());
        }
    }

    /// While the target is down, the consumer must go on talking to the broker, or lose its place.
    fn wait_for_room(&mut self, context: &RunContext<'_>) -> Result<()> {
        if context.dispatcher.has_room(STALL)? {
            return Ok(());
        }
        while !context.dispatcher.has_room(IDLE_WAIT)? && !context.control.is_interrupted() {
            // Again each time, since a rebalance may have brought partitions that are not paused.
            self.consumer.set_paused(true)?;
            self.gather(context, false)?;
            self.emit(context);
            self.acknowledge(context)?;
        }
        self.consumer.set_paused(false)
    }

    /// Takes one round into the batch. False if nothing came.
    fn gather(&mut self, context: &RunContext<'_>, reads_ahead: bool) -> Result<bool> {
        let Self { consumer, decoder, batch, ahead, .. } = self;
        let patience = if self.unacknowledged.is_empty() { IDLE_WAIT } else { LINGER };
        let round = ahead.take().unwrap_or_else(|| Round::receive(&mut **consumer, patience));
        let filter = &context.setup.options.filter;
        let passes_invalid = self.dead_letters.is_some();
        let mut outcomes = Vec::new();
        let mut decode = || outcomes = round.decode(decoder, batch, filter, passes_invalid);
        if reads_ahead && round.is_full {
            std::thread::scope(|threads| {
                threads.spawn(decode);
                *ahead = Some(Round::receive(&mut **consumer, LINGER));
            });
        } else {
            decode();
        }
        let has_come = !round.deliveries.is_empty();
        let mut deliveries = round.deliveries.into_iter();
        let taken = outcomes.into_iter().zip(&mut deliveries).try_for_each(|(how, what)| self.take(what, how));
        if taken.is_err() {
            self.note_unread(deliveries);
        }
        taken.and(round.failure.map_or(Ok(has_come), Err))
    }

    fn take(&mut self, Delivery { tag, body, after }: Delivery, decoded: Decoded) -> Result<()> {
        let body = body.unwrap_or_default();
        match decoded {
            Decoded::Taken => {}
            Decoded::Sweep(batch) => {
                self.gaps.iter_mut().for_each(|gaps| gaps.hold(tag, &body));
                self.held.push(tag);
                self.sweeps.push((HeldSweep { tag, after, since: Instant::now() }, *batch));
                return Ok(());
            }
            Decoded::Invalid(error) => {
                let error = error.context(format!("a message in {}", self.consumer.place_of(tag)));
                let Some(dead_letters) = &mut self.dead_letters else {
                    return Err(error.fix("add --dead-letter URL, with a file or a queue, to move such messages there"));
                };
                dead_letters.put(&body, &error)?;
            }
        }
        self.gaps.iter_mut().for_each(|gaps| gaps.add(&body));
        self.tags.push(tag);
        Ok(())
    }

    fn review_sweeps(&mut self, context: &RunContext<'_>) -> Result<()> {
        if self.sweeps.is_empty() {
            return Ok(());
        }
        let verdicts = self.consumer.review(&self.sweeps.iter().map(|(sweep, _)| sweep).collect::<Vec<_>>())?;
        for ((sweep, batch), verdict) in std::mem::take(&mut self.sweeps).into_iter().zip(verdicts) {
            if let Some(gaps) = self.gaps.as_mut().filter(|_| verdict != Verdict::Hold) {
                gaps.release(sweep.tag, verdict == Verdict::Apply);
            }
            match verdict {
                Verdict::Apply => {
                    context.dispatcher.push(Step::Batch(batch));
                    self.tags.push(sweep.tag);
                }
                Verdict::Hold => self.sweeps.push((sweep, batch)),
                Verdict::Returned => self.held.retain(|tag| *tag != sweep.tag),
            }
        }
        if let Some((_, batch)) = self.sweeps.first() {
            log::debug!("the sweep of {} waits for other consumers", batch.schemas[0].name);
        }
        self.emit(context);
        Ok(())
    }

    fn emit(&mut self, context: &RunContext<'_>) {
        let batch = std::mem::take(&mut self.batch);
        if !batch.changes.is_empty() {
            self.first_with_changes.get_or_insert(self.checkpoints + 1);
            context.dispatcher.push(Step::Batch(batch));
        }
        let has_new_claim = std::mem::take(&mut self.has_new_claim);
        if has_new_claim || !self.tags.is_empty() || self.gaps.as_ref().is_some_and(GapWatch::wants_checkpoint) {
            self.checkpoints += 1;
            self.unacknowledged.push_back((self.checkpoints, std::mem::take(&mut self.tags)));
            let mut checkpoint = Checkpoint::new(&QueuePosition(self.checkpoints), None).numbered(self.checkpoints);
            checkpoint.receipts = self.gaps.as_mut().map(GapWatch::for_checkpoint);
            if let Some(claim) = &self.claim {
                checkpoint.completeness = Completeness::Through(claim.through_ms);
                checkpoint.sources = Some(claim.sources.clone());
            }
            context.dispatcher.push(Step::Checkpoint(checkpoint));
        }
    }

    fn acknowledge(&mut self, context: &RunContext<'_>) -> Result<()> {
        let saved = context.dispatcher.saved_number();
        let done: Vec<_> = std::iter::from_fn(|| self.unacknowledged.pop_front_if(|(number, _)| *number <= saved))
            .flat_map(|(_, tags)| tags)
            .collect();
        if done.is_empty() {
            return Ok(());
        }
        if let Some(memory) = self.consumer.memory() {
            memory.has_written |= self.first_with_changes.is_some_and(|number| number <= saved);
            let mark = context.dispatcher.target_mark().filter(|_| context.target_status.lists_all);
            memory.mark = mark.map(|mark| (now_ms(), mark));
        }
        self.held.retain(|tag| !done.contains(tag));
        self.consumer.acknowledge(&done, &self.held)
    }
}
