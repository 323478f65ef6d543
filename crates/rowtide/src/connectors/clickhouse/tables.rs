//! Creates and changes hidden tables, and the views over them.

use super::client::NAME_TOO_LONG;
use super::layout::{DELETED, EXACT_KEY, HiddenColumn, PhysicalLayout, Placed, VERSION};
use super::layout::{age_of, hidden_prefix, new_hidden_name, placed, sorting_key};
use super::text::{Fields, name, string, text_of};
use super::types::{Abilities, Type};
use super::{ClickHouse, Metadata};
use crate::store::cas::Layout;
use crate::store::names::{OWN_PREFIX, not_ours};
use crate::util::text::{join, short_hash};
use rowtide_core::guard::{ColumnSource, Migration};
use rowtide_core::{Cell, Column, Error, Fault, Result, Schema, TableName, VERSION_COLUMN, Version};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

const VIEW_COMMENT: &str = "Filled by rowtide";
/// By default the server confirms what is not yet on its disk.
pub(super) const DURABLE: &str = "fsync_after_insert = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60";

/// What has a name in the database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    /// It shows a hidden table of that name.
    OurView,
    /// The same, but it was made in another database, and still reads from there.
    MovedView,
    Other,
}

impl ClickHouse {
    /// The database's tables that meet the condition. A comment would not tell whose they are, as copies inherit it.
    pub fn tables(&self, condition: &str) -> Result<HashMap<String, Holder>> {
        let database = string(&self.client.url.database);
        let select = format!(
            "SELECT name, if(engine = 'View', as_select, '') FROM system.tables WHERE database = {database} AND {condition}"
        );
        let alias = self.alias();
        let holder = |row: &Fields| match text_of(row, 1) {
            shown if !shown.contains(&hidden_prefix(&TableName::new("", text_of(row, 0)))) => Holder::Other,
            shown if shown.contains(&alias) => Holder::OurView,
            _ => Holder::MovedView,
        };
        Ok(self.client.query(select)?.iter().map(|row| (text_of(row, 0), holder(row))).collect())
    }

    /// What a view calls its hidden table. It tells the database, however the server spells that.
    fn alias(&self) -> String {
        format!("{OWN_PREFIX}_{}", short_hash(&self.client.url.database))
    }

    pub fn columns_of(&self, table: &str) -> Result<BTreeSet<String>> {
        let columns = self.client.query(format!("DESCRIBE TABLE {}", self.client.table(table)))?;
        Ok(columns.iter().map(|row| text_of(row, 0)).collect())
    }

    fn abilities(&self) -> Result<Abilities> {
        const PROBE: &str = "SELECT toString(toDate32('0001-01-01')) = '0001-01-01' AND toString(toDate32('9999-12-31')) = '9999-12-31' \
            AND toString(toDateTime64('0001-01-01 00:00:00', 0, 'UTC')) = '0001-01-01 00:00:00' \
            AND toString(toDateTime64('9999-12-31 23:59:59', 0, 'UTC')) = '9999-12-31 23:59:59', \
            (SELECT count() FROM system.settings WHERE name = 'enable_time_time64_type' AND value = '1')";
        if let Some(known) = self.abilities.get() {
            return Ok(*known);
        }
        let row = self.client.query(PROBE)?.pop().unwrap_or_default();
        let found = Abilities { all_years: text_of(&row, 0) == "1", times: text_of(&row, 1) == "1" };
        Ok(*self.abilities.get_or_init(|| found))
    }

    /// The first layout of a table. Its view is made at once, since a table without one counts as lost.
    pub fn create(&self, schema: &Schema) -> Result<PhysicalLayout> {
        let view = &schema.name.table;
        if self.tables(&format!("name = {}", string(view)))?.get(view) == Some(&Holder::Other) {
            return Err(not_ours(&schema.name, view));
        }
        let layout = self.create_hidden(schema)?;
        match self.define_view("VIEW IF NOT EXISTS", &layout, &BTreeSet::new()) {
            Ok(()) => Ok(layout.physical),
            // The view may have been made all the same.
            Err(error) if error.fault == Fault::Retry => Err(error),
            Err(error) => {
                self.drop_hidden(&layout.physical.table)?;
                let is_too_long = error.code == Some(NAME_TOO_LONG);
                Err(if is_too_long { error.fix("give it a shorter name with --rename-table") } else { error })
            }
        }
    }

    fn drop_hidden(&self, table: &str) -> Result<()> {
        self.client
            .run(format!("DROP TABLE IF EXISTS {} SETTINGS max_table_size_to_drop = 0", self.client.table(table)))
    }

