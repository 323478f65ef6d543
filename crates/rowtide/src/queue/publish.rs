//! Publishes to any queue, in order, and notices when the broker has lost what it had confirmed.

use super::broker::TOO_LARGE;
use super::heartbeat::start_sending;
use super::numbering::Numbering;
use super::{Broker, LossDetector, Producer, QueueUrl};
use crate::api::{
    DeadLetters, Health, Overlapping, Sink, Status, TargetCheckpoint, TargetContext, TargetOptions, Writer,
};
use crate::util::{Periodic, lock};
use rowtide_core::capture::TargetStatus;
use rowtide_core::formats::{Format, Record};
use rowtide_core::{Batch, Change, Error, Fault, Key, Op, Result, TableName, Version};
use std::sync::{Arc, Mutex};

/// A producer that is made again after any error.
pub(super) struct Reconnecting<B> {
    url: QueueUrl<B>,
    options: TargetOptions,
    producer: Option<Box<dyn Producer>>,
    published: Arc<Mutex<Published>>,
}

struct Published {
    /// How many topics or queues hold what was confirmed.
    known: u64,
    /// Those that no checkpoint names yet.
    new_topics: Vec<String>,
}

impl<B: Broker> Reconnecting<B> {
    pub fn open(url: &QueueUrl<B>, options: &TargetOptions) -> Result<Self> {
        let producer = B::producer(url, options)?;
        let published = Arc::new(Mutex::new(Published { known: producer.topic_count().known, new_topics: Vec::new() }));
        Ok(Self { url: url.clone(), options: options.clone(), producer: Some(producer), published })
    }

    fn with_producer(&mut self, work: impl FnOnce(&mut dyn Producer) -> Result<()>) -> Result<()> {
        let mut producer = self.producer.take().map_or_else(|| self.reconnect(), Ok)?;
        let outcome = work(&mut *producer);
        let mut published = lock(&self.published);
        published.new_topics.extend(producer.take_new_topics());
        outcome?;
        published.known = producer.topic_count().known;
        self.producer = Some(producer);
        Ok(())
    }

    fn reconnect(&self) -> Result<Box<dyn Producer>> {
        let producer = B::producer(&self.url, &self.options)?;
        match producer.topic_count().found < lock(&self.published).known {
            true => Err(Error::lost(format!("{} was deleted", self.url))),
            false => Ok(producer),
        }
    }
}

impl<B: Broker> DeadLetters for Reconnecting<B> {
    fn append(&mut self, message: &[u8], why: &Error) -> Result<()> {
        let record = Record {
            table: &TableName::new("dead", "letter"),
            change: &Change::blank(Op::Insert),
            key: &[],
            // Some brokers take no empty message.
            value: Some(if message.is_empty() { b"null" } else { message }),
            header: Some(("rowtide-error", why.cause.as_bytes())),
        };
        self.with_producer(|producer| producer.send(&record).and_then(|()| producer.confirm()))
    }
}

struct Publisher<B> {
    queue: Reconnecting<B>,
    format: Format,
    /// The largest message of the call before, which the broker may yet refuse.
    earlier_largest: Option<Largest>,
    numbering: SharedNumbering,
    /// Holds a message with its number.
    numbered: Vec<u8>,
}

/// `None` if messages are not numbered.
type SharedNumbering = Option<Arc<Mutex<Numbering>>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Largest {
    bytes: usize,
    table: TableName,
    key: Key,
}

struct QueueHealth<B> {
    url: QueueUrl<B>,
    /// As in [`TargetContext`]. Only rowtide's own consumers read them.
    heartbeats: Option<(String, Arc<Status>)>,
    heartbeat_sender: Option<Periodic>,
    /// How many topics or queues there were when the producer connected.
    found: u64,
    published: Arc<Mutex<Published>>,
    loss_detector: Option<Box<dyn LossDetector>>,
    checkpoint: TargetCheckpoint,
    numbering: SharedNumbering,
}

pub(super) fn open<B: Broker>(url: &QueueUrl<B>, context: &TargetContext<'_>) -> Result<Sink> {
    let options = context.options;
    let loss_detector = B::loss_detector(url)?;
    let queue = Reconnecting::open(url, options)?;
    let is_numbered = B::IS_NUMBERED && !options.format.is_foreign();
    let numbering = is_numbered.then(|| Arc::new(Mutex::new(Numbering::resume(None, true))));
    let health = QueueHealth {
        url: url.clone(),
        heartbeats: context.heartbeats.clone().filter(|_| !options.format.is_foreign()),
        heartbeat_sender: None,
        found: queue.producer.as_ref().map_or(0, |producer| producer.topic_count().found),
        published: queue.published.clone(),
        loss_detector,
        checkpoint: TargetCheckpoint::default(),
        numbering: numbering.clone(),
    };
    let format = options.format.build_for_topics(Box::new({
        let url = url.clone();
        let format = options.format.clone();
        move |table, op| B::topic(&url, &format, table, op)
    }))?;
    let publisher = Publisher { queue, format, earlier_largest: None, numbering, numbered: Vec::new() };
    Ok(Sink { writers: vec![Box::new(publisher)], health: Box::new(health) })
}

