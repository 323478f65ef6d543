//! ClickHouse as a target, over HTTP. A table is a view that shows the newest version of each row in a hidden table.

mod client;
mod inspect;
mod layout;
mod records;
mod rows;
mod tables;
mod text;
mod types;
mod url;

use crate::api::{Connector, Gathering, Inspector, Sink, TargetContext, TargetOptions};
use crate::store::StoreTarget;
use crate::store::cas::{self, CasAdapter, CasStore, Kind, Record, TableMetadata};
use crate::store::names::{OWN_PREFIX, check_name, check_version_column};
use crate::util::text::join;
use client::Client;
use layout::{PhysicalLayout, VERSION};
use rowtide_core::guard::Entry;
use rowtide_core::{Result, Schema, TableName, VERSION_COLUMN, Version};
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use text::string;
use url::ClickHouseUrl;

pub(super) const CONNECTOR: Connector = Connector::target("clickhouse://", url::parse);

type Metadata = TableMetadata<PhysicalLayout>;

/// One writer's view of the database.
#[derive(Clone)]
struct ClickHouse {
    client: Client,
    /// The writers of one session share it.
    abilities: Arc<OnceLock<types::Abilities>>,
    /// The companions that views are known to show, each with its hidden table.
    companions: HashSet<(String, String)>,
}

impl StoreTarget for ClickHouseUrl {
    const CAN_ADOPT: bool = false;
    /// Each insert makes a part, which the server must merge.
    const GATHERING: Gathering = Gathering { bytes: 8 << 20, interval: Duration::from_millis(100) };

    fn connect(&self, context: &TargetContext<'_>) -> Result<Sink> {
        let store = ClickHouse::new(self)?;
        store.create_records()?;
        Ok(cas::sink(|| store.clone(), context))
    }

    fn inspect(&self, _: &TargetOptions) -> Result<Box<dyn Inspector>> {
        Ok(Box::new(CasAdapter::new(ClickHouse::new(self)?)))
    }
}

impl ClickHouse {
    fn new(url: &ClickHouseUrl) -> Result<Self> {
        Ok(Self { client: Client::new(url)?, abilities: Arc::default(), companions: HashSet::new() })
    }

    /// Defines the view anew, unless it is still to show an older hidden table. If the metadata has moved on
    /// meanwhile, it does so again.
    fn republish(&mut self, metadata: &Metadata) -> Result<()> {
        let mut adapter = CasAdapter::new(self.clone());
        adapter.settle(metadata.name(), |store, now| match store.replaced_tables(now)?.is_empty() {
            true => store.publish(&now.current),
            false => store.settle_layout(now),
        })
    }
}

impl CasStore for ClickHouse {
    type PhysicalLayout = PhysicalLayout;

    fn load(&mut self, kind: Kind, id: &str) -> Result<Option<Record>> {
        self.record(kind, id)
    }

    fn load_all(&mut self, kind: Kind, ids: &[String]) -> Result<Vec<String>> {
        self.record_texts(kind, &format!("id IN [{}]", join(ids.iter().map(string), ", ")))
    }

    fn swap(&mut self, kind: Kind, id: &str, old: Option<&Record>, text: Option<&str>) -> Result<bool> {
        self.swap_record(kind, id, old, text.unwrap_or_default())
    }

    fn list(&mut self, kind: Kind) -> Result<Vec<String>> {
        self.record_texts(kind, "1")
    }

    fn stored_name(&self, table: &TableName) -> String {
        table.table.clone()
    }

    fn which_exist(&mut self, tables: &[Metadata]) -> Result<Vec<bool>> {
        let found = self.tables("1")?;
        let exists = |metadata: &Metadata| {
            found.get(&metadata.name().table) == Some(&tables::Holder::OurView)
                && found.contains_key(&metadata.current.physical.table)
        };
        Ok(tables.iter().map(exists).collect())
    }

    fn prepare(&mut self, held: Option<&Metadata>, schema: &Schema) -> Result<PhysicalLayout> {
        check_name(&schema.name, &[OWN_PREFIX])?;
        check_version_column(schema, VERSION_COLUMN)?;
        held.map_or_else(|| self.create(schema), |held| self.next_layout(&held.current, schema))
    }

    /// The server drops the losers when it merges, and does not count them.
    fn put(&mut self, metadata: &Metadata, entries: &[Entry<'_>]) -> Result<u64> {
        self.insert(metadata, entries).map(|()| 0)
    }

    fn rewrite(&mut self, metadata: &Metadata) -> Result<()> {
        self.settle_layout(metadata)
    }

    fn remove_below_floor(&mut self, metadata: &Metadata) -> Result<()> {
        self.remove(&metadata.current.physical.table, &format!("{VERSION} < {}", metadata.floor))?;
        let has_moved = metadata.earlier.iter().any(|old| old.physical.table != metadata.current.physical.table);
        if has_moved && !self.replaced_tables(metadata)?.is_empty() { self.settle_layout(metadata) } else { Ok(()) }
    }

    fn remove_shard_below(&mut self, metadata: &Metadata, source: &str, floor: Version) -> Result<()> {
        let PhysicalLayout { table, columns, .. } = &metadata.current.physical;
        // Rows that are still to be carried over would come back.
        let has_moved = metadata.earlier.iter().any(|old| old.physical.table != *table);
        if has_moved && !self.replaced_tables(metadata)?.is_empty() {
            self.settle_layout(metadata)?;
        }
        let shard = &columns[metadata.current.schema.key[0].column].name;
        self.remove(table, &format!("{shard} = {} AND {VERSION} < {floor}", string(source)))
    }

    /// A write is in view as soon as it is confirmed.
    fn make_visible(&mut self, _: &[Metadata]) -> Result<()> {
        Ok(())
    }
}
