//! Reads one channel from every nsqd of the URL.

use super::NsqUrl;
use super::http::statistics;
use super::wire::{Frame, Wire};
use crate::queue::{Consumer, Delivery, HeldSweep, Outstanding, SWEEP_GRACE, Tag, Verdict};
use foldhash::HashSet;
use rowtide_core::Result;
use rowtide_net::Host;
use serde_json::json;
use std::time::{Duration, Instant};

const MOST_IN_FLIGHT: u64 = 2500;
/// What a consumer that died had in flight is delivered again after this long.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// A sweep for which there is no room comes again after this long.
const RETURN_DELAY_MS: u32 = 2000;

/// A connection that has subscribed.
pub(super) struct Subscription {
    pub wire: Wire,
    /// The most messages that this host lets it have in flight.
    max_in_flight: u64,
}

impl Subscription {
    pub fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.wire.command(&format!("RDY {}", if paused { 0 } else { self.max_in_flight }), &[]);
        self.wire.flush()
    }
}

/// How many of a channel's messages are in each state.
#[derive(Default, PartialEq)]
struct Counts {
    waiting: u64,
    in_flight: u64,
    /// Sweeps that were returned, and come again later.
    deferred: u64,
}

/// Subscribes to the channel, which creates it. No message comes before `RDY` is sent.
pub(super) fn subscribe(url: &NsqUrl, host: &Host, channel: &str) -> Result<Subscription> {
    let identify = json!({"heartbeat_interval": 5000, "msg_timeout": MESSAGE_TIMEOUT.as_millis(), "output_buffer_timeout": 25, "output_buffer_size": 65536});
    let (mut wire, settings) = Wire::open(url, host, identify)?;
    wire.command(&format!("SUB {} {channel}", url.name), &[]);
    wire.response()?;
    Ok(Subscription { wire, max_in_flight: settings["max_rdy_count"].as_u64().unwrap_or(1).min(MOST_IN_FLIGHT) })
}

/// Takes messages from all hosts in turn. A tag's `lane` is the index of its host.
struct NsqConsumer {
    url: NsqUrl,
    channel: String,
    /// One for each host.
    subscriptions: Vec<Subscription>,
    /// The host that is read next.
    turn: usize,
    /// The messages that were received, and neither finished nor requeued.
    in_flight: HashSet<Tag>,
    /// When their timeouts were last renewed.
    last_touch: Instant,
    /// Since when nothing has been waiting in the queue, as seen by a held sweep.
    empty_since: Option<Instant>,
}

/// `None` if the channel is missing and may not be created.
pub(super) fn open(url: &NsqUrl, channel: &str, creates: bool) -> Result<Option<Box<dyn Consumer>>> {
    if !creates && statistics(url, Some(channel))?.iter().all(|topic| topic["channels"][0].is_null()) {
        return Ok(None);
    }
    let subscriptions = url.hosts.iter().map(|host| subscribe(url, host, channel)).collect::<Result<_>>()?;
    let mut consumer = NsqConsumer {
        url: url.clone(),
        channel: channel.to_owned(),
        subscriptions,
        turn: 0,
        in_flight: HashSet::default(),
        last_touch: Instant::now(),
        empty_since: None,
    };
    consumer.set_paused(false)?;
    Ok(Some(Box::new(consumer)))
}

impl NsqConsumer {
    /// Sends a command about each of these messages to the host that it came from.
    fn tell(&mut self, verb: &str, tags: impl IntoIterator<Item = Tag>, argument: &str) -> Result<()> {
        for tag in tags {
            for piece in [verb.as_bytes(), b" ", &tag.id.to_be_bytes(), argument.as_bytes(), b"\n"] {
                self.subscriptions[tag.lane].wire.outgoing.extend_from_slice(piece);
            }
        }
        self.subscriptions.iter_mut().try_for_each(|subscription| subscription.wire.flush())
    }

    /// The channel's counts, over all hosts and consumers.
    fn counts(&self) -> Result<Counts> {
        let topics = statistics(&self.url, Some(&self.channel))?;
        let sum = |path: &str| topics.iter().filter_map(|topic| topic.pointer(path)?.as_u64()).sum::<u64>();
        Ok(Counts {
            waiting: sum("/depth") + sum("/channels/0/depth"),
            in_flight: sum("/channels/0/in_flight_count"),
            deferred: sum("/channels/0/deferred_count"),
        })
    }
}

