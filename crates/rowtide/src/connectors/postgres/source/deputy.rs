//! Unpublishes tables that have lost their identity, while the watcher is held up, as by a target that is down.
//!
//! The server refuses the application's updates of such a table for as long as it is published.

use super::watcher::{POLL_INTERVAL, rest_after};
use rowtide_core::Result;
use rowtide_net::Host;
use rowtide_postgres::catalog::{self, Context};
use rowtide_postgres::{Login, Publication, Server};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

/// A thread that ends when this is dropped.
pub(super) struct Deputy(SyncSender<Duration>);

struct Duty {
    host: Host,
    login: Login,
    publication: Publication,
    /// Made when first needed.
    server: Option<Server>,
    /// That of the last catalog in which all was well.
    digest: String,
}

impl Deputy {
    pub fn start(server: &Server, publication: &Publication) -> Self {
        let (sender, pauses) = mpsc::sync_channel(1);
        let mut duty = Duty {
            host: server.host.clone(),
            login: server.login.clone(),
            publication: publication.clone(),
            server: None,
            digest: String::new(),
        };
        std::thread::spawn(move || {
            let mut pause = POLL_INTERVAL;
            loop {
                pause = match pauses.recv_timeout(pause + POLL_INTERVAL) {
                    Ok(pause) => pause,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        let started = Instant::now();
                        // The watcher reports a failure, once it meets the same.
                        let _ = duty.look();
                        rest_after(started)
                    }
                };
            }
        });
        Self(sender)
    }

    /// The watcher has just looked, and means to again after this time.
    pub fn relieve(&self, pause: Duration) {
        let _ = self.0.try_send(pause);
    }
}

impl Duty {
    fn look(&mut self) -> Result<()> {
        let mut server = self.server.take().map_or_else(|| Server::connect(&self.host, &self.login), Ok)?;
        let digest = catalog::digest(&mut server)?;
        if digest != self.digest {
            let context = Context { publication: &self.publication, selects: &|_| false, named_key: &|_| Vec::new() };
            let published = catalog::read(&mut server, &context)?.unselected;
            let unfit = Vec::from_iter(published.iter().filter(|table| table.problem.is_some()));
            if self.publication.alter(&mut server, "DROP", &unfit)?.is_none() {
                self.digest = digest;
            }
        }
        self.server = Some(server);
        Ok(())
    }
}
