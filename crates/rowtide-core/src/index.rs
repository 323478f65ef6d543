//! A table's secondary indexes.

use crate::KeyPart;
use serde::{Deserialize, Serialize};

/// An index that a target can have too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredIndex", into = "StoredIndex")]
pub struct Index {
    /// Its name in the source. It is empty if that is not known.
    pub name: String,
    /// Its columns.
    pub parts: Vec<KeyPart>,
    /// Whether it indexes words, and not whole values.
    pub is_fulltext: bool,
}

/// An index without a name is stored as its parts alone.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredIndex {
    Parts(Vec<KeyPart>),
    Named { name: String, parts: Vec<KeyPart>, fulltext: bool },
}

impl From<StoredIndex> for Index {
    fn from(stored: StoredIndex) -> Self {
        match stored {
            StoredIndex::Parts(parts) => Self { parts, ..Self::default() },
            StoredIndex::Named { name, parts, fulltext } => Self { name, parts, is_fulltext: fulltext },
        }
    }
}

impl From<Index> for StoredIndex {
    fn from(Index { name, parts, is_fulltext }: Index) -> Self {
        if name.is_empty() { Self::Parts(parts) } else { Self::Named { name, parts, fulltext: is_fulltext } }
    }
}

impl Index {
    /// The same index in another schema of its table. `None` if `moved` finds no place there for one of its parts.
    pub fn moved(&self, moved: impl Fn(&KeyPart) -> Option<KeyPart>) -> Option<Self> {
        Some(Self { parts: self.parts.iter().map(moved).collect::<Option<_>>()?, ..self.clone() })
    }

    /// Whether the two differ at most in their names.
    pub fn is_like(&self, other: &Self) -> bool {
        self.parts == other.parts && self.is_fulltext == other.is_fulltext
    }
}
