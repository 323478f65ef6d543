//! Redis and Valkey as targets, alone or as a cluster. A row's key holds only the row, and its version lies in a hash.

mod client;
mod inspect;
mod keys;
mod records;
mod resp;
mod rows;
mod scan;
mod scripts;
mod slots;
mod url;
mod values;

use crate::api::{Connector, Inspector, Sink, TargetContext, TargetOptions};
use crate::store::cas::{self, CasAdapter, CasStore, Kind, Record, TableMetadata};
use crate::store::names::{OWN_PREFIX, check_name};
use crate::store::{RejectedRows, StoreTarget};
use client::Client;
use keys::{Names, table_of};
use rowtide_core::guard::Entry;
use rowtide_core::{Error, Result, Schema, TableName, Version};
use serde::{Deserialize, Serialize};
use url::RedisUrl;

pub(super) const CONNECTOR: Connector = Connector::target("redis://", url::parse);

/// How one table's rows lie. It is stored in the table's metadata, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
struct PhysicalLayout {
    /// Whether its versions are spread over the slots of a cluster.
    per_slot: bool,
}

type Metadata = TableMetadata<PhysicalLayout>;

/// One writer's connections.
struct Redis {
    client: Client,
    rejects: RejectedRows,
}

impl StoreTarget for RedisUrl {
    const CAN_ADOPT: bool = false;

    fn connect(&self, context: &TargetContext<'_>) -> Result<Sink> {
        let client = Client::writer(self);
        let rejects = RejectedRows::open(context.options)?;
        Ok(cas::sink(|| Redis { client: client.another(), rejects: rejects.clone() }, context))
    }

    fn inspect(&self, _: &TargetOptions) -> Result<Box<dyn Inspector>> {
        Ok(Box::new(CasAdapter::new(Redis { client: Client::reader(self), rejects: RejectedRows::default() })))
    }
}

impl Redis {
    fn names(&mut self, metadata: &Metadata, source: Option<&str>) -> Result<Names> {
        let PhysicalLayout { per_slot } = metadata.current.physical;
        if self.client.is_cluster()? && !per_slot {
            return Err(Error::setup("these keys were written to a single server, and are now in a cluster")
                .fix("delete them, or use another ?prefix=, to have the tables copied again"));
        }
        Ok(Names::new(&self.client.url.prefix, metadata.name(), source, per_slot))
    }
}

impl CasStore for Redis {
    type PhysicalLayout = PhysicalLayout;

    fn load(&mut self, kind: Kind, id: &str) -> Result<Option<Record>> {
        self.stored_record(kind, id)?.map_or(Ok(None), |stored| self.record(id, stored))
    }

    fn load_all(&mut self, kind: Kind, ids: &[String]) -> Result<Vec<String>> {
        let key = self.records_key(kind);
        let mut pipeline = self.client.pipeline()?;
        ids.iter().for_each(|id| pipeline.about(&key).push(&[b"HGET", &key, id.as_bytes()]));
        Ok(self.client.run(pipeline)?.iter().filter_map(|reply| reply.text()).collect())
    }

    fn swap(&mut self, kind: Kind, id: &str, old: Option<&Record>, text: Option<&str>) -> Result<bool> {
        match (kind, text) {
            (Kind::Writer, Some(text)) => self.swap_writer(id, old, text),
            _ => self.swap_stored(kind, id, old.map_or("", |old| &old.stamp), text.unwrap_or_default()),
        }
    }

    fn list(&mut self, kind: Kind) -> Result<Vec<String>> {
        let all = self.client.ask(&[b"HGETALL", &self.records_key(kind)])?;
        let mut texts = Vec::new();
        for (id, stored) in all.items().chunks_exact(2).filter_map(|pair| pair[0].text().zip(pair[1].text())) {
            texts.extend(self.record(&id, stored)?.map(|record| record.text));
        }
        Ok(texts)
    }

    fn stored_name(&self, table: &TableName) -> String {
        table_of(table)
    }

    /// A table is nothing but its record and its rows.
    fn which_exist(&mut self, tables: &[Metadata]) -> Result<Vec<bool>> {
        Ok(vec![true; tables.len()])
    }

    fn prepare(&mut self, held: Option<&Metadata>, schema: &Schema) -> Result<PhysicalLayout> {
        check_name(&schema.name, &[OWN_PREFIX])?;
        match held {
            Some(held) => Ok(held.current.physical.clone()),
            None => Ok(PhysicalLayout { per_slot: self.client.is_cluster()? }),
        }
    }

    fn put(&mut self, metadata: &Metadata, entries: &[Entry<'_>]) -> Result<u64> {
        let schema = &metadata.current.schema;
        let is_merged = schema.is_merged();
        let mut stale = 0;
        for some in entries.chunk_by(|a, b| !is_merged || a.key.cells().cell(0) == b.key.cells().cell(0)) {
            let source = is_merged.then(|| String::from_utf8_lossy(some[0].key.cells().cell(0).identity()));
            let names = self.names(metadata, source.as_deref())?;
            stale += self.put_rows(&names, schema, some)?;
        }
        Ok(stale)
    }

    fn rewrite(&mut self, metadata: &Metadata) -> Result<()> {
        if metadata.outdated().next().is_none() {
            return Ok(());
        }
        let sources = match metadata.current.schema.is_merged() {
            true => cas::shards_of(self, metadata.name())?.into_keys().map(Some).collect(),
            false => vec![None],
        };
        for source in sources {
            let names = self.names(metadata, source.as_deref())?;
            self.rewrite_rows(&names, metadata)?;
        }
        Ok(())
    }

    fn remove_below_floor(&mut self, metadata: &Metadata) -> Result<()> {
        let names = self.names(metadata, None)?;
        self.remove_rows(&names, metadata.floor)
    }

    fn remove_shard_below(&mut self, metadata: &Metadata, source: &str, floor: Version) -> Result<()> {
        let names = self.names(metadata, Some(source))?;
        self.remove_rows(&names, floor)
    }

    /// A write is in view as soon as it is confirmed.
    fn make_visible(&mut self, _: &[Metadata]) -> Result<()> {
        Ok(())
    }
}
