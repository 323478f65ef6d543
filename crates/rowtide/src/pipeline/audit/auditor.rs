//! The audit's thread. It works in rounds: it scans a stretch of one table, decides on the suspects, and mends them.

use super::board::{Board, View};
use super::schedule::Schedule;
use crate::api::{AuditCursor, QUOTES_ROWS, Request, StateBackend};
use crate::pipeline::Pipeline;
use crate::pipeline::compare::{Difference, LEAST_LOOKS, LOOK_INTERVAL, Sides, Suspects, Table, compare_keyless};
use crate::util::now_ms;
use crate::util::text::{counted, join};
use rowtide_core::capture::{KeyRange, SavedTable};
use rowtide_core::{Error, Fault, Key, Result, Schema};
use std::sync::Arc;
use std::time::{Duration, Instant};

const CHUNK_ROWS: usize = 2000;
/// A round ends after this long, so that its suspects are decided, and an urgent table gets its turn.
const ROUND_TIME: Duration = Duration::from_secs(10);
/// Or with this many suspects. If they all differ, a snapshot is cheaper than reading them by key.
const MAX_SUSPECTS: usize = 20_000;
/// With the sync further behind than this, the audit waits.
const MAX_LAG: Duration = Duration::from_secs(10);
const IDLE_WAIT: Duration = Duration::from_secs(1);
const FAILURE_WAIT: Duration = Duration::from_secs(10);
/// After this many, a table makes way for the others.
const MAX_FAILURES: u32 = 3;
/// How many of a round's differences the log names.
const NAMED: usize = 5;

/// What a round has come upon.
#[derive(Default)]
struct Sightings {
    keys: Vec<Key>,
    strays: Vec<String>,
}

pub(super) struct Auditor {
    pipeline: Pipeline,
    /// Takes the requests for mends.
    state: Box<dyn StateBackend>,
    schedule: Schedule,
    board: Arc<Board>,
    /// Open only while there is work.
    sides: Option<Sides>,
    started: Instant,
    /// Rounds that have failed in a row.
    failures: u32,
}

impl Auditor {
    pub fn new(pipeline: Pipeline, state: Box<dyn StateBackend>, schedule: Schedule, board: Arc<Board>) -> Self {
        board.post(schedule.tables(), 0);
        Self { pipeline, state, schedule, board, sides: None, started: Instant::now(), failures: 0 }
    }

    /// Returns when the session is over.
    pub fn run(mut self) {
        while self.turn().is_ok() {}
    }

    fn turn(&mut self) -> Result<()> {
        let view = self.board.await_caught_up(Instant::now(), MAX_LAG)?;
        if self.schedule.follow(view.state.tables()) {
            self.post(0);
        }
        let candidates = view.state.tables().iter().filter_map(|table| self.steady_schema(table, &view));
        let Some(schema) = self.schedule.next(candidates, self.started.elapsed(), now_ms()) else {
            self.sides = None;
            return self.board.rest(IDLE_WAIT);
        };
        let Err(error) = self.round(schema, &view) else { return Ok(()) };
        self.sides = None;
        // DDL that the sync has yet to read explains most errors.
        if self.is_steady_now(schema)? {
            log::warn!("the audit cannot compare {}: {}", schema.name, error.cause);
            self.failures += 1;
            if error.fault != Fault::Retry || self.failures >= MAX_FAILURES {
                self.schedule.table(&schema.name).differs = true;
                self.advance(schema, None);
            }
            self.board.rest(FAILURE_WAIT)?;
        }
        Ok(())
    }

