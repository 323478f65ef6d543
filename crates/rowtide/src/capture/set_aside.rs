//! Keeps the capture in step with the tables that are set aside.

use super::Events;
use crate::api::{Due, SetAside};
use rowtide_core::Result;
use rowtide_core::capture::GapPolicy;
use std::collections::HashMap;

/// Lists the tables that the capture cannot sync, and suspends or retries those that the target has refused. True if
/// one is being tried again. Call it between transactions.
pub(super) fn review(
    Events { capture, options, transforms, .. }: &mut Events<'_>,
    set_aside: &SetAside,
) -> Result<bool> {
    let ids = capture.ids();
    // Under any other policy, no sweep would say that it is back.
    for id in ids.iter().copied().filter(|_| options.gaps == GapPolicy::Snapshot) {
        if let Some(error) = capture.unfit(id) {
            set_aside.add_unfit(transforms.part_of(capture.name(id)), capture.age(id).0, error);
        }
    }
    if set_aside.is_empty() {
        return Ok(false);
    }
    let ids: HashMap<_, _> = ids.into_iter().map(|id| (transforms.part_of(capture.name(id)), id)).collect();
    let mut retries = false;
    for (table, due) in set_aside.review(|table| ids.get(table).map(|id| capture.age(*id))) {
        let id = ids[&table];
        match due {
            _ if capture.unfit(id).is_some() => {}
            Due::Suspend => capture.suspend(id),
            Due::Retry => {
                capture.retry(id, "it is set aside")?;
                retries = true;
            }
        }
    }
    Ok(retries)
}
