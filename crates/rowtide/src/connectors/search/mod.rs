//! Elasticsearch and OpenSearch as targets. A table is an alias that hides the tombstones in its index.

mod bulk;
mod client;
mod documents;
mod forms;
mod indices;
mod inspect;
#[cfg(test)]
mod pins;
mod url;

use crate::api::{Connector, Inspector, Sink, TargetContext, TargetOptions};
use crate::store::cas::{self, CasAdapter, CasStore, Kind, PageSize, Record, TableMetadata};
use crate::store::{RejectedRows, StoreTarget};
use crate::util::http::escaped;
use bulk::{Bulk, Document};
use client::{Client, Hit, unless_missing};
use documents::{age_label, id_of};
use indices::parse_index_name;
use rowtide_core::guard::{Entry, Migration};
use rowtide_core::{Error, Fault, Result, Row, Schema, TableName, Version};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use ureq::http::Method;
use url::SearchUrl;

pub(super) const CONNECTOR: Connector = Connector::target("elasticsearch://", url::parse);

/// Where one table's rows lie. It is stored in the table's metadata, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
struct PhysicalLayout {
    index: String,
    /// The columns whose JSON is part of the document, because the user has mapped them as objects.
    embedded: BTreeSet<String>,
    /// The columns that the user has mapped for another form of their values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    forms: BTreeMap<String, forms::Form>,
}

/// One writer's view of the cluster.
struct Search {
    client: Client,
    /// Begins the name of every index and alias.
    prefix: String,
    rejects: RejectedRows,
}

impl StoreTarget for SearchUrl {
    const CAN_ADOPT: bool = false;

    fn connect(&self, context: &TargetContext<'_>) -> Result<Sink> {
        let client = Client::new(self)?;
        let rejects = RejectedRows::open(context.options)?;
        let store = || Search { client: client.another(), prefix: self.prefix.clone(), rejects: rejects.clone() };
        let mut first = store();
        let definition = json!({
            "settings": {"number_of_shards": 1, "auto_expand_replicas": "0-1"},
            "mappings": {"dynamic": false, "properties": {"kind": {"type": "keyword"}}},
        });
        first.create_index(&first.records_index(), &definition)?;
        Ok(cas::sink(store, context))
    }

    fn inspect(&self, _: &TargetOptions) -> Result<Box<dyn Inspector>> {
        let client = Client::new(self)?.another();
        Ok(Box::new(CasAdapter::new(Search { client, prefix: self.prefix.clone(), rejects: RejectedRows::default() })))
    }
}

impl Search {
    /// The index of rowtide's own records. Clusters hold this name, so it stays.
    fn records_index(&self) -> String {
        format!("{}rowtide-books", self.prefix)
    }

    fn record_path(&self, kind: Kind, id: &str) -> String {
        format!("{}/_doc/{}", escaped(&self.records_index()), escaped(&format!("{}:{id}", kind.name())))
    }

    /// The table's name, as far as an index may have it.
    fn alias_of(&self, table: &TableName) -> String {
        let is_forbidden = |character: char| character.is_control() || r#"\/*?"<>| ,#:"#.contains(character);
        let name = format!("{}{}", self.prefix, table.table).to_lowercase().replace(is_forbidden, "_");
        if name.starts_with(['_', '-', '+', '.']) { format!("t{name}") } else { name }
    }

