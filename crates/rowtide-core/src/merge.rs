//! Shards, and the merged table that they fill together.
//!
//! A shard's schema is its source table's, with `_source` in front of its columns and its key. The merged table has the
//! union of their columns by name, each of the widest type. Versions compare only within one shard.

use crate::{Cell, Collation, Column, ColumnTraits, ColumnType, Error, Index, KeyPart, Result, Row, RowWriter};
use crate::{Schema, TableName, TableTraits};

/// The column that names each row's shard.
pub const SOURCE_COLUMN: &str = "_source";
/// The most characters in it. As part of a key, it must leave room for the rest.
pub const MAX_SOURCE_LENGTH: usize = 191;

impl TableName {
    /// The name by which one shard of this merged table is set aside, and shown in the status.
    pub fn part(&self, source: &str) -> TableName {
        TableName::new(&self.database, format!("{}[{source}]", self.table))
    }
}

impl Schema {
    /// The name of what is synced as one: the table, or the shard.
    pub fn part_name(&self) -> TableName {
        self.source.as_ref().map_or_else(|| self.name.clone(), |source| self.name.part(source))
    }

    /// Whether it is a shard or a merged table.
    pub fn is_merged(&self) -> bool {
        self.key_columns().next().is_some_and(|column| column.id == Column::SOURCE_ID)
    }

    /// The table as a shard with this name.
    pub fn into_shard(mut self, source: String) -> Schema {
        let kind = match self.is_postgres() {
            true => ColumnType::postgres(&format!("character varying({MAX_SOURCE_LENGTH})")),
            false => {
                let collation = Collation::new("utf8mb4_bin").unwrap_or(Collation::binary());
                ColumnType::VarChar { length: MAX_SOURCE_LENGTH as u32, collation }
            }
        };
        let traits = ColumnTraits { required: true, ..ColumnTraits::default() };
        self.columns.insert(0, Column { id: Column::SOURCE_ID, name: SOURCE_COLUMN.into(), kind, fill: None, traits });
        self.key
            .iter_mut()
            .chain(self.indexes.iter_mut().flat_map(|index| &mut index.parts))
            .for_each(|part| part.column += 1);
        self.key.insert(0, KeyPart { column: 0, prefix: None });
        self.traits.rebuilds = false;
        self.traits.recased = false;
        Schema { source: Some(source), ..self }
    }

    /// The merged table once it has room for this shard. It is the next revision of `merged`, unless that will do.
    pub fn merged_into(&self, merged: Option<&Schema>) -> Result<Schema> {
        let mut next = merged.cloned().unwrap_or_else(|| Schema {
            name: self.name.clone(),
            generation: self.generation,
            traits: TableTraits { qualified: self.traits.qualified, ..TableTraits::default() },
            ..Schema::default()
        });
        merged.iter().try_for_each(|merged| self.check_key_against(merged))?;
        for column in &self.columns {
            let Some(place) = next.position(&column.name) else {
                next.columns.push(next.new_column(column));
                continue;
            };
            let held = &mut next.columns[place];
            held.kind = common_type(&held.kind, &column.kind).ok_or_else(|| self.misfit(column, held))?;
            let is_new = |field: &&Column| !held.traits.fields.iter().any(|known| known.name == field.name);
            let new_fields = Vec::from_iter(column.traits.fields.iter().filter(is_new).cloned());
            held.traits.fields.extend(new_fields);
        }
        next.key = self.key.iter().filter_map(|part| self.part_in(part, &next)).collect();
        next.revision += u32::from(merged.is_none_or(|merged| merged.columns != next.columns));
        Ok(next)
    }

    /// Its id holds the revision that adds it, so that no dropped column has had the same.
    fn new_column(&self, column: &Column) -> Column {
        const MOST_COLUMNS: u32 = 1 << 12;
        let is_own = [Column::SOURCE_ID, Column::ID_BITS].contains(&column.id);
        let first = self.revision % (1 << 19) * MOST_COLUMNS;
        let mut free = (first + 1..).filter(|id| id & Column::ID_BITS < Column::FIRST_EMBED_ID);
        let id = free.find(|id| self.columns.iter().all(|other| other.id != *id)).filter(|_| !is_own);
        let traits = ColumnTraits { fields: column.traits.fields.clone(), ..ColumnTraits::default() };
        Column { id: id.unwrap_or(column.id), fill: None, traits, ..column.clone() }
    }

