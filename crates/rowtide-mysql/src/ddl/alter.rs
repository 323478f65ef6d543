//! Parses the clauses of ALTER TABLE. The elements of CREATE TABLE are parsed here too, as if they were added.

use super::column::{CharsetClause, Definition};
use super::parser::Parser;
use super::token::Token;

const INDEX_WORDS: [&str; 8] =
    ["INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN KEY", "CHECK", "VECTOR INDEX"];
/// Clauses that change neither rows nor columns.
const HARMLESS: [&str; 20] = [
    "DROP FOREIGN KEY",
    "DROP CHECK",
    "FORCE",
    "ENABLE KEYS",
    "DISABLE KEYS",
    "WITH VALIDATION",
    "WITHOUT VALIDATION",
    "ADD PARTITION",
    "COALESCE PARTITION",
    "REBUILD PARTITION",
    "OPTIMIZE PARTITION",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "REMOVE PARTITIONING",
    "UPGRADE PARTITIONING",
    "PARTITION BY",
    "ORDER BY",
    "START TRANSACTION",
    "SECONDARY_LOAD",
    "SECONDARY_UNLOAD",
];
/// Clauses that change rows, but no column.
const CHANGE_ROWS: [&str; 7] = [
    "DROP PARTITION",
    "TRUNCATE PARTITION",
    "REORGANIZE PARTITION",
    "REPAIR PARTITION",
    "EXCHANGE PARTITION",
    "DISCARD",
    "IMPORT",
];
const HARMLESS_OPTIONS: [&str; 22] = [
    "ALGORITHM",
    "LOCK",
    "COMMENT",
    "AUTO_INCREMENT",
    "ROW_FORMAT",
    "KEY_BLOCK_SIZE",
    "STATS_PERSISTENT",
    "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES",
    "AVG_ROW_LENGTH",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "CHECKSUM",
    "DELAY_KEY_WRITE",
    "COMPRESSION",
    "ENCRYPTION",
    "TABLESPACE",
    "AUTOEXTEND_SIZE",
    "PAGE_CHECKSUM",
    "PAGE_COMPRESSED",
    "TRANSACTIONAL",
];
/// The engines that keep the rows that they are given, and no others.
const PLAIN_ENGINES: [&str; 6] = ["innodb", "myisam", "aria", "memory", "heap", "rocksdb"];

/// One column of a PRIMARY KEY clause.
#[derive(Clone, Debug)]
pub struct KeyColumn {
    pub(super) name: String,
    pub(super) prefix: Option<u32>,
    pub(super) descending: bool,
}

/// One clause of ALTER TABLE, or one element of CREATE TABLE, for [`follow`](super::follow()) to apply.
#[derive(Clone, Debug)]
pub enum Alteration {
    /// ADD COLUMN, or a column of a new table.
    Add {
        /// The new column.
        column: Definition,
        /// Whether it said IF NOT EXISTS, so that an existing column of that name stays as it is.
        if_missing: bool,
    },
    /// DROP COLUMN.
    Drop {
        /// The column's name before the statement.
        name: String,
        /// Whether it said IF EXISTS, so that a missing column is no error.
        if_exists: bool,
    },
    /// CHANGE COLUMN or MODIFY COLUMN, which replace a column's whole definition.
    Change {
        /// The column's name before the statement.
        name: String,
        /// Its new definition, which may have another name.
        column: Definition,
        /// Whether it said IF EXISTS, so that a missing column is no error.
        if_exists: bool,
    },
    /// RENAME COLUMN, which changes nothing but the name.
    Rename {
        /// The column's name before the statement.
        name: String,
        /// Its new name.
        to: String,
        /// Whether it said IF EXISTS, so that a missing column is no error.
        if_exists: bool,
    },
    /// The table gets this primary key. The list is empty if the primary key is dropped.
    PrimaryKey(Vec<KeyColumn>),
    /// A unique index is added. MariaDB may keep that in a hidden column, which then appears in the log.
    AddUnique,
    /// The index of this name is dropped or renamed.
    LoseIndex(String),
    /// ALTER COLUMN on the column of this name. ALTER INDEX and ALTER CHECK also land here, to no effect.
    SetDefault(String),
    /// The table's default character set or collation changes. Existing columns keep theirs.
    DefaultCharset(CharsetClause),
    /// Rows change with no events in the log, as with DROP PARTITION.
    ChangeRows,
    /// Marks a clause that MySQL may carry out by copying the table, and not in place.
    CopyTable,
}

impl Alteration {
    /// A column's old name and its new one, which may be the same.
    pub fn renaming(&self) -> Option<(&str, &str)> {
        match self {
            Self::Change { name, column, .. } => Some((name, &column.name)),
            Self::Rename { name, to, .. } => Some((name, to)),
            _ => None,
        }
    }

    /// Whether it is a clause that adds, drops, changes or renames a column, or changes the primary key.
    pub fn reshapes(&self) -> bool {
        !matches!(
            self,
            Self::AddUnique
                | Self::LoseIndex(_)
                | Self::SetDefault(_)
                | Self::DefaultCharset(_)
                | Self::ChangeRows
                | Self::CopyTable
        )
    }
}

/// Parses all clauses of an ALTER TABLE. `None` if any is not understood.
pub(super) fn clauses(parser: Parser<'_>) -> Option<Vec<Alteration>> {
    let mut found = Vec::new();
    for mut item in parser.items() {
        // These two take a list of their own, and nothing follows them.
        let ends = item.sees_any(&["ORDER BY"])
            || (item.mentions("PARTITION") && !item.sees_any(&["ADD", "CHANGE", "MODIFY"]));
        found.extend(copies_table(&item).then_some(Alteration::CopyTable));
        clause(&mut item, &mut found)?;
        if ends {
            break;
        }
    }
    Some(found)
}

