//! The rules that the user has given, and which tables and columns each is about.

use super::views::RowRules;
use crate::api::{Pattern, TransformRules};
use hmac::{Hmac, KeyInit, Mac};
use rowtide_core::view::{EmbedRule, ViewRules};
use rowtide_core::{Column, Error, Result, Schema, TableName};
use sha2::Sha256;
use std::collections::BTreeSet;
use wildmatch::WildMatch;

const LEAST_KEY_BYTES: usize = 16;

/// What a rule does to a column. Its `Debug` text is only compared within one process.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Rename(String),
    Exclude,
    Mask,
}

/// One rule about columns. Letter case does not count, so that no slip in it uncovers a column.
#[derive(Clone)]
pub(super) struct ColumnRule {
    /// The flag with its value.
    pub text: String,
    table: Pattern,
    column: WildMatch,
    /// Whether it names one column of one table, which must then be there.
    pub is_literal: bool,
    pub action: Action,
}

impl ColumnRule {
    fn new(flag: &str, text: &str, action: Action) -> Result<Self> {
        let named = text.trim().to_lowercase();
        let halves = named.rsplit_once('.').filter(|(table, column)| !table.is_empty() && !column.is_empty());
        let (table, column) = halves.ok_or_else(|| {
            Error::setup(format!("--{flag} {text} names no table and column"))
                .fix("write it as TABLE.COLUMN, or *.COLUMN")
        })?;
        let text = format!("--{flag} {}", text.trim());
        let is_literal = !named.contains(['*', '?']);
        Ok(Self { text, table: Pattern::new(table), column: WildMatch::new(column), is_literal, action })
    }

    pub fn is_about(&self, table: &TableName) -> bool {
        let lowered = TableName::new(table.database.to_lowercase(), table.table.to_lowercase());
        self.table.matches(&lowered, Some(&lowered.database))
    }

    /// Whether the rule's pattern matches this column name.
    pub fn names(&self, column: &str) -> bool {
        self.column.matches(&column.to_lowercase())
    }
}

/// All rules of a sync, ready to be matched against tables.
#[derive(Clone, Default)]
pub struct Transforms {
    rules: TransformRules,
    /// Each `--rename-table`, with the new name. Literal ones come first, so that they win over wildcards.
    tables: Vec<(Pattern, String)>,
    /// Exclusions, then masks, then renames. So a column that is both excluded and masked is excluded.
    columns: Vec<ColumnRule>,
    pub(super) rows: RowRules,
    /// The masks' keyed hash, before any input.
    pub(super) key: Option<Hmac<Sha256>>,
}

impl Transforms {
    /// Fails if a rule is malformed, or if columns are masked and the key is missing or short.
    pub fn new(mut rules: TransformRules, key: Option<&str>) -> Result<Self> {
        let key = key
            .filter(|key| key.len() >= LEAST_KEY_BYTES)
            .and_then(|key| Hmac::<Sha256>::new_from_slice(key.as_bytes()).ok());
        if key.is_none() && !rules.mask_columns.is_empty() {
            return Err(Error::setup(format!("--mask-columns needs a secret key of {LEAST_KEY_BYTES} bytes or more"))
                .fix("make one with `openssl rand -hex 32 > mask.key`, and add --mask-key-file mask.key"));
        }
        let check = |key: Hmac<Sha256>| hex::encode(&key.chain_update(b"\xffcheck").finalize().into_bytes()[..8]);
        rules.key_check = key.clone().map(check).unwrap_or_default();
        Ok(Self { key, ..Self::without_key(rules)? })
    }

