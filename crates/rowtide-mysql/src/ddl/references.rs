//! Finds the foreign keys in a statement that have an action, and so change rows that the log does not show.

use super::Session;
use super::parser::Parser;
use super::token::Token;
use rowtide_core::TableName;
use serde::{Deserialize, Serialize};

/// What a foreign key does to child rows when their parent row is deleted, or its key changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// RESTRICT or NO ACTION: child rows never change.
    Restrict,
    /// Child rows are deleted with their parent, or take its new key.
    Cascade,
    /// SET NULL or SET DEFAULT: child rows stay, and their referring columns change.
    Set,
}

/// A foreign key, of which at least one action is not [`Action::Restrict`].
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// The table that it refers to.
    pub parent: TableName,
    /// The names of the referenced columns in the parent. It is empty if the statement leaves them out.
    pub columns: Vec<String>,
    /// What a delete of the parent row does.
    pub on_delete: Action,
    /// What a change to the parent's referenced columns does.
    pub on_update: Action,
}

/// Finds each REFERENCES clause that has an action. An unqualified parent is in the child's `database`.
pub(super) fn find(tokens: &[Token], session: &Session<'_>, database: &str) -> Vec<Reference> {
    let clauses = tokens.split(|token| token.is("REFERENCES")).skip(1);
    let references = clauses.filter_map(|clause| parse(Parser::new(clause, session), database));
    references
        .filter(|reference| (reference.on_delete, reference.on_update) != (Action::Restrict, Action::Restrict))
        .collect()
}

fn parse(mut parser: Parser<'_>, database: &str) -> Option<Reference> {
    let parent = parser.table_in(database)?;
    let columns = parser.group().into_iter().flat_map(Parser::items).filter_map(|mut item| item.name()).collect();
    let mut reference = Reference { parent, columns, on_delete: Action::Restrict, on_update: Action::Restrict };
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
