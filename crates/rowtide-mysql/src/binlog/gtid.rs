//! Global transaction ids, of MySQL and of MariaDB.

use super::event::{Event, kind};
use crate::cursor::{Cursor, Malformed, Parsed, lossy};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::collections::BTreeMap;
use std::fmt;

/// Marks the binary form of a set that has tags.
const TAGGED_FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Author {
    uuid: [u8; 16],
    tag: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gtid {
    MySql(Author, u64),
    MariaDb { domain: u32, server: u32, sequence: u64 },
}

impl Gtid {
    /// Reads one of MySQL's GTID events: the id, unless it is anonymous, and the commit time in microseconds.
    pub(super) fn of_event(event: &Event<'_>) -> Parsed<(Option<Gtid>, Option<u64>)> {
        let mut body = Cursor(event.body);
        if event.kind == kind::TAGGED_GTID {
            return Self::of_tagged_event(body);
        }
        let (_flags, uuid, number) = (body.byte()?, body.array()?, body.le(8)?);
        let time = body.take(17).and_then(|_logical_clock| body.le(7)).ok().map(|time| time & ((1 << 55) - 1));
        Ok(((event.kind == kind::GTID).then(|| Gtid::MySql(Author { uuid, tag: String::new() }, number)), time))
    }

    /// Three numbers of framing, then each field behind its id.
    fn of_tagged_event(mut body: Cursor<'_>) -> Parsed<(Option<Gtid>, Option<u64>)> {
        (0..3).try_for_each(|_| body.varlen().map(drop))?;
        let (mut author, mut number) = (Author { uuid: [0; 16], tag: String::new() }, 0);
        loop {
            match body.varlen()? {
                1 => author.uuid.iter_mut().try_for_each(|byte| body.varlen().map(|value| *byte = value as u8))?,
                2 => number = body.varlen()? >> 1,
                3 => author.tag = tag(&mut body)?,
                6 => return Ok((Some(Gtid::MySql(author, number)), Some(body.varlen()?))),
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

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut uuid = Vec::with_capacity(36);
        crate::values::write_uuid(&mut uuid, self.uuid);
        write!(f, "{}{}{}", String::from_utf8_lossy(&uuid), if self.tag.is_empty() { "" } else { ":" }, self.tag)
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Gtid::MySql(author, number) => write!(f, "{author}:{number}"),
            Gtid::MariaDb { domain, server, sequence } => write!(f, "{domain}-{server}-{sequence}"),
        }
    }
}

/// Its text holds only letters, digits and `_-:,`, so it is safe in SQL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GtidSet {
    /// For each author, the first and last number of runs that do not touch.
    runs: BTreeMap<Author, BTreeMap<u64, u64>>,
    /// For each of MariaDB's domains, its last server and sequence number.
    domains: BTreeMap<u32, (u32, u64)>,
}

impl GtidSet {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.domains.is_empty()
    }

    pub fn insert(&mut self, gtid: &Gtid) {
        match gtid {
            Gtid::MySql(author, number) => self.insert_run(author, *number, *number),
            Gtid::MariaDb { domain, server, sequence } => drop(self.domains.insert(*domain, (*server, *sequence))),
        }
    }

    fn insert_run(&mut self, author: &Author, mut first: u64, mut last: u64) {
        let runs = self.runs.entry(author.clone()).or_default();
        while let Some((&start, &end)) =
            runs.range(..=last.saturating_add(1)).next_back().filter(|(_, end)| end.saturating_add(1) >= first)
        {
            runs.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        runs.insert(first, last);
    }

    pub fn extend(&mut self, other: &GtidSet) {
        for (author, runs) in &other.runs {
            runs.iter().for_each(|(first, last)| self.insert_run(author, *first, *last));
        }
        for (domain, last) in &other.domains {
            let known = self.domains.entry(*domain).or_insert(*last);
            *known = if last.1 > known.1 { *last } else { *known };
        }
    }

    pub fn contains(&self, other: &GtidSet) -> bool {
        let mut both = self.clone();
        both.extend(other);
        both == *self
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let Some((uuid, runs)) = item.split_once(':') else {
                let [domain, server, sequence] = item.split('-').collect::<Vec<_>>().try_into().ok()?;
                set.domains.insert(domain.parse().ok()?, (server.parse().ok()?, sequence.parse().ok()?));
                continue;
            };
            let mut author =
                Author { uuid: hex::decode(uuid.replace('-', "")).ok()?.try_into().ok()?, tag: String::new() };
            for run in runs.split(':') {
                let (first, last) = run.split_once('-').unwrap_or((run, run));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) if first <= last => set.insert_run(&author, first, last),
                    _ if is_tag(run) && !run.is_empty() => author.tag = run.to_ascii_lowercase(),
                    _ => return None,
                }
            }
        }
        Some(set)
    }

    /// Reads the binary form, as the event at the head of each file has it.
    pub(super) fn decode(bytes: &[u8]) -> Parsed<Self> {
        let (mut data, mut set) = (Cursor(bytes), Self::default());
        let header = data.le(8)?;
        let tagged = header >> 56 == TAGGED_FORMAT;
        for _ in 0..if tagged { header << 8 >> 16 } else { header } {
            let author = Author { uuid: data.array()?, tag: if tagged { tag(&mut data)? } else { String::new() } };
            for _ in 0..data.le(8)? {
                let (first, end) = (data.le(8)?, data.le(8)?);
                set.insert_run(&author, first, end.checked_sub(1).filter(|last| *last >= first).ok_or(Malformed)?);
            }
        }
        Ok(set)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let tagged = self.runs.keys().any(|author| !author.tag.is_empty());
        let count = self.runs.len() as u64;
        let header = if tagged { TAGGED_FORMAT << 56 | count << 8 | TAGGED_FORMAT } else { count };
        let mut out = header.to_le_bytes().to_vec();
        for (author, runs) in &self.runs {
            out.extend(author.uuid);
            if tagged {
                out.push((author.tag.len() as u8) << 1);
                out.extend(author.tag.bytes());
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
        let authors =
            self.runs.iter().map(|(author, runs)| format!("{author}{}", runs.iter().map(run).collect::<String>()));
        let domains = self.domains.iter().map(|(domain, (server, sequence))| format!("{domain}-{server}-{sequence}"));
        f.write_str(&authors.chain(domains).collect::<Vec<_>>().join(","))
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
}