    /// The names of the shard's columns, beside its key, whose types do not fit those in the merged table.
    pub fn misfits_in(&self, merged: &Schema) -> Vec<String> {
        let is_misfit = |column: &&Column| {
            let held = merged.position(&column.name).filter(|place| !merged.is_key(*place));
            held.is_some_and(|place| common_type(&merged.columns[place].kind, &column.kind).is_none())
        };
        self.columns.iter().filter(is_misfit).map(|column| column.name.clone()).collect()
    }

    /// The merged table without these columns, as its next revision.
    pub fn without_columns(&self, names: &[String]) -> Schema {
        let mut next = Schema { revision: self.revision + 1, ..self.clone() };
        next.columns.retain(|column| !names.iter().any(|name| column.is_named(name)));
        next.key = self.key.iter().filter_map(|part| self.part_in(part, &next)).collect();
        next
    }

    fn part_in(&self, part: &KeyPart, other: &Schema) -> Option<KeyPart> {
        Some(KeyPart { column: other.position(&self.columns[part.column].name)?, ..*part })
    }

    /// Those of a shard's indexes that the merged table can have, with their parts in its columns.
    pub fn indexes_in(&self, indexes: &[Index], merged: &Schema) -> Vec<Index> {
        indexes.iter().filter_map(|index| index.moved(|part| self.part_in(part, merged))).collect()
    }

    /// Fails unless the shard's rows are known in the same way as those of the merged table.
    pub fn check_key_against(&self, merged: &Schema) -> Result<()> {
        let is_same = |(ours, theirs): (&KeyPart, &KeyPart)| {
            let a = &self.columns[ours.column];
            let b = &merged.columns[theirs.column];
            let reads_the_same =
                |kind: ColumnType| [a, b].iter().all(|column| gain(&column.kind, &kind).as_deref() == Some(""));
            a.is_named(&b.name)
                && ours.prefix == theirs.prefix
                && a.kind.collation() == b.kind.collation()
                && common_type(&a.kind, &b.kind).is_some_and(reads_the_same)
        };
        if self.key.len() == merged.key.len() && self.key.iter().zip(&merged.key).all(is_same) {
            return Ok(());
        }
        let shown = |schema: &Schema| {
            Vec::from_iter(schema.key_columns().skip(1).map(|column| format!("{} {}", column.name, column.kind)))
                .join(", ")
        };
        Err(self.refusal(format!("its key is ({}), and that of the other shards is ({})", shown(self), shown(merged))))
    }

    fn misfit(&self, ours: &Column, theirs: &Column) -> Error {
        self.refusal(format!(
            "its {} has the type {}, and in the merged table it has {}",
            ours.name, ours.kind, theirs.kind
        ))
    }

    fn refusal(&self, cause: String) -> Error {
        let source = self.source.as_deref().unwrap_or_default();
        Error::setup(format!("{source} cannot be merged into {}: {cause}", self.name.table))
            .fix("make the shards agree, or leave this one out with --exclude")
            .fix(format!(
                "if all shards have changed so, drop {} in the target to have it copied again",
                self.name.table
            ))
            .of_one_table()
    }
}

/// As [`ColumnType::widening_to`], but labels may be in any order: a row holds their text.
fn gain(from: &ColumnType, to: &ColumnType) -> Option<String> {
    match (from, to) {
        (ColumnType::Enum { labels, .. }, ColumnType::Enum { labels: more, .. }) => {
            labels.iter().all(|label| more.contains(label)).then(String::new)
        }
        // With a schema for each tenant, each has an enum of its own. Targets hold such values as text.
        (ColumnType::Postgres(from), ColumnType::Postgres(to)) if !from.is_built_in() && !to.is_built_in() => {
            (from.name().rsplit('.').next() == to.name().rsplit('.').next()).then(String::new)
        }
        _ => from.widening_to(to),
    }
}

/// The narrowest type that `held` can be widened to, and that has all values of `other`.
fn common_type(held: &ColumnType, other: &ColumnType) -> Option<ColumnType> {
    use ColumnType::*;
    let between = match (held, other) {
        (Int { bytes: a, unsigned: is_a_unsigned, .. }, Int { bytes: b, .. }) => {
            let unsigned_bytes = if *is_a_unsigned { a } else { b };
            Int { bytes: if *unsigned_bytes < 4 { 4 } else { 8 }, unsigned: false, boolean: false }
        }
        (Decimal { precision: p, scale: s }, Decimal { precision: q, scale: t }) => {
            Decimal { precision: ((p - s).max(q - t) + s.max(t)).min(65), scale: *s.max(t) }
        }
        (Enum { labels, collation }, Enum { labels: more, .. }) => {
            let new = more.iter().filter(|label| !labels.contains(label));
            Enum { labels: labels.iter().chain(new).cloned().collect(), collation: collation.clone() }
        }
        (
            Char { length: a, collation } | VarChar { length: a, collation },
            Char { length: b, .. } | VarChar { length: b, .. },
        ) => VarChar { length: *a.max(b), collation: collation.clone() },
        _ => held.clone(),
    };
    let under_other_collation = other.collation().map(|collation| between.with_collation(collation.clone()));
    let mut candidates = [held.clone(), other.clone(), between].into_iter().chain(under_other_collation);
    candidates.find(|kind| held.widening_to(kind).is_some() && gain(other, kind).is_some())
}

