//! Chooses the server to follow.

use super::{MySqlPosition, MySqlUrl};
use rowtide_core::Result;
use rowtide_mysql::Server;

/// How good a server is to follow. The fields compare in their order.
#[derive(PartialEq, PartialOrd)]
struct Rank {
    /// It is the one that the saved position is on, or there is no such position.
    is_same: bool,
    /// It has every transaction that we have read.
    has_all: bool,
    is_writable: bool,
}

/// Of several hosts: the one that we followed, or else one that has all that we read, a writable one first.
pub(super) fn connect(url: &MySqlUrl, saved: Option<&MySqlPosition>) -> Result<Server> {
    let position = saved.map(|saved| &saved.position);
    let mut best = None;
    let mut failures = Vec::new();
    for host in &url.hosts {
        let ranked = Server::connect(host, &url.login).and_then(|mut server| {
            let is_same = position.is_none_or(|position| position.server == server.identity);
            let has_all = is_same
                || server.executed_gtids()?.contains(&position.map(|saved| saved.gtids.clone()).unwrap_or_default());
            let is_writable = server.variable("read_only")?.is_some_and(|on| on == "0" || on == "OFF");
            Ok((Rank { is_same, has_all, is_writable }, server))
        });
        match ranked {
            Ok((rank, server)) if rank.is_same => return Ok(server),
            Ok((rank, server)) if best.as_ref().is_none_or(|(best, _)| rank > *best) => best = Some((rank, server)),
            Ok(_) => {}
            Err(error) => failures.push(error),
        }
    }
    best.map(|(_, server)| server).ok_or_else(|| rowtide_net::failure_of_all(failures))
}
