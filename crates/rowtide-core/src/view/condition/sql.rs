//! Spells a condition as SQL. Nothing of the user's text is passed on but names and values, each quoted anew.

use super::{Atom, Condition, Node, Operand, Operator, Test};
use crate::view::Dialect;
use std::cmp::Ordering::{Equal, Greater, Less};

impl Atom {
    /// `column` gives the SQL that stands for the column at a place.
    pub(super) fn sql(&self, dialect: &dyn Dialect, column: &dyn Fn(usize) -> String) -> String {
        let operand = |operand: &Operand| match operand {
            Operand::Column(place) => column(*place),
            Operand::Null => "NULL".into(),
            Operand::Boolean(truth) => truth.to_string(),
            Operand::Number(digits) => digits.clone(),
            Operand::Text(keyword, text) => format!("{keyword}{}", dialect.text(text)),
        };
        let test = match &self.test {
            Test::Compare(operator, other) => {
                let operator = match operator {
                    Operator::Is(Equal) => "=",
                    Operator::Is(Less) => "<",
                    Operator::Is(Greater) => ">",
                    Operator::IsNot(Equal) => "<>",
                    Operator::IsNot(Less) => ">=",
                    Operator::IsNot(Greater) => "<=",
                };
                format!("{operator} {}", operand(other))
            }
            Test::In(list) => format!("IN ({})", Vec::from_iter(list.iter().map(operand)).join(", ")),
            Test::Like { pattern, escape, ignores_case } => {
                let escape = escape.as_ref().map(|escape| format!(" ESCAPE {}", dialect.text(escape)));
                let like = if *ignores_case { "ILIKE" } else { "LIKE" };
                format!("{like} {}{}", dialect.text(pattern), escape.unwrap_or_default())
            }
        };
        format!("({} {test})", column(self.column))
    }
}

impl Condition {
    /// The condition for a WHERE clause, in parentheses.
    pub fn sql(&self, dialect: &dyn Dialect) -> String {
        self.sql_of(&self.root, dialect)
    }

    fn sql_of(&self, node: &Node, dialect: &dyn Dialect) -> String {
        let name = |place: usize| dialect.name(&self.schema.columns[place].name);
        let joined = |nodes: &[Node], word: &str| {
            format!("({})", Vec::from_iter(nodes.iter().map(|node| self.sql_of(node, dialect))).join(word))
        };
        match node {
            Node::All(nodes) => joined(nodes, " AND "),
            Node::Any(nodes) => joined(nodes, " OR "),
            Node::Not(inner) => format!("(NOT {})", self.sql_of(inner, dialect)),
            Node::Is(truth, inner) => format!("({} IS {truth})", self.sql_of(inner, dialect)),
            // Its IS NULL also holds for a composite value of NULLs.
            Node::IsNull(place) if self.schema.is_postgres() => format!("({} IS NOT DISTINCT FROM NULL)", name(*place)),
            // In some places, its IS NULL also holds for a zero date.
            Node::IsNull(place) => format!("({} <=> NULL)", name(*place)),
            Node::Atom(place) => self.atoms[*place].sql(dialect, &name),
        }
    }
}
