//! `rowtide check`: all that would stop a sync, found without changing anything.

use super::monitor;
use super::settings::Settings;
use crate::pipeline::preflight;
use crate::state;
use rowtide_core::Result;

/// Fails with every problem that was found, or says that the sync is ready.
pub(super) fn run(Settings { pipeline, listen, .. }: &Settings) -> Result<()> {
    let saved = pipeline.peek_state();
    let mut diagnostics = preflight::examine(pipeline, &saved.clone().ok().flatten().unwrap_or_default());
    let location = pipeline.state.as_deref();
    diagnostics.keep(saved.and_then(|_| location.map_or(Ok(()), |location| location.open().check_writable())));
    match location.filter(|location| location.open().is_held().unwrap_or(false)) {
        Some(location) if !location.allows_standby() => diagnostics.notes.push(state::in_use(location)),
        Some(_) => {}
        None => diagnostics.problems.extend(listen.iter().filter_map(|address| monitor::bind(address).err())),
    }
    let tables = match diagnostics.conclude()?.len() {
        _ if !pipeline.source.capabilities().can_snapshot => String::new(),
        1 => "1 table ".into(),
        count => format!("{count} tables "),
    };
    log::info!("ready to sync {tables}from {} to {}", pipeline.source, pipeline.target);
    Ok(())
}
