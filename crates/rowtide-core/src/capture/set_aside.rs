//! What the capture does for a table that cannot be synced for now, while the others go on.

use super::{Capture, TableId};
use crate::{Error, Result, Version};

impl Capture {
    /// The generation and the revision of the last schema that the table had, or zero if it has had none.
    pub fn age(&self, id: TableId) -> (Version, u32) {
        self.tables[id.0].saved.schema.as_ref().map_or((Version::ZERO, 0), |schema| schema.age())
    }

    /// Why the table cannot be synced as the source has it now. It gets a snapshot by itself once that changes.
    pub fn unfit(&self, id: TableId) -> Option<&Error> {
        self.tables[id.0].unfit.as_ref()
    }

    /// Drops all reads of a table whose rows the target refuses. The caller owes it a [`Capture::retry`], also after a
    /// restart.
    pub fn suspend(&mut self, id: TableId) {
        // Documents depend on its rows, whatever the target makes of those.
        if self.tables[id.0].is_embedded() {
            return;
        }
        self.cancel_chunks(id);
        self.clear_marks(id);
        let table = &mut self.tables[id.0];
        table.saved.request = None;
        table.saved.copy = None;
        table.saved.keys.clear();
        table.late_keys.clear();
        table.fill_check = None;
        table.layout = None;
        table.saved.links = None;
        table.saved.counts = None;
        table.saved.is_empty = false;
        self.unsettled.insert(id);
    }

    /// Like [`Capture::resync`], but never left to the next run.
    pub fn retry(&mut self, id: TableId, reason: &str) -> Result<()> {
        self.queue_snapshot(id, reason, false);
        self.tables[id.0].saved.make_request_due();
        self.resync(id, reason)
    }
}
