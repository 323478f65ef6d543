//! DECIMAL: groups of nine digits in four bytes, big-endian, with a shorter group at each end.

use super::{write_digits, write_integer};
use crate::cursor::{Cursor, Malformed, Parsed};

const BYTES_FOR_DIGITS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

pub fn decimal_size(precision: u8, scale: u8) -> usize {
    let size = |digits: u8| usize::from(digits / 9) * 4 + BYTES_FOR_DIGITS[usize::from(digits % 9)];
    size(precision.saturating_sub(scale)) + size(scale)
}

#[inline]
pub fn write_decimal(out: &mut Vec<u8>, bytes: &[u8], precision: u8, scale: u8) -> Parsed<()> {
    let whole = usize::from(precision.checked_sub(scale).ok_or(Malformed)?);
    let negative = bytes.first().ok_or(Malformed)? & 0x80 == 0;
    let (mut cursor, mut first, mut all_zero) = (Cursor(bytes), true, true);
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
