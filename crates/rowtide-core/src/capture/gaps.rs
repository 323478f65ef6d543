//! Where the log cannot say what a table holds: requests a snapshot, warns or fails, as the gap policy says.

use super::table::{SnapshotRequest, Table};
use super::{Capture, Contents, GapPolicy, TableId, Task};
use crate::{Error, Result, Schema, TableName, Version};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The least time between two warnings that one table may differ from its target.
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// What a target says of itself before a run.
#[derive(Clone, Debug, Default)]
pub struct TargetStatus {
    /// Whether it still holds all that it acknowledged to this state.
    pub intact: bool,
    /// The highest version that it knows of.
    pub highest: Version,
    /// The generation that it holds of each table, under the table's name in the source.
    pub generations: BTreeMap<TableName, Version>,
    /// Whether `generations` is complete, so that a table which is missing there is missing from the target.
    pub lists_all: bool,
    /// The tables that were given to it under other names, columns or masks than they will be now.
    pub reshaped: BTreeSet<TableName>,
    /// How many checkpoints a store holds of each state that has written to it, by the state's id.
    pub checkpoints: BTreeMap<String, u64>,
}

impl Capture {
    /// Reports that the table has changed in a way that the log does not show. The cause may keep coming, so the
    /// snapshot is paced. If no snapshot may be taken, this only warns, at most once a minute.
    pub fn request_snapshot(&mut self, id: TableId, reason: &str) {
        self.spoil_links(id);
        self.tables[id.0].saved.is_empty = false;
        self.note_unlogged(id, reason);
    }

    /// The same, for changes that bring no row which the index lacks.
    pub(super) fn note_unlogged(&mut self, id: TableId, reason: &str) {
        if self.will_copy(id) { self.queue_snapshot(id, reason, true) } else { self.warn_of_difference(id, reason) }
    }

    pub(super) fn warn_of_difference(&mut self, id: TableId, reason: &str) {
        let table = &mut self.tables[id.0];
        if table.last_report.is_none_or(|last| self.now >= last + REPORT_INTERVAL) {
            table.last_report = Some(self.now);
            let name = &table.saved.name;
            let first = if self.options.foreign_format { "Empty its copies downstream, and then " } else { "" };
            let resync = format!("`rowtide resync {}`", name.table);
            log::warn!("{name} may differ from its target: {reason}. {first}{resync} mends that");
        }
    }

    /// Whether a copy will follow if the log cannot say what the table holds.
    pub fn will_copy(&self, id: TableId) -> bool {
        self.options.gaps == GapPolicy::Snapshot || self.tables[id.0].has_rows_to_copy()
    }

    /// Records a snapshot request. An earlier one keeps its reason, and stays paced only if this one is paced too.
    pub(super) fn queue_snapshot(&mut self, id: TableId, reason: &str, paced: bool) {
        self.drop_silent_pass(id);
        let late = self.closed;
        let since_ms = self.out.time_ms();
        let request = self.tables[id.0].saved.request.get_or_insert_with(|| SnapshotRequest {
            reason: reason.into(),
            paced,
            late,
            since_ms,
        });
        request.paced &= paced;
        self.unsettled.insert(id);
    }

    /// Fails unless a copy will cover the gap, or the user has accepted it.
    pub fn allow_gap(&self, id: TableId, reason: &str) -> Result<()> {
        let name = &self.tables[id.0].saved.name;
        match (self.will_copy(id), self.options.gaps == GapPolicy::Accept) {
            (true, _) => {}
            (false, true) => log::warn!("{name} goes on with a gap: {reason}"),
            (false, false) => {
                // Those formats cannot say which rows a copy has not brought.
                let first = if self.options.foreign_format { "empty its copies downstream, and " } else { "" };
                return Err(Error::stop(format!("{name} cannot go on without a copy: {reason}"))
                    .fix(format!("{first}copy it: rowtide resync {} (or '*' for all), with the same flags", name.table))
                    .fix("go on without the missing changes: run once with --accept-gap"));
            }
        }
        Ok(())
    }

    /// Takes a snapshot whatever the gap policy, because the user asks or the target has lost the table. It makes a new
    /// generation, so that it wins over whatever else has fed the target.
    pub fn resync(&mut self, id: TableId, reason: &str) -> Result<()> {
        self.queue_snapshot(id, reason, false);
        self.tables[id.0].saved.is_empty = false;
        match self.schema(id).map(|schema| Schema::clone(schema)) {
            Some(schema) => self.regenerate(id, schema, Contents::Unknown(reason)),
            None => Ok(()),
        }
    }

    /// Requests a snapshot of each table that the target does not hold as this state left it. Fails if the gap policy
    /// allows neither a snapshot nor a gap.
    pub fn reconcile(&mut self, target: &TargetStatus) -> Result<()> {
        for id in self.ids() {
            if self.views.as_ref().is_some_and(|views| !(views.viewing.sends)(self.name(id))) {
                self.tables[id.0].saved.view.was_hidden = true;
                continue;
            }
            let was_hidden = std::mem::take(&mut self.tables[id.0].saved.view.was_hidden);
            let held = target.generations.get(self.name(id)).copied();
            self.tables[id.0].is_in_target = held.is_some();
            let Table { saved, has_lost_counts, .. } = &self.tables[id.0];
            let Some(schema) = saved.schema.as_deref() else { continue };
            let announced = saved.announced.map(|(generation, _)| generation);
            let reason = match held {
                _ if was_hidden => "it was only embedded so far",
                _ if announced.is_some() && target.reshaped.contains(&saved.name) => "its shaping has changed",
                Some(held) if held > schema.generation => "another sync has fed the target",
                _ if announced.is_some() && !target.intact => "the target was deleted or restored",
                _ if target.lists_all && held < announced => "the target has lost the table",
                _ if *has_lost_counts => "it has no key, and the index that counts its equal rows is gone",
                _ => continue,
            };
            self.allow_gap(id, reason)?;
            if self.will_copy(id) {
                self.resync(id, reason)?;
            } else {
                self.start_generation(id, Schema::clone(schema));
            }
        }
        Ok(())
    }

    /// Drops the table's snapshot without a sweep, and requests another.
    pub(super) fn abandon_copy(&mut self, id: TableId, reason: &str) {
        if !self.will_copy(id) {
            return;
        }
        let keys_in_flight =
            self.chunks.iter().any(|chunk| chunk.table == id && matches!(chunk.job.task, Task::Keys(_)));
        self.cancel_chunks(id);
        self.queue_snapshot(id, reason, false);
        let saved = &mut self.tables[id.0].saved;
        let was_due = saved.copy.take().is_some() | !std::mem::take(&mut saved.keys).is_empty() | keys_in_flight;
        if let Some(request) = &mut saved.request {
            request.late &= !was_due;
        }
    }
}
