//! Messages from any queue. Each is acknowledged only once the target has it.

use super::{Broker, Consumer, ConsumerOptions, Delivery, HeldSweep, QueueUrl, Tag, Verdict, default_group};
use crate::api::errors::missed_messages;
use crate::api::{Checkpoint, DeadLetters, OpenSource, Position, RunContext, SourceSetup};
use crate::util::Every;
use rowtide_core::capture::GapPolicy;
use rowtide_core::message::{self, Decoder};
use rowtide_core::{Batch, Op, Result, Step};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const LINGER: Duration = Duration::from_millis(1);
const MAX_BATCH_AGE: Duration = Duration::from_millis(20);
const IDLE_WAIT: Duration = Duration::from_millis(50);
/// How often the broker is asked about held sweeps, and whether it is drained.
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
/// A target that takes nothing for this long is waited for with the consumer paused.
const STALL: Duration = Duration::from_secs(1);

/// The broker keeps the offset. This only counts the checkpoints of one session.
#[derive(Serialize, Deserialize)]
struct QueuePosition(u64);

impl Position for QueuePosition {
    const KIND: &'static str = "queue";

    fn describe(&self) -> Option<String> {
        None
    }
}

struct QueueSource<B> {
    url: QueueUrl<B>,
    /// `None` if its queue is missing.
    consumer: Option<Box<dyn Consumer>>,
}

pub(super) fn open<B: Broker>(url: &QueueUrl<B>, setup: SourceSetup<'_>) -> Result<Box<dyn OpenSource>> {
    setup.saved.position::<QueuePosition>()?;
    Ok(Box::new(QueueSource { url: url.clone(), consumer: join(url, setup, false)? }))
}

fn join<B: Broker>(url: &QueueUrl<B>, setup: SourceSetup<'_>, creates: bool) -> Result<Option<Box<dyn Consumer>>> {
    let group = url.group.clone().unwrap_or_else(|| default_group(setup.target, setup.options));
    let options = ConsumerOptions { group: &group, creates, accepts_gaps: setup.options.gaps == GapPolicy::Accept };
    Ok(B::consumer(url, options)?.inspect(|_| log::info!("reading {url} as {group}")))
}

impl<B: Broker> QueueSource<B> {
    fn check_for_gaps(&mut self, context: &RunContext<'_>) -> Result<()> {
        let SourceSetup { options, saved, .. } = context.setup;
        let target = &context.target_status;
        let has_written = self.consumer.as_mut().and_then(|consumer| consumer.has_written()).is_some_and(|has| *has);
        if !target.intact || (target.lists_all && target.generations.is_empty() && has_written) {
            return Err(missed_messages(
                "the target was deleted or restored, and lacks messages that were acknowledged",
            ));
        }
        // Were it made anew here, the capture would never know.
        let may_be_ours = |table| options.filter.admits(table) || !options.rules.is_empty();
        if self.consumer.is_none() && target.generations.keys().any(may_be_ours) {
            let cause = format!("the target has been fed before, but its queue at {} is missing", self.url);
            return Err(
                missed_messages(cause).fix("if no queue was deleted and this one is new, --accept-gap alone will do")
            );
        }
        // A default group is named after its tables and their transforms, and so starts afresh.
        let goes_on = self.url.group.is_some() && saved.offset.is_some();
        if goes_on && !saved.selection.covers(options.filter.selection()) {
            return Err(missed_messages("more tables are selected than before, and their earlier messages are gone"));
        }
        if goes_on && saved.rules != options.rules {
            return Err(missed_messages(
                "the tables are shaped otherwise than before, and their earlier messages are gone",
            ));
        }
        Ok(())
    }
}

impl<B: Broker> OpenSource for QueueSource<B> {
    fn run(mut self: Box<Self>, context: &RunContext<'_>) -> Result<()> {
        if context.setup.options.gaps != GapPolicy::Accept {
            self.check_for_gaps(context)?;
        }
        let consumer = match self.consumer {
            Some(consumer) => consumer,
            None => join(&self.url, context.setup, true)?.expect("what is missing is made"),
        };
        let mut stream = Stream::new(consumer, (context.open_dead_letters)()?);
        let outcome = stream.consume(context);
        stream.emit(context);
        context.dispatcher.drain()?;
        outcome.and(stream.acknowledge(context))
    }
}

