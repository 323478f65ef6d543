//! The steps that the statement parsers share, which read tokens from the front of a slice.
//!
//! Nothing here recurses, so deep nesting costs no stack.

use super::Session;
use super::token::Token;
use rowtide_core::TableName;

/// The tokens that have not been read yet. Copy it to look ahead.
#[derive(Clone, Copy)]
pub(super) struct Parser<'a> {
    pub rest: &'a [Token],
    pub session: &'a Session<'a>,
}

impl<'a> Parser<'a> {
    pub fn new(rest: &'a [Token], session: &'a Session<'a>) -> Self {
        Self { rest, session }
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self) -> Option<&'a Token> {
        self.rest.split_off_first()
    }

    /// Takes the keywords of `phrase` if they all come next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let mut ahead = *self;
        let found = phrase.split(' ').all(|keyword| ahead.take().is_some_and(|token| token.is(keyword)));
        if found {
            *self = ahead;
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    /// Whether one of the phrases comes next. It takes nothing.
    pub fn sees_any(&self, phrases: &[&str]) -> bool {
        let mut ahead = *self;
        ahead.eat_any(phrases)
    }

    /// Whether the phrase comes anywhere further on.
    pub fn mentions(&self, phrase: &str) -> bool {
        (0..self.rest.len()).any(|start| Self { rest: &self.rest[start..], ..*self }.eat(phrase))
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.rest.first() == Some(&Token::Symbol(symbol)) && self.take().is_some()
    }

    pub fn name(&mut self) -> Option<String> {
        let (Token::Word(name) | Token::Name(name)) = self.rest.first()? else { return None };
        self.take().map(|_| name.clone())
    }

    /// The value of an option such as `CHARSET = 'x'`, in lower case.
    pub fn setting(&mut self) -> Option<String> {
        self.eat_symbol('=');
        match self.take()? {
            Token::Word(value) | Token::Name(value) | Token::Text(value) | Token::Number(value) => {
                Some(value.to_lowercase())
            }
            _ => None,
        }
    }

    /// Takes the name of a table or a database, in the case in which the server stores it.
    pub fn stored_name(&mut self) -> Option<String> {
        self.name().map(|name| if self.session.dialect.folds_names { name.to_lowercase() } else { name })
    }

    pub fn table(&mut self) -> Option<TableName> {
        self.table_in(self.session.database)
    }

    /// Takes a table's name, which belongs to `database` unless it names its own.
    pub fn table_in(&mut self, database: &str) -> Option<TableName> {
        self.eat_symbol('.');
        let first = self.stored_name()?;
        Some(if self.eat_symbol('.') {
            TableName::new(first, self.stored_name()?)
        } else {
            TableName::new(database, first)
        })
    }

    /// Skips MariaDB's `WAIT n` or `NOWAIT`.
    pub fn skip_wait(&mut self) {
        if !self.eat("NOWAIT") && self.eat("WAIT") {
            self.take();
        }
    }

    /// Takes the tokens up to the first `end` outside all parentheses, or else all of them. Also says if `end` came.
    fn until(&mut self, end: char) -> (Self, bool) {
        let mut depth = 0_usize;
        let length = self.rest.iter().position(|token| {
            let ends = depth == 0 && *token == Token::Symbol(end);
            depth = (depth + usize::from(*token == Token::Symbol('(')))
                .saturating_sub(usize::from(*token == Token::Symbol(')')));
            ends
        });
        let (front, rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        self.rest = rest.get(1..).unwrap_or_default();
        (Self { rest: front, ..*self }, length.is_some())
    }

    /// Takes the parentheses that come next, and gives what they hold.
    pub fn group(&mut self) -> Option<Self> {
        let (inside, closed) = self.eat_symbol('(').then(|| self.until(')'))?;
        closed.then_some(inside)
    }

    /// Splits the rest at its commas.
    pub fn items(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || (!self.is_done()).then(|| self.until(',').0))
    }
}
