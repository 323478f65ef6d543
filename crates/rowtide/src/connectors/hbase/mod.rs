//! HBase as a target, through its Thrift2 gateway.

mod inspect;
mod keys;
mod rows;
mod tables;
mod thrift;
mod url;

use crate::api::{Connector, Inspector, Sink, TargetContext, TargetOptions};
use crate::store::cas::{self, CasAdapter, CasStore, Kind, Record, TableMetadata};
use crate::store::names::{OWN_PREFIX, check_version_column, not_ours, reserved};
use crate::store::{RejectedRows, StoreTarget};
use rowtide_core::guard::Entry;
use rowtide_core::{Error, Fault, Result, Schema, TableName, Version};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use tables::{Found, Wanted};
use thrift::{Gateway, Value, bytes};
use url::HBaseUrl;

pub(super) const CONNECTOR: Connector = Connector::target("hbase://", url::parse);

/// Our own table. Each record is a row with one cell, whose qualifier is its kind.
const RECORDS_TABLE: &str = OWN_PREFIX;
const RECORDS_FAMILY: &str = "r";

/// How one table's rows lie in HBase. It is stored in the table's metadata, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
struct PhysicalLayout {
    family: String,
    /// The number of buckets, or zero.
    salt: u16,
    /// The qualifier of the cell that holds each row's version.
    version_cell: String,
    /// Whether the user made the table.
    is_adopted: bool,
    /// For each qualifier, how far its timestamps lie above the row's version. `rows.rs` explains why.
    lifts: BTreeMap<String, u64>,
}

/// One writer's connection, with the options that new tables get.
struct HBase {
    gateway: Gateway,
    url: HBaseUrl,
    adopts: bool,
    version_cell: String,
    rejects: RejectedRows,
}

impl StoreTarget for HBaseUrl {
    const CAN_ADOPT: bool = true;

    fn connect(&self, context: &TargetContext<'_>) -> Result<Sink> {
        let rejects = RejectedRows::open(context.options)?;
        let store = || HBase::new(self, context.options, rejects.clone());
        let mut first = store();
        first.create_namespace()?;
        first.create(RECORDS_TABLE, RECORDS_FAMILY, &[])?;
        Ok(cas::sink(store, context))
    }

    fn inspect(&self, options: &TargetOptions) -> Result<Box<dyn Inspector>> {
        Ok(Box::new(CasAdapter::new(HBase::new(self, options, RejectedRows::default()))))
    }
}

/// The table's name, as far as HBase allows it.
fn table_of(table: &TableName) -> String {
    // HBase takes letters and digits, but no other numbers, such as ² and ①.
    let is_other_number = |character: char| matches!(character, '\u{80}'..='\u{ff}' | '\u{2000}'..='\u{33ff}');
    let is_digit = |character: char| character.is_numeric() && !is_other_number(character);
    let is_allowed = |character: char| character.is_alphabetic() || is_digit(character) || "_-.".contains(character);
    let name = table.table.replace(|character| !is_allowed(character), "_");
    if name.starts_with(['-', '.']) || name == "zookeeper" { format!("t{name}") } else { name }
}

impl HBase {
    fn new(url: &HBaseUrl, options: &TargetOptions, rejects: RejectedRows) -> Self {
        Self {
            gateway: Gateway::new(url.hosts.clone()),
            url: url.clone(),
            adopts: options.adopt,
            version_cell: options.version_column.clone(),
            rejects,
        }
    }

    /// Fails if the URL names another family or salt than the table was filled with.
    fn check_physical_layout(&self, metadata: &TableMetadata<PhysicalLayout>) -> Result<()> {
        let PhysicalLayout { family, salt, .. } = &metadata.current.physical;
        if (family, *salt) == (&self.url.family, self.url.salt) {
            return Ok(());
        }
        let salt = if *salt > 0 { format!("&salt={salt}") } else { String::new() };
        Err(Error::setup(format!("HBase's table {} was filled with other options", table_of(metadata.name())))
            .fix(format!("use ?family={family}{salt}"))
            .fix("drop the table, to have it copied again"))
    }

    /// Creates or adopts the table of a schema that has no metadata yet.
    fn first_physical_layout(&mut self, schema: &Schema) -> Result<PhysicalLayout> {
        let table = table_of(&schema.name);
        let HBaseUrl { family, salt, .. } = self.url.clone();
        if table == RECORDS_TABLE {
            return Err(reserved(&schema.name, RECORDS_TABLE));
        }
        self.create(&table, &family, &(1..salt.into()).map(keys::bucket).collect::<Vec<_>>())?;
        let descriptor = self.describe(&table)?;
        let is_adopted = !descriptor.is_ours();
        if is_adopted && !self.adopts {
            return Err(not_ours(&schema.name, &table));
        }
        Error::of_all(descriptor.problems(&family)).map_or(Ok(()), Err)?;
        Ok(PhysicalLayout { family, salt, version_cell: self.version_cell.clone(), is_adopted, lifts: BTreeMap::new() })
    }
}

impl CasStore for HBase {
    type PhysicalLayout = PhysicalLayout;

    fn load(&mut self, kind: Kind, id: &str) -> Result<Option<Record>> {
        let wanted = Wanted { family: RECORDS_FAMILY, qualifiers: &[kind.name()], ..Wanted::default() };
        let found = match self.get(RECORDS_TABLE, [id.as_bytes()].into_iter(), wanted) {
            Err(error) if error.fault == Fault::Lost => return Ok(None),
            found => found?,
        };
        Ok(found
            .items()
            .iter()
            .find_map(|row| record_text(Found(row)))
            .map(|text| Record { text, stamp: String::new() }))
    }