impl Consumer for NsqConsumer {
    fn receive(&mut self, wait: Duration) -> Result<Option<Delivery>> {
        if self.last_touch.elapsed() > MESSAGE_TIMEOUT / 4 {
            self.last_touch = Instant::now();
            self.tell("TOUCH", self.in_flight.clone(), "")?;
        }
        let count = self.subscriptions.len();
        for _ in 0..count {
            if let Some(Frame::Message { id, body }) = self.subscriptions[self.turn].wire.frame(wait / count as u32)? {
                let tag = Tag { lane: self.turn, id: u128::from_be_bytes(id) };
                self.in_flight.insert(tag);
                return Ok(Some(Delivery { tag, body: Some(body), after: None }));
            }
            self.turn = (self.turn + 1) % count;
        }
        Ok(None)
    }

    /// That of one host, as one may have all the messages.
    fn max_in_flight(&self) -> usize {
        self.subscriptions.iter().map(|subscription| subscription.max_in_flight as usize).min().unwrap_or(0)
    }

    fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.subscriptions.iter_mut().try_for_each(|subscription| subscription.set_paused(paused))
    }

    fn acknowledge(&mut self, done: &[Tag], _: &[Tag]) -> Result<()> {
        let done: Vec<_> = done.iter().copied().filter(|tag| self.in_flight.remove(tag)).collect();
        self.tell("FIN", done, "")
    }

    /// NSQ keeps no order, so a sweep waits until the queue has run empty behind it.
    fn review(&mut self, sweeps: &[&HeldSweep]) -> Result<Vec<Verdict>> {
        let Counts { waiting, in_flight, .. } = self.counts()?;
        let newest = sweeps.iter().map(|sweep| sweep.since).max();
        let others_hold_nothing = waiting == 0 && in_flight <= self.in_flight.len() as u64;
        let is_overdue = |since: &Instant| since.elapsed() > SWEEP_GRACE + MESSAGE_TIMEOUT;
        let overdue = self.empty_since.take_if(|since| is_overdue(since));
        if waiting == 0 && self.empty_since.is_none_or(|since| sweeps.iter().all(|sweep| sweep.since > since)) {
            self.empty_since = newest.map(|_| Instant::now());
        }
        // Held sweeps count as in flight. If they took all the room, the queue would never run empty.
        let room = self.max_in_flight() / 2;
        let mut returned = Vec::new();
        let verdict = |(place, sweep): (usize, &&HeldSweep)| {
            if others_hold_nothing || overdue.is_some_and(|since| sweep.since < since) {
                Verdict::Apply
            } else if waiting > 0 && place >= room {
                returned.extend(self.in_flight.take(&sweep.tag));
                Verdict::Returned
            } else {
                Verdict::Hold
            }
        };
        let verdicts = sweeps.iter().enumerate().map(verdict).collect();
        self.tell("REQ", returned, &format!(" {RETURN_DELAY_MS}")).map(|()| verdicts)
    }

    fn is_drained(&mut self, is_idle: bool) -> Result<bool> {
        Ok(is_idle && self.counts()? == Counts::default())
    }

    fn outstanding(&mut self) -> Result<Outstanding> {
        Ok(match self.counts()? {
            Counts { waiting: 1.., .. } | Counts { deferred: 1.., .. } => Outstanding::InQueue,
            Counts { in_flight, .. } if in_flight > self.in_flight.len() as u64 => Outstanding::WithOthers,
            _ => Outstanding::Nowhere,
        })
    }

    /// Each host sends heartbeats. One that keeps us busy keeps those of the others from being read.
    fn last_heard(&mut self) -> Result<Instant> {
        let heard = self.subscriptions.iter().map(|subscription| subscription.wire.last_heard);
        Ok(if self.in_flight.is_empty() { heard.min() } else { heard.max() }.unwrap_or_else(Instant::now))
    }

    fn place_of(&self, tag: Tag) -> String {
        format!(
            "topic {}, channel {}, id {}",
            self.url.name,
            self.channel,
            String::from_utf8_lossy(&tag.id.to_be_bytes())
        )
    }
}
