//! Begins and ends the passes over a table: its snapshots, and those that only serve the index.

use super::keyless::{COUNT_MAPS, Scan};
use super::table::{Check, CopyRun, Pass, Unsent};
use super::{Capture, TableId};
use crate::{Op, Schema};

impl Capture {
    /// Begins the pass that the table is owed, if its turn has come.
    pub(super) fn begin_pass(&mut self, id: TableId, paced_turn: bool) {
        let table = &mut self.tables[id.0];
        // Its one query cannot be taken up again.
        if table.is_keyless()
            && table.scan.is_none()
            && table.saved.copy.take_if(|copy| !copy.unsent.is_empty()).is_some()
        {
            self.queue_snapshot(id, "its snapshot was interrupted", false);
            self.tables[id.0].saved.make_request_due();
        }
        let table = &self.tables[id.0];
        if !table.saved.readable || table.saved.copy.is_some() || !matches!(table.check, Check::Done) {
            return;
        }
        if !self.has_view(id) || self.awaits_embedded(id) {
            return;
        }
        match &table.saved.request {
            Some(request) if !request.late && (paced_turn || !request.paced) => self.begin_copy(id),
            Some(_) => {}
            None if let Some(since_ms) = table.rescan_since_ms().filter(|_| paced_turn && !table.rescan_is_late) => {
                log::info!("scanning {} for the rows that a cascade has changed", table.saved.name);
                // A read from before the cascade would make a changed row look as if this pass had seen it.
                self.invalidate_chunks(id);
                self.begin(id, CopyRun { pass: Pass::Rescan, since_ms, paced: true, ..CopyRun::default() });
            }
            None if table.needs_filling() => {
                log::info!("indexing {}, which sends nothing", table.saved.name);
                self.begin(id, CopyRun { pass: Pass::Fill, ..CopyRun::default() });
            }
            None => {}
        }
    }

    fn begin_copy(&mut self, id: TableId) {
        if !self.tables[id.0].is_plain() {
            self.sift_all();
        }
        let table = &mut self.tables[id.0];
        // Its rows are numbered anew.
        if let Some(schema) = table.saved.schema.clone().filter(|_| table.saved.counts.is_some()) {
            self.start_generation(id, Schema::clone(&schema));
        }
        self.tables[id.0].saved.is_empty = false;
        self.clear_links(id);
        let table = &mut self.tables[id.0];
        let Some(request) = table.saved.request.take() else { return };
        let first = table.saved.announced.is_none();
        let is_in_vain = self.is_read_in_vain(id);
        let table = &mut self.tables[id.0];
        match first {
            _ if is_in_vain => {}
            _ if table.view.is_hidden => log::info!("indexing {}, which is embedded", table.saved.name),
            // A root's schema goes out while it waits for the tables that it embeds.
            false if table.view.document().is_some() && table.saved.rows == 0 => {
                log::info!("copying {}", table.saved.name)
            }
            true => log::info!("copying {}", table.saved.name),
            false => log::info!("copying {} again: {}", table.saved.name, request.reason),
        }
        // The copy covers the pending keys. A read of them that is in flight may be older than the request's cause.
        table.saved.keys.clear();
        table.late_keys.clear();
        table.fill_check = None;
        table.saved.deletes = 0;
        table.saved.is_empty = true;
        table.is_resumed = false;
        // The chunk of a document cannot be corrected by the log.
        let holds_back = first && table.view.document().is_none() && table.view.uses.is_empty();
        self.cancel_chunks(id);
        self.clear_marks(id);
        let since_ms = if request.since_ms == 0 { self.out.time_ms() } else { request.since_ms };
        let sweep = self.out.reserve();
        self.begin(id, CopyRun { sweep, since_ms, holds_back, paced: request.paced, ..CopyRun::default() });
        let table = &mut self.tables[id.0];
        if let Some(copy) = table.saved.copy.as_mut().filter(|_| is_in_vain) {
            copy.unsent.clear();
        }
        // Rows that are not read may be there.
        table.saved.is_empty &= !is_in_vain && table.view.condition.is_none();
        if table.is_keyless() {
            table.saved.counts = self.index.as_mut().map(|index| index.new_maps(COUNT_MAPS));
            table.scan = Some(Scan::default());
        }
    }

    fn begin(&mut self, id: TableId, copy: CopyRun) {
        let table = &mut self.tables[id.0];
        if copy.paced {
            self.paced_since.get_or_insert(self.now);
        }
        if let Some(links) = &mut table.saved.links {
            links.is_filling = true;
            links.pass = links.pass.wrapping_add(1);
            links.rescan_since_ms.take_if(|_| copy.pass == Pass::Rescan);
        }
        // If the estimate is too low, the read is cut short, and the rest is split.
        let sized = table.estimated_rows < table.chunk_rows.min(self.options.max_chunk_rows) as u64;
        table.saved.copy = Some(CopyRun { unsent: [Unsent { sized, ..Unsent::default() }].into(), ..copy });
    }

    /// Ends the table's pass, if it has read all.
    pub(super) fn finish_pass(&mut self, id: TableId) {
        let table = &mut self.tables[id.0];
        let Some(copy) = table.saved.copy.take_if(|copy| copy.unsent.is_empty()) else { return };
        let Some(schema) = table.sent_schema().cloned() else { return };
        if let Some(links) = &mut table.saved.links {
            links.is_complete |= std::mem::take(&mut links.is_filling);
        }
        table.refusals = 0;
        table.noted_snapshots = table.noted_snapshots.saturating_sub(u8::from(copy.pass != Pass::Fill));
        if copy.pass == Pass::Copy {
            if !table.view.is_hidden {
                log::info!("copied {}: {} rows", table.saved.name, copy.rows);
            }
            table.saved.rows = copy.rows;
            self.out.send_at(copy.sweep, &schema, Op::Sweep, None, None);
            self.doubt_documents(id, true);
        }
        if copy.pass == Pass::Rescan {
            self.is_catching_up = true;
            self.nominate_stale(id);
            self.is_catching_up = false;
        }
        // A crash must not take candidates back that have been sent. The next scan might not find them.
        if copy.pass == Pass::Rescan && self.tables[id.0].has_candidates() {
            self.gate();
        }
    }

    /// Ends a pass that sends no rows. A rescan is then owed again.
    pub(super) fn drop_silent_pass(&mut self, id: TableId) {
        let saved = &mut self.tables[id.0].saved;
        let Some(copy) = saved.copy.take_if(|copy| copy.pass != Pass::Copy) else { return };
        if let Some(links) = &mut saved.links {
            links.is_filling = false;
            links.rescan_since_ms = Some(copy.since_ms).filter(|_| copy.pass == Pass::Rescan).or(links.rescan_since_ms);
        }
        self.chunks.retain(|chunk| copy.unsent.iter().all(|unsent| unsent.job != Some(chunk.job.id)));
        self.unsettled.insert(id);
    }

    /// Notes that the table may have rows which the index lacks.
    pub(super) fn spoil_links(&mut self, id: TableId) {
        self.drop_silent_pass(id);
        if let Some(links) = &mut self.tables[id.0].saved.links {
            links.is_complete = false;
            links.is_filling = false;
            self.unsettled.insert(id);
        }
    }
}
