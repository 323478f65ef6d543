//! Tells glibc which freed memory to keep, and which to give back to the system.
//!
//! Left alone, it keeps ever larger blocks, and each thread holds on to what it used during a snapshot. But if it gave
//! back each batch, a third of the time would go to page faults.

use crate::util::Periodic;
use std::time::Duration;

/// A larger block goes back as it is freed. The buffers of batches and chunks are smaller.
const LARGE_BLOCK_BYTES: i32 = 8 << 20;
/// Each heap keeps up to this much at its end, even while the process is idle.
const KEPT_BYTES: i32 = 8 << 20;
const HEAPS: i32 = 4;
const TRIM_INTERVAL: Duration = Duration::from_secs(3);

/// Free pages within the heaps are given back every few seconds, until the result is dropped.
#[allow(unsafe_code)]
pub fn tune() -> Periodic {
    // SAFETY: these calls take only integers. No other thread runs yet, and `malloc_trim` takes its own locks.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BLOCK_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, KEPT_BYTES);
        libc::mallopt(libc::M_ARENA_MAX, HEAPS);
        Periodic::start(TRIM_INTERVAL, |_| _ = libc::malloc_trim(0))
    }
}
