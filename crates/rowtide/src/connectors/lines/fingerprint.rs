//! Tells a file from another that has taken its place, by a checksum of the bytes before an offset.

use crate::api::TargetCheckpoint;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// States hold checksums of this many bytes, so it never changes.
const CHECKED_BYTES: u64 = 4096;

/// Tells the first `length` bytes of this file from those of another.
pub(super) fn fingerprint_at(file: &File, length: u64) -> io::Result<TargetCheckpoint> {
    let mut last = vec![0; length.min(CHECKED_BYTES) as usize];
    file.read_exact_at(&mut last, length - length.min(CHECKED_BYTES))?;
    Ok(TargetCheckpoint { count: length, checksum: crc32fast::hash(&last), ..TargetCheckpoint::default() })
}

/// Whether the file still begins with what the fingerprint was taken of.
pub(super) fn still_holds(file: &File, fingerprint: &TargetCheckpoint) -> bool {
    fingerprint_at(file, fingerprint.count).is_ok_and(|now| now == *fingerprint)
}
