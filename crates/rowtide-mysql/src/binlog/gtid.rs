//! Global transaction ids and sets of them, in the text and binary forms of MySQL and of MariaDB.

use super::event::{Event, kind};
use crate::cursor::{Cursor, Malformed, Parsed, lossy};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::collections::BTreeMap;
use std::fmt;

/// Marks the binary form of a set that has tags.
const TAGGED_FORMAT: u64 = 1;

/// The part of a MySQL GTID before its number: the server's UUID, and a tag that is mostly empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceId {
    uuid: [u8; 16],
    tag: String,
}

/// The id of one transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gtid {
    MySql(SourceId, u64),
    MariaDb { domain: u32, server: u32, sequence: u64 },
}

impl Gtid {
    /// Reads one of MySQL's GTID events: the id, unless it is anonymous, and the commit time in microseconds.
    pub(super) fn of_event(event: &Event<'_>) -> Parsed<(Option<Gtid>, Option<u64>)> {
        let mut body = Cursor(event.body);
        if event.kind == kind::TAGGED_GTID {
            return Self::of_tagged_event(body);
        }
        let _flags = body.byte()?;
        let uuid = body.array()?;
        let number = body.le(8)?;
        let time = body.take(17).and_then(|_logical_clock| body.le(7)).ok().map(|time| time & ((1 << 55) - 1));
        Ok(((event.kind == kind::GTID).then(|| Gtid::MySql(SourceId { uuid, tag: String::new() }, number)), time))
    }

    /// Reads a tagged GTID event: three numbers of framing, and then each field after its id.
    fn of_tagged_event(mut body: Cursor<'_>) -> Parsed<(Option<Gtid>, Option<u64>)> {
        (0..3).try_for_each(|_| body.varlen().map(drop))?;
        let mut source = SourceId { uuid: [0; 16], tag: String::new() };
        let mut number = 0;
        loop {
            match body.varlen()? {
                1 => source.uuid.iter_mut().try_for_each(|byte| body.varlen().map(|value| *byte = value as u8))?,
                2 => number = body.varlen()? >> 1,
                3 => source.tag = tag(&mut body)?,
                6 => return Ok((Some(Gtid::MySql(source, number)), Some(body.varlen()?))),
                _ => drop(body.varlen()?),
            }
        }
    }
}

fn tag(data: &mut Cursor<'_>) -> Parsed<String> {
    let length = data.varlen()?;
    Some(lossy(data.take(length as usize)?)).filter(|tag| is_tag(tag)).ok_or(Malformed)
}

fn is_tag(text: &str) -> bool {
    text.len() <= 32 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut uuid = Vec::with_capacity(36);
        crate::values::write_uuid(&mut uuid, self.uuid);
        write!(f, "{}{}{}", String::from_utf8_lossy(&uuid), if self.tag.is_empty() { "" } else { ":" }, self.tag)
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Gtid::MySql(source, number) => write!(f, "{source}:{number}"),
            Gtid::MariaDb { domain, server, sequence } => write!(f, "{domain}-{server}-{sequence}"),
        }
    }
}

/// A set of transactions. For MariaDB it is a position: each domain's last transaction stands for all before it.
///
/// Its text holds only letters, digits and `_-:,`, so it is safe in SQL. The state stores that text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GtidSet {
    /// For each source, the first and last number of each run. Runs neither overlap nor touch.
    runs: BTreeMap<SourceId, BTreeMap<u64, u64>>,
    /// For each of MariaDB's domains, its last server and sequence number.
    domains: BTreeMap<u32, (u32, u64)>,
}

