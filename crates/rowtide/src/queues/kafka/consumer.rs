//! A member of a consumer group.
//!
//! A commit cannot pass a sweep that is held. So its metadata says how far the partition is applied apart from
//! such sweeps, and that is what the holders of other sweeps wait for.

use super::{AFTER_HEADER, Admin, Complaints, PATIENCE, client, watermarks};
use crate::queues::{Consumer, Delivery, HeldSweep, Tag, Verdict, missed};
use crate::settings::QueueUrl;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::Headers;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use rowtide_core::{Error, Fault, Result};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const TUNING: [(&str, &str); 10] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "500"),
    ("topic.metadata.refresh.interval.ms", "5000"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "5"),
    // These are sizes after compression, which is about tenfold.
    ("max.partition.fetch.bytes", "262144"),
    ("queued.max.messages.kbytes", "16384"),
    ("receive.message.max.bytes", "2147483647"),
    ("check.crcs", "true"),
];

/// Ends the metadata of a commit, once the group has written to its target.
const FED: &str = " fed";

type Partition = (String, i32);

struct Context {
    complaints: Complaints,
    accepts_gaps: bool,
    /// Whether a partition may have been left with no place to start from.
    lacks_start: AtomicBool,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.complaints.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        // One that was taken away while it was paused comes back paused.
        if let Rebalance::Assign(assigned) = rebalance {
            let _ = consumer.resume(assigned);
        }
        if let (Rebalance::Assign(changed) | Rebalance::Revoke(changed), Ok(assigned)) =
            (rebalance, consumer.assignment())
            && changed.count() > 0
        {
            log::debug!("now reading {} partitions", assigned.count());
        }
    }

    /// A partition that the group has never read starts at its very first offset, so that retention shows there too.
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let Rebalance::Assign(assigned) = rebalance else { return };
        if self.accepts_gaps || assigned.count() == 0 {
            return;
        }
        let committed = std::iter::repeat_with(|| consumer.committed_offsets((*assigned).clone(), PATIENCE))
            .take(6)
            .flatten()
            .next();
        let known = committed.as_ref().map(TopicPartitionList::elements).unwrap_or_default();
        self.lacks_start.fetch_or(known.is_empty() || known.iter().any(|known| known.error().is_err()), Relaxed);
        let unread: HashSet<_> = known
            .iter()
            .filter(|known| known.offset() == Offset::Invalid && known.error().is_ok())
            .map(|known| (known.topic(), known.partition()))
            .collect();
        for mut partition in assigned.elements() {
            if unread.contains(&(partition.topic(), partition.partition())) {
                let _ = partition.set_offset(Offset::Offset(0));
            }
        }
    }
}

struct KafkaConsumer {
    client: BaseConsumer<Context>,
    lanes: Vec<Partition>,
    lane_numbers: HashMap<String, HashMap<i32, usize>>,
    /// For each lane, the offset past all that is applied, held sweeps apart.
    applied: BTreeMap<usize, i64>,
    held: Vec<Tag>,
    /// Where each partition that had messages ended when we started.
    ends: BTreeMap<Partition, i64>,
    /// With `--accept-gap`: where each partition begins whose unread messages have expired. It may get no more,
    /// and so must be committed without any.
    past_gaps: BTreeMap<Partition, i64>,
    has_fed: bool,
}

/// What the group has committed for a partition.
#[derive(Clone, Copy, Default)]
struct Progress {
    committed: i64,
    /// How far it is applied, apart from held sweeps.
    applied: i64,
    has_fed: bool,
}

