//! The keys that the user has named.

use super::Pattern;
use rowtide_core::{Error, Result, TableName};

/// Each `--key`: its tables, and its columns.
#[derive(Clone, Debug, Default)]
pub struct NamedKeys(Vec<(Pattern, Vec<String>)>);

impl NamedKeys {
    /// Reads rules such as `events=day,device`. Those without wildcards win.
    pub fn parse(rules: &[String]) -> Result<Self> {
        let rule = |text: &String| {
            let (table, columns) = text.split_once('=').unwrap_or((text, ""));
            let columns: Vec<_> = columns.split(',').map(|name| name.trim().to_owned()).collect();
            let is_repeated =
                |(place, name): (usize, &String)| columns[..place].iter().any(|other| other.eq_ignore_ascii_case(name));
            if table.trim().is_empty()
                || columns.contains(&String::new())
                || columns.iter().enumerate().any(is_repeated)
            {
                return Err(Error::setup(format!(
                    "--key {text} does not name a table, and each of its key's columns once"
                ))
                .fix("write it like 'events=day,device', with one --key for each table"));
            }
            Ok((Pattern::new(table.trim()), columns))
        };
        let mut rules = rules.iter().filter(|text| !text.trim().is_empty()).map(rule).collect::<Result<Vec<_>>>()?;
        let is_repeated = |(place, (pattern, _)): &(usize, &(Pattern, _))| {
            rules[..*place].iter().any(|(other, _)| other.text == pattern.text)
        };
        if let Some((_, (pattern, _))) = rules.iter().enumerate().find(is_repeated) {
            return Err(Error::setup(format!("--key is given twice for {}", pattern.text))
                .fix("name all its columns in one, as in 'events=day,device'"));
        }
        rules.sort_by_key(|(pattern, _)| !pattern.is_literal());
        Ok(Self(rules))
    }

    /// The columns that were named for this table. There are none unless a rule is about it.
    pub fn of(&self, table: &TableName) -> &[String] {
        self.0.iter().find(|(pattern, _)| pattern.matches(table, None)).map_or(&[], |(_, columns)| columns)
    }

    /// The patterns that stand for none of these tables.
    pub fn idle<'a>(&'a self, tables: &'a [TableName]) -> impl Iterator<Item = &'a Pattern> {
        self.0
            .iter()
            .map(|(pattern, _)| pattern)
            .filter(|pattern| !tables.iter().any(|table| pattern.matches(table, None)))
    }
}
