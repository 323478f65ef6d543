//! Chooses among the hosts of a URL.

use crate::Host;
use rowtide_core::{Error, Fault, Result};

/// Tries each host in turn, until one lets us in.
pub fn first_to_answer<T>(hosts: &[Host], mut open: impl FnMut(&Host) -> Result<T>) -> Result<T> {
    let mut failures = Vec::new();
    let opened = hosts.iter().find_map(|host| open(host).map_err(|error| failures.push(error)).ok());
    opened.ok_or_else(|| failure_of_all(failures))
}

/// The one error to report when every host has failed.
///
/// While one of several hosts may come back, a refusal by another is no reason to give up.
pub fn failure_of_all(failures: Vec<Error>) -> Error {
    let most_hopeful = failures.into_iter().min_by_key(|error| error.fault != Fault::Retry);
    most_hopeful.unwrap_or_else(|| Error::setup("the URL names no host"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts() -> [Host; 3] {
        [1, 2, 3].map(|port| Host { name: "db".into(), port })
    }

    #[test]
    fn the_first_host_that_answers_is_taken() {
        let open = |host: &Host| if host.port == 1 { Err(Error::setup("refused")) } else { Ok(host.port) };
        assert_eq!(first_to_answer(&hosts(), open).unwrap(), 2);
    }

    #[test]
    fn a_host_that_may_come_back_outweighs_a_refusal() {
        let open = |host: &Host| Err::<(), _>(if host.port == 2 { Error::retry("down") } else { Error::setup("no") });
        assert_eq!(first_to_answer(&hosts(), open).unwrap_err().cause, "down");
    }
}