impl GtidSet {
    /// Whether it holds no transaction, as on a server that has never had GTIDs on.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.domains.is_empty()
    }

    /// Adds the transaction that was just read. For MariaDB it replaces the domain's last one, even if that was higher.
    pub fn insert(&mut self, gtid: &Gtid) {
        match gtid {
            Gtid::MySql(source, number) => self.insert_run(source, *number, *number),
            Gtid::MariaDb { domain, server, sequence } => drop(self.domains.insert(*domain, (*server, *sequence))),
        }
    }

    fn insert_run(&mut self, source: &SourceId, mut first: u64, mut last: u64) {
        let runs = self.runs.entry(source.clone()).or_default();
        while let Some((&start, &end)) =
            runs.range(..=last.saturating_add(1)).next_back().filter(|(_, end)| end.saturating_add(1) >= first)
        {
            runs.remove(&start);
            first = first.min(start);
            last = last.max(end);
        }
        runs.insert(first, last);
    }

    /// Adds all of `other`. In each of MariaDB's domains, the higher sequence number stays.
    pub fn extend(&mut self, other: &GtidSet) {
        for (source, runs) in &other.runs {
            runs.iter().for_each(|(first, last)| self.insert_run(source, *first, *last));
        }
        for (domain, last) in &other.domains {
            let known = self.domains.entry(*domain).or_insert(*last);
            *known = if last.1 > known.1 { *last } else { *known };
        }
    }

    /// Whether every transaction of `other` is in this set. For MariaDB, only sequence numbers are compared.
    pub fn contains(&self, other: &GtidSet) -> bool {
        let mut both = self.clone();
        both.extend(other);
        both == *self
    }

    /// Reads a set as a server prints it, such as `UUID:1-5:8` or `0-1-10`, with commas between the items. Empty text
    /// is the empty set. `None` if it is malformed.
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let Some((uuid, runs)) = item.split_once(':') else {
                let [domain, server, sequence] = item.split('-').collect::<Vec<_>>().try_into().ok()?;
                set.domains.insert(domain.parse().ok()?, (server.parse().ok()?, sequence.parse().ok()?));
                continue;
            };
            let mut source =
                SourceId { uuid: hex::decode(uuid.replace('-', "")).ok()?.try_into().ok()?, tag: String::new() };
            for run in runs.split(':') {
                let (first, last) = run.split_once('-').unwrap_or((run, run));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) if first <= last => set.insert_run(&source, first, last),
                    _ if is_tag(run) && !run.is_empty() => source.tag = run.to_ascii_lowercase(),
                    _ => return None,
                }
            }
        }
        Some(set)
    }

    /// Reads the binary form, as the event at the head of each file has it.
    pub(super) fn decode(bytes: &[u8]) -> Parsed<Self> {
        let mut data = Cursor(bytes);
        let mut set = Self::default();
        let header = data.le(8)?;
        let tagged = header >> 56 == TAGGED_FORMAT;
        for _ in 0..if tagged { header << 8 >> 16 } else { header } {
            let source = SourceId { uuid: data.array()?, tag: if tagged { tag(&mut data)? } else { String::new() } };
            for _ in 0..data.le(8)? {
                let first = data.le(8)?;
                let end = data.le(8)?;
                set.insert_run(&source, first, end.checked_sub(1).filter(|last| *last >= first).ok_or(Malformed)?);
            }
        }
        Ok(set)
    }

    /// The binary form, in which a replica asks for the log.
    pub(super) fn encode(&self) -> Vec<u8> {
        let tagged = self.runs.keys().any(|source| !source.tag.is_empty());
        let count = self.runs.len() as u64;
        let header = if tagged { TAGGED_FORMAT << 56 | count << 8 | TAGGED_FORMAT } else { count };
        let mut out = header.to_le_bytes().to_vec();
        for (source, runs) in &self.runs {
            out.extend(source.uuid);
            if tagged {
                out.push((source.tag.len() as u8) << 1);
                out.extend(source.tag.bytes());
            }
            out.extend((runs.len() as u64).to_le_bytes());
            out.extend(
                runs.iter().flat_map(|(first, last)| [*first, last.saturating_add(1)]).flat_map(u64::to_le_bytes),
            );
        }
        out
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let run =
            |(first, last): (&u64, &u64)| if first == last { format!(":{first}") } else { format!(":{first}-{last}") };
        let sources =
            self.runs.iter().map(|(source, runs)| format!("{source}{}", runs.iter().map(run).collect::<String>()));
        let domains = self.domains.iter().map(|(domain, (server, sequence))| format!("{domain}-{server}-{sequence}"));
        f.write_str(&sources.chain(domains).collect::<Vec<_>>().join(","))
    }
}

impl Serialize for GtidSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for GtidSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("not a GTID set"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "21120df8-0551-11f2-aeb8-02fc00000001";

    #[test]
    fn runs_merge_and_survive_both_forms() {
        let set = GtidSet::parse(&format!("{UUID}:5-6:1-3:Blue:9,\n{UUID}:4:8")).unwrap();
        assert_eq!(set.to_string(), format!("{UUID}:1-6:8,{UUID}:blue:9"));
        assert_eq!(GtidSet::decode(&set.encode()), Ok(set.clone()));
        assert!(set.contains(&GtidSet::parse(&format!("{UUID}:2-5")).unwrap()));
        assert!(!set.contains(&GtidSet::parse(&format!("{UUID}:6-8")).unwrap()));
    }

    #[test]
    fn a_mariadb_position_contains_earlier_ones() {
        let set = GtidSet::parse("0-1-10,7-2-3").unwrap();
        assert!(set.contains(&GtidSet::parse("0-9-8").unwrap()));
        assert!(!set.contains(&GtidSet::parse("0-1-11").unwrap()));
        assert!(!set.contains(&GtidSet::parse("1-1-1").unwrap()));
    }

    #[test]
    fn a_transaction_that_fills_a_gap_joins_two_runs() {
        let mut set = GtidSet::parse(&format!("{UUID}:1-3:5-9")).unwrap();
        let source = set.runs.keys().next().unwrap().clone();
        set.insert(&Gtid::MySql(source, 4));
        assert_eq!(set.to_string(), format!("{UUID}:1-9"));
    }

    #[test]
    fn a_union_keeps_each_domains_highest_sequence() {
        let mut set = GtidSet::parse("0-1-10,7-2-3").unwrap();
        set.extend(&GtidSet::parse("0-5-9,7-5-4,8-5-1").unwrap());
        assert_eq!(set.to_string(), "0-1-10,7-5-4,8-5-1");
    }

    #[test]
    fn the_binary_form_ends_each_run_past_its_last_number() {
        let bytes = GtidSet::parse(&format!("{UUID}:3-5")).unwrap().encode();
        let expected =
            ["0100000000000000", &UUID.replace('-', ""), "0100000000000000", "0300000000000000", "0600000000000000"];
        assert_eq!(hex::encode(&bytes), expected.concat());
        assert_eq!(GtidSet::decode(&bytes[..bytes.len() - 1]), Err(Malformed));
    }

    #[test]
    fn malformed_sets_are_refused() {
        assert_eq!(GtidSet::parse(""), Some(GtidSet::default()));
        for text in ["0-1", "0-1-x", "abc:1", &format!("{UUID}:5-3"), &format!("{UUID}:"), &format!("{UUID}:1'")] {
            assert_eq!(GtidSet::parse(text), None, "{text}");
        }
    }
}
