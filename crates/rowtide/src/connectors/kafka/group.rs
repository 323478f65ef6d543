//! What a consumer group remembers of each partition, and where a member therefore starts.
//!
//! A commit cannot pass a sweep that is held. So its metadata says how far the partition is applied apart from
//! such sweeps, and that is what the holders of other sweeps wait for. It also has the topic's id, since a member
//! may commit an old offset after the topic was made anew.

use super::client::{ClientErrors, TIMEOUT};
use super::compaction::Place;
use super::topic_ids::{self, TopicIds};
use crate::api::TargetMark;
use crate::queue::TargetMemory;
use crate::util::{lock, now_ms};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

/// In a commit's metadata, says that the group has written to its target. Brokers hold this word, so it stays.
const HAS_WRITTEN: &str = "fed";
const TOPIC_ID: &str = "topic=";
const SINCE: &str = "since=";
const MARK: &str = "mark=";
const START_TRIES: usize = 6;

/// A topic's name, and the number of one of its partitions.
pub type Partition = (String, i32);

/// What the group has committed for a partition.
#[derive(Clone, Default)]
pub struct Progress {
    /// The offset at which a member would go on reading.
    pub committed: i64,
    /// How far it is applied, apart from held sweeps.
    pub applied: i64,
    /// As in [`Place`].
    pub since_ms: u64,
    pub memory: TargetMemory,
}

/// What the group has committed for these partitions.
pub fn progress<'a>(
    client: &BaseConsumer<Member>,
    partitions: impl Iterator<Item = &'a Partition>,
) -> KafkaResult<BTreeMap<Partition, Progress>> {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, *partition);
    }
    let committed = if list.count() == 0 { list } else { client.committed_offsets(list, TIMEOUT)? };
    let commits = committed.elements().into_iter();
    Ok(commits
        .map(|known| ((known.topic().to_owned(), known.partition()), client.context().progress_of(&known)))
        .collect())
}

fn parse_mark(word: &str) -> Option<(u64, TargetMark)> {
    let mut parts = word.strip_prefix(MARK)?.split(':');
    let time_ms = parts.next()?.parse().ok()?;
    Some((time_ms, TargetMark { state_id: parts.next()?.into(), checkpoints: parts.next()?.parse().ok()? }))
}

/// The consumer's context, which librdkafka calls when partitions are assigned.
pub struct Member {
    pub client_errors: ClientErrors,
    accepts_gaps: bool,
    /// Each is learnt before anything is read from its topic, and never changes.
    pub topic_ids: Mutex<TopicIds>,
    /// Where the reading of each partition that was assigned begins, until the consumer has taken note.
    pub starts: Mutex<HashMap<Partition, Place>>,
    /// Whether a partition may have been left with no right place to start from.
    pub lacks_start: AtomicBool,
    /// How many are assigned.
    partitions: AtomicIsize,
}

impl Member {
    pub fn new(client_errors: ClientErrors, accepts_gaps: bool) -> Self {
        Self {
            client_errors,
            accepts_gaps,
            topic_ids: Mutex::default(),
            starts: Mutex::default(),
            lacks_start: AtomicBool::new(false),
            partitions: AtomicIsize::new(0),
        }
    }

