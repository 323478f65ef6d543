//! Versions, which order all changes, and the clock that issues them. The caller supplies the time.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

const COUNTER_BITS: u32 = 31;
const COUNTER_MAX: u64 = (1 << COUNTER_BITS) - 1;

/// A change's place in the order of all changes.
///
/// It has 63 bits, so that it fits a signed 64-bit column: Unix seconds in the high 32, and a counter in the low 31.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

impl Version {
    /// Lower than every version that a clock issues. As a floor, it removes nothing.
    pub const ZERO: Version = Version(0);

    /// The value just below every version of that second.
    pub fn start_of(seconds: u32) -> Self {
        Self(u64::from(seconds) << COUNTER_BITS)
    }

    /// The Unix seconds of the tick in which it was issued. This is not the change's commit time.
    pub fn seconds(self) -> u32 {
        (self.0 >> COUNTER_BITS) as u32
    }

    /// Reads the decimal form that `Display` writes. `None` unless the text is a number below 2^63.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<u64>().ok().filter(|number| number >> 63 == 0).map(Self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The clock's move to a new second. It must be saved before any version of that second is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tick {
    /// The Unix seconds that versions carry from now on. They are always above those of the last tick.
    pub seconds: u32,
    /// Wait until the source's clock shows this second, so that versions do not run ahead of it.
    pub not_before: Option<u32>,
}

/// Issues strictly rising versions, even if the source's time goes back.
#[derive(Debug)]
pub struct Clock {
    last: Version,
    offered: Option<Tick>,
    /// Where the clock stood at the start. No version is at or below it.
    start: Version,
}

impl Clock {
    /// Starts above `highest`, the highest version that the state or the target remembers. `now` is the source's time
    /// since 1970.
    ///
    /// A run that nobody remembers may have used this very second. So the counter starts at the share of the second that
    /// has passed. That gains 2 million in a millisecond, which no run keeps up with.
    pub fn start(now: Duration, highest: Version) -> Self {
        let seconds = now.as_secs() as u32;
        let next_second = seconds.saturating_add(1);
        let tick = match highest.seconds() < seconds {
            true => Tick { seconds, not_before: None },
            false => Tick { seconds: next_second, not_before: Some(next_second) },
        };
        let start = Version(Version::start_of(seconds).0 + 2 * u64::from(now.subsec_nanos()));
        Self { last: highest, offered: Some(tick), start }
    }

    /// Makes the next version begin a new tick, at the source's time `now` or later.
    pub fn offer(&mut self, now: u32) {
        let tick = self.offered.get_or_insert(Tick { seconds: now, not_before: None });
        tick.seconds = tick.seconds.max(now);
    }

    /// The next version, and the tick that it begins, if it begins one.
    #[inline]
    pub fn stamp(&mut self) -> (Version, Option<Tick>) {
        if self.last.0 & COUNTER_MAX == COUNTER_MAX {
            self.offer(0);
        }
        let tick = self.offered.take().map(|offered| {
            let seconds = offered.seconds.max(self.last.seconds().saturating_add(1));
            self.last = Version::start_of(seconds).max(self.start);
            Tick { seconds, ..offered }
        });
        self.last.0 += 1;
        (self.last, tick)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_that_remembers_nothing_is_above_an_earlier_one_in_the_same_second() {
        let mut earlier = Clock::start(Duration::from_millis(100_250), Version::ZERO);
        assert_eq!(earlier.stamp().1, Some(Tick { seconds: 100, not_before: None }));
        let last = std::iter::repeat_with(|| earlier.stamp().0).nth(1_000_000).unwrap();
        assert!(Clock::start(Duration::from_millis(100_251), Version::ZERO).stamp().0 > last);
    }

    #[test]
    fn a_later_tick_counts_from_one() {
        let mut clock = Clock::start(Duration::from_millis(100_900), Version::ZERO);
        clock.offer(105);
        assert_eq!(clock.stamp().0, Version((105 << 31) + 1));
    }

    #[test]
    fn a_start_within_a_second_that_is_remembered_waits_for_the_next() {
        let mut clock = Clock::start(Duration::from_millis(100_250), Version::start_of(100));
        let tick = Tick { seconds: 101, not_before: Some(101) };
        assert_eq!(clock.stamp(), (Version((101 << 31) + 1), Some(tick)));
        assert_eq!(clock.stamp(), (Version((101 << 31) + 2), None));
    }

    #[test]
    fn a_clock_that_goes_back_still_rises() {
        let mut clock = Clock::start(Duration::from_secs(100), Version::start_of(500));
        assert_eq!(clock.stamp().0.seconds(), 501);
        clock.offer(90);
        assert_eq!(clock.stamp().0, Version((502 << 31) + 1));
    }

    #[test]
    fn a_full_counter_takes_a_tick() {
        let mut clock = Clock { last: Version((7 << 31) + COUNTER_MAX), offered: None, start: Version::ZERO };
        assert_eq!(clock.stamp(), (Version((8 << 31) + 1), Some(Tick { seconds: 8, not_before: None })));
    }
}
