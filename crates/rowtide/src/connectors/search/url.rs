//! The URL of an Elasticsearch or OpenSearch cluster.

use crate::api::url::{Url, host_list};
use crate::api::{Address, Endpoint, Location, Parsed, Target};
use crate::util::text::is_plain;
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode, TlsOptions};
use std::fmt;
use std::sync::Arc;

pub(super) fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    let rest = address.under(&["elasticsearch", "opensearch", "elasticsearch+https", "opensearch+https"])?;
    Some(SearchUrl::new(rest, address.scheme.ends_with("+https")).map(|url| Arc::new(url) as _))
}

/// An `elasticsearch://` or `opensearch://` URL.
#[derive(Clone)]
pub(super) struct SearchUrl {
    pub hosts: Vec<Host>,
    pub user: Option<String>,
    pub password: String,
    pub api_key: Option<String>,
    pub tls: TlsOptions,
    /// Begins the name of every index and alias.
    pub prefix: String,
}

impl SearchUrl {
    pub fn new(rest: &str, is_https: bool) -> Result<Self> {
        let mut url = Url::parse(rest, 9200)?;
        let tls = url.take_fixed_tls(if is_https { SslMode::VerifyIdentity } else { SslMode::Disabled })?;
        let api_key = url.take_secret("api-key", "api-key-file")?;
        let prefix = url.take("prefix").unwrap_or_default().to_lowercase();
        url.finish()?;
        let refuse = |cause: &str, fix: &str| Err(Error::setup(cause).fix(fix));
        if !url.path.is_empty() {
            return refuse(
                "each table gets an index of its own name, so the URL names none",
                "leave the path out, and use ?prefix= or --rename-table",
            );
        }
        if !is_plain(&prefix, "_-") || prefix.starts_with(['_', '-']) {
            return refuse(
                "the prefix cannot begin an index's name",
                "use letters, digits, _ and -, and begin with a letter",
            );
        }
        Ok(Self { hosts: url.hosts, user: url.user, password: url.password, api_key, tls, prefix })
    }
}

impl fmt::Display for SearchUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "elasticsearch://{}{}{}",
            host_list(&self.hosts),
            if self.prefix.is_empty() { "" } else { "?prefix=" },
            self.prefix
        )
    }
}

impl Endpoint for SearchUrl {
    fn location(&self) -> Location<'_> {
        Location::Servers(&self.hosts)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}
