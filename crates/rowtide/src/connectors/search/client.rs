//! HTTP to a cluster, on whichever of its hosts answers.

use super::url::SearchUrl;
use crate::util::http::{Http, basic, escaped};
use rowtide_core::{Error, Fault, Result};
use rowtide_net::Host;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::Duration;
use ureq::http::Method;

/// Just past the minute for which the server itself waits for a shard.
const TIMEOUT: Duration = Duration::from_secs(70);
const PAGE_ROWS: usize = 1000;

/// The server's error for a request or a document.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Refusal {
    #[serde(rename = "type")]
    pub kind: String,
    reason: Option<String>,
    caused_by: Option<Box<Refusal>>,
}

impl Refusal {
    pub fn into_error(self, status: u16) -> Error {
        let reasons = std::iter::successors(Some(&self), |refusal| refusal.caused_by.as_deref());
        let reasons: Vec<_> = reasons.filter_map(|refusal| refusal.reason.as_deref()).collect();
        let cause = format!("{:.1000} ({status} {})", reasons.join(": "), self.kind);
        let error = match (status, self.kind.as_str()) {
            (_, "index_not_found_exception") => Error::lost(cause),
            (408 | 429 | 500.., _)
            | (_, "search_context_missing_exception" | "index_closed_exception" | "cluster_block_exception") => {
                Error::retry(cause)
            }
            (401, _) => Error::setup(cause).fix("check the user and the password, or the api-key, in the URL"),
            (403, _) => {
                Error::setup(cause).fix("give the account the privilege `all` on the indices, and on rowtide-books")
            }
            // Elasticsearch comes with such templates for `logs-*-*` and `metrics-*-*`.
            _ if cause.contains("creates data streams only") => Error::stop(cause)
                .fix("give the table another name with --rename-table, or add ?prefix=shop_ to the URL")
                .of_one_table(),
            _ if cause.contains("maximum") && cause.contains("shards open") => Error::stop(cause)
                .fix("raise cluster.max_shards_per_node, or give the indices fewer shards in a template")
                .of_one_table(),
            (400 | 413, _) => Error::stop(cause).of_one_table(),
            _ => Error::stop(cause),
        };
        Error { code: Some(status.into()), ..error }
    }
}

/// A document that was found.
#[derive(Deserialize)]
pub(super) struct Hit {
    #[serde(rename = "_id")]
    pub id: String,
    /// Set by a look-up, unless its shard has failed.
    pub found: Option<bool>,
    #[serde(rename = "_version", default)]
    pub version: u64,
    #[serde(rename = "_source", default)]
    pub fields: HashMap<String, Box<RawValue>>,
    /// Its place in a sorted search.
    pub sort: Option<Box<RawValue>>,
}

/// Clones share one pool of connections.
#[derive(Clone)]
pub(super) struct Client {
    http: Http,
    /// The one that answered last comes first.
    hosts: Vec<Host>,
}

impl Client {
    pub fn new(url: &SearchUrl) -> Result<Self> {
        let login = url.user.as_ref().map(|user| basic(user, &url.password));
        let authorization = url.api_key.as_ref().map(|key| format!("ApiKey {key}")).or(login);
        Ok(Self { http: Http::new(&url.tls, authorization, TIMEOUT)?, hosts: url.hosts.clone() })
    }

    /// A clone that tries the hosts in a random order, so that writers spread over them.
    pub fn another(&self) -> Self {
        let mut twin = self.clone();
        fastrand::shuffle(&mut twin.hosts);
        twin
    }

    /// `None` for a 404.
    pub fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<Option<T>> {
        unless_missing(self.send(Method::GET, path, &[]))
    }

    /// Sends a JSON body, or none for `Value::Null`.
    pub fn ask<T: DeserializeOwned>(&mut self, method: Method, path: &str, body: &Value) -> Result<T> {
        self.send(method, path, if body.is_null() { Vec::new() } else { body.to_string().into_bytes() }.as_slice())
    }

    /// Sends the request to the first host that answers, and decodes the answer.
    pub fn send<T: DeserializeOwned>(&mut self, method: Method, path: &str, body: &[u8]) -> Result<T> {
        let kind = if path.contains("_bulk") { "application/x-ndjson" } else { "application/json" };
        let (host, answer) = rowtide_net::first_to_answer(&self.hosts, |host| {
            self.http.exchange(host, &method, path, (kind, body)).map(|answer| (host.clone(), answer))
        })?;
        let status = answer.status().as_u16();
        let text = answer.into_body();
        self.hosts.sort_by_key(|other| *other != host);
        // A node that is cut off from its cluster still answers.
        if status >= 500 {
            self.hosts.rotate_left(1);
        }
        if status >= 300 {
            #[derive(Default, Deserialize)]
            struct Failure {
                error: Refusal,
            }
            return Err(serde_json::from_slice::<Failure>(&text)
                .unwrap_or_default()
                .error
                .into_error(status)
                .context(host));
        }
        serde_json::from_slice(&text).map_err(|error| {
            Error::setup(format!("{host} does not answer as Elasticsearch or OpenSearch would: {error}"))
                .fix("check the URL's host and port")
        })
    }

