//! Steps through a message that is laid out just as rowtide writes it, which takes no general parser.
//!
//! Each method takes one piece off the front, and gives `None` if something else is there.

use super::value::plain_length;
use crate::is_number;
use serde_json::value::RawValue;

/// What is left of the text.
pub(super) struct Scanner<'a>(pub &'a str);

impl<'a> Scanner<'a> {
    #[inline]
    fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.0) = self.0.split_at_checked(length)?;
        Some(taken)
    }

    #[inline]
    pub fn literal(&mut self, text: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(text)?;
        Some(self)
    }

    /// The text of a string that has no escapes.
    #[inline]
    pub fn plain_string(&mut self) -> Option<&'a str> {
        self.literal("\"")?;
        let text = self.take(plain_length(self.0.as_bytes()))?;
        self.literal("\"").map(|_| text)
    }

    /// Any value, as JSON.
    #[inline]
    pub fn value(&mut self) -> Option<&'a str> {
        match self.0.as_bytes() {
            [b'"', ..] => self.string(),
            [b'n', b'u', b'l', b'l', ..] => self.take(4),
            bytes @ [b'1'..=b'9', ..] => {
                let length = bytes.iter().position(|byte| matches!(byte, b',' | b'}'))?;
                self.take(length).filter(|text| is_number(text.as_bytes()))
            }
            [b'0', b',' | b'}', ..] => self.take(1),
            _ => self.parsed().map(RawValue::get),
        }
    }

    #[inline]
    fn string(&mut self) -> Option<&'a str> {
        let mut end = 1;
        loop {
            end += plain_length(&self.0.as_bytes()[end..]);
            match self.0.as_bytes()[end..] {
                [b'"', ..] => return self.take(end + 1),
                [b'\\', b'"' | b'\\' | b'n' | b'r' | b't', ..] => end += 2,
                _ => return self.parsed().map(RawValue::get),
            }
        }
    }

    /// A value that is likely to be the object `known` again.
    #[inline]
    pub fn value_like(&mut self, known: &str) -> Option<&'a str> {
        if known.ends_with('}') && self.0.starts_with(known) { self.take(known.len()) } else { self.value() }
    }

    /// Any value, by the general parser.
    pub fn parsed(&mut self) -> Option<&'a RawValue> {
        let mut values = serde_json::Deserializer::from_str(self.0).into_iter();
        let value = values.next()?.ok()?;
        self.take(values.byte_offset()).map(|_| value)
    }
}
