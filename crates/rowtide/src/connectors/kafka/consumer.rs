//! A member of a consumer group.

use super::admin::Admin;
use super::client::{AFTER_HEADER, ClientErrors, Closing, METADATA_REFRESH, TIMEOUT, client, watermarks};
use super::compaction::{DELETE_HEADER, Trail};
use super::damage::{end_of_damage, is_damage};
use super::group::{Member, Partition, Progress, progress};
use super::{KafkaUrl, grants, topic_ids};
use crate::api::errors::missed_messages;
use crate::queue::{Consumer, ConsumerOptions, Delivery, HeldSweep, Tag, TargetMemory, Verdict};
use crate::util::{Every, lock, now_ms};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedHeaders, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};
use rowtide_core::{Error, Fault, Result};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const TUNING: [(&str, &str); 11] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "500"),
    METADATA_REFRESH,
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "5"),
    // These are sizes after compression, which is about tenfold.
    ("max.partition.fetch.bytes", "262144"),
    ("queued.max.messages.kbytes", "16384"),
    ("receive.message.max.bytes", "2147483647"),
    ("check.crcs", "true"),
    // A pattern must not take in heartbeats.
    ("topic.blacklist", "^__rowtide-"),
];

/// How often `receive` checks that no topic was deleted.
const TOPIC_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Reads the partitions that the group assigns to it, and commits only what is applied.
struct KafkaConsumer {
    client: Closing<BaseConsumer<Member>>,
    url: KafkaUrl,
    accepts_gaps: bool,
    /// One for each lane.
    trails: Vec<Trail>,
    /// The `delete_retention_ms` of each topic in which messages were found missing.
    retentions: HashMap<String, Option<u64>>,
    /// The partitions that have given a message. A tag's `lane` is an index into this.
    lanes: Vec<Partition>,
    /// The way back: a lane's index by its topic and partition.
    lane_numbers: foldhash::HashMap<String, foldhash::HashMap<i32, usize>>,
    /// For each lane, the offset past all that is applied, held sweeps apart.
    applied: BTreeMap<usize, i64>,
    /// The sweeps that are not applied yet. No commit may pass one.
    held: Vec<Tag>,
    /// Where each partition that had messages ended when we started.
    ends: BTreeMap<Partition, i64>,
    /// With `--accept-gap`: where each partition begins whose unread messages have expired or are damaged. It may get no more,
    /// and so must be committed without any.
    past_gaps: BTreeMap<Partition, i64>,
    /// It is kept in the commits' metadata.
    memory: TargetMemory,
    topic_check: Every,
    last_heard: Instant,
}

/// A client for the group, which commits nothing by itself.
fn member_client(
    url: &KafkaUrl,
    group: &str,
    accepts_gaps: bool,
    client_errors: &ClientErrors,
) -> Result<BaseConsumer<Member>> {
    let reset = if accepts_gaps { "earliest" } else { "error" };
    let safety = [
        ("group.id", group),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("auto.offset.reset", reset),
    ];
    client(url, &TUNING, &safety, Member::new(client_errors.clone(), accepts_gaps))
}

/// Joins the group. `None` if the topic is missing and may not be created.
pub(super) fn open(url: &KafkaUrl, options: ConsumerOptions<'_>) -> Result<Option<Box<dyn Consumer>>> {
    let ConsumerOptions { group, creates, accepts_gaps, filter } = options;
    let client_errors = ClientErrors::default();
    let client = member_client(url, group, accepts_gaps, &client_errors)?;
    let explain = |error: KafkaError| client_errors.explain_for(&client, error);
    let all = client.fetch_metadata(None, TIMEOUT).map_err(explain)?;
    let topics: Vec<_> = all
        .topics()
        .iter()
        .filter(|topic| url.names_topic(topic.name()))
        .map(|topic| (topic.name(), topic.partitions().len()))
        .collect();
    let names: Vec<_> = topics.iter().map(|(name, _)| *name).collect();
    grants::check(client.client(), &client_errors, url, filter, &names)?;
    if topics.is_empty() && !url.is_pattern() {
        if !creates {
            return Ok(None);
        }
        Admin::new(url, &client_errors)?.topic(&url.name)?;
    }
    client.context().learn_ids(&client, &names).map_err(explain)?;
    let mut ends = BTreeMap::new();
    let mut past_gaps = BTreeMap::new();
    for (topic, partition) in
        topics.into_iter().flat_map(|(topic, count)| (0..count as i32).map(move |partition| (topic, partition)))
    {
        let (low, high) = watermarks(client.client(), topic, partition).map_err(explain)?;
        ends.extend((high > 0).then(|| ((topic.to_owned(), partition), high)));
        past_gaps.extend((accepts_gaps && low > 0).then(|| ((topic.to_owned(), partition), low)));
    }

    let mut consumer = KafkaConsumer {
        client: Closing::new(client),
        lanes: Vec::new(),
        lane_numbers: Default::default(),
        applied: BTreeMap::new(),
        held: Vec::new(),
        ends,
        past_gaps,
        memory: TargetMemory::default(),
        url: url.clone(),
        accepts_gaps,
        trails: Vec::new(),
        retentions: HashMap::new(),
        topic_check: Every::new(TOPIC_CHECK_INTERVAL),
        last_heard: Instant::now(),
    };
    consumer.subscribe(url)?;
    Ok(Some(Box::new(consumer)))
}

