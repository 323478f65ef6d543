//! Sends heartbeats through an ephemeral topic, of which each consumer has an ephemeral channel.

use super::NsqUrl;
use super::consumer::{Subscription, subscribe};
use super::wire::{Frame, Wire};
use crate::queue::{HeartbeatReader, HeartbeatWriter};
use crate::util::text::short_hash;
use rowtide_core::Result;
use serde_json::json;
use std::time::Duration;

/// nsqd holds messages back for half of this.
const QUIET: Duration = Duration::from_millis(50);

/// The URL's own name may be as long as a topic's can be.
fn topic_of(url: &NsqUrl) -> String {
    format!("rowtide-heartbeats-{}#ephemeral", short_hash(&url.name))
}

pub(super) struct Writer {
    wire: Wire,
    topic: String,
}

impl Writer {
    pub fn open(url: &NsqUrl) -> Result<Self> {
        let open = |host: &_| Wire::open(url, host, json!({"heartbeat_interval": -1}));
        Ok(Self { wire: rowtide_net::first_to_answer(&url.hosts, open)?.0, topic: topic_of(url) })
    }
}

impl HeartbeatWriter for Writer {
    fn write(&mut self, heartbeat: &[u8]) -> Result<()> {
        self.wire.command(&format!("PUB {}", self.topic), &[heartbeat]);
        self.wire.response().map(drop)
    }
}

pub(super) struct Reader(Vec<Subscription>);

impl Reader {
    pub fn open(url: &NsqUrl) -> Result<Self> {
        let url = NsqUrl { name: topic_of(url), ..url.clone() };
        let channel = format!("{:016x}#ephemeral", fastrand::u64(..));
        let mut subscriptions =
            url.hosts.iter().map(|host| subscribe(&url, host, &channel)).collect::<Result<Vec<_>>>()?;
        subscriptions.iter_mut().try_for_each(|subscription| subscription.set_paused(false))?;
        Ok(Self(subscriptions))
    }
}

impl HeartbeatReader for Reader {
    fn read(&mut self) -> Result<Vec<Vec<u8>>> {
        let mut bodies = Vec::new();
        for Subscription { wire, .. } in &mut self.0 {
            while let Some(Frame::Message { id, body }) = wire.frame(QUIET)? {
                wire.command(&format!("FIN {}", String::from_utf8_lossy(&id)), &[]);
                wire.flush()?;
                bodies.push(body);
            }
        }
        Ok(bodies)
    }
}
