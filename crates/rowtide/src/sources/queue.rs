//! Messages from any queue. Each is acknowledged only once the target has it.

use super::{Source, SourceOffset};
use crate::periodic::Every;
use crate::pipeline::Session;
use crate::queues::{self, Consumer, Delivery, HeldSweep, Tag, Verdict};
use crate::settings::{QueueUrl, Settings};
use crate::transports::dead_letter::DeadLetter;
use rowtide_core::capture::GapPolicy;
use rowtide_core::message::{self, Decoder};
use rowtide_core::{Batch, Op, Result, Step};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const LINGER: Duration = Duration::from_millis(1);
const MAX_BATCH_AGE: Duration = Duration::from_millis(20);
const IDLE_WAIT: Duration = Duration::from_millis(50);
/// How often the broker is asked about held sweeps, and whether it is drained.
const REVIEW_INTERVAL: Duration = Duration::from_millis(200);
/// A target that takes nothing for this long is waited for with the consumer paused.
const STALL: Duration = Duration::from_secs(1);

struct QueueSource {
    url: QueueUrl,
    /// `None` if its queue is missing.
    consumer: Option<Box<dyn Consumer>>,
}

struct Stream {
    consumer: Box<dyn Consumer>,
    dead_letter: Option<DeadLetter>,
    decoder: Decoder,
    batch: Batch,
    /// The deliveries that the open batch stands for.
    tags: Vec<Tag>,
    /// Those of earlier batches, each with the number of the checkpoint behind it.
    unacknowledged: VecDeque<(u64, Vec<Tag>)>,
    checkpoints: u64,
    /// The number of the first checkpoint that has changes before it.
    first_fed: Option<u64>,
    sweeps: Vec<(HeldSweep, Batch)>,
    /// Sweeps that are held, or on their way to the target.
    held: Vec<Tag>,
}

pub fn open(url: &QueueUrl, settings: &Settings) -> Result<Box<dyn Source>> {
    Ok(Box::new(QueueSource { url: url.clone(), consumer: queues::consumer(url, settings, false)? }))
}

impl QueueSource {
    fn check_for_gaps(&mut self, session: &Session<'_>) -> Result<()> {
        let (Session { target, saved, settings, .. }, url) = (session, &self.url);
        let has_fed =
            self.consumer.as_mut().and_then(|consumer| consumer.memory_of_feeding()).is_some_and(|has_fed| *has_fed);
        if !target.intact || (target.lists_all && target.generations.is_empty() && has_fed) {
            return Err(queues::missed(
                "the target was deleted or restored, and lacks messages that were acknowledged",
            ));
        }
        // Were it made anew here, the capture would never know.
        if self.consumer.is_none()
            && target.generations.keys().any(|name| settings.filter.admits(name) || !settings.shape.is_empty())
        {
            return Err(queues::missed(format!("the target has been fed before, but its queue at {url} is missing"))
                .fix("if no queue was deleted and this one is new, --accept-gap alone will do"));
        }
        // A default group is named after its tables, and so starts afresh.
        if url.group.is_some() && saved.bookmark.is_some() && !saved.selection.covers(settings.filter.selection()) {
            return Err(queues::missed("more tables are selected than before, and their earlier messages are gone"));
        }
        if url.group.is_some() && saved.bookmark.is_some() && saved.shaping != *settings.shape.rules() {
            return Err(queues::missed(
                "the tables are shaped otherwise than before, and their earlier messages are gone",
            ));
        }
        Ok(())
    }
}

impl Source for QueueSource {
    fn run(mut self: Box<Self>, session: Session<'_>) -> Result<()> {
        if session.settings.gaps != GapPolicy::Accept {
            self.check_for_gaps(&session)?;
        }
        let consumer = match self.consumer {
            Some(consumer) => consumer,
            None => queues::consumer(&self.url, session.settings, true)?.expect("what is missing is made"),
        };
        let dead_letter = DeadLetter::open(session.settings)?;
        let (decoder, batch, tags, unacknowledged, checkpoints, first_fed, sweeps, held) = Default::default();
        let mut stream = Stream {
            consumer,
            dead_letter,
            decoder,
            batch,
            tags,
            unacknowledged,
            checkpoints,
            first_fed,
            sweeps,
            held,
        };
        let outcome = stream.consume(&session);
        stream.emit(&session);
        session.dispatcher.drain()?;
        outcome.and(stream.acknowledge(&session))
    }
}

