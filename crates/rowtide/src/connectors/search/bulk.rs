//! Sends documents with `_bulk`, and reads each one's result.

use super::PhysicalLayout;
use super::client::{Client, Hit, Refusal};
use super::documents::{Template, write_action};
use super::indices::write_alias;
use crate::store::RejectedRows;
use crate::store::cas::Layout;
use crate::util::http::escaped;
use rowtide_core::{Error, Fault, Result, Version};
use serde::Deserialize;
use std::borrow::Cow;
use ureq::http::Method;

/// A request leaves once it passes this size.
const REQUEST_BYTES: usize = 5 << 20;
/// Cuts the answer down to what is read of it.
const ANSWER: &str = "filter_path=items.*.status,items.*.error";
const CONFLICT: u32 = 409;
const TOO_LARGE: u32 = 413;

/// A row or a tombstone that is to be indexed.
pub(super) struct Document<'a> {
    pub id: String,
    pub version: Version,
    /// In a merged table: its shard, which a tombstone has no column for.
    pub source: Option<String>,
    /// `None` for a tombstone.
    pub row: Option<Cow<'a, [u8]>>,
}

/// The answer to `_bulk`, with one item for each document.
#[derive(Deserialize)]
struct Answer {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(alias = "delete")]
    index: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    error: Option<Refusal>,
}

/// Sends a request of `count` documents, and returns each one's error, if it has one.
fn post(client: &mut Client, path: &str, body: &[u8], count: usize) -> Result<Vec<Option<Error>>> {
    let Answer { items } = client.send(Method::POST, path, body)?;
    if items.len() != count {
        return Err(Error::retry(format!("the server has answered for {} of {count} documents", items.len())));
    }
    Ok(items.into_iter().map(|Item { index }| index.error.map(|refusal| refusal.into_error(index.status))).collect())
}

/// Writes documents into the index of one layout.
pub(super) struct Bulk<'a> {
    pub client: &'a mut Client,
    pub layout: &'a Layout<PhysicalLayout>,
    pub rejects: &'a RejectedRows,
}

impl Bulk<'_> {
    /// Writes the documents, and returns how many lost to a higher version.
    pub fn index(&mut self, mut documents: &[Document<'_>]) -> Result<u64> {
        let template = Template::new(self.layout);
        let mut body = Vec::new();
        let mut stale = 0;
        let path = format!("{}/_bulk?require_alias=true&{ANSWER}", escaped(&write_alias(&self.layout.physical.index)));
        let mut limit = REQUEST_BYTES;
        while !documents.is_empty() {
            body.clear();
            let mut count = 0;
            while let Some(Document { id, version, source, row }) = documents.get(count).filter(|_| body.len() < limit)
            {
                template.write_index(&mut body, id, *version, source.as_deref(), row.as_deref());
                count += 1;
            }
            let errors = match post(self.client, &path, &body, count) {
                Err(error) if error.code == Some(TOO_LARGE) && count > 1 => {
                    limit = limit.min(body.len()).div_ceil(2);
                    continue;
                }
                Err(error) if error.code == Some(TOO_LARGE) => vec![Some(error.fix("raise http.max_content_length"))],
                errors => errors?,
            };
            for (document, error) in documents.iter().zip(errors) {
                stale += error.map_or(Ok(0), |error| self.deal_with(document, error))?;
            }
            documents = &documents[count..];
        }
        Ok(stale)
    }

    /// Handles one document's error. Returns 1 if it lost to a higher version, and 0 if it went to the dead letters.
    fn deal_with(&mut self, Document { id, version, row, .. }: &Document<'_>, error: Error) -> Result<u64> {
        let row = match row {
            _ if error.code == Some(CONFLICT) => return Ok(1),
            Some(row) if error.fault == Fault::Stop => row,
            _ => return Err(error),
        };
        // The server looks at the mapping before the version.
        let path = format!("{}/_doc/{}?_source=false", escaped(&self.layout.physical.index), escaped(id));
        if self.client.get::<Hit>(&path)?.is_some_and(|held| held.version > version.0) {
            return Ok(1);
        }
        let error = error.fix("change the mapping, or leave the column out with --exclude-columns");
        self.rejects.take(&self.layout.schema, *version, row, error).map(|()| 0)
    }
}

/// Removes each document unless it has risen to the floor since it was found. For as long as the server remembers
/// that, a write that was given up on cannot bring it back.
pub(super) fn remove(client: &mut Client, index: &str, hits: &[Hit], floor: Version) -> Result<()> {
    if hits.is_empty() {
        return Ok(());
    }
    let mut body = Vec::new();
    hits.iter().for_each(|hit| {
        write_action(&mut body, "delete", &hit.id, Version(hit.version.max(floor.0.saturating_sub(1))))
    });
    let errors = post(client, &format!("{}/_bulk?{ANSWER}", escaped(index)), &body, hits.len())?;
    errors.into_iter().flatten().find(|error| error.code != Some(CONFLICT)).map_or(Ok(()), Err)
}
