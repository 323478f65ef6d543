//! Prints the binary form of DECIMAL.
//!
//! Each nine digits take four big-endian bytes, with a shorter group at either end. The first bit is flipped, and in a
//! negative number so are all bits.

use super::{write_digits, write_integer};
use crate::cursor::{Cursor, Malformed, Parsed};

const BYTES_FOR_DIGITS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// How many bytes a value of `DECIMAL(precision, scale)` takes.
pub fn decimal_size(precision: u8, scale: u8) -> usize {
    let size = |digits: u8| usize::from(digits / 9) * 4 + BYTES_FOR_DIGITS[usize::from(digits % 9)];
    size(precision.saturating_sub(scale)) + size(scale)
}

/// Appends the number with exactly `scale` fractional digits. Zero never gets a minus sign. Fails if `bytes` is too
/// short, or if the scale exceeds the precision.
#[inline]
pub fn write_decimal(out: &mut Vec<u8>, bytes: &[u8], precision: u8, scale: u8) -> Parsed<()> {
    let whole = usize::from(precision.checked_sub(scale).ok_or(Malformed)?);
    let negative = bytes.first().ok_or(Malformed)? & 0x80 == 0;
    let mut cursor = Cursor(bytes);
    let mut first = true;
    let mut all_zero = true;
    let mut group = |digits: usize| {
        let bits = BYTES_FOR_DIGITS[digits] * 8;
        let sign_bit = if std::mem::take(&mut first) { 1 << (bits - 1) } else { 0 };
        let inverted = if negative { (1 << bits) - 1 } else { 0 };
        let value = (cursor.be(bits / 8)? ^ sign_bit ^ inverted) as u32;
        all_zero &= value == 0;
        Ok(value)
    };
    let start = out.len();
    if negative {
        out.push(b'-');
    }
    let mut leading = true;
    for digits in [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9)).filter(|digits| *digits > 0) {
        match (group(digits)?, leading) {
            (0, true) => continue,
            (value, true) => write_integer(out, value),
            (value, false) => write_digits(out, value, 9),
        }
        leading = false;
    }
    if leading {
        out.push(b'0');
    }
    if scale > 0 {
        out.push(b'.');
    }
    let scale = usize::from(scale);
    for digits in std::iter::repeat_n(9, scale / 9).chain([scale % 9]).filter(|digits| *digits > 0) {
        write_digits(out, group(digits)?, digits);
    }
    if negative && all_zero {
        out.remove(start);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::written;

    /// The example in the comment on MySQL's `decimal2bin`.
    const EXAMPLE: [u8; 7] = [0x81, 0x0d, 0xfb, 0x38, 0xd2, 0x04, 0xd2];

    #[test]
    fn a_negative_number_has_every_bit_flipped() {
        assert_eq!(decimal_size(14, 4), EXAMPLE.len());
        assert_eq!(written(|out| write_decimal(out, &EXAMPLE, 14, 4)), "1234567890.1234");
        assert_eq!(written(|out| write_decimal(out, &EXAMPLE.map(|byte| !byte), 14, 4)), "-1234567890.1234");
    }

    #[test]
    fn zero_has_no_sign() {
        assert_eq!(written(|out| write_decimal(out, &[0x7f, 0xff], 4, 2)), "0.00");
    }

    #[test]
    fn missing_bytes_and_impossible_scales_are_refused() {
        assert_eq!(write_decimal(&mut Vec::new(), &EXAMPLE[..6], 14, 4), Err(Malformed));
        assert_eq!(write_decimal(&mut Vec::new(), &EXAMPLE, 4, 14), Err(Malformed));
    }
}
