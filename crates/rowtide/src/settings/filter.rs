//! Which tables a sync is about.

use rowtide_core::TableName;
use rowtide_mysql::catalog::SYSTEM_DATABASES;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// The work tables of gh-ost and of pt-online-schema-change, and a target's own tables.
const WORK_TABLES: [&str; 7] = ["_*_gho", "_*_ghc", "_*_ghk", "_*_del", "_*_new", "_*_old", "_rowtide*"];

/// The user's patterns, as given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub tables: Vec<String>,
    pub exclude: Vec<String>,
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.exclude.is_empty()
    }

    /// Whether the patterns alone show that `other` selects no table which this does not.
    pub fn covers(&self, other: &Selection) -> bool {
        let is_among = |some: &[String], all: &[String]| some.iter().all(|pattern| all.contains(pattern));
        (self.tables.is_empty() || (!other.tables.is_empty() && is_among(&other.tables, &self.tables)))
            && is_among(&self.exclude, &other.exclude)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub text: String,
    whole: WildMatch,
    /// Database and table, if it has a dot.
    halves: Option<(WildMatch, WildMatch)>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let halves = text.split_once('.').map(|(database, table)| (WildMatch::new(database), WildMatch::new(table)));
        Self { text: text.to_owned(), whole: WildMatch::new(text), halves }
    }

    /// A bare pattern is about the database `home`, or with none, about any.
    pub fn matches(&self, name: &TableName, home: Option<&str>) -> bool {
        let qualified =
            |(_, table): &(WildMatch, WildMatch)| self.names_database(&name.database) && table.matches(&name.table);
        (is_home(&name.database, home) && self.whole.matches(&name.table))
            || self.halves.as_ref().is_some_and(qualified)
    }

    fn names_database(&self, name: &str) -> bool {
        let by_accident = SYSTEM_DATABASES.contains(&name) && !self.text.starts_with(&format!("{name}."));
        !by_accident && self.halves.as_ref().is_some_and(|(database, _)| database.matches(name))
    }

    pub fn is_literal(&self) -> bool {
        !self.text.contains(['*', '?'])
    }
}

fn is_home(database: &str, home: Option<&str>) -> bool {
    home.map_or(!SYSTEM_DATABASES.contains(&database), |home| home == database)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    selection: Selection,
    /// The database of the source's URL.
    home: Option<String>,
    tables: Vec<Pattern>,
    exclude: Vec<Pattern>,
    work_tables: [WildMatch; 7],
}

impl Filter {
    pub fn new(selection: Selection, home: Option<String>) -> Self {
        let patterns = |texts: &[String]| -> Vec<_> {
            texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty()).map(Pattern::new).collect()
        };
        let (tables, exclude) = (patterns(&selection.tables), patterns(&selection.exclude));
        Self { selection, home, tables, exclude, work_tables: WORK_TABLES.map(WildMatch::new) }
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    pub fn home(&self) -> Option<&str> {
        self.home.as_deref()
    }

    pub fn patterns(&self) -> &[Pattern] {
        &self.tables
    }

    pub fn exclusions(&self) -> &[Pattern] {
        &self.exclude
    }

    /// For a table in the source. A work table is selected only by its very name.
    pub fn selects(&self, name: &TableName) -> bool {
        let is_work_table = self.work_tables.iter().any(|pattern| pattern.matches(&name.table));
        let named = || self.tables.iter().any(|pattern| pattern.is_literal() && pattern.matches(name, self.home()));
        self.admits(name) && (!is_work_table || named())
    }

    /// For a table in a message, which a capture has selected already.
    pub fn admits(&self, name: &TableName) -> bool {
        let included = match self.tables.is_empty() {
            true => self.home().is_none_or(|home| home == name.database),
            false => self.tables.iter().any(|pattern| pattern.matches(name, self.home())),
        };
        included && !self.exclude.iter().any(|pattern| pattern.matches(name, None))
    }

    /// Whether any table of this database could be selected.
    pub fn covers(&self, database: &str) -> bool {
        let bare = self.tables.is_empty() || self.tables.iter().any(|pattern| pattern.halves.is_none());
        let excluded = |pattern: &Pattern| pattern.text.ends_with(".*") && pattern.names_database(database);
        let included = self.tables.iter().any(|pattern| pattern.names_database(database))
            || (bare && is_home(database, self.home()));
        included && !self.exclude.iter().any(excluded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(tables: &[&str], exclude: &[&str]) -> String {
        let owned = |texts: &[&str]| texts.iter().map(|text| (*text).to_owned()).collect();
        let filter = Filter::new(Selection { tables: owned(tables), exclude: owned(exclude) }, Some("shop".into()));
        let all = [("shop", "a"), ("shop", "log_1"), ("shop", "_a_gho"), ("db_1", "a"), ("db_1", "b"), ("mysql", "b")];
        let names = all.map(|(database, table)| TableName::new(database, table));
        names.iter().filter(|name| filter.selects(name)).map(TableName::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn patterns_select_and_exclude() {
        assert_eq!(selected(&[], &[]), "shop.a shop.log_1");
        assert_eq!(selected(&["a", " log_*", "db_*.b"], &[]), "shop.a shop.log_1 db_1.b");
        assert_eq!(selected(&["*.*"], &["a"]), "shop.log_1 db_1.b");
        assert_eq!(selected(&["_a_gho", "mysql.b"], &[]), "shop._a_gho mysql.b");
    }
}
