//! The one writer of `--whole-transactions`, whose commits end only where the source's transactions do.

use super::spool::{Spool, outline};
use super::{SqlAdapter, SqlStore};
use crate::api::Writer;
use crate::store::merge::Merging;
use rowtide_core::guard::Guard;
use rowtide_core::{Batch, Ending, Result};

pub(super) struct WholeWriter<S: SqlStore> {
    guard: Guard<Merging<SqlAdapter<S>>>,
    /// What has come since the last commit. No checkpoint lies behind any of it.
    spool: Spool,
    /// How many of the batches of a call that has failed are dealt with.
    done: usize,
}

impl<S: SqlStore> WholeWriter<S> {
    pub fn new(guard: Guard<Merging<SqlAdapter<S>>>) -> Self {
        Self { guard, spool: Spool::default(), done: 0 }
    }

    /// Commits the first batches of the spool, and these.
    fn commit(&mut self, spooled: usize, batches: &[Batch]) -> Result<()> {
        let Self { guard, spool, .. } = self;
        let outlines = Vec::from_iter(spool.outlines()[..spooled].iter().chain(batches).map(outline));
        if outlines.iter().any(|batch| !batch.schemas.is_empty()) {
            guard.apply_whole(&outlines, &mut |visit| Ok(spool.replay(spooled, visit)? && visit(batches)?))?;
        }
        spool.drop_first(spooled);
        Ok(())
    }
}

impl<S: SqlStore> Writer for WholeWriter<S> {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        let whole = batches.iter().rposition(|batch| batch.ending == Ending::Whole).map_or(0, |last| last + 1);
        if self.done < whole {
            self.commit(self.spool.outlines().len(), &batches[..whole])?;
            self.done = whole;
        }
        for batch in &batches[self.done..] {
            match batch.ending {
                Ending::Release => self.commit(self.spool.held(), &[])?,
                _ => self.spool.push(batch)?,
            }
            self.done += 1;
        }
        self.done = 0;
        Ok(())
    }

    fn take_stale(&mut self) -> u64 {
        self.guard.take_stale()
    }
}
