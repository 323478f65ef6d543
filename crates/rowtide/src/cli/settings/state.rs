//! `--state`, and where the state is without it.

use crate::api::{Endpoint, Location, StateLocation};
use crate::connectors;
use crate::state::{DEFAULT_FOLDER, Folder};
use crate::util::text::{label, short_hash};
use rowtide_core::Result;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A name that is the same for the same source and target. Users' states have it, so it must never change.
pub(super) fn default_name(source: &dyn Endpoint, target: &dyn Endpoint) -> String {
    let from = source.identity();
    let to = target.identity();
    format!("{}-{}-{}", label(&from), label(&to), short_hash(&format!("{from}\n{to}")))
}

/// Names the sync to its source. Without its state, a sync finds what it has left there by this, so it must not change.
pub(super) fn sync_name(state: &dyn StateLocation, target: &dyn Endpoint) -> String {
    let is_local = !matches!(target.location(), Location::Servers(hosts) if !hosts[0].is_loopback());
    let place = match state.folder() {
        Some(folder) => {
            let machine = if is_local { gethostname::gethostname() } else { Default::default() };
            let folder = PathBuf::from_iter(std::path::absolute(folder).unwrap_or(folder.into()).components());
            format!("{}:{}", machine.display(), folder.display())
        }
        None => state.to_string(),
    };
    format!("{}\n{place}", target.identity())
}

pub(super) fn default_folder(name: &str) -> Arc<dyn StateLocation> {
    Arc::new(Folder(Path::new(DEFAULT_FOLDER).join(name)))
}

/// Whatever is no URL is a folder. With no `default_name`, a URL may stand for all states in its database.
pub(super) fn parse(text: &str, default_name: Option<&str>) -> Result<Arc<dyn StateLocation>> {
    match text.contains("://") {
        true => connectors::parse_state(text, default_name).map_err(|error| error.context("--state")),
        false => Ok(Arc::new(Folder(text.into()))),
    }
}
