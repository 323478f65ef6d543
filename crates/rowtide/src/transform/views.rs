//! The rules about whole rows and tables: `--where`, `--embed` and `--merge`.

use super::Transforms;
use crate::api::{EmbedRules, Pattern, TransformRules};
use rowtide_core::view::{EmbedRule, ViewRules};
use rowtide_core::{Column, Error, Result, TableName};

/// The database of every merged table. Syncs whose shards lie in different ones must agree on it.
const MERGED_DATABASE: &str = "merged";

#[derive(Clone, Default)]
pub(super) struct RowRules {
    /// Each `--where`: its tables, in lower case so that no slip in that lets rows through, and its condition.
    conditions: Vec<(Pattern, String)>,
    embeds: EmbedRules,
    /// Each `--merge`: its shards, and their table. Literal ones come first.
    merges: Vec<(Pattern, String)>,
}

fn halves<'a>(halves: Option<(&'a str, &'a str)>) -> Option<(&'a str, &'a str)> {
    halves
        .map(|(left, right)| (left.trim(), right.trim()))
        .filter(|(left, right)| !left.is_empty() && !right.is_empty())
}

fn lowered(table: &TableName) -> TableName {
    TableName::new(table.database.to_lowercase(), table.table.to_lowercase())
}

impl RowRules {
    pub fn parse(rules: &TransformRules) -> Result<Self> {
        let condition = |text: &String| {
            let is_pattern = |(pattern, _): &(&str, &str)| !pattern.contains(['=', '<', '>', '\'']);
            let (pattern, condition) = halves(text.split_once(':')).filter(is_pattern).ok_or_else(|| {
                Error::setup("--where does not name a table and a condition")
                    .fix("write it like 'accounts: balance > 0'")
            })?;
            Ok((Pattern::new(&pattern.to_lowercase()), condition.to_owned()))
        };
        let merge = |text: &String| {
            let is_name = |(_, name): &(&str, &str)| !name.contains(['*', '?', '{', '}']);
            let (pattern, name) = halves(text.rsplit_once('=')).filter(is_name).ok_or_else(|| {
                Error::setup(format!("--merge {text} does not name some shards and one table"))
                    .fix("write it like 'shop_*.orders_*=orders'")
            })?;
            Ok((Pattern::new(pattern), name.to_owned()))
        };
        let mut merges =
            rules.merge.iter().filter(|text| !text.trim().is_empty()).map(merge).collect::<Result<Vec<_>>>()?;
        merges.sort_by_key(|(pattern, _)| !pattern.is_literal());
        // An empty one, as from a variable that is not set, must not select every row.
        let conditions = rules.conditions.iter().map(condition).collect::<Result<_>>()?;
        Ok(Self { conditions, embeds: EmbedRules::parse(&rules.embed)?, merges })
    }

    /// The table that this one is merged into, if it is a shard.
    pub fn merged_name(&self, table: &TableName) -> Option<TableName> {
        let (_, name) = self.merges.iter().find(|(pattern, _)| pattern.matches(table, None))?;
        Some(TableName::new(MERGED_DATABASE, name))
    }

    /// The rules that are about none of these tables, each with whether it must be about one.
    pub fn idle(&self, tables: &[&TableName]) -> Vec<(String, bool)> {
        let is_idle = |pattern: &Pattern| !tables.iter().any(|table| pattern.matches(table, None));
        let conditions = self.conditions.iter().map(|(pattern, _)| pattern);
        let conditions =
            conditions.filter(|pattern| !tables.iter().any(|table| pattern.matches(&lowered(table), None)));
        let conditions = conditions.map(|pattern| (format!("--where on {}", pattern.text), true));
        let embeds = self.embeds.roots().filter(|(_, root)| is_idle(root));
        let merges = self.merges.iter().filter(|(pattern, _)| is_idle(pattern));
        conditions
            .chain(embeds.map(|(text, root)| (text.clone(), root.is_literal())))
            .chain(merges.map(|(pattern, name)| (format!("--merge {}={name}", pattern.text), pattern.is_literal())))
            .collect()
    }
}

impl Transforms {
    /// What `_source` holds in the table's rows, if it is a shard.
    pub fn source_of(&self, table: &TableName) -> Option<String> {
        self.rows.merged_name(table).map(|_| format!("{}/{table}", self.rules().source_name))
    }

    /// As [`Schema::part_name`](rowtide_core::Schema::part_name), for a source table.
    pub fn part_of(&self, table: &TableName) -> TableName {
        let name = self.name_of(table);
        self.source_of(table).map(|source| name.part(&source)).unwrap_or(name)
    }

    /// The patterns of `--merge`, and the rules of `--embed`, for [`Filter::following`](crate::api::Filter::following).
    pub fn followed(&self) -> (Vec<Pattern>, EmbedRules) {
        (self.rows.merges.iter().map(|(pattern, _)| pattern.clone()).collect(), self.rows.embeds.clone())
    }
}

impl ViewRules for Transforms {
    fn conditions(&self, table: &TableName) -> Vec<String> {
        let about = self.rows.conditions.iter().filter(|(pattern, _)| pattern.matches(&lowered(table), None));
        about.map(|(_, condition)| condition.clone()).collect()
    }

    fn embeds(&self, table: &TableName) -> Vec<EmbedRule> {
        self.rows.embeds.of(table)
    }

    fn hides(&self, table: &TableName, column: &Column) -> bool {
        Transforms::hides(self, table, column)
    }

    fn is_shard(&self, table: &TableName) -> bool {
        self.rows.merged_name(table).is_some()
    }
}
