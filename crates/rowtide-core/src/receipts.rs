//! Numbers on the messages of a queue, and the account of those that have arrived.
//!
//! A publisher's numbers form a *stream* that begins at 1 and has no holes. Where it does not know which numbers it has
//! used, as after a crash, it skips ahead, and its next message stands for all that it has skipped.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::Write;

/// How a numbered message ends, up to its `sequence`'s value.
const MEMBER: &[u8] = b",\"sequence\":\"";
/// The most bytes that the member takes, with the closing brace.
const MAX_MEMBER_BYTES: usize = 64;
/// Streams that have arrived whole are forgotten beyond this many, the oldest first.
const MAX_STREAMS: usize = 1000;

/// The numbers that a message stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    /// The random name of their stream.
    pub stream: u32,
    /// The first of them, which is at least 1.
    pub first: u64,
    /// The last, which is mostly the same.
    pub last: u64,
}

impl Sequence {
    /// Writes the message to `out`, with these numbers as its last member.
    pub fn stamp(self, message: &[u8], out: &mut Vec<u8>) {
        let Self { stream, first, last } = self;
        out.clear();
        out.extend_from_slice(message.strip_suffix(b"}").unwrap_or(message));
        out.extend_from_slice(MEMBER);
        let _ = match first == last {
            true => write!(out, "{stream:x}:{last:x}\"}}"),
            false => write!(out, "{stream:x}:{first:x}-{last:x}\"}}"),
        };
    }

    /// The numbers of a message that [`Sequence::stamp`] has written. It reads only the message's end.
    pub fn of(message: &[u8]) -> Option<Self> {
        let end = message[message.len().saturating_sub(MAX_MEMBER_BYTES)..].strip_suffix(b"\"}")?;
        let (before, value) = end.split_at(end.iter().rposition(|byte| *byte == b'"')? + 1);
        let (stream, numbers) = str::from_utf8(value).ok().filter(|_| before.ends_with(MEMBER))?.split_once(':')?;
        let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
        let number = |digits| u64::from_str_radix(digits, 16).ok().filter(|number| (1..u64::MAX).contains(number));
        let sequence =
            Self { stream: u32::from_str_radix(stream, 16).ok()?, first: number(first)?, last: number(last)? };
        (sequence.first <= sequence.last).then_some(sequence)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Stream {
    /// The first and the last number of each run that has been applied. No two runs touch.
    runs: BTreeMap<u64, u64>,
    /// The highest number that has been seen, applied or not.
    highest: u64,
}

impl Stream {
    fn add(&mut self, mut first: u64, mut last: u64) {
        self.highest = self.highest.max(last);
        // Most numbers follow the latest.
        if let Some(mut run) = self.runs.last_entry().filter(|run| *run.get() + 1 == first && first <= last) {
            *run.get_mut() = last;
            return;
        }
        while let Some((&start, &end)) = self.runs.range(..=last + 1).next_back().filter(|(_, end)| **end + 1 >= first)
        {
            self.runs.remove(&start);
            first = first.min(start);
            last = last.max(end);
        }
        self.runs.insert(first, last);
    }

    fn first_missing(&self) -> Option<u64> {
        Some(self.runs.get(&1).map_or(1, |last| last + 1)).filter(|number| *number <= self.highest)
    }
}

/// A stream's name, which is stored in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Name(u32);

impl From<Name> for String {
    fn from(name: Name) -> Self {
        format!("{:x}", name.0)
    }
}

impl TryFrom<String> for Name {
    type Error = std::num::ParseIntError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        u32::from_str_radix(&digits, 16).map(Self)
    }
}

/// Which numbers have been applied, by stream. Targets store it as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipts {
    streams: BTreeMap<Name, Stream>,
}

impl Receipts {
    fn stream(&mut self, sequence: Sequence) -> &mut Stream {
        self.streams.entry(Name(sequence.stream)).or_default()
    }

    /// Notes a message that is applied.
    pub fn add(&mut self, sequence: Sequence) {
        self.stream(sequence).add(sequence.first, sequence.last);
    }

