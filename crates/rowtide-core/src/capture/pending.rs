//! Tells when all that was owed at some moment has been sent, whatever has become owed since.

use super::{Capture, JobId, Task};

impl Capture {
    pub fn note_pending(&mut self) {
        self.noted_job = JobId(self.next_job);
        for table in &mut self.tables {
            (table.noted_copies, table.noted_keys) = (table.owed_copies(), table.saved.keys.clone());
        }
    }

    pub fn has_sent_pending(&mut self) -> bool {
        let mut paid = true;
        for id in self.ids.values() {
            let table = &mut self.tables[id.0];
            let mut reads =
                self.chunks.iter().filter(|chunk| chunk.table == *id && matches!(chunk.job.task, Task::Keys(_)));
            // Keys that are neither owed nor being read any more have been left to a copy.
            if !table.noted_keys.is_empty() && table.saved.keys.is_empty() && reads.clone().next().is_none() {
                (table.noted_copies, table.noted_keys) = (u8::MAX, Default::default());
            }
            table.noted_copies = table.noted_copies.min(table.owed_copies());
            paid &= table.noted_copies == 0
                && table.noted_keys.is_empty()
                && !reads.any(|chunk| chunk.job.id <= self.noted_job);
        }
        paid
    }
}
