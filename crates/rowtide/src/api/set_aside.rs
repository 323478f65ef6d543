//! The tables that are not being synced for now, while the others go on.
//!
//! A writer sets a table aside when the target refuses it, and from then on all writers drop that generation's changes.
//! The capture gives the table a new generation now and then, with a snapshot. Once the sweep of that is written, the
//! table is back. Tables go by their names in the target here, and each shard of a merged one by a name of its own.

use super::QUOTES_ROWS;
use super::status::SetAsideTable;
use crate::util::{lock, now_ms};
use rowtide_core::{Batch, Error, Op, TableName, Version};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The wait before another try grows with the time that the table has been aside, between these bounds.
const LEAST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(900);
/// And it is this many times as long as the last try, so that tries take at most a tenth of the time.
const REST_FACTOR: u32 = 9;

struct Entry {
    /// No change of this generation or an older one is written.
    generation: Version,
    /// The newest schema that the target has refused. A later revision may fit.
    refused: Option<(Version, u32)>,
    /// `None` until the first try of this run has failed.
    error: Option<Error>,
    since: Instant,
    last_try: Option<Instant>,
    next_try: Instant,
}

impl Entry {
    fn new(generation: Version, wait: Duration) -> Self {
        let now = Instant::now();
        Self { generation, refused: None, error: None, since: now, last_try: None, next_try: now + wait }
    }
}

/// What the capture must do for a table that is set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// Read none of it.
    Suspend,
    /// Begin a new generation, with a snapshot.
    Retry,
}

/// Shared by the capture, the writers and the checkpointer, for all sessions of a run.
#[derive(Default)]
pub struct SetAside {
    tables: Mutex<BTreeMap<TableName, Entry>>,
    /// Until when each table that has come back gets no further try, should it be refused again.
    rests: Mutex<BTreeMap<TableName, Instant>>,
}

impl SetAside {
    /// Begins with the tables that an earlier run has left aside, each with its generation. They are tried at once.
    pub fn new(tables: impl Iterator<Item = (TableName, Version)>) -> Self {
        let tables = tables.map(|(table, generation)| (table, Entry::new(generation, Duration::ZERO)));
        Self { tables: Mutex::new(tables.collect()), ..Self::default() }
    }

    /// Whether every table is being synced.
    pub fn is_empty(&self) -> bool {
        lock(&self.tables).is_empty()
    }

    /// The tables, for the state and the status.
    pub fn tables(&self) -> Vec<SetAsideTable> {
        let shown = |(name, entry): (&TableName, &Entry)| SetAsideTable {
            name: name.clone(),
            since_ms: now_ms().saturating_sub(entry.since.elapsed().as_millis() as u64),
            error: entry.error.as_ref().map(Error::to_string),
        };
        lock(&self.tables).iter().map(shown).collect()
    }

    /// One error that names them all, with the reasons. `None` if there are none.
    pub fn error(&self) -> Option<Error> {
        let error = |(name, entry): (&TableName, &Entry)| {
            let reason = entry.error.clone().unwrap_or(Error::stop("its new copy has not ended"));
            reason.context(format!("{name} is set aside")).into_fault(rowtide_core::Fault::Stop)
        };
        Error::of_all(lock(&self.tables).iter().map(error).collect())
    }

    /// Sets aside the table that the target has refused in these batches. False if they hold no change to it.
    pub fn refuse(&self, table: &TableName, batches: &[Batch], error: &Error) -> bool {
        let schemas = batches.iter().flat_map(|batch| &batch.schemas).filter(|schema| schema.part_name() == *table);
        let Some(age @ (generation, _)) = schemas.map(|schema| schema.age()).max() else { return false };
        let has_read_rows = |batch: &Batch| {
            let is_meant = Vec::from_iter(batch.schemas.iter().map(|schema| schema.part_name() == *table));
            batch.changes.iter().any(|change| change.op == Op::Read && is_meant[change.schema])
        };
        // A row of the log may be gone by now, and a snapshot would then pass.
        let first_wait = if batches.iter().any(has_read_rows) { LEAST_WAIT } else { Duration::ZERO };
        let rest = lock(&self.rests).remove(table).map(|until| until.saturating_duration_since(Instant::now()));
        let first_wait = first_wait.max(rest.unwrap_or_default());
        let mut tables = lock(&self.tables);
        let entry = tables.entry(table.clone()).or_insert(Entry::new(generation, first_wait));
        entry.generation = entry.generation.max(generation);
        entry.refused = entry.refused.max(Some(age));
        if let Some(last_try) = entry.last_try.take() {
            let wait = (entry.since.elapsed() / 4).clamp(LEAST_WAIT, LONGEST_WAIT);
            entry.next_try = Instant::now() + wait.max(last_try.elapsed() * REST_FACTOR);
        }
        if entry.error.replace(error.clone()).is_none_or(|earlier| earlier.cause != error.cause) {
            log::error!(target: QUOTES_ROWS, "{table} is set aside, and the other tables go on: {error}");
        }
        true
    }

