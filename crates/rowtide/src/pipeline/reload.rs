//! Tables that are added to the config file, or taken out of it, take effect in a running sync.

use crate::control::Control;
use crate::settings::{self, Filter, Settings};
use rowtide_core::{Error, Result};
use std::sync::Arc;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(500);

/// A table that came with a mask, or with another target, must not be sent without.
fn present_filter(running: &Settings) -> Result<Filter> {
    let ends = |settings: &Settings| (settings.from.identity(), settings.to.identity());
    let new = settings::reread()?;
    if ends(&new) != ends(running)
        || new.shape.rules() != running.shape.rules()
        || new.settings_digest != running.settings_digest
    {
        return Err(
            Error::setup("it changes what is sent, or where, and not only which tables").fix("restart the sync")
        );
    }
    Ok(new.filter)
}

/// `watch` says why, if it cannot.
pub(super) fn apply(settings: &mut Settings) {
    if let Ok(filter) = present_filter(settings) {
        settings.filter = filter;
    }
}

pub(super) fn watch(mut settings: Settings, control: Arc<Control>) {
    let mut last_error = String::new();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(POLL);
            match present_filter(&settings) {
                Ok(filter) if filter.selection() == settings.filter.selection() => last_error.clear(),
                Ok(filter) => {
                    log::info!("the config file now selects other tables");
                    settings.filter = filter;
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
