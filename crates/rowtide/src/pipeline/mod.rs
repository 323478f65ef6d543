//! Joins a source to a target, and decides what to do when either fails.
//!
//! It knows connectors only through the traits of `api`, and asks what they can do.

mod audit;
mod checkpointer;
mod compare;
mod dispatcher;
mod forget;
pub mod preflight;
mod reporter;
mod run;
mod shards;
mod standby;
mod validate;
pub mod verify;
mod views;
mod watchdog;

pub use audit::AuditEvery;
pub use forget::forget;
pub use reporter::start_reporter;
pub use run::run;
pub use standby::await_state;
pub use validate::no_place_for_dead_letters;
pub use watchdog::start_watchdog;

use crate::api::{Purpose, Selection, Status, TargetContext, TargetOptions};
use crate::api::{Recovery, SavedState, Source, SourceOptions, SourceSetup, StateLocation, Target};
use crate::transform::Transforms;
use rowtide_core::capture::GapPolicy;
use rowtide_core::guard::Feed;
use rowtide_core::{Error, Result};
use std::sync::Arc;

/// One sync, as the user has described it. Nothing has been connected to yet.
#[derive(Clone)]
pub struct Pipeline {
    /// Where changes come from.
    pub source: Arc<dyn Source>,
    /// What is read there, and how.
    pub source_options: SourceOptions,
    /// What happens to tables on the way. Its rules are also in the source's options.
    pub transforms: Transforms,
    /// Whether columns that were hidden so far may now be sent as they are.
    pub uncover: bool,
    /// Where changes go.
    pub target: Arc<dyn Target>,
    /// How they are written.
    pub target_options: TargetOptions,
    /// `None` if progress is kept only in memory, or by a broker.
    pub state: Option<Arc<dyn StateLocation>>,
    /// How often the audit goes over each table. `None` if the user has not said.
    pub audit_every: Option<AuditEvery>,
    /// A digest of the settings that decide what is sent, apart from the choice of tables and the transforms.
    pub settings_digest: String,
}

impl Pipeline {
    /// The state as it is now, without taking it.
    pub fn peek_state(&self) -> Result<Option<SavedState>> {
        self.state.as_ref().map_or(Ok(None), |location| location.open().peek())
    }

    /// For a command about a sync: unless it names tables itself, it means those of that sync.
    pub fn inheriting(&self, saved: &Selection) -> Self {
        let mut pipeline = self.clone();
        let filter = &mut pipeline.source_options.filter;
        if filter.selection().is_empty() {
            *filter = filter.with_selection(saved.clone());
        }
        pipeline
    }

    /// How much of its log the source keeps for this sync, if it keeps any.
    pub fn held_log_bytes(&self, saved: &SavedState) -> Option<u64> {
        self.source.log_meter(self.source_setup(saved)).and_then(|mut meter| meter())
    }

    /// Whether rules that do not fit a table are refused. If they have held before, that table is only set aside.
    fn is_strict(&self, saved: &SavedState) -> bool {
        saved.rules != *self.transforms.rules() || self.source_options.purpose == Purpose::Check
    }

    fn skips_snapshots(&self) -> bool {
        self.source.capabilities().can_snapshot && !self.source_options.initial_snapshot
    }

    /// Why this sync could not audit its target, if it could not.
    fn audit_obstacle(&self) -> Option<Error> {
        let (cause, fix) = match () {
            () if !self.source.capabilities().can_snapshot || !self.target.capabilities().is_store => (
                "--audit-every needs a database as the source, and a store as the target",
                "leave it out. Behind a queue or a file, run `rowtide verify --repair` on a timer",
            ),
            () if self.skips_snapshots() => {
                ("--audit-every would bring the rows that --no-snapshot and --start-at leave out", "leave it out")
            }
            () => return None,
        };
        Some(Error::setup(cause).fix(fix))
    }

    /// All that is written to: the target, and the dead letters.
    fn outputs(&self) -> impl Iterator<Item = &dyn Target> {
        [&self.target].into_iter().chain(&self.target_options.dead_letters).map(|output| &**output)
    }

    fn source_setup<'a>(&'a self, saved: &'a SavedState) -> SourceSetup<'a> {
        SourceSetup { options: &self.source_options, saved, target: &*self.target }
    }

    /// What this source makes possible when the target loses something.
    fn target_context(&self, status: &Arc<Status>) -> TargetContext<'_> {
        let source = self.source.capabilities();
        let options = &self.source_options;
        let accepts_gaps = options.gaps == GapPolicy::Accept;
        TargetContext {
            options: &self.target_options,
            feed: match () {
                () if source.captures => Feed::Capture,
                // A queue's consumer has no other way past the messages of a state that another has overtaken.
                () if source.is_queue && accepts_gaps => Feed::MessagesWithGaps,
                () => Feed::Messages,
            },
            database: source.can_snapshot.then(|| self.source.identity()),
            // Whoever only passes some messages on would count as a capture that has stopped.
            heartbeats: (source.captures || !options.once).then(|| (self.source.identity(), status.clone())),
            recovery: Recovery {
                finds_lost_tables: source.captures,
                may_forget: accepts_gaps || !source.is_queue,
                watches_tables: !options.once && (source.can_replay || source.is_queue),
                own_tables: options.rules.is_empty().then(|| options.filter.clone()),
            },
        }
    }
}
