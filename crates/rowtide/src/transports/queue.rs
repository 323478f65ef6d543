//! Publishes to any queue.

use crate::queues::{self, Producer, TOO_LARGE};
use crate::settings::{QueueUrl, Settings};
use crate::sink::{Ledger, Receipt, Sink, Writer};
use rowtide_core::capture::Survey;
use rowtide_core::formats::Format;
use rowtide_core::{Batch, Change, Error, Op, Result, Version};

/// A producer that is made again after any error.
pub struct Reconnecting {
    url: QueueUrl,
    settings: Settings,
    producer: Option<Box<dyn Producer>>,
}

impl Reconnecting {
    pub fn open(url: &QueueUrl, settings: &Settings) -> Result<Self> {
        Ok(Self { url: url.clone(), settings: settings.clone(), producer: Some(queues::producer(url, settings)?) })
    }

    /// Returns once the broker has confirmed all that `send` has sent.
    pub fn publish(&mut self, send: impl FnOnce(&mut dyn Producer) -> Result<()>) -> Result<()> {
        let mut producer = self.producer.take().map_or_else(|| queues::producer(&self.url, &self.settings), Ok)?;
        send(&mut *producer).and_then(|()| producer.confirm())?;
        self.producer = Some(producer);
        Ok(())
    }
}

struct Publisher {
    queue: Reconnecting,
    format: Format,
}

struct QueueLedger {
    url: QueueUrl,
    found_nothing: bool,
    incarnation: u32,
}

pub fn open(url: &QueueUrl, settings: &Settings) -> Result<Sink> {
    let (incarnation, queue) = (queues::incarnation(url)?, Reconnecting::open(url, settings)?);
    let found_nothing = queue.producer.as_ref().is_some_and(|producer| producer.found_nothing());
    let ledger = Box::new(QueueLedger { url: url.clone(), found_nothing, incarnation });
    Ok(Sink { writers: vec![Box::new(Publisher { queue, format: settings.format.build() })], ledger })
}

impl Writer for Publisher {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        let mut largest: Option<(usize, &Batch, Change)> = None;
        let published = self.queue.publish(|producer| {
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
            })
        });
        published.map_err(|error| match largest.filter(|_| error.code == Some(TOO_LARGE)) {
            Some((size, batch, change)) => {
                let schema = &batch.schemas[change.schema];
                let key = batch.keyed_row(&change).map(|row| schema.key_of(row)).unwrap_or_default();
                error.context(format!(
                    "the message for the row {key:?} of {} has {size} bytes, too many for the broker",
                    schema.name
                ))
            }
            None => error,
        })
    }
}

impl Ledger for QueueLedger {
    fn survey(&mut self, _: &str, receipt: Receipt) -> Result<Survey> {
        Ok(Survey {
            intact: receipt.count == 0 || (receipt.seal == self.incarnation && !self.found_nothing),
            ..Survey::default()
        })
    }

    fn record(&mut self, _: &str, _: Version) -> Result<Receipt> {
        self.check().map(|()| Receipt { count: 1, seal: self.incarnation })
    }

    fn check(&mut self) -> Result<()> {
        match queues::incarnation(&self.url)? == self.incarnation {
            true => Ok(()),
            false => Err(Error::lost("the broker has restarted, and may have lost messages that it had confirmed")),
        }
    }
}
