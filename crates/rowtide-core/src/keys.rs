//! What a table's rows are known by: its own key, one that the user has named, or one that is made up.

use crate::{Collation, Column, ColumnTraits, ColumnType, Error, KeyPart, Result, Schema};

/// The column and key that a table without one gets.
const ROW_COLUMN: &str = "_row";
/// A hash in hexadecimal, a hyphen and a number.
const ROW_KEY_LENGTH: u32 = 32 + 1 + 20;

/// Whether two of its values read the same: the empty label, and no label at all.
fn is_ambiguous(column: &Column) -> bool {
    let kind = column.traits.logged_as.as_deref().unwrap_or(&column.kind);
    matches!(kind, ColumnType::Enum { labels, .. } | ColumnType::Set { labels, .. } if labels.contains(&String::new()))
}

impl Schema {
    /// Gives it the key that the user has `named`, if any. Otherwise it keeps its own, unless that cannot tell its rows
    /// apart once they are text.
    pub fn choose_key(&mut self, named: &[String]) {
        let places: Option<Vec<_>> = named.iter().map(|name| self.position(name)).collect();
        let parts = places.into_iter().flatten().map(|column| KeyPart { column, prefix: None }).collect();
        let is_other =
            !named.is_empty() && (parts != self.key || self.key.is_empty() || !self.traits.named_key.is_empty());
        if is_other || self.key_columns().any(is_ambiguous) {
            self.key = if is_other { parts } else { Vec::new() };
            self.traits.key_index = None;
            self.traits.descending.clear();
        }
        self.traits.named_key = if is_other { named.to_vec() } else { Vec::new() };
    }

    /// The schema as a target gets it. If it has no key, that is one more column, `_row`.
    pub fn with_row_key(&self) -> Schema {
        let mut schema = self.clone();
        if schema.key.is_empty() {
            let collation = Collation::new("ascii_bin").unwrap_or(Collation::binary());
            schema.key.push(KeyPart { column: schema.columns.len(), prefix: None });
            schema.columns.push(Column {
                id: Column::ID_BITS,
                name: ROW_COLUMN.into(),
                kind: ColumnType::VarChar { length: ROW_KEY_LENGTH, collation },
                fill: None,
                traits: ColumnTraits { required: true, ..ColumnTraits::default() },
            });
        }
        schema
    }

    /// Whether its key is the one that [`Schema::with_row_key`] makes up.
    pub fn has_row_key(&self) -> bool {
        self.key_columns().any(|column| column.id == Column::ID_BITS)
    }

    /// Says that the named key is none. `what` follows its columns' names.
    pub fn named_key_error(&self, what: &str) -> Error {
        let name = &self.name;
        Error::setup(format!("--key: ({}) of {name} {what}", self.traits.named_key.join(", ")))
            .fix("mend the rows, or name other columns")
            .fix(format!("leave that --key out, and {name} is synced as it is"))
    }

    pub(crate) fn validate_key(&self) -> Result<()> {
        let name = &self.name;
        // PostgreSQL's long types pass, as they do in a key of its own.
        let is_long = |column: &Column| {
            matches!(
                column.kind,
                ColumnType::Text { .. } | ColumnType::Blob { .. } | ColumnType::Json | ColumnType::Geometry(_)
            )
        };
        if let Some(missing) = self.traits.named_key.iter().find(|name| self.position(name).is_none()) {
            return Err(self.named_key_error(&format!("is no key, since there is no column {missing}")));
        }
        let is_unfit = |column: &&Column| is_long(column) || is_ambiguous(column);
        if let Some(column) = self.key_columns().find(is_unfit).filter(|_| !self.traits.named_key.is_empty()) {
            return Err(self.named_key_error(&format!(
                "is no key that a target can have, since {} is a {}",
                column.name, column.kind
            )));
        }
        if self.key.is_empty() && self.position(ROW_COLUMN).is_some() {
            return Err(Error::setup(format!(
                "{name} has no key, and a column named {ROW_COLUMN}, which rowtide needs for one"
            ))
            .fix(format!("name its key with --key '{}=COLUMN'", name.table))
            .fix(format!("leave it out with --exclude {}", name.table)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::fixtures::schema;

    fn key(columns: &[&str], named: &[&str]) -> Result<Vec<String>, String> {
        let mut table = schema(columns);
        table.choose_key(&Vec::from_iter(named.iter().map(|name| (*name).to_owned())));
        table.validate().map_err(|error| error.cause)?;
        Ok(table.with_row_key().key_columns().map(|column| column.name.clone()).collect())
    }

    #[test]
    fn a_key_is_named_or_its_own_or_made_up() {
        assert_eq!(key(&["1 id int", "2 a int", "3 b int"], &["B", "a"]).unwrap(), ["b", "a"]);
        assert_eq!(key(&["1 id int"], &[]).unwrap(), ["id"]);
        assert_eq!(key(&["1 id enum('a','') collate latin1_bin"], &[]).unwrap(), ["_row"]);
        assert!(key(&["1 id int"], &["day"]).unwrap_err().contains("no column day"));
        assert!(key(&["1 id int", "2 a json"], &["a"]).unwrap_err().contains("a is a json"));
        assert!(key(&["1 id set('','a') collate latin1_bin", "2 _ROW int"], &[]).unwrap_err().contains("named _row"));
    }
}
