//! Polls the catalog, since no DDL is logged, and keeps our publication in step with the selected tables.

use super::deputy::Deputy;
use crate::api::SourceOptions;
use rowtide_core::{Error, Fault, Result, TableName};
use rowtide_postgres::catalog::{self, Catalog, Context, Details, Table};
use rowtide_postgres::{Lsn, Publication, Server, Snapshot, code};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// With very many tables, polling takes no more than this part of the time.
const REST_FACTOR: u32 = 20;
/// The log is not read while a locked table is waited for, so that is tried no more often.
const PUBLISHING_INTERVAL: Duration = Duration::from_secs(5);

/// What one read of the catalog has found changed. It holds once the log has got to `at`.
pub(super) struct Finding {
    pub at: Lsn,
    /// By the table's id. `None` if it is gone, or is no longer selected.
    pub tables: BTreeMap<u32, Option<Arc<Table>>>,
    /// The old and the new name of each table that has another, selected or not.
    pub renames: Vec<(TableName, TableName)>,
    /// As [`catalog::open_writers`], if a table has been published.
    pub writers: Vec<(u32, u32)>,
}

pub(super) struct Watcher {
    pub server: Server,
    pub publication: Publication,
    /// The findings that the log has yet to get to, the oldest first.
    pub pending: VecDeque<Finding>,
    /// The selected tables, as the catalog last showed them.
    pub tables: BTreeMap<u32, Arc<Table>>,
    pub names: BTreeMap<u32, TableName>,
    pub details: HashMap<u32, Details>,
    /// Every transaction that this sees is accounted for, and lies before `at`.
    pub snapshot: Snapshot,
    pub at: Lsn,
    /// That of the last read. `None` before the first.
    digest: Option<String>,
    /// When to read again whatever the digest, because the publication is not as it should be.
    pub next_publishing: Option<Instant>,
    pub next_poll: Instant,
    /// `None` if the publication is not ours to change.
    deputy: Option<Deputy>,
}

pub(super) fn read_catalog(server: &mut Server, publication: &Publication, options: &SourceOptions) -> Result<Catalog> {
    let selects = &|table: &TableName| options.filter.selects(table);
    let read =
        catalog::read(server, &Context { publication, selects, named_key: &|table| options.keys.of(table).to_vec() });
    // A function has looked for a type that was dropped during the read.
    read.map_err(|error| if error.code == Some(code::of("XX000")) { error.into_fault(Fault::Retry) } else { error })
}

/// How long to wait after a look at the catalog that began then.
pub(super) fn rest_after(started: Instant) -> Duration {
    (started.elapsed() * REST_FACTOR).clamp(POLL_INTERVAL, POLL_INTERVAL * REST_FACTOR)
}

/// The tables that our publication lacks, and those that it should not have.
fn misplaced(catalog: &Catalog) -> [Vec<&Table>; 2] {
    let wrong = catalog.tables.values().filter(|table| table.problem.is_none() != table.membership.is_some());
    let (lacking, mut surplus): (Vec<_>, Vec<_>) = wrong.partition(|table| table.membership.is_none());
    surplus.extend(&catalog.unselected);
    [lacking, surplus]
}

