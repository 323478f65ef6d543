//! Looks at suspects again and again, until each is cleared or certain.

use super::Verdict;
use super::lag::Watch;
use super::scan::Suspects;
use super::sides::{KEYS_PER_READ, Sides, Table};
use crate::settings::Settings;
use crate::state::{self, Home};
use crate::stores::{KeyPage, Reach};
use rowtide_core::{Error, Key, Result};
use rowtide_mysql::Server;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A row that flips between two states could look still for a while, so it must for this many looks.
const LEAST_LOOKS: u32 = 10;
/// With this many suspects, the scan waits.
const MAX_SUSPECTS: usize = 200_000;
const REPORT_INTERVAL: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(900);

pub(super) enum Difference {
    Table(String),
    Stray(String),
    Row { key: Key, what: String },
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(what) => f.write_str(what),
            Self::Stray(name) => write!(f, "extra {name:?}, which is no key of this table"),
            Self::Row { key, what } => f.write_str(&what.replacen("{}", &format!("{key:?}"), 1)),
        }
    }
}

/// Rows of one table that came under suspicion together.
struct Group {
    table: usize,
    /// Each with a hash of the source's row, once that has been looked at.
    keys: Vec<(Key, Option<u64>)>,
    /// The source's time, and ours, after the first look.
    since: Option<(u64, Instant)>,
    looks: u32,
}

pub(super) struct Judge<'a> {
    sides: Sides,
    server: &'a mut Server,
    tables: &'a [Table],
    /// A capture behind a queue leaves no mark in the target, but reports to its state.
    home: Option<Box<dyn Home>>,
    watch: Watch,
    groups: Vec<Group>,
    last_report: Instant,
    pub verdict: Verdict,
}

impl<'a> Judge<'a> {
    pub fn new(sides: Sides, server: &'a mut Server, tables: &'a [Table], settings: &Settings) -> Result<Self> {
        let (home, watch) = (settings.state.as_ref().map(state::home), Watch::new());
        let mut judge = Self {
            sides,
            server,
            tables,
            home,
            watch,
            groups: Vec::new(),
            last_report: Instant::now(),
            verdict: Verdict::default(),
        };
        judge.watch_marks().map(|()| judge)
    }

    fn now(&mut self) -> Result<(u64, Instant)> {
        Ok((self.server.now()?.as_millis() as u64, Instant::now()))
    }

    fn watch_marks(&mut self) -> Result<()> {
        let marks = self.sides.target.marks()?.into_iter().map(|mark| (mark.state_id, mark.reach));
        let report =
            self.home.as_mut().map_or(Ok(None), |home| if home.is_held()? { home.report() } else { Ok(None) })?;
        // Its word says nothing of the consumers, so it names no source.
        let capture = report.map(|report| Reach {
            source: String::new(),
            time_ms: report.complete_through_ms,
            noted_ms: crate::now_ms(),
        });
        self.watch.see(marks.chain(capture.map(|reach| (String::new(), reach))));
        Ok(())
    }

    fn has_caught_up(&mut self, (time_ms, instant): (u64, Instant)) -> Result<bool> {
        if self.watch.has_passed(time_ms, instant) {
            return Ok(true);
        }
        if instant.elapsed() > PATIENCE {
            return Err(Error::stop("some rows differ, and the target has not caught up in 15 minutes")
                .fix("see `rowtide status`, and run again"));
        }
        if instant.elapsed().min(self.last_report.elapsed()) > REPORT_INTERVAL {
            self.last_report = Instant::now();
            log::info!("waiting for the target to catch up");
        }
        Ok(false)
    }

