//! Finds the foreign keys in a statement that have an action, and so change rows that the log does not show.

use super::Session;
use super::parser::Parser;
use super::token::Token;
use rowtide_core::TableName;
use rowtide_core::capture::Action;

/// A foreign key, of which at least one action is not [`Action::Restrict`].
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// The table that it refers to.
    pub parent: TableName,
    /// The names of the child's columns. It is empty unless a FOREIGN KEY clause lists them.
    pub referring: Vec<String>,
    /// The names of the referenced columns in the parent. It is empty if the statement leaves them out.
    pub columns: Vec<String>,
    /// What a delete of the parent row does.
    pub on_delete: Action,
    /// What a change to the parent's referenced columns does.
    pub on_update: Action,
}

/// Finds each REFERENCES clause that has an action. An unqualified parent is in the child's `database`.
pub(super) fn find(tokens: &[Token], session: &Session<'_>, database: &str) -> Vec<Reference> {
    let pieces: Vec<_> = tokens.split(|token| token.is("REFERENCES")).collect();
    let references = pieces.windows(2).filter_map(|pair| {
        let referring = referring(pair[0], session).unwrap_or_default();
        Some(Reference { referring, ..parse(Parser::new(pair[1], session), database)? })
    });
    references
        .filter(|reference| (reference.on_delete, reference.on_update) != (Action::Restrict, Action::Restrict))
        .collect()
}

/// The columns of the FOREIGN KEY that these tokens end with.
fn referring(tokens: &[Token], session: &Session<'_>) -> Option<Vec<String>> {
    let start = tokens.iter().rposition(|token| token.is("FOREIGN"))?;
    let list = start + tokens[start..].iter().position(|token| matches!(token, Token::Symbol('(')))?;
    let mut parser = Parser::new(&tokens[list..], session);
    let names = parser.group()?.items().map(|mut item| item.name()).collect::<Option<_>>();
    names.filter(|_| parser.is_done())
}

fn parse(mut parser: Parser<'_>, database: &str) -> Option<Reference> {
    let parent = parser.table_in(database)?;
    let columns = parser.group().into_iter().flat_map(Parser::items).filter_map(|mut item| item.name()).collect();
    let mut reference =
        Reference { parent, referring: Vec::new(), columns, on_delete: Action::Restrict, on_update: Action::Restrict };
    parser.eat_any(&["MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE"]);
    loop {
        let action = match () {
            () if parser.eat("ON DELETE") => &mut reference.on_delete,
            () if parser.eat("ON UPDATE") => &mut reference.on_update,
            () => return Some(reference),
        };
        if parser.eat("CASCADE") {
            *action = Action::Cascade;
        } else if parser.eat_any(&["SET NULL", "SET DEFAULT"]) {
            *action = Action::Set;
        }
        parser.eat_any(&["RESTRICT", "NO ACTION"]);
    }
}
