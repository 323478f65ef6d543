//! What the URLs of all brokers have in common.

use super::Broker;
use crate::api::url::{Url, host_list};
use crate::util::text::is_plain;
use rowtide_core::{Error, Result};
use rowtide_net::{Host, SslMode, TlsOptions};
use std::fmt;

/// A broker's URL. It has no `Debug`, so that the password cannot reach a log.
#[derive(Clone)]
pub struct QueueUrl<B> {
    /// At least one.
    pub hosts: Vec<Host>,
    /// `None` if the broker needs no login.
    pub user: Option<String>,
    /// Empty if there is none.
    pub password: String,
    /// Never in the mode `Preferred`.
    pub tls: TlsOptions,
    /// The path: a topic, or a virtual host.
    pub name: String,
    /// What consumers share, if the URL names it: a group, a queue or a channel.
    pub group: Option<String>,
    /// The options that only this kind of broker has.
    pub broker: B,
}

impl<B> QueueUrl<B> {
    /// Takes the shared options, and lets `take_own` take the broker's own. Any others are refused.
    pub fn new(
        mut url: Url,
        usual_tls: SslMode,
        group_option: &'static str,
        take_own: impl FnOnce(&mut Url) -> Result<B>,
    ) -> Result<Self> {
        let tls = url.take_fixed_tls(usual_tls)?;
        let broker = take_own(&mut url)?;
        let group = url.take(group_option);
        url.finish()?;
        Ok(Self { hosts: url.hosts, user: url.user, password: url.password, tls, name: url.path, group, broker })
    }
}

impl<B: Broker> fmt::Display for QueueUrl<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}{}", B::SCHEME, host_list(&self.hosts), self.name, B::identifying_options(self))
    }
}

/// Fails with `cause` unless the name is of at most that many letters, digits, dots, `_` and `-`.
pub fn check_plain_name(name: &str, most_bytes: usize, cause: &str) -> Result<()> {
    match (1..=most_bytes).contains(&name.len()) && is_plain(name, "._-") {
        true => Ok(()),
        false => {
            Err(Error::setup(cause).fix("use letters, digits, dots, _ and -, and write it after the host, like /shop"))
        }
    }
}