    /// Writes what the query finds in `index` into the current layout.
    fn carry_over(&mut self, metadata: &TableMetadata<PhysicalLayout>, index: &str, query: Value) -> Result<()> {
        let current = &metadata.current;
        let rejects = &self.rejects;
        let ways: Vec<_> = metadata
            .layouts()
            .map(|old| (age_label(&old.schema), old, Migration::between(&old.schema, &current.schema)))
            .collect();
        let carry = |hit: Hit| {
            let label = hit.label();
            let version = Version(hit.version);
            if label.deleted {
                return Some(Document { id: hit.id, version, source: label.source, row: None });
            }
            let (_, old, migration) = ways.iter().find(|(age, ..)| *age == label.schema)?;
            let held = hit.row(old.schema.columns.iter(), &old.physical);
            let mut row = Vec::new();
            let cells: Vec<_> = old.schema.columns.iter().map(|column| column.id).zip(Row(&held)).collect();
            migration.carry(
                |column| {
                    cells.iter().find(|(id, _)| *id == column.id).map_or(rowtide_core::Cell::Null, |(_, cell)| *cell)
                },
                &mut row,
            );
            Some(Document { id: hit.id, version, source: label.source, row: Some(Cow::Owned(row)) })
        };
        let search = json!({"query": {"bool": {"filter": [query, above(metadata.floor)]}}, "_source": false});
        let mut size = PageSize::default();
        self.client.scan(index, search, |client, hits| {
            let mut ids: Vec<_> = hits.into_iter().map(|hit| hit.id).collect();
            while !ids.is_empty() {
                let some = ids.split_off(ids.len().saturating_sub(size.0));
                let documents: Vec<_> = client.look_up(index, &some)?.into_iter().flatten().filter_map(carry).collect();
                size.adapt(
                    some.len(),
                    documents.iter().filter_map(|document| document.row.as_deref()).map(<[u8]>::len).sum(),
                );
                Bulk { client, layout: current, rejects }.index(&documents)?;
            }
            Ok(())
        })
    }
}

fn record_text(hit: &Hit) -> Option<String> {
    serde_json::from_str(hit.fields.get("text")?.get()).ok()
}

/// A query for the documents at or above the floor. That goes as a string, lest it be read as a double.
fn above(floor: Version) -> Value {
    json!({"range": {"_rowtide.version": {"gte": floor.to_string()}}})
}

/// A query for the documents of one shard.
fn of_shard(source: &str) -> Value {
    json!({"term": {"_rowtide.source": source}})
}

impl CasStore for Search {
    type PhysicalLayout = PhysicalLayout;

    fn load(&mut self, kind: Kind, id: &str) -> Result<Option<Record>> {
        Ok(self.client.get::<Value>(&self.record_path(kind, id))?.map(|found| Record {
            text: found["_source"]["text"].as_str().unwrap_or_default().to_owned(),
            stamp: format!("if_seq_no={}&if_primary_term={}", found["_seq_no"], found["_primary_term"]),
        }))
    }

    fn load_all(&mut self, kind: Kind, ids: &[String]) -> Result<Vec<String>> {
        let ids = Vec::from_iter(ids.iter().map(|id| format!("{}:{id}", kind.name())));
        Ok(self.client.look_up(&self.records_index(), &ids)?.iter().flatten().filter_map(record_text).collect())
    }

    fn swap(&mut self, kind: Kind, id: &str, old: Option<&Record>, text: Option<&str>) -> Result<bool> {
        let path = format!("{}?{}", self.record_path(kind, id), old.map_or("op_type=create", |old| &old.stamp));
        let swapped = match text {
            Some(text) => self.client.ask::<Value>(Method::PUT, &path, &json!({"kind": kind.name(), "text": text})),
            None => self.client.ask(Method::DELETE, &path, &Value::Null),
        };
        match swapped {
            Err(error) if error.code == Some(409) => Ok(false),
            swapped => swapped.map(|_| true),
        }
    }

