//! Inflates MySQL's compressed transactions, and MariaDB's compressed events and columns.

use super::event::{Event, HEADER_BYTES};
use crate::cursor::{Cursor, Malformed, Parsed};
use flate2::read::{DeflateDecoder, ZlibDecoder};
use rowtide_core::Result;
use std::io::Read;

/// No event or value is larger. Memory is taken only as data really inflates, whatever size it claims.
const MAX_BYTES: u64 = 1 << 30;

fn read_exactly(reader: impl Read, size: u64, out: &mut Vec<u8>) -> Parsed<()> {
    match reader.take(size.min(MAX_BYTES)).read_to_end(out) {
        Ok(count) if count as u64 == size => Ok(()),
        _ => Err(Malformed),
    }
}

/// Appends what MariaDB compressed: a byte of flags, the size, then zlib's data.
pub(super) fn inflate(data: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    const UNWRAPPED: u8 = 8;
    let mut data = Cursor(data);
    let flags = data.byte()?;
    if flags == 0 {
        out.extend_from_slice(data.0);
        return Ok(());
    }
    let size = data.be(usize::from(flags & 7))?;
    match flags & UNWRAPPED {
        0 => read_exactly(ZlibDecoder::new(data.0), size, out),
        _ => read_exactly(DeflateDecoder::new(data.0), size, out),
    }
}

/// Passes each event of a transaction payload to `take`. Only one is in memory at a time.
pub(super) fn unpack(payload: &[u8], mut take: impl FnMut(Event<'_>) -> Result<()>) -> Result<()> {
    const COMPRESSION_FIELD: u64 = 2;
    const ZSTD: u64 = 0;
    let mut payload = Cursor(payload);
    let mut compression = ZSTD;
    while let field @ 1.. = payload.packed()? {
        let mut value = Cursor(payload.packed_bytes()?);
        if field == COMPRESSION_FIELD {
            compression = value.packed()?;
        }
    }
    let mut events: Box<dyn Read> = match compression {
        ZSTD => Box::new(zstd::Decoder::with_buffer(payload.0).map_err(|_| Malformed)?),
        _ => Box::new(payload.0),
    };
    let mut bytes = Vec::new();
    loop {
        bytes.clear();
        if (&mut events).take(HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(|_| Malformed)? == 0 {
            return Ok(());
        }
        let body = u64::from(Event::parse(&bytes)?.size).checked_sub(HEADER_BYTES as u64).ok_or(Malformed)?;
        read_exactly(&mut events, body, &mut bytes)?;
        take(Event::parse(&bytes)?)?;
    }
}
