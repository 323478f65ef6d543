//! Reads a condition in the source's dialect, and refuses all that is not a plain function of the row.

use super::compare::{Exact, Family, is_decimal, microseconds, padded_date};
use super::{Atom, Condition, Node, Operand, Operator, Test};
use crate::{ColumnType, Error, PgClass, Result, Schema};
use sqlparser::ast::{BinaryOperator, DataType, Expr, InTarget, TimezoneInfo, UnaryOperator, Value};
use sqlparser::dialect::{Dialect, MySqlDialect, PostgreSqlDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};
use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::BTreeSet;

const MAX_BYTES: usize = 256 << 10;
/// Each may add a level to the parser's tree, which is walked by recursion. The values of a list add none.
const MAX_WORDS: usize = 1000;
const MAX_DEPTH: usize = 20;
/// What PostgreSQL reads as a date or a time by its clock.
const MOVING_DATES: [&str; 4] = ["now", "today", "tomorrow", "yesterday"];
const ALLOWED: &str = "compare columns with fixed values or with each other, \
    by =, <>, <, <=, >, >=, IN, BETWEEN, LIKE and IS NULL, with NOT, AND and OR";

impl Condition {
    /// The condition that all of the texts hold. `None` if there are none.
    pub fn parse(texts: &[String], schema: &Schema) -> Result<Option<Self>> {
        let mut reader = Reader { schema, atoms: Vec::new(), places: BTreeSet::new() };
        let context = |error: Error| error.context(format!("--where on {}", schema.name));
        let nodes = texts.iter().map(|text| reader.node(&expression(text, schema)?)).collect::<Result<Vec<_>>>();
        let mut nodes = nodes.map_err(context)?;
        let root = match nodes.len() {
            0 => return Ok(None),
            1 => nodes.remove(0),
            _ => Node::All(nodes),
        };
        let places = reader.places.into_iter().collect();
        Ok(Some(Self { root, atoms: reader.atoms, schema: schema.clone(), places, remembered_bytes: 0 }))
    }
}

fn expression(text: &str, schema: &Schema) -> Result<Expr> {
    let too_long = || {
        Error::setup(format!("it has more than {MAX_WORDS} names and operators, or more than {} KiB", MAX_BYTES >> 10))
            .fix("list the values of one column with IN")
    };
    let malformed = |error: &dyn std::fmt::Display| {
        let cause = error.to_string().replace("sql parser error: ", "").replace("Line: 1, Column:", "character");
        Error::setup(format!("it is no valid condition: {cause}")).fix(ALLOWED)
    };
    if text.len() > MAX_BYTES {
        return Err(too_long());
    }
    let dialect: &dyn Dialect = if schema.is_postgres() { &PostgreSqlDialect {} } else { &MySqlDialect {} };
    let tokens = Tokenizer::new(dialect, text).tokenize_with_location().map_err(|error| malformed(&error))?;
    let is_word = |token: &Token| {
        !matches!(token, Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_))
    };
    if tokens.iter().filter(|token| is_word(&token.token)).count() > MAX_WORDS {
        return Err(too_long());
    }
    let mut parser = Parser::new(dialect).with_recursion_limit(MAX_DEPTH).with_tokens_with_locations(tokens);
    let expression = parser.parse_expr().map_err(|error| malformed(&error))?;
    parser.expect_token(&Token::EOF).map_err(|error| malformed(&error))?;
    Ok(expression)
}

fn unsupported(expression: &Expr) -> Error {
    let cause = match expression {
        Expr::Function(function) => format!("{} is a function, which may depend on more than the row", function.name),
        Expr::Subquery(_) | Expr::In { target: InTarget::Subquery(_), .. } | Expr::Exists { .. } => {
            "it has a subquery, and so is not a pure function of the row".into()
        }
        Expr::BinaryOp { op, .. } => format!("the operator {op} is not supported there"),
        _ => "it has a part that is no plain comparison".into(),
    };
    Error::setup(cause).fix(ALLOWED).fix("compute that in a stored generated column, and filter by it")
}