pub fn consumer(url: &QueueUrl, group: &str, creates: bool, accepts_gaps: bool) -> Result<Option<Box<dyn Consumer>>> {
    let complaints = Complaints::default();
    let reset = if accepts_gaps { "earliest" } else { "error" };
    let safety = [
        ("group.id", group),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("auto.offset.reset", reset),
    ];
    let client: BaseConsumer<Context> = client(
        url,
        &TUNING,
        &safety,
        Context { complaints: complaints.clone(), accepts_gaps, lacks_start: AtomicBool::new(false) },
    )?;
    let explain = |error: KafkaError| complaints.explain_for(&client, error);
    let all = client.fetch_metadata(None, PATIENCE).map_err(explain)?;
    let topics: Vec<_> = all
        .topics()
        .iter()
        .filter(|topic| url.names_topic(topic.name()))
        .map(|topic| (topic.name(), topic.partitions().len()))
        .collect();
    if topics.is_empty() && !url.name.contains('{') {
        if !creates {
            return Ok(None);
        }
        Admin::new(url, &complaints)?.topic(&url.name)?;
    }
    let (mut ends, mut past_gaps) = (BTreeMap::new(), BTreeMap::new());
    for (topic, partition) in
        topics.into_iter().flat_map(|(topic, count)| (0..count as i32).map(move |partition| (topic, partition)))
    {
        let (low, high) = watermarks(client.client(), topic, partition).map_err(explain)?;
        ends.extend((high > 0).then(|| ((topic.to_owned(), partition), high)));
        past_gaps.extend((accepts_gaps && low > 0).then(|| ((topic.to_owned(), partition), low)));
    }
    let expression = format!("^{}$", url.topic_of("*", "*").replace('.', r"\.").replace('*', ".+"));
    let (lanes, lane_numbers, applied, held) = Default::default();
    let mut consumer = KafkaConsumer { client, lanes, lane_numbers, applied, held, ends, past_gaps, has_fed: false };
    let progress = consumer.progress(consumer.ends.keys())?;
    consumer.has_fed = progress.values().any(|known| known.has_fed);
    consumer.past_gaps.retain(|partition, low| progress.get(partition).is_none_or(|known| known.committed < *low));
    consumer
        .client
        .subscribe(&[if url.name.contains('{') { &expression } else { &url.name }])
        .map_err(|error| consumer.explain(error))?;
    Ok(Some(Box::new(consumer)))
}

impl KafkaConsumer {
    fn explain(&self, error: KafkaError) -> Error {
        self.client.context().complaints.explain(error)
    }

    fn progress<'a>(&self, partitions: impl Iterator<Item = &'a Partition>) -> Result<BTreeMap<Partition, Progress>> {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in partitions {
            list.add_partition(topic, *partition);
        }
        let committed = if list.count() == 0 { Ok(list) } else { self.client.committed_offsets(list, PATIENCE) };
        let committed = committed.map_err(|error| self.explain(error))?;
        let progress = committed.elements().into_iter().map(|known| {
            let (committed, metadata) = (known.offset().to_raw().unwrap_or(0).max(0), known.metadata());
            let applied = metadata.trim_end_matches(FED).parse().unwrap_or(committed);
            (
                (known.topic().to_owned(), known.partition()),
                Progress { committed, applied, has_fed: metadata.ends_with(FED) },
            )
        });
        Ok(progress.collect())
    }

    /// A commit that fails is made good by the next, or else messages come twice.
    fn commit(&mut self, mode: CommitMode) -> KafkaResult<()> {
        let (assignment, mut list) = (self.client.assignment()?, TopicPartitionList::new());
        let assigned: HashSet<Partition> =
            assignment.elements().iter().map(|ours| (ours.topic().to_owned(), ours.partition())).collect();
        self.applied.retain(|lane, _| assigned.contains(&self.lanes[*lane]));
        let mut offsets = BTreeMap::new();
        for (lane, applied) in &self.applied {
            offsets.insert(&self.lanes[*lane], (*applied, *applied));
            self.past_gaps.remove(&self.lanes[*lane]);
        }
        for tag in &self.held {
            offsets.entry(&self.lanes[tag.lane]).and_modify(|(offset, _)| *offset = (tag.id as i64).min(*offset));
        }
        let gaps = self.past_gaps.iter().filter(|(partition, _)| assigned.contains(partition));
        offsets.extend(gaps.map(|(partition, low)| (partition, (*low, *low))));
        for ((topic, partition), (offset, applied)) in offsets {
            let mut entry = list.add_partition(topic, *partition);
            entry.set_offset(Offset::Offset(offset))?;
            entry.set_metadata(format!("{applied}{}", if self.has_fed { FED } else { "" }));
        }
        if list.count() == 0 { Ok(()) } else { self.client.commit(&list, mode) }
    }
}

