//! JSON in a form that is the same for all texts with the same value.

use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// MySQL's documents are no deeper. What lies below is taken as it is written.
const MAX_DEPTH: usize = 100;

/// Keys are sorted, strings have no escapes, and numbers keep every digit that counts.
pub(super) fn by_value(text: &[u8]) -> Vec<u8> {
    let mut out = String::new();
    match str::from_utf8(text).ok().and_then(|text| write(text.trim(), MAX_DEPTH, &mut out)) {
        Some(()) => out.into(),
        None => text.into(),
    }
}

fn write(text: &str, depth: usize, out: &mut String) -> Option<()> {
    match text.bytes().next()? {
        b'{' if depth > 0 => {
            for (key, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok()? {
                *out += &format!("{{{key:?}");
                write(value.get(), depth - 1, out)?;
            }
            out.push('}');
        }
        b'[' if depth > 0 => {
            for value in serde_json::from_str::<Vec<&RawValue>>(text).ok()? {
                out.push('[');
                write(value.get(), depth - 1, out)?;
            }
            out.push(']');
        }
        b'"' => *out += &format!("{:?}", serde_json::from_str::<String>(text).ok()?),
        b'-' | b'0'..=b'9' => *out += &number(text)?,
        _ => *out += text,
    }
    Some(())
}

fn number(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{}{fraction}", whole.trim_start_matches('-'));
    let zeros = digits.len() - digits.trim_end_matches('0').len();
    let exponent = i64::from(exponent.parse::<i32>().ok()?) + zeros as i64 - fraction.len() as i64;
    Some(match digits.trim_matches('0') {
        "" => "0".into(),
        digits => format!("{}{digits}e{exponent}", if text.starts_with('-') { "-" } else { "" }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_value_counts() {
        let same = |a: &str, b: &str| by_value(a.as_bytes()) == by_value(b.as_bytes());
        assert!(same(r#"{"b": [1e3, -0.0, 1.5e-2], "a": "\u00e9"}"#, r#"{"a":"é","b":[1000,0,0.015]}"#));
        assert!(!same("[0.10000000000000000001]", "[0.1]") && !same("[[1], 2]", "[[1, 2]]") && !same("-1", "1"));
    }
}
