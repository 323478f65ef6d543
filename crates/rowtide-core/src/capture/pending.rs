//! Tells when the snapshots and row reads that were pending at some moment are done, whatever was requested since.

use super::{Capture, GapPolicy, JobId, Task};

impl Capture {
    /// Remembers which snapshots and row reads are pending now, in place of those that an earlier call noted.
    pub fn note_pending(&mut self) {
        self.noted_job = JobId(self.next_job);
        for table in &mut self.tables {
            table.noted_snapshots = table.pending_snapshots();
            table.noted_keys = table.saved.keys.clone();
        }
    }

    /// Whether all that [`Capture::note_pending`] noted has been emitted. It need not be durable yet.
    ///
    /// A table that is [unfit](Capture::unfit) does not count, if it will get a snapshot once it is mended.
    pub fn has_sent_pending(&mut self) -> bool {
        let mut all_sent = true;
        for id in self.ids.values() {
            let table = &mut self.tables[id.0];
            if table.unfit.is_some() && self.options.gaps == GapPolicy::Snapshot {
                continue;
            }
            let mut reads =
                self.chunks.iter().filter(|chunk| chunk.table == *id && matches!(chunk.job.task, Task::Keys(_)));
            // Keys that are neither pending nor being read any more have been left to a copy.
            if !table.noted_keys.is_empty() && table.saved.keys.is_empty() && reads.clone().next().is_none() {
                table.noted_snapshots = u8::MAX;
                table.noted_keys.clear();
            }
            table.noted_snapshots = table.noted_snapshots.min(table.pending_snapshots());
            all_sent &= table.noted_snapshots == 0
                && table.noted_keys.is_empty()
                && !reads.any(|chunk| chunk.job.id <= self.noted_job);
        }
        all_sent
    }
}
