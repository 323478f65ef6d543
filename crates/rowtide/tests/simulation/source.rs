//! A model of MySQL with one table: a log, and a view of it that lags.

use rowtide_core::capture::{Found, LogOffset, Rows, Task};
use rowtide_core::{Cell, Column, ColumnType, Error, Key, KeyPart, RowWriter, Schema, Span, TableName};
use std::collections::BTreeMap;

/// No write touches this key, so only a truncate may take its row from a target.
pub const STEADY_KEY: i64 = 12;
pub const KEYS: i64 = 24;

#[derive(Clone)]
pub struct Table {
    pub schema: Schema,
    /// The values past the key.
    pub rows: BTreeMap<i64, Vec<i64>>,
}

pub enum Event {
    Rows(Vec<Images>),
    /// An update whose images hold only the key.
    Partial(Vec<u8>),
    /// Rows changed with no row events, as by a cascade.
    Unlogged,
    Truncate,
    Revise(Box<dyn Fn(&mut Schema)>),
    Rewrite,
    /// DDL that the capture does not understand.
    Opaque,
}

pub struct Source {
    pub log: Vec<Event>,
    /// When each event was committed.
    pub commit_times: Vec<u64>,
    /// The table after each number of events.
    pub history: Vec<Table>,
    pub visible: usize,
}

pub fn name() -> TableName {
    TableName::new("shop", "t")
}

pub fn offset(events: usize) -> LogOffset {
    LogOffset { file: 1, byte: events as u64 }
}

pub fn column(id: u32, name: &str, kind: &str) -> Column {
    Column { id, name: name.into(), kind: ColumnType::parse(kind).unwrap(), fill: None, traits: Default::default() }
}

pub fn schema(text_key: bool) -> Schema {
    let key = column(1, "id", if text_key { "varchar(9) collate utf8mb4_bin" } else { "int" });
    Schema {
        name: name(),
        columns: vec![key, column(2, "v", "int")],
        key: vec![KeyPart { column: 0, prefix: None }],
        ..Schema::default()
    }
}

pub fn key_number(key: &Key) -> i64 {
    str::from_utf8(key.cells().cell(0).identity()).unwrap().parse().unwrap()
}

impl Table {
    /// Text keys sort by their number here, and so not by their bytes.
    pub fn pack(&self, key: i64, values: &[i64]) -> Vec<u8> {
        let mut row = Vec::new();
        let digits = key.to_string().into_bytes();
        row.push_cell(if self.schema.columns[0].kind.collation().is_some() {
            Cell::Text(&digits)
        } else {
            Cell::Number(&digits)
        });
        values.iter().for_each(|value| row.push_cell(Cell::Number(value.to_string().as_bytes())));
        row
    }

    fn image(&self, key: i64) -> Option<Vec<u8>> {
        self.rows.get(&key).map(|values| self.pack(key, values))
    }

    /// Like SQL, it finds columns by name.
    pub fn select(&self, schema: &Schema, task: &Task) -> Found {
        let places: Option<Vec<_>> =
            schema.columns[1..].iter().map(|column| self.schema.position(&column.name)).collect();
        let Some(places) = places else { return Found::Refusal(Error::stop("unknown column")) };
        let wanted = |key: i64| match task {
            Task::Scan { .. } => true,
            Task::Reach { .. } => unreachable!(),
            Task::Keys(keys) => keys.iter().any(|asked| key_number(asked) == key),
            Task::Range { range, .. } | Task::Split { range, .. } => {
                range.after.as_ref().is_none_or(|after| key > key_number(after))
                    && range.through.as_ref().is_none_or(|last| key <= key_number(last))
            }
        };
        let mut found = self.rows.iter().filter(|(key, _)| wanted(**key));
        let limit = match task {
            Task::Split { rows, .. } => {
                return Found::Bound(found.nth(rows - 1).map(|(key, _)| Key(self.pack(*key, &[]))));
            }
            Task::Range { rows, .. } | Task::Reach { rows, .. } => *rows,
            Task::Keys(_) | Task::Scan { .. } => usize::MAX,
        };
        let mut rows = Rows::default();
        for (key, values) in found.take(limit) {
            let values: Vec<_> = places.iter().map(|place| values[place - 1]).collect();
            rows.spans.push(Span::append(&mut rows.bytes, &self.pack(*key, &values)));
        }
        rows.cut_short = rows.spans.len() == limit;
        Found::Rows(rows)
    }
}

