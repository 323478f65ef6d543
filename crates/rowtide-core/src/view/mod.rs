//! A table as `--where` and `--embed` have it read: only some of its rows, each with related rows inside it.
//!
//! [`Binder`] holds the user's rules against schemas. The result is a [`Schema`] that carries its [`View`], so that
//! whoever reads a table by that schema reads the view. All I/O goes through [`Querier`].

mod binder;
mod condition;
mod documents;
mod querier;

pub use binder::{Binder, EmbedRule, ViewRules};
pub use condition::Condition;
pub use documents::read_documents;
pub use querier::{Dialect, Querier, Reference};

use crate::{Column, Schema};
use std::sync::Arc;

/// What a reader must do beside reading a table's own columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// The SQL that rows must meet.
    pub predicate: Option<String>,
    /// The columns whose values are compared by that, or by a join.
    pub compared: Vec<Column>,
    /// One for each of the schema's last columns. Such a cell holds the embedded rows, each packed as one cell of bytes.
    pub embeds: Vec<Embed>,
}

/// The rows of one table that lie inside those of another, the *outer* one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Embed {
    /// The embedded table, with a view of its own.
    pub schema: Arc<Schema>,
    /// The places of the outer table's join columns.
    pub outer: Vec<usize>,
    /// The places of the embedded table's, in the same order.
    pub inner: Vec<usize>,
    /// Whether it is an array. If not, it is an object or NULL.
    pub is_many: bool,
}

impl Schema {
    /// What its rows hold of other tables.
    pub fn embeds(&self) -> &[Embed] {
        self.traits.view.as_ref().map_or(&[], |view| &view.embeds)
    }

    /// The columns that the source's table has.
    pub fn own_columns(&self) -> &[Column] {
        &self.columns[..self.columns.len() - self.embeds().len()]
    }

    /// The SQL that its rows must meet.
    pub fn predicate(&self) -> Option<&str> {
        self.traits.view.as_ref()?.predicate.as_deref()
    }

    /// The columns whose values a read of it compares.
    pub fn compared_columns(&self) -> impl Iterator<Item = &Column> {
        self.key_columns().chain(self.traits.view.iter().flat_map(|view| &view.compared))
    }

    /// The same, with a change to its view.
    pub fn with_view(&self, change: impl FnOnce(&mut View)) -> Schema {
        let mut schema = self.clone();
        change(Arc::make_mut(schema.traits.view.get_or_insert_default()));
        schema
    }

    /// The way from it to each embedded table at any depth, with outer ones first.
    pub fn embed_paths(&self) -> Vec<Vec<&Embed>> {
        let mut paths = Vec::new();
        for embed in self.embeds() {
            paths.push(vec![embed]);
            paths.extend(embed.schema.embed_paths().into_iter().map(|rest| [vec![embed], rest].concat()));
        }
        paths
    }
}
