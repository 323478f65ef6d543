//! A store with no transactions, and writers that stop before each of its steps.

use corosensei::{Coroutine, Yielder};
use rowtide_core::guard::{ColumnSource, Feed, Folded, Guard, Meta, MetaKey, Migration, Store, Written};
use rowtide_core::{Batch, Cell, Key, Result, Row, RowWriter, Version};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Default)]
pub struct Memory {
    pub meta: Option<Meta>,
    /// `None` is a tombstone.
    pub rows: BTreeMap<Key, (Version, Option<Vec<u8>>)>,
}

struct Interleaved<'a> {
    memory: Rc<RefCell<Memory>>,
    yielder: &'a Yielder<(), ()>,
}

impl Interleaved<'_> {
    fn step<T>(&self, work: impl FnOnce(&mut Memory) -> T) -> Result<T> {
        self.yielder.suspend(());
        Ok(work(&mut self.memory.borrow_mut()))
    }
}

impl Store for Interleaved<'_> {
    const IS_FENCED: bool = false;

    fn meta(&mut self, _: &MetaKey) -> Result<Option<Meta>> {
        self.step(|memory| memory.meta.clone())
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        self.step(|memory| {
            let held = memory.meta.clone().unwrap_or(to.clone());
            let raised = held.raised_to(to);
            let migration = Migration::between(&held.schema, &raised.schema);
            for row in memory.rows.values_mut().filter_map(|(_, row)| row.as_mut()) {
                let old = std::mem::take(row);
                for (column, column_source) in &migration.columns {
                    row.push_cell(match column_source {
                        ColumnSource::Added => column.fill_cell(),
                        ColumnSource::Kept { from, .. } => Row(&old).cell(held.schema.position(&from.name).unwrap()),
                        ColumnSource::Replaced { .. } => Cell::Null,
                    });
                }
            }
            memory.meta.insert(raised.clone()).clone()
        })
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        for (table, entry) in tables.iter().flat_map(|table| table.entries.iter().map(move |entry| (table, entry))) {
            self.step(|memory| {
                let fits = memory.meta.as_ref().is_some_and(|meta| meta.schema.age() == table.meta.schema.age());
                if fits && memory.rows.get(&entry.key).is_none_or(|(held, _)| *held < entry.version) {
                    memory.rows.insert(entry.key.clone(), (entry.version, entry.row.as_deref().map(<[u8]>::to_vec)));
                }
            })?;
        }
        Ok(Written::Done { stale: 0 })
    }

    fn remove_below(&mut self, _: &MetaKey, floor: Version) -> Result<()> {
        self.step(|memory| memory.rows.retain(|_, (version, _)| *version >= floor))
    }
}

#[derive(Default)]
struct Desk {
    work: Option<Vec<Batch>>,
    outcome: Option<Result<()>>,
}

/// A guard that takes one step of its store at a time.
pub struct Writer {
    guard: Coroutine<(), (), ()>,
    desk: Rc<RefCell<Desk>>,
}

impl Writer {
    pub fn new(memory: &Rc<RefCell<Memory>>) -> Self {
        let memory = memory.clone();
        let desk = Rc::new(RefCell::new(Desk::default()));
        let shared = desk.clone();
        let guard = Coroutine::new(move |yielder, ()| {
            let mut guard = Guard::new(Interleaved { memory, yielder }, Feed::Messages);
            loop {
                let work = shared.borrow_mut().work.take();
                let outcome = work.map(|batches| guard.apply(&batches));
                shared.borrow_mut().outcome = outcome;
                yielder.suspend(());
            }
        });
        Self { guard, desk }
    }

    pub fn begin(&mut self, batches: Vec<Batch>) {
        self.desk.borrow_mut().work = Some(batches);
    }

    /// The outcome, once its work is done.
    pub fn step(&mut self) -> Option<Result<()>> {
        self.guard.resume(());
        self.desk.borrow_mut().outcome.take()
    }
}
