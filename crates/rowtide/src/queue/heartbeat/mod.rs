//! Tells consumers how the sync that fills their queue is doing.
//!
//! Heartbeats travel beside the messages, in a topic or queue of their own. So every consumer gets each of them, a
//! backlog does not hold them up, and readers of the messages never see them. A sync works without them.

mod sender;
mod upstream;

pub(super) use sender::start_sending;
pub(super) use upstream::{Claim, Upstream};

use rowtide_core::{Error, Fault, Result, Sequence};
use serde::{Deserialize, Serialize};

/// How many of the latest heartbeats a broker should keep for consumers that start later.
pub const KEPT_HEARTBEATS: u16 = 16;
const FORMAT: u32 = 1;

/// What a publisher says of itself. Brokers hold this JSON, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Heartbeat {
    v: u32,
    /// The identity of the publisher's source.
    source: String,
    state_id: String,
    /// When the publisher's session began, by its own clock.
    started_ms: u64,
    time_ms: u64,
    ready: bool,
    /// All that the source had committed by then is in the queue.
    complete_through_ms: Option<u64>,
    /// Where messages are numbered: all that the broker has confirmed.
    sequence: Option<Sequence>,
}

impl Heartbeat {
    /// Whether this publisher has taken the other's place, or is the same one at a later time.
    fn supersedes(&self, other: &Self) -> bool {
        match self.state_id == other.state_id {
            true => self.time_ms > other.time_ms,
            false => self.source == other.source && self.started_ms > other.time_ms,
        }
    }
}

/// A connection for sending heartbeats. After any error it is dropped.
pub trait HeartbeatWriter: Send {
    /// Returns once the broker has it.
    fn write(&mut self, heartbeat: &[u8]) -> Result<()>;
}

/// A connection for one consumer to get all heartbeats. After any error it is dropped.
pub trait HeartbeatReader: Send {
    /// Those that have come, and at first, those that the broker has kept. It may give one again.
    fn read(&mut self) -> Result<Vec<Vec<u8>>>;

    /// Where messages have no numbers: whether the group has applied all that the queue held at the first call since
    /// this last gave true.
    fn has_applied_backlog(&mut self) -> Result<bool> {
        Ok(false)
    }
}

/// A connection that is made again after an error, unless the broker has refused it.
struct Line<T> {
    connection: Option<T>,
    is_refused: bool,
}

impl<T> Line<T> {
    fn new() -> Self {
        Self { connection: None, is_refused: false }
    }

    fn with(&mut self, connect: impl FnOnce() -> Result<T>, work: impl FnOnce(&mut T) -> Result<()>) {
        if self.is_refused {
            return;
        }
        let mut connection = self.connection.take().map_or_else(connect, Ok);
        match connection.as_mut().map_err(|error| Error::clone(error)).and_then(work) {
            Ok(()) => self.connection = connection.ok(),
            Err(error) if error.fault == Fault::Retry => log::debug!("heartbeats: {}", error.cause),
            Err(error) => {
                self.is_refused = true;
                log::warn!("without heartbeats, consumers cannot tell whether the capture runs: {error}");
            }
        }
    }
}
