//! Tables that are added to the config file, or taken out of it, take effect in a running sync.

use super::settings;
use crate::api::{Control, Filter};
use crate::pipeline::Pipeline;
use rowtide_core::{Error, Result};
use std::sync::Arc;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(500);

/// The tables that the file selects now. Fails if more than that has changed: a table that was added together with a
/// mask must not be sent without it.
pub(super) fn present_filter(running: &Pipeline) -> Result<Filter> {
    let new = settings::reread()?.pipeline;
    let is_same = new.source.identity() == running.source.identity()
        && new.target.identity() == running.target.identity()
        && new.transforms.rules() == running.transforms.rules()
        && new.settings_digest == running.settings_digest;
    match is_same {
        true => Ok(new.source_options.filter),
        false => {
            Err(Error::setup("it changes what is sent, or where, and not only which tables").fix("restart the sync"))
        }
    }
}

/// Asks for a new session whenever the file selects other tables.
pub(super) fn watch(mut running: Pipeline, control: Arc<Control>) {
    let mut last_error = String::new();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(POLL);
            match present_filter(&running) {
                Ok(filter) if filter.selection() == running.source_options.filter.selection() => last_error.clear(),
                Ok(filter) => {
                    log::info!("the config file now selects other tables");
                    running.source_options.filter = filter;
                    control.request_reload();
                }
                Err(error) if error.cause == last_error => {}
                Err(error) => {
                    log::warn!("the changed config file is ignored: {error}");
                    last_error = error.cause;
                }
            }
        }
    });
}
