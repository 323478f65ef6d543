//! The `--embed` rules, as the user has written them.

use super::Pattern;
use rowtide_core::view::EmbedRule;
use rowtide_core::{Error, Result, TableName};

/// Each level costs a query, and a level of recursion wherever a document is read.
const MAX_DEPTH: usize = 8;
const MAX_RULES: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    /// The flag with its value.
    text: String,
    /// What stands before its own name: a root's pattern, or the path of the rule that it lies within.
    outer: String,
    name: String,
    /// The tables whose documents it is part of.
    root: Pattern,
    /// `None` for that of the root.
    database: Option<String>,
    table: String,
    columns: Vec<(String, String)>,
}

impl Rule {
    fn parse(given: &str) -> Result<Self> {
        let text = format!("--embed {}", given.trim());
        let malformed = || {
            Error::setup(format!("{text} does not name a table, a new column and the table to embed"))
                .fix("write it like 'orders.customer=customers', or 'orders.lines.product=products(id=product_id)'")
        };
        let (path, rest) = given.split_once('=').ok_or_else(malformed)?;
        let (outer, name) = path.trim().rsplit_once('.').ok_or_else(malformed)?;
        let (table, pairs) = match rest.split_once('(') {
            Some((table, pairs)) => (table, Some(pairs.trim().strip_suffix(')').ok_or_else(malformed)?)),
            None => (rest, None),
        };
        let pair = |text: &str| text.split_once('=').map(|(inner, outer)| (inner.trim().into(), outer.trim().into()));
        let columns: Option<Vec<(String, String)>> =
            pairs.iter().flat_map(|pairs| pairs.split(',')).map(pair).collect();
        let columns = columns.ok_or_else(malformed)?;
        let (database, table) =
            table.trim().split_once('.').map_or((None, table.trim()), |(db, table)| (Some(db), table));
        if [outer, name, table].contains(&"") || table.contains(['*', '?', '=', ',']) || name.contains(['*', '?']) {
            return Err(malformed());
        }
        let database = database.map(str::to_owned);
        Ok(Self {
            text,
            outer: outer.into(),
            name: name.into(),
            root: Pattern::new(outer),
            database,
            table: table.into(),
            columns,
        })
    }

    fn path(&self) -> String {
        format!("{}.{}", self.outer, self.name)
    }

    fn is_nested(&self) -> bool {
        self.outer != self.root.text
    }

    fn table_for(&self, root_database: &str) -> TableName {
        TableName::new(self.database.as_deref().unwrap_or(root_database), &self.table)
    }
}

/// All `--embed` rules of a sync.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EmbedRules(Vec<Rule>);