    /// The table's schema, if the target should have all of its rows under that.
    fn steady_schema<'a>(&self, table: &'a SavedTable, view: &View) -> Option<&'a Schema> {
        let set_aside = &view.state.set_aside;
        let is_steady = table.readable
            && self.pipeline.source_options.filter.sends(&table.name)
            && table.sending_copy().is_none()
            && table.request.is_none()
            && (set_aside.is_empty() || !set_aside.contains(&self.pipeline.transforms.part_of(&table.name)));
        table.schema.as_deref().filter(|schema| is_steady && table.announced == Some(schema.age()))
    }

    /// Waits until the target has caught up with the present, and says whether the table still has this schema then.
    fn is_steady_now(&self, schema: &Schema) -> Result<bool> {
        let view = self.board.await_caught_up(Instant::now(), Duration::ZERO)?;
        let table = view.state.tables().iter().find(|table| table.name == schema.name);
        Ok(table.and_then(|table| self.steady_schema(table, &view)).is_some_and(|now| now.age() == schema.age()))
    }

    fn post(&self, mended: u64) {
        self.board.post(self.schedule.tables(), mended);
    }

    fn advance(&mut self, schema: &Schema, cursor: Option<AuditCursor>) {
        self.schedule.advance(&schema.name, cursor, now_ms());
        self.failures = 0;
        self.post(0);
    }

    /// Rests for as long as `--copy-rate` allows for these rows.
    fn keep_rate(&self, rows: usize) -> Result<()> {
        let rate = self.pipeline.source_options.snapshot_rate;
        rate.map_or(Ok(()), |rate| self.board.rest(Duration::from_secs(rows as u64) / rate))
    }

    /// Does one piece of reading once the sync is not behind, and then rests.
    fn read<T>(&mut self, work: impl FnOnce(&mut Sides) -> Result<T>) -> Result<T> {
        let view = self.board.await_caught_up(Instant::now(), MAX_LAG)?;
        let started = Instant::now();
        let Pipeline { source, target, target_options, .. } = &self.pipeline;
        let sides = match &mut self.sides {
            Some(sides) => sides,
            closed => {
                let ends = source.database().zip(target.inspector(target_options)?);
                let (database, inspector) = ends.ok_or_else(|| Error::stop("there are no two sides to compare"))?;
                closed.insert(Sides::new(database.reader(&view.state)?, inspector))
            }
        };
        let value = work(sides)?;
        self.board.rest(self.schedule.rest_after(started.elapsed())).map(|()| value)
    }

    fn table(&mut self, schema: &Schema, view: &View) -> Result<Table> {
        let transforms = self.pipeline.transforms.clone();
        let schemas = view.state.tables().iter().filter_map(|table| table.schema.as_deref());
        let all =
            schemas.filter(|_| !transforms.rules().embed.is_empty()).map(|schema| (&schema.name, schema)).collect();
        self.read(|sides| {
            let table = Table::new(&transforms, schema, &all, sides.querier())?;
            sides.target.schema(&table.transform.schema.name)?.iter().for_each(|held| table.set_stored(held));
            Ok(table)
        })
    }

    fn round(&mut self, schema: &Schema, view: &View) -> Result<()> {
        let started = Instant::now();
        let table = self.table(schema, view)?;
        if schema.key.is_empty() {
            return self.round_without_key(&table);
        }
        let mut cursor = self.schedule.table(&schema.name).cursor.clone().or(Some(AuditCursor::SourceRows(None)));
        let mut seen = Sightings::default();
        let is_over =
            |seen: &Sightings| seen.keys.len() + seen.strays.len() >= MAX_SUSPECTS || started.elapsed() > ROUND_TIME;
        while let Some(place) = cursor.take() {
            cursor = self.scan(&table, place, &mut seen)?;
            if is_over(&seen) {
                break;
            }
        }
        seen.keys.sort();
        seen.keys.dedup();
        let Some(mut differences) = self.decide(&table, seen.keys)? else { return Ok(()) };
        differences.extend(seen.strays.into_iter().map(Difference::Stray));
        let goes_on = differences.is_empty() || self.mend(&table, differences)?;
        self.advance(schema, cursor.filter(|_| goes_on));
        Ok(())
    }

    /// Such a table can only be compared as a whole.
    fn round_without_key(&mut self, table: &Table) -> Result<()> {
        let board = self.board.clone();
        let catch_up = || board.await_caught_up(Instant::now(), Duration::ZERO).map(|_| true);
        let (rows, difference) = self.read(|sides| compare_keyless(sides, table, catch_up))?;
        if let Some(difference) = difference {
            if !self.is_steady_now(&table.source)? {
                return Ok(());
            }
            self.mend(table, vec![difference])?;
        }
        self.advance(&table.source, None);
        self.keep_rate(rows as usize)
    }

    /// Looks at the chunk that begins at this place, and gives the next.
    fn scan(&mut self, table: &Table, place: AuditCursor, seen: &mut Sightings) -> Result<Option<AuditCursor>> {
        match place {
            AuditCursor::SourceRows(after) => {
                let compared =
                    self.read(|sides| sides.compare_first(table, KeyRange { after, through: None }, CHUNK_ROWS))?;
                seen.keys.extend(compared.suspects);
                self.keep_rate(compared.rows)?;
                Ok(Some(
                    compared.last.map_or(AuditCursor::TargetKeys(None), |last| AuditCursor::SourceRows(Some(last))),
                ))
            }
            AuditCursor::TargetKeys(after) => {
                let page = self.read(|sides| sides.target_keys(table, after.as_ref()))?;
                seen.keys.extend(self.read(|sides| sides.unknown(table, &page.keys))?);
                self.keep_rate(page.keys.len())?;
                seen.strays.extend(page.strays);
                Ok(page.next.map(|next| AuditCursor::TargetKeys(Some(next))))
            }
        }
    }

    /// How these rows differ for certain. `None` if the table has changed meanwhile, so that the round counts for nothing.
    fn decide(&mut self, table: &Table, keys: Vec<Key>) -> Result<Option<Vec<Difference>>> {
        let mut suspects = Suspects::new(keys);
        let mut differences = Vec::new();
        for look in 0..LEAST_LOOKS {
            if suspects.count() == 0 {
                break;
            }
            if look == 1 && !self.is_steady_now(&table.source)? {
                return Ok(None);
            }
            self.board.rest(LOOK_INTERVAL)?;
            differences = self.read(|sides| suspects.look(sides, table, true))?;
        }
        Ok(Some(differences))
    }

    /// Has the sync send these rows again, and looks whether that has helped. False if it copies the whole table.
    fn mend(&mut self, table: &Table, differences: Vec<Difference>) -> Result<bool> {
        let name = &table.source.name;
        let count = differences.len();
        let verb = if count == 1 { "differs" } else { "differ" };
        let some = join(differences.iter().take(NAMED), "; ");
        log::warn!(target: QUOTES_ROWS, "the audit has found that {} of {name} {verb}, and mends that: {some}", counted(count, "row"));
        let keys: Option<Vec<_>> = differences.into_iter().map(Difference::into_key).collect();
        let Some(keys) = keys.filter(|keys| keys.len() < MAX_SUSPECTS) else {
            self.state.post(&Request { resync: vec![name.clone()], ..Request::default() })?;
            self.schedule.table(name).differs = true;
            self.post(count as u64);
            return self.await_requests().map(|()| false);
        };
        self.state.post(&Request { keys: vec![(name.clone(), keys.clone())], ..Request::default() })?;
        self.await_requests()?;
        let left = self.decide(table, keys)?.unwrap_or_default();
        if !left.is_empty() {
            self.schedule.table(name).differs = true;
            let cause = format!(
                "the audit cannot mend {} of {name}: {}",
                counted(left.len(), "row"),
                join(left.iter().take(NAMED), "; ")
            );
            let error = Error::stop(cause)
                .fix("stop whatever else writes there. If it has raised a row's version, drop the table in the target");
            log::error!(target: QUOTES_ROWS, "{error}");
        }
        self.post((count - left.len()) as u64);
        Ok(true)
    }

    /// Waits until the sync has taken all requests, and has written what they ask for.
    fn await_requests(&mut self) -> Result<()> {
        while !self.state.requests()?.is_empty() {
            self.board.rest(LOOK_INTERVAL)?;
        }
        self.board.await_caught_up(Instant::now(), Duration::ZERO).map(drop)
    }
}
