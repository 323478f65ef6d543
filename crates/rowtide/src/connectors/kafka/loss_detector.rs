//! Notices that a topic was deleted, even if someone else has made it anew.

use super::client::{ClientErrors, METADATA_REFRESH, TIMEOUT, client};
use super::{KafkaUrl, topic_ids};
use crate::api::TargetCheckpoint;
use crate::queue::LossDetector;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rowtide_core::{Error, Result};
use std::time::Duration;

/// Compares the topics' ids with those in the checkpoint.
struct KafkaLossDetector {
    client: BaseConsumer<ClientErrors>,
    /// Once the broker has answered, no checkpoint waits for it: the ids are kept, and compared at a later one.
    has_answered: bool,
}

pub(super) fn open(url: &KafkaUrl) -> Result<Box<dyn LossDetector>> {
    let client = client(url, &[METADATA_REFRESH], &[], ClientErrors::default())?;
    Ok(Box::new(KafkaLossDetector { client, has_answered: false }))
}

impl LossDetector for KafkaLossDetector {
    fn renew(&mut self, checkpoint: &mut TargetCheckpoint, new: &[String]) -> Result<()> {
        new.iter().for_each(|name| _ = checkpoint.topics.entry(name.clone()).or_insert(topic_ids::UNKNOWN));
        // Its errors would pile up otherwise.
        self.client.poll(Duration::ZERO);
        let timeout = if self.has_answered { topic_ids::SHORT_TIMEOUT } else { TIMEOUT };
        let now = match topic_ids::fetch(self.client.client(), checkpoint.topics.keys(), timeout) {
            Err(_) if self.has_answered => return Ok(()),
            fetched => fetched.map_err(|error| self.client.context().explain_for(&self.client, error))?,
        };
        self.has_answered |= !checkpoint.topics.is_empty();
        if let Some(name) = topic_ids::first_lost(&checkpoint.topics, &now) {
            return Err(Error::lost(format!("the topic {name} was deleted")));
        }
        checkpoint.topics.extend(now.into_iter().filter(|(_, id)| *id != topic_ids::UNKNOWN));
        Ok(())
    }
}
