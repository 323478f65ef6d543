//! Prints values from the server's binary forms, exactly as the server would. Nothing here does I/O.
//!
//! A row from the log must give the same bytes as that row in a snapshot, where the server does the printing.

mod address;
mod decimal;
mod json;
mod temporal;

pub use address::{write_inet4, write_inet6, write_uuid};
pub use decimal::{decimal_size, write_decimal};
pub use json::write_json;
pub use temporal::Temporal;

/// Writes `value` with leading zeros, in `width` digits: at most 9.
#[inline]
fn write_digits(out: &mut Vec<u8>, mut value: u32, width: usize) {
    let mut digits = [b'0'; 9];
    for digit in digits[..width].iter_mut().rev() {
        *digit += (value % 10) as u8;
        value /= 10;
    }
    out.extend_from_slice(&digits[..width]);
}

/// Appends an integer in decimal, without allocating.
#[inline]
pub fn write_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}
