//! What filters and documents ask of a database. Each connector spells the SQL, and runs it.

use crate::capture::Rows;
use crate::{Cell, Column, Result, Schema, TableName};

/// How one database spells SQL. Whatever text goes in stays text.
pub trait Dialect: Sync {
    /// The name of a column, quoted.
    fn name(&self, name: &str) -> String;

    /// The table, as a query names it.
    fn table(&self, schema: &Schema) -> String;

    /// Text as a literal.
    fn text(&self, text: &str) -> String;

    /// The expression that gives the column's exact value.
    fn selected(&self, column: &Column) -> String;

    /// An expression that compares as the column would, if it held this cell.
    fn value(&self, cell: Cell<'_>, column: &Column) -> String;

    /// A table for a FROM clause, with these columns. Each row is a list of expressions, and there is at least one.
    fn derived_table(&self, columns: &[String], rows: &[Vec<String>]) -> String;
}

/// A foreign key, whatever its actions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// The table that it refers to.
    pub parent: TableName,
    /// Each column of the table that has it, with the parent's that it refers to.
    pub columns: Vec<(String, String)>,
}

/// A connection to the source, which only reads. After an error, it has left any snapshot.
pub trait Querier {
    /// How its statements are spelt.
    fn dialect(&self) -> &'static dyn Dialect;

    /// Makes all queries until `end_snapshot` see the database as it is at one moment.
    fn begin_snapshot(&mut self) -> Result<()>;

    /// Ends that.
    fn end_snapshot(&mut self) -> Result<()>;

    /// Runs a query whose result has the schema's columns. Once the rows are past `max_bytes`, the rest is left out.
    fn select(&mut self, query: &[u8], schema: &Schema, max_bytes: usize) -> Result<Rows>;

    /// The table's foreign keys, as the catalog shows them now.
    fn references(&mut self, table: &TableName) -> Result<Vec<Reference>>;

    /// Fails if the server compares the column in a way that its type does not show.
    fn check_comparable(&mut self, _table: &TableName, _column: &Column) -> Result<()> {
        Ok(())
    }

    /// Whether the log holds the whole old row of each of the table's updates and deletes.
    fn logs_old_rows(&mut self, table: &TableName) -> Result<bool>;
}
