//! Publishes to any queue.

use crate::lock;
use crate::queues::{self, LossDetector, Producer, TOO_LARGE};
use crate::settings::{QueueUrl, Settings};
use crate::sink::{Health, Overlapping, Sink, TargetCheckpoint, Writer};
use rowtide_core::capture::TargetStatus;
use rowtide_core::formats::Format;
use rowtide_core::{Batch, Change, Error, Fault, Op, Result, Version};
use std::sync::{Arc, Mutex};

/// A producer that is made again after any error.
pub struct Reconnecting {
    url: QueueUrl,
    settings: Settings,
    producer: Option<Box<dyn Producer>>,
    published: Arc<Mutex<Published>>,
}

struct Published {
    /// How many topics or queues hold what was confirmed.
    known: u64,
    /// Those that no receipt names yet.
    new_topics: Vec<String>,
}

impl Reconnecting {
    pub fn open(url: &QueueUrl, settings: &Settings) -> Result<Self> {
        let producer = queues::producer(url, settings)?;
        let published = Arc::new(Mutex::new(Published { known: producer.topic_count().known, new_topics: Vec::new() }));
        Ok(Self { url: url.clone(), settings: settings.clone(), producer: Some(producer), published })
    }

    /// Returns once the broker has confirmed all that `send` has sent.
    pub fn publish(&mut self, send: impl FnOnce(&mut dyn Producer) -> Result<()>) -> Result<()> {
        self.with_producer(|producer| send(producer).and_then(|()| producer.confirm()))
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
        let producer = queues::producer(&self.url, &self.settings)?;
        match producer.topic_count().found < lock(&self.published).known {
            true => Err(Error::lost(format!("{} was deleted", self.url))),
            false => Ok(producer),
        }
    }
}

struct Publisher {
    queue: Reconnecting,
    format: Format,
    /// The size and the row of the largest message in the call before, which the broker may yet refuse.
    earlier_largest: Option<(usize, String)>,
}

struct QueueHealth {
    /// How many topics or queues there were when the producer connected.
    found: u64,
    published: Arc<Mutex<Published>>,
    loss_detector: Option<Box<dyn LossDetector>>,
    receipt: TargetCheckpoint,
}

pub fn open(url: &QueueUrl, settings: &Settings) -> Result<Sink> {
    let (loss_detector, queue) = (queues::loss_detector(url)?, Reconnecting::open(url, settings)?);
    let found = queue.producer.as_ref().map_or(0, |producer| producer.topic_count().found);
    let health = Box::new(QueueHealth {
        found,
        published: queue.published.clone(),
        loss_detector,
        receipt: TargetCheckpoint::default(),
    });
    Ok(Sink {
        writers: vec![Box::new(Publisher { queue, format: settings.format.build(), earlier_largest: None })],
        health,
    })
}

impl Writer for Publisher {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        self.send(batches, |producer| producer.confirm())
    }

    fn as_overlapping(&mut self) -> Option<&mut dyn Overlapping> {
        Some(self)
    }
}

impl Overlapping for Publisher {
    fn write_ahead(&mut self, batches: &[Batch]) -> Result<()> {
        self.send(batches, |producer| producer.confirm_earlier())
    }
}

impl Publisher {
    fn send(&mut self, batches: &[Batch], confirm: fn(&mut dyn Producer) -> Result<()>) -> Result<()> {
        let mut largest: Option<(usize, &Batch, Change)> = None;
        let published = self.queue.with_producer(|producer| {
            batches.iter().try_for_each(|batch| {
                self.format.records(batch, &mut |record| {
                    let size = record.value.map_or(0, <[u8]>::len);
                    if largest.is_none_or(|(most, ..)| size > most) {
                        largest = Some((size, batch, *record.change));
                    }
                    // A sweep is sent only once its copy's rows are safe.
                    if record.change.op == Op::Sweep {
                        producer.confirm()?;
                    }
                    producer.send(&record)
                })
            })?;
            confirm(producer)
        });
        let largest = largest.map(|(size, batch, change)| {
            let schema = &batch.schemas[change.schema];
            let key = batch.keyed_row(&change).map(|row| schema.key_of(row)).unwrap_or_default();
            (size, format!("{key:?} of {}", schema.name))
        });
        let suspect = std::mem::replace(&mut self.earlier_largest, largest.clone()).max(largest);
        published.map_err(|error| match suspect.filter(|_| error.code == Some(TOO_LARGE)) {
            Some((size, row)) => {
                error.context(format!("the message for the row {row} has {size} bytes, too many for the broker"))
            }
            None => error,
        })
    }
}

impl Health for QueueHealth {
    fn probe_status(&mut self, _: &str, receipt: &TargetCheckpoint) -> Result<TargetStatus> {
        self.receipt = receipt.clone();
        let intact = self.found + 1 >= receipt.count
            && match self.check(None) {
                Err(error) if error.fault == Fault::Lost => false,
                outcome => outcome.map(|()| true)?,
            };
        if !intact {
            self.receipt = TargetCheckpoint::default();
            self.check(None)?;
        }
        Ok(TargetStatus { intact, ..TargetStatus::default() })
    }

    fn record(&mut self, _: &str, _: Version, _: Option<u64>) -> Result<TargetCheckpoint> {
        self.check(None).map(|()| TargetCheckpoint { count: lock(&self.published).known + 1, ..self.receipt.clone() })
    }

    fn check(&mut self, _: Option<u64>) -> Result<()> {
        let new = lock(&self.published).new_topics.clone();
        self.loss_detector.as_mut().map_or(Ok(()), |loss_detector| loss_detector.renew(&mut self.receipt, &new))?;
        lock(&self.published).new_topics.drain(..new.len());
        Ok(())
    }
}