fn negated_if(is_negated: bool, node: Node) -> Node {
    if is_negated { Node::Not(Box::new(node)) } else { node }
}

fn has_labels_out_of_order(kind: &ColumnType, text: &str) -> bool {
    let bits = text.split(',').map(|label| kind.number_of_labels(label.as_bytes()));
    matches!(kind, ColumnType::Set { .. }) && !bits.is_sorted_by(|a, b| a < b)
}

struct Reader<'a> {
    schema: &'a Schema,
    atoms: Vec<Atom>,
    places: BTreeSet<usize>,
}

impl Reader<'_> {
    fn node(&mut self, expression: &Expr) -> Result<Node> {
        Ok(match expression {
            Expr::Nested(inner) => self.node(inner)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => Node::Not(Box::new(self.node(expr)?)),
            Expr::BinaryOp { op: word @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let mut nodes = Vec::new();
                let mut rest = expression;
                while let Expr::BinaryOp { left, op, right } = rest
                    && op == word
                {
                    nodes.push(self.node(right)?);
                    rest = left;
                }
                nodes.push(self.node(rest)?);
                nodes.reverse();
                if *word == BinaryOperator::And { Node::All(nodes) } else { Node::Any(nodes) }
            }
            Expr::BinaryOp { left, op, right } => {
                let operator = match op {
                    BinaryOperator::Eq => Operator::Is(Equal),
                    BinaryOperator::Lt => Operator::Is(Less),
                    BinaryOperator::Gt => Operator::Is(Greater),
                    BinaryOperator::NotEq => Operator::IsNot(Equal),
                    BinaryOperator::GtEq => Operator::IsNot(Less),
                    BinaryOperator::LtEq => Operator::IsNot(Greater),
                    _ => return Err(unsupported(expression)),
                };
                self.comparison(left, operator, right)?
            }
            Expr::Between { expr, negated, low, high } => {
                let bounds = [(Less, low), (Greater, high)];
                let bounds = bounds.map(|(beyond, bound)| self.comparison(expr, Operator::IsNot(beyond), bound));
                negated_if(*negated, Node::All(bounds.into_iter().collect::<Result<_>>()?))
            }
            Expr::IsNull(inner) => Node::IsNull(self.column(inner)?),
            Expr::IsNotNull(inner) => Node::Not(Box::new(Node::IsNull(self.column(inner)?))),
            Expr::IsTrue(inner) | Expr::IsNotTrue(inner) | Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
                let truth = matches!(expression, Expr::IsTrue(_) | Expr::IsNotTrue(_));
                let is_negated = matches!(expression, Expr::IsNotTrue(_) | Expr::IsNotFalse(_));
                negated_if(is_negated, Node::Is(truth, Box::new(self.node(inner)?)))
            }
            _ => self.test(expression)?,
        })
    }

    /// A list, a pattern, or a column that stands alone.
    fn test(&mut self, expression: &Expr) -> Result<Node> {
        let (column, test, is_negated) = match expression {
            Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                let column = self.column(expr)?;
                let value = |item| match self.operand(item)? {
                    Operand::Column(_) => {
                        Err(Error::setup("its IN lists a column").fix("compare columns with = and OR"))
                    }
                    value => self.fitted(column, value),
                };
                (column, Test::In(list.iter().map(value).collect::<Result<_>>()?), *negated)
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let column = self.column(expr)?;
                let mut text = |expression| match self.operand(expression)? {
                    Operand::Text("", text) => Ok(text),
                    _ => {
                        Err(Error::setup("its LIKE has no fixed text as a pattern").fix("write it like name LIKE 'a%'"))
                    }
                };
                let pattern = text(pattern)?;
                let escape = escape_char.as_deref().map(text).transpose()?;
                if ![Family::Text, Family::Bytes].contains(&Family::of(&self.schema.columns[column].kind)) {
                    return Err(self.misfit(column, "a pattern").fix("use BETWEEN, or < and >"));
                }
                (
                    column,
                    Test::Like { pattern, escape, ignores_case: matches!(expression, Expr::ILike { .. }) },
                    *negated,
                )
            }
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => {
                let column = self.column(expression)?;
                (column, Test::Compare(Operator::IsNot(Equal), self.fitted(column, Operand::Boolean(false))?), false)
            }
            _ => return Err(unsupported(expression)),
        };
        Ok(negated_if(is_negated, self.atom(column, test)))
    }

    fn comparison(&mut self, left: &Expr, operator: Operator, right: &Expr) -> Result<Node> {
        let (column, operator, other) = match (self.operand(left)?, self.operand(right)?, operator) {
            (Operand::Column(column), other, _) => (column, operator, other),
            (other, Operand::Column(column), Operator::Is(order)) => (column, Operator::Is(order.reverse()), other),
            (other, Operand::Column(column), Operator::IsNot(order)) => {
                (column, Operator::IsNot(order.reverse()), other)
            }
            _ => return Err(Error::setup("it has a comparison that names no column").fix(self.how_to_quote())),
        };
        let other = self.fitted(column, other)?;
        Ok(self.atom(column, Test::Compare(operator, other)))
    }

    fn atom(&mut self, column: usize, test: Test) -> Node {
        let exact = Exact::new(self.schema, column, &test);
        self.atoms.push(Atom { column, test, exact, answers: Default::default() });
        Node::Atom(self.atoms.len() - 1)
    }

    fn how_to_quote(&self) -> String {
        format!(
            "put text in single quotes, and a name in {}",
            if self.schema.is_postgres() { "double ones" } else { "backticks" }
        )
    }

    fn column(&mut self, expression: &Expr) -> Result<usize> {
        match self.operand(expression)? {
            Operand::Column(place) => Ok(place),
            _ => Err(Error::setup("it has a test that names no column").fix(self.how_to_quote())),
        }
    }

    fn named(&mut self, name: &str) -> Result<Operand> {
        let Some(place) = self.schema.position(name) else {
            let names = Vec::from_iter(self.schema.columns.iter().take(50).map(|column| column.name.as_str()));
            return Err(Error::setup(format!("there is no column {name}"))
                .fix(format!("name one of {}", names.join(", ")))
                .fix(self.how_to_quote()));
        };
        self.places.insert(place);
        Ok(Operand::Column(place))
    }

    fn operand(&mut self, expression: &Expr) -> Result<Operand> {
        match expression {
            Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => self.operand(inner),
            Expr::Identifier(name) => self.named(&name.value),
            Expr::CompoundIdentifier(names) => match &names[..] {
                [table, name] if table.value.eq_ignore_ascii_case(&self.schema.name.table) => self.named(&name.value),
                _ => Err(Error::setup(format!("{expression} is no column of this table"))
                    .fix("give the column's name alone")),
            },
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => match self.operand(expr)? {
                Operand::Number(digits) if !digits.starts_with('-') => Ok(Operand::Number(format!("-{digits}"))),
                _ => Err(unsupported(expression)),
            },
            Expr::Value(value) => match &value.value {
                Value::Null => Ok(Operand::Null),
                Value::Boolean(truth) => Ok(Operand::Boolean(*truth)),
                Value::Number(digits, _) if digits.parse().is_ok_and(f64::is_finite) => {
                    Ok(Operand::Number(digits.clone()))
                }
                Value::SingleQuotedString(text)
                | Value::DoubleQuotedString(text)
                | Value::EscapedStringLiteral(text) => Ok(Operand::Text("", text.clone())),
                _ => Err(unsupported(expression)),
            },
            Expr::TypedString(typed) => {
                let keyword = match typed.data_type {
                    DataType::Date => "DATE ",
                    DataType::Time(None, TimezoneInfo::None) => "TIME ",
                    DataType::Timestamp(None, TimezoneInfo::None) => "TIMESTAMP ",
                    _ => return Err(unsupported(expression)),
                };
                let text = typed.value.clone().into_string();
                text.map(|text| Operand::Text(keyword, text)).ok_or_else(|| unsupported(expression))
            }
            _ => Err(unsupported(expression)),
        }
    }

    fn misfit(&self, column: usize, what: &str) -> Error {
        let column = &self.schema.columns[column];
        let kind = column.kind.as_postgres().map_or(column.kind.to_string(), |kind| kind.name().into());
        Error::setup(format!("{} has the type {kind}, and is compared with {what}", column.name))
    }

    /// The operand as the column is compared with it. MySQL would convert any other, and seldom as the user means.
    fn fitted(&self, column: usize, operand: Operand) -> Result<Operand> {
        let kind = &self.schema.columns[column].kind;
        let class = kind.as_postgres().map(|kind| kind.class);
        let is_moving = |text: &str| {
            text.split(|letter: char| !letter.is_alphabetic()).any(|word| MOVING_DATES.contains(&&*word.to_lowercase()))
        };
        let refuse = |what: &str, fix: &str| Err(self.misfit(column, what).fix(fix));
        match (Family::of(kind), &operand) {
            (Family::Opaque, _) => refuse("a value", "such a column can only be tested with IS NULL"),
            (_, Operand::Null) => Ok(operand),
            (family, Operand::Column(other)) => match &self.schema.columns[*other] {
                other if Family::of(&other.kind) == family => Ok(operand),
                other => refuse(&other.name, "compare columns of one kind"),
            },
            (Family::Number, Operand::Text(_, text)) if *kind == ColumnType::Year && text.len() != 4 => {
                refuse(&format!("'{text}'"), "give all four digits of the year")
            }
            // The server would find these by an index, and not without one.
            (Family::Text, Operand::Text(_, text)) if has_labels_out_of_order(kind, text) => {
                refuse(&format!("'{text}'"), "list its labels in their declared order")
            }
            (Family::Number, Operand::Text("", text)) if is_decimal(text) && class != Some(PgClass::Boolean) => {
                // For a `real`, quotes make it one too.
                if class == Some(PgClass::Float(4)) {
                    Ok(operand)
                } else {
                    self.fitted(column, Operand::Number(text.clone()))
                }
            }
            (Family::Number, Operand::Number(digits))
                if *kind == ColumnType::Year && digits != "0" && digits.parse().is_ok_and(|year: f64| year < 100.0) =>
            {
                refuse(digits, "give all four digits of the year")
            }
            (Family::Number, Operand::Number(digits))
                if !is_decimal(digits) && !matches!(kind.nearest(), ColumnType::Float | ColumnType::Double) =>
            {
                refuse(digits, "write the number without an exponent")
            }
            (Family::Number, Operand::Number(_) | Operand::Boolean(_)) => Ok(operand),
            (Family::Number, Operand::Text(..)) if class.is_none() => refuse("text", "compare it with a number"),
            (_, Operand::Number(_)) if matches!(kind, ColumnType::Enum { .. } | ColumnType::Set { .. }) => {
                refuse("a number", "give the label, in single quotes")
            }
            (_, Operand::Number(_) | Operand::Boolean(_)) => refuse("a number", "put the value in single quotes"),
            (family, Operand::Text(_, text)) if family != Family::Text && class.is_some() && is_moving(text) => {
                refuse(&format!("'{text}', which is not a pure function of the row"), "give a fixed value")
            }
            (Family::Date, Operand::Text(keyword, text)) if class.is_none() => match padded_date(text) {
                Some(_) if *keyword != "TIME " => Ok(operand),
                _ => refuse(&format!("'{text}'"), "write it like '2024-05-01' or '2024-05-01 10:30:00', in UTC"),
            },
            (Family::Time, Operand::Text(_, text)) if class.is_none() => match microseconds(text.as_bytes()) {
                Some(_) => Ok(Operand::Text("TIME ", text.clone())),
                None => refuse(&format!("'{text}'"), "write it like '10:30:00'"),
            },
            (Family::Date | Family::Time, _) | (_, Operand::Text("", _)) => Ok(operand),
            (_, Operand::Text(..)) => refuse("a date", "leave the word before the quotes out"),
        }
    }
}
