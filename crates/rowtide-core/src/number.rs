//! Checks and prints numbers as text, so that a snapshot, the log and a message all give the same digits.

/// Whether `text` follows JSON's grammar for a number. Only such text goes into SQL without quotes.
pub fn is_number(text: &[u8]) -> bool {
    fn after_digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let mut rest = after_digits(text.strip_prefix(b"-").unwrap_or(text));
    if let Some([b'.', fraction @ ..]) = rest {
        rest = after_digits(fraction);
    }
    if let Some([b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..]) = rest {
        rest = after_digits(exponent);
    }
    rest.is_some_and(<[u8]>::is_empty)
}

/// Writes a finite double as MySQL does inside JSON: the fewest digits that read back to the same bits,
/// and always with a point or an exponent.
pub fn write_double(out: &mut Vec<u8>, value: f64) {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(value.abs());
    if value.is_sign_negative() {
        out.push(b'-');
    }
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut all_digits = [0; 32];
    let count = whole.len() + fraction.len();
    all_digits[..whole.len()].copy_from_slice(whole.as_bytes());
    all_digits[whole.len()..count].copy_from_slice(fraction.as_bytes());
    let significant = |digit: &u8| *digit != b'0';
    let all_digits = &all_digits[..count];
    let Some(first) = all_digits.iter().position(significant) else { return out.extend_from_slice(b"0.0") };
    let last = all_digits.iter().rposition(significant).unwrap_or(first);
    let digits = &all_digits[first..=last];
    let point = whole.len() as i32 - first as i32 + exponent.parse::<i32>().unwrap_or(0);
    let zeros = |count: i32| std::iter::repeat_n(b'0', count as usize);
    if point > 0 && (point as usize) < digits.len() {
        out.extend_from_slice(&digits[..point as usize]);
        out.push(b'.');
        out.extend_from_slice(&digits[point as usize..]);
    } else if (1..=15).contains(&point) {
        out.extend_from_slice(digits);
        out.extend(zeros(point - digits.len() as i32));
        out.extend_from_slice(b".0");
    } else if (-14..=0).contains(&point) {
        out.extend_from_slice(b"0.");
        out.extend(zeros(-point));
        out.extend_from_slice(digits);
    } else {
        out.push(digits[0]);
        if digits.len() > 1 {
            out.push(b'.');
            out.extend_from_slice(&digits[1..]);
        }
        out.push(b'e');
        out.extend_from_slice(itoa::Buffer::new().format(point - 1).as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_print_as_mysql_prints_them() {
        for text in [
            "0.0",
            "-0.0",
            "1.5",
            "100000000000000.0",
            "1e15",
            "1234567890123456.8",
            "1.2345678901234568e17",
            "0.000000000000001",
            "1e-16",
            "5e-324",
            "-1.7976931348623157e308",
        ] {
            let mut out = Vec::new();
            write_double(&mut out, text.parse().unwrap());
            assert_eq!(out, text.as_bytes(), "{text}");
        }
    }

    #[test]
    fn only_numbers_are_numbers() {
        assert!(["0", "-1.50", "1e-7", "2E+3"].iter().all(|text| is_number(text.as_bytes())));
        assert!(!["", "-", "1.", ".5", "1e", "1 OR 1", "1--2", "NaN"].iter().any(|text| is_number(text.as_bytes())));
    }
}
