//! Compares a database with a store while both are written.
//!
//! A scan of each side looks its rows up in the other. The judge then decides which of the suspects differ.

mod judge;
mod lag;
mod scan;

use super::Pipeline;
use super::compare::{Difference, Sides, Table};
use crate::api::{DatabaseConnection, Location, Request, SavedState};
use judge::Judge;
use rowtide_core::{Error, Key, Result};
use scan::Scan;
use std::collections::{BTreeMap, BTreeSet};

/// With more wrong rows than this in all, their tables are copied whole.
const MAX_KEYS: usize = 40_000;
/// How many differences are listed. The rest are only counted.
pub const MAX_LISTED: u64 = 1000;

/// Takes the line that tells of one difference.
pub type Listener<'a> = &'a dyn Fn(&str) -> Result<()>;

/// What a comparison has found.
#[derive(Default)]
pub struct Differences {
    /// How many there are.
    pub count: u64,
    /// How many of the source's rows were scanned.
    pub rows: u64,
    /// The wrong rows, by their table's place in the list.
    keys: BTreeMap<usize, Vec<Key>>,
    /// The tables that only a snapshot can mend.
    whole: BTreeSet<usize>,
}

impl Differences {
    fn add(&mut self, place: usize, difference: Difference) {
        self.count += 1;
        match difference.into_key().filter(|_| self.count <= MAX_KEYS as u64) {
            Some(key) => self.keys.entry(place).or_default().push(key),
            None => drop(self.whole.insert(place)),
        }
    }
}

/// The two ends of a sync, and the tables to compare.
pub struct Comparison<'a> {
    pipeline: &'a Pipeline,
    source: Box<dyn DatabaseConnection>,
    tables: Vec<Table>,
    listener: Listener<'a>,
}

impl<'a> Comparison<'a> {
    /// Connects to the source. Fails unless that is a database, the target a store, and the transforms the sync's own.
    pub fn open(pipeline: &'a Pipeline, saved: &SavedState, listener: Listener<'a>) -> Result<Self> {
        let database = pipeline.source.database().filter(|_| pipeline.target.capabilities().is_store);
        let database = database.ok_or_else(wrong_ends)?;
        if let Location::File(path) = pipeline.target.location()
            && !path.exists()
        {
            let path = std::path::absolute(path).unwrap_or_default();
            return Err(Error::setup(format!("there is no file {}", path.display()))
                .fix("run this where the sync runs, or give the whole path"));
        }
        if saved.target == pipeline.target.identity() && saved.rules != *pipeline.transforms.rules() {
            return Err(Error::setup("the sync shapes its tables otherwise than these flags say")
                .fix("give the same flags for names, columns, masks, --where, --embed and --merge"));
        }
        // Its sync never catches up, so no difference could be told from lag.
        if let Some(table) = saved.set_aside.first() {
            return Err(Error::stop(format!("{table} is set aside, and so differs"))
                .fix("mend the cause that `rowtide status` shows, and let the sync bring it back")
                .fix("leave it out of the sync with --exclude"));
        }
        let (source, schemas) = database.describe(pipeline.source_setup(saved))?;
        let all = schemas.iter().map(|schema| (&schema.name, schema)).collect();
        let mut reader = source.reader();
        let sent = schemas.iter().filter(|schema| pipeline.source_options.filter.sends(&schema.name));
        let tables =
            sent.map(|schema| Table::new(&pipeline.transforms, schema, &all, &mut *reader)).collect::<Result<_>>()?;
        Ok(Self { pipeline, source, tables, listener })
    }

    /// Scans every table.
    pub fn compare_all(&mut self) -> Result<Differences> {
        self.compare_again(Differences { whole: (0..self.tables.len()).collect(), ..Differences::default() })
    }

    /// Looks only at the tables and rows that differed before.
    pub fn compare_again(&mut self, earlier: Differences) -> Result<Differences> {
        let options = &self.pipeline.source_options;
        let mut splitter = self.sides()?;
        let lister = self.sides()?;
        let comparers = (0..options.readers).map(|_| self.sides()).collect::<Result<Vec<_>>>()?;
        let state = self.pipeline.state.as_ref().map(|location| location.open());
        let mut judge = Judge::new(self.sides()?, &mut *self.source, &self.tables, state, self.listener)?;
        let is_keyless = |place: &usize| self.tables[*place].source.key.is_empty();
        let (keyless, comparable): (Vec<_>, Vec<_>) =
            judge.comparable(earlier.whole)?.into_iter().partition(is_keyless);
        let counted =
            keyless.into_iter().map(|place| judge.decide_keyless(&mut splitter, place)).sum::<Result<u64>>()?;
        let scan = Scan::new(&self.tables, &comparable, options.snapshot_rate);
        std::thread::scope(|threads| {
            let decided = judge.decide_all(earlier.keys, scan.start(threads, splitter, lister, comparers));
            decided.inspect_err(|_| scan.cancel())
        })?;
        Ok(Differences { rows: scan.rows() + counted, ..judge.found })
    }

    /// What the sync must send again to mend them.
    pub fn repair_request(&self, found: &Differences) -> Request {
        let name = |table: &usize| self.tables[*table].source.name.clone();
        let keys = found.keys.iter().filter(|(table, _)| !found.whole.contains(table));
        Request {
            resync: found.whole.iter().map(name).collect(),
            keys: keys.map(|(table, keys)| (name(table), keys.clone())).collect(),
        }
    }

    fn sides(&self) -> Result<Sides> {
        let target = self.pipeline.target.clone();
        let options = self.pipeline.target_options.clone();
        let connect = move || target.inspector(&options)?.ok_or_else(wrong_ends);
        let mut sides = Sides::new(self.source.reader(), connect()?);
        sides.reconnect = Some(Box::new(connect));
        Ok(sides)
    }
}

fn wrong_ends() -> Error {
    Error::setup("verify compares a database with a store")
        .fix("give the database as --from, and the last target as --to, also when a queue or a file lies between them")
}