    /// Lists a table that the capture itself cannot sync. It has logged that, and tries again by itself.
    pub fn add_unfit(&self, table: TableName, generation: Version, error: &Error) {
        let mut tables = lock(&self.tables);
        let entry = tables.entry(table).or_insert(Entry::new(generation, LONGEST_WAIT));
        entry.generation = entry.generation.max(generation);
        entry.error = Some(error.clone());
    }

    /// Takes the changes out that must not be written.
    pub fn filter(&self, batches: &mut [Batch]) {
        let tables = lock(&self.tables);
        if !tables.is_empty() {
            let is_wanted = |schema: &rowtide_core::Schema| {
                tables.get(&schema.part_name()).is_none_or(|entry| schema.generation > entry.generation)
            };
            batches.iter_mut().for_each(|batch| batch.retain_tables(is_wanted));
        }
    }

    /// Brings back each table whose new snapshot has ended with these batches, which are now written.
    pub fn note_written(&self, batches: &[Batch]) {
        for batch in batches.iter().filter(|batch| batch.barrier) {
            for sweep in batch.changes.iter().filter(|change| change.op == Op::Sweep) {
                let schema = &batch.schemas[sweep.schema];
                let name = schema.part_name();
                let mut tables = lock(&self.tables);
                if tables.get(&name).is_some_and(|entry| schema.generation > entry.generation) {
                    let took = tables.remove(&name).and_then(|entry| entry.last_try).map(|began| began.elapsed());
                    lock(&self.rests).insert(name.clone(), Instant::now() + took.unwrap_or_default() * REST_FACTOR);
                    log::info!("{name} is back, and no longer set aside");
                }
            }
        }
    }

    /// What the capture must do now. `age_of` gives each table's present generation and revision, and `None` for one
    /// that the capture no longer has.
    pub fn review(&self, age_of: impl Fn(&TableName) -> Option<(Version, u32)>) -> Vec<(TableName, Due)> {
        let now = Instant::now();
        let mut tables = lock(&self.tables);
        for (table, _) in tables.extract_if(.., |table, _| age_of(table).is_none()) {
            log::warn!("{table} has left the sync while it was set aside, so any rows of it in the target are stale");
        }
        let mut due = Vec::new();
        for (table, entry) in tables.iter_mut() {
            let age = age_of(table).unwrap_or_default();
            if age.0 > entry.generation {
                entry.last_try.get_or_insert(now);
            } else if now >= entry.next_try || entry.refused.is_some_and(|refused| age > refused) {
                entry.refused = None;
                entry.last_try = Some(now);
                entry.next_try = now + LONGEST_WAIT;
                due.push((table.clone(), Due::Retry));
            } else {
                due.push((table.clone(), Due::Suspend));
            }
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rowtide_core::{Origin, Schema};
    use std::sync::Arc;

    fn name(table: &str) -> TableName {
        TableName::new("shop", table)
    }

    fn batch(changes: &[(&str, u64, Op)]) -> [Batch; 1] {
        let mut batch = Batch { origins: vec![Origin::default()], ..Batch::default() };
        for (table, generation, op) in changes {
            let schema = Schema { name: name(table), generation: Version(*generation), ..Schema::default() };
            batch.push(&Arc::new(schema), Version(99), *op, None, None);
        }
        [batch]
    }

    #[test]
    fn only_the_refused_generation_is_dropped_and_a_later_sweep_brings_the_table_back() {
        let set_aside = SetAside::default();
        assert!(!set_aside.refuse(&name("c"), &batch(&[("a", 5, Op::Insert)]), &Error::stop("no")));
        assert!(set_aside.refuse(&name("a"), &batch(&[("a", 5, Op::Insert)]), &Error::stop("no")));
        let mut mixed = batch(&[("a", 5, Op::Insert), ("b", 1, Op::Sweep), ("a", 5, Op::Sweep), ("a", 6, Op::Read)]);
        set_aside.filter(&mut mixed);
        let [left] = &mixed;
        let generations: Vec<_> = left.changes.iter().map(|change| left.schemas[change.schema].generation.0).collect();
        assert_eq!((generations, left.schemas.len()), (vec![1, 6], 2));
        set_aside.note_written(&mixed);
        assert!(set_aside.error().unwrap().cause.starts_with("shop.a is set aside: no"));
        set_aside.note_written(&batch(&[("a", 6, Op::Sweep)]));
        assert!(set_aside.is_empty());
    }

    #[test]
    fn a_row_of_the_log_is_tried_again_at_once_and_then_after_a_wait() {
        let set_aside = SetAside::default();
        let due_at = |generation, revision| {
            Vec::from_iter(set_aside.review(|_| Some((Version(generation), revision))).into_iter().map(|(_, due)| due))
        };
        set_aside.refuse(&name("a"), &batch(&[("a", 5, Op::Insert)]), &Error::stop("no"));
        assert_eq!(due_at(5, 0), [Due::Retry]);
        assert_eq!(due_at(6, 0), []);
        set_aside.refuse(&name("a"), &batch(&[("a", 6, Op::Read)]), &Error::stop("no"));
        assert_eq!(due_at(6, 0), [Due::Suspend]);
        assert_eq!(due_at(6, 1), [Due::Retry], "its columns have changed");
        assert!(set_aside.review(|_| None).is_empty() && set_aside.is_empty());
    }
}
