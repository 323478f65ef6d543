//! Runs one session after another. Each opens source and target and starts from the state, as a new process would.

use super::audit::Audit;
use super::dispatcher::{ThreadedDispatcher, Workplace};
use super::{Pipeline, preflight};
use crate::api::errors::missed_messages;
use crate::api::status::Phase;
use crate::api::{Control, Filter, Inbox, RunContext, SavedState, SetAside, Status};
use crate::state::{self, IndexFiles, IndexFolder, State};
use crate::util::Periodic;
use rowtide_core::capture::GapPolicy;
use rowtide_core::{Error, Fault, Result, TableName};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A target that is lost more often than this within `CALM` will not be cured by another snapshot.
const MAX_LOSSES: u32 = 3;
/// After a session this long, earlier failures no longer count.
const CALM: Duration = Duration::from_secs(60);
/// A server that fails between the preflight and the first session is given this long, as it has just answered.
const STARTING_TIMEOUT: Duration = Duration::from_secs(60);
const METERING_INTERVAL: Duration = Duration::from_secs(2);

/// Syncs until it is done, is told to stop, or meets an error that needs a person.
///
/// When a new session is asked for, `reload` may give it another choice of tables.
pub fn run(
    pipeline: Pipeline,
    state: &mut State,
    control: &Control,
    status: &Arc<Status>,
    reload: &dyn Fn() -> Option<Filter>,
) -> Result<()> {
    // A standby that takes over waits for servers, as its leader would have.
    let is_established = status.report().phase == Phase::Standby;
    status.set_phase(Phase::Starting);
    status.set_whole_transactions(pipeline.target_options.whole_transactions);
    // It has also been through the preflight, but must not skip that if its rules are not its leader's.
    let held_since = Instant::now();
    if !is_established || state.saved().rules != *pipeline.transforms.rules() {
        preflight::examine(&pipeline, state.saved()).conclude()?;
    }
    let set_aside = left_aside(&pipeline, state.saved());
    status.set_tables_aside(set_aside.tables());
    let _metering = start_metering(&pipeline, state.saved(), status.clone());
    let index = IndexFolder::of(pipeline.state.as_deref(), &state.saved().id);
    Run { pipeline, index, state, control, status, set_aside, is_established, has_failed: false, losses: 0, held_since }
        .until_done(reload)
}

/// On a thread of its own, since the log grows most while the sync is stuck.
fn start_metering(pipeline: &Pipeline, saved: &SavedState, status: Arc<Status>) -> Option<Periodic> {
    let mut meter = pipeline.source.log_meter(pipeline.source_setup(saved))?;
    let turn = move |is_last: bool| {
        if !is_last {
            status.set_held_log(meter());
        }
    };
    Some(Periodic::start(METERING_INTERVAL, turn).waiting_at_most(Duration::ZERO))
}

/// The tables that an earlier run has set aside.
fn left_aside(pipeline: &Pipeline, saved: &SavedState) -> SetAside {
    let generation = |name: &TableName| {
        let table = saved.tables().iter().find(|table| pipeline.transforms.part_of(&table.name) == *name)?;
        Some(table.schema.as_ref()?.generation)
    };
    SetAside::new(saved.set_aside.iter().map(|name| (name.clone(), generation(name).unwrap_or_default())))
}

struct Run<'a> {
    pipeline: Pipeline,
    index: IndexFolder,
    state: &'a mut State,
    control: &'a Control,
    status: &'a Arc<Status>,
    set_aside: SetAside,
    /// Whether the last session ended with an error, as after a failover or a restart of the target.
    has_failed: bool,
    /// Whether a session has got going. From then on, servers are waited for.
    is_established: bool,
    losses: u32,
    /// Since when nothing but the next session can have made versions with this state.
    held_since: Instant,
}

