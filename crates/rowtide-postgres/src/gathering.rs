//! Puts off reads of the stream, so that its messages gather.
//!
//! The server sends each message by itself. While a reader keeps up, each is a packet and a wake-up, which cost the server
//! more than twice what decoding the message does.

use std::time::{Duration, Instant};

/// A read smaller than this has emptied the socket.
const SMALL_READ_BYTES: usize = 64 << 10;
const SHORT_PAUSE: Duration = Duration::from_micros(800);
/// Long enough for the server's kernel to fill whole packets.
const LONG_PAUSE: Duration = Duration::from_millis(12);
/// From this rate on, keeping up counts for more than the long pause does.
const BUSY_BYTES_PER_SECOND: f64 = 8e6;

pub(crate) struct Gathering {
    /// When the socket was last emptied.
    emptied: Instant,
    /// What has been read since.
    bytes: usize,
    pause: Duration,
}

impl Gathering {
    pub fn new(now: Instant) -> Self {
        Self { emptied: now, bytes: 0, pause: Duration::ZERO }
    }

    /// How long the next read should be put off.
    pub fn delay(&self, now: Instant) -> Duration {
        (self.emptied + self.pause).saturating_duration_since(now)
    }

    pub fn note_read(&mut self, bytes: usize, now: Instant) {
        self.bytes += bytes;
        if (1..SMALL_READ_BYTES).contains(&bytes) {
            let period = (now - self.emptied).max(SHORT_PAUSE);
            let is_busy = self.bytes as f64 >= BUSY_BYTES_PER_SECOND * period.as_secs_f64();
            *self = Self { emptied: now, bytes: 0, pause: if is_busy { LONG_PAUSE } else { SHORT_PAUSE } };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_stream_gets_the_long_pause() {
        let mut now = Instant::now();
        let mut gathering = Gathering::new(now);
        let mut delay_after = |millis: u64, bytes: usize| {
            now += Duration::from_millis(millis);
            gathering.note_read(bytes, now);
            gathering.delay(now)
        };
        assert_eq!(delay_after(1_000, 30_000), SHORT_PAUSE);
        assert_eq!(delay_after(1, 300), SHORT_PAUSE);
        assert_eq!(delay_after(1, 30_000), LONG_PAUSE);
        assert_eq!(delay_after(12, 250_000), Duration::ZERO);
        assert_eq!(delay_after(0, 300), LONG_PAUSE);
        assert_eq!(delay_after(12, 3_000), SHORT_PAUSE);
        assert_eq!(delay_after(5, 0), Duration::ZERO);
    }
}
