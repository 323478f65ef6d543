//! Has glibc give large blocks back to the system when they are freed.
//!
//! Left alone, it raises its threshold for that with each large block that is freed. Every thread then keeps the
//! memory that it used during a snapshot for good.

const LARGE_BLOCK_BYTES: i32 = 128 << 10;

#[allow(unsafe_code)]
pub fn release_large_blocks() {
    // SAFETY: it takes two integers, and no other thread runs yet.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BLOCK_BYTES) };
}
