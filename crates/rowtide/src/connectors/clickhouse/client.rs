//! Statements over HTTP, and what their refusals mean.

use super::text::{Fields, name, read_lines};
use super::url::ClickHouseUrl;
use crate::util::http::{Http, basic, escaped};
use rowtide_core::{Error, Result};
use std::sync::Arc;
use std::time::Duration;
use ureq::http::Method;

const TIMEOUT: Duration = Duration::from_secs(70);
/// For a statement that goes over a whole table.
const LONG_TIMEOUT: Duration = Duration::from_secs(12 * 3600);

/// These override the account's profile wherever that could change a value, hide a row or confirm too early.
const SETTINGS: &str = "wait_end_of_query=1&async_insert=0&precise_float_parsing=1&date_time_input_format=basic\
    &date_time_output_format=simple&default_format=TabSeparated&output_format_decimal_trailing_zeros=1\
    &input_format_tsv_detect_header=0&input_format_null_as_default=0&input_format_tsv_empty_as_default=0\
    &input_format_allow_errors_num=0&input_format_allow_errors_ratio=0&input_format_parallel_parsing=0\
    &optimize_on_insert=0&use_query_cache=0&max_query_size=1073741824&mutations_sync=1\
    &data_type_default_nullable=0&apply_deleted_mask=1&limit=0&offset=0&read_overflow_mode=throw\
    &read_overflow_mode_leaf=throw&timeout_overflow_mode=throw&result_overflow_mode=throw&set_overflow_mode=throw\
    &sort_overflow_mode=throw";

/// What the server's code for an error is called.
pub(super) const NAME_TOO_LONG: u32 = 69;
pub(super) const UNKNOWN_DATABASE: u32 = 81;
const ACCESS_DENIED: u32 = 497;

/// What the account needs in a database that exists.
pub(super) const RIGHTS: &str = "SELECT, INSERT, ALTER TABLE, CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW";

/// Clones share one pool of connections.
#[derive(Clone)]
pub(super) struct Client {
    http: Http,
    pub url: Arc<ClickHouseUrl>,
}

impl Client {
    pub fn new(url: &ClickHouseUrl) -> Result<Self> {
        let http = Http::new(&url.tls, Some(basic(&url.user, &url.password)), TIMEOUT)?;
        Ok(Self { http, url: Arc::new(url.clone()) })
    }

    /// One that waits for as long as a large table takes.
    pub fn patient(&self) -> Self {
        let mut client = self.clone();
        client.http.timeout = LONG_TIMEOUT;
        client
    }

    /// A table of the URL's database, as a statement names it.
    pub fn table(&self, table: &str) -> String {
        format!("{}.{}", name(&self.url.database), name(table))
    }

    pub fn query(&self, sql: impl AsRef<[u8]>) -> Result<Vec<Fields>> {
        self.send(sql.as_ref(), "").map(|text| read_lines(&text))
    }

    pub fn run(&self, sql: impl AsRef<[u8]>) -> Result<()> {
        self.send(sql.as_ref(), "").map(drop)
    }

    /// An insert that does nothing if the table has lately had one with this token.
    pub fn insert_once(&self, sql: &[u8], token: &str) -> Result<()> {
        self.send(sql, &format!("&insert_deduplicate=1&insert_deduplication_token={}", escaped(token))).map(drop)
    }

    fn send(&self, sql: &[u8], more: &str) -> Result<Vec<u8>> {
        let host = &self.url.hosts[0];
        let answer = self.http.exchange(host, &Method::POST, &format!("?{SETTINGS}{more}"), ("text/plain", sql))?;
        let header = |name: &str| answer.headers().get(name)?.to_str().ok();
        let status = answer.status().as_u16();
        let code = header("x-clickhouse-exception-code").and_then(|code| code.parse().ok());
        let cause = || format!("{host}: {:.1000}", String::from_utf8_lossy(answer.body()).trim());
        match (status, code) {
            (_, Some(code)) => Err(Error { code: Some(code), ..refusal(code, cause()) }),
            (200, None) if header("x-clickhouse-query-id").is_some() => Ok(answer.into_body()),
            (408 | 429 | 500.., None) => Err(Error::retry(cause())),
            _ => Err(Error::setup(format!("{host} does not answer as ClickHouse would, but with the status {status}"))
                .fix("give the port of its HTTP interface, which is usually 8123")),
        }
    }
}

fn refusal(code: u32, cause: String) -> Error {
    match code {
        // No such column, table or database. Another writer may have moved the table on.
        8 | 10 | 16 | 47 | 60 | 218 | 390 | UNKNOWN_DATABASE => Error::lost(cause),
        // Out of time, memory, room or threads, too many parts or queries, or cancelled.
        3 | 32 | 33 | 159 | 202 | 209 | 210 | 216 | 236 | 241 | 242 | 243 | 252 | 384 | 394 | 439 | 473 | 517 | 692 => {
            Error::retry(cause)
        }
        // The login was refused.
        192..=195 | 516 => Error::setup(cause).fix("check the user and the password in the URL"),
        // A profile that is read-only, or that fixes one of the settings.
        164 | 452 | ACCESS_DENIED => Error::setup(cause)
            .fix(format!("GRANT {RIGHTS}, CREATE DATABASE ON DATABASE.* TO USER, in a profile that is not read-only"))
            .fix("if the server asks for it, GRANT TABLE ENGINE ON ReplacingMergeTree TO USER"),
        // Too many rows or bytes to read, to keep in a set, or to give back.
        158 | 191 | 307 | 396 => Error::setup(cause).fix("lift that limit in the account's profile"),
        // An unknown setting.
        115 => Error::setup(cause).fix("upgrade ClickHouse"),
        _ => Error::stop(cause).of_one_table(),
    }
}
