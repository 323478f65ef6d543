//! Notices that a topic was deleted, even if someone else has made it anew.

use super::topic_ids::{self, TopicIds};
use super::{Complaints, PATIENCE, client};
use crate::queues::Witness;
use crate::settings::QueueUrl;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::KafkaResult;
use rowtide_core::{Error, Result};

struct KafkaWitness {
    client: BaseConsumer<Complaints>,
    url: QueueUrl,
    known: TopicIds,
}

pub fn witness(url: &QueueUrl) -> Result<Box<dyn Witness>> {
    let client = client(url, &[], &[], Complaints::default())?;
    Ok(Box::new(KafkaWitness { client, url: url.clone(), known: TopicIds::new() }))
}

impl KafkaWitness {
    fn look(&self, count: u64) -> KafkaResult<TopicIds> {
        if self.known.len() as u64 >= count {
            return topic_ids::fetch(self.client.client(), self.known.keys(), PATIENCE);
        }
        let all = self.client.fetch_metadata(None, PATIENCE)?;
        let names = all.topics().iter().map(|topic| topic.name()).filter(|name| self.url.names_topic(name));
        topic_ids::fetch(self.client.client(), names, PATIENCE)
    }
}

impl Witness for KafkaWitness {
    fn seal(&mut self, count: u64) -> Result<u32> {
        let now = self.look(count).map_err(|error| self.client.context().explain_for(&self.client, error))?;
        if let Some(name) = topic_ids::made_anew(&self.known, &now) {
            return Err(Error::lost(format!("the topic {name} was deleted")));
        }
        self.known.extend(now);
        Ok(self.known.values().fold(0, |seal, id| seal ^ *id as u32))
    }
}
