//! `rowtide verify`: compares source and target while both are written.
//!
//! A scan of each side looks its rows up in the other. What differs is only a suspect, until the judge has seen the
//! target catch up and the source stand still.

mod judge;
mod lag;
mod scan;
mod sides;

use crate::commands::{self, Delivery};
use crate::console::{self, printable};
use crate::settings::{Endpoint, Filter, Settings};
use crate::shape::Plan;
use crate::state::{self, Request};
use crate::{sources, stores};
use indicatif::HumanCount;
use judge::{Difference, Judge};
use rowtide_core::{Error, Key, Result, Schema};
use rowtide_mysql::Server;
use sides::{Sides, Table};
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// With more wrong rows than this in all, their tables are copied whole.
const MAX_KEYS: usize = 40_000;
const MAX_LISTED: u64 = 1000;

/// What was found, by each table's place in the list.
#[derive(Default)]
struct Verdict {
    count: u64,
    keys: BTreeMap<usize, Vec<Key>>,
    /// Those that only a copy can mend.
    whole: BTreeSet<usize>,
}

impl Verdict {
    fn add(&mut self, table: &Table, place: usize, difference: Difference) -> Result<()> {
        self.count += 1;
        let line = format!("{}: {difference}", table.source.name);
        match difference {
            Difference::Row { key, .. } if self.count <= MAX_KEYS as u64 => {
                self.keys.entry(place).or_default().push(key)
            }
            _ => drop(self.whole.insert(place)),
        }
        if self.count <= MAX_LISTED { console::output(&(printable(&line) + "\n")) } else { Ok(()) }
    }
}

struct Comparison<'a> {
    settings: &'a Settings,
    server: Server,
    store: &'a dyn stores::Destination,
    tables: Vec<Table>,
}

impl Comparison<'_> {
    fn sides(&self) -> Result<Sides> {
        Ok(Sides::new(
            &self.server,
            self.store.inspector(self.settings)?,
            matches!(self.settings.to, Endpoint::Search(_)),
        ))
    }

    /// Scans the tables that `wanted` has whole, and looks at the keys that it has of others.
    fn run(&mut self, wanted: Verdict) -> Result<(Verdict, u64)> {
        let workers = (0..self.settings.readers + 2).map(|_| self.sides()).collect::<Result<Vec<_>>>()?;
        let mut judge = Judge::new(self.sides()?, &mut self.server, &self.tables, self.settings)?;
        let comparable = judge.comparable(wanted.whole)?;
        let rows = std::thread::scope(|threads| {
            let (suspects, scanned) = scan::start(threads, workers, &self.tables, &comparable, self.settings.copy_rate);
            judge.hear(wanted.keys, suspects).map(|()| scanned())
        })?;
        Ok((judge.verdict, rows))
    }
}

pub fn run(mut settings: Settings, repairs: bool) -> Result<ExitCode> {
    let started = Instant::now();
    let capture = if repairs { Some(commands::capture_state(&mut settings, "verify --repair")?) } else { None };
    let saved = settings.state.as_ref().map_or(Ok(None), |place| state::home(place).peek())?.unwrap_or_default();
    let Endpoint::MySql(url) = settings.from.clone() else { return Err(wrong_ends()) };
    if settings.filter.selection().is_empty() {
        settings.filter = Filter::new(saved.selection.clone(), url.database.clone());
    }
    let store = stores::of(&settings.to).ok_or_else(wrong_ends)?;
    let (server, schemas) = sources::mysql::describe(&url, &settings, &saved)?;
    let table = |source: Schema| Ok(Table { plan: Plan::new(&settings.shape, &source)?, source });
    let tables = schemas.into_iter().map(table).collect::<Result<Vec<_>>>()?;
    let all = Verdict { whole: (0..tables.len()).collect(), ..Verdict::default() };
    let mut comparison = Comparison { settings: &settings, server, store, tables };

    let (verdict, rows) = comparison.run(all)?;
    let found = match verdict.count {
        0 => "no difference".to_owned(),
        1 => "1 difference".to_owned(),
        count if count > MAX_LISTED => format!("{} differences, of which {MAX_LISTED} are listed", HumanCount(count)),
        count => format!("{count} differences"),
    };
    log::info!("compared {} rows in {:.1} s: {found}", HumanCount(rows), started.elapsed().as_secs_f64());
    let Some((place, saved)) = capture.filter(|_| verdict.count > 0) else {
        return Ok(if verdict.count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };

    let name = |table: &usize| comparison.tables[*table].source.name.clone();
    let keys = verdict.keys.iter().filter(|(table, _)| !verdict.whole.contains(table));
    let request = Request {
        resync: verdict.whole.iter().map(name).collect(),
        keys: keys.map(|(table, keys)| (name(table), keys.clone())).collect(),
    };
    if commands::deliver(&request, &place, &saved, settings.clone())? == Delivery::Later {
        log::warn!("the sync to {} is not running, and will mend these when it next does", saved.destination);
        return Ok(ExitCode::FAILURE);
    }
    let mut home = state::home(&place);
    while home.is_held()? && !home.requests()?.is_empty() {
        std::thread::sleep(Duration::from_millis(100));
    }
    match comparison.run(verdict)?.0.count {
        0 => log::info!("all are mended"),
        left => {
            return Err(Error::stop(format!("{} still differ after the repair", HumanCount(left))).fix(
                "check that the consumers run, and that nothing else writes these rows or has raised their version",
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn wrong_ends() -> Error {
    Error::setup("verify compares MySQL with a store")
        .fix("give MySQL as --from, and the last target as --to, also when a queue or a file lies between them")
}