    /// Those of the tables that the target has, with the same columns.
    pub fn comparable(&mut self, wanted: BTreeSet<usize>) -> Result<Vec<usize>> {
        let (since, mut doubtful) = (self.now()?, wanted.clone());
        loop {
            let (is_final, mut objections) = (self.has_caught_up(since)?, BTreeMap::new());
            let present = self.sides.target.places()?;
            for place in doubtful {
                let ours = &self.tables[place].plan.schema;
                let held =
                    self.sides.target.schema(&ours.name)?.filter(|_| {
                        self.sides.target.place_of(&ours.name).is_ok_and(|name| present.contains_key(&name))
                    });
                let names = |schema: &rowtide_core::Schema| {
                    schema.columns.iter().map(|column| column.name.clone()).collect::<BTreeSet<_>>()
                };
                objections.extend(match held.map(|held| &names(&held) ^ &names(ours)) {
                    None => Some((place, "missing table".to_owned())),
                    Some(odd) if odd.is_empty() => None,
                    Some(odd) => {
                        Some((place, format!("only one side has the columns {}", Vec::from_iter(odd).join(", "))))
                    }
                });
            }
            doubtful = objections.keys().copied().collect();
            if is_final || doubtful.is_empty() {
                objections.into_iter().try_for_each(|(place, what)| {
                    self.verdict.add(&self.tables[place], place, Difference::Table(what))
                })?;
                return Ok(wanted.difference(&doubtful).copied().collect());
            }
            std::thread::sleep(LOOK_INTERVAL);
            self.watch_marks()?;
        }
    }

    fn admit(&mut self, (table, KeyPage { keys, strays }): Suspects) -> Result<()> {
        let group = |keys: &[Key]| Group {
            table,
            keys: keys.iter().map(|key| (key.clone(), None)).collect(),
            since: None,
            looks: 0,
        };
        self.groups.extend(keys.chunks(KEYS_PER_READ).map(group));
        strays.into_iter().try_for_each(|name| self.verdict.add(&self.tables[table], table, Difference::Stray(name)))
    }

    /// Returns when the scan has ended, and all is decided.
    pub fn hear(&mut self, known: BTreeMap<usize, Vec<Key>>, scan: Receiver<Result<Suspects>>) -> Result<()> {
        known.into_iter().try_for_each(|(table, keys)| self.admit((table, KeyPage { keys, strays: Vec::new() })))?;
        loop {
            let (next_look, mut has_ended) = (Instant::now() + LOOK_INTERVAL, false);
            while !has_ended && self.groups.iter().map(|group| group.keys.len()).sum::<usize>() < MAX_SUSPECTS {
                match scan.recv_timeout(next_look.saturating_duration_since(Instant::now())) {
                    Ok(suspects) => self.admit(suspects?)?,
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => has_ended = true,
                }
            }
            if has_ended && self.groups.is_empty() {
                return Ok(());
            }
            std::thread::sleep(next_look.saturating_duration_since(Instant::now()));
            if !self.groups.is_empty() {
                self.watch_marks()?;
            }
            for mut group in std::mem::take(&mut self.groups) {
                self.look(&mut group)?;
                self.groups.extend((!group.keys.is_empty()).then_some(group));
            }
        }
    }

    /// A row is cleared once it is equal, or has changed in the source: that change is on its way.
    fn look(&mut self, group: &mut Group) -> Result<()> {
        group.looks += 1;
        let is_final = group.since.map_or(Ok(false), |since| self.has_caught_up(since))? && group.looks >= LEAST_LOOKS;
        let (table, keys) =
            (&self.tables[group.table], group.keys.iter().map(|(key, _)| key.clone()).collect::<Vec<_>>());
        let held = self.sides.target.rows(&table.plan.schema, &keys)?;
        let rows = self.sides.source_rows(&table.source, &keys)?.into_iter().zip(held);
        for ((key, earlier), (row, held)) in std::mem::take(&mut group.keys).into_iter().zip(rows) {
            let mut hasher = DefaultHasher::new();
            row.hash(&mut hasher);
            let what = match (row, held) {
                _ if earlier.is_some_and(|earlier| earlier != hasher.finish()) => continue,
                (None, None) => continue,
                (None, Some(_)) => "extra {}".to_owned(),
                (Some(_), None) => "missing {}".to_owned(),
                (Some(row), Some(held)) => {
                    match self.sides.differing(&table.plan.schema, &table.shaped(rowtide_core::Row(&row)), &held) {
                        columns if columns.is_empty() => continue,
                        columns => format!("different {{}} in {}", columns.join(", ")),
                    }
                }
            };
            match is_final {
                true => self.verdict.add(table, group.table, Difference::Row { key, what })?,
                false => group.keys.push((key, Some(hasher.finish()))),
            }
        }
        group.since = Some(group.since.map_or_else(|| self.now(), Ok)?);
        Ok(())
    }
}
