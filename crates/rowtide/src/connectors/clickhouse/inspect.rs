//! Reads hidden tables back, for `check`, `verify` and the audit.

use super::ClickHouse;
use super::client::RIGHTS;
use super::layout::{EXACT_KEY, Placed, placed, sorting_key};
use super::rows::write_key_part;
use super::tables::Holder;
use super::text::{Fields, name, string, text_of, write_escaped};
use crate::api::{Inspector, KeyPage, WriterProgress};
use crate::store::cas::CasAdapter;
use crate::store::cells::key_page;
use crate::store::metadata::MetadataStore;
use crate::store::names::{OWN_PREFIX, check_name};
use crate::util::text::join;
use rowtide_core::guard::{MetaKey, Store};
use rowtide_core::{Cell, Error, Key, Result, RowWriter, Schema, TableName};
use std::collections::HashMap;
use std::sync::Arc;

const PAGE_ROWS: usize = 8192;

/// The key of a row that begins with the columns of the sorting key.
fn key_of(row: &Fields, parts: &[&Placed<'_>]) -> Key {
    let mut key = row.get(parts.len()).cloned().flatten().unwrap_or_default();
    if key.is_empty() {
        for (text, part) in row.iter().flatten().zip(parts) {
            part.kind.read(&mut key, text, &part.column.kind);
        }
    }
    Key(key)
}

impl Inspector for CasAdapter<ClickHouse> {
    fn obstacles(&mut self) -> Result<Vec<Error>> {
        let client = &self.store.client;
        let database = &client.url.database;
        let exists =
            !client.query(format!("SELECT 1 FROM system.databases WHERE name = {}", string(database)))?.is_empty();
        let rights = format!("{RIGHTS}{} ON {}.*", if exists { "" } else { ", CREATE DATABASE" }, name(database));
        let is_granted = client.query(format!("CHECK GRANT {rights}"))?.iter().all(|row| text_of(row, 0) == "1");
        let lack = || {
            Error::setup(format!("the account may not create and fill tables in {database}"))
                .fix(format!("GRANT {rights} TO {};", name(&client.url.user)))
        };
        Ok(Vec::from_iter((!is_granted).then(lack)))
    }

    fn stored_name(&self, Schema { name: table, .. }: &Schema) -> Result<String> {
        check_name(table, &[OWN_PREFIX]).map(|()| table.table.clone())
    }

    fn stored_tables(&mut self) -> Result<HashMap<String, Option<TableName>>> {
        // A process may have died between making a view and recording it.
        let theirs = self
            .store
            .tables("1")?
            .into_iter()
            .filter(|(_, holder)| *holder == Holder::Other)
            .map(|(name, _)| (name, None));
        Ok(theirs.chain(self.own_tables()?.into_iter().map(|table| (table.table.clone(), Some(table)))).collect())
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

    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let metadata = self.metadata(&schema.name)?;
        let layout = &metadata.current;
        let columns = placed(layout);
        let parts = Vec::from_iter(layout.schema.key.iter().map(|part| &columns[part.column]));
        let mut lines = Vec::new();
        for key in keys {
            let mut is_exact = true;
            for (cell, part) in key.cells().zip(&parts) {
                is_exact &= write_key_part(&mut lines, part.kind, cell);
                lines.push(b'\t');
            }
            write_escaped(&mut lines, if is_exact { b"" } else { &key.0 });
            lines.push(b'\n');
        }
        let present = self.store.columns_of(&layout.physical.table)?;
        let wanted = Vec::from_iter(
            schema.columns.iter().map(|wanted| columns.iter().find(|placed| placed.column.name == wanted.name)),
        );
        let selected = wanted.iter().flatten().map(|Placed { hidden, .. }| {
            format!(
                "{}, {}",
                hidden.name,
                Some(hidden.companion()).filter(|text| present.contains(text)).unwrap_or("NULL".into())
            )
        });
        let structure = join(parts.iter().enumerate().map(|(place, part)| format!("k{place} {}", part.kind)), ", ");
        let sorting_key = sorting_key(layout);
        let found = self.store.client.query(format!(
            "SELECT {sorting_key}, {} FROM {} FINAL WHERE ({sorting_key}) IN (SELECT * FROM format(TSV, {}, {}))",
            join(selected, ", "),
            self.store.client.table(&layout.physical.table),
            string(format!("{structure}, exact String")),
            string(lines),
        ))?;
        let packed = |fields: &Fields| {
            let mut pairs = fields.get(parts.len() + 1..).unwrap_or_default().chunks_exact(2);
            let mut row = Vec::new();
            for placed in &wanted {
                match placed.and_then(|placed| Some((placed, pairs.next()?))) {
                    Some((_, [_, Some(text)])) => row.push_cell(Cell::Text(text)),
                    Some((placed, [Some(text), _])) => placed.kind.read(&mut row, text, &placed.column.kind),
                    Some(_) => row.push_cell(Cell::Null),
                    None => row.push_cell(Cell::Absent),
                }
            }
            row
        };
        let found = HashMap::<_, _>::from_iter(found.iter().map(|fields| (key_of(fields, &parts), fields)));
        Ok(keys.iter().map(|key| found.get(key).map(|fields| packed(fields))).collect())
    }

    fn keys(&mut self, schema: &Schema, after: Option<&Key>) -> Result<KeyPage> {
        let metadata = self.metadata(&schema.name)?;
        let layout = &metadata.current;
        let columns = placed(layout);
        let parts = Vec::from_iter(layout.schema.key.iter().map(|part| &columns[part.column]));
        let sorting_key = sorting_key(layout);
        let mut conditions = vec!["1".to_owned()];
        conditions.extend(schema.source.iter().map(|source| format!("{} = {}", parts[0].hidden.name, string(source))));
        if let Some(after) = after {
            // Spelt out like this, and not as a tuple, the condition can use the index.
            let exact = format!("{EXACT_KEY} > {}", string(after.cells().cell(parts.len()).identity()));
            let past = |rest: String, (place, part): (usize, &&Placed<'_>)| {
                let value = part.kind.literal(after.cells().cell(place).identity());
                format!("({0} > {value} OR {0} = {value} AND {rest})", part.hidden.name)
            };
            conditions.push(parts.iter().enumerate().rfold(exact, past));
        }
        let rows = self.store.client.query(format!(
            "SELECT {sorting_key} FROM {} FINAL WHERE {} ORDER BY {sorting_key} LIMIT {PAGE_ROWS}",
            self.store.client.table(&layout.physical.table),
            conditions.join(" AND "),
        ))?;
        let last = rows.last().filter(|_| rows.len() == PAGE_ROWS);
        let next = last.map(|last| last.iter().flatten().map(|text| Cell::Bytes(text)).collect());
        Ok(key_page(rows.iter().map(|row| key_of(row, &parts)).collect(), schema, next))
    }
}
