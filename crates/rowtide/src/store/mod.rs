//! What all targets share that keep one row for each key, and take only higher versions.
//!
//! A store's URL implements [`StoreTarget`], which makes it a [`Target`]. For the writing, it implements
//! [`sql::SqlStore`] if it has transactions, and [`cas::CasStore`] if it has only compare-and-swap. Those layers keep
//! rowtide's own records, which `docs/formats.md` describes.

pub mod cas;
pub mod cells;
mod check;
mod health;
pub mod merge;
pub mod metadata;
pub mod names;
mod rejects;
pub mod sql;

pub use rejects::RejectedRows;

use crate::api::{
    Endpoint, Gathering, Inspector, Sink, Target, TargetCapabilities, TargetContext, TargetOptions, Writer,
};
use health::StoreHealth;
use merge::{Merging, ShardStore};
use metadata::MetadataStore;
use rowtide_core::guard::Guard;
use rowtide_core::{Error, Result, Schema, TableName};

/// A store, before anything has been made in it.
pub trait StoreTarget: Endpoint {
    /// Whether it can take over tables that the user has made.
    const CAN_ADOPT: bool;
    /// Whether its sink is that of [`sql::sink`].
    const HAS_TRANSACTIONS: bool = false;
    /// As in [`TargetCapabilities`].
    const GATHERING: Gathering = Gathering::PROMPT;

    /// Creates rowtide's own tables if they are missing, and gives the [`sink`].
    fn connect(&self, context: &TargetContext<'_>) -> Result<Sink>;

    /// A way to read it that creates nothing.
    fn inspect(&self, options: &TargetOptions) -> Result<Box<dyn Inspector>>;
}

impl<S: StoreTarget> Target for S {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities {
            is_store: true,
            can_adopt: S::CAN_ADOPT,
            has_transactions: S::HAS_TRANSACTIONS,
            gathering: S::GATHERING,
            ..TargetCapabilities::STREAM
        }
    }

    fn check(&self, tables: &[(TableName, Schema)], options: &TargetOptions) -> Result<Vec<Error>> {
        check::problems(&mut *self.inspect(options)?, tables, options.adopt)
    }

    fn foresee_refusals(&self, tables: &[Schema], options: &TargetOptions) -> Result<Vec<Error>> {
        self.inspect(options)?.refusals(tables)
    }

    fn open(&self, context: &TargetContext<'_>) -> Result<Sink> {
        self.connect(context)
    }

    fn inspector(&self, options: &TargetOptions) -> Result<Option<Box<dyn Inspector>>> {
        self.inspect(options).map(Some)
    }
}

/// Puts a guard before each of the `writers`, and has `metadata` keep the account of what they have written.
pub fn sink<S: ShardStore + Send + 'static>(
    writers: impl IntoIterator<Item = S>,
    metadata: impl MetadataStore + 'static,
    context: &TargetContext<'_>,
) -> Sink {
    let guarded = |store| Box::new(Guard::new(Merging::new(store), context.feed)) as Box<dyn Writer>;
    Sink { writers: writers.into_iter().map(guarded).collect(), health: Box::new(StoreHealth::new(metadata, context)) }
}
