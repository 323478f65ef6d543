//! Reads an index back, for `check` and `verify`.

use super::Search;
use super::documents::{HASHED, field_name, id_of, spelt_out_key};
use super::indices::parse_index_name;
use crate::api::{Inspector, JsonForm, KeyPage, WriterProgress};
use crate::store::cas::CasAdapter;
use crate::store::cells::is_possible;
use crate::store::metadata::MetadataStore;
use crate::store::names::{OWN_PREFIX, reserved};
use crate::util::http::escaped;
use rowtide_core::guard::{MetaKey, Store};
use rowtide_core::{Error, Fault, Key, Result, Schema, TableName};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use ureq::http::Method;

impl Inspector for CasAdapter<Search> {
    fn obstacles(&mut self) -> Result<Vec<Error>> {
        // Only Elasticsearch with its security on can tell.
        let wanted =
            json!({"index": [{"names": [self.store.records_index()], "privileges": ["read", "write", "manage"]}]});
        match self.store.client.ask::<Value>(Method::POST, "_security/user/_has_privileges", &wanted) {
            Ok(answer) if answer["has_all_requested"] == false => Ok(vec![
                Error::setup(format!("the account may not write and manage the index {}", self.store.records_index()))
                    .fix("give it the privilege `all` on that, and on TABLE* for each table"),
            ]),
            Err(error) if error.code.is_none() || error.code == Some(401) && error.fault == Fault::Setup => Err(error),
            _ => Ok(Vec::new()),
        }
    }

    fn stored_name(&self, Schema { name: table, .. }: &Schema) -> Result<String> {
        let alias = self.store.alias_of(table);
        if alias == self.store.records_index() { Err(reserved(table, "rowtide-books")) } else { Ok(alias) }
    }

    fn stored_tables(&mut self) -> Result<HashMap<String, Option<TableName>>> {
        let mut indices = self.store.aliases(&format!("{}*", escaped(&self.store.prefix)))?;
        indices.retain(|index, _| parse_index_name(index).is_none());
        let theirs =
            indices.into_iter().flat_map(|(index, aliases)| aliases.into_iter().map(|(name, _)| name).chain([index]));
        let ours = self.own_tables()?.into_iter();
        Ok(theirs
            .map(|name| (name, None))
            .chain(ours.map(|table| (self.store.alias_of(&table), Some(table))))
            .collect())
    }

    fn adoption_problems(&mut self, schema: &Schema) -> Result<Vec<Error>> {
        Ok(vec![
            Error::setup(format!(
                "the index {} cannot be adopted: it has no versions of ours",
                self.store.alias_of(&schema.name)
            ))
            .fix("fill a new one under another name with --rename-table, and move your alias to that"),
        ])
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        MetadataStore::writers(self)
    }

    fn schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>> {
        Ok(self.meta(&MetaKey::whole(table))?.map(|meta| meta.schema))
    }

    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let metadata = self.metadata(&schema.name)?;
        let ids = keys.iter().map(id_of).collect::<Vec<_>>();
        let physical = &metadata.current.physical;
        let hits = self.store.client.look_up(&physical.index, &ids)?.into_iter();
        Ok(hits
            .map(|hit| hit.filter(|hit| !hit.label().deleted).map(|hit| hit.row(schema.columns.iter(), physical)))
            .collect())
    }

    fn json_form(&self) -> JsonForm {
        JsonForm::Embedded
    }

    /// The newest version comes first, so a document that is written meanwhile moves to a page that is past.
    fn keys(&mut self, schema: &Schema, after: Option<&Key>) -> Result<KeyPage> {
        let metadata = self.metadata(&schema.name)?;
        let alias = self.store.alias_of(&schema.name);
        let fields: Vec<_> = schema
            .key_columns()
            .map(|column| field_name(&column.name))
            .chain([format!("{OWN_PREFIX}.exact")])
            .collect();
        let mut search = json!({"_source": fields, "sort": [{"_rowtide.version": "desc"}]});
        schema.source.iter().for_each(|source| search["query"] = super::of_shard(source));
        match after {
            Some(after) => search["search_after"] = serde_json::from_slice(&after.0).unwrap_or_default(),
            None => self.store.client.refresh(&escaped(&alias))?,
        }
        let hits = self.store.client.page(&alias, search)?;
        let next = hits.last().and_then(|hit| hit.sort.as_ref()).map(|place| Key(place.get().into()));
        let mut page = KeyPage { next, ..KeyPage::default() };
        for hit in hits {
            let key = spelt_out_key(&hit.id)
                .unwrap_or_else(|| Key(hit.row(schema.key_columns(), &metadata.current.physical)));
            match is_possible(&key, schema) && id_of(&key) == hit.id {
                true => page.keys.push(key),
                // The document has only the nearest text of such a key.
                false if hit.id.starts_with(HASHED) => {}
                false => page.strays.push(hit.id),
            }
        }
        Ok(page)
    }
}