impl<B: Broker> Writer for Publisher<B> {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        self.send(batches, false)
    }

    fn as_overlapping(&mut self) -> Option<&mut dyn Overlapping> {
        Some(self)
    }
}

impl<B: Broker> Overlapping for Publisher<B> {
    fn write_ahead(&mut self, batches: &[Batch]) -> Result<()> {
        self.send(batches, true)
    }
}

impl<B: Broker> Publisher<B> {
    fn send(&mut self, batches: &[Batch], sends_ahead: bool) -> Result<()> {
        let mut largest: Option<(usize, &Batch, Change)> = None;
        let published = self.queue.with_producer(|producer| {
            batches.iter().try_for_each(|batch| {
                self.format.records(batch, &mut |record| {
                    let size = record.value.map_or(0, <[u8]>::len);
                    let is_marker = matches!(record.change.op, Op::Transaction | Op::Heartbeat);
                    if !is_marker && largest.is_none_or(|(most, ..)| size > most) {
                        largest = Some((size, batch, *record.change));
                    }
                    // A sweep is sent only once its snapshot's rows are safe.
                    if record.change.op == Op::Sweep {
                        producer.confirm()?;
                    }
                    let Some((numbering, message)) = self.numbering.as_ref().zip(record.value) else {
                        return producer.send(&record);
                    };
                    lock(numbering).next().stamp(message, &mut self.numbered);
                    producer.send(&Record { value: Some(&self.numbered), ..record })
                })
            })?;
            if sends_ahead { producer.confirm_earlier() } else { producer.confirm() }
        });
        self.numbering.iter().for_each(|numbering| lock(numbering).settle(published.is_ok()));
        let largest = largest.map(|(bytes, batch, change)| {
            let schema = &batch.schemas[change.schema];
            let key = batch.keyed_row(&change).map(|row| schema.key_of(row)).unwrap_or_default();
            Largest { bytes, table: schema.name.clone(), key }
        });
        let unconfirmed = largest.clone().filter(|_| published.is_ok() && sends_ahead);
        let suspect = std::mem::replace(&mut self.earlier_largest, unconfirmed).max(largest);
        published.map_err(|error| match suspect.filter(|_| error.code == Some(TOO_LARGE)) {
            Some(Largest { bytes, table, key }) => error
                .context(format!(
                    "the message for the row {key:?} of {table} has {bytes} bytes, too many for the broker"
                ))
                .of_one_table()
                .in_table(&table),
            None => error,
        })
    }
}

impl<B: Broker> Health for QueueHealth<B> {
    fn probe(&mut self, state_id: &str, checkpoint: &TargetCheckpoint) -> Result<TargetStatus> {
        self.checkpoint = checkpoint.clone();
        let intact = self.found + 1 >= checkpoint.count
            && match self.check(None) {
                Err(error) if error.fault == Fault::Lost => false,
                outcome => outcome.map(|()| true)?,
            };
        if !intact {
            self.checkpoint = TargetCheckpoint::default();
            self.check(None)?;
        }
        self.numbering.iter().for_each(|numbering| *lock(numbering) = Numbering::resume(checkpoint.confirmed, intact));
        let numbering = self.numbering.clone();
        let confirmed = move || numbering.as_ref().map(|numbering| lock(numbering).confirmed());
        self.heartbeat_sender = self
            .heartbeats
            .take()
            .map(|(source, status)| start_sending(self.url.clone(), status, &source, state_id, confirmed));
        Ok(TargetStatus { intact, ..TargetStatus::default() })
    }

    fn record(&mut self, _: &str, _: Version, _: Option<u64>) -> Result<TargetCheckpoint> {
        self.check(None)?;
        let confirmed = self.numbering.as_ref().map(|numbering| lock(numbering).confirmed());
        Ok(TargetCheckpoint { count: lock(&self.published).known + 1, confirmed, ..self.checkpoint.clone() })
    }

    fn check(&mut self, _: Option<u64>) -> Result<()> {
        let new = lock(&self.published).new_topics.clone();
        self.loss_detector.as_mut().map_or(Ok(()), |loss_detector| loss_detector.renew(&mut self.checkpoint, &new))?;
        lock(&self.published).new_topics.drain(..new.len());
        Ok(())
    }
}
