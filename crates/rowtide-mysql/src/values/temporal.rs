//! Reads dates and times in each form that a server has ever logged, and prints them.

use super::write_digits;
use crate::cursor::{Cursor, Parsed, big_endian, little_endian};

const POWERS_OF_TEN: [u64; 7] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000];
/// One second more than 838:59:59.
const TIME_LIMIT_SECONDS: u64 = 3_020_400;

/// The fields of a date, a time or both. They need not make a real date.
#[derive(Clone, Copy, Debug, Default)]
pub struct Temporal {
    negative: bool,
    date: [u32; 3],
    time: [u32; 3],
    micros: u32,
}

/// Splits `number` into digits of mixed radix, the most significant first. The first takes what is left.
#[inline]
fn split<const N: usize>(mut number: u64, radices: [u64; N]) -> [u32; N] {
    let mut digits = [0; N];
    for index in (1..N).rev() {
        digits[index] = (number % radices[index]) as u32;
        number /= radices[index];
    }
    digits[0] = number as u32;
    digits
}

/// How many microseconds the last of `digits` fractional digits stands for.
fn scale(digits: u8) -> u64 {
    POWERS_OF_TEN[6 - usize::from(digits.min(6))]
}

impl Temporal {
    /// How many bytes hold `digits` fractional digits, since MySQL 5.6.
    pub fn fraction_size(digits: u8) -> usize {
        usize::from(digits).div_ceil(2)
    }

    fn of_datetime([year, month, day, hour, minute, second]: [u32; 6], micros: u64) -> Self {
        Self { negative: false, date: [year, month, day], time: [hour, minute, second], micros: micros as u32 }
    }

    /// Reads a DATE from its three little-endian bytes.
    pub fn date(bytes: &[u8]) -> Self {
        Self { date: split(little_endian(bytes), [0, 16, 32]), ..Self::default() }
    }

    /// Reads the 64-bit date and time that binary JSON holds: the fields, above 24 bits of microseconds.
    #[inline]
    pub fn packed_datetime(packed: u64) -> Self {
        Self::of_datetime(split(packed >> 24, [0, 13, 32, 32, 64, 64]), packed & 0xff_ffff)
    }

    /// Reads the 64-bit TIME that binary JSON holds. A negative time is the negated number.
    pub fn packed_time(packed: i64) -> Self {
        let size = packed.unsigned_abs();
        let time = split(size >> 24 & 0x3f_ffff, [0, 64, 64]);
        let micros = (size & 0xff_ffff) as u32;
        Self { negative: packed < 0, time, micros, ..Self::default() }
    }

    #[inline]
    fn fraction(bytes: &[u8]) -> u64 {
        big_endian(bytes) * scale(bytes.len() as u8 * 2)
    }

    /// Reads a DATETIME of MySQL 5.6 or later: five big-endian bytes, then the fraction. Fails if there are fewer.
    #[inline]
    pub fn datetime(bytes: &[u8]) -> Parsed<Self> {
        let mut cursor = Cursor(bytes);
        let whole = cursor.be(5)? & 0x7f_ffff_ffff;
        Ok(Self::packed_datetime(whole << 24 | Self::fraction(cursor.0) & 0xff_ffff))
    }

    /// Reads a TIMESTAMP of MySQL 5.6 or later, in UTC: four big-endian bytes of seconds, then the fraction. Fails if
    /// there are fewer.
    #[inline]
    pub fn timestamp(bytes: &[u8]) -> Parsed<Self> {
        let mut cursor = Cursor(bytes);
        Ok(Self::unix(cursor.be(4)?, Self::fraction(cursor.0)))
    }

    /// Reads a TIME of MySQL 5.6 or later, from its three to six bytes. The whole value, fraction included, is one
    /// big-endian number that is offset by half its range.
    pub fn time(bytes: &[u8]) -> Self {
        let fraction_bits = bytes.len().saturating_sub(3) * 8;
        let value = big_endian(bytes) as i64 - (0x80_0000 << fraction_bits);
        let size = value.unsigned_abs();
        let micros = (size & ((1 << fraction_bits) - 1)) * scale(fraction_bits as u8 / 4);
        Self { negative: value < 0, micros: micros as u32, ..Self::packed_time((size >> fraction_bits << 24) as i64) }
    }

    /// Reads a DATETIME in MySQL 5.5's form, or in MariaDB 5.3's if it has fractional `digits`.
    pub fn old_datetime(bytes: &[u8], digits: u8) -> Self {
        if digits == 0 {
            return Self::of_datetime(split(little_endian(bytes), [0, 100, 100, 100, 100, 100]), 0);
        }
        let micros = big_endian(bytes).wrapping_mul(scale(digits));
        Self::of_datetime(split(micros / 1_000_000, [0, 13, 32, 24, 60, 60]), micros % 1_000_000)
    }

    /// Reads a TIMESTAMP in MySQL 5.5's form, or in MariaDB 5.3's if it has fractional `digits`. Fails on fewer than
    /// four bytes.
    pub fn old_timestamp(bytes: &[u8], digits: u8) -> Parsed<Self> {
        let mut cursor = Cursor(bytes);
        let seconds = if digits == 0 { cursor.le(4)? } else { cursor.be(4)? };
        Ok(Self::unix(seconds, big_endian(cursor.0) * scale(digits)))
    }

