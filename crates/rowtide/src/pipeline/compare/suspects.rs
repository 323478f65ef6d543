//! Rows that have differed once, and what becomes of them when they are read again.

use super::sides::{KEYS_PER_READ, Sides, Table};
use rowtide_core::{Key, Result, Row};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

pub const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A row that flips between two states could look still for a while, so it must for this many looks.
pub const LEAST_LOOKS: u32 = 10;

/// One way in which the target differs from the source.
pub enum Difference {
    /// The table is missing, has other columns, or has no key and other rows, as this text says.
    Table(String),
    /// The target has a row under this name, which is no key of the table.
    Stray(String),
    /// Only the source has the row.
    Missing(Key),
    /// Only the target has the row.
    Extra(Key),
    /// Both have the row, and these columns differ.
    Different(Key, Vec<String>),
}

impl Difference {
    /// The row that it is about. `None` if only a snapshot can mend it.
    pub fn into_key(self) -> Option<Key> {
        match self {
            Self::Missing(key) | Self::Extra(key) | Self::Different(key, _) => Some(key),
            Self::Table(_) | Self::Stray(_) => None,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(what) => f.write_str(what),
            Self::Stray(name) => write!(f, "extra {name:?}, which is no key of this table"),
            Self::Missing(key) => write!(f, "missing {key:?}"),
            Self::Extra(key) => write!(f, "extra {key:?}"),
            Self::Different(key, columns) => write!(f, "different {key:?} in {}", columns.join(", ")),
        }
    }
}

/// What has been seen of a row in the source.
#[derive(Clone, Copy, PartialEq)]
enum Seen {
    Nothing,
    /// It was the same at every look, and has this hash.
    Still(u64),
    Changing,
}

/// Rows of one table that are not cleared yet.
pub struct Suspects(Vec<(Key, Seen)>);

impl Suspects {
    pub fn new(keys: impl IntoIterator<Item = Key>) -> Self {
        Self(keys.into_iter().map(|key| (key, Seen::Nothing)).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Reads the rows on both sides, and gives how they differ now. A row is cleared once it is equal. One that keeps
    /// changing may never be, and is left to the writer if the target `has_writer`.
    pub fn look(&mut self, sides: &mut Sides, table: &Table, has_writer: bool) -> Result<Vec<Difference>> {
        let mut differences = Vec::new();
        for some in std::mem::take(&mut self.0).chunks(KEYS_PER_READ) {
            let keys: Vec<_> = some.iter().map(|(key, _)| key.clone()).collect();
            let held = sides.target_rows(table, &keys)?;
            let rows = sides.source_rows(&table.source, &keys)?.into_iter().zip(held);
            for ((key, earlier), (row, held)) in some.iter().zip(rows) {
                let now = Seen::Still(BuildHasherDefault::<DefaultHasher>::default().hash_one(&row));
                let seen = if [Seen::Nothing, now].contains(earlier) { now } else { Seen::Changing };
                differences.push(match (row, held) {
                    _ if seen == Seen::Changing && has_writer => continue,
                    (None, None) => continue,
                    (None, Some(_)) => Difference::Extra(key.clone()),
                    (Some(_), None) => Difference::Missing(key.clone()),
                    (Some(row), Some(held)) => match sides.differing(table, Row(&row), &held) {
                        columns if columns.is_empty() => continue,
                        columns => Difference::Different(key.clone(), columns),
                    },
                });
                self.0.push((key.clone(), seen));
            }
        }
        Ok(differences)
    }
}
