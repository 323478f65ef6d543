//! The URL of a ClickHouse server's HTTP port, and of a database there.

use crate::api::url::{Url, host_list};
use crate::api::{Address, Endpoint, Location, Parsed, Target};
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode, TlsOptions};
use std::fmt;
use std::sync::Arc;

pub(super) fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    let rest = address.under(&["clickhouse", "clickhouse+https"])?;
    Some(ClickHouseUrl::new(rest, address.scheme.ends_with("+https")).map(|url| Arc::new(url) as _))
}

/// A `clickhouse://` URL.
#[derive(Clone)]
pub(super) struct ClickHouseUrl {
    /// Exactly one.
    pub hosts: Vec<Host>,
    pub user: String,
    pub password: String,
    pub tls: TlsOptions,
    pub database: String,
}

impl ClickHouseUrl {
    fn new(rest: &str, is_https: bool) -> Result<Self> {
        let mut url = Url::parse(rest, if is_https { 8443 } else { 8123 })?;
        let tls = url.take_fixed_tls(if is_https { SslMode::VerifyIdentity } else { SslMode::Disabled })?;
        url.finish()?;
        let refuse = |cause: &str, fix: &str| Err(Error::setup(cause).fix(fix));
        match () {
            () if url.hosts.len() > 1 => refuse(
                "rowtide's tables in ClickHouse are not replicated",
                "name one server, and give each its own sync",
            ),
            () if url.path.is_empty() => refuse("the URL names no database", "end it with one, such as /default"),
            () if url.path.contains(['{', '}']) => refuse(
                "a URL's database has no placeholders",
                "name one, and keep the source's names with --rename-table '{database}_{table}'",
            ),
            () => {
                let user = url.user.unwrap_or("default".into());
                Ok(Self { hosts: url.hosts, user, password: url.password, tls, database: url.path })
            }
        }
    }
}

impl fmt::Display for ClickHouseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "clickhouse://{}/{}", host_list(&self.hosts), self.database)
    }
}

impl Endpoint for ClickHouseUrl {
    fn location(&self) -> Location<'_> {
        Location::Servers(&self.hosts)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}
