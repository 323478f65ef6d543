//! The URL of HBase's Thrift2 gateways.

use crate::api::url::{Url, host_list};
use crate::api::{Address, Endpoint, Location, Parsed, Target};
use crate::util::text::is_plain;
use rowtide_core::{Error, Result};
use rowtide_net::Host;
use std::fmt;
use std::sync::Arc;

/// A bucket's number is written as two hexadecimal digits.
const MAX_SALT: u16 = 256;

pub(super) fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    Some(HBaseUrl::new(address.under(&["hbase"])?).map(|url| Arc::new(url) as _))
}

/// An `hbase://` URL.
#[derive(Clone)]
pub(super) struct HBaseUrl {
    pub hosts: Vec<Host>,
    pub namespace: String,
    /// The column family that holds all cells.
    pub family: String,
    /// The number of buckets, or zero.
    pub salt: u16,
}

impl HBaseUrl {
    fn new(rest: &str) -> Result<Self> {
        let mut url = Url::parse(rest, 9090)?;
        let named = url.take("namespace").or(Some(url.path.clone()).filter(|path| !path.is_empty()));
        let namespace = named.unwrap_or("default".into());
        let family = url.take("family").unwrap_or("d".into());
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

impl fmt::Display for HBaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "hbase://{}/{}", host_list(&self.hosts), self.namespace)
    }
}

impl Endpoint for HBaseUrl {
    fn location(&self) -> Location<'_> {
        Location::Servers(&self.hosts)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}
