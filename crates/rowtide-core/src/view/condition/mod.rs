//! The condition of a `--where`. The source's own WHERE defines what it means.
//!
//! Numbers, and MySQL's dates and times, are compared here. For all else, such as collated text, the server is asked what the test
//! makes of each distinct value, many values at a time.

mod compare;
mod parse;
mod sql;
#[cfg(test)]
mod tests;

pub(super) use compare::{Family, compare_decimals};

use super::Querier;
use super::documents::integer_column;
use crate::{Cell, Column, Error, Fault, Key, Result, Row, RowWriter, Schema};
use compare::Exact;
use foldhash::HashMap;
use std::cmp::Ordering;

/// PostgreSQL gives at most 1,664 columns.
const VALUES_PER_QUERY: usize = 1000;
const QUERY_BYTES: usize = 1 << 20;
/// The server's answers are forgotten when their values take more than this.
const REMEMBERED_BYTES: usize = 4 << 20;
/// Roughly what a map spends on an entry.
const ENTRY_BYTES: usize = 48;

#[derive(Clone, Debug)]
enum Operand {
    /// By its place in the schema.
    Column(usize),
    Null,
    Boolean(bool),
    /// In SQL's own spelling.
    Number(String),
    /// With the keyword of its type, as in `DATE '2024-05-01'`, or else with an empty one.
    Text(&'static str, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Is(Ordering),
    IsNot(Ordering),
}

/// A question about one column.
#[derive(Debug)]
enum Test {
    Compare(Operator, Operand),
    In(Vec<Operand>),
    Like { pattern: String, escape: Option<String>, ignores_case: bool },
}

#[derive(Debug)]
enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    Not(Box<Node>),
    /// `IS TRUE` or `IS FALSE`, which is never NULL.
    Is(bool, Box<Node>),
    IsNull(usize),
    /// By its place in [`Condition::atoms`].
    Atom(usize),
}

#[derive(Debug)]
struct Atom {
    column: usize,
    test: Test,
    /// `None` if the server must be asked.
    exact: Option<Exact>,
    /// What the server has said, by the packed cells that the test looks at.
    answers: HashMap<Vec<u8>, Option<bool>>,
}

impl Atom {
    fn places(&self) -> impl Iterator<Item = usize> {
        let other = if let Test::Compare(_, Operand::Column(other)) = self.test { Some(other) } else { None };
        [self.column].into_iter().chain(other)
    }

    /// False if a cell is NULL, which makes any test NULL, or absent.
    fn pack(&self, row: Row<'_>, out: &mut Vec<u8>) -> bool {
        out.clear();
        let mut cells = self.places().map(|place| row.cell(place));
        cells.all(|cell| {
            out.push_cell(cell);
            !matches!(cell, Cell::Null | Cell::Absent)
        })
    }
}

/// A condition that has been held against one schema.
#[derive(Debug)]
pub struct Condition {
    root: Node,
    atoms: Vec<Atom>,
    schema: Schema,
    /// The places of the columns that it names, sorted.
    places: Vec<usize>,
    remembered_bytes: usize,
}

