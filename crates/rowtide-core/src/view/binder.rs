//! Holds the user's filters and embeds against the tables' schemas, and finds the foreign keys that embeds go by.

use super::condition::Family;
use super::{Condition, Embed, Querier, Reference};
use crate::{Column, ColumnTraits, ColumnType, Error, PgClass, Result, Schema, TableName};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The names of the columns that a join compares.
type ColumnPairs = Vec<(String, String)>;

/// One `--embed`, as it applies to one table.
#[derive(Clone, Debug, PartialEq)]
pub struct EmbedRule {
    /// The flag with its value.
    pub text: String,
    /// The name of the column that it adds.
    pub name: String,
    /// The table that is embedded.
    pub table: TableName,
    /// Each join column of that table, with the outer table's. It is empty if a foreign key is to tell.
    pub columns: Vec<(String, String)>,
    /// What is embedded in its rows in turn.
    pub nested: Vec<EmbedRule>,
}

impl EmbedRule {
    /// The tables of these rules, at any depth.
    pub fn tables(rules: &[EmbedRule]) -> Vec<TableName> {
        rules.iter().flat_map(|rule| [vec![rule.table.clone()], Self::tables(&rule.nested)].concat()).collect()
    }

    /// The schema with one more column for each rule.
    fn add_columns(rules: &[EmbedRule], schema: &Schema) -> Schema {
        let kind = if schema.is_postgres() { ColumnType::postgres("jsonb") } else { ColumnType::Json };
        let column = |(place, rule): (u32, &EmbedRule)| Column {
            id: Column::FIRST_EMBED_ID - place,
            name: rule.name.clone(),
            kind: kind.clone(),
            fill: None,
            traits: ColumnTraits::default(),
        };
        let mut schema = schema.clone();
        schema.columns.extend((0..).zip(rules).map(column));
        schema
    }

    fn error(&self, cause: String) -> Error {
        Error::setup(format!("{}: {cause}", self.text))
    }

    /// The rule as the user would write it with these join columns.
    fn spelt_out(&self, columns: &[(String, String)]) -> String {
        let pairs = Vec::from_iter(columns.iter().map(|(inner, outer)| format!("{inner}={outer}")));
        format!("{}({})", self.text.split('(').next().unwrap_or_default(), pairs.join(","))
    }
}

/// What the user has said of single tables, by their names in the source.
pub trait ViewRules {
    /// The conditions that its rows must all meet.
    fn conditions(&self, table: &TableName) -> Vec<String>;

    /// What is embedded in its rows.
    fn embeds(&self, table: &TableName) -> Vec<EmbedRule>;

    /// Whether the column is masked or left out.
    fn hides(&self, table: &TableName, column: &Column) -> bool;

    /// Whether it is merged with others into one table.
    fn is_shard(&self, table: &TableName) -> bool;
}

/// Whether the server finds the same pairs, whichever of the two it looks up by the other's value.
fn can_join(a: &Column, b: &Column) -> bool {
    let group = |column: &Column| match (&column.kind, Family::of(&column.kind)) {
        (ColumnType::Postgres(kind), _) => match kind.class {
            PgClass::Int(_) | PgClass::Numeric => "number".into(),
            PgClass::Text => "text".into(),
            _ => kind.cast(),
        },
        (ColumnType::Int { .. } | ColumnType::Decimal { .. }, _) => "number".into(),
        (kind, family @ (Family::Text | Family::Bytes)) => format!("{family:?} {:?}", kind.collation()),
        (kind, _) => kind.to_string(),
    };
    let collations = a.traits.collation.as_ref().zip(b.traits.collation.as_ref());
    Family::of(&a.kind) != Family::Opaque && group(a) == group(b) && collations.is_none_or(|(a, b)| a == b)
}

/// All that is needed to work out a table's view.
pub struct Binder<'a> {
    /// What the user wants.
    pub rules: &'a dyn ViewRules,
    /// For the dialect, and the foreign keys.
    pub querier: &'a mut dyn Querier,
    /// The schema of a table that is embedded.
    pub schema_of: &'a dyn Fn(&TableName) -> Option<Schema>,
}

