//! Keeps batches until their transaction has ended: a few in memory, and the others in a temporary file.

use rowtide_core::{Batch, Change, Ending, Error, Op, Result, Span, Version};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const MEMORY_BYTES: usize = 8 << 20;
const GROUP_BYTES: usize = 4 << 20;

enum Rows {
    InMemory(Batch),
    /// Where they lie in the file.
    InFile {
        start: u64,
        length: usize,
    },
}

/// Batches in their order.
#[derive(Default)]
pub(super) struct Spool {
    /// Each batch without its rows.
    outlines: Vec<Batch>,
    rows: Vec<Rows>,
    memory_bytes: usize,
    /// It has no name, and so goes when it is closed.
    file: Option<(File, u64)>,
}

pub(super) fn outline(batch: &Batch) -> Batch {
    let changes = batch.changes.iter().filter(|change| change.op.is_table_level()).copied().collect();
    Batch { changes, schemas: batch.schemas.clone(), barrier: batch.barrier, ending: batch.ending, ..Batch::default() }
}

fn failed(error: io::Error) -> Error {
    Error::stop(format!("cannot keep a large transaction in {}: {error}", std::env::temp_dir().display()))
        .fix("set TMPDIR to a folder that has room for it")
}

/// Each row follows four words: its version, its schema, whether it is deleted, and its length.
fn pack(batch: &Batch) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(batch.size());
    for (change, row) in batch.changes.iter().filter_map(|change| Some((change, batch.keyed_row(change)?))) {
        let words = [change.version.0, change.schema as u64, (change.op == Op::Delete).into(), row.0.len() as u64];
        bytes.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes.extend_from_slice(row.0);
    }
    bytes
}

fn unpack(bytes: Vec<u8>, outline: &Batch) -> Batch {
    let mut changes = Vec::new();
    let mut end = 0;
    while let Some(words) = bytes[end..].as_chunks().0.first_chunk::<4>() {
        let [version, schema, is_deleted, length] = words.map(u64::from_le_bytes);
        let start = end + size_of_val(words);
        end = start + length as usize;
        let change = Change { version: Version(version), schema: schema as usize, ..Change::blank(Op::Insert) };
        let row = Some(Span { start, end });
        changes.push(match is_deleted {
            0 => Change { after: row, ..change },
            _ => Change { op: Op::Delete, before: row, ..change },
        });
    }
    Batch { bytes, changes, schemas: outline.schemas.clone(), ..Batch::default() }
}

impl Spool {
    pub fn outlines(&self) -> &[Batch] {
        &self.outlines
    }

    /// How many batches there are up to the last one that is held.
    pub fn held(&self) -> usize {
        self.outlines.iter().rposition(|batch| batch.ending == Ending::Held).map_or(0, |last| last + 1)
    }

    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        let rows = if self.memory_bytes + batch.size() <= MEMORY_BYTES {
            self.memory_bytes += batch.size();
            Rows::InMemory(batch.clone())
        } else {
            let (file, end) = match &mut self.file {
                Some(open) => open,
                closed => closed.insert((tempfile::tempfile().map_err(failed)?, 0)),
            };
            let bytes = pack(batch);
            file.write_all_at(&bytes, *end).map_err(failed)?;
            Rows::InFile { start: std::mem::replace(end, *end + bytes.len() as u64), length: bytes.len() }
        };
        self.rows.push(rows);
        self.outlines.push(outline(batch));
        Ok(())
    }

    /// Gives the first `count` batches to `visit`, for as long as that returns true.
    ///
    /// It gives many at once, which are then folded. In PostgreSQL, a row gets slower to write with each time that one
    /// transaction has written it.
    pub fn replay(&self, count: usize, visit: &mut dyn FnMut(&[Batch]) -> Result<bool>) -> Result<bool> {
        let mut group = Vec::new();
        let mut group_bytes = 0;
        for (place, (rows, outline)) in self.rows.iter().zip(&self.outlines).take(count).enumerate() {
            let batch = match rows {
                Rows::InMemory(batch) => batch.clone(),
                Rows::InFile { start, length } => {
                    let mut bytes = vec![0; *length];
                    self.file
                        .iter()
                        .try_for_each(|(file, _)| file.read_exact_at(&mut bytes, *start))
                        .map_err(failed)?;
                    unpack(bytes, outline)
                }
            };
            group_bytes += batch.size();
            group.push(batch);
            if group_bytes >= GROUP_BYTES || place + 1 == count {
                if !visit(&std::mem::take(&mut group))? {
                    return Ok(false);
                }
                group_bytes = 0;
            }
        }
        Ok(true)
    }

    /// Lets go of the first `count` batches.
    pub fn drop_first(&mut self, count: usize) {
        self.outlines.drain(..count);
        self.rows.drain(..count);
        if self.rows.is_empty() {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_batches_come_back_in_their_order_and_in_few_groups() {
        let mut spool = Spool::default();
        for version in 0..3000 {
            let after = Some(Span { start: 0, end: 4000 });
            let change = Change { version: Version(version), after, ..Change::blank(Op::Insert) };
            spool.push(&Batch { bytes: vec![0; 4000], changes: vec![change], ..Batch::default() }).unwrap();
        }
        let mut groups = Vec::new();
        let mut visit = |batches: &[Batch]| {
            groups.push(Vec::from_iter(batches.iter().map(|batch| batch.changes[0].version.0)));
            Ok(true)
        };
        assert!(spool.replay(2999, &mut visit).unwrap());
        assert_eq!(groups.concat(), Vec::from_iter(0..2999));
        assert!(groups.len() <= 4, "{} groups", groups.len());
    }
}
