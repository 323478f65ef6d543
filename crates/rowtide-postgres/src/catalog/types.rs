//! Resolves the types that users and extensions have made.

use crate::server::parsed;
use crate::sql;
use rowtide_core::Result;
use rowtide_net::Record;
use std::collections::{BTreeSet, HashMap};

/// Every type that is not built in, and that a column of these tables is or contains.
pub(super) fn query(tables: &[u32]) -> String {
    const PARTS: &str = "ARRAY[t.typbasetype, t.typelem] || ARRAY(SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid) \
        || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)";
    format!(
        "WITH RECURSIVE used(oid) AS (SELECT atttypid FROM pg_attribute WHERE attrelid = ANY({}) AND atttypid >= 12000 \
         UNION SELECT part FROM used JOIN pg_type t USING (oid), unnest({PARTS}) part WHERE part >= 12000) \
         SELECT t.oid, t.typbasetype, format_type(t.typbasetype, t.typtypmod), \
         (SELECT e.oid FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid), to_json(({PARTS})::bigint[]), \
         to_json(ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)), \
         to_json(ARRAY(SELECT e.oid || '.' || e.xmin FROM pg_enum e WHERE enumtypid = t.oid UNION ALL \
         SELECT t.oid || ':' || string_agg(attnum || '.' || atttypid, ',' ORDER BY attnum) FROM pg_attribute \
         WHERE attrelid = t.typrelid AND attnum > 0 HAVING count(*) > 0)) \
         FROM used JOIN pg_type t USING (oid)",
        sql::oids(tables.iter().copied())
    )
}

struct Type {
    /// For a domain: the id and the name of what it is based on.
    base: Option<(u32, String)>,
    /// For an array.
    element: Option<u32>,
    parts: Vec<u32>,
    labels: Vec<String>,
    marks: Vec<String>,
}

/// The result of [`query`].
pub(super) struct Types(HashMap<u32, Type>);

impl Types {
    pub fn new(rows: &[Record]) -> Result<Self> {
        let one = |row: &Record| {
            let base = row.number(1).filter(|oid| *oid != 0).map(|oid| (oid, row.text(2)));
            let parts = super::json(row, 4)?;
            let labels = super::json(row, 5)?;
            let marks = super::json(row, 6)?;
            Ok((parsed(row, 0)?, Type { base, element: row.number(3), parts, labels, marks }))
        };
        rows.iter().map(one).collect::<Result<_>>().map(Self)
    }

    /// The name without domains, and the labels if it is an enum or an array of one.
    pub fn resolve(&self, oid: u32, name: &str) -> (String, Vec<String>) {
        match self.0.get(&oid) {
            Some(Type { base: Some((oid, name)), .. }) => self.resolve(*oid, name),
            Some(Type { element: Some(oid), .. }) => {
                match self.resolve(*oid, name.strip_suffix("[]").unwrap_or(name)) {
                    // An array of arrays is not written as one of two dimensions.
                    (element, _) if element.ends_with("[]") => (name.into(), Vec::new()),
                    (element, labels) => (element + "[]", labels),
                }
            }
            found => (name.into(), found.map(|found| found.labels.clone()).unwrap_or_default()),
        }
    }

    /// As [`Attribute::marks`](super::Attribute::marks).
    pub fn marks(&self, oid: u32) -> BTreeSet<String> {
        let mut seen = BTreeSet::new();
        let mut waiting = vec![oid];
        let mut marks = BTreeSet::new();
        while let Some(oid) = waiting.pop() {
            if let Some(found) = self.0.get(&oid).filter(|_| seen.insert(oid)) {
                marks.extend(found.marks.iter().cloned());
                waiting.extend(&found.parts);
            }
        }
        marks
    }
}