impl Condition {
    /// The columns that it names.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.places.iter().map(|place| &self.schema.columns[*place])
    }

    /// Whether some of its tests cannot be decided here.
    pub fn asks_server(&self) -> bool {
        self.atoms.iter().any(|atom| atom.exact.is_none())
    }

    /// Fails if the server no longer takes a value for one of the user's own types, as after an enum's label is renamed.
    pub(super) fn check_labels(&mut self, querier: &mut dyn Querier) -> Result<()> {
        for place in 0..self.atoms.len() {
            let atom = &self.atoms[place];
            if self.schema.columns[atom.column].kind.as_postgres().is_some_and(|kind| !kind.is_built_in()) {
                let nulls = Key::from_iter(atom.places().map(|_| Cell::Null));
                self.ask(place, &mut vec![nulls], querier).map_err(|error| Self::refusal(error, &self.schema))?;
            }
        }
        Ok(())
    }

    /// Blames the table's condition for an error of a query that had it.
    pub fn refusal(error: Error, schema: &Schema) -> Error {
        if ![Fault::Stop, Fault::Setup].contains(&error.fault) {
            return error;
        }
        error
            .context(format!("the source refuses the --where on {}", schema.name))
            .fix("mend it")
            .into_fault(Fault::Setup)
    }

    /// Asks the server whatever [`Condition::holds`] must know for these rows.
    pub fn prepare<'a>(
        &mut self,
        rows: impl Iterator<Item = Row<'a>> + Clone,
        querier: &mut dyn Querier,
    ) -> Result<()> {
        if self.remembered_bytes > REMEMBERED_BYTES {
            self.remembered_bytes = 0;
            self.atoms.iter_mut().for_each(|atom| atom.answers.clear());
        }
        let mut packed = Vec::new();
        for place in 0..self.atoms.len() {
            let atom = &mut self.atoms[place];
            let mut unknown = Vec::new();
            for row in rows.clone().take_while(|_| atom.exact.is_none()) {
                if atom.pack(row, &mut packed) && !atom.answers.contains_key(&packed) {
                    self.remembered_bytes += packed.len() + ENTRY_BYTES;
                    atom.answers.insert(packed.clone(), None);
                    unknown.push(Key(packed.clone()));
                }
            }
            while !unknown.is_empty() {
                self.ask(place, &mut unknown, querier)?;
            }
        }
        Ok(())
    }

    /// Takes as many values off the list as fit in one query.
    fn ask(&mut self, place: usize, unknown: &mut Vec<Key>, querier: &mut dyn Querier) -> Result<()> {
        let dialect = querier.dialect();
        let atom = &self.atoms[place];
        let mut query = String::new();
        let mut asked = Vec::new();
        while let Some(cells) = unknown.pop_if(|_| asked.len() < VALUES_PER_QUERY && query.len() < QUERY_BYTES) {
            let value = |place: usize| {
                dialect.value(cells.cells().cell(usize::from(place != atom.column)), &self.schema.columns[place])
            };
            let test = atom.sql(dialect, &value);
            query += if asked.is_empty() { "SELECT " } else { ", " };
            // Without a name, MySQL would send the expression back as one.
            query += &format!("CASE {test} WHEN TRUE THEN 1 WHEN FALSE THEN 0 END AS a");
            asked.push(cells);
        }
        let columns = vec![integer_column(&self.schema); asked.len()];
        let result =
            Schema { columns, ..Schema::default() }.with_view(|view| view.compared.extend(self.columns().cloned()));
        let found = querier.select(query.as_bytes(), &result, usize::MAX)?;
        let answers = Row(&found.bytes).map(|cell| (cell != Cell::Null).then(|| cell.identity() == b"1"));
        self.atoms[place].answers.extend(asked.into_iter().map(|cells| cells.0).zip(answers));
        Ok(())
    }

    /// Whether the row is selected. `None` if it lacks a column that would tell. The row must have been
    /// [prepared](Condition::prepare) for.
    #[inline]
    pub fn holds(&self, row: Row<'_>, scratch: &mut Vec<u8>) -> Option<bool> {
        let mut lacks_column = false;
        let truth = self.evaluate(&self.root, row, scratch, &mut lacks_column);
        (!lacks_column).then_some(truth == Some(true))
    }

    /// `None` is SQL's NULL.
    fn evaluate(&self, node: &Node, row: Row<'_>, scratch: &mut Vec<u8>, lacks_column: &mut bool) -> Option<bool> {
        let mut cell = |place: usize| {
            let cell = row.cell(place);
            *lacks_column |= cell == Cell::Absent;
            Some(cell).filter(|cell| !matches!(cell, Cell::Null | Cell::Absent))
        };
        match node {
            Node::IsNull(place) => Some(cell(*place).is_none()),
            Node::Atom(place) => {
                let atom = &self.atoms[*place];
                let first = cell(atom.column)?;
                let second = atom.places().nth(1).map_or(Some(first), cell)?;
                match &atom.exact {
                    Some(exact) => exact.test(first.identity(), second.identity()),
                    None => atom.pack(row, scratch).then(|| *atom.answers.get(scratch)?).flatten(),
                }
            }
            Node::Not(inner) => self.evaluate(inner, row, scratch, lacks_column).map(|truth| !truth),
            Node::Is(wanted, inner) => Some(self.evaluate(inner, row, scratch, lacks_column) == Some(*wanted)),
            Node::All(nodes) | Node::Any(nodes) => {
                let decisive = matches!(node, Node::Any(_));
                let mut outcome = Some(!decisive);
                for node in nodes {
                    match self.evaluate(node, row, scratch, lacks_column) {
                        Some(truth) if truth == decisive => return Some(decisive),
                        Some(_) => {}
                        None => outcome = None,
                    }
                }
                outcome
            }
        }
    }
}
