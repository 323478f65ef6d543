//! Works out what kind of statement the log holds, and which tables it names.

use super::alter::{self, Alteration};
use super::parser::Parser;
use super::references::{self, Reference};
use super::token::{self, Token};
use super::{Session, mode};
use crate::catalog::SYSTEM_DATABASES;
use rowtide_core::{DdlKind, TableName};

/// This many tokens are enough to tell what a statement is, and which table a write goes to.
const OPENING_TOKENS: usize = 64;
/// A longer statement is not read, and counts as one that may have changed anything.
const MAX_TOKENS: usize = 500_000;

const WRITES: [&str; 9] = ["INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "SELECT", "WITH", "DO", "CALL"];
const HARMLESS: [&str; 10] =
    ["REVOKE", "FLUSH", "ANALYZE", "OPTIMIZE", "SET", "INSTALL", "UNINSTALL", "RELEASE", "RENAME USER", "CHECK"];

/// How CREATE TABLE defines its table.
#[derive(Debug)]
pub enum Creation {
    /// It lists columns, keys and options. Give them to [`follow`](super::follow()) with an empty schema.
    Columns(Vec<Alteration>),
    /// It copies the definition of this table.
    Like(TableName),
    /// The definition was not understood, so only the catalog can tell.
    Unknown,
}

/// What a statement in the log does to tables. Each table's name includes its database.
#[derive(Debug)]
pub enum Statement {
    /// It changes no table that we could follow.
    Harmless,
    /// It changes no table, but may let the account see more of them.
    Grant,
    /// It wrote rows that the log does not hold. Through triggers, views and functions it may reach any table.
    Write,
    /// TRUNCATE TABLE empties this table.
    Truncate(TableName),
    /// DROP TABLE names these tables. With IF EXISTS, some may not have existed.
    Drop(Vec<TableName>),
    /// It drops all tables of this database, as MariaDB's CREATE OR REPLACE DATABASE also does.
    DropDatabase(String),
    /// RENAME TABLE, with each old and new name. The pairs take effect in order, so they can swap two tables.
    Rename(Vec<(TableName, TableName)>),
    /// CREATE TABLE, or MariaDB's CREATE OR REPLACE TABLE.
    Create {
        /// The new table.
        table: TableName,
        /// Whether it said IF NOT EXISTS, and so may have done nothing.
        if_missing: bool,
        /// The table's definition.
        creation: Creation,
        /// The table's foreign keys that have an action.
        references: Vec<Reference>,
    },
    /// ALTER TABLE, CREATE INDEX or DROP INDEX.
    Alter {
        /// The table, under the name that it had before.
        table: TableName,
        /// The clauses that matter, in order. `None` if any clause was not understood.
        alterations: Option<Vec<Alteration>>,
        /// The table's new name, if it has a RENAME clause.
        renamed: Option<TableName>,
        /// A table that gave or took a partition's rows.
        partner: Option<TableName>,
        /// The foreign keys with an action that it adds.
        references: Vec<Reference>,
    },
    /// REPAIR TABLE may have removed rows from these tables.
    Repair(Vec<TableName>),
    /// It may have done anything to any table.
    Unknown,
}

impl Statement {
    /// The table that it is about, or the last of several, and what it does to it. A renamed table has its new name.
    /// `None` for a statement that does not create, alter, rename, drop or truncate a table by name.
    pub fn subject(&self) -> Option<(TableName, DdlKind)> {
        let (table, kind) = match self {
            Self::Truncate(table) => (table, DdlKind::Truncate),
            Self::Drop(tables) => (tables.last()?, DdlKind::Drop),
            Self::Rename(pairs) => (&pairs.last()?.1, DdlKind::Rename),
            Self::Create { table, .. } => (table, DdlKind::Create),
            Self::Alter { renamed: Some(table), .. } => (table, DdlKind::Rename),
            Self::Alter { table, .. } => (table, DdlKind::Alter),
            _ => return None,
        };
        Some((table.clone(), kind))
    }

    /// Whether it drops this table, by name or with its database.
    pub fn drops(&self, table: &TableName) -> bool {
        match self {
            Self::Drop(tables) => tables.contains(table),
            Self::DropDatabase(database) => table.database == *database,
            _ => false,
        }
    }

    /// The old and the new name of each table that it renames, in order.
    pub fn moves(&self) -> Vec<(&TableName, &TableName)> {
        match self {
            Self::Rename(pairs) => pairs.iter().map(|(from, to)| (from, to)).collect(),
            Self::Alter { table, renamed: Some(renamed), .. } if renamed != table => vec![(table, renamed)],
            _ => Vec::new(),
        }
    }

    /// Classes one statement. It cannot fail: what is not understood, or is very long, becomes [`Statement::Unknown`].
    pub fn parse(text: &str, session: &Session<'_>) -> Self {
        let mut source = token::tokens(text, session);
        let mut tokens: Vec<Token> = source.by_ref().take(OPENING_TOKENS).collect();
        if Parser::new(&tokens, session).eat("SET STATEMENT") {
            let Some(end) = tokens.iter().position(|token| token.is("FOR")) else { return Self::Unknown };
            tokens.drain(..=end);
        }
        let opening = Parser::new(&tokens, session);
        if opening.sees_any(&WRITES) {
            return if writes_to_system_table(opening) { Self::Harmless } else { Self::Write };
        }
        if opening.sees_any(&["GRANT", "FLUSH PRIVILEGES", "SET DEFAULT ROLE"]) {
            return Self::Grant;
        }
        if opening.sees_any(&HARMLESS) || opening.is_done() {
            return Self::Harmless;
        }
        tokens.extend(source.by_ref().take(MAX_TOKENS));
        while tokens.pop_if(|token| *token == Token::Symbol(';')).is_some() {}
        definition(Parser::new(&tokens, session)).filter(|_| source.next().is_none()).unwrap_or(Self::Unknown)
    }
}

/// Whether it writes only to a system database. Hosted servers log such heartbeats in statement format.
fn writes_to_system_table(mut parser: Parser<'_>) -> bool {
    let is_update = parser.sees_any(&["UPDATE"]);
    if !parser.eat_any(&["INSERT", "REPLACE", "UPDATE", "DELETE"]) {
        return false;
    }
    while parser.eat_any(&["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "FROM"]) {}
    let is_system = parser.table().is_some_and(|table| SYSTEM_DATABASES.contains(&table.database.as_str()));
    let joins_others =
        if is_update { !parser.sees_any(&["SET"]) } else { parser.eat_symbol(',') || parser.eat_symbol('.') };
    is_system && !joins_others
}

/// Parses DDL. `None` if it is not understood.
fn definition(mut parser: Parser<'_>) -> Option<Statement> {
    let drops = parser.sees_any(&["DROP"]);
    let tables = |parser: Parser<'_>| parser.items().map(|mut item| item.table()).collect::<Option<Vec<_>>>();
    Some(match () {
        () if parser.eat("TRUNCATE") => {
            parser.eat("TABLE");
            Statement::Truncate(parser.table()?)
        }
        () if parser.eat_any(&["DROP TABLE", "DROP TABLES"]) => {
            parser.eat("IF EXISTS");
            Statement::Drop(tables(parser)?)
        }
        () if parser.eat_any(&[
            "DROP DATABASE",
            "DROP SCHEMA",
            "CREATE OR REPLACE DATABASE",
            "CREATE OR REPLACE SCHEMA",
        ]) =>
        {
            parser.eat("IF EXISTS");
            Statement::DropDatabase(parser.stored_name()?)
        }
        () if parser.eat_any(&["RENAME TABLE", "RENAME TABLES"]) => {
            parser.eat("IF EXISTS");
            let pair = |mut item: Parser<'_>| {
                let from = item.table()?;
                item.skip_wait();
                Some((from, item.eat("TO").then(|| item.table())??))
            };
            Statement::Rename(parser.items().map(pair).collect::<Option<_>>()?)
        }
        () if parser.eat("REPAIR") => {
            while parser.eat_any(&["LOCAL", "NO_WRITE_TO_BINLOG", "TABLE", "TABLES"]) {}
            Statement::Repair(tables(parser)?)
        }
        () if parser.eat_any(&["CREATE TABLE", "CREATE OR REPLACE TABLE"]) => create(parser)?,
        () if parser.eat_any(&["CREATE", "DROP", "ALTER"]) => {
            let mut ahead = parser;
            while ahead.eat_any(&[
                "OR REPLACE",
                "ONLINE",
                "OFFLINE",
                "IGNORE",
                "UNIQUE",
                "FULLTEXT",
                "SPATIAL",
                "VECTOR",
            ]) {}
            let modifiers = Parser { rest: &parser.rest[..parser.rest.len() - ahead.rest.len()], ..parser };
            match () {
                () if ahead.eat("TABLE") => alter(ahead, modifiers.mentions("IGNORE"))?,
                () if ahead.eat("INDEX") => {
                    index(ahead, drops || modifiers.mentions("OR REPLACE"), modifiers.mentions("UNIQUE"))?
                }
                () => Statement::Harmless,
            }
        }
        () => return None,
    })
}

fn create(mut parser: Parser<'_>) -> Option<Statement> {
    let if_missing = parser.eat("IF NOT EXISTS");
    let table = parser.table()?;
    let references = references::find(parser.rest, parser.session, &table.database);
    // In row format the server logs the bare definition, and then the rows.
    if parser.mentions("SELECT") && !parser.mentions("START TRANSACTION") {
        return None;
    }
    let mut body = parser.group().unwrap_or(parser);
    let creation = if body.eat("LIKE") {
        body.table().map(Creation::Like)
    } else if parser.mentions("SYSTEM VERSIONING") || parser.session.has_mode(mode::ORACLE) {
        None
    } else {
        let mut found = Vec::new();
        let elements = body.items().try_for_each(|mut item| alter::element(&mut item, false, &mut found));
        elements.and_then(|()| alter::options(&mut parser, &mut found)).map(|()| Creation::Columns(found))
    };
    Some(Statement::Create { table, if_missing, creation: creation.unwrap_or(Creation::Unknown), references })
}

/// Parses what follows ALTER TABLE. `ignores` stands for ALTER IGNORE, with which MariaDB drops rows that do not fit.
fn alter(mut parser: Parser<'_>, ignores: bool) -> Option<Statement> {
    parser.eat("IF EXISTS");
    let table = parser.table()?;
    parser.skip_wait();
    let mut renamed = None;
    let mut partner = None;
    for mut item in parser.items() {
        if !item.sees_any(&["RENAME COLUMN", "RENAME INDEX", "RENAME KEY"]) && item.eat("RENAME") {
            let _ = item.eat_any(&["TO", "AS"]) || item.eat_symbol('=');
            renamed = Some(item.table()?);
        } else if let Some(place) = item.rest.iter().position(|token| token.is("TABLE")) {
            partner = Some(Parser { rest: &item.rest[place + 1..], ..item }.table()?);
        }
    }
    let mut alterations = alter::clauses(parser).filter(|_| !parser.session.has_mode(mode::ORACLE));
    alterations.iter_mut().for_each(|found| found.extend(ignores.then_some(Alteration::ChangeRows)));
    let references = references::find(parser.rest, parser.session, &table.database);
    Some(Statement::Alter { table, alterations, renamed, partner, references })
}

/// Parses the rest of CREATE INDEX or DROP INDEX, as the ALTER TABLE that would do the same.
fn index(mut parser: Parser<'_>, drops: bool, unique: bool) -> Option<Statement> {
    parser.eat_any(&["IF EXISTS", "IF NOT EXISTS"]);
    let name = parser.name()?;
    while !parser.take()?.is("ON") {}
    let alterations = Some(
        drops.then(|| alter::lose_index(name)).into_iter().chain(unique.then_some(Alteration::AddUnique)).collect(),
    );
    Some(Statement::Alter { table: parser.table()?, alterations, renamed: None, partner: None, references: Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::dialect;
    use rowtide_core::capture::Action;

    fn parse(text: &str) -> Statement {
        Statement::parse(text, &Session::plain(&dialect(false), "shop"))
    }

    fn shop(table: &str) -> TableName {
        TableName::new("shop", table)
    }

    #[test]
    fn the_table_is_found_behind_quotes_and_comments() {
        for (text, table, kind) in [
            ("/* DROP TABLE x */ truncate `a``b`", shop("a`b"), DdlKind::Truncate),
            (
                "DROP TABLE IF EXISTS a, `other`.2fa /* generated by server */",
                TableName::new("other", "2fa"),
                DdlKind::Drop,
            ),
            ("/*!40000 ALTER TABLE t DISABLE KEYS */;", shop("t"), DdlKind::Alter),
            ("-- note\nCREATE UNIQUE INDEX i USING BTREE ON t (a)", shop("t"), DdlKind::Alter),
            ("ALTER TABLE t RENAME COLUMN a TO b, RENAME TO u", shop("u"), DdlKind::Rename),
            ("SET STATEMENT lock_wait_timeout=1 FOR CREATE TABLE t LIKE u", shop("t"), DdlKind::Create),
        ] {
            assert_eq!(parse(text).subject(), Some((table, kind)), "{text}");
        }
    }

    #[test]
    fn the_session_decides_what_quotes_and_case_mean() {
        let dialect = crate::Dialect { folds_names: true, ..dialect(false) };
        let session = Session { sql_mode: mode::ANSI_QUOTES, ..Session::plain(&dialect, "shop") };
        assert!(Statement::parse(r#"DROP TABLE "Shop"."T""#, &session).drops(&shop("t")));
        assert!(!parse("DROP TABLE T").drops(&shop("t")));
        assert!(parse("DROP SCHEMA shop").drops(&shop("t")));
    }

    #[test]
    fn renames_keep_their_order() {
        let statement = parse("RENAME TABLE t TO old, new TO t");
        assert_eq!(statement.moves(), [(&shop("t"), &shop("old")), (&shop("new"), &shop("t"))]);
    }

    #[test]
    fn statements_without_a_table_are_classed_by_what_they_may_change() {
        for (text, class) in [
            ("CREATE VIEW v AS SELECT 1", "Harmless"),
            ("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS t", "Harmless"),
            ("INSERT INTO mysql.heartbeat VALUES (1)", "Harmless"),
            ("UPDATE mysql.heartbeat, t SET t.a = 1", "Write"),
            ("DELETE FROM t", "Write"),
            ("GRANT SELECT ON *.* TO u", "Grant"),
            ("CREATE TABLE t SELECT f()", "Unknown"),
            ("IMPORT TABLE FROM 't.sdi'", "Unknown"),
        ] {
            assert_eq!(format!("{:?}", parse(text)), class, "{text}");
        }
    }

    #[test]
    fn one_unknown_clause_leaves_all_of_them_unknown() {
        let statement = parse("ALTER TABLE t ADD a INT, CONVERT TO CHARACTER SET latin1");
        assert!(matches!(statement, Statement::Alter { alterations: None, .. }));
    }

    #[test]
    fn an_exchange_names_the_other_table() {
        let statement = parse("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u");
        assert!(matches!(statement, Statement::Alter { partner, .. } if partner == Some(shop("u"))));
    }

    #[test]
    fn only_foreign_keys_with_an_action_are_kept() {
        let text = "ALTER TABLE other.child ADD FOREIGN KEY (a) REFERENCES p (id) ON DELETE NO ACTION, \
                ADD FOREIGN KEY (b, c) REFERENCES q (x, y) ON UPDATE CASCADE ON DELETE SET NULL";
        let Statement::Alter { references, .. } = parse(text) else { panic!("not an ALTER") };
        let expected = Reference {
            parent: TableName::new("other", "q"),
            referring: vec!["b".into(), "c".into()],
            columns: vec!["x".into(), "y".into()],
            on_delete: Action::Set,
            on_update: Action::Cascade,
        };
        assert_eq!(references, [expected]);
    }
}
