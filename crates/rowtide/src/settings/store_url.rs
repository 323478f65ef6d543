//! The URLs of Elasticsearch, OpenSearch and HBase.

use super::url::{Url, host_list};
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode, TlsOptions};
use std::fmt;

/// A bucket's number is written as two hexadecimal digits.
const MAX_SALT: u16 = 256;

#[derive(Clone, PartialEq)]
pub struct SearchUrl {
    pub hosts: Vec<Host>,
    pub user: Option<String>,
    pub password: String,
    pub api_key: Option<String>,
    pub tls: TlsOptions,
    /// Begins the name of every index and alias.
    pub prefix: String,
}

impl SearchUrl {
    pub(super) fn parse(rest: &str, is_https: bool) -> Result<Self> {
        let mut url = Url::parse(rest, 9200)?;
        let tls = url.take_tls(if is_https { SslMode::VerifyIdentity } else { SslMode::Disabled })?;
        let (api_key, prefix) =
            (url.take_secret("api-key", "api-key-file")?, url.take("prefix").unwrap_or_default().to_lowercase());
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
        if tls.mode == SslMode::Preferred {
            return refuse("HTTP cannot offer TLS as a choice", "use another ssl-mode");
        }
        Ok(Self { hosts: url.hosts, user: url.user, password: url.password, api_key, tls, prefix })
    }
}

#[derive(Clone, PartialEq)]
pub struct HBaseUrl {
    pub hosts: Vec<Host>,
    pub namespace: String,
    pub family: String,
    /// The number of buckets, or zero.
    pub salt: u16,
}

impl HBaseUrl {
    pub(super) fn parse(rest: &str) -> Result<Self> {
        let mut url = Url::parse(rest, 9090)?;
        let named = url.take("namespace").or(Some(url.path.clone()).filter(|path| !path.is_empty()));
        let (namespace, family) = (named.unwrap_or("default".into()), url.take("family").unwrap_or("d".into()));
        let salt = url.take_count("salt")?.unwrap_or(0);
        url.finish()?;
        let refuse = |cause: &str, fix: &str| Err(Error::setup(cause).fix(fix));
        match () {
            () if url.user.is_some() => {
                refuse("the Thrift2 gateway takes no user or password", "leave them out of the URL")
            }
            () if !is_plain(&namespace, "_") || !is_plain(&family, "_-") => {
                refuse("the namespace or the family is not valid", "use letters, digits and _")
            }
            () if salt > MAX_SALT => {
                refuse("the salt has more than 256 buckets", "use about as many as there are region servers")
            }
            () => Ok(Self { hosts: url.hosts, namespace, family, salt }),
        }
    }
}

fn is_plain(name: &str, others: &str) -> bool {
    name.chars().all(|character| character.is_ascii_alphanumeric() || others.contains(character))
}

/// Never shows a user or a secret.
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

impl fmt::Display for HBaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "hbase://{}/{}", host_list(&self.hosts), self.namespace)
    }
}