impl EmbedRules {
    /// Fails if one is malformed, is given twice, or closes a cycle.
    pub fn parse(texts: &[String]) -> Result<Self> {
        let mut rules = texts
            .iter()
            .filter(|text| !text.trim().is_empty())
            .map(|text| Rule::parse(text))
            .collect::<Result<Vec<_>>>()?;
        if rules.len() > MAX_RULES {
            return Err(Error::setup(format!("there are more than {MAX_RULES} --embed rules"))
                .fix("name the roots by a pattern"));
        }
        // Outer ones come first.
        rules.sort_by_key(|rule| rule.outer.matches('.').count());
        let mut edges = Vec::new();
        for place in 0..rules.len() {
            let (earlier, [rule, ..]) = rules.split_at_mut(place) else { break };
            if earlier.iter().any(|other| other.path() == rule.path()) {
                return Err(Error::setup(format!("--embed is given twice for {}", rule.path())).fix("leave one out"));
            }
            if rule.outer.matches('.').count() > MAX_DEPTH {
                return Err(
                    Error::setup(format!("{}: it is nested more than {MAX_DEPTH} deep", rule.text)).fix("embed less")
                );
            }
            let outer = earlier.iter().find(|other| other.path() == rule.outer);
            outer.iter().for_each(|outer| rule.root = outer.root.clone());
            let outer_table = outer.map_or(rule.outer.rsplit('.').next().unwrap_or_default(), |outer| &outer.table);
            edges.push((outer_table.to_owned(), rule.table.clone()));
            check_cycle(rule, &edges)?;
        }
        Ok(Self(rules))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What is embedded in the rows of this table.
    pub fn of(&self, table: &TableName) -> Vec<EmbedRule> {
        let outermost = self.0.iter().filter(|rule| !rule.is_nested() && rule.root.matches(table, None));
        outermost.map(|rule| self.applied(rule, &table.database)).collect()
    }

    fn applied(&self, rule: &Rule, database: &str) -> EmbedRule {
        let path = rule.path();
        let nested = self.0.iter().filter(|other| other.is_nested() && other.outer == path);
        EmbedRule {
            text: rule.text.clone(),
            name: rule.name.clone(),
            table: rule.table_for(database),
            columns: rule.columns.clone(),
            nested: nested.map(|other| self.applied(other, database)).collect(),
        }
    }

    /// Whether a root may embed this table. `has_roots` says whether a database has selected tables.
    pub fn embeds(&self, table: &TableName, has_roots: impl Fn(&str) -> bool) -> bool {
        self.0.iter().filter(|rule| rule.table == table.table).any(|rule| match &rule.database {
            Some(database) => *database == table.database,
            None => rule.root.may_match_in(&table.database) && has_roots(&table.database),
        })
    }

    /// Whether a rule names a table of this database.
    pub fn names_database(&self, name: &str) -> bool {
        self.0.iter().any(|rule| rule.database.as_deref() == Some(name))
    }

    /// Each outermost rule, with the pattern of its roots.
    pub fn roots(&self) -> impl Iterator<Item = (&String, &Pattern)> {
        self.0.iter().filter(|rule| !rule.is_nested()).map(|rule| (&rule.text, &rule.root))
    }
}

/// `edges` has each outer table with one that it embeds, and ends with this rule's. A table may embed other rows of its
/// own, such as an employee's boss.
fn check_cycle(rule: &Rule, edges: &[(String, String)]) -> Result<()> {
    let Some((outer, inner)) = edges.last() else { return Ok(()) };
    let mut reached = vec![inner];
    let mut next = 0;
    while let Some(table) = reached.get(next).copied().filter(|_| outer != inner) {
        let new =
            Vec::from_iter(edges.iter().filter(|(from, to)| from == table && !reached.contains(&to)).map(|(_, to)| to));
        reached.extend(new);
        next += 1;
    }
    let is_same_row = !rule.columns.is_empty() && rule.columns.iter().all(|(a, b)| a.eq_ignore_ascii_case(b));
    let is_cycle = if outer == inner { is_same_row } else { reached.contains(&outer) };
    if is_cycle {
        return Err(Error::setup(format!("{}: that is a cycle, since {inner} embeds {outer} in turn", rule.text))
            .fix("embed in one direction only, or build the other documents with a sync of their own"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(texts: &[&str]) -> Result<EmbedRules> {
        EmbedRules::parse(&Vec::from_iter(texts.iter().map(|text| (*text).to_owned())))
    }

    #[test]
    fn a_path_nests_in_any_order_and_a_root_may_have_a_database() {
        let rules =
            parse(&["s_*.orders.lines.product = cat.products( id = product_id )", "s_*.orders.lines=items"]).unwrap();
        let [lines] = &rules.of(&TableName::new("s_1", "orders"))[..] else { panic!() };
        assert_eq!(lines.table, TableName::new("s_1", "items"));
        assert_eq!(lines.nested[0].table, TableName::new("cat", "products"));
        assert_eq!(lines.nested[0].columns, [("id".into(), "product_id".into())]);
        assert!(rules.of(&TableName::new("other", "orders")).is_empty());
    }

    #[test]
    fn bad_rules_are_refused() {
        for (texts, cause) in [
            (&["orders=customers"][..], "does not name"),
            (&["orders.c=customers(id)"], "does not name"),
            (&["orders.c=a", "orders.c=b"], "given twice"),
            (&["orders.lines=items", "orders.lines.order=orders"], "cycle"),
            (&["a.b=b", "b.c=c", "c.a=a"], "cycle"),
            (&["a.same=a(id=id)"], "cycle"),
        ] {
            assert!(parse(texts).unwrap_err().cause.contains(cause), "{texts:?}");
        }
        parse(&["staff.boss=staff(id=boss_id)"]).unwrap();
    }
}
