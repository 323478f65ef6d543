//! A model of InnoDB with six related tables, whose log lacks what foreign keys do.

use crate::source::column;
use fastrand::Rng;
use rowtide_core::capture::{Action, ForeignKey, Found, Rows, Task};
use rowtide_core::{Cell, Key, KeyPart, Schema, Span, TableName};
use std::collections::BTreeMap;

/// Each table's name, its columns, and how many of the first are its key. `code` is text that ignores case.
const TABLES: [(&str, &[&str], usize); 6] = [
    ("a", &["id", "code", "owner", "v"], 1),
    ("b", &["id", "a", "code", "boss", "tag", "v"], 1),
    ("c", &["b", "n", "v"], 2),
    ("d", &["id", "b", "n", "tag", "v"], 1),
    ("e", &["code", "n", "v"], 2),
    ("keyless", &["a", "v"], 0),
];
pub const KEYLESS: usize = 5;
/// A table, and a column of it that is unique.
const UNIQUE: [(usize, usize); 2] = [(0, 1), (1, 4)];
/// The child and its columns, and the parent and its.
type Ends = (usize, &'static [usize], usize, &'static [usize]);
const REFERENCES: [Ends; 9] = [
    (1, &[1], 0, &[0]),
    (1, &[2], 0, &[1]),
    (1, &[3], 1, &[0]),
    (2, &[0], 1, &[0]),
    (3, &[1, 2], 2, &[0, 1]),
    (3, &[3], 1, &[4]),
    (4, &[0], 0, &[1]),
    (0, &[2], 3, &[0]),
    (KEYLESS, &[0], 0, &[0]),
];

/// Each value is one character.
pub type Values = Vec<Option<u8>>;
/// The rows of each table, by a number that never changes.
pub type Tables = [BTreeMap<u32, Values>; 6];

pub enum Event {
    Change { table: usize, before: Option<Values>, after: Option<Values>, is_checked: bool },
    Truncate(usize),
}

pub struct Database {
    /// With the actions on a delete and on an update.
    pub references: Vec<(Ends, Action, Action)>,
    pub log: Vec<Vec<Event>>,
    /// The tables after each number of transactions.
    pub history: Vec<Tables>,
}

pub fn schema(table: usize) -> Schema {
    let (name, columns, key) = TABLES[table];
    let kind = |name| if name == "code" { "varchar(9) collate utf8mb4_general_ci" } else { "int" };
    Schema {
        name: TableName::new("shop", name),
        columns: (1..).zip(columns).map(|(id, name)| column(id, name, kind(*name))).collect(),
        key: (0..key).map(|column| KeyPart { column, prefix: None }).collect(),
        ..Schema::default()
    }
}

pub fn number_of(name: &TableName) -> usize {
    TABLES.iter().position(|(table, ..)| *table == name.table).unwrap()
}

/// The cells for which `is_logged` is false are absent.
pub fn pack(values: &Values, is_logged: impl Fn(usize) -> bool) -> Key {
    let cells = values.iter().enumerate().map(|(place, value)| match value {
        _ if !is_logged(place) => Cell::Absent,
        None => Cell::Null,
        Some(digit @ b'0'..=b'9') => Cell::Number(std::slice::from_ref(digit)),
        Some(letter) => Cell::Text(std::slice::from_ref(letter)),
    });
    cells.collect()
}

/// As the server compares them. `None` if one is NULL.
fn folded(row: &Values, places: &[usize]) -> Option<Vec<u8>> {
    places.iter().map(|place| Some(row[*place]?.to_ascii_lowercase())).collect()
}

fn random_value(table: usize, place: usize, random: &mut Rng) -> Option<u8> {
    let (_, columns, key) = TABLES[table];
    let value = match columns[place] {
        "code" => *random.choice(b"aAbBcCdDeE").unwrap(),
        "n" | "v" => random.u8(b'0'..b'3'),
        _ => random.u8(b'0'..b'8'),
    };
    Some(value).filter(|_| place < key || random.u8(..4) > 0)
}