impl KafkaConsumer {
    /// Learns how far the group has come, and then subscribes to the URL's topics.
    fn subscribe(&mut self, url: &KafkaUrl) -> Result<()> {
        let progress = self.progress(self.ends.keys())?;
        self.memory = TargetMemory {
            has_written: progress.values().any(|known| known.memory.has_written),
            mark: progress.values().filter_map(|known| known.memory.mark.clone()).max(),
        };
        self.past_gaps.retain(|partition, low| progress.get(partition).is_none_or(|known| known.committed < *low));
        let expression = format!("^{}$", url.topic_of("*", "*").replace('.', r"\.").replace('*', ".+"));
        self.client
            .subscribe(&[if url.is_pattern() { &expression } else { &url.name }])
            .map_err(|error| self.explain(error))
    }

    fn explain(&self, error: KafkaError) -> Error {
        self.client.context().client_errors.explain(error)
    }

    /// What the group has committed for these partitions.
    fn progress<'a>(&self, partitions: impl Iterator<Item = &'a Partition>) -> Result<BTreeMap<Partition, Progress>> {
        progress(&self.client, partitions).map_err(|error| self.explain(error))
    }

    /// An error for the first topic that was deleted since we began to read it.
    fn find_lost_topic(&self, timeout: Duration) -> KafkaResult<Option<Error>> {
        let known = lock(&self.client.context().topic_ids).clone();
        let now = topic_ids::fetch(self.client.client(), known.keys(), timeout)?;
        Ok(topic_ids::first_lost(&known, &now).map(|name| Error::retry(format!("the topic {name} was deleted"))))
    }

    /// Fails if a topic was deleted. If none was, the offsets read so far still mean the same messages.
    fn check_topics(&self) -> Result<()> {
        self.find_lost_topic(TIMEOUT).map_err(|error| self.explain(error))?.map_or(Ok(()), Err)
    }

    /// Fails at the partition that a damaged batch holds up, or with `--accept-gap`, moves it past that.
    fn pass_damage(&mut self) -> Result<()> {
        let positions = self.client.position().map_err(|error| self.explain(error))?;
        for position in positions.elements() {
            let partition = (position.topic().to_owned(), position.partition());
            let start = lock(&self.client.context().starts).get(&partition).map_or(0, |start| start.next);
            let passed = self.past_gaps.get(&partition).copied().unwrap_or(0);
            let next = position.offset().to_raw().unwrap_or(0).max(start).max(passed);
            let Some(end) = end_of_damage(&self.url, &partition, next)? else { continue };
            let (topic, number) = &partition;
            let cause = format!("the batch at offset {next} of topic {topic}, partition {number}, is damaged");
            if !self.accepts_gaps {
                return Err(missed_messages(cause));
            }
            log::warn!("{cause}; going on without it");
            self.client.seek(topic, *number, Offset::Offset(end), TIMEOUT).map_err(|error| self.explain(error))?;
            self.past_gaps.insert(partition, end);
        }
        Ok(())
    }

    /// Commits what is applied of our partitions. If that fails, the next commit makes up for it, or messages come
    /// twice.
    fn commit(&mut self, mode: CommitMode) -> KafkaResult<()> {
        let assignment = self.client.assignment()?;
        let mut list = TopicPartitionList::new();
        let assigned: HashSet<Partition> =
            assignment.elements().iter().map(|ours| (ours.topic().to_owned(), ours.partition())).collect();
        self.applied.retain(|lane, _| assigned.contains(&self.lanes[*lane]));
        let mut offsets = BTreeMap::new();
        for (lane, applied) in &self.applied {
            offsets.insert(&self.lanes[*lane], (*applied, *applied, self.trails[*lane].place.since_ms));
            if self.past_gaps.get(&self.lanes[*lane]).is_some_and(|end| end <= applied) {
                self.past_gaps.remove(&self.lanes[*lane]);
            }
        }
        for tag in &self.held {
            offsets.entry(&self.lanes[tag.lane]).and_modify(|(offset, ..)| *offset = (tag.id as i64).min(*offset));
        }
        let gaps = self.past_gaps.iter().filter(|(partition, _)| assigned.contains(partition));
        offsets.extend(gaps.map(|(partition, low)| (partition, (*low, *low, 0))));
        for ((topic, partition), (offset, applied, since_ms)) in offsets {
            let mut entry = list.add_partition(topic, *partition);
            entry.set_offset(Offset::Offset(offset))?;
            entry.set_metadata(self.client.context().metadata_of(topic, applied, since_ms, &self.memory));
        }
        if list.count() == 0 { Ok(()) } else { self.client.commit(&list, mode) }
    }
}

fn header<'a>(headers: Option<&'a BorrowedHeaders>, name: &str) -> Option<&'a [u8]> {
    headers?.iter().find(|header| header.key == name)?.value
}

