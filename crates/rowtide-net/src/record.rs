//! A row of a query's result, for queries that are not about speed.

use std::str::FromStr;

/// One row of a query's result. Each field is the server's text, or `None` for NULL.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record(pub Vec<Option<Vec<u8>>>);

impl Record {
    /// The field at `index`. `None` if it is NULL, or if the row has no such field.
    pub fn bytes(&self, index: usize) -> Option<&[u8]> {
        self.0.get(index)?.as_deref()
    }

    /// The field as text, with invalid UTF-8 replaced. It is empty if the field is NULL or missing.
    pub fn text(&self, index: usize) -> String {
        String::from_utf8_lossy(self.bytes(index).unwrap_or_default()).into_owned()
    }

    /// All fields as text. `None` is NULL.
    pub fn texts(&self) -> Vec<Option<String>> {
        (0..self.0.len()).map(|index| self.bytes(index).map(|_| self.text(index))).collect()
    }

    /// The field, parsed. `None` if it is NULL, missing, or not a `T`.
    pub fn number<T: FromStr>(&self, index: usize) -> Option<T> {
        self.text(index).parse().ok()
    }
}
