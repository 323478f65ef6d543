//! Parses the header that all events share, and verifies their checksums.

use crate::cursor::{Cursor, Malformed, Parsed};

pub const HEADER_BYTES: usize = 19;

/// The type codes of events. In each family of row events, the code for an update lies between the two named here.
pub mod kind {
    pub const QUERY: u8 = 2;
    pub const ROTATE: u8 = 4;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const EXECUTE_LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const WRITE_ROWS_V1: u8 = 23;
    pub const DELETE_ROWS_V1: u8 = 25;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const WRITE_ROWS: u8 = 30;
    pub const DELETE_ROWS: u8 = 32;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub const TRANSACTION_PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;
    pub const MARIADB_GTID: u8 = 162;
    pub const QUERY_COMPRESSED: u8 = 165;
    pub const WRITE_ROWS_COMPRESSED_V1: u8 = 166;
    pub const DELETE_ROWS_COMPRESSED_V1: u8 = 168;
    pub const WRITE_ROWS_COMPRESSED: u8 = 169;
    pub const DELETE_ROWS_COMPRESSED: u8 = 171;

    /// Stop; the context and file blocks of statement-format writes; the text behind row events; group
    /// replication's bookkeeping; and MariaDB's checkpoints, GTID lists and encryption header.
    pub const CARRY_NO_CHANGE: [u8; 15] = [3, 5, 9, 11, 13, 14, 17, 28, 29, 36, 37, 160, 161, 163, 164];
}

/// One event of the log, without its checksum.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// When its statement began, in Unix seconds. Any user can set this, so it never orders changes.
    pub time: u32,
    /// The type code, which decides how the body is laid out.
    pub kind: u8,
    /// The id of the server on which it was first written.
    pub server_id: u32,
    /// Its size in the log file, in bytes, including the header and any checksum.
    pub size: u32,
    /// The low 32 bits of the offset at which it ends. Zero if the server does not say.
    pub end: u32,
    flags: u16,
    /// All that follows the header.
    pub body: &'a [u8],
}

impl<'a> Event<'a> {
    /// Reads the 19-byte header, and takes all other bytes as the body. Fails only if there are too few.
    pub fn parse(bytes: &'a [u8]) -> Parsed<Self> {
        let mut cursor = Cursor(bytes);
        let time = cursor.le(4)? as u32;
        let kind = cursor.byte()?;
        let server_id = cursor.le(4)? as u32;
        let size = cursor.le(4)? as u32;
        let end = cursor.le(4)? as u32;
        let flags = cursor.le(2)? as u16;
        Ok(Self { time, kind, server_id, size, end, flags, body: cursor.0 })
    }

    /// Whether the server made it up for this connection, so that it is not in the file.
    pub fn is_artificial(&self) -> bool {
        self.flags & 0x20 != 0
    }

    /// Whether its statement depends on its session, as one on a temporary table does.
    pub fn is_session_bound(&self) -> bool {
        self.flags & 0x04 != 0
    }

    /// Whether it can be skipped, because its flags say so or its kind never carries a change.
    pub fn is_ignorable(&self) -> bool {
        self.flags & 0x80 != 0 || kind::CARRY_NO_CHANGE.contains(&self.kind)
    }

    /// The low 32 bits of the offset at which it begins. `None` if its header does not say, as in a compressed
    /// transaction.
    pub fn start(&self) -> Option<u64> {
        self.end.checked_sub(self.size).filter(|start| *start > 0).map(u64::from)
    }

    /// An event known only by its kind and body.
    pub(super) fn bare(kind: u8, body: &'a [u8]) -> Self {
        Self { time: 0, kind, server_id: 0, size: 0, end: 0, flags: 0, body }
    }
}

/// Takes the checksum off an event. `Ok(None)` if it does not match.
pub fn verified(bytes: &[u8]) -> Parsed<Option<&[u8]>> {
    let (event, checksum) = bytes.split_last_chunk().ok_or(Malformed)?;
    Ok((crc32fast::hash(event) == u32::from_le_bytes(*checksum)).then_some(event))
}
