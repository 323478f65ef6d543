//! The Lua that the server runs, each script as one step.
//!
//! A row's stamp is its version in 19 digits, and its schema's revision in 7. A tombstone's revision is zero. Stamps
//! are compared as text, since Lua's numbers cannot tell near versions apart. The first key is the hash of the stamps.

use rowtide_core::Version;
use sha1::{Digest, Sha1};
use std::sync::LazyLock;

/// `unpack` fails near 8,000 values, and a script keeps all other clients waiting.
pub(super) const ROWS_IN_A_CALL: usize = 250;
pub(super) const VERSION_DIGITS: usize = 19;
/// The field in which a single server's hash has the lowest version that it was ever given.
pub(super) const LOWEST: &[u8] = b"";

/// For each row, it takes a stamp and a value, which is empty for a delete. It gives how many were stale, and then the
/// places of those whose keys someone else has written. Last it may take their lowest version, for [`LOWEST`].
const PUT: &str = r"#!lua
local held, stamps, count, outcome = redis.call('HMGET', KEYS[1], unpack(KEYS, 2)), {}, 0, {0}
local lowest = ARGV[2 * #held + 1]
if lowest and lowest < (redis.call('HGET', KEYS[1], '') or 'z') then redis.call('HSET', KEYS[1], '', lowest) end
for place = 1, #held do
  local key, old, new, row = KEYS[place + 1], held[place], ARGV[2 * place - 1], ARGV[2 * place]
  local wins = not old or old < new
  if not wins then
    outcome[1] = outcome[1] + 1
  elseif old and string.sub(old, 20) ~= '0000000' and redis.call('TYPE', key).ok == 'string' then
    if row == '' then redis.call('DEL', key) else redis.call('SET', key, row) end
  elseif row ~= '' and redis.call('SETNX', key, row) == 0 then
    wins, outcome[#outcome + 1] = false, place - 1
  end
  if wins then
    stamps[count + 1], stamps[count + 2], count = key, new, count + 2
  end
end
if count > 0 then redis.call('HSET', KEYS[1], unpack(stamps)) end
return outcome";

/// Removes those of the rows and tombstones that are below a stamp.
const REMOVE: &str = r"#!lua flags=allow-oom
for place, old in ipairs(redis.call('HMGET', KEYS[1], unpack(KEYS, 2))) do
  if old and old < ARGV[1] then
    if string.sub(old, 20) ~= '0000000' and redis.call('TYPE', KEYS[place + 1]).ok == 'string' then
      redis.call('DEL', KEYS[place + 1])
    end
    redis.call('HDEL', KEYS[1], KEYS[place + 1])
  end
end";

/// Gives the stamps, and the values that go with them.
const READ: &str = r"#!lua flags=no-writes
return {redis.call('HMGET', KEYS[1], unpack(KEYS, 2)), redis.call('MGET', unpack(KEYS, 2))}";

/// Takes a field, the text that it must have, and the one that it gets. An empty text stands for none.
const SWAP: &str = r"#!lua flags=allow-oom
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
if ARGV[3] == '' then redis.call('HDEL', KEYS[1], ARGV[1]) else redis.call('HSET', KEYS[1], ARGV[1], ARGV[3]) end
return 1";

#[derive(Clone, Copy)]
pub(super) enum Script {
    Put,
    Remove,
    Read,
    Swap,
}

impl Script {
    pub const TEXTS: [&str; 4] = [PUT, REMOVE, READ, SWAP];

    /// The name under which the server knows it.
    pub fn digest(self) -> &'static [u8] {
        static DIGESTS: LazyLock<[String; 4]> =
            LazyLock::new(|| Script::TEXTS.map(|text| hex::encode(Sha1::digest(text))));
        DIGESTS[self as usize].as_bytes()
    }
}

/// What is kept beside a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub version: Version,
    /// Zero for a tombstone.
    pub revision: u32,
}

impl Stamp {
    pub fn digits(self) -> [u8; 26] {
        let mut digits = [b'0'; 26];
        let mut buffer = itoa::Buffer::new();
        for (end, number) in [(VERSION_DIGITS, self.version.0), (26, self.revision.into())] {
            let text = buffer.format(number).as_bytes();
            digits[end - text.len()..end].copy_from_slice(text);
        }
        digits
    }

    pub fn parse(digits: &[u8]) -> Option<Self> {
        let (version, revision) = str::from_utf8(digits).ok()?.split_at_checked(VERSION_DIGITS)?;
        Some(Self { version: Version::parse(version)?, revision: revision.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_keeps_its_stored_text() {
        let stamp = Stamp { version: Version(1234), revision: 5 };
        assert_eq!(&stamp.digits(), b"00000000000000012340000005");
        assert_eq!(Stamp::parse(&stamp.digits()), Some(stamp));
    }
}