    fn create_hidden(&self, schema: &Schema) -> Result<Layout<PhysicalLayout>> {
        let physical = PhysicalLayout {
            table: new_hidden_name(schema),
            columns: schema.columns.iter().map(|column| HiddenColumn::new(column, schema)).collect(),
            abilities: self.abilities()?,
        };
        let layout = Layout { schema: Arc::new(schema.clone()), physical };
        let definition =
            |placed: &Placed<'_>| format!("{} {}", placed.hidden.name, placed.kind.declared(placed.is_key));
        self.client.run(format!(
            "CREATE TABLE {} ({}, {EXACT_KEY} String, {VERSION} UInt64, {DELETED} UInt8) \
             ENGINE = ReplacingMergeTree({VERSION}, {DELETED}) ORDER BY ({}) SETTINGS {DURABLE}",
            self.client.table(&layout.physical.table),
            join(placed(&layout).iter().map(definition), ", "),
            sorting_key(&layout),
        ))?;
        Ok(layout)
    }

    /// Adds the new columns to the hidden table, if that is all it takes. Otherwise it makes a new one.
    pub fn next_layout(&self, held: &Layout<PhysicalLayout>, schema: &Schema) -> Result<PhysicalLayout> {
        let migration = Migration::between(&held.schema, schema);
        let kind = |column: &Column| Type::of(&column.kind, held.physical.abilities);
        let stays = |(column, source): &(&Column, ColumnSource<'_>)| match source {
            ColumnSource::Added => true,
            ColumnSource::Kept { from, gain } => kind(from) == kind(column) && gain.is_empty(),
            ColumnSource::Replaced { .. } => false,
        };
        if migration.blanks() || !migration.columns.iter().all(stays) {
            return Ok(self.create_hidden(schema)?.physical);
        }
        let mut additions = Vec::new();
        let mut columns = Vec::new();
        for (column, source) in &migration.columns {
            let kept = source.earlier().and_then(|from| hidden_column(held, from));
            columns.push(kept.cloned().unwrap_or_else(|| {
                let (value, text) = fill_of(column, kind(column));
                let hidden = HiddenColumn { fills_text: text.is_some(), ..HiddenColumn::new(column, schema) };
                additions.push(format!("{} {} DEFAULT {value}", hidden.name, kind(column).declared(false)));
                additions.extend(text.map(|text| format!("{} Nullable(String) DEFAULT {text}", hidden.companion())));
                hidden
            }));
        }
        self.alter(&held.physical.table, "ADD COLUMN IF NOT EXISTS", additions)?;
        Ok(PhysicalLayout { columns, ..held.physical.clone() })
    }

    fn alter(&self, table: &str, action: &str, columns: Vec<String>) -> Result<()> {
        let actions = join(columns.iter().map(|column| format!("{action} {column}")), ", ");
        let statement = format!("ALTER TABLE {} {actions}", self.client.table(table));
        if columns.is_empty() { Ok(()) } else { self.client.patient().run(statement) }
    }

