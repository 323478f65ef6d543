//! Which tables a sync is about.

use super::EmbedRules;
use rowtide_core::TableName;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

/// A wildcard never stands for one of these, also in messages, which may have come from MySQL.
pub const SYSTEM_DATABASES: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];
/// The work tables of gh-ost and of pt-online-schema-change, and a target's own tables.
const WORK_TABLES: [&str; 7] = ["_*_gho", "_*_ghc", "_*_ghk", "_*_del", "_*_new", "_*_old", "_rowtide*"];

/// The user's patterns, as given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// Those of `--tables`.
    pub tables: Vec<String>,
    /// Those of `--exclude`.
    pub exclude: Vec<String>,
}

impl Selection {
    /// Whether the user has given none.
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

/// `TABLE` or `DATABASE.TABLE`, in which `*` and `?` are wildcards. Letter case counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    /// As it was given.
    pub text: String,
    whole: WildMatch,
    /// Database and table, if it has a dot.
    halves: Option<(WildMatch, WildMatch)>,
}

impl Pattern {
    /// Any text is a pattern.
    pub fn new(text: &str) -> Self {
        let halves = text.split_once('.').map(|(database, table)| (WildMatch::new(database), WildMatch::new(table)));
        Self { text: text.to_owned(), whole: WildMatch::new(text), halves }
    }

    /// A pattern without a dot is about the default database, or if there is none, about any.
    pub fn matches(&self, name: &TableName, default_database: Option<&str>) -> bool {
        let qualified =
            |(_, table): &(WildMatch, WildMatch)| self.names_database(&name.database) && table.matches(&name.table);
        (is_default(&name.database, default_database) && self.whole.matches(&name.table))
            || self.halves.as_ref().is_some_and(qualified)
    }

    fn names_database(&self, name: &str) -> bool {
        let by_accident = SYSTEM_DATABASES.contains(&name) && !self.text.starts_with(&format!("{name}."));
        !by_accident && self.halves.as_ref().is_some_and(|(database, _)| database.matches(name))
    }

    /// Whether it could match a table of this database, if there were no default one.
    pub fn may_match_in(&self, database: &str) -> bool {
        self.halves.is_none() || self.names_database(database)
    }

    /// Whether it has no wildcard.
    pub fn is_literal(&self) -> bool {
        !self.text.contains(['*', '?'])
    }
}

fn is_default(database: &str, default_database: Option<&str>) -> bool {
    default_database.map_or(!SYSTEM_DATABASES.contains(&database), |default_database| default_database == database)
}

/// Decides which tables a sync is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    selection: Selection,
    /// The database of the source's URL.
    default_database: Option<String>,
    tables: Vec<Pattern>,
    exclude: Vec<Pattern>,
    work_tables: [WildMatch; 7],
    /// The patterns of `--merge`. Without `--tables`, they select their shards.
    shards: Vec<Pattern>,
    embeds: EmbedRules,
}

impl Default for Filter {
    fn default() -> Self {
        Self::new(Selection::default(), None)
    }
}

impl Filter {
    /// With no patterns, it selects all tables of the default database.
    pub fn new(selection: Selection, default_database: Option<String>) -> Self {
        let patterns = |texts: &[String]| -> Vec<_> {
            texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty()).map(Pattern::new).collect()
        };
        let tables = patterns(&selection.tables);
        let exclude = patterns(&selection.exclude);
        let work_tables = WORK_TABLES.map(WildMatch::new);
        Self {
            selection,
            default_database,
            tables,
            exclude,
            work_tables,
            shards: Vec::new(),
            embeds: EmbedRules::default(),
        }
    }

    /// The same, with the tables that `--merge` and `--embed` bring in.
    pub fn following(self, shards: Vec<Pattern>, embeds: EmbedRules) -> Self {
        Self { shards, embeds, ..self }
    }

    /// Whether it names any table, where there is no default database.
    pub fn has_patterns(&self) -> bool {
        !self.selection.tables.is_empty() || !self.shards.is_empty()
    }

    /// The same default database, with other patterns.
    pub fn with_selection(&self, selection: Selection) -> Self {
        Self::new(selection, self.default_database.clone()).following(self.shards.clone(), self.embeds.clone())
    }

    /// The patterns as they were given.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// The database of the source's URL.
    pub fn default_database(&self) -> Option<&str> {
        self.default_database.as_deref()
    }

    /// The patterns of `--tables`.
    pub fn patterns(&self) -> &[Pattern] {
        &self.tables
    }

    /// The patterns of `--exclude`.
    pub fn exclusions(&self) -> &[Pattern] {
        &self.exclude
    }

    /// Whether a table of the source is followed: it is sent, or embedded in one that is.
    pub fn selects(&self, name: &TableName) -> bool {
        self.sends(name) || self.embeds.embeds(name, |database| self.sends_from(database))
    }

    /// Whether a table of the source is synced. A tool's work table is selected only by its very name.
    pub fn sends(&self, name: &TableName) -> bool {
        let is_work_table = self.work_tables.iter().any(|pattern| pattern.matches(&name.table));
        let named =
            || self.tables.iter().any(|pattern| pattern.is_literal() && pattern.matches(name, self.default_database()));
        self.admits(name) && (!is_work_table || named())
    }

    /// Whether a table in a message is synced. A capture has selected it already, so it may be a work table.
    pub fn admits(&self, name: &TableName) -> bool {
        let included = match self.tables.is_empty() {
            true if self.shards.iter().any(|pattern| pattern.matches(name, self.default_database())) => true,
            true => self.default_database().map_or(self.shards.is_empty(), |default| default == name.database),
            false => self.tables.iter().any(|pattern| pattern.matches(name, self.default_database())),
        };
        included && !self.exclude.iter().any(|pattern| pattern.matches(name, None))
    }

    /// Whether any table of this database could be followed.
    pub fn covers(&self, database: &str) -> bool {
        self.sends_from(database) || self.embeds.names_database(database)
    }

    fn sends_from(&self, database: &str) -> bool {
        let patterns = if self.tables.is_empty() { &self.shards } else { &self.tables };
        let has_all_of_default = self.tables.is_empty() && (self.default_database.is_some() || self.shards.is_empty());
        let bare = has_all_of_default || patterns.iter().any(|pattern| pattern.halves.is_none());
        let excluded = |pattern: &Pattern| pattern.text.ends_with(".*") && pattern.names_database(database);
        let included = patterns.iter().any(|pattern| pattern.names_database(database))
            || (bare && is_default(database, self.default_database()));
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