impl Database {
    pub fn new(random: &mut Rng, has_keyless_child: bool) -> Self {
        let mut references = Vec::new();
        for ends @ (child, places, ..) in REFERENCES {
            let choices =
                [Action::Restrict, Action::Cascade, Action::Cascade, Action::Cascade, Action::Set, Action::Set];
            let count = if places[0] < TABLES[child].2 { 4 } else { 6 };
            if random.u8(..5) > 0 && (child != KEYLESS || has_keyless_child) {
                references.push((ends, choices[random.usize(..count)], choices[random.usize(..count)]));
            }
        }
        let mut database = Self { references, log: Vec::new(), history: Vec::new() };
        let mut tables = Tables::default();
        for _ in 0..random.u32(..300) {
            let table = random.usize(..TABLES.len());
            let row = (0..TABLES[table].1.len()).map(|place| random_value(table, place, random)).collect();
            if database.fits(&tables, table, None, &row)
                && database.has_parents(&tables, table, &row)
                && tables[table].len() < 12
            {
                tables[table].insert(random.u32(..), row);
            }
        }
        database.history.push(tables);
        database
    }

    pub fn foreign_keys(&self) -> Vec<ForeignKey> {
        let key = |&((child, ours, parent, theirs), on_delete, on_update): &(Ends, Action, Action)| ForeignKey {
            child: schema(child).name,
            parent: schema(parent).name,
            columns: ours
                .iter()
                .zip(theirs)
                .map(|(a, b)| (TABLES[child].1[*a].into(), TABLES[parent].1[*b].into()))
                .collect(),
            is_sure: true,
            referenced: None,
            on_delete,
            on_update,
        };
        self.references.iter().map(key).collect()
    }

    pub fn latest(&self) -> &Tables {
        &self.history[self.log.len()]
    }

    /// Commits a few statements. Unless `wild`, they only write rows, with foreign keys in force.
    pub fn write(&mut self, random: &mut Rng, wild: bool) {
        let mut tables = self.latest().clone();
        let mut events = Vec::new();
        if wild && random.u8(..40) == 0 {
            let table = random.usize(4..6);
            tables[table].clear();
            events.push(Event::Truncate(table));
        } else {
            for _ in 0..random.u8(1..8) {
                let is_checked = !wild || random.u8(..20) > 0;
                let mut changed = tables.clone();
                if let Some(event) = self.statement(&mut changed, is_checked, random) {
                    tables = changed;
                    events.push(event);
                }
            }
        }
        self.log.push(events);
        self.history.push(tables);
    }

    /// `None` if the server would refuse it.
    fn statement(&self, tables: &mut Tables, is_checked: bool, random: &mut Rng) -> Option<Event> {
        let table = random.usize(..TABLES.len());
        let width = TABLES[table].1.len();
        let kind = random.u8(..10);
        let number = if kind < 6 { random.u32(..) } else { *random.choice(tables[table].keys())? };
        let before = tables[table].get(&number).cloned();
        let fresh: Values = (0..width).map(|place| random_value(table, place, random)).collect();
        let mix = |old: &Values| {
            old.iter().zip(&fresh).map(|(old, new)| if random.u8(..3) == 0 { *new } else { *old }).collect()
        };
        let after = Some(before.as_ref().map_or(fresh.clone(), mix)).filter(|_| kind < 9);
        self.set(tables, table, number, after.clone(), is_checked.then_some(&[]))?;
        // The log would not show a row that its own cascade has changed.
        let is_sound = tables[table].get(&number) == after.as_ref()
            && after.as_ref().is_none_or(|row| !is_checked || self.has_parents(tables, table, row));
        is_sound.then_some(Event::Change { table, before, after, is_checked })
    }

