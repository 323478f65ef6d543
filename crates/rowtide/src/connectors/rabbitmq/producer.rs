//! Publishes persistent messages, each of which the broker confirms.

use super::RabbitUrl;
use super::link::{Link, PERSISTENT, wait};
use crate::queue::{Producer, TopicCount};
use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions};
use lapin::{BasicProperties, Confirmation, ExchangeKind};
use rowtide_core::formats::Record;
use rowtide_core::{Error, Result};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// A message on its way, up to the broker's answer.
type Publishing = Pin<Box<dyn Future<Output = lapin::Result<Confirmation>> + Send>>;

/// Publishes to the exchange with the table as the routing key, or without one, straight to the queue.
struct RabbitProducer {
    link: Link,
    exchange: Option<String>,
    queue: String,
    /// One for each message that is not confirmed yet.
    confirms: Vec<Publishing>,
    topic_count: TopicCount,
}

pub(super) fn open(url: &RabbitUrl) -> Result<Box<dyn Producer>> {
    let mut link = Link::open(url)?;
    let known = u64::from(url.group.is_some());
    let topic_count = TopicCount { found: known - u64::from(link.prepare(url, url.group.as_deref())?), known };
    wait(link.channel.confirm_select(Default::default()))?;
    Ok(Box::new(RabbitProducer {
        link,
        exchange: url.broker.exchange.clone(),
        queue: url.group.clone().unwrap_or_default(),
        confirms: Vec::new(),
        topic_count,
    }))
}

impl RabbitProducer {
    /// Why a message has not reached our queue, which we have bound to the exchange.
    fn explain_return(&self) -> Error {
        let queue = &self.queue;
        let is_of_another_kind = |exchange: &&String| {
            let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
            let declared = self.link.spare_channel().and_then(|channel| {
                wait(channel.exchange_declare(
                    exchange.as_str().into(),
                    ExchangeKind::Topic,
                    options,
                    Default::default(),
                ))
            });
            declared.is_err_and(|error| error.cause.contains("current is 'direct'"))
        };
        match self.exchange.as_ref().filter(is_of_another_kind) {
            Some(exchange) => Error::setup(format!("the exchange {exchange} does not route to the queue {queue}"))
                .fix("name a topic or a fanout exchange")
                .fix("bind the queue to it with the routing key DATABASE.TABLE, for each table"),
            None => Error::lost(format!("the queue {queue} was deleted")),
        }
    }
}

impl Producer for RabbitProducer {
    fn send(&mut self, record: &Record<'_>) -> Result<()> {
        let Some(body) = record.value else { return Ok(()) };
        let mut key = if self.exchange.is_some() { record.table.to_string() } else { self.queue.clone() };
        key.truncate(key.floor_char_boundary(255));
        let properties =
            BasicProperties::default().with_delivery_mode(PERSISTENT).with_content_type("application/json".into());
        // Otherwise a message that no queue takes is confirmed, and dropped.
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let exchange = self.exchange.as_deref().unwrap_or_default().into();
        let channel = self.link.channel.clone();
        let body = body.to_vec();
        let mut publishing: Publishing = Box::pin(async move {
            let confirm = channel.basic_publish(exchange, key.into(), options, &body, properties).await?;
            confirm.await
        });
        // The first poll queues its frames, and so fixes the order. Waiting until they are sent would cost a write each.
        self.confirms.push(match publishing.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(answer) => Box::pin(std::future::ready(answer)),
            Poll::Pending => publishing,
        });
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        std::mem::take(&mut self.confirms).into_iter().try_for_each(|confirm| match wait(confirm)? {
            Confirmation::Ack(None) => Ok(()),
            Confirmation::Ack(Some(_)) if !self.queue.is_empty() => Err(self.explain_return()),
            Confirmation::Ack(Some(_)) => {
                Err(Error::retry("no queue is bound to the exchange: start a consumer, or add ?queue=NAME"))
            }
            _ => Err(Error::retry("RabbitMQ has refused a message: the queue may be full")),
        })
    }

    fn topic_count(&self) -> TopicCount {
        self.topic_count
    }
}