impl Run<'_> {
    fn until_done(mut self, reload: &dyn Fn() -> Option<Filter>) -> Result<()> {
        let examined = Instant::now();
        let mut failures = 0;
        while !self.control.is_stopping() {
            let started = Instant::now();
            let outcome = self.session();
            self.held_since = Instant::now();
            self.has_failed = outcome.is_err();
            if started.elapsed() > CALM {
                failures = 0;
                self.losses = 0;
            }
            match outcome {
                Ok(()) if self.control.take_reload() => {
                    if let Some(filter) = reload() {
                        self.pipeline.source_options.filter = filter;
                    }
                }
                Ok(()) if self.control.is_stopping() => break,
                Ok(()) => return self.set_aside.error().map_or(Ok(()), Err),
                Err(error) if error.fault == Fault::Retry && self.control.is_stopping() => break,
                Err(error) => {
                    self.allow_another_session(error, examined)?;
                    failures += 1;
                    self.status.add_retry();
                    self.status.set_phase(Phase::Waiting);
                    self.control.back_off(failures + 2);
                }
            }
        }
        Ok(())
    }

    /// Fails unless starting over from the state may cure the error.
    fn allow_another_session(&mut self, error: Error, examined: Instant) -> Result<()> {
        let can_reopen = self.pipeline.source.capabilities().can_reopen;
        match error.fault {
            Fault::Retry if !self.is_established && examined.elapsed() > STARTING_TIMEOUT => {
                return Err(error.into_fault(Fault::Setup));
            }
            Fault::Retry | Fault::StartOver if can_reopen => log::warn!("{}; trying again", error.cause),
            Fault::Lost if can_reopen && self.losses < MAX_LOSSES => {
                // A broker that keeps restarting is cured by a snapshot each time.
                self.losses += u32::from(!self.pipeline.target.capabilities().is_queue);
                log::warn!("{}; starting over from the state", error.cause);
            }
            Fault::Lost => return Err(self.advise_on_loss(error.into_fault(Fault::Stop))),
            _ => return Err(error),
        }
        Ok(())
    }

    /// Starting over has not cured a lost target.
    fn advise_on_loss(&self, error: Error) -> Error {
        match self.pipeline.source.capabilities() {
            source if source.is_queue => missed_messages(error.cause),
            source if source.captures => {
                error.fix("stop the other sync that writes these tables: each undoes the other's copy")
            }
            _ => error.fix(
                "run `rowtide resync '*'` with the flags of the sync that writes these messages, then run this again",
            ),
        }
    }

    fn session(&mut self) -> Result<()> {
        let saved = self.state.saved().clone();
        let source = self.pipeline.source.open(self.pipeline.source_setup(&saved))?;
        let mut sink = self.pipeline.target.open(&self.pipeline.target_context(self.status))?;
        let target_status = sink.health.probe(&saved.id, &saved.target_checkpoint)?;
        if !target_status.intact {
            self.remember_loss()?;
        }
        self.is_established = true;
        self.status.set_phase(Phase::Streaming);
        let next = self.next_state(&saved, target_status.intact);
        let Self { pipeline, control, status, set_aside, .. } = self;
        let audit = Audit::start(pipeline, &saved, self.has_failed);
        // Without one of its tables, a transaction is not whole.
        let may_set_aside =
            pipeline.source_options.gaps == GapPolicy::Snapshot && !pipeline.target_options.whole_transactions;
        let transforms = &pipeline.transforms;
        let gathering = pipeline.target.capabilities().gathering;
        let workplace =
            Workplace { control, status, transforms, set_aside, may_set_aside, gathering, audit: audit.as_ref() };
        let outcome = ThreadedDispatcher::serve(sink, self.state, next, workplace, |dispatcher| {
            source.run(&RunContext {
                setup: pipeline.source_setup(&saved),
                control,
                status,
                set_aside,
                dispatcher,
                target_status,
                after_loss: self.losses > 0,
                held_since: self.held_since,
                now: &Instant::now,
                open_inbox: &|| pipeline.state.as_ref().map(|location| location.open() as Box<dyn Inbox>),
                open_index: &|mark| Ok(Box::new(IndexFiles::open(&self.index.path, mark)?)),
                open_dead_letters: &|| pipeline.target_options.open_dead_letters(),
            })
        });
        if outcome.as_ref().is_err_and(|error| error.fault == Fault::Lost) {
            self.remember_loss()?;
        }
        outcome
    }

    /// What the session's first checkpoint saves beside its offset.
    fn next_state(&self, saved: &SavedState, is_intact: bool) -> SavedState {
        SavedState {
            // Under its old id, a target that has lost writes would soon pass for whole again.
            id: if is_intact { saved.id.clone() } else { state::new_id() },
            tick: saved.tick,
            target_checkpoint: saved.target_checkpoint.clone(),
            target: self.pipeline.target.identity(),
            settings_digest: self.pipeline.settings_digest.clone(),
            selection: self.pipeline.source_options.filter.selection().clone(),
            rules: self.pipeline.transforms.rules().clone(),
            offset: None,
            set_aside: saved.set_aside.clone(),
            audits: saved.audits.clone(),
            skipped_snapshots: saved.skipped_snapshots || self.pipeline.skips_snapshots(),
        }
    }

    /// A queue that we have made anew would pass for whole the next time.
    fn remember_loss(&mut self) -> Result<()> {
        if !self.pipeline.target.capabilities().is_queue {
            return Ok(());
        }
        let saved = self.state.saved();
        self.state.save(&SavedState { target_checkpoint: saved.target_checkpoint.lost(), ..saved.clone() })
    }
}