impl Stream {
    fn consume(&mut self, session: &Session<'_>) -> Result<()> {
        let (mut review, mut last_delivery) = (Every::new(REVIEW_INTERVAL), Instant::now());
        while !session.control.is_interrupted() {
            self.wait_for_room(session)?;
            if self.gather(session)? {
                last_delivery = Instant::now();
            }
            self.emit(session);
            self.acknowledge(session)?;
            if review.is_due(Instant::now()) {
                self.review_sweeps(session)?;
                // This also makes good a commit that has failed.
                self.consumer.acknowledge(&[], &self.held)?;
                let is_idle = self.unacknowledged.is_empty()
                    && self.held.is_empty()
                    && last_delivery.elapsed() >= REVIEW_INTERVAL;
                if session.settings.once && self.consumer.is_drained(is_idle)? && !(is_idle && self.gather(session)?) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// While the target is down, the consumer must go on talking to the broker, or lose its place.
    fn wait_for_room(&mut self, session: &Session<'_>) -> Result<()> {
        if session.dispatcher.has_room(STALL)? {
            return Ok(());
        }
        while !session.dispatcher.has_room(IDLE_WAIT)? && !session.control.is_interrupted() {
            // Again each time, since a rebalance may have brought partitions that are not paused.
            self.consumer.set_paused(true)?;
            self.gather(session)?;
            self.emit(session);
            self.acknowledge(session)?;
        }
        self.consumer.set_paused(false)
    }

    /// Receives until the batch is full or old, or the queue pauses. False if nothing came.
    fn gather(&mut self, session: &Session<'_>) -> Result<bool> {
        let Some(first) = self.consumer.receive(if self.unacknowledged.is_empty() { IDLE_WAIT } else { LINGER })?
        else {
            return Ok(false);
        };
        let (started, mut next) = (Instant::now(), Some(first));
        while let Some(delivery) = next {
            self.take(session, delivery)?;
            next = if self.batch.is_full() || started.elapsed() > MAX_BATCH_AGE {
                None
            } else {
                self.consumer.receive(LINGER)?
            };
        }
        Ok(true)
    }

    fn take(&mut self, session: &Session<'_>, Delivery { tag, body, after }: Delivery) -> Result<()> {
        let count = self.batch.changes.len();
        if let Err(error) =
            self.decoder.decode(message::text_of(&body), &mut self.batch, |name| session.settings.filter.admits(name))
        {
            let error = error.context(format!("a message in {}", self.consumer.place_of(tag)));
            let Some(dead_letter) = &mut self.dead_letter else {
                return Err(error.fix("add --dead-letter URL, with a file or a queue, to move such messages there"));
            };
            dead_letter.put(&body, &error)?;
        }
        if self.batch.changes.get(count).is_some_and(|change| change.op == Op::Sweep) {
            self.held.push(tag);
            self.sweeps.push((HeldSweep { tag, after, since: Instant::now() }, self.batch.split_off_last()));
        } else {
            self.tags.push(tag);
        }
        Ok(())
    }

    fn review_sweeps(&mut self, session: &Session<'_>) -> Result<()> {
        if self.sweeps.is_empty() {
            return Ok(());
        }
        let verdicts = self.consumer.review(&self.sweeps.iter().map(|(sweep, _)| sweep).collect::<Vec<_>>())?;
        for ((sweep, batch), verdict) in std::mem::take(&mut self.sweeps).into_iter().zip(verdicts) {
            match verdict {
                Verdict::Apply => {
                    session.dispatcher.push(Step::Batch(batch));
                    self.tags.push(sweep.tag);
                }
                Verdict::Hold => self.sweeps.push((sweep, batch)),
                Verdict::Returned => self.held.retain(|tag| *tag != sweep.tag),
            }
        }
        if let Some((_, batch)) = self.sweeps.first() {
            log::debug!("the sweep of {} waits for other consumers", batch.schemas[0].name);
        }
        self.emit(session);
        Ok(())
    }

    fn emit(&mut self, session: &Session<'_>) {
        let batch = std::mem::take(&mut self.batch);
        if !batch.changes.is_empty() {
            self.first_fed.get_or_insert(self.checkpoints + 1);
            session.dispatcher.push(Step::Batch(batch));
        }
        if !self.tags.is_empty() {
            self.checkpoints += 1;
            self.unacknowledged.push_back((self.checkpoints, std::mem::take(&mut self.tags)));
            session.dispatcher.push(Step::Checkpoint(SourceOffset::Queue(self.checkpoints)));
        }
    }

    fn acknowledge(&mut self, session: &Session<'_>) -> Result<()> {
        let saved = session.dispatcher.saved_number();
        let done: Vec<_> = std::iter::from_fn(|| self.unacknowledged.pop_front_if(|(number, _)| *number <= saved))
            .flat_map(|(_, tags)| tags)
            .collect();
        if done.is_empty() {
            return Ok(());
        }
        if let Some(has_fed) = self.consumer.memory_of_feeding() {
            *has_fed |= self.first_fed.is_some_and(|number| number <= saved);
        }
        self.held.retain(|tag| !done.contains(tag));
        self.consumer.acknowledge(&done, &self.held)
    }
}