impl Consumer for KafkaConsumer {
    fn receive(&mut self, wait: Duration) -> Result<Option<Delivery>> {
        if self.topic_check.is_due(Instant::now()) {
            match self.find_lost_topic(topic_ids::SHORT_TIMEOUT) {
                Ok(None) => self.last_heard = Instant::now(),
                Ok(Some(lost)) => return Err(lost),
                Err(error @ KafkaError::MetadataFetch(Code::TopicAuthorizationFailed)) => {
                    return Err(self.explain(error));
                }
                Err(_) => {}
            }
        }
        let polled = self.client.poll(wait);
        if self.client.context().lacks_start.load(Relaxed) {
            return Err(Error::retry("Kafka has not said how far this group has read"));
        }
        let message = match polled {
            None => return Ok(None),
            Some(Ok(message)) => message,
            Some(Err(error))
                if matches!(error.rdkafka_error_code(), Some(Code::AutoOffsetReset | Code::OffsetOutOfRange)) =>
            {
                self.check_topics()?;
                return Err(missed_messages(
                    "Kafka no longer has the messages that this group would read next: retention has overtaken it",
                ));
            }
            Some(Err(error)) if is_damage(&error) => return self.pass_damage().map(|()| None),
            Some(Err(error)) => {
                let is_fatal = matches!(error, KafkaError::MessageConsumptionFatal(_));
                return Some(self.explain(error))
                    .filter(|error| is_fatal || error.fault != Fault::Retry)
                    .map_or(Ok(None), Err);
            }
        };
        let topic = message.topic();
        let partition = message.partition();
        let lane = self.lane_numbers.get(topic).and_then(|lanes| lanes.get(&partition)).copied().unwrap_or_else(|| {
            self.lane_numbers.entry(topic.to_owned()).or_default().insert(partition, self.lanes.len());
            self.lanes.push((topic.to_owned(), partition));
            self.trails.push(Trail::default());
            self.lanes.len() - 1
        });
        let minds_tombstones = self.url.broker.tombstones && !self.accepts_gaps;
        let trail = &mut self.trails[lane];
        if message.offset() != trail.place.next || trail.place.next == 0 {
            let start = lock(&self.client.context().starts).remove(&self.lanes[lane]);
            trail.place = trail.place.max(start.unwrap_or_default());
        }
        if message.offset() > trail.place.next && trail.place.since_ms > 0 && minds_tombstones {
            if !self.retentions.contains_key(topic) {
                let config = Admin::new(&self.url, &self.client.context().client_errors)?.config(topic);
                self.retentions.insert(topic.to_owned(), config.delete_retention_ms);
            }
            if self.retentions[topic].is_some_and(|kept| trail.place.since_ms.saturating_add(kept) < now_ms()) {
                return Err(missed_messages(format!(
                    "compaction may have dropped deletes from {topic} that this group has not read, as they are older \
                     than its delete.retention.ms"
                )));
            }
        }
        let headers = message.headers();
        let body = match header(headers, DELETE_HEADER) {
            Some(_) if trail.is_repeated_by(&message) => None,
            delete => Some(message.payload().or(delete).unwrap_or_default().to_vec()),
        };
        trail.pass(&message);
        let after = header(headers, AFTER_HEADER).map(|text| String::from_utf8_lossy(text).into_owned());
        Ok(Some(Delivery { tag: Tag { lane, id: message.offset() as u128 }, body, after }))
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

    /// A sweep may be applied once the group has applied every other partition up to the offset in its header.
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
            self.client.fetch_watermarks(topic, *partition, TIMEOUT).is_ok_and(|(low, high)| applied.max(low) >= high)
        };
        let mut exhausted = BTreeMap::new();
        let mut is_met = |(partition, end): &(Partition, i64)| {
            let applied = progress.get(partition).map_or(0, |known| known.applied);
            applied >= *end || *exhausted.entry(partition.clone()).or_insert_with(|| is_exhausted(partition, applied))
        };
        let verdicts: Vec<_> = needs.iter().map(|needs| Verdict::apply_if(needs.iter().all(&mut is_met))).collect();
        if verdicts.contains(&Verdict::Apply) {
            self.check_topics()?;
        }
        Ok(verdicts)
    }

    /// What came after our start is left to the next run, so a busy topic has an end too.
    fn is_drained(&mut self, _: bool) -> Result<bool> {
        let progress = self.progress(self.ends.keys())?;
        let is_drained = self
            .ends
            .iter()
            .all(|(partition, end)| progress.get(partition).is_some_and(|known| known.committed >= *end));
        if is_drained {
            self.check_topics()?;
        }
        Ok(is_drained)
    }

    /// The topics are checked every few seconds, whether or not messages come.
    fn last_heard(&mut self) -> Result<Instant> {
        Ok(self.last_heard)
    }

    fn place_of(&self, tag: Tag) -> String {
        format!("topic {}, partition {}, offset {}", self.lanes[tag.lane].0, self.lanes[tag.lane].1, tag.id)
    }

    fn memory(&mut self) -> Option<&mut TargetMemory> {
        Some(&mut self.memory)
    }
}