    /// Without a key, it can only tell what is renamed and hidden.
    pub fn without_key(rules: TransformRules) -> Result<Self> {
        let table = |text: &String| {
            let (pattern, name) = text.rsplit_once('=').unwrap_or(("*", text));
            match name.replace("{database}", "d").replace("{table}", "t") {
                rest if rest.trim().is_empty() || rest.contains(['{', '}']) => {
                    Err(Error::setup(format!("--rename-table {text} gives no valid name"))
                        .fix("write it like orders=purchases, or for all tables, like '{database}_{table}'"))
                }
                _ => Ok((Pattern::new(pattern.trim()), name.trim().to_owned())),
            }
        };
        let renamed = |text: &String| match text.rsplit_once('=').filter(|(_, name)| !name.trim().is_empty()) {
            Some((column, name)) => ColumnRule::new("rename-column", column, Action::Rename(name.trim().to_owned())),
            None => {
                Err(Error::setup(format!("--rename-column {text} gives no name")).fix("write it as TABLE.COLUMN=NAME"))
            }
        };
        let listed = |flag: &'static str, texts: &[String], action: Action| -> Vec<_> {
            texts
                .iter()
                .filter(|text| !text.trim().is_empty())
                .map(|text| ColumnRule::new(flag, text, action.clone()))
                .collect()
        };
        let hidden = [
            listed("exclude-columns", &rules.exclude_columns, Action::Exclude),
            listed("mask-columns", &rules.mask_columns, Action::Mask),
        ];
        let columns =
            hidden.into_iter().flatten().chain(rules.rename_column.iter().map(renamed)).collect::<Result<_>>()?;
        let mut tables = rules.rename_table.iter().map(table).collect::<Result<Vec<_>>>()?;
        tables.sort_by_key(|(pattern, _)| !pattern.is_literal());
        Ok(Self { rows: RowRules::parse(&rules)?, rules, tables, columns, key: None })
    }

    /// The rules as the state keeps them.
    pub fn rules(&self) -> &TransformRules {
        &self.rules
    }

    fn new_name(&self, table: &TableName) -> Option<&String> {
        self.tables.iter().find(|(pattern, _)| pattern.matches(table, Some(&table.database))).map(|(_, name)| name)
    }

    /// Whether the table's name in the target is `DATABASE.TABLE`.
    pub fn is_qualified(&self, table: &TableName) -> bool {
        let merged = self.rows.merged_name(table).map(|merged| merged.table);
        let name = merged.as_ref().or(self.new_name(table));
        name.and_then(|name| name.split_once('.'))
            .is_some_and(|(database, table)| !database.is_empty() && !table.is_empty())
    }

    /// The name that a source table has in the target. Its database stays, unless it is merged.
    pub fn name_of(&self, table: &TableName) -> TableName {
        if let Some(merged) = self.rows.merged_name(table) {
            return merged;
        }
        let Some(name) = self.new_name(table) else { return table.clone() };
        let pieces: Vec<_> = name.split("{table}").map(|piece| piece.replace("{database}", &table.database)).collect();
        TableName::new(&table.database, pieces.join(&table.table))
    }

    pub(super) fn rules_about<'a>(&'a self, table: &'a TableName) -> impl Iterator<Item = &'a ColumnRule> {
        self.columns.iter().filter(|rule| rule.is_about(table))
    }

    pub(super) fn is_about(&self, table: &TableName) -> bool {
        self.name_of(table) != *table || self.rules_about(table).next().is_some() || !self.embeds(table).is_empty()
    }

    /// The rule that leaves the column out or masks it, under any name that it has had.
    pub(super) fn hiding_rule<'a>(&'a self, table: &'a TableName, column: &Column) -> Option<&'a ColumnRule> {
        let hides = |rule: &&ColumnRule| {
            !matches!(rule.action, Action::Rename(_)) && column.names().any(|name| rule.names(name))
        };
        self.rules_about(table).find(hides)
    }

    /// Whether the column is masked or left out.
    pub fn hides(&self, table: &TableName, column: &Column) -> bool {
        self.hiding_rule(table, column).is_some()
    }

    /// Whether a column has been given a name that is masked, so that its older rows lack the masked values.
    pub fn masks_anew(&self, old: &Schema, new: &Schema) -> bool {
        let is_masked =
            |column: &Column| self.hiding_rule(&old.name, column).is_some_and(|rule| rule.action == Action::Mask);
        new.columns
            .iter()
            .any(|now| is_masked(now) && old.columns.iter().any(|was| was.id == now.id && !is_masked(was)))
    }

    /// The columns that `earlier` hid, and that would now be seen.
    pub fn uncovered_since(&self, earlier: &TransformRules, tables: &[&Schema]) -> Vec<String> {
        let earlier = Self::without_key(earlier.clone()).unwrap_or_default();
        let columns = tables.iter().flat_map(|table| table.columns.iter().map(|column| (&table.name, column)));
        let uncovered = columns.filter(|(table, column)| {
            earlier.hiding_rule(table, column).is_some() && self.hiding_rule(table, column).is_none()
        });
        Vec::from_iter(uncovered.map(|(table, column)| format!("{table}.{}", column.name)).collect::<BTreeSet<_>>())
    }

    /// Those of the tables that were transformed otherwise under `earlier`.
    pub fn changed_since<'a>(
        &self,
        earlier: &TransformRules,
        tables: impl Iterator<Item = &'a TableName>,
    ) -> BTreeSet<TableName> {
        let earlier = Self::without_key(earlier.clone()).unwrap_or_default();
        let of_rows = |transforms: &Transforms, table: &TableName| {
            let mut rules: Vec<_> =
                transforms.rules_about(table).map(|rule| format!("{} {:?}", rule.text, rule.action)).collect();
            rules.extend(
                transforms
                    .rules_about(table)
                    .any(|rule| rule.action == Action::Mask)
                    .then(|| transforms.rules.key_check.clone()),
            );
            rules.sort();
            (rules, transforms.conditions(table))
        };
        let outcome = |transforms: &Transforms, table: &TableName| {
            let embeds = transforms.embeds(table);
            let embedded = Vec::from_iter(EmbedRule::tables(&embeds).iter().map(|table| of_rows(transforms, table)));
            (transforms.part_of(table), of_rows(transforms, table), embeds, embedded)
        };
        tables.filter(|table| outcome(self, table) != outcome(&earlier, table)).cloned().collect()
    }

    /// The rules that match nothing in these tables, each with whether it is literal, having no wildcard.
    pub fn idle_rules(&self, tables: &[&Schema]) -> Vec<(String, bool)> {
        let is_used = |rule: &ColumnRule| {
            let has_column = |schema: &Schema| {
                rule.is_literal || schema.columns.iter().flat_map(Column::names).any(|name| rule.names(name))
            };
            tables.iter().any(|schema| rule.is_about(&schema.name) && has_column(schema))
        };
        let columns =
            self.columns.iter().filter(|rule| !is_used(rule)).map(|rule| (rule.text.clone(), rule.is_literal));
        let is_idle =
            |pattern: &Pattern| !tables.iter().any(|schema| pattern.matches(&schema.name, Some(&schema.name.database)));
        let renames = self.tables.iter().filter(|(pattern, _)| is_idle(pattern));
        columns
            .chain(
                renames
                    .map(|(pattern, name)| (format!("--rename-table {}={name}", pattern.text), pattern.is_literal())),
            )
            .chain(self.rows.idle(&Vec::from_iter(tables.iter().map(|schema| &schema.name))))
            .collect()
    }
}