impl Watcher {
    /// Its first finding has every table, and tells what has become of those that are `known`.
    pub fn new<'a>(server: Server, publication: Publication, known: impl Iterator<Item = &'a Arc<Table>>) -> Self {
        let tables = BTreeMap::from_iter(known.map(|table| (table.oid, table.clone())));
        Self {
            deputy: publication.is_own.then(|| Deputy::start(&server, &publication)),
            server,
            publication,
            pending: VecDeque::new(),
            names: tables.values().map(|table| (table.oid, table.name.clone())).collect(),
            tables,
            details: HashMap::new(),
            snapshot: Snapshot::default(),
            at: Lsn(0),
            digest: None,
            next_publishing: None,
            next_poll: Instant::now(),
        }
    }

    /// Whether it is the id of a selected table, or of one of their partitions.
    pub fn is_selected(&self, oid: u32) -> bool {
        self.tables.contains_key(&oid) || self.tables.values().any(|table| table.partition(oid).is_some())
    }

    /// Whether a finding about the table is pending.
    pub fn has_news_of(&self, oid: u32) -> bool {
        self.pending.iter().any(|finding| finding.tables.contains_key(&oid))
    }

    /// The last description of the table that is pending.
    pub fn latest(&self, oid: u32) -> Option<(&Arc<Table>, Lsn)> {
        self.pending.iter().rev().find_map(|finding| Some((finding.tables.get(&oid)?.as_ref()?, finding.at)))
    }

    /// Takes in all DDL that is visible now.
    pub fn poll(&mut self, options: &SourceOptions) -> Result<()> {
        let started = Instant::now();
        let (snapshot, at) = self.server.log_end()?;
        let is_owed = self.next_publishing.is_some_and(|due| due <= started);
        if *snapshot != self.snapshot || is_owed {
            let snapshot = snapshot.clone();
            let digest = catalog::digest(&mut self.server)?;
            match self.digest.as_ref() == Some(&digest) && !is_owed {
                true => {
                    self.snapshot = snapshot;
                    self.at = at;
                }
                false => self.read(digest, options)?,
            }
        }
        let rest = rest_after(started);
        self.next_poll = Instant::now() + rest;
        self.deputy.iter().for_each(|deputy| deputy.relieve(rest));
        Ok(())
    }

    fn read(&mut self, mut digest: String, options: &SourceOptions) -> Result<()> {
        let found = self.publication.find_again(&mut self.server)?;
        if found.oid != self.publication.oid {
            return Err(Error::retry(format!("the publication {} has been dropped", found.name)));
        }
        found.check(&mut self.server)?;
        let mut catalog = read_catalog(&mut self.server, &self.publication, options)?;
        let mut refusal = None;
        if self.publication.is_own {
            let [added, dropped] = misplaced(&catalog);
            // Dropping comes first: the server refuses the updates of a published table that has lost its key.
            refusal = self.publication.alter(&mut self.server, "DROP", &dropped)?;
            refusal = self.publication.alter(&mut self.server, "ADD", &added)?.or(refusal);
            if !added.is_empty() || !dropped.is_empty() {
                digest = catalog::digest(&mut self.server)?;
                catalog = read_catalog(&mut self.server, &self.publication, options)?;
            }
        }
        let is_done = !self.publication.is_own || misplaced(&catalog).iter().all(Vec::is_empty);
        let pause = if refusal.is_some() { PUBLISHING_INTERVAL } else { Duration::ZERO };
        self.next_publishing = (!is_done).then(|| Instant::now() + pause);
        // One that has appeared just now is left for the next read.
        let is_unpublished = |table: &Table| table.membership.is_none() && table.problem.is_none();
        catalog
            .tables
            .retain(|oid, table| !is_unpublished(table) || refusal.is_some() || self.tables.contains_key(oid));
        for table in catalog.tables.values_mut().filter(|table| is_unpublished(table)) {
            let why = refusal.as_ref().map_or("it has just changed", |error| &error.cause);
            table.problem = Some((
                format!("{} cannot be published for now: {why}", table.name),
                "let the DDL or the VACUUM on it end".into(),
            ));
        }
        self.take(catalog).map(|()| self.digest = Some(digest))
    }

    fn take(&mut self, Catalog { snapshot, names, tables, details, .. }: Catalog) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.tables);
        let mut changed = BTreeMap::new();
        let mut has_published = false;
        for (oid, mut table) in tables {
            let old = earlier.remove(&oid);
            self.judge_partitions(old.as_deref(), &mut table)?;
            has_published |= old.as_ref().is_none_or(|old| old.membership != table.membership);
            let same = old.filter(|old| **old == table);
            let table = same.clone().unwrap_or_else(|| Arc::new(table));
            if same.is_none() || self.digest.is_none() {
                changed.insert(oid, Some(table.clone()));
            }
            self.tables.insert(oid, table);
        }
        changed.extend(earlier.into_keys().map(|oid| (oid, None)));
        let renamed =
            |(oid, old): (&u32, &TableName)| Some((old.clone(), names.get(oid).filter(|new| *new != old)?.clone()));
        let renames = Vec::from_iter(self.names.iter().filter_map(renamed));
        let writers = if has_published { catalog::open_writers(&mut self.server)? } else { Vec::new() };
        self.at = self.server.log_end()?.1;
        if !changed.is_empty() || !renames.is_empty() {
            self.pending.push_back(Finding { at: self.at, tables: changed, renames, writers });
        }
        self.snapshot = snapshot;
        self.names = names;
        self.details = details;
        Ok(())
    }

    /// A partition that was attached while it was empty costs no copy.
    fn judge_partitions(&mut self, old: Option<&Table>, table: &mut Table) -> Result<()> {
        let Some(old) = old else { return Ok(()) };
        for partition in table.partitions.iter_mut().flatten().filter(|partition| !partition.is_fresh) {
            partition.is_fresh = match old.partition(partition.oid) {
                Some(was) => was.is_fresh && (was.file, was.xmin) == (partition.file, partition.xmin),
                None => catalog::is_unused(&mut self.server, partition)?,
            };
        }
        Ok(())
    }
}
