//! `--state`, and where the state is without it.

use crate::api::{Endpoint, StateLocation};
use crate::connectors;
use crate::state::{DEFAULT_FOLDER, Folder};
use crate::util::text::{label, short_hash};
use rowtide_core::Result;
use std::path::Path;
use std::sync::Arc;

/// A name that is the same for the same source and target. Users' states have it, so it must never change.
pub(super) fn default_name(source: &dyn Endpoint, target: &dyn Endpoint) -> String {
    let from = source.identity();
    let to = target.identity();
    format!("{}-{}-{}", label(&from), label(&to), short_hash(&format!("{from}\n{to}")))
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
