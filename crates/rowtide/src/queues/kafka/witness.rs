//! Notices that a topic was deleted, even if someone else has made it anew.

use super::{Complaints, METADATA_REFRESH, PATIENCE, client, topic_ids};
use crate::queues::Witness;
use crate::settings::QueueUrl;
use crate::sink::Receipt;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rowtide_core::{Error, Result};

pub fn witness(url: &QueueUrl) -> Result<Box<dyn Witness>> {
    let client: BaseConsumer<Complaints> = client(url, &[METADATA_REFRESH], &[], Complaints::default())?;
    Ok(Box::new(client))
}

impl Witness for BaseConsumer<Complaints> {
    fn renew(&mut self, receipt: &mut Receipt, new: &[String]) -> Result<()> {
        let mut known = receipt.topics.clone();
        new.iter().for_each(|name| _ = known.entry(name.clone()).or_insert(topic_ids::UNKNOWN));
        let now = topic_ids::fetch(self.client(), known.keys(), PATIENCE)
            .map_err(|error| self.context().explain_for(self, error))?;
        if let Some(name) = topic_ids::first_lost(&known, &now) {
            return Err(Error::lost(format!("the topic {name} was deleted")));
        }
        receipt.topics = now;
        Ok(())
    }
}
