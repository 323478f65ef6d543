use crate::{Cell, Collation, ColumnType, Error, Key, Result, Row, RowWriter, Version};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashSet};
use std::fmt;

/// Their tables show rows that are kept, and written, elsewhere.
const BORROWING_ENGINES: [&str; 6] = ["mrg_myisam", "federated", "spider", "connect", "sphinx", "oqgraph"];

/// The column in which a SQL target keeps each row's version.
pub const VERSION_COLUMN: &str = "_version";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// A table's shape at one point of the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub name: TableName,
    /// The version at which the table last began anew. Column ids mean nothing across generations.
    pub generation: Version,
    /// Counts everyday changes within the generation. A count, unlike a version, comes out the same when
    /// the log is read again from an old state.
    pub revision: u32,
    pub columns: Vec<Column>,
    pub key: Vec<KeyPart>,
    /// Only `schema` messages carry these.
    pub indexes: Vec<Vec<KeyPart>>,
    pub traits: TableTraits,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub id: u32,
    pub name: String,
    pub kind: ColumnType,
    /// The one cell that older rows took when the column was added, unless that was NULL.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fill: Option<Key>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub traits: ColumnTraits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPart {
    /// A place in `Schema::columns`.
    pub column: usize,
    /// How many characters count, if not all.
    pub prefix: Option<u32>,
}

/// What only the capture needs to know of a table. Messages do not carry it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableTraits {
    /// The highest column id ever given in this generation.
    #[serde(skip_serializing_if = "is_default")]
    pub last_id: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub collation: Option<Collation>,
    /// The name of the unique index that stands in for a missing primary key.
    #[serde(skip_serializing_if = "is_default")]
    pub key_index: Option<String>,
    /// The places in `Schema::key` that sort downwards.
    #[serde(skip_serializing_if = "is_default")]
    pub descending: Vec<usize>,
    /// In a system-versioned table, the place in logged rows of the time at which each stopped being current.
    #[serde(skip_serializing_if = "is_default")]
    pub row_end: Option<usize>,
    /// Whether logged rows may end in columns that no query shows.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden_columns: bool,
    /// In lower case, unless it is InnoDB.
    #[serde(skip_serializing_if = "is_default")]
    pub engine: Option<String>,
    /// All names of the columns that it has lost.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped_names: BTreeSet<String>,
}

/// What only the capture and the shaping need to know of a column. Messages carry only its former names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnTraits {
    #[serde(skip_serializing_if = "is_default")]
    pub required: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub generated: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub auto_increment: bool,
    /// The ENUM or SET behind a column that is presented as plain text, because the catalog garbles its labels.
    #[serde(skip_serializing_if = "is_default")]
    pub logged_as: Option<ColumnType>,
    /// What it was, or may have been, called before. A masked column must stay masked under a new name.
    #[serde(skip_serializing_if = "is_default")]
    pub former_names: BTreeSet<String>,
}

/// The state holds every schema, and is saved often.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Column {
    /// The bits of an id that the source has given. A masked column has a tag of its key in the others.
    pub const ID_BITS: u32 = 0xf_ffff;

    pub fn fill_cell(&self) -> Cell<'_> {
        self.fill.as_ref().map_or(Cell::Null, |fill| fill.cells().cell(0))
    }

    /// Column names ignore case in MySQL and in SQLite.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.name.to_lowercase() == name.to_lowercase()
    }

    /// Its name, and then its former ones.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.traits.former_names)
    }

    /// Appends a cell of this column as the column `wider` holds it.
    pub fn push_widened(&self, cell: Cell<'_>, wider: &Column, out: &mut Vec<u8>) {
        match (cell, self.kind.widening_to(&wider.kind)) {
            (Cell::Text(text), Some(gain)) => out.push_text(|out| {
                out.extend_from_slice(text);
                out.extend_from_slice(gain.as_bytes());
            }),
            (_, Some(_)) => out.push_cell(cell),
            (_, None) => out.push_cell(Cell::Null),
        }
    }

    /// Takes over the id and fill of `earlier`, which this column widens.
    pub fn succeed(&mut self, earlier: &Column) {
        self.id = earlier.id;
        self.fill = earlier.fill.as_ref().map(|_| {
            let mut fill = Vec::new();
            earlier.push_widened(earlier.fill_cell(), self, &mut fill);
            Key(fill)
        });
    }
}

