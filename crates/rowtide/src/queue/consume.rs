//! Joins a queue's group, and refuses to go on where earlier messages are known to be gone.

use super::gaps::GapWatch;
use super::heartbeat::Upstream;
use super::stream::{QueuePosition, Stream};
use super::{Broker, Consumer, ConsumerOptions, QueueUrl, default_group};
use crate::api::errors::missed_messages;
use crate::api::{OpenSource, RunContext, SourceSetup};
use crate::util::text::short_hash;
use rowtide_core::Result;
use rowtide_core::capture::GapPolicy;

struct QueueSource<B> {
    url: QueueUrl<B>,
    /// `None` if its queue is missing.
    consumer: Option<Box<dyn Consumer>>,
}

pub(super) fn open<B: Broker>(url: &QueueUrl<B>, setup: SourceSetup<'_>) -> Result<Box<dyn OpenSource>> {
    setup.saved.position::<QueuePosition>()?;
    Ok(Box::new(QueueSource { url: url.clone(), consumer: join(url, setup, false)? }))
}

fn group_of<B>(url: &QueueUrl<B>, setup: SourceSetup<'_>) -> String {
    url.group.clone().unwrap_or_else(|| default_group(setup.target, setup.options))
}

fn join<B: Broker>(url: &QueueUrl<B>, setup: SourceSetup<'_>, creates: bool) -> Result<Option<Box<dyn Consumer>>> {
    let group = group_of(url, setup);
    let options = ConsumerOptions {
        group: &group,
        creates,
        accepts_gaps: setup.options.gaps == GapPolicy::Accept,
        filter: &setup.options.filter,
    };
    Ok(B::consumer(url, options)?.inspect(|_| log::info!("reading {url} as {group}")))
}

impl<B: Broker> QueueSource<B> {
    fn check_for_gaps(&mut self, context: &RunContext<'_>) -> Result<()> {
        let SourceSetup { options, saved, .. } = context.setup;
        let target = &context.target_status;
        let memory = self.consumer.as_mut().and_then(|consumer| consumer.memory()).cloned().unwrap_or_default();
        let is_emptied = memory.has_written && target.generations.is_empty();
        let is_restored = memory.mark.is_some_and(|(_, mark)| {
            target.checkpoints.get(&mark.state_id).is_none_or(|held| *held < mark.checkpoints)
        });
        if !target.intact || (target.lists_all && (is_emptied || is_restored)) {
            return Err(missed_messages(
                "the target was deleted or restored, and lacks messages that were acknowledged",
            ));
        }
        // Were it made anew here, the capture would never know.
        let may_be_ours = |table| options.filter.admits(table) || !options.rules.is_empty();
        if self.consumer.is_none() && target.generations.keys().any(may_be_ours) {
            let cause = format!("the target has been fed before, but its queue at {} is missing", self.url);
            return Err(
                missed_messages(cause).fix("if no queue was deleted and this one is new, --accept-gap alone will do")
            );
        }
        // A default group is named after its tables and their transforms, and so starts afresh.
        let goes_on = self.url.group.is_some() && saved.offset.is_some();
        if goes_on && !saved.selection.covers(options.filter.selection()) {
            return Err(missed_messages("more tables are selected than before, and their earlier messages are gone"));
        }
        if goes_on && saved.rules != options.rules {
            return Err(missed_messages(
                "the tables are shaped otherwise than before, and their earlier messages are gone",
            ));
        }
        Ok(())
    }
}

impl<B: Broker> OpenSource for QueueSource<B> {
    fn run(mut self: Box<Self>, context: &RunContext<'_>) -> Result<()> {
        if context.setup.options.gaps != GapPolicy::Accept {
            self.check_for_gaps(context)?;
        }
        let consumer = match self.consumer {
            Some(consumer) => consumer,
            None => join(&self.url, context.setup, true)?.expect("what is missing is made"),
        };
        // Consumers share their receipts through their target, which only a store can keep.
        let gaps = (B::IS_NUMBERED && context.setup.target.capabilities().is_store).then(|| {
            // Targets hold this name. It leaves the hosts out, since those may change.
            let name = short_hash(&format!("{} {} {}", B::SCHEME, self.url.name, group_of(&self.url, context.setup)));
            GapWatch::new(name, context.setup.options.gaps == GapPolicy::Accept)
        });
        // A run that only drains the queue has no use for heartbeats, but for the numbers in them.
        let upstream = (gaps.is_some() || !context.setup.options.once)
            .then(|| Upstream::watch(self.url.clone(), group_of(&self.url, context.setup)));
        Stream::new(consumer, (context.open_dead_letters)()?, gaps, upstream).run(context)
    }
}
