//! Keeps the latest heartbeats in a short queue of their own, where consumers look at them and put them back.

use super::RabbitUrl;
use super::link::{Link, PERSISTENT, wait};
use crate::queue::{HeartbeatReader, HeartbeatWriter, KEPT_HEARTBEATS};
use lapin::BasicProperties;
use lapin::options::{BasicPublishOptions, BasicRecoverOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use rowtide_core::{Error, Fault, Result};

pub(super) struct Heartbeats {
    link: Link,
    queue: String,
}

impl Heartbeats {
    pub fn open(url: &RabbitUrl) -> Result<Self> {
        let name = url.broker.exchange.as_ref().or(url.group.as_ref()).cloned().unwrap_or_default();
        let queue = format!("{}.heartbeats", &name[..name.floor_char_boundary(240)]);
        let link = Link::open(url)?;
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
        arguments.insert("x-max-length".into(), AMQPValue::LongInt(KEPT_HEARTBEATS.into()));
        let declared =
            wait(link.channel.queue_declare(queue.as_str().into(), QueueDeclareOptions::durable(), arguments));
        declared.map_err(|error| if error.code == Some(406) { error.into_fault(Fault::Setup) } else { error })?;
        wait(link.channel.confirm_select(Default::default()))?;
        Ok(Self { link, queue })
    }
}

impl HeartbeatWriter for Heartbeats {
    fn write(&mut self, heartbeat: &[u8]) -> Result<()> {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        let queue = self.queue.as_str().into();
        match wait(wait(self.link.channel.basic_publish("".into(), queue, options, heartbeat, properties))?)? {
            lapin::Confirmation::Ack(None) => Ok(()),
            _ => Err(Error::retry(format!("the queue {} has not taken it", self.queue))),
        }
    }
}

impl HeartbeatReader for Heartbeats {
    fn read(&mut self) -> Result<Vec<Vec<u8>>> {
        let channel = &self.link.channel;
        let next = || wait(channel.basic_get(self.queue.as_str().into(), Default::default())).transpose();
        let messages = std::iter::from_fn(next).take(KEPT_HEARTBEATS.into());
        let bodies = messages.map(|message| Ok(message?.delivery.data)).collect::<Result<_>>()?;
        wait(channel.basic_recover(BasicRecoverOptions { requeue: true })).map(|()| bodies)
    }
}
