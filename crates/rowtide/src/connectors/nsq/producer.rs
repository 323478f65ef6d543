//! Publishes messages in bundles, to the first nsqd that answers.

use super::NsqUrl;
use super::consumer::subscribe;
use super::http::statistics;
use super::wire::Wire;
use crate::queue::{Producer, TopicCount};
use rowtide_core::Result;
use rowtide_core::formats::Record;
use rowtide_net::Host;
use serde_json::json;

/// Well below the server's default limit for one command.
const BUNDLE_BYTES: usize = 512 << 10;

/// Gathers messages, and publishes each bundle with one `MPUB`.
struct NsqProducer {
    wire: Wire,
    topic: String,
    /// Messages, each behind its length.
    bundle: Vec<u8>,
    /// How many messages `bundle` has.
    bundled: u32,
    /// How many bundles were sent and are not confirmed yet.
    awaited: usize,
    topic_count: TopicCount,
}

pub(super) fn open(url: &NsqUrl) -> Result<Box<dyn Producer>> {
    let found = u64::from(!statistics(url, None)?.is_empty());
    let open = |host: &Host| {
        // A channel misses what was published before it was made, and subscribing makes it.
        if let Some(channel) = &url.group {
            subscribe(url, host, channel)?;
        }
        Wire::open(url, host, json!({"heartbeat_interval": -1}))
    };
    Ok(Box::new(NsqProducer {
        wire: rowtide_net::first_to_answer(&url.hosts, open)?.0,
        topic: url.name.clone(),
        bundle: Vec::new(),
        bundled: 0,
        awaited: 0,
        topic_count: TopicCount { found, known: found },
    }))
}

impl NsqProducer {
    fn publish(&mut self) -> Result<()> {
        if self.bundled == 0 {
            return Ok(());
        }
        let count = std::mem::take(&mut self.bundled);
        let bundle = std::mem::take(&mut self.bundle);
        self.wire.command(&format!("MPUB {}", self.topic), &[&count.to_be_bytes(), &bundle]);
        self.awaited += 1;
        self.topic_count.known = 1;
        self.wire.flush().or_else(|error| self.confirm().and(Err(error)))
    }
}

impl Producer for NsqProducer {
    fn send(&mut self, record: &Record<'_>) -> Result<()> {
        let Some(body) = record.value else { return Ok(()) };
        if self.bundle.len() + body.len() > BUNDLE_BYTES {
            self.publish()?;
        }
        self.bundle.extend((body.len() as u32).to_be_bytes());
        self.bundle.extend_from_slice(body);
        self.bundled += 1;
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        self.publish()?;
        (0..std::mem::take(&mut self.awaited)).try_for_each(|_| self.wire.response().map(drop))
    }

    fn topic_count(&self) -> TopicCount {
        self.topic_count
    }
}
