//! The guard over a store in memory, one call at a time. The simulation has the races.

use super::*;
use crate::fixtures::{row, schema};
use crate::{Fault, Index, Key, Origin, Span};

#[derive(Default)]
struct Memory {
    metas: BTreeMap<MetaKey, Meta>,
    /// Each row's version, and whether it is a tombstone.
    rows: BTreeMap<(MetaKey, Key), (Version, bool)>,
    indexes: Vec<Index>,
}

impl Store for Memory {
    const IS_FENCED: bool = true;

    fn meta(&mut self, key: &MetaKey) -> Result<Option<Meta>> {
        Ok(self.metas.get(key).cloned())
    }

    fn raise(&mut self, to: &Meta) -> Result<Meta> {
        let held = self.metas.entry(to.key()).or_insert(to.clone());
        *held = held.raised_to(to);
        Ok(held.clone())
    }

    fn write(&mut self, tables: &[Folded<'_>]) -> Result<Written> {
        for table in tables {
            for entry in &table.entries {
                let held = self.rows.entry((table.meta.key(), entry.key.clone())).or_default();
                *held = (entry.version, entry.row.is_none()).max(*held);
            }
        }
        Ok(Written::Done { stale: 0 })
    }

    fn remove_below(&mut self, key: &MetaKey, floor: Version) -> Result<()> {
        self.rows.retain(|(of, _), (version, _)| of != key || *version >= floor);
        Ok(())
    }

    fn add_indexes(&mut self, _: &Meta, indexes: &[Index]) -> Result<()> {
        self.indexes.extend_from_slice(indexes);
        Ok(())
    }
}

fn orders(source: Option<&str>, generation: u64) -> Arc<Schema> {
    Arc::new(Schema { source: source.map(Into::into), generation: Version(generation), ..schema(&["1 id int"]) })
}

/// Each change is a schema, a version, an op, and the id of its row.
fn apply(guard: &mut Guard<Memory>, changes: &[(&Arc<Schema>, u64, Op, &str)]) -> Result<()> {
    let mut batch = Batch { origins: vec![Origin::default()], ..Batch::default() };
    for (schema, version, op, id) in changes {
        let image = (!op.is_table_level()).then(|| Span::append(&mut batch.bytes, &row(id)));
        let is_delete = *op == Op::Delete;
        batch.push(schema, Version(*version), *op, image.filter(|_| is_delete), image.filter(|_| !is_delete));
    }
    guard.apply(&[batch])
}

fn live_rows(guard: &Guard<Memory>) -> Vec<String> {
    let live = guard.store.rows.iter().filter(|(_, (_, is_deleted))| !is_deleted);
    live.map(|((of, key), _)| format!("{}{key:?}", of.source.as_deref().unwrap_or_default())).collect()
}

#[test]
fn a_sweep_and_a_delete_outlast_older_rows_that_come_later() {
    let mut guard = Guard::new(Memory::default(), Feed::Messages);
    let table = &orders(None, 1);
    apply(&mut guard, &[(table, 5, Op::Sweep, ""), (table, 8, Op::Delete, "2")]).unwrap();
    apply(&mut guard, &[(table, 4, Op::Insert, "1"), (table, 7, Op::Insert, "2"), (table, 6, Op::Insert, "3")])
        .unwrap();
    assert_eq!(live_rows(&guard), ["3"]);
}

#[test]
fn an_older_generation_under_a_higher_version_is_another_syncs() {
    let mut guard = Guard::new(Memory::default(), Feed::Messages);
    apply(&mut guard, &[(&orders(None, 10), 11, Op::Insert, "1")]).unwrap();
    apply(&mut guard, &[(&orders(None, 1), 9, Op::Insert, "2")]).unwrap();
    assert_eq!(apply(&mut guard, &[(&orders(None, 1), 12, Op::Insert, "3")]).unwrap_err().fault, Fault::Lost);
    assert_eq!(live_rows(&guard), ["1"]);
}

#[test]
fn each_source_of_a_table_has_its_own_generation_and_floor() {
    let mut guard = Guard::new(Memory::default(), Feed::Capture);
    let east = &orders(Some("east"), 100);
    let west = &orders(Some("west"), 1);
    apply(&mut guard, &[(east, 101, Op::Insert, "1"), (west, 2, Op::Insert, "1")]).unwrap();
    apply(&mut guard, &[(east, 102, Op::Truncate, ""), (east, 103, Op::Insert, "2")]).unwrap();
    apply(&mut guard, &[(west, 3, Op::Insert, "3"), (west, 200, Op::Insert, "4")]).unwrap();
    assert_eq!(live_rows(&guard), ["east2", "west1", "west3", "west4"]);
}

#[test]
fn indexes_wait_for_a_generations_first_floor_also_under_another_writer() {
    let table = &Arc::new(Schema { indexes: vec![Index::default()], ..Schema::clone(&orders(None, 1)) });
    let mut announcement = Batch { origins: vec![Origin::default()], ..Batch::default() };
    announcement.push(table, Version(3), Op::Schema, None, None);
    announcement.changes[0].is_of_large_snapshot = true;
    for op in [Op::Sweep, Op::Truncate] {
        let mut guard = Guard::new(Memory::default(), Feed::Capture);
        guard.apply(std::slice::from_ref(&announcement)).unwrap();
        assert_eq!(guard.store.indexes, []);
        let mut guard = Guard::new(guard.store, Feed::Capture);
        apply(&mut guard, &[(table, 2, op, "")]).unwrap();
        assert_eq!(std::mem::take(&mut guard.store.indexes), table.indexes);
        guard.apply(std::slice::from_ref(&announcement)).unwrap();
        assert_eq!(guard.store.indexes, table.indexes);
    }
}
