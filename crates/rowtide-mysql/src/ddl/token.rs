//! Splits SQL into tokens as the server does, under the session's SQL modes.

use super::{Session, mode};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// A keyword, or a name without quotes.
    Word(String),
    /// A name that was in backticks, or in double quotes under `ANSI_QUOTES`.
    Name(String),
    /// A string literal, with its escapes resolved.
    Text(String),
    Number(String),
    /// `x'…'` or `0x…`, as its digits.
    Hex(String),
    /// `b'…'` or `0b…`, as its digits.
    Bits(String),
    Symbol(char),
}

impl Token {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Token::Word(word) if word.eq_ignore_ascii_case(keyword))
    }
}

pub(super) fn tokens<'a>(text: &'a str, session: &'a Session<'a>) -> impl Iterator<Item = Token> {
    tokens_with_ends(text, session).map(|(token, _)| token)
}

fn tokens_with_ends<'a>(text: &'a str, session: &'a Session<'a>) -> impl Iterator<Item = (Token, usize)> {
    let mut lexer = Lexer { rest: text, session, in_executed_comment: false, after_name: false };
    std::iter::from_fn(move || Some((lexer.next()?, text.len() - lexer.rest.len())))
}

/// The statement with the value of any CONNECTION option blanked, since a federated table's holds a password.
pub fn without_secrets(text: &str, session: &Session<'_>) -> String {
    let mut shown = String::new();
    let mut done = 0;
    let mut option_end = None;
    for (token, end) in tokens_with_ends(text, session) {
        match (&token, option_end.take()) {
            (Token::Symbol('='), Some(_)) => option_end = Some(end),
            (Token::Text(_), Some(start)) => {
                shown.extend([&text[done..start], " ''"]);
                done = end;
            }
            _ => option_end = token.is("CONNECTION").then_some(end),
        }
    }
    shown + &text[done..]
}

/// The statement with a question mark for each literal, since a default is a value of its column.
pub fn without_values(text: &str, session: &Session<'_>) -> String {
    let mut start = 0;
    let shown = |(token, end): (Token, usize)| match (token, std::mem::replace(&mut start, end)) {
        (Token::Word(_) | Token::Name(_) | Token::Symbol(_), start) => &text[start..end],
        (_, start) => {
            if text[start..].starts_with(char::is_whitespace) {
                " ?"
            } else {
                "?"
            }
        }
    };
    tokens_with_ends(text, session).map(shown).collect()
}

struct Lexer<'a> {
    rest: &'a str,
    session: &'a Session<'a>,
    in_executed_comment: bool,
    /// Right after a name, a dot joins it to another, whatever that begins with.
    after_name: bool,
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$' | '\u{80}'..)
}

impl<'a> Lexer<'a> {
    fn next(&mut self) -> Option<Token> {
        let joins_names = std::mem::take(&mut self.after_name);
        if joins_names && self.eat(".") {
            self.after_name = true;
            return Some(Token::Symbol('.'));
        }
        let length = self.rest.len();
        self.skip_blanks();
        let is_joined = joins_names && self.rest.len() == length;
        let first = self.rest.chars().next()?;
        let token = match first {
            '`' => Token::Name(self.quoted('`', false)),
            '"' if self.session.has_mode(mode::ANSI_QUOTES) => Token::Name(self.quoted('"', false)),
            '\'' | '"' => Token::Text(self.quoted(first, !self.session.has_mode(mode::NO_BACKSLASH_ESCAPES))),
            _ if let Some(number) = self.number(is_joined) => Token::Number(number.to_owned()),
            _ if is_word_character(first) => self.word(),
            _ => Token::Symbol(self.take(first.len_utf8()).chars().next()?),
        };
        self.after_name = matches!(token, Token::Word(_) | Token::Name(_));
        Some(token)
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (front, rest) = self.rest.split_at(length);
        self.rest = rest;
        front
    }

