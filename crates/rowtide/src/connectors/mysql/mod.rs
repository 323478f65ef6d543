//! MySQL and MariaDB: as a source, as a target, and as the place of a state that a standby can take over.
//!
//! The protocol, the binlog and DDL are in the crate `rowtide-mysql`.

mod access;
mod source;
mod state;
mod target;

use crate::api::errors::check_database_name;
use crate::api::url::{Url, host_list};
use crate::api::{Address, Connector, Endpoint, Location, Parsed, Source, SourceOffset, Target};
use rowtide_core::{Error, Result};
use rowtide_mysql::Login;
use rowtide_net::{Host, SslMode};
use std::fmt;
use std::sync::Arc;

pub(super) const CONNECTOR: Connector = Connector {
    describe_offset: SourceOffset::describe::<source::MySqlPosition>,
    parse_state: Some(state::parse),
    ..Connector::both("mysql://USER:PASSWORD@HOST:PORT/DATABASE", parse)
};

/// A `mysql://` or `mariadb://` URL. It serves as a source, a target and the place of a state.
#[derive(Clone)]
struct MySqlUrl {
    hosts: Vec<Host>,
    login: Login,
    database: Option<String>,
    /// Whether the user has taken on the DDL that a filter on the binlog may hide.
    accepts_filter: bool,
}

/// The URL in its parts, if it is MySQL's.
fn split(address: &Address<'_>) -> Option<Result<Url>> {
    Some(Url::parse(address.under(&["mysql", "mariadb"])?, 3306))
}

fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    Some(split(address)?.and_then(MySqlUrl::new).map(|url| Arc::new(url) as _))
}

impl MySqlUrl {
    fn new(mut url: Url) -> Result<Self> {
        let tls = url.take_tls(SslMode::Preferred)?;
        let filter = url.take("binlog-filter");
        if filter.as_ref().is_some_and(|word| !word.eq_ignore_ascii_case("accept")) {
            return Err(Error::setup("the URL's binlog-filter can only be `accept`").fix("mend it, or leave it out"));
        }
        url.finish()?;
        let user = url
            .user
            .ok_or_else(|| Error::setup("the URL names no user").fix("write mysql://USER:PASSWORD@HOST/DATABASE"))?;
        let login = Login { user, password: url.password, tls };
        Ok(Self {
            hosts: url.hosts,
            login,
            accepts_filter: filter.is_some(),
            database: Some(url.path).filter(|path| !path.is_empty()),
        })
    }
}

impl fmt::Display for MySqlUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mysql://{}/{}", host_list(&self.hosts), self.database.as_deref().unwrap_or_default())
    }
}

impl Endpoint for MySqlUrl {
    fn location(&self) -> Location<'_> {
        Location::Servers(&self.hosts)
    }

    fn into_source(self: Arc<Self>) -> Result<Arc<dyn Source>> {
        Ok(self)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        match &self.database {
            Some(name) => check_database_name(name).map(|()| self as _),
            None => Err(Error::setup("--to names no database")
                .fix("add it after the host, like /copy. rowtide keeps its own records there")),
        }
    }
}
