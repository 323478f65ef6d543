//! Acts on what `resync` and `verify --repair` have left with the state.

use super::Events;
use crate::api::{Dispatcher, Inbox, Request, RunContext};
use rowtide_core::capture::{Capture, TableId};
use rowtide_core::{Result, TableName};

pub(super) struct Requests {
    /// `None` if no state is kept.
    inbox: Option<Box<dyn Inbox>>,
    /// The names of those that the capture has, and that are still in the inbox.
    applied: Vec<String>,
}

impl Requests {
    pub fn new(context: &RunContext<'_>) -> Self {
        Self { inbox: (context.open_inbox)(), applied: Vec::new() }
    }

    /// Gives the capture all that are waiting. False if there are none.
    pub fn apply(&mut self, Events { capture, options, .. }: &mut Events<'_>) -> Result<bool> {
        let Some(inbox) = &mut self.inbox else { return Ok(false) };
        for (name, Request { resync, keys }) in inbox.requests()? {
            for table in resync {
                if options.foreign_format {
                    log::warn!("in this format, a resync removes no row: empty the copies of {table} downstream first");
                }
                find(capture, &table).map_or(Ok(()), |id| capture.resync(id, "a resync was asked for"))?;
            }
            for (table, keys) in keys {
                let Some(id) = find(capture, &table) else { continue };
                log::info!("a repair was asked for; rows of {table} to copy again: {}", keys.len());
                keys.into_iter().for_each(|key| capture.repair_row(id, key));
            }
            self.applied.push(name);
        }
        Ok(!self.applied.is_empty())
    }

    /// Call it behind a checkpoint: once that is saved, a crash no longer loses them.
    pub fn clear_when_saved(&mut self, dispatcher: &dyn Dispatcher) -> Result<()> {
        let Some(inbox) = self.inbox.as_mut().filter(|_| !self.applied.is_empty()) else { return Ok(()) };
        dispatcher.drain()?;
        self.applied.drain(..).try_for_each(|name| inbox.remove(&name))
    }
}

fn find(capture: &Capture, table: &TableName) -> Option<TableId> {
    let found = capture.find(table);
    if found.is_none() {
        log::warn!("a copy of {table} was asked for, but this sync does not have it");
    }
    found
}
