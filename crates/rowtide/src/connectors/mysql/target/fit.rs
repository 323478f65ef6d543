//! Makes a table fit that the source takes as it is, and that the target refuses with our column and our settings.
//!
//! Nothing is given up beforehand. The server's error says which step is needed, and every step keeps the values.

use super::types;
use rowtide_core::{Column, ColumnType, Error, Schema};
use rowtide_mysql::Dialect;
use std::collections::HashSet;

/// InnoDB's limit, of which the version column takes one.
const MAX_COLUMNS: usize = 1017;
/// InnoDB takes a column of this name for its own document id, which cannot be NULL.
const DOCUMENT_ID: &str = "FTS_DOC_ID";
/// `ER_TOO_BIG_ROWSIZE`, and `ER_TOO_BIG_FIELDLENGTH` for a string in a wider character set.
const TOO_LARGE: [u32; 2] = [1118, 1074];
const DUPLICATE_LABEL: u32 = 1291;
/// `ER_CANT_CREATE_GEOMETRY_OBJECT`: MySQL has no empty geometry, as MariaDB does.
pub(super) const NO_GEOMETRY: u32 = 1416;
/// The most bytes that a string may take within the row, at each step. Up to 40, moving it out would save nothing.
const LONGEST_INLINE: [u32; 4] = [u32::MAX, 255, 40, 40];

/// How far a table departs from the source's types.
#[derive(Clone, Copy, Default)]
pub(super) struct Fit {
    /// An index into `LONGEST_INLINE`.
    step: usize,
    exact_labels: bool,
    geometry_as_bytes: bool,
}

impl Fit {
    /// What to try after the server has refused a statement with this error. `None` if nothing is left.
    pub fn after(self, error: &Error) -> Option<Self> {
        match error.code? {
            code if TOO_LARGE.contains(&code) && self.step + 1 < LONGEST_INLINE.len() => {
                Some(Self { step: self.step + 1, ..self })
            }
            DUPLICATE_LABEL if !self.exact_labels => Some(Self { exact_labels: true, ..self }),
            NO_GEOMETRY if !self.geometry_as_bytes => Some(Self { geometry_as_bytes: true, ..self }),
            _ => None,
        }
    }

    /// Whether InnoDB must take the table although its longest possible row would not fit a page.
    pub fn needs_lax_innodb(self) -> bool {
        self.step + 1 == LONGEST_INLINE.len()
    }

    /// The type that stands in for `kind`.
    pub fn kind(self, kind: &ColumnType, is_key: bool, dialect: &Dialect) -> ColumnType {
        use ColumnType::*;
        let is_long = |bytes: u32| !is_key && bytes > LONGEST_INLINE[self.step];
        let exact = |collation| types::stand_in(collation, kind, is_key, dialect);
        match kind {
            Char { length, collation } | VarChar { length, collation } => {
                let bytes = length * dialect.bytes_per_character(collation);
                let size = if bytes > u16::MAX.into() { 3 } else { 2 };
                if is_long(bytes) { Text { size, collation: collation.clone() } } else { kind.clone() }
            }
            Binary(length) | VarBinary(length) if is_long(*length) => Blob { size: 2 },
            Enum { labels, collation } if self.exact_labels => {
                Enum { labels: distinct(labels), collation: exact(collation) }
            }
            Set { labels, collation } if self.exact_labels && distinct(labels) != *labels && !is_key => {
                Text { size: 2, collation: exact(collation) }
            }
            Set { labels, collation } if self.exact_labels => {
                Set { labels: labels.clone(), collation: exact(collation) }
            }
            Geometry(_) if self.geometry_as_bytes => Blob { size: 4 },
            _ => kind.clone(),
        }
    }
}

fn distinct(labels: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    labels.iter().filter(|label| seen.insert(*label)).cloned().collect()
}

pub(super) fn is_document_id(column: &Column) -> bool {
    column.name == DOCUMENT_ID
}

/// Why nothing can make the table fit, if that shows without trying.
pub(super) fn obstacle(schema: &Schema) -> Option<Error> {
    let count = schema.columns.len();
    (count >= MAX_COLUMNS).then(|| {
        let table = &schema.name.table;
        Error::stop(format!(
            "{table} has {count} columns, and the target can hold {} beside the version",
            MAX_COLUMNS - 1
        ))
        .fix("leave some out with --exclude-columns")
        .of_one_table()
    })
}