impl Source {
    pub fn new(random: &mut fastrand::Rng, text_key: bool) -> Self {
        let rows = (0..KEYS).filter(|key| *key == STEADY_KEY || random.u8(..4) > 0).map(|key| (key, vec![0])).collect();
        Self {
            log: Vec::new(),
            commit_times: Vec::new(),
            history: vec![Table { schema: schema(text_key), rows }],
            visible: 0,
        }
    }

    pub fn latest(&self) -> &Table {
        &self.history[self.log.len()]
    }

    /// The table as a query sees it.
    pub fn in_view(&self) -> &Table {
        &self.history[self.visible]
    }

    /// Commits one transaction. Unless `wild`, it only writes rows, and unless `partial`, whole ones.
    pub fn write(&mut self, random: &mut fastrand::Rng, time: u64, wild: bool, partial: bool) {
        let mut table = self.latest().clone();
        let stamp = self.log.len() as i64 + 1;
        let mut key = || Some(random.i64(0..KEYS)).filter(|key| *key != STEADY_KEY).unwrap_or(0);
        let keys = [key(), key(), key()];
        let event = match random.u8(..if wild {
            100
        } else if partial {
            78
        } else {
            70
        }) {
            0..70 => Event::Rows(
                keys[..random.usize(1..3)]
                    .iter()
                    .filter_map(|key| change(&mut table, *key, keys[2], stamp, random))
                    .collect(),
            ),
            70..78 if let Some(values) = table.rows.get_mut(&keys[0]) => {
                values.fill(stamp);
                let mut row = table.pack(keys[0], &[]);
                (1..table.schema.columns.len()).for_each(|_| row.push_cell(Cell::Absent));
                Event::Partial(row)
            }
            70..78 => Event::Rows(Vec::new()),
            78..86 => {
                table.rows.remove(&keys[0]);
                table.rows.entry(keys[1]).and_modify(|values| values.fill(stamp));
                Event::Unlogged
            }
            86..89 => {
                table.rows.clear();
                Event::Truncate
            }
            89..96 => alter(&mut table, stamp, random),
            choice => {
                table.rows.values_mut().flatten().for_each(|value| *value += 1000);
                table.schema.columns[1..].reverse();
                if choice < 98 { Event::Rewrite } else { Event::Opaque }
            }
        };
        self.log.push(event);
        self.commit_times.push(time);
        self.history.push(table);
    }
}

type Images = (Option<Vec<u8>>, Option<Vec<u8>>);

fn change(table: &mut Table, key: i64, free_key: i64, stamp: i64, random: &mut fastrand::Rng) -> Option<Images> {
    let before = table.image(key);
    let new_key = match random.u8(..4) {
        0 => return table.rows.remove(&key).map(|_| (before, None)),
        1 if !table.rows.contains_key(&free_key) => free_key,
        _ => key,
    };
    table.rows.remove(&key);
    table.rows.insert(new_key, vec![stamp; table.schema.columns.len() - 1]);
    Some((before, table.image(new_key)))
}

fn alter(table: &mut Table, stamp: i64, random: &mut fastrand::Rng) -> Event {
    let count = table.schema.columns.len();
    let revise: Box<dyn Fn(&mut Schema)> = match random.u8(..3) {
        0 if count > 2 => {
            table.rows.values_mut().for_each(|values| drop(values.drain(..1)));
            Box::new(|schema| drop(schema.columns.remove(1)))
        }
        1 if count > 2 => Box::new(|schema| {
            let [_, first, second, ..] = &mut schema.columns[..] else { unreachable!() };
            std::mem::swap(&mut first.name, &mut second.name);
        }),
        _ => {
            table.rows.values_mut().for_each(|values| values.push(-stamp));
            Box::new(move |schema| {
                schema.traits.last_id += 1;
                let fill = Some(Key::from_iter([Cell::Number((-stamp).to_string().as_bytes())]));
                schema.columns.push(Column { fill, ..column(schema.traits.last_id, &format!("c{stamp}"), "int") });
            })
        }
    };
    table.schema.traits.last_id = 1000 + stamp as u32;
    revise(&mut table.schema);
    Event::Revise(revise)
}