    /// `chain` has the tables that the cascade has come through, each with whether it was updated there.
    fn set(
        &self,
        tables: &mut Tables,
        table: usize,
        number: u32,
        new: Option<Values>,
        chain: Option<&[(usize, bool)]>,
    ) -> Option<()> {
        let old = match &new {
            Some(row) => {
                self.fits(tables, table, Some(number), row).then(|| tables[table].insert(number, row.clone()))?
            }
            None => tables[table].remove(&number),
        };
        let Some((old, chain)) = old.zip(chain) else { return Some(()) };
        let chain = [chain, &[(table, new.is_some())]].concat();
        for &((child, ours, _, theirs), on_delete, on_update) in
            self.references.iter().filter(|(ends, ..)| ends.2 == table)
        {
            let is_same = new.as_ref().is_some_and(|new| theirs.iter().all(|place| new[*place] == old[*place]));
            let Some(value) = folded(&old, theirs).filter(|_| !is_same) else { continue };
            for number in Vec::from_iter(tables[child].keys().copied()) {
                let Some(mut row) =
                    tables[child].get(&number).filter(|row| folded(row, ours).as_ref() == Some(&value)).cloned()
                else {
                    continue;
                };
                let action = if new.is_some() { on_update } else { on_delete };
                for (ours, theirs) in ours.iter().zip(theirs) {
                    row[*ours] = new.as_ref().filter(|_| action == Action::Cascade).and_then(|new| new[*theirs]);
                }
                let row = Some(row).filter(|_| new.is_some() || action == Action::Set);
                if action == Action::Restrict || chain.len() >= 15 || (row.is_some() && chain.contains(&(child, true)))
                {
                    return None;
                }
                self.set(tables, child, number, row, Some(&chain))?;
            }
        }
        Some(())
    }

    fn fits(&self, tables: &Tables, table: usize, number: Option<u32>, row: &Values) -> bool {
        let key = Vec::from_iter(0..TABLES[table].2);
        let uniques = UNIQUE.iter().filter(|(owner, _)| *owner == table).map(|(_, place)| vec![*place]);
        let is_taken = |places: Vec<usize>| {
            let value = folded(row, &places).filter(|value| !value.is_empty());
            value.is_some()
                && tables[table].iter().any(|(other, row)| Some(*other) != number && folded(row, &places) == value)
        };
        folded(row, &key).is_some() && !uniques.chain([key]).any(is_taken)
    }

    fn has_parents(&self, tables: &Tables, table: usize, row: &Values) -> bool {
        self.references.iter().filter(|(ends, ..)| ends.0 == table).all(|((_, ours, parent, theirs), ..)| {
            let value = folded(row, ours);
            value.is_none() || tables[*parent].values().any(|row| folded(row, theirs) == value)
        })
    }
}

/// Reads a range or keys of a table that has a key.
pub fn select(tables: &Tables, schema: &Schema, task: &Task) -> Found {
    let order = |key: &Key| {
        Vec::from_iter(
            key.cells()
                .take(schema.key.len())
                .map(|cell| (cell.identity().len(), cell.identity().to_ascii_lowercase())),
        )
    };
    let mut found: Vec<_> = tables[number_of(&schema.name)].values().map(|row| pack(row, |_| true)).collect();
    found.sort_by_key(order);
    found.retain(|row| match task {
        Task::Range { range, .. } | Task::Split { range, .. } => {
            range.after.as_ref().is_none_or(|after| order(row) > order(after))
                && range.through.as_ref().is_none_or(|last| order(row) <= order(last))
        }
        Task::Keys(keys) => keys.iter().any(|key| order(key) == order(row)),
        Task::Scan { .. } | Task::Reach { .. } => unreachable!(),
    });
    match task {
        Task::Split { rows, .. } => Found::Bound(found.get(rows - 1).map(|row| schema.key_of(row.cells()))),
        Task::Range { rows, .. } => Found::Rows(piece(&mut found, *rows)),
        _ => Found::Rows(piece(&mut found, usize::MAX)),
    }
}

/// Takes the first of these rows.
pub fn piece(found: &mut Vec<Key>, limit: usize) -> Rows {
    let mut rows = Rows { cut_short: found.len() >= limit, ..Rows::default() };
    for row in found.drain(..limit.min(found.len())) {
        rows.spans.push(Span::append(&mut rows.bytes, &row.0));
    }
    rows
}
