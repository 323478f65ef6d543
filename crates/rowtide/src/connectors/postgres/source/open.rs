//! Begins a session: makes the publication and the slot if need be, and finds the place to read from.

use super::Names;
use super::log::{LogState, PostgresLog};
use super::position::PostgresPosition;
use super::readers::SnapshotReader;
use super::watcher::Watcher;
use crate::api::{OpenSource, RunContext};
use crate::capture::{self, Opening, ReaderPool, Start};
use rowtide_core::Result;
use rowtide_core::capture::GapPolicy;
use rowtide_net::SharedReading;
use rowtide_postgres::slot::{self, Slot};
use rowtide_postgres::{ChunkReader, History, Lsn, Publication, Server, Stream, catalog};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

/// How often a table that DDL has locked is tried at the start, before the sync goes on without it.
const PUBLISHING_TRIES: usize = 8;
const RESTORED: &str = "the source has been restored";

/// A server that has passed the checks, and whose log is not open yet.
pub(super) struct Connected {
    pub server: Server,
    pub names: Names,
    /// Whether the user has named the slot. It may then have options, and changes, that a new one would lack.
    pub is_slot_named: bool,
}

/// Why the slot cannot go on from the saved place. The server would skip ahead in silence.
fn gap(
    saved: &PostgresPosition,
    history: &History,
    slot: Option<&Slot>,
    is_published: bool,
    end: Lsn,
) -> Option<&'static str> {
    Some(match slot {
        _ if saved.history.system != history.system => "the source is another server now",
        _ if saved.history.timeline != history.timeline => {
            "a standby has been promoted, or the source has been restored"
        }
        None => "its slot is gone",
        Some(slot) if slot.is_lost => "its slot has fallen more than max_slot_wal_keep_size behind",
        Some(slot) if slot.confirmed > Some(saved.lsn) => "its slot has been read past the place in the state",
        _ if saved.lsn > end => RESTORED,
        _ if !is_published => "its publication is gone",
        _ => return None,
    })
}

/// Whether the log up to the saved place is no longer the one that was read. A copy of a disk keeps its timeline and slots.
fn has_diverged(server: &mut Server, saved: &PostgresPosition, slot: &Slot) -> Result<bool> {
    let unconfirmed = |place: Lsn| slot.confirmed <= Some(place);
    if saved.server_started == server.started || slot.confirmed == Some(saved.lsn) {
        return Ok(false);
    }
    let last = slot::last_before(server, &saved.slot, &saved.publication, saved.lsn)?;
    Ok(last != saved.last_read.filter(|(commit, _)| unconfirmed(*commit)))
}

impl OpenSource for Connected {
    fn run(self: Box<Self>, context: &RunContext<'_>) -> Result<()> {
        let (log, start) = self.open(context)?;
        capture::run(log, start, context)
    }
}