/// Lays a shard's rows out as its merged table has them.
pub struct Projection {
    /// For each of the table's columns: its place in the shard, and the text that its values gain.
    columns: Vec<Option<(usize, String)>>,
    keeps_rows: bool,
}

impl Projection {
    /// A column that the shard lacks is NULL.
    pub fn new(shard: &Schema, merged: &Schema) -> Self {
        let origin = |(place, column): (usize, &Column)| {
            let is_in_place = shard.columns.get(place).is_some_and(|ours| ours.name == column.name);
            let place = if is_in_place { place } else { shard.position(&column.name)? };
            Some((place, gain(&shard.columns[place].kind, &column.kind)?))
        };
        let columns = Vec::from_iter(merged.columns.iter().enumerate().map(origin));
        let stays = |(place, origin): (usize, &Option<(usize, String)>)| {
            origin.as_ref().is_some_and(|(from, gain)| *from == place && gain.is_empty())
        };
        Self { keeps_rows: columns.len() == shard.columns.len() && columns.iter().enumerate().all(stays), columns }
    }

    /// Whether rows stay as they are.
    pub fn keeps_rows(&self) -> bool {
        self.keeps_rows
    }

    /// The row as the merged table has it. It may lack its last cell, as one without its made-up key does.
    pub fn apply(&self, row: Row<'_>) -> Vec<u8> {
        let cells = Vec::from_iter(row);
        let mut out = Vec::with_capacity(row.0.len() + 5 * self.columns.len());
        for origin in &self.columns {
            match origin.as_ref().map(|(place, gain)| (cells.get(*place).copied().unwrap_or(Cell::Null), gain)) {
                Some((Cell::Text(text), gain)) => out.push_text(|out| out.extend(text.iter().chain(gain.as_bytes()))),
                Some((cell, _)) => out.push_cell(cell),
                None => out.push_cell(Cell::Null),
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{row, schema};

    fn shard(columns: &[&str]) -> Schema {
        schema(columns).into_shard("a/db.t".into())
    }

    #[test]
    fn the_merged_table_has_every_column_in_its_widest_type() {
        let first =
            shard(&["1 id int", "2 price decimal(8,1)", "3 n int unsigned", "4 e enum('a','b') collate latin1_bin"]);
        let second = shard(&[
            "1 ID bigint",
            "2 note int",
            "3 n int",
            "4 price decimal(5,3)",
            "5 e enum('c','a') collate latin1_bin",
        ]);
        let merged = second.merged_into(Some(&first.merged_into(None).unwrap())).unwrap();
        let kinds =
            Vec::from_iter(merged.columns.iter().skip(1).map(|column| format!("{} {}", column.name, column.kind)));
        assert_eq!(
            kinds,
            ["id bigint", "price decimal(10,3)", "n bigint", "e enum('a','b','c') collate latin1_bin", "note int"]
        );
        assert_eq!(first.merged_into(Some(&merged)).unwrap(), merged);
        assert_eq!(Projection::new(&first, &merged).apply(Row(&row("'s 1 '2.5 3 'b"))), row("'s 1 '2.500 3 'b NULL"));
    }

    #[test]
    fn a_column_that_is_dropped_and_added_gets_another_id() {
        let wide = shard(&["1 id int", "2 note int"]);
        let merged = wide.merged_into(None).unwrap();
        let again = wide.merged_into(Some(&merged.without_columns(&["note".into()]))).unwrap();
        assert_ne!(again.columns[2].id, merged.columns[2].id);
    }

    #[test]
    fn a_refusal_names_both_sides() {
        let merged = shard(&["1 id int", "2 n int"]).merged_into(None).unwrap();
        for (columns, cause) in [
            (["1 id int", "2 n date"], "its n has the type date, and in the merged table it has int"),
            (["1 n int", "2 id int"], "its key is (n int), and that of the other shards is (id int)"),
        ] {
            let error = shard(&columns).merged_into(Some(&merged)).unwrap_err();
            assert!(error.cause.ends_with(cause), "{error}");
        }
    }
}
