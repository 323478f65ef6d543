//! Tables, their columns and keys, and how one schema of a table relates to the next.
//!
//! The state stores these types through serde, so a new field needs a default, and a renamed one its old name.

use crate::view::View;
use crate::{Cell, Collation, ColumnType, Error, Index, Key, Result, Row, RowWriter, Version};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

/// Tables of these engines show rows that are stored elsewhere, so their changes are not logged under their name.
const PROXY_ENGINES: [&str; 6] = ["mrg_myisam", "federated", "spider", "connect", "sphinx", "oqgraph"];

/// The column in which a SQL target keeps each row's version.
pub const VERSION_COLUMN: &str = "_version";

/// A table's full name. It compares with regard to case, and prints as `database.table` without quotes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// The name of the database that holds the table, unquoted.
    pub database: String,
    /// The table's name within its database, unquoted.
    pub table: String,
}

impl TableName {
    /// Takes both names as they are, with no check and no change of case.
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }

    /// Whether it is another table of the same database, whose name differs only in letter case.
    pub fn is_other_case_of(&self, other: &Self) -> bool {
        self != other && self.database == other.database && self.table.to_lowercase() == other.table.to_lowercase()
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// A table's definition at one point of the log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    /// The table that it describes.
    pub name: TableName,
    /// Which source its rows come from, if several fill the one table. Versions compare only within a source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// The version at which the table last began anew, as when it was created or resynced. Column ids mean nothing
    /// across generations.
    pub generation: Version,
    /// Counts, from 1, the changes within the generation that rows can be carried across, such as an added column. A
    /// count, unlike a version, comes out the same when the log is read again from an old state.
    pub revision: u32,
    /// The columns, in the order of a row's cells.
    pub columns: Vec<Column>,
    /// The primary key, or what stands in for it. It is empty if the source's table has none.
    pub key: Vec<KeyPart>,
    /// The other indexes. Among messages, only those of [`Op::Schema`](crate::Op::Schema) carry them.
    pub indexes: Vec<Index>,
    /// Details of the source's table that messages do not carry.
    pub traits: TableTraits,
}

/// One column of a [`Schema`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Identifies the column within a generation, however it is renamed or moved. See also [`Column::ID_BITS`].
    pub id: u32,
    /// The name, unquoted. Compare it with [`Column::is_named`].
    pub name: String,
    /// The type, which decides the form of the column's cells.
    pub kind: ColumnType,
    /// The one cell that existing rows took when the column was added. `None` stands for NULL.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fill: Option<Key>,
    /// Details of the source's column, most of which messages do not carry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traits: ColumnTraits,
}

/// One column of a key or an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyPart {
    /// An index into [`Schema::columns`].
    pub column: usize,
    /// How many leading characters are indexed, or bytes for a binary column. `None` if the whole value is.
    pub prefix: Option<u32>,
}

/// What only the capture needs to know of a table. Messages do not carry it, unless a field says so.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableTraits {
    /// The highest column id ever given in this generation, so that a dropped column's id is not used again.
    #[serde(skip_serializing_if = "is_default")]
    pub last_id: u32,
    /// The table's default collation, which new text columns take. `None` if unknown, as in a decoded message.
    #[serde(skip_serializing_if = "is_default")]
    pub collation: Option<Collation>,
    /// The name of the unique index that stands in for a missing primary key.
    #[serde(skip_serializing_if = "is_default")]
    pub key_index: Option<String>,
    /// The indexes into [`Schema::key`] of the parts that sort in descending order.
    #[serde(skip_serializing_if = "is_default")]
    pub descending: Vec<usize>,
    /// In a system-versioned table, the index in logged rows of the time at which each stopped being current.
    #[serde(skip_serializing_if = "is_default")]
    pub row_end: Option<usize>,
    /// Whether logged rows may end in columns that no query shows.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden_columns: bool,
    /// The storage engine's name in lower case. `None` stands for InnoDB, or in PostgreSQL for a table without partitions.
    #[serde(skip_serializing_if = "is_default")]
    pub engine: Option<String>,
    /// Every name, present or former, of the columns that the table has lost.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped_names: BTreeSet<String>,
    /// Whether it follows a table that is gone, and whose name differed only in letter case. Messages do carry this:
    /// a target that ignores case gives it that table's place.
    #[serde(skip_serializing_if = "is_default")]
    pub recased: bool,
    /// The columns that the user has named as the key, if the source does not vouch for that.
    #[serde(skip_serializing_if = "is_default")]
    pub named_key: Vec<String>,
    /// Whether the generation's snapshot is sure to end with a sweep, and older rows may not fit it. Messages do carry
    /// this: a target then builds the generation beside the table, and shows it at the sweep.
    #[serde(skip_serializing_if = "is_default")]
    pub rebuilds: bool,
    /// Whether its name is `DATABASE.TABLE`, for a target that has databases or schemas. Messages do carry this.
    #[serde(skip_serializing_if = "is_default")]
    pub qualified: bool,
    /// Which of its rows are read, and what is embedded in them. It is worked out anew in each session.
    #[serde(skip)]
    pub view: Option<Arc<View>>,
}

