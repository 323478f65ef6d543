//! Reads a whole table with one query, and hands its rows out in pieces.
//!
//! A query holds DDL up for as long as it runs. So a thread takes its rows as fast as they come, into a temporary file.

use rowtide_core::capture::Rows;
use rowtide_core::{Error, Result, Span};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};

const PIECE_BYTES: usize = 2 << 20;

/// Where a piece is in the file. Each row follows its length, in four bytes.
struct Piece {
    offset: u64,
    bytes: usize,
    is_last: bool,
}

struct OpenScan {
    query: u64,
    file: File,
    pieces: Receiver<Result<Piece>>,
}

/// The query that is under way, for whichever reader gets its next job.
#[derive(Clone, Default)]
pub struct Scans(Arc<Mutex<Option<OpenScan>>>);

fn no_room(error: io::Error) -> Error {
    Error::stop(format!("cannot keep a table's rows in {}: {error}", std::env::temp_dir().display()))
        .fix("free some space there, or name another folder in TMPDIR")
}

impl Scans {
    /// Takes over a query that the server has begun to answer. `next_row` appends a packed row, or gives false.
    pub fn begin(
        &self,
        query: u64,
        rows: usize,
        next_row: impl FnMut(&mut Vec<u8>) -> Result<bool> + Send + 'static,
    ) -> Result<Rows> {
        let file = tempfile::tempfile().map_err(no_room)?;
        let spool = file.try_clone().map_err(no_room)?;
        let (sender, pieces) = channel();
        std::thread::spawn(move || {
            let _ = drain(next_row, rows, spool, &sender).map_err(|error| sender.send(Err(error)));
        });
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // The job of an earlier query may run late.
        if open.as_ref().is_none_or(|open| open.query <= query) {
            *open = Some(OpenScan { query, file, pieces });
        }
        Ok(Rows { cut_short: true, ..Rows::default() })
    }

    /// The next piece. It is cut short unless it is the last.
    pub fn next(&self, query: u64) -> Result<Rows> {
        let slot = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let gone = || Error::stop("its query has ended");
        let scan = slot().take_if(|open| open.query == query).ok_or_else(gone)?;
        let piece = scan.pieces.recv().map_err(|_| gone())??;
        let mut rows = Rows { bytes: vec![0; piece.bytes], spans: Vec::new(), cut_short: !piece.is_last };
        scan.file.read_exact_at(&mut rows.bytes, piece.offset).map_err(no_room)?;
        let mut start = 0;
        while let Some(length) = rows.bytes[start..].first_chunk() {
            rows.spans.push(Span { start: start + 4, end: start + 4 + u32::from_le_bytes(*length) as usize });
            start += 4 + u32::from_le_bytes(*length) as usize;
        }
        if rows.cut_short {
            slot().get_or_insert(scan);
        }
        Ok(rows)
    }
}

/// Ends early if nobody waits for its pieces any more.
fn drain(
    mut next_row: impl FnMut(&mut Vec<u8>) -> Result<bool>,
    most: usize,
    mut file: File,
    sender: &Sender<Result<Piece>>,
) -> Result<()> {
    let mut offset = 0;
    let mut bytes = Vec::new();
    let mut is_last = false;
    while !is_last {
        for _ in 0..most {
            let start = bytes.len();
            bytes.extend([0; 4]);
            if !next_row(&mut bytes)? {
                bytes.truncate(start);
                is_last = true;
                break;
            }
            let length = (bytes.len() - start - 4) as u32;
            bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
            if bytes.len() >= PIECE_BYTES {
                break;
            }
        }
        file.write_all(&bytes).map_err(no_room)?;
        is_last |= sender.send(Ok(Piece { offset, bytes: bytes.len(), is_last })).is_err();
        offset += bytes.len() as u64;
        bytes.clear();
    }
    Ok(())
}
