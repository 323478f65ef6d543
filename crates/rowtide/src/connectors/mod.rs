//! One folder for each outside system, and the registry that finds the one that a URL belongs to.
//!
//! No connector imports another. What two of them need goes into a lower folder, or a crate of its own.

mod canal;
mod clickhouse;
mod hbase;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod mysql;
mod nsq;
mod postgres;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod redis;
mod search;
mod sqlite;

use crate::api::{Address, Connector, Endpoint, SourceOffset, StateLocation};
use crate::util::text::join;
use rowtide_core::{Error, Result};
use std::sync::Arc;

/// Every connector. The first that claims a URL gets it, and help lists them in this order.
const REGISTRY: &[Connector] = &[
    mysql::CONNECTOR,
    postgres::CONNECTOR,
    sqlite::CONNECTOR,
    lines::CONNECTOR,
    search::CONNECTOR,
    hbase::CONNECTOR,
    clickhouse::CONNECTOR,
    redis::CONNECTOR,
    #[cfg(feature = "kafka")]
    kafka::CONNECTOR,
    #[cfg(feature = "rabbitmq")]
    rabbitmq::CONNECTOR,
    nsq::CONNECTOR,
    canal::CONNECTOR,
];

/// Schemes that a build may lack, with the feature that brings each.
const OPTIONAL: [(&str, &str); 3] = [("kafka", "kafka"), ("amqp", "rabbitmq"), ("amqps", "rabbitmq")];

/// Reads the URL of a source or a target, and connects to nothing.
pub fn parse(text: &str) -> Result<Arc<dyn Endpoint>> {
    let address = Address::new(text);
    REGISTRY.iter().find_map(|connector| (connector.parse)(&address)).unwrap_or_else(|| Err(unknown(&address)))
}

/// Reads a `--state` URL. `default_name` names the state, unless the URL does.
pub fn parse_state(text: &str, default_name: Option<&str>) -> Result<Arc<dyn StateLocation>> {
    let address = Address::new(text);
    REGISTRY.iter().find_map(|connector| connector.parse_state?(&address, default_name)).unwrap_or_else(|| {
        Err(Error::setup(format!("a state cannot be kept in {}://", address.scheme))
            .fix("name a folder, or a database like mysql://USER:PASSWORD@HOST/DATABASE or postgres://…"))
    })
}

/// Shows a saved offset, whichever source has saved it.
pub fn describe_offset(offset: &SourceOffset) -> Option<String> {
    REGISTRY.iter().find_map(|connector| (connector.describe_offset)(offset))
}

/// How the URLs that `syntax` picks are written, as a list for people.
pub fn list(syntax: impl Fn(&Connector) -> Option<&'static str>) -> String {
    join(REGISTRY.iter().filter_map(syntax), ", ")
}

fn unknown(address: &Address<'_>) -> Error {
    let cause = match OPTIONAL.iter().find(|(scheme, _)| *scheme == address.scheme) {
        _ if address.scheme == "jdbc" => return Error::setup("it is a JDBC URL").fix("leave out jdbc:"),
        _ if address.after_slashes().is_none() => "it is no URL and no .jsonl file".into(),
        None => format!("rowtide has no {}://", address.scheme),
        Some((_, feature)) => {
            return Error::setup(format!("this rowtide was built without its {feature} feature"))
                .fix("install it again, with the default features");
        }
    };
    // All between a first user and a last host would be hidden as a password.
    let scheme = |syntax: &'static str| syntax.split_once("USER").map_or(syntax, |(scheme, _)| scheme);
    let known = list(|connector| connector.target_syntax.or(connector.source_syntax).map(scheme));
    Error::setup(cause).fix(format!("use {known}"))
}