    fn load_all(&mut self, kind: Kind, ids: &[String]) -> Result<Vec<String>> {
        let wanted = Wanted { family: RECORDS_FAMILY, qualifiers: &[kind.name()], ..Wanted::default() };
        let found = self.get(RECORDS_TABLE, ids.iter().map(String::as_bytes), wanted)?;
        Ok(found.items().iter().filter_map(|row| record_text(Found(row))).collect())
    }

    /// An empty cell stands for no record, since a delete marker could hide the next one.
    fn swap(&mut self, kind: Kind, id: &str, old: Option<&Record>, text: Option<&str>) -> Result<bool> {
        let cell = Value::Struct(vec![
            (1, bytes(RECORDS_FAMILY)),
            (2, bytes(kind.name())),
            (3, bytes(text.unwrap_or_default())),
        ]);
        let put = Value::Struct(vec![(1, bytes(id)), (2, Value::List(vec![cell]))]);
        let expected = old.map_or(Value::Nothing, |old| bytes(&old.text));
        let arguments = [Value::Nothing, bytes(id), bytes(RECORDS_FAMILY), bytes(kind.name()), expected, put];
        Ok(self.on_table(RECORDS_TABLE, "checkAndPut", arguments)?.is_true())
    }

    fn list(&mut self, kind: Kind) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        if self.exists(RECORDS_TABLE)? {
            self.scan(
                RECORDS_TABLE,
                Wanted { family: RECORDS_FAMILY, qualifiers: &[kind.name()], ..Wanted::default() },
                |_, rows| {
                    texts.extend(rows.iter().copied().filter_map(record_text));
                    Ok(())
                },
            )?;
        }
        Ok(texts)
    }

    fn stored_name(&self, table: &TableName) -> String {
        table_of(table)
    }

    fn which_exist(&mut self, tables: &[TableMetadata<PhysicalLayout>]) -> Result<Vec<bool>> {
        let found = self.tables()?;
        let exists = |metadata: &TableMetadata<PhysicalLayout>| {
            let physical = &metadata.current.physical;
            let table = found.get(&table_of(metadata.name())).filter(|table| table.is_ours() || physical.is_adopted);
            table.map_or(Ok(false), |table| Error::of_all(table.problems(&physical.family)).map_or(Ok(true), Err))
        };
        tables.iter().map(exists).collect()
    }

    fn prepare(&mut self, held: Option<&TableMetadata<PhysicalLayout>>, schema: &Schema) -> Result<PhysicalLayout> {
        let mut physical =
            held.map_or_else(|| self.first_physical_layout(schema), |held| Ok(held.current.physical.clone()))?;
        if let Some(held) = held {
            physical.lift_for(&held.current.schema, schema);
            // A marker spares a newer row's cell only if that is at most one lift behind.
            if physical
                .lifts
                .iter()
                .any(|(name, lift)| held.current.physical.lifts.get(name).is_some_and(|held| held < lift))
            {
                self.rewrite(held)?;
            }
        }
        check_version_column(schema, &physical.version_cell)?;
        check_version_column(schema, OWN_PREFIX).map(|()| physical)
    }

    fn put(&mut self, metadata: &TableMetadata<PhysicalLayout>, entries: &[Entry<'_>]) -> Result<u64> {
        self.check_physical_layout(metadata)?;
        self.put_rows(&metadata.current, entries).map(|()| 0)
    }

    fn rewrite(&mut self, metadata: &TableMetadata<PhysicalLayout>) -> Result<()> {
        let is_of_generation =
            |old: &&cas::Layout<PhysicalLayout>| old.schema.generation == metadata.current.schema.generation;
        let is_lifted = metadata
            .earlier
            .iter()
            .filter(is_of_generation)
            .any(|old| old.physical.lifts != metadata.current.physical.lifts);
        if is_lifted || metadata.outdated().next().is_some() { self.rewrite_rows(metadata) } else { Ok(()) }
    }

    fn remove_below_floor(&mut self, metadata: &TableMetadata<PhysicalLayout>) -> Result<()> {
        self.remove_rows(metadata, metadata.floor, None)
    }

    fn remove_shard_below(
        &mut self,
        metadata: &TableMetadata<PhysicalLayout>,
        source: &str,
        floor: Version,
    ) -> Result<()> {
        let prefixes = keys::shard_prefixes(source, metadata.current.physical.salt);
        prefixes.iter().try_for_each(|prefix| self.remove_rows(metadata, floor, Some((prefix, source))))
    }

    /// A write is in view as soon as it is confirmed.
    fn make_visible(&mut self, _: &[TableMetadata<PhysicalLayout>]) -> Result<()> {
        Ok(())
    }
}

/// The record in a row of our own table. `None` if it was removed.
fn record_text(row: Found<'_>) -> Option<String> {
    row.cells().find(|(.., value)| !value.is_empty()).map(|(.., value)| String::from_utf8_lossy(value).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn tables_keep_their_stored_names() {
        let names = ["Orders", "a b$é", "-a", "zookeeper"].map(|table| table_of(&TableName::new("shop", table)));
        assert_eq!(names, ["Orders", "a_b_é", "t-a", "tzookeeper"]);
    }

    #[test]
    fn the_layout_in_a_record_keeps_its_fields() {
        let stored =
            json!({"family": "d", "salt": 4, "version_cell": "_version", "is_adopted": true, "lifts": {"a": 2}});
        assert_eq!(json!(serde_json::from_value::<PhysicalLayout>(stored.clone()).unwrap()), stored);
    }
}