    /// Fetches the ids of topics. One that is known already keeps its first id.
    pub fn learn_ids(&self, client: &BaseConsumer<Self>, topics: &[&str]) -> KafkaResult<()> {
        let mut ids = topic_ids::fetch(client.client(), topics, TIMEOUT)?;
        if !topics.iter().all(|topic| ids.contains_key(*topic)) {
            return Err(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition));
        }
        let mut known = lock(&self.topic_ids);
        ids.append(&mut known);
        *known = ids;
        Ok(())
    }

    /// The text that is stored with a commit.
    pub fn metadata_of(&self, topic: &str, applied: i64, since_ms: u64, memory: &TargetMemory) -> String {
        let id = lock(&self.topic_ids).get(topic).map(|id| format!(" {TOPIC_ID}{id}")).unwrap_or_default();
        let mark =
            |(time_ms, mark): &(u64, TargetMark)| format!(" {MARK}{time_ms}:{}:{}", mark.state_id, mark.checkpoints);
        let mark = memory.mark.as_ref().map(mark).unwrap_or_default();
        format!("{applied}{id} {SINCE}{since_ms}{mark} {}", if memory.has_written { HAS_WRITTEN } else { "" })
    }

    /// Reads a commit. One that was made for an earlier topic of that name counts as nothing read.
    pub fn progress_of(&self, commit: &TopicPartitionListElem<'_>) -> Progress {
        let words: Vec<_> = commit.metadata().split(' ').collect();
        let number = |name: &str| words.iter().find_map(|word| word.strip_prefix(name)?.parse::<u64>().ok());
        let id = number(TOPIC_ID);
        let memory = TargetMemory {
            has_written: words.contains(&HAS_WRITTEN),
            mark: words.iter().find_map(|word| parse_mark(word)),
        };
        if id.zip(lock(&self.topic_ids).get(commit.topic())).is_some_and(|(then, now)| topic_ids::differ(then, *now)) {
            return Progress { memory, ..Progress::default() };
        }
        let committed = commit.offset().to_raw().unwrap_or(0).max(0);
        Progress {
            committed,
            applied: words[0].parse().unwrap_or(committed),
            since_ms: number(SINCE).unwrap_or(0),
            memory,
        }
    }

    /// A partition that the group has never read starts at its very first offset, so that retention shows there too.
    fn choose_starts(&self, client: &BaseConsumer<Self>, assigned: &TopicPartitionList) -> KafkaResult<()> {
        let mut partitions = assigned.elements();
        self.learn_ids(client, &partitions.iter().map(TopicPartitionListElem::topic).collect::<Vec<_>>())?;
        let commits = client.committed_offsets(assigned.clone(), TIMEOUT)?;
        let commits = commits.elements();
        commits.iter().try_for_each(TopicPartitionListElem::error)?;
        for commit in &commits {
            let known = self.progress_of(commit);
            // A group that begins now needs no delete from before.
            let since_ms = if known.committed == 0 { now_ms() } else { known.since_ms };
            let partition = (commit.topic().to_owned(), commit.partition());
            lock(&self.starts).insert(partition, Place { next: known.committed, since_ms });
        }
        let unread: HashSet<_> = commits
            .iter()
            .filter(|commit| self.progress_of(commit).committed == 0)
            .map(|commit| (commit.topic(), commit.partition()))
            .collect();
        let start = if self.accepts_gaps { Offset::Beginning } else { Offset::Offset(0) };
        partitions
            .iter_mut()
            .filter(|partition| unread.contains(&(partition.topic(), partition.partition())))
            .try_for_each(|partition| partition.set_offset(start))
    }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.client_errors.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.client_errors.error(error, reason);
    }
}

impl ConsumerContext for Member {
    fn pre_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(assigned) = rebalance
            && assigned.count() > 0
        {
            self.lacks_start.fetch_or((0..START_TRIES).all(|_| self.choose_starts(client, assigned).is_err()), Relaxed);
        }
    }

    fn post_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        // Asking the client for its assignment here can hang for good, if it is closing.
        let change = match rebalance {
            Rebalance::Assign(assigned) => {
                // One that was taken away while it was paused comes back paused.
                let _ = client.resume(assigned);
                assigned.count().cast_signed()
            }
            Rebalance::Revoke(revoked) => -revoked.count().cast_signed(),
            Rebalance::Error(_) => 0,
        };
        if change != 0 {
            log::debug!("now reading {} partitions", self.partitions.fetch_add(change, Relaxed) + change);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_keep_their_stored_metadata() {
        let member = Member::new(ClientErrors::default(), false);
        lock(&member.topic_ids).insert("shop".into(), 8412);
        let memory = TargetMemory { has_written: true, mark: parse_mark("mark=9:1f:3") };
        assert_eq!(member.metadata_of("shop", 120, 7, &memory), "120 topic=8412 since=7 mark=9:1f:3 fed");
        assert_eq!(member.metadata_of("other", 120, 0, &TargetMemory::default()), "120 since=0 ");

        let mut commits = TopicPartitionList::new();
        let mut commit = commits.add_partition("shop", 0);
        commit.set_offset(Offset::Offset(100)).unwrap();
        commit.set_metadata("120 topic=8412 fed");
        let progress = member.progress_of(&commit);
        assert_eq!((progress.committed, progress.applied, progress.memory.has_written), (100, 120, true));
    }
}
