//! Looks at suspects again and again, until each is cleared or certain.

use super::lag::Watch;
use super::scan::Sighting;
use super::{Differences, Listener, MAX_LISTED};
use crate::api::{DatabaseConnection, KeyPage, StateBackend};
use crate::pipeline::compare::{
    Difference, KEYS_PER_READ, LEAST_LOOKS, LOOK_INTERVAL, Sides, Suspects, Table, compare_keyless,
};
use rowtide_core::{Error, Key, Result, Schema};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// With this many suspects, the scan waits.
const MAX_SUSPECTS: usize = 200_000;
/// How long a wait lasts before the user is told of it.
const FIRST_REPORT: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(30);
/// How long the target may take to catch up.
const TIMEOUT: Duration = Duration::from_secs(900);

/// One point in time, by both clocks.
#[derive(Clone, Copy)]
struct Moment {
    source_ms: u64,
    instant: Instant,
}

/// Rows of one table that came under suspicion together.
struct Group {
    /// An index into the judge's `tables`.
    table: usize,
    suspects: Suspects,
    /// When the first look ended. The target must catch up with that.
    since: Option<Moment>,
    looks: u32,
}

/// Tells real differences from changes that are still on their way to the target.
pub(super) struct Judge<'a> {
    sides: Sides,
    /// The source, for its clock.
    server: &'a mut dyn DatabaseConnection,
    tables: &'a [Table],
    /// A capture behind a queue records no progress in the target, but reports to its state.
    state: Option<Box<dyn StateBackend>>,
    watch: Watch,
    /// The suspects that are not decided yet.
    groups: Vec<Group>,
    /// When the user was last told that we are waiting.
    last_report: Option<Instant>,
    listener: Listener<'a>,
    pub found: Differences,
}

impl<'a> Judge<'a> {
    pub fn new(
        sides: Sides,
        server: &'a mut dyn DatabaseConnection,
        tables: &'a [Table],
        state: Option<Box<dyn StateBackend>>,
        listener: Listener<'a>,
    ) -> Result<Self> {
        let mut judge = Self {
            sides,
            server,
            tables,
            state,
            watch: Watch::new(),
            groups: Vec::new(),
            last_report: None,
            listener,
            found: Differences::default(),
        };
        judge.watch_writers().map(|()| judge)
    }

    /// Counts a difference that is certain, and lists it unless too many are.
    fn report(&mut self, table: usize, difference: Difference) -> Result<()> {
        if self.found.count < MAX_LISTED {
            (self.listener)(&format!("{}: {difference}", self.tables[table].source.name))?;
        }
        self.found.add(table, difference);
        Ok(())
    }

    fn now(&mut self) -> Result<Moment> {
        Ok(Moment { source_ms: self.server.now()?.as_millis() as u64, instant: Instant::now() })
    }

    /// Reads the progress of the target's writers and of the running sync.
    fn watch_writers(&mut self) -> Result<()> {
        let writers =
            self.sides.ask(|target| target.writers())?.into_iter().map(|writer| (writer.state_id, writer.source_time));
        let report =
            self.state.as_mut().map_or(Ok(None), |state| if state.is_held()? { state.report() } else { Ok(None) })?;
        self.watch.see(writers, report.map(|report| report.complete_through_ms));
        Ok(())
    }

    /// Whether the target has all that was committed by then. Fails once that has taken `TIMEOUT`.
    fn has_caught_up(&mut self, Moment { source_ms, instant }: Moment) -> Result<bool> {
        if self.watch.has_passed(source_ms, instant) {
            return Ok(true);
        }
        if instant.elapsed() > TIMEOUT {
            return Err(Error::stop("some rows differ, and the target has not caught up in 15 minutes")
                .fix("see `rowtide status`, and run again"));
        }
        if instant.elapsed() > FIRST_REPORT && self.last_report.is_none_or(|last| last.elapsed() > REPORT_INTERVAL) {
            self.last_report = Some(Instant::now());
            log::info!("something differs; waiting to see whether the target catches up");
        }
        Ok(false)
    }

