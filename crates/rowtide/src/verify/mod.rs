//! `rowtide verify`: compares source and target while both are written.
//!
//! A scan of each side looks its rows up in the other. What differs is only a suspect, until the judge has seen the
//! target catch up and the source stand still.

mod judge;
mod lag;
mod scan;
mod sides;

use crate::commands::{self, Taken};
use crate::console::{self, printable};
use crate::settings::{Endpoint, Settings};
use crate::shape::TableTransform;
use crate::state::{self, Request};
use crate::{sources, stores};
use indicatif::HumanCount;
use judge::{Difference, Judge};
use rowtide_core::{Error, Fault, Key, Result, Schema};
use rowtide_mysql::Server;
use scan::Scan;
use sides::{Sides, Table};
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// With more wrong rows than this in all, their tables are copied whole.
const MAX_KEYS: usize = 40_000;
const MAX_LISTED: u64 = 1000;

/// What was found, by each table's place in the list.
#[derive(Default)]
struct Tally {
    count: u64,
    keys: BTreeMap<usize, Vec<Key>>,
    /// Those that only a copy can mend.
    whole: BTreeSet<usize>,
}

impl Tally {
    fn add(&mut self, table: &Table, place: usize, difference: Difference) -> Result<()> {
        self.count += 1;
        let line = format!("{}: {difference}", table.source.name);
        match difference {
            Difference::Missing(key) | Difference::Extra(key) | Difference::Different(key, _)
                if self.count <= MAX_KEYS as u64 =>
            {
                self.keys.entry(place).or_default().push(key)
            }
            _ => drop(self.whole.insert(place)),
        }
        // The exit status must tell of it, even if nobody reads on.
        let shown = if self.count <= MAX_LISTED { console::output(&(printable(&line) + "\n")) } else { Ok(()) };
        shown.or_else(|error| if error.fault == Fault::Closed { Ok(()) } else { Err(error) })
    }
}

struct Comparison<'a> {
    settings: &'a Settings,
    server: Server,
    store: &'a dyn stores::StoreTarget,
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
    fn run(&mut self, wanted: Tally) -> Result<(Tally, u64)> {
        let (cutter, lister) = (self.sides()?, self.sides()?);
        let comparers = (0..self.settings.readers).map(|_| self.sides()).collect::<Result<Vec<_>>>()?;
        let mut judge = Judge::new(self.sides()?, &mut self.server, &self.tables, self.settings)?;
        let comparable = judge.comparable(wanted.whole)?;
        let scan = Scan::new(&self.tables, &comparable, self.settings.copy_rate);
        std::thread::scope(|threads| {
            let heard = judge.hear(wanted.keys, scan.start(threads, cutter, lister, comparers));
            heard.inspect_err(|_| scan.call_off())
        })?;
        Ok((judge.tally, scan.rows()))
    }
}

pub fn run(mut settings: Settings, repairs: bool) -> Result<ExitCode> {
    let started = Instant::now();
    let capture = if repairs { Some(commands::capture_state(&mut settings, "verify --repair")?) } else { None };
    let saved = state::peek(&settings)?.unwrap_or_default();
    let Endpoint::MySql(url) = settings.from.clone() else { return Err(wrong_ends()) };
    settings.inherit_selection(&saved.selection);
    let store = stores::of(&settings.to).ok_or_else(wrong_ends)?;
    if let Endpoint::Sqlite(path) = &settings.to
        && !path.exists()
    {
        return Err(Error::setup(format!(
            "there is no file {}",
            std::path::absolute(path).unwrap_or_default().display()
        ))
        .fix("run this where the sync runs, or give the whole path"));
    }
    if saved.destination == settings.to.identity() && saved.shaping != *settings.shape.rules() {
        return Err(Error::setup("the sync shapes its tables otherwise than these flags say")
            .fix("give the same --rename-table, --rename-column, --exclude-columns, --mask-columns and key"));
    }
    let (server, schemas) = sources::mysql::describe(&url, &settings, &saved)?;
    let table = |source: Schema| Ok(Table { plan: TableTransform::new(&settings.shape, &source)?, source });
    let tables = schemas.into_iter().map(table).collect::<Result<Vec<_>>>()?;
    let all = Tally { whole: (0..tables.len()).collect(), ..Tally::default() };
    let mut comparison = Comparison { settings: &settings, server, store, tables };

    let (tally, rows) = comparison.run(all)?;
    let found = match tally.count {
        0 => "no difference".to_owned(),
        1 => "1 difference".to_owned(),
        count if count > MAX_LISTED => format!("{} differences, of which {MAX_LISTED} are listed", HumanCount(count)),
        count => format!("{count} differences"),
    };
    log::info!("compared {} rows in {:.1} s: {found}", HumanCount(rows), started.elapsed().as_secs_f64());
    let Some((place, saved)) = capture.filter(|_| tally.count > 0) else {
        return Ok(if tally.count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };

    let name = |table: &usize| comparison.tables[*table].source.name.clone();
    let keys = tally.keys.iter().filter(|(table, _)| !tally.whole.contains(table));
    let request = Request {
        resync: tally.whole.iter().map(name).collect(),
        keys: keys.map(|(table, keys)| (name(table), keys.clone())).collect(),
    };
    match commands::deliver(&request, &place, &saved, settings.clone())? {
        Taken::Later => return Ok(ExitCode::FAILURE),
        Taken::Running => log::info!("waiting for the sync to mend them"),
        Taken::Done => {}
    }
    let mut home = state::home(&place);
    while home.is_held()? && !home.requests()?.is_empty() {
        std::thread::sleep(Duration::from_millis(100));
    }
    match comparison.run(tally)?.0.count {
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
