//! What all brokers share: their URLs, publishing in order, and consuming with acknowledgements.
//!
//! A connector implements [`Broker`] for its own options. That makes a [`QueueUrl`] with those options a source,
//! a target, and a place for dead letters.

mod broker;
mod consume;
mod gaps;
mod group;
mod heartbeat;
mod numbering;
mod publish;
mod round;
mod stream;
mod url;

pub use broker::{
    Broker, Consumer, ConsumerOptions, Delivery, HeldSweep, LossDetector, Outstanding, Producer, SWEEP_GRACE, Tag,
    TargetMemory, TopicCount, Verdict, too_large,
};
pub use group::default_group;
pub use heartbeat::{HeartbeatReader, HeartbeatWriter, KEPT_HEARTBEATS};
pub use url::{QueueUrl, check_plain_name};

use crate::api::{DeadLetters, Diagnostics, Endpoint, Location, OpenSource, Sink, Source, SourceCapabilities};
use crate::api::{SourceOptions, SourceSetup, Target, TargetCapabilities, TargetContext, TargetOptions};
use rowtide_core::{Error, Result, Schema, TableName};
use std::any::Any;
use std::sync::Arc;

impl<B: Broker> Endpoint for QueueUrl<B> {
    fn location(&self) -> Location<'_> {
        Location::Servers(&self.hosts)
    }

    fn into_source(self: Arc<Self>) -> Result<Arc<dyn Source>> {
        Ok(self)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}

impl<B: Broker> Source for QueueUrl<B> {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { can_reopen: true, is_queue: true, ..SourceCapabilities::STREAM }
    }

    fn validate(&self, _: &SourceOptions, outputs: &[&dyn Target]) -> Result<()> {
        let of_this_kind = outputs.iter().filter_map(|output| (*output as &dyn Any).downcast_ref::<Self>());
        let mut on_this_broker =
            of_this_kind.filter(|output| self.hosts.iter().any(|host| output.hosts.contains(host)));
        if on_this_broker.any(|output| B::matches_by_pattern(self, output)) {
            return Err(Error::setup(
                "what is written would be read again, since the source's name matches that topic too",
            )
            .fix("write to a topic whose name begins otherwise"));
        }
        Ok(())
    }

    fn check(&self, _: SourceSetup<'_>, _: &mut Diagnostics) -> Result<()> {
        B::probe(self)
    }

    fn open(&self, setup: SourceSetup<'_>) -> Result<Box<dyn OpenSource>> {
        consume::open(self, setup)
    }
}

impl<B: Broker> Target for QueueUrl<B> {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities {
            is_queue: true,
            gathering: B::GATHERING,
            has_partitions: B::HAS_PARTITIONS,
            mixes_keys: B::mixes_keys(self),
            takes_dead_letters: true,
            ..TargetCapabilities::STREAM
        }
    }

    fn check(&self, _: &[(TableName, Schema)], options: &TargetOptions) -> Result<Vec<Error>> {
        B::probe(self).and_then(|()| options.format.probe()).map(|()| Vec::new())
    }

    fn open(&self, context: &TargetContext<'_>) -> Result<Sink> {
        publish::open(self, context)
    }

    fn open_dead_letters(&self, options: &TargetOptions) -> Result<Option<Box<dyn DeadLetters>>> {
        Ok(Some(Box::new(publish::Reconnecting::open(self, options)?)))
    }
}
