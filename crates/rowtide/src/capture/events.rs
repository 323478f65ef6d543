//! Where a log puts what it has read.

use crate::api::{Checkpoint, Completeness, RunContext, SourceOptions};
use crate::transform::Transforms;
use rowtide_core::capture::{Capture, Progress, TableId, TargetStatus};
use rowtide_core::{Origin, Result, Schema, TableName};
use std::time::{Duration, Instant};

/// The capture, with the way on for its steps, and what it must know of the transforms further on.
pub struct Events<'a> {
    /// Takes rows and schema changes.
    pub capture: Capture,
    /// What to read, and how.
    pub options: &'a SourceOptions,
    context: &'a RunContext<'a>,
    pub(super) transforms: Transforms,
    pub(super) completeness: Completeness,
    pub(super) caught_up: Option<Instant>,
    last_commit: Duration,
    has_begun: bool,
}

impl<'a> Events<'a> {
    pub(super) fn new(capture: Capture, completeness: Completeness, context: &'a RunContext<'a>) -> Result<Self> {
        let options = context.setup.options;
        Ok(Self {
            capture,
            options,
            context,
            transforms: Transforms::without_key(options.rules.clone())?,
            completeness,
            caught_up: None,
            last_commit: Duration::ZERO,
            has_begun: false,
        })
    }

    /// Says where the next changes come from. Call it as each transaction begins.
    #[inline]
    pub fn begin(&mut self, origin: Origin) {
        self.last_commit = Duration::from_millis(origin.time_ms);
        self.has_begun = true;
        self.capture.begin_transaction(origin);
    }

    /// The source's time since 1970, without asking the source.
    pub fn source_clock(&self) -> Duration {
        self.context.dispatcher.source_clock()
    }

    /// Passes the capture's steps on, and waits until the target has room for more.
    ///
    /// `checkpoint` gives the place of the last transaction's end, even in the middle of the next.
    #[inline]
    pub fn emit(&mut self, checkpoint: impl Fn(Progress) -> Checkpoint) -> Result<()> {
        self.capture.check()?;
        if !self.capture.has_steps() {
            return Ok(());
        }
        self.push(checkpoint);
        self.context.dispatcher.wait_for_room()
    }

    pub(super) fn push(&mut self, checkpoint: impl Fn(Progress) -> Checkpoint) {
        while let Some(step) = self.capture.next_step() {
            self.context.dispatcher.push(step.map(|progress| {
                let mut checkpoint = checkpoint(progress);
                checkpoint.completeness = self.completeness;
                checkpoint.caught_up = self.caught_up;
                checkpoint
            }));
        }
    }

    /// Keeps hidden columns hidden through DDL, or fails if it would uncover one. Call it before following the DDL.
    ///
    /// `renames` has the old and the new name of each table that it renames, in order.
    pub fn note_ddl(&mut self, drops: impl Fn(&TableName) -> bool, renames: &[(&TableName, &TableName)]) -> Result<()> {
        self.capture.drop_previous_schemas(drops);
        self.transforms.note_renames(&mut self.capture, &self.options.filter, renames)
    }

    /// Whether this next schema gives a column a name that is masked, so that its older rows lack the masked values.
    pub fn masks_anew(&self, table: TableId, next: &Schema) -> bool {
        self.capture.schema(table).is_some_and(|old| self.transforms.masks_anew(old, next))
    }

    /// Whether the target had this source table as the session began.
    pub fn is_in_target(&self, table: &TableName) -> bool {
        self.context.target_status.generations.contains_key(&self.transforms.part_of(table))
    }

    /// The tables that the target had as the session began, by their names there.
    pub fn tables_in_target(&self) -> impl Iterator<Item = &TableName> {
        self.context.target_status.generations.keys()
    }

    /// What the target has said of the capture's tables, under their names in the source.
    pub(super) fn target_status(&self) -> TargetStatus {
        let tables = self.capture.names();
        let status = &self.context.target_status;
        let generation =
            |table: &TableName| Some((table.clone(), *status.generations.get(&self.transforms.part_of(table))?));
        TargetStatus {
            generations: tables.iter().filter_map(generation).collect(),
            reshaped: self.transforms.changed_since(&self.context.setup.saved.rules, tables.iter()),
            ..status.clone()
        }
    }

    /// When the last transaction was committed, or zero if none has been read.
    pub(super) fn last_commit(&self) -> Duration {
        self.last_commit
    }

    /// Whether a transaction has begun since the last call.
    pub(super) fn take_has_begun(&mut self) -> bool {
        std::mem::take(&mut self.has_begun)
    }
}
