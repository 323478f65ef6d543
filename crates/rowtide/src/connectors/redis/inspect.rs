//! Reads rows back, for `check`, `verify` and the audit.

use super::Redis;
use super::keys::{Names, own_key, table_of};
use super::scan::Scan;
use super::scripts::Script;
use super::values::read_row;
use crate::api::{Inspector, KeyPage, WriterProgress};
use crate::store::cas::{CasAdapter, Kind, PageSize};
use crate::store::cells::is_possible;
use crate::store::metadata::MetadataStore;
use crate::store::names::{OWN_PREFIX, check_name};
use rowtide_core::guard::{MetaKey, Store};
use rowtide_core::{Cell, Error, Fault, Key, Result, Schema, TableName};
use std::collections::HashMap;
use std::sync::Arc;

/// Whether the account may write the row ARGV[1], and the hash of stamps ARGV[2].
const MAY_WRITE: &[u8] = b"local may = redis.acl_check_cmd
return may('SET', ARGV[1], '') and may('SETNX', ARGV[1], '') and may('DEL', ARGV[1]) and may('HSET', ARGV[2], '', '')";

impl Inspector for CasAdapter<Redis> {
    /// A swap that cannot succeed shows whether the account may run the scripts.
    fn obstacles(&mut self) -> Result<Vec<Error>> {
        let mut pipeline = self.store.client.pipeline()?;
        let key = own_key(&self.store.client.url.prefix, None, Kind::Table.name());
        let command = pipeline.call(Script::Swap, key.as_bytes(), std::iter::empty(), 3);
        [b"", &b"no record has this text"[..], b""].iter().for_each(|word| command.word(word));
        match self.store.client.run(pipeline) {
            Err(error) if error.fault == Fault::Setup => Ok(vec![error]),
            outcome => outcome.map(|_| Vec::new()),
        }
    }

    fn refusals(&mut self, tables: &[Schema]) -> Result<Vec<Error>> {
        let client = &mut self.store.client;
        for table in tables {
            let names = Names::new(&client.url.prefix, &table.name, None, false);
            let row = names.row(&Key::from_iter([Cell::Text(b"*")]));
            let hash = names.hash(0);
            if client.ask(&[b"EVAL", MAY_WRITE, b"0", &row, hash.as_bytes()])?.number() != Some(1) {
                let cause = format!("the account may not write {} and {hash}", row.escape_ascii());
                return Ok(vec![Error::setup(cause).fix("ACL SETUSER NAME ~* +@write")]);
            }
        }
        Ok(Vec::new())
    }

    fn stored_name(&self, Schema { name: table, .. }: &Schema) -> Result<String> {
        check_name(table, &[OWN_PREFIX]).map(|()| table_of(table))
    }

    /// The user's keys belong to no table. One that is in the way shows when its row is written.
    fn stored_tables(&mut self) -> Result<HashMap<String, Option<TableName>>> {
        Ok(self.own_tables()?.into_iter().map(|table| (table_of(&table), Some(table))).collect())
    }

    fn adoption_problems(&mut self, _: &Schema) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        MetadataStore::writers(self)
    }

    fn schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>> {
        Ok(self.meta(&MetaKey::whole(table))?.map(|meta| meta.schema))
    }

    fn rows(&mut self, schema: &Schema, mut keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let names = self.metadata(&schema.name).and_then(|metadata| self.store.names(&metadata, None))?;
        let mut rows = Vec::with_capacity(keys.len());
        let mut size = PageSize::default();
        while let Some(page) = keys.split_off(..size.0.min(keys.len())).filter(|page| !page.is_empty()) {
            let mut pipeline = self.store.client.pipeline()?;
            // Unlike GET, this does not fail on a key of another type.
            page.iter().map(|key| names.row(key)).for_each(|name| pipeline.about(&name).push(&[b"MGET", &name]));
            let replies = self.store.client.run(pipeline)?;
            let values = replies.iter().map(|reply| reply.item(0).bytes());
            size.adapt(page.len(), values.clone().flatten().map(<[u8]>::len).sum());
            rows.extend(values.map(|json| json.map(|json| read_row(json, schema))));
        }
        Ok(rows)
    }

    fn keys(&mut self, schema: &Schema, after: Option<&Key>) -> Result<KeyPage> {
        let metadata = self.metadata(&schema.name)?;
        let names = self.store.names(&metadata, schema.source.as_deref())?;
        let mut scan: Scan = after.and_then(|after| serde_json::from_slice(&after.0).ok()).unwrap_or_default();
        let mut page = KeyPage::default();
        while page.keys.len() + page.strays.len() < 1000 && !scan.is_over(&names) {
            for found in scan.page(&mut self.store.client, &names)?.iter().filter(|found| found.stamp.revision > 0) {
                match names.key(&found.name, schema).filter(|key| is_possible(key, schema)) {
                    Some(key) => page.keys.push(key),
                    None => page.strays.push(found.name.escape_ascii().to_string()),
                }
            }
        }
        page.next = (!scan.is_over(&names)).then(|| Key(serde_json::json!(scan).to_string().into_bytes()));
        Ok(page)
    }
}
