//! JSON documents as SQL that keeps every number.
//!
//! MySQL reads each fraction in JSON text as a double, and not always the nearest one. So a document with
//! a number that would suffer is built from SQL's own literals, which it reads exactly.

use rowtide_core::write_double;
use rowtide_mysql::sql;
use serde::de::IgnoredAny;

/// With more digits than this, the server's parser may miss the last bit.
const SAFE_DIGITS: usize = 15;

/// A piece of JSON text.
enum Token<'a> {
    /// With its quotes and escapes.
    String(&'a [u8]),
    Number(&'a [u8]),
    /// The first byte of punctuation, white space, `true`, `false` or `null`.
    Other(u8),
}

fn tokens(mut rest: &[u8]) -> impl Iterator<Item = Token<'_>> {
    std::iter::from_fn(move || {
        let mut length = 1;
        match *rest.first()? {
            b'"' => loop {
                length += memchr::memchr2(b'"', b'\\', rest.get(length..)?)? + 1;
                if rest[length - 1] == b'"' {
                    break rest.split_off(..length).map(Token::String);
                }
                length += 1;
            },
            b'-' | b'0'..=b'9' => {
                length = rest.iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count();
                rest.split_off(..length).map(Token::Number)
            }
            first => {
                length = rest.iter().take_while(|byte| byte.is_ascii_lowercase()).count().max(1);
                rest.split_off(..length).map(|_| Token::Other(first))
            }
        }
    })
}

fn is_integer(number: &str) -> bool {
    number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok()
}

/// Whether the server would print a double so. Any other fraction was a DECIMAL.
fn is_double(number: &str) -> bool {
    let mut printed = Vec::new();
    if let Some(value) = number.parse().ok().filter(|value: &f64| value.is_finite()) {
        write_double(&mut printed, value);
    }
    printed == number.as_bytes()
}

fn survives_parsing(number: &[u8]) -> bool {
    let number = str::from_utf8(number).unwrap_or_default();
    let is_short = number.bytes().filter(u8::is_ascii_digit).count() <= SAFE_DIGITS && !number.contains(['e', 'E']);
    is_integer(number) || (is_short && is_double(number))
}

/// Whether MySQL's JSON can hold this document as it reads: it is at most 100 deep, and DECIMAL has its numbers.
pub(super) fn fits(text: &[u8]) -> bool {
    let mut depth = 0_usize;
    tokens(text).all(|token| {
        match token {
            Token::Number(digits) => return digits.len() <= 30,
            Token::Other(b'{' | b'[') => depth += 1,
            Token::Other(b'}' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth < 100
    })
}

/// Appends the document as a string, or if that would change a number, as an expression that builds it.
pub(super) fn write_document(out: &mut Vec<u8>, text: &[u8]) {
    let suffers = tokens(text).any(|token| matches!(token, Token::Number(number) if !survives_parsing(number)));
    // Only a valid document is sure to become balanced SQL. The server refuses any other by itself.
    if !suffers || serde_json::from_slice::<IgnoredAny>(text).is_err() {
        return sql::write_quoted(out, text);
    }
    out.extend(b"CAST(");
    for token in tokens(text) {
        match token {
            Token::String(quoted) => match serde_json::from_slice::<String>(quoted) {
                Ok(string) => sql::write_quoted(out, string.as_bytes()),
                Err(_) => sql::write_quoted(out, quoted),
            },
            Token::Number(digits) => {
                let number = str::from_utf8(digits).unwrap_or_default();
                out.extend(digits);
                out.extend(if is_double(number) && !number.contains('e') { "e0" } else { "" }.bytes());
            }
            Token::Other(first) => out.extend(match first {
                b'{' => &b"JSON_OBJECT("[..],
                b'[' => b"JSON_ARRAY(",
                b'}' | b']' => b")",
                b':' | b',' => b",",
                b't' => b"TRUE",
                b'f' => b"FALSE",
                b'n' => b"NULL",
                _ => b"",
            }),
        }
    }
    out.extend(b" AS JSON)");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sql_of(text: &str) -> String {
        let mut out = Vec::new();
        write_document(&mut out, text.as_bytes());
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn only_documents_with_fragile_numbers_are_rebuilt() {
        assert_eq!(sql_of(r#"{"it's": [1.5, 7, "1.50"]}"#), r#"'{"it''s": [1.5, 7, "1.50"]}'"#);
        assert_eq!(
            sql_of(r#"{"a\"'": [19.90, 0.9999999999999999, true, null]}"#),
            r#"CAST(JSON_OBJECT('a"''',JSON_ARRAY(19.90,0.9999999999999999e0,TRUE,NULL)) AS JSON)"#
        );
        assert_eq!(sql_of("1.50]), (1"), "'1.50]), (1'");
    }
}