impl Binder<'_> {
    /// The schema with its view, and with a column for each embed. Fails if a rule does not fit the tables.
    pub fn bind(&mut self, schema: &Schema) -> Result<Schema> {
        let rules = self.rules.embeds(&schema.name);
        if let Some(rule) = rules.first().filter(|_| schema.key.is_empty()) {
            return Err(rule
                .error(format!("{} has no key, by which its documents could be read", schema.name))
                .fix(format!("name one with --key '{}=COLUMN'", schema.name.table)));
        }
        self.check_cycle(&schema.name, &rules)?;
        self.bind_with(schema, &rules)
    }

    /// Each of two roots that embed the other would wait for the other's snapshot.
    fn check_cycle(&self, root: &TableName, rules: &[EmbedRule]) -> Result<()> {
        let mut waiting = Vec::from_iter(EmbedRule::tables(rules).into_iter().filter(|table| table != root));
        let mut seen = BTreeSet::new();
        while let Some(table) = waiting.pop() {
            let embedded = EmbedRule::tables(&self.rules.embeds(&table));
            if embedded.contains(root) {
                return Err(Error::setup(format!("--embed: {root} and {table} embed each other, which is a cycle"))
                    .fix("embed in one direction only, or build the other documents with a sync of their own"));
            }
            waiting.extend(embedded.into_iter().filter(|table| seen.insert(table.clone())));
        }
        Ok(())
    }

    fn bind_with(&mut self, schema: &Schema, rules: &[EmbedRule]) -> Result<Schema> {
        let mut condition = Condition::parse(&self.rules.conditions(&schema.name), schema)?;
        if condition.is_none() && rules.is_empty() {
            return Ok(schema.clone());
        }
        condition.iter_mut().try_for_each(|condition| condition.check_labels(self.querier))?;
        let mut columns = condition.iter().flat_map(Condition::columns);
        columns.try_for_each(|column| self.querier.check_comparable(&schema.name, column))?;
        let embeds = rules.iter().map(|rule| self.embed(schema, rule)).collect::<Result<Vec<_>>>()?;
        Ok(EmbedRule::add_columns(rules, schema).with_view(|view| {
            view.predicate = condition.as_ref().map(|condition| condition.sql(self.querier.dialect()));
            view.compared = condition.iter().flat_map(Condition::columns).cloned().collect();
            view.embeds = embeds;
        }))
    }

    fn embed(&mut self, outer: &Schema, rule: &EmbedRule) -> Result<Embed> {
        if outer.position(&rule.name).is_some() {
            return Err(rule
                .error(format!("{} has a column {} already", outer.name, rule.name))
                .fix("give the embedded rows another name"));
        }
        let inner = (self.schema_of)(&rule.table).ok_or_else(|| {
            rule.error(format!("there is no table {} that can be read", rule.table))
                .fix("mend the name, or grant SELECT on the table. Views cannot be embedded")
        })?;
        let (columns, is_parent) = self.join_of(outer, rule)?;
        let place = |schema: &Schema, name: &String| {
            let missing = || rule.error(format!("{} has no column {name}", schema.name));
            schema
                .position(name)
                .ok_or_else(|| missing().fix("write the embedded table's column first, as in (id=product_id)"))
        };
        let inner_places = columns.iter().map(|(name, _)| place(&inner, name)).collect::<Result<Vec<_>>>()?;
        let outer_places = columns.iter().map(|(_, name)| place(outer, name)).collect::<Result<Vec<_>>>()?;
        for (inner_place, outer_place) in inner_places.iter().zip(&outer_places) {
            self.check_pair(rule, [(&inner, *inner_place), (outer, *outer_place)])?;
        }
        let covers_key = !inner.key.is_empty() && inner.key.iter().all(|part| inner_places.contains(&part.column));
        Ok(Embed {
            is_many: !is_parent.unwrap_or(covers_key),
            schema: Arc::new(self.bind_with(&inner, &rule.nested)?),
            outer: outer_places,
            inner: inner_places,
        })
    }

    /// The join columns as in a rule, and if they are those of a foreign key, whether the embedded table is its parent.
    fn join_of(&mut self, outer: &Schema, rule: &EmbedRule) -> Result<(ColumnPairs, Option<bool>)> {
        let flipped = |key: Reference| key.columns.into_iter().map(|(child, parent)| (parent, child)).collect();
        let upward = self.querier.references(&outer.name)?.into_iter().filter(|key| key.parent == rule.table);
        let mut joins: Vec<(Vec<_>, _)> = upward.map(|key| (flipped(key), Some(true))).collect();
        let downward = self.querier.references(&rule.table)?.into_iter().filter(|key| key.parent == outer.name);
        joins.extend(downward.map(|key| (key.columns, Some(false))));
        joins.sort();
        joins.dedup();
        if !rule.columns.is_empty() {
            let folded = |columns: &[(String, String)]| {
                let mut pairs = Vec::from_iter(columns.iter().map(|(a, b)| (a.to_lowercase(), b.to_lowercase())));
                pairs.sort();
                pairs
            };
            let is_parent = |(columns, is_parent): &(Vec<_>, _)| {
                *is_parent == Some(true) && folded(columns) == folded(&rule.columns)
            };
            return Ok((rule.columns.clone(), joins.iter().any(is_parent).then_some(true)));
        }
        let tables = format!("{} and {}", outer.name, rule.table);
        match joins.len() {
            1 => Ok(joins.remove(0)),
            0 => Err(rule.error(format!("no foreign key joins {tables}")).fix(format!(
                "name the columns, with the embedded table's first: {}",
                rule.spelt_out(&[("COLUMN".into(), "COLUMN".into())])
            ))),
            count => {
                let error = rule.error(format!("it is ambiguous, since {count} foreign keys join {tables}"));
                Err(joins.iter().fold(error, |error, (columns, _)| error.fix(rule.spelt_out(columns))))
            }
        }
    }

    fn check_pair(&self, rule: &EmbedRule, pair: [(&Schema, usize); 2]) -> Result<()> {
        let [inner, outer] = pair.map(|(schema, place)| &schema.columns[place]);
        if !can_join(inner, outer) {
            return Err(rule
                .error(format!("{} is a {}, and {} is a {}", inner.name, inner.kind, outer.name, outer.kind))
                .fix("join columns of one kind, and of one collation"));
        }
        // The state names pending documents by these values.
        if pair.iter().all(|(schema, place)| self.rules.hides(&schema.name, &schema.columns[*place])) {
            return Err(rule
                .error(format!("its join columns {} and {} are both hidden", inner.name, outer.name))
                .fix("leave one of them as it is: rows are known by it in the state"));
        }
        Ok(())
    }
}
