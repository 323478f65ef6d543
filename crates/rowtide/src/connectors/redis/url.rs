//! The URL of a Redis or Valkey server, or of a cluster.

use crate::api::url::{Url, host_list};
use crate::api::{Address, Endpoint, Location, Parsed, Target};
use crate::util::text::is_plain;
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode, TlsOptions};
use std::fmt;
use std::sync::Arc;

pub(super) fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    let rest = address.under(&["redis", "rediss", "valkey", "valkeys"])?;
    let usual = if matches!(address.scheme.as_str(), "rediss" | "valkeys") {
        SslMode::VerifyIdentity
    } else {
        SslMode::Disabled
    };
    Some(RedisUrl::new(rest, usual).map(|url| Arc::new(url) as _))
}

/// A `redis://` or `rediss://` URL.
#[derive(Clone)]
pub(super) struct RedisUrl {
    pub hosts: Vec<Host>,
    pub user: Option<String>,
    pub password: String,
    pub tls: TlsOptions,
    pub database: u16,
    /// Begins every key.
    pub prefix: String,
}

impl RedisUrl {
    fn new(rest: &str, usual: SslMode) -> Result<Self> {
        let mut url = Url::parse(rest, 6379)?;
        let tls = url.take_fixed_tls(usual)?;
        let prefix = url.take("prefix").unwrap_or_default();
        url.finish()?;
        let refuse = |cause: &str, fix: &str| Err(Error::setup(cause).fix(fix));
        let Ok(database) = (if url.path.is_empty() { Ok(0) } else { url.path.parse() }) else {
            return refuse("a database of Redis is a number", "leave the path out, or use ?prefix=shop:");
        };
        // Braces would decide the slots of rowtide's own keys.
        if !is_plain(&prefix, "_-.:/") {
            return refuse("the prefix cannot begin a key", "use letters, digits and _ - . : /");
        }
        Ok(Self { hosts: url.hosts, user: url.user, password: url.password, tls, database, prefix })
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "redis://{}/{}", host_list(&self.hosts), self.database)?;
        if self.prefix.is_empty() { Ok(()) } else { write!(f, "?prefix={}", self.prefix) }
    }
}

impl Endpoint for RedisUrl {
    fn location(&self) -> Location<'_> {
        Location::Servers(&self.hosts)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}