impl Connected {
    fn open<'a>(self, context: &RunContext<'a>) -> Result<(PostgresLog<'a>, Start)> {
        let Self { mut server, names: Names { slot: name, publication, is_temporary }, is_slot_named } = self;
        let options = context.setup.options;
        let saved = context.setup.saved.position::<PostgresPosition>()?;
        let mut stream = Stream::connect(&server)?;
        let history = stream.history()?;
        let slot = slot::find_free(&mut server, &name, saved.is_some())?;
        let mut publication = Publication::find(&mut server, &publication, &name)?;
        let end = server.log_end()?.1;
        let was_published = publication.oid.is_some();
        let mut gap = saved.as_ref().and_then(|saved| gap(saved, &history, slot.as_ref(), was_published, end));
        if let (None, Some(saved), Some(slot)) = (gap, &saved, &slot)
            && has_diverged(&mut server, saved, slot)?
        {
            gap = Some(RESTORED);
        }
        let resumed = saved.as_ref().filter(|_| gap.is_none());
        let will_copy = options.initial_snapshot && (saved.is_none() || options.gaps == GapPolicy::Snapshot);
        let is_worth_keeping = is_slot_named || resumed.is_some() || (saved.is_some() && !will_copy);
        // An older server fails at any change from before the publication was made.
        let kept = slot.as_ref().filter(|slot| is_worth_keeping && was_published && !slot.is_lost);
        if slot.is_some() && kept.is_none() {
            slot::remove(&mut server, &name)?;
        }
        if is_temporary {
            publication.claim_temporary(&mut server)?;
        }
        if !was_published {
            publication.create(&mut server)?;
        }
        // This may wait for long. If the run is ended meanwhile, the publication that it leaves has no tables.
        if is_temporary {
            stream.create_slot(&name, true)?;
        }

        let known = saved.iter().filter(|saved| saved.history.system == history.system).flat_map(|saved| &saved.tables);
        let known = known.filter(|followed| options.filter.selects(&followed.current.name));
        let tables = BTreeMap::from_iter(known.map(|followed| (followed.current.oid, followed.clone())));
        let mut watcher = Watcher::new(server, publication, tables.values().map(|followed| followed.base()));
        watcher.poll(options)?;
        for _ in 1..PUBLISHING_TRIES {
            if watcher.next_publishing.is_some() && !context.control.is_stopping() {
                watcher.next_publishing = Some(Instant::now());
                watcher.poll(options)?;
            }
        }
        let lsn = match (resumed, kept) {
            (Some(saved), _) => saved.lsn,
            (None, None) if is_temporary => watcher.at,
            (None, Some(_)) if will_copy => watcher.at,
            (None, Some(slot)) => slot.confirmed.unwrap_or(watcher.at),
            (None, None) => stream.create_slot(&name, false)?,
        };
        // No earlier description is to be had, so the log is read with this one.
        let earlier =
            saved.as_ref().filter(|saved| !saved.tables.is_empty() || context.setup.saved.tables().is_empty());
        let is_undescribed = resumed.is_none() || earlier.is_none();
        watcher.pending.iter_mut().filter(|_| is_undescribed).for_each(|finding| finding.at = finding.at.min(lsn));
        let unseen = match resumed {
            Some(saved) => saved.unseen.clone(),
            // One may have committed before that place, and wait for a standby.
            None => catalog::open_writers(&mut watcher.server)?
                .into_iter()
                .filter(|(oid, _)| watcher.is_selected(*oid))
                .map(|(_, xid)| xid)
                .collect(),
        };
        let source_time = watcher.server.now()?;
        watcher.poll(options)?;
        stream.start(&name, &watcher.publication.name, lsn, is_temporary)?;

        let start = Start {
            source_time,
            takeover_time: watcher.server.now_at(context.held_since)?,
            greeting: format!("following {} from {lsn}, in the slot {name}", watcher.server.host),
        };
        let selected = watcher.tables.values().map(|table| table.name.clone()).collect();
        let opening = Opening { tables: selected, log_end: watcher.at.into(), gap: gap.map(String::from) };
        let shared = SharedReading::default();
        let news = Arc::default();
        let reader =
            || SnapshotReader { reader: ChunkReader::new(&watcher.server, shared.clone()), news: Arc::clone(&news) };
        let readers = ReaderPool::new(options.readers, reader);
        let state = LogState {
            database: watcher.server.login.database.as_str().into(),
            watcher,
            history,
            slot: name,
            lsn,
            unseen,
            last_read: resumed.and_then(|saved| saved.last_read),
            sent: resumed.and_then(|saved| saved.sent),
            transaction: None,
            last_commit: None,
            oids: tables.iter().map(|(oid, followed)| (followed.current.name.clone(), *oid)).collect(),
            tables,
            earlier_filter: earlier.map(|_| options.filter.with_selection(context.setup.saved.selection.clone())),
            relations: Default::default(),
            last_described: None,
            owes_reply: true,
        };
        let saved = resumed.map_or(Lsn(0), |saved| saved.lsn);
        Ok((PostgresLog { stream, state, options, readers, news, opening, saved, is_temporary, nudge_at: None }, start))
    }
}
