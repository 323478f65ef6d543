//! Notices that a topic was deleted, even if someone else has made it anew.

use super::{Complaints, METADATA_REFRESH, PATIENCE, client, topic_ids};
use crate::queues::Witness;
use crate::settings::QueueUrl;
use crate::sink::Receipt;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rowtide_core::{Error, Result};
use std::time::Duration;

struct KafkaWitness {
    client: BaseConsumer<Complaints>,
    /// From then on no checkpoint waits for the broker: the receipt keeps its ids, and a later look compares them.
    has_answered: bool,
}

pub fn witness(url: &QueueUrl) -> Result<Box<dyn Witness>> {
    let client = client(url, &[METADATA_REFRESH], &[], Complaints::default())?;
    Ok(Box::new(KafkaWitness { client, has_answered: false }))
}

impl Witness for KafkaWitness {
    fn renew(&mut self, receipt: &mut Receipt, new: &[String]) -> Result<()> {
        new.iter().for_each(|name| _ = receipt.topics.entry(name.clone()).or_insert(topic_ids::UNKNOWN));
        // Its complaints would pile up otherwise.
        self.client.poll(Duration::ZERO);
        let patience = if self.has_answered { topic_ids::GLANCE } else { PATIENCE };
        let now = match topic_ids::fetch(self.client.client(), receipt.topics.keys(), patience) {
            Err(_) if self.has_answered => return Ok(()),
            fetched => fetched.map_err(|error| self.client.context().explain_for(&self.client, error))?,
        };
        self.has_answered |= !receipt.topics.is_empty();
        if let Some(name) = topic_ids::first_lost(&receipt.topics, &now) {
            return Err(Error::lost(format!("the topic {name} was deleted")));
        }
        receipt.topics.extend(now.into_iter().filter(|(_, id)| *id != topic_ids::UNKNOWN));
        Ok(())
    }
}