    pub fn add_companions<'a>(&self, table: &str, columns: impl Iterator<Item = &'a HiddenColumn>) -> Result<()> {
        let definitions = columns.map(|hidden| format!("{} Nullable(String)", hidden.companion()));
        self.alter(table, "ADD COLUMN IF NOT EXISTS", definitions.collect())
    }

    fn define_view(&self, what: &str, layout: &Layout<PhysicalLayout>, present: &BTreeSet<String>) -> Result<()> {
        let alias = self.alias();
        let shown = |Placed { column, hidden, kind, .. }: &Placed<'_>| {
            let value = format!("{alias}.{}", hidden.name);
            match present.contains(&hidden.companion()) {
                true => {
                    format!(
                        "coalesce({alias}.{}, {}) AS {}",
                        hidden.companion(),
                        kind.as_text(&value),
                        name(&column.name)
                    )
                }
                false => format!("{value} AS {}", name(&column.name)),
            }
        };
        self.client.run(format!(
            "CREATE {what} {} AS SELECT {}, {alias}.{VERSION} AS {VERSION_COLUMN} FROM {} AS {alias} FINAL COMMENT {}",
            self.client.table(&layout.schema.name.table),
            join(placed(layout).iter().map(shown), ", "),
            self.client.table(&layout.physical.table),
            string(VIEW_COMMENT),
        ))
    }

    /// Points the view at this layout. Another writer may add a companion meanwhile, so it looks again afterwards.
    pub fn publish(&self, layout: &Layout<PhysicalLayout>) -> Result<()> {
        let view = &layout.schema.name.table;
        match self.tables(&format!("name = {}", string(view)))?.get(view) {
            Some(Holder::OurView | Holder::MovedView) => {}
            _ => return Err(Error::lost(format!("the target has lost {}", layout.schema.name))),
        }
        let mut present = self.columns_of(&layout.physical.table)?;
        loop {
            self.define_view("OR REPLACE VIEW", layout, &present)?;
            let now = self.columns_of(&layout.physical.table)?;
            if now == std::mem::replace(&mut present, now.clone()) {
                return Ok(());
            }
        }
    }

    /// The hidden tables that the current one replaces.
    pub fn replaced_tables(&self, metadata: &Metadata) -> Result<Vec<String>> {
        let all = self.tables(&format!("startsWith(name, {})", string(hidden_prefix(metadata.name()))))?;
        let is_replaced = |table: &String| {
            *table != metadata.current.physical.table
                && age_of(table, metadata.name()).is_some_and(|age| age <= metadata.current.schema.age())
        };
        Ok(all.into_keys().filter(is_replaced).collect())
    }

    /// Moves the rows into the current hidden table, shows that, and drops what is no longer needed.
    pub fn settle_layout(&self, metadata: &Metadata) -> Result<()> {
        let current = &metadata.current;
        let replaced = self.replaced_tables(metadata)?;
        let last_of = |table: &String| metadata.earlier.iter().rfind(|old| old.physical.table == *table);
        if metadata.is_being_built() && replaced.iter().any(|table| last_of(table).is_some()) {
            return Ok(());
        }
        for old in replaced.iter().filter_map(last_of) {
            self.carry_over(old, current, metadata.floor).map_err(|error| match error.fault {
                Fault::Lost => Error::retry(format!("another process has moved the rows of {}", metadata.name())),
                _ => error,
            })?;
        }
        self.publish(current)?;
        replaced.iter().try_for_each(|table| self.drop_hidden(table))?;
        let earlier = metadata.earlier.iter().filter(|old| old.physical.table == current.physical.table);
        let is_gone = |old: &&HiddenColumn| current.physical.columns.iter().all(|kept| kept.name != old.name);
        let gone = earlier.flat_map(|old| &old.physical.columns).filter(is_gone);
        let mut gone = BTreeSet::from_iter(gone.flat_map(|old| [old.name.clone(), old.companion()]));
        if !gone.is_empty() {
            gone = &gone & &self.columns_of(&current.physical.table)?;
        }
        self.alter(&current.physical.table, "DROP COLUMN IF EXISTS", Vec::from_iter(gone))
    }

    /// Copies rows and tombstones, each under its own version.
    fn carry_over(&self, old: &Layout<PhysicalLayout>, new: &Layout<PhysicalLayout>, floor: Version) -> Result<()> {
        let migration = Migration::between(&old.schema, &new.schema);
        if migration.empties || (old.schema.generation < new.schema.generation && new.schema.generation <= floor) {
            return Ok(());
        }
        let present = self.columns_of(&old.physical.table)?;
        let mut values = Vec::from([EXACT_KEY, VERSION, DELETED].map(|own| (own.to_owned(), format!("t.{own}"))));
        let mut with_text = Vec::new();
        for (Placed { column, hidden, kind, .. }, (_, source)) in placed(new).iter().zip(&migration.columns) {
            let (value, text) = match source {
                ColumnSource::Kept { from, gain } if let Some(from) = hidden_column(old, from) => {
                    let text = format!("concat(t.{}, {})", from.companion(), string(gain));
                    (format!("t.{}", from.name), Some(text).filter(|_| present.contains(&from.companion())))
                }
                ColumnSource::Added => fill_of(column, *kind),
                _ => ("NULL".into(), None),
            };
            values.push((hidden.name.clone(), value));
            with_text.extend(text.is_some().then_some(*hidden));
            let text = text.or(hidden.fills_text.then(|| "NULL".into()));
            values.extend(text.map(|text| (hidden.companion(), text)));
        }
        self.add_companions(&new.physical.table, with_text.into_iter())?;
        self.client.patient().run(format!(
            "INSERT INTO {} ({}) SELECT {} FROM {} AS t WHERE t.{VERSION} >= {floor} SETTINGS insert_null_as_default = 0",
            self.client.table(&new.physical.table),
            join(values.iter().map(|(column, _)| column), ", "),
            join(values.iter().map(|(_, value)| value), ", "),
            self.client.table(&old.physical.table),
        ))
    }

    /// Removes the rows and tombstones that meet the condition.
    pub fn remove(&self, table: &str, condition: &str) -> Result<()> {
        let table = self.client.table(table);
        let client = self.client.patient();
        // A delete goes over every part, and most sweeps find nothing.
        match client.query(format!("SELECT 1 FROM {table} WHERE {condition} LIMIT 1"))?.is_empty() {
            true => Ok(()),
            false => client.run(format!("DELETE FROM {table} WHERE {condition} SETTINGS lightweight_deletes_sync = 2")),
        }
    }
}

fn hidden_column<'a>(layout: &'a Layout<PhysicalLayout>, column: &Column) -> Option<&'a HiddenColumn> {
    layout.physical.columns.get(layout.schema.columns.iter().position(|other| other.id == column.id)?)
}

/// The expressions for what older rows have in an added column, and in its companion if its type lacks that.
fn fill_of(column: &Column, kind: Type) -> (String, Option<String>) {
    let mut line = Vec::new();
    match column.fill_cell() {
        Cell::Null | Cell::Absent => ("NULL".into(), None),
        cell if kind == Type::String || kind == Type::Label => (string(cell.as_plain().identity()), None),
        cell if kind.write(&mut line, cell) => (kind.literal(&line), None),
        cell => ("NULL".into(), Some(string(cell.identity()))),
    }
}
