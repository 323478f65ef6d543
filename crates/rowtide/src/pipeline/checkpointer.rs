//! The thread that records ticks and checkpoints: first in the target's ledger, then in the state.

use super::dispatcher::{Dispatcher, Surroundings};
use crate::periodic::Every;
use crate::sink::Health;
use crate::sources::SourceOffset;
use crate::state::{SavedState, State};
use rowtide_core::capture::SavedTable;
use rowtide_core::{Duty, Result, Version};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// While nothing is written, the target is asked this often whether it still holds what it had.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A checkpoint that only passes over other tables' changes is saved this often. A state in the source's own
/// server would otherwise feed the log, and so itself, twice a second.
const IDLE_SAVING: Duration = Duration::from_secs(10);

pub(super) struct Checkpointer<'a> {
    dispatcher: &'a Dispatcher,
    health: Box<dyn Health>,
    state: &'a mut State,
    /// What the next checkpoint saves.
    next: SavedState,
    around: Surroundings<'a>,
    /// The tick, and the count of writes, that the target's ledger last heard of.
    recorded: Option<(u32, u64)>,
    checking: Every,
    last_saving: Instant,
    /// Such a checkpoint, while it waits.
    unsaved: Option<SavedState>,
    /// The commit time that the writing has got to.
    source_time_ms: Option<u64>,
}

impl<'a> Checkpointer<'a> {
    pub fn new(
        dispatcher: &'a Dispatcher,
        health: Box<dyn Health>,
        state: &'a mut State,
        next: SavedState,
        around: Surroundings<'a>,
    ) -> Self {
        Self {
            dispatcher,
            health,
            state,
            next,
            around,
            recorded: None,
            checking: Every::new(CHECK_INTERVAL),
            last_saving: Instant::now(),
            unsaved: None,
            source_time_ms: None,
        }
    }

    pub fn run(mut self) -> Result<()> {
        while let Some(duty) = self.dispatcher.next_duty() {
            let number = if let Duty::Checkpoint(bookmark) = &duty { bookmark.number() } else { None };
            self.save(duty, number.is_some())?;
            self.dispatcher.saved(number);
        }
        if let Some(document) = &self.unsaved {
            self.state.save(document)?;
        }
        // All is saved by now, and the next run finds out what may have become of the target since.
        if self.dispatcher.drain().is_ok() && self.around.control.check_lease().is_ok() {
            let _ = self.health.close(self.source_time_ms);
        }
        Ok(())
    }

    /// `acknowledges` says that the source lets go of changes behind this, whether or not a state is kept.
    fn save(&mut self, mut duty: Duty<SourceOffset>, acknowledges: bool) -> Result<()> {
        let (dispatcher, around) = (self.dispatcher, self.around);
        match &mut duty {
            Duty::Tick(tick) => {
                let not_before = Duration::from_secs(tick.not_before.unwrap_or(0).into());
                std::thread::sleep(not_before.saturating_sub(dispatcher.source_clock()));
                self.next.tick = tick.seconds;
            }
            Duty::Checkpoint(bookmark) => {
                // Left in, it would have an idle sync save its state again and again.
                let complete_ms = bookmark.take_completeness();
                self.source_time_ms = complete_ms.unwrap_or_else(|| around.status.last_commit_ms());
                around.status.set_checkpoint(bookmark.position(), complete_ms.flatten());
            }
        }
        let SavedState { id, tick, receipt, .. } = &mut self.next;
        let news = Some((*tick, around.status.batches()));
        if news != self.recorded && (self.state.is_kept() || acknowledges) {
            let highest = Version(Version::start_of(tick.saturating_add(1)).0 - 1);
            *receipt = dispatcher.persist(around, || self.health.record(id, highest, self.source_time_ms))?;
            self.recorded = news;
        } else if self.checking.is_due(Instant::now()) {
            dispatcher.persist(around, || self.health.check(self.source_time_ms))?;
        }
        if let Duty::Checkpoint(bookmark) = &duty {
            let lost = BTreeSet::from_iter(dispatcher.persist(around, || self.health.lost_tables())?);
            let is_lost = |table: &SavedTable| lost.contains(&around.shape.name_of(&table.name));
            if !lost.is_empty() && bookmark.tables().is_none_or(|tables| tables.iter().any(is_lost)) {
                around.control.request_reload();
            }
        }
        let document = match duty {
            Duty::Checkpoint(bookmark) => SavedState { bookmark: Some(bookmark), ..self.next.clone() },
            Duty::Tick(_) => SavedState { tick: *tick, ..self.state.document().clone() },
        };
        self.unsaved = None;
        if self.last_saving.elapsed() < IDLE_SAVING && document.only_moves_on_from(self.state.document()) {
            self.unsaved = Some(document);
            return Ok(());
        }
        self.last_saving = Instant::now();
        // Starting over from the saved state would send changes twice, and so take rows back to older states.
        dispatcher.persist(around, || self.state.save(&document))
    }
}