    fn list(&mut self, kind: Kind) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        let listed =
            self.client.scan(&self.records_index(), json!({"query": {"term": {"kind": kind.name()}}}), |_, hits| {
                texts.extend(hits.iter().filter_map(record_text));
                Ok(())
            });
        match listed {
            Err(error) if error.fault != Fault::Lost => Err(error),
            _ => Ok(texts),
        }
    }

    fn stored_name(&self, table: &TableName) -> String {
        self.alias_of(table)
    }

    fn which_exist(&mut self, tables: &[TableMetadata<PhysicalLayout>]) -> Result<Vec<bool>> {
        let indices = self.aliases(&format!("{}*-rowtide*", escaped(&self.prefix)))?;
        let exists = |index: &String| {
            indices.get(index).is_some_and(|aliases| aliases.contains_key(&indices::write_alias(index)))
        };
        Ok(tables.iter().map(|metadata| exists(&metadata.current.physical.index)).collect())
    }

    fn prepare(&mut self, held: Option<&TableMetadata<PhysicalLayout>>, schema: &Schema) -> Result<PhysicalLayout> {
        self.place_rows(held.map(|held| &held.current), schema)
    }

    fn put(&mut self, metadata: &TableMetadata<PhysicalLayout>, entries: &[Entry<'_>]) -> Result<u64> {
        let is_merged = metadata.current.schema.is_merged();
        let documents: Vec<_> = entries
            .iter()
            .map(|entry| Document {
                id: id_of(&entry.key),
                version: entry.version,
                source: is_merged.then(|| String::from_utf8_lossy(entry.key.cells().cell(0).identity()).into_owned()),
                row: entry.row.as_deref().map(Cow::Borrowed),
            })
            .collect();
        Bulk { client: &mut self.client, layout: &metadata.current, rejects: &self.rejects }.index(&documents)
    }

    fn rewrite(&mut self, metadata: &TableMetadata<PhysicalLayout>) -> Result<()> {
        let alias = self.alias_of(metadata.name());
        let index = &metadata.current.physical.index;
        let mut older = self.aliases(&format!("{}-rowtide*", escaped(&alias)))?;
        let own = older.remove(index).ok_or_else(|| Error::lost(format!("the target has lost its index {index}")))?;
        let is_older = |(of, age): (&str, (Version, u32))| of == alias && age <= metadata.current.schema.age();
        older.retain(|other, _| parse_index_name(other.trim_end_matches("-write")).is_some_and(is_older));
        let is_being_built = metadata.is_being_built() && !older.is_empty();
        for old in older.keys().filter(|_| !is_being_built) {
            let carried = unless_missing(self.carry_over(metadata, old, json!({"match_all": {}})))?;
            carried.ok_or_else(|| Error::retry(format!("another process has moved the rows of {alias}")))?;
        }
        let outdated: Vec<_> = metadata.outdated().map(|old| age_label(&old.schema)).collect();
        if !outdated.is_empty() {
            self.carry_over(metadata, index, json!({"terms": {"_rowtide.schema": outdated}}))?;
        }
        if is_being_built || (older.is_empty() && own.contains_key(&alias)) {
            return Ok(());
        }
        self.client.refresh(&escaped(index))?;
        self.publish(&alias, index, &older)
    }

    fn remove_below_floor(&mut self, metadata: &TableMetadata<PhysicalLayout>) -> Result<()> {
        let index = &metadata.current.physical.index;
        let search = json!({"query": {"bool": {"must_not": above(metadata.floor)}}, "_source": false});
        self.client.scan(index, search, |client, hits| bulk::remove(client, index, &hits, metadata.floor))?;
        if metadata.current.schema.traits.rebuilds { self.rewrite(metadata) } else { Ok(()) }
    }

    fn remove_shard_below(
        &mut self,
        metadata: &TableMetadata<PhysicalLayout>,
        source: &str,
        floor: Version,
    ) -> Result<()> {
        let index = &metadata.current.physical.index;
        // Rows that are still to be carried over would come back.
        if metadata.earlier.iter().any(|old| old.physical.index != *index) {
            self.rewrite(metadata)?;
        }
        let search =
            json!({"query": {"bool": {"filter": of_shard(source), "must_not": above(floor)}}, "_source": false});
        self.client.scan(index, search, |client, hits| bulk::remove(client, index, &hits, floor))
    }

    fn make_visible(&mut self, tables: &[TableMetadata<PhysicalLayout>]) -> Result<()> {
        // A request's first line is limited to 4 kB.
        tables.chunks(5).try_for_each(|some| {
            let indices: Vec<_> = some.iter().map(|metadata| escaped(&metadata.current.physical.index)).collect();
            unless_missing(self.client.refresh(&indices.join(","))).map(drop)
        })
    }
}
