//! `--listen`: the live page, metrics and health checks. Nothing here changes anything.

mod metrics;

use crate::api::status::{Report, Status};
use crate::transform::Transforms;
use rowtide_core::capture::CopyStatus;
use rowtide_core::{Error, Result, TableName};
use serde_json::json;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use tiny_http::{Header, Method, Request, Response, Server};

const PAGE: &str = include_str!("page.html");
/// The page may use only what it holds, and ask only this server.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; img-src data:; frame-ancestors 'none'";
const TEXT: &str = "text/plain; charset=utf-8";
/// How many tables `/status.json` lists.
const MAX_TABLES: usize = 200;
/// Several, so that a client that does not read holds up no other.
const THREADS: usize = 4;

/// Opens the port. An address with no host is on loopback.
pub fn bind(address: &str) -> Result<Server> {
    let address = address.trim().trim_start_matches(':');
    let address = if address.parse::<u16>().is_ok() { format!("127.0.0.1:{address}") } else { address.to_owned() };
    Server::http(&address).map_err(|error| {
        Error::setup(format!("cannot listen on {address}: {error}")).fix("give --listen a free PORT, or HOST:PORT")
    })
}

/// Serves on threads of its own, until the process ends.
pub fn start(address: &str, status: &Arc<Status>, transforms: &Transforms) -> Result<()> {
    let server = Arc::new(bind(address)?);
    let is_private = server.server_addr().to_ip().is_some_and(|bound| bound.ip().is_loopback());
    log::info!("the live page is at http://{}/", server.server_addr());
    for _ in 0..THREADS {
        let server = server.clone();
        let status = status.clone();
        let transforms = transforms.clone();
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                respond(request, is_private, &status, &transforms);
            }
        });
    }
    Ok(())
}

/// `is_private` says that the server listens on loopback alone.
fn respond(request: Request, is_private: bool, status: &Status, transforms: &Transforms) {
    let (code, kind, body) = match () {
        () if is_private && !is_for_this_machine(&request) => {
            (403, TEXT, "ask for localhost, or for an IP address\n".into())
        }
        () if !matches!(request.method(), Method::Get | Method::Head) => (405, TEXT, "this server only shows\n".into()),
        () => answer(request.url(), status, transforms),
    };
    let headers = [
        ("Content-Type", kind),
        ("Content-Security-Policy", POLICY),
        ("Cache-Control", "no-store"),
        ("X-Content-Type-Options", "nosniff"),
    ];
    let headers = headers.iter().filter_map(|(name, value)| Header::from_bytes(*name, *value).ok());
    let _ = request.respond(headers.fold(Response::from_data(body).with_status_code(code), Response::with_header));
}

/// Whether the request names localhost or an IP address. Otherwise a site could have its own name lead to loopback, and
/// so read the page from a browser on this machine.
fn is_for_this_machine(request: &Request) -> bool {
    request.headers().iter().filter(|header| header.field.equiv("Host")).all(|header| {
        let host = header.value.as_str();
        let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

/// The status code, the content type and the body for a URL.
fn answer(url: &str, status: &Status, transforms: &Transforms) -> (u16, &'static str, String) {
    let report = without_rows(status.report());
    match url.split('?').next().unwrap_or_default() {
        "/" => (200, "text/html; charset=utf-8", PAGE.into()),
        "/metrics" => (
            200,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
            metrics::encode(&report, &status.found_equal()),
        ),
        "/healthz" => (200, TEXT, format!("{}\n", report.phase.name())),
        "/readyz" if !report.set_aside.is_empty() => (503, TEXT, "some tables are set aside\n".into()),
        "/readyz" => (if report.is_ready() { 200 } else { 503 }, TEXT, format!("{}\n", report.phase.name())),
        "/status.json" => (200, "application/json", status_json(&report, status, transforms)),
        _ => (404, TEXT, "there are /, /status.json, /metrics, /healthz and /readyz\n".into()),
    }
}

/// Anyone who reaches the port can read what is served, so that must quote no row.
fn without_rows(mut report: Report) -> Report {
    const WITHHELD: &str = "an error that may quote a row; the log and `rowtide status` show it";
    report.errors.iter_mut().filter(|error| error.quotes_rows).for_each(|error| error.text = WITHHELD.into());
    report.set_aside.iter_mut().filter_map(|table| table.error.as_mut()).for_each(|error| *error = WITHHELD.into());
    report
}

/// The report with a list of tables: those that are set aside or being copied first, and then the most written.
fn status_json(report: &Report, status: &Status, transforms: &Transforms) -> String {
    let mut json = json!(report);
    let mut written = status.tables();
    report.set_aside.iter().for_each(|table| *written.entry(table.name.clone()).or_default() += 0);
    let copies = report.copies.iter().map(|copy| (transforms.name_of(&copy.name), Some(copy)));
    let copies: Vec<_> = copies.map(|(name, copy)| (written.remove(&name).unwrap_or(0), name, copy)).collect();
    let mut tables: Vec<_> = written.into_iter().map(|(name, count)| (count, name, None)).chain(copies).collect();
    let is_set_aside = |name: &TableName| report.set_aside.iter().any(|table| table.name == *name);
    let found_equal = status.found_equal();
    let found_equal: HashMap<_, _> = found_equal.iter().map(|(name, time)| (transforms.name_of(name), time)).collect();
    tables.sort_by_key(|(count, name, copy)| (!is_set_aside(name), copy.is_none(), std::cmp::Reverse(*count)));
    json["table_count"] = json!(tables.len());
    let shown = tables.iter().take(MAX_TABLES);
    let table = |(count, name, copy): &(u64, TableName, Option<&CopyStatus>)| {
        json!({
            "name": name.to_string(),
            "written": count,
            "copy": copy,
            "set_aside": is_set_aside(name),
            "equal_ms": found_equal.get(name),
        })
    };
    json["tables"] = shown.map(table).collect();
    json.to_string()
}
