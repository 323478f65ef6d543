//! PostgreSQL: as a source, as a target, and as the place of a state that a standby can take over.
//!
//! The protocol, logical replication and the catalog are in the crate `rowtide-postgres`.

mod access;
mod source;
mod state;
mod target;

use crate::api::errors::check_database_name;
use crate::api::url::{Url, host_list};
use crate::api::{Address, Connector, Endpoint, Location, Parsed, Source, SourceOffset, Target};
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode, TlsOptions};
use rowtide_postgres::{Login, sql};
use std::fmt;
use std::sync::Arc;

const SYNTAX: &str = "postgres://USER:PASSWORD@HOST:PORT/DATABASE";

pub(super) const CONNECTOR: Connector = Connector {
    describe_offset: SourceOffset::describe::<source::PostgresPosition>,
    parse_state: Some(state::parse),
    ..Connector::both(SYNTAX, parse)
};

/// A `postgres://` or `postgresql://` URL. It serves as a source, a target and the place of a state.
#[derive(Clone)]
struct PostgresUrl {
    hosts: Vec<Host>,
    login: Login,
    /// The names that the user has given.
    slot: Option<String>,
    publication: Option<String>,
}

/// The URL in its parts, if it is PostgreSQL's.
fn split(address: &Address<'_>) -> Option<Result<Url>> {
    Some(Url::parse(address.under(&["postgres", "postgresql"])?, 5432))
}

fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    Some(split(address)?.and_then(PostgresUrl::new).map(|url| Arc::new(url) as _))
}

/// Takes libpq's names for the TLS options, beside those that all our URLs have.
fn take_tls(url: &mut Url) -> Result<TlsOptions> {
    let [mode, authority, certificate, key] =
        ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|name| url.take(name));
    let trusts_system = authority.as_deref() == Some("system");
    let mode = match mode.map(|mode| mode.to_ascii_lowercase()).as_deref() {
        None if trusts_system => Some("VERIFY_IDENTITY"),
        None => None,
        Some("disable") => Some("DISABLED"),
        Some("allow" | "prefer") => Some("PREFERRED"),
        // As in libpq, an authority that is named is used.
        Some("require") => Some(if authority.is_some() { "VERIFY_CA" } else { "REQUIRED" }),
        Some("verify-ca") => Some("VERIFY_CA"),
        Some("verify-full") => Some("VERIFY_IDENTITY"),
        Some(other) => {
            return Err(Error::setup(format!("there is no sslmode {other}"))
                .fix("use disable, prefer, require, verify-ca or verify-full"));
        }
    };
    let authority = authority.filter(|_| !trusts_system);
    let given =
        [("ssl-mode", mode.map(String::from)), ("ssl-ca", authority), ("ssl-cert", certificate), ("ssl-key", key)];
    url.options.extend(given.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    if url.take("channel-binding").is_some_and(|word| word.eq_ignore_ascii_case("require")) {
        return Err(Error::setup("rowtide has no channel binding")
            .fix("use sslmode=verify-full in its place, which proves who the server is too"));
    }
    url.take_tls(SslMode::Preferred)
}

impl PostgresUrl {
    fn new(mut url: Url) -> Result<Self> {
        let tls = take_tls(&mut url)?;
        let slot = url.take("slot");
        let publication = url.take("publication");
        url.finish()?;
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        if slot.as_ref().is_some_and(|name| !name.bytes().all(is_plain)) {
            return Err(
                Error::setup("a slot's name has only small letters, digits and underscores").fix("mend the URL's slot")
            );
        }
        let missing = |what| Error::setup(format!("the URL names no {what}")).fix(format!("write {SYNTAX}"));
        let user = url.user.ok_or_else(|| missing("user"))?;
        let database = Some(url.path).filter(|path| !path.is_empty()).ok_or_else(|| missing("database"))?;
        let names = [&user, &database].into_iter().chain(&slot).chain(&publication);
        if names.clone().any(|name| name.len() > sql::MAX_NAME_BYTES)
            || names.chain([&url.password]).any(|text| text.contains('\0'))
        {
            return Err(Error::setup("the URL has a name of more than 63 bytes, or a zero byte").fix("mend it"));
        }
        Ok(Self { hosts: url.hosts, login: Login { user, password: url.password, database, tls }, slot, publication })
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "postgres://{}/{}", host_list(&self.hosts), self.login.database)
    }
}

impl Endpoint for PostgresUrl {
    fn location(&self) -> Location<'_> {
        Location::Servers(&self.hosts)
    }

    fn into_source(self: Arc<Self>) -> Result<Arc<dyn Source>> {
        Ok(self)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        match self.slot.is_some() || self.publication.is_some() {
            true => Err(Error::setup("slot and publication are options of a source").fix("leave them out of --to")),
            false => check_database_name(&self.login.database).map(|()| self as _),
        }
    }
}
