//! Applies any number of batches in one transaction of the target.

use super::{Guard, MetaKey, Transactional};
use crate::{Batch, Op, Result};

/// Gives all rows to a visitor, some batches at a time, for as long as that returns true. It may be called again.
pub type Replay<'a> = dyn FnMut(&mut dyn FnMut(&[Batch]) -> Result<bool>) -> Result<bool> + 'a;

impl<S: Transactional> Guard<S> {
    /// As [`Guard::apply`], but readers see all of the rows and truncates, or none.
    ///
    /// `outlines` are the batches without their rows. Schemas are raised before the transaction, and sweeps follow it.
    pub fn apply_whole(&mut self, outlines: &[Batch], rows: &mut Replay<'_>) -> Result<()> {
        loop {
            self.ensure_schemas(outlines)?;
            self.store.begin()?;
            self.is_in_transaction = true;
            let written = rows(&mut |batches| self.write_rows(batches));
            let committed = written.and_then(|is_written| match is_written {
                true => self.empty_truncated(outlines).and_then(|()| self.store.commit()).map(|()| true),
                false => Ok(false),
            });
            self.is_in_transaction = false;
            if matches!(committed, Ok(true)) {
                return self.apply(outlines);
            }
            self.store.roll_back();
            committed?;
            self.forget(outlines);
        }
    }

    /// Their floors are raised afterwards.
    fn empty_truncated(&mut self, outlines: &[Batch]) -> Result<()> {
        for batch in outlines {
            for change in batch.changes.iter().filter(|change| change.op == Op::Truncate) {
                self.store.remove_below(&MetaKey::of(&batch.schemas[change.schema]), change.version)?;
            }
        }
        Ok(())
    }
}