    /// Goes through all that the search finds, of all that was written before the call.
    pub fn scan(
        &mut self,
        index: &str,
        mut search: Value,
        mut each: impl FnMut(&mut Self, Vec<Hit>) -> Result<()>,
    ) -> Result<()> {
        let index = escaped(index);
        self.refresh(&index)?;
        search["size"] = json!(PAGE_ROWS);
        search["sort"] = json!(["_doc"]);
        search["version"] = json!(true);
        let path = format!("{index}/_search?scroll=5m&allow_partial_search_results=false");
        let mut page: Page = self.ask(Method::POST, &path, &search)?;
        let mut unseen = page.hits.total.value;
        let outcome = loop {
            let is_last = page.hits.hits.len() < PAGE_ROWS;
            unseen = unseen.saturating_sub(page.hits.hits.len());
            let outcome = page.shards.check(page.timed_out).and_then(|()| each(self, page.hits.hits));
            if outcome.is_err() || is_last {
                break outcome;
            }
            page = self
                .ask(Method::POST, "_search/scroll", &json!({"scroll": "5m", "scroll_id": page.scroll}))
                .map_err(|error| if error.code == Some(404) { error.into_fault(Fault::Retry) } else { error })?;
        };
        let _ = self.ask::<Value>(Method::DELETE, "_search/scroll", &json!({"scroll_id": page.scroll}));
        outcome?;
        // A request that is put to a second host moves the scroll on twice.
        if unseen == 0 { Ok(()) } else { Err(Error::retry(format!("a page of {index} was lost on its way"))) }
    }

    /// The first documents that the search finds.
    pub fn page(&mut self, index: &str, mut search: Value) -> Result<Vec<Hit>> {
        search["size"] = json!(PAGE_ROWS);
        search["track_total_hits"] = json!(false);
        let path = format!("{}/_search?allow_partial_search_results=false", escaped(index));
        let page: Page = self.ask(Method::POST, &path, &search)?;
        page.shards.check(page.timed_out).map(|()| page.hits.hits)
    }

    /// Each document as it is now, if it is there.
    pub fn look_up(&mut self, index: &str, ids: &[String]) -> Result<Vec<Option<Hit>>> {
        #[derive(Deserialize)]
        struct Fetched {
            docs: Vec<Hit>,
        }
        let Fetched { docs } = self.ask(Method::POST, &format!("{}/_mget", escaped(index)), &json!({"ids": ids}))?;
        let failed = || Error::retry(format!("a shard of {index} does not answer"));
        docs.into_iter().map(|hit| Ok(hit.found.ok_or_else(failed)?.then_some(hit))).collect()
    }

    /// Makes all writes so far visible to searches. `indices` are escaped already.
    pub fn refresh(&mut self, indices: &str) -> Result<()> {
        #[derive(Deserialize)]
        struct Refreshed {
            #[serde(rename = "_shards")]
            shards: Shards,
        }
        let Refreshed { shards } = self.ask(Method::POST, &format!("{indices}/_refresh"), &Value::Null)?;
        shards.check(shards.successful == 0)
    }
}

/// One page of a search or a scroll.
#[derive(Deserialize)]
struct Page {
    #[serde(rename = "_scroll_id")]
    scroll: Option<String>,
    #[serde(rename = "_shards")]
    shards: Shards,
    timed_out: bool,
    hits: Hits,
}

/// The documents of a page, and how many the whole search has found.
#[derive(Deserialize)]
struct Hits {
    /// Only a scroll asks for it.
    #[serde(default)]
    total: Total,
    hits: Vec<Hit>,
}

#[derive(Default, Deserialize)]
struct Total {
    value: usize,
}

/// How many shards have answered a request.
#[derive(Deserialize)]
struct Shards {
    successful: u32,
    failed: u32,
}

impl Shards {
    fn check(&self, fell_short: bool) -> Result<()> {
        if self.failed > 0 || fell_short {
            Err(Error::retry("some of an index's shards do not answer"))
        } else {
            Ok(())
        }
    }
}

pub(super) fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}