impl Consumer for KafkaConsumer {
    fn receive(&mut self, wait: Duration) -> Result<Option<Delivery>> {
        let message = match self.client.poll(wait) {
            None => return Ok(None),
            Some(Ok(message)) => message,
            Some(Err(error))
                if matches!(error.rdkafka_error_code(), Some(Code::AutoOffsetReset | Code::OffsetOutOfRange)) =>
            {
                if self.client.context().lacks_start.load(Relaxed) {
                    return Err(Error::retry("Kafka has not said how far this group has read"));
                }
                return Err(missed(
                    "Kafka no longer has the messages that this group would read next: retention has overtaken it",
                ));
            }
            Some(Err(error)) => {
                let is_fatal = matches!(error, KafkaError::MessageConsumptionFatal(_));
                return Some(self.explain(error))
                    .filter(|error| is_fatal || error.fault != Fault::Retry)
                    .map_or(Ok(None), Err);
            }
        };
        let (topic, partition) = (message.topic(), message.partition());
        let lane = self.lane_numbers.get(topic).and_then(|lanes| lanes.get(&partition)).copied().unwrap_or_else(|| {
            self.lane_numbers.entry(topic.to_owned()).or_default().insert(partition, self.lanes.len());
            self.lanes.push((topic.to_owned(), partition));
            self.lanes.len() - 1
        });
        let after =
            message.headers().and_then(|headers| headers.iter().find(|header| header.key == AFTER_HEADER)?.value);
        let (tag, after) =
            (Tag { lane, id: message.offset() as u128 }, after.map(|text| String::from_utf8_lossy(text).into_owned()));
        Ok(Some(Delivery { tag, body: message.payload().unwrap_or_default().to_vec(), after }))
    }

    fn set_paused(&mut self, paused: bool) -> Result<()> {
        let change = |assigned| if paused { self.client.pause(&assigned) } else { self.client.resume(&assigned) };
        self.client.assignment().and_then(change).map_err(|error| self.explain(error))
    }

    fn acknowledge(&mut self, done: &[Tag], held: &[Tag]) -> Result<()> {
        for tag in done {
            let applied = self.applied.entry(tag.lane).or_default();
            *applied = (tag.id as i64 + 1).max(*applied);
        }
        self.held = held.to_vec();
        let _ = self.commit(CommitMode::Async);
        Ok(())
    }

    fn review(&mut self, sweeps: &[&HeldSweep]) -> Result<Vec<Verdict>> {
        let needs = |sweep: &&HeldSweep| -> Vec<(Partition, i64)> {
            let ends: Vec<i64> =
                sweep.after.as_deref().and_then(|after| serde_json::from_str(after).ok()).unwrap_or_default();
            let (topic, own) = &self.lanes[sweep.tag.lane];
            // The window keeps the sweep behind what this process has read, so its own partition needs no look.
            (0..)
                .zip(ends)
                .filter(|(partition, end)| partition != own && *end > 0)
                .map(|(partition, end)| ((topic.clone(), partition), end))
                .collect()
        };
        let needs: Vec<_> = sweeps.iter().map(needs).collect();
        let mut partitions: Vec<_> = needs.iter().flatten().map(|(partition, _)| partition).collect();
        partitions.sort();
        partitions.dedup();
        let progress = self.progress(partitions.into_iter())?;
        // A partition may have nothing more to give: its messages have expired, or it is a mirror's, with other offsets.
        let is_exhausted = |(topic, partition): &Partition, applied: i64| {
            self.client.fetch_watermarks(topic, *partition, PATIENCE).is_ok_and(|(low, high)| applied.max(low) >= high)
        };
        let mut exhausted = BTreeMap::new();
        let mut is_met = |(partition, end): &(Partition, i64)| {
            let applied = progress.get(partition).map_or(0, |known| known.applied);
            applied >= *end || *exhausted.entry(partition.clone()).or_insert_with(|| is_exhausted(partition, applied))
        };
        Ok(needs.iter().map(|needs| Verdict::apply_if(needs.iter().all(&mut is_met))).collect())
    }

    /// What came after our start is left to the next run, so a busy topic has an end too.
    fn is_drained(&mut self, _: bool) -> Result<bool> {
        let progress = self.progress(self.ends.keys())?;
        Ok(self
            .ends
            .iter()
            .all(|(partition, end)| progress.get(partition).is_some_and(|known| known.committed >= *end)))
    }

    fn place_of(&self, tag: Tag) -> String {
        format!("topic {}, partition {}, offset {}", self.lanes[tag.lane].0, self.lanes[tag.lane].1, tag.id)
    }

    fn memory_of_feeding(&mut self) -> Option<&mut bool> {
        Some(&mut self.has_fed)
    }
}