/// What only the capture and the transforms need to know of a column. Messages carry only its former names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnTraits {
    /// Whether the column is known to be NOT NULL.
    #[serde(skip_serializing_if = "is_default")]
    pub required: bool,
    /// Whether the source computes its values from an expression.
    #[serde(skip_serializing_if = "is_default")]
    pub generated: bool,
    /// Whether the source numbers new rows in it.
    #[serde(skip_serializing_if = "is_default")]
    pub auto_increment: bool,
    /// The ENUM or SET behind a column that is presented as plain text, because the catalog garbles its labels.
    #[serde(skip_serializing_if = "is_default")]
    pub logged_as: Option<Box<ColumnType>>,
    /// The labels of a PostgreSQL enum, or of an array of one.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    /// In PostgreSQL: the quoted name of its collation, unless that is the database's.
    #[serde(skip_serializing_if = "is_default")]
    pub collation: Option<String>,
    /// For a column of embedded rows: their columns, once they are transformed. Messages do carry this.
    #[serde(skip_serializing_if = "is_default")]
    pub fields: Vec<Column>,
    /// What it was, or may have been, called before. A masked column must stay masked under a new name.
    #[serde(skip_serializing_if = "is_default")]
    pub former_names: BTreeSet<String>,
}

/// Defaults are left out of the state, which holds every schema and is saved often.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Column {
    /// The bits of an id that the capture assigns. In a masked column, the other bits hold a tag of the mask's key.
    pub const ID_BITS: u32 = 0xf_ffff;
    /// The id of the column that names a merged row's shard.
    pub const SOURCE_ID: u32 = Self::ID_BITS - 1;
    /// The id of the first column that holds embedded rows. Further ones count down from it.
    pub const FIRST_EMBED_ID: u32 = Self::ID_BITS - 2;

    /// Whether it holds the rows of another table.
    pub fn is_embed(&self) -> bool {
        !self.traits.fields.is_empty()
    }

    /// The value of this column in a row that was written before the column existed.
    pub fn fill_cell(&self) -> Cell<'_> {
        self.fill.as_ref().map_or(Cell::Null, |fill| fill.cells().cell(0))
    }

    /// Whether it has this name. Case is ignored, as it is in MySQL and in SQLite.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.name.to_lowercase() == name.to_lowercase()
    }

    /// Its present name, and then its former ones.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.traits.former_names)
    }

    /// Appends a cell of this column as the column `wider` holds it, or NULL if that type is not a widening.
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
    /// The generation and the revision. Of two schemas of one table, the one with the greater pair is newer.
    pub fn age(&self) -> (Version, u32) {
        (self.generation, self.revision)
    }

    /// Whether it is a table of PostgreSQL, whose "database" is a schema.
    pub fn is_postgres(&self) -> bool {
        self.columns.iter().any(|column| column.kind.as_postgres().is_some())
    }

    /// Its database and its name in a target that has databases or schemas, if the user has said which.
    pub fn qualified_name(&self) -> Option<TableName> {
        let TableName { database, table } = Some(&self.name).filter(|_| self.traits.qualified)?;
        // A database's own name may have a dot.
        let own = table.strip_prefix(database).and_then(|rest| Some((database.as_str(), rest.strip_prefix('.')?)));
        own.or(table.split_once('.')).map(|(database, table)| TableName::new(database, table))
    }

    /// The index of the column with this name, whatever its case.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.is_named(name))
    }

    /// The key's columns, in the key's order.
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|part| &self.columns[part.column])
    }

    /// Whether the column at this index is part of the key.
    pub fn is_key(&self, column: usize) -> bool {
        self.key.iter().any(|part| part.column == column)
    }

    /// The cells of a row's key, in the key's order and without copying them.
    pub fn key_cells<'a>(&self, row: Row<'a>) -> impl Iterator<Item = Cell<'a>> {
        self.key.iter().map(move |part| row.cell(part.column))
    }

    /// A copy of a row's key. It holds whole values, even where the key indexes only a prefix.
    pub fn key_of(&self, row: Row<'_>) -> Key {
        self.key_cells(row).collect()
    }

    /// The schema that the table would have with only its key's columns, and no other indexes.
    pub fn of_key_alone(&self) -> Schema {
        let key = self.key.iter().enumerate().map(|(column, part)| KeyPart { column, ..*part }).collect();
        let schema =
            Schema { columns: self.key_columns().cloned().collect(), key, indexes: Vec::new(), ..self.clone() };
        if self.embeds().is_empty() { schema } else { schema.with_view(|view| view.embeds.clear()) }
    }

    /// A packed row that holds the key's cells, and [`Cell::Absent`] in all other columns.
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
                let old = &self.columns[old_part.column];
                let new = &newer.columns[new_part.column];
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
        (&self.key, &self.traits.named_key) == (&other.key, &other.traits.named_key)
            && self.columns.len() == other.columns.len()
            && self.columns.iter().zip(&other.columns).all(|(a, b)| same(a, b))
    }

    /// Gives the columns of `newer` the ids and fills that they have here, matching them by name. New columns get new
    /// ids. `None` if rows cannot be carried over, because the key has changed or a type has not merely widened.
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

    /// Records what its columns were called in `earlier`, and which columns have been dropped since.
    ///
    /// With `match_by_id`, columns correspond by id. Otherwise they do by name, and a column with a new name may be any
    /// of those that are gone, so it takes all their names.
    pub fn remember_names(&mut self, earlier: &Schema, match_by_id: bool) {
        let same = |old: &Column, new: &Column| if match_by_id { old.id == new.id } else { old.is_named(&new.name) };
        let lives_on = |old: &Column, new: &Column| same(old, new) || new.traits.former_names.contains(&old.name);
        let gone: Vec<_> =
            earlier.columns.iter().filter(|old| !self.columns.iter().any(|new| lives_on(old, new))).collect();
        let unexplained: Vec<_> =
            gone.iter().copied().filter(|old| !match_by_id && !self.traits.dropped_names.contains(&old.name)).collect();
        let dropped = gone.iter().flat_map(|column| column.names()).chain(&earlier.traits.dropped_names);
        self.traits.dropped_names.extend(dropped.cloned());
        self.traits.recased |= earlier.traits.recased;
        for column in &mut self.columns {
            let kept = earlier.columns.iter().find(|old| same(old, column));
            let ancestors = kept.into_iter().chain(unexplained.iter().copied().filter(|_| kept.is_none()));
            let names = ancestors.flat_map(Column::names).filter(|name| **name != column.name);
            column.traits.former_names.extend(names.cloned());
        }
    }

    /// Fails for a table that cannot be synced, such as one that shows another's rows. The error says what the user can do.
    pub fn validate(&self) -> Result<()> {
        let name = &self.name;
        let exclude = format!("leave it out with --exclude {}", name.table);
        if let Some(engine) = self.traits.engine.as_deref().filter(|engine| PROXY_ENGINES.contains(engine)) {
            return Err(Error::setup(format!(
                "{name} has the engine {engine}, whose rows change with no sign in the log"
            ))
            .fix("sync the tables that hold its rows")
            .fix(exclude));
        }
        self.validate_key()?;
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
        let mut ids = HashSet::new();
        let mut names = HashSet::new();
        match self.columns.iter().find(|column| !ids.insert(column.id) || !names.insert(column.name.to_lowercase())) {
            Some(twice) => Err(Error::stop(format!("the schema of {name} has the column {} twice", twice.name))
                .fix("rename one of the two: letter case does not count")
                .fix(exclude)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::schema;

    #[test]
    fn a_revision_by_name_never_reuses_the_id_of_a_dropped_column() {
        let mut old = schema(&["1 id int", "2 total int"]);
        old.traits.last_id = 3;
        let new = old.revised_by_name(schema(&["0 id int", "0 added int", "0 TOTAL bigint"])).unwrap();
        assert_eq!(new.columns.iter().map(|column| column.id).collect::<Vec<_>>(), [1, 4, 2]);
        assert_eq!(old.revised_by_name(schema(&["0 id int", "0 total smallint"])), None);
        assert_eq!(old.revised_by_name(schema(&["0 total int", "0 id int"])), None);
    }

    #[test]
    fn without_ids_a_new_name_may_be_any_column_that_is_gone() {
        let old = schema(&["1 id int", "2 card int", "3 phone int"]);
        for (match_by_id, names) in [(true, &["pan", "card"][..]), (false, &["pan", "card", "phone"])] {
            let mut new = schema(&["1 id int", "2 pan int"]);
            new.remember_names(&old, match_by_id);
            assert_eq!(new.columns[1].names().collect::<Vec<_>>(), names);
        }
    }

    #[test]
    fn tables_that_cannot_be_synced_are_refused() {
        let plain = schema(&["1 id int"]);
        assert!(plain.validate().is_ok());
        let federated = TableTraits { engine: Some("federated".into()), ..TableTraits::default() };
        for (table, cause) in [
            (Schema { traits: federated, ..plain }, "engine federated"),
            (schema(&["1 id int", "2 _VERSION int"]), "named _version"),
            (schema(&["1 id set('','a') collate latin1_bin"]), "empty label"),
            (schema(&["1 id int", "2 ID int"]), "ID twice"),
        ] {
            assert!(table.validate().unwrap_err().cause.contains(cause), "{cause}");
        }
    }
}
