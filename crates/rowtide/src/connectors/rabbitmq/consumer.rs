//! Reads one queue.

use super::RabbitUrl;
use super::link::{Link, NOT_FOUND, RUNTIME, declare_queue, explain, wait};
use crate::queue::{Consumer, Delivery, HeldSweep, Outstanding, SWEEP_GRACE, Tag, Verdict};
use futures_core::Stream;
use lapin::options::BasicAckOptions;
use lapin::types::FieldTable;
use rowtide_core::{Error, Result};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

const PING_INTERVAL: Duration = Duration::from_secs(3);

/// A subscription to one queue. A tag's `id` is the broker's delivery tag.
struct RabbitConsumer {
    link: Link,
    queue: String,
    deliveries: lapin::Consumer,
    prefetch: u16,
    last_heard: Instant,
}

/// `None` if the queue is missing and may not be created.
pub(super) fn open(url: &RabbitUrl, queue: &str, creates: bool) -> Result<Option<Box<dyn Consumer>>> {
    let mut link = Link::open(url)?;
    if !creates {
        match declare_queue(&link.channel, queue, true) {
            Err(error) if error.code == Some(NOT_FOUND) => return Ok(None),
            found => found?,
        };
    }
    link.prepare(url, Some(queue))?;
    let prefetch = url.broker.prefetch;
    wait(link.channel.basic_qos(prefetch, Default::default()))?;
    let deliveries =
        wait(link.channel.basic_consume(queue.into(), "".into(), Default::default(), FieldTable::default()))?;
    Ok(Some(Box::new(RabbitConsumer {
        link,
        queue: queue.to_owned(),
        deliveries,
        prefetch,
        last_heard: Instant::now(),
    })))
}

impl Consumer for RabbitConsumer {
    fn receive(&mut self, timeout: Duration) -> Result<Option<Delivery>> {
        let mut poll = |context: &mut Context<'_>| Pin::new(&mut self.deliveries).poll_next(context);
        // One that is there already needs no timer.
        let next = match poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(next) => Ok(next),
            Poll::Pending => {
                RUNTIME.block_on(async { tokio::time::timeout(timeout, std::future::poll_fn(poll)).await })
            }
        };
        let Ok(next) = next else { return Ok(None) };
        let delivery = next.ok_or_else(|| Error::retry("RabbitMQ has ended the subscription"))?.map_err(explain)?;
        Ok(Some(Delivery {
            tag: Tag { lane: 0, id: delivery.delivery_tag.into() },
            body: Some(delivery.data),
            after: None,
        }))
    }

    fn max_in_flight(&self) -> usize {
        self.prefetch.into()
    }

    /// The prefetch limit stops the broker by itself, and the client's own thread sends the heartbeats.
    fn set_paused(&mut self, _: bool) -> Result<()> {
        Ok(())
    }

    /// One acknowledgement covers all before the first held sweep. Those past it go one by one.
    fn acknowledge(&mut self, done: &[Tag], held: &[Tag]) -> Result<()> {
        let acknowledge =
            |id: u128, multiple: bool| wait(self.link.channel.basic_ack(id as u64, BasicAckOptions { multiple }));
        let first_held = held.iter().map(|tag| tag.id).min().unwrap_or(u128::MAX);
        let (before, past): (Vec<_>, Vec<_>) = done.iter().map(|tag| tag.id).partition(|id| *id < first_held);
        before.into_iter().max().map_or(Ok(()), |last| acknowledge(last, true))?;
        past.into_iter().try_for_each(|id| acknowledge(id, false))
    }

    /// A queue delivers in order, so all earlier messages are with some consumer already.
    fn review(&mut self, sweeps: &[&HeldSweep]) -> Result<Vec<Verdict>> {
        let is_alone = self.outstanding()? == Outstanding::Nowhere;
        Ok(sweeps.iter().map(|sweep| Verdict::apply_if(is_alone || sweep.since.elapsed() > SWEEP_GRACE)).collect())
    }

    fn is_drained(&mut self, is_idle: bool) -> Result<bool> {
        Ok(is_idle && declare_queue(&self.link.channel, &self.queue, true)?.message_count() == 0)
    }

    /// Even a message that is returned goes to the queue's head.
    fn outstanding(&mut self) -> Result<Outstanding> {
        let is_alone = declare_queue(&self.link.channel, &self.queue, true)?.consumer_count() <= 1;
        Ok(if is_alone { Outstanding::Nowhere } else { Outstanding::WithOthers })
    }

    /// The client's own heartbeats are not to be seen from here.
    fn last_heard(&mut self) -> Result<Instant> {
        if self.last_heard.elapsed() > PING_INTERVAL {
            declare_queue(&self.link.channel, &self.queue, true)?;
            self.last_heard = Instant::now();
        }
        Ok(self.last_heard)
    }

    fn place_of(&self, _: Tag) -> String {
        format!("the queue {}, where it is now the first message", self.queue)
    }
}
