//! The thread that records ticks and checkpoints: first in the target, then in the state.

use super::audit::Audit;
use super::dispatcher::{TARGET, ThreadedDispatcher, Workplace};
use crate::api::{Checkpoint, Completeness, Dispatcher, Health, SavedState, TargetMark};
use crate::state::State;
use crate::util::Every;
use rowtide_core::capture::{Progress, SavedTable};
use rowtide_core::{Result, Tick, ToSave, Version};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// While nothing is written, the target is asked this often whether it still holds what it had.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A checkpoint that only passes over other tables' changes is saved this often. A state in the source's own
/// server would otherwise feed the log, and so itself, twice a second.
const IDLE_SAVING: Duration = Duration::from_secs(10);

pub(super) struct Checkpointer<'a> {
    dispatcher: &'a ThreadedDispatcher,
    health: Box<dyn Health>,
    state: &'a mut State,
    /// What the next checkpoint saves beside its offset.
    next: SavedState,
    workplace: Workplace<'a>,
    /// The tick, and the count of batches, that the target last recorded.
    recorded: Option<(u32, u64)>,
    checking: Every,
    last_saving: Instant,
    /// A state that waits for `IDLE_SAVING`.
    unsaved: Option<Arc<SavedState>>,
    /// The commit time that the writing has got to.
    source_time_ms: Option<u64>,
}

impl<'a> Checkpointer<'a> {
    pub fn new(
        dispatcher: &'a ThreadedDispatcher,
        health: Box<dyn Health>,
        state: &'a mut State,
        next: SavedState,
        workplace: Workplace<'a>,
    ) -> Self {
        Self {
            dispatcher,
            health,
            state,
            next,
            workplace,
            recorded: None,
            checking: Every::new(CHECK_INTERVAL),
            last_saving: Instant::now(),
            unsaved: None,
            source_time_ms: None,
        }
    }

    pub fn run(mut self) -> Result<()> {
        while let Some(to_save) = self.dispatcher.next_to_save() {
            let number = match to_save {
                ToSave::Tick(tick) => self.save_tick(tick).map(|()| None)?,
                ToSave::Checkpoint(checkpoint) => {
                    let number = checkpoint.number;
                    // A source lets go of what lies before a number, so one that still waits to be saved has none.
                    self.save_checkpoint(checkpoint).map(|()| number.filter(|_| self.unsaved.is_none()))?
                }
            };
            let mark = TargetMark { state_id: self.next.id.clone(), checkpoints: self.next.target_checkpoint.count };
            self.dispatcher.saved(number, mark);
        }
        if let Some(unsaved) = &self.unsaved {
            self.state.save(unsaved)?;
        }
        // All is saved by now, and the next run finds out what may have become of the target since.
        if self.dispatcher.drain().is_ok() && self.workplace.control.check_lease().is_ok() {
            let _ = self.health.close(self.source_time_ms);
        }
        Ok(())
    }

    fn save_tick(&mut self, tick: Tick) -> Result<()> {
        let not_before = Duration::from_secs(tick.not_before.unwrap_or(0).into());
        std::thread::sleep(not_before.saturating_sub(self.dispatcher.source_clock()));
        self.next.tick = tick.seconds;
        self.record_in_target(false)?;
        self.save(&SavedState { tick: tick.seconds, ..self.state.saved().clone() })
    }

    fn save_checkpoint(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.note_progress(&checkpoint);
        self.record_in_target(checkpoint.number.is_some())?;
        if let Some(new) = &checkpoint.receipts {
            let all = self.dispatcher.persist(self.workplace, TARGET, || self.health.merge_receipts(new))?;
            self.dispatcher.set_receipts(all);
        }
        self.look_for_lost_tables(checkpoint.offset.progress.as_ref())?;
        let can_wait = self.last_saving.elapsed() < IDLE_SAVING && self.only_moves_on(&checkpoint);
        let next = Arc::new(SavedState { offset: Some(checkpoint.offset), ..self.next.clone() });
        match can_wait {
            true => self.unsaved = Some(next.clone()),
            false => self.save(&next)?,
        }
        self.dispatcher.set_saved_progress(self.state.saved().progress());
        if let Some((audit, caught_up)) = self.workplace.audit.zip(checkpoint.caught_up) {
            audit.show(next, caught_up);
        }
        Ok(())
    }

    /// Gathers what the writers and the audit have done by now, for the state and the status.
    fn note_progress(&mut self, checkpoint: &Checkpoint) {
        let Workplace { status, set_aside, audit, .. } = self.workplace;
        let set_aside = set_aside.tables();
        checkpoint.sources.iter().for_each(|sources| self.health.name_sources(sources));
        self.source_time_ms = match checkpoint.completeness {
            Completeness::Untracked => status.last_commit_ms(),
            // Such a table lacks what has come since.
            _ if !set_aside.is_empty() => self.source_time_ms,
            Completeness::Pending => None,
            Completeness::Through(time) => Some(time),
        };
        let is_tracked = checkpoint.completeness != Completeness::Untracked;
        status.set_checkpoint(checkpoint.description.clone(), self.source_time_ms.filter(|_| is_tracked));
        self.next.set_aside = set_aside.iter().map(|table| table.name.clone()).collect();
        status.set_tables_aside(set_aside);
        if let Some(news) = audit.and_then(Audit::take_news) {
            status.add_mended(news.mended);
            status.set_audits(&news.tables);
            self.next.audits = news.tables;
        }
    }

    /// Whether nothing is new but the place in the log, and that of the audit.
    fn only_moves_on(&self, checkpoint: &Checkpoint) -> bool {
        let saved = self.state.saved();
        saved.offset.as_ref().is_some_and(|earlier| checkpoint.only_moves_on_from(earlier))
            && SavedState { offset: saved.offset.clone(), audits: saved.audits.clone(), ..self.next.clone() } == *saved
    }

    /// `acknowledges` says that the source lets go of changes behind this, whether or not a state is kept.
    fn record_in_target(&mut self, acknowledges: bool) -> Result<()> {
        let Self { dispatcher, health, workplace, source_time_ms, .. } = self;
        let SavedState { id, tick, target_checkpoint, .. } = &mut self.next;
        let news = Some((*tick, workplace.status.batches()));
        if news != self.recorded && (self.state.is_kept() || acknowledges) {
            let highest = Version(Version::start_of(tick.saturating_add(1)).0 - 1);
            *target_checkpoint =
                dispatcher.persist(*workplace, TARGET, || health.record(id, highest, *source_time_ms))?;
            self.recorded = news;
        } else if self.checking.is_due(Instant::now()) {
            dispatcher.persist(*workplace, TARGET, || health.check(*source_time_ms))?;
        }
        Ok(())
    }

    /// A new session brings them back. A source without `progress` cannot say which tables are its own.
    fn look_for_lost_tables(&mut self, progress: Option<&Progress>) -> Result<()> {
        let lost = BTreeSet::from_iter(self.dispatcher.persist(self.workplace, TARGET, || self.health.lost_tables())?);
        let is_lost = |table: &SavedTable| lost.contains(&self.workplace.transforms.name_of(&table.name));
        if !lost.is_empty() && progress.is_none_or(|progress| progress.tables.iter().any(is_lost)) {
            self.workplace.control.request_reload();
        }
        Ok(())
    }

    fn save(&mut self, next: &SavedState) -> Result<()> {
        self.unsaved = None;
        self.last_saving = Instant::now();
        // Starting over from the saved state would send changes twice, and so take rows back to older states.
        self.dispatcher.persist(self.workplace, "the state", || self.state.save(next))
    }
}