impl Schema {
    /// Orders the schemas of one table.
    pub fn age(&self) -> (Version, u32) {
        (self.generation, self.revision)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.is_named(name))
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|part| &self.columns[part.column])
    }

    pub fn is_key(&self, column: usize) -> bool {
        self.key.iter().any(|part| part.column == column)
    }

    pub fn key_cells<'a>(&self, row: Row<'a>) -> impl Iterator<Item = Cell<'a>> {
        self.key.iter().map(move |part| row.cell(part.column))
    }

    pub fn key_of(&self, row: Row<'_>) -> Key {
        self.key_cells(row).collect()
    }

    /// The table as if it had no other columns.
    pub fn of_key_alone(&self) -> Schema {
        let key = self.key.iter().enumerate().map(|(column, part)| KeyPart { column, ..*part }).collect();
        Schema { columns: self.key_columns().cloned().collect(), key, indexes: Vec::new(), ..self.clone() }
    }

    /// A row that has only its key.
    pub fn row_of_key(&self, key: &Key) -> Vec<u8> {
        let mut row = Vec::new();
        for column in 0..self.columns.len() {
            let part = self.key.iter().position(|part| part.column == column);
            row.push_cell(part.map_or(Cell::Absent, |part| key.cells().cell(part)));
        }
        row
    }

    /// Whether rows keep their identity from this schema to `newer`. `same` says which columns correspond.
    pub fn key_survives(&self, newer: &Schema, same: impl Fn(&Column, &Column) -> bool) -> bool {
        self.key.len() == newer.key.len()
            && self.key.iter().zip(&newer.key).all(|(old_part, new_part)| {
                let (old, new) = (&self.columns[old_part.column], &newer.columns[new_part.column]);
                same(old, new)
                    && old_part.prefix == new_part.prefix
                    && old.kind.collation() == new.kind.collation()
                    && old.kind.widening_to(&new.kind).is_some_and(|gain| gain.is_empty())
            })
    }

    /// Whether both have the same columns and key, whatever their ids and history.
    pub fn same_shape(&self, other: &Schema) -> bool {
        let same =
            |a: &Column, b: &Column| a.name == b.name && a.kind == b.kind && a.traits.logged_as == b.traits.logged_as;
        self.key == other.key
            && self.columns.len() == other.columns.len()
            && self.columns.iter().zip(&other.columns).all(|(a, b)| same(a, b))
    }

    /// `newer` as a revision of this schema, with columns matched by name. `None` if rows cannot be carried over.
    pub fn revised_by_name(&self, mut newer: Schema) -> Option<Schema> {
        newer.traits.last_id = self.traits.last_id;
        for column in &mut newer.columns {
            if let Some(earlier) = self.position(&column.name).map(|place| &self.columns[place]) {
                earlier.kind.widening_to(&column.kind)?;
                column.succeed(earlier);
            } else {
                newer.traits.last_id += 1;
                column.id = newer.traits.last_id;
            }
        }
        self.key_survives(&newer, |old, new| old.id == new.id).then_some(newer)
    }

    /// Notes what its columns were called in `earlier`. Unless their ids tell, a column with a new name may be any
    /// of those that are gone.
    pub fn remember_names(&mut self, earlier: &Schema, ids_tell: bool) {
        let same = |old: &Column, new: &Column| if ids_tell { old.id == new.id } else { old.is_named(&new.name) };
        let lives_on = |old: &Column, new: &Column| same(old, new) || new.traits.former_names.contains(&old.name);
        let gone: Vec<_> =
            earlier.columns.iter().filter(|old| !self.columns.iter().any(|new| lives_on(old, new))).collect();
        let unexplained: Vec<_> =
            gone.iter().copied().filter(|old| !ids_tell && !self.traits.dropped_names.contains(&old.name)).collect();
        let dropped = gone.iter().flat_map(|column| column.names()).chain(&earlier.traits.dropped_names);
        self.traits.dropped_names.extend(dropped.cloned());
        for column in &mut self.columns {
            let kept = earlier.columns.iter().find(|old| same(old, column));
            let ancestors = kept.into_iter().chain(unexplained.iter().copied().filter(|_| kept.is_none()));
            let names = ancestors.flat_map(Column::names).filter(|name| **name != column.name);
            column.traits.former_names.extend(names.cloned());
        }
    }

    /// Refuses a table that no target could hold.
    pub fn validate(&self) -> Result<()> {
        let name = &self.name;
        let exclude = format!("leave it out with --exclude {}", name.table);
        if let Some(engine) = self.traits.engine.as_deref().filter(|engine| BORROWING_ENGINES.contains(engine)) {
            return Err(Error::setup(format!(
                "{name} has the engine {engine}, whose rows change with no sign in the log"
            ))
            .fix("sync the tables that hold its rows")
            .fix(exclude));
        }
        if self.key.is_empty() {
            return Err(Error::setup(format!("{name} has no primary key, so its rows cannot be versioned"))
                .fix(format!("ALTER TABLE {name} ADD COLUMN id BIGINT AUTO_INCREMENT PRIMARY KEY INVISIBLE;"))
                .fix(exclude));
        }
        if self.position(VERSION_COLUMN).is_some() {
            return Err(Error::setup(format!(
                "{name} has a column named {VERSION_COLUMN}, which rowtide needs itself"
            ))
            .fix(format!("ALTER TABLE {name} RENAME COLUMN {VERSION_COLUMN} TO row_version;"))
            .fix(exclude));
        }
        if let Some(set) = self
            .key_columns()
            .find(|key| matches!(&key.kind, ColumnType::Set { labels, .. } if labels.contains(&String::new())))
        {
            return Err(Error::setup(format!(
                "{name} has a key whose SET {} has an empty label, so different keys read the same",
                set.name
            ))
            .fix("give the table another key")
            .fix(exclude));
        }
        let (mut ids, mut names) = (HashSet::new(), HashSet::new());
        match self.columns.iter().find(|column| !ids.insert(column.id) || !names.insert(column.name.to_lowercase())) {
            Some(twice) => Err(Error::stop(format!("the schema of {name} has the column {} twice", twice.name))),
            None => Ok(()),
        }
    }
}