    fn take_while(&mut self, holds: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|character| !holds(character)).unwrap_or(self.rest.len()))
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.starts_with(start) && !self.take(start.len()).is_empty()
    }

    /// The server blanks the `!` of a versioned comment that it did not run, so those in the log were run.
    fn skip_blanks(&mut self) {
        loop {
            self.take_while(|character| character.is_ascii_whitespace() || character.is_ascii_control());
            let dashes =
                self.rest.strip_prefix("--").is_some_and(|rest| rest.chars().next().is_none_or(|next| next <= ' '));
            if dashes || self.rest.starts_with('#') {
                self.take_while(|character| character != '\n');
            } else if self.eat("/*!") || (self.session.dialect.mariadb && self.eat("/*M!")) {
                self.take_while(|character| character.is_ascii_digit());
                self.in_executed_comment = true;
            } else if self.eat("/*") {
                self.rest = self.rest.split_once("*/").map_or("", |(_, rest)| rest);
            } else if self.in_executed_comment && self.eat("*/") {
                self.in_executed_comment = false;
            } else {
                return;
            }
        }
    }

    /// Digits that run into a letter are a name, such as `2fa`.
    fn number(&mut self, is_joined: bool) -> Option<&'a str> {
        let digits = |from: usize| from + self.rest.bytes().skip(from).take_while(u8::is_ascii_digit).count();
        let whole = digits(0);
        let mut end = if self.rest[whole..].starts_with('.') { digits(whole + 1) } else { whole };
        if is_joined || end == 0 || (whole == 0 && end == 1) {
            return None;
        }
        if self.rest[end..].starts_with(['e', 'E']) {
            let start = end + 1 + usize::from(self.rest[end + 1..].starts_with(['+', '-']));
            end = if digits(start) > start { digits(start) } else { end };
        }
        (end > whole || !self.rest[end..].starts_with(is_word_character)).then(|| self.take(end))
    }

    fn word(&mut self) -> Token {
        let word = self.take_while(is_word_character);
        let digits = |prefix: &str, radix: u32| {
            word.strip_prefix(prefix)
                .filter(|digits| !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix)))
        };
        match word {
            "x" | "X" if self.rest.starts_with('\'') => Token::Hex(self.quoted('\'', false)),
            "b" | "B" if self.rest.starts_with('\'') => Token::Bits(self.quoted('\'', false)),
            _ if let Some(digits) = digits("0x", 16) => Token::Hex(digits.to_owned()),
            _ if let Some(digits) = digits("0b", 2) => Token::Bits(digits.to_owned()),
            _ => Token::Word(word.to_owned()),
        }
    }

    fn quoted(&mut self, quote: char, escapes: bool) -> String {
        let mut characters = self.rest[1..].chars();
        let mut text = String::new();
        while let Some(character) = characters.next() {
            if character == quote && !characters.as_str().starts_with(quote) {
                break;
            }
            match (character == quote || (escapes && character == '\\')).then(|| characters.next()) {
                None => text.push(character),
                Some(Some(kept @ ('%' | '_'))) => text.extend(['\\', kept]),
                Some(escaped) => text.extend(escaped.map(|escaped| match escaped {
                    '0' => '\0',
                    'b' => '\u{8}',
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'Z' => '\u{1a}',
                    other => other,
                })),
            }
        }
        self.rest = characters.as_str();
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_connection_option_is_blanked() {
        let dialect = crate::Dialect::default();
        let shown = |text: &str| without_secrets(text, &Session::plain(&dialect, ""));
        assert_eq!(
            shown(r"CREATE TABLE t (a INT) connection = 'mysql://u:p\'w@h/d/t' COMMENT 'c'"),
            "CREATE TABLE t (a INT) connection = '' COMMENT 'c'"
        );
        let harmless = "CREATE TABLE t (connection INT COMMENT 'a connection', b INT COMMENT 'b')";
        assert_eq!(shown(harmless), harmless);
    }
}
