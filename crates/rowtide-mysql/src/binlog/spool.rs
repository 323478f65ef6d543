//! Holds events that can still be rolled back: in memory up to 1 MB, and in a temporary file beyond that.

use super::Event;
use rowtide_core::{Error, Result};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use tempfile::SpooledTempFile;

const MEMORY_BYTES: usize = 1 << 20;

/// A sequence of events, of which only the kinds and the bodies are kept.
#[derive(Debug)]
pub(super) struct Spool {
    file: SpooledTempFile,
    length: u64,
}

fn failed(error: io::Error) -> Error {
    Error::stop(format!("cannot keep an open transaction in a temporary file: {error}"))
        .fix("free some space there, or name another folder in TMPDIR")
}

impl Spool {
    pub fn new() -> Self {
        Self { file: SpooledTempFile::new(MEMORY_BYTES), length: 0 }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn push(&mut self, event: &Event<'_>) -> Result<()> {
        let [a, b, c, d] = (event.body.len() as u32).to_le_bytes();
        self.length += 5 + event.body.len() as u64;
        self.file.write_all(&[event.kind, a, b, c, d]).and_then(|()| self.file.write_all(event.body)).map_err(failed)
    }

    /// Forgets all that came after it had this length.
    pub fn truncate(&mut self, length: u64) -> Result<()> {
        self.length = length;
        self.file.seek(SeekFrom::Start(length)).map(drop).map_err(failed)
    }

    pub fn replay(mut self, mut take: impl FnMut(Event<'_>) -> Result<()>) -> Result<()> {
        self.file.rewind().map_err(failed)?;
        let mut reader = BufReader::new(self.file).take(self.length);
        let mut body = Vec::new();
        while reader.limit() > 0 {
            let mut header = [0; 5];
            reader.read_exact(&mut header).map_err(failed)?;
            let [kind, length @ ..] = header;
            body.resize(u32::from_le_bytes(length) as usize, 0);
            reader.read_exact(&mut body).map_err(failed)?;
            take(Event::bare(kind, &body))?;
        }
        Ok(())
    }
}
