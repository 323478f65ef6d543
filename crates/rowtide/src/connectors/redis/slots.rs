//! The slots over which a cluster spreads its keys.

use std::sync::LazyLock;

pub(super) const SLOTS: u16 = 16_384;

/// Only what stands in the key's first braces counts, unless that is empty.
pub(super) fn slot_of(key: &[u8]) -> u16 {
    let in_braces = || {
        let rest = &key[memchr::memchr(b'{', key)? + 1..];
        Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
    };
    crc16::State::<crc16::XMODEM>::calculate(in_braces().unwrap_or(key)) % SLOTS
}

/// The least number that lies in this slot. A key that has it in braces lies there too.
pub(super) fn tag_of(slot: u16) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; SLOTS.into()];
        // Each slot has one below this.
        for tag in (0..110_000).rev() {
            tags[usize::from(slot_of(itoa::Buffer::new().format(tag).as_bytes()))] = tag;
        }
        tags
    });
    TAGS[usize::from(slot)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_have_the_slots_that_redis_documents() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"foo{bar}{zap}"), slot_of(b"bar"));
        assert_eq!(slot_of(b"foo{{bar}}zap"), slot_of(b"{bar"));
        assert_ne!(slot_of(b"foo{}{bar}"), slot_of(b"bar"));
    }

    #[test]
    fn each_slot_has_a_tag() {
        assert!((0..SLOTS).all(|slot| slot_of(format!("a{{{}}}", tag_of(slot)).as_bytes()) == slot));
    }
}