/// Whether MySQL may copy an InnoDB table row by row for this clause, apart from a change of type.
fn copies_table(item: &Parser<'_>) -> bool {
    let mentions = |word: &&str| item.mentions(word);
    let is_option = !item.sees_any(&["ADD", "ALTER", "CHANGE", "MODIFY", "DROP", "RENAME"]);
    ["REFERENCES", "BY", "PARTITIONING"].iter().any(mentions)
        || (item.mentions("CHECK") && !is_option && !item.sees_any(&["DROP"]))
        || (is_option && (item.mentions("COPY") || (item.mentions("ENGINE") && !item.mentions("INNODB"))))
}

fn clause(item: &mut Parser<'_>, found: &mut Vec<Alteration>) -> Option<()> {
    let if_exists = |item: &mut Parser<'_>| {
        item.eat("COLUMN");
        item.eat("IF EXISTS")
    };
    let alteration = match () {
        () if item.sees_any(&HARMLESS) => return Some(()),
        () if item.sees_any(&CHANGE_ROWS) => Alteration::ChangeRows,
        () if item.mentions("SYSTEM VERSIONING") || item.mentions("PERIOD FOR") => return None,
        () if item.eat("ADD") => return addition(item, found),
        () if item.eat("DROP PRIMARY KEY") => Alteration::PrimaryKey(Vec::new()),
        () if item.eat_any(&["DROP INDEX", "DROP KEY", "DROP CONSTRAINT", "RENAME INDEX", "RENAME KEY"]) => {
            item.eat("IF EXISTS");
            lose_index(item.name()?)
        }
        () if item.eat("ALTER") => {
            if_exists(item);
            Alteration::SetDefault(item.name()?)
        }
        () if item.eat("DROP") => Alteration::Drop { if_exists: if_exists(item), name: item.name()? },
        () if item.eat("CHANGE") => Alteration::Change {
            if_exists: if_exists(item),
            name: item.name()?,
            column: Definition::parse(item.name()?, item)?,
        },
        () if item.eat("MODIFY") => {
            let if_exists = if_exists(item);
            let name = item.name()?;
            Alteration::Change { if_exists, column: Definition::parse(name.clone(), item)?, name }
        }
        () if item.eat("RENAME COLUMN") => Alteration::Rename {
            if_exists: if_exists(item),
            name: item.name()?,
            to: item.eat("TO").then(|| item.name())??,
        },
        // The statement as a whole deals with a new name for the table.
        () if item.eat("RENAME") => return Some(()),
        () => return options(item, found),
    };
    found.push(alteration);
    Some(())
}

pub(super) fn lose_index(name: String) -> Alteration {
    if name.eq_ignore_ascii_case("PRIMARY") { Alteration::PrimaryKey(Vec::new()) } else { Alteration::LoseIndex(name) }
}

fn addition(item: &mut Parser<'_>, found: &mut Vec<Alteration>) -> Option<()> {
    item.eat("COLUMN");
    let if_missing = item.eat("IF NOT EXISTS");
    match item.group() {
        Some(list) => list.items().try_for_each(|mut element_of_list| element(&mut element_of_list, if_missing, found)),
        None => element(item, if_missing, found),
    }
}

/// Parses a column, a key or a constraint.
pub(super) fn element(item: &mut Parser<'_>, if_missing: bool, found: &mut Vec<Alteration>) -> Option<()> {
    if item.eat("CONSTRAINT") && !item.sees_any(&INDEX_WORDS) && !item.sees_any(&["PRIMARY KEY"]) {
        item.name()?;
    }
    if item.eat("PRIMARY KEY") {
        while !matches!(item.rest.first()?, Token::Symbol('(')) {
            item.take();
        }
        found.push(Alteration::PrimaryKey(item.group()?.items().map(key_column).collect::<Option<_>>()?));
    } else if item.sees_any(&INDEX_WORDS) {
        found.extend(item.eat("UNIQUE").then_some(Alteration::AddUnique));
    } else {
        found.push(Alteration::Add { column: Definition::parse(item.name()?, item)?, if_missing });
    }
    Some(())
}

fn key_column(mut item: Parser<'_>) -> Option<KeyColumn> {
    let name = item.name()?;
    let prefix = item.group().and_then(|mut length| length.setting()?.parse().ok());
    let descending = !item.eat("ASC") && item.eat("DESC");
    item.is_done().then_some(KeyColumn { name, prefix, descending })
}

/// Parses table options, with or without commas between them.
pub(super) fn options(item: &mut Parser<'_>, found: &mut Vec<Alteration>) -> Option<()> {
    let mut charset_clause = CharsetClause::default();
    while !item.is_done() && !item.sees_any(&HARMLESS) {
        match () {
            () if item.eat("DEFAULT") || item.eat_symbol(',') || charset_clause.eat(item) => {}
            () if item.eat("ENGINE") => drop(item.setting().filter(|engine| PLAIN_ENGINES.contains(&engine.as_str()))?),
            () if item.eat_any(&HARMLESS_OPTIONS) => drop(item.setting()?),
            () => return None,
        }
    }
    found.extend((charset_clause != CharsetClause::default()).then_some(Alteration::DefaultCharset(charset_clause)));
    Some(())
}
