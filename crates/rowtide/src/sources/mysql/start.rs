//! Begins a session: finds the place in the log, and squares the state with the source and the target.

use super::completeness::Completeness;
use super::handler::BinlogHandler;
use super::readers::Readers;
use super::{CATALOG_INTERVAL, MAX_BATCH_AGE, MySqlSource, SourceOffset, Stream};
use crate::periodic::Every;
use crate::pipeline::Session;
use crate::settings::{Endpoint, Settings};
use crate::sources::{CHECKPOINT_INTERVAL, TICK_INTERVAL};
use rowtide_core::capture::GapPolicy;
use rowtide_core::capture::{Capture, Options};
use rowtide_core::{Result, TableName};
use rowtide_mysql::Server;
use rowtide_mysql::binlog::{GtidSet, Log, Resumed};
use std::time::{Duration, Instant};

/// A checkpoint holds every table, so with very many it is taken less often.
const CHECKPOINT_TIME_PER_TABLE: Duration = Duration::from_micros(400);
const STATUS_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn start<'a>(source: MySqlSource, session: &'a Session<'a>) -> Result<Stream<'a>> {
    let (MySqlSource { mut server, tables, saved }, settings) = (source, session.settings);
    let (log, hole) = open_log(&mut server, settings, saved.as_ref())?;
    let now = server.now()?;
    session.dispatcher.set_source_clock(now);
    let end = server.log_end()?;
    let start_at = settings.start_at.as_ref().map(ToString::to_string);
    let mut saved =
        saved.unwrap_or(SourceOffset { start_at, sent: Some(GtidSet::default()), ..SourceOffset::default() });
    if hole.is_some() {
        saved.sent = Some(GtidSet::default());
    }
    // An offset means nothing in another log.
    if hole.is_some() || saved.position.server != server.identity {
        saved.guessed.iter_mut().for_each(|(_, until)| *until = end);
    }

    // The wait for the next second has begun with the state being ours.
    let clock = session.start_clock(server.now_at(session.since)?, &saved.capture);
    let options = Options {
        max_jobs: settings.readers + 2,
        max_chunk_rows: settings.chunk_rows,
        copy_rate: settings.copy_rate,
        gaps: settings.gaps,
        foreign_format: settings.format.is_foreign(),
        once: settings.once,
    };
    let capture = Capture::new(std::mem::take(&mut saved.capture), clock, options);
    let (readers, sent_before) = (Readers::new(&server, settings.readers), saved.sent.take());
    let mut handler = BinlogHandler::new(session, server, capture, saved);
    select(&mut handler.capture, settings, &tables)?;
    let requests = handler.read_requests()?;
    if let Some(reason) = &hole {
        for id in handler.capture.ids() {
            handler.capture.allow_gap(id, reason)?;
            handler.capture.lose_track(id, reason);
        }
    }
    handler.capture.reconcile(&session.target_status_of(&handler.capture.names()))?;
    if matches!(settings.to, Endpoint::Queue(_)) && !session.target.intact && settings.gaps == GapPolicy::Snapshot {
        // The copies cover the log up to now. Consumers may have had part of it, and their rows would go back.
        handler.capture.ids().into_iter().for_each(|id| handler.capture.lose_track(id, "the queue has lost messages"));
    }
    // Before anything is sent, the state must hold these decisions, and stop claiming to know all that was sent.
    handler.capture.gate();
    handler.emit(log.position())?;
    handler.clear_requests(&requests)?;
    handler.check_catalog(log.position())?;
    log::info!("following {} from {}:{}", handler.server.host, log.position().file, log.position().offset);
    Ok(Stream {
        session,
        log,
        handler,
        readers,
        started: Instant::now(),
        end,
        sent_before,
        caught_up: false,
        completeness: Completeness::new(now, end),
        tick: Every::new(TICK_INTERVAL),
        flush: Every::new(MAX_BATCH_AGE),
        checkpoint: Every::new(CHECKPOINT_INTERVAL.max(CHECKPOINT_TIME_PER_TABLE * tables.len() as u32)),
        inbox: Every::new(CHECKPOINT_INTERVAL),
        catalog: Every::new(CATALOG_INTERVAL),
        status: Every::new(STATUS_INTERVAL),
    })
}

/// Also gives the reason, if the log does not go on from the saved position.
fn open_log(server: &mut Server, settings: &Settings, saved: Option<&SourceOffset>) -> Result<(Log, Option<String>)> {
    let Some(saved) = saved else {
        let log = match &settings.start_at {
            Some(start) => Log::from_start(server, start),
            None => Log::from_end(server),
        };
        return Ok((log?, None));
    };
    match Log::resume(server, &saved.position, saved.sent.as_ref())? {
        Resumed::At(log) => Ok((*log, None)),
        Resumed::Hole(reason) if settings.gaps == GapPolicy::Snapshot => Ok((Log::from_end(server)?, Some(reason))),
        Resumed::Hole(reason) => Ok((Log::after_hole(server, &saved.position)?, Some(reason))),
    }
}

/// A table that only the state knows may be dropped further on in the log, so it stays until the stream knows.
fn select(capture: &mut Capture, settings: &Settings, tables: &[TableName]) -> Result<()> {
    for id in capture.ids() {
        if !settings.filter.selects(capture.name(id)) {
            log::info!("{} is no longer selected; its target stays as it is", capture.name(id));
            settings.shape.note_leaving(capture, &capture.name(id).clone());
            capture.forget(id);
        }
    }
    for table in tables {
        let (is_new, id) = (capture.find(table).is_none(), capture.track(table));
        if is_new && settings.copies_first {
            capture.resync(id, "it is new to this sync")?;
        }
    }
    Ok(())
}
