//! A Canal server as the source. It has changes only, so there are no snapshots.

mod changes;
mod log;
mod protocol;
mod values;

use crate::api::url::{Url, host_list};
use crate::api::{Address, Connector, Diagnostics, Endpoint, Location, OpenSource, Parsed, Source};
use crate::api::{SourceCapabilities, SourceOffset, SourceSetup, Target, time_zone};
use jiff::tz::TimeZone;
use log::{CanalLog, CanalPosition};
use protocol::Client;
use rowtide_core::{Error, Result};
use rowtide_net::Host;
use std::fmt;
use std::sync::Arc;

pub(super) const CONNECTOR: Connector = Connector {
    source_syntax: Some("canal://"),
    target_syntax: None,
    parse,
    describe_offset: SourceOffset::describe::<CanalPosition>,
    parse_state: None,
};

const USUAL_CLIENT_ID: u16 = 1001;

/// A `canal://` URL.
#[derive(Clone)]
struct CanalUrl {
    hosts: Vec<Host>,
    user: String,
    password: String,
    /// Canal's name for the instance that follows one database server.
    destination: String,
    /// Canal keeps an offset for each client id.
    client_id: u16,
    /// The zone in which the Canal server prints a TIMESTAMP. It does not say.
    zone: Option<TimeZone>,
}

fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    Some(Url::parse(address.under(&["canal"])?, 11111).and_then(CanalUrl::new).map(|url| Arc::new(url) as _))
}

impl CanalUrl {
    fn new(mut url: Url) -> Result<Self> {
        let zone = url.take("timezone").as_deref().map(time_zone).transpose()?;
        let client_id = url.take_count("client-id")?.unwrap_or(USUAL_CLIENT_ID);
        url.finish()?;
        if url.path.is_empty() {
            return Err(Error::setup("the URL names no destination").fix("add it after the host, like /example"));
        }
        let user = url.user.unwrap_or_default();
        Ok(Self { hosts: url.hosts, user, password: url.password, destination: url.path, client_id, zone })
    }
}

impl fmt::Display for CanalUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "canal://{}/{}", host_list(&self.hosts), self.destination)
    }
}

impl Endpoint for CanalUrl {
    fn location(&self) -> Location<'_> {
        Location::Servers(&self.hosts)
    }

    fn into_source(self: Arc<Self>) -> Result<Arc<dyn Source>> {
        Ok(self)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Err(Error::setup("Canal can only be a source").fix("for its format, add --format canal to a queue or a file"))
    }
}

impl Source for CanalUrl {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { captures: true, logs_ddl: true, can_reopen: true, ..SourceCapabilities::STREAM }
    }

    fn check(&self, _: SourceSetup<'_>, _: &mut Diagnostics) -> Result<()> {
        Client::log_in(self).map(drop)
    }

    fn open(&self, setup: SourceSetup<'_>) -> Result<Box<dyn OpenSource>> {
        let saved = setup.saved.position()?.unwrap_or_default();
        Ok(Box::new(CanalLog::new(self.clone(), Client::open(self)?, saved)))
    }
}
