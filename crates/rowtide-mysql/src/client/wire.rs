//! Sends and receives packets on a socket. They are lent out of the read buffer, so a row or an event is not copied.

use super::inquiry::{Inquiry, SILENCE};
use crate::cursor::little_endian;
use rowtide_core::{Error, Result};
use rowtide_net::{Socket, dropped};
use rustls::ClientConnection;
use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::ops::Range;
use std::time::Duration;

const HEADER: usize = 4;
/// A packet of this size is continued in the next one.
const FRAGMENT: usize = 0xff_ffff;
const BUFFER_BYTES: usize = 256 << 10;
/// No server sends more: a gigabyte, and an event's header.
const MAX_PACKET: usize = (1 << 30) + 4096;

/// A socket with its read buffer, and the sequence number of the current exchange.
pub(super) struct Wire {
    socket: Socket,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// Holds a packet that does not fit the buffer.
    large: Vec<u8>,
    sequence: u8,
    /// How long a read may wait.
    timeout: Duration,
    /// If set, it decides whether a read that has timed out waits on.
    inquiry: Option<Box<Inquiry>>,
}

impl Wire {
    pub fn new(tcp: TcpStream) -> Self {
        Self {
            socket: Socket::new(tcp),
            buffer: vec![0; BUFFER_BYTES],
            unread: 0..0,
            large: Vec::new(),
            sequence: 0,
            timeout: SILENCE,
            inquiry: None,
        }
    }

    pub fn start_tls(&mut self, tls: ClientConnection) -> io::Result<()> {
        // Whatever came before the handshake is not protected by it.
        self.unread = 0..0;
        self.socket.start_tls(tls)
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
        self.inquiry = None;
    }

    pub fn inquire_when_silent(&mut self, inquiry: Inquiry) {
        self.timeout = SILENCE;
        self.inquiry = Some(Box::new(inquiry));
    }

    /// Begins a new exchange.
    pub fn command(&mut self, code: u8, body: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(&[code], body)
    }

    /// Sends the next packet of the current exchange.
    pub fn reply(&mut self, body: &[u8]) -> Result<()> {
        self.send(&[], body)
    }

    fn send(&mut self, mut head: &[u8], mut body: &[u8]) -> Result<()> {
        loop {
            let (part, rest) = body.split_at(body.len().min(FRAGMENT - head.len()));
            let [a, b, c, ..] = (head.len() + part.len()).to_le_bytes();
            let (joined, apart) = part.split_at(part.len().min(BUFFER_BYTES));
            self.socket.send(&[&[a, b, c, self.sequence], head, joined].concat()).map_err(dropped)?;
            self.socket.send(apart).map_err(dropped)?;
            self.sequence = self.sequence.wrapping_add(1);
            if head.len() + part.len() < FRAGMENT {
                return Ok(());
            }
            head = &[];
            body = rest;
        }
    }

    fn buffered_length(&self) -> Option<usize> {
        self.buffer[self.unread.clone()].first_chunk::<HEADER>().map(|header| little_endian(&header[..3]) as usize)
    }

    /// Whether `packet` has nothing to wait for, but the rest of a large packet.
    #[inline]
    pub fn has_packet(&self) -> bool {
        self.buffered_length()
            .is_some_and(|length| HEADER + length <= self.unread.len() || HEADER + length > BUFFER_BYTES)
    }

    /// Reads what has come, waiting for at most `wait`. False if nothing came.
    pub fn receive(&mut self, wait: Duration) -> Result<bool> {
        match self.fill(wait) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) =>
            {
                Ok(false)
            }
            other => other.map(|()| true).map_err(dropped),
        }
    }

    fn fill(&mut self, timeout: Duration) -> io::Result<()> {
        self.socket.wait_at_most(timeout)?;
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        match self.socket.read(&mut self.buffer[self.unread.end..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => self.unread.end += count,
        }
        Ok(())
    }

    #[inline]
    fn buffer_at_least(&mut self, count: usize) -> Result<()> {
        while self.unread.len() < count {
            self.await_bytes()?;
        }
        Ok(())
    }

    fn await_bytes(&mut self) -> Result<()> {
        let mut inquiries = 0;
        loop {
            match (self.fill(self.timeout), &self.inquiry) {
                (Err(error), _) if error.kind() == ErrorKind::Interrupted => {}
                (Err(error), Some(inquiry)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                    inquiries += 1;
                    if let Err(error) = inquiry.ask(inquiries) {
                        // The statement may have ended just before we asked.
                        return self.fill(Duration::from_secs(1)).map_err(|_| error);
                    }
                }
                (outcome, _) => return outcome.map_err(dropped),
            }
        }
    }

    /// The length of the next packet, or of its first fragment.
    #[inline]
    pub fn next_length(&mut self) -> Result<usize> {
        self.buffer_at_least(HEADER)?;
        Ok(self.buffered_length().unwrap_or(0))
    }

    #[inline]
    fn take_header(&mut self) -> Result<usize> {
        let length = self.next_length()?;
        self.sequence = self.buffer[self.unread.start + 3].wrapping_add(1);
        self.unread.start += HEADER;
        Ok(length)
    }

    /// Reads the next packet, joined from its fragments if it has several.
    #[inline]
    pub fn packet(&mut self) -> Result<&[u8]> {
        let length = self.take_header()?;
        if HEADER + length > BUFFER_BYTES {
            return self.large_packet(length);
        }
        self.buffer_at_least(length)?;
        self.unread.start += length;
        Ok(&self.buffer[self.unread.start - length..self.unread.start])
    }

    #[cold]
    fn large_packet(&mut self, mut length: usize) -> Result<&[u8]> {
        self.large.clear();
        loop {
            if self.large.len() + length > MAX_PACKET {
                return Err(Error::stop("the server sent a packet of more than 1 GiB"));
            }
            let buffered = length.min(self.unread.len());
            self.large.reserve_exact(length);
            self.large.extend_from_slice(&self.buffer[self.unread.start..][..buffered]);
            self.unread.start += buffered;
            self.socket.wait_at_most(self.timeout).map_err(dropped)?;
            let missing = length - buffered;
            if (&mut self.socket).take(missing as u64).read_to_end(&mut self.large).map_err(dropped)? < missing {
                return Err(dropped(ErrorKind::UnexpectedEof.into()));
            }
            if length < FRAGMENT {
                return Ok(&self.large);
            }
            length = self.take_header()?;
        }
    }

    /// Frees the memory of the last packet, if it was very large.
    #[inline]
    pub fn release(&mut self) {
        if self.large.capacity() > 4 * BUFFER_BYTES {
            self.large = Vec::new();
        }
    }
}
