//! Rows that a store will not take.

use crate::api::{DeadLetters, TargetOptions};
use crate::util::lock;
use rowtide_core::message::Encoder;
use rowtide_core::{Batch, Error, Op, Origin, Result, Row, Schema, Span, Version};
use std::sync::{Arc, Mutex};

/// Where a store puts the rows that its server rejects. Clones share one connection or file.
#[derive(Clone, Default)]
pub struct RejectedRows(Option<Arc<Mutex<Box<dyn DeadLetters>>>>);

impl RejectedRows {
    /// Opens the dead letters, if the user has named any.
    pub fn open(options: &TargetOptions) -> Result<Self> {
        Ok(Self(options.open_dead_letters()?.map(|dead_letter| Arc::new(Mutex::new(dead_letter)))))
    }

    /// Fails, unless there are dead letters. They get the row as a message, which can be applied later.
    pub fn take(&self, schema: &Arc<Schema>, version: Version, row: &[u8], why: Error) -> Result<()> {
        let why = why.context(format!("the target rejects the row {:?} of {}", schema.key_of(Row(row)), schema.name));
        let Some(dead_letter) = &self.0 else {
            return Err(why
                .fix("add --dead-letter URL, with a file or a queue, to move such rows there")
                .of_one_table());
        };
        let mut batch = Batch { origins: vec![Origin::default()], ..Batch::default() };
        let mut line = Vec::new();
        let row = Span::append(&mut batch.bytes, row);
        batch.push(schema, version, Op::Read, None, Some(row));
        Encoder::default().encode(&batch, &mut line).map_err(|error| Error::stop(error.to_string()))?;
        lock(dead_letter).put(line.trim_ascii_end(), &why)
    }
}
