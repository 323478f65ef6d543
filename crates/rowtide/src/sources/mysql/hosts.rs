//! Chooses the server to follow.

use crate::settings::MySqlUrl;
use rowtide_core::{Error, Fault, Result};
use rowtide_mysql::Server;
use rowtide_mysql::binlog::Position;

/// Of several hosts: the one that we followed, or else one that has all that we read, a writable one first.
pub(super) fn connect(url: &MySqlUrl, position: Option<&Position>) -> Result<Server> {
    let (mut best, mut failures) = (None, Vec::new());
    for host in &url.hosts {
        let ranked = Server::connect(host, &url.login).and_then(|mut server| {
            let same = position.is_none_or(|position| position.server == server.identity);
            let has_all = same
                || server.executed_gtids()?.contains(&position.map(|saved| saved.gtids.clone()).unwrap_or_default());
            Ok(((same, has_all, server.variable("read_only")?.is_some_and(|on| on == "0" || on == "OFF")), server))
        });
        match ranked {
            Ok(((true, ..), server)) => return Ok(server),
            Ok((rank, server)) if best.as_ref().is_none_or(|(best, _)| rank > *best) => best = Some((rank, server)),
            Ok(_) => {}
            Err(error) => failures.push(error),
        }
    }
    // While one of them may come back, a refusal by another is no reason to give up.
    let failure = failures.into_iter().min_by_key(|error| error.fault != Fault::Retry);
    best.map(|(_, server)| server).ok_or_else(|| failure.unwrap_or_else(|| Error::setup("the URL names no host")))
}