struct Stream {
    consumer: Box<dyn Consumer>,
    dead_letters: Option<Box<dyn DeadLetters>>,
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
    fn new(consumer: Box<dyn Consumer>, dead_letters: Option<Box<dyn DeadLetters>>) -> Self {
        Self {
            consumer,
            dead_letters,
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

    fn consume(&mut self, context: &RunContext<'_>) -> Result<()> {
        let mut review = Every::new(REVIEW_INTERVAL);
        let mut last_delivery = Instant::now();
        while !context.control.is_interrupted() {
            self.wait_for_room(context)?;
            if self.gather(context)? {
                last_delivery = Instant::now();
            }
            self.emit(context);
            self.acknowledge(context)?;
            if review.is_due(Instant::now()) {
                self.review_sweeps(context)?;
                // This also makes good a commit that has failed.
                self.consumer.acknowledge(&[], &self.held)?;
                let is_idle = self.unacknowledged.is_empty()
                    && self.held.is_empty()
                    && last_delivery.elapsed() >= REVIEW_INTERVAL;
                if context.setup.options.once
                    && self.consumer.is_drained(is_idle)?
                    && !(is_idle && self.gather(context)?)
                {
                    break;
                }
            }
        }
        Ok(())
    }

    /// While the target is down, the consumer must go on talking to the broker, or lose its place.
    fn wait_for_room(&mut self, context: &RunContext<'_>) -> Result<()> {
        if context.dispatcher.has_room(STALL)? {
            return Ok(());
        }
        while !context.dispatcher.has_room(IDLE_WAIT)? && !context.control.is_interrupted() {
            // Again each time, since a rebalance may have brought partitions that are not paused.
            self.consumer.set_paused(true)?;
            self.gather(context)?;
            self.emit(context);
            self.acknowledge(context)?;
        }
        self.consumer.set_paused(false)
    }

    /// Receives until the batch is full or old, or the queue pauses. False if nothing came.
    fn gather(&mut self, context: &RunContext<'_>) -> Result<bool> {
        let Some(first) = self.consumer.receive(if self.unacknowledged.is_empty() { IDLE_WAIT } else { LINGER })?
        else {
            return Ok(false);
        };
        let started = Instant::now();
        let mut next = Some(first);
        while let Some(delivery) = next {
            self.take(context, delivery)?;
            next = if self.batch.is_full() || started.elapsed() > MAX_BATCH_AGE {
                None
            } else {
                self.consumer.receive(LINGER)?
            };
        }
        Ok(true)
    }

    fn take(&mut self, context: &RunContext<'_>, Delivery { tag, body, after }: Delivery) -> Result<()> {
        let count = self.batch.changes.len();
        if let Err(error) = self
            .decoder
            .decode(message::text_of(&body), &mut self.batch, |name| context.setup.options.filter.admits(name))
        {
            let error = error.context(format!("a message in {}", self.consumer.place_of(tag)));
            let Some(dead_letters) = &mut self.dead_letters else {
                return Err(error.fix("add --dead-letter URL, with a file or a queue, to move such messages there"));
            };
            dead_letters.put(&body, &error)?;
        }
        if self.batch.changes.get(count).is_some_and(|change| change.op == Op::Sweep) {
            self.held.push(tag);
            self.sweeps.push((HeldSweep { tag, after, since: Instant::now() }, self.batch.split_off_last()));
        } else {
            self.tags.push(tag);
        }
        Ok(())
    }

    fn review_sweeps(&mut self, context: &RunContext<'_>) -> Result<()> {
        if self.sweeps.is_empty() {
            return Ok(());
        }
        let verdicts = self.consumer.review(&self.sweeps.iter().map(|(sweep, _)| sweep).collect::<Vec<_>>())?;
        for ((sweep, batch), verdict) in std::mem::take(&mut self.sweeps).into_iter().zip(verdicts) {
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
        if !self.tags.is_empty() {
            self.checkpoints += 1;
            self.unacknowledged.push_back((self.checkpoints, std::mem::take(&mut self.tags)));
            let checkpoint = Checkpoint::new(&QueuePosition(self.checkpoints), None).numbered(self.checkpoints);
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
        if let Some(has_written) = self.consumer.has_written() {
            *has_written |= self.first_with_changes.is_some_and(|number| number <= saved);
        }
        self.held.retain(|tag| !done.contains(tag));
        self.consumer.acknowledge(&done, &self.held)
    }
}
