//! Reads an HBase table back, for `check` and `verify`.

use super::keys::{is_hashed, row_key, shard_prefixes, spelt_out_key};
use super::tables::{Found, Wanted};
use super::{HBase, RECORDS_TABLE, table_of};
use crate::api::{Inspector, KeyPage, WriterProgress};
use crate::store::cas::CasAdapter;
use crate::store::cells::{cell_of, is_possible};
use crate::store::metadata::MetadataStore;
use crate::store::names::reserved;
use rowtide_core::guard::{MetaKey, Store};
use rowtide_core::{Cell, Column, Error, Key, Result, Schema, TableName};
use std::collections::HashMap;
use std::sync::Arc;

const PAGE_ROWS: usize = 2000;

/// Packs the row's values for these columns. A missing cell is NULL.
fn cells<'a>(found: Found<'_>, columns: impl Iterator<Item = &'a Column>) -> Key {
    columns
        .map(|column| found.cell(&column.name).map_or(Cell::Null, |(_, value)| cell_of(value, &column.kind)))
        .collect()
}

impl Inspector for CasAdapter<HBase> {
    /// The gateway does not tell what its user may do.
    fn obstacles(&mut self) -> Result<Vec<Error>> {
        self.store.tables().map(|_| Vec::new())
    }

    fn stored_name(&self, Schema { name: table, .. }: &Schema) -> Result<String> {
        Some(table_of(table)).filter(|name| name != RECORDS_TABLE).ok_or_else(|| reserved(table, RECORDS_TABLE))
    }

    fn stored_tables(&mut self) -> Result<HashMap<String, Option<TableName>>> {
        // A process may have died between making a table and recording it.
        let theirs =
            self.store.tables()?.into_iter().filter(|(_, table)| !table.is_ours()).map(|(name, _)| (name, None));
        let ours = self.own_tables()?.into_iter();
        Ok(theirs.chain(ours.map(|table| (table_of(&table), Some(table)))).collect())
    }

    fn adoption_problems(&mut self, schema: &Schema) -> Result<Vec<Error>> {
        Ok(self.store.describe(&table_of(&schema.name))?.problems(&self.store.url.family))
    }

    fn writers(&mut self) -> Result<Vec<WriterProgress>> {
        MetadataStore::writers(self)
    }

    fn schema(&mut self, table: &TableName) -> Result<Option<Arc<Schema>>> {
        Ok(self.meta(&MetaKey::whole(table))?.map(|meta| meta.schema))
    }

    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let metadata = self.metadata(&schema.name)?;
        let physical = &metadata.current.physical;
        let rows: Vec<_> = keys.iter().map(|key| row_key(key, physical.salt)).collect();
        let wanted = Wanted { family: &physical.family, ..Wanted::default() };
        let found = self.store.get(&table_of(&schema.name), rows.iter().map(Vec::as_slice), wanted)?;
        Ok(found
            .items()
            .iter()
            .map(Found)
            .map(|found| found.cells().next().map(|_| cells(found, schema.columns.iter()).0))
            .collect())
    }

    fn keys(&mut self, schema: &Schema, after: Option<&Key>) -> Result<KeyPage> {
        let metadata = self.metadata(&schema.name)?;
        let physical = &metadata.current.physical;
        let names: Vec<_> =
            schema.key_columns().map(|column| column.name.as_str()).chain([physical.version_cell.as_str()]).collect();
        let wanted = Wanted { family: &physical.family, qualifiers: &names, ..Wanted::default() };
        let prefixes = schema.source.as_ref().map_or(vec![Vec::new()], |source| shard_prefixes(source, physical.salt));
        let mut pages = prefixes.iter().map(|prefix| {
            self.store.page(
                &table_of(&schema.name),
                Wanted { prefix, ..wanted },
                after.map(|row| &row.0[..]),
                PAGE_ROWS,
            )
        });
        let Some(rows) = pages.find(|page| !page.as_ref().is_ok_and(|rows| rows.items().is_empty())).transpose()?
        else {
            return Ok(KeyPage::default());
        };
        let mut page = KeyPage::default();
        for found in rows.items().iter().map(Found) {
            page.next = Some(Key(found.key().to_vec()));
            let key = spelt_out_key(found.key(), physical.salt).unwrap_or_else(|| cells(found, schema.key_columns()));
            match is_possible(&key, schema) && row_key(&key, physical.salt) == found.key() {
                true => page.keys.push(key),
                // The row has only the nearest text of such a key.
                false if is_hashed(found.key(), physical.salt) => {}
                false => page.strays.push(found.key().escape_ascii().to_string()),
            }
        }
        Ok(page)
    }
}