    /// Those of the tables that the target has, with the same columns. The others are reported once it has caught up.
    pub fn comparable(&mut self, wanted: BTreeSet<usize>) -> Result<Vec<usize>> {
        let since = self.now()?;
        let mut doubtful = wanted.clone();
        loop {
            let is_final = self.has_caught_up(since)?;
            let mut objections = BTreeMap::new();
            let present = self.sides.ask(|target| target.stored_tables())?;
            for place in doubtful {
                let ours = &self.tables[place].transform.schema;
                let held = self.sides.ask(|target| target.schema(&ours.name))?;
                let held = held
                    .filter(|held| self.sides.target.stored_name(held).is_ok_and(|name| present.contains_key(&name)));
                let objection =
                    held.as_ref().map_or(Some("missing table".to_owned()), |held| column_difference(ours, held));
                held.filter(|_| objection.is_none()).iter().for_each(|held| self.tables[place].set_stored(held));
                objections.extend(objection.map(|what| (place, what)));
            }
            doubtful = objections.keys().copied().collect();
            if is_final || doubtful.is_empty() {
                objections.into_iter().try_for_each(|(place, what)| self.report(place, Difference::Table(what)))?;
                return Ok(wanted.difference(&doubtful).copied().collect());
            }
            // This reads the target's whole catalog, so it is done ever more rarely.
            let next_look = Instant::now() + (since.instant.elapsed() / 4).clamp(LOOK_INTERVAL, REPORT_INTERVAL);
            while Instant::now() < next_look && !self.has_caught_up(since)? {
                std::thread::sleep(LOOK_INTERVAL);
                self.watch_writers()?;
            }
        }
    }

    /// Compares a table without a key, and gives the count of its rows.
    pub fn decide_keyless(&mut self, sides: &mut Sides, place: usize) -> Result<u64> {
        let table = &self.tables[place];
        let catch_up = || {
            let since = self.now()?;
            while !self.has_caught_up(since)? {
                std::thread::sleep(LOOK_INTERVAL);
                self.watch_writers()?;
            }
            Ok(self.watch.has_writer())
        };
        let (rows, difference) = compare_keyless(sides, table, catch_up)?;
        difference.map_or(Ok(()), |difference| self.report(place, difference)).map(|()| rows)
    }

    /// Takes on suspects. A stray is reported at once, as no write on its way could explain it.
    fn admit(&mut self, (table, KeyPage { keys, strays, .. }): Sighting) -> Result<()> {
        let group =
            |keys: &[Key]| Group { table, suspects: Suspects::new(keys.iter().cloned()), since: None, looks: 0 };
        self.groups.extend(keys.chunks(KEYS_PER_READ).map(group));
        strays.into_iter().try_for_each(|name| self.report(table, Difference::Stray(name)))
    }

    /// Decides on the `known` suspects and all that the scan finds. Returns when that has ended and none is left.
    pub fn decide_all(&mut self, known: BTreeMap<usize, Vec<Key>>, scan: Receiver<Result<Sighting>>) -> Result<()> {
        known.into_iter().try_for_each(|(table, keys)| self.admit((table, KeyPage { keys, ..KeyPage::default() })))?;
        loop {
            let next_look = Instant::now() + LOOK_INTERVAL;
            let mut has_ended = false;
            while !has_ended && self.groups.iter().map(|group| group.suspects.count()).sum::<usize>() < MAX_SUSPECTS {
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
                self.watch_writers()?;
            }
            for mut group in std::mem::take(&mut self.groups) {
                self.look(&mut group)?;
                self.groups.extend((group.suspects.count() > 0).then_some(group));
            }
        }
    }

    /// Reads the group's rows on both sides again, and reports those that are now certain to differ.
    fn look(&mut self, group: &mut Group) -> Result<()> {
        group.looks += 1;
        let is_final = group.since.map_or(Ok(false), |since| self.has_caught_up(since))? && group.looks >= LEAST_LOOKS;
        // A long wait must not keep the source busy.
        if !is_final && group.looks > 3 * LEAST_LOOKS && !group.looks.is_multiple_of(3 * LEAST_LOOKS) {
            return Ok(());
        }
        let differences = group.suspects.look(&mut self.sides, &self.tables[group.table], self.watch.has_writer())?;
        if is_final {
            group.suspects = Suspects::new([]);
            differences.into_iter().try_for_each(|difference| self.report(group.table, difference))?;
        }
        if group.since.is_none() {
            group.since = Some(self.now()?);
        }
        Ok(())
    }
}

/// Says which columns only one side has, if any.
fn column_difference(source: &Schema, target: &Schema) -> Option<String> {
    if source.has_row_key() != target.has_row_key() {
        return Some("only one side has a key; give verify the sync's --key".into());
    }
    if source.is_merged() != target.is_merged() {
        return Some("only one side is merged; give verify the sync's --merge".into());
    }
    if source.is_merged() {
        return match source.merged_into(Some(target)) {
            Ok(merged) => {
                (merged.revision != target.revision).then(|| "the target's columns do not hold the shard's".into())
            }
            Err(error) => Some(error.cause),
        };
    }
    let names = |schema: &Schema| schema.columns.iter().map(|column| column.name.clone()).collect::<BTreeSet<_>>();
    let only = |side: &str, names: BTreeSet<String>| {
        (!names.is_empty()).then(|| format!("only the {side} has {}", Vec::from_iter(names).join(", ")))
    };
    let in_source = only("source", &names(source) - &names(target));
    let in_target = only("target", &names(target) - &names(source));
    in_source.into_iter().chain(in_target).reduce(|a, b| a + "; " + &b)
}
