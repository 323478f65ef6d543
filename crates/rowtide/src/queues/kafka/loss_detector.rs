//! Notices that a topic was deleted, even if someone else has made it anew.

use super::{ClientErrors, METADATA_REFRESH, TIMEOUT, client, topic_ids};
use crate::queues::LossDetector;
use crate::settings::QueueUrl;
use crate::sink::TargetCheckpoint;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rowtide_core::{Error, Result};
use std::time::Duration;

struct KafkaLossDetector {
    client: BaseConsumer<ClientErrors>,
    /// From then on no checkpoint waits for the broker: the receipt keeps its ids, and a later look compares them.
    has_answered: bool,
}

pub fn loss_detector(url: &QueueUrl) -> Result<Box<dyn LossDetector>> {
    let client = client(url, &[METADATA_REFRESH], &[], ClientErrors::default())?;
    Ok(Box::new(KafkaLossDetector { client, has_answered: false }))
}

impl LossDetector for KafkaLossDetector {
    fn renew(&mut self, receipt: &mut TargetCheckpoint, new: &[String]) -> Result<()> {
        new.iter().for_each(|name| _ = receipt.topics.entry(name.clone()).or_insert(topic_ids::UNKNOWN));
        // Its complaints would pile up otherwise.
        self.client.poll(Duration::ZERO);
        let timeout = if self.has_answered { topic_ids::GLANCE } else { TIMEOUT };
        let now = match topic_ids::fetch(self.client.client(), receipt.topics.keys(), timeout) {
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