    /// Reads a TIME in MySQL 5.5's form, or in MariaDB 5.3's if it has fractional `digits`.
    pub fn old_time(bytes: &[u8], digits: u8) -> Self {
        if digits == 0 {
            let value = ((little_endian(bytes) << 40) as i64) >> 40;
            return Self { negative: value < 0, time: split(value.unsigned_abs(), [0, 100, 100]), ..Self::default() };
        }
        let value = big_endian(bytes).wrapping_mul(scale(digits)).wrapping_sub(TIME_LIMIT_SECONDS * 1_000_000) as i64;
        let [hour, minute, second, micros] = split(value.unsigned_abs(), [0, 60, 60, 1_000_000]);
        Self { negative: value < 0, time: [hour, minute, second], micros, ..Self::default() }
    }

    /// The date and time in UTC, from seconds since 1970. Zero gives MySQL's zero date, and not 1970.
    #[inline]
    pub fn unix(seconds: u64, micros: u64) -> Self {
        if seconds == 0 && micros == 0 {
            return Self::default();
        }
        let [days, hour, minute, second] = split(seconds, [0, 24, 60, 60]);
        // Counted in years that begin in March, so that leap days fall at the end.
        let quarter_days = 4 * (days + 719_468) + 3;
        let century = quarter_days / 146_097;
        let of_century = (quarter_days % 146_097) | 3;
        let year = 100 * century + of_century / 1461;
        let day_of_year = of_century % 1461 / 4;
        let month = (5 * day_of_year + 461) / 153;
        let day = (5 * day_of_year + 461) % 153 / 5 + 1;
        let (year, month) = if month > 12 { (year + 1, month - 12) } else { (year, month) };
        Self::of_datetime([year, month, day, hour, minute, second], micros)
    }

    /// Reads a date, with or without a time, as the server prints it. `None` if a field is not a number. Ranges are not
    /// checked.
    pub fn parse_datetime(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let mut fields = [0; 6];
        for (field, digits) in fields.iter_mut().zip(whole.split(['-', ' ', ':'])) {
            *field = digits.parse::<u16>().ok()?.into();
        }
        Some(Self::of_datetime(fields, format!("{fraction:0<6.6}").parse().ok()?))
    }

    /// Seconds since 1970, taking the fields for UTC.
    pub fn unix_seconds(&self) -> i64 {
        let [year, month, day] = self.date.map(i64::from);
        let [hour, minute, second] = self.time.map(i64::from);
        let (year, month) = if month <= 2 { (year - 1, month + 12) } else { (year, month) };
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        let days = 365 * year + leap_days + (153 * month - 457) / 5 + day - 719_469;
        ((days * 24 + hour) * 60 + minute) * 60 + second
    }

    /// Appends `YYYY-MM-DD`.
    #[inline]
    pub fn write_date(&self, out: &mut Vec<u8>) {
        let [year, month, day] = self.date;
        let [a, b] = pair(year / 100);
        let [c, d] = pair(year);
        let [e, f] = pair(month);
        let [g, h] = pair(day);
        out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    }

    /// Appends `HH:MM:SS`, with a sign and a third digit of hours where needed. The fraction is cut to `digits`, and
    /// not rounded.
    #[inline]
    pub fn write_time(&self, out: &mut Vec<u8>, digits: u8) {
        let [hour, minute, second] = self.time;
        if self.negative {
            out.push(b'-');
        }
        if hour > 99 {
            write_digits(out, hour / 100, 1);
        }
        let [a, b] = pair(hour);
        let [c, d] = pair(minute);
        let [e, f] = pair(second);
        out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
        if digits > 0 {
            let [a, b] = pair(self.micros / 10_000);
            let [c, d] = pair(self.micros / 100);
            let [e, f] = pair(self.micros);
            out.extend_from_slice(&[b'.', a, b, c, d, e, f]);
            out.truncate(out.len() - usize::from(6 - digits.min(6)));
        }
    }

    /// Appends the date, a space, and the time with `digits` fractional digits.
    #[inline]
    pub fn write_datetime(&self, out: &mut Vec<u8>, digits: u8) {
        self.write_date(out);
        out.push(b' ');
        self.write_time(out, digits);
    }
}

/// The last two decimal digits of `value`, as ASCII.
#[inline]
fn pair(value: u32) -> [u8; 2] {
    let value = (value % 100) as u8;
    [b'0' + value / 10, b'0' + value % 10]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(value: Temporal) -> String {
        let mut out = Vec::new();
        value.write_datetime(&mut out, 0);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn unix_times_cross_leap_days_and_centuries() {
        assert_eq!(printed(Temporal::unix(1, 0)), "1970-01-01 00:00:01");
        assert_eq!(printed(Temporal::unix(951_868_799, 0)), "2000-02-29 23:59:59");
        assert_eq!(printed(Temporal::unix(4_107_542_400, 0)), "2100-03-01 00:00:00");
        assert_eq!(printed(Temporal::unix(u32::MAX.into(), 0)), "2106-02-07 06:28:15");
        for seconds in (1..u64::from(u32::MAX)).step_by(999_983) {
            let text = printed(Temporal::unix(seconds, 0));
            assert_eq!(Temporal::parse_datetime(&text).unwrap().unix_seconds(), seconds as i64, "{text}");
        }
    }

    #[test]
    fn a_timestamp_is_utc_and_its_zero_is_the_zero_date() {
        let last = Temporal::timestamp(&[0x7f, 0xff, 0xff, 0xff, 0x27, 0x06]).unwrap();
        assert_eq!(crate::fixtures::written(|out| last.write_datetime(out, 3)), "2038-01-19 03:14:07.999");
        assert_eq!(printed(Temporal::timestamp(&[0; 4]).unwrap()), "0000-00-00 00:00:00");
    }
}