    /// Notes a message that exists, and has yet to be applied.
    pub fn expect(&mut self, sequence: Sequence) {
        let stream = self.stream(sequence);
        stream.highest = stream.highest.max(sequence.last);
    }

    /// Whether all of the stream's numbers are applied, up to the last of these.
    pub fn reach(&self, sequence: Sequence) -> bool {
        let first_run = self.streams.get(&Name(sequence.stream)).and_then(|stream| stream.runs.get(&1));
        first_run.is_some_and(|last| *last >= sequence.last)
    }

    /// Adds all that `other` knows.
    pub fn merge(&mut self, other: &Self) {
        for (name, theirs) in &other.streams {
            let ours = self.streams.entry(*name).or_default();
            theirs.runs.iter().for_each(|(first, last)| ours.add(*first, *last));
            ours.highest = ours.highest.max(theirs.highest);
        }
        // Numbers come from a clock, so the lowest are the oldest.
        while self.streams.len() > MAX_STREAMS {
            let whole = self.streams.iter().filter(|(_, stream)| stream.first_missing().is_none());
            let Some(oldest) = whole.min_by_key(|(_, stream)| stream.highest).map(|(name, _)| *name) else {
                break;
            };
            self.streams.remove(&oldest);
        }
    }

    /// Counts every number that is missing as applied.
    pub fn close_gaps(&mut self) {
        self.streams.values_mut().for_each(|stream| stream.add(1, stream.highest));
    }

    /// The first missing number of each stream that lacks one, with the stream's name.
    pub fn gaps(&self) -> Vec<(String, u64)> {
        self.streams.iter().filter_map(|(name, stream)| Some(((*name).into(), stream.first_missing()?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(first: u64, last: u64) -> Sequence {
        Sequence { stream: 0xab, first, last }
    }

    #[test]
    fn a_stamp_is_the_last_member_and_no_value_passes_for_one() {
        let mut out = Vec::new();
        for sequence in [numbers(7, 7), Sequence { stream: u32::MAX, first: u64::MAX - 2, last: u64::MAX - 1 }] {
            sequence.stamp(br#"{"v":1}"#, &mut out);
            assert_eq!(Sequence::of(&out), Some(sequence));
        }
        numbers(1, 31).stamp(br#"{"v":1}"#, &mut out);
        assert_eq!(out, br#"{"v":1,"sequence":"ab:1-1f"}"#);
        for other in [
            r#"{"v":1}"#,
            r#"{"a":{"b":1,"sequence":"ab:1"}}"#,
            r#"{"v":1,"sequence":"ab:2-1"}"#,
            r#"{"v":1,"sequence":"ab:0"}"#,
            "",
        ] {
            assert_eq!(Sequence::of(other.as_bytes()), None, "{other}");
        }
    }

    #[test]
    fn consumers_together_miss_exactly_what_none_has_applied() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut consumers = [Receipts::default(), Receipts::default()];
            let mut applied = [false; 40];
            for _ in 0..random.usize(1..40) {
                let first = random.usize(1..30);
                let last = first + random.usize(..8) / 5;
                consumers[random.usize(..2)].add(numbers(first as u64, last as u64));
                applied[first..=last].fill(true);
            }
            let [mut all, other] = consumers;
            all.merge(&other);
            let highest = applied.iter().rposition(|is| *is).unwrap();
            let missing = (1..highest).find(|number| !applied[*number]);
            assert_eq!(all.gaps(), Vec::from_iter(missing.map(|number| ("ab".to_owned(), number as u64))));
            all.close_gaps();
            assert_eq!(all.gaps(), []);
        }
    }

    #[test]
    fn a_message_that_was_only_seen_is_missing_until_it_is_applied() {
        let mut receipts = Receipts::default();
        receipts.add(numbers(1, 5));
        receipts.expect(numbers(6, 6));
        assert_eq!(serde_json::to_string(&receipts).unwrap(), r#"{"streams":{"ab":{"runs":{"1":5},"highest":6}}}"#);
        assert_eq!(receipts.gaps(), [("ab".to_owned(), 6)]);
        receipts.add(numbers(6, 6));
        assert_eq!(receipts.gaps(), []);
    }
}
