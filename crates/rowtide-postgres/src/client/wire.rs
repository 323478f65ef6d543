//! Frames messages: a tag, a length that counts itself, and a body.

use crate::cursor::{Cursor, Malformed};
use rowtide_core::Result;
use rowtide_net::{Socket, dropped};
use std::io::{ErrorKind, Read};
use std::time::Duration;

const HEADER: usize = 5;
const BUFFER_BYTES: usize = 256 << 10;
/// No message of the server is longer.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

pub(super) struct Wire {
    pub socket: Socket,
    buffer: Vec<u8>,
    /// The part of the buffer that has been received, and not taken.
    start: usize,
    end: usize,
    /// The body of the message that was taken last.
    body: std::ops::Range<usize>,
}

/// Appends a message whose body `write` makes.
pub(super) fn frame(out: &mut Vec<u8>, tag: Option<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend(tag);
    let start = out.len();
    out.extend([0; 4]);
    write(out);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        Self { socket, buffer: vec![0; BUFFER_BYTES], start: 0, end: 0, body: 0..0 }
    }

    /// The size of the next message, once its header has come.
    #[inline]
    pub fn next_length(&self) -> Option<usize> {
        let [_, length @ ..] = self.buffer[self.start..self.end].first_chunk::<HEADER>()?;
        Some(1 + u32::from_be_bytes(*length) as usize)
    }

    #[inline]
    pub fn has_message(&self) -> bool {
        self.next_length().is_some_and(|length| length <= self.end - self.start)
    }

    /// Reads once, waiting at most `timeout`. Gives the number of bytes that have come.
    pub fn fill(&mut self, timeout: Duration) -> Result<usize> {
        let wanted = self.next_length().unwrap_or(HEADER);
        if wanted > MAX_MESSAGE_BYTES {
            return Err(Malformed.into());
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
            self.body = 0..0;
        }
        // It grows with what has come, so that a wrong length costs nothing.
        let size = wanted.min(self.end * 2).max(self.end + 1).max(BUFFER_BYTES);
        if self.end == self.buffer.len() || (size == BUFFER_BYTES && self.buffer.len() > 4 * BUFFER_BYTES) {
            self.buffer.resize(size, 0);
            self.buffer.shrink_to_fit();
        }
        self.socket.wait_at_most(timeout).map_err(dropped)?;
        match self.socket.read(&mut self.buffer[self.end..]) {
            Ok(0) => Err(dropped(ErrorKind::UnexpectedEof.into())),
            Ok(count) => {
                self.end += count;
                Ok(count)
            }
            Err(error)
                if [ErrorKind::WouldBlock, ErrorKind::TimedOut, ErrorKind::Interrupted].contains(&error.kind()) =>
            {
                Ok(0)
            }
            Err(error) => Err(dropped(error)),
        }
    }

    /// Takes the next message, which must have come, and gives its tag.
    #[inline]
    pub fn take(&mut self) -> Result<u8> {
        let length = self.next_length().filter(|length| *length >= HEADER).ok_or(Malformed)?;
        let tag = self.buffer[self.start];
        self.body = self.start + HEADER..self.start + length;
        self.start += length;
        Ok(tag)
    }

    #[inline]
    pub fn body(&self) -> Cursor<'_> {
        Cursor(&self.buffer[self.body.clone()])
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        // A socket that does not wait for reads would not for writes either.
        self.socket.wait_at_most(Duration::from_secs(1)).and_then(|()| self.socket.send(bytes)).map_err(dropped)
    }
}
