//! Publishes to any queue.

use crate::queues::{self, Producer, TOO_LARGE, Witness};
use crate::settings::{QueueUrl, Settings};
use crate::sink::{Ledger, Overlapping, Receipt, Sink, Writer};
use rowtide_core::capture::Survey;
use rowtide_core::formats::Format;
use rowtide_core::{Batch, Change, Error, Op, Result, Version};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A producer that is made again after any error.
pub struct Reconnecting {
    url: QueueUrl,
    settings: Settings,
    producer: Option<Box<dyn Producer>>,
    /// How many topics or queues hold what was confirmed.
    known: Arc<AtomicU64>,
}

impl Reconnecting {
    pub fn open(url: &QueueUrl, settings: &Settings) -> Result<Self> {
        let producer = queues::producer(url, settings)?;
        let known = Arc::new(producer.census().known.into());
        Ok(Self { url: url.clone(), settings: settings.clone(), producer: Some(producer), known })
    }

    /// Returns once the broker has confirmed all that `send` has sent.
    pub fn publish(&mut self, send: impl FnOnce(&mut dyn Producer) -> Result<()>) -> Result<()> {
        self.with_producer(|producer| send(producer).and_then(|()| producer.confirm()))
    }

    fn with_producer(&mut self, work: impl FnOnce(&mut dyn Producer) -> Result<()>) -> Result<()> {
        let mut producer = self.producer.take().map_or_else(|| self.reconnect(), Ok)?;
        work(&mut *producer)?;
        self.known.store(producer.census().known, Relaxed);
        self.producer = Some(producer);
        Ok(())
    }

    fn reconnect(&self) -> Result<Box<dyn Producer>> {
        let producer = queues::producer(&self.url, &self.settings)?;
        match producer.census().found < self.known.load(Relaxed) {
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

struct QueueLedger {
    /// What the broker held when the producer connected.
    found: Receipt,
    known: Arc<AtomicU64>,
    witness: Option<Box<dyn Witness>>,
}

pub fn open(url: &QueueUrl, settings: &Settings) -> Result<Sink> {
    let queue = Reconnecting::open(url, settings)?;
    let count = queue.producer.as_ref().map_or(0, |producer| producer.census().found) + 1;
    let mut ledger =
        Box::new(QueueLedger { found: Receipt::default(), known: queue.known.clone(), witness: queues::witness(url)? });
    ledger.found = Receipt { count, ..ledger.look()? };
    Ok(Sink {
        writers: vec![Box::new(Publisher { queue, format: settings.format.build(), earlier_largest: None })],
        ledger,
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

impl QueueLedger {
    fn look(&mut self) -> Result<Receipt> {
        let known = self.known.load(Relaxed);
        Ok(Receipt { count: known + 1, seal: self.witness.as_mut().map_or(Ok(0), |witness| witness.seal(known))? })
    }
}

impl Ledger for QueueLedger {
    /// A topic that has been added since changes the seal, which then says nothing.
    fn survey(&mut self, _: &str, receipt: Receipt) -> Result<Survey> {
        Ok(Survey { intact: self.found == receipt || self.found.count > receipt.count, ..Survey::default() })
    }

    fn record(&mut self, _: &str, _: Version, _: Option<u64>) -> Result<Receipt> {
        self.look()
    }

    fn check(&mut self, _: Option<u64>) -> Result<()> {
        self.look().map(drop)
    }
}
